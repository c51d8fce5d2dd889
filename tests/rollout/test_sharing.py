"""What is computed once for several uses must not outlive a change to what it follows from."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import block, box, job
from taichi_sim.rollout.memos import Memo

FALL = [{"type": "travel", "of": "block", "direction": [0, -1]}]


def test_a_memo_holds_while_the_numbers_that_it_read_or_missed_are_equal():
    numbers = {("a",): np.ones(2), ("b",): np.ones(2)}
    memo = Memo(lambda own: own["a",] + own.get(("c",), 0), numbers)
    assert memo.holds_for({("a",): np.ones(2), ("b",): np.zeros(2)})
    assert not memo.holds_for(numbers | {("a",): np.array([1, 1 + 1e-15])})
    assert not memo.holds_for(numbers | {("c",): np.ones(2)})


def test_worlds_whose_controls_differ_each_get_their_own():
    simulator = ts.Simulator(block(duration=0.02), 4)
    gravity = np.array([[0, -1.0], [0, -1.0], [0, -3.0], [0, -1.0]])
    end = simulator.step(simulator.reset({"gravity": gravity}))
    assert end.velocities("block")[:, 0] == pytest.approx(0.02 * gravity)


def test_a_problem_reads_a_table_that_was_rewritten_after_its_job_was_loaded(tmp_path):
    def write(force):
        (tmp_path / "push.csv").write_text(f"time,x,y\n0,0,{force}\n1,0,{force}\n")

    scene = block(duration=0.02, gravity=[0, 0])
    push = {
        "region": box([-1, -1], [1, 1]),
        "force": {"type": "table", "file": str(tmp_path / "push.csv")},
    }
    scene["bodies"]["block"]["loads"] = {"push": push}
    task = job(scene, {"density": "bodies.block.material.density"}, FALL)
    write(1)
    before, loaded = ts.Problem(ts.load_job(task)).value({}), ts.load_job(task)
    write(3)
    assert before != 0
    assert ts.Problem(loaded).value({}) == pytest.approx(3 * before)
