"""The broad phase of implicit steps: a bounding volume hierarchy (BVH) over edges or faces.

It is a complete binary tree, laid out as a heap. The order of its leaves comes from the rest shape,
and each search only refits the boxes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref
from taichi_sim.backend.records import Record, Row
from taichi_sim.backend.runtime import PRECISIONS, Runtime
from taichi_sim.contact.kernels.ccd import distance_within, max_relative_displacement
from taichi_sim.geometry.solids import FAR
from taichi_sim.kernels.rules import ONE, VECTOR

NEIGHBOURS = 0.7
"""Two primitives of one body repel only within this fraction of their distance at rest."""
NEAR = 1.25
"""A pair is near within this many times the distance at which it touches."""
SWEPT = Record(
    **dict.fromkeys(("middle", "sweep", "rest"), VECTOR),
    **dict.fromkeys(("radius", "room", "group", "collides", "is_sheet"), ONE),
)
"""A vertex in a search. All vertices may move from their `middle` by one factor, from -1 to 1,
times their `sweep`, and then each by its `room` [m]."""


class SweptTree:
    def __init__(self, runtime: Runtime, primitives: np.ndarray, rest: np.ndarray) -> None:
        """`primitives` are the vertices of edges or of faces, and `rest` their positions [m]."""
        self._runtime, self._are_edges = runtime, primitives.shape[1] == 2
        self._leaves = 1 << max(len(primitives) - 1, 0).bit_length()
        self.primitives = primitives[_median_order(rest[primitives].mean(axis=1), self._leaves)]
        self._targets = np.ascontiguousarray(self.primitives[:, [0, 1, -1]], np.int32)
        self._room = 1024

    def pairs(self, queries: np.ndarray, swept: np.ndarray) -> np.ndarray:
        """Returns the pairs that may come near: query, primitive, and a cap on their distance [m].

        `queries` are vertices, (queries, 1), or for a tree of edges its `primitives` and then any
        other edges. `swept` has a row for each vertex.
        """
        if not (len(queries) and len(self.primitives)):
            return np.zeros((0, 3))
        given = {"swept": swept, "boxes": self._boxes(swept), "targets": self._targets}
        given["queries"] = np.ascontiguousarray(queries[:, [0, -1]], np.int32)
        counts = {"count": len(queries), "leaves": self._leaves, "are_edges": self._are_edges}
        while True:
            found, total = np.empty((self._room, 3), swept.dtype), np.zeros(1, swept.dtype)
            given |= {"found": found, "total": total}
            _search_kernel(self._runtime.precision)(given | counts | {"capacity": self._room})
            if total[0] <= self._room:
                return found[: int(total[0])]
            self._room = 2 * int(total[0])

    def _boxes(self, swept: np.ndarray) -> np.ndarray:
        """Returns each node's lowest corner and minus its highest, so that a minimum joins two."""
        middle, sweep, radius, room = (
            SWEPT.field(swept, name) for name in ("middle", "sweep", "radius", "room")
        )
        half = np.abs(sweep) + (NEAR * radius + room)[:, None]
        own, leaves = np.hstack([middle - half, -middle - half]), self._leaves
        boxes = np.full((2 * leaves, 6), FAR, swept.dtype)
        boxes[leaves : leaves + len(self.primitives)] = own[self.primitives.T].min(axis=0)
        while leaves := leaves // 2:
            below = boxes[2 * leaves : 4 * leaves]
            np.minimum(below[::2], below[1::2], out=boxes[leaves : 2 * leaves])
        return boxes


def _median_order(centers: np.ndarray, leaves: int) -> np.ndarray:
    """Returns an order in which each node's leaves are split across their widest extent."""
    padded = np.pad(centers, ((0, leaves - len(centers)), (0, 0)), constant_values=np.nan)
    order = np.arange(leaves)
    for level in range(leaves.bit_length() - 1):
        own = padded[groups := order.reshape(1 << level, -1)]
        extents = np.nan_to_num(np.fmax.reduce(own, axis=1) - np.fmin.reduce(own, axis=1))
        along = own[np.arange(len(own)), :, extents.argmax(axis=1)]
        order = np.take_along_axis(groups, along.argsort(axis=1, kind="stable"), axis=1).ravel()
    return order[: len(centers)]


@cache
def _search_kernel(precision: str) -> Callable:
    real = PRECISIONS[precision]
    types = {"swept": array_of(real, SWEPT), "boxes": array_of(real, 6), "found": array_of(real, 3)}
    types |= {"queries": array_of(ti.i32, 2), "targets": array_of(ti.i32, 3)}
    # The count is a real, because lavapipe 22 cuts short any loop with an integer atomic in it.
    types |= {"total": array_of(real)} | integers("count", "leaves", "are_edges", "capacity")
    return make_kernel("search", types, Arguments, _search, real=real)


@ti.func
def _search(given: Ref):
    for query in range(given.count):
        ends = given.queries[query]
        low, high = ti.Vector([FAR] * 3), ti.Vector([-FAR] * 3)
        for end in ti.static(range(2)):
            own = _vertex(given, ends[end])
            half = abs(own.sweep) + NEAR * own.radius + own.room
            low, high = ti.min(low, own.middle - half), ti.max(high, own.middle + half)
        node = 1
        while node:
            box = given.boxes[node]
            meets = (box[:3] <= high).all() and (low <= -box[3:]).all()
            if meets and node < given.leaves:
                node *= 2
            else:
                if meets:
                    if given.are_edges and node - given.leaves >= query:
                        break  # Of two edges, the later one finds the pair.
                    _consider(given, query, node - given.leaves)
                while node & 1:
                    node >>= 1
                node += 1 if node else 0


@ti.func
def _consider(given: Ref, query: Index, target: Index):
    a, b = given.queries[query], given.targets[target]
    members = ti.Vector([a[0], b[0], b[1], b[2]])
    if given.are_edges:
        members = ti.Vector([a[0], a[1], b[0], b[1]])
    first, last = _vertex(given, a[0]), _vertex(given, b[0])
    same_body = first.group == last.group
    apart = not same_body or (first.collides > 0 and (b != a[0]).all() and (b != a[1]).all())
    # A sphere's centre meets cloth as a vertex, and must not meet it again as an edge.
    twice = given.are_edges and a[0] == a[1] and last.is_sheet > 0
    if apart and not twice:
        reach, cap = first.radius + last.radius, FAR
        X = ti.Matrix.rows([_vertex(given, members[i]).middle for i in ti.static(range(4))])
        sweeps = ti.Matrix.rows([_vertex(given, members[i]).sweep for i in ti.static(range(4))])
        # The regulariser of two edges overstates their distance by at most a sixth of the reach.
        distance = distance_within(X, reach, given.are_edges) - reach / 6
        distance -= max_relative_displacement(sweeps, given.are_edges)
        distance -= 2 * ti.max(*[_vertex(given, members[i]).room for i in ti.static(range(4))])
        if distance < NEAR * reach:
            if same_body:
                rest = ti.Matrix.rows(
                    [_vertex(given, members[i]).rest for i in ti.static(range(4))]
                )
                cap = NEIGHBOURS * distance_within(rest, 1e-6, given.are_edges)
            if distance < NEAR * cap:
                slot = ti.cast(ti.atomic_add(given.total[0], 1.0), ti.i32)
                if slot < given.capacity:
                    given.found[slot] = ti.Vector([query, target, cap], float)


def _vertex(given: Any, index: Any) -> Row:
    return Row(SWEPT, given.swept, index)
