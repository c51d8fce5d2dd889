"""Makes the examples' files for cloth and rope: `python assets/make_thin_assets.py`."""

import json
from pathlib import Path

import numpy as np
from scipy.spatial import Delaunay

import taichi_sim as ts

HERE = Path(__file__).parent
CABLE = {"bending_stiffness": 2e-3, "bending_damping": 0.004, "rest_curvature": [1.0, 2.5]}


def write_obj(name: str, points: np.ndarray, faces: np.ndarray, has_uvs: bool = False) -> None:
    lines = [f"v {x:.5f} {y:.5f} {z:.5f}" for x, y, z in points]
    lines += [f"vt {x:.5f} {z:.5f}" for x, _, z in points] * has_uvs
    lines += [
        "f " + " ".join(f"{at}/{at}" if has_uvs else f"{at}" for at in own) for own in faces + 1
    ]
    (HERE / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def drape_disc() -> None:
    """Rings of vertices, which are coarse where the support holds them."""
    rings = [np.zeros((1, 2))]
    for index, radius in enumerate((0.04, 0.07, *np.linspace(0.09, 0.15, 7))):
        count = round(2 * np.pi * radius / (0.011 if radius > 0.08 else 0.025))
        angles = (np.arange(count) + 0.37 * index) * 2 * np.pi / count
        rings.append(radius * np.column_stack([np.cos(angles), np.sin(angles)]))
    points = np.vstack(rings)
    write_obj("drape_disc.obj", np.insert(points, 1, 0, axis=1), Delaunay(points).simplices, True)


def dress() -> None:
    """A sleeveless A-line dress in centimetres. Its front and back differ only in the neck."""

    def panel(neck: float, z: float, turn: float) -> dict:
        half = [[28, -62], [22, -20], [17, 2], [8, 4]]
        curves = {1: [0.35, 0.25], 3: [0.5, neck], 5: [0.65, 0.25], 7: [0.5, -0.08]}
        edges = [
            {"endpoints": [at, (at + 1) % 8]}
            | ({"curvature": {"type": "quadratic", "params": [curves[at]]}} if at in curves else {})
            for at in range(8)
        ]
        corners = half + [[-x, y] for x, y in reversed(half)]
        return {
            "translation": [0, 0, z],
            "rotation": [0, turn, 0],
            "vertices": corners,
            "edges": edges,
        }

    stitches = [
        [{"panel": "front", "edge": at}, {"panel": "back", "edge": 6 - at}] for at in (0, 2, 4, 6)
    ]
    panels = {"front": panel(1.1, 17, 0), "back": panel(0.5, -17, 180)}
    properties = {
        "units_in_meter": 100,
        "curvature_coords": "relative",
        "normalized_edge_loops": True,
    }
    pattern = {"pattern": {"panels": panels, "stitches": stitches}, "properties": properties}
    (HERE / "dress.json").write_text(json.dumps(pattern) + "\n", encoding="utf-8")
    run = ts.simulate(HERE.parent / "scenes" / "dress.yaml")
    write_obj("dress_simulated.obj", run.positions("dress")[-1], run.faces("dress"))


def cable_take() -> None:
    """The recording begins in mid-swing, and has 0.1 mm of noise."""
    changes: dict = {f"bodies.cable.material.{key}": value for key, value in CABLE.items()}
    changes |= {"initial": None, "duration": 0.8, "dt": "auto"}
    run = ts.simulate(ts.load_scene(HERE.parent / "scenes" / "cable.yaml", changes))
    random, lines = np.random.default_rng(0), ["time,marker,x,y,z"]
    for frame in range(30, len(run.times)):
        for name in run.summary["markers"]:
            x, y, z = run.marker(name)[frame] + random.normal(0, 1e-4, 3)
            lines.append(f"{(frame - 30) / 100:.2f},{name},{x:.5f},{y:.5f},{z:.5f}")
    (HERE / "cable_simulated.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    drape_disc()
    dress()
    cable_take()
