"""A job refines a cloth whose crease would snap to its mesh, or else refuses it."""

import json

import numpy as np
import pytest

import taichi_sim as ts
from builders import box, floor, job, keyframes
from taichi_sim.optimize.refining import refined
from thin_builders import cloth, grid, pin, scene, write_obj

pytestmark = pytest.mark.longer

LENGTH = 0.24


def folding(cells, rigidity=3e-5, iterations=3, **keys):
    """A gripper lays a strip's end back on it. The bending length is 20 mm by default."""
    path = keyframes([0, 0.35, 0.7], [[0, 0, 0], [0.09, 0.09, 0], [0.17, 0.012, 0]])
    hand = pin(box([-1, -1, -1], [1e-3, 1, 1]), motion=path, release=0.75)
    material = {"area_density": 0.4, "bending_stiffness": rigidity, "thickness": 0.004}
    shape = grid([0, 0.002, 0], [LENGTH, 0, 0], [0, 0, LENGTH / cells], [cells, 1])
    strip = cloth(shape, material | {"stretch_stiffness": 30}, pins={"hand": hand})
    ends = {name: {"body": "it", "at": [x, 0.002, 0]} for name, x in (("a", 0), ("b", LENGTH))}
    task = scene(1, {"it": strip}, colliders={"table": floor(3)}, markers=ends, air={"drag": 8})
    reach = {"path": "bodies.it.pins.hand.motion.values[2][0]", "bounds": [0.1, 0.3]}
    together = [{"type": "distance", "of": "a", "to": "b"}]
    settings = {"optimizer": {"iterations": iterations, "learning_rate": 0.12}}
    return job(task, {"reach": reach}, together) | settings | keys


def gap(task):
    run = ts.simulate(task)
    return np.linalg.norm(run.marker("a")[-1] - run.marker("b")[-1])


def test_a_job_goes_on_with_a_finer_cloth(tmp_path, command, measured):
    with pytest.warns(ts.SceneWarning, match=r"creases.*edges of 34.3 mm.*length of 19.7 mm"):
        result = ts.solve(folding(7, iterations=4), tmp_path / "job")
    assert result.summary["refined"] == ["it"]
    best = ts.load_scene(tmp_path / "job/best.yaml")
    assert best.bodies["it"].shape.resolution == (14, 2)
    assert gap(best) ** 2 == pytest.approx(result.best_loss, rel=1e-3)
    assert measured("gap [m]", gap(best)) < 0.01
    again = ts.solve(folding(7, iterations=5), tmp_path / "job", resume=True)
    assert again.losses[: len(result.losses)].tolist() == result.losses.tolist()
    verdict = json.loads(command("verify", "job", "--json").stdout)
    assert verdict["variants"]["as optimised"]["best_loss"] == pytest.approx(again.best_loss)


def test_a_cloth_that_is_still_too_coarse_is_refused_and_nothing_is_lost(tmp_path):
    with (
        pytest.warns(ts.SceneWarning, match="goes on"),
        pytest.raises(ts.InputError, match=r"(?s)only once.*`refine: false`"),
    ):
        ts.solve(folding(3, 3e-6, 1), tmp_path)
    assert ts.load_scene(tmp_path / "best.yaml").bodies["it"].shape.resolution == (6, 2)
    accepted = ts.solve(folding(3, 3e-6, 1, refine=False), tmp_path, resume=True)
    assert (accepted.summary["refined"], accepted.summary["status"]) == (["it"], "done")
    assert "refined" not in ts.solve(folding(3, 3e-6, 1, refine=False)).summary


def test_a_finer_cloth_keeps_a_stated_step_that_is_short_enough():
    def step(dt):
        task = folding(7)
        task["scene"]["dt"] = dt
        return refined(ts.Problem(task)._loss, ["it"]).model.schedule.dt

    assert step(4e-5) == pytest.approx(4e-5)
    assert step(1.6e-4) == step("auto") < 1.6e-4


def test_a_mesh_that_cannot_be_refined_is_named(tmp_path):
    task, index = folding(7, iterations=1), np.arange(16).reshape(8, 2)
    points = np.indices((8, 2)).reshape(2, -1).T * LENGTH / 7
    quads = np.column_stack([index[:-1], index[1:, ::-1]])
    shape = write_obj(tmp_path / "a.obj", points, quads) | {"translate": [0, 0.002, 0]}
    task["scene"]["bodies"]["it"]["shape"] = shape
    with pytest.warns(ts.SceneWarning, match=r"could not be checked.*'it' is a mesh"):
        ts.solve(task)
