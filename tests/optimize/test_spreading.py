"""One job on several workers."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import taichi_sim as ts
from builders import write
from learning_builders import EA, hanging, reaching
from processes import dask_cluster, soon, started
from taichi_sim.pools import ATTEMPTS, LocalPool

OPTIONS = ("--precision", "f64", "--threads", 1, "--quiet")
UNCERTAIN = {"randomize": {"stiffness": {"path": EA, "bounds": [30, 60]}}, "worlds": 3}


def history(folder):
    file = folder / "history.csv"
    return file.read_text().splitlines() if file.is_file() else []


def fit(folder):
    ts.simulate(hanging(air={"drag": 3}), folder / "measured")
    return reaching(**UNCERTAIN) | {
        "parameters": {"drag": {"path": "air.drag", "bounds": [0, 9]}},
        "objective": [{"type": "track", "data": str(folder / "measured/markers.csv")}],
        "cases": {"windy": {"set": {"scene.air.wind": [0, 0, 1]}}},
        "optimizer": {"method": "gauss_newton", "iterations": 3},
    }


@pytest.mark.longer
def test_local_workers_give_the_bits_of_one_process(command, tmp_path):
    file = write(tmp_path / "job.yaml", fit(tmp_path))
    done = command("optimize", file, "-o", "spread", "--workers", 2, *OPTIONS)
    assert done.returncode == 0, done.stderr
    losses = [float(row.split(",")[1]) for row in history(tmp_path / "spread")[1:]]
    assert len(losses) > 1
    np.testing.assert_array_equal(losses, ts.solve(file).losses)


@pytest.mark.longer
def test_a_cluster_does_too_after_a_worker_dies(tmp_path):
    (table := tmp_path / "pull.csv").write_text("time,x,y,z\n0,0,0,0\n1,0,0,0.1\n")
    task = reaching(optimizer={"iterations": 30}, **UNCERTAIN)
    task["scene"]["bodies"]["cord"]["loads"]["end"]["force"] = {"type": "table", "file": table.name}
    alone, out = ts.solve(file := write(tmp_path / "job.yaml", task)), tmp_path / "out"
    with (
        dask_cluster(tmp_path) as (address, workers),
        started("taichi_sim", "optimize", file, "-o", out, "--scheduler", address, *OPTIONS) as job,
    ):
        soon(lambda: len(history(out)) > 2 or job.poll() is not None)
        workers[0].kill()
        assert len(history(out)) < 25
        assert job.wait(300) == 0
    losses = [float(row.split(",")[1]) for row in history(out)[1:]]
    np.testing.assert_array_equal(losses, alone.losses)


def test_only_the_task_of_a_worker_that_dies_is_done_again(tmp_path):
    def task(name, deaths):
        with Path(tmp_path, name).open("a") as log:
            print("began", file=log)
        if len(Path(tmp_path, name).read_text().split()) <= deaths:
            os._exit(9)
        return os.getpid()

    with closing(LocalPool(2)) as pool:
        pids = pool.map(task, [("dies", 1), ("lives", 0)])
        assert [(tmp_path / name).read_text().count("began") for name in ("dies", "lives")] == [
            2,
            1,
        ]
        with pytest.raises(ts.Error, match=r"every worker .* died"):
            pool.map(task, [("always", ATTEMPTS)])
    assert not any(map(psutil.pid_exists, pids))


def test_workers_and_a_scheduler_are_refused_together(command):
    done = command("optimize", "job.yaml", "--workers", 2, "--scheduler", "tcp://127.0.0.1:1")
    assert (done.returncode, "not both" in done.stderr) == (2, True)
