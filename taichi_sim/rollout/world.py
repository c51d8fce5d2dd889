"""A world: one copy of a scene with its own numbers, and the state of a batch of worlds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import on_host
from taichi_sim.errors import DivergenceError
from taichi_sim.model.fields import AS_WRITTEN
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import Values
from taichi_sim.model.steps import LEEWAY
from taichi_sim.model.timing import MAX_STEPS
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.base import Constants, Solver

STIFFENING, USUAL_STIFFENINGS, MOST_STIFFENINGS = 4, 2, 6
"""How many times stiffer contact is made once it has been overcome, and how often: in any scene,
and at most where a rigid body may pinch cloth or rope."""
FINEST = 64
"""The most steps that a world stiffer than its scene may take for each step of the scene."""


@dataclass(frozen=True)
class Continuation:
    """The relaxations of the stated problem that an optimiser uses on its way to that problem."""

    sharpening: float = 1.0
    """How sharply fields are projected, from 0 to 1, or `AS_WRITTEN` for a baseline."""
    smoothing: float = 1.0
    """A factor on `contact.smoothing`."""
    truncate: float | None = None
    """The backward pass is truncated at frames that are this many seconds apart."""
    horizon: float = 1.0
    """The fraction of the run that is fitted. See `optimize/horizons.py`."""


AS_STATED, BASELINE = Continuation(), Continuation(sharpening=AS_WRITTEN)


def stiffenings_for(model: Model, numbers: Numbers) -> int:
    """Returns how often a run may start again with stiffer contact and half the step."""
    needed = max(each.pinch_stiffness(numbers) for each in model.system.subsystems)
    excess = max(needed / model.inputs(numbers).contact.stiffness, 1)
    affordable = math.floor(math.log2(MAX_STEPS / model.schedule.steps))
    wanted = math.ceil(math.log(excess, STIFFENING))
    return max(USUAL_STIFFENINGS, min(wanted, MOST_STIFFENINGS, affordable))


@dataclass(eq=False)
class World:
    """What stays the same through one world's run."""

    solver: Solver
    numbers: Numbers
    dt: float
    """Its longest step [s]."""
    values: Values = field(default_factory=dict)
    """The values of the parameters from which `numbers` follow."""
    continuation: Continuation = AS_STATED
    failure: DivergenceError | None = None
    """Why it cannot start."""
    stiffening: float = 1.0
    """The factor on `contact.stiffness`, where that has been overcome."""
    leader: "World | None" = None
    """A world of its batch from which it differs so little that its steps may be linearised."""

    def __post_init__(self) -> None:
        self.model: Model = self.solver.model
        self.inputs = self.model.inputs(self.numbers, self.stiffening)
        self.constants = self.solver.constants(
            self.numbers, self.inputs, self.continuation.smoothing
        )

    @property
    def may_stiffen(self) -> bool:
        return self.stiffening < STIFFENING ** stiffenings_for(self.model, self.numbers)

    def stiffened(self) -> "World":
        """Returns this world with stiffer contact, and with the shorter step that that needs."""
        return replace(self, dt=self.dt / STIFFENING**0.5, stiffening=STIFFENING * self.stiffening)

    def follower(self, changes: Values) -> "World":
        """Returns a world whose values differ by tiny `changes`, which may cross a bound."""
        values = self.values | {name: self.values[name] + each for name, each in changes.items()}
        numbers = self.model.parameters.numbers_of(values, self.continuation.sharpening)
        return replace(self, numbers=numbers, values=values, leader=self)

    @classmethod
    def of(
        cls, solver: Solver, values: Mapping[str, Any], continuation: Continuation = AS_STATED
    ) -> "World":
        """Returns a world that takes the model's step. Raises DivergenceError if it cannot."""
        model = solver.model
        values = model.parameters.completed(values)
        numbers = model.parameters.apply(values, continuation.sharpening)
        model.require_runnable(numbers)
        return cls(solver, numbers, model.schedule.dt, values, continuation)

    @classmethod
    def refining(cls, solver: Solver, values: Mapping[str, Any]) -> "World":
        """Returns a world that shortens `dt: auto` if needed. An error goes in `failure`."""
        model, refinement = solver.model, 1
        values = model.parameters.completed(values)
        numbers, dt = model.parameters.apply(values), model.schedule.dt
        try:
            if model.scene.dt == "auto":
                excess = dt / (LEEWAY * model.timing.stable_step(numbers))
                refinement = min(max(math.ceil(excess), 1), FINEST)
            model.require_runnable(numbers, refinement)
            return cls(solver, numbers, dt / refinement, values)
        except DivergenceError as error:
            return cls(solver, model.parameters.numbers, dt, values, failure=error)


class HostFields(dict[str, np.ndarray]):
    """The fields of some states by name, (worlds, ...). Each comes to the host when first read."""

    def __init__(self, solver: Solver, rows: Any) -> None:
        self.layout, self.rows = solver.physics.fields, rows

    def __missing__(self, name: str) -> np.ndarray:
        return self.setdefault(name, on_host(self.layout[name].of(self.rows)))


@dataclass(frozen=True)
class BatchState:
    """All worlds between two frames. Each field's first axis is the world."""

    worlds: tuple[World, ...]
    rows: Any
    """The states, where the solver left them: see `StepRange.states`."""
    actions: Any
    """The actions of the frame that led to this state."""
    loads: Any
    """The mean loads over the frame that led to this state, (worlds, `force_names`, 6)."""
    readings: Any
    """What the sensors have read, without noise, (worlds, `SensorSuite.size`)."""
    frames: np.ndarray
    grips: tuple[Constants, ...]
    """The constants that say what each world's pins have closed on."""
    signals: tuple[Any, ...]
    """Each world's latest `SampledSignals`, or None."""
    failures: dict[int, DivergenceError]

    @cached_property
    def on_host(self) -> HostFields:
        return HostFields(self.worlds[0].solver, self.rows)

    @property
    def diverged(self) -> np.ndarray:
        return np.isin(range(len(self.worlds)), list(self.failures))

    def taking(self, other: "BatchState", chosen: np.ndarray) -> "BatchState":
        """Returns this state with the `chosen` worlds replaced by those of `other`."""

        def mixed(name: str) -> Any:
            both = [on_host(getattr(each, name)) for each in (self, other)]
            own = [both[each][world] for world, each in enumerate(chosen.tolist())]
            return tuple(own) if isinstance(both[0], tuple) else np.stack(own)

        sources = [other if each else self for each in chosen]
        failures = {at: each.failures[at] for at, each in enumerate(sources) if at in each.failures}
        own = {each.name: mixed(each.name) for each in fields(self) if each.name != "failures"}
        return BatchState(**own, failures=failures)
