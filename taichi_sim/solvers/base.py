"""The solver interface: `advance` takes some steps, and `vjp` backpropagates through them.

Both take a batch of worlds, which differ only in their states, constants and controls.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from taichi_sim.backend import runtime
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.errors import DivergenceError, SceneWarning
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.physics import Physics, merged

Constants = dict[str, Any]
"""What the steps of one world share, by name. The dict is replaced, and never mutated."""
Saved = TypeVar("Saved")
"""What one `advance` keeps for the backward pass."""


@dataclass(frozen=True)
class StepRange:
    """The steps of one `advance`. Except in `weights`, the first axis is the world."""

    states: Any
    """The initial states, (worlds, rows, numbers): an array, a tensor or a device's `Buffer`."""
    constants: Sequence[Constants]
    controls: np.ndarray
    """The control channels, (worlds, steps, channels, 4). Implicit steps have one more."""
    times: np.ndarray
    """The times at which the steps start and end [s], (worlds, steps + 1)."""
    alive: np.ndarray
    """A mask of the worlds to step. The others are left as they are."""
    weights: np.ndarray
    """The weight of each step in the mean loads, (steps,)."""
    loads: np.ndarray | float = 0.0
    """The loads so far. Steps are added in order, so no bit depends on where step ranges end."""
    leaders: Mapping[int, int] = field(default_factory=dict)
    """The index of each `World.leader`, by that of its follower."""

    @property
    def steps(self) -> int:
        return self.times.shape[1] - 1


@dataclass(frozen=True)
class StepResult(Generic[Saved]):
    states: Any
    """The final states. A world that fails keeps the state that it started in."""
    loads: np.ndarray
    """The given loads plus the steps' weighted loads, (worlds, `ForceSensors.sum_count`, 6)."""
    peaks: dict[str, np.ndarray]
    """The largest value that any step of each world has reported, by the report's name."""
    totals: dict[str, np.ndarray]
    failures: dict[int, DivergenceError]
    saved: Saved | None


class Solver(ABC, Generic[Saved]):
    def __init__(self, model: Model) -> None:
        self.model, self.runtime = model, runtime.choose_precision(lambda: model.why_not_f32)
        # Newton's method needs the digits, and spends its time elsewhere.
        inner = self.runtime.in_f64() if model.scene.is_implicit else self.runtime
        self.physics = Physics(model, inner)
        self.warnings = model.f32_warnings() if inner.precision == "f32" else []
        for message in self.warnings:
            warnings.warn(message, SceneWarning, stacklevel=4)

    @property
    def state_bytes(self) -> int:
        return self.physics.rows * self.physics.state.size * self.physics.runtime.dtype.itemsize

    @property
    @abstractmethod
    def bytes_per_saved_step(self) -> int:
        """The memory that one saved step of one world takes."""

    @property
    def signature(self) -> Hashable:
        """A key that is equal for solvers that can step each other's worlds."""
        return self

    def constants(self, numbers: Numbers, inputs: Inputs, smoothing: float = 1.0) -> Constants:
        """Returns one world's constants. `smoothing` is a factor on `contact.smoothing`."""
        contact, contributors = inputs.contact, self.physics.contributors
        lugre = self.model.scene.contact.lugre or ()
        return merged(each.constants(inputs) for each in contributors) | contributors[-1].buffer_of(
            "contact_values",
            1,
            stiffness=contact.stiffness,
            rigid_stiffness=contact.of("rigid_stiffness"),
            smoothing=smoothing * contact.smoothing,
            lookahead=self.model.scene.contact.lookahead(contact.stiffness),
            **{f"lugre_{name}": value for name, value in lugre if name != "model"},
        )

    @abstractmethod
    def arrays(self, inputs: Inputs) -> dict[Any, Any]:
        """Returns the part of the constants that has a gradient, computed with autograd's NumPy."""

    def zero_states(self, worlds: int) -> np.ndarray:
        physics = self.physics
        return np.zeros((worlds, physics.rows, physics.state.size), physics.runtime.dtype)

    @abstractmethod
    def advance(self, step_range: StepRange, keep: bool) -> StepResult[Saved]:
        """Takes the steps. With `keep`, it also saves what `vjp` needs."""

    def expect_vjp(self, reads_loads: bool) -> None:
        """Announces a backward pass, whose kernels may then compile beside the forward ones."""
        return

    @abstractmethod
    def last_states(self, saved: Saved) -> Any: ...

    @abstractmethod
    def empty_sums(self, worlds: int) -> Any:
        """Returns zeroed accumulators for the constants' gradients. Call it after the steps."""

    @abstractmethod
    def vjp(
        self, saved: Saved, state_grads: Any, load_grads: np.ndarray | None, sums: Any, alive: Any
    ) -> tuple[Any, np.ndarray]:
        """Returns the first states' and the controls' gradients, and adds to `sums`."""

    @abstractmethod
    def read_sums(self, sums: Any) -> list[dict[Any, np.ndarray]]:
        """Returns each world's accumulated gradients, by the names of `arrays`."""

    def monitors(self) -> list[Monitor]:
        """Returns the monitors that report on the solver's own work in a run."""
        return []
