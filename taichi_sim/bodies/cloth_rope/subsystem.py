"""The cloths and ropes of a scene as arrays, and their stable step."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.building import Builder
from taichi_sim.bodies.cloth_rope.checks import find_warnings
from taichi_sim.bodies.cloth_rope.creases import bending_length, is_creased
from taichi_sim.bodies.cloth_rope.demands import THIN_WALL, ridge_crowd, thinnest_wall
from taichi_sim.bodies.cloth_rope.director_rows import DirectorRows
from taichi_sim.bodies.cloth_rope.elements import Elements, Material
from taichi_sim.bodies.cloth_rope.markers import FaceOffset, TurningOffset, is_off_axis
from taichi_sim.bodies.cloth_rope.monitors import CrossingMonitor, StrainMonitor
from taichi_sim.bodies.cloth_rope.rods import Rod
from taichi_sim.bodies.cloth_rope.shells import ONSET
from taichi_sim.bodies.cloth_rope.steps import CROWD, FEATURE_LANDING, stable_steps
from taichi_sim.bodies.subsystem import Coarse, Finding, Footprint, Monitor, Subsystem
from taichi_sim.contact.features import find_features
from taichi_sim.contact.obstacles import friction_table
from taichi_sim.contact.surface import ContactSurface
from taichi_sim.geometry.crossings import find_crossings
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.channels import channel
from taichi_sim.model.inputs import Arrays, ContactValues, Inputs
from taichi_sim.model.parameters import shapes_something
from taichi_sim.model.steps import oscillator_step, power_of_two
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.settings import Contact

GRIP = 32
"""How many times its load a robot's fingers may pinch a body with."""
BEARERS = 6
"""About how many contacts share the impact of a rigid body."""
TIE_SEGMENTS, TIE_GIVE = 4, 0.02
"""At a contact stiffness of a rod's `twist_rate`, an attachment twists as far as this many of its
segments. It may twist by this fraction of the whole rod."""

SIGNALS = {"muscles": "signal", "chambers": "pressure"}
BENDING = ("bending_stiffness", "bending_length")
SNATCH = 4
"""How many times its steady load a cloth's `strain_limit` must bear, for a sudden or uneven one."""
EXPLICIT_LIMIT, IMPLICIT_LIMIT = 2, 20
"""The least modulus beyond a `strain_limit`, in stretch stiffnesses. At 100, Newton's method
fails on cloth that is pulled to it."""
SHRINKING = 0.6
"""The factor on the step where a job reshapes cloth or rope, whose springs may get shorter."""


