"""The physical numbers of a scene: everything that has a gradient, by its key."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic.fields import FieldInfo

from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.signals import Table
from taichi_sim.scene.spec import Spec
from taichi_sim.scene.tables import CsvTable, Series

Numbers = dict[Key, np.ndarray]


@dataclass(frozen=True)
class Quantity:
    """A number or an array of them, and the range that the file format allows for it."""

    value: np.ndarray
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    """Whether `low` and `high` themselves are out of range."""

    def allows(self, value: np.ndarray) -> bool:
        if self.exclusive:
            return bool(np.all((self.low < value) & (value < self.high)))
        return bool(np.all(np.isfinite(value) & (self.low <= value) & (value <= self.high)))

    @property
    def rule(self) -> str:
        limits = (("above" if self.exclusive else "at least", self.low), ("below", self.high))
        rules = [f"{words} {limit:g}" for words, limit in limits if math.isfinite(limit)]
        return " and ".join(rules) or "finite"


def walk(spec: Spec, key: Key = ()) -> Iterator[tuple[Key, FieldInfo, object]]:
    """Every value under `spec` in file order, the nested specs included, with its field."""
    for name, field in type(spec).model_fields.items():
        value, child = getattr(spec, name), (*key, field.alias or name)
        members: dict[Key, object] = {child: value}
        if isinstance(value, dict):
            members = {(*child, member): item for member, item in value.items()}
        elif isinstance(value, tuple) and any(isinstance(item, Spec) for item in value):
            members = {(*child, index): item for index, item in enumerate(value)}
        for place, member in members.items():
            yield place, field, member
            if isinstance(member, Spec):
                yield from walk(member, place)


def is_physical(field: FieldInfo) -> bool:
    return isinstance(field.json_schema_extra, dict) and "differentiable" in field.json_schema_extra


def read_tables(scene: Scene) -> dict[Key, Series]:
    """The rows of every `table` signal, by the signal's key."""
    return {
        key: _read_table(scene, key, value)
        for key, _, value in walk(scene)
        if isinstance(value, Table)
    }


def quantities(scene: Scene, tables: dict[Key, Series]) -> dict[Key, Quantity]:
    found = {}
    for key, field, value in walk(scene):
        if key in tables:
            found[(*key, "values")] = Quantity(tables[key].values)
        elif is_physical(field) and isinstance(value, float | tuple):
            limits = {
                name: getattr(rule, name)
                for rule in field.metadata
                for name in ("gt", "ge", "lt")
                if hasattr(rule, name)
            }
            if field.json_schema_extra == {"differentiable": "positive"}:
                limits["gt"] = 0
            low, high = limits.get("gt", limits.get("ge", -math.inf)), limits.get("lt", math.inf)
            found[key] = Quantity(np.array(value, dtype=float), low, high, "gt" in limits)
    return found


def _read_table(scene: Scene, key: Key, signal: Table) -> Series:
    table = CsvTable(signal.file)
    scalar = key[-1] in ("signal", "grip") or (key[-1], scene.dimensions) == ("rotation", 2)
    width = 1 if scalar else scene.dimensions
    if signal.marker is None:
        named = table.value_columns
        columns = list(signal.columns or (sorted(named) if {*named} <= {*"xyz"} else named))
    elif signal.marker in table.markers:
        columns = list("xyz"[: scene.dimensions])
    else:
        cause = f"{signal.file.name} has no marker '{signal.marker}'"
        raise scene.source.error((*key, "marker"), cause, suggest(signal.marker, table.markers))
    if len(columns) != width:
        cause = f"needs {width} column{'s' * (width > 1)}, but has {', '.join(columns)}"
        raise scene.source.error(key, cause, "Choose them with `columns`.")
    series = table.series(columns, signal.marker)
    whole = ~np.isnan(series.values).any(axis=1)  # a gap is bridged like any other interval
    if not whole.any():
        raise scene.source.error((*key, "file"), "has no row without a gap")
    values = series.values[whole] - (series.values[whole][0] if signal.relative else 0)
    return Series(series.times[whole], values[:, 0] if width == 1 else values)
