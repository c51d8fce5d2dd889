"""Resetting a run to the measured data at intervals, so that errors cannot pile up over time.

Each reset is a jump of the state that is linear in the markers' errors. Cubic radial basis
functions spread it over each body, and leave the pinned points alone.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy  # It imports `interpolate` on first use.

from taichi_sim.model.interpolation import ORDER
from taichi_sim.model.objectives.terms import Site
from taichi_sim.model.spreading import spread
from taichi_sim.scene.tables.table import Series

LONGEST_GAP = 2.5
"""The longest gap that is bridged, in a table's median intervals. A longer one resets nothing."""


class Windows:
    """The resets of a `track` term that has a `window`, and their VJP."""

    def __init__(self, site: Site, seconds: float, data: dict[int, Series]) -> None:
        model, self._probes = site.model, list(data)
        self._times = model.schedule.frame_times
        self._shape = (2, len(model.probes.names), model.dimensions)
        length = round(seconds * model.scene.fps)
        if length < ORDER:
            raise site.error("window", f"must span at least {ORDER} frames", "Raise `fps`.")
        self.starts = range(length, len(self._times) - ORDER - 1, length)
        """The frames just after which the run jumps."""
        if not self.starts:
            raise site.error("window", "is as long as the scene, and so has no effect")
        names = [model.probes.names[probe] for probe in data]
        if bodies := [name for name in names if name not in model.scene.markers]:
            raise site.error("window", f"needs markers, but '{bodies[0]}' is a body")
        if model.system.obstacle_bodies:
            raise site.error("window", "cannot put a rigid body back on the data")
        self._targets = np.stack([_at_frames(each, self._times) for each in data.values()], axis=1)
        weights_at = partial(spread, model.scene, names)
        weights = np.concatenate([weights_at(body, body.positions)[0] for body in model.bodies])
        self._weights = {name: (name, weights) for name in "xv"}
        """By state field: whether it follows x or v, and the weights, (rows, markers, ...)."""
        for subsystem in model.system.subsystems:
            self._weights |= subsystem.reset_weights(weights_at)

    def frames_for(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a mask of the usable times, and the first and last frame of their windows."""
        edges = np.array([-1, *self.starts, len(self._times) - 1])
        window = np.searchsorted(self._times[list(self.starts)] + 1e-9, times)
        first, last = edges[window] + 1, edges[window + 1]
        usable = times > self._times[first] - 1e-9
        return usable, np.array([first, last])[:, usable]

    def jump(self, frame: int, before: np.ndarray, now: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the changes to the state's fields, given the probes at `frame` and before it."""
        errors = self._targets[frame - 1 : frame + 1] - np.array([before, now])[:, self._probes]
        moves = {
            "x": np.nan_to_num(errors[1]),
            "v": np.nan_to_num(errors[1] - errors[0]) / self._times[1],
        }
        return {
            name: np.einsum("pm...,mi->pi...", weights, moves[source])
            for name, (source, weights) in self._weights.items()
        }

    def vjp(self, frame: int, grad: Callable[[str], np.ndarray]) -> np.ndarray:
        """Returns the VJP of `jump`: the gradients of `before` and of `now`."""
        known = ~np.isnan(self._targets[frame - 1 : frame + 1])
        shift, rate = moves = np.zeros((2, *known.shape[1:]))
        for name, (source, weights) in self._weights.items():
            subscripts = "pm,pi->mi" if weights.ndim == 2 else "pmj,pij->mi"
            moves["xv".index(source)] += np.einsum(subscripts, weights, grad(name))
        rate *= known.all(axis=0) / self._times[1]
        grads = np.zeros(self._shape)
        grads[:, self._probes] = [rate, -rate - shift * known[1]]
        return grads


def _at_frames(series: Series, frames: np.ndarray) -> np.ndarray:
    columns = np.full((series.values.shape[1], len(frames)), np.nan)
    for column, values in zip(columns, series.values.T, strict=True):
        times = series.times[~np.isnan(values)]
        if len(times) > 1:
            after = np.clip(np.searchsorted(times, frames - 1e-9), 1, len(times) - 1)
            bridged = np.diff(times)[after - 1] < LONGEST_GAP * np.median(np.diff(series.times))
            known = bridged & (times[0] - 1e-9 < frames) & (frames < times[-1] + 1e-9)
            spline = scipy.interpolate.CubicSpline(times, values[~np.isnan(values)])
            column[known] = spline(frames[known])
    return columns.T
