"""Contact as a potential: a barrier, its damping, and friction under the load at a step's start.

This follows incremental potential contact (Li et al. 2020). The barrier sets in as the explicit
penalty does, so that `contact.stiffness` and `contact.smoothing` mean the same in both.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels import sticking
from taichi_sim.contact.kernels.carriers import OBSTACLE
from taichi_sim.contact.kernels.obstacles import laws
from taichi_sim.contact.kernels.penalty import ramp, ramp_integral
from taichi_sim.contact.kernels.primitives import PARALLEL, TINY, edge_edge, vertex_face
from taichi_sim.contact.kernels.sides import Sides
from taichi_sim.contact.surface import CLOSEST
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    gradient,
    maximum,
    minimum,
    scale_gradient,
    select,
    sqrt,
    stop_gradient,
)
from taichi_sim.geometry.solids import FAR
from taichi_sim.kernels.potentials import PAST
from taichi_sim.kernels.rules import ONE, VECTOR, Rule, floor, look_up
from taichi_sim.kernels.terms import Potential, composed, term

REBOUND = 0.1
"""The speed [m/s] of approach that doubles the barrier's force, and of parting that removes it
(Hunt and Crossley 1975). So nothing rebounds much faster than this."""


class Spring(NamedTuple):
    """The normal law of one contact. Its sides touch at the distance `width` [m]."""

    width: Scalar
    stiffness: Scalar
    """[N/m]"""
    smoothing: Scalar

    def barrier(self, distance: Scalar) -> Scalar:
        steepening = (1 - CLOSEST) * self.width / (distance - CLOSEST * self.width)
        return self.stiffness * ramp_integral(self.width - distance, self.smoothing) * steepening

    def force(self, distance: Scalar) -> Scalar:
        """Returns the barrier's force [N]."""
        return -gradient(self.barrier(distance), distance)[()]

    def damped(self, distance: Scalar, before: Scalar, stroke: Scalar) -> Scalar:
        """Returns an energy whose force is about the barrier's, times 1 + u and never below 0.

        u is the approach since the distance was `before`, in units of `stroke` [m].
        """
        approach = before - distance
        parted = minimum(maximum(-approach, 0.0), stroke)
        parting = self.barrier(before + parted * (1 - 0.5 * parted / stroke))
        # In an approach the barrier must stay where it is, so the damping is a term of its own.
        depth, old = self.width - distance, self.width - before
        tiny, penalty = (
            self.stiffness * 1e-9 * self.width,
            self.stiffness * ramp(old, self.smoothing),
        )
        gained = _second_integral(depth, self.smoothing) - _second_integral(old, self.smoothing)
        work = (approach * ramp_integral(depth, self.smoothing) - gained) / stroke
        damping = work * self.stiffness * (self.force(before) + tiny) / (penalty + tiny)
        return select(approach < 0, parting, self.barrier(distance) + damping)


def _second_integral(depth: Scalar, width: Scalar) -> Scalar:
    """Returns the integral of `ramp_integral`."""
    t, beyond = minimum(maximum(depth / width, 0.0), 1.0), depth - 0.5 * width
    linear = beyond * (beyond * beyond * (1 / 6) + 0.025 * width * width)
    return select(depth > width, linear, width**3 * t**5 * (0.05 - t * (1 / 60)))


class Geometry(NamedTuple):
    """One contact at some positions."""

    distance: Scalar
    normal: Vector
    """The direction from the second side to the first."""
    weights: Vector
    """The weights of the sides' points: positive for the first side, negative for the second."""
    at: Vector
    """The point at which the carriers' motion is taken [m]."""
    approach: Scalar
    """How much the distance fell in the step before [m]. The motion along the normal would differ
    from that wherever a contact slides round a curve."""


def closest_points(X: Matrix, width: Scalar, are_edges: bool) -> Vector:
    """Returns the weights of the four vertices that give the vector between the closest points."""
    return edge_edge.formula(X, width, fading=0.0)[0] if are_edges else vertex_face.formula(X)


def pair_distance(X: Matrix, w: Vector, width: Scalar, are_edges: bool) -> Scalar:
    """Returns the distance that the weights `w` minimise, so its gradient can hold them fixed."""
    gap = w[1:] @ (X[1:] - X[0])
    pull = PARALLEL * width * width * ((w[1] - 0.5) ** 2 + (w[3] + 0.5) ** 2) if are_edges else 0.0
    return sqrt(gap @ gap + pull + TINY)


def field_distance(x: Vector, obstacle: Vector, start: Scalar, shape: Vector) -> Scalar:
    """Returns the distance in a sampled field, whose samples begin at `start` in the table."""
    place = laws.sample_place.formula(x, obstacle, shape=shape)
    nearest = np.array(
        [minimum(maximum(floor(a + 0.5), 1.0), b - 2) for a, b in zip(place, shape, strict=True)]
    )
    strides = np.array([shape[1] * shape[2], shape[2], 1.0])
    middle = start + nearest @ strides
    samples = [look_up(middle + strides @ np.array(by)) for by in product((-1, 0, 1), repeat=3)]
    field = {"shape": shape, "nearest": nearest, "samples": np.array(samples)}
    return laws.sampled_distance.formula(x, obstacle, **field)


def holders(sides: Sides) -> list[int]:
    """Returns which of the sides' points remember the friction: the soft ones, or the first."""
    is_soft = [not side.is_carried for side in sides for _ in range(side.points)]
    return np.flatnonzero(is_soft).tolist() or [0]


def _contact_term(sides: Sides, own: dict[str, Any], **reads: tuple) -> Callable:
    count = len(holders(sides))
    return term(
        sides.nodes,
        *PAST,
        **sides.reads,
        **reads,
        friction=ONE,
        slips=(count, 3),
        own=Record(**sides.own, **own, **sticking.LAGGED, sign=ONE),
        reports=Record(force=VECTOR, sums=(count, sticking.SUMS.size)),
    )


