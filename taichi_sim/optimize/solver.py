"""Solving a job: its stages in turn, and the record of where they went."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from taichi_sim.engine.trajectory import AS_STATED, Easing
from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.adam import adam
from taichi_sim.optimize.evolution import cma_es
from taichi_sim.optimize.journal import Journal
from taichi_sim.optimize.lbfgs import lbfgs
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.phases import Phase, phases_of
from taichi_sim.optimize.search import BLOCKED, RAN_OUT, Point, Search
from taichi_sim.optimize.space import Space
from taichi_sim.scene.job import Optimizer

METHODS = {"adam": adam, "lbfgs": lbfgs, "cma": cma_es}
NOISE_SAMPLES = 4
LEAST_GAIN = 1e-3
"""Of the loss. An iteration that gains less counts against `patience`."""

_REACHED = "the loss reached `stop_at`"


@dataclass(frozen=True)
class Iteration:
    number: int
    """0 is the start."""
    point: Point
    values: Values
    easing: Easing
    evaluations: int
    """Up to and with this one."""

    @property
    def rank(self) -> tuple[float, float, float]:
        """A loss counts only against those of a problem that is eased as little."""
        return -self.easing.sharpening, self.easing.smoothing, self.point.loss


class _Stop(Exception):
    """Ends a phase early, and says why."""


class Solver:
    def __init__(
        self, loss: Loss, journal: Journal, on_iteration: Callable[[Iteration], None]
    ) -> None:
        self._loss, self._journal, self._on_iteration = loss, journal, on_iteration
        self.space = Space(loss.model.parameters)
        self.history: list[Iteration] = []
        self.evaluations = self.divergences = 0
        self.slopes_seen = np.zeros(len(self.space.low), dtype=bool)
        """For each number, whether its gradient has ever been other than zero."""

    @property
    def best(self) -> Iteration:
        return min(self.history, key=lambda iteration: iteration.rank)

    def solve(self) -> str:
        """Returns why it ended. Raises DivergenceError only if the start itself diverges."""
        job, reason, origin = self._loss.job, RAN_OUT, np.zeros_like(self.space.low)
        for index, stage in enumerate(job.stages):
            for start in range(stage.starts):
                random = np.random.default_rng([job.scene.seed, index, start])
                x = self.space.anywhere(random) if start else origin
                for phase in phases_of(job, index):
                    before = len(self.history)
                    reason = self._run(stage, phase, x, random)
                    if reason == _REACHED and phase.easing == AS_STATED:
                        return reason
                    if found := self.history[before:]:
                        x = min(found, key=lambda each: each.rank).point.x
            origin = self.best.point.x if self.history else origin
        if not self.history:
            self._accept(AS_STATED, self._evaluate(AS_STATED, False, origin))
        return reason

    def _run(
        self, stage: Optimizer, phase: Phase, x: np.ndarray, random: np.random.Generator
    ) -> str:
        easing, count = replace(phase.easing, truncate=stage.truncate), len(phase.iterations)
        evaluate: Callable = partial(self._evaluate, easing, stage.method != "cma")
        if stage.noise:
            evaluate = partial(self._blurred, easing, stage, random)
        try:
            start = evaluate(x)
        except DivergenceError as error:
            if not self.history:
                raise
            return f"{BLOCKED}: {error}"
        record, idle = start.loss, 0

        def accept(point: Point) -> None:
            nonlocal record, idle
            self._accept(phase.easing, point)
            gained = point.loss < record - LEAST_GAIN * abs(record)
            record, idle = (point.loss, 0) if gained else (record, idle + (point is not start))
            if stage.stop_at is not None and point.loss <= stage.stop_at:
                raise _Stop(_REACHED)
            if idle == stage.patience:
                raise _Stop(f"{idle} iterations in a row gained nothing")

        try:
            if not any(
                each.easing == phase.easing and np.array_equal(each.point.x, x)
                for each in self.history
            ):
                count -= bool(self.history)
                accept(start)
            progress = (
                (phase.iterations.stop - count) / stage.iterations,
                phase.iterations.stop / stage.iterations,
            )
            settings = stage.model_copy(update={"iterations": count})
            search = Search(
                evaluate, accept, self.space.low, self.space.high, settings, progress, random
            )
            return METHODS[stage.method](search, start)
        except _Stop as stop:
            return str(stop)

    def _blurred(
        self, easing: Easing, stage: Optimizer, random: np.random.Generator, x: np.ndarray
    ) -> Point:
        """The true loss, with the mean of the gradients at opposite pairs of points around it."""
        point, gradients, count = (
            self._evaluate(easing, False, x),
            [],
            stage.samples or NOISE_SAMPLES,
        )
        changes = random.normal(0, stage.noise or 0, ((count + 1) // 2, len(x)))
        for change in np.vstack([changes, -changes])[:count]:
            with suppress(DivergenceError):
                near = np.clip(x + change, self.space.low, self.space.high)
                gradients.append(self._evaluate(easing, True, near).gradient)
        return (
            replace(point, gradient=np.mean(gradients, axis=0))
            if gradients
            else self._evaluate(easing, True, x)
        )

    def _evaluate(self, easing: Easing, differentiate: bool, x: np.ndarray) -> Point:
        def compute() -> Point:
            values = self.space.values(x)
            found = self._loss.evaluate(values, easing, differentiate)
            self._require_finite(found.loss, found.gradient)
            gradient = self.space.gradient(values, found.gradient) if differentiate else np.zeros(0)
            return Point(x.copy(), found.loss, gradient, found.terms)

        self.evaluations += 1
        try:
            point = self._journal.answer(x, easing, differentiate, compute)
        except DivergenceError:
            self.divergences += 1
            raise
        self.slopes_seen |= point.gradient != 0 if differentiate else False
        return point

    def _require_finite(self, loss: float, gradient: Values) -> None:
        body = self._loss.model.bodies[0].name
        if not np.isfinite(loss):
            raise DivergenceError(body, 0.0, "the loss is not finite.")
        for name, slope in gradient.items():
            if not np.isfinite(slope).all():
                cause = (
                    f"the gradient by '{name}' is not finite. The motion may be chaotic (shorten "
                    "`duration`), or a friction is 0, where the geometric mean has no slope."
                )
                raise DivergenceError(body, 0.0, cause)

    def _accept(self, easing: Easing, point: Point) -> None:
        values = self.space.values(point.x)
        self.history.append(Iteration(len(self.history), point, values, easing, self.evaluations))
        self._on_iteration(self.history[-1])
