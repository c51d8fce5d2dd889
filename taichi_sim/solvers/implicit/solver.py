"""Implicit steps, and their adjoint by the implicit function theorem."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from taichi_sim.backend.buffers import like, on_host
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.constraints.kernels.potentials import attachment_terms
from taichi_sim.constraints.pins import PIVOT
from taichi_sim.contact.obstacles import allowed_box
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.energies import Energies
from taichi_sim.kernels.faults import DEPTH_UNIT, OUTSIDE
from taichi_sim.kernels.step_inputs import MOVING
from taichi_sim.kernels.terms import SETTINGS
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.solvers.base import Constants, Solver, StepRange, StepResult
from taichi_sim.solvers.implicit.loads import Loads
from taichi_sim.solvers.implicit.newton import MIN_SHIFT, Limits, Newton
from taichi_sim.solvers.implicit.potential import Iterate, PenetrationError, StepPotential
from taichi_sim.solvers.implicit.step import ImplicitStep, StepContext, Substep
from taichi_sim.solvers.linear.factorisation import DirectSolver
from taichi_sim.solvers.linear.matrices import LinearSolver
from taichi_sim.solvers.linear.pcg import ConjugateGradients

ITERATIONS, STATIC_ITERATIONS = 100, 1000
SPLITS, STATIC_SPLITS = 8, 3
"""How often a step may be halved."""
DRIFT, LOOSEST = 1e-6, 1e-8
"""The default tolerance is this speed [m/s] times the step, and at most that length [m]."""


class Solved(NamedTuple):
    substep: Substep
    start: np.ndarray
    """The state that the whole step began in."""
    state: np.ndarray
    """The state that this substep began in."""
    q: np.ndarray


@dataclass(eq=False)
class WorldSteps:
    """One world's part of a step range, and what came of it."""

    constants: Constants
    controls: np.ndarray
    context: StepContext
    state: np.ndarray
    """The state after the latest substep."""
    weights: np.ndarray
    loads: np.ndarray
    efforts: np.ndarray
    """Statistics by step: Newton iterations, splits, and the largest residual [m] and depth [m]."""
    solved: list[Solved] = field(default_factory=list)


class _NewtonMonitor(Monitor):
    def __init__(self) -> None:
        self._found = {"iterations": 0, "splits": 0, "most_iterations": 0, "residual": 0.0}

    def see(self, frame: Any) -> dict[str, Any]:
        found = self._found
        found |= {name: found[name] + int(frame.total(name)) for name in ("iterations", "splits")}
        found["most_iterations"] = max(found["most_iterations"], int(frame.peak("iterations")))
        found["residual"] = max(found["residual"], frame.peak("residual"))
        return {"solver": dict(found)}


