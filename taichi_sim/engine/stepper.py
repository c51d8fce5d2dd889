"""The engine's two calls: `advance` some steps, and `pull_back` cotangents through them."""

import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from taichi_sim.engine import runtime
from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.physics import Physics
from taichi_sim.errors import SceneWarning
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers


@dataclass(frozen=True)
class Setup:
    """What the steps of one run share."""

    times: np.ndarray
    """[s], (steps + 1,)"""
    breaks: Mapping[int, Callable]
    constants: dict[int, Buffers]
    """Those that hold from each break on, and from -1 the first."""
    channels: int
    peaks: dict[str, int]
    """The most that any step has reported so far, by the report's name."""
    loads: np.ndarray
    """The force [N] and the torque [N·m] on each gauge in the steps so far, (steps, gauges, 6)."""

    def constants_at(self, step: int) -> Buffers:
        return self.constants[max(start for start in self.constants if start <= step)]


@dataclass(frozen=True, eq=False)
class Saved:
    """What one `advance` keeps for the way back."""

    steps: range
    setup: Setup


Kept = TypeVar("Kept", bound=Saved)


class Adjoint:
    """The cotangents of a backward pass. The engine adds to all but `state`, which it replaces."""

    def __init__(self, stepper: "Stepper", inputs: Inputs) -> None:
        physics, self._stepper, self._inputs = stepper.physics, stepper, inputs
        self.state = physics.state.pack(physics.rows, physics.runtime.dtype)
        self.mass, self.controls = np.zeros_like(inputs.mass), np.zeros_like(inputs.controls)
        self.arms = np.zeros_like(inputs.arms)
        self.loads: np.ndarray | None = None
        """Of `Setup.loads`, if the loss depends on those. The engine only reads it."""
        self.sums = stepper.empty_sums(inputs)

    def of_inputs(self) -> Inputs:
        """Once the pass has reached the first step."""
        found = self._stepper.input_bars(self._inputs, self)
        own = {name: found[name] + getattr(self, name) for name in ("mass", "arms", "controls")}
        return Inputs(**found | own)


def merged(mappings: Iterable[Mapping]) -> dict:
    return {name: value for each in mappings for name, value in each.items()}


class Stepper(ABC, Generic[Kept]):
    """A state is an array of rows in the layout `physics.state`."""

    def __init__(self, model: Model) -> None:
        self.model, self.runtime = model, runtime.current()
        # Newton's method needs the digits, and spends its time elsewhere.
        inner = self.runtime.at_its_finest() if model.scene.is_implicit else self.runtime
        self.physics = Physics(model, inner)
        self.warnings = model.f32_warnings() if inner.precision == "f32" else []
        for message in self.warnings:
            warnings.warn(message, SceneWarning, stacklevel=4)

    @property
    def state_bytes(self) -> int:
        return self.physics.rows * self.physics.state.size * self.physics.runtime.dtype.itemsize

    @property
    @abstractmethod
    def bytes_per_saved_step(self) -> int: ...

    def allocate(self, shapes: Mapping[str, Shape]) -> Buffers:
        return {name: Buffer(self.runtime, *shape) for name, shape in shapes.items()}

    def set_up(
        self, numbers: Numbers, inputs: Inputs, times: np.ndarray, smoothing: float
    ) -> Setup:
        controls = Buffer.holding(self.runtime, inputs.controls, self.runtime.dtype, width=4)
        buffers = merged(each.constants(inputs) for each in self.physics.kinds)
        buffers |= {"controls": controls, "contact_smoothing": smoothing}
        return Setup(
            times,
            merged(each.breaks(numbers, times) for each in self.physics.kinds),
            {-1: buffers},
            inputs.controls.shape[1],
            defaultdict(int),
            np.zeros((len(times) - 1, len(self.model.system.gauges.keys), 6)),
        )

    @abstractmethod
    def advance(
        self, state: np.ndarray, setup: Setup, steps: range, keep: bool
    ) -> tuple[np.ndarray, Kept | None]:
        """A new state after `steps`, and with `keep` what `pull_back` needs."""

    @abstractmethod
    def last_state(self, saved: Kept) -> np.ndarray: ...

    @abstractmethod
    def pull_back(self, saved: Kept, adjoint: Adjoint) -> None:
        """Take `adjoint` from the end of the saved steps to their start. `saved` stays intact."""

    @abstractmethod
    def empty_sums(self, inputs: Inputs) -> dict[str, Any]:
        """Where the cotangents of the constants add up."""

    @abstractmethod
    def input_bars(self, inputs: Inputs, adjoint: Adjoint) -> dict[str, np.ndarray]:
        """From its state and its sums, by the name of each input."""

    def _prepare(self, state: np.ndarray, setup: Setup, step: int) -> None:
        """Make the discrete choices that come before a step."""
        self.runtime.require_alive()
        if choose := setup.breaks.get(step):
            before = setup.constants_at(step - 1)
            setup.constants[step] = before | choose(state, before)
