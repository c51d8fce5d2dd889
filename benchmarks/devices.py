"""Times gradients of many sizes on several devices, in turns."""

import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from scaling import block_of, sheet_of
from worlds import ropes

import taichi_sim as ts
from taichi_sim.model.jobs import build_job

HERE = Path(__file__).parent
MPM_3D, CLOTH, WALKER = HERE / "mpm3d.yaml", HERE / "cloth.yaml", HERE / "../optimize/walker.yaml"
DRAGS = {"randomize": {"drag": {"path": "air.drag", "bounds": [0, 1]}}}
CASES: dict[str, tuple[Path | dict, dict]] = {
    "mpm2d": (HERE / "mpm2d.yaml", {}),
    "mpm3d": (MPM_3D, {}),
    "cloth": (CLOTH, {}),
    "walker": (WALKER, {"scene.duration": 0.5}),
    "64 walkers": (WALKER, {"scene.duration": 0.1, "worlds": 64} | DRAGS),
    "mpm3d, 3e3": (MPM_3D, block_of(3e3)),
    "mpm3d, 1e4": (MPM_3D, block_of(1e4)),
    "mpm3d, 1e5": (MPM_3D, block_of(1e5) | {"scene.duration": 0.064}),
    "mpm3d, 1e6": (MPM_3D, block_of(1.03e6) | {"scene.duration": 0.016}),
    "cloth, 64 x 64": (CLOTH, sheet_of(64)),
    "cloth, 104 x 104": (CLOTH, sheet_of(104)),
    "cloth, 330 x 330": (CLOTH, sheet_of(330) | {"scene.duration": 0.04}),
    "cloth, 104 x 104, self-collision": (
        CLOTH,
        sheet_of(104) | {"scene.bodies.sheet.self_collision": True},
    ),
    "64 ropes": (ropes(64), {"scene.duration": 0.1}),
    "4,096 ropes": (ropes(4096), {"scene.duration": 0.02}),
}
LARGE = ("mpm3d, 1e6", "cloth, 330 x 330", "4,096 ropes")
PATIENCE = 1.5
"""[s]. A gradient that takes longer is timed only once."""


class Timing(NamedTuple):
    points: int
    """Of all worlds."""
    steps: int
    seconds: float

    @property
    def nanoseconds(self) -> float:
        """For each point and step."""
        return 1e9 * self.seconds / (self.points * self.steps)


def time_gradient(name: str, quick: bool) -> Timing:
    """The best of three, after one that compiles. A `quick` one takes only a few steps."""
    warnings.simplefilter("ignore", ts.SceneWarning)
    origin, overrides = CASES[name]
    job = ts.load_job(origin, overrides | ({"scene.duration": 0.001} if quick else {}))
    problem, case, times = ts.Problem(job), build_job(job).cases[0], list[float]()
    problem.value_and_grad({})
    while len(times) < 3 and sum(times) < PATIENCE:
        began = time.perf_counter()
        problem.value_and_grad({})
        times.append(time.perf_counter() - began)
    return Timing(case.model.points * len(case.draws), case.model.schedule.steps, min(times))


def compare(
    names: Sequence[str], settings: Sequence[tuple], quick: bool
) -> Iterator[tuple[str, list[Timing]]]:
    """Each of the `settings` holds the arguments of `ts.init`, for a process of its own."""
    with ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), ts.init, each))
            for each in settings
        ]
        for name in names:
            yield name, [each.submit(time_gradient, name, quick).result() for each in workers]
