"""Which contact samples make a constraint. A constraint is a whole half-space, and a sample only a
point, so one that is taken wrongly acts as a wall or a bump."""

import math

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.obstacles.surfaces import distance_to, surface
from taichi_sim.formulas.symbolic import Scalar, Vector, sqrt
from taichi_sim.geometry.contact_samples import RIM
from taichi_sim.multibody.kernels import pieces
from taichi_sim.multibody.kernels.layout import index_of

GRAZE = 8
"""A path that gets no deeper into a piece than this many times the smoothing passes by it."""
MARCHES = 5
"""The most Newton steps along a path."""
FLAT = 0.995
"""From this cosine between its axis and the normal on, a cylinder stands on its whole rim."""
PITCH = 2 * math.pi / RIM


@ti.func
def passes_by(tree: Ref, pair: Ref, x: Ref, gap: Ref, normal: Ref):
    """Returns whether a sample would enter the half-space of its `normal`, but not the other piece:
    in this step's motion, or straight ahead. That happens at the seam between two tiles."""
    first, second = index_of(pair.first), index_of(pair.second)
    depth, is_missed = ti.min(GRAZE * tree.smoothing + pair.roughness, 0.2 * pair.depth), False
    motion = tree.h * (pieces.velocity_at(tree, first, x) - pieces.velocity_at(tree, second, x))
    # A slow sample is followed further, until it would be deep enough to tell.
    motion = motion * (1 + 30 * depth / (motion.norm() + 0.01 * tree.smoothing))
    for ray in range(2):
        path = -normal * (gap + 5 * depth) if ray else motion
        left, slope, along = gap + depth, -normal.dot(path), 0.0
        is_open = slope > left > depth / 2 and (ray == 0 or gap < 5 * depth) and not is_missed
        marches, radius = 0, distance_to(tree, second, x) - gap if is_open else 0.0
        while is_open:
            along += left / slope
            distance, ahead = surface(tree, second, x + along * path)
            left, slope, marches = distance - radius + depth, -ahead.dot(path), marches + 1
            is_missed = left > depth / 2 and slope * (1 - along) < left
            is_open = left > depth / 2 and not is_missed and marches < MARCHES
    return is_missed


@ti.func
def place_on_rim(tree: Ref, first: Index, second: Index, x: Ref, normal: Ref):
    """Returns -1 if a sample of a cylinder's rim has a nearer neighbour, 1 if the rim's lowest
    point lies beside it, and else 0."""
    axis, place = pieces.field_of(tree, first, "axes")[0, :], 0
    if abs(axis.dot(normal)) < FLAT:
        arm = x - pieces.field_of(tree, first, "center")
        arm, gaps = arm - axis * axis.dot(arm), ti.Vector.zero(float, 3)
        for at in range(3):
            turn = (at - 1) * PITCH
            moved = arm * (ti.cos(turn) - 1) + axis.cross(arm) * ti.sin(turn)
            gap = distance_to(tree, second, x + moved)
            gaps = ti.Vector([gaps[1], gaps[2], gap])
        across = (normal - axis * axis.dot(normal)).normalized()
        place = 1 if -across.dot(arm.normalized()) > ti.cos(PITCH) else 0
        if gaps[0] <= gaps[1] or gaps[2] < gaps[1]:
            place = -1
    return place


@law
def lowest_on_rim(
    row: Vector, x: Vector, distance: Scalar, normal: Vector
) -> tuple[Vector, Scalar]:
    """Returns the lowest point along `normal` of the rim through x, and its distance [m]."""
    own = pieces.MOVING.unpack(row)
    axis = own.axes[0]
    across = normal - axis * (axis @ normal)
    lowest = own.center + axis * (axis @ (x - own.center))
    lowest = lowest - across * (own.half[1] / sqrt(across @ across))
    return lowest, distance + normal @ (lowest - x)
