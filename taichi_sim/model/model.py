"""A scene made ready to simulate."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.rest import layout_of
from taichi_sim.bodies.subsystem import Fault, Finding
from taichi_sim.contact.auto_values import AutoContact
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.actions import ActionSpace
from taichi_sim.model.fields import at_points
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.integrators import choose_integrator
from taichi_sim.model.parameters import Parameters, shapes_something
from taichi_sim.model.policies import Policies
from taichi_sim.model.precision import why_not_f32
from taichi_sim.model.signal_checks import check_signals
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import LEEWAY
from taichi_sim.model.system import System
from taichi_sim.model.timing import Timing
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.consistency import needing_implicit_steps
from taichi_sim.scene.document import Source
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key, format_key, matches, parse_pattern
from taichi_sim.scene.numbers import Numbers, quantities, read_tables
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.sensors.suite import SensorSuite


class Model:
    """A scene's bodies, parameters, probes and time steps. Building it finds the scene's faults.

    With `cover_ranges`, the step is stable over the parameters' whole ranges. Each world may draw
    its own `uncertain` parameters, and the user's program sets the `controlled` signals.
    """

    def __init__(
        self,
        scene: Scene,
        parameters: Mapping[str, Parameter] | None = None,
        source: Source | None = None,
        cover_ranges: bool = False,
        *,
        uncertain: Mapping[str, Parameter] | None = None,
        controlled: Sequence[Key] = (),
    ) -> None:
        self.dimensions = scene.dimensions
        self.is_differenced = False
        """Whether Jacobians will be taken of it. Set that before its first solver is made."""
        tables = read_tables(scene)
        varied = partial(
            _holds_parameter, [*(parameters or {}).values(), *(uncertain or {}).values()]
        )

        def assemble(own: Scene) -> None:
            self.scene, self.system = own, System(own, Signals(own, tables, controlled), varied)
            self.bodies, self.probes = self.system.bodies, self.system.probes
            given = at_points(own, quantities(own, tables), self.probes.bodies)
            self.parameters = Parameters(
                given, self.probes.bodies, parameters or {}, source or Source(), uncertain or {}
            )

        self.is_integrator_automatic = scene.integrator == "auto"
        self.integrator_because = "the scene asks for it"
        if not self.is_integrator_automatic:
            assemble(scene)
        elif name := needing_implicit_steps(scene):
            assemble(_with_integrator(scene, "implicit"))
            self.integrator_because = f"'{name}' takes no explicit steps"
        else:
            assemble(_with_integrator(scene, "explicit"))
            chosen, self.integrator_because = choose_integrator(
                self.system, self.parameters, cover_ranges
            )
            if chosen != "explicit":
                assemble(_with_integrator(scene, chosen))
        self.points = self.system.points
        self._shapes = list(filter(shapes_something, self.parameters.all_keys))
        numbers = self.parameters.numbers
        self.action_space = ActionSpace(self.system, numbers)
        self.sensors = SensorSuite(self.system, numbers)
        self.policies = Policies(self.system, self.sensors, self.action_space, numbers)
        try:
            findings = self.system.findings(numbers)
        except DivergenceError as error:
            raise scene.source.error(("bodies", error.body), error.cause.rstrip(".")) from None
        self._contact = AutoContact(self.system)
        self.contact = self._contact.at(numbers)
        """The contact values at the parameters' initial values."""
        self.timing = Timing(self.system, self.parameters, self._contact)
        self.schedule, self.warnings = self.timing.schedule(cover_ranges)
        if scene.dt == "auto":
            self._contact.limit_to(self.schedule.dt, numbers)
        findings += check_signals(self.system, self.parameters, self.schedule)
        self._faults = [each for each in findings if isinstance(each, Fault)]
        self.warn([each for each in findings if not isinstance(each, Fault)])

    @cached_property
    def why_not_f32(self) -> str | None:
        if self.is_differenced and not self.scene.is_implicit:
            return "its Jacobian is a difference between runs"
        return why_not_f32(self.system, self.parameters, self.schedule, self.contact.smoothing)

    @property
    def steps_are_for_gradients(self) -> bool:
        given = self.scene.solver and self.scene.solver.for_gradients
        return bool(self.parameters.keys) if given is None else bool(given)

    def require_valid(self) -> None:
        """Raises if a run would give a wrong result. Such a scene can still show a stored run."""
        for subsystem in self.system.subsystems:
            subsystem.require_resolved()
        for fault in self._faults:
            raise self.scene.source.error(*fault)

    def warn(self, findings: list[Finding], source: Source | None = None) -> None:
        self.warnings += [str((source or self.scene.source).error(*each)) for each in findings]

    def f32_warnings(self) -> list[str]:
        findings = self.system.too_fine_for_f32(self.parameters.numbers, self.schedule.dt)
        advice = "which f32 cannot resolve: leave the precision at `auto`, which takes f64"
        return [str(self.scene.source.error(each[0], f"{each[1]}, {advice}")) for each in findings]

    def fix_steps(self, times: Sequence[float]) -> None:
        """Makes all later runs take the implicit steps that end at `times` [s]."""
        given = self.scene.solver or SolverSettings()
        solver = given.model_copy(update={"times": tuple(times)})
        self.scene = self.scene.model_copy(update={"solver": solver})

    def body_of(self, point: int) -> Body:
        return next(body for body in self.bodies if point < body.points.stop)

    def inputs(self, numbers: Numbers | None = None, stiffening: float = 1.0) -> Inputs:
        """Returns the solver's inputs, by default at the initial values. It checks nothing."""
        numbers = numbers or self.parameters.numbers
        return self.system.inputs(numbers, self._contact.at(numbers).stiffened(stiffening))

    def require_runnable(self, numbers: Numbers, refinement: int = 1) -> None:
        """Raises if a shape is invalid, or if the step divided by `refinement` is unstable."""
        if self._shapes:
            self._require_loadable(numbers)
        for each in self.system.subsystems:
            for fault in each.faults_at(numbers, self.parameters.all_keys):
                raise DivergenceError(
                    str(fault.key[1]), 0.0, f"{format_key(fault.key)} {fault.cause}."
                )
        steps = self.timing.stable_steps(numbers)
        if self.schedule.dt > refinement * LEEWAY * min(steps):
            cause = (
                f"with these parameters the stable step is {min(steps):.3g} s, but dt is "
                f"{self.schedule.dt:.3g} s. Set a smaller `dt`, or `bounds` and `dt: auto`."
            )
            raise DivergenceError(self.bodies[np.argmin(steps)].name, 0.0, cause)

    def resolved(
        self, values: Mapping[str, Any], sharpening: float = 1.0, smoothing: float = 1.0
    ) -> Scene:
        """Returns the scene with `values` and each `auto` filled in, which repeats this run."""
        return self.scene_with(self.parameters.apply(values, sharpening), smoothing)

    def scene_with(self, numbers: Numbers, smoothing: float = 1.0) -> Scene:
        """Returns the resolved scene with `numbers`. `smoothing` scales `contact.smoothing`."""
        changes = {key: self.as_written(key, numbers[key]) for key in self.parameters.keys}
        changes |= self._layouts() | self._new_layouts(numbers)
        contact = self._contact.at(numbers)
        changes["dt",] = self.schedule.dt
        if self.scene.has_adaptive_steps:
            given = (self.scene.solver or SolverSettings()).model_dump(exclude_none=True)
            changes["solver",] = {
                "accuracy": "auto",
                "for_gradients": self.steps_are_for_gradients,
            } | given
        changes["precision",] = "f64" if self.why_not_f32 else "auto"
        changes["contact", "smoothing"] = smoothing * contact.smoothing
        changes |= {("contact", key): each for key, each in contact.stiffnesses.items()}
        for key in self.scene.idle_contact_keys:
            changes.pop(("contact", key), None)
        if self.scene.contact.law == "auto":  # Beside soft bodies it names their law.
            is_hard = self.scene.has_hard_contact and not self.system.soft_bodies
            changes["contact", "law"] = "complementarity" if is_hard else "linear"
        return with_values(self.scene, changes)

    def distorts(self, numbers: Numbers) -> bool:
        return any(each.is_distorted(numbers) for each in self.system.subsystems)

    def laid_out_anew(self, numbers: Numbers) -> Scene | None:
        """Returns the scene with the shapes of `numbers`, if those need a new mesh."""
        if not (changes := self._new_layouts(numbers)):
            return None
        shapes = {key: numbers[key] for key in self.parameters.keys if shapes_something(key)}
        return with_values(self.scene, shapes | self._layouts() | changes)

    def _layouts(self) -> dict[Key, Any]:
        """Returns what a scene with other numbers needs, to have the same points."""
        changes = {
            key: each for own in self.system.subsystems for key, each in own.chosen().items()
        }
        for body in self.bodies:
            if body.rest.varied:
                layout = layout_of(body.rest.spec).model_dump(mode="json", by_alias=True)
                changes[(*body.key, "laid_out_as")] = layout
        return changes

    def _new_layouts(self, numbers: Numbers) -> dict[Key, Any]:
        own = (each.new_layouts(numbers) for each in self.system.subsystems)
        return {key: value for each in own for key, value in each.items()}

    def as_written(self, key: Key, value: np.ndarray) -> Any:
        """Returns a number or a field in the form that a scene file has."""
        if not (np.ndim(value) and (quantity := self.parameters.quantities[key]).may_vary):
            return value
        values = np.clip(value, quantity.low, quantity.high)  # Rounding may exceed a limit.
        return {
            "positions": self.probes.bodies[str(key[1])].positions.tolist(),
            "values": values.tolist(),
        }

    def _require_loadable(self, numbers: Numbers) -> None:
        """Raises for shapes that a scene file may not have, so that no optimiser ends at them."""
        try:
            with_values(self.scene, {key: numbers[key] for key in self._shapes})
            for fault in (
                each for each in self.system.findings(numbers) if isinstance(each, Fault)
            ):
                raise self.scene.source.error(*fault)
        except InputError as error:
            raise DivergenceError(self.bodies[0].name, 0.0, f"{error.key} {error.cause}.") from None


def _with_integrator(scene: Scene, integrator: str) -> Scene:
    return scene.model_copy(update={"integrator": integrator})


def _holds_parameter(parameters: Sequence[Parameter], key: Key) -> bool:
    with suppress(ValueError):  # A malformed path is refused when it is bound.
        return any(matches(parse_pattern(each.path)[: len(key)], key) for each in parameters)
    return False
