"""Batches an optimiser's evaluations, although it requests them one by one.

An optimiser may announce the points that it will request next. A later search may also be run ahead
as a `Scout`, in step with the current one, so that its results are cached when its turn comes.
Neither changes the order of the real requests, and so neither changes the history or the journal.
On two cores, scouts make four `starts` of a small scene about 1.5 times as fast.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.optimize.search import Order, Point
from taichi_sim.rollout.world import Continuation

Answer = Point | DivergenceError


@dataclass(frozen=True)
class LossRequest:
    """A request to evaluate the loss at `x`, which is in bytes so that it can be hashed."""

    x: bytes
    continuation: Continuation
    order: Order


class _Dismissed(Exception):
    """Raised in a scout's thread to end it."""


@dataclass(eq=False)
class Scout:
    """A search run ahead, in a thread that blocks on each evaluation. Only one runs at a time."""

    request: LossRequest | None = None
    _asked: SimpleQueue = field(default_factory=SimpleQueue)
    _answered: SimpleQueue = field(default_factory=SimpleQueue)

    def start(self, search: Callable[[Callable[[LossRequest], Answer]], object]) -> None:
        def run() -> None:
            with suppress(Exception):  # The real search will meet the same error.
                search(self._ask)
            self._asked.put(None)

        threading.Thread(target=run, daemon=True).start()
        self.request = self._asked.get()

    def tell(self, answer: Answer | None) -> None:
        """Gives the scout its result and waits for its next request. None ends the scout."""
        self._answered.put(answer)
        self.request = self._asked.get()

    def _ask(self, request: LossRequest) -> Answer:
        self._asked.put(request)
        if (answer := self._answered.get()) is None:
            raise _Dismissed
        return answer


class Lookahead:
    """A cache that evaluates each request in one batch with the expected ones and the scouts'."""

    def __init__(self, compute: Callable[[list[LossRequest]], list[Answer]]) -> None:
        self._compute = compute
        self._expected: dict[LossRequest, None] = {}
        self._known: dict[LossRequest, Answer] = {}
        self._scouts: list[Scout] = []

    def expect(
        self, continuation: Continuation, order: Order, points: Iterable[np.ndarray]
    ) -> None:
        self._expected |= dict.fromkeys(
            LossRequest(x.tobytes(), continuation, order) for x in points
        )

    def forget(self, request: LossRequest) -> None:
        """Drops an expected request that is answered in another way."""
        self._expected.pop(request, None)

    def answer(self, request: LossRequest) -> Answer:
        if request not in self._known:
            waiting = (scout.request for scout in self._scouts if scout.request)
            asked = [
                each
                for each in {request: None, **self._expected, **dict.fromkeys(waiting)}
                if each not in self._known
            ]
            self._expected = {}
            self._known |= zip(asked, self._compute(asked), strict=True)
            for scout in self._scouts:
                while scout.request in self._known:
                    scout.tell(self._known[scout.request])
        return self._known.pop(request)

    def scout(self, search: Callable[[Callable[[LossRequest], Answer]], object]) -> None:
        """Starts `search` as a scout. It requests evaluations through the function it is given."""
        self._scouts.append(Scout())
        self._scouts[-1].start(search)

    def dismiss(self, count: int | None = None) -> None:
        """Ends the first `count` scouts, or all of them. Their results stay cached."""
        for scout in self._scouts[:count]:
            while scout.request:
                scout.tell(None)
        del self._scouts[:count]
