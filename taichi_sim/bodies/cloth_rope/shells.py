"""Cloth on any mesh: triangles that stretch and bend, with a director at each vertex."""

from collections.abc import Mapping
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.cloth_rope.directors import Directors
from taichi_sim.bodies.cloth_rope.elements import (
    Bound,
    ElementKind,
    Elements,
    Material,
    mean_at,
    penalty,
    springs,
)
from taichi_sim.bodies.cloth_rope.strains import SHEAR_WEIGHT
from taichi_sim.geometry.frames import axes_of, cross, dot, unit
from taichi_sim.geometry.nets import Net, corner_signs, norms
from taichi_sim.model.sparse import sum_into

GYRATION = 0.05
"""A director's squared length over its vertex's area, in a regular mesh. That is near the inertia
of the arcs between the vertices, and with it the directors do not shorten the explicit step."""
SLOWEST = 500.0
"""The least frequency [rad/s] with which a director keeps its length."""
RIPPLE = 0.5
"""An equilateral triangle's `ripple`. With less, an irregular strip wrinkles at 1% strain."""
BEARABLE, LONGEST_DAMPING = 0.015, 0.2
"""These limit `_mesh_damping`: by the ratio of stretch to bending, and in seconds."""
UNUSUAL = 1.3
"""A face that is this much stiffer for its mass than the median is damped less, in proportion. It
would be far beyond critical damping, and shorten every explicit step."""
ONSET = 0.9
"""The fraction of `strain_limit` at which the threads begin to stiffen."""
NEXT = [1, 2, 0]