class SpringSubsystem(Subsystem):
    """All the cloths and ropes of a scene."""

    bodies: list[ThinBody]

    system: System
    computes_in_3d = True

    def build(self, specs: Mapping[str, Any], first_point: int) -> list[ThinBody]:
        builder = Builder(self.scene, specs, self.varied, first_point, self.first_channel)
        self.pins = [pin for body in builder.bodies for pin in body.pins]
        self._driven, self.chambers = list(dict.fromkeys(builder.signals)), builder.chambers
        self.directors = DirectorRows(builder.bodies)
        self.director_owners = self.directors.owners
        self.channel_count = builder.channel_stop - self.first_channel
        return builder.bodies

    def connect(self, system: System) -> None:
        super().connect(system)
        self.features = find_features([obstacle.solid for obstacle in system.obstacles])
        self.groups = _groups(self.bodies)
        """Each group of elements with its body, in the order of the inputs' tables."""
        self.edges = self.per_point(lambda body: body.net.edges + body.points.start)
        self.faces = self.per_point(lambda body: body.net.faces + body.points.start)
        self.has_self_contact = self.has_kinks = len(self.bodies) > 1 or self.spec.self_collision

    def members(self, body: ThinBody, group: Elements) -> np.ndarray:
        """Returns the rows of a state that a group's elements act on, (elements, members)."""
        directors = self.system.points + self.directors.of[body.name]
        return np.append(range(body.points.start, body.points.stop), directors)[group.members]

    def turning_offset(self, body: ThinBody, at: np.ndarray) -> FaceOffset | TurningOffset | None:
        if not is_off_axis(body, at):
            return None
        if body.is_cloth:
            return FaceOffset(body, at)
        return TurningOffset(body, at, *self.directors.of_rope(body))

    def twist_anchors(self, body: ThinBody, vertices: np.ndarray) -> np.ndarray:
        edges = body.net.edges
        if body.is_cloth or not body.directors:
            return super().twist_anchors(body, vertices)
        own = np.flatnonzero(np.isin(edges + body.points.start, vertices).all(axis=1))
        directors = self.system.points + self.directors.of[body.name][own]
        return np.column_stack([edges[own] + body.points.start, directors])

    def start_directors(self, numbers: Numbers) -> tuple[Any, Any]:
        own = self.directors.inputs(self.formed(numbers), numbers, self.system)
        return own["director_x"], own["director_mass"]

    def material(self, body: ThinBody, numbers: Numbers) -> Material:
        """Returns a body's material, with the modulus [N/m] that holds its `strain_limit`. That is
        a power of two, so that it has no gradient."""
        material = body.material(numbers)
        if "strain_limit" not in material:
            return material
        plain = {key: getval(value) for key, value in numbers.items()}
        body = next(each for each in self.bodies if each.name == body.name)
        own, limit = body.material(plain), getval(material["strain_limit"])
        held = [
            pin.region.distance(self.system.positions(body)) <= pin.tolerance for pin in body.pins
        ]
        loaded = [each for key, each in body.selections.items() if key[-2] == "loads"]
        widths = [body.spacing * each.sum() ** 0.5 for each in (*held, *loaded) if each.any()]
        width = min(widths, default=body.sizes.sum() ** 0.5 / 2)
        tension = SNATCH * self._load(body, plain) / width + self._inflation(body, plain)
        least, most = (
            extreme(map(extreme, map(np.ravel, own["stretch"]))) for extreme in (min, max)
        )
        needed = (tension - least * limit) / ((1 - ONSET) * limit)
        floor = IMPLICIT_LIMIT if self.scene.is_implicit else EXPLICIT_LIMIT
        return material | {"limit_modulus": power_of_two(max(needed, floor * most))}

    def state_fields(self) -> dict[str, tuple[int, ...]]:
        """`slip` is what friction remembers at a vertex, if anything may touch it. Against
        obstacles that move, it has the `moving_slips`."""
        fields: dict[str, tuple[int, ...]] = {}
        if self.has_self_contact or self.system.obstacles:
            fields["slip"] = (3,)
        if self.system.obstacles.are_moving and not self.scene.is_implicit:
            fields["moving_slips"] = (2, 3)
        return fields

    def surfaces(self) -> list[ContactSurface]:
        return [
            ContactSurface(body, body.radius, 0, body.faces if body.is_cloth else body.net.edges)
            for body in self.bodies
        ]

    def reshaping_allowance(self, keys: Sequence[Key]) -> tuple[float, list[Key]]:
        names = {body.key for body in self.bodies}
        is_reshaped = any(shapes_something(key) and key[:2] in names for key in keys)
        return SHRINKING if is_reshaped and not self.scene.is_implicit else 1.0, []

    def finer(self, contact: ContactValues) -> dict[Key, Any]:
        return {key: value for body in self.bodies for key, value in body.finer().items()}

    def too_coarse(self, numbers: Numbers, run: Callable[[], Iterable[np.ndarray]]) -> list[Coarse]:
        """A cloth needs edges within its bending length where it folds, and within half of it
        where that length is sought."""
        cloths = [body for body in self.bodies if body.is_cloth]
        found = {
            body.name: "its bending is a parameter"
            for body in cloths
            if any(self.varied((*body.key, "material", key)) for key in BENDING)
            and body.spacing > bending_length(body, numbers) / 2
        }
        coarse = [body for body in cloths if body.spacing > bending_length(body, numbers)]
        for x in run() if any(body.name not in found for body in coarse) else ():
            creased = (body for body in coarse if is_creased(body.net, x[body.points]))
            found = {body.name: "it creases" for body in creased} | found
        return [
            Coarse(
                (*body.key, "shape"),
                f"{found[body.name]}, but its edges of {1000 * body.spacing:.3g} mm are too long "
                f"for its bending length of {1000 * bending_length(body, numbers):.3g} mm",
            )
            for body in cloths
            if body.name in found
        ]

    def chosen(self) -> dict[Key, Any]:
        cloths = (body for body in self.bodies if body.is_cloth)
        return {
            (*body.key, "elements"): "shell" if body.directors else "springs" for body in cloths
        }

    def coarsest_step(self, numbers: Numbers) -> float:
        """Any `dt` that a body's springs alone would bear is shortened for its directors."""
        if not self.director_count:
            return 0.0
        return min(
            2 * (float(np.median(body.mass(numbers))) / body.spring_stiffness(numbers)) ** 0.5
            for body in self.bodies
        )

    def rounding_hazard(self) -> str | None:
        # Rounding chooses the side to which a flat sheet buckles.
        has_shell = any(body.is_cloth and body.directors for body in self.bodies)
        return super().rounding_hazard() or ("cloth that may buckle" if has_shell else None)

    def footprint(self) -> Footprint:
        rows = 1 + self.director_count / (self.points.stop - self.points.start)
        return Footprint(math.ceil(rows * Footprint().per_point), 6 * self.directors.first_grip)

    def monitors(self, numbers: Numbers, inputs: Inputs) -> list[Monitor]:
        return [CrossingMonitor(self, numbers, self.crossings), StrainMonitor(self, numbers)]

    def crossings(self, positions: np.ndarray) -> list[tuple[ThinBody, ThinBody]]:
        """Returns the two bodies of each intersection that contact should have prevented."""
        found = (
            find_crossings(positions[: self.points.stop], self.edges, self.faces)
            if self.has_self_contact
            else np.zeros((0, 2))
        )
        owners = np.searchsorted([body.points.stop for body in self.bodies], found, side="right")
        pairs = [(self.bodies[a], self.bodies[b]) for a, b in owners]
        return [(a, b) for a, b in pairs if a is not b or a.spec.self_collision]

    def findings(self, numbers: Numbers) -> list[Finding]:
        started = self.started(numbers)
        own = self.per_point(lambda body: body.positions, started)
        crossings = self.crossings(np.pad(own, ((self.points.start, 0), (0, 0))))
        obstacles = self.system.obstacles_at_start(numbers)
        return find_warnings(self.scene, started, obstacles, crossings, numbers)

    def too_fine_for_f32(self, numbers: Numbers, dt: float) -> list[Finding]:
        findings: list[Finding] = []
        for body in self.bodies:
            stretch = (
                self._load(body, numbers)
                / body.spring_stiffness(numbers)
                / (len(body.sizes) ** 0.5 if body.is_cloth else 1)
            )
            if 0 < stretch < 1e-6 * np.abs(in_space(body.positions) - self.system.origin).max():
                key = (*body.key, "material", "stretch_stiffness")
                findings.append((key, f"a spring stretches by only about {stretch:.0e} m"))
        return findings

    def contact_smoothing(self, numbers: Numbers) -> float:
        return power_of_two(min(float(body.radius(numbers)) for body in self.bodies) / 2)

    def contact_stiffness(self, numbers: Numbers) -> float:
        """Returns a stiffness that stops impacts, bears loads and is about that of the springs."""
        masses = [body.mass(numbers) for body in self.bodies]
        speeds = [self.system.top_speed(body, numbers) for body in self.bodies]
        # A light body must also bear and stop the heaviest that may meet it.
        load = max(self._load(body, numbers) for body in self.bodies)
        load *= (
            GRIP
            if any(each.is_link and not each.solid.is_ghost for each in self.system.obstacles)
            else 1
        )
        energy = max(mass.max() * speed**2 for mass, speed in zip(masses, speeds, strict=True))
        gravity = float(np.linalg.norm(numbers["gravity",]))
        # Without its usual damping, a landing goes up to twice as deep.
        needed, elastic = 1.0, 2 - min(self.scene.contact.damping / Contact().damping, 1)
        for rigid in self.system.obstacle_bodies:
            heft, pushed = self.system.subsystem_of[rigid.name].pressing(rigid, numbers)
            load = max(load, heft * gravity + pushed)
            speed = self.system.top_speed(rigid, numbers)
            energy = max(energy, heft * speed**2 / BEARERS**2)
        for body, mass, speed in zip(self.bodies, map(np.median, masses), speeds, strict=True):
            reach = 2 * float(body.radius(numbers))
            spring = body.spring_stiffness(numbers)
            force = max(
                load,
                (energy * spring) ** 0.5
                * bool(self.has_self_contact or self.system.obstacle_bodies),
            )
            impact = speed * max(THIN_WALL if self._thinnest_wall < reach else 1, elastic)
            needed = max(needed, (2 * impact / reach) ** 2, force / (mass * reach), spring / mass)
            needed = max(needed, self._against_twist(body, numbers))
        return power_of_two(needed)

    def pinch_stiffness(self, numbers: Numbers) -> float:
        """One vertex must then take up the rigid body's kinetic energy within its radius."""
        system = self.system
        energies = (
            system.subsystem_of[each.name].pressing(each, numbers)[0]
            * system.top_speed(each, numbers) ** 2
            for each in system.obstacle_bodies
        )
        yields = (np.median(body.mass(numbers)) * body.radius(numbers) ** 2 for body in self.bodies)
        return float(max(energies, default=0.0) / min(yields))

    def _against_twist(self, body: ThinBody, numbers: Numbers) -> float:
        """Returns the contact stiffness at which an attachment holds a rod's twist [1/s²]."""
        ties = (each for each in self.system.constraints.attachments if each.ends[0] == body.key)
        if self.scene.is_implicit or not any(each.holds_twist for each in ties):
            return 0.0
        assert isinstance(body.directors, Rod)
        rate = body.directors.twist_rate(body.positions, body.material(numbers))
        return TIE_SEGMENTS * rate / (TIE_GIVE * len(body.net.edges))

    def stable_steps(self, numbers: Numbers, values: ContactValues) -> list[float]:
        steps, contact = stable_steps(self, numbers, values), self.scene.contact
        for at, body in enumerate(self.bodies):
            if crowd := max(self._ridge_crowds[body.spacing].values(), default=0):
                crowd *= 3 if contact.law == "hertz" else 1
                damping = 2 * FEATURE_LANDING * contact.damping * crowd * values.stiffness**0.5
                steps[at] = min(steps[at], oscillator_step(crowd * values.stiffness, damping))
        return steps

    def inputs(self, numbers: Numbers, formed: list[ThinBody]) -> Arrays:
        materials = {body.name: self.material(body, numbers) for body in self.bodies}
        tables = defaultdict(list)
        for body, group in _groups(formed):
            tables[group.kind.table.name].append(group.numbers(materials[body.name]))
        solids = [obstacle.solid for obstacle in self.system.obstacles.placed(numbers)]
        features = find_features(solids)
        friction = friction_table(numbers, self.friction_keys()[0], self.system.obstacles)
        radii = self.per_point(lambda body: body.radius(numbers) * np.ones(len(body.sizes)))
        return {
            # The colliders' feature points [m], (features, 3); in their own axes if any moves.
            "features": features.local if self.system.obstacles.are_moving else features.vertices,
            # Where they start in a state. Their gradient is summed over the steps, as `features`.
            "feature_x": getval(features.vertices) - self.system.origin,
            "radius": anp.concatenate([radii, features.radii]),  # [m], (vertices and features,)
            # The numbers of each `Table` that has elements, (elements, size).
            **{name: anp.concatenate(rows) for name, rows in tables.items()},
            **self.directors.inputs(formed, numbers, self.system),
            "pair_friction": friction,  # (bodies, bodies and then obstacles)
        }

    def mass(self, numbers: Numbers, formed: list[ThinBody]) -> Any:
        return self.per_point(lambda body: body.mass(numbers), formed)

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        channels = []
        for pin in self.pins:
            channels += pin.channels(self.signals, numbers, times, self.system.origin)
        for key in self._driven:
            if key[-2] == "loads":
                forces = self.signals.forces(key, numbers, times[:-1])
                channels += [channel(times, each) for each in forces]
            else:
                signal = self.signals.sample((*key, SIGNALS[str(key[-2])]), numbers, times[:-1])
                channels.append(channel(times, np.zeros(3), signal))
        return channels

    def touching_mass(self, body: ObstacleBody, numbers: Numbers) -> float:
        """Returns the mass that would wrap `body` once, plus that pressing on its features."""
        extent, masses = np.ptp(body.rest.bounds, axis=0), []
        for each in self.bodies:
            mass = each.mass(numbers)
            cover = 2 * np.sum(extent.prod() / extent if each.is_cloth else extent)
            wrapped = cover * np.max(mass / each.sizes) + 4 * mass.max()
            crowd = max(CROWD, self._ridge_crowds[each.spacing].get(body.key, 0))
            masses.append(crowd * min(wrapped, mass.sum()))
        return float(sum(masses))

    def driven_speed(self, body: ThinBody, numbers: Numbers, height: float, speed: float) -> float:
        """Adds the highest speed that rotating pins, loads or wind may give the body."""
        size = float(np.linalg.norm(np.ptp(body.positions, axis=0)))
        extra = [0.0]
        for pin in body.pins:
            held = pin.region.distance(self.system.positions(body)) <= pin.tolerance
            arms = np.linalg.norm(in_space(self.system.positions(body)) - pin.pivot, axis=1)
            rate = np.radians(self.signals.fastest((*pin.key, "rotation"), numbers))
            extra.append(rate * (arms[held] if held.any() else arms).max())
        # A pushed body gains the work done over about its own size, and never outruns the wind.
        mass = body.mass(numbers).sum()
        wind = self.signals.largest(("air", "wind"), numbers)
        extra.append((2 * self._forces(body, numbers) * size / mass) ** 0.5)
        pressed = self._inflation(body, numbers) * body.sizes.sum()
        extra.append((pressed / mass) ** 0.5 / 2)
        extra.append(min(wind, (2 * self._wind_load(body, numbers) * size / mass) ** 0.5))
        return math.hypot(speed, max(extra))

    @cached_property
    def _thinnest_wall(self) -> float:
        return thinnest_wall([each.solid for each in self.system.obstacles])

    @cached_property
    def _ridge_crowds(self) -> dict[float, dict[Key, float]]:
        """`ridge_crowd` by the spacing of a body, and by the collider or the rigid body."""
        solids = defaultdict(list)
        for each in self.system.obstacles:
            solids[each.key].append(each.solid)
        return {
            spacing: {key: ridge_crowd(own, spacing) for key, own in solids.items()}
            for spacing in {body.spacing for body in self.bodies}
        }

    def _load(self, body: ThinBody, numbers: Numbers) -> float:
        """Returns the body's weight plus the largest loads and wind force on it [N]."""
        weight = float(body.mass(numbers).sum() * np.linalg.norm(numbers["gravity",]))
        return weight + self._forces(body, numbers) + self._wind_load(body, numbers)

    def _forces(self, body: ThinBody, numbers: Numbers) -> float:
        loads = (key for key in self._driven if key in body.selections and key[-2] == "loads")
        return sum(self.signals.largest((*key, "force"), numbers) for key in loads)

    def _inflation(self, body: ThinBody, numbers: Numbers) -> float:
        """Returns the greatest tension that its chamber may give a cloth [N/m]."""
        own = (each.key for each in self.chambers if each.key[:2] == body.key)
        pressure = sum(self.signals.largest((*key, "pressure"), numbers) for key in own)
        return pressure * float(np.ptp(body.rest.bounds, axis=0).max()) / 2

    def _wind_load(self, body: ThinBody, numbers: Numbers) -> float:
        wind = self.signals.largest(("air", "wind"), numbers)
        area = body.sizes.sum() * body.is_cloth
        return float(body.material(numbers)["air_density"] * wind**2 * area / 2)


def _groups(bodies: list[ThinBody]) -> list[tuple[ThinBody, Elements]]:
    pairs = ((body, group) for body in bodies for group in body.elements if len(group))
    return sorted(pairs, key=lambda pair: pair[1].kind)
