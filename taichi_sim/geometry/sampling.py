"""Filling a solid with particles."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.geometry.solids import Solid

SUBDIVISIONS = 4
"""Samples along each side of a lattice cell that the surface may cut."""
LEAST_FILL = 0.2
"""A cell that holds less material than this gets no particle."""


@dataclass(frozen=True)
class Samples:
    positions: np.ndarray
    """[m], (points, dimensions)"""
    volumes: np.ndarray
    """[m³], (points,). They add up to the solid's volume."""
    radii: np.ndarray
    """How far a particle's material reaches towards the surface [m], (points,)."""
    coverage: float
    """The part of the solid's volume that the lattice resolved."""


def lattice(counts: np.ndarray) -> np.ndarray:
    """All indices below `counts`, with the last axis running fastest: (points, dimensions)."""
    return np.indices(tuple(counts)).reshape(len(counts), -1).T


def lattice_counts(solid: Solid, spacing: float) -> np.ndarray:
    low, high = solid.bounds
    return np.maximum(np.round((high - low) / spacing), 1).astype(np.int64)


def fill(solid: Solid, spacing: float, seed: int) -> Samples:
    """One particle for each cell of a lattice that fits the solid's bounding box exactly.

    Where the surface cuts a cell, the particle has the volume and the centroid of the part inside.
    So a shape keeps its stiffness and its inertia as the resolution changes.
    """
    low, high = solid.bounds
    counts = lattice_counts(solid, spacing)
    size = (high - low) / counts
    positions = low + (lattice(counts) + 0.5) * size
    distances = solid.distance(positions)
    filled = (distances <= 0).astype(float)

    cut = np.flatnonzero(np.abs(distances) < np.linalg.norm(size) / 2)
    offsets = ((lattice(np.full(len(size), SUBDIVISIONS)) + 0.5) / SUBDIVISIONS - 0.5) * size
    for cells in np.array_split(cut, len(cut) // 20_000 + 1) if len(cut) else ():
        inside = solid.contains((positions[cells, None] + offsets).reshape(-1, len(size)))
        inside = inside.reshape(len(cells), -1)
        filled[cells] = inside.mean(axis=1)
        partial = inside & ~inside.all(axis=1, keepdims=True)
        positions[cells] += partial @ offsets / np.maximum(partial.sum(axis=1, keepdims=True), 1)

    kept = filled >= LEAST_FILL
    positions = positions[kept]
    volumes = filled[kept] * np.prod(size)
    volume = solid.volume(seed) if kept.any() else 0.0
    if not volume:
        return Samples(positions[:0], volumes[:0], volumes[:0], 0.0)
    radii = np.clip(-solid.distance(positions), 0.05 * size.min(), size.max() / 2)
    return Samples(positions, volumes * volume / volumes.sum(), radii, volumes.sum() / volume)
