"""CSV tables: signals by column, and marker positions as `time,marker,x,y,z`."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.text import read_text

_GAPS = ("", "nan", "na", "n/a", "#n/a", "null")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Series:
    times: np.ndarray
    """[s], (rows,), rising."""
    values: np.ndarray
    """(rows, columns); NaN where the table has a gap."""


class CsvTable:
    """A table whose header is the first row with the column `key`. Letter case is ignored."""

    def __init__(self, file: Path, key: str = "time") -> None:
        self.file = file
        text = read_text(file)
        for delimiter in ",;\t":
            rows = self._split(text, delimiter)
            for start, (line, cells) in enumerate(rows):
                names = [cell.lower() for cell in cells]
                if key in names and len(names) > 1:
                    self.header, self.header_line, self.rows = names, line, rows[start + 1 :]
                    self.decimal_comma = delimiter != ","
                    self._check_shape()
                    return
        fix = f"The header must name a `{key}` column, in SI units, and at least one more."
        raise InputError("has no header", file=file, line=1, fix=fix)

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

    @property
    def value_columns(self) -> list[str]:
        return [name for name in self.header if name and name != "time"]

    @property
    def is_labelled(self) -> bool:
        return "marker" in self.header or "name" in self.header

    @property
    def _label(self) -> int:
        """A table of loads has `name` where one of positions has `marker`."""
        return self._column(
            "name" if "name" in self.header and "marker" not in self.header else "marker"
        )

    @property
    def markers(self) -> list[str]:
        column = self._label
        return list(dict.fromkeys(cells[column] for _, cells in self.rows))

    def series(self, columns: Sequence[str], marker: str | None = None) -> Series:
        """The given columns in order of time, from all rows or from those of one marker."""
        rows = self.rows
        if marker is not None:
            column = self._label
            rows = [(line, cells) for line, cells in rows if cells[column] == marker]
            self._refuse_misspelling(marker, {cells[self._column("time")] for _, cells in rows})
        indices = [self._column(name) for name in ("time", *columns)]
        numbers = np.array(
            [[self._number(cells, index, line) for index in indices] for line, cells in rows]
        )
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
        points = self._path("xyz" if dimensions == 3 or "z" in self.header else "xy")
        if np.ptp(points[:, dimensions:], axis=0).any():
            cause = "has a z that varies, which a 2D scene would lose"
            raise InputError(cause, file=self.file, fix="Remove that column.")
        return points[:, :dimensions]

    def _path(self, columns: Sequence[str]) -> np.ndarray:
        """The given columns in the file's order. Of a table with times, the first time's rows."""
        timed = ["time"] * ("time" in self.header)
        indices = [self._column(name) for name in (*columns, *timed)]
        numbers = np.array(
            [[self._number(cells, i, line) for i in indices] for line, cells in self.rows]
        )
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

    def _column(self, name: str) -> int:
        count = self.header.count(name.lower())
        if count != 1:
            cause = f"has {count or 'no'} columns named '{name}'"
            fix = None if count else suggest(name, filter(None, self.header))
            raise InputError(cause, file=self.file, line=self.header_line, fix=fix)
        return self.header.index(name.lower())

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
