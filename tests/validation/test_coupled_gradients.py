"""Chambers, tendons, attachments and contact between all kinds of body, in one scene."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import gradient_errors, relative_error
from coupled_builders import robot_job

LONGER = pytest.mark.longer


@pytest.mark.longer
@pytest.mark.parametrize(
    ("dimensions", "thin", "tolerance"),
    [
        (2, False, 1e-5),
        (2, True, 1e-3),
        (3, False, 1e-5),
        pytest.param(3, True, 1e-3, marks=pytest.mark.slow),
    ],
)
def test_against_central_differences(dimensions, thin, tolerance, measured):
    errors = gradient_errors(robot_job(dimensions, thin))
    measured("parameters", len(errors)), measured("error", max(errors.values()))
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


def test_checkpoints_and_the_room_for_contacts_change_no_bit(monkeypatch):
    task = ts.load_job(robot_job(2, thin=False))
    whole = ts.Problem(task).value_and_grad({})
    monkeypatch.setattr("taichi_sim.constraints.kernels.physics.FIRST_SLOTS", 1)
    np.testing.assert_equal(ts.Problem(task, checkpoint_every=7).value_and_grad({}), whole)


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=[pytest.mark.runtime(name, "f32"), LONGER])
        for name in ("cpu", "vulkan", "cuda", "metal")
    ],
)
def test_single_precision_on_each_device_is_within_a_percent(device, measured):
    task = ts.load_job(robot_job(2, thin=False))
    loss, gradient = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f64")
    exact, expected = ts.Problem(task).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-4)
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    assert measured("error", max(errors.values())) < 0.01, errors
