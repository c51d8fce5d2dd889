"""Named fields packed into the rows of an array, seen alike from NumPy and from kernels."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_sim.backend.expressions import (
    Flat,
    Traced,
    accumulate,
    assemble,
    assign,
    element,
    entries,
    named,
)
from taichi_sim.backend.simd import WIDTH


class Record:
    """The layout of one row: `Record(mass=(), x=(3,))`."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        self.shapes, self.offsets, self.size = shapes, {}, 0
        for name, shape in shapes.items():
            self.offsets[name] = self.size
            self.size += math.prod(shape)
        self.width = self.size
        """The length of the vectors that a kernel sees. A row may span several of them."""

    def in_registers(self) -> "Record":
        """Returns this layout padded, so that `Packet` can load and store it in whole vectors."""
        padded = Record(**self.shapes, padding=(-self.size % WIDTH,))
        padded.width = WIDTH
        return padded

    def offsets_of(self, name: str) -> np.ndarray:
        """Returns the offset in a row of each number of a field, in the field's shape."""
        shape = self.shapes[name]
        return self.offsets[name] + np.arange(math.prod(shape)).reshape(shape)

    def field(self, rows: np.ndarray, name: str) -> np.ndarray:
        """Returns a view of one field of (count, size) rows."""
        start, shape = self.offsets[name], self.shapes[name]
        return rows[:, start : start + math.prod(shape)].reshape(len(rows), *shape)

    def unpack(self, row: np.ndarray) -> SimpleNamespace:
        return SimpleNamespace(**{name: self.field(row[None], name)[0] for name in self.shapes})

    def pack(self, count: int, dtype: Any, **fields: Any) -> np.ndarray:
        """Returns (count, size) rows that hold the given fields. The other fields are zero."""
        rows = np.zeros((count, self.size), dtype)
        for name, values in fields.items() if count else ():
            self.field(rows, name)[...] = values
        return rows


class Row(Traced):
    """One row inside a kernel. Reading an attribute loads that field.

    If the array's `width` is below the record's size, the row spans several consecutive vectors.
    """

    def __init__(
        self, record: Record, array: Any, index: Any, atomic: bool = False, width: int = 0
    ) -> None:
        self._width = width or record.width
        pieces = record.size // record.width
        if record.size > self._width:
            array, index = array.starting_at(index * pieces), 0
        self.record = record
        self._array = array
        self._index = index if isinstance(index, int) else named(index)
        self._atomic = atomic

    def __getattr__(self, name: str) -> Any:
        if name not in self.record.shapes:
            raise AttributeError(name)
        return assemble(self.places(name))

    def whole(self, count: int | None = None) -> Any:
        """Returns the first numbers as a vector. They load singly, as they may be unaligned."""
        places = [self._at(offset) for offset in range(count or self.record.size)]
        return assemble(np.array(places, dtype=object))

    def put(self, values: Any) -> None:
        """Stores a vector in the row: the inverse of `whole`. A scalar is broadcast."""
        for offset, value in enumerate(np.broadcast_to(entries(values), self.record.size)):
            assign(self._at(offset), value)

    def add_whole(self, values: Any, piece: int = 0) -> None:
        """Adds to one of the row's vectors in one instruction. Its width must be a power of two."""
        assert self._width.bit_count() == 1
        parts = np.append(entries(values), np.zeros(self._width))[: self._width]
        accumulate(self.piece(piece), assemble(parts), self._atomic)

    def place(self, name: str) -> Any:
        """Returns a reference to a scalar field and not its value, for an atomic operation."""
        return self.places(name).item()

    def write(self, **fields: Any) -> None:
        for place, value in self._pair(fields):
            assign(place, value)

    def add(self, **fields: Any) -> None:
        """Adds to the named fields. Unless the row is `atomic`, no other thread may be adding."""
        for place, value in self._pair(fields):
            accumulate(place, value, self._atomic)

    def take(self, name: str) -> Any:
        """Returns a field's value, and sets the field to zero."""
        value = getattr(self, name)
        for place in self.places(name).flat:
            assign(place, 0.0)
        return value

    def _pair(self, fields: dict[str, Any]) -> list[tuple[Any, Any]]:
        return [
            pair
            for name, value in fields.items()
            for pair in zip(self.places(name).flat, entries(value).flat, strict=True)
        ]

    def places(self, name: str) -> np.ndarray:
        places = np.empty(self.record.shapes[name], dtype=object)
        for offset, index in enumerate(np.ndindex(places.shape), self.record.offsets[name]):
            places[index] = self._at(offset)
        return places

    def piece(self, later: int) -> Any:
        """Returns a reference to the row's vector that is `later` vectors after its first."""
        return element(self._array, self._index + later if later else self._index)

    def _at(self, offset: int) -> Any:
        later, column = divmod(offset, self._width)
        return element(self.piece(later), column) if self._width > 1 else self.piece(later)


class Columns(Row):
    """The rows of a packet, stored so that each number is one vector over the lanes (AoSoA)."""

    def __init__(self, record: Record, array: Any, packet: Any) -> None:
        self.record, self._array, self._atomic = (
            record,
            array.starting_at(packet * record.size),
            False,
        )

    def _at(self, offset: int) -> Any:
        return element(self._array, offset)


class StridedRow(Row):
    """A row whose numbers lie `stride` apart among some `numbers`, from index `start` on.

    If the stride is the count of rows (SoA), a packet loads consecutive rows without a transpose.
    """

    def __init__(
        self, record: Record, numbers: Flat, start: Any, stride: Any, atomic: bool = False
    ) -> None:
        self.record, self.numbers, self._atomic = record, numbers, atomic
        self._start, self._stride = named(start), stride

    def shifted(self, rows: int) -> "StridedRow":
        """Returns the row that is this many after it."""
        return StridedRow(self.record, self.numbers, self._start + rows, self._stride, self._atomic)

    def index_of(self, offset: int) -> Any:
        return self._start + offset * self._stride if offset else self._start

    def _at(self, offset: int) -> Any:
        return self.numbers[self.index_of(offset)]


def as_columns(rows: np.ndarray, width: int) -> np.ndarray:
    """Lays rows out for `Columns`, in packets of `width`. The last one is padded with copies."""
    padded = np.pad(rows, ((0, -len(rows) % width), (0, 0)), "edge")
    return padded.reshape(-1, width, rows.shape[1]).swapaxes(1, 2)
