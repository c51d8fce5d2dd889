"""A run without an end, whose numbers may change and whose material may be pulled on the way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.engine.integrators import make_stepper
from taichi_sim.engine.snapshots import Snapshot
from taichi_sim.engine.stepper import Setup
from taichi_sim.model.model import Model
from taichi_sim.model.scaling import scaled

FRAMES_AHEAD = 25
"""The signals are sampled for so many frames at a time."""
TUG_SECONDS, FOLLOW_SECONDS = 0.003, 0.04
"""A hand sets the velocity of what it holds so often, such as to reach its goal in so long."""


@dataclass
class Hand:
    point: int
    shares: np.ndarray
    """How firmly it holds each point, from 0 to 1."""
    goal: np.ndarray
    """Of that point [m]."""


class LiveRun:
    def __init__(self, model: Model, factors: dict[str, float], period: float) -> None:
        """`factors` scale the kinds of `model.scaling`. A frame lasts `period` seconds."""
        self.period = period
        self.model, self._stepper, self._physics = (
            model,
            (stepper := make_stepper(model)),
            stepper.physics,
        )
        self._setup: Setup | None = None
        self.hand: Hand | None = None
        self._step, self._chosen = 0, dict[str, Any]()
        self.scale(factors)
        self.time, self._origin = -model.scene.settle, self._physics.origin[: model.dimensions]
        self._plan(model.scene.settle or period, 1)
        self._state = self._physics.initial_state(self._inputs)
        if model.scene.settle:
            self.advance()
            self.time = 0.0

    def scale(self, factors: dict[str, float]) -> None:
        self.numbers, self._legs = dict(self.model.parameters.numbers), list[range]()
        for kind, factor in factors.items():
            self.numbers |= scaled(self.model, kind, factor) if factor != 1 else {}

    def frame(self) -> dict[str, np.ndarray]:
        """With the fields of a trajectory's frame."""
        return Snapshot(self._physics, self._inputs, self._state).fields()

    def take_hold(self, point: int) -> None:
        x, body = self._physics.field(self._state, "x"), self.model.body_of(point)
        reach, shares = (
            max(2 * body.spacing, np.ptp(body.rest.bounds, axis=0).max() / 8),
            np.zeros(len(x)),
        )
        gaps = np.linalg.norm(body.positions - body.positions[point - body.points.start], axis=1)
        shares[body.points] = np.maximum(1 - (gaps / (1.5 * reach)) ** 2, 0) ** 2
        self.hand = Hand(point, shares, x[point] + self._origin)

    def advance(self) -> None:
        """By one frame."""
        if not self._legs:
            self._plan(self.period, FRAMES_AHEAD)
        leg, setup = self._legs.pop(0), self._setup
        assert setup is not None
        dt = setup.times[-1] - setup.times[-2]
        tugs = range(leg.start, leg.stop, math.ceil(TUG_SECONDS / dt)) if self.hand else ()
        cuts = sorted({leg.start, *tugs, *(step for step in setup.breaks if step in leg)})
        for start, stop in zip(cuts, [*cuts[1:], leg.stop], strict=True):
            if self.hand:
                self._tug(self.hand, dt)
            self._state = self._stepper.advance(self._state, setup, range(start, stop), keep=False)[
                0
            ]
            self.time, self._step = float(setup.times[stop]), stop

    def _tug(self, hand: Hand, dt: float) -> None:
        x, v = (self._physics.field(self._state, name) for name in "xv")
        body, wanted = (
            self.model.body_of(hand.point),
            (hand.goal - self._origin - x[hand.point]) / FOLLOW_SECONDS,
        )
        fastest = min(0.1 * body.spacing / dt, 12 * np.ptp(body.rest.bounds, axis=0).max())
        wanted *= fastest / max(float(np.linalg.norm(wanted)), fastest)
        v += hand.shares[:, None] * (wanted - v)

    def _plan(self, seconds: float, frames: int) -> None:
        model, before = self.model, self._setup
        steps = math.ceil(
            seconds / min(model.schedule.dt, model.stable_step(self.numbers)) * (1 - 1e-9)
        )
        # One step into the past, so that a pin that is already closed does not close again.
        first = int(before is not None and self._step > 0)
        times = self.time + np.arange(-first, frames * steps + 1) * seconds / steps
        self._inputs: Any = model.inputs_at(self.numbers, times)
        self._setup = self._stepper.set_up(
            self.numbers, self._inputs, times, model.contact_smoothing
        )
        if before and first:
            start, latest = before.constants[-1], before.constants_at(self._step - 1)
            self._chosen |= {name: each for name, each in latest.items() if each is not start[name]}
            self._setup.constants[-1] |= self._chosen
        self._legs, self._step = (
            [range(at, at + steps) for at in range(first, first + frames * steps, steps)],
            first,
        )
