"""Small scenes of cloth and rope."""

import numpy as np
import trimesh
from scipy.spatial import Delaunay

from builders import box, floor, job, keyframes, sphere


def grid(origin, u, v, resolution):
    return {"type": "grid", "origin": origin, "u": u, "v": v, "resolution": resolution}


def line(start, end, segments):
    return {"type": "line", "from": start, "to": end, "segments": segments}


def cloth(shape, material=(), **keys):
    fabric = {"area_density": 0.2, "stretch_stiffness": 100, "bending_stiffness": 1e-5} | dict(
        material
    )
    return {"type": "cloth", "shape": shape, "material": fabric} | keys


def rope(shape, material=(), **keys):
    cord = {"linear_density": 0.03, "stretch_stiffness": 50, "bending_stiffness": 1e-5} | dict(
        material
    )
    return {"type": "rope", "shape": shape, "material": cord} | keys


def scene(duration, bodies, **keys):
    return {"duration": duration, "fps": 20, "bodies": bodies} | keys


def pin(region, **keys):
    return {"region": region, **keys}


def irregular_strip(file, length, width, spacing):
    """From x = -spacing to `length`. Vertices are jittered, but not at x ≤ 0 or at the end."""
    along = np.arange(-1, round(length / spacing) + 1)
    across = np.arange(round(width / spacing) + 1)
    points = (
        spacing * np.array(np.meshgrid(along, across, indexing="ij"), dtype=float).reshape(2, -1).T
    )
    x, z = points.T
    loose = np.column_stack([(x > 0) & (x < x.max()), (x > 0) & (z > 0) & (z < z.max())])
    points += loose * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape) * spacing
    trimesh.Trimesh(np.insert(points, 1, 0, axis=1), Delaunay(points).simplices).export(file)
    return {"type": "mesh", "file": file}


def everything():
    """Cloth on cloth on colliders, and ropes on that, with all that can act on them."""
    up = [[0, 0, 0], [0.004, 0.003, 0.001], [-0.003, 0.006, 0.004]]
    wave = {"type": "waves", "frequency": 9, "amplitudes": [0.6]}
    under = cloth(
        grid([0, 0.001, 0], [0.1, 0, 0], [0, 0, 0.1], [5, 4]),
        {"stretch_stiffness": [60, 90], "shear_stiffness": 8, "friction": 0.5},
        velocity=[0.1, -0.05, 0.05],
        muscles={
            "m": {
                "region": box([-1] * 3, [0.05, 1, 1]),
                "direction": [1, 0, 0.2],
                "strength": 2,
                "signal": wave,
            }
        },
        loads={
            "l": {
                "region": sphere([0.1, 0, 0], 0.03),
                "mass": 1e-4,
                "force": [0.002, -0.003, 0.001],
            }
        },
    )
    hand = pin(
        sphere([0.013, 0.004, 0.017], 0.025),
        motion=keyframes([0, 0.03, 0.06], up, interpolation="cubic"),
        rotation=keyframes([0, 0.06], [[0, 0, 0], [5, 20, 10]]),
        grab=0.01,
        grip=keyframes([0, 0.04], [0.3, 0.95]),
        release=0.05,
    )
    over = cloth(
        grid([0.013, 0.0032, 0.017], [0.07, 0, 0.01], [-0.01, 0, 0.06], [3, 3]),
        {"friction": 0.3},
        velocity=[-0.15, -0.1, 0.1],
        pins={"hand": hand},
    )
    end = pin(
        sphere([0.04, 0.0085, -0.03], 0.005),
        direction=[0.3, 0.1, 1],
        rotation=keyframes([0, 0.06], [[0, 0, 0], [9, 4, 0]]),
    )
    cord = rope(
        line([0.04, 0.0085, -0.03], [0.06, 0.0085, 0.13], 7),
        {"friction": 0.6},
        velocity=[0.2, -0.1, 0],
        loads={"l": {"region": sphere([0.06, 0.0085, 0.13], 0.005), "force": [0, 0, 0.2]}},
        pins={"end": end},
    )
    bent = {
        "type": "polyline",
        "points": [[0, 0.017, 0.04], [0.03, 0.017, 0.05], [0.07, 0.017, 0.052], [0.1, 0.017, 0.04]],
    }
    cross = rope(bent, {"radius": 0.0042}, velocity=[0.1, -0.3, 0.1], rest_shape="initial")
    return scene(
        0.06,
        {"under": under, "over": over, "cord": cord, "cross": cross},
        fps=100,
        settle=0.005,
        air={"drag": 1, "wind": [1, -2, 0.5], "density": 1.2},
        # Stated, since at some stiffnesses a derivative cancels, and has no relative error to test.
        contact={"law": "hertz", "static_friction_ratio": 1.2, "stiffness": 2**24},
        colliders={
            "floor": floor(3, -0.0012, friction=0.4),
            "block": {"shape": box([0.031, -0.05, 0.012], [0.048, 0, 0.09]), "friction": 0.2},
            "ball": {"shape": sphere([0.073, -0.02, 0.061], 0.02), "friction": 0.3},
        },
        markers={
            "spot": {"body": "over", "at": [0.05, 0.004, 0.05]},
            "corner": {"body": "under", "at": [0, 0.001, 0.1]},
            "tip": {"body": "cord", "at": [0.06, 0.0085, 0.12]},
        },
    )


