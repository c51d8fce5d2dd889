"""Makes the meshes and the data that the examples use: `python assets/make_assets.py`."""

import csv
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

import taichi_sim as ts
from taichi_sim.model.model import Model

HERE = Path(__file__).parent
RUBBER = {"bodies.beam.material.youngs_modulus": 2.5e5, "bodies.beam.material.viscosity": 150}
FABRIC = {
    "bodies.swatch.material.stretch_stiffness": 200,
    "bodies.swatch.material.bending_stiffness": 2e-4,
}
CLAY = {"bodies.sample.material.yield_stress": 6e3, "bodies.sample.material.youngs_modulus": 2e5}
SILICONE = {f"bodies.strip.material.c{n}": each for n, each in enumerate((3.6e4, 3e3, 600), 1)}
SAND = {"bodies.sand.material.friction_angle": 34}
LUMP = {
    "bodies.block.regions.lump": {
        "region": {"type": "sphere", "center": [0.05, 0.028], "radius": 0.011},
        "material": {"youngs_modulus": 1e5},
    }
}


def starfish() -> trimesh.Trimesh:
    """A sphere drawn out into five arms that droop, in millimetres with y up."""
    mesh = trimesh.creation.icosphere(subdivisions=4)
    x, y, z = mesh.vertices.T
    angle, level = np.arctan2(z, x), np.hypot(x, z)
    reach = 50 + 60 * level**2 * ((1 + np.cos(5 * angle)) / 2) ** 1.5
    mesh.vertices = np.column_stack([reach * x, 24 * y - (reach * level) ** 2 / 400, reach * z])
    return mesh


def funnel() -> trimesh.Trimesh:
    """A surface that is open at both ends, in millimetres with y up."""
    mesh = trimesh.creation.revolve([[26, 0], [26, 10], [66, 80], [66, 160]], sections=48)
    mesh.vertices = mesh.vertices[:, [1, 2, 0]]
    return mesh


def finger() -> trimesh.Trimesh:
    """A bar with a closed chamber near its back, in millimetres with y up."""
    bar = trimesh.creation.box(bounds=[[0, 0, -15], [96, 27, 15]])
    chamber = trimesh.creation.box(bounds=[[6, 9, -9], [90, 21, 9]])
    chamber.invert()
    return bar + chamber


def pneunet() -> trimesh.Trimesh:
    """Both halves of the finger of `optimize/pneunet_force.yaml`, in millimetres with y up."""
    data = ts.load_job(HERE.parent / "optimize/pneunet_force.yaml").scene.as_data()
    whole, _, cavities, channel = (finger := data["bodies"]["finger"])["shape"]["of"]
    for part in (whole, *cavities["of"], channel):
        part["min"][2] = -part["max"][2]
    finger["element_size"] = 0.1
    mesh = Model(ts.load_scene(data)).bodies[0].volume_mesh
    return trimesh.Trimesh((1e3 * mesh.nodes).round(6), mesh.boundary[:, :3])


def write_simulated_tensile_test() -> None:
    """A Yeoh silicone pulled to 150%, as a testing machine would save it."""
    stretches = np.linspace(1, 2.5, 61)
    stresses = 2 * (stretches - stretches**-2) * (110 + 40 * (stretches**2 + 2 / stretches - 3))
    rows = np.column_stack([100 * (stretches - 1), np.random.default_rng(0).normal(stresses, 1)])
    header = "Strain (%),Stress (kPa)"
    np.savetxt(HERE / "silicone_simulated.csv", rows, "%.1f", ",", header=header, comments="")


def overhand_knot() -> np.ndarray:
    """[m]: a trefoil, cut open at the outside of its top lobe, with its ends led away along x."""
    t = np.pi + np.linspace(0.5, 2 * np.pi - 0.5, 61)
    x, y, z = np.sin(t) + 2 * np.sin(2 * t), 2 * np.cos(2 * t) - np.cos(t), -np.sin(3 * t)
    loop = 0.015 * np.column_stack([x, y, z])
    ends = [[0.15 * np.sign(point[0]), point[1] + 0.01, 0] for point in (loop[0], loop[-1])]
    return np.vstack([ends[0], loop, ends[1]])


def simulate(name: str, truth: dict) -> ts.Run:
    return ts.simulate(ts.load_scene(HERE.parent / "scenes" / f"{name}.yaml", truth))


def write_simulated_load(name: str, truth: dict, gauge: str, axis: str, noise: float) -> None:
    """What a load cell with this noise [N] would have read."""
    run = simulate(name, truth)
    loads = np.random.default_rng(0).normal(run.force(gauge)[:, "xyz".index(axis)], noise)
    rows = (f"{time:.5g},{gauge},{load:.3f}\n" for time, load in zip(run.times, loads, strict=True))
    (HERE / f"{name}_simulated.csv").write_text(f"time,name,f{axis}\n" + "".join(rows))


def write_simulated_silhouette(pixel: float = 0.0005, spacing: float = 0.0025) -> None:
    """Black under the top of the heap. `pixel` and the particles' `spacing` are in metres."""
    x, y = simulate("collapse", SAND).positions("sand")[-1].T
    across, up = (np.arange(pixel / 2, side, pixel) for side in (0.3, 0.12))
    tops = [y[np.abs(x - place) < spacing].max(initial=-1) + spacing / 4 for place in across]
    Image.fromarray(up[::-1, None] > tops).save(HERE / "collapse_simulated.png")


def write_simulated_take(name: str, truth: dict, noise: float) -> None:
    """What a camera with this noise [m] would have seen of a scene made of `truth`."""
    run, random = simulate(name, truth), np.random.default_rng(0)
    with (HERE / f"{name}_simulated.csv").open("w", newline="") as stream:
        table = csv.writer(stream, lineterminator="\n")
        table.writerow(["time", "marker", *"xyz"[: run.scene.dimensions]])
        for marker in run.summary["markers"]:
            for time, point in zip(
                run.times, random.normal(run.marker(marker), noise), strict=True
            ):
                table.writerow([f"{time:.2f}", marker, *(f"{value:.6f}" for value in point)])


if __name__ == "__main__":
    ts.init("cpu", "f64")
    starfish().export(HERE / "starfish_mm.ply")
    funnel().export(HERE / "funnel_mm.ply")
    finger().export(HERE / "finger_mm.stl")
    pneunet().export(HERE / "pneunet_mm.stl")
    write_simulated_tensile_test()
    np.savetxt(
        HERE / "overhand_knot.csv", overhand_knot(), "%.5f", ",", header="x,y,z", comments=""
    )
    write_simulated_take("cantilever", RUBBER, noise=1e-4)
    write_simulated_take("swatch", FABRIC, noise=1e-5)
    write_simulated_take("tissue", LUMP, noise=1e-5)
    write_simulated_load("indent", CLAY, "probe", "y", noise=0.05)
    write_simulated_load("tensile", SILICONE, "grip", "x", noise=0.002)
    write_simulated_silhouette()
