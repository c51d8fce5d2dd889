"""The surfaces of a scene's bodies and colliders as one mesh, differentiable by the frames."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import igl
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.view import BodyFrame, view_of
from taichi_sim.geometry.frames import axes_of, dot, unit
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import following, tessellate, welded
from taichi_sim.model.poses import poses
from taichi_sim.model.sparse import gathered
from taichi_sim.model.system import System
from taichi_sim.multibody.kinematics import as_quaternions
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

COLLIDERS = "collider_poses"
"""The field with each collider's rotation and displacement [m], (colliders, 3, 4)."""
PLANE = 100
"""How far a plane reaches, in sizes of the scene."""


class SceneMesh:
    def __init__(self, system: System, numbers: Numbers, subjects: Collection[str] = ()) -> None:
        """The `subjects` are the bodies that a silhouette is of; by default all."""
        self._system, bodies = system, system.bodies
        self.views = [view_of(body, system, numbers) for body in bodies]
        self.surfaces = [view.surface(last=view.body.positions) for view in self.views]
        bounds = {body.name: in_space(np.array(body.rest.bounds)) for body in bodies}
        self.bounds = np.vstack([bounds[name.partition(".")[0]] for name in subjects or bounds])
        """The corners of the subjects' boxes in the layout [m]."""
        self._pieces = [
            (name, at, piece.solid, *welded(*tessellate(piece.solid, self._reach(piece.solid))))
            for name in system.scene.colliders
            for at, piece in enumerate(system.obstacles.collider(name, numbers)[0])
            if not piece.solid.is_ghost
        ]
        self._kept: list[np.ndarray] = []
        """The vertices that each body keeps when its creases are welded."""
        self.names: list[str] = []
        """The bodies, but for a robot its links, and then the colliders."""
        faces, owners, start = [], [], 0
        for body, surface in zip(bodies, self.surfaces, strict=True):
            kept, own, parts = surface.welded()
            self._kept.append(kept)
            faces.append(own + start)
            owners.append(parts + len(self.names))
            self.names += [each.name for each in body.rigid_parts] or [body.name]
            start += len(kept)
        self.body_vertices = start
        for name, _, _, vertices, own in self._pieces:
            self.names += [name] * (name not in self.names[len(self.names) - 1 :])
            faces.append(own + start)
            owners.append(np.full(len(vertices), len(self.names) - 1))
            start += len(vertices)
        self.faces, self.owners = np.vstack(faces), np.concatenate(owners)
        """The triangles; and each vertex's body, link or collider, as an index into `names`."""
        is_chosen = np.array(
            [bool({name, name.partition(".")[0]} & {*(subjects or bounds)}) for name in self.names]
        )
        self.of_subject = is_chosen[self.owners] & (np.arange(start) < self.body_vertices)
        """Whether each vertex is a subject's."""
        self.is_subject = self.of_subject[self.faces[:, 0]]
        self.series = tuple(dict.fromkeys(name for each in self.surfaces for name in each.series))
        """The fields of a frame that its `vertices` read."""

    @property
    def size(self) -> float:
        """The diagonal of the subjects' bounding box [m]."""
        return float(np.linalg.norm(np.ptp(self.bounds, axis=0)))

    def _reach(self, solid: Any) -> float:
        return PLANE * (self.size + float(np.linalg.norm(in_space(solid.center) - self.bounds[0])))

    @cached_property
    def hinges(self) -> np.ndarray:
        """Each edge's ends and the two corners opposite, (edges, 4). A border has one, twice."""
        sides = np.vstack([np.roll(self.faces, -at, axis=1) for at in range(3)])
        codes = np.sort(sides[:, :2], axis=1) @ [len(self.owners), 1]
        order = codes.argsort(kind="stable")
        _, first, counts = np.unique(codes[order], return_index=True, return_counts=True)
        return np.column_stack([sides[order[first]], sides[order[first + (counts == 2)], 2]])

    def spread(self, values: list[np.ndarray], others: Any) -> np.ndarray:
        """Joins values for each body's surface's vertices, and one for all of the colliders'."""
        own = np.vstack([each[kept] for each, kept in zip(values, self._kept, strict=True)])
        return np.vstack([own, np.tile(others, (len(self.owners) - len(own), 1))])

    def collider_poses(self, numbers: Numbers, times: np.ndarray) -> Any:
        """Returns the field `COLLIDERS` at each time."""
        found = [np.zeros((len(times), 0, 3, 4))]
        for key in self._system.obstacles.movers:
            turns, shifts = poses(self._system.signals, key, numbers, times)
            found.append(anp.concatenate([turns, shifts[..., None]], axis=2)[:, None])
        return anp.concatenate(found, axis=1)

    def vertices(self, fields: Mapping[str, Any], numbers: Numbers) -> Any:
        """Returns the positions [m] in a frame that has the `series` and `COLLIDERS`."""
        obstacles, found = self._system.obstacles, []
        for view, surface, kept in zip(self.views, self.surfaces, self._kept, strict=True):
            own = surface.following(numbers).vertices(BodyFrame(view, fields, 0.0))
            found.append(gathered(own, kept))
        placed = {
            name: obstacles.collider(name, numbers)[0] for name in self._system.scene.colliders
        }
        for name, at, solid, vertices, _ in self._pieces:
            piece = placed[name][at]
            own = following(vertices, solid, piece.solid)
            if piece.key in obstacles.movers:
                pose = anp.reshape(fields[COLLIDERS], (-1, 3, 4))[obstacles.movers.index(piece.key)]
                pivot = in_space(piece.pivot)
                own = anp.einsum("ij,pj->pi", pose[:, :3], own - pivot) + pivot + pose[:, 3]
            found.append(own)
        return anp.concatenate(found)

    def at_rest(self, numbers: Numbers) -> np.ndarray:
        """Returns the vertices [m] where the bodies' shapes and the colliders are at first."""
        system, size = self._system, self._system.scene.dimensions
        turns = [each.layout_rotation for each in system.obstacle_bodies]
        fields = {
            "positions": np.vstack([body.formed(numbers).positions for body in system.bodies]),
            "deformations": np.tile(np.eye(size), (system.points, 1, 1)),
            "orientations": as_quaternions(np.reshape(turns, (-1, 3, 3))),
            COLLIDERS: self.collider_poses(numbers, np.zeros(1))[0],
        }
        return self.vertices(fields, numbers)


