"""What the elements and pins of cloth and rope add to the potential of an implicit step."""

from collections.abc import Callable, Sequence
from typing import Any

from taichi_sim.backend.records import Record
from taichi_sim.bodies.cloth_rope import strains
from taichi_sim.bodies.cloth_rope.elements import JOINTS, SHELLS, ElementTable
from taichi_sim.bodies.cloth_rope.kernels import energies
from taichi_sim.bodies.cloth_rope.kernels.energies import (
    strain_energy,
    turn_energy,
    turning_rate,
)
from taichi_sim.bodies.cloth_rope.kernels.laws import couple
from taichi_sim.bodies.cloth_rope.strains import Part, unit
from taichi_sim.constraints.kernels.pins import LOAD, PIN, carried, pivot_at
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    absolute,
    atan2,
    cross,
    det,
    gradient,
    scale_gradient,
    select,
    stop_gradient,
    vjp,
    with_derivative,
)
from taichi_sim.kernels.potentials import PAST, rate, velocities, wrench
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, Rule
from taichi_sim.kernels.terms import (
    Potential,
    composed,
    convex,
    lag_of,
    mixed,
    stretched,
    tensioned,
    term,
)

_MATERIAL: dict[str, Any] = {"stiffness": ONE, "damping": ONE, "rest": ONE}
TORQUE = Record(torque=VECTOR)


def _viscoelastic(it: Any, step: Any, measure: Callable) -> Callable[[Scalar], Scalar]:
    """Returns a damped spring's energy of `measure`. Damping its own rate spares rigid motion."""
    past = measure(it.old), measure(it.older)

    def energy(value: Scalar) -> Scalar:
        lost = step.dynamic * it.damping * step.h * strain_energy(rate(value, *past, step))
        return it.stiffness * (strain_energy(value - it.rest) + lost)

    return energy


def _length(X: Matrix) -> Scalar:
    return unit(X[1] - X[0])[1]


@term(2, *PAST, **_MATERIAL, own=tensioned(2))
def spring(it: Any, step: Any) -> Potential:
    tension = it.stiffness * (_length(it.old) - it.rest)
    return stretched(it, step, _length, _viscoelastic(it, step, _length), tension)


@term(4, *PAST, **_MATERIAL, floor=ONE)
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


def _curled(it: Any, step: Any, tangents: Callable) -> Potential:
    """Returns what a rest angle adds to a bend's potential in 2D. None of it is convex."""
    X = scale_gradient(it.X, step.curvature)
    first, second = tangents(X)
    energy = -it.stiffness * it.rest * atan2(cross(first, second)[2], first @ second)
    return Potential(energy, gradient(energy, X))


@term(3, stiffness=ONE, rest=ONE)
def curl(it: Any, step: Any) -> Potential:
    return _curled(it, step, _tangents)


@term(2, *PAST, **_MATERIAL, direction=VECTOR, grip=ONE, reports=TORQUE)
def clamp(it: Any, step: Any) -> Potential:
    tangent, length = unit(it.old[1] - it.old[0])
    spin = turning_rate(tangent, length, velocities(it, step))
    it.stiffness = it.stiffness * it.grip
    axis = cross(it.direction, tangent)
    bent = _turning(it, step, lambda X: unit(X[1] - X[0])[0] - it.direction, axis, spin)
    bent = bent + _curled(it, step, lambda X: (it.direction, unit(X[1] - X[0])[0]))
    return bent.reporting(torque=couple.formula(it.X, -bent.gradient))


@term(3, "old", stiffness=ONE, signal=ONE)
def pressure(it: Any, step: Any) -> Potential:
    """Returns the work of the pressure on the cone from the origin to a face of a closed cloth."""
    X = scale_gradient(it.X, step.curvature)
    energy = it.stiffness * it.signal * (det(it.old) - det(X)) * (1 / 6)
    size = absolute(it.signal) * sum(x @ x for x in it.old) * sum(absolute(x) for x in it.old[0])
    return Potential(energy, gradient(energy, X), magnitude=size * (1 / 6))


