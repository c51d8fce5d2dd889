"""Explicit against implicit steps, what `auto` takes, and the cost of an implicit gradient."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import taichi_sim as ts
from taichi_sim.model.jobs import build_job
from taichi_sim.model.model import Model

ROOT = Path(__file__).parents[1]
METHODS = ("explicit", "implicit")
CABLE = ROOT / "benchmarks/cable.yaml"
DENIM = {
    "bodies.sheet.material": {
        "area_density": 0.4,
        "stretch_stiffness": 2e4,
        "bending_stiffness": 6e-5,
        "thickness": 0.003,
    },
}


def scenes() -> dict[str, dict]:
    def bundled(name: str, changes: dict) -> dict:
        return ts.load_scene(ROOT / "scenes" / f"{name}.yaml", changes).as_data()

    return {
        "a steel cable": ts.load_job(CABLE).scene.as_data(),
        "a soft knot": bundled("knot", {}),
        "a soft drape": bundled("drape", {"duration": 0.4}),
        "a drape of denim": bundled("drape", {"duration": 0.4, **DENIM}),
    }


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def report(title: str, seconds: dict[str, float], chosen: str) -> None:
    times = ", ".join(f"{name} {each:.1f} s" for name, each in seconds.items())
    ratio = seconds[chosen] / min(seconds.values())
    print(f"{title}: {times}; auto is {chosen}, {ratio:.2f} times the best")


def runs(title: str, scene: dict) -> None:
    seconds = {}
    for method in METHODS:
        # The start of the run compiles the kernels of most contacts.
        ts.simulate(scene | {"integrator": method, "duration": scene["duration"] / 4})
        run, seconds[method] = timed(partial(ts.simulate, scene | {"integrator": method}))
        print(f"  {method}: {run.summary.get('solver') or format(run.summary['dt'], '.2g')}")
    report(title, seconds, Model(ts.load_scene(scene)).scene.integrator)


def cable_gradient() -> None:
    seconds = {}
    for method in METHODS:
        chosen: dict = {"scene.integrator": method}
        ts.Problem(ts.load_job(CABLE, chosen | {"scene.duration": 1e-3})).value_and_grad({})
        problem = ts.Problem(ts.load_job(CABLE, chosen))
        (_, gradient), seconds[method] = timed(partial(problem.value_and_grad, {}))
        print(f"  {method}: {gradient}")
    report("the cable's gradient", seconds, build_job(ts.load_job(CABLE)).model.scene.integrator)
    forward = timed(partial(problem.value, {}))[1]
    print(f"  the implicit gradient costs {seconds['implicit'] / forward:.2f} runs")


def drape_gradient(scene: dict) -> None:
    job = {
        "scene": scene | {"integrator": "implicit"},
        "parameters": {"bending": {"path": "bodies.sheet.material.bending_stiffness"}},
        "objective": [{"type": "travel", "of": "sheet", "direction": [0, 1, 0]}],
    }
    job["scene"]["solver"] = {"for_gradients": False}
    ts.Problem(job | {"scene": job["scene"] | {"duration": 0.25}}).value_and_grad({})
    problem = ts.Problem(job)
    whole, forward = (
        timed(partial(each, {}))[1] for each in (problem.value_and_grad, problem.value)
    )
    print(f"the implicit gradient of the denim costs {whole / forward:.2f} runs")


def worlds() -> None:
    job = ts.load_job(CABLE, {"scene.duration": 0.4}).as_data()
    path = "bodies.cable.material.stretch_stiffness"
    job |= {"randomize": {"stretch": {"path": path, "bounds": [5e4, 2e5]}}, "worlds": 4}
    seconds = []
    for threads in (1, 2):
        ts.init("cpu", "f64", threads)
        (problem := ts.Problem(job)).value_and_grad({})
        seconds.append(timed(partial(problem.value_and_grad, {}))[1])
    print(
        f"the gradient of four cables is {seconds[0] / seconds[1]:.2f} times as fast on two cores"
    )


def main() -> None:
    ts.init("cpu", "f64")
    for title, scene in (every := scenes()).items():
        runs(title, scene)
    cable_gradient()
    drape_gradient(every["a drape of denim"])
    worlds()


if __name__ == "__main__":
    main()
