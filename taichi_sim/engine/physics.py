"""What the stepper needs from each kind of physics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.obstacles.layout import POSE, Setting
from taichi_sim.engine.records import Record
from taichi_sim.engine.rigid.bodies import pose_rows
from taichi_sim.engine.runtime import Runtime
from taichi_sim.geometry.solids import Kind
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers


class Physics(ABC):
    """A model's arrays in the form that its kernels read."""

    variant: Any
    """All that the kernels are compiled for: `dimensions`, `gpu`, `setting` and `records`."""
    origin: np.ndarray
    """The point [m] that the kernels measure from: near the bodies, where f32 is finest."""
    extra_rows = 0
    """Of a state: its own, between the model's points and the poses of the rigid bodies."""
    workers: int
    """The most threads that pay off."""
    capacities: dict[str, int]
    """Kernel arguments that grow as needed, `lanes` among them. A step reports what it needs of
    each, under the same name."""
    structure: dict[str, Any]
    """The kernel arguments that no parameter changes."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime, obstacles = model, runtime, model.system.obstacles
        self.setting = Setting(
            3 if model.system.computes_in_3d else model.dimensions,
            moving=obstacles.are_moving,
            sampled=any(each.solid.kind == Kind.SAMPLED for each in obstacles),
            rigid=bool(model.system.rigids),
        )

    @property
    def records(self) -> dict[str, Record]:
        return self.variant.records

    @property
    def first_pose(self) -> int:
        return self.model.points + self.extra_rows

    @property
    def rows(self) -> int:
        """Of a state."""
        return self.first_pose + len(self.model.system.rigids) * pose_rows(self.records["states"])

    def field(self, state: np.ndarray, name: str) -> np.ndarray:
        """A view of x, v or another part of a state, for the model's points in its dimensions."""
        values = self.records["states"].field(state, name)
        return values[: self.model.points, : self.model.dimensions]

    def of_particles(self, state: np.ndarray, name: str) -> np.ndarray | None:
        """A view of F or of `memory`, if the state has that."""
        if self.records["states"].shapes.get(name, (0,)) == (0,):
            return None
        return self.records["states"].field(state, name)[: self.model.system.soft_points]

    def pose(self, state: np.ndarray, name: str) -> np.ndarray:
        """A view of a field of `POSE`, for the rigid bodies."""
        record = self.records["states"]
        return POSE.field(
            state[self.first_pose :].reshape(-1, pose_rows(record) * record.size), name
        )

    def initial_state(self, inputs: Any) -> np.ndarray:
        state, start = (
            self.records["states"].pack(self.rows, self.runtime.dtype),
            self.model.system.start,
        )
        self.field(state, "x")[...] = inputs.positions - self.origin[: self.model.dimensions]
        self.field(state, "v")[...] = inputs.velocity
        poses = {"q": start.orientations, "R": start.rotations, "L": inputs.angular_momentum}
        for name, values in (poses | {"spin": inputs.spin}).items():
            self.pose(state, name)[...] = values
        return state

    @abstractmethod
    def kernel(self, backward: bool, gauged: bool) -> Callable: ...

    def constants(self, inputs: Any) -> Buffers:
        """The kernel arguments that parameters change, apart from the controls."""
        return {}

    def breaks(
        self, numbers: Numbers, times: np.ndarray
    ) -> Mapping[int, Callable[[np.ndarray, Buffers], Buffers]]:
        """The discrete choices that depend on the state, by the step that they come before.

        Each takes that state and the constants so far, and gives those that it replaces.
        """
        return {}

    def scratch(self) -> dict[str, Shape]:
        return {}

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        """What is kept for the way back, apart from the states and the reports."""
        return {}

    def adjoints(self) -> dict[str, Shape]:
        """Where the cotangents of the constants add up."""
        return {}

    def input_bars(
        self, inputs: Any, state_bar: np.ndarray, bars: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The adjoint of `initial_state` and `constants`, by the name of each input.

        `mass` is that of the soft points.
        """
        return {
            "positions": self.field(state_bar, "x").copy(),
            "velocity": self.field(state_bar, "v"),
            "mass": np.zeros(0),
            "spin": self.pose(state_bar, "spin"),
            "angular_momentum": self.pose(state_bar, "L"),
        }

    def cause(self, fault_kind: int) -> str:
        """Of a soft body's fault."""
        raise NotImplementedError

    def buffer_of(self, array: str, count: int, dtype: Any = None, **fields: Any) -> Buffers:
        rows = self.records[array].pack(count, dtype or self.runtime.dtype, **fields)
        return {array: Buffer.holding(self.runtime, rows, rows.dtype, rows.shape[1])}

    def shapes_of(self, **counts: int) -> dict[str, Shape]:
        return {
            name: Shape(count, self.runtime.dtype, self.records[name].size)
            for name, count in counts.items()
        }
