"""How a scheduled step is divided into substeps.

Every substep is the scheduled step over a power of two. So a small change of a parameter mostly
changes no step, and a gradient is that of the steps that were taken.
"""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from taichi_sim.kernels.step_inputs import StateIndices
from taichi_sim.model.model import Model
from taichi_sim.model.steps import power_of_two
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.solvers.implicit.accuracy import ErrorEstimate
from taichi_sim.solvers.implicit.failures import no_convergence, starts_too_close
from taichi_sim.solvers.implicit.newton import Limits, Newton
from taichi_sim.solvers.implicit.step import MIN_SHIFT, ImplicitStep, ScheduledStep, Substep
from taichi_sim.solvers.linear.matrices import LinearSolver

ITERATIONS, STATIC_ITERATIONS = 100, 1000
"""The second is for a static step of anything but solids, which can halve their loads instead."""
DRIFT, LOOSEST = 1e-6, 1e-8
"""The default tolerance is this speed [m/s] times the step, and at most that length [m]."""
SPLITS, STATIC_SPLITS = 8, 3
"""How often a step may be halved because Newton's method fails."""
HELD_SPLITS = 5
"""How often self-supporting bodies halve their step of load, before they creep as well."""
FINEST = 2.0**-16
"""The shortest substep that accuracy may ask for, as a fraction of the scheduled step."""
FIRST_STEP = 5e-4
"""A run's first step [s]. It has no past to estimate its error from, nor a load for friction."""
EASY = 0.2
"""Below this share of the allowed error, the next substep is twice as long."""
LEEWAY = 4
"""How many times the allowed error a step may have that a job has fixed."""
MAX_LOAD_STEPS = 5000
FOLLOWING = 0.01
"""Follower loads have settled once a static step moves this fraction of the finest accuracy."""
WEIGHT = 10.0
"""A typical load per mass [m/s²], which gives a static step's `relaxation` its scale."""
CALM = 0.01
"""The fraction of that typical load below which the drag on a creeping body is dropped."""


@dataclass
class Effort:
    """What one scheduled step has cost."""

    iterations: int = 0
    splits: int = 0
    """The attempts that were thrown away."""
    substeps: int = 0
    residual: float = 0.0
    depth: float = 0.0


