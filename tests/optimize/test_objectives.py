"""Losses against their definitions, on a block in uniform motion."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import block, central_difference, job


def problem(*terms):
    scene = block(gravity=[0, 0])
    scene["bodies"]["block"]["velocity"] = [1, 2]
    return ts.Problem(job(scene, {"v": "bodies.block.velocity"}, list(terms)))


@pytest.mark.parametrize(
    ("term", "loss"),
    [
        ({"type": "position", "of": "corner", "target": [0.5, 0.7]}, 0.25),
        (
            {"type": "position", "of": "block", "target": [0, 0], "time": 0.05, "weight": 2},
            2 * (0.1**2 + 0.15**2),
        ),
        ({"type": "travel", "of": "block", "direction": [0, 5]}, -0.2),
        ({"type": "travel", "of": "corner", "direction": [-1, 0], "time": 0.03}, 0.03),
    ],
)
def test_position_and_travel(term, loss):
    assert problem(term).value({}) == pytest.approx(loss)
    assert problem(term, term).value_and_grad({})[0] == pytest.approx(2 * loss)


@pytest.mark.parametrize(
    ("keys", "errors"),
    [
        ({}, [0.11 - 1, 0.12 - 2, 0.2 - 2.5, 0.19 - 1.3, 0.28 - 2.1]),
        ({"axes": ["x"], "relative": True}, [0, 0.08 - 0.3]),
        ({"axes": ["y"], "time_offset": -0.05}, [0.1 - 2.5, 0.18 - 2.1, 0.3 - 3]),
    ],
)
def test_track_uses_the_rows_within_the_run_and_skips_gaps(keys, errors, tmp_path):
    rows = [
        "time,marker,x,y,z",
        "0.01,corner,1,2,0",
        "0.05,corner,,2.5,0",
        "0.09,corner,1.3,2.1,0",
        "0.15,corner,3,3,0",
        "0,other,9,9,9",
    ]
    (tmp_path / "take.csv").write_text("\n".join(rows))
    task = problem({"type": "track", "data": tmp_path / "take.csv"} | keys)
    loss, gradient = task.value_and_grad({})
    assert loss == pytest.approx(np.mean(np.square(errors)))
    slopes = [
        central_difference(lambda v: task.value({"v": v}), task.initial["v"], axis)
        for axis in np.eye(2)
    ]
    assert gradient["v"] == pytest.approx(slopes, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize(
    ("values", "words"),
    [({"w": 1}, "not a parameter"), ({"v": 1}, "shape"), ({"v": [np.nan, 0]}, "finite")],
)
def test_bad_values_are_refused(values, words):
    with pytest.raises(ts.InputError, match=words):
        problem({"type": "travel", "of": "block", "direction": [0, 1]}).value(values)