class ImplicitSolver(Solver[list[WorldSteps]]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        (own,) = self.physics.of_subsystem.values()
        self._energies: Energies = BODY_KINDS[own.subsystem.spec.type].load("energies")(own)
        self._step_inputs = self._energies.step_inputs
        self._batches = self._energies.batches + attachment_terms(model, self._step_inputs)
        self._is_static = model.scene.integrator == "static"
        self._allowed = allowed_box(model.scene, 3) - self.physics.origin
        self._linear_solver: LinearSolver = (
            ConjugateGradients(self.physics.runtime)
            if self.runtime.grid
            else DirectSolver(self._batches, model.points)
        )
        self._limits, self._pivots = self._find_limits(), self._find_pivots()

    @property
    def bytes_per_saved_step(self) -> int:
        return 2 * self.state_bytes

    def constants(self, numbers: Numbers, inputs: Inputs, smoothing: float = 1.0) -> Constants:
        constants, step_inputs = super().constants(numbers, inputs, smoothing), self._step_inputs
        named, blank = step_inputs.named(inputs), np.zeros(step_inputs.record.size)
        blank[step_inputs.constant] = step_inputs.constants(named)
        stiffness, smoothing = inputs.contact.stiffness, smoothing * inputs.contact.smoothing
        blank[: SETTINGS.size] = SETTINGS.pack(1, float, stiffness=stiffness, smoothing=smoothing)
        controls = self.model.system.controls(numbers, self.model.schedule.step_times[:2])
        first = step_inputs.moment.unpack(step_inputs.moments(named, controls)[0])
        return constants | {
            "inputs": named,
            "blank": blank,
            "masses": np.repeat(
                np.pad(inputs.mass, (0, step_inputs.vertices - step_inputs.points)), 3
            ),
            "contacts": self._energies.contacts(constants, step_inputs.views(blank), first),
        }

    def arrays(self, inputs: Inputs) -> dict[Any, Any]:
        named = self._step_inputs.named(inputs)
        moving = {name: named[name] for name in ("obstacles", "features")}
        return moving | {"constants": self._step_inputs.constants(named)}

    def advance(self, step_range: StepRange, keep: bool) -> StepResult[list[WorldSteps]]:
        self.runtime.require_alive()
        worlds_steps, failures = [], {}
        for world, state in enumerate(on_host(step_range.states)):
            worlds_steps.append(world_steps := self._world_steps(step_range, world, state))
            try:
                with _one_thread():
                    for index in range(step_range.steps * step_range.alive[world]):
                        self._take_step(world_steps, index, keep)
            except DivergenceError as error:
                failures[world], world_steps.state, world_steps.loads[...] = error, state, 0
        iterations, splits, residuals, depths = np.stack([each.efforts for each in worlds_steps]).T
        peaks = {"iterations": iterations, "residual": residuals, "depth": depths / DEPTH_UNIT}
        return StepResult(
            like(step_range.states, self.last_states(worlds_steps)),
            np.stack([each.loads for each in worlds_steps]),
            {name: each.max(axis=0) for name, each in peaks.items()},
            {"iterations": iterations.sum(axis=0), "splits": splits.sum(axis=0)},
            failures,
            worlds_steps if keep else None,
        )

    def last_states(self, saved: list[WorldSteps]) -> np.ndarray:
        return np.stack([each.state for each in saved])

    def empty_sums(self, worlds: int) -> list[dict[str, Any]]:
        shapes = self._step_inputs.gradient_shapes
        return [{name: np.zeros(shape) for name, shape in shapes.items()} for _ in range(worlds)]

    def vjp(
        self,
        saved: list[WorldSteps],
        state_grads: Any,
        load_grads: np.ndarray | None,
        sums: Any,
        alive: Any,
    ) -> tuple[Any, np.ndarray]:
        self.runtime.require_alive()
        grads = on_host(state_grads).astype(float)
        control_grads = np.zeros((len(saved), *saved[0].controls.shape))
        for world in np.flatnonzero(alive):
            world_steps, own, start_grad = saved[world], sums[world], 0.0
            loads = 0 * world_steps.loads if load_grads is None else load_grads[world]
            own["moments"] = np.zeros_like(world_steps.context.moments)
            with _one_thread():
                for each in reversed(world_steps.solved):
                    start_grad += self._vjp(world_steps, each, grads[world], loads, own)
                    if each.substep.start == 0:
                        world_steps.context.fields(grads[world]).x[...] += start_grad
                        start_grad = 0.0
            inputs = world_steps.constants["inputs"]
            found = self._step_inputs.moments_adjoint(
                inputs, world_steps.controls, own.pop("moments")
            )
            control_grads[world] = found.pop("controls")
            own |= {name: own[name] + grad for name, grad in found.items()}
        return like(state_grads, grads), control_grads

    def read_sums(self, sums: Any) -> list[Any]:
        return sums

    def monitors(self) -> list[Monitor]:
        return [_NewtonMonitor()]

    def _world_steps(self, step_range: StepRange, world: int, state: np.ndarray) -> WorldSteps:
        scene = self.model.scene
        constants = step_range.constants[world]
        controls = step_range.controls[world]
        context = StepContext(
            self._step_inputs,
            self.physics.state,
            scene.integrator,
            scene.dimensions,
            step_range.times[world],
            constants["blank"],
            self._step_inputs.moments(constants["inputs"], controls),
            constants["masses"],
        )
        shape = len(step_range.alive), self.model.system.force_sensors.sum_count, 6
        loads = np.broadcast_to(step_range.loads, shape)[world].copy()
        return WorldSteps(
            constants,
            controls,
            context,
            state,
            step_range.weights,
            loads,
            np.zeros((step_range.steps, 4)),
        )

    def _potential(
        self, world_steps: WorldSteps, substep: Substep, start: np.ndarray, state: np.ndarray
    ) -> StepPotential:
        holding = self._energies.holding(world_steps.constants, world_steps.controls[substep.index])
        step = ImplicitStep(world_steps.context, substep, holding, start, state)
        try:
            return StepPotential(step, self._batches, world_steps.constants["contacts"])
        except PenetrationError as error:
            cause = "it starts within a quarter of its thickness of something. Part the two."
            raise self._divergence(step, substep.start, error.vertex, cause) from None

    def _take_step(self, world_steps: WorldSteps, index: int, keep: bool) -> None:
        """Takes one step, and halves it wherever Newton's method fails."""
        waiting = [Substep(index)]
        finest = 0.5 ** (STATIC_SPLITS if self._is_static else SPLITS)
        start, efforts = world_steps.state, world_steps.efforts[index]
        while waiting:
            potential = self._potential(
                world_steps, substep := waiting.pop(), start, world_steps.state
            )
            newton = Newton(potential, self._linear_solver, self._limits)
            step = potential.step
            point = newton.minimise()
            efforts[0] += newton.iterations
            if point:
                self._require_inside(step, point)
                efforts[2:] = np.maximum(efforts[2:], [newton.residual, point.depth])
                if self.model.system.force_sensors.force_names:
                    loads = Loads(
                        step, point, self._pivots, self.model.system.force_sensors.parts
                    ).total()
                    world_steps.loads += (
                        world_steps.weights[index] * (substep.stop - substep.start) * loads
                    )
                world_steps.solved += [Solved(substep, start, world_steps.state, point.q)] * keep
                world_steps.state = step.next_state(point.q).astype(start.dtype)
            elif substep.stop - substep.start > finest:
                waiting += reversed(substep.halves())
                efforts[1] += 1
            else:
                raise self._failure(step, newton)

    def _require_inside(self, step: ImplicitStep, point: Iterate) -> None:
        x, (low, high) = point.q[: 3 * self.model.points].reshape(-1, 3), self._allowed
        for vertex in np.nonzero((x < low) | (x > high))[0][:1]:
            time = np.interp(
                step.substep.stop, [0, 1], step.context.times[step.substep.index :][:2]
            )
            raise self.physics.failure(vertex, OUTSIDE, float(time))

    def _vjp(
        self,
        world_steps: WorldSteps,
        solved: Solved,
        state_grad: np.ndarray,
        load_grads: Any,
        sums: Any,
    ) -> Any:
        """Backpropagates one substep.

        At the solution q, the potential's gradient g is zero, so a change dg moves q by -H⁻¹ dg.
        """
        potential = self._potential(world_steps, *solved[:3])
        step = potential.step
        substep = solved.substep
        point = potential.at(solved.q)
        assert point is not None
        grads = step.next_state_adjoint(state_grad)
        if (
            own := world_steps.weights[substep.index] * (substep.stop - substep.start) * load_grads
        ).any():
            seeds = Loads(step, point, self._pivots, self.model.system.force_sensors.parts).vjp(
                own, grads
            )
            grads += potential.vjp(point, seeds)
        if (right := grads[self._step_inputs.at.X.ravel()]).any():
            hessian = potential.hessian(point, 1.0, MIN_SHIFT * self._is_static, searching=False)
            self._linear_solver.forget()
            pulls = self._linear_solver.solve(hessian, -right, definite=True)
            if (
                pulls is None
                and (pulls := self._linear_solver.solve(hessian, -right, False)) is None
            ):
                pulls = np.full_like(right, np.nan)  # it is about to buckle, and has no derivative
            grads += potential.vjp(point, [pulls[each.dofs] for each in point.batches])
        return step.vjp(grads, point.gradient, state_grad, sums)

    def _failure(self, step: ImplicitStep, newton: Newton) -> DivergenceError:
        sizes = np.nan_to_num(np.abs(newton.correction[: 3 * self.model.points]))
        if newton.is_blocked:
            fix = "A pin or a collider may be pressing it through something."
        elif self._is_static:
            fix = "It may have no equilibrium: hold it by a pin, or raise `solver.iterations`."
        else:
            fix = "Raise `solver.iterations` or `solver.tolerance`, or lower `contact.stiffness`."
        cause = (
            f"Newton's method did not converge, even in a step of {step.dt:.3g} s. Its residual is "
            f"{newton.residual:.3g} m, and the tolerance {self._limits.tolerance:.3g} m. {fix}"
        )
        return self._divergence(step, step.substep.stop, int(sizes.argmax()) // 3, cause)

    def _divergence(
        self, step: ImplicitStep, part: float, vertex: int, cause: str
    ) -> DivergenceError:
        ends = step.context.times[step.substep.index : step.substep.index + 2]
        return DivergenceError(
            self.model.body_of(vertex).name, float(np.interp(part, [0, 1], ends)), cause
        )

    def _find_limits(self) -> Limits:
        model = self.model
        given = self.model.scene.solver or SolverSettings()
        extent = np.ptp(model.system.start.positions, axis=0).max()
        tolerance = given.tolerance or min(DRIFT * model.schedule.dt, LOOSEST)
        return Limits(
            max(tolerance, 8 * float(np.finfo(self._step_inputs.dtype).eps * extent)),
            given.iterations or (STATIC_ITERATIONS if self._is_static else ITERATIONS),
            min(body.spacing for body in model.bodies),
        )

    def _find_pivots(self) -> np.ndarray:
        """Returns the indices of the force sensors' pivots in the step inputs."""
        now, system = self._step_inputs.at.moments.now, self.model.system
        keys = [each.key for each in system.obstacles]
        pieces = [keys.index(key) for key in system.force_sensors.keys if key[0] == "colliders"]
        pins = now.controls[self._energies.pin_channels + PIVOT, :3]
        return np.vstack([pins, MOVING.field(now.obstacles, "pivot")[pieces]])


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """Limits BLAS to one thread. More would change a result's bits, and spin on Taichi's cores."""
    return _libraries().limit(limits=1, user_api="blas")
