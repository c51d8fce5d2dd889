"""Choosing a model's time step, and checking a step that the scene gives."""

import math
from contextlib import suppress

import numpy as np

from taichi_sim.contact.auto_values import AutoContact
from taichi_sim.errors import Error
from taichi_sim.machine import lacking_memory
from taichi_sim.model.parameters import Parameters, shapes_something
from taichi_sim.model.schedule import Schedule
from taichi_sim.model.steps import LEEWAY
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key, format_key
from taichi_sim.scene.numbers import Numbers

MAX_STEPS = 5_000_000
MAX_SUSPECTS = 200
"""How many numbers are tried as the cause of a short step."""
COPIES_OF_CONTROLS = 4
"""How many copies of the control channels a gradient holds at once."""
STEPS_PER_SPAN = 20
"""The fewest steps in a signal's shortest rise and fall."""
DRIVEN_STEP, GRIPPING_STEP = 1 / 60, 1 / 120
"""The longest implicit `dt: auto` [s] where a signal varies, and where a pin opens or closes or no
error divides the step."""
TURN_PER_STEP = 15.0
"""The most that a pin or a collider turns in an implicit `dt: auto` [degrees]."""
WIDEST_TURN = 46.0
"""The same in steps that no error divides. A step takes the shortest way to its last pose, and so
would lose whole turns."""
CREEP_STEPS = 16
"""The static steps in a relaxation time, or in a frame if that is longer. A strain counts as rising
evenly within a step, so a sudden load acts half a step late."""
TINY_STEP = 1e-5
"""Below this explicit step [s] implicit steps may be faster, and below a tenth of it they are."""


