"""The elements by which muscles, loads, chambers and the air act on cloth and rope."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.bodies.cloth_rope.elements import ElementKind, Elements, Material, mean_at, springs
from taichi_sim.bodies.cloth_rope.shells import NEXT, flat_areas, shape_gradients
from taichi_sim.geometry.cavities import enclosed
from taichi_sim.geometry.frames import axes_of, dot, unit
from taichi_sim.geometry.nets import norms
from taichi_sim.model.channels import AIR
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.keys import Key


def load(key: Key, channel: int, body: ThinBody) -> Elements:
    held = np.flatnonzero(body.selections[key])
    fields = {"stiffness": body.size_fractions(key)[held]}
    return springs(ElementKind.LOAD, held[:, None], lambda _: fields, channel=channel)


def sails(body: ThinBody) -> Elements:
    def fields(material: Material) -> dict[str, Any]:
        return {"stiffness": material["air_density"]}

    return springs(ElementKind.SAIL, body.faces, fields, channel=AIR)


@dataclass(frozen=True)
class ClothChamber:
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
    pairs, pulls = (_of_springs if body.flat is None else _of_faces)(body, chosen, direction)

    def fields(material: Material) -> dict[str, Any]:
        return {"stiffness": pulls * mean_at(material[key], pairs)}

    return springs(ElementKind.MUSCLE, pairs, fields, channel=channel)


def _of_springs(body: ThinBody, chosen: np.ndarray, direction: Any) -> tuple[np.ndarray, Any]:
    """Each spring pulls with its stiffness, times its rest length, times the active strain."""
    own = body.elements[0].fields({"stretch": (1.0, 1.0), "damping": 0.0})
    pairs, reach = body.elements[0].members[chosen], own["rest"][chosen]
    if direction is not None:
        spans = body.positions[pairs[:, 1]] - body.positions[pairs[:, 0]]
        reach = (spans @ direction) ** 2 / reach
    return pairs, own["stiffness"][chosen] * reach


def _of_faces(body: ThinBody, chosen: np.ndarray, direction: Any) -> tuple[np.ndarray, Any]:
    """A face's even tension S is exactly a pull of -A ∇Nᵢ·S ∇Nⱼ |e| along each edge."""
    faces, flat = body.faces[chosen], body.flat[chosen]
    slopes = shape_gradients(flat)
    if direction is not None:
        corners = body.positions[faces]
        normals = axes_of(corners)
        along = direction - normals * dot(normals, direction)
        inverse = anp.linalg.inv(
            anp.stack([*(corners[:, i] - corners[:, 0] for i in (1, 2)), normals], 2)
        )
        rates = anp.einsum("fij,fj->fi", inverse[:, :2], along)
        slopes = anp.concatenate([-anp.sum(rates, axis=1, keepdims=True), rates], axis=1)[..., None]
    pulls = -flat_areas(flat)[:, None] * anp.sum(slopes * slopes[:, NEXT], axis=2)
    sides = np.sort(np.stack([faces, faces[:, NEXT]], axis=2), axis=2).reshape(-1, 2)
    pairs, pair_of = np.unique(sides, axis=0, return_inverse=True)
    return pairs, sum_into(pair_of.reshape(-1, 3), pulls * norms(flat[:, NEXT] - flat), len(pairs))
