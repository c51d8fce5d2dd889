import json

import numpy as np
import pytest

import taichi_sim as ts
from builders import block, bouncing, job, write


@pytest.fixture
def folder(tmp_path):
    ts.simulate(bouncing(), tmp_path / "run")
    return tmp_path / "run"


def test_a_folder_holds_what_memory_does(folder):
    kept, loaded = ts.simulate(bouncing()), ts.load_run(str(folder))
    assert type(kept) is type(loaded) is ts.Run
    assert kept.positions("block").shape == (6, 64, 2)
    for read in (
        lambda r: r.times,
        lambda r: r.positions("block"),
        lambda r: r.velocities("block"),
        lambda r: r.marker("corner"),
    ):
        np.testing.assert_array_equal(read(loaded), read(kept))
    assert loaded.summary | {"seconds": 0} == kept.summary | {"seconds": 0}
    assert loaded.summary["bodies"]["block"]["mass"] == pytest.approx(10)


def test_numpy_alone_opens_the_trajectory(folder):
    frames = np.load(folder / "trajectory.npy")
    np.testing.assert_array_equal(frames["positions"], ts.load_run(folder).positions("block"))


def test_track_reads_the_markers_that_a_run_writes(folder):
    task = job(
        ts.load_run(folder).scene.as_data(),
        objective=[{"type": "track", "data": folder / "markers.csv"}],
    )
    assert ts.Problem(task).value({}) < 1e-30


def test_a_cut_trajectory_opens_up_to_its_last_whole_frame(folder):
    file = folder / "trajectory.npy"
    file.write_bytes(file.read_bytes()[:-100])
    assert ts.load_run(folder).times == pytest.approx(np.arange(5) / 50)


def test_nothing_is_overwritten_without_force_and_nothing_foreign_with_it(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "video.mp4").write_text("stale")
    with pytest.raises(ts.InputError, match="--force"):
        ts.simulate(block(duration=0.02), folder)
    assert len(ts.load_run(folder).times) == 6
    assert len(ts.simulate(block(duration=0.02), folder, force=True).times) == 2
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "video.mp4").exists()


def test_force_never_replaces_the_input(tmp_path):
    file = write(tmp_path / "scene.yaml", block())
    with pytest.raises(ts.InputError, match="is an input"):
        ts.simulate(file, tmp_path, force=True)
    assert file.read_text() == write(tmp_path / "again.yaml", block()).read_text()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("summary.json", json.dumps({"format_version": 99}), "Upgrade"),
        ("summary.json", "{", "damaged"),
        ("trajectory.npy", "", "not a readable"),
    ],
)
def test_a_bad_folder_is_refused(folder, name, content, words):
    (folder / name).write_text(content)
    with pytest.raises(ts.InputError, match=words):
        ts.load_run(folder)


def test_force_removes_only_the_inputs_that_a_run_copied(tmp_path):
    (tmp_path / "wind.csv").write_text("time,x,y\n0,1,0\n")
    folder, windy = (
        tmp_path / "run",
        {"drag": 1, "wind": {"type": "table", "file": tmp_path / "wind.csv"}},
    )
    (folder / "inputs").mkdir(parents=True)
    (folder / "inputs" / "mine.txt").write_text("mine")
    first = ts.load_run(ts.simulate(block(air=windy), folder, force=True) and folder)
    assert (folder / "inputs" / "wind.csv").exists()
    second = ts.simulate(block(duration=0.02), folder, force=True)
    assert [file.name for file in (folder / "inputs").iterdir()] == ["mine.txt"]
    ts.simulate(block(duration=0.04), folder, force=True)
    assert (len(first.times), second.scene.duration) == (6, 0.02)
