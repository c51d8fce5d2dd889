"""A mesh as a camera sees it, differentiable by its vertices also at outlines and occlusions.

A picture is sampled by rays. Within a pixel of a visible contour, a sample is blended towards the
mean of that contour's two sides. That is a tent filter, so the picture changes continuously as a
contour crosses a pixel, and its derivative is the contour's (as in Laine et al. 2020).
"""

from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.geometry.frames import cross, dot, unit
from taichi_sim.model.sparse import gathered
from taichi_sim.sensors.meshes import SceneMesh

NEAR = 1e-6
"""The depth at which an edge is cut, as a fraction of that of its far end."""


class Hits(NamedTuple):
    """The surface points that some rays meet."""

    faces: np.ndarray
    corners: np.ndarray
    """Their faces' vertices, (rays, 3)."""
    weights: Any
    """Their barycentric coordinates, (rays, 3)."""

    def of(self, values: Any) -> Any:
        """Interpolates the vertices' `values`, (vertices, size), to (rays, size)."""
        return anp.einsum("rk,rki->ri", self.weights, gathered(values, self.corners))


Shader = Callable[[Hits], Any]
"""Gives the values of some surface points, (rays, channels). The background's are 0."""


class _Contours(NamedTuple):
    """Parts of contour edges, which no other contour crosses."""

    edges: np.ndarray
    """The edge's two vertices, (pieces, 2)."""
    spans: np.ndarray
    """Where along it the piece starts and stops, from 0 to 1, (pieces, 2)."""
    cutters: np.ndarray
    """The vertices of the edge that crosses at each of those, or -1, (pieces, 2, 2)."""

    def only(self, chosen: np.ndarray) -> "_Contours":
        return _Contours(*(each[chosen] for each in self))


def projected(homogeneous: Any) -> Any:
    return homogeneous[..., :2] / homogeneous[..., 2:]


