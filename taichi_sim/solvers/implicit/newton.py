"""Newton's method on the potential of a step, along a path that never crosses a barrier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from taichi_sim.contact.kernels.sticking import PRESLIDING
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.step_inputs import SETTINGS
from taichi_sim.solvers.implicit.step import MIN_SHIFT, ImplicitStep
from taichi_sim.solvers.linear.matrices import BlockMatrix, Descent, LinearSolver

KEEP, KEEP_IN_A_GUESS = 0.2, 0.5
"""The fraction of its clearance that a pair keeps in one move."""
FURTHEST = 4
"""The largest relative move of nodes in one iteration with contact, in vertex spacings."""
HALVINGS = 30
NEARLY = 0.005
"""The residual, in vertex spacings, below which the true Hessian replaces its convex model."""
RESOLVED = 0.02
"""The residual, in presliding lengths, at which it is settled which contacts stick."""
FIRST_SHIFT = 100.0
"""The shift of the Hessian [1/s²] with which a static solve begins."""
LOOSEST, TIGHTEST = 0.05, 1e-6
"""The relative residuals of a linear solve far from the minimum, and at it."""
STALE, LOOSEST_IN_RUBBER = 0.05, 1e-3
"""A solid's factor is renewed after a move of this many spacings, and its solves are this exact.
Its stiff volume dominates the residual, and would hide the error in its soft modes."""
SLOWEST_COLLAPSE = 1e-3
"""The shift [1/s²] with which a saddle is sought. With less, a free body's rigid modes hide it."""
NUDGE = 0.1
"""The first move away from a saddle, in vertex spacings."""
SETTLED = 1e3
"""A residual counts as none if its work over a spacing is under this many rounding errors."""
FIRST_RESTORATION, RESTORATIONS, STIFFER = 4, 3, 100.0
"""From which iteration on, and how often in a line search, a move's stretch is taken back; and how
many times stiffer than the move the modes are that do it."""
LEAPS = 5
"""How many full steps may pass before the energy must have fallen."""
LEAST_REGULARISATION, MOST_REGULARISATION, REGULARISING = 0.02, 20.0, 4.0
"""The range of `regularisation` in `SETTINGS`, and the factor by which it rises and falls."""


@dataclass(frozen=True)
class Limits:
    tolerance: float
    """The residual at which Newton's method has converged [m]."""
    least_tolerance: float
    """How far contact may lower the `tolerance` [m]."""
    iterations: int
    spacing: float
    """The smallest of the bodies' vertex spacings [m]."""
    is_continuum: bool = False
    is_self_supporting: bool = False
    """See `System.is_stiffly_constrained` and `System.is_self_supporting`."""


class _Foothold(NamedTuple):
    """The last iterate that lowered the energy."""

    q: np.ndarray
    ceiling: float
    correction: np.ndarray
    iteration: int


