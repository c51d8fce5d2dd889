"""Rotations by quaternions x, y, z, w, and by a `turn`. That is a Cayley vector, whose length is
2 tan(angle / 2), and in which a rotation is rational.
"""

import numpy as np

from taichi_sim.formulas.symbolic import (
    Matrix,
    Vector,
    absolute,
    atan2,
    cos,
    cross,
    select,
    sin,
    sqrt,
)

OPPOSITE = 1e-12
"""Keeps the Cayley vector of a half turn finite."""


def turned(turn: Vector, arm: Vector) -> Vector:
    swept = cross(turn, arm)
    return arm + (swept + cross(turn, swept) * 0.5) * (1 / (1 + 0.25 * (turn @ turn)))


def turned_axes(turn: Vector, R: Matrix) -> Matrix:
    return np.array([turned(turn, axis) for axis in R.T]).T


def axial_part(A: Matrix) -> Vector:
    """Returns the vector whose cross product is the skew part of A."""
    return np.array([A[2, 1] - A[1, 2], A[0, 2] - A[2, 0], A[1, 0] - A[0, 1]]) * 0.5


def turn_of(R: Matrix) -> Vector:
    """Returns the Cayley vector of a rotation matrix."""
    return axial_part(R) * (4 / (1 + OPPOSITE + np.trace(R)))


def spin_of(turn: Vector, change: Vector) -> Vector:
    """Returns the small rotation [rad] that a small `change` of `turn` adds."""
    return (change + cross(turn, change) * 0.5) * (1 / (1 + 0.25 * (turn @ turn)))


def torque_of(turn: Vector, force: Vector) -> Vector:
    """Returns the torque that does the work of a generalised `force` on `turn`."""
    return force + cross(turn, force) * 0.5 + turn * (0.25 * (turn @ force))


def rotation_of(q: Vector) -> Matrix:
    (x, y, z), w = q[:3], q[3]
    skew = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return np.eye(3) + 2 * (skew * w + skew @ skew)


def turned_quaternion(q: Vector, turn: Vector) -> Vector:
    """Returns the quaternion q rotated by a small rotation vector, by the Cayley transform."""
    half = 0.5 * turn
    q = np.append(q[:3] + half * q[3] + cross(half, q[:3]), q[3] - half @ q[:3])
    return q * (1 / sqrt(q @ q))


def quaternion_product(a: Vector, b: Vector) -> Vector:
    vector = a[:3] * b[3] + b[:3] * a[3] + cross(a[:3], b[:3])
    return np.append(vector, a[3] * b[3] - a[:3] @ b[:3])


def rotated(q: Vector, arm: Vector) -> Vector:
    swept = cross(q[:3], arm) * 2
    return arm + swept * q[3] + cross(q[:3], swept)


def quaternion_by(vector: Vector) -> Vector:
    """Returns the quaternion of a rotation vector [rad], in a form that is smooth at zero."""
    half = 0.5 * sqrt(vector @ vector + 1e-24)
    return np.append(vector * (0.5 * sin(half) / half), cos(half))


def rotation_vector(q: Vector) -> Vector:
    """Returns a quaternion's shorter rotation vector [rad]."""
    size = sqrt(q[:3] @ q[:3] + 1e-24)
    return q[:3] * (select(q[3] < 0, -2.0, 2.0) * atan2(size, absolute(q[3])) / size)
