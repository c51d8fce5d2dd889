"""The contact events of a run folder."""

import csv

import numpy as np
import pytest

import taichi_sim as ts
from builders import block, body, box, floor, keyframes, sphere
from rigid_builders import rigid


def events_of(scene, folder):
    run = ts.simulate(scene, folder)
    with (folder / "events.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    for row in rows:
        for name, prefix in (("point", ""), ("normal", "n"), ("impulse", "j")):
            row[name] = np.array([float(row[prefix + axis]) for axis in "xyz"])
    return run, rows


def test_an_impact_of_many_frames_is_one_event_with_all_its_impulse(tmp_path, measured):
    ball = body(sphere([0.013, 0.063], 0.047), velocity=[0, -0.5])
    scene = block(duration=0.2, fps=500, gravity=[0, 0], colliders={"floor": floor()})
    run, (begin, end) = events_of(scene | {"bodies": {"ball": ball}, "markers": {}}, tmp_path)
    assert (begin["type"], end["type"]) == ("contact_begin", "contact_end")
    assert float(end["time"]) - float(begin["time"]) > 0.01
    gained = run.summary["bodies"]["ball"]["mass"] * (run.velocities("ball")[-1, :, 1].mean() + 0.5)
    assert measured("error", abs(begin["impulse"][1] / gained - 1)) < 0.02
    assert begin["point"] == pytest.approx([0.013, 0, 0], abs=0.01)


def test_a_contact_that_lasts_begins_with_its_impact_and_ends_with_its_whole_impulse(tmp_path):
    brick = rigid(box([0.1, 0], [0.16, 0.02]), velocity=[0, -1], material={"restitution": 0})
    trap = floor(motion=keyframes([0, 0.3, 0.35], [[0, 0], [0, 0], [0, -0.5]]))
    scene = {"dimensions": 2, "duration": 0.4, "fps": 100, "bodies": {"brick": brick}}
    _, (begin, end) = events_of(scene | {"colliders": {"trap": trap}}, tmp_path)
    assert begin["impulse"] == pytest.approx([0, 1.2, 0], abs=0.01)
    assert end["impulse"] == pytest.approx([0, 1.2 * (1 + 9.81 * 0.3), 0], abs=0.02)
    assert begin["point"] == pytest.approx([0.13, 0, 0], abs=1e-3)
    assert float(end["time"]) == pytest.approx(0.3, abs=0.011)


def test_the_normal_points_into_the_first_of_two_bodies(tmp_path):
    left = rigid(sphere([0, 0], 0.03), velocity=[0.6, 0.8])
    bodies = {"left": left, "right": rigid(sphere([0.06, 0.08], 0.02))}
    scene = {"dimensions": 2, "duration": 0.1, "fps": 200, "gravity": [0, 0], "bodies": bodies}
    _, (begin, _) = events_of(scene, tmp_path)
    assert (begin["a"], begin["b"]) == ("left", "right")
    assert begin["normal"] == pytest.approx([-0.6, -0.8, 0], abs=0.1)
    assert begin["point"] == pytest.approx([0.048, 0.064, 0], abs=0.005)
    assert begin["impulse"] @ begin["normal"] > 0


@pytest.mark.parametrize(
    ("upper", "lower", "middle"),
    [
        (
            box([-0.4, 0.1, -0.05], [0.6, 0.12, 0.05]),
            box([-0.05, 0, -0.3], [0.05, 0.1, 0.7]),
            [0, 0],
        ),
        (box([0.02, 0.1, 0.03], [0.12, 0.2, 0.13]), box([0, 0, 0], [0.1, 0.1, 0.1]), [0.06, 0.065]),
    ],
    ids=["crossed", "stacked"],
)
def test_boxes_touch_in_the_middle_of_their_overlap(upper, lower, middle, tmp_path):
    scene = {"duration": 0.01, "fps": 100, "bodies": {"upper": rigid(upper)}}
    _, (begin,) = events_of(scene | {"colliders": {"lower": {"shape": lower}}}, tmp_path)
    assert begin["normal"] == pytest.approx([0, 1, 0], abs=0.01)
    assert begin["point"] == pytest.approx([middle[0], 0.1, middle[1]], abs=0.01)
