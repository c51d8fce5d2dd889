"""A scene made ready to simulate."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import autograd
import autograd.numpy as anp
import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.bodies import Body, build_bodies
from taichi_sim.model.checks import find_warnings
from taichi_sim.model.controls import Controls
from taichi_sim.model.obstacles import build_obstacles
from taichi_sim.model.parameters import Parameters, Values
from taichi_sim.model.pins import build_pins
from taichi_sim.model.probes import Probes
from taichi_sim.model.signals import Signals
from taichi_sim.model.timing import Schedule, Stability, lame
from taichi_sim.scene.document import Source
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, quantities, read_tables
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.writing import with_values

MAX_STEPS = 5_000_000
MAX_CELLS = 2**31
LEEWAY = 1.01
"""A step may exceed the stable one by this factor, so that a rounded or nudged value passes."""


class Inputs(NamedTuple):
    """What the engine differentiates by. Its cotangents come back in the same form."""

    velocity: np.ndarray
    """At the start [m/s], (particles, dimensions)."""
    mass: np.ndarray
    """[kg], (particles,)"""
    mu: np.ndarray
    """[Pa], (particles,)"""
    lam: np.ndarray
    """[Pa], (particles,)"""
    viscosity: np.ndarray
    """[Pa·s], (particles,)"""
    friction: np.ndarray
    """(particles, obstacles)"""
    controls: np.ndarray
    """(steps, channels, 4); see `controls.py`."""


class Model:
    """Particles, obstacles, channels and steps. Building one finds every fault of the scene.

    With `cover_ranges`, the `auto` values are safe wherever the parameters may go.
    """

    def __init__(
        self,
        scene: Scene,
        parameters: Mapping[str, Parameter] | None = None,
        source: Source | None = None,
        cover_ranges: bool = False,
    ) -> None:
        self.scene, self.dimensions, self.cell = scene, scene.dimensions, scene.domain.cell
        if np.prod(np.subtract(scene.domain.max, scene.domain.min) / self.cell + 16) > MAX_CELLS:
            cause = f"makes more than {MAX_CELLS:.1e} cells"
            raise scene.source.error(("domain", "cell"), cause, "Enlarge it, or shrink the domain.")
        tables = read_tables(scene)
        self.parameters = Parameters(
            quantities(scene, tables), parameters or {}, source or Source()
        )
        self.bodies = build_bodies(scene)
        self.particles = self.bodies[-1].points.stop
        self.obstacles = build_obstacles(scene)
        self.pins = build_pins(scene, self.bodies)
        self.probes = Probes(scene, self.bodies)
        self.controls = Controls(self.bodies, Signals(scene, tables))
        numbers = self.parameters.numbers
        self.warnings = find_warnings(scene, self.bodies, self.obstacles, self.controls, numbers)

        def worst(measure: Callable[[Numbers], float], covering: bool) -> float:
            return self.parameters.least(measure) if covering else measure(numbers)

        self._stability, smoothing = (
            Stability(scene, self.bodies, self.controls),
            scene.contact.smoothing,
        )
        self.contact_smoothing = self.cell / 4 if smoothing == "auto" else smoothing
        # A given `dt` may suit only the start, and must not be made unstable by a stiffer contact.
        self.contact_stiffness = -worst(
            lambda each: -self._stability.contact_stiffness(each),
            cover_ranges and scene.dt == "auto",
        )
        self.schedule = self._schedule(safe=worst(self.stable_step, cover_ranges))

    def per_particle(self, values: Callable[[Body], Any]) -> Any:
        return anp.concatenate([values(body) for body in self.bodies])

    def body_of(self, particle: int) -> Body:
        return next(body for body in self.bodies if particle < body.points.stop)

    def stable_step(self, numbers: Numbers) -> float:
        """[s]"""
        return self._stability.stable_step(numbers, self.contact_stiffness)

    def inputs(self, values: Mapping[str, Any]) -> Inputs:
        numbers = self.parameters.apply(values)
        if self.schedule.dt > LEEWAY * (stable := self.stable_step(numbers)):
            weakest = min(self.bodies, key=lambda body: self._own_step(body, numbers))
            cause = (
                f"with these parameters the stable step is {stable:.3g} s, but dt is "
                f"{self.schedule.dt:.3g} s. Set a smaller `dt`, or `bounds` and `dt: auto`."
            )
            raise DivergenceError(weakest.name, 0.0, cause)
        return self._inputs(numbers)

    def pull_back(self, values: Mapping[str, Any], cotangents: Inputs) -> Values:
        """The adjoint of `inputs`."""
        numbers = self.parameters.apply(values)

        def pairing(varied: Numbers) -> Any:
            inputs = self._inputs(numbers | dict(varied.items()))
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

    def _inputs(self, numbers: Numbers) -> Inputs:
        def material(name: str) -> Any:
            return self.per_particle(
                lambda body: anp.stack([numbers[p.keys[name]] for p in body.parts])[body.part_of]
            )

        def added_mass(body: Body) -> Any:
            loads = (key for key in body.selections if (*key, "mass") in numbers)
            masses = (numbers[(*key, "mass")] * body.shares(key) for key in loads)
            return sum(masses, np.zeros(len(body.part_of)))

        def friction(body: Body) -> Any:
            pairs = [
                [
                    obstacle.friction(numbers, part.keys.get("friction"))
                    for obstacle in self.obstacles
                ]
                for part in body.parts
            ]
            return anp.array(pairs)[body.part_of]

        volume = self.per_particle(lambda body: body.samples.volumes)
        return Inputs(
            self.per_particle(
                lambda body: np.ones((len(body.part_of), 1)) * numbers[(*body.key, "velocity")]
            ),
            volume * material("density") + self.per_particle(added_mass),
            *lame(material("youngs_modulus"), material("poisson_ratio")),
            material("viscosity"),
            self.per_particle(friction),
            self.controls.sample(numbers, self.schedule.step_times),
        )

    def _own_step(self, body: Body, numbers: Numbers) -> float:
        return Stability(self.scene, [body], self.controls).stable_step(numbers, 0.0)

    def _schedule(self, safe: float) -> Schedule:
        scene, stable = self.scene, self.stable_step(self.parameters.numbers)
        longest = safe if scene.dt == "auto" else scene.dt
        if min(longest, 1 / scene.fps) * MAX_STEPS < scene.duration:
            cause = f"takes over {MAX_STEPS:,} steps of {min(longest, 1 / scene.fps):.3g} s"
            fix = "Shorten it, enlarge `domain.cell`, or look for a stiffness or signal far off."
            raise scene.source.error(("duration",), cause, fix)
        schedule = Schedule.dividing(scene.duration, scene.fps, longest)
        if schedule.dt > LEEWAY * stable:
            cause = f"{longest:g} s is unstable; the stable step is {_round_down(stable):.3g} s"
            raise scene.source.error(("dt",), cause, "Use that or less, or `dt: auto`.")
        bounded = any(binding.spec.bounds for binding in self.parameters.bindings.values())
        if bounded and schedule.dt > LEEWAY * safe:
            cause = f"keeps the optimiser from part of the bounds; {safe:.3g} s would cover them"
            self.warnings.append(str(scene.source.error(("dt",), cause)))
        return schedule


def _round_down(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return math.floor(value / unit) * unit
