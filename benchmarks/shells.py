"""Times the same steps of a sheet as a shell and as springs, and counts the steps each needs."""

import time
from pathlib import Path
from typing import Any

import taichi_sim as ts
from taichi_sim.model.model import Model

ROOT = Path(__file__).parents[1]
KINDS = "shell", "springs"
SCENES = {
    "without contact": ts.load_job(ROOT / "benchmarks" / "cloth.yaml").scene,
    "draped, with self-collision": ROOT / "scenes" / "drape.yaml",
}


def load(source: Any, elements: str, dt: float | str = "auto") -> Any:
    changes = {"bodies.sheet.elements": elements, "duration": 0.4, "dt": dt}
    return ts.load_scene(source, changes | {"bodies.sheet.shape.resolution": [32, 32]})


def seconds_per_step(scene: Any) -> float:
    objective = [{"type": "travel", "of": "sheet", "direction": [0, 1, 0]}]
    job = {"scene": scene.as_data(), "parameters": {"drag": {"path": "air.drag"}}}
    problem, times = ts.Problem(job | {"objective": objective}), []
    for _ in range(3):
        began = time.perf_counter()
        problem.value({})
        times.append(time.perf_counter() - began)
    return min(times) / Model(scene).schedule.steps


if __name__ == "__main__":
    ts.init("cpu", "f32")
    for name, source in SCENES.items():
        short, long = (Model(load(source, each)).schedule.dt for each in KINDS)
        shell, springs = (seconds_per_step(load(source, each, short)) for each in KINDS)
        print(f"{name}: a step costs {shell / springs:.1f} times as much", end=", ")
        print(f"and a shell needs {long / short:.1f} times as many")
