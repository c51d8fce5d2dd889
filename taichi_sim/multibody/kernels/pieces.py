"""Where the rigid pieces are when a step's forces act, and where two of them may touch."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, entries
from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.obstacles import placing
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.formulas.rotations import turned_axes
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, cross, maximum, select, sqrt
from taichi_sim.kernels.launch import exceeds
from taichi_sim.multibody.kernels.layout import index_of
from taichi_sim.multibody.kernels.recursion import spread_twists
from taichi_sim.multibody.tree import LIMITLESS

MOVING = obstacle_record(3, moving=True)
UNBOUNDED = 1e6
"""A longer half side [m] belongs to a half-space or to an extruded 2D piece."""
CONE = 0.05
"""How far the normal of two edges may point out of their faces' normals. Faces that lie flat on
each other need that leeway."""
ENDS = 0.98
"""The part of an edge on which it meets another. Its corners have contact samples."""


@law
def _advanced(
    placed: Vector, mount: Vector, *, lead: Scalar, node: Scalar
) -> tuple[Vector, Vector]:
    """Returns an obstacle's row after `lead` [s] at its velocity, and the pivot of its sensor."""
    own = MOVING.unpack(placed)
    angle, pivot = own.spin * lead, own.pivot + own.velocity * lead
    R = turned_axes(angle * (1 + (angle @ angle) * (1 / 12)), np.eye(3))
    fields = vars(own) | {"center": pivot + R @ (own.center - own.pivot), "pivot": pivot}
    fields["axes"] = own.axes @ R.T
    row = np.concatenate([np.ravel(each) for each in fields.values()])
    return row, np.array([select(node < 0, *both) for both in zip(pivot, mount, strict=True)])


def _bounded(half: Vector) -> Vector:
    return np.array([select(each > UNBOUNDED, 0.0, each) for each in half])


@law
def _moved(row: Vector, before: Vector) -> tuple[Scalar, Scalar]:
    """Returns the radius of a piece's samples, and a bound on how far any point of it went [m].
    That is `LIMITLESS` if its shape has changed, as it may from one world to the next."""
    now, then = MOVING.unpack(row), MOVING.unpack(before)
    half, shift, turn = _bounded(now.half), now.center - then.center, (now.axes - then.axes).ravel()
    radius = sqrt(half @ half) + now.rounding
    lever = select(now.half[1] > UNBOUNDED, UNBOUNDED, radius)
    growth = np.append(now.half - then.half, [now.rounding - then.rounding, now.kind - then.kind])
    moved = sqrt(shift @ shift) + sqrt(turn @ turn) * lever
    return radius, select(growth @ growth > 0, LIMITLESS, moved)


@law
def relative_pose(first: Vector, second: Vector) -> Matrix:
    """Returns the first piece's centre and its three half sides [m], in the second's axes."""
    a, b = MOVING.unpack(first), MOVING.unpack(second)
    return np.vstack([a.center - b.center, _bounded(a.half)[:, None] * a.axes]) @ b.axes.T


@law
def shift_between(pose: Matrix, before: Matrix) -> Scalar:
    """Returns a bound on how far any contact sample went between two `relative_pose`s [m]."""
    return sum(sqrt(each @ each) for each in pose - before)


def _advancing(tree: Any, index: Any) -> tuple[tuple, dict[str, Any]]:
    own = tree.table("piece", index)
    return (tree.plain.obstacle(index), own.mount), {"lead": tree.lead * tree.h, "node": own.node}


def _advance(tree: Any, index: Any) -> Any:
    arguments, constants = _advancing(tree, index)
    return _advanced(*arguments, **constants)


def _advance_adjoint(tree: Any, index: Any) -> Any:
    (arguments, constants), own = _advancing(tree, index), tree.work("piece", index)
    return _advanced.vjp(arguments, own.take("row_grad"), own.take("pivot_grad"), **constants)


@ti.func
def place_pieces(tree: Ref):
    """Sets each piece's row, and adds to its `travel` from wherever it was last placed."""
    for index in range(tree.obstacle_count):
        if ti.static(tree.variant.is_alone and not tree.is_forward):
            placing.place_obstacle(tree.plain, tree.step, index)
        own = tree.work("piece", index)
        row, pivot = _advance(tree, index)
        radius, moved = _moved(row, own.row)
        # A world that has diverged must not leave a NaN to the next one in its place.
        travel = LIMITLESS if exceeds(moved, UNBOUNDED) else own.travel + moved
        own.write(row=row, pivot=pivot, radius=radius, travel=travel)


@ti.func
def place_pieces_adjoint(tree: Ref):
    for index in range(tree.obstacle_count):
        row_grad, mount_grad = _advance_adjoint(tree, index)
        tree.plain.add_obstacle_grad(0, index, row_grad)
        tree.table_grad("piece", index).add(mount=mount_grad)
        if ti.static(tree.variant.is_alone):
            placing.place_obstacle_adjoint(tree.plain, tree.step, index)