def _damped(history: Sequence[Part], step: Any) -> Callable[[Vector], Scalar]:
    """Returns the potential whose gradient is a part's stress at its strains of a while later.
    `history` is the part now, at the step's start and a step before."""
    part, old, older = history
    if not part.is_damped:
        return part.energy
    ahead = part.damping * step.dynamic

    def energy(now: Vector) -> Scalar:
        later = now + rate(now, old.strains, older.strains, step) * ahead
        return part.energy(later) * (step.h / (step.h + ahead))

    return energy


def _elastic(it: Any, step: Any, parts_of: Callable[[Matrix], list[Part]]) -> Potential:
    """Returns the potential of an element that has one `Part`."""
    energy = _damped([parts_of(each)[0] for each in (it.X, it.old, it.older)], step)
    return composed(it.X, lambda X: parts_of(X)[0].strains, energy, step.curvature)


def elastic(size: int, table: ElementTable, parts_of: Callable[[Matrix, Any], list[Part]]) -> Rule:
    @term(size, *PAST, numbers=(table.size,))
    def potential(it: Any, step: Any) -> Potential:
        return _elastic(it, step, lambda X: parts_of(X, table.unpack(it.numbers)))

    return potential


@term(4, *PAST, numbers=(JOINTS.size,), direction=VECTOR, grip=ONE, reports=TORQUE)
def rod_clamp(it: Any, step: Any) -> Potential:
    """The pin's direction in the past is left as it is now, so this damps the segment's turning."""
    own = JOINTS.unpack(it.numbers)
    found = _elastic(it, step, lambda X: strains.rod_clamp(X, own, it.direction, it.grip))
    return found.reporting(torque=couple.formula(it.X, -found.gradient))


@term(6, *PAST, numbers=(SHELLS.size,), own=mixed(15, 3))
def shell(it: Any, step: Any) -> Potential:
    """Each edge is treated as `stretched` treats a spring: its strain lags in a Hessian to search
    with, and its tension belongs in the convex model."""
    own = SHELLS.unpack(it.numbers)
    now, *past = (strains.shell_shape(each, own) for each in (it.X, it.old, it.older))
    now = scale_gradient(now)

    def edges_of(shape: Vector) -> Vector:
        return strains.edge_strains(shape, own)

    lags, kept = lag_of(it, step, edges_of, now[:15], past[0][:15])
    edges = edges_of(now)
    lagged = edges + lags
    parts = (strains.membrane(each, own) for each in (lagged, *map(edges_of, past)))
    stretch = sum(_damped(each, step)(lagged) for each in zip(*parts, strict=True))
    bends = zip(*(strains.bending(each, own) for each in (now, *past)), strict=True)
    bending = sum(_damped(each, step)(each[0].strains) for each in bends)
    slopes = gradient(bending, now)
    for edge, pull in zip(edges, gradient(stretch, lagged), strict=True):
        stiffening = stop_gradient(select(pull > 0, pull, pull * step.curvature))
        for at, each in enumerate(gradient(edge, now)):
            if not isinstance(each, float):
                slopes[at] += with_derivative(pull * stop_gradient(each), stiffening * each)
    seen = scale_gradient(it.X, step.curvature)
    (forces,) = vjp(zip(strains.shell_shape(seen, own), slopes, strict=True), [seen])
    return Potential(stretch + bending, forces, {}, kept)


@term(6, numbers=(SHELLS.size,), signal=ONE)
def shell_muscle(it: Any, step: Any) -> Potential:
    """None of it is convex."""
    X, own = scale_gradient(it.X, step.curvature), SHELLS.unpack(it.numbers)
    (part,) = strains.shell_muscle(X, own, it.X[0], it.signal)
    energy = part.energy(part.strains)
    return Potential(energy, gradient(energy, X))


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
