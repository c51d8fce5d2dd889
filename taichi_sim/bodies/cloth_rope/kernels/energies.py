"""The energy that springs, hinges and bends store or dissipate, per unit stiffness.

The explicit forces (`laws.py`) and the implicit potentials both differentiate these.
"""

from typing import NamedTuple

from taichi_sim.bodies.cloth_rope.strains import TINY, arc_over_chord, fold_angle, unit
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, cross, sqrt

STRAIGHT = 0.01
"""Below this angle [rad] a rope has no plane of bending, and is damped in every plane."""
DRAG_COEFFICIENT = 1.2
"""The drag coefficient of a flat plate across the flow."""


def strain_energy(strain: Scalar) -> Scalar:
    """Returns ½ strain², for a change in length or angle. For its rate, it is the dissipation."""
    return 0.5 * (strain * strain)


class Fold(NamedTuple):
    angle: Scalar
    """The dihedral angle between a hinge's two faces [rad]."""
    slopes: list[Vector]
    """The angle's gradient at the last three vertices (Bridson, Marino and Fedkiw 2003). Unlike the
    derivative of `angle`, which flips steeply at ±π, it lets explicit steps pass a full fold."""


def fold(X: Matrix, floor: Scalar) -> Fold:
    e, p, q = X[1:] - X[0]
    first = cross(e, p)
    second = cross(q, e)
    squared = e @ e + TINY
    length = sqrt(squared)
    sizes = [n @ n + floor for n in (first, second)]
    angle = fold_angle(first @ second, length * (first @ q), sqrt(sizes[0] * sizes[1]))
    by_p = first * (length / sizes[0])
    by_q = second * (length / sizes[1])
    inverse = 1 / squared
    by_e = -(by_p * ((p @ e) * inverse) + by_q * ((q @ e) * inverse))
    return Fold(angle, [by_e, by_p, by_q])


def turn_energy(squared_chord: Scalar) -> Scalar:
    """Returns ½ θ² for the angle between two unit tangents, from |t₂ - t₁|²."""
    return 0.5 * squared_chord * arc_over_chord(squared_chord)


def turn_dissipation(axis: Vector, spin: Vector) -> Scalar:
    """Returns the dissipation of two tangents with cross product `axis`, at relative `spin`.

    Only the spin [rad/s] within the plane of the bend changes the angle. The rest is rigid.
    """
    along = axis @ spin
    return (along * along + STRAIGHT**2 * (spin @ spin)) * (0.5 / (axis @ axis + STRAIGHT**2))


def turning_rate(tangent: Vector, length: Scalar, V: Matrix) -> Vector:
    """Returns the angular velocity [rad/s] of a segment whose ends have the velocities V."""
    return cross(tangent, V[1] - V[0]) * (1 / length)


def plate_drag(X: Matrix, u: Vector) -> tuple[Vector, Scalar]:
    """Returns a face's normal n, and the drag on each corner divided by ρ u·n, at airspeed u.

    The whole force is ½ ρ C A |u| (u·n) n.
    """
    normal, doubled_area = unit(cross(X[1] - X[0], X[2] - X[0]))
    return normal, DRAG_COEFFICIENT / 12 * doubled_area * sqrt(u @ u + 1e-6)
