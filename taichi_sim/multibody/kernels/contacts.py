"""The constraints that act at a point: contacts, and the attachments that close loops.

A contact keeps the gap after the step from falling below zero (Stewart and Trinkle 1996). So an
impact takes two steps, of which the first lands. The rebound then opens the gap by the restitution
times the overlap that those steps avoided. That is the exact flight one step late, so the time of
an impact has its true gradient.
"""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, entries, together
from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.obstacles.laws import feel, follow, velocity_at, wrench_of
from taichi_sim.contact.kernels.obstacles.surfaces import surface, surface_adjoint
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, maximum, minimum, select, sqrt
from taichi_sim.multibody.kernels import pieces, samples
from taichi_sim.multibody.kernels.complementarity import WEIGHT, ConstraintKind
from taichi_sim.multibody.kernels.joints import clamped
from taichi_sim.multibody.kernels.laws import velocity_of_point
from taichi_sim.multibody.kernels.layout import TERMS, index_of
from taichi_sim.multibody.tree import LIMITLESS, NO_NODE

RECOVERY = 0.05
"""The highest speed [m/s] at which an overlap is pushed out."""
GENTLE = 0.02
"""An impact slower than about this [m/s] does not rebound, so that bouncing ends."""
CREEP = 0.1
"""The speed at which sticking gives way to sliding, over the smoothing [1/s]."""
IMMOBILE = 1e-10
"""A contact is dropped if its mobility along the normal is under this share of its whole."""


def _as_terms(**fields: Any) -> Vector:
    return np.concatenate(
        [np.ravel(fields.get(name, np.zeros(shape))) for name, shape in TERMS.shapes.items()]
    )


@law
def _contact_terms(
    gap: Scalar, normal: Vector, drift: Vector, past: Matrix, coefficients: Vector, *, step: Any
) -> Vector:
    """Returns a contact's `TERMS`. `drift` is the velocity that colliders give it, and `past` has
    the one that the coordinates give it, and the last three changes of that."""
    h, (friction, restitution), (before, change, older, oldest) = (
        step.h,
        coefficients,
        past @ normal,
    )

    def avoided(change: Scalar, gap: Scalar) -> Scalar:
        depth = maximum(h * change - maximum(gap, 0.0), 0.0)
        return depth**5 / (depth**4 + (GENTLE * h) ** 4)

    earlier_gap = gap - h * (before + normal @ drift)
    landing, stopping = avoided(older, earlier_gap), avoided(change, gap)
    # A falling body gains speed until the impact, which lies within a step, and loses it after.
    fall, late = h * clamped(-oldest, 0.0, 5 * WEIGHT * h), stopping / (landing + stopping + 1e-30)
    gain = fall * (restitution * (0.5 + late) + late - 1.5) * landing / (landing + GENTLE * h)
    rebound = maximum(restitution * (2 * landing + stopping) + gain, 0.0)
    opening = gap / (1 - minimum(gap, 0.0) / (RECOVERY * h))
    return _as_terms(
        normal=normal,
        offset=drift,
        clearance=(opening - rebound) / h + normal @ drift,
        friction=friction,
        slope=1 / (CREEP * step.smoothing + 0.1 * step.least_speed),
        product=step.mass * WEIGHT * step.smoothing,
        least_product=step.mass * step.least_speed**2,
        layer=step.smoothing / h,
        damping=2 / sqrt(WEIGHT * step.smoothing),
    )


@law
def _drift(point: Vector, first: Vector, second: Vector, *, nodes: Any) -> Vector:
    own = [velocity_at.formula(point, row) for row in (first, second)]
    return own[0] * select(nodes.first < 0, 1.0, 0.0) - own[1] * select(nodes.second < 0, 1.0, 0.0)


