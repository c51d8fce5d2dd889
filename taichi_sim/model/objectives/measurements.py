"""The table of a `track` term: markers' positions, or the loads on pins and colliders."""

from typing import NamedTuple

import numpy as np

from taichi_sim.model.objectives.plausibility import require_plausible
from taichi_sim.model.objectives.terms import Site
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.objectives import Track
from taichi_sim.scene.tables.poses import has_orientations
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.tables.units import Dimension
from taichi_sim.sensors.forces import KINDS

AXES = "xyz"
_PREFIXES = {"probes": "", "forces": "f", "torques": "t"}
"""The prefix of a table's column names, by the series that they are compared with."""


class Measurements(NamedTuple):
    series: str
    names: list[str]
    """The names of all probes or force sensors in that series."""
    rows: dict[int, Series]
    """The data by index into `names`, in the scene's time. Gaps and unused axes are NaN."""
    unit: str


def is_of_joints(site: Site, spec: Track, table: DataTable) -> bool:
    has_positions = any(each.name.endswith(".position") for each in table.columns)
    return bool(spec.joints or (has_positions and site.model.system.joint_names))


def naming_markers(site: Site, spec: Track, table: DataTable) -> Track:
    """Returns the term with the body or link that its table is `of` as its one marker."""
    if spec.of and spec.markers:
        raise site.error("of", "cannot go with `markers`")
    parts = [each.name for each in site.model.system.obstacle_bodies]
    is_unnamed = not (spec.markers or table.is_labelled)
    if not (spec.of or (has_orientations(table) and len(parts) == 1 and is_unnamed)):
        return spec
    name = site.known("of", spec.of or parts[0], site.model.probes.names)
    return spec.model_copy(update={"markers": (name,)})


def read_measurements(site: Site, spec: Track, table: DataTable) -> Measurements:
    model = site.model
    series, axes = _choose_columns(site, spec, table)
    names = (
        model.probes.names if series == "probes" else model.system.force_sensors.names_of(series)
    )
    dimension = {"forces": Dimension.FORCE, "torques": Dimension.TORQUE}.get(series)
    dimension = dimension or (
        Dimension.LENGTH if spec.holds == "positions" else Dimension.ACCELERATION
    )
    size, found = 3 if series == "torques" else model.dimensions, {}
    for name, listed in _choose_names(site, spec, table, series, names).items():
        if dimension is Dimension.LENGTH:
            given = table.positions(listed)
        else:
            given = table.vectors(_PREFIXES[series], dimension, listed)
        values = np.where(np.isin([*AXES], axes), spec.placed(given.values), np.nan)[:, :size]
        found[name] = within_run(site, spec, name, Series(given.times, values), len(axes))
    if dimension is Dimension.LENGTH:
        require_plausible(site, spec, found)
    unit = "m/s²" if spec.compare == "accelerations" else dimension.value
    places = {name: index for index, name in enumerate(names)}
    return Measurements(series, names, {places[name]: each for name, each in found.items()}, unit)


def _choose_columns(site: Site, spec: Track, table: DataTable) -> tuple[str, list[str]]:
    """Returns the series that the table is compared with, and the scene's axes to compare."""
    dimensions = site.model.dimensions
    prefixes = {axis[:-1] for axis in spec.axes or ()}
    if len(prefixes) > 1:
        raise site.error("axes", "mixes kinds that have other units", "Give each kind a term.")
    present = [
        name
        for name, prefix in _PREFIXES.items()
        if any(table.has(prefix + axis) for axis in AXES) and prefixes <= {prefix, ""}
    ]
    asked = [name for name, prefix in _PREFIXES.items() if prefixes <= {prefix}]
    series = (present or asked)[0]
    prefix = _PREFIXES[series]
    possible = "z" if (series, dimensions) == ("torques", 2) else AXES[:dimensions]
    sample = spec.placed(np.array([[0 if table.has(prefix + axis) else np.nan for axis in AXES]]))
    given = [axis for axis, value in zip(AXES, sample[0], strict=True) if not np.isnan(value)]
    axes = [axis[-1] for axis in spec.axes or ()] or [axis for axis in possible if axis in given]
    for axis in set(axes) - set(possible):
        raise site.error("axes", f"a 2D scene has no {prefix}{axis}")
    for axis in sorted(set(axes or possible) - set(given)):
        cause = f"{table.file.name} has no columns named '{prefix}{axis}'"
        if spec.rotate is not None:
            cause = f"{table.file.name} lacks a column that the scene's {prefix}{axis} is made of"
        raise site.error("data" if spec.rotate is None else "rotate", cause)
    if len(set(axes)) < len(axes):
        raise site.error("axes", "names one twice")
    if series != "probes" and (spec.window or spec.compare or spec.holds != "positions"):
        raise site.error("data", "holds loads, so `window`, `holds` and `compare` do not apply")
    if series != "probes" and spec.translate:
        raise site.error("translate", "has no effect on loads")
    return series, axes


def _choose_names(
    site: Site, spec: Track, table: DataTable, series: str, known: list[str]
) -> dict[str, str | None]:
    """Maps the name of each tracked marker or force sensor to its name in the table."""
    kind, force_sensors = (
        "marker" if series == "probes" else KINDS[series],
        site.model.system.force_sensors,
    )
    own = list(site.model.probes.markers if series == "probes" else force_sensors.names)
    names = list(
        spec.markers or (own if series == "probes" or not table.is_labelled else table.markers)
    )
    if not spec.markers and series == "torques":  # A run's table lists contacts, which have none.
        names = [name for name in names if name in known or name not in force_sensors.force_names]
    if len(set(names)) < len(names):
        raise site.error("markers", "names one twice")
    if not names:
        raise site.error(None, "the scene has no markers to track")
    for name in names:
        if name not in known:
            raise site.error("markers", f"the scene has no {kind} '{name}'", suggest(name, known))
    titled = [] if table.is_labelled else [name for name in own if table.find(name)]
    if not table.is_labelled and (spec.markers or not titled):
        if len(names) != 1 or titled not in ([], names):
            cause = f"must name the one {kind} that {table.file.name} is of"
            raise site.error("markers", cause, suggest("", titled or known))
        return {names[0]: None}
    found = {name: table.find(name) for name in titled or names}
    for name, listed in found.items():
        if listed is None or (listed != name and listed in known):
            cause = f"{table.file.name} has no {kind} '{name}'"
            raise site.error("markers", cause, suggest(name, table.markers))
    return found


def within_run(site: Site, spec: Track, name: str, given: Series, axes: int) -> Series:
    times = given.times + spec.time_offset
    duration = site.model.scene.duration
    if spec.time is not None:
        if len(times) > 1 or spec.relative or spec.time_offset:
            cause = "needs one row for each marker, and neither `relative` nor `time_offset`"
            raise site.error("time", cause)
        times = site.moments(spec)[0]
    start, end = site.span(spec) or (0.0, duration)
    known = np.sum(~np.isnan(given.values), axis=1)
    used = (start - 1e-9 * duration <= times) & (times <= end + 1e-9 * duration) & (known > 0)
    if not np.any(used & (known == axes)) or used.sum() == 1 < len(used):
        held = f"it has {times[0]:g} to {times[-1]:g} s"
        cause = f"has too few rows of '{name}' in the scene's {start:g} to {end:g} s ({held})"
        raise site.error(
            "data",
            cause,
            "Times are in seconds, unless the header says `time (ms)`. See also `time_offset`.",
        )
    return Series(times[used], given.values[used])
