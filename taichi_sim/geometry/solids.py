"""Solids: signed distances [m] (negative inside), bounding boxes and volumes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import autograd.numpy as anp
import numpy as np

FAR = 1e9
"""A length [m] that stands for infinity and is safe to square in f32."""

FEW_PARTS = 16
"""A union of up to this many parts queries each; a larger one uses a bounding volume hierarchy."""

Bounds = tuple[np.ndarray, np.ndarray]


class Solid(ABC):
    """A region of space. Its methods take points as arrays of shape (count, dimensions)."""

    @abstractmethod
    def distance(self, points: np.ndarray) -> np.ndarray:
        """Returns the signed distance [m]. The sign is right, but the size may be too small."""

    @property
    @abstractmethod
    def bounds(self) -> Bounds:
        """The lowest and the highest corner of a box that holds the solid."""

    @property
    def middle(self) -> np.ndarray:
        return np.mean(self.bounds, axis=0)

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.distance(points) <= 0

    def require_inside(self) -> None:  # noqa: B027 (only a mesh can lack one)
        """Raises InputError, without a file, if the inside is too ill-defined to make a body."""

    def volume(self, seed: int) -> float:
        """Returns the volume [m³], by quadrature on a Kronecker sequence unless overridden."""
        low, high = self.bounds
        steps = np.sqrt([2.0, 3.0, 5.0][: len(low)])
        shift = np.random.default_rng(seed).random(len(low))
        points = low + (high - low) * ((shift + np.arange(2**18)[:, None] * steps) % 1)
        return float(self.contains(points).mean() * np.prod(high - low))


class Kind(IntEnum):
    BOX = 0
    CYLINDER = 1
    HALF_SPACE = 2
    SAMPLED = 3


@dataclass(frozen=True)
class Primitive(Solid):
    """A box, a cylinder about its first axis, or a half-space, inflated by `rounding`.

    A sphere is a rounded point, and a capsule a rounded segment.
    """

    kind: Kind
    center: np.ndarray
    """[m], (dimensions,)"""
    axes: np.ndarray
    """Orthonormal rows, (dimensions, dimensions)."""
    half: np.ndarray
    """Half the extent along each axis [m], (dimensions,)."""
    rounding: float = 0.0
    """[m]"""

    @property
    def middle(self) -> np.ndarray:
        return self.center

    @property
    def is_ghost(self) -> bool:
        return bool(self.rounding < 0)

    def moved(self, rotation: np.ndarray, shift: np.ndarray) -> "Primitive":
        return replace(self, center=rotation @ self.center + shift, axes=self.axes @ rotation.T)

    def extruded(self) -> "Primitive":
        """Returns the primitive in 3D. A 2D one is extruded infinitely along z."""
        if len(self.center) == 3:
            return self
        axes = anp.concatenate([in_space(self.axes), np.eye(3)[2:]])
        return replace(
            self, center=in_space(self.center), axes=axes, half=anp.append(self.half, FAR)
        )

    @property
    def numbers(self) -> np.ndarray:
        """All its fields as one flat array."""
        rounding = self.rounding * np.ones(1)
        return anp.concatenate(
            [np.array([self.kind]), self.center, anp.ravel(self.axes), self.half, rounding]
        )

    def distance(self, points: np.ndarray) -> np.ndarray:
        local = (points - self.center) @ self.axes.T
        if self.kind == Kind.HALF_SPACE:
            return local[:, 0]
        if self.kind == Kind.CYLINDER:
            local = np.column_stack([local[:, 0], np.linalg.norm(local[:, 1:], axis=1)])
        beyond = np.abs(local) - self.half[: local.shape[1]]
        outside = np.linalg.norm(np.maximum(beyond, 0), axis=1)
        return outside + np.minimum(beyond.max(axis=1), 0) - self.rounding

    @property
    def bounds(self) -> Bounds:
        reach = self.half @ np.abs(self.axes) + self.rounding
        if self.kind == Kind.CYLINDER:
            radial = self.half[1] * np.linalg.norm(self.axes[1:], axis=0)
            reach = self.half[0] * np.abs(self.axes[0]) + radial
        if self.kind == Kind.HALF_SPACE:
            reach = np.full_like(reach, FAR)
        return self.center - reach, self.center + reach

    def volume(self, seed: int) -> float:
        length, radius = 2 * self.half[0], self.rounding
        if self.kind == Kind.CYLINDER:
            return float(math.pi * self.half[1] ** 2 * length)
        if not radius:
            return float(np.prod(2 * self.half))
        if len(self.half) == 2:
            return float(math.pi * radius**2 + 2 * radius * length)
        return float(math.pi * radius**2 * (4 / 3 * radius + length))


def ghost(dimensions: int) -> Primitive:
    """Returns a piece that is far from every point. It carries what is tied to a bare link."""
    nothing = np.zeros(dimensions)
    return Primitive(Kind.BOX, nothing, np.eye(dimensions), nothing, -1e3)


@dataclass(frozen=True)
class Union(Solid):
    parts: Sequence[Solid]

    def distance(self, points: np.ndarray) -> np.ndarray:
        if len(self.parts) <= FEW_PARTS:
            return np.min([part.distance(points) for part in self.parts], axis=0)
        found = np.full(len(points), np.inf)
        gaps = np.array([_gaps_to_box(points, half.bounds) for half in self._halves])
        # The half with the nearer box comes first, and the other only where it may be nearer still.
        for turn in (gaps.argmin(axis=0), 1 - gaps.argmin(axis=0)):
            for at, half in enumerate(self._halves):
                if len(own := np.flatnonzero((turn == at) & (gaps[at] <= np.maximum(found, 0)))):
                    found[own] = np.minimum(found[own], half.distance(points[own]))
        return found

    def contains(self, points: np.ndarray) -> np.ndarray:
        if len(self.parts) <= FEW_PARTS:
            return np.logical_or.reduce([part.contains(points) for part in self.parts])
        found = np.zeros(len(points), bool)
        for half in self._halves:
            if len(own := np.flatnonzero(~found & (_gaps_to_box(points, half.bounds) == 0))):
                found[own] = half.contains(points[own])
        return found

    @cached_property
    def _halves(self) -> tuple["Union", "Union"]:
        """The two children of this node of the bounding volume hierarchy."""
        middles = np.array([part.middle for part in self.parts])
        order = np.argsort(middles[:, np.ptp(middles, axis=0).argmax()], kind="stable")
        first, second = (Union([self.parts[at] for at in own]) for own in np.array_split(order, 2))
        return first, second

    def require_inside(self) -> None:
        for part in self.parts:
            part.require_inside()

    @cached_property
    def bounds(self) -> Bounds:
        parts = self.parts if len(self.parts) <= FEW_PARTS else self._halves
        lows, highs = zip(*(part.bounds for part in parts), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)


@dataclass(frozen=True)
class Difference(Solid):
    kept: Solid
    removed: Solid

    def distance(self, points: np.ndarray) -> np.ndarray:
        return np.maximum(self.kept.distance(points), -self.removed.distance(points))

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.kept.contains(points) & ~self.removed.contains(points)

    def require_inside(self) -> None:
        self.kept.require_inside()

    @property
    def bounds(self) -> Bounds:
        return self.kept.bounds


def _gaps_to_box(points: np.ndarray, bounds: Bounds) -> np.ndarray:
    return np.linalg.norm(points - np.clip(points, *bounds), axis=1)


def in_space(points: np.ndarray) -> np.ndarray:
    """Returns the points in 3D. Those of a 2D scene lie in the plane z = 0."""
    return anp.concatenate([points, np.zeros((*points.shape[:-1], 3 - points.shape[-1]))], axis=-1)


def leaves(solid: Solid) -> list[Solid]:
    """Returns the shapes that a solid is combined from."""
    if isinstance(solid, Difference):
        return leaves(solid.kept) + leaves(solid.removed)
    if isinstance(solid, Union):
        return [leaf for part in solid.parts for leaf in leaves(part)]
    return [solid]
