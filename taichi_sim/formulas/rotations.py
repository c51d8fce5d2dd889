"""Rotations by a Cayley vector, whose length is 2 tan(angle / 2). They are rational in it."""

import numpy as np

from taichi_sim.formulas.symbolic import Matrix, Vector, cross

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
