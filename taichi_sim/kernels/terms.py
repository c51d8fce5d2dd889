"""Terms of a step's potential. One formula over a few nodes gives a term's energy, its gradient,
its Hessian, a positive semidefinite model of that Hessian, and the adjoint.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.cpu_scheduler import BLOCK
from taichi_sim.backend.expressions import Index, Ref, assemble, assign, element, named
from taichi_sim.backend.records import Record
from taichi_sim.backend.simd import is_vector, spread
from taichi_sim.formulas.symbolic import (
    Matrix,
    Node,
    Scalar,
    Vector,
    absolute,
    gradient,
    scale_gradient,
    select,
    stop_gradient,
    vjp,
    with_derivative,
)
from taichi_sim.kernels.rules import LANES, Rule, RuleBatch, RuleTracer, pull_back, push_forward
from taichi_sim.kernels.step_inputs import NODE_FIELDS, StepInputs

LARGE_TERM = 10
"""The number of nodes from which a term's Hessians are worth waking the CPU's other threads."""


@dataclass(frozen=True)
class Potential:
    energy: Scalar
    """The energy of one instance [J]."""
    gradient: Matrix
    """The energy's gradient [N], with a row for each node. The Hessian is its derivative."""
    reports: Mapping[str, Any] = field(default_factory=dict)
    """What it adds to the step inputs once the step is solved, such as a sensor's load."""
    lagged: Mapping[str, Any] = field(default_factory=dict)
    """New values of its `own` numbers, which are stored whenever its Hessian is taken."""
    magnitude: Scalar = 0.0
    """The size [J] of any parts of the energy that cancel, and so add to its rounding error."""

    def __add__(self, other: "Potential") -> "Potential":
        lagged = {**self.lagged, **other.lagged}
        return Potential(self.energy + other.energy, self.gradient + other.gradient, {}, lagged)

    def reporting(self, **reports: Any) -> "Potential":
        return replace(self, reports=reports)


def convex(energy: Scalar, X: Matrix) -> Potential:
    return Potential(energy, gradient(energy, X))


def composed(X: Matrix, measure: Callable, energy: Callable, curvature: Scalar) -> Potential:
    """Returns a convex `energy` of a `measure` of X. `curvature` scales the measure's own Hessian,
    and without that the Hessian is positive semidefinite, as in the Gauss-Newton method."""
    value = measure(X)
    total = energy(value)
    seen = scale_gradient(X, curvature)
    seeds = zip(np.ravel(measure(seen)), gradient(total, value).flat, strict=True)
    return Potential(total, vjp(seeds, [seen])[0])


def tensioned(size: int) -> Record:
    """Returns the `own` numbers that `stretched` needs in a term of `size` nodes."""
    return Record(tension=(), offset=(), rates=(3 * size,), past=(3 * size,))


def stretched(it: Any, step: Any, length: Callable, energy: Callable, first: Scalar) -> Potential:
    """Returns a convex `energy` of a `length` of the nodes, which may be very stiff.

    A Newton step that turns such a length also stretches it, in the second order, and the false
    tension would spoil the next Hessian. So that takes the tension of the step's linear model, as a
    mixed method does (Magisano, Leonetti and Garcea 2017). It starts from `first` [N].
    """
    value, X = length(it.X), it.X.ravel()
    total = energy(value)
    pull, directions = gradient(total, value)[()], gradient(value, X)
    linear = it.tension + step.taken * (it.offset - it.tension) + it.rates @ (X - it.past)
    lagged = select(step.taken < 0, first, linear)
    tension = select(step.searching > 0, lagged, pull)
    # A length is convex, so under tension its Hessian belongs in the convex model too.
    stiffening = stop_gradient(select(tension > 0, tension, tension * step.curvature))
    slopes = [with_derivative(pull * stop_gradient(each), stiffening * each) for each in directions]
    rates = directions * gradient(pull, value)[()]
    kept = {"tension": [lagged], "offset": [pull], "rates": rates, "past": X}
    return Potential(total, np.reshape(slopes, it.X.shape), {}, kept)


def mixed(inputs: int, measures: int) -> Record:
    """Returns the `own` numbers that `lag_of` needs."""
    return Record(past=(inputs,), offset=(measures,))


def lag_of(
    it: Any, step: Any, measure: Callable, now: np.ndarray, old: np.ndarray
) -> tuple[Vector, dict[str, Any]]:
    """Returns how far a mixed method's own value of a stiff `measure` of `now` differs from it, and
    what the term must keep. That is zero but in a Hessian to search with. See `stretched`."""
    past = scale_gradient(it.past).reshape(now.shape)
    linear = [each + np.sum(gradient(each, past) * (now - past)) for each in measure(past)]
    lagged = zip(measure(old), linear + it.offset * (1 - step.taken), measure(now), strict=True)
    lags = [
        stop_gradient(select(step.searching > 0, select(step.taken < 0, first, later) - own, 0.0))
        for first, later, own in lagged
    ]
    return np.array(lags), {"past": now.ravel(), "offset": lags}


def term(
    size: int,
    *fields: str,
    own: Any = None,
    reports: Any = None,
    **reads: Any,
) -> Callable[[Callable], Rule]:
    """Returns a decorator for a term of `size` nodes, which reads their X and other `fields`.
    `own` and `reports` are the `Record`s of its constants, and of `Potential.reports`."""
    read = Record(**dict.fromkeys(("X", *fields), (size, 3)), **reads)
    written = Record(gradient=(size, 3), **(reports.shapes if reports else {}))
    return lambda formula: Rule(formula, read, written, own or Record())


