"""Implicit steps, and their adjoint by the implicit function theorem."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from taichi_sim.engine.implicit.conjugate import ConjugateGradients
from taichi_sim.engine.implicit.contacts import Contacts
from taichi_sim.engine.implicit.direct import DirectSolver
from taichi_sim.engine.implicit.elements import Elements
from taichi_sim.engine.implicit.ledger import MOVING, Ledger
from taichi_sim.engine.implicit.loads import Loads
from taichi_sim.engine.implicit.matrices import LinearSolver
from taichi_sim.engine.implicit.newton import LEAST_SHIFT, Limits, Newton
from taichi_sim.engine.implicit.potential import Crushed, Point, StepPotential
from taichi_sim.engine.implicit.step import Course, Span, Step
from taichi_sim.engine.implicit.terms import SETTINGS
from taichi_sim.engine.springs.layout import DEPTH_UNIT, OUTSIDE
from taichi_sim.engine.stepper import Adjoint, Saved, Setup, Stepper
from taichi_sim.errors import DivergenceError
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.model.springs.grippers import PIVOT
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Solver

ITERATIONS, STATIC_ITERATIONS = 100, 1000
SPLITS, STATIC_SPLITS = 8, 3
"""How often a step may be halved."""
DRIFT, LOOSEST = 1e-6, 1e-8
"""The default tolerance is this speed [m/s] times the step, and at most that length [m]."""


@dataclass(frozen=True)
class ImplicitSetup(Setup):
    course: Course
    contacts: Contacts
    efforts: np.ndarray
    """For each step so far: Newton's iterations, its splits, and its largest residual [m]."""


class Solved(NamedTuple):
    span: Span
    start: np.ndarray
    """The state that the whole step began in."""
    state: np.ndarray
    """The one that this part of it began in."""
    pose: np.ndarray


@dataclass(frozen=True, eq=False)
class Solutions(Saved):
    solved: list[Solved]
    last: np.ndarray


