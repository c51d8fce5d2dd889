"""Rules: formulas that read some numbers of the step inputs, and add their results to others.

An instance of a rule is a row of indices into that array. So one kernel serves any instances of a
rule, and its derivatives in reverse (VJP) and forward mode (JVP) need no code of their own.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import Tuning, make_kernel
from taichi_sim.backend.expressions import Ref, Traced, accumulate, element, named
from taichi_sim.backend.law import OPERATIONS, emit
from taichi_sim.backend.records import Record
from taichi_sim.backend.runtime import PRECISIONS, Runtime
from taichi_sim.formulas.symbolic import Node, Scalar, each, jvp, vjp
from taichi_sim.kernels.step_inputs import SETTINGS

ONE, VECTOR, MATRIX, WRENCH = (), (3,), (3, 3), (6,)
LANES = 4
"""The SIMD width of a kernel's argument `packets` on the CPU. It is 1 on a GPU."""


def floor(x: Scalar) -> Scalar:
    return Node("floor", x)


def look_up(index: Scalar) -> Scalar:
    """Returns an entry of the batch's `table`. It has no derivative."""
    return Node("look_up", index)


def operations_with(table: Any) -> dict[str, Callable]:
    """Returns the operations that emit a formula which may `look_up` entries of `table`."""
    return OPERATIONS | {
        "floor": ti.floor,
        "look_up": lambda at: element(table, ti.cast(at, ti.i32)),
    }


@dataclass(frozen=True, eq=False)
class Rule:
    formula: Callable[[Any, Any], Any]
    """Maps an instance's numbers by name, and the `SETTINGS`, to its results by name."""
    reads: Record
    """What it reads from the step inputs, all of which gets a gradient."""
    writes: Record
    own: Record
    """The constants of each instance."""


def rule(
    writes: Record, own: Record | None = None, /, **reads: tuple
) -> Callable[[Callable], Rule]:
    return lambda formula: Rule(formula, Record(**reads), writes, own or Record())


class RuleBatch:
    """Instances of one rule."""

    def __init__(
        self,
        runtime: Runtime,
        rule: Rule,
        count: int,
        reads: Mapping[str, Any],
        writes: Mapping[str, Any],
        own: Mapping[str, Any] | None = None,
        table: Buffer | None = None,
    ) -> None:
        """`reads` and `writes` hold indices by name. Names that the rule lacks are left out."""
        self.rule, self.count, self._runtime = rule, count, runtime
        indices = np.hstack(
            [
                record.pack(count, np.int32, **{name: given[name] for name in record.shapes})
                for record, given in ((rule.reads, reads), (rule.writes, writes))
            ]
        )
        self.written = indices[:, rule.reads.size :]
        kept = {name: each for name, each in (own or {}).items() if name in rule.own.shapes}
        self._own = Buffer.holding(runtime, rule.own.pack(count, float, **kept), runtime.dtype)
        self._arguments = {
            "indices": Buffer.holding(runtime, indices, np.int32).array,
            "own": self._own.array,
            "table": (table or self._own).array,
            "count": count,
        }

    def __len__(self) -> int:
        return self.count

    def apply(self, numbers: np.ndarray) -> None:
        self._launch(RuleTracer, _apply, numbers=numbers)

    def vjp(self, numbers: np.ndarray, grads: np.ndarray) -> None:
        """Adds to the `grads` of what it reads, from those of what it writes."""
        self._launch(RuleTracer, pull_back, numbers=numbers, grads=grads)

    def jvp(self, numbers: np.ndarray, rates: np.ndarray) -> None:
        """Adds to the `rates` of what it writes, from those of what it reads."""
        self._launch(RuleTracer, push_forward, numbers=numbers, rates=rates)

    def take_over(self, other: "RuleBatch", places: np.ndarray, *names: str) -> None:
        """Gives the instances at `places` the named `own` numbers of the instances of `other`."""
        rows, given = (each._own.read_all().reshape(each.count, -1) for each in (self, other))
        for name in names:
            self.rule.own.field(rows, name)[places] = self.rule.own.field(given, name)
        self._own = Buffer.holding(self._runtime, rows, self._runtime.dtype)
        self._arguments["own"] = self._own.array

    def _launch(self, tracer: type, body: Any, **given: Any) -> None:
        runtime = self._runtime
        scalars = tuple(name for name, value in given.items() if isinstance(value, int))
        names = tuple(name for name in given if name not in scalars), scalars
        kernel = _kernel(tracer, body, self.rule, runtime.precision, bool(runtime.grid), *names)
        kernel(self._arguments | given)


