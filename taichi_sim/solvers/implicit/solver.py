"""Implicit steps, and their adjoint by the implicit function theorem."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from taichi_sim.backend.buffers import like, on_host
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.contact.kernels.surfaces import Pairs
from taichi_sim.contact.obstacles import allowed_box
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.faults import DEPTH_UNIT, OUTSIDE
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers
from taichi_sim.solvers.base import Constants, Solver, StepRange, StepResult
from taichi_sim.solvers.implicit.assembly import StepAssembly
from taichi_sim.solvers.implicit.step import ImplicitStep, ScheduledStep, Substep
from taichi_sim.solvers.implicit.stepping import Effort, Stepper
from taichi_sim.solvers.linear.factorisation import FactorisingSolver
from taichi_sim.solvers.linear.matrices import LinearSolver
from taichi_sim.solvers.linear.pcg import ConjugateGradients

USUAL_SUBSTEPS = 8
"""About how many substeps a scheduled step has, where their error or the load divides it."""


class Solved(NamedTuple):
    """What the adjoint needs of a substep."""

    index: int  # type: ignore[assignment]
    scheduled: ScheduledStep
    substep: Substep
    state: np.ndarray
    """The state that it began in."""
    q: np.ndarray
    pairs: Pairs


@dataclass(eq=False)
class WorldSteps:
    """One world's part of a step range, and what came of it."""

    state: np.ndarray
    """The state after the latest substep."""
    weights: np.ndarray
    loads: np.ndarray
    efforts: list[Effort]
    solved: list[Solved] = field(default_factory=list)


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


class ImplicitSolver(Solver[list[WorldSteps]]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._assembly = StepAssembly(self.physics)
        self._allowed = allowed_box(model.scene, 3) - self.physics.origin
        self._linear: LinearSolver = (
            ConjugateGradients() if self.runtime.grid else FactorisingSolver()
        )
        self._stepper = Stepper(model, self._linear, self.physics.runtime.dtype)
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

    def advance(self, step_range: StepRange, keep: bool) -> StepResult[list[WorldSteps]]:
        self.runtime.require_alive()
        worlds, failures = [], {}
        shape = len(step_range.alive), self.model.system.force_sensors.sum_count, 6
        loads = np.broadcast_to(step_range.loads, shape)
        for world, state in enumerate(on_host(step_range.states)):
            efforts = [Effort() for _ in range(step_range.steps)]
            worlds.append(
                own := WorldSteps(state, step_range.weights, loads[world].copy(), efforts)
            )
            try:
                with _one_thread():
                    for index in range(step_range.steps * step_range.alive[world]):
                        self._take_step(step_range, world, index, own, keep)
            except DivergenceError as error:
                failures[world], own.state, own.loads = error, state, loads[world]
        by_name = {
            name: np.array([[getattr(each, name) for each in own.efforts] for own in worlds])
            for name in asdict(Effort())
        }
        by_name["depth"] = by_name["depth"] / DEPTH_UNIT
        return StepResult(
            like(step_range.states, self.last_states(worlds)),
            np.stack([each.loads for each in worlds]),
            {name: each.max(axis=1) for name, each in by_name.items()},
            {name: each.sum(axis=1) for name, each in by_name.items()},
            failures,
            worlds if keep else None,
        )

    def last_states(self, saved: list[WorldSteps]) -> np.ndarray:
        return np.stack([each.state for each in saved])

    def empty_sums(self, worlds: int) -> np.ndarray:
        return np.zeros((worlds, len(self._assembly.constant)))

    def vjp(
        self,
        saved: list[WorldSteps],
        state_grads: Any,
        load_grads: np.ndarray | None,
        sums: Any,
        alive: Any,
    ) -> tuple[Any, np.ndarray]:
        self.runtime.require_alive()
        assembly, at, found = self._assembly, self._assembly.at, on_host(state_grads).astype(float)
        control_grads = np.zeros((len(saved), len(saved[0].weights) + 1, *at.now.shape))
        for world in np.flatnonzero(alive):
            for index, scheduled, substep, state, q, pairs in reversed(saved[world].solved):
                if substep.stop == 1:  # As on the way forward, so that checkpoints change no bit.
                    self._linear.forget()
                grads = np.zeros(at.size, at.runtime.dtype)
                grads[assembly.state.new] = found[world]
                if load_grads is not None:
                    share = saved[world].weights[index] * self._share_of_loads(substep)
                    grads[at.loads] = share * load_grads[world]
                with _one_thread():
                    ImplicitStep(scheduled, substep, state).vjp(q, pairs, grads, self._linear)
                found[world] = grads[assembly.state.old]
                sums[world] += grads[assembly.constant]
                control_grads[world, index : index + 2] += grads[[at.during, at.after],]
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

    def _take_step(
        self, step_range: StepRange, world: int, index: int, own: WorldSteps, keep: bool
    ) -> None:
        assembly, constants = self._assembly, step_range.constants[world]
        times, controls = (
            each[world, index : index + 2] for each in (step_range.times, step_range.controls)
        )
        lasting = assembly.lasting(constants, controls[0])
        scheduled = ScheduledStep(assembly, constants["numbers"], lasting, times, controls)
        for step, state in self._stepper.substeps(scheduled, own.state, own.efforts[index]):
            own.state = state
            x, (low, high) = step.q[: self.model.points], self._allowed
            for point in np.nonzero((x < low) | (x > high))[0][:1]:
                raise self.physics.failure(point, OUTSIDE, step.time)
            share = own.weights[index] * self._share_of_loads(step.substep)
            own.loads += share * step.numbers[assembly.at.loads]
            if self._times is not None:
                self._times.append(round(step.time, 12))
            if keep:
                solution = step.q, step.contacts.pairs
                own.solved.append(Solved(index, scheduled, step.substep, step.state, *solution))

    def _share_of_loads(self, substep: Substep) -> float:
        """Returns a substep's share in the loads of its scheduled step. A static step's loads are
        those of the equilibrium at its end."""
        if self.model.scene.integrator == "static":
            return float(substep.stop == 1 and not substep.relaxation)
        return substep.stop - substep.start


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """Limits BLAS to one thread. More would change a result's bits, and spin on Taichi's cores."""
    return _libraries().limit(limits=1, user_api="blas")
