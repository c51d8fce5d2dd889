"""Times a step of the same swinging sheet as a shell and as springs, and a step of a drape."""

import time
from pathlib import Path

import taichi_sim as ts
from taichi_sim.model.model import Model

ROOT = Path(__file__).parents[1]
SCENES = {
    "without contact": ts.load_job(ROOT / "benchmarks" / "cloth.yaml").scene,
    "draped, with self-collision": ROOT / "scenes" / "drape.yaml",
}


def seconds_per_step(source: object, elements: str) -> float:
    changes = {"bodies.sheet.elements": elements, "duration": 0.4, "dt": "auto"}
    scene = ts.load_scene(source, changes | {"bodies.sheet.shape.resolution": [32, 32]})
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
        shell, springs = (seconds_per_step(source, each) for each in ("shell", "springs"))
        print(f"{name}: {shell * 1e6:.0f} and {springs * 1e6:.0f} µs, {shell / springs:.1f} times")
