"""Fitting a model of rubber to test curves, and checking that it is stable.

The specimen counts as incompressible, so each test has a closed form.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares, lsq_linear

from taichi_sim.materials.models import MODELS

TESTS = {"uniaxial": (1, -0.5, -0.5), "biaxial": (1, 1, -2), "planar": (1, 0, -1)}
"""Each test's principal strains, over the first. Nothing presses along the last."""
LINEAR = {
    "neo_hookean": ("youngs_modulus",),
    "mooney_rivlin": ("c10", "c01"),
    "yeoh": ("c1", "c2", "c3"),
}
"""The models whose stress is linear in these constants."""
FITTED = (*LINEAR, "gent", "ogden")
RATIOS, FIRMNESS = (0.499, 0.4995, 0.4999), 60
"""Poisson's ratio is the first of these whose bulk modulus is so many times the greatest stress."""
STEEPEST_EXPONENT = 12
FURTHEST_CHECKED = 10.0
"""The stretch up to which stability is checked, if the curves end before it."""


class Curve(NamedTuple):
    test: str
    stretches: np.ndarray
    stresses: np.ndarray
    """Nominal stresses [Pa]."""

    @property
    def strains(self) -> np.ndarray:
        """The principal logarithmic strains, (3, rows)."""
        return np.outer(TESTS[self.test], np.log(self.stretches))


@dataclass(frozen=True)
class FittedMaterial:
    model: str
    constants: dict[str, float]
    """By the names of the model's function."""

    def differences(self, strains: np.ndarray) -> np.ndarray:
        """Returns the first two principal stresses less the third [Pa], (2, rows)."""
        model, F = MODELS[self.model], np.eye(3)[..., None] * np.exp(strains)
        numbers = [*(model.constants | self.constants).values()]
        if model.takes_moduli:
            numbers = [self.constants["youngs_modulus"] / 3, 0.0]
        stress = model.stress(F, np.zeros(1), np.reshape(numbers, (-1, 1)))
        return stress[[0, 1], [0, 1]] - stress[2, 2]

    @property
    def shear_modulus(self) -> float:
        """The shear modulus at rest [Pa]."""
        return float(self.differences(np.array([[1e-4], [0], [-1e-4]]))[0, 0] / 4e-4)

    def stresses(self, curve: Curve) -> np.ndarray:
        """Returns the nominal stresses [Pa] at a curve's stretches."""
        return self.differences(curve.strains)[0] / curve.stretches

    def error(self, curve: Curve) -> float:
        """Returns the root mean square of the errors, over that of the stresses."""
        errors = self.stresses(curve) - curve.stresses
        return float(np.linalg.norm(errors) / np.linalg.norm(curve.stresses))

    def stable_range(self, test: str, furthest: float) -> tuple[float, float]:
        """Returns the stretches, within 1 / `furthest` and that, between which more strain always
        takes more stress (Drucker 1959)."""
        ends, step = [], 1e-4 * np.array([[1, 0], [0, 1], [-1, -1]])
        for side in (-1, 1):
            along = side * np.linspace(0, np.log(furthest), 200)
            strains = np.outer(TESTS[test], along)
            slopes = [
                self.differences(strains + each[:, None])
                - self.differences(strains - each[:, None])
                for each in step.T
            ]
            is_stable = (np.linalg.det(np.transpose(slopes)) > 0) & (slopes[0][0] > 0)
            if self.model == "gent":
                is_stable &= _excess(strains) < self.constants["jm"]
            first_unstable = int(np.append(is_stable, False).argmin())
            ends.append(float(np.exp(along[max(first_unstable - 1, 0)])))
        return ends[0], ends[1]

    def is_stable_over(self, curves: Sequence[Curve]) -> bool:
        """Whether it is stable in every test, until that is as severe as the curves are."""
        reach = max(_excess(each.strains).max() for each in curves)
        for test, ratios in TESTS.items():
            ends = np.log(self.stable_range(test, 2 * furthest_of(curves)))
            is_cut = np.abs(ends) < 0.99 * np.log(2 * furthest_of(curves))
            if np.any(is_cut & (_excess(np.outer(ratios, ends)) < 0.9 * reach)):
                return False
        return True

    def as_material(self, curves: Sequence[Curve]) -> dict[str, Any]:
        """Returns what a scene's `material` holds."""
        model, found = MODELS[self.model], dict[str, Any]()
        for name, value in self.constants.items():
            key, index = model.place_of(name)
            found[key] = value if index is None else [*found.get(key, ()), value]
        shear = self.shear_modulus
        needed = FIRMNESS * max(np.abs(each.stresses * each.stretches).max() for each in curves)
        ratio = next((each for each in RATIOS if shear / (1 - 2 * each) > needed), RATIOS[-1])
        return {"model": self.model, **found, "poisson_ratio": ratio}