class Timing:
    def __init__(self, system: System, parameters: Parameters, contact: AutoContact) -> None:
        self._system, self._parameters, self._contact = system, parameters, contact
        self._scene, self._numbers = system.scene, parameters.numbers

    def stable_steps(self, numbers: Numbers) -> list[float]:
        """Returns the stable step [s] of each body."""
        return self._contact.stable_steps(numbers, self._contact.at(numbers))

    def stable_step(self, numbers: Numbers) -> float:
        """Returns the longest step [s] that is stable for all bodies."""
        return float(min(self.stable_steps(numbers)))

    def automatic_step(self, numbers: Numbers) -> float:
        """Returns the step [s] of `dt: auto`, which is stable and resolves impacts and signals."""
        scene = self._scene
        if scene.integrator == "static":
            frame = max(1 / scene.fps, scene.settle)
            creep = min(each.relaxation_time(numbers) for each in self._system.subsystems)
            return min(frame, max(frame, creep) / CREEP_STEPS, self._turning(WIDEST_TURN))
        period = min(self._system.signals.shortest_periods(numbers).values(), default=math.inf)
        if scene.is_implicit and not scene.has_adaptive_steps:
            span = min(scene.duration, period)
            return min(GRIPPING_STEP, span / STEPS_PER_SPAN, self._turning(WIDEST_TURN))
        if scene.is_implicit:
            return self._straightening(min(self._longest_implicit_step(), period / STEPS_PER_SPAN))
        stable = self._contact.longest_step(numbers, self._contact.at(numbers))
        return min(stable, period / STEPS_PER_SPAN)

    def advice(self) -> list[str]:
        """Returns hints on how to make a valid scene run faster."""
        stable, specs = self.stable_step(self._numbers), self._scene.bodies.values()
        if (
            stable >= TINY_STEP
            or self._system.pairs
            or any("integrator" not in spec.honours for spec in specs)
        ):
            return []
        return [f"Explicit steps must be under {stable:.2g} s here: try `integrator: implicit`."]

    def schedule(self, cover_ranges: bool) -> tuple[Schedule, list[str]]:
        """Returns the schedule and any warning. With `cover_ranges`, `dt: auto` covers the
        parameters' whole ranges."""
        scene, safe = self._scene, self.safe_step(cover_ranges)
        stable = self.stable_step(self._numbers)
        longest = safe if scene.dt == "auto" else scene.dt
        if scene.dt != "auto" and LEEWAY * stable < min(longest, 1 / scene.fps):
            coarsest = max(each.coarsest_step(self._numbers) for each in self._system.subsystems)
            # Scale it by stable / coarsest, to keep its margin for the parameters' ranges.
            if min(longest, 1 / scene.fps) <= LEEWAY * coarsest:
                longest = min(longest, max(safe, longest * stable / coarsest))
        self._require_affordable(longest)
        schedule = Schedule.dividing(scene.duration, scene.fps, longest, scene.settle)
        if schedule.dt > self._turning(3 * WIDEST_TURN):
            fix = f"Use {_round_down(self._turning(WIDEST_TURN)):.3g} s or less, or `dt: auto`."
            raise scene.source.error(("dt",), "is too long to follow a `rotation`", fix)
        if schedule.dt > LEEWAY * stable:
            cause = f"{longest:g} s is unstable; the stable step is {_round_down(stable):.3g} s"
            fix = " ".join(
                [f"{self._shortened_by()}Use that or less, or `dt: auto`.", *self.advice()]
            )
            raise scene.source.error(("dt",), cause, fix)
        is_bounded = any(each.spec.bounds for each in self._parameters.bindings.values())
        if is_bounded and schedule.dt > LEEWAY * safe:
            cause = f"keeps the optimiser from part of the bounds; {safe:.3g} s would cover them"
            return schedule, [str(scene.source.error(("dt",), cause))]
        return schedule, []

    def _longest_implicit_step(self) -> float:
        """Returns the longest scheduled step [s], within which the signals count as straight. The
        solver divides it by its error."""
        pins = [pin for each in self._system.subsystems for pin in each.pins]
        is_released = any(each.release for each in self._scene.attachments.values())
        if is_released or not all(pin.permanent for pin in pins):
            return GRIPPING_STEP
        return DRIVEN_STEP if self._system.signals.vary else 1 / self._scene.fps

    def _turning(self, degrees: float) -> float:
        """Returns the time [s] in which the fastest pin or collider turns by that angle."""
        signals = self._system.signals
        rates = (
            signals.fastest(key, self._numbers) for key in signals.keys if key[-1] == "rotation"
        )
        return degrees / (max(rates, default=0.0) + 1e-30)

    def _straightening(self, step: float) -> float:
        """Halves `step` [s] until no pin or collider turns far in it, nor strays from its chord by
        more than a given `solver.accuracy`. A table's rows are straight already."""
        scene, signals = self._scene, self._system.signals
        given = scene.solver and scene.solver.accuracy
        step = min(step, self._turning(TURN_PER_STEP))
        for key in signals.keys:
            while key[-1] == "motion" and key not in signals.tables and isinstance(given, float):
                path = signals.sample(
                    key, self._numbers, np.arange(0, scene.duration + 2 * step, step)
                )
                if np.abs(np.diff(path, 2, axis=0)).max(initial=0) / 8 <= given or step < TINY_STEP:
                    break
                step /= 2
        return step

    def safe_step(self, cover_ranges: bool) -> float:
        """Returns the longest step [s], with `cover_ranges` over the parameters' whole ranges."""
        step = self.automatic_step if self._scene.dt == "auto" else self.stable_step
        if not cover_ranges:
            return step(self._numbers)
        keys = self._parameters.all_keys
        allowances = [each.reshaping_allowance(keys) for each in self._system.subsystems]
        start = {key: self._numbers[key] for _, held in allowances for key in held}
        room = min(factor for factor, _ in allowances)
        return room * self._parameters.extreme(min, lambda own: step(own | start))

    def _require_affordable(self, longest: float) -> None:
        scene = self._scene
        step, seconds = min(longest, 1 / scene.fps), scene.settle + scene.duration
        if step * MAX_STEPS < seconds:
            cause = f"the run takes over {MAX_STEPS:,} steps of {step:.3g} s"
            fix = f"{self._shortened_by()}Shorten the run, or coarsen the bodies."
            key = "fps" if step < longest else "duration" if scene.dt == "auto" else "dt"
            raise scene.source.error((key,), cause, " ".join([*self.advice(), fix]))
        controls = self._system.controls(self._numbers, np.array([0, 1e-9]))
        if lack := lacking_memory(COPIES_OF_CONTROLS * controls.nbytes * seconds / step):
            cause = f"the signals of {seconds / step:,.0f} steps {lack}"
            raise scene.source.error(("duration",), cause, "Shorten it.")

    def _shortened_by(self) -> str:
        """Returns a sentence naming the numbers whose halving would lengthen the step most."""
        numbers = self._numbers
        step, gains = self.automatic_step(numbers), dict[Key, float]()
        owner = self._system.bodies[int(np.argmin(self.stable_steps(numbers)))].key
        for key, value in numbers.items():
            is_own = key[0] != "bodies" or key[:2] == owner
            if is_own and np.any(value) and not shapes_something(key) and len(gains) < MAX_SUSPECTS:
                with suppress(Error):
                    gains[key] = self.automatic_step(numbers | {key: value / 2}) / step
        worst = sorted((key for key in gains if gains[key] > 1.1), key=lambda key: -gains[key])[:2]
        named = [f"`{format_key(key)}` ({np.abs(numbers[key]).max():.3g})" for key in worst]
        return f"The step is this short because of {' and '.join(named)}. " if named else ""


def _round_down(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return math.floor(value / unit) * unit
