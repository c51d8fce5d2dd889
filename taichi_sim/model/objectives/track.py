"""The term that compares markers with a table."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import sparse

from taichi_sim.model.objectives.terms import Site, Term
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.sparse import product
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.objectives import Track
from taichi_sim.scene.tables import CsvTable, Series

AXES = "xyz"


def read_markers(site: Site, spec: Track) -> dict[int, Series]:
    """By probe: its rows in the scene's time, with NaN in the gaps and along the other axes."""
    model, table = site.model, CsvTable(spec.data)
    axes, markers = (
        list(spec.axes or AXES[: model.dimensions]),
        list(spec.markers or model.probes.markers),
    )
    _check_names(site, table, axes, markers)
    found, duration = {}, model.scene.duration
    for marker in markers:
        series = table.series(axes, marker)
        times, values = (
            series.times + spec.time_offset,
            np.full((len(series.times), model.dimensions), np.nan),
        )
        if spec.time is not None:
            if len(times) > 1 or spec.relative or spec.time_offset:
                raise site.error(
                    "time",
                    "needs one row for each marker, and neither `relative` nor `time_offset`",
                )
            times = site.moments(spec)[0]
        values[:, [AXES.index(axis) for axis in axes]] = series.values
        (start, end), known = site.span(spec) or (0.0, duration), ~np.isnan(series.values)
        used = (
            (start - 1e-9 * duration <= times)
            & (times <= end + 1e-9 * duration)
            & known.any(axis=1)
        )
        if not np.any(used & known.all(axis=1)) or used.sum() == 1 < len(used):
            held = f"it has {times[0]:g} to {times[-1]:g} s"
            cause = f"has too few rows of '{marker}' in the scene's {start:g} to {end:g} s ({held})"
            raise site.error("data", cause, "Times are in seconds; see `time_offset`.")
        found[model.probes.names.index(marker)] = Series(times[used], values[used])
    return found


def track(site: Site, spec: Track, data: dict[int, Series], windows: Windows | None) -> Term:
    """The errors are a sparse matrix times all probes at all frames, less the targets."""
    probes, blocks, targets = len(site.model.probes.names), [], []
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
    extent = np.abs(site.model.system.per_point(lambda body: body.positions)).max()
    largest = np.abs(target[known]).max()
    if "accelerations" not in (spec.holds, spec.compare) and largest > 100 * extent:
        raise site.error(
            "data",
            f"holds values up to {largest:g}, far from the scene",
            "Positions must be in metres.",
        )

    is_absolute = not spec.relative and "accelerations" not in (spec.holds, spec.compare)

    def errors(series: Any) -> Any:
        return product(matrix, anp.reshape(series, (-1, target.shape[1]))) - np.nan_to_num(target)

    return Term(
        "probes",
        lambda series, _: anp.sum(known * errors(series) ** 2) / known.sum(),
        matrix.indices.max() // probes,
        # A window's jumps feed the data's noise into the run, which a standard error would miss.
        residuals=None if windows else lambda series: np.where(known, errors(series), np.nan),
        shared_rows=np.repeat(list(data), list(map(len, targets))) if spec.relative else None,
        goals=target[known.all(axis=1)] if is_absolute else None,
    )


def _compared(
    site: Site, spec: Track, series: Series, windows: Windows | None
) -> tuple[Any, np.ndarray]:
    """For one marker: a matrix from the frames to what is compared, and the table's side."""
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
    """Of each three rows in a row, taken alike from the table and from the run."""
    if len(times) < 3:
        return sparse.csr_array((0, len(times)))
    before, after = np.diff(times)[:-1], np.diff(times)[1:]
    bands = np.array([1 / before, -1 / before - 1 / after, 1 / after]) * 2 / (before + after)
    matrix = sparse.diags_array(
        list(bands), offsets=[0, 1, 2], shape=(len(before), len(times))
    ).tocsr()
    return matrix if window_of is None else matrix[window_of[:-2] == window_of[2:]]


def _check_names(site: Site, table: CsvTable, axes: list[str], markers: list[str]) -> None:
    if "z" in axes and site.model.dimensions == 2:
        raise site.error("axes", "a 2D scene has no z")
    for name, items in (("axes", axes), ("markers", markers)):
        if len(set(items)) < len(items):
            raise site.error(name, "names one twice")
    if not markers:
        raise site.error(None, "the scene has no markers to track")
    for marker in markers:
        for place, known in (
            ("the scene", site.model.probes.names),
            (table.file.name, table.markers),
        ):
            if marker not in known:
                raise site.error(
                    "markers", f"{place} has no marker '{marker}'", suggest(marker, known)
                )