def field_of(tree: Any, piece: Any, name: str) -> Any:
    """Returns one field of a piece's row, and loads no other."""
    return assemble(tree.work("piece", piece).places("row")[MOVING.offsets_of(name), ...])


@ti.func
def top_speed(tree: Ref):
    """Returns a bound on the speed of any piece's surface [m/s], at the coordinates' `velocity`."""
    spread_twists(tree)
    fastest = 0.0
    for index in range(tree.obstacle_count if tree.pair_count else 0):
        node, spin = index_of(tree.table("piece", index).node), field_of(tree, index, "spin")
        if node >= 0:
            spin = tree.work("node", node).twist[:3]
        velocity = velocity_at(tree, index, field_of(tree, index, "center"))
        fastest = ti.max(fastest, velocity.norm() + spin.norm() * tree.work("piece", index).radius)
    return fastest


@ti.func
def velocity_at(tree: Ref, piece: Index, x: Ref):
    """Returns the velocity of a piece's point, by the twists that `top_speed` has spread."""
    node, velocity = index_of(tree.table("piece", piece).node), ti.Vector.zero(float, 3)
    if node >= 0:
        twist = tree.work("node", node).twist
        velocity = twist[3:] + twist[:3].cross(x)
    else:
        arm = x - field_of(tree, piece, "pivot")
        velocity = field_of(tree, piece, "velocity") + field_of(tree, piece, "spin").cross(arm)
    return velocity


@law
def edges_meeting(
    first: Vector, second: Vector, *, along: Any, corners: Any, side: Scalar
) -> tuple[Scalar, Vector, Vector, Scalar]:
    """Returns the gap [m], the normal and the point between an edge of each of two boxes, and how
    near that is to an end, from 0 to 1. A capsule's axis is such an edge.

    Each edge runs `along` one of its box's axes, through the point with the signs `corners`.
    """
    boxes = MOVING.unpack(first), MOVING.unpack(second)
    a, b = (axis @ box.axes for axis, box in zip(along, boxes, strict=True))
    p, q = (box.center + (at * box.half) @ box.axes for at, box in zip(corners, boxes, strict=True))
    across = cross(a, b)
    squared = across @ across
    normal = across * (side / sqrt(squared))
    s, t = (cross(q - p, each) @ across / squared for each in (b, a))
    gap = normal @ (p - q) - boxes[0].rounding - boxes[1].rounding
    parts = (at / (axis @ box.half) for at, axis, box in zip((s, t), along, boxes, strict=True))
    outmost = sqrt(maximum(*(each * each for each in parts)) + 1e-30)
    return gap, normal, q + b * t + normal * (boxes[1].rounding + 0.5 * gap), outmost


def edges_of(detail: Any) -> dict[str, Any]:
    """Decodes the constants of `edges_meeting`: two axes, two of four edges each, and the side."""
    axes, edges = (detail // 32 // 3, detail // 32 % 3), (detail // 8 % 4, detail // 2 % 4)
    along = [[ti.select(axis == at, 1.0, 0.0) for at in range(3)] for axis in axes]
    corners = [
        [
            ti.select(
                axis == at, 0.0, 1.0 - 2.0 * ti.select((axis + 1) % 3 == at, edge % 2, edge // 2)
            )
            for at in range(3)
        ]
        for axis, edge in zip(axes, edges, strict=True)
    ]
    rows = (assemble(np.array(each, object)) for each in (along, corners))
    return dict(zip(("along", "corners"), rows, strict=True), side=1.0 - 2.0 * (detail % 2))


@ti.func
def faces_towards(tree: Ref, piece: Index, axis: Index, edge: Index, direction: Ref):
    """Returns whether one of a box's four edges along `axis` is outermost in `direction`."""
    axes, half = field_of(tree, piece, "axes"), field_of(tree, piece, "half")
    is_outermost = True
    for at in ti.static(range(3)):
        is_flipped = edge % 2 if (axis + 1) % 3 == at else edge // 2
        lean = (1 - 2 * is_flipped) * axes[at, :].dot(direction)
        if at != axis and (lean < -CONE if half[at] > 0 else is_flipped == 1):
            is_outermost = False
    return is_outermost


def axis_of(tree: Any, piece: Any, axis: Any) -> tuple[Any, Any]:
    """Returns one of a piece's axes, and its half side along that [m]."""
    picks = [ti.select(axis == at, 1.0, 0.0) for at in range(3)]
    axes, half = (entries(field_of(tree, piece, name)) for name in ("axes", "half"))
    chosen = [
        sum(pick * each for pick, each in zip(picks, row, strict=True)) for row in (*axes.T, half)
    ]
    return assemble(np.array(chosen[:3], object)), chosen[3]


def meet_edges(tree: Any, first: Any, second: Any, detail: Any) -> Any:
    rows = tree.obstacle(first), tree.obstacle(second)
    return edges_meeting(*rows, **edges_of(detail))


def meet_edges_adjoint(tree: Any, first: Any, second: Any, detail: Any, *grads: Any) -> Any:
    rows = tree.obstacle(first), tree.obstacle(second)
    return edges_meeting.vjp(rows, *grads, 0.0, **edges_of(detail))
