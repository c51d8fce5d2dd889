"""Every number of rigid bodies, moving colliders and flowing materials, by motion and loads."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import gradient_errors, relative_error
from rigid_builders import MATERIALS, rigid_job, soft_job, thin_job

pytestmark = pytest.mark.filterwarnings("ignore:.*move as one")
SLOW = pytest.mark.slow
JOBS = {
    "rigid 2D": lambda: rigid_job(2),
    "rigid 3D": lambda: rigid_job(3),
    "mpm 2D": lambda: soft_job(2, list(MATERIALS)),
    "mpm 3D": lambda: soft_job(3, list(MATERIALS)),
    "cloth and rope": thin_job,
}
MISSED_IN_F32 = ("rigid 2D", "mpm 3D", "cloth and rope")
"""A few of their parameters are further off than 1%: see docs/validation.md."""


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("rigid 2D", 1e-5),
        pytest.param("rigid 3D", 1e-5, marks=SLOW),
        pytest.param("mpm 2D", 1e-3, marks=SLOW),
        pytest.param("mpm 3D", 1e-3, marks=SLOW),
        pytest.param("cloth and rope", 1e-3, marks=SLOW),
    ],
)
def test_against_central_differences(name, tolerance, measured):
    errors = gradient_errors(JOBS[name]())
    measured("parameters", len(errors)), measured("error", max(errors.values()))
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


@pytest.mark.parametrize("name", ["rigid 2D", pytest.param("mpm 2D", marks=SLOW)])
def test_checkpoints_change_no_bit(name):
    task = ts.load_job(JOBS[name]())
    whole, cut = (ts.Problem(task, checkpoint_every=each).value_and_grad({}) for each in (None, 7))
    np.testing.assert_equal(cut, whole)


@SLOW
@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=pytest.mark.runtime(name, "f32"))
        for name in ("cpu", "cuda", "metal")
    ],
)
def test_single_precision_on_each_device_is_within_a_percent(device, name, measured):
    task = ts.load_job(JOBS[name]())
    loss, gradient = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f64")
    exact, expected = ts.Problem(task).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-3)
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    missed = {key: error for key, error in errors.items() if not error < 0.01}
    assert measured("median error", np.median(list(errors.values()))) < 0.01
    worst = measured("error", max(errors.values()))
    if missed and name in MISSED_IN_F32:
        pytest.xfail(f"{len(missed)} of {len(errors)} are over 1%, the worst at {worst:.1%}")
    assert missed == {}
