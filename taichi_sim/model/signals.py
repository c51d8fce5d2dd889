"""The values of signals over time, differentiable by their numbers."""

from collections.abc import Sequence
from typing import Any, cast

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy.linalg import solve_banded

from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import SCALAR_SIGNALS, Numbers, of_joint, walk, width_of
from taichi_sim.scene.policies import Policy
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.signals import ForceField, Keyframes, Table, Waves
from taichi_sim.scene.tables.table import Series

NAMES = (*SCALAR_SIGNALS, "force", "motion", "rotation", "torque", "wind")
POSES = ("motion", "rotation")
"""The signals that an action ramps from one frame's value to the next. It holds all others."""
GIVEN = "given"
"""The numbers may hold, at `(*key, GIVEN)`, a function of time that replaces that signal."""
SWING_FRAMES = 8
"""The number of frames in which a policy is expected to cross its range."""


def is_signal(key: Key) -> bool:
    return key[-1] in (("target", "effort", "motion") if of_joint(key) else NAMES)


def is_displacement(key: Key) -> bool:
    """Returns whether a signal is a pose that counts from the start. A joint's motion does not."""
    return key[-1] in POSES and not of_joint(key)


class Signals:
    def __init__(
        self, scene: Scene, tables: dict[Key, Series], controlled: Sequence[Key] = ()
    ) -> None:
        """The `controlled` signals are given frame by frame, whatever the scene says."""
        self._scene, self.controlled = scene, controlled
        self._specs = {key: value for key, _, value in walk(scene)}
        self.tables = tables
        self.keys = [
            key
            for key, spec in self._specs.items()
            if is_signal(key)
            and isinstance(spec, float | tuple | Keyframes | Waves | Table | Policy)
        ]
        """The keys of all the scene's signals."""
        self.policies = {key: each for key, each in self._specs.items() if isinstance(each, Policy)}

    @property
    def vary(self) -> bool:
        """Whether any signal changes with time."""
        is_steady = all(isinstance(self._specs[key], float | tuple) for key in self.keys)
        return bool(self.controlled) or not is_steady

    def has(self, key: Key) -> bool:
        return self._specs.get(key) is not None

    def sample(self, key: Key, numbers: Numbers, times: np.ndarray) -> Any:
        """Returns the signal at `key`, sampled at `times`: (times, components)."""
        if given := cast(Any, numbers.get((*key, GIVEN))):
            return given(times)
        spec, times = self._specs[key], np.maximum(times, 0)  # It is held during `settle`.

        def rows(name: str) -> Any:
            values = numbers[(*key, name)]
            return anp.reshape(values, (len(values), -1))

        if isinstance(spec, Keyframes):
            cubic = spec.interpolation == "cubic"
            return interpolate(np.array(spec.times), rows("values"), times, cubic)
        if isinstance(spec, Table):
            values = numbers[(*key, "scale")] * rows("values")
            return interpolate(self.tables[key].times, values, times, cubic=False)
        if isinstance(spec, Waves):
            harmonics = np.outer(times, np.arange(1, len(spec.amplitudes) + 1))
            turns = numbers[(*key, "frequency")] * harmonics + numbers[(*key, "phases")] / 360
            waves = anp.sin(2 * np.pi * turns)[:, :, None] * rows("amplitudes")
            total = numbers[(*key, "offset")] + anp.sum(waves, axis=1)
            return anp.tanh(total) if spec.squash else total
        if isinstance(spec, Policy):  # This is its value before it has acted.
            first = self.range_of(key).mean(axis=0) * (not is_displacement(key))
            if of_joint(key) and key[-1] != "effort":
                first = numbers.get((*key[:-1], "position"), first)
            return np.ones((len(times), 1)) * first
        return np.ones((len(times), 1)) * numbers.get(key, 0.0)

    def forces(self, load: Key, numbers: Numbers, times: np.ndarray) -> list[Any]:
        """Returns the force [N] of each of a load's `control_points`, (times, dimensions) each."""
        rows, size = self.sample((*load, "force"), numbers, times), self._scene.dimensions
        starts = size * np.arange(self._specs[load].control_points)  # type: ignore[attr-defined]
        # A control that replaces a field is one force for all its points.
        return [rows[:, at : at + size] for at in starts % anp.shape(rows)[1]]

    def path(self, key: Key, numbers: Numbers, times: np.ndarray) -> Any:
        """Returns a motion or a rotation at t = 0, followed by its values at `times`."""
        if (*key, GIVEN) not in numbers:
            return self.sample(key, numbers, np.append(0.0, times))
        rows = self.sample(key, numbers, times)
        return anp.concatenate([np.zeros((1, anp.shape(rows)[1])), rows])

    def range_of(self, key: Key) -> np.ndarray:
        """Returns a policy's lowest and highest values, (2, components)."""
        ends = self.policies[key].range
        width = width_of(self._scene, key)
        if ends is None and np.isfinite(own := self.joint_range(key)).all():
            ends = own
        if ends is None and key[-1] != "signal":
            raise self._scene.source.error(
                (*key, "range"), "is required, except for a muscle, or a joint that has limits"
            )
        if any(np.size(end) not in (1, width) for end in ends or ()):
            cause = f"needs {width} number{'s' * (width > 1)} at each end"
            raise self._scene.source.error((*key, "range"), cause)
        return np.array([np.broadcast_to(end, width) for end in ends or (-1.0, 1.0)])

    def joint_range(self, key: Key) -> Any:
        """Returns the limits of a joint's signal. Those of any other signal are infinite."""
        if not of_joint(key):
            return -np.inf, np.inf
        own = self._scene.bodies[str(key[1])].coordinates[str(key[3])]
        return own.efforts if key[-1] == "effort" else own.limits

    def largest(self, key: Key, numbers: Numbers) -> float:
        """Returns a bound on the signal's magnitude that holds for any phases."""
        is_muscle = key[-1] == "signal" and key in self.controlled
        return max(self._largest(key, numbers), float(is_muscle))

    def _largest(self, key: Key, numbers: Numbers) -> float:
        spec = self._specs[key]
        if isinstance(spec, Policy):
            return float(np.linalg.norm(np.abs(self.range_of(key)).max(axis=0)))
        if isinstance(spec, Waves):
            amplitudes, offset = numbers[(*key, "amplitudes")], numbers[(*key, "offset")]
            bound = np.abs(amplitudes).sum(axis=0) + np.abs(offset)
            return float(np.linalg.norm(np.tanh(bound) if spec.squash else bound))
        rows = self.sample(key, numbers, self._knots(key))
        if isinstance(spec, ForceField):
            rows = rows.reshape(-1, self._scene.dimensions)
        return float(np.linalg.norm(rows, axis=1).max())

    def fastest(self, key: Key, numbers: Numbers) -> float:
        """Returns roughly the signal's largest rate of change, in its unit per second."""
        spec = self._specs[key]
        if isinstance(spec, Policy):
            return (
                float(np.linalg.norm(np.ptp(self.range_of(key), axis=0)))
                * self._scene.fps
                / SWING_FRAMES
            )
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

    def shortest_periods(self, numbers: Numbers) -> dict[Key, float]:
        """Returns for each signal the shortest time [s] in which it can rise and fall again."""
        spans = {}
        for key, spec in self._specs.items():
            if isinstance(spec, Waves):
                spans[key] = 1 / float(numbers[(*key, "frequency")] * len(spec.amplitudes))
            elif isinstance(spec, Keyframes) and len(spec.times) > 2:
                spans[key] = float(np.min(np.subtract(spec.times[2:], spec.times[:-2])))
        for key, series in self.tables.items():
            if swings := _swings(series):
                spans[key] = min(swings)
        return spans

    def _knots(self, key: Key) -> np.ndarray:
        """Returns the times of the signal's rows and some between, where a spline may overshoot."""
        spec = self.tables.get(key, self._specs[key])
        times = spec.times if isinstance(spec, Keyframes | Series) else [0.0]
        return np.interp(np.arange(0, len(times) - 0.9, 0.25), np.arange(len(times)), times)


