"""The elements by which muscles, loads, chambers and the air act on cloth and rope."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.elements import (
    Bound,
    ElementKind,
    Elements,
    Material,
    mean_at,
    springs,
)
from taichi_sim.bodies.cloth_rope.shells import NEXT, flat_areas, shape_gradients
from taichi_sim.geometry.cavities import enclosed
from taichi_sim.geometry.frames import axes_of, unit
from taichi_sim.model.channels import AIR
from taichi_sim.scene.keys import Key


def load(key: Key, blend: np.ndarray, channel: int, body: ThinBody) -> Elements:
    held = np.flatnonzero(body.selections[key])
    fields = {"stiffness": (body.size_fractions(key) * blend)[held]}
    return springs(ElementKind.LOAD, held[:, None], lambda _: fields, channel=channel)


def sails(body: ThinBody) -> Elements:
    def fields(material: Material) -> dict[str, Any]:
        return {"stiffness": material["air_density"]}

    return springs(ElementKind.SAIL, body.faces, fields, channel=AIR)


@dataclass(frozen=True)
class ClothWall:
    key: Key
    faces: np.ndarray
    """The cloth's faces turned outwards, as indices among the points of the scene."""

    def volume(self, positions: np.ndarray) -> float:
        return enclosed((positions, self.faces))


def pressures(faces: np.ndarray, channel: int, body: ThinBody) -> Elements:
    return springs(ElementKind.PRESSURE, faces, lambda _: {"stiffness": 1.0}, channel=channel)


def muscle_pieces(body: ThinBody) -> np.ndarray:
    """Returns the springs or the faces among which a muscle's region chooses."""
    return body.elements[0].members if body.flat is None else body.faces


def muscle(key: Key, channel: int, chosen: np.ndarray, direction: Any, body: ThinBody) -> Elements:
    """Returns the pulls along edges that make a muscle's tension in the `chosen` pieces."""
    direction = None if direction is None else unit(np.array(direction))
    return (_of_springs if body.flat is None else _of_faces)(key, channel, chosen, direction, body)


def _of_springs(
    key: Key, channel: int, chosen: np.ndarray, direction: Any, body: ThinBody
) -> Elements:
    """Each spring pulls with its stiffness, times its rest length, times the active strain."""
    own = body.elements[0].fields({"stretch": (1.0, 1.0), "damping": 0.0})
    pairs, reach = body.elements[0].members[chosen], own["rest"][chosen]
    if direction is not None:
        spans = body.positions[pairs[:, 1]] - body.positions[pairs[:, 0]]
        reach = (spans @ direction) ** 2 / reach

    def fields(material: Material) -> dict[str, Any]:
        return {"stiffness": own["stiffness"][chosen] * reach * mean_at(material[key], pairs)}

    return springs(ElementKind.MUSCLE, pairs, fields, channel=channel)


def _of_faces(
    key: Key, channel: int, chosen: np.ndarray, direction: Any, body: ThinBody
) -> Elements:
    """A face's even tension S is exactly a pull of -A ∇Nᵢ·S ∇Nⱼ |e| along each edge."""
    faces, flat, triangles = body.faces[chosen], body.flat[chosen], body.elements[0]
    slopes = shape_gradients(flat)
    if direction is not None:
        corners = body.positions[faces]
        axes = anp.concatenate([corners[:, 1:] - corners[:, :1], axes_of(corners)[:, None]], axis=1)
        rates = anp.einsum("j,fji->fi", direction, anp.linalg.inv(axes))[:, :2]
        slopes = anp.concatenate([-anp.sum(rates, axis=1, keepdims=True), rates], axis=1)[..., None]
    squares = anp.sum((flat[:, NEXT] - flat) ** 2, axis=2)
    works = -flat_areas(flat)[:, None] * anp.sum(slopes * slopes[:, NEXT], axis=2) * squares

    def fields(material: Material) -> dict[str, Any]:
        own = {
            name: each[chosen] if anp.ndim(each) else each
            for name, each in triangles.fields(material).items()
        }
        return own | {"membrane": mean_at(material[key], faces)[:, None] * (works @ np.eye(3, 4))}

    none = Bound(*np.zeros((2, len(faces), 6)))
    return Elements(
        ElementKind.SHELL_MUSCLE, triangles.members[chosen], fields, lambda _: none, channel
    )
