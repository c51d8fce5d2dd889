"""The time and memory of solids, and one problem beside other finite element packages."""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import taichi_sim as ts

PNEUNET = Path(__file__).parents[1] / "scenes/pneunet.yaml"


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def pneunet(size: float | None) -> dict[str, Any]:
    """Runs it in this process. The mesh and the kernels come from their caches."""
    scene = ts.load_scene(PNEUNET, {"bodies.finger.element_size": size or "auto"})
    run, seconds = timed(lambda: ts.simulate(scene))
    across, up, _ = (run.marker("tip") - run.marker("heel"))[-1]
    return {
        "elements": run.summary["bodies"]["finger"]["elements"],
        "degrees": round(float(np.degrees(np.arctan2(across, up))), 1),
        "iterations": run.summary["solver"]["iterations"],
        "seconds": round(seconds, 1),
        "GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
    }


def gradient() -> None:
    parameters = {
        "c1": {"path": "bodies.finger.material.c1"},
        "top": {"path": "bodies.finger.shape.of[0].max[1]"},
    }
    objective = [{"type": "bend", "of": ["heel", "tip"], "target": -120}]
    problem = ts.Problem({"scene": PNEUNET, "parameters": parameters, "objective": objective})
    problem.value_and_grad({})
    forward, both = (
        timed(lambda each=each: each({}))[1] for each in (problem.value, problem.value_and_grad)
    )
    print(
        f"its loss {forward:.1f} s, and with the gradient {both:.1f} s: {both / forward:.2f} runs"
    )


def peers() -> None:
    """All solve the same quadratic mesh in one step of load, and so have the same accuracy."""
    import solid_peers

    ts.simulate(solid_peers.SCENE)
    run, own = timed(lambda: ts.simulate(solid_peers.SCENE))
    force, mesh = -run.force("hand")[-1, 0], (run.positions("strap")[0], run.cells("strap"))
    print(f"taichi-sim: {len(mesh[1]):,} elements, {force:.5g} N, {own:.1f} s")
    for name, solve in solid_peers.PEERS.items():
        if not find_spec(name):
            print(f"{name}: left out, since it is not installed")
            continue
        (found, first), (_, second) = (timed(lambda solve=solve: solve(*mesh)) for _ in range(2))
        print(
            f"{name}: {found:.5g} N, {min(first, second):.1f} s: "
            f"{min(first, second) / own:.1f} times as long"
        )


def in_a_process(*arguments: str) -> None:
    print(subprocess.check_output([sys.executable, __file__, *arguments], text=True).strip())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="pneunet, gradient, peers or large; by default all"
    )
    parser.add_argument("--once", type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    ts.init("cpu", "f64")
    parts = {
        "pneunet": lambda: in_a_process("--once", "0"),
        "gradient": gradient,
        "peers": peers,
        "large": lambda: in_a_process("--once", "0.0017"),
    }
    if args.once is not None:
        print(json.dumps(pneunet(args.once)))
    for name in args.parts or parts if args.once is None else ():
        parts[name]()
