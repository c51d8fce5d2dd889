"""Laying out a scene's robots: their links' pieces, bounds and felt masses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.rest import RestShape
from taichi_sim.bodies.robot.body import LinkBody, RobotBody
from taichi_sim.bodies.robot.files.description import LinkShape
from taichi_sim.bodies.robot.mechanism import Mechanism
from taichi_sim.bodies.robot.shapes import as_field, as_primitive
from taichi_sim.bodies.robot.spec import Robot
from taichi_sim.bodies.robot.starting import RobotStart, Started
from taichi_sim.contact.obstacles import field_settings
from taichi_sim.errors import InputError
from taichi_sim.geometry.distances import depth_of
from taichi_sim.geometry.solids import Primitive, ghost
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import power_of_two
from taichi_sim.scene.numbers import quantities, read_tables
from taichi_sim.scene.scene import Scene

IMMOVABLE = 2.0**20
"""How many times its robot's mass and inertia a link has where it cannot move."""
SLENDERNESS = 20
"""A link without shapes counts as this many times smaller than its robot."""


def build_robots(
    scene: Scene, specs: Mapping[str, Any], first_point: int, first_index: int
) -> list[RobotBody]:
    tables, bodies = read_tables(scene), list[RobotBody]()
    numbers = {key: each.value for key, each in quantities(scene, tables).items()}
    for name, spec in specs.items():
        start = RobotStart(scene, Mechanism(("bodies", name), spec), Signals(scene, tables))
        done = sum(len(each.links) for each in bodies)
        builder = _RobotBuilder(scene, name, start, start.at(numbers))
        bodies.append(builder.robot(first_point + done, first_index + done))
    return bodies


def joint_space_inertia(started: Started) -> np.ndarray:
    """Returns the mass matrix at the start, with the armature."""
    return started.posed.mass_matrix()[0] + np.diag(started.joints["armature"])


def massless_joint(mechanism: Mechanism, M: np.ndarray) -> tuple[str, str] | None:
    """Returns a link that a joint moves against no inertia, and the words that say so."""
    scales = np.sqrt(np.maximum(np.diag(M), 1e-30 + 1e-14 * np.diag(M).max(initial=0)))
    values, vectors = np.linalg.eigh(M / np.outer(scales, scales))
    if not len(values) or values[0] > 1e-9:
        return None
    tree, at = mechanism.tree, int(np.flatnonzero(np.abs(vectors[:, 0]) > 0.1)[0])
    link = mechanism.description.links[tree["link"][tree.selection[:, at].argmax()]]
    joint = (
        f"the joint '{mechanism.names[at - tree.free_count]}'"
        if at >= tree.free_count
        else "its free joint"
    )
    return link.name, f"has no mass or inertia for {joint} to move"


