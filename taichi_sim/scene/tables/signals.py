"""The rows of a `table` signal: which columns it takes, and in which unit."""

import math
import re
from collections import defaultdict

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.signals import Table
from taichi_sim.scene.tables.headers import Column
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.tables.units import Dimension

DIMENSIONS = {
    **dict.fromkeys(("force", "tension"), Dimension.FORCE),
    **dict.fromkeys(("motion", "pull"), Dimension.LENGTH),
    **dict.fromkeys(("signal", "grip"), Dimension.NUMBER),
    "wind": Dimension.SPEED,
    "rotation": Dimension.ANGLE,
    "torque": Dimension.TORQUE,
    "pressure": Dimension.PRESSURE,
    "volume": Dimension.VOLUME,
}
"""What each signal measures, by its name."""
_PREFIXES = {"force": "f", "torque": "t", "motion": "", "rotation": "r"}
"""The prefix of the columns that each signal takes from a table of several vectors."""
_LONE_AXIS = re.compile(r".?\0|.*[\W_].*\0|\0[_. -].*", re.S)
"""Matches a name whose axis letter, replaced by a null, is not just part of a word."""


def joint_dimension(is_angle: bool, quantity: str) -> Dimension:
    """Returns what a joint's `effort` measures, or else its position."""
    if quantity == "effort":
        return Dimension.TORQUE if is_angle else Dimension.FORCE
    return Dimension.JOINT_ANGLE if is_angle else Dimension.LENGTH


def _dimension_of(scene: Scene, key: Key) -> Dimension:
    if key[2:3] != ("joints",):
        return DIMENSIONS[str(key[-1])]
    return joint_dimension(
        scene.bodies[str(key[1])].coordinates[str(key[3])].is_angle, str(key[-1])
    )


class SignalTable:
    """The table of the signal at `key`, which has `width` components."""

    def __init__(self, scene: Scene, key: Key, signal: Table, width: int) -> None:
        self._scene, self._key, self._signal, self._width = scene, key, signal, width
        self._table, self._dimension = DataTable(signal.file), _dimension_of(scene, key)
        self._names = list(signal.columns or ()) if signal.marker is None else []
        if signal.marker is None and not self._names:
            self._names = self._default_columns()
        if signal.marker is None and len(self._names) != width:
            cause = f"needs {width} column{'s' * (width > 1)}, but has {', '.join(self._names)}"
            raise self._error(None, cause, "Choose them with `columns`.")
        self.converts = self._converts() if signal.convert is None else signal.convert
        """Whether units are converted: the signal's `convert`, or its default."""

    def series(self) -> Series:
        signal = self._signal
        series = self._of_columns() if signal.marker is None else self._of_marker(signal.marker)
        whole = ~np.isnan(series.values).any(axis=1)  # A gap is bridged like any other interval.
        are_positions = self._key[-1] == "motion" and signal.relative and series.values[0].any()
        if are_positions and signal.marker is None:  # Waypoints, in contrast, often return to zero.
            whole &= ~self._table.is_hidden(series)
        if not whole.any():
            raise self._error("file", "has no row without a gap")
        values = series.values[whole] - (series.values[whole][0] if signal.relative else 0)
        return Series(series.times[whole], values[:, 0] if self._width == 1 else values)

    def _error(self, name: str | None, cause: str, fix: str | None = None) -> InputError:
        return self._scene.source.error((*self._key, name) if name else self._key, cause, fix)

    def _of_marker(self, marker: str) -> Series:
        table = self._table
        if not (found := table.find(marker)):
            cause = f"{table.file.name} has no marker '{marker}'"
            raise self._error("marker", cause, suggest(marker, table.markers))
        axes = "xyz"[: self._scene.dimensions]
        if self._width != len(axes):
            raise self._error("marker", f"gives {len(axes)} numbers, and this signal takes one")
        if not self.converts:
            table.title_units = ()
        series = table.series(axes, self._dimension, found)
        if self._dimension is Dimension.LENGTH:
            return Series(series.times, table.positions(found).values[:, : len(axes)])
        return series

    def _of_columns(self) -> Series:
        """Returns the chosen columns. An empty name is an axis that the table lacks: all zeros."""
        parts = {
            name: self._table.series([name], None if self._is_raw(name) else self._dimension)
            for name in filter(None, self._names)
        }
        first = next(iter(parts.values()))
        zeros = Series(first.times, np.zeros_like(first.values))
        return Series(
            first.times, np.hstack([parts.get(each, zeros).values for each in self._names])
        )

    def _is_raw(self, name: str) -> bool:
        return not self.converts and self._follows_convert(name)

    def _follows_convert(self, name: str) -> bool:
        """Returns False for a column that `columns` names without its unit: it always converts."""
        column = self._table.column(name)
        return self._signal.columns is None or name.lower() != column.name or not column.unit

    def _converts(self) -> bool:
        """Returns the default of `convert`: False if `scale` already is the unit's factor."""
        scale, table = abs(self._signal.scale), self._table
        columns = [
            table.column(each) for each in self._names if each and self._follows_convert(each)
        ]
        if self._signal.marker is not None:
            columns = [each for each in table.columns if each.quantity == "x" and not each.unit][:1]
        for column in columns:
            name, factor = column.whole, table.factor(column, self._dimension)
            if factor != 1 and math.isclose(scale, factor, rel_tol=2e-3):
                return False
            if scale and abs(math.log(scale / factor)) < abs(math.log(scale)) - 1e-9:
                cause = f"may be meant to convert '{name}', which its unit does by {factor:.6g}"
                fix = "Add `convert: true` to apply both, or `convert: false` for `scale` alone."
                raise self._error("scale", cause, fix)
        return True

    def _default_columns(self) -> list[str]:
        """Chooses the columns by the axes in their names if any, and else in the file's order."""
        values = [each for each in self._table.columns if each.name not in ("", "time")]
        vectors = _vectors_in(values)
        own = vectors.get(_PREFIXES.get(str(self._key[-1]), "?"))
        axes = own or (next(iter(vectors.values())) if len(vectors) == 1 else None)
        is_angle = self._width == 1 and self._key[-1] in ("rotation", "torque")
        if is_angle and own and "z" in own:
            return [own["z"]]
        if self._width == 1 or not axes or (len(axes) < len(values) == self._width and not own):
            return [each.whole for each in values]
        if self._width == 2 and "z" in axes:
            if np.nan_to_num(self._table.series([axes["z"]], None).values).any():
                cause = f"has '{axes['z']}', which a 2D scene would lose"
                raise self._error("file", cause, "Choose two with `columns`.")
            if len(axes) == 1:
                return [axes["z"]]
        for axis in set("xyz"[: self._width]) - set(axes):
            stem = _PREFIXES.get(str(self._key[-1]), "?") + axis
            for each in values if own else ():
                if re.match(rf"{re.escape(stem)}[\W\d_]", each.name):
                    cause = f"has no '{stem}', but has '{each.whole}'"
                    raise self._error("file", cause, "Choose the columns with `columns`.")
        return [axes.get(axis, "") for axis in "xyz"[: self._width]]


def _vectors_in(columns: list[Column]) -> dict[str, dict[str, str]]:
    """Groups columns such as `fx` or `x_force` by the rest of their name, and then by axis."""
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for each in columns:
        for match in re.finditer("[xyz]", each.name):
            found[each.name[: match.start()], each.name[match.end() :]][match[0]] = each.whole
    # A lone "velocity" is not the y component of a vector.
    return {
        before + after: axes
        for (before, after), axes in found.items()
        if len(axes) > 1 or _LONE_AXIS.fullmatch(f"{before}\0{after}")
    }
