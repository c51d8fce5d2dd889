"""A fit's uncertainty due to noise and discretisation, from the Jacobian of its residuals."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.model.objectives.terms import Term
from taichi_sim.model.parameters import Values
from taichi_sim.model.refinement import Changes
from taichi_sim.optimize.inertias import is_whole_inertia
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.optimize.space import Space
from taichi_sim.rollout.checkpoints import Checkpoints
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.keys import format_key

MAX_NUMBERS = 24
STEP = 3e-3
"""The finite-difference step in `Space` units. It is long enough for f32."""
ALIKE, THE_SAME = 0.98, 0.999
"""The correlations that are warned of. The first applies only to a standard error above `WIDE`."""
WIDE = 0.01
"""A standard error, in `Space` units."""
UNSEEN = 1e-7
"""The relative curvature below which a combination of parameters is unidentifiable."""


def is_small_fit(loss: Loss) -> bool:
    terms = [term for _, term in _counted(loss.counted)]
    count = sum(value.size for value in loss.model.parameters.initial.values())
    return (
        bool(terms)
        and all(term.residuals for term in terms)
        and count <= MAX_NUMBERS
        and not (loss.own or loss.job.randomize)
        and not any(map(is_whole_inertia, loss.model.parameters.bindings.values()))
    )


class LinearisedFit:
    """The residuals of a small fit, linearised in its free variables around `x`.

    Making one raises a DivergenceError if a run close to `x` diverges.
    """

    def __init__(self, loss: Loss, space: Space, x: np.ndarray) -> None:
        self._loss, self._space, self._x = loss, space, x
        self._values = space.values(x)
        self._free = np.flatnonzero(space.low < space.high)
        self._errors = _residuals(loss, self._values)
        by_number = [_slopes(loss, space, x, index) for index in self._free.tolist()]
        self._slopes = [np.stack(each, axis=-1) for each in zip(*by_number, strict=True)]
        """Each term's Jacobian, (rows, components, free variables), with NaN for missing data."""
        self._weights = [
            weight / np.count_nonzero(~np.isnan(errors))
            for (weight, _), errors in zip(_counted(loss.counted), self._errors, strict=True)
        ]
        """The weight of one squared residual of each term."""
        curvature = sum(
            weight * _gram(slopes)
            for weight, slopes in zip(self._weights, self._slopes, strict=True)
        )
        sizes = np.sqrt(np.diag(curvature))
        self._seen = sizes > UNSEEN**0.5 * 1e-2 * sizes.max()
        self._units = np.outer(*[np.where(self._seen, sizes, np.inf)] * 2)
        strengths, axes = np.linalg.eigh(curvature / self._units)
        self._inverse = axes / np.maximum(strengths, UNSEEN) @ axes.T
        """The inverse of the Gauss-Newton Hessian, which `_units` scales to a unit diagonal."""

    def standard_errors(self) -> Values:
        """Returns the standard errors in physical units, infinite where the data say nothing."""
        return self._in_physical_units(self._spread())

    def warnings(self) -> list[str]:
        space, x, free, spread = self._space, self._x, self._free, self._spread()
        names = [
            format_key((name, *index))
            for name, value in self._values.items()
            for index in np.ndindex(value.shape)
        ]
        warnings = [f"the data do not depend on '{names[index]}'" for index in free[~self._seen]]
        correlation = self._inverse / np.sqrt(np.outer(*[np.diag(self._inverse)] * 2))
        warnings += [
            f"the data cannot tell '{names[free[a]]}' from '{names[free[b]]}' "
            f"(their correlation is {correlation[a, b]:.3f})"
            for a, b in combinations(range(len(free)), 2)
            if abs(correlation[a, b]) > (ALIKE if spread[[a, b]].max() > WIDE else THE_SAME)
        ]
        return warnings + [
            f"'{names[index]}' ended at a bound, so its standard error means little"
            for index in free
            if min(x[index] - space.low[index], space.high[index] - x[index]) < 1e-6
        ]

    def shifts(self, refinement: Callable[[Model], Changes]) -> Values:
        """Returns how far each value would move in the refined scenes, by one Gauss-Newton step.

        The shifts are in physical units, and infinite where the data say nothing.
        """
        cases = []
        for each in self._loss.counted:
            plain = each.case.model.resolved(self._values)
            case = each.case.of_scene(with_values(plain, refinement(Model(plain))))
            cases.append(CaseLoss(case, Checkpoints(), None))
            cases[-1].evaluate({})
        parts = zip(self._weights, self._slopes, self._errors, _latest(cases), strict=True)
        pull = sum(
            weight * np.nansum(slopes * (coarse - fine)[..., None], axis=(0, 1))
            for weight, slopes, coarse, fine in parts
        )
        step = self._inverse / self._units @ pull
        shifts = self._in_physical_units(np.where(self._is_unidentifiable, np.inf, step))
        for name, binding in self._loss.model.parameters.bindings.items():
            if binding.spec.scale == "log":
                value = self._values[name]
                with np.errstate(over="ignore"):
                    shifts[name] = value * np.expm1(shifts[name] / value)
        return shifts

    @property
    def _is_unidentifiable(self) -> np.ndarray:
        return np.diag(self._inverse) > 1e-2 / UNSEEN

    def _spread(self) -> np.ndarray:
        """Returns the standard errors of the free variables, in `Space` units."""
        scatter = np.zeros_like(self._inverse)
        terms = [term for _, term in _counted(self._loss.counted)]
        for term, weight, errors, slopes in zip(
            terms, self._weights, self._errors, self._slopes, strict=True
        ):
            rows = np.count_nonzero(~np.isnan(errors)) - len(self._free) / len(terms)
            variance = np.nansum(errors**2) / max(rows, 1)
            scatter += weight**2 * variance * _autocorrelation_time(errors) * _gram(slopes)
            for label in () if term.shared_rows is None else np.unique(term.shared_rows):
                sums = np.nansum(slopes[term.shared_rows == label], axis=0)
                scatter += weight**2 * variance / 2 * sums.T @ sums
        covariance = self._inverse @ (scatter / self._units) @ self._inverse / self._units
        return np.where(
            self._is_unidentifiable, np.inf, np.sqrt(np.maximum(np.diag(covariance), 0))
        )

    def _in_physical_units(self, changes: np.ndarray) -> Values:
        """Converts small changes of the free variables from `Space` units to physical units."""
        space, values, whole = self._space, self._values, np.zeros(len(self._x))
        whole[self._free] = changes
        whole *= space.gradient(values, {name: np.ones_like(each) for name, each in values.items()})
        return {name: whole[space.slices[name]].reshape(values[name].shape) for name in values}


