"""One world's implicit steps, and their derivatives by the implicit function theorem.

What goes in and comes out is plain data, so that another process can do the work.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from taichi_sim.contact.kernels.surfaces import Pairs
from taichi_sim.contact.obstacles import allowed_box
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.faults import OUTSIDE
from taichi_sim.solvers.base import Constants
from taichi_sim.solvers.implicit.assembly import StepAssembly
from taichi_sim.solvers.implicit.step import ImplicitStep, ScheduledStep, Substep
from taichi_sim.solvers.implicit.stepping import Effort, Stepper
from taichi_sim.solvers.linear.factorisation import FactorisingSolver
from taichi_sim.solvers.linear.matrices import LinearSolver
from taichi_sim.solvers.linear.pcg import ConjugateGradients
from taichi_sim.solvers.physics import Physics


class WorldRange(NamedTuple):
    """One world's part of a `StepRange`."""

    constants: Constants
    times: np.ndarray
    controls: np.ndarray
    weights: np.ndarray


class Solved(NamedTuple):
    """What the adjoint needs of a substep."""

    substep: Substep
    state: np.ndarray
    """The state that it began in."""
    q: np.ndarray
    pairs: Pairs


@dataclass(eq=False)
class WorldSteps:
    """What came of one world's steps."""

    state: np.ndarray
    loads: np.ndarray
    efforts: list[Effort]
    """What each scheduled step has cost."""
    times: list[float] = field(default_factory=list)
    """When each substep ended [s]."""
    solved: list[list[Solved]] = field(default_factory=list)
    """The substeps of each scheduled step, if they were kept."""
    failure: DivergenceError | None = None


class RangeGrads(NamedTuple):
    state: np.ndarray
    constants: np.ndarray
    controls: np.ndarray


class Tangents(NamedTuple):
    """How some worlds differ from the one that they follow. The first axis is the follower."""

    state: np.ndarray
    loads: np.ndarray
    constants: np.ndarray
    controls: np.ndarray


class WorldSolver:
    def __init__(self, physics: Physics) -> None:
        self._physics, self._model = physics, physics.model
        self.assembly = StepAssembly(physics)
        self._allowed = allowed_box(self._model.scene, 3) - physics.origin
        self._linear: LinearSolver = FactorisingSolver(self._model.system.is_stiffly_constrained)
        if physics.runtime.grid and not self.assembly.has_sums:
            self._linear = ConjugateGradients()
        self._stepper = Stepper(self._model, self._linear, physics.runtime.dtype)

    def advance(
        self, given: WorldRange, state: np.ndarray, loads: np.ndarray, keep: bool
    ) -> WorldSteps:
        """Takes the steps from `state`, and adds to `loads`. A failure leaves both as they are."""
        done = WorldSteps(state, loads, [Effort() for _ in given.weights])
        try:
            with _one_thread():
                for index in range(len(given.weights)):
                    self._take_step(given, index, done, keep)
        except DivergenceError as error:
            return WorldSteps(state, loads, done.efforts, done.times, failure=error)
        return done

    def vjp(
        self,
        given: WorldRange,
        solved: list[list[Solved]],
        later: RangeGrads,
        load_grads: np.ndarray | None,
    ) -> RangeGrads:
        """Takes the last state's gradient back to the first, and adds to the other gradients."""
        assembly, at = self.assembly, self.assembly.at
        state_grads, constants, controls = (each.astype(float) for each in later)
        for index, substeps in reversed(list(enumerate(solved))):
            scheduled = self._scheduled(given, index)
            self._linear.forget()  # As on the way forward, so that checkpoints change no bit.
            for substep, state, q, pairs in reversed(substeps):
                grads = np.zeros(at.size, at.runtime.dtype)
                grads[assembly.state.new] = state_grads
                if load_grads is not None:
                    share = given.weights[index] * self._share_of_loads(substep)
                    grads[at.loads] = share * load_grads
                with _one_thread():
                    ImplicitStep(scheduled, substep, state).vjp(q, pairs, grads, self._linear)
                state_grads = grads[assembly.state.old]
                constants += grads[assembly.constant]
                controls[index : index + 2] += grads[[at.during, at.after],]
        return RangeGrads(state_grads, constants, controls)

    def jvp(self, given: WorldRange, solved: list[list[Solved]], first: Tangents) -> Tangents:
        """Takes the tangents from the first state to the last, and adds to those of the loads."""
        assembly, at, state, loads = self.assembly, self.assembly.at, first.state, first.loads
        for index, substeps in enumerate(solved):
            scheduled = self._scheduled(given, index)
            self._linear.forget()
            for substep, before, q, pairs in substeps:
                rates = np.zeros((len(state), at.size), at.runtime.dtype)
                rates[:, assembly.state.old], rates[:, assembly.constant] = state, first.constants
                rates[:, [at.during, at.after]] = first.controls[:, index : index + 2]
                with _one_thread():
                    ImplicitStep(scheduled, substep, before).jvp(q, pairs, rates, self._linear)
                state = rates[:, assembly.state.new]
                share = given.weights[index] * self._share_of_loads(substep)
                loads = loads + share * rates[:, at.loads]
        return first._replace(state=state, loads=loads)

    def _scheduled(self, given: WorldRange, index: int) -> ScheduledStep:
        times, controls = (each[index : index + 2] for each in (given.times, given.controls))
        lasting = self.assembly.lasting(given.constants, controls[0])
        return ScheduledStep(self.assembly, given.constants["numbers"], lasting, times, controls)

    def _take_step(self, given: WorldRange, index: int, done: WorldSteps, keep: bool) -> None:
        scheduled, solved = self._scheduled(given, index), []
        for step, state in self._stepper.substeps(scheduled, done.state, done.efforts[index]):
            x, (low, high) = step.q[: self._model.points], self._allowed
            for point in np.nonzero((x < low) | (x > high))[0][:1]:
                raise self._physics.failure(point, OUTSIDE, step.time)
            share = given.weights[index] * self._share_of_loads(step.substep)
            done.state = state
            done.loads = done.loads + share * step.numbers[self.assembly.at.loads]
            done.times.append(round(step.time, 12))
            if keep:
                solved.append(Solved(step.substep, step.state, step.q, step.contacts.pairs))
        done.solved.append(solved)

    def _share_of_loads(self, substep: Substep) -> float:
        """Returns a substep's share in the loads of its scheduled step. A static step's loads are
        those of the equilibrium at its end."""
        if self._model.scene.integrator == "static":
            return float(substep.stop == 1 and not (substep.relaxation or substep.is_repeated))
        return substep.stop - substep.start


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """Limits BLAS to one thread. More would change a result's bits, and spin on Taichi's cores."""
    return _libraries().limit(limits=1, user_api="blas")
