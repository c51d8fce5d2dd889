"""Bounded L-BFGS that recovers from diverged runs and does not depend on the loss's scale."""

from contextlib import suppress

import numpy as np
import scipy.optimize

from taichi_sim.errors import DivergenceError
from taichi_sim.optimize.search import BACKTRACKS, BLOCKED, RAN_OUT, Point, Search

SETTLED = 1e-4
"""The length of a small step, in `Space` units. The search has converged when one fails, or two in
a row each gain under half as much as the step before. In a narrow valley, they keep gaining."""

_STALLED = "no step down the gradient lowers the loss; if it is rough, try adam"


def lbfgs(search: Search, point: Point) -> str:
    """Runs SciPy's L-BFGS-B. After a divergence it restarts in a box that excludes that point."""
    run = _LbfgsRun(search, point)
    reach, retreats = np.inf, 0
    while run.iterations < search.settings.iterations:
        center, before = run.point.x, run.iterations
        try:
            with suppress(_Settled):
                run.descend(reach)
        except DivergenceError as error:
            retreats = retreats + 1 if run.iterations == before else 1
            run.take_best_trial()
            reach = np.abs(run.tried - run.point.x).max() / 2
            if retreats > BACKTRACKS or reach < SETTLED:
                return f"{BLOCKED}: {error}"
            continue
        if run.take_best_trial() or np.abs(run.point.x - center).max() >= 0.99 * reach:
            reach *= 2
        elif run.iterations < search.settings.iterations:
            return "converged" if run.steepness(run.point) <= 0.05 * run.steepest else _STALLED
    return RAN_OUT


class _Settled(Exception):
    """Stops SciPy's search, whose own convergence tests depend on the scale of the loss."""


def _is_near(a: Point, b: Point) -> bool:
    return bool(np.abs(a.x - b.x).max() < SETTLED)


class _LbfgsRun:
    def __init__(self, search: Search, point: Point) -> None:
        self.search, self.point, self.tried, self.iterations = search, point, point.x, 0
        self.best, self.steepest = point, self.steepness(point)

    def steepness(self, point: Point) -> float:
        """Returns the norm of the gradient, projected onto the bounds."""
        free = np.where(point.gradient > 0, point.x > self.search.low, point.x < self.search.high)
        return float(np.linalg.norm(point.gradient[free]))

    def take_best_trial(self) -> bool:
        """Accepts the best trial of a failed line search. Returns whether it lowered the loss."""
        better = self.best.loss < self.point.loss and not _is_near(self.best, self.point)
        if better and self.iterations < self.search.settings.iterations:
            self._accept(self.best)
        return better

    def _accept(self, point: Point) -> None:
        self.point, self.iterations = point, self.iterations + 1
        self.steepest = max(self.steepest, self.steepness(point))
        self.search.accept(point)

    def descend(self, reach: float) -> None:
        """Runs L-BFGS-B from `point`, moving no further than `reach` along any axis."""
        search, start = self.search, self.point
        steepness = self.steepness(start)
        if not steepness:
            return
        # SciPy's first step is the gradient, clipped to length 1. This scaling gives the gradient
        # that length for any loss, and makes the step `learning_rate` long in `Space` units.
        unit = min(search.settings.rate, reach)
        latest, small_steps, last_gain = start, 0, np.inf

        def scaled(y: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            self.tried = start.x + unit * y
            if not np.array_equal(self.tried, latest.x):
                latest = search.evaluate(self.tried)
                self.best = min(self.best, latest, key=lambda point: point.loss)
                if latest.loss >= self.point.loss and _is_near(latest, self.point):
                    raise _Settled  # From here on, the line search would follow only rounding.
            return (latest.loss - start.loss) / (steepness * unit), latest.gradient / steepness

        def on_iteration(_: np.ndarray) -> None:
            nonlocal small_steps, last_gain
            gain = self.point.loss - latest.loss
            is_small = _is_near(latest, self.point) and gain < last_gain / 2
            small_steps, last_gain = small_steps + 1 if is_small else 0, gain
            self._accept(latest)
            if small_steps == 2:
                raise _Settled

        low = np.maximum(search.low - start.x, -reach)
        high = np.minimum(search.high - start.x, reach)
        remaining = search.settings.iterations - self.iterations
        scipy.optimize.minimize(
            scaled,
            np.zeros_like(start.x),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(low / unit, high / unit),
            callback=on_iteration,
            options={"maxiter": remaining, "ftol": 0, "gtol": 1e-9},
        )
