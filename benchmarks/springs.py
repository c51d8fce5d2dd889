"""Times forward steps of cloth and rope in this process, and prints the figures as JSON."""

import json
import time
from pathlib import Path

import taichi_sim as ts  # isort: skip (it must come before Taichi)
import taichi as ti

from taichi_sim.model.model import Model

DRAPE = Path(__file__).parents[1] / "scenes" / "drape.yaml"


def seconds_per_step(scene: object, overrides: dict, repeats: int = 1) -> float:
    """Through `Problem`, which writes no frames and counts no crossings."""
    loaded = ts.load_scene(scene, overrides)
    objective = [{"type": "travel", "of": next(iter(loaded.bodies)), "direction": [0, 1, 0]}]
    job = {"scene": loaded.as_data(), "parameters": {"drag": {"path": "air.drag"}}}
    problem = ts.Problem(job | {"objective": objective})
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        problem.value({})
        times.append(time.perf_counter() - began)
    return min(times) / Model(loaded).schedule.steps


def drape(cells: int, self_collision: bool, duration: float = 0.4) -> float:
    """The fall, the impact and the first folds."""
    sheet = {
        "shape.resolution": [cells, cells],
        "self_collision": self_collision,
        "elements": "springs",
        "material.thickness": 0.002,
    }
    return seconds_per_step(
        DRAPE,
        {f"bodies.sheet.{key}": value for key, value in sheet.items()} | {"duration": duration},
    )


@ti.kernel
def nothing():
    pass


def launch() -> float:
    began = time.perf_counter()
    for _ in range(10_000):
        nothing()
    return (time.perf_counter() - began) / 10_000


ts.init("cpu", "f32")
drape(4, True, duration=0.01)
line = {"type": "line", "from": [0, 0, 0], "to": [1, 0, 0], "segments": 100}
rope = {"type": "rope", "shape": line, "self_collision": False}
rope["material"] = {"linear_density": 0.03, "stretch_stiffness": 200, "bending_stiffness": 1e-4}
# In turns, so that a busy moment of the machine spoils neither.
turns = [
    (seconds_per_step({"duration": 0.5, "bodies": {"rope": rope}}, {}, repeats=3), launch())
    for _ in range(5)
]
figures = {
    "rope": min(step for step, _ in turns),
    "launch": min(empty for _, empty in turns),
    "apart": drape(64, False),
    **{str(cells): drape(cells, True) for cells in (32, 64, 128)},
}
print(json.dumps(figures))
