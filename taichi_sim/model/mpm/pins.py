"""Pins: a distance field that grid nodes look themselves up in, and anchors for the material.

Nodes alone would let go of a face that lies between two planes of them, or that moves off one.
"""

from dataclasses import dataclass

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.sampling import lattice
from taichi_sim.model.body import describe_bounds
from taichi_sim.model.mpm.bodies import ParticleBody
from taichi_sim.model.start import Start
from taichi_sim.scene.scene import Scene

SAMPLES_PER_CELL = 2
TOLERANCE = 1e-3
"""A node this many cells outside a region is on it."""
FADE = 0.75
"""Cells beyond a moving region over which its hold on a node fades, so that no loss jumps."""
REACH = 3
"""Cells around its body within which a pin acts."""


@dataclass(frozen=True)
class Pin:
    corner: np.ndarray
    """The node at which the field starts, counted from `domain.min`, (dimensions,)."""
    distances: np.ndarray
    """To the region at rest, in widths of its fading edge; one axis for each dimension."""
    anchored: np.ndarray
    """The particles whose material is in or touches the region."""
    offsets: np.ndarray
    """From each of those to the nearest point of the region [m], (anchored, dimensions)."""
    pivot: np.ndarray
    """[m], (dimensions,)"""


def build_pins(scene: Scene, bodies: list[ParticleBody], start: Start) -> list[Pin]:
    return [
        _build_pin(scene, body, name, start.positions[body.points])
        for body in bodies
        for name in body.spec.pins
    ]


def _build_pin(scene: Scene, body: ParticleBody, name: str, positions: np.ndarray) -> Pin:
    key = (*body.key, "pins", name)
    cell = scene.grid.cell
    floor = np.array(scene.grid.min)
    region = build_solid(body.spec.pins[name].region, scene.dimensions)

    gaps = region.distance(positions)
    anchored = np.flatnonzero(gaps <= body.samples.radii + 0.1 * body.spacing)
    if not len(anchored):
        cause = f"does not touch '{body.name}' ({describe_bounds(*body.solid.bounds)})"
        raise scene.source.error((*key, "region"), cause, "Move it, or enlarge it.")
    at = positions[anchored]
    nudges = 1e-3 * cell * np.eye(scene.dimensions)
    slopes = np.column_stack(
        [region.distance(at + each) - region.distance(at - each) for each in nudges]
    )
    offsets = -np.maximum(gaps[anchored, None], 0) * slopes / (2e-3 * cell)

    nodes = (positions - floor) / cell
    low, high = ((corner - floor) / cell for corner in region.bounds)
    low = np.floor(np.maximum(low - 1, nodes.min(axis=0) - REACH)).astype(int)
    high = np.ceil(np.minimum(high + 1, nodes.max(axis=0) + REACH)).astype(int)
    counts = (high - low) * SAMPLES_PER_CELL + 1
    cells = region.distance(floor + (low + lattice(counts) / SAMPLES_PER_CELL) * cell) / cell
    width = TOLERANCE if body.spec.pins[name].motion is None else FADE
    distances = ((cells - TOLERANCE) / width).reshape(counts)
    return Pin(
        low,
        distances,
        anchored + body.points.start,
        offsets,
        np.array(body.spec.pins[name].pivot or region.middle),
    )
