"""Nothing of the user's is deleted, and no good result gives way to a worse one."""

import csv
import errno
import json
import shutil
from pathlib import Path

import pytest

import taichi_sim as ts
from builders import write
from learning_builders import EA, hanging, reaching
from taichi_sim.api.exporting import export
from taichi_sim.runs import folders, manifest
from taichi_sim.runs.outputs import default_folder
from taichi_sim.runs.summary import read_summary

FIXTURES = Path(__file__).parent / "fixtures"
USERS = ["job.yaml", "design.stl", "report.html", "video.mp4", "verify.json", "best/scene.yaml"]


def task(iterations=1, name="ea", **keys):
    parameters = {name: {"path": EA}}
    return {
        "scene": hanging(**keys),
        "parameters": parameters,
        "objective": reaching()["objective"],
        "optimizer": {"iterations": iterations},
    }


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != folders.LOCK)
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in files}


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    """They take most of a small job's time, and only their files matter here."""

    def previews(folder, video):
        for name in (folders.PICTURE, *[folders.PREVIEW] * video):
            (folder / name).write_text("a picture")

    monkeypatch.setattr("taichi_sim.viz.video.write_previews", previews)
    monkeypatch.setattr(
        "taichi_sim.api.rendering.render", lambda _, file, **__: file.write_text("a video")
    )


