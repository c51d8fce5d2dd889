"""Signals that get their values frame by frame, from a policy or from the user's program.

An action is a vector of all their values. Within a frame, a motion or a rotation is ramped to its
new value, and any other signal is held at it.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np

from taichi_sim.model.signals import GIVEN, POSES, interpolate, is_displacement
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, width_of

_NONLINEAR = ("rotation", "grip")


class ActionSpace:
    """Maps actions to control channels. Arrays are [world, ...]; `times` are one frame's steps."""

    def __init__(self, system: System, numbers: Numbers) -> None:
        self._system, self._numbers, signals = system, numbers, system.signals
        self.keys = list(dict.fromkeys([*signals.controlled, *signals.policies]))
        widths = [width_of(system.scene, key) for key in self.keys]
        ends = pairwise(accumulate(widths, initial=0))
        self.columns = {key: slice(*end) for key, end in zip(self.keys, ends, strict=True)}
        self.size = sum(widths)
        self._is_pose = np.repeat([key[-1] in POSES for key in self.keys], widths).astype(bool)
        self._is_displacement = np.repeat([*map(is_displacement, self.keys)], widths).astype(bool)
        self._maps: dict[tuple[int, float], np.ndarray] = {}
        if ("air", "wind") in self.keys and system.scene.quasi_static:
            raise system.scene.source.error(("air", "wind"), "cannot be steered in `quasi_static`")

    def columns_of(self, keys: list[Key]) -> slice:
        """Returns the part of an action that holds these neighbouring signals."""
        return slice(self.columns[keys[0]].start, self.columns[keys[-1]].stop)

    def steers(self, owner: Key) -> bool:
        """Returns whether actions set any signal of the pin or collider `owner`."""
        return any(key[:-1] == owner for key in self.keys)

    def first_action(self, numbers: Numbers) -> Any:
        """Returns the action that holds until t = 0."""
        values = (
            self._system.signals.sample(key, numbers, np.zeros(1))[0, : own.stop - own.start]
            for key, own in self.columns.items()
        )
        return anp.concatenate([np.zeros(0), *values]) * ~self._is_displacement

    @cached_property
    def entries(self) -> np.ndarray:
        """A mask of the control entries that follow from the actions alone, (channels, 4)."""
        span = min(self._system.scene.duration, 1.0)
        before, after = np.random.default_rng(0).uniform(0.2, 0.8, (2, 2, self.size))
        times = np.tile(np.linspace(0, span, 1000), (2, 1))  # Some lie within any pin's hold.
        first, second = self._controls(before, after, times)
        return (first != second).any(axis=0)

    def rows(self, before: np.ndarray, after: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns the `entries` between two consecutive actions, (worlds, steps, entries)."""
        if (linear := self._linear(times)) is None:
            return self._controls(before, after, times)[:, :, self.entries]
        return np.einsum("wk,kte->wte", np.c_[before, after, np.ones(len(before))], linear)

    def vjp(
        self, before: np.ndarray, after: np.ndarray, times: np.ndarray, grads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the VJP of `rows`: the gradients of `before` and of `after`."""
        if (linear := self._linear(times)) is not None:
            both = np.einsum("wte,kte->wk", grads, linear)
            return both[:, : self.size], both[:, self.size : -1]
        whole = np.zeros((*grads.shape[:2], *self.entries.shape))
        whole[:, :, self.entries] = grads

        def pairing(actions: Any) -> Any:
            return anp.sum(self._controls(actions[0], actions[1], times) * whole)

        return autograd.grad(pairing)((before, after))

    def within_frame(
        self, numbers: Numbers, before: np.ndarray, after: np.ndarray, times: np.ndarray
    ) -> Numbers:
        """Returns one world's `numbers` with the signals of one frame and of just before it."""

        def values(columns: slice, at: np.ndarray) -> np.ndarray:
            part = np.clip((at - times[0]) / (times[-1] - times[0]), 0, 1)[:, None]
            part = np.where(self._is_pose, part, at[:, None] >= times[0])
            return (before + part * (after - before))[:, columns]

        return self._given(numbers, values)

    def replaying(self, numbers: Numbers, times: np.ndarray, actions: Any) -> Numbers:
        """Returns `numbers` with signals that interpolate each frame's `actions` linearly."""
        return self._given(numbers, lambda own, at: interpolate(times, actions[:, own], at, False))

    def acting(self, numbers: Numbers, frame: Any) -> Numbers:
        """Returns `numbers` with signals that hold the actions of a trajectory's frame."""
        return self._given(numbers, lambda own, at: np.tile(frame["actions"][own], (len(at), 1)))

    def _given(self, numbers: Numbers, values: Callable[[slice, np.ndarray], Any]) -> Numbers:
        given: Any = {(*key, GIVEN): partial(values, own) for key, own in self.columns.items()}
        return numbers | given

    def _controls(self, before: Any, after: Any, times: np.ndarray) -> Any:
        """Returns all worlds' controls in one call, by laying their frames end to end in time."""
        count = times.shape[1] - 1
        times = self._system.control_times(times)
        # Two steps lead from one world to the next, far ahead and back. They are dropped.
        times = np.c_[times, np.full(len(times), times.max() + np.e)]
        parts = np.where(self._is_pose, np.arange(times.shape[1])[:, None] / count, 1.0)
        rows = anp.reshape(before[:, None] + parts * (after - before)[:, None], (times.size, -1))
        rows = anp.concatenate([rows, rows[:1]])
        numbers = self._given(self._numbers, lambda own, at: rows[: len(at), own])
        controls = self._system.controls(numbers, np.append(times, times[0, 0]))
        return anp.reshape(controls, (*times.shape, -1, 4))[:, :-2]

    def _linear(self, times: np.ndarray) -> np.ndarray | None:
        """Returns `rows` as an affine map of [before, after, 1], or None if it is not affine."""
        if any(key[-1] in _NONLINEAR for key in self.keys):
            return None
        steps = times.shape[1] - 1
        span = float(times[0, -1] - times[0, 0])
        if abs(span * self._system.scene.fps - 1) < 1e-9:  # Rounding must not miss the cache.
            span = 1 / self._system.scene.fps
        if (steps, span) not in self._maps:
            units = np.eye(2 * self.size + 1)[:, :-1]
            own = np.tile(np.linspace(0, span, steps + 1), (len(units), 1))
            before, after = np.hsplit(units, 2)
            found = self._controls(before, after, own)[:, :, self.entries]
            self._maps[steps, span] = np.concatenate([found[:-1] - found[-1], found[-1:]])
        return self._maps[steps, span]
