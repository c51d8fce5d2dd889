"""Cloths and ropes that were repaired, or that start where they should not."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from taichi_sim.model.obstacles import Obstacle
from taichi_sim.model.springs.bodies import ThinBody
from taichi_sim.model.system import Finding
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


def find_warnings(
    scene: Scene,
    bodies: list[ThinBody],
    obstacles: list[Obstacle],
    crossings: list[tuple[ThinBody, ThinBody]],
    numbers: Numbers,
) -> list[Finding]:
    for first, second in crossings[:1]:
        other = "itself" if first is second else f"'{second.name}'"
        fix = "Contact would keep it so. Part them, or set `self_collision: false`."
        cause = f"starts crossed with {other}; the scene has {len(crossings)} crossings"
        raise scene.source.error((*first.key, "shape"), cause, fix)
    for first, second in combinations(bodies, 2):
        gap = KDTree(first.positions).query(second.positions)[0].min()
        if gap < (first.radius(numbers) + second.radius(numbers)) / 2:
            cause = f"starts inside '{first.name}': their vertices are {gap:.3g} m apart"
            raise scene.source.error((*second.key, "shape"), cause, "Part them by their thickness.")
    return [finding for body in bodies for finding in _check(scene, body, obstacles, numbers)]


def _check(
    scene: Scene, body: ThinBody, obstacles: list[Obstacle], numbers: Numbers
) -> Iterator[Finding]:
    key, radius = (*body.key, "shape"), float(body.radius(numbers))
    yield from ((key, repair) for repair in body.net.repairs)
    if np.any(body.elements[0].stiffness(body.material(numbers)) < 0):
        cause = "is more than diagonal springs can give without stiffening the stretch"
        raise scene.source.error((*body.key, "material", "shear_stiffness"), cause, "Lower it.")
    if scene.domain and np.any(
        (body.positions < scene.domain.min) | (body.positions > scene.domain.max)
    ):
        raise scene.source.error(
            key, "reaches outside the domain", "Cloth and rope need no `domain`."
        )
    for obstacle in obstacles:
        depth = radius - obstacle.solid.distance(body.positions).min()
        cause = f"starts {depth:.3g} m inside '{obstacle.key[-1]}', its own thickness counted"
        if depth > 2 * radius:
            raise scene.source.error(key, cause, "Move one of them.")
        if depth > 0.2 * radius and scene.initial is None:
            yield key, f"{cause}, and will be thrown out"
    for pin in (pin for pin in body.pins if pin.spec.direction):
        held = pin.region.distance(body.positions) <= pin.tolerance
        tangents = np.diff(body.positions, axis=0)[held[:-1] != held[1:]]
        if not pin.spec.grab and np.any(tangents @ pin.spec.direction < 0):
            yield (*pin.key, "direction"), "points against the rope, from its end towards its start"
