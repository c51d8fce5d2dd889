"""An endless run for the viewer and the server. Its numbers may change, and bodies be dragged."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from taichi_sim.backend.buffers import editable
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import Values
from taichi_sim.model.scaling import scaled
from taichi_sim.rollout.driver import Driver
from taichi_sim.rollout.frames import Frame
from taichi_sim.rollout.world import World
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.factory import make_solver

FRAMES_AHEAD = 25
"""The signals are sampled for so many frames at a time."""
TUG_SECONDS, FOLLOW_SECONDS = 0.003, 0.04
"""How often [s] a `MouseSpring` sets velocities, and the time [s] it takes to its goal."""


@dataclass
class MouseSpring:
    """The user's grip on a body, which drags `point` and its neighbours towards `goal`."""

    point: int
    weights: np.ndarray
    """How firmly it holds each point, from 0 to 1."""
    goal: np.ndarray
    """The target position of `point` [m]."""


class LiveRun:
    def __init__(
        self, model: Model, factors: dict[str, float], period: float, fps: float = 0
    ) -> None:
        """`factors` go by `KINDS` in `model/scaling.py`. A frame lasts `period` seconds, whose
        inverse `fps` may give without rounding."""
        self.model, self.period = model, period
        self._driver = Driver(make_solver(model), frames_ahead=FRAMES_AHEAD, fps=fps or 1 / period)
        self._physics, self.dtype = self._driver.solver.physics, self._driver.solver.runtime.dtype
        self._origin = self._physics.origin[: model.dimensions]
        self._factors, self.values = factors, model.parameters.initial
        self.restart()

    def restart(self) -> None:
        """Goes back to t = 0, with the present factors and values."""
        self.hand = cast(MouseSpring | None, None)
        self._is_dragged = False
        self._state = self._driver.start([self._world(self._factors, self.values)])
        if self.model.scene.settle:
            self.advance()

    @property
    def time(self) -> float:
        return self._driver.timeline.time_at(self._state.frames[0])

    @property
    def numbers(self) -> Numbers:
        return self._state.worlds[0].numbers

    @property
    def action(self) -> np.ndarray:
        return self._state.actions[0]

    def scale(self, factors: dict[str, float]) -> None:
        self._change(factors, self.values)

    def take(self, values: Values) -> None:
        """Gives the model's parameters new values. Raises DivergenceError if it cannot run them."""
        self._change(self._factors, values)

    def stored(self) -> dict[str, np.ndarray]:
        """Returns all that a trajectory would keep of the current state."""
        return Frame(self._state, 0, time=self.time).stored()

    def frame(self) -> dict[str, np.ndarray]:
        """Returns the current state, with the fields of a trajectory's frame."""
        return Frame(self._state, 0).fields()

    def take_hold(self, point: int) -> None:
        body, weights = self.model.body_of(point), np.zeros(self.model.points)
        reach = max(2 * body.spacing, np.ptp(body.rest.bounds, axis=0).max() / 8)
        gaps = np.linalg.norm(body.positions - body.positions[point - body.points.start], axis=1)
        weights[body.points] = np.maximum(1 - (gaps / (1.5 * reach)) ** 2, 0) ** 2
        self.hand = MouseSpring(point, weights, Frame(self._state, 0).positions[point])

    def advance(self, action: np.ndarray | None = None) -> None:
        """Advances the run by one frame, by default with the last action."""
        if self._is_dragged != bool(self.hand) and self.model.scene.is_implicit:
            self._is_dragged = bool(self.hand)
            self.scale(self._factors)
        drag = partial(self._dragged, self.hand) if self.hand else None
        actions = self._state.actions if action is None else action[None]
        state, _ = self._driver.step(self._state, actions, None, drag, TUG_SECONDS)
        for failure in state.failures.values():
            raise failure
        self._state = state

    def _change(self, factors: dict[str, float], values: Values) -> None:
        self._state = replace(self._state, worlds=(self._world(factors, values),), signals=(None,))
        self._factors, self.values = factors, values

    def _world(self, factors: dict[str, float], values: Values) -> World:
        model, world = self.model, World.refining(self._driver.solver, values)
        if world.failure:
            raise world.failure
        numbers, dt = dict(world.numbers), world.dt
        for kind in (kind for kind, factor in factors.items() if factor != 1):
            numbers |= scaled(model, kind, factors[kind])
            dt = min(world.dt, model.timing.stable_step(numbers))
        if self._is_dragged:  # The hand acts between steps, and an implicit one may be a frame.
            dt = min(dt, TUG_SECONDS)
        return replace(world, numbers=numbers, dt=dt)

    def _dragged(self, hand: MouseSpring, rows: Any, dt: float) -> np.ndarray:
        rows, body = editable(rows), self.model.body_of(hand.point)
        x, v = (self._physics.fields[name].of(rows[0]) for name in "xv")
        wanted = (hand.goal - self._origin - x[hand.point]) / FOLLOW_SECONDS
        fastest = 12 * np.ptp(body.rest.bounds, axis=0).max()
        if not self.model.scene.is_implicit:
            fastest = min(fastest, 0.1 * body.spacing / dt)
        wanted *= fastest / max(float(np.linalg.norm(wanted)), fastest)
        change = hand.weights[:, None] * (wanted - v)
        v += change
        self._physics.follow(rows[0], "v", change)
        return rows
