"""The passes of one time step of cloth and rope, forward and backward."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.partitions import Pass, between, by_one_thread, in_partitions
from taichi_sim.bodies.cloth_rope.kernels import (
    broad_phase,
    contact,
    element_packets,
    elements,
    features,
    vertices,
)
from taichi_sim.contact.kernels import points
from taichi_sim.contact.kernels.obstacles import passes


def _searching(start: str | int, stop: str | int) -> Callable:
    """Returns a span like `between`, but empty in steps where the broad phase does not run."""

    def span(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
        first, last = between(start, stop)(launch, step, partition)
        return first, ti.select(launch.row("reports", step).searching, last, first)

    return span


def _watched(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    moving = launch.feature_stop if launch.setting.moving else launch.free_stop
    return launch.first_free, ti.select(launch.primitive_count > 0, moving, launch.first_free)


def _carried_on(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    """Returns the span of the `move` pass, which also copies fixed features to the next state."""
    features = 0 if launch.setting.moving else launch.feature_count
    return launch.first_free, launch.free_stop + launch.director_count + features


def _moved(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    return launch.first_free, launch.free_stop + launch.director_count


def _candidates(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    return 0, ti.min(launch.count("candidate_counts", partition), launch.candidate_room)


def _touching(launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    return 0, launch.count("touching_counts", launch.partition_index(step, partition))


def _over_elements(launch: Any) -> Iterator[Pass]:
    def span(kind: int, launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
        return launch.kind_start(kind), launch.kind_start(kind + 1)

    for number, each in enumerate(launch.variant.laws):
        way: Any = elements if launch.variant.gpu or each.controlled else element_packets
        run = way.add_forces if launch.is_forward else way.add_forces_adjoint
        own = partial(element_packets.span if way is element_packets else span, each.kind)
        yield Pass(own, run, extra=(each,), joins=launch.is_forward or number > 0)


_FREE = between("first_free", "free_stop")
NOTICING = (
    Pass(_watched, broad_phase.flag_rebuild, shared=False),
    Pass(_searching("first_free", "feature_stop"), broad_phase.remember_position, shared=False),
)
HASHING = (
    Pass(_searching(0, "bucket_count"), broad_phase.empty_bucket, shared=False, joins=True),
    Pass(_searching(0, "primitive_count"), broad_phase.insert_primitive, shared=False),
)
LISTING = (
    Pass(_searching(0, 1), broad_phase.forget_candidates, shared=False, joins=True),
    Pass(_searching("first_query", "primitive_count"), broad_phase.find_candidates),
    Pass(_searching(0, 1), broad_phase.report_candidates, shared=False),
)


def _forward(launch: Any) -> Stages:
    touching = (
        Pass(_FREE, contact.touch_obstacles, joins=True),
        Pass(_candidates, contact.touch_pair, shared=False),
    )
    forces = (
        *LISTING,
        Pass(between(0, 1), contact.forget_touching, shared=False, joins=True),
        *_over_elements(launch),
        *(touching if launch.slip_count else ()),
    )
    phases = (
        by_one_thread(launch, *NOTICING, *HASHING),
        in_partitions(launch, *forces),
        in_partitions(launch, Pass(_carried_on, vertices.move)),
    )
    placing = passes.SerialPass(launch, "feature_count", features.place_feature)
    return Stages(phases, after_placing=(placing,) * launch.setting.moving)


def _backward(launch: Any) -> Stages:
    touching = (
        Pass(_FREE, points.touch_obstacles_adjoint, extra=(contact.Vertex,), joins=True),
        Pass(_touching, contact.touch_pair_adjoint, shared=False, joins=True),
    )
    forces = (*_over_elements(launch), *(touching if launch.slip_count else ()))
    phases = (
        in_partitions(launch, Pass(_moved, vertices.move_adjoint)),
        in_partitions(launch, *forces),
        in_partitions(launch, Pass(_moved, vertices.collect_state_grads)),
    )
    placing = passes.SerialPass(launch, "feature_count", features.place_feature_adjoint)
    return Stages(phases, before_sensors=(placing,) * launch.setting.moving)


def stages(launch: Any) -> Stages:
    return (_forward if launch.is_forward else _backward)(launch)
