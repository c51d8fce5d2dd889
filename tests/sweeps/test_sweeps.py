import csv
import json
from contextlib import ExitStack

import psutil
import pytest

import taichi_sim as ts
from builders import write
from learning_builders import EA, hanging, reaching
from processes import dask_cluster, soon, started
from taichi_sim.sweeps.table import as_csv

OPTIONS = ("-o", "out", "--precision", "f64", "--device", "cpu", "--threads", "1", "--json")


@pytest.fixture
def scene_file(tmp_path):
    (tmp_path / "pull.csv").write_text("time,x,y,z\n0,0,0,0\n1,0,0,0.1\n")
    return write(tmp_path / "scene.yaml", hanging(force={"type": "table", "file": "pull.csv"}))


def rows_in(folder):
    with (folder / "out/results.csv").open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.longer
def test_a_killed_task_is_a_row_and_is_done_by_the_next_sweep(command, scene_file, tmp_path):
    arguments = ("sweep", scene_file, "--vary", f"{EA}=20,30,=1+1,1e9", "--workers", 1, *OPTIONS)
    with started("taichi_sim", *arguments, cwd=tmp_path) as sweep:
        soon(psutil.Process(sweep.pid).children)[0].kill()
        assert sweep.wait() == 1
    rows = rows_in(tmp_path)
    assert [row["status"] for row in rows] == ["killed", "done", "failed", "failed"]
    assert rows[2][EA] == "'=1+1"
    assert "is unstable" in rows[3]["message"]
    again = json.loads(command(*arguments[:3], f"{EA}=20,30", *arguments[4:]).stdout)
    assert (again["tasks"], again["computed"]) == ({"done": 2}, 1)
    assert rows_in(tmp_path)[1] == rows[1]
    tip = ts.simulate(ts.load_scene(scene_file, {EA: 20})).marker("tip")[-1]
    assert [float(rows_in(tmp_path)[0][f"final.tip.{axis}"]) for axis in "xyz"] == tip.tolist()


@pytest.mark.longer
def test_every_row_is_there_once_after_a_dask_worker_is_killed(scene_file, tmp_path):
    with dask_cluster(tmp_path) as (address, workers), ExitStack() as stack:
        arguments = ("--vary", f"{EA}=20,30,40", "--scheduler", address, *OPTIONS)
        sweep = stack.enter_context(
            started("taichi_sim", "sweep", scene_file, *arguments, cwd=tmp_path)
        )
        (task,) = soon(psutil.Process(workers[0].pid).children)
        scene_file.with_name("pull.csv").unlink()  # the workers cannot have read it from here
        workers[0].kill()
        soon(lambda: not task.is_running() or task.status() == psutil.STATUS_ZOMBIE, 10)
        assert sweep.wait(300) == 0
    rows = rows_in(tmp_path)
    assert [(row[EA], row["status"]) for row in rows] == [(ea, "done") for ea in ("20", "30", "40")]
    for row in rows:
        run = ts.load_run(tmp_path / "out" / row["folder"])
        assert run.scene.bodies["cord"].material.stretch_stiffness == float(row[EA])
        assert run.marker("tip")[-1, 2] == float(row["final.tip.z"]) > 0


@pytest.mark.longer
def test_force_keeps_the_users_files(command, scene_file, tmp_path):
    command("sweep", scene_file, "--seeds", 1, *OPTIONS)
    (notes := tmp_path / "out" / rows_in(tmp_path)[0]["folder"] / "notes.txt").write_text("mine")
    again = json.loads(command("sweep", scene_file, "--seeds", 1, "--force", *OPTIONS).stdout)
    assert (again["computed"], notes.read_text()) == (1, "mine")


@pytest.mark.longer
def test_a_job_is_swept_over_seeds(command, tmp_path):
    file = write(tmp_path / "job.yaml", reaching(optimizer={"method": "cma", "iterations": 2}))
    assert command("sweep", file, "--seeds", 2, *OPTIONS).returncode == 0
    assert len({row["best_loss"] for row in rows_in(tmp_path)}) == 2


@pytest.mark.parametrize("text", ["=A1", "+1", "-x", "@a", "\tb", "1e5", "1-2", "TRUE", "Sep2"])
def test_text_stays_text_in_a_spreadsheet(text):
    rows = list(csv.reader(as_csv([{text: text, "number": -1.5, "word": "sand"}]).splitlines()))
    assert rows == [[f"'{text}", "number", "word"], [f"'{text}", "-1.5", "sand"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to vary"),
        (("--vary", "durations=1,2"), "Did you mean 'duration'"),
        (("--vary", "duration"), "is not PATH=A,B,C"),
        (("--seeds", 1, "-o", "."), "not a sweep's"),
    ],
)
def test_a_faulty_sweep_is_refused(command, scene_file, arguments, message):
    done = command("sweep", scene_file, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