class Projection:
    def __init__(self, mesh: SceneMesh, vertices: Any) -> None:
        """The `vertices` are homogeneous: ideal coordinates times depth, and depth [m]."""
        self.mesh, self.vertices, self._plain = mesh, vertices, getval(vertices)
        self._rays = resolve_name("taichi_sim.sensors.kernels.rays")  # Only this needs Taichi.

    def faces_at(self, points: np.ndarray) -> np.ndarray:
        """Returns the face that is seen at each ideal point, or -1."""
        return self._rays.cast(self._plain, self.mesh.faces, points)

    def shows_subject(self, faces: np.ndarray) -> np.ndarray:
        return np.append(self.mesh.is_subject, False)[faces]

    def hits(self, points: Any, faces: np.ndarray) -> Hits:
        corners = self.mesh.faces[faces]
        return Hits(faces, corners, self._rays.barycentric(self.vertices, points, corners))

    def sampled(self, shader: Shader, points: Any) -> Any:
        """Returns the values at ideal points, unfiltered: (points, channels)."""
        faces = self.faces_at(getval(points))
        met = np.flatnonzero(faces >= 0)
        return _placed(shader(self.hits(gathered(points, met), faces[met])), faces >= 0)

    def filtered(self, shader: Shader, points: np.ndarray, is_flat: bool = False) -> Any:
        """Returns the values at ideal points, (points, channels), with smooth contours. A shader
        that `is_flat` changes only at the subject's outline."""
        found = self.sampled(shader, points)
        for pieces in self._contours[is_flat:]:
            nearest = self._nearest(pieces, points, 1.0)
            if not len(near := np.flatnonzero(nearest >= 0)):
                continue
            ends = projected(self._ends(pieces.only(nearest[near]), self.vertices)[0])
            along, distances = _closest(ends, points[near])
            # Just inside a piece's ends, its two sides are still its own.
            sides = self.sampled(shader, anp.concatenate(self._sides(ends, 0.001 + 0.998 * along)))
            means = (sides[: len(near)] + sides[len(near) :]) / 2
            found = found + _placed(
                (1 - distances) ** 2 * (means - gathered(found, near)), nearest >= 0
            )
        return found

    @property
    def has_outline(self) -> bool:
        return bool(len(self._contours[1].edges))

    def outline_distances(self, points: np.ndarray) -> Any:
        """Returns the distance [pixels] from each ideal point to the subject's outline."""
        ends = self._ends(self._outline_near(points), self.vertices)[0]
        return _closest(projected(ends), points)[1][:, 0]

    def material_at(self, points: np.ndarray) -> tuple[np.ndarray, Any]:
        """Returns the subject's point that is seen at or nearest to each ideal point, as three
        vertices and their weights."""
        faces = self.faces_at(points)
        is_on = self.shows_subject(faces)
        on, pieces = self.hits(points[is_on], faces[is_on]), self._outline_near(points[~is_on])
        ends, spans = self._ends(pieces, self.vertices)
        along = _closest(projected(ends), points[~is_on])[0]
        along = along * ends[:, 0, 2:] / (along * ends[:, 0, 2:] + (1 - along) * ends[:, 1, 2:])
        along = spans[:, :1] + along * (spans[:, 1:] - spans[:, :1])
        weights = anp.concatenate([on.weights, anp.hstack([1 - along, along, 0 * along])])
        order = np.argsort(np.argsort(~is_on, kind="stable"))
        return np.vstack([on.corners, pieces.edges[:, [0, 1, 1]]])[order], weights[order]

    def _outline_near(self, points: np.ndarray) -> _Contours:
        return self._contours[1].only(self._nearest(self._contours[1], points, np.inf))

    def _nearest(self, pieces: _Contours, points: np.ndarray, reach: float) -> np.ndarray:
        return self._rays.nearest(projected(self._ends(pieces, self._plain)[0]), points, reach)

    @cached_property
    def _contours(self) -> tuple[_Contours, _Contours]:
        """The visible pieces: the inner ones, and those that bound the subject's silhouette."""
        pieces = self._pieces()
        ends = self._ends(pieces, self._plain)[0]
        flat = projected(ends)
        points = np.vstack(self._sides(flat, 0.5))
        faces = self.faces_at(points)
        depths, met = np.full(len(points), np.inf), faces >= 0
        hits = Projection(self.mesh, self._plain).hits(points[met], faces[met])
        depths[met] = hits.of(self._plain[:, 2:])[:, 0]
        own = 2 / np.sum(1 / ends[..., 2], axis=1)
        is_outline = np.not_equal(*self.shows_subject(faces).reshape(2, -1))
        is_visible = depths.reshape(2, -1).min(axis=0) > own * (1 - 1e-4)
        has_length = np.abs(flat[:, 1] - flat[:, 0]).max(axis=1) > self._rays.resolution()
        is_inner = is_visible & ~is_outline
        return pieces.only(is_inner & has_length), pieces.only(is_outline & has_length)

    def _pieces(self) -> _Contours:
        """Returns the edges whose faces both lie on one side in the picture, cut at crossings."""
        a, b, c, d = (self._plain[each] for each in self.mesh.hinges.T)
        planes = cross(a, b)
        is_contour = (dot(planes, c) * dot(planes, d) >= 0)[:, 0] & (np.maximum(a, b)[:, 2] > 0)
        edges, planes = self.mesh.hinges[is_contour, :2], planes[is_contour]
        first, second = self._plain[edges, 2].T
        cut = (NEAR * np.maximum(first, second) - first) / np.where(
            first == second, 1, second - first
        )
        spans = np.column_stack([np.where(first > 0, 0, cut), np.where(second > 0, 1, cut)])
        whole = _Contours(edges, spans, np.full((len(edges), 2, 2), -1))
        pairs = self._rays.crossings(projected(self._ends(whole, self._plain)[0]))
        pairs = pairs[(edges[pairs[:, 0], :, None] != edges[pairs[:, 1], None]).all(axis=(1, 2))]
        own, other = np.vstack([pairs, pairs[:, ::-1]]).T
        heights = np.einsum("pki,pi->kp", self._plain[edges[own]], planes[other])
        is_clear = heights[0] != heights[1]
        own, other, heights = own[is_clear], other[is_clear], heights[:, is_clear]
        owners = np.concatenate([np.repeat(np.arange(len(edges)), 2), own])
        places = np.append(spans, np.clip(heights[0] / (heights[0] - heights[1]), *spans[own].T))
        cutters = np.vstack([whole.cutters.reshape(-1, 2), edges[other]])
        order = np.lexsort([cutters[:, 0], places, owners])
        ends = np.column_stack([order[:-1], order[1:]])[np.diff(owners[order]) == 0]
        return _Contours(edges[owners[ends[:, 0]]], places[ends], cutters[ends])

    def _ends(self, pieces: _Contours, vertices: Any) -> tuple[Any, Any]:
        """Returns the pieces' homogeneous ends, (pieces, 2, 3), and their `spans`."""
        corners, spans = gathered(vertices, pieces.edges), pieces.spans
        a, b = corners[:, :1], corners[:, 1:]
        if vertices is not self._plain:  # A crossing slides along its edge.
            cutters, is_cut = (
                gathered(vertices, np.maximum(pieces.cutters, 0)),
                pieces.cutters[..., 0] >= 0,
            )
            planes = cross(cutters[:, :, 0], cutters[:, :, 1])
            height = dot(planes, a + spans[..., None] * (b - a))[..., 0]
            rate = np.where(is_cut, getval(dot(planes, a - b))[..., 0], np.inf)
            spans = spans + (height - getval(height)) / rate
        return a + spans[..., None] * (b - a), spans

    def _sides(self, ends: Any, along: Any) -> tuple[Any, Any]:
        """Returns the ideal points just to the left and to the right of a place on each segment."""
        span = ends[:, 1] - ends[:, 0]
        place = ends[:, 0] + along * span
        aside = self._rays.resolution() * unit(span)[:, ::-1] * np.array([-1, 1])
        return place + aside, place - aside


def _placed(rows: Any, chosen: np.ndarray) -> Any:
    """Returns the rows at the `chosen` places, among rows of zeros."""
    padded = anp.concatenate([np.zeros((1, rows.shape[1])), rows])
    return gathered(padded, np.cumsum(chosen) * chosen)


def _closest(ends: Any, points: np.ndarray) -> tuple[Any, Any]:
    """Returns how far along its segment each point's nearest place is, and its distance."""
    span, offsets = ends[:, 1] - ends[:, 0], points - ends[:, 0]
    along = anp.clip(dot(offsets, span) / (dot(span, span) + 1e-30), 0, 1)
    gaps = offsets - along * span
    return along, anp.sqrt(dot(gaps, gaps) + 1e-30)
