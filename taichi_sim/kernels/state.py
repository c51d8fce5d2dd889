"""The layout of a state: its rows, and the named fields that the kinds of body declare in them."""

import math
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.backend.buffers import Buffer, like
from taichi_sim.backend.records import Record
from taichi_sim.backend.runtime import Runtime
from taichi_sim.contact.kernels.obstacles.layout import ObstacleVariant
from taichi_sim.geometry.solids import Kind
from taichi_sim.kernels.variants import Common
from taichi_sim.model.model import Model


class StateField(NamedTuple):
    """Where a field lies among the numbers of a state: `length` entries, `stride` apart."""

    start: int
    length: int
    stride: int
    offset: int
    """The place of the field within each stride."""
    shape: tuple[int, ...]
    plane: int = 0
    """If not 0, the entries are vectors that lie by component (SoA), this many numbers apart."""

    def of(self, states: Any) -> Any:
        """Returns a view of it in an array or a tensor, (..., length, *shape). From states in a
        device's `Buffer`, it copies this field alone to the host."""
        if self.plane:
            return self._by_component.of(states).swapaxes(-1, -2)
        if isinstance(states, Buffer):
            if states.on_host:
                return self.of(states.by_world())
            return states.gather(*self._strided).reshape(states.worlds, self.length, *self.shape)
        worlds = states.shape[:-2]
        own = states.reshape(*worlds, -1)[..., self.start : self.start + self.length * self.stride]
        own = own.reshape(*worlds, self.length, self.stride)
        own = own[..., self.offset : self.offset + math.prod(self.shape)]
        return own.reshape(*worlds, self.length, *self.shape)

    def add(self, states: Any, values: np.ndarray) -> None:
        if self.plane:
            self._by_component.add(states, values.swapaxes(-1, -2))
        elif isinstance(states, Buffer):
            states.scatter_add(*self._strided, values)
        else:
            self.of(states)[...] += like(states, values)

    @property
    def _by_component(self) -> "StateField":
        return StateField(self.start, self.shape[0], self.plane, 0, (self.length,))

    @property
    def _strided(self) -> tuple[int, int, int, int]:
        return self.start + self.offset, self.length, self.stride, math.prod(self.shape)


class StateLayout:
    """A state is an array of rows: the points, the directors, and what contributors take."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime, system = model, runtime, model.system
        self.origin, vector = system.origin, system.origin.shape
        self.setting = ObstacleVariant(
            len(self.origin),
            moving=system.obstacles.are_moving,
            sampled=any(each.solid.kind == Kind.SAMPLED for each in system.obstacles),
            rigid=bool(system.obstacle_bodies),
        )
        fields = {
            name: shape for each in system.subsystems for name, shape in each.state_fields().items()
        }
        if system.is_coupled and system.collision_mesh.spheres:
            fields["friction_spring"] = vector
        self.skipped_rows = system.subsystems[0].transient_points
        flags = system.is_coupled, self.skipped_rows > 0
        self.common = Common(
            self.setting, runtime.grid, model.dimensions, tuple(fields.items()), *flags
        )
        self.state = self.common.state(self.setting.dimensions)
        self.rows = model.points + system.director_count
        self.fields = {
            name: self.field_of(name, 0, model.points, self.common.state(model.dimensions))
            for name in "xv"
        }
        """The fields that the host reads and writes, by name."""
        self.capacities: dict[str, int] = {}
        """Kernel arguments that grow as needed. A step reports its need under the same name."""

    def take_rows(self, count: int) -> int:
        """Appends rows to the state, and returns the index of the first."""
        self.rows += count
        return self.rows - count

    def take_numbers(self, count: int) -> int:
        """Appends enough rows for this many numbers, and returns the index of the first row."""
        return self.take_rows(-(-count // self.state.size))

    def field_of(
        self, name: str, first_row: int, length: int, record: Record | None = None, stride: int = 0
    ) -> StateField:
        """Returns a field of `length` records from `first_row` on. They default to state rows."""
        record = record or self.state
        place = record.offsets[name], record.shapes[name]
        return StateField(first_row * self.state.size, length, stride or record.size, *place)
