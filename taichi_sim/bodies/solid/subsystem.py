"""The solids of a scene as arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.base import describe_bounds
from taichi_sim.bodies.solid import touching
from taichi_sim.bodies.solid.body import SolidBody, mean_over
from taichi_sim.bodies.solid.building import build_body
from taichi_sim.bodies.solid.checks import find_faults, free_motions
from taichi_sim.bodies.solid.monitors import SurfaceMonitor
from taichi_sim.bodies.solid.patches import ON, Cavity
from taichi_sim.bodies.solid.remeshing import is_distorted, new_layout
from taichi_sim.bodies.subsystem import Finding, Footprint, Monitor, Subsystem
from taichi_sim.constraints.pins import PIN_CHANNELS, PinConstraint, build_pin
from taichi_sim.contact.surface import ContactSurface
from taichi_sim.errors import InputError
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.channels import channel
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.model.steps import power_of_two
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key, format_key
from taichi_sim.scene.numbers import Numbers

STIFFEST_VOLUME = 3
"""Within an element, differences of volume meet at most this many times the shear modulus. Only
the element's mean meets the whole bulk modulus, so that it does not lock."""
LIQUID = 1e4
"""The bulk modulus of a chamber's liquid, over the solid's shear modulus."""
CONTACT = 300
"""The contact's stiffness over μ / (ρ spacing²). It bears a pressure of μ within half a radius."""
SMOOTHING = 1 / 32
"""The contact's smoothing in radii. A thin pad may be pressed in by less than one radius."""
STEPS_PER_CROSSING = 16
"""The most steps that `dt: auto` takes while a shear wave crosses a body. A sudden load rings its
walls far faster than that, which the steps then damp, as any real material does."""


def name_of(key: Key, array: str, part: int | None = None) -> str:
    """Returns the name of an input array of a body, of a part of it, or of one of its members."""
    return format_key((*key, *[part or 0] * (part is not None), array))


