"""Anchors: material points that lie between the simulated ones.

An anchor is a weighted sum of points. The weights are exact for any affine motion, so a force on
an anchor, shared out by the same weights, keeps both its total and its moment.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.bodies.base import Body
from taichi_sim.scene.numbers import Numbers

NO_OBSTACLE = -1
WIDE, NARROW = (2.4, {2: 28, 3: 88}), (1.9, {2: 10, 3: 20})
"""A support radius in spacings, and the most particles within it. `NARROW` is for a surface."""


class Anchors(NamedTuple):
    points: np.ndarray
    """The indices of the points that each anchor follows, (anchors, shares)."""
    weights: Any
    """The weights of those points, (anchors, shares)."""
    offsets: Any = None
    """For anchors on an obstacle instead: their positions in its frame [m], (anchors, 3)."""
    obstacle: int = NO_OBSTACLE

    @classmethod
    def on_obstacle(cls, obstacle: int, offsets: Any) -> "Anchors":
        return cls(np.zeros((len(offsets), 0), int), np.zeros((len(offsets), 0)), offsets, obstacle)

    def locate(self, positions: Any) -> Any:
        return anp.sum(self.weights[..., None] * positions[self.points], axis=1)


def anchor_in(body: Body, at: Any, size: tuple = WIDE) -> Anchors:
    """Returns moving least squares anchors, which are smooth in `at`.

    `at` must be within a spacing of the body.
    """
    dimensions = body.positions.shape[1]
    # An implicit step couples all points of a term, so a solid's anchors have few.
    size = NARROW if body.volume_mesh else size
    reach = size[0] * body.spacing_at(getval(at))[:, None, None]
    count = min(size[1][dimensions], len(body.sizes))
    near = KDTree(body.positions).query(getval(at), range(1, count + 1))[1]
    arms = (body.positions[near] - at[:, None]) / reach
    closeness = anp.maximum(1 - anp.sum(arms**2, axis=2), 0.0) ** 3 * body.sizes[near]
    closeness = closeness / anp.sum(closeness, axis=1, keepdims=True)
    middle = anp.sum(closeness[..., None] * arms, axis=1)
    arms = arms - middle[:, None]
    # The moment matrix of a single layer of particles is singular, so it is regularised.
    spread = anp.einsum("ak,aki,akj->aij", closeness, arms, arms) + 1e-4 * np.eye(dimensions)
    lean = anp.einsum("aij,aj->ai", anp.linalg.inv(spread), middle)
    weights = closeness * (1 - anp.sum(arms * lean[:, None], axis=2))
    return Anchors(near + body.points.start, weights)


def anchor_on(body: Body, at: np.ndarray) -> Anchors:
    """Returns anchors at the nearest points of a cloth's faces or a rope's segments."""
    found, width = [body.nearest(each) for each in at], body.intrinsic_dimensions + 1
    points, weights = (
        np.array([np.pad(each, (0, width - len(each))) for each in column])
        for column in zip(*found, strict=True)
    )
    return Anchors(points + body.points.start, weights)


def least_fill(body: Body, anchors: Anchors, numbers: Numbers) -> float:
    """Returns the least fraction of material that `occupancy` leaves around any of the anchors."""
    fill = body.material_fraction(numbers)
    sizes = np.abs(anchors.weights)
    return float(
        np.min(np.sum(sizes * fill[anchors.points - body.points.start], axis=1) / sizes.sum(axis=1))
    )


def gaps_to(body: Body, at: np.ndarray) -> np.ndarray:
    """Returns the distance from each of `at` to the body's nearest particle, in spacings."""
    return KDTree(body.positions).query(at)[0] / body.spacing_at(at)


def as_inputs(sets: Sequence[Anchors]) -> dict[str, Any]:
    offsets = [
        np.zeros((len(each.points), 3)) if each.offsets is None else each.offsets for each in sets
    ]
    return {
        # The points that make up the anchors, and their weights in them: (shares,) each.
        "anchor_points": np.concatenate([each.points.ravel() for each in sets]),
        "anchor_weights": anp.concatenate([anp.ravel(each.weights) for each in sets]),
        "anchor_offsets": anp.concatenate(offsets),  # [m] in an obstacle's axes, (anchors, 3)
    }