@pytest.fixture
def run(tmp_path):
    ts.simulate(hanging(), tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def solved(tmp_path):
    ts.solve(task(), tmp_path / "job", video=True)
    return tmp_path / "job"


@pytest.mark.parametrize("is_old", [False, True])
def test_force_keeps_the_users_files_whatever_they_are_called(run, tmp_path, is_old):
    if is_old:
        run = shutil.copytree(FIXTURES / "version_2/run", tmp_path / "old")
    put(run, USERS)
    assert ts.simulate(hanging(duration=0.02), run, force=True).scene.duration == 0.02
    assert {(run / name).read_text() for name in USERS} == {"mine"}
    assert not (run / "faces.npy").exists()


def test_force_removes_what_the_earlier_job_wrote_and_no_more(solved):
    put(solved, ["design.stl", "verify.json", "best/notes.txt"])
    ts.solve(task(2), solved, force=True)
    assert [*contents(solved).values()].count(b"mine") == 3
    assert (read_summary(solved)["iterations"], (solved / "video.mp4").exists()) == (2, False)


@pytest.mark.parametrize("name", ["report.html", "best.yaml", "best/markers.csv"])
def test_a_file_that_the_user_has_changed_is_not_replaced(solved, name):
    put(solved, [name])
    before = contents(solved)
    with pytest.raises(ts.InputError, match=f"{name}: would be replaced"):
        ts.solve(task(), solved, force=True)
    assert contents(solved) == before
    ts.solve(task(2), solved, resume=True)
    assert (solved / name).with_stem(f"{Path(name).stem}_kept_1").read_text() == "mine"


def test_runs_that_the_user_has_called_best_and_initial_are_not_a_jobs(tmp_path):
    for name in folders.RUNS_OF_A_JOB:
        ts.simulate(hanging(), tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(ts.InputError, match="would be replaced"):
        ts.solve(task(), tmp_path, force=True)
    for _ in range(2):
        ts.simulate(hanging(), tmp_path, force=True)
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("name", ["trajectory.npy", "evaluations.jsonl"])
def test_a_file_with_one_of_our_names_does_not_make_a_folder_ours(tmp_path, name):
    put(tmp_path, [name, "scene.yaml", "job.yaml"])
    for use, given in ((ts.simulate, hanging()), (ts.solve, task())):
        with pytest.raises(ts.InputError):
            use(given, tmp_path, force=True)
    assert [*contents(tmp_path).values()] == [b"mine"] * 3


def test_an_edit_survives_in_a_folder_that_was_copied_without_its_manifest(run):
    (run / folders.MANIFEST).unlink()
    put(run, ["scene.yaml"])
    with pytest.raises(ts.InputError, match=r"scene\.yaml: would be replaced"):
        ts.simulate(hanging(), run, force=True)


def test_a_copied_input_that_the_user_has_changed_stays(tmp_path):
    (tmp_path / "f.csv").write_text("time,x,y,z\n0,0.1,0,0\n")
    scene = hanging(force={"type": "table", "file": tmp_path / "f.csv"})
    first = ts.simulate(scene, tmp_path / "run").marker("tip").tolist()
    put(tmp_path / "run", ["inputs/f.csv"])
    ts.simulate(scene, tmp_path / "run", force=True)
    assert (tmp_path / "run/inputs/f.csv").read_text() == "mine"
    assert ts.simulate(tmp_path / "run/scene.yaml").marker("tip").tolist() == first


def test_one_kind_of_result_never_replaces_another(run, solved, tmp_path, monkeypatch):
    before = contents(tmp_path)
    with pytest.raises(ts.InputError, match="holds a job, which a run never replaces"):
        ts.simulate(hanging(), solved, force=True)
    with pytest.raises(ts.InputError, match="holds a run, which a job never replaces"):
        ts.solve(task(), run, force=True)
    assert contents(tmp_path) == before
    monkeypatch.chdir(tmp_path)
    shutil.copytree(solved, "output/whip")
    names = [default_folder(Path("scenes/whip.yaml"), kind).name for kind in ("job", "run")]
    assert names == ["whip", "whip_run"]


def test_what_diverges_replaces_no_good_result(run, solved):
    wild = {"domain": {"min": [-1, -0.01, -1], "max": [1, 1, 1], "cell": 0.1, "walls": "open"}}
    for folder, use, given in (
        (run, ts.simulate, hanging(**wild)),
        (solved, ts.solve, task(**wild)),
    ):
        before = contents(folder)
        with pytest.raises(ts.DivergenceError):
            use(given, folder, force=True)
        assert before.items() <= contents(folder).items()
        assert read_summary(folder / folders.UNFINISHED)["status"] == "diverged"
    ts.simulate(hanging(), run, force=True)
    assert not (run / folders.UNFINISHED).exists()


def verified(folder):
    manifest.claim(folder, [folders.VERIFICATION])
    (folder / folders.VERIFICATION).write_text('{"variants": {}}')
    manifest.seal(folder)


def test_resuming_a_finished_job_changes_nothing(solved):
    verified(solved)
    before = contents(solved)
    result = ts.solve(task(), solved, resume=True)
    assert contents(solved) == before
    assert result.summary == json.loads(before["summary.json"])


def test_a_job_that_goes_on_keeps_its_video_and_its_verdict(solved):
    verified(solved)
    ts.solve(task(2), solved, resume=True)
    assert sorted(contents(solved / "iteration_1")) == ["verify.json", "video.mp4"]
    assert ((solved / "video.mp4").exists(), (solved / "verify.json").exists()) == (True, False)


def test_an_interrupted_job_that_replaces_another_is_resumed(solved, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("taichi_sim.viz.report.write_report", interrupt)
        ts.solve(task(2), solved, force=True)
    assert read_summary(solved)["iterations"] == 1
    ts.solve(task(2), solved, resume=True)
    assert read_summary(solved)["iterations"] == 2
    assert not any("kept" in name or folders.UNFINISHED in name for name in contents(solved))


@pytest.mark.parametrize("link", [".moving", ".ready", "unfinished_replacement", "inputs"])
def test_a_link_in_someones_folder_leads_no_command_out_of_it(run, tmp_path, link):
    other = shutil.copytree(run, tmp_path / "other")
    (run / link).symlink_to(other)
    before = contents(other), contents(run)
    export(run, tmp_path / "a.npz", surface=False, units=None, force=False, progress=False)
    with pytest.raises(ts.InputError, match="is a link"):
        ts.simulate(hanging(), run, force=True)
    assert (contents(other), contents(run)) == before


def test_a_manifest_cannot_name_other_files(run, tmp_path):
    put(tmp_path, ["thesis.tex", "run/notes.txt"])
    listed = json.loads((run / folders.MANIFEST).read_text()) | {
        "../thesis.tex": None,
        "notes.txt": None,
    }
    (run / folders.MANIFEST).write_text(json.dumps(listed))
    ts.simulate(hanging(), run, force=True)
    assert (tmp_path / "thesis.tex").exists() and (run / "notes.txt").exists()


def test_reading_a_folder_whose_replacement_was_cut_short_changes_nothing(run, tmp_path):
    ts.simulate(hanging(duration=0.02), tmp_path / "new")
    (tmp_path / "new").rename(run / folders.READY)
    before = contents(run)
    assert ts.load_run(run).scene.duration == 0.02
    assert contents(run) == before


def test_an_export_removes_only_its_own_later_frames(run, tmp_path):
    def exported():
        return export(
            run, tmp_path / "cord.obj", surface=False, units=None, force=True, progress=False
        )["files"]

    frames = exported()
    ts.simulate(hanging(duration=0.02), run, force=True)
    fewer = exported()
    assert len(fewer) < len(frames) and not Path(frames[-1]).exists()
    (mine := Path(frames[len(fewer)])).write_text("mine")
    with pytest.raises(ts.InputError, match="no export"):
        exported()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    "name",
    [
        "summary.json",
        "scene.yaml",
        "trajectory.npy",
        "markers.csv",
        "history.csv",
        "evaluations.jsonl",
    ],
)
def test_a_failed_write_names_its_file(tmp_path, monkeypatch, name):
    opened = Path.open

    def on_a_full_disk(path, mode="r", *given, **keys):
        is_full = path.name in (name, f".{name}") and mode[0] in "wa"
        return opened(Path("/dev/full") if is_full else path, mode, *given, **keys)

    monkeypatch.setattr(Path, "open", on_a_full_disk)
    with pytest.raises(OSError) as raised:
        ts.solve(task(), tmp_path / "job")
    assert raised.value.errno in (errno.ENOSPC, errno.EINVAL)
    assert Path(raised.value.filename).name == name


NAMES = ["=cmd|' /C calc'!A0", "@SUM(1)", "-i", "+1", "'=a", 'a/b "q", c', "a\rb", "腕 é", "time"]


def test_names_stay_text_and_are_read_back(tmp_path):
    markers = {
        name: {"body": "cord", "at": [0.2 - at / 100, 0, 0]} for at, name in enumerate(NAMES)
    }
    scene = hanging(markers=markers)
    scene["bodies"]["cord"]["pins"] = {"=1+1": scene["bodies"]["cord"]["pins"]["hand"]}
    ts.simulate(scene, tmp_path / "run")
    for file, count in (("markers.csv", len(NAMES)), ("forces.csv", 1)):
        with (tmp_path / "run" / file).open(encoding="utf-8", newline="") as stream:
            names = {row[1] for row in list(csv.reader(stream))[1:]}
        assert len(names) == count and not any(name[0] in "=+-@" for name in names)
        objective = [{"type": "track", "data": tmp_path / "run" / file}]
        assert ts.Problem(task() | {"scene": scene, "objective": objective}).value({}) < 1e-20


@pytest.mark.parametrize(("name", "column"), [("loss", "parameters.loss"), ("=1+1", "'=1+1")])
def test_a_parameter_has_a_column_of_its_own_in_the_history(tmp_path, name, column):
    result = ts.solve(task(name=name), tmp_path / "job")
    first = next(csv.DictReader((tmp_path / "job/history.csv").read_text().splitlines()))
    assert float(first["loss"]) == result.initial_loss
    assert float(first[column]) == pytest.approx(ts.Problem(task()).initial["ea"])


def test_a_varied_key_has_a_column_of_its_own_in_a_sweep(command, tmp_path):
    command("sweep", write(tmp_path / "s.yaml", hanging()), "--vary", "dt=auto", "-o", "sweep")
    (row,) = csv.DictReader((tmp_path / "sweep/results.csv").read_text().splitlines())
    assert row["set.dt"] == "auto" and float(row["dt"]) > 0
