"""A job's errors and their Jacobian, where its terms are sums of squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from taichi_sim.model.objectives.terms import Series, Squares, Term
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.forward_mode import Neighbourhood, trials_of
from taichi_sim.optimize.loss import CaseLoss, Evaluation, Loss, Trial, total_of
from taichi_sim.rollout.world import AS_STATED, Continuation, World
from taichi_sim.scene.numbers import Numbers


@dataclass(frozen=True)
class LinearTerm:
    """One term in one world."""

    term: Term
    squares: Squares
    weights: np.ndarray
    """The weight of each squared error in the loss."""
    errors: np.ndarray
    slopes: np.ndarray
    """The errors' derivatives, (rows, components, directions)."""

    @property
    def residuals(self) -> np.ndarray:
        """The numbers whose squares add up to its part of the loss. Gaps are left out."""
        scales = np.sqrt(2 * self.weights / (1 + self.squares.excess(self.errors)))
        return (scales * self.errors)[self.weights != 0]

    @property
    def jacobian(self) -> np.ndarray:
        """The derivatives of the `residuals`, (residuals, directions)."""
        excess = self.squares.excess(self.errors)
        scales = np.sqrt(self.weights * (1 + excess) / 2) / excess
        return (scales[..., None] * self.slopes)[self.weights != 0]


@dataclass(frozen=True)
class Linearisation:
    evaluation: Evaluation
    parts: list[LinearTerm]

    def quadratic(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the loss's gradient and Gauss-Newton Hessian by the directions. A robust term
        is reweighted, which bounds it from above."""
        gradient: Any = 0.0
        hessian: Any = 0.0
        for each in self.parts:
            weights = 2 * each.weights / each.squares.excess(each.errors)
            gradient += np.einsum("rc,rcp->p", weights * each.errors, each.slopes)
            hessian += np.einsum("rcp,rcq->pq", weights[..., None] * each.slopes, each.slopes)
        return gradient, hessian

    @property
    def residuals(self) -> np.ndarray:
        return np.concatenate([each.residuals for each in self.parts])

    @property
    def jacobian(self) -> np.ndarray:
        return np.concatenate([each.jacobian for each in self.parts])


def linearise(
    loss: Loss,
    values: Mapping[str, Any],
    directions: Sequence[Values],
    continuation: Continuation = AS_STATED,
    is_exact: bool = False,
) -> Linearisation:
    """Linearises the terms that are sums of squares. See `Neighbourhood.slopes`."""
    trials, evaluations, parts = trials_of(loss, values, continuation), [], []
    found = loss.runner(partial(_linearise_each, directions, is_exact), trials)
    for trial, (evaluation, linear) in zip(trials, found, strict=True):
        evaluations.append((case := trial.case.case, evaluation))
        for name, (errors, slopes) in linear.items():
            term, share = case.terms[name], case.weights[name] / len(case.draws)
            assert term.squares
            weights = share * term.squares.shares * np.ones(errors.shape)
            parts.append(LinearTerm(term, term.squares, weights, errors, slopes))
    return Linearisation(total_of(evaluations), parts)


def _linearise_each(directions: Sequence[Values], is_exact: bool, trials: Sequence[Trial]) -> list:
    return [_linearise_one(each, directions, is_exact) for each in trials]


def _linearise_one(
    trial: Trial, directions: Sequence[Values], is_exact: bool
) -> tuple[Evaluation, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Returns a world's evaluation, and the errors and their slopes by the names of the terms."""
    known = dict[World, dict[str, np.ndarray]]()

    def flat_errors(case: CaseLoss, world: World, series: Series) -> np.ndarray:
        if not (found := known.get(world)):
            found = errors_of(case, world.numbers, series)
        if not world.leader:
            known[world] = found
        return np.concatenate([[], *map(np.ravel, found.values())])

    around, case = Neighbourhood(trial, flat_errors), trial.case.case
    slopes, start, terms, linear = around.slopes(directions, is_exact).T, 0, {}, {}
    flat_errors(trial.case, around.world, around.series)
    for name, term in case.terms.items():
        if not term.squares or (errors := known[around.world].get(name)) is None:
            terms[name] = float(term.value(term.given(around.series), around.world.numbers))
            continue
        terms[name] = float(term.squares.total(errors))
        own = slopes[start : (start := start + errors.size)]
        linear[name] = errors, own.reshape(*errors.shape, len(directions))
    total = sum(case.weights[name] * value for name, value in terms.items())
    return Evaluation(total, terms, {}), linear


def errors_of(case: CaseLoss, numbers: Numbers, series: Series) -> dict[str, np.ndarray]:
    """Returns the errors of each term that is a sum of squares and has a weight, by its name."""
    return {
        name: term.squares.errors(term.given(series), numbers)
        for name, term in case.case.terms.items()
        if term.squares and case.case.weights[name]
    }


def each_number(values: Values) -> list[Values]:
    """Returns a direction for each number of the values, in their flat order."""
    return [
        {name: 1.0 * (np.arange(each.size) == at).reshape(each.shape)}
        for name, each in values.items()
        for at in range(each.size)
    ]
