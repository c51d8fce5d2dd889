"""The GPU path against the CPU's. Without a GPU, Mesa's lavapipe stands in as the Vulkan device."""

import numpy as np
import psutil
import pytest
import taichi as ti

import taichi_sim as ts
import thin_builders
from builders import (
    block,
    box,
    everything_job,
    floor,
    job,
    keyframes,
    relative_error,
    sphere,
)
from coupled_builders import robot_job
from gpu_builders import (
    CUDA_IN_F64,
    GPUS,
    implicit_contact,
    implicit_swing,
    large_block,
    large_cloths,
    many_ropes,
    sagging_solid,
    some_blocks,
)
from mpm_builders import closing_fork, stirred, wading
from rigid_builders import rigid, rigid_job, scene_of
from taichi_sim.backend import runtime, vulkan
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.launching import TaichiLaunch
from taichi_sim.backend.law import law
from taichi_sim.bodies.mpm.kernels.world_grid import physics
from taichi_sim.formulas import log
from taichi_sim.solvers.implicit.newton import Newton

ON_VULKAN = pytest.mark.runtime("vulkan", "f32")
LONGER = pytest.mark.longer
BOUNDS = {"f32": (1e-6, 1e-4, 0.01), "f64": (1e-12, 1e-9, 1e-6)}
"""Of positions [m], and relative ones of velocities and gradients."""


def assert_as_on_the_cpu(task, device, measured, reference_precision=None, **options):
    """Returns the relative error of the velocities."""
    task, precision = ts.load_job(task), runtime.current().precision

    def compute():
        return ts.simulate(task.scene), ts.Problem(task, **options).value_and_grad({})[1]

    run, gradient = compute()
    ts.init("cpu", reference_precision or precision)
    reference, expected = compute()
    assert (run.summary["device"], reference.summary["device"]) == (device, "cpu")
    names = run.summary["bodies"]
    gap = np.max([np.abs(run.positions(name) - reference.positions(name)).max() for name in names])
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    measured("positions [m]", gap), measured("gradients", np.max([*errors.values()]))
    assert gap < BOUNDS[precision][0]
    assert np.max([*errors.values()]) < BOUNDS[precision][2], errors
    return relative_error(*(each.velocities(next(iter(names))) for each in (run, reference)))


@pytest.mark.parametrize("dimensions", [2, pytest.param(3, marks=LONGER)])
@pytest.mark.parametrize("device", [*GPUS, CUDA_IN_F64])
def test_states_and_gradients_match_the_cpu(device, dimensions, tmp_path, measured, monkeypatch):
    # The grid must grow too.
    monkeypatch.setattr(physics.WorldGridPhysics, "roomy_tile_count", lambda _: 1)
    task = everything_job(dimensions, tmp_path)
    error = assert_as_on_the_cpu(task, device, measured, checkpoint_every=25)
    assert error < BOUNDS[runtime.current().precision][1]


@pytest.mark.longer
@pytest.mark.parametrize(
    "build", [stirred, lambda: wading(2), lambda: closing_fork(2)], ids=["rigid", "elastic", "fork"]
)
@pytest.mark.parametrize("device", [*GPUS, CUDA_IN_F64])
def test_liquids_and_self_contact_match_the_cpu(device, build, measured):
    assert_as_on_the_cpu(build(), device, measured)


@LONGER
@pytest.mark.parametrize("device", [*GPUS, CUDA_IN_F64])
def test_cloth_and_rope_match_the_cpu(device, measured):
    """A small derivative here is 0.4% off in the CPU's own f32, so the reference is in f64."""
    assert_as_on_the_cpu(thin_builders.job_for_f32(), device, measured, "f64", checkpoint_every=25)


@LONGER
@pytest.mark.parametrize(
    "build",
    [
        large_block,
        large_cloths,
        some_blocks,
        many_ropes,
        pytest.param(lambda: rigid_job(3), id="rigid"),
        pytest.param(lambda: robot_job(3, thin=True), id="robot"),
    ],
)
@pytest.mark.parametrize("device", [CUDA_IN_F64])
def test_no_threads_race(device, build, measured):
    """In f64, the order of a sum shows far less than one term that is lost."""
    assert_as_on_the_cpu(build(), device, measured)


