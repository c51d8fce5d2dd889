"""Runs a job's optimiser stages in turn, and records their iterations."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.adam import adam
from taichi_sim.optimize.continuation import ContinuationStep, continuation_steps
from taichi_sim.optimize.evaluator import Evaluator
from taichi_sim.optimize.evolution import cma_es
from taichi_sim.optimize.gauss_newton import gauss_newton
from taichi_sim.optimize.journal import Journal
from taichi_sim.optimize.lbfgs import lbfgs
from taichi_sim.optimize.lookahead import Answer, Lookahead, LossRequest
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.search import BLOCKED, RAN_OUT, Order, Point, Search
from taichi_sim.optimize.space import Space
from taichi_sim.rollout.world import AS_STATED, Continuation
from taichi_sim.scene.job import Optimizer
from taichi_sim.scene.scene import Scene

METHODS = {
    "adam": (adam, Order.GRADIENT),
    "lbfgs": (lbfgs, Order.GRADIENT),
    "gauss_newton": (gauss_newton, Order.HESSIAN),
    "cma": (cma_es, Order.VALUE),
}
NOISE_SAMPLES = 4
MIN_GAIN = 1e-3
"""The relative drop in loss below which an iteration counts against `patience`."""

_REACHED = "the loss reached `stop_at`"


@dataclass(frozen=True)
class Iteration:
    number: int
    """The index in the history, where 0 is the start."""
    point: Point
    values: Values
    continuation: Continuation
    evaluations: int
    """The number of evaluations so far, including this iteration's."""
    is_refined: bool
    """Whether it is on a finer mesh than the job states."""

    @property
    def rank(self) -> tuple[float, ...]:
        """The sort key: first the mesh, then the closeness to the stated problem, then the loss."""
        own = self.continuation
        return -self.is_refined, -own.horizon, -own.sharpening, own.smoothing, self.point.loss


class _Stop(Exception):
    """Ends a continuation step early. Its message is the reason."""


class _Refined(Exception):
    """Ends the stages where the job that is resumed went on to a finer mesh."""


