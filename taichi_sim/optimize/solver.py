"""Solving a job: an optimiser, and the record of where it went."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.optimizers import METHODS, Point, Search
from taichi_sim.optimize.space import Space


@dataclass(frozen=True)
class Iteration:
    number: int
    """0 is the start."""
    loss: float
    terms: dict[str, float]
    """Without their weights."""
    values: Values


class Solver:
    def __init__(self, loss: Loss, on_iteration: Callable[[Iteration], None]) -> None:
        self._loss, self._on_iteration = loss, on_iteration
        self._space = Space(loss.model.parameters)
        self.history: list[Iteration] = []
        self.evaluations = self.divergences = 0

    @property
    def best(self) -> Iteration:
        return min(self.history, key=lambda iteration: iteration.loss)

    def solve(self) -> str:
        """Returns why it ended. Raises DivergenceError only if the start itself diverges."""
        space, settings = self._space, self._loss.job.optimizer
        start = self._evaluate(np.zeros_like(space.low))
        self._accept(start)
        search = Search(self._evaluate, self._accept, space.low, space.high, settings)
        return METHODS[settings.method](search, start)

    def _evaluate(self, x: np.ndarray) -> Point:
        values = self._space.values(x)
        self.evaluations += 1
        try:
            loss, gradient = self._loss.value_and_grad(values)
            self._require_finite(gradient)
        except DivergenceError:
            self.divergences += 1
            raise
        return Point(x.copy(), loss, self._space.gradient(values, gradient), self._loss.terms)

    def _require_finite(self, gradient: Values) -> None:
        model = self._loss.model
        for name, slope in gradient.items():
            if not np.isfinite(slope).all():
                cause = (
                    f"the gradient by '{name}' is not finite. The motion may be chaotic (shorten "
                    "`duration`), or a friction is 0, where the geometric mean has no slope."
                )
                raise DivergenceError(model.bodies[0].name, 0.0, cause)

    def _accept(self, point: Point) -> None:
        values = self._space.values(point.x)
        self.history.append(Iteration(len(self.history), point.loss, point.terms, values))
        self._on_iteration(self.history[-1])
