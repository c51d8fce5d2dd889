"""The coupling's passes, which come first in a step and last in its backward pass."""

from typing import Any

import taichi as ti

from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.partitions import Pass, between, by_one_thread, in_partitions
from taichi_sim.constraints.bonds import Bond
from taichi_sim.constraints.kernels import anchors, bonds
from taichi_sim.contact.kernels import between_bodies

_BONDS = {
    Bond.FACE: Pass(between(0, "first_tendon"), bonds.press),
    Bond.TENDON: Pass(between("first_tendon", "first_tie"), bonds.pull_tendon),
    Bond.TIE: Pass(between("first_tie", "bond_count"), bonds.pull_tie),
}
_ANCHORS, _TOUCHERS = between(0, "anchor_count"), between(0, "toucher_count")
_LISTING = (
    Pass(between(0, "cell_count"), between_bodies.empty_cell, shared=False),
    Pass(between("first_target", "target_count"), between_bodies.enter_target, shared=False),
)


@ti.func
def _collect(launch: Ref, step: Index, partition: Index, point: Index):
    total = ti.Vector.zero(float, launch.dimensions)
    for other in range(launch.own_partitions):
        total = total + launch.point_sums(other, point).take("pull")
    launch.state(step, point).write(pull=total)


@ti.func
def _collect_grads(launch: Ref, step: Index, partition: Index, point: Index):
    for other in range(launch.own_partitions):
        sums = launch.point_sums(other, point)
        launch.row("state_grads", point).add(x=sums.take("x"), v=sums.take("v"))
        if ti.static(
            1 in launch.variant.targets and "F" in launch.variant.records["states"].shapes
        ):
            launch.row("state_grads", point).add(F=sums.take("F"))


def stages(launch: Any) -> Stages:
    kinds = launch.variant.bonds
    touches = bool(launch.variant.targets)
    forward = launch.is_forward
    touching = Pass(
        _TOUCHERS, between_bodies.touch_targets if forward else between_bodies.touch_targets_adjoint
    )
    phases = (
        [Pass(_ANCHORS, anchors.locate)] * bool(kinds),
        [_BONDS[kind] for kind in kinds] + [touching] * touches,
        [Pass(_ANCHORS, anchors.spread if forward else anchors.adjoint)] * bool(kinds),
        [Pass(between(0, "pulled_rows"), _collect if forward else _collect_grads)],
    )
    listing = [by_one_thread(launch, *_LISTING)] * touches
    return Stages((*listing, *(in_partitions(launch, *passes) for passes in phases if passes)))