class Stepper:
    def __init__(self, model: Model, solver: LinearSolver, dtype: np.dtype) -> None:
        self._model, self._solver, self._errors = model, solver, ErrorEstimate(model)
        self._is_static = model.scene.integrator == "static"
        given = model.scene.solver or SolverSettings()
        extent = max(
            np.ptp(model.system.start.positions, axis=0).max(), *(b.spacing for b in model.bodies)
        )
        tolerance = given.tolerance or min(DRIFT * model.schedule.dt, LOOSEST)
        system, rounding = model.system, 8 * float(np.finfo(dtype).eps * extent)
        self._can_halve = system.has_continuum and len(system.soft_subsystems) == 1
        is_long = self._is_static and not self._can_halve
        self._limits = Limits(
            max(tolerance, rounding),
            max(given.tolerance or 0.0, rounding),
            given.iterations or (STATIC_ITERATIONS if is_long else ITERATIONS),
            min(body.spacing for body in model.bodies),
            system.is_stiffly_constrained,
            system.is_self_supporting,
        )

    def substeps(
        self, scheduled: ScheduledStep, state: np.ndarray, effort: Effort
    ) -> Iterator[tuple[ImplicitStep, np.ndarray]]:
        """Yields each solved substep, and the state after it."""
        self._scheduled, self._state, self._effort = scheduled, state, effort
        # What is cached would differ after a checkpoint, and with it the last bits.
        self._solver.forget()
        scheduled.assembly.proximity.forget()
        scene = self._model.scene
        if self._is_static:
            solved = self._in_steps_of_load()
        elif scene.has_adaptive_steps and not (scene.solver and scene.solver.times):
            solved = self._by_their_error()
        else:
            solved = self._as_planned(scene.solver.times or () if scene.solver else ())
        for newton in solved:
            step, effort.substeps = newton.step, effort.substeps + 1
            effort.residual = max(effort.residual, newton.residual)
            effort.depth = max(effort.depth, step.contacts.depth)
            self._state = step.numbers[scheduled.assembly.state.new]
            yield step, self._state

    def _recalled(self, number: StateIndices) -> float:
        return self._state[self._scheduled.assembly.state.old == number.old].item()

    def _attempt(self, substep: Substep) -> tuple[Newton, bool]:
        step = ImplicitStep(self._scheduled, substep, self._state)
        if not step.contacts.update(step.first):
            raise starts_too_close(step)
        newton = Newton(step, self._solver, self._limits)
        is_solved = newton.minimise()
        self._effort.iterations += newton.iterations
        if is_solved and step.is_dynamic and self._errors.has_impact(step):
            if step.is_second_order:
                self._effort.splits += 1
                return self._attempt(substep._replace(is_impact=True))
            step.numbers[step.assembly.was_impact.new] = 1
        return newton, is_solved

    def _as_planned(self, times: Sequence[float]) -> Iterator[Newton]:
        """Ends substeps at any `times`. It halves one where Newton's method fails, or where the
        error is far more than it was planned to be."""
        scheduled = self._scheduled
        inside = times[slice(*(bisect(times, each) for each in scheduled.times))]
        parts = (
            np.round((np.array(inside) - scheduled.times[0]) / scheduled.length / FINEST) * FINEST
        )
        waiting = [Substep(*ends) for ends in pairwise(np.unique([0, *parts, 1]).tolist())][::-1]
        while waiting:
            newton, is_solved = self._attempt(substep := waiting.pop())
            length = substep.stop - substep.start
            if not is_solved and length <= 0.5**SPLITS:
                raise no_convergence(newton, self._limits)
            is_checked = is_solved and self._model.scene.has_adaptive_steps
            is_rough = (
                is_checked and self._errors.of_motion(newton.step) > LEEWAY and length > FINEST
            )
            if is_solved and not is_rough:
                yield newton
            else:
                middle = substep.start + length / 2
                waiting += [Substep(middle, substep.stop), Substep(substep.start, middle)]
                self._effort.splits += 1

    def _by_their_error(self) -> Iterator[Newton]:
        scheduled, assembly = self._scheduled, self._scheduled.assembly
        wanted = self._recalled(assembly.next_dt) or FIRST_STEP
        part, start = float(np.clip(power_of_two(wanted / scheduled.length), FINEST, 1)), 0.0
        while start < 1:
            # A substep begins at a multiple of its length, so that the last one ends with the step.
            length = min(part, math.gcd(int(start / FINEST), int(1 / FINEST)) * FINEST)
            newton, is_solved = self._attempt(Substep(start, start + length))
            if not is_solved and length <= 0.5**SPLITS:
                raise no_convergence(newton, self._limits)
            error = self._errors.of_motion(newton.step) if is_solved else 2.0
            if error > 1 and length > FINEST:
                part = max(length / 2 ** min(math.ceil(math.log2(error) / 2), 4), FINEST)
                self._effort.splits += 1
                continue
            start += length
            part = min(2 * part, 1.0) if error < EASY and length == part else part
            newton.step.numbers[assembly.next_dt.new] = part * scheduled.length
            yield newton

    def _in_steps_of_load(self) -> Iterator[Newton]:
        """Friction depends on the path. So where contact changes, the loads rise in parts, and the
        bodies creep towards their rest as through a viscous fluid, which then thins to nothing."""
        assembly, start, part, relaxation = self._scheduled.assembly, 0.0, 1.0, 0.0
        # Friction has no load in a first step, so a body that only friction holds would slide off.
        may_rest = self._model.system.obstacles or len(self._model.bodies) > 1
        is_held = self._limits.is_self_supporting
        if may_rest and not is_held and not self._recalled(assembly.last_dt):
            part, relaxation = 2.0**-8, power_of_two(WEIGHT / self._errors.accuracy())
        failures, mishap, calm = 0, None, CALM
        for _ in range(MAX_LOAD_STEPS):
            newton, is_solved = self._attempt(Substep(start, min(start + part, 1), relaxation))
            step, failures = newton.step, failures + (not is_solved)
            mishap = newton.mishap or mishap
            if failures > (SPLITS if self._can_halve else STATIC_SPLITS):
                break
            moved = max(float(np.abs(step.q - step.first).max()), 1e-30)
            error = self._errors.of_friction(step) if is_solved else 2.0
            if error > 1 and not (is_solved and newton.has_left_a_saddle):
                part = max((step.substep.stop - start or part) / 2, FINEST)
                if start and not relaxation:  # It was not at rest, but creeping towards a snap.
                    calm /= 16
                if not is_held or (part < 0.5**HELD_SPLITS and not newton.mishap):
                    relaxation = 4 * relaxation or power_of_two(2 * WEIGHT / moved)
                self._effort.splits += 1
                continue
            if any(each.has_follower_loads for each in assembly.parts):
                is_repeated = moved > max(
                    FOLLOWING * self._errors.accuracy(), self._limits.tolerance
                )
                step.substep = step.substep._replace(is_repeated=is_repeated)
            yield newton
            start = step.substep.stop
            if start == 1 and not (relaxation or step.substep.is_repeated):
                return
            if error < 0.5:
                is_at_rest = relaxation * moved < calm * WEIGHT or relaxation < MIN_SHIFT
                part, relaxation = 2 * part, 0.0 if is_at_rest else relaxation / 4
        raise mishap or no_convergence(newton, self._limits)