class Optimization:
    def __init__(
        self, loss: Loss, journal: Journal, on_iteration: Callable[[Iteration], None]
    ) -> None:
        self._loss, self._journal, self._on_iteration = loss, journal, on_iteration
        self.space = Space(loss.model.parameters)
        self.history: list[Iteration] = []
        self.evaluations = self.divergences = 0
        self.slopes_seen = np.zeros(len(self.space.low), dtype=bool)
        """Whether each variable has ever had a nonzero gradient."""
        self.evaluator = Evaluator(loss, self.space)
        self._lookahead = Lookahead(self.evaluator.answers)
        self._ask: Callable[[LossRequest], Answer] = self._lookahead.answer
        self._has_begun = self._is_refined = False

    @property
    def best(self) -> Iteration:
        return min(self.history, key=lambda iteration: iteration.rank)

    def best_scene(self) -> Scene:
        """Returns a scene that reproduces the best iteration's run, including its continuation."""
        values, continuation = self.best.values, self.best.continuation
        model = self._loss.cases[0].meshed_for(values).case.model
        return model.resolved(values, continuation.sharpening, continuation.smoothing)

    def solve(self) -> str:
        """Returns why it stopped. Raises DivergenceError only if the start itself diverges."""
        try:
            return self._solve()
        except _Refined:
            return RAN_OUT

    def _solve(self) -> str:
        reason, origin = RAN_OUT, np.zeros_like(self.space.low)
        self._loss.fix_steps(AS_STATED)
        if values := self._journal.start:
            origin = self.space.place_of(values)
        for index, stage in enumerate(self._loss.job.stages):
            try:
                for start in range(1, stage.starts if stage.stop_at is None else 0):
                    self._lookahead.scout(partial(self._scout, index, start))
                for start in range(stage.starts):
                    self._lookahead.dismiss(min(start, 1))
                    reason, is_done = self._search(index, start, origin, reason)
                    if is_done:
                        return reason
            finally:
                self._lookahead.dismiss()
            origin = self.best.point.x if self.history else origin
        if not self.history:
            self._accept(AS_STATED, self._evaluate(AS_STATED, Order.VALUE, origin))
        return reason

    def go_on(self, finer: Loss, stage: Optimizer) -> str:
        """Runs a stage on a finer mesh, from the best values or else from the job's own."""
        starts = [self.best.point.x, self.history[0].point.x]
        self._loss, self._is_refined = finer, True
        self.evaluator = Evaluator(finer, self.space)
        self._lookahead = Lookahead(self.evaluator.answers)
        self._ask = self._lookahead.answer
        finer.fix_steps(AS_STATED)
        points = [self._evaluate(AS_STATED, Order.VALUE, starts[0])]
        with suppress(DivergenceError):
            points.append(self._evaluate(AS_STATED, Order.VALUE, starts[1]))
        start = min(points, key=lambda each: each.loss)
        self._accept(AS_STATED, start)
        step = ContinuationStep(AS_STATED, range(stage.iterations))
        return self._run(stage, step, start.x, np.random.default_rng(finer.job.scene.seed))

    def _search(self, index: int, start: int, origin: np.ndarray, reason: str) -> tuple[str, bool]:
        """Runs one start of a stage. Returns why it stopped, and whether that ends the job."""
        job = self._loss.job
        random = np.random.default_rng([job.scene.seed, index, start])
        x = self.space.anywhere(random) if start else origin
        for step in continuation_steps(job, index, () if index else [*self.evaluator.shorter]):
            before = len(self.history)
            reason = self._run(job.stages[index], step, x, random)
            if reason == _REACHED and step.continuation == AS_STATED:
                return reason, True
            if found := self.history[before:]:
                x = min(found, key=lambda each: each.rank).point.x
        return reason, False

    def _scout(self, index: int, start: int, ask: Callable[[LossRequest], Answer]) -> None:
        """Runs a later start ahead of its turn, in a copy whose history is discarded."""
        twin = Optimization(self._loss, Journal(), lambda _: None)
        twin._lookahead, twin._ask, twin._has_begun = self._lookahead, ask, True
        twin.evaluator = self.evaluator
        twin._search(index, start, self.space.low, RAN_OUT)

    def _run(
        self, stage: Optimizer, step: ContinuationStep, x: np.ndarray, random: np.random.Generator
    ) -> str:
        continuation = replace(step.continuation, truncate=stage.truncate)
        count, (method, order) = len(step.iterations), METHODS[stage.method]
        evaluate: Callable = partial(self._evaluate, continuation, order)
        if stage.noise:
            evaluate = partial(self._blurred, continuation, stage, random)
        try:
            start = evaluate(x)
        except DivergenceError as error:
            if not self._has_begun:
                raise
            return f"{BLOCKED}: {error}"
        record, idle = start.loss, 0

        def accept(point: Point) -> None:
            nonlocal record, idle
            self._accept(step.continuation, point)
            gained = point.loss < record - MIN_GAIN * abs(record)
            record, idle = (point.loss, 0) if gained else (record, idle + (point is not start))
            if stage.stop_at is not None and point.loss <= stage.stop_at:
                raise _Stop(_REACHED)
            if idle == stage.patience:
                raise _Stop(f"{idle} iterations in a row gained nothing")

        try:
            if not any(
                each.continuation == step.continuation and np.array_equal(each.point.x, x)
                for each in self.history
            ):
                count -= self._has_begun
                accept(start)
            progress = (
                (step.iterations.stop - count) / stage.iterations,
                step.iterations.stop / stage.iterations,
            )
            settings = stage.model_copy(update={"iterations": count})
            expect = partial(self._lookahead.expect, continuation, order)
            search = Search(
                evaluate,
                accept,
                self.space.low,
                self.space.high,
                settings,
                progress,
                random,
                expect,
            )
            return method(search, start)
        except _Stop as stop:
            return str(stop)

    def _blurred(
        self,
        continuation: Continuation,
        stage: Optimizer,
        random: np.random.Generator,
        x: np.ndarray,
    ) -> Point:
        """Returns the loss at `x`, with the gradient averaged over antithetic samples around it."""
        point = self._evaluate(continuation, Order.VALUE, x)
        gradients = []
        count = stage.samples or NOISE_SAMPLES
        changes = random.normal(0, stage.noise or 0, ((count + 1) // 2, len(x)))
        around = np.clip(
            x + np.vstack([changes, -changes])[:count], self.space.low, self.space.high
        )
        self._lookahead.expect(continuation, Order.GRADIENT, around)
        for near in around:
            with suppress(DivergenceError):
                gradients.append(self._evaluate(continuation, Order.GRADIENT, near).gradient)
        if gradients:
            return replace(point, gradient=np.mean(gradients, axis=0))
        return self._evaluate(continuation, Order.GRADIENT, x)

    def _evaluate(self, continuation: Continuation, order: Order, x: np.ndarray) -> Point:
        if self._journal.refined:
            raise _Refined
        request = LossRequest(x.tobytes(), continuation, order)
        self._lookahead.forget(request)

        def compute() -> Point:
            if isinstance(answer := self._ask(request), DivergenceError):
                raise answer
            return answer

        self.evaluations += 1
        try:
            point = self._journal.answer(x, continuation, order, compute)
        except DivergenceError:
            self.divergences += 1
            raise
        self.slopes_seen |= point.gradient != 0 if order else False
        return point

    def _accept(self, continuation: Continuation, point: Point) -> None:
        values, self._has_begun = self.space.values(point.x), True
        self.history.append(
            Iteration(
                len(self.history), point, values, continuation, self.evaluations, self._is_refined
            )
        )
        self._on_iteration(self.history[-1])
