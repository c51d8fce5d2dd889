"""Kirchhoff stresses τ [Pa], as functions of the deformation gradient F."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.engine.law import law
from taichi_sim.engine.symbolic import (
    Matrix,
    Scalar,
    Vector,
    det,
    gram,
    held,
    identity_like,
    log,
    maximum,
    sqrt,
)


@law
def neo_hookean(F: Matrix, mu: Scalar, lam: Scalar) -> Matrix:
    """τ = μ (F Fᵀ - I) + λ ln(J) I."""
    eye = identity_like(F)
    return mu * (gram(F) - eye) + lam * log(det(F)) * eye


@law
def corotated(F: Matrix, mu: Scalar, lam: Scalar) -> Matrix:
    """τ = 2μ (F - R) Fᵀ + λ J (J - 1) I, where F = V R (Stomakhin et al. 2012)."""
    B, J = gram(F), det(F)
    return 2 * mu * (B - _left_stretch(B, J)) + lam * J * (J - 1) * identity_like(F)


def _left_stretch(B: Matrix, J: Scalar) -> Matrix:
    """V with V² = B and det V = J, by Cayley and Hamilton's theorem (Hoger and Carlson 1984).

    An SVD would be slower, and has no derivative where stretches are equal, as they are at rest.
    """
    eye, trace = identity_like(B), np.trace(B)
    if len(B) == 2:
        return (B + J * eye) * (1 / sqrt(trace + 2 * J))
    squared = gram(B)
    first = _stretch_trace(trace, 0.5 * (trace * trace - np.trace(squared)), J)
    second = 0.5 * (first * first - trace)
    return ((first * first - second) * B + first * J * eye - squared) * (1 / (first * second - J))


def _stretch_trace(first: Scalar, second: Scalar, J: Scalar) -> Scalar:
    """tr V, from the invariants of B: the largest root of (s² - first)² - 8 J s - 4 second."""
    s = sqrt(3 * first)  # an upper bound, and exact for equal stretches
    s = sqrt(first + 2 * sqrt(maximum(second + 2 * maximum(J, 0.0) * s, 0.0)))
    for _ in range(5):
        # At the root, one Newton step from a constant has the implicit function's derivative.
        s = held(s)
        excess = s * s - first
        s = s - (excess * excess - 8 * J * s - 4 * second) / (4 * s * excess - 8 * J)
    return s


@law
def muscle(F: Matrix, fibre: Vector, activation: Scalar) -> Matrix:
    """τ = a (F d)(F d)ᵀ / |F d|: a pull of `activation` [Pa] on each unit of rest cross-section."""
    current = F @ fibre
    return gram(current[:, None]) * (activation / sqrt(current @ current + 1e-12))


@dataclass(frozen=True)
class Elasticity:
    stress: law
    survives_inversion: bool


MODELS = {
    "neo_hookean": Elasticity(neo_hookean, survives_inversion=False),
    "corotated": Elasticity(corotated, survives_inversion=True),
}
