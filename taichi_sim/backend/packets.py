"""SIMD packets: several particles or elements at a time, one in each lane of a vector register.

Reads return symbolic formulas, so code for a packet is plain NumPy. It is emitted when a result is
written. The SIMD width is 1 on a GPU, which runs the same code on a `ScalarPacket`.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend import elementary
from taichi_sim.backend.expressions import (
    Index,
    Ref,
    Traced,
    accumulate,
    assemble,
    assign,
    branch,
    entries,
    named,
    shared,
)
from taichi_sim.backend.law import OPERATIONS, as_formula, emit
from taichi_sim.backend.records import Columns, Row, StridedRow
from taichi_sim.backend.simd import (
    WIDTH,
    folded,
    load_lanes,
    select_less,
    spread,
    store_lanes,
    transposed,
)
from taichi_sim.formulas.symbolic import Node, Scalar, each, select

_OPERATIONS = OPERATIONS | {
    "log": elementary.log,
    "exp": elementary.exp,
    "negate": lambda a: 0.0 - a,
    "less": lambda a, b: (a, b),
    "select": lambda pair, yes, no: select_less(pair[0], pair[1], yes, no),
}
Rows = Callable[[Any], Row]
"""A function from the index of a particle or element to its row."""
Fields = Mapping[str, Any]
_NONE: Fields = {}


@ti.func
def repeat(start: Index, stop: Index, body: Ref):
    """Emits a loop in the kernel, from plain Python that is being traced."""
    for index in range(start, stop):
        body(index)


class ScalarPacket(Traced):
    """A packet with a single lane. It also defines the interface of `Packet`."""

    def __init__(self, indices: Sequence[Any]) -> None:
        self.indices = indices
        self._known: dict[Node, Any] = {}

    @property
    def counts(self) -> Scalar:
        """A mask that is 1 in the lanes in use, and 0 in those padded with a copy."""
        return 1.0

    @property
    def lanes(self) -> Scalar:
        """Each lane's own number."""
        return 0.0

    def read(self, rows: Rows, *names: str) -> SimpleNamespace:
        return self.gather([rows(index) for index in self.indices], *names)

    def gather(self, own: Sequence[Row], *names: str) -> SimpleNamespace:
        """Returns the named fields as formulas, given any one row for each lane."""
        places = {name: own[0].places(name) for name in names}
        return SimpleNamespace(
            **{name: each(lambda at: as_lanes(named(at)), places[name])[()] for name in names}
        )

    def load_strip(self, first: StridedRow, name: str) -> np.ndarray:
        """Returns a field of consecutive rows, one for each lane from the row `first` on."""
        return getattr(self.gather([first], name), name)

    def store_strip(self, first: StridedRow, **fields: Any) -> None:
        first.write(**{name: self.emit(value) for name, value in fields.items()})

    def add_to_strip(self, first: StridedRow, **fields: Any) -> None:
        first.add(**{name: self.emit(value) for name, value in fields.items()})

    def load(self, columns: Columns) -> SimpleNamespace:
        return ScalarPacket.gather(self, [columns], *columns.record.shapes)

    def add_to(self, columns: Columns, **fields: Any) -> None:
        for name, formulas in fields.items():
            for place, formula in zip(columns.places(name).flat, np.ravel(formulas), strict=True):
                accumulate(place, self.variable(formula), atomic=False)

    def by_lane(self, formulas: Any) -> list[Any]:
        """Transposes up to WIDTH formulas into one vector of their values for each lane."""
        return [assemble(self.emit(np.array(formulas, dtype=object)))]

    def change(self, rows: Rows, write: Fields = _NONE, add: Fields = _NONE) -> None:
        row = rows(self.indices[0])
        for how, fields in ((row.write, write), (row.add, add)):
            how(**{name: self.emit(value) for name, value in fields.items()})

    def each(self, function: Callable, *inputs: Any) -> tuple:
        """Calls `function(index, *inputs)` lane by lane, and returns its results as formulas."""
        results = function(self.indices[0], *(assemble(self.emit(one)) for one in inputs))
        return tuple(map(as_formula, results or ()))

    def emit(self, formulas: Any) -> np.ndarray:
        return emit([np.asarray(formulas, dtype=object)], self._known, _OPERATIONS)[0]

    def variable(self, formula: Scalar) -> Any:
        """Emits a formula into a kernel variable, which `assign` can change."""
        return named(self.emit(formula).item())

    def least(self, value: Any) -> Any:
        """Returns the minimum of a `variable` over the lanes."""
        return folded(lambda a, b: select_less(a, b, a, b), value)

    def any(self, chosen: Scalar) -> Any:
        """Returns whether a condition holds in any lane."""
        return self.least(self.variable(select(chosen, 0.0, 1.0))) < 0.5

    def total(self, formula: Scalar) -> Any:
        """Returns the sum over all lanes, the padded ones included."""
        return folded(operator.add, self.variable(formula))

    def totals(self, formulas: Any) -> np.ndarray:
        """Returns the `total` of each formula. One that is plainly zero stays a plain zero."""
        return each(lambda one: self.total(one) if isinstance(one, Node) else one, formulas)

    def scoped(self, body: Callable) -> Callable:
        """Wraps the body of a loop or a branch, so that what it emits is not reused after it."""

        def inside(*arguments: Any) -> None:
            known, self._known = self._known, dict(self._known)
            body(*arguments)
            self._known = known

        return inside

    def when(self, condition: Any, compute: Callable[[], Any], *otherwise: Any) -> tuple:
        """Returns the results of `compute` if `condition` holds at run time, else `otherwise`."""
        if condition is True:
            return compute()
        variables = [each(self.variable, formulas) for formulas in otherwise]

        def body() -> None:
            for places, result in zip(variables, compute() or (), strict=True):
                for place, formula in zip(places.flat, np.ravel(result), strict=True):
                    assign(place, self.variable(formula))

        branch(condition, self.scoped(body))
        return tuple(each(as_lanes, places)[()] for places in variables)

    def summed(self, start: Any, stop: Any, terms: Callable[[Any], Any], *zeros: Any) -> tuple:
        """Returns the sums of the results of `terms(index)` over a range known at run time."""
        sums = [each(self.variable, formulas) for formulas in zeros]

        def body(index: Any) -> None:
            for places, more in zip(sums, terms(index) or (), strict=True):
                for place, formula in zip(places.flat, np.ravel(more), strict=True):
                    accumulate(place, self.variable(formula), atomic=False)

        repeat(start, stop, self.scoped(body))
        return tuple(each(as_lanes, places)[()] for places in sums)

    def apart(self, compute: Callable[[], None]) -> None:
        """Emits `compute` in its own block, as Taichi scans the whole block for each statement."""
        self.when(1, compute)

    def where(self, chosen: Scalar, compute: Callable[[], Any], *otherwise: Any) -> tuple:
        """Chooses like `when`, but by a condition that differs from lane to lane."""
        if chosen is True:
            return compute()
        mix = np.frompyfunc(lambda yes, no: select(chosen, yes, no), 2, 1)
        for formulas in otherwise:
            self.emit(formulas)
        return self.when(
            self.any(chosen), lambda: [*map(mix, compute() or (), otherwise)], *otherwise
        )


