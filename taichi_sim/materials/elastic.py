"""Kirchhoff stresses τ [Pa] and energies W [J/m³], as functions of the deformation gradient F."""

import numpy as np

from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    det,
    first_order,
    gram,
    identity_like,
    log,
    maximum,
    sqrt,
    stop_gradient,
)


def lame(youngs_modulus: Scalar, poisson_ratio: Scalar) -> tuple[Scalar, Scalar]:
    """Returns the shear modulus μ and Lamé's first parameter λ [Pa]."""
    mu = youngs_modulus / (2 * (1 + poisson_ratio))
    return mu, 2 * mu * poisson_ratio / (1 - 2 * poisson_ratio)


def neo_hookean(F: Matrix, mu: Scalar, lam: Scalar) -> Matrix:
    """τ = μ (F Fᵀ - I) + λ ln(J) I."""
    eye = identity_like(F)
    return mu * (gram(F) - eye) + lam * log(det(F)) * eye


def neo_hookean_energy(F: Matrix, mu: Scalar, lam: Scalar) -> Scalar:
    log_J = log(det(F))
    return 0.5 * mu * (np.sum(F * F) - len(F)) + (0.5 * lam * log_J - mu) * log_J


def corotated(F: Matrix, mu: Scalar, lam: Scalar) -> Matrix:
    """τ = 2μ (F - R) Fᵀ + λ J (J - 1) I, where F = V R (Stomakhin et al. 2012)."""
    B, J = gram(F), det(F)
    return 2 * mu * (B - _left_stretch(B, J)) + lam * J * (J - 1) * identity_like(F)


def corotated_energy(F: Matrix, mu: Scalar, lam: Scalar) -> Scalar:
    B, J = gram(F), det(F)
    return mu * (np.trace(B - 2 * _left_stretch(B, J)) + len(F)) + 0.5 * lam * (J - 1) ** 2


def _left_stretch(B: Matrix, J: Scalar) -> Matrix:
    """Returns V with V² = B and det V = J, by Cayley-Hamilton (Hoger and Carlson 1984).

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
    """Returns tr V from B's invariants: the largest root of (s² - first)² - 8 J s - 4 second."""
    first, second, J = map(first_order, (first, second, J))
    s = sqrt(3 * first)  # an upper bound, and exact for equal stretches
    s = sqrt(first + 2 * sqrt(maximum(second + 2 * maximum(J, 0.0) * s, 0.0)))
    for _ in range(5):
        # At the root, one Newton step from a constant has the implicit function's derivative.
        s = stop_gradient(s)
        excess = s * s - first
        s = s - (excess * excess - 8 * J * s - 4 * second) / (4 * s * excess - 8 * J)
    return s


def muscle(F: Matrix, fibre: Vector, activation: Scalar) -> Matrix:
    """τ = a (F d)(F d)ᵀ / |F d|: a pull of `activation` [Pa] on each unit of rest cross-section."""
    current = F @ fibre
    return gram(current[:, None]) * (activation / sqrt(current @ current + 1e-12))
