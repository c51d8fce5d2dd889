"""Pins, as distance fields that the grid's nodes look themselves up in."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.sampling import lattice
from taichi_sim.model.mpm.bodies import ParticleBody
from taichi_sim.model.system import describe_bounds
from taichi_sim.scene.keys import Key
from taichi_sim.scene.scene import Scene

SAMPLES_PER_CELL = 2
TOLERANCE = 1e-3
"""A node this many cells outside a region is on it."""
REACH = 3
"""Cells around its body within which a pin acts."""


@dataclass(frozen=True)
class Pin:
    key: Key
    corner: np.ndarray
    """The node at which the field starts, counted from `domain.min`, (dimensions,)."""
    distances: np.ndarray
    """To the region at rest, in cells, less the tolerance; one axis for each dimension."""


def build_pins(scene: Scene, bodies: list[ParticleBody]) -> list[Pin]:
    return [_build_pin(scene, body, name) for body in bodies for name in body.spec.pins]


def _build_pin(scene: Scene, body: ParticleBody, name: str) -> Pin:
    key, cell, floor = (*body.key, "pins", name), scene.grid.cell, np.array(scene.grid.min)
    region = build_solid(body.spec.pins[name].region, scene.dimensions)

    def distance(nodes: np.ndarray) -> np.ndarray:
        return region.distance(floor + nodes * cell) / cell - TOLERANCE

    nearest = np.unique(np.round((body.samples.positions - floor) / cell), axis=0)
    stencil = lattice(np.full(scene.dimensions, 3)) - 1
    if not np.any(distance(np.unique(np.vstack(nearest[:, None] + stencil), axis=0)) <= 0):
        cause = f"holds no grid node of '{body.name}' ({describe_bounds(*body.solid.bounds)})"
        fix = f"Nodes lie at `domain.min` plus whole cells of {cell:g} m: move it, or enlarge it."
        raise scene.source.error((*key, "region"), cause, fix)
    low, high = ((corner - floor) / cell for corner in region.bounds)
    low = np.maximum(np.floor(low) - 1, nearest.min(axis=0) - REACH).astype(int)
    high = np.minimum(np.ceil(high) + 1, nearest.max(axis=0) + REACH).astype(int)
    counts = (high - low) * SAMPLES_PER_CELL + 1
    return Pin(key, low, distance(low + lattice(counts) / SAMPLES_PER_CELL).reshape(counts))
