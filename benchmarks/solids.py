"""The time and memory of solids, and one problem beside other finite element packages."""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import taichi_sim as ts

PNEUNET = Path(__file__).parents[1] / "scenes/pneunet.yaml"
SIZES, REFERENCE_SIZE = [0.0063, 0.005, 0.004, 0.0032, 0.0025, 0.002, 0.0016], 0.0012
"""The element sizes [m] of the comparison, and that of its reference."""
ACCURACY = 0.002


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
    """Each package is timed on the coarsest of `SIZES` at which its force is within `ACCURACY`.
    The others have no mesher, and are timed both on even meshes and on those of this package."""
    import solid_peers

    def own(size: float) -> tuple[ts.Run, float]:
        scene = ts.load_scene(solid_peers.SCENE, {"bodies.strap.element_size": size})
        run = ts.simulate(scene)
        return run, -run.force("hand")[-1, 0]

    exact = own(REFERENCE_SIZE)[1]

    def coarsest(force: Callable[[float], float]) -> float:
        return next(size for size in SIZES if abs(force(size) / exact - 1) < ACCURACY)

    def best(work: Callable[[], Any]) -> float:
        return min(timed(work)[1] for _ in range(2))

    run, _ = own(size := coarsest(lambda each: own(each)[1]))
    same, seconds = (run.positions("strap")[0], run.cells("strap")), best(partial(own, size))
    print(f"taichi-sim: {len(same[1]):,} elements, {seconds:.2f} s, for {exact:.5g} N")
    even = solid_peers.even_mesh(
        coarsest(lambda each: solid_peers.felupe(*solid_peers.even_mesh(each)))
    )
    for (name, solve), mesh in product(solid_peers.PEERS.items(), (even, same)):
        error, taken = solve(*mesh) / exact - 1, best(partial(solve, *mesh))
        print(
            f"{name}: {len(mesh[1]):,} elements, {error:+.2%}, "
            f"{taken:.2f} s: {taken / seconds:.1f} times as long"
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
        "large": lambda: in_a_process("--once", "0.00145"),
    }
    if args.once is not None:
        print(json.dumps(pneunet(args.once)))
    for name in args.parts or parts if args.once is None else ():
        parts[name]()
