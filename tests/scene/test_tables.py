"""Tables give the same numbers in every form, or a message."""

import struct

import c3d
import ezc3d
import numpy as np
import pytest

import taichi_sim as ts
from builders import block, job, sphere
from learning_builders import EA, hanging
from table_builders import FORMS, TIMES, TIP, write_c3d
from taichi_sim.model.model import Model
from taichi_sim.model.objectives.measurements import read_measurements
from taichi_sim.model.objectives.terms import Site
from taichi_sim.scene.loading import read_job, read_scene
from taichi_sim.scene.numbers import read_tables
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.scene.tables.units import Dimension
from taichi_sim.scene.text import as_text


@pytest.fixture(params=[*FORMS, "c3d"])
def take(request, tmp_path):
    if request.param == "c3d":
        return write_c3d(tmp_path / "take.C3D")
    (tmp_path / "take.csv").write_text(FORMS[request.param], encoding="utf-16")
    return tmp_path / "take.csv"


def test_every_form_gives_the_same_numbers(take):
    series = DataTable(take).positions("Tip")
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


def signal_of(folder, text, name="force", encoding="utf-8", **keys):
    """The last row of a table, as a signal has it."""
    (folder / "f.csv").write_text(text, encoding=encoding)
    given = {"type": "table", "file": folder / "f.csv", **keys}
    scene = hanging(force=given) if name == "force" else hanging(given)
    if name == "pressure":
        scene = block(2)
        scene["bodies"]["block"]["chambers"] = {
            "air": {"region": sphere([0.05, 0.05], 0.02), name: given}
        }
    (series,) = read_tables(read_scene(scene)).values()
    return keys.get("scale", 1) * series.values[-1]


@pytest.mark.parametrize(
    ("keys", "force"),
    [
        ({}, 2),
        ({"scale": 1}, 2),
        ({"scale": -1}, -2),
        ({"scale": 2}, 4),
        ({"scale": 1000}, 2),
        ({"scale": 1100, "convert": False}, 2.2),
        ({"scale": 2, "columns": [*"xyz"], "convert": False}, 4),
        ({"columns": ["x (kN)", "y", "z"]}, 2),
    ],
)
def test_a_unit_is_applied_once(tmp_path, keys, force):
    found = signal_of(tmp_path, "time,x (kN),y (kN),z (kN)\n0,0.002,0,0\n", **keys)
    assert found == pytest.approx([force, 0, 0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "time,fx_lbf,fy_lbf,fz_lbf\n0,4.496179,0,0",
        "time,fx/mN,fy/mN,fz/mN\n0,20000,0,0",
        "time,fx [MN],fy [MN],fz [MN]\n0,2e-5,0,0",
        "time;fx (µN);fy (µN);fz (µN)\n0;20 000 000;0;0",
        "TIME,FX (KN),FY (KN),FZ (KN)\n0,0.02,0,0",
        "time,fx,fy,fz\n[s],[kgf],[kgf],[kgf]\n0,2.0394324,0,0",
        "Größe, Units: s, kN\ntime,fx,fy,fz\n0,0.02,0,0",
        "time,fz,fx,fy\n0,0,20,0",
        "time,Force Y,Force Z,Force X\n0,0,0,20",
        "frame,time,tx,ty,tz,fx,fy,fz\n1,0,5,5,5,20,0,0",
        "time,fx\n0,20",
        "time\tfx (mN)\tfy\tfz\n0.0\t0.0\t0\t0\n0.05\t20,000\t0\t0",
        "time;fx (mN);fy;fz\n0;0,5;0;0\n0,05;20.000;0;0",
        "time;fx;fy;fz\n0;0;0;0\n0,05;20,000;0;0",
        'time,fx (mN),fy,fz\n0,"20,000.0",0,0',
        "time;fx;fy;fz\n1;20,000;0;0",
        "time,fx (kN),fy,fz\n-,-,-,-\n0,0.02,0,0",
        "time,fx,fy,fz\n# s,kN,kN,kN\n0,0.02,0,0",
        "time fx fy fz\n# s kN kN kN\n0 0.02 0 0\n# 1 5 5 5",
        "time fx fy fz\n# first try, time in s\n0 20 0 0",
        "frame,time,fx,fy,fz\n1,0,20,0,0\n#2,1,5,5,5",
        "phase,time,fx,fy,fz\nstart,0,0,0,0\nmaximum,0.05,20,0,0",
        "time,fx,fy,fz\n0,20,0,0\n2 rows exported",
        "Date,Time,Operator\n2024-03-01,10:32:11,A\ntime,fx,fy,fz\n0,20,0,0",
        "time,fx_kips,fy,fz\n0,0.004496179,0,0",
        *(
            f"time,{','.join(name.replace('@', axis) for axis in 'zxy')}\n0,0,{value},0"
            for value, names in (
                (20, ["F@1", "F@_1", "F@_raw", "@Force", "force_@_left"]),
                (0.02, ["Force (kN) @", "f@ (kN) raw", "f@_kN_raw", "f@_kilonewtons"]),
                (0.02, ["f@-kN", "f@.kN", "f@:kN", "f@ {kN}"]),
            )
            for name in names
        ),
    ],
)
def test_a_force_is_read_as_it_is_meant(tmp_path, text, encoding):
    assert signal_of(tmp_path, text, encoding=encoding) == pytest.approx([20, 0, 0], rel=1e-6)


