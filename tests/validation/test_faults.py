"""What goes wrong in similar tools. Those faults that show at load are in tests/scene."""

import json
import re

import numpy as np
import pytest

import taichi_sim as ts
from builders import MODULUS, block, body, bouncing, box, everything_job, floor, job, simulate
from taichi_sim.backend import cpu_scheduler
from taichi_sim.bodies.mpm.kernels.world_grid import physics


def test_a_step_that_only_the_rest_grid_is_too_fine_for_is_shortened():
    scene = bouncing() | {"duration": 1, "fps": 1}
    automatic = simulate(scene).summary["dt"]
    assert simulate(scene, dt=1.5 * automatic).summary["dt"] == pytest.approx(automatic, rel=0.01)


@pytest.mark.parametrize("factor", [4, 10])
def test_an_unstable_step_is_refused_with_the_stable_one(factor):
    scene = bouncing() | {"duration": 1, "fps": 1}
    automatic = simulate(scene).summary["dt"]
    with pytest.raises(ts.InputError, match="dt") as refusal:
        ts.load_scene(scene, {"dt": factor * automatic})
    stable = float(re.search(r"stable step is (\S+) s", str(refusal.value))[1])
    assert stable == pytest.approx(automatic, rel=0.01)
    assert simulate(scene, dt=stable).summary["status"] == "done"


@pytest.mark.parametrize(
    "material",
    [{"poisson_ratio": 0.499}, {"poisson_ratio": -0.6}, {"viscosity": 3e3}, {"model": "corotated"}],
    ids=str,
)
def test_the_automatic_step_is_stable(material):
    run = simulate(
        bouncing(), duration=0.5, bodies__block__material={"youngs_modulus": 5e4} | material
    )
    assert np.abs(run.velocities("block")).max() < 2


@pytest.mark.parametrize("poisson_ratio", [0.3, 0.45])
@pytest.mark.parametrize(("friction", "speed"), [(0.4, 0.5), (1, 1), (1, 1.5)])
def test_the_automatic_step_allows_for_a_corner_that_friction_holds(poisson_ratio, friction, speed):
    scene = bouncing() | {"colliders": {"floor": floor(2, -0.001, friction=friction)}}
    scene["bodies"]["block"]["velocity"] = [speed, -speed]
    run = simulate(scene, domain__cell=0.0071, bodies__block__material__poisson_ratio=poisson_ratio)
    assert np.mean(np.sum(run.velocities("block")[-1] ** 2, axis=1)) < 2 * speed**2


def test_a_run_starts_again_where_the_automatic_step_is_unstable(tmp_path):
    scene = bouncing() | {"colliders": {"floor": floor(2, -0.001, friction=1)}}
    scene["bodies"]["block"]["velocity"] = [3, -3]
    scene = ts.load_scene(scene, {"domain.cell": 0.0071, "bodies.block.material.poisson_ratio": 0})
    with pytest.warns(ts.SceneWarning, match="`auto` was unstable, so the run took"):
        run = ts.simulate(scene, tmp_path)
    assert (run.summary["status"], len(run.times)) == ("done", 6)
    assert "was unstable" in run.summary["warnings"][0]
    again = ts.simulate(tmp_path / "scene.yaml")
    assert np.array_equal(again.positions("block"), run.positions("block"))
    with pytest.raises(ts.DivergenceError, match="`dt` is too long"):
        ts.simulate(ts.load_scene(tmp_path / "scene.yaml", {"dt": 2 * run.summary["dt"]}))


MUSCLE = {"region": box([0, 0], [0.1, 0.05]), "direction": [1, 1], "strength": 2e4}


@pytest.mark.filterwarnings("ignore:.*`auto` was unstable")
@pytest.mark.parametrize("model", ["neo_hookean", "corotated"])
@pytest.mark.parametrize(
    "abuse",
    [
        {"velocity": [200, 30]},
        {"muscles": {"m": MUSCLE | {"signal": 1e3}}},
        {"muscles": {"m": MUSCLE | {"signal": -1e3}}},
        {"loads": {"l": {"region": box([0, 0], [0.05, 0.05]), "force": [1e30, 0]}}},
    ],
    ids=["200 m/s", "contracting", "extending", "a load that overflows"],
)
def test_violence_holds_or_stops_cleanly(model, abuse, tmp_path):
    scene = block(fps=1000, duration=0.02)
    scene["bodies"]["block"] |= abuse
    overrides = {"domain.walls": "slip", "bodies.block.material.model": model}
    try:
        ts.simulate(ts.load_scene(scene, overrides), tmp_path)
    except ts.DivergenceError as error:
        assert error.body == "block"
        assert 0 <= error.time - ts.load_run(tmp_path).times[-1] <= 0.001 + 1e-12
    run = ts.load_run(tmp_path)
    assert np.isfinite(run.velocities("block")).all()
    assert np.abs(run.positions("block")).max() < 0.5 + 2 * 0.025


