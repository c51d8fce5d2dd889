"""The view of a robot: its links' visual shapes, or else their collision shapes, or else bars."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.robot.body import LinkBody, RobotBody
from taichi_sim.bodies.robot.shapes import Triangles, as_triangles
from taichi_sim.bodies.view import BodyView, RigidPart, RigidParts, Surface
from taichi_sim.errors import InputError
from taichi_sim.geometry.placement import segment
from taichi_sim.geometry.solids import Kind, Primitive
from taichi_sim.geometry.tessellation import merged, tessellate
from taichi_sim.scene.numbers import Numbers


class RobotView(BodyView[RobotBody]):
    stress_unit = ""
    needs_surface = True

    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        parts = [(self._part(link), link) for link in self.body.links]

        def arms(numbers: Numbers) -> Any:
            return anp.concatenate([part.vertices - link.center(numbers) for part, link in parts])

        return RigidParts([part for part, _ in parts], arms)

    def extent(self, positions: np.ndarray) -> np.ndarray:
        radii = np.array([link.bounding_radius for link in self.body.links])[:, None, None]
        return (positions[:, None] + 0.7 * radii * np.vstack([np.eye(3), -np.eye(3)])).reshape(
            -1, 3
        )

    def own_colors(self) -> np.ndarray:
        return np.array([link.color or [np.nan] * 3 for link in self._given])

    @cached_property
    def _given(self) -> tuple:
        return self.body.start.mechanism.description.links

    def _part(self, link: LinkBody) -> RigidPart:
        given = self._given[link.link]
        vertices, faces = merged(self._shapes(link))
        return RigidPart(
            given.name, link.index, given.parent, link.center(self.numbers), vertices, faces
        )

    def _shapes(self, link: LinkBody) -> list[Triangles]:
        given = self._given[link.link]
        for shapes in (given.visuals, given.collisions):
            if shapes and all(each.missing is None for each in shapes):
                with suppress(InputError):  # A broken mesh changes only the looks.
                    return [as_triangles(each) for each in shapes]
        is_bare = not any(each.visuals or each.collisions for each in self._given)
        return (
            self._bars(link)
            if given.visuals or given.collisions or (is_bare and given.mass)
            else []
        )

    def _bars(self, link: LinkBody) -> list[Triangles]:
        """Returns capsules from a link's origin to its children's, or else to its centre."""
        ends = [each.origin[:3, 3] for each in self._given if each.parent == link.link]
        radius = np.ptp(self.body.rest.bounds, axis=0).max() / 30
        solids = [Primitive(Kind.BOX, np.zeros(3), np.eye(3), np.zeros(3), 1.3 * radius)]
        for end in (each for each in ends or [link.center(self.numbers)] if each.any()):
            axis = segment(np.zeros(3), end)
            solids.append(Primitive(Kind.BOX, axis.center, axis.axes, axis.half, radius))
        return [tessellate(each, np.inf) for each in solids]