@pytest.mark.parametrize(
    ("title", "seconds", "newtons"),
    [
        *(
            (title, 1, 1)
            for title in (
                *("Saved in MS Excel", "Exposure (ms): 2", "Duration (min),2", "Units: metric"),
                *("Load cell unit: 5 kN", "Load (kN): 50", "# Unit cell 5 mN", "Units: in SI"),
                *("Mass in kg", "Force in cable 2", "Positions in mm", "Unit: Robotics"),
            )
        ),
        *(
            (title, 1, 1000)
            for title in (
                *("Forces in kN, 100 Hz", "Forces: kN", "Force/kN", "s,kN,kN,kN", "Load (kN)"),
                *("Recorded in kN.", "Units: time in s, force in kN", "ALL VALUES IN KN"),
            )
        ),
        ("Time in minutes; loads in kilonewtons", 60, 1000),
        ("Time Units,ms,Force Units,mN", 1e-3, 1e-3),
    ],
)
def test_a_title_gives_a_unit_only_if_it_speaks_of_the_columns(tmp_path, title, seconds, newtons):
    (tmp_path / "f.csv").write_text(f"{title}\ntime,fx,fy,fz\n1,1,0,0")
    series = DataTable(tmp_path / "f.csv").series(["fx"], Dimension.FORCE)
    assert (series.times[0], series.values[0, 0]) == pytest.approx((seconds, newtons))


@pytest.mark.parametrize("keys", [{"columns": [*"xyz"]}, {"marker": "tip"}, {}])
@pytest.mark.parametrize("scale", [{}, {"scale": 1e-3}, {"scale": 1e-3, "convert": False}])
def test_a_unit_in_a_title_is_applied_once(tmp_path, keys, scale):
    header = "time,tip_x,tip_y,tip_z" if "marker" in keys else "time,x,y,z"
    found = signal_of(tmp_path, f"Units: mm\n{header}\n0,2,0,0", "motion", **keys, **scale)
    assert found == pytest.approx([0.002, 0, 0])