def _swings(series: Series) -> list[float]:
    """Returns how long [s] each peak or dip lasts. One under a quarter of the range is noise."""
    from scipy.signal import find_peaks  # slow to import

    columns = series.values.reshape(len(series.times), -1).T
    rows = np.arange(len(series.times))
    spans = []
    for values in (*columns, *-columns):
        peaks = find_peaks(values, prominence=np.ptp(columns, axis=1).max() / 4, width=0)[1]
        start, stop = (
            np.interp(peaks[end], rows, series.times) for end in ("left_ips", "right_ips")
        )
        spans += (2 * (stop - start)).tolist()  # The width is that at half its height.
    return spans


def interpolate(knots: np.ndarray, values: Any, times: np.ndarray, cubic: bool) -> Any:
    if len(knots) == 1:
        return np.ones((len(times), 1)) * values
    before = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, len(knots) - 2)
    width = np.diff(knots)[before, None]
    t = np.clip((times - knots[before])[:, None] / width, 0, 1)
    start = values[before]
    change = values[before + 1] - values[before]
    if not cubic:
        return start + t * change
    slopes = _spline_slopes(np.diff(knots)[:, None], values)
    bend = (1 - t) * (width * slopes[before] - change) - t * (width * slopes[before + 1] - change)
    return start + t * change + t * (1 - t) * bend


def _spline_slopes(widths: np.ndarray, values: Any) -> Any:
    """Returns the slopes at the knots of a C² cubic spline whose end slopes are zero."""
    rest = np.zeros((1, anp.shape(values)[1]))
    inverse = 1 / widths[:, 0]
    if len(widths) == 1:
        return np.concatenate([rest, rest])
    pulls = 3 * (values[1:] - values[:-1]) / widths**2
    bands = np.array([inverse[:-1], 2 * (inverse[:-1] + inverse[1:]), inverse[1:]])
    return anp.concatenate([rest, _solve_symmetric(bands, pulls[:-1] + pulls[1:]), rest])


@primitive
def _solve_symmetric(bands: np.ndarray, right: Any) -> Any:
    return solve_banded((1, 1), bands, right)


defvjp(_solve_symmetric, None, lambda _, bands, right: lambda grad: _solve_symmetric(bands, grad))
