"""A fit's uncertainty due to noise and discretisation, from the Jacobian of its residuals."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.model.objectives.terms import Term
from taichi_sim.model.parameters import Values
from taichi_sim.model.refinement import Changes
from taichi_sim.optimize.inertias import is_whole_inertia
from taichi_sim.optimize.linearisation import Linearisation, LinearTerm, errors_of
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.optimize.space import Space
from taichi_sim.rollout.checkpoints import Checkpoints
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.keys import format_key

ALIKE, THE_SAME = 0.98, 0.999
"""The correlations that are warned of. The first applies only to a standard error above `WIDE`."""
WIDE = 0.01
"""A standard error, in `Space` units."""
UNSEEN = 1e-7
"""The relative curvature below which a combination of parameters is unidentifiable."""


def is_small_fit(loss: Loss) -> bool:
    counted = [(case, term) for case, _, term in loss.prepared.counted_terms if _is_data(term)]
    return (
        bool(counted)
        # A window's jumps feed the data's noise into the run, which a standard error would miss.
        and all(term.is_fit and not case.windows for case, term in counted)
        and all(_is_data(term) or not term.is_fit for *_, term in loss.prepared.counted_terms)
        and loss.prepared.has_few_numbers
        and not (loss.own or loss.job.randomize)
        and not any(map(is_whole_inertia, loss.model.parameters.bindings.values()))
    )


class LinearisedFit:
    """The errors of a small fit, linearised in its free variables around `x`."""

    def __init__(self, loss: Loss, space: Space, x: np.ndarray, found: Linearisation) -> None:
        self._loss, self._space, self._x = loss, space, x
        self._values, self._free = space.values(x), space.free
        self._parts = [
            replace(each, weights=np.abs(each.weights))
            for each in found.parts
            if _is_data(each.term)
        ]
        curvature = sum(each.weights.max() * _gram(_known_slopes(each)) for each in self._parts)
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
        fine = [
            errors
            for each in cases
            for name, errors in errors_of(
                each, each.case.model.parameters.numbers, each.latest.recording.series
            ).items()
            if _is_data(each.case.terms[name])
        ]
        pull = sum(
            np.einsum("rc,rcp->p", each.weights * (each.errors - errors), each.slopes)
            for each, errors in zip(self._parts, fine, strict=True)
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
        for each in self._parts:
            term, weight, known = each.term, each.weights.max(), each.weights != 0
            excess = each.squares.excess(each.errors) * np.ones(known.shape)
            errors, slopes = known * each.errors / excess, _known_slopes(each)
            rows = known.sum() - len(self._free) / len(self._parts)
            # This is Huber's variance of a robust estimate. Plain squares have an excess of 1.
            variance = np.sum(errors**2) / max(rows, 1) / np.mean(excess[known] ** -3) ** 2
            scatter += weight**2 * variance * _autocorrelation_time(errors) * _gram(slopes)
            if len(term.rows_per_frame):  # This is the sandwich estimate, with frames as clusters.
                starts = np.cumsum([0, *term.rows_per_frame[:-1]])
                pulls = np.add.reduceat(np.einsum("rc,rcp->rp", errors, slopes), starts)
                repeats = _autocorrelation_time(pulls) / np.mean(excess[known] ** -3) ** 2
                scatter += weight**2 * repeats * pulls.T @ pulls
            for label in () if term.shared_rows is None else np.unique(term.shared_rows):
                sums = np.sum(slopes[term.shared_rows == label], axis=0)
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


def _is_data(term: Term) -> bool:
    """Returns whether it judges the run. The errors of a filtered log are too far from white."""
    return bool(term.series)


def _known_slopes(part: LinearTerm) -> np.ndarray:
    return part.slopes * (part.weights != 0)[..., None]


def _gram(slopes: np.ndarray) -> np.ndarray:
    return np.einsum("rcp,rcq->pq", slopes, slopes)


def _autocorrelation_time(errors: np.ndarray) -> float:
    """Returns how many rows count as one independent sample, taking the residuals as AR(1)."""
    likeness = max(np.sum(errors[1:] * errors[:-1]) / (np.sum(errors**2) or 1), 0)
    return float(min((1 + likeness) / (1 - likeness), len(errors)))