class Packet(ScalarPacket):
    """A packet of WIDTH lanes. The lanes from `count` on hold copies of the last one in use.

    Its rows' layouts must come from `Record.in_registers`. A Python int as `count` means WIDTH.
    """

    def __init__(
        self, launch: Any, index_at: Callable[[Any], Any], count: Any, staging: Any = None
    ) -> None:
        """`staging(slot, piece)` is a vector of scratch memory. A slot is a lane."""
        self._index_at, self._count, self._staging = index_at, count, staging
        self._zero = spread(launch.opaque_zero)
        self._lanes: list[Any] = list(range(WIDTH))
        if not isinstance(count, int):
            self._lanes = [named(ti.min(place, count - 1)) for place in self._lanes]
        super().__init__([shared(index_at(place)) for place in self._lanes])

    @property
    def counts(self) -> Scalar:
        return select(self.lanes < as_formula(1.0 * self._count), 1.0, 0.0)

    @property
    def lanes(self) -> Scalar:
        return as_lanes(assemble(np.arange(WIDTH, dtype=float)))

    def gather(self, own: Sequence[Row], *names: str) -> SimpleNamespace:
        offsets = {name: own[0].record.offsets_of(name) for name in names}
        pieces = {at // WIDTH for each_field in offsets.values() for at in each_field.flat}
        columns = {at: self._transposed([row.piece(at) for row in own]) for at in sorted(pieces)}
        return SimpleNamespace(
            **{
                name: each(lambda at: as_lanes(columns[at // WIDTH][at % WIDTH]), places)[()]
                for name, places in offsets.items()
            }
        )

    def load_strip(self, first: StridedRow, name: str) -> np.ndarray:
        offsets = first.record.offsets_of(name)
        return each(lambda at: as_lanes(load_lanes(first.numbers, first.index_of(at))), offsets)

    def store_strip(self, first: StridedRow, **fields: Any) -> None:
        for name, formulas in fields.items():
            offsets = first.record.offsets_of(name).ravel().tolist()
            for at, formula in zip(offsets, np.ravel(formulas), strict=True):
                store_lanes(first.numbers, first.index_of(at), self.variable(formula))

    def add_to_strip(self, first: StridedRow, **fields: Any) -> None:
        sums = {name: self.load_strip(first, name) + more for name, more in fields.items()}
        self.store_strip(first, **sums)

    def change(self, rows: Rows, write: Fields = _NONE, add: Fields = _NONE) -> None:
        own = [rows(index) for index in self.indices]
        values, written = dict[int, Any](), set[int]()
        for name, formulas in {**write, **add}.items():
            offsets = own[0].record.offsets_of(name).ravel().tolist()
            values |= zip(offsets, self.emit(formulas).flat, strict=True)
            written |= set(offsets if name in write else ())
        for piece in sorted({at // WIDTH for at in values}):
            span = range(piece * WIDTH, (piece + 1) * WIDTH)
            new = self._transposed([values.get(at, 0.0) for at in span])
            is_written = np.isin(span, [*written])
            if not is_written.all():  # Padded lanes repeat a row, so read all before writing any.
                sums = (
                    entries(row.piece(piece) + part) for row, part in zip(own, new, strict=True)
                )
                new = [
                    assemble(np.where(is_written, entries(a), b))
                    for a, b in zip(new, sums, strict=True)
                ]
            for row, vector in zip(own, new, strict=True):
                assign(row.piece(piece), vector)

    def by_lane(self, formulas: Any) -> list[Any]:
        return self._transposed(
            [*self.emit(np.array(formulas, dtype=object)), *[0.0] * (WIDTH - len(formulas))]
        )

    def each(self, function: Callable, *inputs: Any) -> tuple:
        flat = [formula for one in inputs for formula in np.ravel(one)]
        starts = range(0, len(flat), WIDTH)
        for piece, start in enumerate(starts):
            for place, vector in enumerate(self.by_lane(flat[start : start + WIDTH])):
                assign(self._staging(place, piece), vector)
        shapes: list[tuple[int, ...]] = []

        def body(place: Any) -> None:
            given = [
                part for at in range(len(starts)) for part in entries(self._staging(place, at))
            ]
            own = map(assemble, _shaped(given, map(np.shape, inputs)))
            results = [entries(one) for one in function(named(self._index_at(place)), *own) or ()]
            shapes.extend(one.shape for one in results)
            found = [part for one in results for part in one.flat]
            found += [0.0] * (-len(found) % WIDTH)
            for piece, parts in enumerate(np.array(found, dtype=object).reshape(-1, WIDTH)):
                assign(self._staging(place, piece), assemble(parts))

        repeat(0, self._count, body)
        pieces = range(-(-sum(int(np.prod(shape)) for shape in shapes) // WIDTH))
        columns = [
            self._transposed([self._staging(place, at) for place in self._lanes]) for at in pieces
        ]
        found = [as_lanes(column) for piece in columns for column in piece]
        return tuple(one[()] for one in _shaped(found, shapes))

    def _transposed(self, vectors: Sequence[Any]) -> list[Any]:
        return transposed(vectors, self._zero)

    def variable(self, formula: Scalar) -> Any:
        value = super().variable(formula)
        return value if value.is_tensor() else spread(value)


def as_lanes(value: Any) -> Node:
    """Wraps a packet's `variable` as one symbolic input."""
    return Node("input", value)


def masked(chosen: Scalar, formulas: Any) -> Any:
    """Returns the formulas in the lanes where the condition `chosen` holds, and else zero."""
    return each(lambda one: select(chosen, one, 0.0), formulas)[()]


def both(first: Scalar, second: Scalar) -> Scalar:
    """Returns the condition that two conditions hold."""
    return select(first, select(second, 1.0, 0.0), 0.0) > 0.5


def _shaped(parts: list[Any], shapes: Any) -> list[np.ndarray]:
    arrays = [np.empty(shape, dtype=object) for shape in shapes]
    waiting = iter(parts)
    for array in arrays:
        for index in np.ndindex(array.shape):
            array[index] = next(waiting)
    return arrays