class Shell(Directors):
    def __init__(self, net: Net, flat: np.ndarray, sizes: np.ndarray, is_isotropic: bool) -> None:
        self._net, self._is_isotropic = net, is_isotropic
        self._signs = corner_signs(net)
        # Each face lends its corners inertia, so that those on a border turn no faster than others.
        moments = np.bincount(net.faces.ravel(), np.repeat(flat_areas(flat) ** 2, 3)) * (2 / 3)
        self._lengths = np.sqrt(GYRATION * moments / sizes)
        rates = np.sum(shape_gradients(flat) ** 2, axis=(1, 2)) * _compression(flat)
        self._shares = np.minimum(UNUSUAL * np.median(rates) / rates, 1)[:, None] ** [1, 2]
        """The share that each face has of the damping of stretch and of bending."""
        self.carriers = net.faces[np.unique(net.faces, return_index=True)[1] // 3]

    def masses(self, x: Any, sizes: Any, material: Material) -> Any:
        return material["area_density"] * sizes

    def at_start(self, x: Any, start: Any, material: Material, stored: Mapping[str, Any]) -> Any:
        if stored:
            return np.stack([stored["directors"], stored["director_rates"]])
        return self._normals(start) * self._lengths[:, None] * np.array([1.0, 0.0])[:, None, None]

    def held(self, vertices: np.ndarray) -> np.ndarray:
        faces = self._net.faces
        return np.isin(np.arange(len(vertices)), faces[vertices[faces].all(axis=1)])

    def director_springs(self, sizes: Any) -> Elements:
        def fields(material: Material) -> dict[str, Any]:
            mass = material["area_density"] * sizes
            limp = anp.minimum(SLOWEST**2 * mass, sum(material["stretch"]) / 8)
            stiffness = limp + material["twist"] / self._lengths**2
            return penalty(stiffness, mass) | {"rest": self._lengths}

        members = len(sizes) + np.arange(len(sizes))[:, None]
        return springs(ElementKind.DIRECTOR, members, fields, 1.0)

    def triangles(self, x: Any, flat: Any, curved: bool) -> Elements:
        """`flat` is each face's corners at rest, along the warp and the weft [m], (faces, 3, 2)."""
        faces, edges = self._net.faces, flat[:, NEXT] - flat
        inverses, area = 1 / norms(edges), flat_areas(flat)
        u, v = edges[..., 0] * inverses, edges[..., 1] * inverses
        geometry = {
            "to_tensor": anp.linalg.inv(anp.stack([u * u, v * v, 2 * u * v], axis=2)),
            "inverse_lengths": inverses,
            "ripple": RIPPLE * _compression(flat),
            "signs": self._signs,
            "rest_facing": 1.0,
            "is_isotropic": float(self._is_isotropic),
        }
        if curved:
            own, corners = self._normals(x)[faces] * self._signs[..., None], x[faces]
            tangents = unit(corners[:, NEXT] - corners)
            tilts = [dot(each, tangents)[..., 0] for each in (own, own[:, NEXT])]
            geometry["rest_tilts"] = anp.stack(tilts, axis=1)
            geometry["rest_facing"] = dot(own, axes_of(corners)[:, None])[..., 0]

        def fields(material: Material) -> dict[str, Any]:
            def at(*values: Any) -> Any:
                return anp.stack([mean_at(each, faces) for each in values], axis=1)

            own = material["area_density"], sum(material["stretch"]) / 2, material["twist"]
            limit = ONSET * material.get("strain_limit", 1.0), material.get("limit_modulus", 0.0)
            return geometry | {
                "membrane": area[:, None] * at(*self._moduli(material)),
                "limit": anp.stack([mean_at(limit[0], faces), area * limit[1]], axis=1),
                "bending": area[:, None] * at(*material["bending"], 2 * material["twist"]),
                "rigidity": mean_at(material["twist"], faces),
                "damping": at(material["damping"], material["bending_damping"]) * self._shares
                + _mesh_damping(area, *anp.transpose(at(*own)))[:, None]
                * self._shares
                * np.array([0.0, 1.0]),
            }

        def bound(material: Material) -> Bound:
            own = fields(material)
            return _bound(own, shape_gradients(getval(flat)), self._lengths[faces])

        return Elements(ElementKind.SHELL, np.hstack([faces, faces + len(x)]), fields, bound)

    def _moduli(self, material: Material) -> tuple[Any, Any, Any, Any]:
        """Returns the moduli [N/m] of warp, weft, their coupling and shear, in plane stress."""
        (warp, weft), ratio = material["stretch"], material.get("poisson_ratio", 0.0)
        confined = 1 / (1 - ratio**2 * weft / warp)
        shear = material.get("shear_stiffness", 0.2 / (1 / warp + 1 / weft))
        return (
            confined * warp,
            confined * weft,
            confined * ratio * weft,
            shear * (not self._is_isotropic),
        )

    def _normals(self, x: Any) -> Any:
        """Returns the unit normals at the vertices. Max's weights (1999) are exact on a sphere."""
        corners = x[self._net.faces]
        leaving = corners[:, NEXT] - corners
        arriving = leaving[:, [2, 0, 1]]
        weighted = cross(arriving, leaving) / (dot(leaving, leaving) * dot(arriving, arriving))
        weighted = weighted * self._signs[..., None]
        sums = [sum_into(self._net.faces, weighted[..., axis], len(x)) for axis in range(3)]
        return unit(anp.stack(sums, axis=1))


def signed_areas(flat: Any) -> Any:
    a, b = flat[:, 1] - flat[:, 0], flat[:, 2] - flat[:, 0]
    return (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2


def flat_areas(flat: Any) -> Any:
    return anp.abs(signed_areas(flat))


def shape_gradients(flat: Any) -> Any:
    """Returns the gradient of each corner's barycentric weight [1/m], (faces, 3, 2)."""
    inverse = anp.swapaxes(anp.linalg.inv(flat[:, 1:] - flat[:, :1]), 1, 2)
    return anp.concatenate([-anp.sum(inverse, axis=1, keepdims=True), inverse], axis=1)


def _mesh_damping(area: Any, density: Any, stretch: Any, rigidity: Any) -> Any:
    """Returns the damping [s] that stills bending waves as short as the mesh can carry. It cannot
    resolve those, and their ringing makes gradients chaotic. The damping falls with the square of
    the edges' length, and is held to what an explicit step bears at little cost."""
    critical = anp.sqrt((rigidity + 1e-30) / density) / area
    bearable = rigidity / (BEARABLE * anp.sqrt(stretch * density * area**3))
    return 1 / anp.sqrt(critical**2 + bearable**2 + LONGEST_DAMPING**-2)


def _compression(flat: Any) -> Any:
    """Returns the sum over each face's edges of the most compression that a tension of the face can
    put on them. That is 1 for an equilateral triangle, and far more for an obtuse one."""
    slopes, squares = shape_gradients(flat), anp.sum((flat[:, NEXT] - flat) ** 2, axis=2)
    worst = norms(slopes) * norms(slopes[:, NEXT]) + anp.sum(slopes * slopes[:, NEXT], axis=2)
    return anp.sum(squares * worst, axis=1) / 2


def _bound(own: dict[str, Any], slopes: np.ndarray, lengths: np.ndarray) -> Bound:
    """Returns Gershgorin's bound for triangles with these fields. `lengths` are the directors'."""

    def of_membrane(moduli: np.ndarray) -> np.ndarray:
        rows = np.abs(np.einsum("fia,fa,fja->fij", slopes, moduli, slopes)).sum(axis=2)
        # A curled edge's length follows the tilts of its directors, by up to an eighth.
        curling = moduli.max(axis=1) * own["ripple"] / RIPPLE
        return np.hstack([1.1 * rows, curling[:, None] / (12 * lengths**2)])

    warp, weft, coupling, shear = own["membrane"].T
    elastic = of_membrane(np.column_stack([warp, weft]) + (np.abs(coupling) + 3 * shear)[:, None])
    inverses = own["inverse_lengths"]
    curving = own["to_tensor"] * inverses[:, None]
    stiffness = np.abs(np.einsum("fai,fa,faj->fij", curving, own["bending"], curving))
    # The directors alone curve an edge. Its ends' motion only shears it, and so is bounded apart.
    turning = 1.5 * stiffness.sum(axis=2) + own["rigidity"][:, None] * SHEAR_WEIGHT
    shearing = own["rigidity"][:, None] * 4 * SHEAR_WEIGHT * inverses**2
    shearing = shearing + 0.5 * stiffness.sum(axis=2) * inverses**2
    at_corners = [each + each[:, [2, 0, 1]] for each in (shearing, turning)]
    bent = np.hstack([at_corners[0], at_corners[1] / lengths**2])
    limited = of_membrane(own["limit"][:, [1, 1]])
    viscous = own["damping"][:, :1] * elastic + own["damping"][:, 1:] * bent
    return Bound(elastic + bent + limited, viscous)
