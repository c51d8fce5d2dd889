"""Models of rubber: Kirchhoff stresses τ [Pa] and energies W [J/m³] of a deformation gradient F.

Each energy is one of the shape alone, F̄ = F / J^⅓, plus ½ κ ln²(J). The bulk modulus κ follows from
the shear modulus at rest and `poisson_ratio`. A 2 x 2 F is one of plane strain.
"""

from typing import Any

import numpy as np

from taichi_sim.formulas.principal import Principal
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    det,
    exp,
    gram,
    identity_like,
    log,
    maximum,
)
from taichi_sim.materials.elastic import lame

Moduli = tuple[Scalar, Scalar]
"""μ and λ at rest [Pa]."""


class _Split:
    """A deformation, split into its changes of shape and of volume."""

    def __init__(self, F: Matrix, moduli: Moduli) -> None:
        self.B, self.eye, self.log_J = gram(F), identity_like(F), log(det(F))
        self.shrink = exp(self.log_J * (-2 / 3))
        """The factor that takes B = F Fᵀ to F̄ F̄ᵀ."""
        self.trace = np.trace(self.B) + (3 - len(F))
        self.excess = self.shrink * self.trace - 3
        """Ī₁ - 3"""
        self._bulk = moduli[1] + 2 / 3 * moduli[0]

    def stress(self, slope: Scalar) -> Matrix:
        """Returns τ of the volume's energy, and of one whose derivative by Ī₁ is `slope`."""
        deviator = self.B - self.trace * (1 / 3) * self.eye
        return (2 * slope * self.shrink) * deviator + self._bulk * self.log_J * self.eye

    def energy(self, of_shape: Scalar) -> Scalar:
        return of_shape + 0.5 * self._bulk * self.log_J * self.log_J


def _moduli(shear_modulus: Scalar, poisson_ratio: Scalar) -> Moduli:
    return lame(2 * shear_modulus * (1 + poisson_ratio), poisson_ratio)


def yeoh(
    F: Matrix, c1: Scalar, c2: Scalar = 0.0, c3: Scalar = 0.0, poisson_ratio: Scalar = 0.45
) -> Matrix:
    own = _Split(F, yeoh_moduli(c1, poisson_ratio))
    return own.stress(c1 + own.excess * (2 * c2 + 3 * c3 * own.excess))


def yeoh_energy(F: Matrix, c1: Scalar, c2: Scalar, c3: Scalar, poisson_ratio: Scalar) -> Scalar:
    """Σ cᵢ (Ī₁ - 3)ⁱ (Yeoh 1993)."""
    own = _Split(F, yeoh_moduli(c1, poisson_ratio))
    return own.energy(own.excess * (c1 + own.excess * (c2 + c3 * own.excess)))


def yeoh_moduli(c1: Scalar, poisson_ratio: Scalar, **_: Scalar) -> Moduli:
    return _moduli(2 * c1, poisson_ratio)


def yeoh_stiffening(c1: Scalar, c2: Scalar, c3: Scalar, **_: Scalar) -> Scalar:
    """Returns how much the modulus [Pa] has grown at a stretch of 2."""
    return 6 * c1 + 64 * np.maximum(c2, 0) + 290 * np.maximum(c3, 0)


def mooney_rivlin(F: Matrix, c10: Scalar, c01: Scalar, poisson_ratio: Scalar = 0.45) -> Matrix:
    own = _Split(F, mooney_rivlin_moduli(c10, c01, poisson_ratio))
    squared = gram(own.B)
    deviator = squared - (np.trace(squared) + (3 - len(F))) * (1 / 3) * own.eye
    return own.stress(c10 + c01 * (own.excess + 3)) - (2 * c01 * own.shrink**2) * deviator


def mooney_rivlin_energy(F: Matrix, c10: Scalar, c01: Scalar, poisson_ratio: Scalar) -> Scalar:
    """c₁₀ (Ī₁ - 3) + c₀₁ (Ī₂ - 3) (Mooney 1940, Rivlin 1948)."""
    own = _Split(F, mooney_rivlin_moduli(c10, c01, poisson_ratio))
    second = 0.5 * (own.trace**2 - np.sum(own.B * own.B) - (3 - len(F))) * own.shrink**2
    return own.energy(c10 * own.excess + c01 * (second - 3))


