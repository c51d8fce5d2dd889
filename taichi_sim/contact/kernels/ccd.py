"""Continuous collision detection (CCD) by conservative advancement.

A gap cannot close faster than its sides move. Along a move from t = 0 to 1, a vertex lies within
t² `bulge` of x + t `move`: one that a carrier turns goes along an arc.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref
from taichi_sim.backend.law import as_formula, emit, law
from taichi_sim.backend.records import Record, Row
from taichi_sim.backend.runtime import PRECISIONS
from taichi_sim.contact.kernels.barrier import closest_points, field_distance, pair_distance
from taichi_sim.contact.kernels.carriers import OBSTACLE
from taichi_sim.contact.kernels.obstacles.laws import exact_surface
from taichi_sim.contact.surface import CLOSEST
from taichi_sim.formulas.symbolic import Matrix, Scalar
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, operations_with

MAX_ADVANCES = 200
"""The most advancements of one pair. It then stops where it is, which is safe."""
STEEPEST = 1.8
"""A bound on the slope of sampled distances."""
PATH = Record(x=VECTOR, move=VECTOR, bulge=ONE)
"""A vertex's position and its motion [m]."""
MOVING = Record(
    obstacle=(OBSTACLE.size,),
    **dict.fromkeys(("pivot", "move", "spin", "shape"), VECTOR),
    rotation=MATRIX,
    start=ONE,
)
"""An obstacle at rest, its carrier's pose and motion, and where its field lies in the table."""


@ti.func
def max_relative_displacement(moves: Ref, are_edges: Index):
    """Returns the most that a pair's distance can change when its vertices make `moves` [m]."""
    last = ti.max((moves[0, :] - moves[2, :]).norm_sqr(), (moves[0, :] - moves[3, :]).norm_sqr())
    second = (moves[1, :] - moves[0, :]).norm_sqr()
    if are_edges:
        second = ti.max(
            (moves[1, :] - moves[2, :]).norm_sqr(), (moves[1, :] - moves[3, :]).norm_sqr()
        )
    return ti.sqrt(ti.max(last, second))


@law
def _to_face(X: Matrix, width: Scalar) -> Scalar:
    return pair_distance(X, closest_points(X, width, False), width, False)


@law
def _to_edge(X: Matrix, width: Scalar) -> Scalar:
    return pair_distance(X, closest_points(X, width, True), width, True)


@ti.func
def distance_within(X: Ref, width: Ref, are_edges: Index):
    """Returns the distance between the two sides of a pair [m]."""
    distance = 0.0
    if are_edges:  # noqa: SIM108 (a kernel's conditional expression computes both sides)
        distance = _to_edge(X, width)
    else:
        distance = _to_face(X, width)
    return distance


@cache
def clearance_kernel(precision: str, to_obstacles: bool) -> Callable:
    """Returns a kernel that finds each pair's clearance, as a fraction of its barrier's width, and
    the fraction of the motion that leaves it at least `keep` of that clearance.

    `sizes` has each pair's solid core and its barrier's width beyond that [m]. `members` has its
    four vertices and whether they are two edges, or else its vertex and its obstacle.
    """
    real = PRECISIONS[precision]
    types = {"members": array_of(ti.i32, 5), "count": ti.i32, "keep": real}
    types |= dict.fromkeys(("sizes", "results"), array_of(real, 2)) | {
        "paths": array_of(real, PATH)
    }
    if to_obstacles:
        types |= {"obstacles": array_of(real, MOVING), "table": array_of(real)}
    body = _clear_obstacles if to_obstacles else _clear_pairs
    return make_kernel("clearances", types, Arguments, body, real=real)


@ti.func
def _advanced(reached: Ref, room: Ref, speed: Ref, bulge: Ref):
    """Returns how far along the motion a gap may have closed by `room` [m], from `reached`."""
    closing = speed + 2 * reached * bulge
    stride = 2 * room / (closing + ti.sqrt(closing * closing + 4 * bulge * room) + 1e-20)
    return ti.min(reached + stride, 1.0)


@ti.func
def _clear_pairs(given: Ref):
    for pair in range(given.count):
        members = given.members[pair]
        core, width = given.sizes[pair][0], given.sizes[pair][1]
        X = ti.Matrix.rows([_path(given, members[i]).x for i in ti.static(range(4))])
        moves = ti.Matrix.rows([_path(given, members[i]).move for i in ti.static(range(4))])
        bulge = ti.max(*[_path(given, members[i]).bulge for i in ti.static(range(4))])
        speed, span = max_relative_displacement(moves, members[4]), (1 - CLOSEST) * width
        first, least, reached = 0.0, 0.0, 0.0
        for advance in range(MAX_ADVANCES):
            gap = distance_within(X + reached * moves, width, members[4])
            gap -= core + CLOSEST * width + reached * reached * bulge
            if advance == 0:
                first, least = gap, given.keep * ti.min(gap, span)
            if gap <= 1.2 * least:
                break
            reached = _advanced(reached, gap - least, speed, bulge)
            if reached == 1:
                break
        given.results[pair] = ti.Vector([first / span, reached])


@ti.func
def _clear_obstacles(given: Ref):
    """It works in the obstacle's frame at rest. A primitive is convex, so only the motion along its
    normal counts, and a point that slides on it is not held up."""
    for pair in range(given.count):
        path, own = _path(given, given.members[pair][0]), _moving(given, given.members[pair][1])
        core, width = given.sizes[pair][0], given.sizes[pair][1]
        arm, drift, turning = path.x - own.pivot, path.move - own.move, own.spin.norm()
        x, move = arm @ own.rotation, (drift - own.spin.cross(arm)) @ own.rotation
        bulge = path.bulge + turning * (turning * arm.norm() + 1.5 * drift.norm())
        bulge *= STEEPEST if own.start >= 0 else 1.0
        first, least, reached, span = 0.0, 0.0, 0.0, (1 - CLOSEST) * width
        for advance in range(MAX_ADVANCES):
            gap, normal = exact_surface(x + reached * move, own.obstacle)
            speed = ti.max(-normal.dot(move), 0.0)
            if own.start >= 0:
                gap, speed = _in_field(given, own, x + reached * move), STEEPEST * move.norm()
            gap -= core + CLOSEST * width + reached * reached * bulge
            if advance == 0:
                first, least = gap, given.keep * ti.min(gap, span)
            if gap <= 1.2 * least:
                break
            reached = _advanced(reached, gap - least, speed, bulge)
            if reached == 1:
                break
        given.results[pair] = ti.Vector([first / span, reached])


def _path(given: Any, vertex: Any) -> Row:
    return Row(PATH, given.paths, vertex)


def _moving(given: Any, obstacle: Any) -> Row:
    return Row(MOVING, given.obstacles, obstacle)


def _in_field(given: Any, own: Row, x: Any) -> Any:
    distance = field_distance(*map(as_formula, (x, own.obstacle, own.start, own.shape)))
    return emit([np.array(distance)], None, operations_with(given.table))[0].item()
