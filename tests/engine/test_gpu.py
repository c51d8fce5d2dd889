"""The GPU path against the CPU's. Without a GPU, Mesa's lavapipe stands in as the Vulkan device."""

import numpy as np
import pytest

import taichi_sim as ts
import thin_builders
from builders import (
    block,
    box,
    everything,
    everything_job,
    floor,
    job,
    keyframes,
    relative_error,
    sphere,
)
from rigid_builders import rigid, scene_of
from taichi_sim.engine import runtime, vulkan
from taichi_sim.engine.mpm import physics

ON_VULKAN = pytest.mark.runtime("vulkan", "f32")
GPUS = [
    pytest.param(name, marks=pytest.mark.runtime(name, "f32"))
    for name in ("vulkan", "cuda", "metal")
]


@pytest.mark.parametrize("dimensions", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("device", GPUS)
def test_states_and_gradients_match_the_cpu(device, dimensions, tmp_path, measured, monkeypatch):
    monkeypatch.setattr(
        physics.MpmPhysics, "roomy_tile_count", lambda _: 1
    )  # the grid must grow too

    def compute():
        problem = ts.Problem(everything_job(dimensions, tmp_path), checkpoint_every=25)
        return ts.simulate(everything(dimensions, tmp_path)), problem.value_and_grad({})[1]

    run, gradient = compute()
    ts.init("cpu", "f32")
    reference, expected = compute()
    assert (run.summary["device"], reference.summary["device"]) == (device, "cpu")
    assert (
        measured(
            "positions [m]", np.abs(run.positions("block") - reference.positions("block")).max()
        )
        < 1e-6
    )
    assert relative_error(run.velocities("block"), reference.velocities("block")) < 1e-4
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    assert measured("gradients", np.max([*errors.values()])) < 0.01, errors


def assert_as_on_the_cpu(compute, device, measured):
    """`compute` gives a run and a gradient."""
    run, gradient = compute()
    ts.init("cpu", "f32")
    reference, expected = compute()
    assert run.summary["device"] == device
    gaps = [run.positions(name) - reference.positions(name) for name in run.summary["bodies"]]
    assert measured("positions [m]", max(np.abs(gap).max() for gap in gaps)) < 1e-6
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    assert measured("gradients", np.max([*errors.values()])) < 0.01, errors


@pytest.mark.slow
@pytest.mark.parametrize("device", GPUS)
def test_cloth_and_rope_match_the_cpu(device, measured):
    def compute():
        problem = ts.Problem(thin_builders.everything_job(), checkpoint_every=25)
        return ts.simulate(thin_builders.everything()), problem.value_and_grad({})[1]

    assert_as_on_the_cpu(compute, device, measured)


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


@pytest.mark.parametrize(
    "build", [implicit_swing, pytest.param(implicit_contact, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("device", GPUS)
def test_implicit_steps_match_the_cpu(device, build, measured):
    """A GPU solves by conjugate gradients, and Vulkan and Metal in f32."""
    task = build()

    def compute():
        return ts.simulate(task["scene"]), ts.Problem(task).value_and_grad({})[1]

    assert_as_on_the_cpu(compute, device, measured)


@pytest.mark.parametrize("device", GPUS)
def test_rigid_bodies_and_their_forces_match_the_cpu(device, measured):
    brick = rigid(box([0, 0], [0.08, 0.05]), velocity=[0.3, -1], angular_velocity=2)
    ball = rigid(sphere([0.03, 0.07], 0.02), velocity=[0, -2])
    belt = floor(motion=keyframes([0, 1], [[0, 0], [1, 0]]))
    scene = scene_of(2, 0.002, brick=brick, ball=ball) | {"colliders": {"belt": belt}}
    paths = {"brick": "bodies.brick.velocity", "ball": "bodies.ball.material.density"}
    task = job(scene, paths, [{"type": "force", "of": "belt"}])
    loss, gradient = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f32")
    exact, expected = ts.Problem(task).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-3)
    assert (
        measured("gradients", max(relative_error(gradient[n], expected[n]) for n in paths)) < 0.01
    )


@ON_VULKAN
def test_a_divergence_is_reported():
    with pytest.raises(ts.DivergenceError, match=r"'block'.*left the domain") as stop:
        ts.simulate(block(duration=1))
    assert stop.value.time == pytest.approx(np.sqrt(2 * 0.506 / 9.81), abs=0.003)


@ON_VULKAN
def test_the_probe_sees_the_driver():
    assert set(vulkan.device_types()) & {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("types", "chosen"), [([4], False), ([], False), ([4, 2], True), ([1], True)]
)
def test_auto_takes_vulkan_only_for_hardware(types, chosen, monkeypatch):
    monkeypatch.setattr(vulkan, "device_types", lambda: types)
    assert ("vulkan" in list(runtime._candidates("f32"))) == chosen
    assert list(runtime._candidates("f64")) == ["cuda", "cpu"]