@cache
def _kernel(
    tracer: type, body: Any, rule: Rule, precision: str, on_gpu: bool, arrays: tuple, scalars: tuple
) -> Callable:
    real = PRECISIONS[precision]
    types = dict.fromkeys(("own", "table", *arrays), array_of(real))
    types |= {"indices": array_of(ti.i32)} | integers("count", *scalars)
    tuning = Tuning.QUICK
    if "packets" in arrays and not on_gpu:
        types["packets"], tuning = array_of(real, LANES), Tuning.VECTORS
    return make_kernel("rule", types, partial(tracer, rule, on_gpu), body, tuning, real)


# On the CPU one thread adds in order, so that the sums have the same bits every time.
@ti.func
def _apply(tracer: Ref):
    ti.loop_config(serialize=not tracer.on_gpu)
    for index in range(tracer.count):
        tracer.trace(index)
        tracer.add_results()


@ti.func
def pull_back(tracer: Ref):
    ti.loop_config(serialize=not tracer.on_gpu)
    for index in range(tracer.count):
        tracer.trace(index)
        tracer.add_grads()


@ti.func
def push_forward(tracer: Ref):
    ti.loop_config(serialize=not tracer.on_gpu)
    for index in range(tracer.count):
        tracer.trace(index)
        tracer.add_rates()


class RuleTracer(Traced):
    """Emits a rule's code, while its kernel is traced."""

    count: Any
    indices: Any
    numbers: Any
    grads: Any
    rates: Any
    own: Any
    table: Any

    def __init__(self, rule: Any, on_gpu: bool, **arguments: Any) -> None:
        self.rule, self.on_gpu = rule, on_gpu
        vars(self).update(arguments)

    def trace(self, index: Any) -> None:
        rule = self.rule
        self._first = named(index * (rule.reads.size + rule.writes.size))
        self._first_own = named(index * rule.own.size)
        self._known: dict[Node, Any] = {}
        self.read = self.loaded(self.numbers, map(self.place, range(rule.reads.size)))
        it = rule.reads.unpack(self.read)
        own = self.loaded(self.own, (self._first_own + at for at in range(rule.own.size)))
        vars(it).update(vars(rule.own.unpack(own)))
        settings = SETTINGS.unpack(self.loaded(self.numbers, range(SETTINGS.size)))
        self.found = rule.formula(it, settings)

    def results(self) -> Mapping[str, Any]:
        return self.found

    def add_results(self) -> None:
        self.add(self.numbers, self._written(), self._flat_results())

    def add_grads(self) -> None:
        seeds = zip(self._flat_results(), self.loaded(self.grads, self._written()), strict=True)
        self.add(self.grads, map(self.place, range(len(self.read))), vjp(seeds, [self.read])[0])

    def add_rates(self) -> None:
        given = self.loaded(self.rates, map(self.place, range(len(self.read))))
        results = np.array(self._flat_results(), dtype=object)
        self.add(self.rates, self._written(), jvp(results, self.read, given))

    def place(self, column: int) -> Any:
        return element(self.indices, self._first + column)

    def loaded(self, array: Any, places: Iterable[Any]) -> np.ndarray:
        values = [named(element(array, place)) for place in places]
        return each(lambda index: Node("input", values[index]), np.arange(len(values)))

    def emit(self, formulas: Any, keep: bool = False) -> np.ndarray:
        """Emits `formulas`. With `keep`, later ones in the same block of code reuse their parts."""
        known = self._known if keep else dict(self._known)
        return emit([np.array(formulas, dtype=object)], known, self.operations())[0]

    def operations(self) -> dict[str, Callable]:
        return operations_with(self.table)

    def add(self, array: Any, places: Iterable[Any], formulas: Any) -> None:
        for place, value in zip(places, self.emit(formulas), strict=True):
            if not isinstance(value, float) or value:
                accumulate(element(array, named(place)), value, self.on_gpu)

    def _flat_results(self) -> list[Scalar]:
        results = self.results()
        return [each for name in self.rule.writes.shapes for each in np.ravel(results[name])]

    def _written(self) -> list[Any]:
        return [self.place(self.rule.reads.size + at) for at in range(self.rule.writes.size)]
