"""The values of signals over time, differentiable by their numbers."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy.linalg import solve_banded

from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import SCALAR_SIGNALS, Numbers, walk
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.signals import Keyframes, Table, Waves
from taichi_sim.scene.tables import Series

NAMES = (*SCALAR_SIGNALS, "force", "motion", "rotation", "torque", "wind")


class Signals:
    def __init__(self, scene: Scene, tables: dict[Key, Series]) -> None:
        self._specs = {key: value for key, _, value in walk(scene)}
        self.tables = tables
        self.keys = [
            key
            for key, spec in self._specs.items()
            if key[-1] in NAMES and isinstance(spec, float | tuple | Keyframes | Waves | Table)
        ]
        """Of all the signals that the scene has."""

    def has(self, key: Key) -> bool:
        return self._specs.get(key) is not None

    def sample(self, key: Key, numbers: Numbers, times: np.ndarray) -> Any:
        """The signal at `key`, (times, components)."""
        spec, times = self._specs[key], np.maximum(times, 0)  # held while the scene settles

        def rows(name: str) -> Any:
            values = numbers[(*key, name)]
            return anp.reshape(values, (len(values), -1))

        if isinstance(spec, Keyframes):
            cubic = spec.interpolation == "cubic"
            return _interpolate(np.array(spec.times), rows("values"), times, cubic)
        if isinstance(spec, Table):
            values = numbers[(*key, "scale")] * rows("values")
            return _interpolate(self.tables[key].times, values, times, cubic=False)
        if isinstance(spec, Waves):
            harmonics = np.outer(times, np.arange(1, len(spec.amplitudes) + 1))
            turns = numbers[(*key, "frequency")] * harmonics + numbers[(*key, "phases")] / 360
            waves = anp.sin(2 * np.pi * turns)[:, :, None] * rows("amplitudes")
            total = numbers[(*key, "offset")] + anp.sum(waves, axis=1)
            return anp.tanh(total) if spec.squash else total
        return np.ones((len(times), 1)) * numbers.get(key, 0.0)

    def largest(self, key: Key, numbers: Numbers) -> float:
        """A bound on the size of the signal that holds for any phases."""
        spec = self._specs[key]
        if isinstance(spec, Waves):
            amplitudes, offset = numbers[(*key, "amplitudes")], numbers[(*key, "offset")]
            bound = np.abs(amplitudes).sum(axis=0) + np.abs(offset)
            return float(np.linalg.norm(np.tanh(bound) if spec.squash else bound))
        return float(np.linalg.norm(self.sample(key, numbers, self._knots(key)), axis=1).max())

    def fastest(self, key: Key, numbers: Numbers) -> float:
        """About the largest rate of change of the signal [1/s]."""
        spec = self._specs[key]
        if isinstance(spec, Waves):
            sizes = np.linalg.norm(
                numbers[(*key, "amplitudes")].reshape(len(spec.amplitudes), -1), axis=1
            )
            return float(
                2 * np.pi * numbers[(*key, "frequency")] * sizes @ (np.arange(len(sizes)) + 1)
            )
        times = self._knots(key)
        changes = np.linalg.norm(np.diff(self.sample(key, numbers, times), axis=0), axis=1)
        return float(np.max(changes / np.diff(times), initial=0))

    def briefest(self, numbers: Numbers) -> dict[Key, float]:
        """For each signal, the shortest time [s] in which it can rise and fall again."""
        spans = {}
        for key, spec in self._specs.items():
            if isinstance(spec, Waves):
                spans[key] = 1 / float(numbers[(*key, "frequency")] * len(spec.amplitudes))
            elif isinstance(spec, Keyframes) and len(spec.times) > 2:
                spans[key] = float(np.min(np.subtract(spec.times[2:], spec.times[:-2])))
        return spans

    def _knots(self, key: Key) -> np.ndarray:
        """The times of the signal's rows and some between, where a spline may overshoot."""
        spec = self.tables.get(key, self._specs[key])
        times = spec.times if isinstance(spec, Keyframes | Series) else [0.0]
        return np.interp(np.arange(0, len(times) - 0.9, 0.25), np.arange(len(times)), times)


def _interpolate(knots: np.ndarray, values: Any, times: np.ndarray, cubic: bool) -> Any:
    if len(knots) == 1:
        return np.ones((len(times), 1)) * values
    before = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, len(knots) - 2)
    width = np.diff(knots)[before, None]
    t = np.clip((times - knots[before])[:, None] / width, 0, 1)
    start, change = values[before], values[before + 1] - values[before]
    if not cubic:
        return start + t * change
    slopes = _spline_slopes(np.diff(knots)[:, None], values)
    bend = (1 - t) * (width * slopes[before] - change) - t * (width * slopes[before + 1] - change)
    return start + t * change + t * (1 - t) * bend


def _spline_slopes(widths: np.ndarray, values: Any) -> Any:
    """At the knots, for a continuous second derivative and ends at rest."""
    rest, inverse = np.zeros((1, anp.shape(values)[1])), 1 / widths[:, 0]
    if len(widths) == 1:
        return np.concatenate([rest, rest])
    pulls = 3 * (values[1:] - values[:-1]) / widths**2
    bands = np.array([inverse[:-1], 2 * (inverse[:-1] + inverse[1:]), inverse[1:]])
    return anp.concatenate([rest, _solve_symmetric(bands, pulls[:-1] + pulls[1:]), rest])


@primitive
def _solve_symmetric(bands: np.ndarray, right: Any) -> Any:
    return solve_banded((1, 1), bands, right)


defvjp(_solve_symmetric, None, lambda _, bands, right: lambda bar: _solve_symmetric(bands, bar))
