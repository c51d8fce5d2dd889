"""Tables: signals by column, and markers as `time,marker,x,y,z` or as `time,tip_x,tip_y,tip_z`."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product, repeat
from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.headers import UNITS, parse_header, plain_unit
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.motion_capture import read_c3d
from taichi_sim.scene.text import read_text

TITLE_ROWS = 100
"""Within so many, a header is found even if its key column has a unit or another name."""
_GAPS = ("", "nan", "na", "n/a", "#n/a", "null")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Series:
    times: np.ndarray
    """[s], (rows,), rising."""
    values: np.ndarray
    """(rows, columns); NaN where the table has a gap."""
    unknown_units: tuple[str, ...] = ()
    """In its header, and so not converted."""


class CsvTable:
    """A table whose header is the first row with the column `key`. Letter case is ignored.

    A column asked for without the unit that its header gives is converted to SI.
    """

    def __init__(self, file: Path, key: str = "time") -> None:
        self.file, self.decimal_comma = file, False
        if file.suffix.lower() == ".c3d":
            rows = list(enumerate(read_c3d(file), 1))
        else:
            rows = self._from_header(read_text(file), key)
        (self.header_line, cells), *self.rows = rows
        self._literal = [cell.lower() for cell in cells]
        self._columns = parse_header(cells)
        if self.rows and all(plain_unit(cell) in ("", *UNITS) for cell in self.rows[0][1]):
            units = chain(self.rows.pop(0)[1], repeat(""))  # a row of their own
            self._columns = [each._replace(unit=next(units) or each.unit) for each in self._columns]
        self.header = [each.name for each in self._columns]
        self._is_long = "marker" in self.header or "name" in self.header
        self._check_shape()

    def _from_header(self, text: str, key: str) -> list[tuple[int, list[str]]]:
        for is_literal, delimiter in product((True, False), ",;\t"):
            rows = self._split(text, delimiter)
            for start, (_, cells) in enumerate(rows[: None if is_literal else TITLE_ROWS]):
                columns = () if is_literal else parse_header(cells)
                names = {*map(str.lower, cells), *(each.quantity for each in columns)}
                if key in names and len(cells) > 1:
                    self.decimal_comma = delimiter != ","
                    return rows[start:]
        fix = f"The header must name a `{key}` column and at least one more."
        raise InputError("has no header", file=self.file, line=1, fix=fix)

    def _split(self, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"not CSV: {error}", file=self.file, line=reader.line_num) from error
        return [(line, cells) for line, cells in rows if any(cells)]

    def _check_shape(self) -> None:
        if not self.rows:
            raise InputError("has no rows below its header", file=self.file, line=self.header_line)
        width = max(index for index, name in enumerate(self.header) if name) + 1
        for line, cells in self.rows:
            if len(cells) < width or any(cells[width:]):
                cause = f"has {len(cells)} cells, but the header has {width}"
                raise InputError(cause, file=self.file, line=line)

    def value_columns(self, converted: bool) -> list[str]:
        """Those that are not to be converted, or cannot be, go by their whole names."""
        both = zip(self._columns, self._literal, strict=True)
        values = [(each, whole) for each, whole in both if each.name not in ("", "time")]
        if {each.name for each, _ in values} <= {*"xyz"}:
            values.sort(key=lambda pair: pair[0].name)
        return [each.name if converted and each.factor else whole for each, whole in values]

    @property
    def unknown_units(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.unit for each in self._columns if each.factor is None))

    @property
    def is_labelled(self) -> bool:
        owned = {each.quantity for each in self._columns if each.owner}
        return self._is_long or bool(owned and not {"x", "fx", "fy", "fz"} & {*self.header})

    def has(self, quantity: str) -> bool:
        """Such as x or fx, of any marker."""
        return any(each.quantity == quantity for each in self._columns)

    @property
    def _label(self) -> int:
        """A table of loads has `name` where one of positions has `marker`."""
        return self._column(
            "name" if "name" in self.header and "marker" not in self.header else "marker"
        )

    @property
    def markers(self) -> list[str]:
        if self.is_labelled and not self._is_long:
            return list(dict.fromkeys(each.owner for each in self._columns if each.owner))
        column = self._label
        return list(dict.fromkeys(cells[column] for _, cells in self.rows))

    def series(self, columns: Sequence[str], marker: str | None = None) -> Series:
        """The given columns in order of time, from all rows or from those of one marker."""
        rows = self.rows
        if marker is not None and self._is_long:
            column = self._label
            rows = [(line, cells) for line, cells in rows if cells[column] == marker]
            self._refuse_misspelling(marker, {cells[self._column("time")] for _, cells in rows})
        elif marker is not None:
            columns = [self._owned(marker, quantity) for quantity in columns]
        numbers = self._numbers(rows, ["time", *columns])
        order = np.argsort(numbers[:, 0], kind="stable")
        times = numbers[order, 0]
        for cause, wrong in (
            ("is missing", np.isnan(times)),
            ("repeats an earlier row's", np.diff(times, prepend=-np.inf) == 0),
        ):
            if wrong.any():
                raise InputError(cause, file=self.file, line=rows[order[wrong][0]][0], key="time")
        return Series(times, numbers[order, 1:])

    def points(self, dimensions: int) -> np.ndarray:
        """x, y and z. In 2D a column z may be there, if it is constant."""
        axes = "xyz" if dimensions == 3 or self.has("z") else "xy"
        if "x" in self.header or not self.is_labelled:
            points = self._path(axes)
        else:
            columns = [self._owned(marker, axis) for marker in self.markers for axis in axes]
            points = self._path(columns).reshape(-1, len(axes))
        if np.ptp(points[:, dimensions:], axis=0).any():
            cause = "has a z that varies, which a 2D scene would lose"
            raise InputError(cause, file=self.file, fix="Remove that column.")
        return points[:, :dimensions]

    def _path(self, columns: Sequence[str]) -> np.ndarray:
        """The given columns in the file's order. Of a table with times, the first time's rows."""
        timed = ["time"] * ("time" in self.header)
        numbers = self._numbers(self.rows, [*columns, *timed])
        wanted = numbers[:, -1] == numbers[0, -1] if timed else np.full(len(numbers), True)
        for row in np.flatnonzero(wanted & np.isnan(numbers).any(axis=1)):
            raise InputError("has a gap", file=self.file, line=self.rows[row][0])
        return numbers[wanted, : len(columns)]

    def _refuse_misspelling(self, marker: str, own_times: set[str]) -> None:
        """A row of "Tip" at a time that "tip" lacks is the same marker, and would be lost."""
        name, time = self._label, self._column("time")
        twins = {other for other in self.markers if _letters(other) == _letters(marker)}
        for line, cells in self.rows:
            if cells[name] in twins and cells[time] not in own_times:
                cause = f"'{cells[name]}' looks like another spelling of '{marker}'"
                raise InputError(cause, file=self.file, line=line, key="marker")

    def _owned(self, marker: str, quantity: str) -> str:
        own = (each for each in self._columns if (each.owner, each.quantity) == (marker, quantity))
        return next((each.name for each in own), f"{marker}_{quantity}")

    def _column(self, name: str) -> int:
        names = self._literal if name.lower() in self._literal else self.header
        count = names.count(name.lower())
        if count != 1:
            cause = f"has {count or 'no'} columns named '{name}'"
            fix = None if count else suggest(name, filter(None, self.header))
            raise InputError(cause, file=self.file, line=self.header_line, fix=fix)
        return names.index(name.lower())

    def _numbers(self, rows: list[tuple[int, list[str]]], names: Sequence[str]) -> np.ndarray:
        indices = list(map(self._column, names))
        numbers = [[self._number(cells, index, line) for index in indices] for line, cells in rows]
        return np.array(numbers) * list(map(self._factor, names, indices))

    def _factor(self, name: str, index: int) -> float:
        column = self._columns[index]
        if name.lower() != column.name and name.lower() == self._literal[index]:
            return 1.0
        if column.factor is None:
            fix = (
                f"The units are {', '.join(UNITS)}. To take its numbers as they are, name it whole."
            )
            cause = f"'{column.unit}' is not a known unit"
            raise InputError(cause, file=self.file, line=self.header_line, key=column.name, fix=fix)
        return column.factor

    def _number(self, cells: list[str], column: int, line: int) -> float:
        text = cells[column].replace("\N{MINUS SIGN}", "-")
        if text.lower() in _GAPS:
            return math.nan
        if self.decimal_comma:
            text = text.replace(",", ".")
        if not _DECIMAL.fullmatch(text) or math.isinf(float(text)):
            cause = f"'{cells[column]}' is not a number"
            raise InputError(cause, file=self.file, line=line, key=self.header[column])
        return float(text)


def _letters(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .")