def everything_job():
    shared = ("stretch_stiffness", "bending_stiffness", "damping", "friction")
    paths = [
        *(
            f"bodies.under.material.{name}"
            for name in (*shared, "area_density", "shear_stiffness", "thickness")
        ),
        *(f"bodies.cord.material.{name}" for name in (*shared, "linear_density", "radius")),
        *(
            f"bodies.under.{path}"
            for path in (
                "muscles.m.strength",
                "muscles.m.signal.amplitudes",
                "loads.l.mass",
                "loads.l.force",
            )
        ),
        *(f"bodies.over.pins.hand.{name}.values[1:]" for name in ("motion", "rotation", "grip")),
        *(
            "bodies.cord.pins.end.rotation.values[1]",
            "bodies.cross.material.bending_stiffness",
            "bodies.*.velocity",
        ),
        *("colliders.floor.friction", "colliders.block.friction", "colliders.ball.friction"),
        *("gravity", "air.drag", "air.wind", "air.density"),
    ]
    objective = [
        {"type": "distance", "of": "spot", "to": "tip", "weight": 10},
        {"type": "distance", "of": "ball", "to": "cross", "weight": 10},
        {"type": "travel", "of": "corner", "direction": [1, 0.2, -1], "time": 0.02, "weight": 5},
        {"type": "travel", "of": "tip", "direction": [0, 0, 1], "weight": 5},
    ]
    return job(
        everything(),
        {path.translate(str.maketrans(".*[]", "____")): path for path in paths},
        objective,
    )


def implicit_job(integrator="implicit", **keys):
    """`everything_job` with what the barrier has no use for left out, and a load in the loss."""
    task = everything_job()
    task["scene"] |= {"integrator": integrator, "contact": {"stiffness": 2**20}, "dt": 0.005} | keys
    task["scene"]["bodies"]["cross"]["shape"]["translate"] = [0, 0.0002, 0]
    task["objective"] += [
        {"type": "force", "of": "block", "target": [0, 0.1, 0]},
        {"type": "force", "of": "end", "target": [0.1, 0, 0]},
        {"type": "torque", "of": "end", "target": [0.01, 0.01, 0], "weight": 100},
        {"type": "force", "of": "hand", "time": 0.03},
    ]
    return task


def folded_strip(folder):
    """A strip folded back on itself, whose upper layer is dragged along."""
    path = [
        *((x, 0.0015) for x in np.arange(8) / 50),
        (0.15, 0.004),
        *((x, 0.0062) for x in 0.137 - np.arange(5) / 50),
    ]
    vertices = [[x, y, z + y] for x, y in path for z in (0, 0.02, 0.04)]
    faces = [
        face
        for i in range(len(path) - 1)
        for a in (3 * i, 3 * i + 1)
        for face in ([a, a + 1, a + 4], [a, a + 4, a + 3])
    ]
    trimesh.Trimesh(vertices, faces, process=False).export(folder / "folded.obj")
    hand = {
        "region": box([0, 0.004, -1], [0.06, 1, 1]),
        "motion": keyframes([0, 0.2], [[0, 0, 0], [-0.01, -0.0015, 0.004]]),
    }
    strip = cloth(
        {"type": "mesh", "file": folder / "folded.obj"},
        {"thickness": 0.003, "friction": 0.4, "damping": 5e-4},
        pins={"hand": hand},
    )
    task = scene(
        0.2,
        {"it": strip},
        colliders={"floor": floor(3, friction=0.8)},
        markers={"m": {"body": "it", "at": [0.1, 0.0062, 0.02]}},
    )
    paths = {
        name: f"bodies.it.material.{name}"
        for name in ("friction", "thickness", "stretch_stiffness")
    }
    paths["hand"] = "bodies.it.pins.hand.motion.values[1]"
    objective = [{"type": "travel", "of": "m", "direction": [1, 1, 1]}]
    return job(task, paths, objective)