def furthest_of(curves: Sequence[Curve]) -> float:
    return max(FURTHEST_CHECKED, *(each.stretches.max() for each in curves))


def fit(model: str, curves: Sequence[Curve]) -> FittedMaterial:
    """Returns the least-squares fit, in which each curve counts alike. If that is unstable within
    the curves' reach, it returns the best that has no negative constant."""
    if model == "gent":
        return _gent(curves)
    if model == "ogden":
        return _ogden(curves)
    names = LINEAR[model]
    units = [FittedMaterial(model, {name: float(name == own) for name in names}) for own in names]
    for least in (-np.inf, 0.0):
        values = _linear(curves, [each.stresses for each in units], least)[0]
        found = _rounded(model, dict(zip(names, values, strict=True)))
        if found.is_stable_over(curves):
            break
    return found


def _linear(
    curves: Sequence[Curve], basis: Sequence[Callable], least: float = 0.0
) -> tuple[Any, Any]:
    """Returns the best factors, from `least` up, on functions of a curve, and the residuals."""
    sizes = [np.linalg.norm(each.stresses) for each in curves]
    matrix = np.vstack(
        [
            np.transpose([own(each) for own in basis]) / size
            for each, size in zip(curves, sizes, strict=True)
        ]
    )
    wanted = np.concatenate(
        [each.stresses / size for each, size in zip(curves, sizes, strict=True)]
    )
    scales = np.linalg.norm(matrix, axis=0) + 1e-300
    found = lsq_linear(matrix / scales, wanted, (least, np.inf), "bvls")
    return found.x / scales, found.fun


def _gent(curves: Sequence[Curve]) -> FittedMaterial:
    reach = max(_excess(each.strains).max() for each in curves)

    def solved(share: Any) -> tuple[Any, Any]:
        unit = FittedMaterial("gent", {"shear_modulus": 1.0, "jm": reach / share[0]})
        return _linear(curves, [unit.stresses])

    share = least_squares(lambda own: solved(own)[1], [0.3], bounds=(1e-4, 0.98)).x
    return _rounded("gent", {"shear_modulus": solved(share)[0][0], "jm": reach / share[0]})


def _ogden(curves: Sequence[Curve]) -> FittedMaterial:
    """Each term's μ α is kept from below 0, which makes the model stable at any strain. One test
    says nothing of negative exponents, which would make it far too stiff in another."""

    def term(alpha: float) -> Callable[[Curve], Any]:
        def stresses(curve: Curve) -> Any:
            powers = np.exp(alpha * curve.strains)
            return (powers[0] - powers[2]) / (alpha * curve.stretches)

        return stresses

    def solved(alphas: Any) -> tuple[Any, Any]:
        return _linear(curves, [*map(term, alphas)])

    is_broad = any(each.test == "biaxial" or each.stretches.min() < 0.9 for each in curves)
    bounds = -STEEPEST_EXPONENT if is_broad else 0.5, STEEPEST_EXPONENT
    starts = combinations([-4.1, -1.9] * is_broad + [0.9, 2.1, 3.9, 7.1], 3)
    fits = (
        least_squares(lambda own: solved(own)[1], each, bounds=bounds, max_nfev=40)
        for each in starts
    )
    alphas = min(fits, key=lambda each: each.cost).x
    terms = [
        (each / alpha, alpha) for each, alpha in zip(solved(alphas)[0], alphas, strict=True) if each
    ]
    named = {
        f"{name}{at}": own
        for at, pair in enumerate(terms, 1)
        for name, own in zip(("mu", "alpha"), pair, strict=True)
    }
    return _rounded("ogden", named)


def _rounded(model: str, constants: dict[str, Any]) -> FittedMaterial:
    return FittedMaterial(model, {name: float(f"{each:.5g}") for name, each in constants.items()})


def _excess(strains: np.ndarray) -> np.ndarray:
    """Returns I₁ - 3."""
    return np.exp(2 * strains).sum(axis=0) - 3