@law
def _closure_gap(ends: Matrix, first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Returns the vector between the ends of a closure [m], and their middle."""
    a, b = (follow.formula(end, row)[0] for end, row in zip(ends, (first, second), strict=True))
    return a - b, (a + b) * 0.5


def _step_of(tree: Any, pair: Any) -> dict[str, Any]:
    own = {"mass": tree.table("pair", pair).mass, "least_speed": tree.least_speed}
    return own | {"h": tree.h, "smoothing": tree.smoothing}


def _nodes_of(tree: Any, first: Any, second: Any) -> dict[str, Any]:
    return {"first": tree.table("piece", first).node, "second": tree.table("piece", second).node}


@ti.func
def _obstacles_of(tree: Ref, index: Index):
    own, first, second = tree.constraint(index), 0, 0
    if own.kind == int(ConstraintKind.CLOSURE):
        closure = tree.table("closure", index_of(own.source))
        first, second = index_of(closure.first), index_of(closure.second)
    else:
        pair = tree.table("pair", index_of(own.source))
        first, second = index_of(pair.first), index_of(pair.second)
    return first, second


@ti.func
def _geometry(tree: Ref, index: Index, first: Index, second: Index):
    """Returns a constraint's gap [m], its normal or a closure's gap as a vector, and its point."""
    own = tree.constraint(index)
    gap, normal, point = 0.0, ti.Vector.zero(float, 3), ti.Vector.zero(float, 3)
    if own.kind < int(ConstraintKind.EDGES):
        sample = tree.row("contact_samples", index_of(own.detail))
        x, radius = feel(tree.obstacle(first), contact_sample=sample)
        distance, normal = surface(tree, second, x)
        if own.kind == int(ConstraintKind.RIM):
            x, distance = samples.lowest_on_rim(tree.obstacle(first), x, distance, normal)
        gap, point = distance - radius, x - normal * (0.5 * (distance + radius))
    elif own.kind == int(ConstraintKind.EDGES):
        gap, normal, point, _ = pieces.meet_edges(tree, first, second, index_of(own.detail))
    else:
        ends = tree.table("closure", index_of(own.source)).ends
        normal, point = _closure_gap(ends, tree.obstacle(first), tree.obstacle(second))
    return gap, normal, point


@ti.func
def _geometry_adjoint(
    tree: Ref,
    index: Index,
    first: Index,
    second: Index,
    gap_grad: Ref,
    normal_grad: Ref,
    point_grad: Ref,
):
    own, rows = (
        tree.constraint(index),
        ti.static(together(tree.obstacle(first), tree.obstacle(second))),
    )
    first_grad, second_grad = 0 * rows[0], 0 * rows[1]
    if own.kind < int(ConstraintKind.EDGES):
        sample = tree.row("contact_samples", index_of(own.detail))
        x, radius = feel(rows[0], contact_sample=sample)
        distance, normal = surface(tree, second, x)
        inward, nearest = -0.5 * normal.dot(point_grad), distance
        if own.kind == int(ConstraintKind.RIM):
            _, nearest = samples.lowest_on_rim(rows[0], x, distance, normal)
        turning = normal_grad - point_grad * (0.5 * (nearest + radius))
        x_grad, distance_grad = point_grad, gap_grad + inward
        if own.kind == int(ConstraintKind.RIM):
            first_grad, x_grad, distance_grad, more = samples.lowest_on_rim.vjp(
                together(rows[0], x, distance, normal), x_grad, distance_grad
            )
            turning = turning + more
        x_grad = x_grad + surface_adjoint(tree, 0, second, x, distance_grad, turning)
        first_grad = first_grad + feel.vjp(
            (rows[0],), x_grad, inward - gap_grad, contact_sample=sample
        )
    elif own.kind == int(ConstraintKind.EDGES):
        first_grad, second_grad = pieces.meet_edges_adjoint(
            tree, first, second, index_of(own.detail), gap_grad, normal_grad, point_grad
        )
    else:
        ends = tree.table("closure", index_of(own.source)).ends
        ends_grad, first_grad, second_grad = _closure_gap.vjp(
            together(ends, *rows), normal_grad, point_grad
        )
        tree.table_grad("closure", index_of(own.source)).add(ends=ends_grad)
    tree.add_obstacle_grad(0, first, first_grad)
    tree.add_obstacle_grad(0, second, second_grad)


@ti.func
def _write_entries(tree: Ref, index: Index, first: Index, second: Index, normal: Ref):
    """Writes the Jacobian of the first side's velocity past the second, up to their common
    ancestor. Returns an estimate of its mobility [1/kg] along the normal, and in all directions."""
    own, count, along, whole = tree.constraint(index), 0, 0.0, 0.0
    a, b = index_of(tree.table("piece", first).node), index_of(tree.table("piece", second).node)
    while a != b:
        node, sign = ti.max(a, b), 1.0 if a > b else -1.0
        coordinate, parent = tree.coordinate_of(node), tree.parent_of(node)
        if coordinate < tree.coordinate_count:
            column = sign * velocity_of_point(tree.work("node", node).axis, own.point)
            tree.entry(index, count).write(
                column=column, coordinate=coordinate, node=node, sign=sign
            )
            inverse = 1 / tree.mass_at(coordinate, coordinate).value
            along, whole = (
                along + column.dot(normal) ** 2 * inverse,
                whole + column.norm_sqr() * inverse,
            )
            count += 1
        if a > b:
            a = parent
        else:
            b = parent
    own.write(entries=count)
    return along, whole


@ti.func
def _past(tree: Ref, index: Index):
    past = ti.Matrix.zero(float, 4, 3)
    for at in range(index_of(tree.constraint(index).entries)):
        entry = tree.entry(index, at)
        past = past + _history(tree, entry).outer_product(entry.column)
    return past


@ti.func
def _history(tree: Ref, entry: Ref):
    joint = tree.joint(index_of(entry.coordinate))
    return ti.Vector([joint.v, joint.change, joint.older_change, joint.oldest_change])


def _drifting(tree: Any, point: Any, first: Any, second: Any) -> tuple:
    return point, tree.obstacle(first), tree.obstacle(second)


@ti.func
def complete(tree: Ref, index: Index):
    """Works out the Jacobian and the `TERMS` of a constraint that `find_constraints` has noted."""
    own, source = tree.constraint(index), index_of(tree.constraint(index).source)
    first, second = _obstacles_of(tree, index)
    gap, normal, point = _geometry(tree, index, first, second)
    own.write(point=point)
    along, whole = _write_entries(tree, index, first, second, normal)
    drift = _drift(*_drifting(tree, point, first, second), nodes=_nodes_of(tree, first, second))
    own.write(mobility=whole + 1e-30, layer=1.0)
    if own.kind == int(ConstraintKind.CLOSURE):
        firmness = tree.table("closure", source).stiffness * tree.h**2
        own.write(offset=normal / tree.h + drift, bound=LIMITLESS, slope=firmness / LIMITLESS)
    elif along > IMMOBILE * whole and normal.norm_sqr() > 0.5:
        coefficients = tree.table("pair", source).coefficients
        _put_terms(
            own,
            _contact_terms(
                gap, normal, drift, _past(tree, index), coefficients, step=_step_of(tree, source)
            ),
        )
        own.write(mobility=along)
    else:
        own.write(entries=0.0)


def _put_terms(own: Any, terms: Any) -> None:
    own.write(**vars(TERMS.unpack(entries(terms))))


def _offset_of(terms: Any) -> Any:
    return assemble(TERMS.unpack(entries(terms)).offset)


@ti.func
def complete_adjoint(tree: Ref, index: Index, u_grad: Ref, terms_grad: Ref):
    own, source = tree.constraint(index), index_of(tree.constraint(index).source)
    first, second = _obstacles_of(tree, index)
    gap, normal, point = _geometry(tree, index, first, second)
    drift = _drift(*_drifting(tree, point, first, second), nodes=_nodes_of(tree, first, second))
    drift_grad = _offset_of(terms_grad)
    gap_grad, normal_grad, past_grad = 0.0, drift_grad / tree.h, ti.Matrix.zero(float, 4, 3)
    if own.kind != int(ConstraintKind.CLOSURE):
        gap_grad, normal_grad, drift_grad, past_grad, coefficients_grad = _contact_terms.vjp(
            together(
                gap, normal, drift, _past(tree, index), tree.table("pair", source).coefficients
            ),
            terms_grad,
            step=_step_of(tree, source),
        )
        tree.table_grad("pair", source).add(coefficients=coefficients_grad)
    point_grad, first_grad, second_grad = _drift.vjp(
        _drifting(tree, point, first, second), drift_grad, nodes=_nodes_of(tree, first, second)
    )
    tree.add_obstacle_grad(0, first, first_grad)
    tree.add_obstacle_grad(0, second, second_grad)
    point_grad = point_grad + own.point_grad
    for at in range(index_of(own.entries)):
        entry = tree.entry(index, at)
        joint, node = (
            tree.work("coordinate", index_of(entry.coordinate)),
            tree.work("node", index_of(entry.node)),
        )
        history_grad, column_grad = _through_past(past_grad, entry.column, _history(tree, entry))
        column_grad = column_grad + own.impulse * joint.solution + u_grad * joint.velocity
        axis_grad, own_grad = velocity_of_point.vjp((node.axis, point), entry.sign * column_grad)
        node.add(axis_grad=axis_grad)
        point_grad = point_grad + own_grad
        grad = tree.joint_grad(index_of(entry.coordinate))
        grad.add(v=history_grad[0], change=history_grad[1])
        grad.add(older_change=history_grad[2], oldest_change=history_grad[3])
    _geometry_adjoint(tree, index, first, second, gap_grad, normal_grad, point_grad)


@law
def _through_past(past_grad: Matrix, column: Vector, history: Vector) -> tuple[Vector, Vector]:
    return past_grad @ column, history @ past_grad


@ti.func
def record_force(tree: Ref, index: Index):
    """Adds a solved constraint to the sensors of its two sides, and to the contact forces."""
    own = tree.constraint(index)
    first, second = _obstacles_of(tree, index)
    for side in range(2):
        piece, sign = second if side else first, 1.0 - 2 * side
        sensor = index_of(tree.table("piece", piece).sensor)
        if sensor != NO_NODE:
            arm = own.point - tree.work("piece", piece).pivot
            force, torque = wrench_of(arm, own.impulse * (sign / tree.h))
            tree.sensor("loads", sensor).add(force=force, torque=torque)
    if own.kind != int(ConstraintKind.CLOSURE):
        part = tree.row("contact_totals", tree.soft_parts + index_of(own.source))
        part.add(force=own.impulse * (-tree.step_weights[tree.step] / tree.h))


@ti.func
def record_force_adjoint(tree: Ref, index: Index):
    own = tree.constraint(index)
    first, second = _obstacles_of(tree, index)
    for side in range(2):
        piece, scale = second if side else first, (1.0 - 2 * side) / tree.h
        sensor = index_of(tree.table("piece", piece).sensor)
        if sensor != NO_NODE:
            arm, grads = (
                own.point - tree.work("piece", piece).pivot,
                tree.sensor("load_grads", sensor),
            )
            arm_grad, force_grad = wrench_of.vjp(
                (arm, own.impulse * scale), grads.force, grads.torque
            )
            own.add(impulse_grad=force_grad * scale, point_grad=arm_grad)
            tree.work("piece", piece).add(pivot_grad=-arm_grad)
    if own.kind != int(ConstraintKind.CLOSURE):
        part = tree.row("contact_grads", tree.soft_parts + index_of(own.source))
        own.add(impulse_grad=part.force * (-tree.step_weights[tree.step] / tree.h))