class Newton:
    """One Newton solve. Afterwards, `correction` is the last full Newton step of each DOF [m].

    Finite elements search with their true Hessian, which is regularised where it is not definite.
    """

    def __init__(self, step: ImplicitStep, solver: LinearSolver, limits: Limits) -> None:
        self.step, self._solver, self._limits = step, solver, limits
        self.iterations = 0
        self.correction = step.guess - step.first
        self.lag = self.correction * ~step.free
        """How far the prescribed DOFs have yet to go [m]."""
        self.has_left_a_saddle = False
        self.mishap: DivergenceError | None = None
        is_held = step.is_dynamic or step.substep.relaxation or limits.is_self_supporting
        self._shift = 0.0 if is_held else FIRST_SHIFT
        self._regularisation = 0.0
        self._foothold: _Foothold | None = None
        self._leaps_from = 0 if limits.is_continuum else limits.iterations + 1
        """The first iteration that may leap."""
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
        if goes_on and self._is_settled:
            self.correction = 0 * step.q
            step.finish(step.q)
            return True
        while goes_on and self.iterations < self._limits.iterations:
            if not self._foothold and (mishap := step.mishap()):
                self.mishap = mishap
                return False
            self.iterations += 1
            self.lag = (step.guess - step.q) * ~step.free
            if not self._find_correction():
                return False
            if self.lag.any():
                goes_on = self._move(self.correction, KEEP)
            elif self.residual > self._tolerance:
                goes_on = self._descend()
            elif self._shift > MIN_SHIFT:
                self._shift = MIN_SHIFT
            elif step.is_dynamic or not self._leave_saddle():
                q = step.q + self._max_step(self.correction, KEEP) * self.correction
                if is_clear := step.contacts.update(q):
                    step.finish(q)
                return is_clear
        return False

    @property
    def _tolerance(self) -> float:
        """A contact that sticks is stiff, so a small correction may hide that it is about to slip.
        Resolving that may take up to half of the iterations."""
        step, limits = self.step, self._limits
        if not step.contacts.batches or 2 * self.iterations > limits.iterations:
            return limits.tolerance
        presliding = PRESLIDING * float(step.numbers[SETTINGS.offsets["smoothing"]])
        return min(limits.tolerance, max(RESOLVED * presliding, limits.least_tolerance))

    @property
    def _is_settled(self) -> bool:
        """Whether a static step's loads are those of the last, which spares a factorisation."""
        step = self.step
        if step.is_dynamic or not self._limits.is_continuum or self.lag.any():
            return False
        is_same = step.numbers[step.assembly.last_dt.old] and np.array_equal(
            *step.scheduled.controls
        )
        work = np.abs(step.gradient * step.free).sum() * self._limits.spacing
        return bool(is_same and work <= SETTLED * step.rounding)

    def _hessian(self, curvature: bool) -> BlockMatrix:
        taken, self._taken = self._taken, 0.0
        shift = max(self._shift, self._least_shift)
        return self.step.hessian(curvature, shift, taken, self._regularisation * (not curvature))

    def _solve(self, curvature: bool, forces: np.ndarray, tolerance: Callable) -> Descent | None:
        """Solves with the true Hessian or with its convex model, as the prescribed DOFs move."""
        is_needed = self._regularisation > LEAST_REGULARISATION
        self._regularisation = self._regularisation / REGULARISING if is_needed else 0.0
        while True:
            hessian = self._hessian(curvature)
            right = forces - hessian @ self.lag if self.lag.any() else forces
            convex = partial(self._hessian, False) if curvature else lambda own=hessian: own
            found = self._solver.descend(hessian, convex, right, tolerance)
            is_definite = found and (curvature or found.downhill is None)
            may_rise = self._limits.is_continuum and self._regularisation < MOST_REGULARISATION
            if is_definite or not may_rise:
                return found
            self._solver.forget()
            self._regularisation = max(REGULARISING * self._regularisation, LEAST_REGULARISATION)

    def _find_correction(self) -> bool:
        """Sets `correction`, in which free DOFs follow the `lag` of prescribed ones, or fails."""
        is_near = self.iterations > 1 and self.residual < NEARLY * self._limits.spacing
        if self._limits.is_continuum and self.residual > STALE * self._limits.spacing:
            self._solver.forget()
        found = self._solve(is_near, -self.step.gradient, self._forcing)
        if found:
            self._is_concave = found.downhill is not None
            self.correction = self.lag + found.step + (found.downhill if self._is_concave else 0)
        return found is not None

    def _forcing(self, size: float) -> float:
        """Returns the relative residual that a linear solve needs, for a solution's size [m]."""
        if size <= self._limits.tolerance:
            return TIGHTEST / max(size / self._limits.tolerance, TIGHTEST)
        return min(
            LOOSEST_IN_RUBBER if self._limits.is_continuum else LOOSEST,
            (size / self._limits.spacing) ** 0.5,
        )

    def _leave_saddle(self) -> bool:
        """Moves downhill from an unstable equilibrium. Returns False at a stable one.

        CG meets any negative curvature on its way to solve for random forces.
        """
        step = self.step
        forces = (
            np.random.default_rng(0).normal(size=step.q.shape)
            * step.scheduled.world.masses[:, None]
        )
        tolerance = LOOSEST_IN_RUBBER / 10 if self._limits.is_continuum else TIGHTEST
        self._shift = self._shift and SLOWEST_COLLAPSE
        here, found = step.q, self._solve(True, forces, lambda _: tolerance)
        if not found or found.downhill is None:
            return False
        change = found.downhill * (NUDGE * self._limits.spacing / np.abs(found.downhill).max())
        self._is_concave = True
        if not self._search_line(change, step.energy - step.rounding):
            step.move_to(here)
            return False
        self.has_left_a_saddle, self._foothold = True, None
        self._shift = 0.0 if self._limits.is_self_supporting else FIRST_SHIFT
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
        """Moves along `change` as far as CCD and the elements allow, even if the energy rises."""
        step, part, here = self.step, self._max_step(change, keep), self.step.q
        for _ in range(HALVINGS if self._limits.is_continuum else 1):
            q = here + part * change
            if part == 1 and change[~step.free].any():
                q[~step.free] = step.guess[~step.free]
            if step.move_to(q):
                self._taken = self._taken if self._taken < 0 else part
                return True
            part /= 2
        return False

    def _descend(self) -> bool:
        """Moves along the `correction`, to lower the energy now or within a few iterations.

        A step that turns an element also changes its volume, in the second order. Rubber resists
        that so much that a line search would cut every step short, though the next would mend it.
        So this leaps, and goes back if that fails (the watchdog of Chamberlain et al. 1982).
        """
        step = self.step
        if self.iterations < self._leaps_from or self._is_concave:
            self._foothold = None
            return self._search_line(self.correction, step.energy + step.rounding)
        here = _Foothold(step.q, step.energy + step.rounding, self.correction, self.iterations)
        foothold, self._foothold = self._foothold or here, None
        has_moved = self._move(self.correction, KEEP)
        if has_moved and step.energy <= foothold.ceiling:
            self._adapt_shift(self._taken)
            return True
        if has_moved and self.iterations < foothold.iteration + LEAPS:
            self._foothold = foothold
            return True
        self._leaps_from = self.iterations + LEAPS
        goes_on = step.move_to(foothold.q) and self._search_line(
            foothold.correction, foothold.ceiling
        )
        self._taken = -1.0
        return goes_on

    def _adapt_shift(self, part: float) -> None:
        if self._shift:
            self._shift = max(self._shift * (0.25 if part == 1 else 2), MIN_SHIFT)

    def _search_line(self, change: np.ndarray, ceiling: float) -> bool:
        """Moves along `change` until the energy is at most `ceiling` [J]."""
        step, part = self.step, self._max_step(change, KEEP)
        here, fall = step.q, -float(np.vdot(step.gradient, change))
        may_restore = self.iterations >= FIRST_RESTORATION and not self._limits.is_continuum
        has_restored = False
        for attempt in range(HALVINGS):
            is_clear = step.move_to(here + part * change)
            if is_clear and step.energy > ceiling and may_restore and attempt < RESTORATIONS:
                has_restored = True
                if self._restore(change, fall) and step.energy <= ceiling:
                    self._adapt_shift(part)
                    return True
            elif is_clear and step.energy <= ceiling:
                self._taken = -1.0 if has_restored else part
                self._adapt_shift(part)
                if part == 1 and self._is_concave:
                    self._go_further(change, step.rounding)
                return True
            part /= 2
        return False

    def _restore(self, change: np.ndarray, fall: float) -> bool:
        """Takes back the stretch that a `change` has made, which promised a `fall` in energy [J].

        A move that turns stiff rope or cloth also stretches it, in the second order, so a line
        search alone would creep. This is a Newton step whose shift lets only stiffer modes move.
        """
        step = self.step
        softness = abs(fall) / float(step.scheduled.world.masses @ np.sum(change**2, axis=1))
        hessian = step.hessian(False, STIFFER * softness, -1.0)
        self._solver.forget()
        found = self._solver.descend(
            hessian, lambda: hessian, -step.gradient, lambda _: LOOSEST_IN_RUBBER
        )
        self._solver.forget()
        self._taken = 1.0
        return found is not None and self._move(found.step, KEEP)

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
