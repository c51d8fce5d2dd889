"""The points of a rigid piece that are tested against another's distance field for contact."""

from itertools import product
from typing import NamedTuple

import numpy as np

from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.solids import Kind, Primitive

RIM, MAX_ALONG = 48, 32
ON_FIELDS = {2: 96, 3: 300}
INSIDE_FACES = 0.75
"""Where a face's own samples lie, from its centre (0) to its edge (1). They are needed where two
faces match edge to edge, since the samples on those edges have no clear contact normal."""


class ContactSamples(NamedTuple):
    """A piece's contact samples. Each is a ball whose radius is the piece's `rounding`."""

    places: np.ndarray
    """Positions along the piece's axes, from -1 to 1 in units of `half`: (samples, dimensions)."""
    inset: np.ndarray
    """1 where the sample is the largest ball that fits in a cylinder, and else 0."""


def find_contact_samples(solid: Primitive) -> ContactSamples:
    dimensions = len(solid.half)
    if isinstance(solid, Sampled):
        places = _on_field(solid)
    elif solid.kind == Kind.HALF_SPACE or solid.is_ghost:
        places = np.zeros((0, dimensions))
    elif solid.kind == Kind.CYLINDER:
        return _on_cylinder(solid)
    elif solid.rounding:
        places = np.outer(_along(2 * solid.half[0], solid.rounding), np.eye(dimensions)[0])
    else:
        places = _on_box(solid.half)
    return ContactSamples(places, np.zeros(len(places)))


def _along(length: float, spacing: float) -> np.ndarray:
    """Returns points from -1 to 1. Their count is coarse, so a small resize seldom changes it."""
    count = 2 ** np.clip(np.ceil(np.log2(length / spacing) - 0.3), 0, None) if length else 0
    return np.linspace(-1, 1, int(min(count, MAX_ALONG)) + 1)


def _on_box(half: np.ndarray) -> np.ndarray:
    places: list[tuple] = []
    for axis in range(len(half)):
        edges = [[-1.0, 1.0]] * len(half)
        faces = [[-INSIDE_FACES, INSIDE_FACES]] * len(half)
        edges[axis] = list(_along(2 * half[axis], np.sort(half)[-2]))
        faces[axis] = [-1.0, 1.0]
        places += [*product(*edges), *product(*faces)]
    return np.unique(places, axis=0)


def _on_cylinder(solid: Primitive) -> ContactSamples:
    turns = np.arange(RIM) * 2 * np.pi / RIM
    rim = np.column_stack([np.ones(RIM), np.cos(turns), np.sin(turns)])
    ends = np.vstack([rim, rim[:: RIM // 6] * [1, INSIDE_FACES, INSIDE_FACES]])
    reach, radius = solid.half[:2]
    axis = np.outer(_along(2 * max(reach - radius, 0), radius), [1, 0, 0])
    places = np.vstack([ends, ends * [-1, 1, 1], axis])
    return ContactSamples(places, 1.0 * (np.arange(len(places)) >= 2 * len(ends)))


def _on_field(solid: Sampled) -> np.ndarray:
    """Picks the extreme surface points in many directions, then more by farthest-point sampling."""
    near = np.abs(solid.values) < solid.step.max() / 2
    slopes = np.column_stack([each[near] for each in np.gradient(solid.values, *solid.step)])
    slopes /= np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 0.5)
    points = (
        (np.argwhere(near) - 1) * solid.step - solid.half - solid.values[near][:, None] * slopes
    )
    directions = np.array(list(product([-1, 0.01, 1], repeat=len(solid.half))))
    chosen = list(np.unique(np.einsum("pi,ki->pk", points, directions).argmax(axis=0)))
    gaps = np.full(len(points), np.inf)
    for index in range(min(ON_FIELDS[len(solid.half)], len(points))):
        if index == len(chosen):
            chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, np.sum((points - points[chosen[index]]) ** 2, axis=1))
    return points[chosen] / solid.half
