"""Cases, standard errors, the causes of a failed gradient check, and `verify`."""

import json
import shutil

import numpy as np
import pytest

import taichi_sim as ts
from builders import (
    MATERIAL,
    MODULUS,
    beam,
    block,
    bouncing,
    box,
    job,
    simulate,
    sphere,
    write_take,
)
from rigid_builders import rigid
from robot_builders import pendulum, robot
from taichi_sim.model.jobs import build_job
from taichi_sim.optimize.gradcheck import GradientCheck
from taichi_sim.optimize.loss import Loss
from taichi_sim.rollout.adjoint import WorldGrads
from taichi_sim.rollout.checkpoints import Checkpoints
from thin_builders import line, pin, rope, scene

LBFGS = {"method": "lbfgs"}
STIFFNESS = {"path": MODULUS, "bounds": [2e4, 2e5], "scale": "log"}
DENSITY = {"path": f"{MATERIAL}.density", "bounds": [500, 2000], "scale": "log"}


def loaded_beam(mass):
    task = beam(dt=1e-4)
    task["bodies"]["block"]["loads"] = {"weight": {"region": box([0.09, -1], [1, 1]), "mass": mass}}
    return task


def test_a_second_case_tells_apart_what_one_cannot_and_a_held_out_one_is_only_reported(tmp_path):
    truth = {MODULUS: 9e4, DENSITY["path"]: 1300}
    takes = {
        name: write_take(
            tmp_path / f"{name}.csv",
            ts.simulate(ts.load_scene(loaded_beam(mass), truth)),
            noise=1e-6,
        )
        for name, mass in (("bare", 0), ("loaded", 3))
    }
    task = job(
        loaded_beam(0),
        {"E": STIFFNESS, "rho": DENSITY},
        [{"type": "track", "data": takes["bare"]}],
        optimizer=LBFGS,
    )
    with pytest.warns(ts.SceneWarning, match="cannot tell 'E' from 'rho'"):
        ts.solve(task)

    mass = "scene.bodies.block.loads.weight.mass"
    task["cases"] = {
        "loaded": {"set": {mass: 3, "objective[0].data": takes["loaded"]}},
        "wrong": {"set": {mass: 1, "objective[0].data": takes["loaded"]}, "held_out": True},
    }
    result = ts.solve(task, tmp_path / "job")
    assert (result.parameters["E"], result.parameters["rho"]) == pytest.approx(
        (9e4, 1300), rel=0.01
    )
    cases = result.summary["cases"]
    assert cases["base"]["best_loss"] + cases["loaded"]["best_loss"] == pytest.approx(
        result.best_loss
    )
    assert cases["wrong"]["best_loss"] > 1000 * result.best_loss

    folder = shutil.move(tmp_path / "job", tmp_path / "moved")
    takes["loaded"].unlink()
    assert ts.Problem(folder / "job.yaml").value(result.parameters) == result.best_loss


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"scene.{MODULUS}": 3e4}, "changes the parameter 'stiffness'"),
        ({"scene.duration": -1}, r"cases\.other\.set: .*duration"),
        ({"optimizer.iterations": 1}, "must start with"),
        ({"objective[0].of": "nose"}, r"cases\.other\.set: .*no marker"),
    ],
)
def test_a_bad_case_is_refused(changes, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_job(job(block(), cases={"other": {"set": changes}}))


def test_a_standard_error_is_that_of_least_squares(tmp_path):
    run = simulate(block(fps=2000))
    take = write_take(tmp_path / "take.csv", run, noise=1e-3)
    fit = job(
        block(fps=2000), {"g": "gravity[1]"}, [{"type": "track", "data": take}], optimizer=LBFGS
    )
    expected = 1e-3 / np.linalg.norm(run.times**2 / 2)
    assert ts.solve(fit).summary["standard_errors"]["g"] == pytest.approx(expected, rel=0.15)


def cause_of(task):
    (found,) = GradientCheck(Loss(build_job(ts.load_job(task)), Checkpoints()))
    assert not found.passed
    return found.cause


def test_gradcheck_names_chaos():
    shake = {"type": "waves", "frequency": 3, "amplitudes": [[0.1, 0]]}
    hand = {"hand": pin(sphere([0, 0], 1e-3), motion=shake)}
    chain = rope(
        line([0, 0], [0.2, 0], 4),
        {"bending_stiffness": 0, "stretch_stiffness": 5},
        pins=hand,
        self_collision=False,
    )
    task = job(
        scene(10, {"it": chain}, dimensions=2),
        {"g": "gravity[1]"},
        [{"type": "position", "of": "it", "target": [0, 0]}],
    )
    assert cause_of(task) == "chaos"


def test_gradcheck_names_a_kink():
    """The nearest point of a cloud changes just here."""
    cloud = {"type": "points", "points": [[0, 0.1], [0, -0.1]]}
    cord = rope(line([0, 0], [0.2, 0], 4), self_collision=False)
    task = job(
        scene(0.1, {"it": cord}, dimensions=2, gravity=[0, 0]),
        {"v": "bodies.it.velocity[1]"},
        [{"type": "shape", "of": "it", "target": cloud}],
    )
    assert cause_of(task) == "kink"


def test_gradcheck_does_not_excuse_a_wrong_adjoint(monkeypatch):
    exact = WorldGrads.to_parameters
    monkeypatch.setattr(
        WorldGrads,
        "to_parameters",
        lambda *each: {name: 1.01 * grad for name, grad in exact(*each).items()},
    )
    assert cause_of(job(bouncing())) == "unknown"


@pytest.mark.longer
def test_verify_passes_a_sound_design_and_fails_one_that_is_tuned_to_the_simulation(
    tmp_path, command
):
    ts.solve(
        job(bouncing(), {"v": "bodies.block.velocity"}, optimizer={"iterations": 3}),
        tmp_path / "sound",
    )
    done = command("verify", "sound", "--json")
    variants = json.loads(done.stdout)["variants"]
    assert done.returncode == 0
    assert len({row["best_loss"] for row in variants.values()}) == len(variants) == 8
    assert json.loads((tmp_path / "sound/verify.json").read_text())["survives"] > 0.5

    # The truth is 2% stiffer than the start, which is less than a heavier beam makes up for.
    take = write_take(
        tmp_path / "take.csv", ts.simulate(ts.load_scene(beam(dt=1e-4), {MODULUS: 5.1e4}))
    )
    ts.solve(
        job(beam(dt=1e-4), {"E": STIFFNESS}, [{"type": "track", "data": take}], optimizer=LBFGS),
        tmp_path / "tuned",
    )
    done = command("verify", "tuned")
    assert (done.returncode, "FAILED: only" in done.stdout, "no contact" in done.stdout) == (
        1,
        True,
        True,
    )
    assert command("verify", "tuned", "--set", "duration=1").returncode == 2


def test_a_relative_track_counts_the_noise_of_its_first_row(tmp_path):
    run = simulate(block(fps=2000))
    term = {
        "type": "track",
        "data": write_take(tmp_path / "take.csv", run, noise=1e-3),
        "relative": True,
    }
    found = ts.solve(job(block(fps=2000), {"g": "gravity[1]"}, [term], optimizer=LBFGS))
    slopes = run.times**2 / 2
    expected = 1e-3 * np.hypot(np.linalg.norm(slopes), slopes.sum()) / np.sum(slopes**2)
    assert 0.7 < found.summary["standard_errors"]["g"] / expected < 1.6


def test_verify_fails_a_design_that_falls_apart(tmp_path, command):
    layout = {
        "path": "bodies.block.occupancy",
        "per": "element",
        "volume_fraction": 0.6,
        "empty": box([0.04, -1], [0.06, 1]),
    }
    with pytest.warns(ts.SceneWarning, match="falls into pieces"):
        ts.solve(
            job(beam(duration=0.02), {"layout": layout}, optimizer={"iterations": 5}),
            tmp_path / "job",
        )
    assert not [*(tmp_path / "job").glob("design.s*")]
    assert command("export", "job", "-o", "a.stl", "--thickness", 0.01).returncode == 2
    done = command("verify", "job")
    assert (done.returncode, "falls into pieces" in done.stdout) == (1, True)


@pytest.mark.longer
@pytest.mark.parametrize("kind", ["rope", "rope beside an arm", "rigid"])
def test_the_error_of_a_fit_counts_the_noise_of_its_recorded_start(kind, tmp_path, measured):
    """A body falls. Its table spells the names as motion capture does."""
    times, places = np.arange(41) / 200, {"left": 0.0, "right": 0.1}
    markers = {name: {"body": "it", "at": [x, 0, 0]} for name, x in places.items()}
    falling = scene(0.2, {"it": rope(line([0, 0, 0], [0.1, 0, 0], 2))}, markers=markers, fps=200)
    if "arm" in kind:
        away = {"translate": [3, 0, 0], "rotate": [-90, 0, 0]}
        falling["bodies"]["arm"] = robot(pendulum(tmp_path), **away)
    if kind == "rigid":
        places, ball = {"it": 0.0}, rigid(sphere([0, 0, 0], 0.01))
        falling = {"duration": 0.2, "fps": 200, "bodies": {"it": ball}}
    found, errors = [], []
    for seed in range(8):
        rng, file = np.random.default_rng(seed), tmp_path / f"{seed}.csv"
        rows = [
            ",".join(
                map(str, [t, f"Rope:{name.title()}", *rng.normal([x, -4.905 * t**2, 0], 1e-4)])
            )
            + ",1,0,0,0"
            for name, x in places.items()
            for t in times
        ]
        file.write_text("\n".join(["time,marker,x,y,z,qw,qx,qy,qz", *rows]))
        start = falling | {"initial": {"recording": file}}
        track = {"type": "track", "data": file, "markers": [*places]}
        fit = ts.solve(job(start, {"g": "gravity[1]"}, [track]))
        found.append(fit.parameters["g"] + 9.81)
        errors.append(fit.summary["standard_errors"]["g"])
    ratio = np.sqrt(np.mean(np.square(errors)) / np.mean(np.square(found)))
    assert 0.5 < measured("stated error / true error", ratio) < 2