class TermBatch(RuleBatch):
    """Instances of one term."""

    def __init__(
        self,
        at: StepInputs,
        term: Rule,
        nodes: np.ndarray,
        reads: Mapping[str, Any],
        reports: Mapping[str, Any] | None = None,
        own: Mapping[str, Any] | None = None,
        table: Buffer | None = None,
        moving: int | None = None,
    ) -> None:
        """`nodes` are (instances, size). If only the first `moving` of them can ever move, the
        Hessian leaves out the rest."""
        names = (name for name in NODE_FIELDS if name in term.reads.shapes)
        reads = {name: getattr(at, name)[nodes] for name in names} | dict(reads)
        writes = {"gradient": at.gradient[nodes], **(reports or {})}
        super().__init__(at.runtime, term, len(nodes), reads, writes, own, table)
        self.nodes, self.size, self._energy = nodes[:, :moving], nodes.shape[1], int(at.energy[0])
        lanes = 1 if at.runtime.grid else LANES
        self.packets = -(-3 * self.nodes.shape[1] // lanes)
        rows = self.count * self.packets * 3 * self.size
        self._hessians = Buffer(at.runtime, rows, at.runtime.dtype, lanes)

    def apply(self, numbers: np.ndarray, reporting: bool = False) -> None:
        """Adds the energy and the gradient to the step inputs, and with `reporting` the reports."""
        self._evaluate(numbers, int(reporting), columns=0)

    def hessians(self, numbers: np.ndarray) -> Buffer:
        """Returns the instances' Hessians on the device, (instances, packets, 3 size, lanes). A
        packet is a few columns, one in each SIMD lane."""
        self._evaluate(numbers, 0, columns=self.packets)
        return self._hessians

    def vjp(self, numbers: np.ndarray, grads: np.ndarray) -> None:
        self._launch(_TermTracer, pull_back, numbers=numbers, grads=grads)

    def jvp(self, numbers: np.ndarray, rates: np.ndarray) -> None:
        self._launch(_TermTracer, push_forward, numbers=numbers, rates=rates)

    def _evaluate(self, numbers: np.ndarray, reporting: int, columns: int) -> None:
        given = {"energy": self._energy, "reporting": reporting, "columns": columns}
        body = _evaluate
        if self.size >= LARGE_TERM and not self._runtime.grid:
            # Only sums need one thread, for their bits.
            body, given["workers"] = _evaluate_in_parts, self._runtime.threads if columns else 1
        self._launch(_TermTracer, body, numbers=numbers, packets=self._hessians.array, **given)


@ti.func
def _evaluate(tracer: Ref):
    ti.loop_config(serialize=not tracer.on_gpu)
    for index in range(tracer.count):
        _evaluate_one(tracer, index)


@ti.func
def _evaluate_in_parts(tracer: Ref):
    for thread in range(tracer.workers * BLOCK):
        if thread % BLOCK == 0:
            share = tracer.count // tracer.workers + 1
            first = thread // BLOCK * share
            for index in range(first, ti.min(first + share, tracer.count)):
                _evaluate_one(tracer, index)


@ti.func
def _evaluate_one(tracer: Ref, index: Index):
    tracer.trace(index)
    tracer.emit_gradient()
    if tracer.columns:
        tracer.store_lagged()
        for column in range(tracer.columns):
            tracer.write_columns(index, column)
    else:
        tracer.add_gradient()
        if tracer.reporting:
            tracer.add_reports()


class _TermTracer(RuleTracer):
    columns: Any
    energy: Any
    packets: Any

    def results(self) -> Mapping[str, Any]:
        return {"gradient": self.found.gradient, **self.found.reports}

    def operations(self) -> dict[str, Callable]:
        """Only plain arithmetic keeps a vector whole, so the rest is put in its terms."""

        def choose(condition: Any, yes: Any, no: Any) -> Any:
            if not (is_vector(yes) or is_vector(no)):
                return ti.select(condition, yes, no)
            sides = zip((yes, no), ((1.0, 0.0), (0.0, 1.0)), strict=True)
            return sum(
                value * ti.select(condition, *mask)
                for value, mask in sides
                if not isinstance(value, float) or value
            )

        return super().operations() | {"select": choose, "negate": lambda value: value * -1.0}

    def emit_gradient(self) -> None:
        self.emit(self.found.gradient.ravel(), keep=True)

    def add_gradient(self) -> None:
        energy, slopes = self.found.energy, self.found.gradient.ravel()
        size = absolute(energy) + sum(map(absolute, slopes * self.read[: len(slopes)]))
        size = size + self.found.magnitude
        places = [self.energy, self.energy + 1, *self._written()[: len(slopes)]]
        self.add(self.numbers, places, [energy, size, *slopes])

    def add_reports(self) -> None:
        first = self.found.gradient.size
        self.add(self.numbers, self._written()[first:], self._flat_results()[first:])

    def store_lagged(self) -> None:
        for name, values in self.found.lagged.items():
            for offset, value in enumerate(self.emit(values), self.rule.own.offsets[name]):
                assign(element(self.own, self._first_own + offset), value)

    def write_columns(self, index: Any, packet: Any) -> None:
        """Writes a packet of the Hessian. A loop over those compiles far faster than the matrix."""
        slopes, lanes = self.found.gradient.ravel(), 1 if self.on_gpu else LANES
        columns = [named(packet * lanes + lane) for lane in range(lanes)]
        units = []
        for row in range(len(slopes)):
            unit = np.array([ti.select(column == row, 1.0, 0.0) for column in columns], object)
            units.append(Node("input", assemble(unit.squeeze())))
        (pulled,) = vjp(zip(slopes, units, strict=True), [self.read[: len(slopes)]])
        start = named((index * self.columns + packet) * len(slopes))
        for offset, value in enumerate(self.emit(pulled)):
            whole = value if self.on_gpu or is_vector(value) else spread(value, lanes)
            assign(element(self.packets, start + offset), whole)
