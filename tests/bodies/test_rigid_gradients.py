"""Every number of rigid bodies, moving colliders and flowing materials, by motion and loads."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import gradient_errors, relative_error
from rigid_builders import MATERIALS, rigid_job, soft_job, thin_job

pytestmark = pytest.mark.filterwarnings("ignore:.*move as one")
LONGER = pytest.mark.longer
JOBS = {
    "rigid 2D": lambda: rigid_job(2),
    "rigid 3D": lambda: rigid_job(3),
    "mpm 2D": lambda: soft_job(2, list(MATERIALS)),
    "mpm 3D": lambda: soft_job(3, list(MATERIALS)),
    "cloth and rope": thin_job,
}


@pytest.mark.runtime("cpu", "auto")
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        pytest.param("rigid 2D", 1e-5, marks=LONGER),
        pytest.param("rigid 3D", 1e-5, marks=LONGER),
        pytest.param("mpm 2D", 1e-3, marks=pytest.mark.slow),
        pytest.param("mpm 3D", 1e-3, marks=pytest.mark.slow),
        pytest.param("cloth and rope", 1e-3, marks=LONGER),
    ],
)
def test_against_central_differences(name, tolerance, measured):
    """With the default precision, which is f64 for each of these."""
    errors = gradient_errors(JOBS[name]())
    measured("parameters", len(errors)), measured("error", max(errors.values()))
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


@pytest.mark.longer
@pytest.mark.runtime("cpu", "auto")
@pytest.mark.parametrize("name", ["rigid 2D", "mpm 2D"])
def test_checkpoints_change_no_bit(name):
    task = ts.load_job(JOBS[name]())
    whole, cut = (ts.Problem(task, checkpoint_every=each).value_and_grad({}) for each in (None, 7))
    np.testing.assert_equal(cut, whole)


@pytest.mark.runtime("cuda", "auto")
@pytest.mark.parametrize("name", JOBS)
def test_the_default_precision_on_a_gpu_is_within_a_percent(name, measured):
    task = ts.load_job(JOBS[name]())
    loss, gradient = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f64")
    exact, expected = ts.Problem(task).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-3)
    errors = {name: relative_error(gradient[name], expected[name]) for name in expected}
    assert measured("error", max(errors.values())) < 0.01, errors
