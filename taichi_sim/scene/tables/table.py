"""A table's numbers by the names of its columns and markers, in the scene's units."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.spreadsheets import unescaped
from taichi_sim.scene.tables import units
from taichi_sim.scene.tables.c3d import read_c3d
from taichi_sim.scene.tables.cells import decimal_marks, parse_number
from taichi_sim.scene.tables.dropouts import dropouts
from taichi_sim.scene.tables.headers import Column
from taichi_sim.scene.tables.layouts import Row, read_layout
from taichi_sim.scene.tables.units import Dimension

_MADE_OF = {
    Dimension.ACCELERATION: (Dimension.LENGTH,),
    Dimension.TORQUE: (Dimension.LENGTH, Dimension.FORCE),
}


@dataclass(frozen=True)
class Series:
    times: np.ndarray
    """Rising times [s], (rows,)."""
    values: np.ndarray
    """The values, (rows, columns), with NaN where the table has a gap."""


class DataTable:
    """A user's table, whose header names the column `key`. The letter case of names is ignored."""

    def __init__(self, file: Path, key: str = "time") -> None:
        self.file = file
        self._layout = read_c3d(file) if file.suffix.lower() == ".c3d" else read_layout(file, key)
        self.columns, self.rows = self._layout.columns, self._layout.rows
        self.title_units = self._layout.title_units
        self._named, self._wholes = defaultdict(list), defaultdict(list)
        self._owned: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, each in enumerate(self.columns):
            self._named[each.name].append(index)
            self._wholes[each.whole.lower()].append(index)
            if each.owner:
                self._owned[each.owner][each.quantity].append(index)
        self._label = next((each for each in ("marker", "name") if each in self._named), None)
        """The column that names each row's marker. A table of loads calls it `name`."""
        self._marks: dict[int, set[str]] = {}
        self._check_shape()

    @property
    def is_labelled(self) -> bool:
        """Whether the table names the marker, pin or collider that its numbers belong to."""
        return bool(self._label or (self._owned and not {"x", "fx", "fy", "fz"} & {*self._named}))

    @cached_property
    def markers(self) -> list[str]:
        if self._label:
            return list(self._rows_by_label)
        return list(self._owned) if self.is_labelled else list(filter(None, [self._layout.title]))

    def find(self, name: str) -> str | None:
        """Returns the table's name for a marker, which may differ in case or be `Subject:name`."""
        if name in self._spellings.get(_letters(name), ()):
            return name
        found = self._spellings.get(_letters(name)) or self._spellings.get(f":{_letters(name)}", [])
        return found[0] if len(found) == 1 else None

    def positions_of(self, names: Collection[str]) -> dict[str, Series]:
        """Returns the positions of those of a scene's markers that it has, by the scene's names."""
        found = {name: self.find(name) for name in names}
        return {
            name: self.positions(own)
            for name, own in found.items()
            if own is not None and (own == name or own not in names)
        }

    def has(self, quantity: str) -> bool:
        """Returns whether any column holds `quantity`, such as x or fx."""
        return any(each.quantity == quantity for each in self.columns)

    def column(self, name: str) -> Column:
        return self.columns[self._index(name)]

    def factor(self, column: Column, dimension: Dimension) -> float:
        """Returns the factor from the column's unit to the scene's."""
        try:
            unit = column.unit or self._title_unit(dimension)
            if not unit or (column.may_be_a_word and not units.measures(unit, dimension)):
                return 1.0
            return units.factor(unit, dimension, not self._is_in_capitals)
        except ValueError as error:
            fix = "Correct it. A signal takes the numbers as they are with `convert: false`."
            raise self._error(str(error), key=column.name, fix=fix) from None

    def series(
        self, columns: Sequence[str], dimension: Dimension | None, marker: str | None = None
    ) -> Series:
        """Returns the given columns in order of time, from all rows or from those of one marker.

        Without a `dimension`, the units are not converted.
        """
        rows, owner = self.rows, marker if self.is_labelled and not self._label else None
        if marker is not None and self._label:
            rows = self._rows_by_label[marker]
            self._refuse_misspelling(marker)
        times = self._numbers(rows, [self._index("time")], Dimension.TIME)[:, 0]
        values = self._numbers(rows, [self._index(each, owner) for each in columns], dimension)
        order = np.argsort(times, kind="stable")
        for cause, wrong in (
            ("is missing", np.isnan(times[order])),
            ("repeats an earlier row's", np.diff(times[order], prepend=-np.inf) == 0),
        ):
            if wrong.any():
                raise self._error(cause, line=rows[order[wrong][0]][0], key="time")
        return Series(times[order], values[order])

    def values(self, column: Column, dimension: Dimension) -> np.ndarray:
        """Returns a column in the file's order, with NaN in its gaps."""
        return self._numbers(self.rows, [self.columns.index(column)], dimension)[:, 0]

    def positions(self, marker: str | None) -> Series:
        """Returns a marker's x, y and z [m], with NaN for a missing axis and while it is hidden."""
        series = self.vectors("", Dimension.LENGTH, marker)
        if sum(map(self.has, "xyz")) > 1:
            series.values[self.is_hidden(series)] = np.nan
        return series

    def is_hidden(self, positions: Series) -> np.ndarray:
        """Returns a mask of the rows with a hidden marker, which many programs write as 0, 0, 0."""
        at = np.nan_to_num(positions.values)
        return ~at.any(axis=1) if self._layout.is_motion_capture else dropouts(positions.times, at)

    def vectors(self, prefix: str, dimension: Dimension, marker: str | None) -> Series:
        """Returns columns such as fx, fy and fz, with NaN for any that the table lacks."""
        axes = [at for at, axis in enumerate("xyz") if self.has(prefix + axis)]
        given = self.series([prefix + "xyz"[at] for at in axes], dimension, marker)
        values = np.full((len(given.times), 3), np.nan)
        values[:, axes] = given.values
        return Series(given.times, values)

    def points(self, dimensions: int) -> np.ndarray:
        """Returns x, y and z [m] in the file's order. If it has times, only the first is used.

        In 2D a column z may be there, if it is constant.
        """
        axes = "xyz" if dimensions == 3 or self.has("z") else "xy"
        owners = [None] if "x" in self._named or not self.is_labelled else self.markers
        rows = self.rows
        if "time" in self._named:
            times = self._numbers(rows, [self._index("time")], None)[:, 0]
            rows = [row for row, time in zip(rows, times, strict=True) if time == times[0]]
        indices = [self._index(axis, owner) for owner in owners for axis in axes]
        numbers = self._numbers(rows, indices, Dimension.LENGTH)
        for row in np.flatnonzero(np.isnan(numbers).any(axis=1)):
            raise self._error("has a gap", line=rows[row][0])
        points = numbers.reshape(-1, len(axes))
        if not len(points):
            raise self._error("is missing", line=self.rows[0][0], key="time")
        if np.ptp(points[:, dimensions:], axis=0).any():
            cause = "has a z that varies, which a 2D scene would lose"
            raise InputError(cause, file=self.file, fix="Remove that column.")
        return points[:, :dimensions]

    def _error(
        self, cause: str, line: int | None = None, key: str | None = None, fix: str | None = None
    ) -> InputError:
        line = line or self._layout.header_line
        return InputError(cause, file=self.file, line=line, key=key, fix=fix)

    def _check_shape(self) -> None:
        if not self.rows:
            raise self._error("has no rows below its header")
        named = [index for index, each in enumerate(self.columns) if each.name]
        width = max(named) + 1
        for line, cells in self.rows:
            if len(cells) < width or (any(cells[width:]) and not self._layout.is_motion_capture):
                raise self._error(f"has {len(cells)} cells, but the header has {width}", line=line)

    @cached_property
    def _rows_by_label(self) -> dict[str, list[Row]]:
        column, found = self._index(str(self._label)), defaultdict(list)
        for row in self.rows:
            found[unescaped(row[1][column])].append(row)
        return dict(found)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The markers by their normalised name, and by a colon plus its last part."""
        found = defaultdict(list)
        for name in self.markers:
            found[_letters(name)].append(name)
            found[f":{_letters(name.rpartition(':')[2])}"].append(name)
        return dict(found)

    @cached_property
    def _is_in_capitals(self) -> bool:
        return "".join(each.whole + each.unit for each in self.columns).isupper()

    def _title_unit(self, dimension: Dimension) -> str:
        """Returns the unit that the titles give `dimension`. Raises ValueError if it is unclear."""
        own = [
            each
            for each in self.title_units
            if each.dimension is dimension or units.measures(each.unit, dimension)
        ]
        sure = list(dict.fromkeys(each.unit for each in own if each.is_sure))
        if len({units.factor(each, dimension) for each in sure}) > 1:
            raise ValueError(f"the title names both {' and '.join(sure)}")
        if sure:
            return sure[0]
        for each in own:
            if units.factor(each.unit, dimension) != 1:
                cause = f"the title mentions '{each.unit}', which may or may not be its unit"
                raise ValueError(f"{cause}: give that in the header")
        for each in () if dimension is Dimension.TIME else self.title_units:
            parts = [
                part for part in _MADE_OF.get(dimension, ()) if units.measures(each.unit, part)
            ]
            is_known = any(units.measures(each.unit, other) for other in Dimension)
            if (each.is_labelled and not is_known) or (
                each.is_sure and any(units.factor(each.unit, part) != 1 for part in parts)
            ):
                return each.unit
        return ""

    def _refuse_misspelling(self, marker: str) -> None:
        """Raises for a row of "Tip" at a time that "tip" lacks, since that row would be lost."""
        twins, time = self._spellings[_letters(marker)], self._index("time")
        own = {cells[time] for _, cells in self._rows_by_label[marker]} if twins[1:] else None
        for twin in twins if own else ():
            for line, cells in self._rows_by_label[twin]:
                if cells[time] not in (own or ()):
                    cause = f"'{twin}' looks like another spelling of '{marker}'"
                    raise self._error(cause, line=line, key="marker")

    def _index(self, name: str, owner: str | None = None) -> int:
        """Returns the index of the column that has `name`, with or without its unit."""
        if owner is None:
            found = self._wholes.get(name.lower()) or self._named.get(name.lower(), [])
        else:
            found, name = self._owned[owner].get(name, []), f"{owner}_{name}"
        if len(found) != 1:
            fix = None if found else suggest(name, filter(None, self._named))
            raise self._error(f"has {len(found) or 'no'} columns named '{name}'", fix=fix)
        return found[0]

    def _numbers(
        self, rows: list[Row], indices: Iterable[int], dimension: Dimension | None
    ) -> np.ndarray:
        """Returns the parsed and converted cells, (rows, indices)."""
        found = np.empty((len(rows), len(indices := list(indices))))
        for at, index in enumerate(indices):
            column, marks = self.columns[index], self._marks_of(index)
            for row, (line, cells) in enumerate(rows):
                try:
                    found[row, at] = parse_number(cells[index], marks, self._all_marks)
                except ValueError as error:
                    raise self._error(str(error), line=line, key=column.name) from None
            found[:, at] *= self.factor(column, dimension) if dimension else 1.0
        return found

    def _marks_of(self, index: int) -> set[str]:
        if index not in self._marks:
            cells = (cells[index] for _, cells in self.rows)
            self._marks[index] = decimal_marks(cells) if self._has_commas else set()
        return self._marks[index]

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in cell for _, cells in self.rows for cell in cells)

    @cached_property
    def _all_marks(self) -> set[str]:
        named = [index for index, each in enumerate(self.columns) if each.name]
        marks = set().union(*map(self._marks_of, named[not self._layout.has_written_times :]))
        # Cells are separated by semicolons where the comma is the decimal mark.
        return {","} if not marks and self._has_commas and self._layout.delimiter == ";" else marks


def _letters(name: str) -> str:
    spaced = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
    return " ".join(spaced.split()).strip(".")
