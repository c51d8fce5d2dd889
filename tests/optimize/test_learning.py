"""Policies and worlds in a job."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import MODULUS, block, bouncing, gradient_errors, job, keyframes, sphere
from learning_builders import EA, HAND, MUSCLES, PULL, hanging, policy, reaching, twitching
from taichi_sim.model.jobs import build_job
from taichi_sim.rollout.batch import Batch
from taichi_sim.rollout.world import AS_STATED

FRICTION = "colliders.floor.friction"
SPEED = {"type": "velocity", "of": "tip"}


def weights(count):
    return (0.5 * np.random.default_rng(0).normal(size=count)).tolist()


def test_the_gradient_goes_through_muscle_policies():
    seen = ["goal", {"type": "clock", "frequency": 7}, {"type": "velocity", "of": "corner"}]
    seen += [{"type": "position", "of": "corner", "relative_to": "block", "scale": 0.01}]
    seen += [{"type": "clock", "frequency": 9, "times_goal": [1, 2], "scale": 0.5}]
    scene = twitching(policy(*seen, weights=weights(37)), goal=[0.3, 0.1])
    objective = [{"type": "position", "of": "corner", "target": "goal"}]
    objective += [{"type": "effort", "weight": 1e-3}]
    paths = {"weights": f"{MUSCLES}.weights", "goal": "goal", "stiffness": MODULUS}
    assert max(gradient_errors(job(scene, paths, objective)).values()) < 1e-5


@pytest.mark.parametrize("keys", [{}, {"integrator": "implicit", "dt": 0.01}])
def test_the_gradient_goes_through_a_pin_and_a_force_policy(keys):
    signal = policy("tip", SPEED, weights=weights(33), range=[-0.02, 0.02])
    scene = hanging(signal, signal, **keys)
    scene["bodies"]["cord"]["pins"]["hand"]["rotation"] = signal | {"range": [-20, 20]}
    scene["bodies"]["cord"]["pins"]["hand"]["direction"] = [1, 0, 0]
    paths = {name: f"{HAND[:-6]}{name}.weights" for name in ("motion", "rotation")}
    task = job(scene, paths | {"force": f"{PULL}.weights"}, reaching()["objective"])
    assert max(gradient_errors(task).values()) < (1e-3 if keys else 1e-5)


@pytest.mark.parametrize("truncate", [None, 0.1])
def test_a_policy_is_trained_and_saved(tmp_path, truncate):
    scene = hanging(policy("tip", SPEED, range=[-0.1, 0.1]))
    task = job(scene, {"weights": f"{HAND}.weights"}, reaching()["objective"])
    task["optimizer"] = {"iterations": 40, "learning_rate": 0.05, "truncate": truncate}
    if truncate:  # A window hears only the terms that act within it.
        task["objective"][0] |= {"interval": [0, scene["duration"]], "target": [0.05, 0, 0]}
    result = ts.solve(task, None if truncate else tmp_path)
    assert result.best_loss < 0.5 * result.initial_loss
    if not truncate:
        assert len(list((tmp_path / "inputs").glob("best.weights.*.npz"))) == 1
        miss = ts.simulate(tmp_path / "best.yaml").marker("tip")[-1] - [0.2, 0, 0.05]
        assert miss @ miss == pytest.approx(result.best_loss, rel=1e-9)


def test_a_batch_gives_the_mean_of_its_worlds_run_singly():
    scene = bouncing() | {"dt": 5e-4, "contact": {"stiffness": 2**17}}
    task = job(scene, randomize={"mu": {"path": FRICTION, "bounds": [0.1, 0.9]}}, worlds=3)
    loss, gradient = ts.Problem(task).value_and_grad({})
    drawn = [each["mu"] for each in build_job(ts.load_job(task)).cases[0].draws]
    assert sorted(int((mu - 0.1) / 0.8 * 3) for mu in drawn) == [0, 1, 2]
    singly = [
        ts.Problem(ts.load_job(job(scene), {f"scene.{FRICTION}": mu})).value_and_grad({})
        for mu in drawn
    ]
    assert loss == pytest.approx(np.mean([each[0] for each in singly]), rel=1e-14)
    slopes = [each[1]["stiffness"] for each in singly]
    assert gradient["stiffness"] == pytest.approx(np.mean(slopes), rel=1e-12)
    assert np.ptp(slopes) > 0.01 * np.abs(slopes).max()


@pytest.mark.parametrize(
    ("keys", "worlds"),
    [
        ({"optimizer": {"method": "cma", "samples": 6, "iterations": 2}}, 6),
        ({"optimizer": {"noise": 0.05, "samples": 4, "iterations": 2}}, 4),
        ({"optimizer": {"starts": 3, "iterations": 2}}, 3),
        ({"optimizer": {"iterations": 1}, "cases": {"moon": {"set": {"scene.air.drag": 2}}}}, 2),
    ],
)
def test_searches_and_cases_run_as_batches(monkeypatch, keys, worlds):
    sizes, frames = [], Batch.frames
    monkeypatch.setattr(
        Batch, "frames", lambda self: sizes.append(len(self.worlds)) or frames(self)
    )
    task = reaching(**keys)
    task["scene"]["contact"] = {"stiffness": 2**17}
    batched = ts.solve(task).losses
    assert max(sizes) == worlds
    monkeypatch.setattr("taichi_sim.rollout.batch.MAX_POINTS", 1)
    assert np.array_equal(ts.solve(task).losses, batched)


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        (policy("tip"), "range: is required"),
        (policy("top", range=[0, 1]), "Did you mean 'tip'"),
        (policy("goal", range=[0, 1]), "has no `goal`"),
        (policy("tip", range=[0, 1], weights=[1, 2]), "takes 24"),
        (policy("tip", range=[[0, 0], [1, 1]]), "needs 3 numbers"),
    ],
)
def test_a_faulty_policy_is_refused(signal, message):
    with pytest.raises(ts.InputError, match=message):
        ts.load_scene(hanging(keyframes([0], [[0, 0, 0]]), signal))


def test_a_steered_pin_grabs_in_a_batch_of_cases_as_it_does_alone():
    weights = [0] * 7 + [0.55, 0, 0]
    scene = hanging(
        policy("tip", range=[-0.2, 0.2], hidden=[1], weights=weights), gravity=[0, 0, 0], dt=1e-4
    )
    scene["bodies"]["cord"]["pins"]["hand"]["region"] = sphere([0, 0, 0], 0.025)
    scene["bodies"]["cord"]["loads"]["end"]["force"] = [0, 0.01, 0]
    scene["bodies"]["cord"]["material"]["rest_twist"] = 0  # Both cases then have directors.
    late = {"late": {"set": {"scene.bodies.cord.pins.hand.grab": 0.06}}}
    task = job(
        scene, {"EA": EA}, [{"type": "position", "of": "tip", "target": [0.2, 0, 0.05]}], cases=late
    )
    loss = ts.Problem(task)._loss
    assert len({each.solver.signature for each in loss.cases}) == 1
    assert loss.evaluate({}).loss == sum(each.evaluate({}).loss for each in loss.cases)


def test_a_world_whose_inputs_cannot_be_built_fails_alone():
    inside, outside = [[0.01, 0.09], [0.09, 0.09]], [[0.01, 0.09], [0.19, 0.09]]
    scene, path = block(duration=0.01), "bodies.block.tendons.t.via"
    scene["bodies"]["block"]["tendons"] = {"t": {"via": inside, "tension": 30}}
    loss = ts.Problem(
        job(scene, {"via": path}, [{"type": "position", "of": "corner", "target": [0, 0.1]}])
    )._loss
    bad, good = loss.evaluate_all([({"via": each}, AS_STATED) for each in (outside, inside)], False)
    assert "outside the material" in str(bad) and good.loss == loss.evaluate({}).loss
    with pytest.warns(RuntimeWarning, match="world 0 stops"):
        assert ts.Simulator(scene, 2).reset({path: [outside, inside]}).diverged.tolist() == [
            True,
            False,
        ]
