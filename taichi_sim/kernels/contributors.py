"""The interface through which each kind of physics feeds the kernels, and reads their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers, Shape
from taichi_sim.backend.records import as_columns
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.kernels.faults import OUTSIDE, TOO_FAST
from taichi_sim.kernels.state import StateField, StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs
from taichi_sim.scene.numbers import Numbers


class DeviceTable(NamedTuple):
    """A kernel argument whose rows depend on the parameters. Its layout is in `variant.records`."""

    rows: int
    grads: str | None = None
    """The argument in which the backward pass sums the gradients, in fields of the same names."""
    copies: int = 1
    """How many copies of those sums there are, so that no two threads add to one."""
    lanes: int = 0
    """The packet size if the table and its `grads` are stored as `Columns`, or else 0."""


class Contributor:
    """One kind of physics, which packs its arrays for the device and adds passes to the step.

    It says once, in `fields`, how its tables follow from the inputs. Autograd takes the gradients
    back along the same way.
    """

    useful_threads = 1
    """The most threads that pay off in one world."""
    capacities: Mapping[str, int] = {}
    """The initial sizes of growing lists, by kernel argument. `REPORTS` must name each."""
    unstable_faults: tuple[int, ...] = (TOO_FAST,)
    """The kinds of fault that too long a step causes."""
    recorded: Sequence[str] = ()
    """Those of its `state_fields` that frames keep, beyond the bodies' `quantities`."""
    closing_pins: Sequence[PinConstraint] = ()
    """The pins that choose what they hold at the time when they close."""

    def __init__(self, layout: StateLayout, variant: Variant, subsystem: Any = None) -> None:
        self.layout, self.variant, self.records = layout, variant, variant.records
        self.model, self.runtime, self.subsystem = layout.model, layout.runtime, subsystem
        self.origin = layout.origin[: variant.dimensions]
        self.structure: dict[str, Any] = {}
        """The kernel arguments that no parameter changes."""
        self.state_fields: dict[str, StateField] = {}
        """State fields that the host reads or starts, beyond the `quantities` in a point's row."""

    def helpers(self) -> list["Contributor"]:
        """Returns any further contributors of its subsystem, in the order of a forward step."""
        return []

    @property
    def takes_part(self) -> bool:
        """Whether the kernels need its stages, with the capacities as they are now."""
        return True

    def tables(self) -> dict[str, DeviceTable]:
        return {}

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        """Returns the fields of each table that have a gradient, computed with autograd's NumPy.
        By default they are the subsystem's inputs of the same names."""
        own = inputs.parts.get(self.subsystem, {})
        return {
            table: {name: own[name] for name in self.records[table].shapes if name in own}
            for table in self.tables()
        }

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        """Returns the tables' other fields. Any that are still missing are zero."""
        return {}

    def constants(self, inputs: Inputs) -> Buffers:
        """Returns the kernel arguments that depend on parameters, apart from the controls."""
        varied, fixed, buffers = self.fields(inputs), self.fixed_fields(inputs), Buffers()
        for name, table in self.tables().items():
            fields = varied.get(name, {}) | fixed.get(name, {})
            # A number that all rows share may be a field of the `grads` record alone.
            for shared in fields.keys() - self.records[name].shapes.keys():
                assert table.grads and shared in self.records[table.grads].shapes
                del fields[shared]
            buffers |= self.buffer_of(name, table.rows, lanes=table.lanes, **fields)
        return buffers

    def close(
        self,
        pins: list[PinConstraint],
        numbers: Numbers,
        time: float,
        state: np.ndarray,
        before: Buffers,
    ) -> Buffers:
        """Returns the constants that change, from `before`, when these pins close on `state`."""
        return {}

    def closing_positions(self, time: float, state: np.ndarray) -> np.ndarray:
        """Returns the positions [m] by which a pin that closes at `time` chooses its points."""
        system = self.model.system
        if time == -system.scene.settle:  # Reshaping must not change the choice.
            return system.start.positions
        return self.layout.fields["x"].of(state) + self.origin[: self.model.dimensions]

    def pin_on(self, point: int, constants: Buffers, controls: np.ndarray) -> str | None:
        """Returns the name of any closing pin that holds `point` in a step with these controls."""
        return None

    def follow(self, states: Any, name: str, change: Any) -> None:
        """Changes its own parts of `states` to follow a `change` of the points' x or v."""

    def scratch(self) -> dict[str, Shape]:
        return {}

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        """Returns its saved buffers' shapes. `rows` is `steps`, or 2 if nothing is kept."""
        return {}

    def adjoints(self) -> dict[str, Shape]:
        """Returns the shapes of the buffers that the backward pass adds to."""
        shapes = {}
        for rows, grads, copies, lanes in self.tables().values():
            if grads and lanes:
                numbers = -(-rows // lanes) * self.records[grads].size
                shapes[grads] = Shape(numbers, self.runtime.dtype, lanes)
            elif grads:
                shapes |= self.shapes_of(**{grads: copies * rows})
        return shapes

    def read_grads(self, buffers: Buffers) -> dict[tuple[str, str], np.ndarray]:
        """Returns the gradients of `fields` by table and field, (worlds, rows, ...)."""
        return {
            (name, field): grad
            for name, table in self.tables().items()
            if table.grads and table.rows
            for field, grad in self.summed(buffers, table).items()
        }

    def summed(self, buffers: Buffers, table: DeviceTable) -> dict[str, np.ndarray]:
        """Returns the fields of `table.grads`, summed over its copies."""
        record, buffer = self.records[str(table.grads)], buffers[str(table.grads)]
        numbers, worlds = buffer.by_world().astype(float), buffer.worlds
        if table.lanes:
            numbers = numbers.reshape(worlds, -1, record.size, table.lanes).swapaxes(2, 3)
        numbers = numbers.reshape(worlds, -1, record.size)
        copies = 1 if table.lanes else numbers.shape[1] // table.rows
        numbers = numbers[:, : copies * table.rows].reshape(worlds, copies, table.rows, record.size)
        rows = numbers.sum(axis=1).reshape(-1, record.size)
        return {
            name: record.field(rows, name).reshape(worlds, table.rows, *shape)
            for name, shape in record.shapes.items()
            if name != "padding"
        }

    def cause(self, fault_kind: int) -> str:
        """Returns the message that explains a fault at one of its subsystem's points."""
        if fault_kind == OUTSIDE:
            return "it left the domain. Enlarge `domain`, or give it `walls`."
        return "it was flung away. A load or an impact is too violent for it, or `dt` is too long."

    def buffer_of(
        self, array: str, count: int, dtype: Any = None, /, lanes: Any = 0, **fields: Any
    ) -> Buffers:
        rows = self.records[array].pack(count, dtype or self.runtime.dtype, **fields)
        rows = as_columns(rows, lanes) if lanes else rows
        return {array: Buffer.holding(self.runtime, rows, rows.dtype, rows.shape[-1])}

    def shapes_of(self, **counts: int) -> dict[str, Shape]:
        return {
            name: Shape(count, self.runtime.dtype, self.records[name].size)
            for name, count in counts.items()
        }
