"""One implicit step: its potential as a function of the nodes' DOFs q, and its derivatives."""

from typing import NamedTuple

import numpy as np

from taichi_sim.contact.kernels.active_set import ActiveSet
from taichi_sim.contact.kernels.surfaces import Pairs
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.step_inputs import SETTINGS
from taichi_sim.kernels.sums import LaggedForce
from taichi_sim.kernels.terms import TermBatch
from taichi_sim.solvers.implicit.assembly import Lasting, StepAssembly, WorldNumbers
from taichi_sim.solvers.linear.matrices import BlockMatrix, LinearSolver, SparsityPattern

STEEPEST_GROWTH = 2.2
"""The largest ratio of a step to the last for BDF2, which is unstable beyond 1 + √2. Backward Euler
takes a step that grows more."""
MIN_SHIFT = 1e-7
"""The least shift of a static Hessian [1/s²]. Times the masses, it stands in for inertia."""
TAIL = 1.5
"""The sum 1 + 1/3 + 1/9 + … of what steps of BDF2 of one length carry on of an impulse."""


class Substep(NamedTuple):
    """A part of a scheduled step, between two fractions of it."""

    start: float = 0.0
    stop: float = 1.0
    relaxation: float = 0.0
    """See `SETTINGS`."""
    is_impact: bool = False
    """Whether it is taken by backward Euler, since BDF2 would turn an impact into a rebound."""
    is_repeated: bool = False
    """Whether another static step with the same loads follows it."""


class ScheduledStep(NamedTuple):
    """What the substeps of one scheduled step share."""

    assembly: StepAssembly
    world: WorldNumbers
    lasting: Lasting
    times: np.ndarray
    """Its start and its end [s]."""
    controls: np.ndarray
    """Its control channels and those of the next step, (2, channels, 4)."""

    @property
    def length(self) -> float:
        return float(self.times[1] - self.times[0])