class _RobotBuilder:
    def __init__(self, scene: Scene, name: str, start: RobotStart, started: Started) -> None:
        self._scene, self._name, self._start, self._started = scene, name, start, started
        self._mechanism = mechanism = start.mechanism
        self._spec: Robot = mechanism.spec
        self._links, posed = mechanism.description.links, started.posed
        if not mechanism.tree.size:
            raise scene.source.error(
                (*mechanism.key, "file"), "has no joint that moves", "Set `base: free`."
            )
        M = joint_space_inertia(started)
        if found := massless_joint(mechanism, M):
            fix = "Give it a `mass` and an `inertia`, or its joint an `armature`."
            raise scene.source.error((*mechanism.key, "links", found[0]), found[1], fix)
        marks = np.vstack([posed.poses[0, :, :3, 3], posed.centers[0]])
        gyration = np.sqrt(
            np.trace(started.links["inertia"].sum(axis=0)) / (started.links["mass"].sum() + 1e-30)
        )
        self._size = max(float(np.ptp(marks, axis=0).max()), float(gyration), 1e-3)
        J = posed.jacobians(posed.centers)[0].reshape(-1, 2, 3, len(M))
        mobilities = np.linalg.eigvalsh(J @ np.linalg.inv(M) @ J.swapaxes(2, 3))[..., -1]
        least = 1 / (IMMOVABLE * np.diag(M).max() * np.array([1, self._size**2]))
        # Half of it leaves room for other poses, and a power of two does not follow a parameter.
        self._felt = [
            tuple(map(power_of_two, each)) for each in 0.5 / np.maximum(mobilities, least)
        ]

    def robot(self, first_point: int, first_index: int) -> RobotBody:
        links = tuple(
            self._link(at, first_point + at, first_index + at) for at in range(len(self._links))
        )
        corners = np.vstack([each.rest.bounds for each in links])
        spacing = min(each.spacing for each in links)
        rest = RestShape(
            self._mechanism.key,
            self._spec,
            (corners.min(axis=0), corners.max(axis=0)),
            spacing,
            False,
        )
        points, positions = (
            slice(first_point, first_point + len(links)),
            np.vstack([each.positions for each in links]),
        )
        masses = self._started.links["mass"]
        turns = self._started.posed.rotations[0]
        return RobotBody(
            self._name, points, positions, masses, spacing, {}, rest, self._start, links, turns
        )

    def _link(self, at: int, point: int, index: int) -> LinkBody:
        name, layout = f"{self._name}.{self._links[at].name}", self._layout(at)
        shapes = self._shapes(at)
        solids = [self._piece(at, each) for each in shapes]
        center = layout[:3, :3] @ self._started.links["center"][at] + layout[:3, 3]
        spacing = min(map(depth_of, solids), default=self._size / SLENDERNESS)
        placed = [each.moved(layout[:3, :3], layout[:3, 3]) for each in solids]
        children = (
            self._layout(i)[:3, 3] for i, each in enumerate(self._links) if each.parent == at
        )
        marks = [each.bounds for each in placed] or [
            each + side * spacing for each in (center, layout[:3, 3], *children) for side in (-1, 1)
        ]
        corners, volume = (
            np.vstack(marks),
            sum(np.ptp(each.bounds, axis=0).prod() / 2 for each in solids),
        )
        rest = RestShape(
            self._mechanism.link_key(at),
            self._spec,
            (corners.min(axis=0), corners.max(axis=0)),
            spacing,
            False,
        )
        if not solids and any(
            name in (each.body, each.to) for each in self._scene.attachments.values()
        ):
            solids = [ghost(3)]
        own: Any = self._start, at, layout, tuple(solids), shapes, self._felt[at]
        sizes = np.array([volume or spacing**3])
        return LinkBody(
            name, slice(point, point + 1), center[None], sizes, spacing, {}, rest, index, *own
        )

    def _layout(self, at: int) -> np.ndarray:
        pose = self._started.posed.poses[0, at].copy()
        if given := self._spec.links[self._links[at].name].laid_out_at:
            if not any(given[3:]):
                raise self._scene.source.error(
                    (*self._mechanism.link_key(at), "laid_out_at"), "has no quaternion"
                )
            pose[:3, 3], pose[:3, :3] = given[:3], Rotation.from_quat(given[3:]).as_matrix()
        return pose

    def _shapes(self, at: int) -> tuple[LinkShape, ...]:
        """Returns the collision shapes that count. Alone in a scene, a robot needs no meshes."""
        scene, link = self._scene, self._links[at]
        is_alone = len(scene.bodies) == 1 and not (scene.colliders or scene.domain)
        if not self._spec.links[link.name].collides or (is_alone and not self._spec.self_collision):
            return ()
        for each in (each for each in link.collisions if each.missing is not None and not is_alone):
            fix = "Name its folder in `packages`, or set this link's `collides: false`."
            cause = f"needs its collision mesh '{each.missing}', which was not found"
            raise scene.source.error(self._mechanism.link_key(at), cause, fix)
        return tuple(each for each in link.collisions if each.missing is None)

    def _piece(self, at: int, shape: LinkShape) -> Primitive:
        try:
            return (
                as_field(shape, *field_settings(self._scene))
                if shape.kind == "mesh"
                else as_primitive(shape)
            )
        except InputError as error:
            raise self._scene.source.placed(error, self._mechanism.link_key(at)) from None
