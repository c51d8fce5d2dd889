"""Explicit against implicit steps: the gradient of a steel cable, and runs of softer things."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import taichi_sim as ts

ROOT = Path(__file__).parents[1]
DENIM = {
    "bodies.sheet.material": {
        "area_density": 0.4,
        "stretch_stiffness": 2e4,
        "bending_stiffness": 6e-5,
        "thickness": 0.003,
    },
}
RUNS = {
    "a soft knot": ("knot", {}),
    "a soft drape": ("drape", {"duration": 0.4}),
    "a drape of denim": ("drape", {"duration": 0.4, **DENIM}),
}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def cable(integrator: str) -> tuple[np.ndarray, dict, float]:
    file, chosen = ROOT / "benchmarks/cable.yaml", {"scene.integrator": integrator}
    ts.Problem(ts.load_job(file, chosen | {"scene.duration": 1e-3})).value_and_grad({})  # compiles
    job = ts.load_job(file, chosen)
    problem = ts.Problem(job)
    (_, gradient), seconds = timed(lambda: problem.value_and_grad({}))
    return ts.simulate(job.scene).marker("tip"), gradient, seconds


def main() -> None:
    ts.init("cpu", "f64")
    (tip, gradient, fast), (path, exact, slow) = map(cable, ("implicit", "explicit"))
    gap = np.linalg.norm(tip - path, axis=1).max()
    print(f"cable gradient: explicit {slow:.1f} s, implicit {fast:.1f} s, ratio {slow / fast:.1f}")
    print(f"  the tips are at most {1e3 * gap:.2f} mm apart; gradients {exact} and {gradient}")
    for title, (name, changes) in RUNS.items():
        for integrator in ("explicit", "implicit"):
            file, own = ROOT / "scenes" / f"{name}.yaml", changes | {"integrator": integrator}
            ts.simulate(ts.load_scene(file, own | {"duration": 1e-3}))
            summary = ts.simulate(ts.load_scene(file, own)).summary
            print(f"{title}, {integrator}: dt {summary['dt']:.2g} s, {summary['seconds']:.1f} s")


if __name__ == "__main__":
    main()
