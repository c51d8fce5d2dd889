"""Checks of the rigid bodies' starting positions and inertias."""

from collections.abc import Iterator

import numpy as np

from taichi_sim.bodies.rigid.body import RigidBody
from taichi_sim.bodies.subsystem import Fault, Finding
from taichi_sim.contact.obstacles import name_of
from taichi_sim.geometry.distances import Sampled, depth_of
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers


def find_warnings(
    system: System, bodies: list[RigidBody], numbers: Numbers, sinking: float
) -> Iterator[Finding]:
    """Yields the faults. Raises InputError for a body that would be shot out of another."""
    scene, keys = system.scene, {body.key for body in bodies}
    deepest = dict[tuple[Key, Key], tuple[float, float]]()
    for *pair, depth in system.pairs.overlaps(system.obstacles_at_start(numbers)):
        other, free = sorted(pair, key=lambda each: (each.key in keys, each.key))
        if free.key not in keys:
            continue
        found = (depth, min(depth_of(each.solid) for each in pair if each.is_free))
        deepest[free.key, other.key] = max(found, deepest.get((free.key, other.key), found))
    for (key, other_key), (depth, size) in deepest.items():
        cause = f"starts {depth:.3g} m inside {name_of(other_key)}"
        if depth > 0.2 * size and scene.initial is None:
            raise scene.source.error((*key, "shape"), cause, "Move one of them.")
        if depth > sinking / 2 and scene.initial is None:
            yield Fault((*key, "shape"), f"{cause}, and would be thrown out", "Move one of them.")
    yield from _swollen_walls(system, bodies)
    for body in bodies:
        at = system.positions(body.formed(numbers))
        if scene.domain and np.any((at < scene.domain.min) | (at > scene.domain.max)):
            raise scene.source.error((*body.key, "shape"), "lies outside the domain")
        moments = numbers.get((*body.key, "inertia"), np.ones(1))
        if moments.min() <= 0:
            raise scene.source.error((*body.key, "inertia"), "must be above 0")
        if moments.size == 3 and 2 * moments.max() > 1.001 * moments.sum():
            cause = "has one moment above the other two together, as no body has"
            yield Fault((*body.key, "inertia"), cause, "Correct it, or leave it to the shape.")


def _swollen_walls(system: System, bodies: list[RigidBody]) -> Iterator[Finding]:
    """Yields the thin meshes whose distance fields would hold a body visibly far from them."""
    body = min(bodies, key=lambda each: each.bounding_radius)
    radius = np.ptp(body.rest.bounds, axis=0).max() / 2
    for each in system.obstacles:
        gap = each.solid.swelling if isinstance(each.solid, Sampled) else 0.0
        if each.key != body.key and gap > radius / 4:
            cause = (
                f"has walls so thin for its size that '{body.name}' would stop {gap:.2g} m short"
            )
            fix = "Build it from planes, boxes or smaller meshes, or give the walls a `thickness`."
            is_wrong = gap > radius
            key = (*each.key, "shape")
            yield Fault(key, cause, fix) if is_wrong else (key, f"{cause}. {fix}")
