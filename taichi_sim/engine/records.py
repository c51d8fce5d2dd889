"""Named fields packed into the rows of an array, seen alike from NumPy and from kernels."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_sim.engine.frontend import Traced, accumulate, assemble, assign, element, entries, named


class Record:
    """The layout of one row: `Record(mass=(), x=(3,))`."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        self.shapes, self.offsets, self.size = shapes, {}, 0
        for name, shape in shapes.items():
            self.offsets[name] = self.size
            self.size += math.prod(shape)

    def field(self, rows: np.ndarray, name: str) -> np.ndarray:
        """A view of one field of (count, size) rows."""
        start, shape = self.offsets[name], self.shapes[name]
        return rows[:, start : start + math.prod(shape)].reshape(len(rows), *shape)

    def unpack(self, row: np.ndarray) -> SimpleNamespace:
        return SimpleNamespace(**{name: self.field(row[None], name)[0] for name in self.shapes})

    def pack(self, count: int, dtype: Any, **fields: Any) -> np.ndarray:
        """(count, size) rows. The fields that are not given are zero."""
        rows = np.zeros((count, self.size), dtype)
        for name, values in fields.items() if count else ():
            self.field(rows, name)[...] = values
        return rows


class Row(Traced):
    """One row inside a kernel. Reading an attribute loads that field.

    In an array of a `width` below the record's size, it runs on through the next rows.
    """

    def __init__(
        self, record: Record, array: Any, index: Any, atomic: bool = False, width: int = 0
    ) -> None:
        self._width = width or record.size
        self.record, self._array, self._index, self._atomic = record, array, named(index), atomic

    def __getattr__(self, name: str) -> Any:
        if name not in self.record.shapes:
            raise AttributeError(name)
        return assemble(self._places(name))

    def place(self, name: str) -> Any:
        """A scalar field itself and not its value, for an atomic operation."""
        return self._places(name).item()

    def write(self, **fields: Any) -> None:
        for place, value in self._pair(fields):
            assign(place, value)

    def add(self, **fields: Any) -> None:
        """Unless the row is `atomic`, no other thread may be adding to it."""
        for place, value in self._pair(fields):
            accumulate(place, value, self._atomic)

    def take(self, name: str) -> Any:
        """A field's value, which it then sets to zero."""
        value = getattr(self, name)
        for place in self._places(name).flat:
            assign(place, 0.0)
        return value

    def _pair(self, fields: dict[str, Any]) -> list[tuple[Any, Any]]:
        return [
            pair
            for name, value in fields.items()
            for pair in zip(self._places(name).flat, entries(value).flat, strict=True)
        ]

    def _places(self, name: str) -> np.ndarray:
        places = np.empty(self.record.shapes[name], dtype=object)
        for offset, index in enumerate(np.ndindex(places.shape), self.record.offsets[name]):
            later, column = divmod(offset, self._width)
            row = element(self._array, self._index + later if later else self._index)
            places[index] = element(row, column)
        return places
