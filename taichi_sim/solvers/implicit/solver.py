"""The implicit and static solver, for a batch of worlds."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import like, on_host
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.kernels.faults import DEPTH_UNIT
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.base import Constants, Solver, StepRange, StepResult
from taichi_sim.solvers.implicit.stepping import Effort
from taichi_sim.solvers.implicit.workers import WorldWorkers
from taichi_sim.solvers.implicit.world import (
    RangeGrads,
    Tangents,
    WorldRange,
    WorldSolver,
    WorldSteps,
)

USUAL_SUBSTEPS = 8
"""About how many substeps a scheduled step has, where their error or the load divides it."""

SavedWorlds = list[tuple[WorldRange, WorldSteps]]


class _NewtonMonitor(Monitor):
    def __init__(self) -> None:
        self._totals = {"iterations": 0, "splits": 0, "substeps": 0}
        self._most, self._residual = 0, 0.0

    def see(self, frame: Any) -> dict[str, Any]:
        self._totals = {name: each + int(frame.total(name)) for name, each in self._totals.items()}
        self._most = max(self._most, int(frame.peak("iterations")))
        self._residual = max(self._residual, frame.peak("residual"))
        return {
            "solver": self._totals | {"most_iterations": self._most, "residual": self._residual}
        }


class ImplicitSolver(Solver[SavedWorlds]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._one = one = WorldSolver(self.physics)
        self._assembly, self._workers = one.assembly, WorldWorkers(self.physics, one)
        self._times: list[float] | None = None

    @property
    def bytes_per_saved_step(self) -> int:
        scene = self.model.scene
        is_divided = scene.has_adaptive_steps or scene.integrator == "static"
        return 2 * self.state_bytes * (USUAL_SUBSTEPS if is_divided else 1)

    def constants(self, numbers: Numbers, inputs: Inputs, smoothing: float = 1.0) -> Constants:
        own = {"numbers": self._assembly.numbers_of(inputs, smoothing)}
        return super().constants(numbers, inputs, smoothing) | own

    def arrays(self, inputs: Inputs) -> dict[Any, Any]:
        return {"constants": self._assembly.at.constants(inputs)}

    def advance(self, step_range: StepRange, keep: bool) -> StepResult[SavedWorlds]:
        self.runtime.require_alive()
        shape = len(step_range.alive), self.model.system.force_sensors.sum_count, 6
        states, loads = on_host(step_range.states), np.broadcast_to(step_range.loads, shape)
        parts = zip(step_range.constants, step_range.times, step_range.controls, strict=True)
        ranges = [WorldRange(*each, step_range.weights) for each in parts]
        followers: dict[int, list[int]] = defaultdict(list)
        for each in np.flatnonzero(step_range.alive).tolist():
            followers[step_range.leaders.get(each, each)] += [each] * (each in step_range.leaders)
        tasks = {
            each: (ranges[each], states[each], loads[each], keep or bool(others))
            for each, others in followers.items()
        }
        done, idle = self._workers.map(WorldSolver.advance, tasks), [Effort()] * step_range.steps
        for leader, others in followers.items():
            if others:
                own = [leader, *others]
                given = [ranges[each] for each in own]
                moved = self._follow(done[leader], given, states[own], loads[own])
                done |= zip(others, moved, strict=True)
        worlds = [
            done.get(world) or WorldSteps(state, loads[world], idle)
            for world, state in enumerate(states)
        ]
        if self._times is not None:
            self._times += worlds[0].times
        saved = list(zip(ranges, worlds, strict=True))
        by_name = {
            name: np.array([[getattr(each, name) for each in own.efforts] for own in worlds])
            for name in asdict(Effort())
        }
        by_name["depth"] = by_name["depth"] / DEPTH_UNIT
        return StepResult(
            like(step_range.states, self.last_states(saved)),
            np.stack([each.loads for each in worlds]),
            {name: each.max(axis=1) for name, each in by_name.items()},
            {name: each.sum(axis=1) for name, each in by_name.items()},
            {world: each.failure for world, each in enumerate(worlds) if each.failure},
            saved if keep else None,
        )

    def _follow(
        self, led: WorldSteps, given: list[WorldRange], states: np.ndarray, loads: np.ndarray
    ) -> list[WorldSteps]:
        """Returns the steps of all worlds but the first, linearised about the first's."""
        idle = [Effort()] * len(led.efforts)
        if led.failure:
            starts = zip(states[1:], loads[1:], strict=True)
            return [WorldSteps(*each, idle, failure=led.failure) for each in starts]
        constants = [each.constants["numbers"].blank[self._assembly.constant] for each in given]
        inputs = states, loads, np.array(constants), np.array([each.controls for each in given])
        first = Tangents(*(each[1:] - each[0] for each in inputs))
        last = self._one.jvp(given[0], led.solved, first)
        ends = zip(led.state + last.state, led.loads + last.loads, strict=True)
        return [WorldSteps(*each, idle) for each in ends]

    def last_states(self, saved: SavedWorlds) -> np.ndarray:
        return np.stack([each.state for _, each in saved])

    def empty_sums(self, worlds: int) -> np.ndarray:
        return np.zeros((worlds, len(self._assembly.constant)))

    def vjp(
        self,
        saved: SavedWorlds,
        state_grads: Any,
        load_grads: np.ndarray | None,
        sums: Any,
        alive: Any,
    ) -> tuple[Any, np.ndarray]:
        self.runtime.require_alive()
        found, channels = on_host(state_grads).astype(float), self._assembly.at.now.shape
        control_grads = np.zeros((len(saved), len(saved[0][0].weights) + 1, *channels))
        tasks = {
            world: (
                given,
                done.solved,
                RangeGrads(found[world], sums[world], control_grads[world]),
                None if load_grads is None else load_grads[world],
            )
            for world, (given, done) in enumerate(saved)
            if alive[world]
        }
        for world, grads in self._workers.map(WorldSolver.vjp, tasks).items():
            found[world], sums[world], control_grads[world] = grads
        return like(state_grads, found), control_grads

    def read_sums(self, sums: Any) -> list[Any]:
        return [{"constants": each} for each in sums]

    @contextmanager
    def fixing_steps(self) -> Iterator[None]:
        """Records the steps of the one run in its block, and makes all later runs take those."""
        self._times = []
        try:
            yield
            self.model.fix_steps(self._times)
        finally:
            self._times = None

    def monitors(self) -> list[Monitor]:
        return [_NewtonMonitor()]
