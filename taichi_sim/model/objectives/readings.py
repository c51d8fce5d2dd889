"""The terms that compare an IMU, a tactile pad or a strain gauge with a table."""

from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.interpolation import between_readings
from taichi_sim.model.objectives.shots import Timecode
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.scene.footage import SensorMatch
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.tables.units import Dimension

_ENDS = {Dimension.ACCELERATION: "_acceleration", Dimension.JOINT_SPEED: "_rate"}


def components_of(spec: Any, dimensions: int) -> dict[str, Dimension]:
    """Returns the column and the dimension of each number of a reading."""
    if spec.type == "imu":
        rates = (f"g{axis}" for axis in "xyz"[2 * (dimensions == 2) :])
        own = {f"a{axis}": Dimension.ACCELERATION for axis in "xyz"[:dimensions]}
        return own | dict.fromkeys(rates, Dimension.JOINT_SPEED)
    if spec.type == "strain":
        return {"strain": Dimension.NUMBER}
    names = (
        f"{each}_{i}_{j}" for i, j in np.ndindex(*spec.resolution) for each in ("p", "sx", "sy")
    )
    return dict.fromkeys(names, Dimension.PRESSURE)


def read_log(site: Site, spec: SensorMatch) -> dict[Dimension, tuple[list[str], Series]]:
    """Returns for each dimension the components that the table has, and its rows within the run."""
    scene, table = site.model.scene, DataTable(spec.data)
    site.known("of", spec.of, site.model.sensors.gauges, "IMU, tactile pad or strain gauge")
    known = components_of(scene.sensors[spec.of], scene.dimensions)
    columns = _choose_columns(site, spec, table, [*known])
    found, timecode = {}, Timecode(site, spec.of, spec.interval)
    for dimension in dict.fromkeys(known[name] for name in columns):
        names = [name for name in columns if known[name] is dimension]
        given = table.series([columns[name] for name in names], dimension)
        rows = timecode.rows(given.times, "data")
        if np.isnan(given.values[rows]).all():
            raise site.error("data", f"has no values of '{names[0]}' within the run")
        found[dimension] = names, Series(given.times[rows], given.values[rows])
    return found


def _choose_columns(
    site: Site, spec: SensorMatch, table: DataTable, known: list[str]
) -> dict[str, str]:
    """Returns the table's column for each component that is compared."""
    for key in ("columns", "compare"):
        for name in (each for each in getattr(spec, key) or () if each not in known):
            raise site.error(key, f"the sensor reads no '{name}'", suggest(name, known))
    present = [each.name for each in table.columns if each.name not in ("", "time")]
    columns = {name: name for name in known if name in present} | (spec.columns or {})
    if spec.compare:
        return {name: columns.get(name, name) for name in spec.compare}
    unused = {*present} - {table.column(each).name for each in columns.values()}
    if (missing := [name for name in known if name not in columns]) and unused:
        cause = f"{spec.data.name} has no column '{missing[0]}', but has '{min(unused)}'"
        fix = f"Name it, as in `columns: {{{missing[0]}: NAME}}`, or list what to `compare`."
        raise site.error("data", cause, fix)
    return columns


def sensor(site: Site, spec: SensorMatch) -> dict[str, Term]:
    """Returns a term for each unit, by the ends of their names."""
    logs = read_log(site, spec)
    return {_ENDS.get(each, ""): _term(site, spec, each, *log) for each, log in logs.items()}


def _term(site: Site, spec: SensorMatch, unit: Dimension, names: list[str], log: Series) -> Term:
    scene, timecode = site.model.scene, Timecode(site, spec.of, spec.interval)
    own, first = scene.sensors[spec.of], site.model.sensors.columns[spec.of].start
    order = [*components_of(own, scene.dimensions)]
    columns, known = [first + order.index(name) for name in names], ~np.isnan(log.values)

    def errors(series: Any, numbers: Numbers) -> Any:
        resampled = timecode.resampling(log.times, numbers, partial(between_readings, scene, own))
        return resampled(anp.reshape(series, series.shape[:2])[:, columns]) - np.nan_to_num(
            log.values
        )

    squares, last = (
        Squares(errors, known / known.sum(), spec.robust),
        timecode.last_frame(log.times),
    )
    return Term("readings", squares, last, is_fit=True, unit=unit.value, sensor=spec.of)
