"""Functions of a deformation's principal strains, with derivatives that hold where those are equal.

Singular vectors have no derivative at equal strains, where every body starts. A matrix function has
one (Daleckii and Krein 1965), which needs only the eigenvectors' values, found in closed form.
"""

from itertools import combinations

import numpy as np

from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    absolute,
    cross,
    det,
    each,
    exp,
    first_order,
    gradient,
    gram,
    identity_like,
    log,
    select,
    sqrt,
    stop_gradient,
    with_derivative,
)

TINY = 1e-30
CLOSE = 1e-3
"""Eigenvalues with a smaller relative difference count as equal in a derivative."""


class Principal:
    """The axes along which F stretches a body without shearing it, in the deformed state."""

    def __init__(self, F: Matrix) -> None:
        self._F, self._excess = F, gram(first_order(F)) - identity_like(F)
        self._axes = each(stop_gradient, _eigenvectors(self._excess))
        self._values = np.array([axis @ self._excess @ axis for axis in self._axes])
        self.strains: Vector = 0.5 * each(_log1p, self._values)
        """The logarithm of the stretch along each axis (Hencky's strain), in no order."""

    def matrix(self, values: Vector) -> Matrix:
        """Returns the symmetric matrix with `values` on the axes.

        `values` must treat all `strains` alike, as an isotropic function does.
        """
        axes, size = self._axes, sum(map(absolute, self._values))
        result = sum(value * gram(axis[:, None]) for value, axis in zip(values, axes, strict=True))
        turning = 0 * identity_like(axes)
        for i, j in combinations(range(len(axes)), 2):
            rise, run = values[i] - values[j], self._values[i] - self._values[j]
            slopes = gradient(rise, self._values)
            apart = absolute(run) > CLOSE * size + 1e-10
            ratio = select(apart, rise / select(apart, run, 1.0), 0.5 * (slopes[i] - slopes[j]))
            pair = np.outer(axes[i], axes[j])
            turning = turning + (stop_gradient(ratio) * (axes[i] @ self._excess @ axes[j])) * (
                pair + pair.T
            )
        return _symmetric(np.frompyfunc(with_derivative, 2, 1)(result, turning))

    def strained(self, strains: Vector) -> Matrix:
        """Returns F with its principal strains replaced by `strains`."""
        return self._F + self.matrix(each(_expm1, strains - self.strains)) @ self._F


def _symmetric(A: Matrix) -> Matrix:
    return np.where(np.tri(len(A), dtype=bool), A, A.T)


def _log1p(x: Scalar) -> Scalar:
    """Returns log(1 + x). Like `_expm1` it is accurate near 0, as differences are divided."""
    z = x / (2 + x)
    squared, series = z * z, 0.0
    for power in range(11, 0, -2):
        series = series * squared + 2 / power
    return select(squared < 0.003, z * series, log(1 + x))


def _expm1(x: Scalar) -> Scalar:
    series = 1.0
    for power in range(7, 1, -1):
        series = 1 + series * (x * (1 / power))
    return select(x * x < 0.001, x * series, exp(x) - 1)


def _eigenvectors(A: Matrix) -> Matrix:
    """Returns eigenvectors as rows. In 3D the best-separated one comes first (Eberly 2014)."""
    if len(A) == 2:
        return _turn(A[0, 0] - A[1, 1], A[0, 1])
    D = A.copy()
    for i in range(3):  # Differences keep D traceless despite rounding.
        D[i, i] = ((A[i, i] - A[i - 1, i - 1]) + (A[i, i] - A[i - 2, i - 2])) * (1 / 3)
    D = _symmetric(D * (1 / sqrt(np.sum(D * D) * (1 / 6) + TINY)))
    # Its eigenvalues solve x³ - 3x = det D. The largest in size is √3 or more from the others.
    determinant = det(D)
    size = absolute(determinant)
    x = 3**0.5 + size * (0.1645 - 0.0153 * size)
    for _ in range(3):
        x = (2 * x * x * x + size) / (3 * x * x - 3)
    M = D - select(determinant < 0, -x, x) * np.eye(3)
    best = cross(M[1], M[2])
    largest = best[0]
    for i in (1, 2):  # each row of M's adjugate lies along the eigenvector
        row = cross(M[i - 2], M[i - 1])
        better = row[i] > largest
        best = np.array([select(better, *pair) for pair in zip(row, best, strict=True)])
        largest = select(better, row[i], largest)
    first = best * (1 / sqrt(best @ best))
    u, v = plane = _across(first)
    return np.vstack([first, _turn(u @ D @ u - v @ D @ v, u @ D @ v) @ plane])


def _across(n: Vector) -> Matrix:
    """Returns two unit vectors that complete `n` to a basis (Duff et al. 2017)."""
    x, y, z = n
    sign = select(z < 0, -1.0, 1.0)
    a = -1 / (sign + z)
    b = x * y * a
    return np.array([[1 + sign * x * x * a, sign * b, -sign * x], [b, sign + y * y * a, -y]])


def _turn(difference: Scalar, off_diagonal: Scalar) -> Matrix:
    """Returns the Jacobi rotation that makes a symmetric 2 x 2 matrix diagonal."""
    half = 0.5 * difference
    radius = sqrt(half * half + off_diagonal * off_diagonal + TINY)
    tangent = off_diagonal / (half + select(half < 0, -radius, radius))
    cosine = 1 / sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    return np.array([[cosine, sine], [-sine, cosine]])
