"""The error of a fit that comes from starting its run on a noisy recording."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.model.refinement import Changes
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.spreadsheets import csv_lines
from taichi_sim.scene.tables.poses import QUATERNION, label_of
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.tables.units import Dimension

COLUMNS = ("x", "y", "z", *QUATERNION, "vx", "vy", "vz", "wx", "wy", "wz")
DRAWS = 8
ORDER = 4
"""The order of the differences from which the noise is estimated. They leave little of a motion."""


def starts_from_recording(scene: Scene) -> bool:
    return bool(scene.initial and scene.initial.recording)


def noisier_starts() -> Iterator[Callable[[Model], Changes]]:
    """Yields changes to a scene that each add as much noise again to its `initial.recording`."""
    rng = np.random.default_rng(0)

    def changes(model: Model) -> Changes:
        if not starts_from_recording(model.scene):
            return {}
        rows: list[list] = [["time", "name", *COLUMNS]]
        for name, given in _tracks(model.scene).items():
            noisier = given.values + _noise(given.values) * rng.standard_normal(given.values.shape)
            cells = np.ma.masked_invalid(noisier).tolist()
            rows += ([t, name, *own] for t, own in zip(given.times.tolist(), cells, strict=True))
        file = Path(folder) / f"{rng.integers(2**62)}.csv"
        file.write_text(csv_lines(rows), encoding="utf-8")
        return {("initial", "recording"): file}

    with TemporaryDirectory() as folder:
        yield from [changes] * DRAWS


def _tracks(scene: Scene) -> dict[str, Series]:
    """Returns the `COLUMNS` of each recorded marker and rigid body, with NaN for those it lacks."""
    assert scene.initial
    assert scene.initial.recording
    table, gaps = DataTable(scene.initial.recording), [(0, 0), (0, len(COLUMNS) - 3)]
    found = {
        name: Series(each.times, np.pad(each.values, gaps, constant_values=np.nan))
        for name, each in table.positions_of(scene.markers).items()
    }
    for name, body in scene.bodies.items():
        if body.is_obstacle and not body.is_mounted:
            label = label_of(table, name)
            places, turns = table.positions(label), table.series(QUATERNION, None, label).values
            turns[~turns.any(axis=1)] = np.nan  # The body is hidden there.
            speeds = table.vectors("v", Dimension.SPEED, label).values
            spins = table.vectors("w", Dimension.JOINT_SPEED, label).values
            found[name] = Series(places.times, np.hstack([places.values, turns, speeds, spins]))
    return found


def _noise(values: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each column's white noise, by the median of differences."""
    gain = np.linalg.norm(np.diff(np.eye(ORDER + 1), ORDER, axis=0))
    changes = np.ma.masked_invalid(np.abs(np.diff(values, ORDER, axis=0)))
    return np.ma.filled(1.4826 * np.ma.median(changes, axis=0), 0.0) / gain
