"""A job's loss and its derivatives, by the variables of the search space."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.horizons import shorter_losses
from taichi_sim.optimize.linearisation import Linearisation, linearise
from taichi_sim.optimize.lookahead import Answer, LossRequest
from taichi_sim.optimize.loss import Evaluation, Loss
from taichi_sim.optimize.search import Order, Point
from taichi_sim.optimize.space import Space
from taichi_sim.rollout.world import AS_STATED, Continuation


class Evaluator:
    def __init__(self, loss: Loss, space: Space) -> None:
        self._loss, self._space = loss, space
        self._lowest: tuple[LossRequest, Linearisation] | None = None
        """The linearisation with the lowest loss, which also gives the standard errors."""

    @cached_property
    def shorter(self) -> dict[float, Loss]:
        return shorter_losses(self._loss)

    def answers(self, requests: list[LossRequest]) -> list[Answer]:
        answers = {each: self._curved(each) for each in requests if each.order == Order.HESSIAN}
        for order in {each.order for each in requests} - {Order.HESSIAN}:
            alike = [each for each in requests if each.order == order]
            asked = [(self._values(each), each.continuation) for each in alike]
            found = self._loss.evaluate_all(asked, order == Order.GRADIENT)
            answers |= zip(alike, map(self._answer, alike, found), strict=True)
        return [answers[each] for each in requests]

    def linearised(self, x: np.ndarray, continuation: Continuation = AS_STATED) -> Linearisation:
        """Returns the errors and their derivatives by the free variables. It may diverge."""
        request = LossRequest(x.tobytes(), continuation, Order.HESSIAN)
        if self._lowest and self._lowest[0] == request:
            return self._lowest[1]
        values = self._values(request)
        loss = self._loss if continuation.horizon == 1 else self.shorter[continuation.horizon]
        found = linearise(loss, values, self._space.directions(values), continuation)
        if not all(np.isfinite(each.slopes).all() for each in found.parts):
            raise self._failure("the Jacobian is not finite. The motion may be chaotic.")
        if continuation == AS_STATED and not (
            self._lowest and self._lowest[1].evaluation.loss <= found.evaluation.loss
        ):
            self._lowest = request, found
        return found

    def _curved(self, request: LossRequest) -> Answer:
        x, free = np.frombuffer(request.x), self._space.free
        try:
            found = self.linearised(x, request.continuation)
        except DivergenceError as error:
            return error
        if isinstance(point := self._answer(request, found.evaluation), DivergenceError):
            return point
        gradient, hessian = np.zeros(len(x)), np.zeros((len(x), len(x)))
        gradient[free], hessian[np.ix_(free, free)] = found.quadratic()
        return replace(point, gradient=gradient, hessian=hessian)

    def _answer(self, request: LossRequest, found: Evaluation | DivergenceError) -> Answer:
        if isinstance(found, DivergenceError):
            return found
        if not np.isfinite(found.loss):
            return self._failure("the loss is not finite.")
        for name in (name for name, each in found.gradient.items() if not np.isfinite(each).all()):
            return self._failure(
                f"the gradient by '{name}' is not finite. The motion may be chaotic (shorten "
                "`duration`), or a friction is 0, where the geometric mean has no slope."
            )
        gradient = np.zeros(0)
        if request.order == Order.GRADIENT:
            gradient = self._space.gradient(self._values(request), found.gradient)
        return Point(np.frombuffer(request.x).copy(), found.loss, gradient, found.terms)

    def _values(self, request: LossRequest) -> Values:
        return self._space.values(np.frombuffer(request.x))

    def _failure(self, cause: str) -> DivergenceError:
        return DivergenceError(self._loss.model.bodies[0].name, 0.0, cause)