def require_unsteered_colliders(system: System, sensor: Key) -> None:
    for key in (*system.signals.controlled, *system.signals.policies):
        if key[0] == "colliders":
            cause = f"cannot follow '{key[1]}', which a policy or a control moves"
            raise system.scene.source.error(sensor, cause, "Make that a rigid body.")


def distances(points: Any, vertices: Any, faces: np.ndarray, is_signed: bool = False) -> Any:
    """Returns each point's distance [m] from a mesh. If signed, it is negative in a closed one."""
    at, x = (np.ascontiguousarray(getval(each), float) for each in (points, vertices))
    squares, nearest, places = igl.point_mesh_squared_distance(at, x, faces)
    corners = x[faces[nearest]]
    weights = np.nan_to_num(
        igl.barycentric_coordinates(places, *map(np.ascontiguousarray, corners.swapaxes(0, 1)))
    )
    weights[:, 0] = 1 - weights[:, 1:].sum(axis=1)
    is_apart = squares > (1e-9 * np.ptp(corners, axis=1).max(axis=1)) ** 2
    away = unit(at - places)
    if is_signed:  # A sheet's winding number stays within a half.
        away *= np.where(np.abs(igl.winding_number(x, faces, at)) > 0.75, -1, 1)[:, None]
    away = np.where(is_apart[:, None], away, axes_of(corners))
    # The nearest place is a minimum, so holding it still leaves the derivative exact.
    closest = anp.einsum("pk,pki->pi", weights, gathered(vertices, faces[nearest]))
    return dot(away, points - closest)[:, 0]
