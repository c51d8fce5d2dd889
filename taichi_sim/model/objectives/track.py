"""The term that compares markers or loads with a table."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import sparse

from taichi_sim.model.objectives.measurements import Measurements
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.sparse import product
from taichi_sim.scene.objectives import Track
from taichi_sim.scene.tables.table import Series


def track(site: Site, spec: Track, measured: Measurements, windows: Windows | None) -> Term:
    """Returns the term. Its errors are a sparse matrix times the series, less the targets."""
    probes = len(measured.names)
    data = measured.rows
    blocks = []
    targets = []
    if "accelerations" in (spec.holds, spec.compare) and len(site.model.schedule.frame_times) < 4:
        raise site.error(None, "accelerations need at least four frames", "Raise `fps`.")
    for probe, series in data.items():
        sampler, values = _compared(site, spec, series, windows)
        blocks.append(sparse.kron(sampler, sparse.eye_array(1, probes, k=probe)))
        targets.append(values)
    matrix, target = sparse.vstack(blocks, format="csr"), np.vstack(targets)
    known = ~np.isnan(target)
    if not known.any():
        raise site.error("data", "has too few rows in a row to compare")
    is_absolute = not spec.relative and measured.unit == "m"

    def errors(series: Any, _: Any) -> Any:
        return product(matrix, anp.reshape(series, (-1, target.shape[1]))) - np.nan_to_num(target)

    return Term(
        measured.series,
        Squares(errors, known / known.sum(), spec.robust),
        matrix.indices.max() // probes,
        is_fit=True,
        shared_rows=np.repeat(list(data), list(map(len, targets))) if spec.relative else None,
        goals=target[known.all(axis=1)] if is_absolute else None,
        unit=measured.unit,
    )


def _compared(
    site: Site, spec: Track, series: Series, windows: Windows | None
) -> tuple[Any, np.ndarray]:
    """Returns one marker's matrix from the frames to the compared values, and their targets."""
    times, values, within = series.times, series.values, None
    if spec.holds == "accelerations":
        return site.sampler(times, derivative=2), values
    if windows:
        usable, within = windows.frames_for(times)
        times, values = times[usable], values[usable]
    if spec.compare == "accelerations":
        change = _second_differences(times, None if within is None else within[0])
    elif spec.relative:
        first = np.isnan(values).sum(axis=1).argmin()
        rows = np.arange(len(times))
        origin = sparse.csr_array((np.ones(len(rows)), (rows, 0 * rows + first)), (len(rows),) * 2)
        change = sparse.eye_array(len(rows)) - origin
    else:
        return site.sampler(times, within=within), values
    gaps = abs(change) @ np.isnan(values) + np.isnan(values[: change.shape[0]]) * (
        spec.compare != "accelerations"
    )
    return change @ site.sampler(times, within=within), np.where(
        gaps > 0, np.nan, change @ np.nan_to_num(values)
    )


def _second_differences(times: np.ndarray, window_of: np.ndarray | None) -> Any:
    """Returns the second-difference matrix, which is applied to the table and the run alike."""
    if len(times) < 3:
        return sparse.csr_array((0, len(times)))
    before, after = np.diff(times)[:-1], np.diff(times)[1:]
    bands = np.array([1 / before, -1 / before - 1 / after, 1 / after]) * 2 / (before + after)
    matrix = sparse.diags_array(
        list(bands), offsets=[0, 1, 2], shape=(len(before), len(times))
    ).tocsr()
    return matrix if window_of is None else matrix[window_of[:-2] == window_of[2:]]
