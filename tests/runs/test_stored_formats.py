"""What earlier versions wrote stays usable. The folders in `fixtures` are never written again."""

import json
import shutil
from pathlib import Path

import pytest

import taichi_sim as ts
from builders import write
from learning_builders import hanging
from taichi_sim.runs.folders import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=range(2, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / f"version_{request.param}", tmp_path / "stored")


@pytest.mark.parametrize("name", ["run", "job/best", "job/initial", "sweep/runs/*"])
def test_a_run_opens_and_its_scene_repeats_it(stored, name):
    (folder,) = stored.glob(name)
    old, again = ts.load_run(folder), ts.simulate(folder / "scene.yaml")
    for body in old.summary["bodies"]:
        assert again.positions(body) == pytest.approx(old.positions(body), abs=1e-9)
        assert again.faces(body).tolist() == old.faces(body).tolist()
    for gauge in old.summary["gauges"]:
        assert again.force(gauge) == pytest.approx(old.force(gauge), abs=1e-6)


def test_a_job_goes_on(stored):
    folder = stored / "job"
    before = json.loads((folder / "summary.json").read_text())
    again = ts.load_job(folder / "job.yaml", {"optimizer.iterations": 3})
    result = ts.solve(again, folder, resume=True)
    assert min(result.losses[:3]) == before["best_loss"]
    assert result.losses[3] == pytest.approx(ts.solve(again).losses[3], rel=1e-9)


def test_a_sweep_knows_its_tasks(stored, command, tmp_path):
    file = write(tmp_path / "scene.yaml", hanging())
    done = command(
        "sweep", file, "--seeds", 1, "--precision", "f64", "-o", stored / "sweep", "--json"
    )
    summary = json.loads(done.stdout)
    assert (summary["tasks"], summary["computed"]) == ({"done": 1}, 0)
