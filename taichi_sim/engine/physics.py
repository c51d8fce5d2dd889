"""What the stepper needs from each kind of physics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.engine.buffers import Buffer
from taichi_sim.engine.records import Record
from taichi_sim.engine.runtime import Runtime
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers

Buffers = dict[str, Buffer]


class Shape(NamedTuple):
    """The arguments of a `Buffer`."""

    rows: int
    dtype: Any
    width: int = 1


class Physics(ABC):
    """A model's arrays in the form that its kernels read."""

    variant: Any
    """All that the kernels are compiled for: `dimensions`, `gpu`, and `records` by array name."""
    origin: np.ndarray
    """The point [m] that the kernels measure from: near the bodies, where f32 is finest."""
    rows: int
    """Of a state."""
    workers: int
    """The most threads that pay off."""
    capacities: dict[str, int]
    """Kernel arguments that grow as needed, `lanes` among them. A step reports what it needs of
    each, under the same name."""
    structure: dict[str, Any]
    """The kernel arguments that no parameter changes."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime

    @property
    def records(self) -> dict[str, Record]:
        return self.variant.records

    def field(self, state: np.ndarray, name: str) -> np.ndarray:
        """A view of x, v or another part of a state, for the model's points in its dimensions."""
        values = self.records["states"].field(state, name)
        return values[: self.model.points, : self.model.dimensions]

    def deformation(self, state: np.ndarray) -> np.ndarray | None:
        return self.field(state, "F") if "F" in self.records["states"].shapes else None

    @abstractmethod
    def kernel(self, backward: bool) -> Callable: ...

    @abstractmethod
    def initial_state(self, inputs: Any) -> np.ndarray: ...

    @abstractmethod
    def constants(self, inputs: Any) -> Buffers:
        """The kernel arguments that parameters change, apart from the controls."""

    def breaks(
        self, numbers: Numbers, times: np.ndarray
    ) -> Mapping[int, Callable[[np.ndarray, Buffers], Buffers]]:
        """The discrete choices that depend on the state, by the step that they come before.

        Each takes that state and the constants so far, and gives those that it replaces.
        """
        return {}

    @abstractmethod
    def scratch(self) -> dict[str, Shape]: ...

    @abstractmethod
    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        """What is kept for the way back, apart from the states and the reports."""

    @abstractmethod
    def adjoints(self) -> dict[str, Shape]:
        """Where the cotangents of the constants add up."""

    @abstractmethod
    def input_bars(
        self, inputs: Any, state_bar: np.ndarray, bars: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The adjoint of `initial_state` and `constants`, by the name of each input."""

    @abstractmethod
    def cause(self, fault_kind: int) -> str: ...

    def _rows(self, array: str, count: int, dtype: Any = None, **fields: Any) -> Buffers:
        rows = self.records[array].pack(count, dtype or self.runtime.dtype, **fields)
        return {array: Buffer.holding(self.runtime, rows, rows.dtype, rows.shape[1])}

    def _shapes(self, **counts: int) -> dict[str, Shape]:
        return {
            name: Shape(count, self.runtime.dtype, self.records[name].size)
            for name, count in counts.items()
        }

    def _obstacles(self, inputs: Any) -> Buffers:
        record = self.records["obstacles"]
        rows = inputs.obstacles.reshape(-1, record.size).copy()
        record.field(rows, "center")[...] -= self.origin
        return {"obstacles": Buffer.holding(self.runtime, rows, self.runtime.dtype, record.size)}

    def _contact(self) -> dict[str, Any]:
        model = self.model
        return {
            "obstacle_count": len(model.system.obstacles),
            "contact_stiffness": model.contact_stiffness,
            "contact_lead": 2 * model.scene.contact.damping / model.contact_stiffness**0.5,
        }