def mooney_rivlin_moduli(c10: Scalar, c01: Scalar, poisson_ratio: Scalar) -> Moduli:
    return _moduli(2 * (c10 + c01), poisson_ratio)


def mooney_rivlin_stiffening(c10: Scalar, c01: Scalar, **_: Scalar) -> Scalar:
    return 6 * np.abs(c10) + 24 * np.abs(c01)


def gent(F: Matrix, shear_modulus: Scalar, jm: Scalar, poisson_ratio: Scalar = 0.45) -> Matrix:
    own = _Split(F, gent_moduli(shear_modulus, poisson_ratio))
    return own.stress(0.5 * shear_modulus / maximum(1 - own.excess / jm, 1e-6))


def gent_energy(F: Matrix, shear_modulus: Scalar, jm: Scalar, poisson_ratio: Scalar) -> Scalar:
    """-½ μ Jₘ ln(1 - (Ī₁ - 3) / Jₘ) (Gent 1996)."""
    own = _Split(F, gent_moduli(shear_modulus, poisson_ratio))
    return own.energy(-0.5 * shear_modulus * jm * log(1 - own.excess / jm))


def gent_moduli(shear_modulus: Scalar, poisson_ratio: Scalar, **_: Scalar) -> Moduli:
    return _moduli(shear_modulus, poisson_ratio)


def gent_stiffening(shear_modulus: Scalar, jm: Scalar, **_: Scalar) -> Scalar:
    return 3 * shear_modulus / np.maximum(1 - 2.25 / jm, 0.1) ** 3


def ogden(
    F: Matrix,
    mu1: Scalar,
    alpha1: Scalar,
    mu2: Scalar = 0.0,
    alpha2: Scalar = 2.0,
    mu3: Scalar = 0.0,
    alpha3: Scalar = 2.0,
    poisson_ratio: Scalar = 0.45,
) -> Matrix:
    terms = ((mu1, alpha1), (mu2, alpha2), (mu3, alpha3))
    own, axes = _Split(F, _moduli(_ogden_shear(terms), poisson_ratio)), Principal(F)
    values = sum(mu * _powers(axes, alpha) for mu, alpha in terms)
    return axes.matrix((values - np.sum(values) * (1 / 3))[: len(F)]) + own.stress(0.0)


def ogden_energy(F: Matrix, poisson_ratio: Scalar, **constants: Scalar) -> Scalar:
    """Σ μₚ / αₚ (λ̄₁^αₚ + λ̄₂^αₚ + λ̄₃^αₚ - 3) (Ogden 1972)."""
    own, axes = _Split(F, ogden_moduli(poisson_ratio, **constants)), Principal(F)
    parts = (mu / alpha * (np.sum(_powers(axes, alpha)) - 3) for mu, alpha in _terms(constants))
    return own.energy(sum(parts))


def ogden_moduli(poisson_ratio: Scalar, **constants: Scalar) -> Moduli:
    return _moduli(_ogden_shear(_terms(constants)), poisson_ratio)


def ogden_stiffening(**constants: Scalar) -> Scalar:
    return sum(np.abs(mu * alpha) * 2 ** np.abs(alpha) for mu, alpha in _terms(constants))


def _terms(constants: dict[str, Scalar]) -> list[tuple[Scalar, Scalar]]:
    return [(constants[f"mu{each}"], constants[f"alpha{each}"]) for each in "123"]


def _ogden_shear(terms: Any) -> Scalar:
    return sum(0.5 * mu * alpha for mu, alpha in terms)


def _powers(axes: Principal, alpha: Scalar) -> Any:
    """Returns the three principal stretches of F̄, to the power `alpha`."""
    strains = np.append(axes.strains, 0.0)[:3]
    return exp((strains - np.sum(strains) * (1 / 3)) * alpha)
