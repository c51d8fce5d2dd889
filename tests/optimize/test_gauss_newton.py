"""Levenberg-Marquardt: when it is chosen, what it finds, and its standard errors."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import taichi_sim as ts
from builders import MODULUS, beam, job, simulate, write_take
from taichi_sim.model.jobs import build_job

TRUTH = {"bodies__block__material__youngs_modulus": 1.3e5, "air__drag": 9.0}


def fit(folder, noise=0.0, track=(), **optimizer):
    scene = beam(duration=0.2, fps=200)
    take = write_take(folder / "take.csv", simulate(scene, **TRUTH), noise=noise)
    parameters = {
        "stiffness": {"path": MODULUS, "bounds": [3e4, 3e5], "scale": "log"},
        "drag": {"path": "air.drag", "bounds": [1, 60], "scale": "log"},
    }
    objective = [{"type": "track", "data": take} | dict(track)]
    return job(scene, parameters, objective, optimizer=optimizer)


def method_of(task):
    return build_job(ts.load_job(task)).job.stages[0].method


def test_a_small_fit_that_names_no_method_gets_it(tmp_path):
    task = fit(tmp_path)
    assert method_of(task) == method_of(ts.load_job(task).as_data()) == "gauss_newton"
    assert method_of(task | {"optimizer": {"learning_rate": 0.1}}) == "adam"
    assert method_of(task | {"optimizer": {"clip": 2}}) == "adam"
    assert method_of(job(beam())) == "adam"
    field = {"stiffness": {"path": MODULUS, "per": "element"}}
    assert method_of(task | {"parameters": field}) == "adam"


def test_it_finds_the_least_squares_in_a_few_iterations(tmp_path):
    task = fit(tmp_path, noise=1e-4)
    result, problem = ts.solve(task), ts.Problem(task)

    def residuals(x):
        return 1e4 * problem.residuals(dict(zip(problem.initial, np.exp(x), strict=True)))

    best = least_squares(residuals, np.log([*TRUTH.values()]))
    assert result.summary["stopped_because"] == "converged"
    assert result.summary["iterations"] <= 8
    assert [*result.parameters.values()] == pytest.approx(np.exp(best.x), rel=2e-3)
    variance = 2 * best.cost / (len(best.fun) - 2)
    errors = np.exp(best.x) * np.sqrt(np.diag(variance * np.linalg.inv(best.jac.T @ best.jac)))
    assert [*result.summary["standard_errors"].values()] == pytest.approx(errors, rel=0.15)


def test_it_ends_on_a_bound_and_fits_the_rest(tmp_path):
    task = fit(tmp_path)
    task["parameters"]["stiffness"]["bounds"] = [3e4, 1.2e5]
    with pytest.warns(ts.SceneWarning, match="ended at a bound"):
        result = ts.solve(task)
    assert result.parameters["stiffness"] == pytest.approx(1.2e5)
    for factor in (0.98, 1.02):
        beside = result.parameters | {"drag": factor * result.parameters["drag"]}
        assert ts.Problem(task).value(beside) > result.best_loss


def test_a_robust_loss_ignores_outliers(tmp_path):
    errors = []
    for track in ({}, {"robust": 1e-5}):
        task = fit(tmp_path, track=track)
        rows = [row.split(",") for row in (tmp_path / "take.csv").read_text().splitlines()]
        for row in rows[5::8]:
            row[-1] = str(float(row[-1]) - 0.01)
        (tmp_path / "take.csv").write_text("\n".join(map(",".join, rows)))
        errors.append(abs(ts.solve(task).parameters["stiffness"] / 1.3e5 - 1))
    assert errors[0] > 0.05
    assert errors[1] < 0.005


@pytest.mark.longer
def test_a_resumed_fit_ends_as_an_unbroken_one(tmp_path):
    whole = ts.solve(fit(tmp_path, 1e-4, iterations=4))
    ts.solve(fit(tmp_path, 1e-4, iterations=2), tmp_path / "job")
    resumed = ts.solve(fit(tmp_path, 1e-4, iterations=4), tmp_path / "job", resume=True)
    assert np.array_equal(resumed.losses, whole.losses)
    assert resumed.summary["standard_errors"] == whole.summary["standard_errors"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"objective": [{"type": "travel", "of": "corner", "direction": [0, 1]}]}, "not a sum of"),
        (
            {"objective": [{"type": "position", "of": "corner", "target": [0, 0], "weight": -1}]},
            "negative",
        ),
        ({"optimizer": {"method": "gauss_newton", "learning_rate": 0.3}}, "has no effect"),
        ({"optimizer": {"method": "gauss_newton", "truncate": 0.1}}, "is for adam"),
    ],
)
def test_a_job_that_does_not_suit_it_is_refused(keys, cause):
    with pytest.raises(ts.InputError, match=cause):
        ts.load_job(job(beam(), optimizer={"method": "gauss_newton"}) | keys)
