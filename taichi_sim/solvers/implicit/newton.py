"""Newton's method on the potential of a step, along a path that never crosses a barrier."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from taichi_sim.solvers.implicit.step import MIN_SHIFT, ImplicitStep
from taichi_sim.solvers.linear.matrices import BlockMatrix, LinearSolver

KEEP, KEEP_IN_A_GUESS = 0.2, 0.5
"""The fraction of its clearance that a pair keeps in one move."""
FURTHEST = 4
"""The largest relative move of nodes in one iteration with contact, in vertex spacings."""
HALVINGS = 30
NEARLY = 0.005
"""The residual, in vertex spacings, below which the true Hessian replaces its convex model."""
FIRST_SHIFT = 100.0
"""The shift of the Hessian [1/s²] with which a static solve begins."""
LOOSEST, TIGHTEST = 0.05, 1e-6
"""The relative residuals of a linear solve far from the minimum, and at it."""
NUDGE = 0.1
"""The first move away from a saddle, in vertex spacings."""


@dataclass(frozen=True)
class Limits:
    tolerance: float
    """The residual at which Newton's method has converged [m]."""
    iterations: int
    spacing: float
    """The smallest of the bodies' vertex spacings [m]."""


class Newton:
    """One Newton solve. Afterwards, `correction` is the last full Newton step of each DOF [m]."""

    def __init__(self, step: ImplicitStep, solver: LinearSolver, limits: Limits) -> None:
        self.step, self._solver, self._limits = step, solver, limits
        self.iterations = 0
        self.correction = step.guess - step.first
        self.lag = self.correction * ~step.free
        """How far the prescribed DOFs have yet to go [m]."""
        self.has_left_a_saddle = False
        self._shift = 0.0 if step.is_dynamic or step.substep.relaxation else FIRST_SHIFT
        self._least_shift = 0.0 if step.is_dynamic else MIN_SHIFT
        self._taken = -1.0
        self._is_concave = False

    @property
    def residual(self) -> float:
        return float(np.abs(self.correction).max())

    def minimise(self) -> bool:
        """Solves and finishes the step, or returns False. A static step ends at a stable state."""
        step = self.step
        guessed = self.correction * step.is_dynamic
        if step.contacts.is_possible and step.is_dynamic:
            guessed = np.where(
                step.free, step.contacts.stopped(step.q, guessed, KEEP_IN_A_GUESS), guessed
            )
        goes_on = self._move(guessed, KEEP_IN_A_GUESS)
        while goes_on and self.iterations < self._limits.iterations:
            self.iterations += 1
            self.lag = (step.guess - step.q) * ~step.free
            if not self._find_correction():
                return False
            if self.lag.any():
                goes_on = self._move(self.correction, KEEP)
            elif self.residual > self._limits.tolerance:
                goes_on = self._search_line(self.correction, step.energy + step.rounding)
            elif self._shift > MIN_SHIFT:
                self._shift = MIN_SHIFT
            elif step.is_dynamic or not self._leave_saddle():
                q = step.q + self._max_step(self.correction, KEEP) * self.correction
                if is_clear := step.contacts.update(q):
                    step.finish(q)
                return is_clear
        return False

    def _hessian(self, curvature: bool) -> BlockMatrix:
        taken, self._taken = self._taken, 0.0
        return self.step.hessian(curvature, max(self._shift, self._least_shift), taken)

    def _find_correction(self) -> bool:
        """Sets `correction`, in which free DOFs follow the `lag` of prescribed ones, or fails."""
        is_near = self.iterations > 1 and self.residual < NEARLY * self._limits.spacing
        hessian, right = self._hessian(is_near), -self.step.gradient
        if self.lag.any():
            right -= hessian @ self.lag
        convex = partial(self._hessian, False) if is_near else lambda: hessian
        found = self._solver.descend(hessian, convex, right, self._forcing)
        if found:
            self._is_concave = found.downhill is not None
            self.correction = self.lag + found.step + (found.downhill if self._is_concave else 0)
        return found is not None

    def _forcing(self, size: float) -> float:
        """Returns the relative residual that a linear solve needs, for a solution's size [m]."""
        if size <= self._limits.tolerance:
            return TIGHTEST / max(size / self._limits.tolerance, TIGHTEST)
        return min(LOOSEST, (size / self._limits.spacing) ** 0.5)

    def _leave_saddle(self) -> bool:
        """Moves downhill from an unstable equilibrium. Returns False at a stable one.

        CG meets any negative curvature on its way to solve for random forces.
        """
        step = self.step
        forces = (
            np.random.default_rng(0).normal(size=step.q.shape)
            * step.scheduled.world.masses[:, None]
        )
        convex, here = partial(self._hessian, False), step.q
        found = self._solver.descend(self._hessian(True), convex, forces, lambda _: TIGHTEST)
        if not found or found.downhill is None:
            return False
        change = found.downhill * (NUDGE * self._limits.spacing / np.abs(found.downhill).max())
        self._is_concave = True
        if not self._search_line(change, step.energy - step.rounding):
            step.move_to(here)
            return False
        self.has_left_a_saddle, self._shift = True, FIRST_SHIFT
        return True

    def _max_step(self, change: np.ndarray, keep: float) -> float:
        step = self.step
        if not step.contacts.is_possible:
            return 1.0
        part = 1.0
        if len(moves := change[: step.at.model.system.soft_points]):
            furthest = FURTHEST * self._limits.spacing
            part = furthest / max(float(np.abs(moves - moves.mean(axis=0)).max()), furthest)
        return part * step.contacts.max_step(step.q, part * change, keep)

    def _move(self, change: np.ndarray, keep: float) -> bool:
        """Moves along `change` as far as CCD allows, even if the energy rises."""
        step, part = self.step, self._max_step(change, keep)
        q = step.q + part * change
        if part == 1 and change[~step.free].any():
            q[~step.free] = step.guess[~step.free]
        self._taken = self._taken if self._taken < 0 else part
        return step.move_to(q)

    def _search_line(self, change: np.ndarray, ceiling: float) -> bool:
        """Moves along `change` until the energy is at most `ceiling` [J]."""
        step, part = self.step, self._max_step(change, KEEP)
        here = step.q
        for _ in range(HALVINGS):
            if step.move_to(here + part * change) and step.energy <= ceiling:
                self._taken = part
                if self._shift:
                    self._shift = max(self._shift * (0.25 if part == 1 else 2), MIN_SHIFT)
                if part == 1 and self._is_concave:
                    self._go_further(change, step.rounding)
                return True
            part /= 2
        return False

    def _go_further(self, change: np.ndarray, least_gain: float) -> None:
        """Doubles a move while the energy falls. Where that is concave, a model sets no length."""
        step = self.step
        for _ in range(HALVINGS):
            here, ceiling, part = step.q, step.energy - least_gain, self._max_step(change, KEEP)
            if not (step.move_to(here + part * change) and step.energy < ceiling):
                step.move_to(here)
                return
            self._taken = 1.0
            if part < 1 or np.abs(change := 2 * change).max() > FURTHEST * self._limits.spacing:
                return
