"""A job's objective as tables of samples: which probe, when, and against what."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.scene.job import Distance, Job, Position, Track, Travel
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.tables import CsvTable

AXES = "xyz"


@dataclass(frozen=True)
class Residuals:
    """A term is Σ weights · rᵖᵒʷᵉʳ, where r = probe(time) - reference(its time) - target."""

    name: str
    power: int
    """1 or 2."""
    probes: np.ndarray
    """Indices into `Probes.names`, (rows,)."""
    times: np.ndarray
    """[s], (rows,)"""
    reference_times: np.ndarray | None
    """[s], (rows,). Without them, nothing is subtracted."""
    targets: np.ndarray
    """[m], (rows, dimensions)"""
    weights: np.ndarray
    """(rows, dimensions), without the term's own `weight`."""
    references: np.ndarray | None = None
    """Indices into `Probes.names`; by default the probes themselves."""


def build_objective(job: Job, model: Model) -> list[Residuals]:
    return [
        _track(job, model, index, term)
        if isinstance(term, Track)
        else _single(job, model, index, term)
        for index, term in enumerate(job.objective)
    ]


def _single(job: Job, model: Model, index: int, term: Position | Travel | Distance) -> Residuals:
    key, names = ("objective", index), model.probes.names
    name, times = f"{term.type}_{index}", np.array([_moment(job, key, term.time)])
    if isinstance(term, Distance):
        return _distance(job, model, key, term, times)
    probes = np.array([names.index(_known(job, (*key, "of"), term.of, names))])
    if isinstance(term, Position):
        target = np.array([term.target])
        return Residuals(name, 2, probes, times, None, target, np.ones_like(target))
    backwards = -np.array([term.direction]) / np.linalg.norm(term.direction)
    return Residuals(name, 1, probes, times, np.zeros(1), 0 * backwards, backwards)


def _distance(job: Job, model: Model, key: Key, term: Distance, times: np.ndarray) -> Residuals:
    names, ones = model.probes.names, np.ones((1, model.dimensions))
    fixed = {
        str(each.key[1]): each.solid.center
        for each in model.system.obstacles
        if each.key[0] == "colliders"
    }
    ends = [_known(job, (*key, end), getattr(term, end), [*names, *fixed]) for end in ("of", "to")]
    moving = [np.array([names.index(end)]) for end in ends if end in names]
    if not moving or term.of == term.to:
        raise job.source.error(key, "this distance cannot change")
    if len(moving) == 2:
        return Residuals(
            f"distance_{key[1]}", 2, moving[0], times, times, 0 * ones, ones, moving[1]
        )
    center = next(fixed[end] for end in ends if end not in names)
    return Residuals(f"distance_{key[1]}", 2, moving[0], times, None, center * ones, ones)


def _known(job: Job, key: Key, name: str, names: list[str]) -> str:
    if name not in names:
        raise job.source.error(
            key, f"the scene has no marker or body '{name}'", suggest(name, names)
        )
    return name


def _moment(job: Job, key: Key, time: float | None) -> float:
    if time is not None and time > job.scene.duration:
        raise job.source.error(
            (*key, "time"), f"is after the scene's end at {job.scene.duration:g} s"
        )
    return job.scene.duration if time is None else time


def _track(job: Job, model: Model, index: int, term: Track) -> Residuals:
    key, table, duration = ("objective", index), CsvTable(term.data), job.scene.duration
    axes = list(term.axes or AXES[: model.dimensions])
    markers = list(term.markers or model.probes.markers)
    _check_track(job, model, key, table, axes, markers)
    probes, times, references, values = [], [], [], []
    for marker in markers:
        series = table.series(axes, marker)
        shifted, slack = series.times + term.time_offset, 1e-9 * duration
        if term.time is not None:
            if len(shifted) > 1 or term.relative or term.time_offset:
                cause = "needs one row for each marker, and neither `relative` nor `time_offset`"
                raise job.source.error((*key, "time"), cause)
            shifted = np.array([_moment(job, key, term.time)])
        known = ~np.isnan(series.values)
        used = (-slack <= shifted) & (shifted <= duration + slack) & known.any(axis=1)
        first = np.flatnonzero(used & known.all(axis=1))[:1]
        if not len(first) or used.sum() == 1 < len(used):
            span = f"{shifted[0]:g} to {shifted[-1]:g} s"
            cause = (
                f"has too few rows of '{marker}' in the scene's 0 to {duration:g} s (it has {span})"
            )
            raise job.source.error(
                (*key, "data"), cause, "Times are in seconds; see `time_offset`."
            )
        probes += [model.probes.names.index(marker)] * used.sum()
        times += list(shifted[used])
        references += list(shifted[first]) * used.sum()
        values += list(series.values[used] - (series.values[first] if term.relative else 0))
    targets = np.full((len(times), model.dimensions), np.nan)
    targets[:, [AXES.index(axis) for axis in axes]] = values
    known = ~np.isnan(targets)
    extent = np.abs(model.system.per_point(lambda body: body.positions)).max()
    if np.max(np.abs(targets[known])) > 100 * extent:
        cause = f"holds values up to {np.max(np.abs(targets[known])):g}, far from the scene"
        raise job.source.error((*key, "data"), cause, "Positions must be in metres.")
    return Residuals(
        f"{term.type}_{index}",
        2,
        np.array(probes),
        np.array(times),
        np.array(references) if term.relative else None,
        np.nan_to_num(targets),
        known / known.sum(),
    )


def _check_track(
    job: Job, model: Model, key: Key, table: CsvTable, axes: list[str], markers: list[str]
) -> None:
    if "z" in axes and model.dimensions == 2:
        raise job.source.error((*key, "axes"), "a 2D scene has no z")
    for name, items in (("axes", axes), ("markers", markers)):
        if len(set(items)) < len(items):
            raise job.source.error((*key, name), "names one twice")
    if not markers:
        raise job.source.error(key, "the scene has no markers to track")
    for marker in markers:
        for place, known in (("the scene", model.probes.names), (table.file.name, table.markers)):
            if marker not in known:
                cause = f"{place} has no marker '{marker}'"
                raise job.source.error((*key, "markers"), cause, suggest(marker, known))
