"""The forces [N] of each kind of element, and the motion of a vertex.

An element's law takes its vertices' positions X and velocities V as rows, and gives their forces as
rows. `vector` and `scalar` are its control channel.
"""

from typing import Any

import numpy as np

from taichi_sim.engine.law import law
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, cross, sqrt
from taichi_sim.model.springs.elements import CURVED, fold_angle, squared_turn, turn_slope

TINY = 1e-18
"""A squared length [m²] that gives coincident vertices a direction of zero."""
STRAIGHT = 0.01
"""Below this angle [rad] a rope has no plane of bending, and is damped in every plane."""
DRAG_COEFFICIENT = 1.2
"""Of a flat plate across the flow."""


def _unit(d: Vector) -> tuple[Vector, Scalar]:
    length = sqrt(d @ d + TINY)
    return d * (1 / length), length


@law
def spring(
    X: Matrix, V: Matrix, stiffness: Scalar, damping: Scalar, rest: Scalar, *, element: Any
) -> Matrix:
    t, length = _unit(X[1] - X[0])
    pull = t * (stiffness * (length - rest + damping * ((V[1] - V[0]) @ t)))
    return np.array([pull, -pull])


@law
def hinge(
    X: Matrix, V: Matrix, stiffness: Scalar, damping: Scalar, rest: Scalar, *, element: Any
) -> Matrix:
    """-k (θ - θ₀ + β θ') ∇θ for the angle between two faces (Bridson, Marino and Fedkiw 2003)."""
    e, p, q = X[1:] - X[0]
    first, second, squared = cross(e, p), cross(q, e), e @ e + TINY
    length, sizes = sqrt(squared), [n @ n + element.floor for n in (first, second)]
    angle = fold_angle(first @ second, length * (first @ q), sqrt(sizes[0] * sizes[1]), sqrt)
    by_p, by_q, inverse = first * (length / sizes[0]), second * (length / sizes[1]), 1 / squared
    by_e = -(by_p * ((p @ e) * inverse) + by_q * ((q @ e) * inverse))
    rate = by_e @ (V[1] - V[0]) + by_p @ (V[2] - V[0]) + by_q @ (V[3] - V[0])
    forces = np.array([by_e, by_p, by_q]) * (stiffness * (rest - angle - damping * rate))
    return np.array([-forces.sum(axis=0), *forces])


def _moment(first: Vector, second: Vector, spin: Vector, damping: Scalar, rest: Scalar) -> Vector:
    """Per unit stiffness, between two tangents that turn against each other at `spin` [rad/s]."""
    chord, axis = (second - first) @ (second - first), cross(first, second)
    elastic = turn_slope(chord) * (1 - rest / sqrt(squared_turn(chord) + CURVED**2))
    # Only the spin within the plane of the bend changes the angle. The rest is rigid.
    viscous = (axis * (axis @ spin) + STRAIGHT**2 * spin) * (damping / (axis @ axis + STRAIGHT**2))
    return elastic * axis + viscous


@law
def bend(
    X: Matrix, V: Matrix, stiffness: Scalar, damping: Scalar, rest: Scalar, *, element: Any
) -> Matrix:
    """From ½ k (θ - θ₀)² for the angle by which a rope turns."""
    (first, before), (second, after) = _unit(X[1] - X[0]), _unit(X[2] - X[1])
    spin = cross(second, V[2] - V[1]) * (1 / after) - cross(first, V[1] - V[0]) * (1 / before)
    turn = element.signed * rest
    moment = stiffness * (_moment(first, second, spin, damping, rest - turn) - turn * np.eye(3)[2])
    start, end = cross(first, moment) * (1 / before), cross(second, moment) * (1 / after)
    return np.array([start, -start - end, end])


@law
def clamp(
    X: Matrix,
    V: Matrix,
    stiffness: Scalar,
    damping: Scalar,
    vector: Vector,
    scalar: Scalar,
    *,
    element: Any,
) -> Matrix:
    """A bend between a pin's direction and a segment, as strong as the pin's grip."""
    t, length = _unit(X[1] - X[0])
    moment = _moment(vector, t, cross(t, V[1] - V[0]) * (1 / length), damping, 0.0)
    end = cross(t, moment) * (stiffness * scalar / length)
    return np.array([-end, end])


@law
def muscle(
    X: Matrix,
    V: Matrix,
    stiffness: Scalar,
    damping: Scalar,
    vector: Vector,
    scalar: Scalar,
    *,
    element: Any,
) -> Matrix:
    pull = _unit(X[1] - X[0])[0] * (stiffness * scalar)
    return np.array([pull, -pull])


@law
def load(
    X: Matrix,
    V: Matrix,
    stiffness: Scalar,
    damping: Scalar,
    vector: Vector,
    scalar: Scalar,
    *,
    element: Any,
) -> Matrix:
    return np.array([stiffness * vector])


@law
def sail(
    X: Matrix,
    V: Matrix,
    stiffness: Scalar,
    damping: Scalar,
    vector: Vector,
    scalar: Scalar,
    *,
    element: Any,
) -> Matrix:
    """½ ρ C A |u| (u·n) n on a face, for the air's density ρ and its velocity u past the face."""
    normal, doubled_area = _unit(cross(X[1] - X[0], X[2] - X[0]))
    u = vector - V.sum(axis=0) * (1 / 3)
    push = DRAG_COEFFICIENT / 12 * stiffness * doubled_area * sqrt(u @ u + 1e-6) * (u @ normal)
    return np.array([push * normal] * 3)


@law
def held_velocity(
    x: Vector, v: Vector, pivot: Vector, velocity: Vector, spin: Matrix, share: Scalar
) -> Vector:
    return (1 - share) * v + share * (velocity + spin @ (x - pivot))
