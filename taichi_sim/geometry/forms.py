"""The shape of a rigid body or a collider: its pieces for contact, and its volume moments."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.distances import sample_distances
from taichi_sim.geometry.placement import pose, primitive
from taichi_sim.geometry.sampling import fill
from taichi_sim.geometry.solids import FAR, Kind, Primitive, Solid, Union
from taichi_sim.scene.shapes import Box, Capsule, Mesh, Plane, Sphere, turns_about_its_box

LARGEST_UNSIZED = 20.0
"""The size [m] above which a mesh without a unit is assumed not to be in metres."""
MAX_PIECES = 1000
"""The limit on a union's parts. Each is an obstacle of its own, which every step has to test."""
QUADRATURE = 40_000
"""Roughly the number of quadrature points for a shape whose moments have no formula."""


class Moments(NamedTuple):
    volume: Any
    """[m³]"""
    center: Any
    """[m], (dimensions,)"""
    spread: Any
    """The mean of r rᵀ about the centre [m²], (dimensions, dimensions)."""


class Form:
    """A rigid shape. Its methods take the shape again with new numbers, and are differentiable.

    A primitive may differ in all numbers, and any other shape in its `rotate` and `translate`.
    """

    def __init__(
        self,
        shape: Any,
        dimensions: int,
        reach: float,
        thickness: float | None,
        least: float,
        radii: tuple[float, ...],
    ) -> None:
        """`reach`, `thickness` and `least` are passed to `sample_distances`.

        `radii` are the contact radii [m] of the scene's cloth and rope.
        """
        self._world = np.eye(dimensions)
        self._is_primitive = isinstance(shape, Box | Sphere | Capsule | Plane)
        if not self._is_primitive:
            unposed = {"translate": None} | ({} if turns_about_its_box(shape) else {"rotate": None})
            self._solid = build_solid(shape.model_copy(update=unposed), dimensions)
            require_sized(shape, np.ptp(self._solid.bounds, axis=0).max())
            if (count := len(_united(self._solid))) > MAX_PIECES:
                cause = (
                    f"is a union of {count:,} parts, and the most for contact are {MAX_PIECES:,}"
                )
                raise InputError(cause, fix="Give it as one mesh.")
            self._pieces = [
                part
                if isinstance(part, Primitive)
                else replace(sample_distances(part, reach, thickness, least), radii=radii)
                for part in _united(self._solid)
            ]
            if any(each.kind == Kind.SAMPLED and each.values.min() > 0 for each in self._pieces):  # type: ignore[attr-defined]
                raise InputError("is empty")

    def pieces(self, shape: Any) -> list[Primitive]:
        own = [primitive(shape, len(self._world))] if self._is_primitive else self._pieces
        return [piece.moved(*self._pose(shape)) for piece in own]

    def center(self, shape: Any) -> Any:
        """Returns the centre [m] of a primitive, or else of the box around the finite pieces."""
        if self._is_primitive:
            return self.pieces(shape)[0].center
        marks: list[Any] = [each.bounds for each in self._pieces if each.kind != Kind.HALF_SPACE]
        corners = np.vstack(marks or [self._pieces[0].center])
        rotation, shift = self._pose(shape)
        return rotation @ ((corners.min(axis=0) + corners.max(axis=0)) / 2) + shift

    def moments(self, shape: Any) -> Moments:
        if self._is_primitive:
            return _of_primitive(self.pieces(shape)[0])
        volume, center, spread = self._measured
        rotation, shift = self._pose(shape)
        return Moments(
            volume, rotation @ center + shift, rotation @ spread @ anp.transpose(rotation)
        )

    def _pose(self, shape: Any) -> tuple[Any, Any]:
        if turns_about_its_box(shape):
            shape = shape.model_copy(update={"rotate": None})
        return pose(shape, self._world, 0 * self._world[0])

    @cached_property
    def _measured(self) -> Moments:
        self._solid.require_inside()
        if hasattr(self._solid, "exact_moments") and (exact := self._solid.exact_moments()):
            return Moments(*exact)
        extent = np.ptp(self._solid.bounds, axis=0)
        spacing = max((extent.prod() / QUADRATURE) ** (1 / len(extent)), extent.max() / 1000)
        samples = fill(self._solid, spacing, seed=0)
        if len(samples.volumes) <= len(samples.lost):
            raise InputError("has no volume", fix="A rigid body must be solid.")
        shares = samples.volumes / samples.volumes.sum()
        arms = samples.positions - (center := shares @ samples.positions)
        spread = np.einsum("p,pi,pj->ij", shares, arms, arms) + spacing**2 / 12 * self._world
        return Moments(samples.volumes.sum(), center, spread)


def require_sized(shape: Any, size: float) -> None:
    if isinstance(shape, Mesh) and not shape.sized_by and FAR > size > LARGEST_UNSIZED:
        fix = "If it is in millimetres, add `units: mm`; if it is not, `units: m`."
        raise InputError(f"is {size:.3g} m across", fix=fix)


def _united(solid: Solid) -> list[Solid]:
    if isinstance(solid, Union):
        return [each for part in solid.parts for each in _united(part)]
    return [solid]


def _of_primitive(solid: Primitive) -> Moments:
    half = solid.half
    radius = solid.rounding
    along = np.eye(len(solid.half))[0]
    if solid.kind == Kind.CYLINDER:
        volume = 2 * math.pi * anp.prod(half)
        squares = half**2 / (4 - along)
    elif not getval(radius):
        volume, squares = anp.prod(2 * half), half**2 / 3
    else:  # A capsule is a shaft with half a ball at each end.
        is_flat, reach = len(half) == 2, half[0]
        shaft = 2 * reach * (2 * radius if is_flat else math.pi * radius**2)
        ball = math.pi * radius**2 * (1 if is_flat else 4 / 3 * radius)
        lift = radius * (4 / (3 * math.pi) if is_flat else 3 / 8)
        of_shaft = along * reach**2 / 3 + (1 - along) * radius**2 / (3 if is_flat else 4)
        of_ball = radius**2 / (4 if is_flat else 5) + along * reach * (reach + 2 * lift)
        volume = shaft + ball
        squares = (shaft * of_shaft + ball * of_ball) / volume
    return Moments(
        volume, solid.center, anp.transpose(solid.axes) @ (squares[:, None] * solid.axes)
    )
