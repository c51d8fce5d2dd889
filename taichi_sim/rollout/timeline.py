"""The times of a run's frames and steps, and the signals and the closing pins at those times."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.model.schedule import pieces_covering
from taichi_sim.rollout.memos import Memo
from taichi_sim.rollout.world import World
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.base import Solver

SETTLING = -1
"""The index of the settling frame, which ends at t = 0."""

Closings = dict[int, list[PinConstraint]]
"""The pins that close before a step, by that step."""


@dataclass(frozen=True, eq=False)
class SampledSignals:
    """One world's signals for some frames in a row. Sampling many at once is far quicker."""

    steps: dict[int, range]
    """The steps of each of those frames, counted from the first."""
    times: np.ndarray
    """The times at which the steps start and end [s]."""
    parts: list[Memo[np.ndarray]]
    """The channels of each of `System.control_parts`, (steps, channels, 4). Implicit steps have one
    row more."""
    closings: Memo[Closings]

    def controls(self, steps: slice) -> np.ndarray:
        return np.concatenate([each.value[steps] for each in self.parts], axis=1)

    def channels_reading(self, keys: Iterable[Key]) -> dict[int, slice]:
        """Returns the channels of each part that reads any of these numbers, by its index."""
        found, start = {}, 0
        for index, each in enumerate(self.parts):
            channels = slice(start, start := start + each.value.shape[1])
            if each.value.size and not each.reads.keys().isdisjoint(keys):
                found[index] = channels
        return found


class Timeline:
    """Frame n starts at n / fps, after any `SETTLING`, and takes equal steps."""

    def __init__(self, solver: Solver, fps: float, is_endless: bool, frames_ahead: int) -> None:
        """Unless it `is_endless`, the last frame stops at the scene's duration. Signals are sampled
        for `frames_ahead` frames at a time."""
        self._scene, self._fps = solver.model.scene, fps
        self.first_frame = SETTLING if self._scene.settle else 0
        self.last_frame = math.inf if is_endless else len(solver.model.schedule.frame_times) - 1
        self._frames_ahead = frames_ahead
        self._steps = lru_cache(256)(self._divide)
        self._latest: Callable[..., list[SampledSignals]] = lru_cache(256)(lambda *_: [])
        """A list of the signals that were last sampled for a solver, a frame and a step."""

    def time_at(self, frame: int) -> float:
        if frame == SETTLING:
            return -self._scene.settle
        return self._scene.duration if frame >= self.last_frame else float(frame / self._fps)

    def weights(self, frame: int, dt: float) -> np.ndarray:
        """Returns the weight of each of a frame's steps in its mean loads. Of the settling steps
        only the last count, as many as one frame has. A static frame is its last equilibrium."""
        steps = self.step_count(frame, dt)
        is_static = self._scene.integrator == "static"
        counted = 1 if is_static else min(steps, self.step_count(0, dt))
        return (np.arange(steps) >= steps - counted) / counted

    def step_count(self, frame: int, dt: float) -> int:
        return pieces_covering(self.time_at(frame + 1) - self.time_at(frame), dt)

    def signals(self, world: World, frame: int, latest: SampledSignals | None) -> SampledSignals:
        """Returns the world's signals for this frame: the `latest`, if those cover it."""
        if latest and frame in latest.steps:
            return latest
        last = self._latest(world.solver, frame, world.dt)
        last[:] = [self._sample(world, frame, *last)]
        return last[0]

    def closings(self, solver: Solver, numbers: Numbers, frame: int, times: np.ndarray) -> Closings:
        """Returns the pins that close in the steps between `times`, which begin with `frame`."""
        found, is_later = defaultdict(list), frame != self.first_frame
        # Start one step earlier, so that a pin that is already closed does not close again.
        times = np.append(2 * times[0] - times[1], times) if is_later else times
        for pin in (pin for pin in solver.physics.closing_pins if not (is_later and pin.permanent)):
            for step in pin.closing_steps(solver.model.system.signals, numbers, times):
                found[step - is_later].append(pin)
        return {step: pins for step, pins in found.items() if step >= 0}

    def _divide(self, first: int, dt: float) -> tuple[dict[int, range], np.ndarray]:
        steps, times, stop = {}, [], 0
        for frame in range(first, int(min(first + self._frames_ahead, self.last_frame))):
            steps[frame] = range(stop, stop := stop + self.step_count(frame, dt))
            end = self.time_at(frame + 1)
            times.append(np.linspace(self.time_at(frame), end, len(steps[frame]), endpoint=False))
        return steps, np.concatenate([*times, [end]])

    def _sample(
        self, world: World, frame: int, last: SampledSignals | None = None
    ) -> SampledSignals:
        """Samples only the parts in which this world differs from the `last`."""
        system, (steps, times) = world.model.system, self._steps(frame, world.dt)
        functions: list[Callable] = [
            *(
                partial(_stacked, each, system.control_times(times))
                for each in system.control_parts
            ),
            lambda numbers: self.closings(world.solver, numbers, frame, times),
        ]
        known: list[Any] = [*last.parts, last.closings] if last else [None] * len(functions)
        memos = [
            old if old and old.holds_for(world.numbers) else Memo(function, world.numbers)
            for old, function in zip(known, functions, strict=True)
        ]
        return (
            last if last and memos == known else SampledSignals(steps, times, memos[:-1], memos[-1])
        )


def _stacked(channels: Callable, times: np.ndarray, numbers: Numbers) -> np.ndarray:
    found = list(channels(numbers, times))
    return np.stack(found, axis=1) if found else np.zeros((len(times) - 1, 0, 4))