@pytest.mark.parametrize(
    "build",
    [
        implicit_swing,
        pytest.param(sagging_solid, marks=LONGER),
        pytest.param(implicit_contact, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("device", GPUS)
def test_implicit_steps_match_the_cpu(device, build, measured):
    """A GPU solves by conjugate gradients, and Vulkan and Metal in f32."""
    assert_as_on_the_cpu(build(), device, measured)


@ON_VULKAN
def test_a_newton_iteration_without_contact_reads_the_device_twice(monkeypatch, measured):
    """Once for the correction, and once for the energy that the line search tests."""
    events = []

    def note(owner, name, event):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given: events.append(event(*given)) or original(*given)
        )

    def waits(_, values):
        return "w" * any(isinstance(each, np.ndarray) for each in values.values())

    note(Newton, "minimise", lambda _: " ")
    note(Newton, "_find_correction", lambda _: "|")
    note(Buffer, "read_all", lambda _: "w")
    note(TaichiLaunch, "__call__", waits)
    ts.simulate(implicit_swing()["scene"])
    solves = "".join(events).split()
    iterations = [len(each) for solve in solves for each in solve.split("|")[1:-1]]
    assert len(iterations) >= 3
    assert measured("waits", np.median(iterations)) == 2


@ON_VULKAN
def test_a_simulator_takes_the_implicit_steps_of_a_run_in_single_precision():
    scene = implicit_swing()["scene"] | {"fps": 100}
    stepped = ts.Simulator(scene).rollout().positions("it")[0]
    assert stepped == pytest.approx(ts.simulate(scene).positions("it"), abs=1e-7)


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.longer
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


@pytest.mark.parametrize("device", GPUS)
def test_a_divergence_is_reported(device):
    with pytest.raises(ts.DivergenceError, match=r"'block'.*left the domain") as stop:
        ts.simulate(block(duration=1))
    assert stop.value.time == pytest.approx(np.sqrt(2 * 0.506 / 9.81), abs=0.003)


@ON_VULKAN
def test_the_probe_sees_the_driver():
    assert set(vulkan.device_types()) & {1, 2, 3, 4}


@pytest.mark.filterwarnings("ignore:.*Calling non-taichi function")
@pytest.mark.parametrize("device", GPUS)
def test_the_logarithm_keeps_its_digits_near_1(device, measured):
    logarithm = law(log)

    @ti.kernel
    def take_logarithms(values: ti.types.ndarray(ti.f32, 1)):
        for index in values:
            values[index] = logarithm(values[index])

    small = np.geomspace(1e-6, 0.99, 300)
    x = np.concatenate([1 - small, 1 + small, 1 / small]).astype(np.float32)
    take_logarithms(found := x.copy())
    assert measured("error", np.abs(found / np.log(x, dtype=float) - 1).max()) < 2e-6


@LONGER
@ON_VULKAN
def test_a_state_stays_on_the_device_and_only_what_is_read_comes_to_the_host(monkeypatch):
    scene, widths, read_all = block(duration=0.02, fps=500, dt=0.001), [], Buffer.read_all
    monkeypatch.setattr(
        Buffer, "read_all", lambda self: widths.append(self.width) or read_all(self)
    )
    problem = ts.Problem(
        job(
            scene,
            objective=[{"type": "travel", "of": "block", "direction": [0, 1]}],
            parameters={"g": {"path": "gravity"}},
        )
    )
    # In n steps of symplectic Euler, a body falls by g dt² n (n + 1) / 2.
    assert problem.value_and_grad({})[1]["g"][1] == pytest.approx(-210 * 0.001**2, rel=1e-5)
    simulator = ts.Simulator(scene, 3)
    end = simulator.reset()
    for _ in range(10):
        end = simulator.step(end)
    assert end.velocities("block")[..., 1] == pytest.approx(-9.81 * 0.02, rel=1e-3)
    state_width = end._physics.state.size
    assert widths and state_width not in widths
    end.with_velocities("block", [0, 0])
    assert state_width in widths


@LONGER
@ON_VULKAN
def test_states_can_be_stepped_after_a_rollout_and_read_after_a_restart():
    simulator = ts.Simulator(block(duration=0.006, fps=500), 2)
    states = simulator.rollout()
    again = simulator.step(states[1])
    ts.init("cpu", "f64")
    assert again.velocities("block") == pytest.approx(states[2].velocities("block"), abs=1e-7)
    assert states[3].velocities("block")[..., 1] == pytest.approx(-9.81 * 0.006, rel=1e-3)


@ON_VULKAN
def test_arrays_that_are_dropped_after_a_launch_are_freed():
    def churn(times):
        for _ in range(times):
            Buffer(runtime.current(), 2**18, np.float32, 4).clear()
        ti.sync()
        return psutil.Process().memory_info().rss

    before = churn(20)
    assert churn(100) - before < 100e6  # They come to 420 MB.