class SolidSubsystem(Subsystem):
    bodies: list[SolidBody]
    system: System
    pins: list[PinConstraint]
    is_continuum = has_kinks = True
    matrix_field = "deformations"

    def build(self, specs: Mapping[str, Any], first_point: int) -> list[SolidBody]:
        bodies = list[SolidBody]()
        for name in specs:
            start = bodies[-1].points.stop if bodies else first_point
            bodies.append(build_body(self.scene, name, start, self.varied))
        self.pins = [self._pin(body, name) for body in bodies for name in body.spec.pins]
        self.driven = [signal for body in bodies for signal in _signals_of(body)]
        """The keys of the signals that have a channel each, after those of the pins."""
        self.channel_count = PIN_CHANNELS * len(self.pins) + len(self.driven)
        self.chambers = [
            Cavity(key, wall, body.mesh, body.points)
            for body in bodies
            for key, wall in body.of_kind("chambers").items()
        ]
        return bodies

    def connect(self, system: System) -> None:
        super().connect(system)
        self.held = {body.name: self._held_for_good(body) for body in self.bodies}
        """Which DOFs of each body its pins always hold, (nodes, 3)."""
        self.faces = {
            body.name: touching.contact_faces(body, system, self.held[body.name])
            for body in self.bodies
        }
        self.has_self_contact = len(system.soft_bodies) > 1 or self.spec.self_collision
        self.loose = [body.name for body in self.bodies if free_motions(body, self.held[body.name])]
        """The names of the bodies that their pins leave free to move or to turn."""
        is_alone = len(system.bodies) == 1 and not system.obstacles
        self.is_self_supporting = is_alone or not self.loose
        self._inset = min(map(touching.radius_of, self.bodies))
        self.features = touching.inset_features(
            [each.solid for each in system.obstacles], self._inset
        )

    def channel_of(self, key: Key) -> int:
        """Returns the first channel of a muscle, a load, a chamber or a pressure."""
        index = [each[:-1] for each in self.driven].index(key)
        return self.first_channel + PIN_CHANNELS * len(self.pins) + index

    def state_fields(self) -> dict[str, tuple[int, ...]]:
        return {"deformations": (self.scene.dimensions,) * 2, "stresses": (3, 3)}

    def mass(self, numbers: Numbers, formed: list[SolidBody]) -> Any:
        return self.per_point(lambda body: body.mass(numbers), formed)

    def inputs(self, numbers: Numbers, formed: list[SolidBody]) -> Arrays:
        solids = [each.solid for each in self.system.obstacles.placed(numbers)]
        features, stored = touching.inset_features(solids, self._inset), self.system.start.stored
        arrays = {
            "features": features.local,  # in their obstacles' axes [m], (features, 3)
            "feature_radii": features.radii,  # [m]
            "deformations": stored.get("deformations", np.eye(self.scene.dimensions)),
            "chamber_pressures": stored.get("pressures", np.zeros(len(self.chambers))),  # [Pa]
        }
        for body in formed:
            arrays |= _of_elements(body, numbers) | self._of_members(body, numbers)
        return arrays

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        origin = self.system.origin
        channels = [
            each for pin in self.pins for each in pin.channels(self.signals, numbers, times, origin)
        ]
        for key in dict.fromkeys(self.driven):
            if key[-1] == "force":
                forces = self.signals.forces(key[:-1], numbers, times[:-1])
                channels += [channel(times, each) for each in forces]
                continue
            signal, direction = self.signals.sample(key, numbers, times[:-1]), np.zeros(3)
            if key[-1] == "signal":
                direction = numbers[(*key[:-1], "direction")]
                direction = direction / anp.sqrt(anp.sum(direction**2))
            channels.append(channel(times, direction, signal))
        return channels

    def surfaces(self) -> list[ContactSurface]:
        def surface(body: SolidBody) -> ContactSurface:
            return ContactSurface(
                body, lambda _: touching.radius_of(body), 0, self.faces[body.name]
            )

        return [surface(body) for body in self.bodies]

    def friction_keys(self) -> tuple[list[Key], np.ndarray]:
        """Where materials meet, a node has the friction of the later one. Layers come last."""
        keys, indices = list[Key](), []
        for body in self.bodies:
            own: list[Key] = [(*body.key, "material", "friction")]
            own += [part.keys["friction"] for part in body.parts if "friction" in part.keys]
            layers = body.spec.layers.items()
            own += [
                (*body.key, "layers", name, "material", "friction")
                for name, each in layers
                if each.material.friction is not None
            ]
            indices.append(np.full(len(body.sizes), len(keys)))
            for key in dict.fromkeys(own):
                indices[-1][body.users(key)] = len(keys)
                keys.append(key)
        return keys, np.concatenate(indices)

    def contact_smoothing(self, numbers: Numbers) -> float:
        return power_of_two(self._inset * SMOOTHING)

    def contact_stiffness(self, numbers: Numbers) -> float:
        return max(
            CONTACT * (_wave_speed(body, numbers) / body.spacing) ** 2 for body in self.bodies
        )

    def least_step(self, numbers: Numbers) -> float:
        crossings = (
            np.ptp(body.rest.bounds, axis=0).max() / _wave_speed(body, numbers)
            for body in self.bodies
        )
        return float(min(crossings)) / STEPS_PER_CROSSING

    def stable_steps(self, numbers: Numbers, contact: ContactValues) -> list[float]:
        return [math.inf] * len(self.bodies)

    def relaxation_time(self, numbers: Numbers) -> float:
        keys = (part.keys.get("relaxation") for body in self.bodies for part in body.parts)
        return min(
            (float(np.min(numbers[(*key, "times")])) for key in keys if key), default=math.inf
        )

    def chosen(self) -> dict[Key, Any]:
        return {(*body.key, "element_size"): body.element_size or "auto" for body in self.bodies}

    def is_distorted(self, numbers: Numbers) -> bool:
        return any(is_distorted(body, numbers) for body in self.bodies)

    def new_layouts(self, numbers: Numbers) -> dict[Key, Any]:
        own = (new_layout(self.scene, body, numbers) for body in self.bodies)
        return {key: value for each in own for key, value in each.items()}

    def finer(self, contact: ContactValues) -> dict[Key, Any]:
        changes: dict[Key, Any] = {("contact", "smoothing"): contact.smoothing / 2}
        for body in self.bodies:
            if not body.element_size:
                raise InputError(f"'{body.name}' has its file's elements, and so one resolution")
            changes[(*body.key, "element_size")] = body.element_size / 2
            for name, region in body.spec.regions.items():
                if region.element_size:
                    changes[(*body.key, "regions", name, "element_size")] = region.element_size / 2
        return changes

    def findings(self, numbers: Numbers) -> list[Finding]:
        findings = list[Finding]()
        for body in self.started(numbers):
            findings += find_faults(self.scene, body, self.held[body.name], numbers)
            findings += touching.overlaps(body, self.faces[body.name], self.system, numbers)
        return findings

    def footprint(self) -> Footprint:
        """Most of a run's memory is the elements' Hessians, and the factorisation."""
        size, count = self.scene.dimensions, self.points.stop - self.points.start
        return Footprint(400 if size == 3 else 60, (size**2 + 9) * count, 100 * self.system.points)

    def monitors(self, numbers: Numbers, inputs: Inputs) -> list[Monitor]:
        return [SurfaceMonitor(self.bodies, self.faces)]

    def _pin(self, body: SolidBody, name: str) -> PinConstraint:
        pin = build_pin(self.scene, body, name, ON)
        if not (
            pin.spec.grab
            or self.scene.initial
            or np.any(pin.region.distance(body.positions) <= pin.tolerance)
        ):
            cause = f"selects no node of '{body.name}' ({describe_bounds(*body.rest.bounds)})"
            raise self.scene.source.error((*pin.key, "region"), cause, "Move it, or enlarge it.")
        return pin

    def _held_for_good(self, body: SolidBody) -> np.ndarray:
        held, start = np.zeros((len(body.sizes), 3), bool), self.system.start.positions[body.points]
        for pin in (pin for pin in self.pins if pin.key[:2] == body.key and pin.permanent):
            held[pin.region.distance(start) <= pin.tolerance] |= pin.axes
        return held

    def _of_members(self, body: SolidBody, numbers: Numbers) -> Arrays:
        """Returns the arrays of a body's layers, fibres, muscles and chambers."""
        arrays, size = {}, body.mesh.dimensions
        for key, patch in body.of_kind("layers").items():
            arrays[name_of(key, "inverses")] = anp.linalg.inv(patch.metrics(body.positions))
            arrays[name_of(key, "areas")] = patch.areas(body.positions)  # [m²], (faces, points)
            for name in ("stretch_stiffness", "poisson_ratio"):
                arrays[name_of(key, name)] = mean_over(
                    numbers[(*key, "material", name)], patch.faces, size - 1
                )
        for key, thread in body.threads.items():
            arrays[name_of(key, "rest")] = thread.lengths(body.positions)  # [m], (spans,)
            arrays[name_of(key, "stiffness")] = numbers[(*key, "stiffness")]  # [N]
        for key, shares in body.muscles.items():
            own = np.flatnonzero(shares)
            arrays[name_of(key, "strength")] = shares[own] * body.in_elements(
                numbers[(*key, "strength")], own
            )
        for each in self.chambers:
            if each.key[:2] == body.key and (*each.key, "volume") in self.driven:
                volume = each.volume(np.pad(body.mesh.nodes, ((body.points.start, 0), (0, 0))))
                arrays[name_of(each.key, "stiffness")] = (
                    LIQUID * body.shear_modulus(numbers) / volume
                )
                arrays[name_of(body.key, "rest")] = in_space(body.positions) - self.system.origin
        return arrays


