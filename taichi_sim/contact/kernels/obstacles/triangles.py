"""A point's exact distance to a mesh: the search for the nearest triangle, and its laws."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Arguments, Index, Ref, assemble, element, named
from taichi_sim.backend.law import law
from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.contact.kernels.obstacles.triangle_tables import BOX, HEADER, SIMPLEX, TRIANGLE
from taichi_sim.formulas.symbolic import Scalar, Vector, cross, maximum, minimum, select, sqrt
from taichi_sim.geometry.solids import FAR
from taichi_sim.kernels.launch import NONE

ON_SURFACE = 1e-18
"""A squared distance [m²] below which a point takes the pseudonormal, as it has no direction."""


def has_triangles(launch: Any, index: Any) -> Any:
    """Returns whether a sampled obstacle has tables of triangles."""
    return _header(launch, index).leaves > 0


@ti.func
def distance_to_triangles(launch: Ref, index: Index, obstacle: Ref, x: Ref, sampled: Ref):
    """Returns the signed distance [m], or a lower bound of it beyond the tables' `reach`.

    `sampled` is the field's distance, which spares most points the search.
    """
    header = _header(launch, index)
    at_least = sampled - header.slack
    distance = ti.max(at_least, header.reach)
    if at_least < header.reach:
        # A point that may be inside needs its nearest triangle however far that is.
        limit = FAR if at_least <= 0 and header.is_closed > 0 else header.reach
        point, simplex = _nearest(launch, index, _to_local(x, obstacle), limit)
        if simplex != NONE:
            distance, _ = triangle_surface(x, obstacle, **_around(launch, index, point, simplex))
    return distance


def nearest_simplex(launch: Any, index: Any, obstacle: Any, x: Any) -> dict[str, Any]:
    """Returns the constants of `triangle_surface` at `x`."""
    point, simplex = _nearest(launch, index, _to_local(x, obstacle), FAR)
    return _around(launch, index, point, named(ti.max(simplex, 0)))


@law
def triangle_surface(
    x: Vector, obstacle: Vector, *, point: Vector, simplex: Vector, is_closed: Scalar
) -> tuple[Scalar, Vector]:
    """Returns the distance [m] and the normal, given the nearest `point` and its `SIMPLEX`.

    The distance is to a plane, a line or a point that is fixed in the obstacle. So the derivatives
    are exact although `point` is a constant.
    """
    own = SIMPLEX.unpack(simplex)
    arm = _to_local.formula(x, obstacle) - point
    gap = arm - (arm @ own.tangent) * own.tangent
    side = select(arm @ own.normal < 0, -1.0, 1.0)
    is_flat = select(gap @ gap < ON_SURFACE, 1.0, own.is_flat) > 0
    inverse = 1 / sqrt(select(is_flat, 1.0, gap @ gap))
    away = [select(is_flat, side * n, inverse * g) for n, g in zip(own.normal, gap, strict=True)]
    normal = np.array(away) * select(is_closed > 0, side, 1.0)
    return normal @ arm, normal @ obstacle_record(3).unpack(obstacle).axes


@ti.func
def _nearest(launch: Ref, index: Index, local: Ref, limit: Ref):
    """Returns the mesh's nearest point within `limit` [m] and its simplex, or else `NONE`.

    The search takes the nearer child first. It needs no stack: bit k of `pending` says that the
    sibling of the node k levels up is still to be visited.
    """
    header = _header(launch, index)
    boxes, triangles, _ = _starts(launch, index)
    leaves, per_leaf = ti.cast(header.leaves, ti.i32), ti.cast(header.per_leaf, ti.i32)
    least = ti.cast(limit, float) ** 2
    nearest, simplex = ti.Vector.zero(float, 3), NONE
    node, pending = 1, 0
    while node > 0:
        is_open = _to_box(local, _row(launch, BOX, boxes, node)) < least
        if is_open and node < leaves:
            left = _to_box(local, _row(launch, BOX, boxes, 2 * node))
            right = _to_box(local, _row(launch, BOX, boxes, 2 * node + 1))
            node = 2 * node + (1 if right < left else 0)
            pending = 2 * pending + (1 if ti.max(left, right) < least else 0)
        else:
            first = (node - leaves) * per_leaf
            for slot in range(per_leaf if is_open else 0):
                point, own = _on_triangle(local, _row(launch, TRIANGLE, triangles, first + slot))
                if (local - point).norm_sqr() < least:
                    least = (local - point).norm_sqr()
                    nearest, simplex = point, ti.cast(own, ti.i32)
            while node > 1 and (pending & 1) == 0:
                node, pending = node >> 1, pending >> 1
            node, pending = node ^ 1, pending ^ 1
    return nearest, simplex


@law
def _to_local(x: Vector, obstacle: Vector) -> Vector:
    own = obstacle_record(3).unpack(obstacle)
    return own.axes @ (x - own.center)


@law
def _to_box(local: Vector, row: Vector) -> Scalar:
    """Returns the squared distance [m²] to a `BOX`."""
    box = BOX.unpack(row)
    beyond = zip(box.low - local, local - box.high, strict=True)
    gap = np.array([maximum(maximum(below, above), 0.0) for below, above in beyond])
    return gap @ gap


@law
def _on_triangle(local: Vector, row: Vector) -> tuple[Vector, Scalar]:
    """Returns the nearest point of a `TRIANGLE`, and the simplex that it lies within."""
    own = TRIANGLE.unpack(row)
    found, margins = [], []
    for a, b in ((0, 1), (1, 2), (2, 0)):
        side, arm = own.corners[b] - own.corners[a], local - own.corners[a]
        t = minimum(maximum((arm @ side) / maximum(side @ side, ON_SURFACE), 0.0), 1.0)
        within = select(t < 1, own.simplices[1 + a], own.simplices[4 + b])
        gap = arm - t * side
        found.append((gap @ gap, *gap, select(t > 0, within, own.simplices[4 + a])))
        # Barycentric coordinates would lose their digits on a long thin triangle.
        margins.append(cross(side, arm) @ own.normal)
    best = found[0]
    for other in found[1:]:
        best = tuple(select(other[0] < best[0], *pair) for pair in zip(other, best, strict=True))
    is_over = minimum(minimum(margins[0], margins[1]), margins[2]) > 0
    on_face = (*(own.normal * ((local - own.corners[0]) @ own.normal)), own.simplices[0])
    *gap, simplex = (select(is_over, *pair) for pair in zip(on_face, best[1:], strict=True))
    return local - np.array(gap), simplex


def _around(launch: Any, index: Any, point: Any, simplex: Any) -> dict[str, Any]:
    row = _row(launch, SIMPLEX, _starts(launch, index)[2], simplex)
    return {"point": point, "simplex": row, "is_closed": _header(launch, index).is_closed}


def _header_start(launch: Any, index: Any) -> Any:
    role = launch.row("roles", index)
    shape = named(role.shape)
    return named(role.samples + element(shape, 0) * element(shape, 1) * element(shape, 2))


def _header(launch: Any, index: Any) -> Any:
    numbers = _numbers(launch, HEADER, _header_start(launch, index))
    return Arguments(**vars(HEADER.unpack(numbers)))


def _starts(launch: Any, index: Any) -> tuple[Any, Any, Any]:
    """Returns where the boxes, the triangles and the simplices start in `distances`."""
    header = _header(launch, index)
    leaves, per_leaf = (named(ti.cast(each, ti.i32)) for each in (header.leaves, header.per_leaf))
    boxes = named(_header_start(launch, index) + HEADER.size)
    triangles = named(boxes + 2 * leaves * BOX.size)
    return boxes, triangles, named(triangles + leaves * per_leaf * TRIANGLE.size)


def _row(launch: Any, record: Record, start: Any, index: Any) -> Any:
    return assemble(_numbers(launch, record, named(start + index * record.size)))


def _numbers(launch: Any, record: Record, start: Any) -> np.ndarray:
    numbers = np.empty(record.size, dtype=object)
    for offset in range(record.size):
        numbers[offset] = element(launch.distances, start + offset)
    return numbers