@pytest.mark.parametrize(
    ("header", "pascals"),
    [("p_psi", 6894.757), ("p_mbar", 100), ("p_MPa", 1e6), ("p (mPa)", 1e-3), ("p_in", 1)],
)
def test_a_pressure_is_converted(tmp_path, header, pascals):
    assert signal_of(tmp_path, f"time,{header}\n0,1", "pressure") == pytest.approx(pascals)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("time,fx (whims),fy,fz\n0,1,0,0", {}, r"f.csv:1: fx: 'whims' is not a known unit"),
        ("time,fx,fy,fz\ns,whims,N,N\n0,1,0,0", {"scale": 3}, "'whims' is not a known unit"),
        ("Units: whims\ntime,fx,fy,fz\n0,1,0,0", {}, "'whims' is not a known unit"),
        ("time,fx (N**9**9**9),fy,fz\n0,1,0,0", {}, "is not a known unit"),
        ("time,fx_mm,fy_mm,fz_mm\n0,1,0,0", {}, "'mm' is not a unit of a force"),
        ("time (mm),fx,fy,fz\n0,1,0,0", {}, "'mm' is not a unit of a time"),
        ("time,fx (kg),fy,fz\n0,1,0,0", {}, "'kg' is not a unit of a force"),
        ("time,fx (mn),fy,fz\n0,1,0,0", {}, "'mn' may be mN or MN"),
        ("TIME,FX (MN),FY,FZ\n0,1,0,0", {}, "'MN' may be mN or MN"),
        ("time,fx (kN),fy,fz\n0,1,0,0", {"scale": 1100}, "scale: may be meant to convert"),
        ("time\tfx\tfy\tfz\n0.5\t20,000\t0\t0", {}, "f.csv:2: fx: '20,000' may be 20 or 20000"),
        ("time\tfx\tfy\tfz\n1\t20,000\t0\t0", {}, "'20,000' may be 20 or 20000"),
        ("time,fx,fy,fz\n0,1,0,0\nO.1,1,0,0", {}, "'O.1' is not a number"),
        ("time,fx (N^0),fy,fz\n0,1,0,0", {}, "is not a known unit"),
        ("time,fx (dB/s),fy,fz\n0,1,0,0", {}, "'dB/s' is not a known unit"),
        ("Test 4 (kN)\ntime,fx,fy,fz\n0,1,0,0", {}, "the title mentions 'kN'"),
        ("Forces in pounds\ntime,fx,fy,fz\n0,1,0,0", {}, "'pounds' is not a unit of a force"),
        ("Units: 0.1 N\ntime,fx,fy,fz\n0,1,0,0", {}, "'0.1 N' is not a known unit"),
        ("time,fz_raw,fx,fy\n0,1,0,0", {}, "has no 'fz', but has 'fz_raw'"),
        ("time,fx,fy,fz\n0,1,0,0\n0.1x,1,0,0", {}, "'0.1x' is not a number"),
        ("time,fx,fy,fz\n0,1,0,0\n,1,0,0", {}, "time: is missing"),
        ("time,fx,fy,fz\n#DIV/0!,1,0,0\n1,1,0,0", {}, "f.csv:2: time: '#DIV/0!' is not a number"),
        ("time,fx,fy,fz\n0,1,0,0\n#REF!,1,0,0", {}, "f.csv:3: time: '#REF!' is not a number"),
    ],
)
def test_what_is_unknown_or_ambiguous_is_refused(tmp_path, text, keys, message):
    with pytest.raises(ts.InputError, match=message):
        signal_of(tmp_path, text, **keys)


@pytest.mark.parametrize(
    "header", ["time,fx（kN）", "time,fx\n（s）,（kN）", "Forces：kN\ntime,fx"]
)
def test_a_unit_in_full_width_punctuation_is_honoured(tmp_path, header):
    assert signal_of(tmp_path, f"{header}\n0,0.02") == pytest.approx([20, 0, 0])


def test_pixels_are_no_length(tmp_path):
    (tmp_path / "take.csv").write_text("time,tip_x (px),tip_y (px)\n0,1,2\n")
    with pytest.raises(ts.InputError, match="'px' is not a unit of a length"):
        DataTable(tmp_path / "take.csv").positions("tip")


def swing(times):
    return np.column_stack([0.2 * np.cos(9 * times), -0.2 * np.sin(9 * times), 0.1 * times])


def tracked(folder, header, rows, **keys):
    """What a job compares its marker with."""
    times = np.arange(len(rows)) / 200
    np.savetxt(folder / "take.csv", np.column_stack([times, rows]), delimiter=",", header=header)
    scene = hanging(markers={"tip": {"body": "cord", "at": [0.2, 0, 0]}})
    task = read_job(
        job(scene, {"ea": EA}, [{"type": "track", "data": folder / "take.csv", **keys}])
    )
    site = Site(Model(task.scene), task.source, ("objective", 0))
    term = task.objective[0]
    return next(iter(read_measurements(site, term, DataTable(term.data)).rows.values())).values


SWING = swing(np.arange(12) / 200)


@pytest.mark.parametrize(
    ("header", "rows", "keys"),
    [
        ("time,x,y,z", SWING, {}),
        ("time,TIP_X,TIP_Y,TIP_Z", SWING, {}),
        ("time,Arm:tip_x,Arm:tip_y,Arm:tip_z", SWING, {}),
        ("mass A\nt,x,y,z", SWING, {}),
        ("time,x,y,z", SWING[:, [0, 2, 1]] * [1, -1, 1], {"rotate": [-90, 0, 0]}),
        ("time,x,y,z", SWING + np.array([3, 2, 1]), {"translate": [-3, -2, -1]}),
    ],
)
def test_a_track_finds_its_marker_and_its_frame(tmp_path, header, rows, keys):
    assert tracked(tmp_path, header, rows, **keys) == pytest.approx(SWING)


