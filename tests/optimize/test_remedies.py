"""What a job can do about a hard landscape, and about being stopped."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

import taichi_sim as ts
from builders import MODULUS, beam, block, body, bouncing, box, floor, job, write
from taichi_sim.optimize.adam import adam
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.search import Point, Search
from taichi_sim.rollout.world import AS_STATED, BASELINE
from taichi_sim.scene.job import Optimizer

THROW = {"v": {"path": "bodies.block.velocity", "bounds": [-2, 2]}}


def throw(optimizer):
    """The best velocity is (1, 1)."""
    objective = [{"type": "position", "of": "corner", "target": [0.2, 0.2]}]
    return job(block(gravity=[0, 0]), THROW, objective, optimizer=optimizer)


def steps_of_adam(gradients, **settings):
    points, slopes = [Point(np.zeros(2), 0, np.array(gradients[0], float), {})], iter(gradients[1:])
    search = Search(
        lambda x: Point(x, 0, np.array(next(slopes), float), {}),
        points.append,
        -9 * np.ones(2),
        9 * np.ones(2),
        Optimizer(iterations=len(gradients) - 1, learning_rate=1, **settings),
    )
    adam(search, points[0])
    return -np.diff([point.x[0] for point in points])


@pytest.mark.parametrize(
    ("schedule", "steps"), [("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25])]
)
def test_schedules(schedule, steps):
    assert steps_of_adam([[1, 1]] * 4, schedule=schedule) == pytest.approx(steps)


def test_clipping_keeps_one_wild_gradient_from_ruling_the_rest():
    gradients = [[1, 1]] * 3 + [[-1e6, 0]] + [[1, 1]] * 4
    assert steps_of_adam(gradients)[-1] < 0 < 0.3 < steps_of_adam(gradients, clip=2)[-1]


def test_a_later_stage_goes_on_from_the_best():
    result = ts.solve(throw([{"iterations": 3}, {"method": "lbfgs"}]))
    assert result.losses[4] < result.losses[3] == pytest.approx(2 * 0.04**2, rel=0.15)
    assert result.parameters["v"] == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("path", ["bodies.block.velocity", "bodies.block.velocity[0]"])
def test_cma_needs_no_gradient(path, monkeypatch):
    monkeypatch.setattr("taichi_sim.rollout.batch.Batch.gradients", pytest.fail)
    task = throw({"method": "cma", "iterations": 30, "samples": 8, "learning_rate": 0.2})
    task["parameters"] = {"v": THROW["v"] | {"path": path}}
    result = ts.solve(task)
    assert result.parameters["v"] == pytest.approx(1, abs=0.02)
    assert result.summary["evaluations"] == 1 + 30 * 8


def test_early_stopping():
    assert ts.solve(throw({"stop_at": 0.005})).summary["iterations"] == 3
    stuck = throw({"patience": 4}) | {"parameters": {"v": THROW["v"] | {"bounds": [-1, 0]}}}
    assert ts.solve(stuck).summary["iterations"] == 4


@pytest.mark.parametrize("remedy", [{"noise": 0.4, "samples": 6}, {"starts": 6}])
def test_noise_and_other_starts_find_what_the_gradient_cannot_see(remedy):
    """The block is to be held up by a floor that it does not yet reach."""
    scene = block(colliders={"floor": floor(2, -0.08)})
    task = job(
        scene,
        {"y": {"path": "colliders.floor.shape.point[1]", "bounds": [-0.1, 0]}},
        [{"type": "travel", "of": "block", "direction": [0, 1]}],
    )
    with pytest.warns(ts.SceneWarning, match="zero throughout"):
        plain = ts.solve(task | {"optimizer": {"iterations": 6, "learning_rate": 0.2}})
    helped = ts.solve(task | {"optimizer": {"iterations": 12, "learning_rate": 0.2} | remedy})
    assert helped.best_loss < plain.best_loss / 5


def test_truncation_cuts_the_way_back():
    task = throw({"iterations": 2, "truncate": 0.04})
    task["parameters"] = THROW | {"g": {"path": "gravity"}}
    with pytest.warns(ts.SceneWarning, match="'v' was zero throughout"):
        assert np.all(ts.solve(task).parameters["g"] > 0)


def test_annealing_ends_at_the_scenes_own_smoothing():
    task = job(bouncing(), THROW, optimizer={"iterations": 7, "anneal_smoothing": 8})
    result, problem = ts.solve(task), ts.Problem(task)
    assert result.losses[0] != result.initial_loss == problem.value({})
    assert result.best_loss == problem.value(result.parameters)
    assert len(result.losses) == 8


@pytest.mark.longer
@pytest.mark.parametrize(
    "optimizer",
    [
        [{"iterations": 3, "noise": 0.01, "samples": 2}, {"method": "lbfgs", "iterations": 3}],
        {"method": "cma", "iterations": 4, "starts": 2},
    ],
)
def test_a_job_that_is_resumed_again_and_again_ends_where_an_unbroken_one_does(
    optimizer, tmp_path, monkeypatch
):
    task = job(
        beam(duration=0.02),
        {"E": {"path": MODULUS, "per": "element", "bounds": [2e4, 9e4]}},
        optimizer=optimizer,
    )
    whole, evaluate, calls = ts.solve(task, tmp_path / "whole"), Loss.evaluate_all, []

    def interrupt_each_fifth(*arguments):
        if arguments[1][0][1] == BASELINE:  # for `initial_loss`
            return evaluate(*arguments)
        calls.append(1)
        if len(calls) % 5 == 0:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(Loss, "evaluate_all", interrupt_each_fifth)
    result, stops = None, 0
    while result is None:
        try:
            result = ts.solve(task, tmp_path / "cut", resume=True)
        except KeyboardInterrupt:
            stops += 1
            with (tmp_path / "cut/evaluations.jsonl").open("a") as journal:
                journal.write('{"at": [0.1, ')  # as a kill would leave it
    assert stops >= 1
    assert len(calls) <= whole.summary["evaluations"] + stops
    for name in ("history.csv", "best.yaml", "evaluations.jsonl"):
        assert (tmp_path / "cut" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_resume_extends_a_job_and_refuses_another(tmp_path):
    ts.solve(throw({"iterations": 2}), tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for task, words in (
        (throw({"iterations": 4, "learning_rate": 0.01}), "another `optimizer`"),
        (throw({"iterations": 1}), "another `optimizer`"),
        (throw({"iterations": 2}) | {"scene": block()}, "another scene"),
    ):
        with pytest.raises(ts.InputError, match=words):
            ts.solve(task, tmp_path, resume=True)
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    longer = throw({"iterations": 4})
    np.testing.assert_equal(ts.solve(longer, tmp_path, resume=True).losses, ts.solve(longer).losses)


@pytest.mark.longer
def test_resume_after_a_kill(command, tmp_path):
    task = throw({"iterations": 60})
    arguments = [
        "optimize",
        write(tmp_path / "j.yaml", task),
        "-o",
        tmp_path / "out",
        "--precision",
        "f64",
        "--device",
        "cpu",
    ]
    history = tmp_path / "out/history.csv"
    with subprocess.Popen([sys.executable, "-m", "taichi_sim", *arguments]) as process:
        while process.poll() is None and not (
            history.exists() and history.read_text().count("\n") > 4
        ):
            time.sleep(0.005)
        process.kill()
    assert json.loads((tmp_path / "out/summary.json").read_text())["iterations"] < 60
    summary = json.loads(command(*arguments, "--resume", "--json").stdout)
    assert summary["parameters"]["v"] == ts.solve(task).parameters["v"].tolist()


@pytest.mark.parametrize("eased", ["a blurred layout", "a wider `contact.smoothing`"])
def test_a_job_that_runs_only_while_it_is_eased_has_no_result(eased, tmp_path, monkeypatch):
    evaluate = Loss.evaluate_all

    def diverge_as_stated(self, asked, *others):
        found = zip(asked, evaluate(self, asked, *others), strict=True)
        failure = ts.DivergenceError("block", 0.0, "it tore.")
        return [failure if continuation == AS_STATED else each for (_, continuation), each in found]

    monkeypatch.setattr(Loss, "evaluate_all", diverge_as_stated)
    lift = [{"type": "travel", "of": "corner", "direction": [0, 1]}]
    layout = {"path": "bodies.block.occupancy", "per": "element", "volume_fraction": 0.6}
    task = (
        job(beam(), {"layout": layout | {"filter": 0.02}}, lift, optimizer={"iterations": 5})
        if "layout" in eased
        else job(bouncing(), THROW, lift, optimizer={"iterations": 5, "anneal_smoothing": 4})
    )
    with pytest.raises(ts.DivergenceError, match=f"only {eased} could be solved"):
        ts.solve(task, tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "diverged"
    assert not any((tmp_path / name).exists() for name in ("best", "design.svg", "report.html"))


@pytest.mark.longer
def test_a_block_that_only_a_wider_contact_keeps_in_the_domain_gives_no_result(tmp_path):
    """The sharper the contact, the later friction slows the block, which then leaves the domain."""
    falling = body(
        box([0.06, 0.02], [0.14, 0.08]), material={"youngs_modulus": 1e5}, velocity=[1, -1]
    )
    scene = {
        "dimensions": 2,
        "duration": 0.1865,
        "gravity": [0, 0],
        "domain": {"min": [0, -0.1], "max": [0.24, 0.4], "cell": 0.02, "walls": "open"},
        "bodies": {"block": falling},
        "colliders": {"floor": floor(2, 0, friction=0.3)},
    }
    speed = {"v": {"path": "bodies.block.velocity[1]", "bounds": [-1.001, -0.999]}}
    lift = [{"type": "travel", "of": "block", "direction": [0, 1]}]
    task = job(scene, speed, lift, optimizer={"iterations": 5, "anneal_smoothing": 16})
    with pytest.raises(ts.DivergenceError, match="the job as it is stated diverged"):
        ts.solve(task, tmp_path)
    assert not (tmp_path / "report.html").exists()
