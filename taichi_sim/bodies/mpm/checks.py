"""Starting states that would give a wrong result, or probably not what their author meant."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.groups import overlap
from taichi_sim.bodies.mpm.resolution import advise_cell
from taichi_sim.bodies.subsystem import Fault, Finding
from taichi_sim.contact.obstacles import Obstacle, name_of
from taichi_sim.geometry.building import build_solid
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


def find_warnings(
    scene: Scene,
    bodies: list[ParticleBody],
    groups: np.ndarray,
    obstacles: list[Obstacle],
    numbers: Numbers,
) -> list[Finding]:
    """Raises InputError for a body that starts so deep in a collider that it would be shot out."""
    findings: list[Finding] = []
    for body in bodies:
        _require_constants(scene, body, numbers)
        findings += _in_colliders(scene, body, obstacles)
        findings += _unresolved(scene, body)
    for a, b in combinations(range(len(bodies) if scene.initial is None else 0), 2):
        findings += _overlapping(bodies[a], bodies[b], groups[a] == groups[b])
    return findings


def _require_constants(scene: Scene, body: ParticleBody, numbers: Numbers) -> None:
    with np.errstate(all="ignore"):
        mu, lam = body.moduli(numbers)
    if not np.all((lam + 2 * mu > 0) & (mu >= 0) & np.isfinite(lam)):
        cause = "does not resist a small compression, or its stress at rest is not a number"
        fix = "The model must give Kirchhoff's stress, in which tension is positive."
        raise scene.source.error((*body.key, "material"), cause, fix)


def _in_colliders(scene: Scene, body: ParticleBody, obstacles: list[Obstacle]) -> Iterator[Finding]:
    if scene.initial is None and body.rest.differs:
        outside = np.maximum(scene.grid.min - body.positions, body.positions - scene.grid.max).max()
        if outside > 0:
            raise scene.source.error(
                (*body.key, "shape"), f"reaches {outside:.3g} m outside the domain"
            )
    for obstacle in obstacles:
        depth = np.max(body.samples.radii - obstacle.solid.distance(body.positions))
        cause = f"starts {depth:.3g} m inside {name_of(obstacle.key)}"
        if depth > scene.grid.cell:
            raise scene.source.error((*body.key, "shape"), cause, "Move one of them.")
        if depth > body.spacing / 2 and scene.initial is None:
            yield Fault(
                (*body.key, "shape"), f"{cause}, and would be pushed out", "Move one of them."
            )


def _unresolved(scene: Scene, body: ParticleBody) -> Iterator[Finding]:
    key, cell = (*body.key, "shape"), scene.grid.cell
    if (length := np.ptp(body.solid.bounds, axis=0).max()) < 2 * cell:
        cause = f"is only {length:.3g} m long, which is under two cells"
        yield Fault(key, cause, advise_cell(length / 2))
    for name, part in body.spec.regions.items():
        width = np.ptp(build_solid(part.region, scene.dimensions).bounds, axis=0).min()
        if width < 0.9 * body.spacing:
            cause = f"is {width:.3g} m thin, but would act as a layer of {body.spacing:.3g} m"
            yield Fault(
                (*body.key, "regions", name), cause, advise_cell(width * cell / body.spacing)
            )


def _overlapping(first: ParticleBody, second: ParticleBody, is_welded: bool) -> Iterator[Finding]:
    key = (*second.key, "shape")
    fix = "If that is meant, give both one `group`"
    is_named = first.spec.group is not None and first.spec.group == second.spec.group
    is_named |= bool(first.liquid.all() and second.liquid.all() and not overlap(first, second))
    is_reshaped = first.rest.differs or second.rest.differs
    share = 0.0 if is_reshaped or is_named else overlap(first, second)
    if is_welded and not is_named and (is_reshaped or share):
        where = f"starts {share:.0%}" if share else "is laid out"
        yield key, f"{where} inside '{first.name}', so the two move as one. {fix}"
    gaps = KDTree(first.positions).query(second.positions)[0] if is_reshaped else np.inf
    if not is_welded and np.min(gaps) < first.spacing / 4:
        yield Fault(key, f"starts inside '{first.name}', and would stay caught there", f"{fix}.")
