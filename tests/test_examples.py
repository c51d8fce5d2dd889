"""The bundled files do what their first lines say."""

import json

import pytest

import taichi_sim as ts
from builders import ROOT

pytestmark = pytest.mark.runtime("cpu", "f32")
WALKER_LENGTH = 0.24


def test_the_walker_learns_to_walk(command, tmp_path, measured):
    done = command(
        "optimize", ROOT / "optimize/walker.yaml", "--video", "--json", "--device", "cpu"
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert abs(summary["initial_loss"]) < 0.02 * WALKER_LENGTH
    assert measured("body lengths", -summary["best_loss"] / WALKER_LENGTH) > 1.5
    best = ts.load_run(tmp_path / "output/walker/best")
    spine = best.marker("nose") - best.marker("tail")
    assert spine[:, 0].min() > 0.7 * WALKER_LENGTH  # it neither tumbles nor folds up
    assert (tmp_path / "output/walker/video.mp4").stat().st_size > 10_000


def test_the_cantilever_fit_finds_what_made_its_data():
    found = ts.solve(ROOT / "optimize/cantilever_fit.yaml").parameters
    assert found["stiffness"] == pytest.approx(2.5e5, rel=0.01)
    assert found["viscosity"] == pytest.approx(150, rel=0.05)


def test_the_starfish_ends_on_the_floor():
    heights = ts.simulate(ROOT / "scenes/starfish.yaml").positions("starfish")[-1, :, 1]
    assert abs(heights.min()) < 0.005  # half a cell
    assert heights.mean() < 0.04
