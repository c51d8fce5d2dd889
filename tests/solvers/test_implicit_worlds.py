"""The worlds of an implicit batch, shared between processes."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import floor, job, sphere
from taichi_sim.solvers.implicit import workers
from thin_builders import line, pin, rope, scene


@pytest.mark.longer
def test_workers_change_no_bit(monkeypatch):
    hook = pin(sphere([0, 0.01, 0], 1e-3), release=0.04)
    cord = rope(line([0, 0.01, 0], [0.1, 0.01, 0], 4), pins={"hook": hook}, velocity=[0, 0, 0.1])
    task = scene(
        0.08, {"it": cord}, colliders={"floor": floor(3, friction=0.5)}, integrator="implicit"
    )
    task["solver"] = {"for_gradients": False}
    travel = [{"type": "travel", "of": "it", "direction": [1, 1, 1]}]
    task = job(task, {"stretch": "bodies.it.material.stretch_stiffness"}, travel)
    task |= {"randomize": {"rough": {"path": "colliders.floor.friction", "bounds": [0.1, 1]}}}
    task["worlds"] = 3
    shared, ask = [], workers.WorldWorkers._model
    monkeypatch.setattr(workers.WorldWorkers, "_model", lambda own: shared.append(1) or ask(own))
    ts.init("cpu", "f64", threads=2)
    found = []
    for start in (np.inf, 0):
        monkeypatch.setattr(workers, "START", start)
        found.append(ts.Problem(task).value_and_grad({}))
        assert bool(shared) == (start == 0)
    assert found[0] == found[1]
    assert found[0][1]["stretch"] != 0