def _gram(slopes: np.ndarray) -> np.ndarray:
    jacobian = np.nan_to_num(slopes).reshape(-1, slopes.shape[-1])
    return jacobian.T @ jacobian


def _terms_of(case: CaseLoss) -> dict[str, Term]:
    """Returns the terms that depend on the run and have a nonzero weight."""
    terms = case.case.terms.items()
    return {name: term for name, term in terms if term.series and case.case.weights[name]}


def _counted(cases: Sequence[CaseLoss]) -> list[tuple[float, Term]]:
    """Returns (absolute weight, term) for each term that depends on the run."""
    return [
        (abs(each.case.weights[name]), term)
        for each in cases
        for name, term in _terms_of(each).items()
    ]


def _latest(cases: Sequence[CaseLoss]) -> list[np.ndarray]:
    """Returns the residuals of each term in the cases' latest runs."""
    return [
        term.residuals(each.latest.recording.series[term.series])
        for each in cases
        for term in _terms_of(each).values()
        if term.residuals and term.series
    ]


def _residuals(loss: Loss, values: Values) -> list[np.ndarray]:
    loss.evaluate(values)
    return _latest(loss.counted)


def _slopes(loss: Loss, space: Space, x: np.ndarray, index: int) -> list[np.ndarray]:
    ends = [
        np.clip(x + side * STEP * (np.arange(len(x)) == index), space.low, space.high)
        for side in (-1, 1)
    ]
    before, after = (_residuals(loss, space.values(end)) for end in ends)
    return [(b - a) / (ends[1] - ends[0])[index] for a, b in zip(before, after, strict=True)]


def _autocorrelation_time(errors: np.ndarray) -> float:
    """Returns how many rows count as one independent sample, taking the residuals as AR(1)."""
    plain = np.nan_to_num(errors)
    likeness = max(np.sum(plain[1:] * plain[:-1]) / (np.sum(plain**2) or 1), 0)
    return float(min((1 + likeness) / (1 - likeness), len(errors)))
