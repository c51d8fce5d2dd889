"""The forces [N] of each kind of element, and the motion of a vertex.

An element's law takes its members' positions X and velocities V as rows, and gives their forces as
rows. `it` holds its `ElementTable`'s fields, and `vector` and `scalar` are its control channel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.bodies.cloth_rope.kernels import energies
from taichi_sim.bodies.cloth_rope.kernels.energies import turning_rate
from taichi_sim.bodies.cloth_rope.strains import Part, unit
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    gradient,
    jvp,
    scale_gradient,
    vjp,
)

UP = np.eye(3)[2]
"""The axis of every turn in a 2D scene."""


def _tension(strain: Scalar) -> Scalar:
    return gradient(energies.strain_energy(strain), strain)[()]


def spring(X: Matrix, V: Matrix, it: Any) -> Matrix:
    t, length = unit(X[1] - X[0])
    pull = t * (it.stiffness * _tension(length - it.rest + it.damping * ((V[1] - V[0]) @ t)))
    return np.array([pull, -pull])


def hinge(X: Matrix, V: Matrix, it: Any) -> Matrix:
    """Returns -k (θ + β θ') ∇θ, where θ is the angle between two faces."""
    angle, slopes = energies.fold(X, scale_gradient(it.floor, 0.0))
    rate = sum(slope @ (v - V[0]) for slope, v in zip(slopes, V[1:], strict=True))
    forces = np.array(slopes) * (it.stiffness * _tension(-angle - it.damping * rate))
    return np.array([-forces.sum(axis=0), *forces])


def _moment(first: Vector, second: Vector, spin: Vector, it: Any) -> Vector:
    """Returns the moment [N m] between two tangents with relative `spin` [rad/s]."""
    chord, axis = (second - first) @ (second - first), cross(first, second)
    viscous = gradient(it.damping * energies.turn_dissipation(axis, spin), spin)
    elastic = gradient(2 * energies.turn_energy(chord), chord)[()] * axis
    return it.stiffness * (elastic + viscous - it.rest * UP)


def bend(X: Matrix, V: Matrix, it: Any) -> Matrix:
    """Returns the forces of the energy ½ k (θ - θ₀)², where θ is a rope's turning angle."""
    (first, before), (second, after) = unit(X[1] - X[0]), unit(X[2] - X[1])
    spin = turning_rate(second, after, V[1:]) - turning_rate(first, before, V[:2])
    moment = _moment(first, second, spin, it)
    start = cross(first, moment) * (1 / before)
    end = cross(second, moment) * (1 / after)
    return np.array([start, -start - end, end])


def clamp(X: Matrix, V: Matrix, it: Any, vector: Vector, scalar: Scalar) -> Matrix:
    """Returns the forces of a bend between a pin's direction and a segment, scaled by the grip."""
    t, length = unit(X[1] - X[0])
    end = cross(t, _moment(vector, t, turning_rate(t, length, V), it)) * (scalar / length)
    return np.array([-end, end])


def muscle(X: Matrix, V: Matrix, it: Any, vector: Vector, scalar: Scalar) -> Matrix:
    pull = unit(X[1] - X[0])[0] * (it.stiffness * scalar)
    return np.array([pull, -pull])


def load(X: Matrix, V: Matrix, it: Any, vector: Vector, scalar: Scalar) -> Matrix:
    return np.array([it.stiffness * vector])


def sail(X: Matrix, V: Matrix, it: Any, vector: Vector, scalar: Scalar) -> Matrix:
    """Returns the air drag on a face. `stiffness` is the air's density, and `vector` the wind."""
    u = vector - V.sum(axis=0) * (1 / 3)
    normal, drag = energies.plate_drag(X, u)
    return np.array([it.stiffness * drag * (u @ normal) * normal] * 3)


def pressure(X: Matrix, V: Matrix, it: Any, vector: Vector, scalar: Scalar) -> Matrix:
    return np.array([cross(X[1] - X[0], X[2] - X[0]) * (it.stiffness * scalar * (1 / 6))] * 3)


def elastic(parts_of: Callable[..., list[Part]]) -> Callable[..., Matrix]:
    """Returns the forces of an element that is given by its strains and their energies."""

    def forces(X: Matrix, V: Matrix, *others: Any) -> Matrix:
        parts = parts_of(X, *others)
        damped = [each for part in parts if part.is_damped for each in part.strains]
        rates, seeds = iter(jvp(np.array(damped), X, V) if damped else ()), list[tuple]()
        for part in parts:
            later = [each + part.damping * next(rates) for each in part.strains if part.is_damped]
            own = scale_gradient(np.array(later) if later else part.strains)
            seeds += zip(part.strains, -gradient(part.energy(own), own), strict=True)
        return vjp(seeds, [X])[0]

    return forces


@law
def held_velocity(
    x: Vector, v: Vector, pivot: Vector, velocity: Vector, spin: Matrix, share: Scalar
) -> Vector:
    return (1 - share) * v + share * (velocity + spin @ (x - pivot))


@law
def couple(X: Matrix, forces: Matrix) -> Vector:
    """Returns the torque [N m] that is opposite to that of a clamp's forces on its members."""
    arms = [X[1] - X[0], *X[2:]]
    return np.sum([cross(force, arm) for arm, force in zip(arms, forces[1:], strict=True)], axis=0)
