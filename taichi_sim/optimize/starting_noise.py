"""The error of a fit that comes from starting its run on a noisy recording."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.model.refinement import Changes
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.spreadsheets import csv_lines
from taichi_sim.scene.tables.table import DataTable, Series

DRAWS = 8
ORDER = 4
"""The order of the differences from which the noise is estimated. They leave little of a motion."""


def starts_from_markers(scene: Scene) -> bool:
    initial = scene.initial
    return bool(initial and initial.recording and _markers(scene))


def noisier_starts() -> Iterator[Callable[[Model], Changes]]:
    """Yields changes to a scene that each add as much noise again to its `initial.recording`."""
    rng = np.random.default_rng(0)

    def changes(model: Model) -> Changes:
        if not starts_from_markers(model.scene):
            return {}
        rows: list[list] = [["time", "marker", "x", "y", "z"]]
        for name, given in _markers(model.scene).items():
            noisier = given.values + _noise(given.values) * rng.standard_normal(given.values.shape)
            cells = np.ma.masked_invalid(noisier).tolist()
            rows += ([t, name, *own] for t, own in zip(given.times.tolist(), cells, strict=True))
        file = Path(folder) / f"{rng.integers(2**62)}.csv"
        file.write_text(csv_lines(rows), encoding="utf-8")
        return {("initial", "recording"): file}

    with TemporaryDirectory() as folder:
        yield from [changes] * DRAWS


def _markers(scene: Scene) -> dict[str, Series]:
    """Returns the recorded markers of cloth and rope. Rigid bodies start from a table of poses."""
    assert scene.initial
    assert scene.initial.recording
    if any(body.is_obstacle for body in scene.bodies.values()):
        return {}
    return DataTable(scene.initial.recording).positions_of(scene.markers)


def _noise(values: np.ndarray) -> np.ndarray:
    """Returns the standard deviation of each column's white noise, by the median of differences."""
    gain = np.linalg.norm(np.diff(np.eye(ORDER + 1), ORDER, axis=0))
    changes = np.ma.masked_invalid(np.abs(np.diff(values, ORDER, axis=0)))
    return np.ma.filled(1.4826 * np.ma.median(changes, axis=0), 0.0) / gain