class ImplicitStepper(Stepper[Solutions]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert self.physics.springs is not None
        self._springs, self._is_static = self.physics.springs, model.scene.integrator == "static"
        inputs = model.inputs_at(model.parameters.numbers, model.schedule.step_times[:2])
        self._ledger = Ledger(self.physics, inputs)
        self._elements = Elements(model, self._springs.system, self._ledger)
        self._solver: LinearSolver = (
            ConjugateGradients(self.physics.runtime)
            if self.runtime.gpu_threads
            else DirectSolver(self._elements.batches, model.points)
        )
        self._limits, self._pivots = self._find_limits(), self._find_pivots()

    @property
    def bytes_per_saved_step(self) -> int:
        return 2 * self.state_bytes

    def set_up(
        self, numbers: Numbers, inputs: Inputs, times: np.ndarray, smoothing: float
    ) -> ImplicitSetup:
        setup, ledger, scene = (
            super().set_up(numbers, inputs, times, smoothing),
            self._ledger,
            self.model.scene,
        )
        blank = np.zeros(ledger.record.size)
        blank[ledger.constant], moments = ledger.contents(inputs)
        blank[: SETTINGS.size] = SETTINGS.pack(
            1, float, stiffness=self.model.contact_stiffness, smoothing=smoothing
        )
        masses = np.repeat(np.pad(inputs.mass, (0, ledger.vertices - ledger.points)), 3)
        course = Course(
            ledger,
            self.physics.state,
            scene.integrator,
            scene.dimensions,
            times,
            blank,
            np.ascontiguousarray(moments),
            masses,
        )
        first = ledger.moment.unpack(course.moments[0])
        contacts = Contacts(self._springs, ledger, setup.constants[-1], ledger.views(blank), first)
        return ImplicitSetup(
            **vars(setup), course=course, contacts=contacts, efforts=np.zeros((len(times) - 1, 3))
        )

    def advance(
        self, state: np.ndarray, setup: Any, steps: range, keep: bool
    ) -> tuple[np.ndarray, Solutions | None]:
        self._prepare(state, setup, steps.start)
        solved = []
        with _one_thread():
            for index in steps:
                setup.loads[index], setup.efforts[index], start = 0, 0, state
                for step, point in self._parts(setup, Span(index), start, state):
                    self._note(setup, step, point)
                    solved += [Solved(step.span, start, step.state, point.pose)] * keep
                    state = step.next_state(point.pose)
        return state, Solutions(steps, setup, solved, state) if keep else None

    def last_state(self, saved: Solutions) -> np.ndarray:
        return saved.last

    def pull_back(self, saved: Solutions, adjoint: Adjoint) -> None:
        self.runtime.require_alive()
        state_bar, start_bar = adjoint.state.astype(float), 0.0
        with _one_thread():
            for each in reversed(saved.solved):
                start_bar += self._pull_back(saved.setup, each, state_bar, adjoint)
                if each.span.start == 0:
                    self.physics.state.field(state_bar, "x")[: self.model.points] += start_bar
                    start_bar = 0.0
        adjoint.state[...] = state_bar

    def empty_sums(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {
            "constants": np.zeros(self._ledger.record.size)[self._ledger.constant],
            "moments": np.zeros((len(inputs.controls), self._ledger.moment.size)),
        }

    def input_bars(self, inputs: Inputs, adjoint: Adjoint) -> dict[str, np.ndarray]:
        found = {name: np.zeros(np.shape(each)) for name, each in vars(inputs).items()}
        x_bar, v_bar = (self.physics.field(adjoint.state.astype(float), name) for name in "xv")
        found |= {"positions": x_bar, "velocity": v_bar * (not self._is_static)}
        return found | self._ledger.input_bars(inputs, **adjoint.sums)

    def _potential(
        self, setup: Any, span: Span, start: np.ndarray, state: np.ndarray
    ) -> StepPotential:
        held = setup.constants_at(span.index)["held"].read_all()
        controls = self._ledger.moment.field(setup.course.moments[span.index, None], "controls")[0]
        step = Step(setup.course, span, self._elements.holding(held, controls), start, state)
        try:
            return StepPotential(step, self._elements.batches, setup.contacts)
        except Crushed as error:
            cause = (
                "it starts within a quarter of its thickness of something. Part them, or thin it."
            )
            raise self._divergence(setup, span.index, span.start, error.vertex, cause) from None

    def _parts(
        self, setup: ImplicitSetup, span: Span, start: np.ndarray, state: np.ndarray
    ) -> Iterator[tuple[Step, Point]]:
        """The step with its solution, or if it has none, those of its halves."""
        waiting, finest = [span], 0.5 ** (STATIC_SPLITS if self._is_static else SPLITS)
        efforts = setup.efforts[span.index]
        while waiting:
            potential = self._potential(setup, span := waiting.pop(), start, state)
            newton = Newton(potential, self._solver, self._limits)
            point = newton.minimise()
            efforts[0] += newton.iterations
            if point:
                efforts[2] = max(efforts[2], newton.residual)
                yield potential.step, point
                state = potential.step.next_state(point.pose) if waiting else state
            elif span.stop - span.start > finest:
                waiting += reversed(span.halves())
                efforts[1] += 1
            else:
                raise self._failure(setup, potential.step, newton)

    def _note(self, setup: ImplicitSetup, step: Step, point: Point) -> None:
        span, limits = step.span, self._springs.structure
        if len(self._pivots):
            loads = Loads(step, point, self._pivots).total()
            setup.loads[span.index] += (span.stop - span.start) * loads
        setup.peaks["depth"] = max(setup.peaks["depth"], int(point.depth / DEPTH_UNIT))
        x = point.pose[: 3 * self.model.points].reshape(-1, 3)
        for vertex in np.nonzero((x < limits["thin_low"]) | (x > limits["thin_high"]))[0][:1]:
            raise self._divergence(
                setup, span.index, span.stop, vertex, self._springs.cause(OUTSIDE)
            )

    def _pull_back(
        self, setup: Any, solved: Solved, state_bar: np.ndarray, adjoint: Adjoint
    ) -> Any:
        """The gradient g is zero at the solution, so a change dg there moves it by -H⁻¹ dg."""
        potential = self._potential(setup, *solved[:3])
        step, span, point = potential.step, solved.span, potential.at(solved.pose)
        assert point is not None
        bars = step.next_state_adjoint(state_bar)
        if adjoint.loads is not None and adjoint.loads[span.index].any():
            load_bars = (span.stop - span.start) * adjoint.loads[span.index]
            seeds = Loads(step, point, self._pivots).pull_back(load_bars, bars)
            bars += potential.pull_back(point, seeds)
        if (right := bars[self._ledger.at.X.ravel()]).any():
            hessian = potential.hessian(point, 1.0, LEAST_SHIFT * self._is_static, searching=False)
            self._solver.forget()
            pulls = self._solver.solve(hessian, -right, definite=True)
            if pulls is None and (pulls := self._solver.solve(hessian, -right, False)) is None:
                cause = "its step has no derivative: it is about to buckle. Try another `dt`."
                raise self._divergence(setup, span.index, span.stop, 0, cause)
            bars += potential.pull_back(point, [pulls[each.freedoms] for each in point.batches])
        return step.pull_back(bars, point.gradient, state_bar, adjoint.sums)

    def _failure(self, setup: Setup, step: Step, newton: Newton) -> DivergenceError:
        vertex = (
            int(np.argmax(np.nan_to_num(np.abs(newton.correction[: 3 * self.model.points])))) // 3
        )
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
        return self._divergence(setup, step.span.index, step.span.stop, vertex, cause)

    def _divergence(
        self, setup: Setup, index: int, part: float, vertex: int, cause: str
    ) -> DivergenceError:
        time = float(np.interp(part, [0, 1], setup.times[index : index + 2]))
        return DivergenceError(self.model.body_of(vertex).name, time, cause)

    def _find_limits(self) -> Limits:
        model, given = self.model, self.model.scene.solver or Solver()
        extent = np.ptp(model.system.start.positions, axis=0).max()
        tolerance = given.tolerance or min(DRIFT * model.schedule.dt, LOOSEST)
        return Limits(
            max(tolerance, 8 * float(np.finfo(self._ledger.dtype).eps * extent)),
            given.iterations or (STATIC_ITERATIONS if self._is_static else ITERATIONS),
            min(body.spacing for body in model.bodies),
        )

    def _find_pivots(self) -> np.ndarray:
        """The places in the ledger of those of the gauges."""
        now, system = self._ledger.at.moments.now, self.model.system
        keys = [each.key for each in system.obstacles]
        pieces = [keys.index(key) for key in system.gauges.keys if key[0] == "colliders"]
        pins = now.controls[self._elements.pin_channels + PIVOT, :3]
        return np.vstack([pins, MOVING.field(now.obstacles, "pivot")[pieces]])


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """LAPACK's threads would change the bits of a result, and spin on Taichi's cores."""
    return _libraries().limit(limits=1, user_api="blas")