class ImplicitStep:
    """Its potential is least where x = x̃ + h v. x̃ and ṽ are extrapolated from the last step."""

    def __init__(self, scheduled: ScheduledStep, substep: Substep, state: np.ndarray) -> None:
        self.scheduled, self.substep, self.state = scheduled, substep, state
        self.assembly = assembly = scheduled.assembly
        self.at, self.free = assembly.at, scheduled.lasting.free
        at, integrator = self.at, self.at.model.scene.integrator
        self.is_dynamic = integrator != "static"
        self.dt = scheduled.length * (substep.stop - substep.start if self.is_dynamic else 1)
        self.numbers = numbers = scheduled.world.blank.copy()
        numbers[assembly.state.old] = state
        last_dt = float(numbers[assembly.last_dt.old])
        is_smooth = not (substep.is_impact or numbers[assembly.was_impact.old])
        self.is_second_order = (
            is_smooth and integrator == "implicit" and self.dt < STEEPEST_GROWTH * last_dt
        )
        growth = self.dt / last_dt if self.is_second_order else 0.0
        self._h = self.dt * (1 + growth) / (1 + 2 * growth)
        self._carry = growth**2 / (1 + 2 * growth)
        self._set(
            start=substep.start,
            stop=substep.stop,
            relaxation=substep.relaxation,
            whole=scheduled.length,
            dt=self.dt,
            h=self._h,
            carry=self._carry,
            last_rate=last_dt and 1 / last_dt,
            dynamic=self.is_dynamic,
            is_first_load=self._is_first_load,
            loading=(loading := substep.stop if self._is_first_load else 1.0),
            weighing=loading if at.model.system.is_self_supporting else 1.0,
        )
        numbers[at.during], numbers[at.after] = during, after = scheduled.controls
        numbers[at.now] = during + substep.stop * (after - during)
        for batch in scheduled.lasting.batches.before:
            batch.apply(numbers)
        self.first = self.q = numbers[at.old].astype(float)
        self.guess = np.where(self.free, numbers[at.guess], numbers[at.target]).astype(float)
        """A first guess of q. It is exact for the prescribed DOFs."""
        self.first_energy: float | None = None
        """The potential at the first q [J]. In a static step it is what the bodies have stored."""
        self.contacts = ActiveSet(assembly.surfaces, assembly.proximity, numbers)
        self._contact_pattern: SparsityPattern | None = None
        self._sums = {each: LaggedForce(each, numbers) for each in scheduled.lasting.batches.sums}

    @property
    def _is_first_load(self) -> bool:
        model = self.at.model
        is_first = self.scheduled.times[0] <= model.schedule.step_times[0]
        return bool(is_first and not (self.is_dynamic or model.scene.initial))

    @property
    def time(self) -> float:
        """The time at its end [s]."""
        return float(self.scheduled.times[0] + self.substep.stop * self.scheduled.length)

    @property
    def energy(self) -> float:
        """The potential at `q` [J]."""
        return float(self.numbers[self.at.energy[0]])

    @property
    def rounding(self) -> float:
        """An estimate of the energy's rounding error [J]."""
        return float(4 * np.finfo(self.numbers.dtype).eps * self.numbers[self.at.energy[1]])

    @property
    def gradient(self) -> np.ndarray:
        """The potential's gradient at `q` [N], (nodes, 3)."""
        return self.numbers[self.at.gradient].astype(float)

    def move_to(self, q: np.ndarray) -> bool:
        """Evaluates the potential at q. It fails beyond a barrier, where only rounding leads, and
        where an element is inside out."""
        if is_clear := self.contacts.update(q):
            self._evaluate(q, reporting=False)
            self.first_energy = self.energy if self.first_energy is None else self.first_energy
        return is_clear and bool(np.isfinite(self.energy))

    def mishap(self) -> DivergenceError | None:
        found = (each.mishap(self.first, self.q, self.time) for each in self.assembly.parts)
        return next(filter(None, found), None)

    def hessian(
        self, curvature: bool, shift: float, taken: float | None, regularisation: float = 0.0
    ) -> BlockMatrix:
        """Returns the Hessian at `q`, plus `shift` [1/s²] times the masses. With `taken` it is the
        one to search with. See `SETTINGS` for those."""
        self._set(curvature=curvature, searching=taken is not None, taken=taken or 0.0)
        self._set(regularisation=regularisation)
        patterns, contacts = [self.scheduled.lasting.pattern], self.contacts.batches
        if contacts:
            if not self._contact_pattern or self._contact_pattern.batches != contacts:
                self._contact_pattern = SparsityPattern(self.at.runtime, len(self.q), contacts)
            patterns.append(self._contact_pattern)
        masses, h = self.scheduled.world.masses, self.numbers[SETTINGS.offsets["h"]]
        inertia = masses * (self.is_dynamic / h**2 + self.substep.relaxation + shift)
        numbers, updates, forces = self.numbers, [], [each.force for each in self._sums]
        true_forces = numbers[forces]
        for spring, lagged in self._sums.items():
            slopes = spring.slopes(self.at, numbers)
            updates.append(slopes * numbers[spring.stiffness] ** 0.5)
            if taken is not None:
                numbers[spring.force] = lagged.at(numbers, self.q, slopes, taken)
        given = self.assembly.resident.sent(numbers)
        matrix = BlockMatrix(patterns, given, shift * masses, inertia, self.free, updates)
        numbers[forces] = true_forces
        self._set(searching=False, regularisation=0.0)
        return matrix

    def finish(self, q: np.ndarray) -> None:
        """Takes q as the solution, and works out the next state and the loads."""
        self._evaluate(q, reporting=True)
        self.numbers[self.assembly.last_dt.new] = self.dt
        self._average_loads(self.numbers, self._conclude(self.numbers))

    def _conclude(self, numbers: np.ndarray) -> np.ndarray:
        """Writes the next state and the loads at the step's end. Returns which loads have ended,
        (loads, 1): they are zero at the end of a scheduled step, but BDF2 still carries them on."""
        for batch in self.scheduled.lasting.batches.after:
            batch.apply(numbers)
        now, last = numbers[self.at.loads], numbers[self.assembly.impulses.old]
        return (last.any(axis=1) & ~now.any(axis=1))[:, None] & (self.substep.stop == 1)

    def _average_loads(self, numbers: np.ndarray, ended: np.ndarray) -> None:
        """Turns the loads at the step's end into their means over it, and likewise their rates.

        BDF2 carries a share of the last step's change of momentum on. The loads must do the same,
        or they would not add up to the impulse of an impact. A load that has `ended` gives an
        estimate of what remains at once, so that it is zero from then on.
        """
        loads, impulses = self.at.loads, self.assembly.impulses
        total = self._h * numbers[loads] + self._carry * numbers[impulses.old]
        numbers[impulses.new], numbers[loads] = total * ~ended, total * TAIL**ended / self.dt

    def _average_loads_vjp(self, grads: np.ndarray, ended: np.ndarray) -> None:
        loads, impulses = self.at.loads, self.assembly.impulses
        total = grads[impulses.new] * ~ended + grads[loads] * TAIL**ended / self.dt
        grads[loads], grads[impulses.old] = self._h * total, self._carry * total

    def vjp(self, q: np.ndarray, pairs: Pairs, grads: np.ndarray, solver: LinearSolver) -> None:
        """Takes the `grads` of the next state and the loads back to all else in the step inputs.

        At the solution q the potential's gradient g is zero, so a change dg moves q by -H⁻¹ dg.
        """
        at, numbers, batches = self.at, self.numbers, self.scheduled.lasting.batches
        self._return_to(q, pairs)
        self._average_loads_vjp(grads, self._conclude(numbers.copy()))
        for rule in reversed(batches.after):
            rule.vjp(numbers, grads)
        self._terms_vjp(grads)
        if (right := grads[at.X] * self.free).any():
            pulls = solver.solve(self._true_hessian(), -right.astype(float))
            # At the point of buckling there is no derivative.
            grads[at.gradient] = np.nan if pulls is None else pulls
            self._terms_vjp(grads)
        grads[at.target] += grads[at.X] * ~self.free
        for rule in reversed(batches.before):
            rule.vjp(numbers, grads)
        grads[at.during] += (1 - self.substep.stop) * grads[at.now]
        grads[at.after] += self.substep.stop * grads[at.now]

    def jvp(self, q: np.ndarray, pairs: Pairs, rates: np.ndarray, solver: LinearSolver) -> None:
        """Takes the `rates` of the state, the constants and the controls on to the next state and
        the loads. It is the transpose of `vjp`, for each row of `rates`."""
        at, numbers, batches = self.at, self.numbers, self.scheduled.lasting.batches
        self._return_to(q, pairs)
        rights, ended = np.zeros((len(rates), *q.shape)), self._conclude(numbers.copy())
        for own, right in zip(rates, rights, strict=True):
            own[at.now] = own[at.during] + self.substep.stop * (own[at.after] - own[at.during])
            for rule in batches.before:
                rule.jvp(numbers, own)
            own[at.X] = own[at.target] * ~self.free
            self._terms_jvp(held := own.copy())
            right[...] = -held[at.gradient] * self.free
        moves = solver.solve_all(self._true_hessian(), rights) if rights.any() else rights
        for own, move in zip(rates, moves, strict=True):
            own[at.X] += np.nan if move is None else move
            self._terms_jvp(own)
            for rule in batches.after:
                rule.jvp(numbers, own)
            self._average_loads(own, ended)

    def _return_to(self, q: np.ndarray, pairs: Pairs) -> None:
        self.contacts.add([pairs])
        self._evaluate(q, reporting=True)
        self._set(curvature=True, searching=False)

    def _true_hessian(self) -> BlockMatrix:
        return self.hessian(True, 0.0 if self.is_dynamic else MIN_SHIFT, None)

    def _terms_jvp(self, rates: np.ndarray) -> None:
        for spring in self._sums:
            spring.jvp(self.numbers, rates)
        for term in self._terms:
            term.jvp(self.numbers, rates)

    @property
    def _terms(self) -> list[TermBatch]:
        return [*self.scheduled.lasting.batches.terms, *self.contacts.batches]

    def _evaluate(self, q: np.ndarray, reporting: bool) -> None:
        numbers, at, self.q = self.numbers, self.at, q
        numbers[at.X], numbers[at.gradient], numbers[at.energy] = q, 0, 0
        for spring in self._sums:
            numbers[at.energy] += spring.evaluate(numbers)
        given = numbers if reporting else self.assembly.resident.sent(numbers)
        for batch in self._terms:
            batch.apply(given, reporting)
        if not reporting:
            self.assembly.resident.fetch(numbers)

    def _terms_vjp(self, grads: np.ndarray) -> None:
        """Takes back the gradients of what the terms write, and then clears those."""
        seeded = [each for each in self._terms if grads[each.written].any()]
        for batch in seeded:
            batch.vjp(self.numbers, grads)
        for batch in seeded:
            grads[batch.written] = 0
        for spring in self._sums:
            spring.vjp(self.numbers, grads)

    def _set(self, **settings: float) -> None:
        for name, value in settings.items():
            self.numbers[SETTINGS.offsets[name]] = value
