"""The gradients by fields, rest shapes and colliders, and through each kind of objective."""

import numpy as np
import pytest
import trimesh

import builders
import taichi_sim as ts
import thin_builders
from builders import MODULUS, beam, box, gradient_errors, job, sphere, write_take
from thin_builders import cloth, grid, line, pin, rope, scene

FIELD = {"per": "element", "filter": 0.03}


def named(paths, **keys):
    return {path.translate(str.maketrans(".*[]", "____")): {"path": path} | keys for path in paths}


def wavy(*counts, size):
    return {
        "points": counts,
        "displacements": np.random.default_rng(0).uniform(-size, size, (*counts, len(counts))),
    }


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.longer
def test_fields_shapes_and_colliders_in_mpm(dimensions, tmp_path, measured):
    task = builders.everything_job(dimensions, tmp_path)
    bodies = task["scene"]["bodies"]
    bodies["block"]["lattice"] = wavy(*[3, 2, 2][:dimensions], size=1e-4)
    bodies["held"]["shape"] = {
        "type": "union",
        "of": [bodies["held"]["shape"], sphere([0.045, 0.155, 0.025][:dimensions], 0.032)],
        "rotate": [0.1, 2, 0.2] if dimensions == 3 else 0.2,
    }
    fields = [
        "material.poisson_ratio",
        "material.density",
        "material.viscosity",
        "material.friction",
    ]
    fields += ["regions.core.material.youngs_modulus", "muscles.*.strength"]
    shapes = [
        "block.lattice.displacements",
        "block.shape.max",
        "held.shape.of[1].radius",
        "held.shape.of[0].min",
        "held.shape.rotate",
    ]
    colliders = [
        "floor.shape.point[1]",
        "floor.shape.normal",
        "ball.shape.center",
        "ball.shape.radius",
        "step.shape.max",
    ]
    colliders += [
        "step.shape.rotate",
        "post.shape.from",
        "post.shape.radius",
        "rail.shape.translate",
    ]
    task["parameters"] = {
        **named((f"bodies.block.{path}" for path in fields), **FIELD),
        **named([MODULUS], **FIELD, bounds=[3e4, 9e4], scale="log", binary=True, sharpness=[2, 4]),
        **named(
            ["bodies.block.occupancy"], **FIELD, volume_fraction=0.8, sharpness=[2, 4], mirror="x"
        ),
        **named(f"bodies.{path}" for path in shapes),
        **named(f"colliders.{path}" for path in colliders),
    }
    errors = gradient_errors(task)
    assert measured("error", max(errors.values())) < 1e-5, errors


@pytest.mark.longer
def test_fields_shapes_and_colliders_in_cloth_and_rope(measured):
    task = thin_builders.everything_job()
    bodies = task["scene"]["bodies"]
    bodies["over"]["lattice"] = wavy(3, 1, 2, size=1e-4)
    bodies["cross"]["lattice"] = wavy(3, 1, 1, size=1e-4)
    fields = [
        "over.material.stretch_stiffness",
        "under.muscles.m.strength",
        "cord.material.linear_density",
    ]
    fields += [
        f"under.material.{name}"
        for name in ("area_density", "shear_stiffness", "bending_stiffness", "damping")
    ]
    fields += [f"cord.material.{name}" for name in ("stretch_stiffness", "bending_stiffness")]
    shapes = [
        "over.lattice.displacements",
        "cross.lattice.displacements",
        "under.shape.u",
        "under.shape.origin",
        "cord.shape.to",
    ]
    colliders = [
        "floor.shape.point[1]",
        "block.shape.max",
        "ball.shape.center",
        "ball.shape.radius",
    ]
    task["parameters"] = {
        **named((f"bodies.{path}" for path in fields), **FIELD),
        **named(f"bodies.{path}" for path in shapes),
        **named(f"colliders.{path}" for path in colliders),
    }
    errors = gradient_errors(task)
    assert measured("error", max(errors.values())) < 1e-3, errors


@pytest.mark.longer
def test_the_rest_shape_of_a_straight_rope_in_2d():
    clamp = pin(sphere([0, 0], 1e-3), direction=[1, 0])
    keys = {"lattice": {"points": [4, 1]}, "rest_shape": "initial", "self_collision": False}
    cord = rope(
        line([0, 0], [0.1, 0], 8), {"bending_stiffness": 1e-4}, pins={"clamp": clamp}, **keys
    )
    target = {"type": "points", "points": [[0.013 * i, 0.001 * i] for i in range(8)]}
    task = job(
        scene(0.1, {"it": cord}, dimensions=2),
        {"rest": "bodies.it.lattice.displacements[1:]"},
        [{"type": "shape", "of": "it", "target": target}],
    )
    assert gradient_errors(task)["rest"] < 1e-5


@pytest.mark.parametrize(
    "term",
    [
        {"type": "velocity", "of": "corner", "target": [0.1, 0.2], "interval": [0.013, 0.08]},
        {"type": "velocity", "of": "block", "target": [0.1, 0.2]},
        {"type": "shape", "of": "block", "target": sphere([0.3, 0.2], 0.03)},
        {
            "type": "shape",
            "of": "block",
            "target": box([0, 0], [0.1, 0.04]),
            "interval": [0.05, 0.1],
        },
        {
            "type": "shape",
            "of": "block",
            "target": {"type": "points", "points": [[0, 0.1], [0.1, 0.13]], "surface": True},
        },
        {"type": "track", "compare": "accelerations"},
        {"type": "track", "window": 0.025, "axes": ["y"]},
        {"type": "track", "window": 0.03, "compare": "accelerations", "time_offset": 0.001},
    ],
    ids=str,
)
def test_each_kind_of_objective(term, tmp_path):
    task = beam(fps=200)
    task["markers"]["middle"] = {"body": "block", "at": [0.05, 0.04]}
    if term["type"] == "track":
        term = term | {
            "data": write_take(
                tmp_path / "take.csv", ts.simulate(ts.load_scene(task, {MODULUS: 1e5}))
            )
        }
    parameters = {"E": MODULUS, "length": "bodies.block.shape.max[0]"}
    parameters["layout"] = {
        "path": "bodies.block.occupancy",
        "volume_fraction": 0.9,
        "sharpness": [2, 2],
    } | FIELD
    errors = gradient_errors(job(task, parameters, [term]))
    assert max(errors.values()) < 1e-5, errors


@pytest.mark.longer
def test_windows_on_cloth_with_checkpoints_and_a_mesh_as_a_target(tmp_path):
    sheet = cloth(
        grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [4, 4]),
        self_collision=False,
        pins={"p": pin(box([-1] * 3, [0, 1, 1]))},
    )
    markers = {f"m{z}": {"body": "it", "at": [0.1, 0, z / 10]} for z in (0, 1)}
    task = scene(0.1, {"it": sheet}, fps=200, markers=markers)
    take = write_take(tmp_path / "take.csv", ts.simulate(task | {"gravity": [0, -7, 1]}))
    trimesh.creation.icosphere(1, 0.05).export(tmp_path / "ball.stl")
    ball = {
        "type": "shape",
        "of": "it",
        "target": {"type": "mesh", "file": tmp_path / "ball.stl"},
        "weight": 1e-3,
    }
    fit = job(task, {"g": "gravity"}, [{"type": "track", "data": take, "window": 0.02}, ball])
    assert gradient_errors(fit)["g"] < 1e-5
    np.testing.assert_equal(
        *(ts.Problem(fit, checkpoint_every=every).value_and_grad({}) for every in (None, 7))
    )
