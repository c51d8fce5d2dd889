"""Jobs that are large or many enough for a GPU's threads to race, and the runtimes to try."""

import os

import pytest

import thin_builders
from builders import body, bouncing, box, floor, job, sphere
from learning_builders import optional, reaching
from solid_builders import behind, solid

GPUS = [
    pytest.param(name, marks=pytest.mark.runtime(name, "f32"))
    for name in ("vulkan", "cuda", "metal")
]
CUDA_IN_F64 = pytest.param("cuda", marks=pytest.mark.runtime("cuda", "f64"), id="cuda_f64")
DRAG = {"drag": {"path": "air.drag", "bounds": [0, 5]}}


def large_block():
    """About 130,000 particles land on a floor: more than a GPU runs threads at once."""
    shape = box([0.013, 0.001, -0.071], [0.291, 0.103, 0.233])
    scene = {
        "duration": 0.01,
        "fps": 200,
        "domain": {"min": [-0.1, -0.1, -0.2], "max": [0.4, 0.2, 0.3], "cell": 0.008},
        "colliders": {"floor": floor(3, friction=0.4)},
        "bodies": {"block": body(shape, velocity=[0.6, -0.5, 0.2])},
    }
    paths = {"stiffness": "bodies.block.material.youngs_modulus", "gravity": "gravity"}
    paths["friction"] = "colliders.floor.friction"
    travel = {"type": "travel", "of": "block", "direction": [1, 1, 0]}
    return job(scene, paths, [travel, {"type": "force", "of": "floor", "weight": 1e-8}])


def large_cloths():
    """One sheet lands on another, which lands on a floor and a bump: 13,000 vertices."""

    def sheet(corner, speed):
        shape = thin_builders.grid(corner, [0.8, 0, 0], [0, 0, 0.8], [80, 80])
        return thin_builders.cloth(shape, velocity=[0.1, -speed, 0])

    sheets = {"under": sheet([0, 0.002, 0], 0.1), "over": sheet([0.0033, 0.005, 0.0041], 0.3)}
    colliders = {"floor": floor(3), "bump": {"shape": sphere([0.4, -0.0995, 0.4], 0.1)}}
    scene = thin_builders.scene(0.02, sheets, fps=100, colliders=colliders)
    paths = {"gravity": "gravity", "velocity": "bodies.over.velocity"}
    travel = {"type": "travel", "of": "over", "direction": [1, 1, 0]}
    return job(scene, paths, [travel, {"type": "force", "of": "floor", "weight": 1e-4}])


def some_blocks():
    scene = bouncing()
    scene["domain"]["cell"] = 0.01
    return job(scene, randomize=DRAG, worlds=4)


def many_ropes():
    """More worlds than one launch on CUDA takes."""
    task = reaching(randomize=DRAG, worlds=1100)
    task["scene"]["duration"] = 0.05
    return task


def implicit_swing():
    hook = {"hook": thin_builders.pin(sphere([0, 0, 0], 1e-3))}
    cord = thin_builders.rope(
        thin_builders.line([0, 0, 0], [0.1, 0, 0], 4), pins=hook, self_collision=False
    )
    scene = thin_builders.scene(0.03, {"it": cord}, integrator="implicit", dt=0.01)
    travel = {"type": "travel", "of": "it", "direction": [1, 1, 0]}
    return job(scene, {"gravity": "gravity", "velocity": "bodies.it.velocity"}, [travel])


def implicit_contact():
    return thin_builders.implicit_job(duration=0.04, settle=0)


def sagging_solid():
    optional("netgen", "solids")
    wall = {"wall": {"region": behind(0, dimensions=2)}}
    foam = {"youngs_modulus": 3e5, "poisson_ratio": 0.3}
    beam = solid(
        box([0, 0], [0.06, 0.02]), foam, element_size=0.02, pins=wall, self_collision=False
    )
    scene = {"dimensions": 2, "duration": 0.02, "fps": 100, "dt": 0.01, "bodies": {"it": beam}}
    travel = {"type": "travel", "of": "it", "direction": [1, 1]}
    return job(scene, {"E": "bodies.it.material.youngs_modulus"}, [travel])


def library_path(folder):
    return {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
