"""A scene made ready to simulate."""

import math
from collections.abc import Mapping
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.mpm.system import MpmSystem
from taichi_sim.model.parameters import Parameters, Values
from taichi_sim.model.probes import Probes
from taichi_sim.model.schedule import Schedule
from taichi_sim.model.signal_checks import check_signals
from taichi_sim.model.signals import Signals
from taichi_sim.model.springs.system import SpringSystem
from taichi_sim.model.system import Body, Finding, power_of_two
from taichi_sim.scene.document import Source
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, quantities, read_tables
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.writing import with_values

MAX_STEPS = 5_000_000
LEEWAY = 1.01
"""A step may exceed the stable one by this factor, so that a rounded or nudged value passes."""


class Model:
    """Bodies, parameters, probes and steps. Building one finds every fault of the scene.

    With `cover_ranges`, the `auto` values are safe wherever the parameters may go.
    """

    def __init__(
        self,
        scene: Scene,
        parameters: Mapping[str, Parameter] | None = None,
        source: Source | None = None,
        cover_ranges: bool = False,
    ) -> None:
        self.scene, self.dimensions, tables = scene, scene.dimensions, read_tables(scene)
        self.parameters = Parameters(
            quantities(scene, tables), parameters or {}, source or Source()
        )
        has_particles = any(body.type == "mpm" for body in scene.bodies.values())
        self.system = (MpmSystem if has_particles else SpringSystem)(scene, Signals(scene, tables))
        self.bodies, self.points = self.system.bodies, self.system.bodies[-1].points.stop
        self.probes = Probes(scene, self.bodies)
        numbers, contact = self.parameters.numbers, scene.contact
        findings = self.system.findings(numbers)
        self.warnings: list[str] = []

        stiffest = self.system.contact_stiffness(numbers)
        if cover_ranges and scene.dt == "auto":  # a given `dt` may suit only the start
            stiffest = self.parameters.extreme(max, self.system.contact_stiffness)
        self.contact_stiffness = _given(contact.stiffness, power_of_two(stiffest))
        self.contact_smoothing = _given(contact.smoothing, self.system.contact_smoothing(numbers))
        safe = self.parameters.extreme(min, self.stable_step) if cover_ranges else None
        self.schedule = self._schedule(safe or self.stable_step(numbers))
        self.warn(findings + check_signals(self.system, self.parameters, self.schedule))

    def warn(self, findings: list[Finding], source: Source | None = None) -> None:
        self.warnings += [str((source or self.scene.source).error(*each)) for each in findings]

    def f32_warnings(self) -> list[str]:
        findings = self.system.too_fine_for_f32(self.parameters.numbers, self.schedule.dt)
        advice = "which f32 cannot resolve: use the precision f64"
        return [str(self.scene.source.error(key, f"{cause}, {advice}")) for key, cause in findings]

    def body_of(self, point: int) -> Body:
        return next(body for body in self.bodies if point < body.points.stop)

    def stable_step(self, numbers: Numbers) -> float:
        """[s]"""
        return float(min(self.system.stable_steps(numbers, self.contact_stiffness)))

    def inputs(self, values: Mapping[str, Any]) -> Any:
        """What the engine differentiates by. Its cotangents come back in the same form."""
        numbers = self.parameters.apply(values)
        steps = self.system.stable_steps(numbers, self.contact_stiffness)
        if self.schedule.dt > LEEWAY * min(steps):
            cause = (
                f"with these parameters the stable step is {min(steps):.3g} s, but dt is "
                f"{self.schedule.dt:.3g} s. Set a smaller `dt`, or `bounds` and `dt: auto`."
            )
            raise DivergenceError(self.bodies[np.argmin(steps)].name, 0.0, cause)
        return self.system.inputs(numbers, self.schedule.step_times)

    def pull_back(self, values: Mapping[str, Any], cotangents: Any) -> Values:
        """The adjoint of `inputs`."""
        numbers = self.parameters.apply(values)

        def pairing(varied: Numbers) -> Any:
            inputs = self.system.inputs(numbers | dict(varied.items()), self.schedule.step_times)
            # The zero keeps autograd from warning where no particle has a varied number.
            untouched = sum(0 * anp.sum(value) for value in varied.values())
            return untouched + sum(anp.sum(a * b) for a, b in zip(inputs, cotangents, strict=True))

        varied = {key: numbers[key] for key in self.parameters.keys}
        with np.errstate(divide="ignore", invalid="ignore"):  # the caller sees what is not finite
            return self.parameters.pull_back(autograd.grad(pairing)(varied) if varied else {})

    def resolved(self, values: Mapping[str, Any]) -> Scene:
        """The scene with `values` and a number for each `auto`: it repeats this model's run."""
        numbers = self.parameters.apply(values)
        changes: dict[Key, Any] = {key: numbers[key] for key in self.parameters.keys}
        changes["dt",] = self.schedule.dt
        changes["contact", "smoothing"] = self.contact_smoothing
        changes["contact", "stiffness"] = self.contact_stiffness
        return with_values(self.scene, changes)

    def _schedule(self, safe: float) -> Schedule:
        scene, stable = self.scene, self.stable_step(self.parameters.numbers)
        longest = safe if scene.dt == "auto" else scene.dt
        if min(longest, 1 / scene.fps) * MAX_STEPS < scene.settle + scene.duration:
            cause = f"takes over {MAX_STEPS:,} steps of {min(longest, 1 / scene.fps):.3g} s"
            fix = "Shorten it, coarsen the bodies, or look for a stiffness or signal far off."
            key = "fps" if 1 / scene.fps < longest else "duration" if scene.dt == "auto" else "dt"
            raise scene.source.error((key,), f"the run {cause}", fix)
        schedule = Schedule.dividing(scene.duration, scene.fps, longest, scene.settle)
        if schedule.dt > LEEWAY * stable:
            cause = f"{longest:g} s is unstable; the stable step is {_round_down(stable):.3g} s"
            raise scene.source.error(("dt",), cause, "Use that or less, or `dt: auto`.")
        bounded = any(binding.spec.bounds for binding in self.parameters.bindings.values())
        if bounded and schedule.dt > LEEWAY * safe:
            cause = f"keeps the optimiser from part of the bounds; {safe:.3g} s would cover them"
            self.warn([(("dt",), cause)])
        return schedule


def _given(setting: float | str, automatic: float) -> float:
    return automatic if isinstance(setting, str) else setting


def _round_down(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return math.floor(value / unit) * unit