def _wave_speed(body: SolidBody, numbers: Numbers) -> float:
    """Returns the speed of a shear wave [m/s]."""
    return (
        float(body.shear_modulus(numbers)) / float(np.median(body.mass(numbers) / body.sizes))
    ) ** 0.5


def _signals_of(body: SolidBody) -> Iterator[Key]:
    for group in ("muscles", "loads", "chambers", "pressures"):
        for member, spec in getattr(body.spec, group).items():
            for name in ("signal", "force", "pressure", "volume"):
                if getattr(spec, name, None) is not None:
                    yield from [(*body.key, group, member, name)] * getattr(
                        spec, "control_points", 1
                    )


def _of_elements(body: SolidBody, numbers: Numbers) -> Arrays:
    arrays = {
        # dξ/dX at the Gauss points [1/m], (elements, points, dimensions, dimensions)
        name_of(body.key, "inverses"): anp.linalg.inv(body.mesh.jacobians(body.positions)),
        name_of(body.key, "volumes"): body.volumes,  # [m³], (elements, points)
    }
    for index, part in enumerate(body.parts):
        mu, lam = moduli = body.moduli(index, numbers)
        given = moduli if part.model.takes_moduli else body.constants(index, numbers).values()
        own = {
            "constants": anp.stack([*given], axis=1) if given else np.zeros((len(getval(mu)), 0)),
            "mu": mu,  # [Pa]
            # The fraction of a Gauss point's own change of volume that it keeps.
            "blend": (1 + (lam / (STIFFEST_VOLUME * mu)) ** 2) ** -0.25,
            "viscosity": body.in_elements(numbers[part.keys["viscosity"]], body.elements_of(index)),
        }
        for name in ("fractions", "times"):
            own[name] = numbers.get((*part.keys.get("relaxation", ()), name), np.zeros(0))
        arrays |= {name_of(body.key, name, index): each for name, each in own.items()}
    return arrays
