"""What a client needs to draw a scene: meshes that follow poses, and surfaces that deform."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from taichi_sim.bodies.view import BodyFrame, BodyView, RigidParts, Surface
from taichi_sim.contact.obstacles import Obstacle, reference_to
from taichi_sim.geometry.solids import Kind, in_space
from taichi_sim.geometry.tessellation import Triangles, tessellate
from taichi_sim.server.streams import Stream
from taichi_sim.viz.camera import level_axes
from taichi_sim.viz.colliders import COLLIDER
from taichi_sim.viz.colors import BodyColors, rgb

THINNEST = 0.003
"""The least radius with which a rope is drawn, over the scene's size."""
GROUND = 3.0
"""How far a plane is drawn, in sizes of the scene."""


class SceneSurfaces:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._views = stream, stream.views()
        x = stream.frame()["positions"]
        cloud = np.vstack([view.extent(x[view.body.points]) for view in self._views])
        self._middle = (cloud.min(axis=0) + cloud.max(axis=0)) / 2
        spacing = max(view.body.spacing for view in self._views)
        self._size = max(float(np.linalg.norm(np.ptp(cloud, axis=0))), spacing)
        self._deforming: list[tuple[BodyView, Surface]] = []
        scene = stream.model.scene
        self.description = {
            "type": "surfaces",
            "surfaces": [*self._of_bodies(), *self._of_colliders()],
            "view": {
                "target": in_space(self._middle).tolist(),
                "size": self._size,
                "axes": level_axes(np.array(scene.gravity)).tolist(),
                "azimuth": scene.view.camera.azimuth * (scene.dimensions == 3),
                "elevation": scene.view.camera.elevation * (scene.dimensions == 3),
                "background": rgb(scene.view.background).tolist(),
            },
        }

    def vertices(self) -> bytes:
        """Returns the present vertices of all surfaces that deform, in their order."""
        own = (surface.vertices(self._frame(view)) for view, surface in self._deforming)
        return np.vstack([np.zeros((0, 3)), *own]).astype("<f4").tobytes()

    def _frame(self, view: BodyView) -> BodyFrame:
        view.numbers = self._stream.numbers
        return BodyFrame(view, self._stream.frame(), float(self._stream.times[0]))

    def _of_bodies(self) -> Iterator[dict[str, Any]]:
        colors, system = BodyColors(self._stream), self._stream.model.system
        names = {each.index: reference_to(each.key) for each in system.obstacle_bodies}
        for view in self._views:
            frame = self._frame(view)
            common = {"body": view.body.name, "color": colors(frame).mean(axis=0).tolist()}
            if spheres := view.spheres(frame.own("positions"), str(system.scene.view.mpm)):
                yield common | {"shape": "spheres", "radius": float(spheres.radii.max(initial=0))}
            elif isinstance(surface := view.surface(THINNEST * self._size), RigidParts):
                for part in (each for each in surface.parts if len(each.faces)):
                    mesh = part.vertices - part.center, part.faces
                    yield common | _mesh(mesh, names[part.orientation])
            else:
                self._deforming.append((view, surface))
                count, faces = len(surface.vertices(frame)), surface.faces.tolist()
                yield common | {"shape": "deforming", "count": count, "faces": faces}

    def _of_colliders(self) -> Iterator[dict[str, Any]]:
        system = self._stream.model.system
        view = system.scene.view
        for each in (each for each in system.obstacles if not each.is_free):
            is_plane, name = each.solid.kind == Kind.HALF_SPACE, reference_to(each.key)
            if each.key[0] == "domain" and each.solid.axes[0] @ system.scene.gravity >= 0:
                continue  # The other walls would hide the scene.
            (vertices, faces), moves = self._near(each), each.key in system.obstacles.movers
            color = rgb(view.colors.get(name, view.ground if is_plane else COLLIDER))
            mesh = _mesh((vertices - moves * in_space(each.pivot), faces), name if moves else None)
            yield {"body": None, "color": color.tolist(), "is_plane": is_plane} | mesh

    def _near(self, obstacle: Obstacle) -> Triangles:
        """Returns its mesh. A plane is a square near the bodies, and in 2D lies behind them."""
        solid, reach = obstacle.solid, GROUND * self._size
        if solid.kind == Kind.HALF_SPACE:
            along = solid.axes[1:] @ (self._middle - solid.center)
            solid = replace(solid, center=solid.center + along @ solid.axes[1:])
        vertices, faces = tessellate(solid, reach if solid.kind == Kind.HALF_SPACE else 1e3 * reach)
        if len(self._middle) == 2:
            return vertices - [0, 0, 0.01 * self._size], faces
        is_top = solid.distance(vertices)[faces].min(axis=1) > -1e-6 * reach
        return vertices, faces[is_top] if solid.kind == Kind.HALF_SPACE else faces


def _mesh(triangles: Triangles, pose: str | None) -> dict[str, Any]:
    vertices, faces = (each.tolist() for each in triangles)
    return {"shape": "mesh", "pose": pose, "vertices": vertices, "faces": faces}
