"""Contact of particles with other bodies' particles, ropes and cloth, and its adjoint.

In every step, each target is listed in all the cells from which a particle could touch it. So a
particle looks in one cell, and the backward pass needs no saved lists.
"""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import (
    Index,
    Ref,
    Traced,
    accumulate,
    assemble,
    element,
    entries,
)
from taichi_sim.constraints.kernels.layout import BUCKET_HEAD
from taichi_sim.contact.kernels import spheres
from taichi_sim.contact.kernels.penalty import remembered_slip
from taichi_sim.contact.surface import RADIUS
from taichi_sim.kernels.faults import OVERCOME
from taichi_sim.kernels.launch import cell_at
from taichi_sim.sensors.kernels.forces import body_column, contact_grad, record_contact


@ti.func
def empty_cell(launch: Ref, step: Index, partition: Index, cell: Index):
    for part in ti.static(range(BUCKET_HEAD)):
        launch.cells[part * launch.cell_count + cell] = 0


@ti.func
def enter_target(launch: Ref, step: Index, partition: Index, index: Index):
    target = launch.row("targets", index)
    points = target.points
    a = launch.ahead(step, points[0])
    b = launch.ahead(step, points[1])
    c = launch.ahead(step, points[2])
    surface = launch.row("surfaces", points[0])
    room = (
        1.1 * launch.touch_range  # The search looks ahead, but the range does not.
        if target.size == 1
        else launch.touch_radius + surface.numbers[RADIUS]
    )
    first = _cell(launch, ti.min(a, b, c) - room)
    last = _cell(launch, ti.max(a, b, c) + room)
    extent, fullest = ti.min(last - first + 1, launch.wrap), 0
    for shift in ti.grouped(
        ti.ndrange(*[extent[axis] for axis in ti.static(range(launch.dimensions))])
    ):
        cell = _bucket(launch, first + shift)
        slot = launch.take_slot("cells", cell)
        _add_group(launch, cell, surface.group)
        if slot < launch.slots:
            launch.cells[BUCKET_HEAD * launch.cell_count + cell * launch.slots + slot] = index
        fullest = ti.max(fullest, slot + 1)
    if fullest > launch.slots:
        launch.report(step, "slots", fullest)


@ti.func
def touch_targets(launch: Ref, step: Index, partition: Index, index: Index):
    p = launch.row("targets", index).points[0]
    weighted, grip = _visit(launch, step, partition, p, ())
    launch.state(step + 1, p).write(friction_spring=remembered_slip(weighted, grip))


@ti.func
def touch_targets_adjoint(launch: Ref, step: Index, partition: Index, index: Index):
    p = launch.row("targets", index).points[0]
    weighted, grip = _visit(launch, step, partition, p, ())
    grad = launch.row("state_grads", p)
    weighted_grad, grip_grad = remembered_slip.vjp((weighted, grip), grad.take("friction_spring"))
    _visit(launch, step, partition, p, (weighted_grad, grip_grad))


@ti.func
def _visit(launch: Ref, step: Index, partition: Index, p: Index, grads: Ref):
    """Visits a particle's contacts, and returns the sums for its friction spring. Given those sums'
    `grads`, it runs the VJP instead."""
    weighted = ti.Vector.zero(float, launch.dimensions)
    grip = 0.0
    cell = _bucket(launch, _cell(launch, launch.ahead(step, p)))
    group = launch.row("surfaces", p).group
    for slot in range(_other_group_count(launch, cell, group)):
        at = BUCKET_HEAD * launch.cell_count + cell * launch.slots + slot
        target = launch.row("targets", launch.index(launch.cells[at]))
        if launch.row("surfaces", target.points[0]).group != group:
            for size in ti.static(launch.variant.targets):
                if target.size == size:
                    pair = _TargetPair(launch, step, p, target, size)
                    overlap = spheres.overlap(*pair.arguments[:4], fixed=pair.fixed)
                    if overlap > 0:
                        if ti.static(len(grads) > 0):
                            pair.vjp(partition, *grads)
                        else:
                            forces, own_weighted, own_grip = spheres.meet(
                                *pair.arguments, fixed=pair.fixed
                            )
                            weighted, grip = weighted + own_weighted, grip + own_grip
                            if ti.static(launch.is_forward):
                                pair.spread(partition, pull=forces)
                                record_contact(launch, partition, p, pair.column, forces[0, :])
                                if size > 1 and overlap > OVERCOME:
                                    launch.report_crossing(step, p, pair.column)
    return weighted, grip