def test_a_track_takes_the_axes_that_its_table_has(tmp_path):
    found = tracked(tmp_path, "time,x,z", SWING[:, :2], rotate=[-90, 0, 0])
    np.testing.assert_allclose(found, SWING * [1, 1, np.nan], atol=1e-12)
    with pytest.raises(ts.InputError, match="lacks a column that the scene's x is made of"):
        tracked(tmp_path, "time,x,z", SWING[:, :2], rotate=[0, 0, 30], axes=["x"])


@pytest.mark.parametrize("hidden", [[0], [4, 5, 6], [11]])
def test_a_hidden_marker_that_is_written_as_zeros_is_a_gap(tmp_path, hidden):
    rows = SWING.copy()
    rows[hidden] = 0
    assert tracked(tmp_path, "time,x,y,z", rows) == pytest.approx(np.delete(SWING, hidden, axis=0))


@pytest.mark.parametrize("kind", ["still", "glitch"])
def test_zeros_are_a_gap_however_the_marker_moves_elsewhere(tmp_path, kind):
    rows = swing(np.arange(20) / 200 * (kind != "still"))
    rows[17, 1] += 0.15 * (kind == "glitch")
    rows[4] = 0
    np.savetxt(tmp_path / "a.csv", np.column_stack([np.arange(20), rows]), header="time x y z")
    found = DataTable(tmp_path / "a.csv").positions(None).values
    assert np.flatnonzero(np.isnan(found[:, 0])).tolist() == [4]


def test_a_recorded_motion_skips_its_zeros_and_a_planned_one_returns_to_them(tmp_path):
    rows = "".join(f"{at},{0.1 + at / 1000},0,0\n" for at in range(1, 7)) + "7,0,0,0"
    recorded = signal_of(tmp_path, f"time,x,y,z\n{rows}", "motion", relative=True)
    assert recorded == pytest.approx([0.005, 0, 0])
    assert not signal_of(tmp_path, f"time,x,y,z\n0,0,0,0\n{rows}", "motion").any()


def test_a_c3d_file_with_more_frames_than_its_header_can_count_is_refused(tmp_path):
    data = write_c3d(tmp_path / "take.c3d").read_bytes()
    (tmp_path / "take.c3d").write_bytes(data + bytes(32 * 70_000))
    with pytest.raises(ts.InputError, match="numbers its frames past 65,535"):
        DataTable(tmp_path / "take.c3d")


def test_a_displacement_that_starts_at_zero_has_no_gap(tmp_path):
    found = tracked(tmp_path, "time,x,y,z", SWING - SWING[0], relative=True)
    assert found == pytest.approx(SWING - SWING[0])


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(
    ("header", "factor", "message"),
    [
        ("time,x,y,z", 100, "seems to be in cm"),
        ("time,x,y,z", 1000, "seems to be in mm"),
        ("time,x,y,z", 1 / 0.0254, "seems to be in in"),
        ("time,x_mm,y_mm,z_mm", 1, "seems to be in metres, and not in mm"),
    ],
)
def test_a_table_in_another_unit_is_refused_with_that_unit(
    tmp_path, header, factor, message, relative
):
    with pytest.raises(ts.InputError, match=message):
        tracked(tmp_path, header, factor * SWING, relative=relative)


def test_a_table_from_another_origin_is_refused(tmp_path):
    with pytest.raises(ts.InputError, match=r"from where the scene has it(.|\n)*`translate`"):
        tracked(tmp_path, "time,x,y,z", SWING + np.array([0.5, -0.4, 1.2]))


@pytest.mark.parametrize(
    ("markers", "rate", "channels"), [(2, 100, 1), (2, 59.94, 0), (300, 100, 0)]
)
def test_any_c3d_file_is_read(tmp_path, markers, rate, channels):
    points = np.ones((4, markers, 10))
    points[:3, -1] = 1000 * SWING[:10].T
    points[:3, -1, 3] = 0
    contents = ezc3d.c3d()
    contents["parameters"]["POINT"]["RATE"]["value"] = [rate]
    contents["parameters"]["POINT"]["UNITS"]["value"] = ["mm"]
    contents["parameters"]["POINT"]["LABELS"]["value"] = [f"Arm:m{at}" for at in range(markers)]
    contents["data"]["points"] = points
    if channels:
        contents["parameters"]["ANALOG"]["RATE"]["value"] = [10 * rate]
        contents["parameters"]["ANALOG"]["LABELS"]["value"] = ["load"]
        contents["data"]["analogs"] = np.ones((1, channels, 100))
    contents.write(str(tmp_path / "take.c3d"))
    table = DataTable(tmp_path / "take.c3d")
    series, expected = table.positions(table.find(f"m{markers - 1}")), SWING[:10].copy()
    expected[3] = np.nan
    np.testing.assert_allclose(series.times, np.arange(10) / rate)
    np.testing.assert_allclose(series.values, expected, atol=1e-7)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scale", [-1, 0.25], ids=["floats", "integers"])
