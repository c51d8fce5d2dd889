"""The backward pass through the driver's frames, and from there to a world's parameters."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import isbox

from taichi_sim.model.gradients import value_and_grad
from taichi_sim.model.parameters import Values
from taichi_sim.rollout.driver import StepGroup
from taichi_sim.rollout.frames import StateView
from taichi_sim.rollout.sensing import Sensing
from taichi_sim.rollout.timeline import SampledSignals
from taichi_sim.rollout.world import HostFields, World
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.base import Solver


@dataclass
class WorldGrads:
    """The gradients of one world's solver arrays, controls and policy numbers."""

    arrays: dict[Any, np.ndarray] = field(default_factory=dict)
    """Keyed as `Solver.arrays` is, plus `mass` and `arms`, which probes read."""
    controls: dict[tuple[SampledSignals, int], np.ndarray] = field(default_factory=dict)
    """Those of the signals' parts that read a parameter, by the part's index."""
    numbers: Numbers = field(default_factory=dict)
    """Those of the numbers that policies and sensors read."""

    def to_parameters(
        self, world: World, start: StateView | None = None, action: Any = 0.0
    ) -> Values:
        """Returns the parameters' gradient, given also those of the first state and action."""
        model, solver, system = world.model, world.solver, world.model.system

        def pairing(traced: Values) -> Any:
            numbers = model.parameters.numbers_of(
                world.values | traced, world.continuation.sharpening
            )
            pairs = [(numbers[key], grad) for key, grad in self.numbers.items()]
            for (signals, part), grad in self.controls.items():
                channels = system.control_parts[part](numbers, system.control_times(signals.times))
                pairs += zip(channels, grad.swapaxes(0, 1), strict=True)
            if start:
                inputs = model.inputs(numbers, world.stiffening)
                arrays = solver.arrays(inputs) | {"mass": inputs.mass, "arms": inputs.arms}
                pairs += [
                    (each, self.arrays[name])
                    for name, each in arrays.items()
                    if name in self.arrays
                ]
                pairs += [
                    (each, start[name])
                    for name, each in solver.physics.initial_fields(inputs).items()
                    if isbox(each)
                ]
                pairs.append((model.action_space.first_action(numbers), action))
            return sum(anp.sum(each * grad) for each, grad in pairs if isbox(each))

        return value_and_grad(
            pairing, {name: world.values[name] for name in model.parameters.bindings}
        )[1]


class Adjoint:
    """A batch's gradients, as they go back through its frames."""

    def __init__(self, solver: Solver, worlds: Sequence[World], rows: Any) -> None:
        self._solver, self._worlds = solver, worlds
        self.rows = rows
        """The gradients of the states that the backward pass has reached."""
        self._sums = solver.empty_sums(len(worlds))
        self.grads = [WorldGrads() for _ in worlds]

    def through_steps(
        self,
        group: StepGroup,
        saved: Iterator[tuple[Any, np.ndarray]],
        loads: np.ndarray | None,
        wanted: Any = True,
    ) -> np.ndarray:
        """Goes back through a group's steps in the `wanted` worlds, given its loads' gradients.

        Returns the gradients of the actions `before` and `after`, (2, worlds, actions).
        """
        solver, extra = self._solver, self._solver.model.scene.is_implicit
        sums = None if loads is None else solver.model.system.force_sensors.loads_adjoint(loads)
        channels = group.signals[0][0].controls(slice(0)).shape[1:]
        controls = np.zeros((len(self._worlds), len(group.weights) + extra, *channels))
        for steps in reversed(group.ranges):
            own, finished = next(saved)
            self.rows, found = solver.vjp(own, self.rows, sums, self._sums, finished & wanted)
            controls[:, steps.start : steps.stop + extra] += found
        actions = np.zeros((2, *group.after.shape))
        for space, members, change in group.steered(self._worlds):
            actions[:, members] = space.vjp(*change, controls[members][:, :, space.entries])
            controls[members] *= ~space.entries
        for at, (signals, steps) in zip(group.members, group.signals, strict=True):
            grads, keys = self.grads[at].controls, self._worlds[at].model.parameters.keys
            for part, own in signals.channels_reading(keys).items():
                if (signals, part) not in grads:
                    grads[signals, part] = np.zeros(signals.parts[part].value.shape)
                grads[signals, part][steps.start : steps.stop + extra] += controls[at, :, own]
        return actions

    def through_policies(
        self, group: StepGroup, start: HostFields, action_grads: np.ndarray, wanted: Container[int]
    ) -> dict[int, dict[str, np.ndarray]]:
        """Returns the gradients of what each world's policies saw at the `start` of a frame."""
        return {
            at: world.model.policies.vjp(
                StateView(world, start, at),
                group.readings[at],
                times[0],
                action_grads[at],
                self.grads[at].numbers,
            )
            for at, times in zip(group.members.tolist(), group.times, strict=True)
            if group.is_steered and (world := self._worlds[at]).model.policies and at in wanted
        }

    def through_sensors(
        self, states: HostFields, sensing: Mapping[int, Sensing], grads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Adds the VJP of the sensors' readings of `states`. Returns the gradients of the loads and
        of the readings before. A world that has not moved on has kept those."""
        names = self._solver.model.system.force_sensors.force_names
        loads, earlier, seeds = np.zeros((len(grads), len(names), 6)), grads.copy(), {}
        for at in (at for at in sensing if grads[at].any()):
            view = StateView(self._worlds[at], states, at)
            seeds[at], loads[at], earlier[at] = sensing[at].vjp(
                view, grads[at], self.grads[at].numbers
            )
        self.through_readings(states, seeds)
        return loads, earlier

    def through_readings(
        self, states: HostFields, seeds: Mapping[int, Mapping[str, np.ndarray]]
    ) -> None:
        """Adds the VJP of what was read from `states`. Only those fields go to the device."""
        is_on_host, layout = isinstance(self.rows, np.ndarray), states.layout
        sums = dict[str, np.ndarray]()
        for at, own in seeds.items():

            def grads(name: str, at: int = at) -> np.ndarray:
                if name not in layout:
                    if name not in (arrays := self.grads[at].arrays):
                        arrays[name] = np.zeros_like(getattr(self._worlds[at].inputs, name))
                    return arrays[name]
                if name not in sums:
                    shape = len(self._worlds), layout[name].length, *layout[name].shape
                    sums[name] = layout[name].of(self.rows) if is_on_host else np.zeros(shape)
                return sums[name][at]

            StateView(self._worlds[at], states, at).vjp(own, grads)
        for name, each in () if is_on_host else sums.items():
            layout[name].add(self.rows, each)

    def collect(self) -> list[WorldGrads]:
        """Returns the worlds' gradients, with those of the constants. Call it once, at the end."""
        for grads, own in zip(self.grads, self._solver.read_sums(self._sums), strict=True):
            grads.arrays |= own
        return self.grads