def test_leaving_an_open_domain_names_the_body_and_the_time(tmp_path):
    scene = block(duration=1, gravity=[0, 0])
    scene["bodies"]["runner"] = body(box([0.3, 0.3], [0.4, 0.4]), velocity=[1, 0])
    with pytest.raises(ts.DivergenceError, match=r"'runner'.*left the domain") as stop:
        ts.simulate(scene, tmp_path)
    assert stop.value.time == pytest.approx(0.1 + 0.025 / 4, abs=0.002)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["frames"]) == ("diverged", 6)
    assert summary["divergence"]["body"] == "runner"
    assert ts.load_run(tmp_path).times == pytest.approx(np.arange(6) / 50)


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_the_optimiser_backs_off_from_a_divergence(method):
    """The faster the better, until the block leaves the domain at 4.06 m/s.

    That is noticed in the step after.
    """
    speed = {"speed": {"path": "bodies.block.velocity[0]", "bounds": [0, 20]}}
    travel = [{"type": "travel", "of": "block", "direction": [1, 0]}]
    optimizer = {"method": method, "iterations": 12, "learning_rate": 0.3}
    result = ts.solve(job(block(), speed, travel, optimizer=optimizer))
    assert result.summary["divergences"] > 0
    assert 3.9 < result.parameters["speed"] < 4.0625 * 0.1 / (0.1 - result.scene.dt)
    assert result.best_loss == result.losses.min()


@pytest.mark.parametrize("start", [1e4, 1e8])
def test_a_fit_from_a_hundred_times_off(start, tmp_path, measured):
    clamp = {"region": box([-0.1, -0.1], [0, 0.2])}
    scene = block(duration=0.15, air={"drag": 150}, dt=2e-5)
    scene["bodies"]["block"] |= {"pins": {"clamp": clamp}}
    ts.simulate(ts.load_scene(scene, {MODULUS: 1e6}), tmp_path)
    stiffness = {"E": {"path": MODULUS, "bounds": [5e3, 1.5e8], "scale": "log"}}
    track = [{"type": "track", "data": tmp_path / "markers.csv"}]
    task = job(scene, stiffness, track, optimizer={"method": "lbfgs", "iterations": 40})
    result = ts.solve(ts.load_job(task, {f"scene.{MODULUS}": start}))
    assert measured("E found / true", result.parameters["E"] / 1e6) == pytest.approx(1, rel=0.01)


def test_the_grid_grows_by_itself_and_the_gradient_stays_right(monkeypatch):
    task = ts.load_job(job(bouncing()))
    roomy = ts.Problem(task).value_and_grad({})
    monkeypatch.setattr(physics.WorldGridPhysics, "roomy_tile_count", lambda _: 1)
    np.testing.assert_equal(ts.Problem(task).value_and_grad({}), roomy)


@pytest.mark.longer
def test_neither_a_second_run_nor_the_threads_change_a_bit(tmp_path, monkeypatch, all_cores):
    monkeypatch.setattr(physics, "PARTICLES_PER_WORKER", 1)
    task, results = ts.load_job(everything_job(2, tmp_path)), []
    for threads in (1, 4, 4):
        ts.init("cpu", "f64", threads)
        results.append(ts.Problem(task).value_and_grad({}))
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])


@pytest.mark.runtime("cpu", "f32")
@pytest.mark.parametrize(
    "changes",
    [{MODULUS: 2e9}, {"gravity": [0, 0], "bodies.block.velocity": [1e-3, 0], "dt": 1e-6}],
    ids=str,
)
def test_what_f32_cannot_resolve_is_warned_of(changes):
    with pytest.warns(ts.SceneWarning, match="f64"):
        run = ts.simulate(ts.load_scene(block(duration=1e-3), changes))
    assert "f64" in run.summary["warnings"][0]


@pytest.mark.longer
def test_a_thread_that_gives_up_waiting_changes_nothing(
    tmp_path, monkeypatch, all_cores, patched_kernels
):
    task = ts.load_job(everything_job(2, tmp_path))
    patient = ts.Problem(task).value_and_grad({})
    monkeypatch.setattr(physics, "PARTICLES_PER_WORKER", 1)
    monkeypatch.setattr(cpu_scheduler, "SPIN_LIMIT", 1)
    monkeypatch.setattr("taichi_sim.backend.worlds.SHARED_POINT_STEPS", 1000)  # several launches
    ts.init("cpu", "f64", threads=3)  # traces the kernels anew
    np.testing.assert_equal(ts.Problem(task).value_and_grad({}), patient)
