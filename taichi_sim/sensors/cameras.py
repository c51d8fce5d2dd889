"""A camera: its pose, and its pictures."""

from collections.abc import Mapping
from typing import Any, cast

import autograd.numpy as anp
import numpy as np
from PIL.ImageColor import getrgb

from taichi_sim.errors import InputError
from taichi_sim.geometry.frames import cross, dot, unit
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.poses import rotations_by
from taichi_sim.model.sparse import gathered, sum_into
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.sensors import PICTURES, Pinhole
from taichi_sim.scene.view import PALETTE
from taichi_sim.sensors.lens import Lens
from taichi_sim.sensors.meshes import SceneMesh
from taichi_sim.sensors.projection import Hits, Projection

SET_BACK = 0.01
"""How far all else is drawn behind the subjects, as a fraction of their size. Contact overlaps a
little, which would hide a part of an outline."""
GREY = 0.7


class CameraRig:
    def __init__(self, scene: Scene, name: str) -> None:
        self.key, self._scene = ("sensors", name), scene
        self.spec = cast(Pinhole, scene.sensors[name])
        self.lens = Lens.of(self.spec)
        against_gravity = -in_space(np.array(scene.gravity))
        usual = against_gravity if against_gravity.any() else np.eye(3)[1]
        self._up = unit(usual if self.spec.up is None else np.array(self.spec.up))
        forward = unit(np.subtract(self.spec.look_at, self.spec.position))
        if np.linalg.norm(cross(forward, self._up)) < 1e-3:
            cause = "is along the line of sight, so it does not say how the picture is turned"
            raise scene.source.error((*self.key, "up"), cause, "Give another direction.")
        try:
            self.bounds = self.lens.bounds
        except InputError as error:
            raise scene.source.placed(error, (*self.key, "distortion")) from None

    def in_own_frame(self, points: Any, mount: Any, numbers: Numbers) -> Any:
        """Returns points in the camera's frame [m]. `mount` is the reading of what carries it: the
        rotation and the displacement from the layout, or empty."""
        position = numbers[(*self.key, "position")]
        forward = unit(numbers[(*self.key, "look_at")] - position)
        right = unit(cross(forward, self._up))
        turn = rotations_by(np.pi / 180 * numbers[(*self.key, "rotate")][None])[0]
        axes = anp.dot(anp.stack([right, cross(forward, right), forward], axis=1), turn)
        if len(mount):
            carried = anp.reshape(mount, (3, 4))
            axes = anp.dot(carried[:, :3], axes)
            position = anp.dot(carried[:, :3], position) + carried[:, 3]
        return anp.einsum("pi,ij->pj", points - position, axes)

    def homogeneous(self, points: Any) -> Any:
        return points * np.append(self.lens.focal, 1)

    def set_back(self, mesh: SceneMesh) -> np.ndarray:
        """Returns the factor on each vertex's depth, (vertices, 1). See `SET_BACK`."""
        far = np.linalg.norm(mesh.bounds - self.spec.position, axis=1).max()
        return np.where(mesh.of_subject, 1.0, 1 + SET_BACK * mesh.size / far)[:, None]

    def projection(self, mesh: SceneMesh, points: Any) -> Projection:
        """Returns the view of a mesh whose vertices are at `points` in the camera's frame."""
        return Projection(mesh, self.homogeneous(points) * self.set_back(mesh))

    def picture(
        self, kind: str, mesh: SceneMesh, fields: Mapping[str, Any], mount: Any, numbers: Numbers
    ) -> Any:
        """Returns one of the `PICTURES`, (height, width, ...)."""
        points = self.in_own_frame(mesh.vertices(fields, numbers), mount, numbers)
        view, rays = self.projection(mesh, points), self.lens.every_pixel
        if kind == "mask":
            values = view.filtered(lambda hits: 1.0 * mesh.is_subject[hits.faces, None], rays, True)
        elif kind == "depth":
            values = view.sampled(lambda hits: hits.of(points[:, 2:]), rays)
        else:
            colors, weave = self._colors(mesh), self._weave(mesh)
            normals = _vertex_normals(points, mesh.faces)

            def shader(hits: Hits) -> Any:
                facing = dot(unit(hits.of(normals)), unit(hits.of(points))) ** 2
                waves = anp.cos(2 * np.pi * hits.of(weave))
                checks = 0.85 + 0.15 * anp.tanh(4 * waves[:, :1] * waves[:, 1:])
                return colors[hits.corners[:, 0]] * checks * (0.45 + 0.55 * facing)

            values = view.filtered(shader, rays)
        return anp.reshape(values, (*self.lens.size[::-1], *PICTURES[kind]))

    def _colors(self, mesh: SceneMesh) -> np.ndarray:
        usual = {view.body.name: PALETTE[at % len(PALETTE)] for at, view in enumerate(mesh.views)}
        names = (usual | self._scene.view.colors).get
        found = (names(name.partition(".")[0]) for name in mesh.names)
        return np.array(
            [np.divide(getrgb(each)[:3], 255) if each else [GREY] * 3 for each in found]
        )[mesh.owners]

    def _weave(self, mesh: SceneMesh) -> np.ndarray:
        own = [
            each.pattern()
            * self._scene.view.pattern
            * np.ones((len(each.spread(view.body.sizes)), 2))
            for view, each in zip(mesh.views, mesh.surfaces, strict=True)
        ]
        return mesh.spread(own, np.zeros(2))


def _vertex_normals(points: Any, faces: np.ndarray) -> Any:
    corners = gathered(points, faces)
    areas = cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    spread = (anp.repeat(areas[:, axis], 3) for axis in range(3))
    return unit(anp.stack([sum_into(faces.ravel(), each, len(points)) for each in spread], axis=1))
