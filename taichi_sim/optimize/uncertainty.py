"""How well a fit's data settle its parameters, from the slopes of its errors at the best values."""

from itertools import combinations
from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.optimize.space import Space
from taichi_sim.scene.keys import format_key

MOST_NUMBERS = 24
STEP = 3e-3
"""In spans. It is long enough for f32."""
ALIKE, THE_SAME = 0.98, 0.999
"""Correlations. The first counts only with a standard error above WIDE."""
WIDE = 0.01
"""In spans."""
UNSEEN = 1e-7
"""A combination of parameters with less than this of the largest curvature changes nothing."""


def is_small_fit(loss: Loss) -> bool:
    terms = [term for _, _, term in _counted(loss)]
    count = sum(value.size for value in loss.model.parameters.initial.values())
    return (
        bool(terms)
        and all(term.residuals for term in terms)
        and count <= MOST_NUMBERS
        and not (loss.own or loss.job.randomize)
    )


def standard_errors(loss: Loss, space: Space, x: np.ndarray) -> tuple[Values, list[str]]:
    """In physical units, and infinite where the data say nothing; and warnings."""
    values = space.values(x)
    free = np.flatnonzero(space.low < space.high)
    names = [
        format_key((name, *index))
        for name, value in values.items()
        for index in np.ndindex(value.shape)
    ]
    try:
        parts = _residuals(loss, values)
        slopes = [_slopes(loss, space, x, index) for index in free.tolist()]
    except DivergenceError:
        return {}, ["there are no standard errors, because a run close to the best diverged"]
    curvature, scatter = np.zeros((2, len(free), len(free)))
    for number, ((_, weight, term), errors) in enumerate(zip(_counted(loss), parts, strict=True)):
        known = ~np.isnan(errors)
        jacobian = np.column_stack([each[number][known] for each in slopes])
        own = weight / known.sum() * jacobian.T @ jacobian
        variance = np.nansum(errors**2) / max(known.sum() - len(free) / len(parts), 1)
        curvature += own
        scatter += weight / known.sum() * own * variance * _persistence(errors)
        for label in () if term.shared_rows is None else np.unique(term.shared_rows):
            sums = np.array(
                [np.nansum(each[number][term.shared_rows == label], axis=0) for each in slopes]
            )
            scatter += (weight / known.sum()) ** 2 * variance / 2 * sums @ sums.T
    sizes = np.sqrt(np.diag(curvature))
    seen = sizes > UNSEEN**0.5 * 1e-2 * sizes.max()
    units = np.outer(*[np.where(seen, sizes, np.inf)] * 2)
    strengths, axes = np.linalg.eigh(curvature / units)
    inverse = axes / np.maximum(strengths, UNSEEN) @ axes.T
    spread = np.zeros(len(x))
    spread[free] = np.sqrt(np.maximum(np.diag(inverse @ (scatter / units) @ inverse / units), 0))
    spread[free[np.diag(inverse) > 1e-2 / UNSEEN]] = np.inf

    warnings = [f"the data do not depend on '{names[index]}'" for index in free[~seen]]
    correlation = inverse / np.sqrt(np.outer(np.diag(inverse), np.diag(inverse)))
    warnings += [
        f"the data cannot tell '{names[free[a]]}' from '{names[free[b]]}' "
        f"(their correlation is {correlation[a, b]:.3f})"
        for a, b in combinations(range(len(free)), 2)
        if abs(correlation[a, b]) > (ALIKE if spread[free[[a, b]]].max() > WIDE else THE_SAME)
    ]
    warnings += [
        f"'{names[index]}' ended at a bound, so its standard error means little"
        for index in free
        if min(x[index] - space.low[index], space.high[index] - x[index]) < 1e-6
    ]
    scales = space.gradient(values, {name: np.ones_like(value) for name, value in values.items()})
    return {
        name: (spread * scales)[space.slices[name]].reshape(values[name].shape) for name in values
    }, warnings


def _counted(loss: Loss) -> list[tuple[CaseLoss, float, Any]]:
    """Each term that reads the run, with its case and its weight."""
    return [
        (each, abs(each.case.weights[name]), term)
        for each in loss.counted
        for name, term in each.case.terms.items()
        if term.series and each.case.weights[name]
    ]


def _residuals(loss: Loss, values: Values) -> list[np.ndarray]:
    loss.evaluate(values)
    return [term.residuals(each.recording.series[term.series]) for each, _, term in _counted(loss)]


def _slopes(loss: Loss, space: Space, x: np.ndarray, index: int) -> list[np.ndarray]:
    ends = [
        np.clip(x + side * STEP * (np.arange(len(x)) == index), space.low, space.high)
        for side in (-1, 1)
    ]
    before, after = (_residuals(loss, space.values(end)) for end in ends)
    return [(b - a) / (ends[1] - ends[0])[index] for a, b in zip(before, after, strict=True)]


def _persistence(errors: np.ndarray) -> float:
    """How many rows count as one, since errors last from row to row (as an AR(1) series)."""
    plain = np.nan_to_num(errors)
    likeness = max(np.sum(plain[1:] * plain[:-1]) / (np.sum(plain**2) or 1), 0)
    return float(min((1 + likeness) / (1 - likeness), len(errors)))
