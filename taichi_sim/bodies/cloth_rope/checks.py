"""Checks for cloths and ropes that were repaired, or that start where they should not."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.subsystem import Fault, Finding
from taichi_sim.contact.obstacles import Obstacle, name_of
from taichi_sim.contact.surface import CLOSEST
from taichi_sim.geometry.nets import lengths
from taichi_sim.geometry.piercing import Obstruction, in_frame_of, obstruction_of
from taichi_sim.scene.net_shapes import Polyline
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
        fix = "Contact would keep it so. Part them" + ", or set `self_collision: false`" * (
            first is second
        )
        cause = f"starts crossed with {other}; the scene has {len(crossings)} crossings"
        raise scene.source.error((*first.key, "shape"), cause, fix + ".")
    for first, second in _near_pairs(bodies, numbers):
        gap = KDTree(_along_edges(first, numbers)).query(_along_edges(second, numbers))[0].min()
        if gap < (first.radius(numbers) + second.radius(numbers)) / 2:
            cause = f"starts inside '{first.name}': they are {gap:.3g} m apart"
            raise scene.source.error((*second.key, "shape"), cause, "Part them by their thickness.")
    surfaces = [(each, obstruction_of(each.solid)) for each in obstacles]
    return [finding for body in bodies for finding in _check(scene, body, surfaces, numbers)]


def _near_pairs(bodies: list[ThinBody], numbers: Numbers) -> Iterator[tuple[ThinBody, ThinBody]]:
    """Yields the pairs of bodies with two edge midpoints close enough for the edges to touch."""
    if len(bodies) < 2:
        return
    ends = np.concatenate([body.positions[body.net.edges] for body in bodies])
    owners = np.repeat(np.arange(len(bodies)), [len(body.net.edges) for body in bodies])
    radius = max(float(body.radius(numbers)) for body in bodies)
    reach = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1).max() + radius
    trees = [
        KDTree(each) for each in np.split(ends.mean(axis=1), np.flatnonzero(np.diff(owners)) + 1)
    ]
    lows, highs = (np.array([getattr(tree, end) for tree in trees]) for end in ("mins", "maxes"))
    for at, first in enumerate(bodies):
        is_near = np.all((lows < highs[at] + reach) & (highs > lows[at] - reach), axis=1)
        for other in np.flatnonzero(is_near[at + 1 :]) + at + 1:
            if trees[at].count_neighbors(trees[other], reach):
                yield first, bodies[other]


def _check(
    scene: Scene, body: ThinBody, surfaces: list[tuple[Obstacle, Obstruction]], numbers: Numbers
) -> Iterator[Finding]:
    key = (*body.key, "shape")
    radius = float(body.radius(numbers))
    yield from ((key, repair) for repair in body.net.repairs)
    if np.any(body.elements[0].fields(body.material(numbers)).get("stiffness", 0) < 0):
        cause = "is more than diagonal springs can give without stiffening the stretch"
        raise scene.source.error((*body.key, "material", "shear_stiffness"), cause, "Lower it.")
    if scene.domain and np.any(
        (body.positions < scene.domain.min) | (body.positions > scene.domain.max)
    ):
        fix = "Enlarge `domain`. Without an mpm body, it can be left out."
        raise scene.source.error(key, "reaches outside the domain", fix)
    for obstacle, surface in surfaces:
        points = in_frame_of(obstacle.solid, body.positions)
        depth = radius - surface.distance(points).min()
        cause = f"starts {depth:.3g} m inside {name_of(obstacle.key)}, its own thickness counted"
        if depth <= 2 * radius and surface.crossings(
            points, body.net.edges, body.net.faces, radius
        ):
            pierced = f"starts pierced by {name_of(obstacle.key)} between its vertices"
            yield Fault(key, pierced, "Move one of them.")
        if depth > (1 - CLOSEST if scene.is_implicit else 2) * radius:
            raise scene.source.error(key, cause, "Move one of them.")
        if depth > 0.2 * radius and scene.initial is None:
            yield Fault(key, f"{cause}, and would be thrown out", "Move one of them.")
    stretch = lengths(body.positions, body.net.edges) / lengths(body.net.vertices, body.net.edges)
    if (
        scene.initial
        and scene.initial.run
        and not body.rest.differs
        and not (0.5 < np.median(stretch) < 2 and stretch.max() < 4)
    ):
        cause = f"stretches '{body.name}' {stretch.min():.2g} to {stretch.max():.2g} times"
        yield ("initial", "run"), f"{cause}: it may be a run of other bodies"
    yield from ((key, cause) for cause in _misshapen(body, radius))
    if body.spec.lattice and body.spec.rest_shape != "initial":
        yield (*body.key, "lattice"), "curves only the start, unless `rest_shape` is `initial`"
    for pin in body.pins:
        if (pin.spec.grab or 0) >= scene.duration:
            yield (*pin.key, "grab"), "is after the scene has ended, so the pin never closes"
        if not body.is_cloth and pin.spec.rotation is not None and not pin.spec.direction:
            own = body.positions[pin.region.distance(body.positions) <= pin.tolerance]
            arms = np.linalg.norm(own - pin.pivot[: scene.dimensions], axis=1)
            if len(own) == 1 and arms.max() < radius and not pin.spec.grab:
                cause = "has no effect, since the pin holds only the vertex that it turns about"
                yield Fault((*pin.key, "rotation"), cause, "Give the pin a `direction`.")
    for pin in (pin for pin in body.pins if pin.spec.direction):
        held = (
            pin.region.distance(body.positions if scene.initial else body.net.vertices)
            <= pin.tolerance
        )
        start, end = body.net.edges[np.not_equal(*held[body.net.edges.T])].T
        tangents = body.positions[end] - body.positions[start]
        if not pin.spec.grab and np.any(tangents @ pin.spec.direction < 0):
            yield (*pin.key, "direction"), "points against the rope, from its end towards its start"


def _misshapen(body: ThinBody, radius: float) -> Iterator[str]:
    shape = body.spec.shape
    if body.panels and len(body.panels.source.pattern.panels) > 1 and not body.panels.seams:
        yield "has several panels but no `stitches`, so they stay loose"
    if isinstance(shape, Polyline) and body.sizes.sum() > 1e4 * radius and shape.scale == 1:
        yield f"is {body.sizes.sum():.3g} m long. If it is in millimetres, add `scale: 0.001`"


def _along_edges(body: ThinBody, numbers: Numbers) -> np.ndarray:
    """Samples the edges about a radius apart, since bodies may meet between their vertices."""
    longest = lengths(body.positions, body.net.edges).max()
    count = min(longest / body.radius(numbers), 1e6 / len(body.net.edges))
    parts = np.linspace(0, 1, int(count) + 2)
    start, end = body.positions[body.net.edges.T]
    return (start + parts[:, None, None] * (end - start)).reshape(-1, start.shape[1])
