"""One time step as a row of passes, forwards and backwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.obstacles import chores
from taichi_sim.engine.springs import contact, elements, features, search, vertices
from taichi_sim.engine.turns import Turn, once, run_steps


@dataclass(frozen=True)
class Pass:
    span: Callable[[Any, Any, Any], tuple[Any, Any]]
    """Of (launch, step, lane): the first index, and the one after the last."""
    run: Any
    """A `ti.func` of (launch, step, lane, index), and of `extra`."""
    shared: bool = True
    """Whether the lanes divide the span among them, or each goes through all of its own."""
    extra: tuple = ()


def _between(start: str | int, stop: str | int, searching: bool = False) -> Callable:
    """From one kernel argument or number to another. With `searching`, only in a search."""

    def span(launch: Any, step: Any, lane: Any) -> tuple[Any, Any]:
        first, last = (
            getattr(launch, end) if isinstance(end, str) else end for end in (start, stop)
        )
        return first, ti.select(
            launch.row("reports", step).searching, last, first
        ) if searching else last

    return span


def _watched(launch: Any, step: Any, lane: Any) -> tuple[Any, Any]:
    moving = (
        launch.first_feature + launch.feature_count if launch.setting.moving else launch.free_count
    )
    return 0, ti.select(launch.primitive_count > 0, moving, 0)


def _carried_on(launch: Any, step: Any, lane: Any) -> tuple[Any, Any]:
    """Fixed features are copied from state to state."""
    return 0, launch.free_count if launch.setting.moving else launch.point_count


def _candidates(launch: Any, step: Any, lane: Any) -> tuple[Any, Any]:
    return 0, ti.min(launch.count("candidate_counts", lane), launch.candidate_room)


def _touching(launch: Any, step: Any, lane: Any) -> tuple[Any, Any]:
    return 0, launch.count("touching_counts", launch.lane_index(step, lane))


def _over_elements(run: Any) -> list[Pass]:
    def span(kind: int) -> Callable:
        return lambda launch, step, lane: (launch.kind_start(kind), launch.kind_start(kind + 1))

    return [Pass(span(each.kind), run, extra=(each,)) for each in elements.ELEMENT_LAWS]


_FREE = _between(0, "free_count")
HASHING = (
    Pass(_watched, search.notice_motion, shared=False),
    Pass(_between(0, "point_count", searching=True), search.remember_place, shared=False),
    Pass(_between(0, "bucket_count", searching=True), search.empty_bucket, shared=False),
    Pass(_between(0, "primitive_count", searching=True), search.enter_primitive, shared=False),
)
FORWARD = (
    (
        Pass(_between(0, 1, searching=True), search.forget_candidates, shared=False),
        Pass(_between("first_query", "primitive_count", searching=True), search.find_candidates),
        Pass(_between(0, 1, searching=True), search.report_candidates, shared=False),
        Pass(_between(0, 1), contact.forget_touching, shared=False),
        *_over_elements(elements.add_forces),
        Pass(_FREE, contact.touch_obstacles),
        Pass(_candidates, contact.touch_pair, shared=False),
    ),
    (Pass(_carried_on, vertices.move),),
)
BACKWARD = (
    (Pass(_FREE, vertices.move_adjoint),),
    (
        *_over_elements(elements.add_forces_adjoint),
        Pass(_FREE, contact.touch_obstacles_adjoint),
        Pass(_touching, contact.touch_pair_adjoint, shared=False),
    ),
    (Pass(_FREE, vertices.collect_state_bars),),
)
_FOLLOWERS = (chores.Chore("feature_count", features.place_feature),)
_FOLLOWER_ADJOINTS = (chores.Chore("feature_count", features.place_feature_adjoint),)


@ti.func
def _run_lane(launch: Ref, step: Index, lane: Index, passes: Ref):
    for each in ti.static(passes):
        start, stop = each.span(launch, step, lane)
        if ti.static(each.shared):
            count = stop - start
            start, stop = (
                start + count * lane // launch.lanes,
                start + count * (lane + 1) // launch.lanes,
            )
        for index in range(start, stop):
            each.run(launch, step, lane, index, *each.extra)


def _turns(phases: tuple) -> tuple[Turn, ...]:
    return tuple(Turn(lambda launch, step: launch.lanes, _run_lane, passes) for passes in phases)


_FORWARD_TURNS, _BACKWARD_TURNS = (
    (Turn(once, _run_lane, HASHING), *_turns(FORWARD)),
    _turns(BACKWARD),
)


@ti.func
def _run_on_gpu(launch: Ref, phases: Ref):
    """A loop whose bounds come from an array would cost a second launch."""
    threads = ti.static(launch.variant.gpu_threads)
    for each in ti.static([each for passes in phases for each in passes]):
        for thread in range(threads):
            start, stop = each.span(launch, launch.step_start, 0)
            for round_ in range((stop - start + threads - 1) // threads):
                index = start + round_ * threads + thread
                if index < stop:
                    each.run(launch, launch.step_start, 0, index, *each.extra)


@ti.func
def forward(launch: Ref):
    if ti.static(launch.variant.gpu):
        chores.run_on_gpu(launch, ti.static(chores.before(launch, _FOLLOWERS)))
        _run_on_gpu(launch, (HASHING,))
        _run_on_gpu(launch, FORWARD)
        chores.run_on_gpu(launch, ti.static(chores.after(launch)))
    else:
        run_steps(launch, ti.static(chores.around(launch, _FORWARD_TURNS, _FOLLOWERS)), False)


@ti.func
def backward(launch: Ref):
    if ti.static(launch.variant.gpu):
        chores.run_on_gpu(launch, ti.static(chores.before(launch)))
        _run_on_gpu(launch, BACKWARD)
        chores.run_on_gpu(launch, ti.static(chores.after(launch, _FOLLOWER_ADJOINTS)))
    else:
        run_steps(
            launch, ti.static(chores.around(launch, _BACKWARD_TURNS, _FOLLOWER_ADJOINTS)), True
        )
