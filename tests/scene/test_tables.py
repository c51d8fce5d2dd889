"""One take of two markers, as people and their programs save it."""

import warnings

import c3d
import numpy as np
import pytest

import taichi_sim as ts
from builders import job
from learning_builders import EA, hanging
from taichi_sim.scene.tables import CsvTable

TIP = [[0.2, 0, 0], [0.19, -0.01, 0.002], [np.nan] * 3, [0.17, -0.05, 0.004]]
TIMES = [0, 0.02, 0.04, 0.06]


def table(header, delimiter=",", milli=False, lead=()):
    rows = [
        [*lead, *(f"{1000 * each if milli else each:g}" for each in (time, *tip, 0.1, 0, 0))]
        for time, tip in zip(TIMES, TIP, strict=True)
    ]
    cells = [row[: header.splitlines()[-1].count(delimiter) + 1] for row in reversed(rows)]
    body = "\n\n".join(map(delimiter.join, cells)).replace("nan", "")
    return f"{header}\n{body.replace('.', ',') if delimiter == ';' else body}"


def write_c3d(file):
    writer = c3d.Writer(point_rate=50, point_units="mm  ")
    for tip in TIP:
        points = np.zeros((2, 5), np.float32)
        points[0, :4] = (*np.nan_to_num(1000 * np.array(tip)), -1 if np.isnan(tip[0]) else 0)
        points[1, 0] = 100
        writer.add_frames([(points, np.zeros((0, 0)))])
    writer.set_point_labels(["Tip", "mid"])
    with file.open("wb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writer.write(stream)
    return file


FORMS = {
    "long": table("marker,time,x,y,z", lead=["Tip"]),
    "long in mm": table("Marker;Time [ms];X (mm);Y (mm);Z (mm)", ";", True, ["Tip"]),
    "suffixes": table("marker,time_ms,x_mm,y_mm,z_mm", ",", True, ["Tip"]),
    "wide": table("time,Tip_x,Tip_y,Tip_z,mid_x,mid_y,mid_z"),
    "wide with a title": table("Take 4\n\nt (ms)\tTip.X (mm)\tTip.Y (mm)\tTip.Z (mm)", "\t", True),
    "a row of units": table("Time,Tip:X,Tip:Y,Tip:Z\nms,mm,mm,mm", ",", True),
}


@pytest.fixture(params=[*FORMS, "c3d"])
def take(request, tmp_path):
    if request.param == "c3d":
        return write_c3d(tmp_path / "take.C3D")
    (tmp_path / "take.csv").write_text(FORMS[request.param], encoding="utf-16")
    return tmp_path / "take.csv"


def test_every_form_gives_the_same_numbers(take):
    series = CsvTable(take).series("xyz", "Tip")
    np.testing.assert_allclose(series.times, TIMES, atol=1e-12)
    np.testing.assert_allclose(series.values, TIP, atol=1e-8)


def test_every_form_makes_markers_a_signal_and_an_objective(take, tmp_path):
    def loss(file):
        path = {"type": "table", "file": file, "marker": "Tip", "relative": True}
        scene = hanging(path, markers={"file": str(file), "body": "cord"}, fps=100)
        objective = [{"type": "track", "data": file, "markers": ["Tip"]}]
        return ts.Problem(job(scene, {"ea": EA}, objective)).value({})

    (tmp_path / "plain.csv").write_text(FORMS["long"])
    assert loss(take) == pytest.approx(loss(tmp_path / "plain.csv"), rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "force"),
    [
        ({}, 2),
        ({"scale": 2, "convert": True}, 4),
        ({"scale": 1100}, 2.2),
        ({"scale": 2, "columns": [*"xyz"]}, 4),
        ({"columns": ["x (kN)", "y", "z"]}, 0.002),
    ],
)
def test_a_unit_is_applied_once(tmp_path, keys, force):
    (tmp_path / "f.csv").write_text("time,x (kN),y (kN),z (kN)\n0,0.002,0,0\n")
    given = {"type": "table", "file": tmp_path / "f.csv", **keys}
    ends = (ts.simulate(hanging(force=each)).marker("tip") for each in (given, [force, 0, 0]))
    np.testing.assert_allclose(*ends, atol=1e-12)


def test_an_unknown_unit_is_named(tmp_path):
    (tmp_path / "take.csv").write_text("time,tip_x (px),tip_y (px)\n0,1,2\n")
    with pytest.raises(ts.InputError, match="'px' is not a known unit"):
        CsvTable(tmp_path / "take.csv").series("xy", "tip")


@pytest.mark.parametrize("kept", [0, 100, 600, -450])
def test_a_c3d_file_that_is_cut_short_is_refused(tmp_path, kept):
    file = write_c3d(tmp_path / "take.c3d")
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(ts.InputError, match=r"take\.c3d: is (not a readable|cut short)"):
        CsvTable(file)


def test_a_converted_signal_is_the_same_in_its_run_folder(tmp_path):
    (tmp_path / "f.csv").write_text("time,x_kN,y_kN,z_kN\n0,0.002,0,0\n")
    scene = hanging(force={"type": "table", "file": tmp_path / "f.csv"})
    first = ts.simulate(scene, tmp_path / "run").marker("tip")
    assert ts.simulate(tmp_path / "run/scene.yaml").marker("tip").tolist() == first.tolist()


def test_an_unknown_unit_in_a_signal_is_warned_of(tmp_path):
    (tmp_path / "f.csv").write_text("time,x (mN),y (mN),z (mN)\n0,0.002,0,0\n")
    with pytest.warns(ts.SceneWarning, match="mN, which is not a known unit"):
        ts.simulate(hanging(force={"type": "table", "file": tmp_path / "f.csv"}))


def test_a_pulse_in_a_table_shortens_the_implicit_step(tmp_path):
    rows = "time,x,y,z\n0,0,0,0\n0.01,0,0,0\n0.015,1,0,0\n0.02,0,0,0\n"
    (tmp_path / "f.csv").write_text(rows)
    force = {"type": "table", "file": tmp_path / "f.csv"}
    run = ts.simulate(hanging(force=force, integrator="implicit", dt="auto", duration=0.05))
    assert run.summary["dt"] == pytest.approx(0.01 / 20, rel=0.05)
