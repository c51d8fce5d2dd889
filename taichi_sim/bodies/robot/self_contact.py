"""Which of a robot's pieces may touch what."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from taichi_sim.bodies.robot.body import LinkBody, RobotBody
from taichi_sim.bodies.robot.files.description import WORLD
from taichi_sim.contact.obstacles import Obstacle
from taichi_sim.model.assembly import Assembly
from taichi_sim.multibody.kinematics import Kinematics
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

TOUCHING = 1e-9
"""The overlap [m] from which two links count as touching."""


def drop_idle_pairs(system: Assembly, robots: list[RobotBody], numbers: Numbers) -> None:
    """Drops the pairs that cannot or must not touch from `system.pairs`."""
    links = {link.key: link for robot in robots for link in robot.links}
    system.pairs.keep(lambda first, second: _may_touch(first, second, links))
    # Collision shapes are rough. Some overlap as their maker laid them out, and are meant to.
    at_start, at_zero = (set(_overlapping(system, robots, numbers, each)) for each in (False, True))
    system.pairs.keep(
        lambda first, second: frozenset((first.key, second.key)) not in at_start & at_zero
    )


def _may_touch(first: Obstacle, second: Obstacle, links: dict[Key, LinkBody]) -> bool:
    a, b = links.get(first.key), links.get(second.key)
    if (a or b) and "domain" in (first.key[0], second.key[0]):  # It only has to hold the particles.
        return False
    if not any(
        link.start.mechanism.paths[link.link].any() if link else each.is_free
        for link, each in ((a, first), (b, second))
    ):
        return False
    if not (a and b and a.start is b.start):
        return True
    mechanism = a.start.mechanism
    given, groups = mechanism.description.links, mechanism.groups
    own = [groups[each.link] for each in (a, b)]
    parents = [groups[given[each].parent] if given[each].parent >= 0 else None for each in own]
    is_joined = any(
        p == g and given[g].name != WORLD for p, g in zip(parents, own[::-1], strict=True)
    )
    if own[0] == own[1] or is_joined or b.link in given[a.link].apart_from:
        return False
    (kind, affinity), (other_kind, other_affinity) = (
        a.shapes[first.piece].masks,
        b.shapes[second.piece].masks,
    )
    return mechanism.spec.self_collision and bool(kind & other_affinity or other_kind & affinity)


def _overlapping(
    system: Assembly, robots: list[RobotBody], numbers: Numbers, at_zero: bool
) -> Iterator[frozenset[Key]]:
    """Yields the links of one robot that overlap, at the start or with its joints at 0."""
    poses: dict[Key, Any] = {}
    for robot in robots:
        started, mechanism = robot.start.at(numbers), robot.start.mechanism
        zeros = mechanism.padded(
            "position", [each.zero for each in mechanism.description.coordinates.values()]
        )
        q = (
            np.clip(zeros, started.joints["low"], started.joints["high"])
            if at_zero
            else started.joints["position"]
        )
        posed = Kinematics(mechanism.tree, started.links, q[None])
        poses |= {
            each.key: (posed.rotations[0, each.link], posed.centers[0, each.link])
            for each in robot.links
        }
    placed = [
        each.moved(*poses[each.key]) if each.key in poses else each
        for each in system.obstacles.placed(numbers)
    ]
    for first, second, depth in system.pairs.overlaps(placed):
        if depth > TOUCHING and first.key[:2] == second.key[:2]:
            yield frozenset((first.key, second.key))