def _contact(
    it: Any, step: Any, sides: Sides, spring: Spring, distance: Callable, old: Geometry
) -> Potential:
    """Returns one contact's whole potential. `distance` maps the nodes to its distance [m]."""

    def moved(X: Matrix) -> Vector:
        """Returns how far the first side has moved past the second, where they met."""
        own = holders(sides)
        shift = old.weights[own] @ (sides.points(it, X) - sides.points(it, it.old))[own]
        total = shift * float(sides.soft_nodes > 0)
        # At the contact's middle position, a Cayley vector moves a point that sticks exactly.
        middle = old.at + shift * (-0.5 if sides.first.is_carried and sides.soft_nodes else 0.5)
        for sign, side, now, then in zip(
            (1, -1), sides, sides.poses(it, X), sides.split(it.old), strict=True
        ):
            if side.is_carried:
                arm = middle - (now.nodes[0] + then[0]) * 0.5
                total = total + (now.nodes[0] - then[0] + cross(now.turn, arm)) * sign
        return total

    def energy(now: Scalar) -> Scalar:
        return spring.damped(now, old.distance, select(step.dynamic > 0, REBOUND * step.dt, FAR))

    normal = composed(it.X, distance, energy, step.curvature)
    closing = old.approach * step.last_rate * step.dynamic
    load = spring.force(old.distance) * maximum(1 + closing * (1 / REBOUND), 0.0)
    weights, presliding = old.weights[holders(sides)], sticking.PRESLIDING * spring.smoothing
    friction = sticking.friction(it, step, moved, old.normal, weights, load, presliding)
    total, pressing = normal + friction, spring.force(distance(it.X))
    first = sides.split(total.gradient)[0]
    force = (first[0] if sides.first.is_carried else first.sum(axis=0)) * it.sign
    # Without friction, sliding leaves no error that smaller steps of load could mend.
    sliding = stop_gradient(
        select(it.friction > 0, friction.reports["slid"] * (load + pressing), 0)
    )
    sums = np.column_stack(
        [friction.reports["sums"], np.outer(weights * weights, [pressing, sliding])]
    )
    return total.reporting(force=force, sums=sums)


@cache
def pair_term(sides: Sides) -> Rule:
    """Returns the term of a vertex and a face, or of two edges. A carried side is solid out to its
    radius."""
    are_edges = sides.first.points == 2
    shares = np.full(4, 0.25) if are_edges else np.array([1, 1 / 9, 1 / 9, 1 / 9])
    soft = slice(None, 1) if sides.second.is_carried else slice(sides.first.points, None)

    @_contact_term(sides, {"cap": ONE}, radii=(2,), inverse_masses=(4,))
    def pair(it: Any, step: Any) -> Potential:
        core = it.radii @ np.array([float(side.is_carried) for side in sides])
        width = minimum(it.radii.sum(), it.cap) - core
        spring = Spring(width, step.stiffness / (shares @ it.inverse_masses), step.smoothing)
        w = closest_points(sides.points(it, scale_gradient(it.X, step.curvature)), width, are_edges)
        Y = sides.points(it, it.old)
        weights = closest_points(Y, width, are_edges)
        gap, at = weights[1:] @ (Y[1:] - Y[0]), weights[soft] @ Y[soft]
        before, Z = pair_distance(Y, weights, width, are_edges), sides.points(it, it.older)
        old = Geometry(
            before - core,
            gap * (1 / sqrt(gap @ gap + TINY)),
            weights,
            at if sides.second.is_carried else -at,
            pair_distance(Z, closest_points(Z, width, are_edges), width, are_edges) - before,
        )

        def distance(X: Matrix) -> Scalar:
            return pair_distance(sides.points(it, X), w, width, are_edges) - core

        return _contact(it, step, sides, spring, distance, old)

    return pair


@cache
def distance_term(sides: Sides, is_sampled: bool) -> Rule:
    """Returns the term of a point and an obstacle's signed distance.

    A soft point's barrier lies within its radius. A rigid piece may start in touch, so the barrier
    of its contact samples lies `width` [m] beyond their radius.
    """
    is_rigid = sides.first.is_carried
    own = {"start": ONE, "shape": VECTOR, "width": ONE, "weight": ONE, "inset": ONE}

    @_contact_term(sides, own, radius=ONE, inverse_masses=(2,), obstacle=(OBSTACLE.size,))
    def point(it: Any, step: Any) -> Potential:
        mass = it.weight / it.inverse_masses.sum()
        spring = Spring(it.radius, step.stiffness * mass, step.smoothing)
        if is_rigid:
            spring = Spring(
                it.width, step.rigid_stiffness * mass, minimum(step.smoothing, it.width)
            )

        def distance_of(x: Vector, X: Matrix) -> Scalar:
            own = sides.poses(it, X)[1].at_rest(x)
            if is_sampled:
                found = field_distance(own, it.obstacle, it.start, it.shape)
            else:
                found = laws.exact_distance.formula(own, it.obstacle)
            return found + (it.width - it.radius if is_rigid else it.inset)

        before = distance_of(x := scale_gradient(sides.points(it, it.old)[0]), it.old)
        slope = gradient(before, x)
        normal = slope * (1 / sqrt(slope @ slope + TINY))
        at = x - normal * (it.radius * float(is_rigid))
        approach = distance_of(sides.points(it, it.older)[0], it.older) - before
        old = Geometry(before, normal, np.ones(1), at, approach)
        return _contact(
            it, step, sides, spring, lambda X: distance_of(sides.points(it, X)[0], X), old
        )

    return point
