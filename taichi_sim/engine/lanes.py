"""Passes over lists of things, which the CPU divides among a few lanes.

Each lane has sums of its own, so that no two threads add to one. A GPU has one lane.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import taichi as ti

from taichi_sim.engine.expressions import Index, Ref
from taichi_sim.engine.turns import Turn, once, over_threads


@dataclass(frozen=True)
class Pass:
    span: Callable[[Any, Any, Any], tuple[Any, Any]]
    """Of (launch, step, lane): the first index, and the one after the last."""
    run: Any
    """A `ti.func` of (launch, step, lane, index), and of `extra`."""
    shared: bool = True
    """Whether the lanes divide the span among them, or each goes through all of its own."""
    extra: tuple = ()


def between(start: str | int, stop: str | int) -> Callable:
    """From one kernel argument or number to another."""
    return lambda launch, step, lane: tuple(
        getattr(launch, end) if isinstance(end, str) else end for end in (start, stop)
    )


def in_lanes(launch: Any, *passes: Pass) -> Turn:
    """The launch says how many `own_lanes` it has."""
    return Turn(launch, lambda launch, step: launch.own_lanes, _run_lane, _run_on_gpu, passes)


def by_one_thread(launch: Any, *passes: Pass) -> Turn:
    """None of them may be `shared`."""
    return Turn(launch, once, _run_lane, _run_on_gpu, passes)


@ti.func
def _run_lane(launch: Ref, step: Index, lane: Index, passes: Ref):
    for each in ti.static(passes):
        start, stop = each.span(launch, step, lane)
        if ti.static(each.shared):
            count = stop - start
            start, stop = (
                start + count * lane // launch.own_lanes,
                start + count * (lane + 1) // launch.own_lanes,
            )
        for index in range(start, stop):
            each.run(launch, step, lane, index, *each.extra)


@ti.func
def _run_on_gpu(launch: Ref, passes: Ref):
    for each in ti.static(passes):
        over_threads(launch, *_of_this_step(launch, each))


def _of_this_step(launch: Any, each: Pass) -> tuple[Callable, Callable]:
    step = launch.step_start
    return (
        lambda: each.span(launch, step, 0),
        lambda index: each.run(launch, step, 0, index, *each.extra),
    )