class _TargetPair(Traced):
    """A particle and a target. Its first row is the particle, and the rest are the target's."""

    def __init__(self, launch: Any, step: Any, p: Any, target: Any, size: int) -> None:
        self._launch, self._step = launch, step
        self._points = [p, *entries(target.points)[:size]]
        self.column = body_column(launch, self._points[1])
        states = [launch.state(step, each) for each in self._points]
        surfaces = [launch.row("surfaces", each) for each in self._points]

        def stacked(rows: list, name: str) -> Any:
            return launch.stacked([getattr(each, name) for each in rows])

        # Where no body has a deformation gradient, no sphere has a normal for it to turn.
        self._deforms = size == 1 and "F" in launch.variant.records["states"].shapes
        identity = np.eye(launch.variant.common.dimensions)
        matrices = [entries(each.F) if self._deforms else identity for each in states]
        Fs = assemble(np.vstack(matrices)) if size == 1 else 0.0
        motion = stacked(states, "x"), stacked(states, "v")
        self.arguments = (*motion, Fs, stacked(surfaces, "numbers"), states[0].friction_spring)
        self.fixed = {
            "gives": stacked(surfaces[:2], "gives"),
            "range": launch.touch_range,
            "dt": launch.dt(step),
            **{
                name: getattr(launch.contact, name)
                for name in ("stiffness", "smoothing", "lookahead")
            },
        }
        if size == 1 and launch.variant.wets:
            self.fixed |= {
                name: stacked(surfaces, name) for name in ("inset", "is_liquid", "group")
            }

    def spread(self, partition: Any, **fields: Any) -> None:
        """Adds to the partition's sums. The first axis of each field is the point."""
        for name, values in fields.items():
            rows = entries(values).reshape(len(self._points), -1)
            for point, row in zip(self._points, rows, strict=True):
                self._launch.point_sums(partition, point).add(**{name: assemble(row)})

    def vjp(self, partition: Any, weighted_grad: Any, grip_grad: Any) -> None:
        launch = self._launch
        own, *others = (launch.row("state_grads", each).pull for each in self._points)
        noted_grad = contact_grad(launch, self._step, self._points[0], self.column)
        force_grads = launch.stacked([own + noted_grad, *others])
        X_grad, V_grad, Fs_grad, numbers_grad, friction_spring_grad = spheres.meet.vjp(
            self.arguments, force_grads, weighted_grad, grip_grad, fixed=self.fixed
        )
        self.spread(partition, x=X_grad, v=V_grad, numbers=numbers_grad)
        if self._deforms:
            self.spread(partition, F=Fs_grad)
        launch.row("state_grads", self._points[0]).add(friction_spring=friction_spring_grad)


@ti.func
def _other_group_count(launch: Ref, cell: Index, group: Ref):
    """Returns how many entries of a cell to visit: none, if all belong to `group`."""
    count = launch.cells[cell]
    first = launch.cells[launch.cell_count + cell]
    second = launch.cells[2 * launch.cell_count + cell]
    is_mixed = second - 2 * group * first + group * group * count > 0.5
    return ti.min(launch.index(count), launch.slots) if is_mixed else 0


def _add_group(launch: Any, cell: Any, group: Any) -> None:
    for power, value in ((1, group), (2, group * group)):
        accumulate(
            element(launch.cells, power * launch.cell_count + cell), value, launch.variant.gpu
        )


@ti.func
def _cell(launch: Ref, point: Ref):
    return cell_at(point * launch.inverse_touch_cell)


@ti.func
def _bucket(launch: Ref, cell: Ref):
    """Returns a cell's bucket. The hash wraps around, so cells far apart share a bucket."""
    bucket = 0
    for axis in ti.static(range(launch.dimensions)):
        bucket = bucket * launch.wrap[axis] + (cell[axis] & (launch.wrap[axis] - 1))
    return bucket
