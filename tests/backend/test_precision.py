"""The precision `auto` takes f64 where f32 would be wrong, and ends no object for that."""

import numpy as np
import pytest
import taichi as ti

import taichi_sim as ts
from builders import MODULUS, ROOT, beam, block, job
from learning_builders import hanging, optional, reaching
from taichi_sim.api.checking import model_in

pytestmark = pytest.mark.runtime("cpu", "auto")


def plastic():
    """A hard beam that sags by 2 µm."""
    scene = beam(duration=0.004, fps=1000, air={"drag": 3000})
    scene["bodies"]["block"]["material"] |= {"youngs_modulus": 2e9, "poisson_ratio": 0}
    scene["bodies"]["block"]["shape"]["max"] = [0.1, 0.02]
    scene["markers"]["corner"]["at"] = [0.1, 0.01]
    return scene


def test_a_hard_beam_sags_as_it_should_and_its_folder_repeats(tmp_path, measured):
    run = ts.simulate(plastic() | {"duration": 0.008}, tmp_path / "run")
    bending, shear = 1.5 * 9810 * 0.1**4 / (2e9 * 0.02**2), 0.6 * 9810 * 0.1**2 / 1e9
    sag = -np.diff(run.marker("corner")[[0, -1], 1]).item()
    assert measured("sag / theory", sag / (bending + shear)) == pytest.approx(1, rel=0.03)
    assert run.summary["precision"] == run.scene.precision == "f64"
    assert not run.summary["warnings"]


@pytest.mark.parametrize("name", ["mpm2d", "mpm3d", "cloth"])
def test_the_benchmarks_run_in_f32(name):
    assert model_in(ROOT / f"benchmarks/{name}.yaml", None).why_not_f32 is None


def test_bounds_that_reach_a_hard_material_take_f64():
    def precision(most):
        task = job(beam(duration=0.001), {"E": {"path": MODULUS, "bounds": [1e4, most]}})
        return ts.Problem(task)._loss.cases[0].solver.runtime.precision

    assert (precision(1e5), precision(2e9)) == ("f32", "f64")


def test_scenes_of_both_precisions_live_side_by_side_with_the_users_fields():
    field = ti.field(float, ())
    field[None] = 2
    soft = ts.Problem(job(block(duration=0.02)))
    loss = soft.value({})
    assert ts.simulate(plastic() | {"duration": 0.001}).summary["precision"] == "f64"
    ts.init("cpu", "f32")
    assert (soft.value({}), field[None], field.dtype) == (loss, 2, ti.f32)


def test_fields_and_tensors_stay_in_f32_where_the_engine_takes_f64():
    torch = optional("torch", "torch")
    scene = hanging(precision="f64")
    assert ts.Rollout(scene).marker("tip").dtype == ti.f32
    assert ts.torch.Simulator(scene).reset().marker("tip").dtype == torch.float32


@pytest.mark.longer
def test_a_gradient_in_f64_is_the_same_whatever_taichi_was_started_in():
    task = reaching()
    task["scene"]["precision"] = "f64"
    found = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f64")
    np.testing.assert_equal(found, ts.Problem(task).value_and_grad({}))


@pytest.mark.runtime("vulkan", "auto")
def test_a_device_without_f64_gives_way_to_the_cpu_unless_that_would_end_an_object():
    ts.init("cpu", "f64")
    ts.init("vulkan")
    with pytest.warns(ts.SceneWarning, match="vulkan has no f64.*runs on the CPU"):
        summary = ts.simulate(plastic() | {"duration": 0.001}).summary
    assert (summary["device"], summary["precision"]) == ("cpu", "f64")
    ts.init("vulkan")
    ts.Problem(job(block()))
    with pytest.raises(ts.InputError, match="vulkan has no f64"):
        ts.simulate(plastic())
