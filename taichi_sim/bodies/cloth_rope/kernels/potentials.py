"""What the elements and pins of cloth and rope add to the potential of an implicit step."""

from collections.abc import Callable
from typing import Any

from taichi_sim.backend.records import Record
from taichi_sim.bodies.cloth_rope.kernels import energies
from taichi_sim.bodies.cloth_rope.kernels.energies import (
    strain_energy,
    turn_energy,
    turning_rate,
    unit,
)
from taichi_sim.constraints.kernels.pins import LOAD, PIN, carried, pivot_at
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    atan2,
    cross,
    gradient,
    scale_gradient,
)
from taichi_sim.kernels.potentials import PAST, rate, velocities, wrench
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR
from taichi_sim.kernels.terms import Potential, composed, convex, stretched, tensioned, term

_MATERIAL: dict[str, Any] = {"stiffness": ONE, "damping": ONE}


def _viscoelastic(it: Any, step: Any, measure: Callable) -> Callable[[Scalar], Scalar]:
    """Returns a damped spring's energy of `measure`. Damping its own rate spares rigid motion."""
    past = measure(it.old), measure(it.older)

    def energy(value: Scalar) -> Scalar:
        lost = step.dynamic * it.damping * step.h * strain_energy(rate(value, *past, step))
        return it.stiffness * (strain_energy(value - it.rest) + lost)

    return energy


def _length(X: Matrix) -> Scalar:
    return unit(X[1] - X[0])[1]


@term(2, *PAST, **_MATERIAL, rest=ONE, own=tensioned(2))
def spring(it: Any, step: Any) -> Potential:
    tension = it.stiffness * (_length(it.old) - it.rest)
    return stretched(it, step, _length, _viscoelastic(it, step, _length), tension)


@term(4, *PAST, **_MATERIAL, rest=ONE, own=Record(floor=ONE))
def hinge(it: Any, step: Any) -> Potential:
    def angle(X: Matrix) -> Scalar:
        return energies.fold(X, it.floor).angle

    return composed(it.X, angle, _viscoelastic(it, step, angle), step.curvature)


def _turning(it: Any, step: Any, chord: Callable, axis: Vector, spin: Vector) -> Potential:
    """Returns a bending potential, damped in the plane of the bend at the start of the step."""
    lost = step.dynamic * step.h * it.damping * energies.turn_dissipation(axis, spin)
    stored = composed(it.X, chord, lambda c: it.stiffness * turn_energy(c @ c), step.curvature)
    return stored + convex(it.stiffness * lost, it.X)


def _tangents(X: Matrix) -> tuple[Vector, Vector]:
    return unit(X[1] - X[0])[0], unit(X[2] - X[1])[0]


def _chord(X: Matrix) -> Vector:
    first, second = _tangents(X)
    return second - first


@term(3, *PAST, **_MATERIAL)
def bend(it: Any, step: Any) -> Potential:
    V, first, second = velocities(it, step), *map(unit, it.old[1:] - it.old[:2])
    spin = turning_rate(*second, V[1:]) - turning_rate(*first, V[:2])
    return _turning(it, step, _chord, cross(first[0], second[0]), spin)


@term(3, stiffness=ONE, rest=ONE, own=Record(signed=ONE))
def curl(it: Any, step: Any) -> Potential:
    """Returns what a rest angle adds to a bend's potential. None of it is convex."""
    X, turn = scale_gradient(it.X, step.curvature), it.signed * it.rest
    (first, second), chord = _tangents(X), _chord(X)
    sided = turn * atan2(cross(first, second)[2], first @ second + 2 * (1 - it.signed))
    energy = it.stiffness * (energies.curl_energy(chord @ chord, it.rest - turn) - sided)
    return Potential(energy, gradient(energy, X))


@term(2, *PAST, **_MATERIAL, **PIN, direction=VECTOR, grip=ONE, reports=LOAD)
def clamp(it: Any, step: Any) -> Potential:
    tangent, length = unit(it.old[1] - it.old[0])
    spin = turning_rate(tangent, length, velocities(it, step))
    it.stiffness = it.stiffness * it.grip
    axis = cross(it.direction, tangent)
    bent = _turning(it, step, lambda X: unit(X[1] - X[0])[0] - it.direction, axis, spin)
    return bent.reporting(load=wrench(it.X, bent.gradient, pivot_at(it, step, step.stop)))


@term(2, "old", stiffness=ONE, signal=ONE, own=tensioned(2))
def muscle(it: Any, step: Any) -> Potential:
    def work(length: Scalar) -> Scalar:
        return it.stiffness * it.signal * (length - _length(it.old))

    return stretched(it, step, _length, work, it.stiffness * it.signal)


@term(3, *PAST, carried=MATRIX, stiffness=ONE, wind=VECTOR)
def sail(it: Any, step: Any) -> Potential:
    """Returns a face's air drag, with the normal and the air speed from the start of the step."""
    normal, drag = energies.plate_drag(it.old, it.wind - it.carried.sum(axis=0) * (1 / 3))
    across = (it.wind - velocities(it, step).sum(axis=0) * (1 / 3)) @ normal
    return convex(1.5 * step.h * it.stiffness * drag * across * across, it.X)


@term(1, *PAST, **PIN, mass=ONE, reports=LOAD)
def slipping_grip(it: Any, step: Any) -> Potential:
    """Returns a drag to the pin's velocity, which removes `share` of the slip in a whole step."""
    (v,), (old,) = velocities(it, step), it.old
    slip = v - (carried(it, step, old) - old) * (1 / step.dt)
    drag = it.share * it.mass / ((1 - it.share) * step.whole)
    dragged = convex(0.5 * step.h * drag * (slip @ slip), it.X)
    return dragged.reporting(load=wrench(it.X, dragged.gradient, pivot_at(it, step, step.stop)))