@pytest.mark.parametrize("processor", [84, 85, 86], ids=["Intel", "DEC", "MIPS"])
def test_a_c3d_file_of_any_processor_with_long_descriptions_is_read(tmp_path, processor, scale):
    order = ">" if processor == 86 else "<"

    def floats(*values):
        words = np.array(values, f"{order}f4") * (4 if processor == 85 else 1)
        words = words.astype(f"{order}f4").view("u2").reshape(-1, 2)
        return words[:, :: -1 if processor == 85 else 1].tobytes()

    def shorts(*values):
        return struct.pack(f"{order}{len(values)}h", *values)

    def record(owner, name, body):
        body += b"\xc8" + b"?" * 200
        return struct.pack("bb", len(name), owner) + name + shorts(len(body) + 2) + body

    numbers = {b"USED": b"\2\0" + shorts(1), b"RATE": b"\4\0" + floats(50)}
    numbers |= {b"SCALE": b"\4\0" + floats(scale), b"UNITS": b"\xff\1\2mm"}
    numbers |= {b"LABELS": b"\xff\2\4\1Tip ", b"DATA_START": b"\2\0" + shorts(6)}
    chain = b"".join(record(1, *each) for each in numbers.items()) + record(-1, b"POINT", b"")
    header = b"\2\x50" + shorts(1, 0, 1, 2, 0) + floats(scale) + shorts(6, 0) + floats(50)
    frames = (
        floats(1, -2.5, 300, 0, 9, 9, 9, -1) if scale < 0 else shorts(4, -10, 1200, 0, 9, 9, 9, -1)
    )
    parts = {header: 512, bytes([1, 0x50, 4, processor]) + chain: 2048, frames: 512}
    (file := tmp_path / "take.c3d").write_bytes(
        b"".join(a.ljust(b, b"\0") for a, b in parts.items())
    )
    with file.open("rb") as stream:
        assert next(c3d.Reader(stream).read_frames())[1][0, :3].tolist() == [1, -2.5, 300]
    series = DataTable(file).positions("Tip")
    np.testing.assert_allclose(series.values, [[0.001, -0.0025, 0.3], [np.nan] * 3])
    assert series.times.tolist() == [0, 0.02]


@pytest.mark.parametrize("text", ["=1+1: 腕 é", "#µ\n" + "1,2\n" * 3_000_000, "-€"], ids=[*"abc"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_decoded_however_little_it_looks_like_language(tmp_path, text, encoding):
    text = text.encode(encoding, "ignore").decode(encoding)
    assert as_text(text.encode(encoding), tmp_path) == text


@pytest.mark.parametrize("kept", [0, 100, 600, 1100, -450])
def test_a_c3d_file_that_is_cut_short_is_refused(tmp_path, kept):
    file = write_c3d(tmp_path / "take.c3d")
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(ts.InputError, match=r"take\.c3d: is (not a readable|cut short)"):
        DataTable(file)


def test_a_converted_signal_is_the_same_in_its_run_folder(tmp_path):
    (tmp_path / "f.csv").write_text("time,x_kN,y_kN,z_kN\n0,0.002,0,0\n")
    scene = hanging(force={"type": "table", "file": tmp_path / "f.csv"})
    first = ts.simulate(scene, tmp_path / "run").marker("tip")
    assert ts.simulate(tmp_path / "run/scene.yaml").marker("tip").tolist() == first.tolist()


def test_a_pulse_in_a_table_shortens_the_implicit_step(tmp_path):
    rows = "time,x,y,z\n0,0,0,0\n0.01,0,0,0\n0.015,1,0,0\n0.02,0,0,0\n"
    (tmp_path / "f.csv").write_text(rows)
    force = {"type": "table", "file": tmp_path / "f.csv"}
    run = ts.simulate(hanging(force=force, integrator="implicit", dt="auto", duration=0.05))
    assert run.summary["dt"] == pytest.approx(0.01 / 20, rel=0.05)
