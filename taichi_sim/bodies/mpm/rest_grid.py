"""An elastic body's own grid, which is fixed in its rest shape (total-Lagrangian MPM).

Each particle has one cell, and the nodes at its corners carry the motion. A field over the cell is
a sum of 2ᵈ modes about the particle: its value, its slope along each edge, and the hourglass modes
(Flanagan and Belytschko 1981). Modes and corners are both in the order of `lattice`.
"""

from functools import cached_property, reduce
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.sparse import csr_array, hstack, vstack
from scipy.sparse.linalg import LinearOperator, eigsh, lsqr

from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.pins import touching
from taichi_sim.constraints.anchors import NARROW, Anchors, anchor_in
from taichi_sim.geometry.corners import find_corners
from taichi_sim.geometry.sampling import lattice, slopes_of
from taichi_sim.geometry.solids import Solid
from taichi_sim.model.sparse import product
from taichi_sim.model.start import Start
from taichi_sim.scene.numbers import Numbers

FIRMEST = 4.0
"""The largest factor by which contact stiffens for a particle that lies close under the surface."""
SHORTEST, LONGEST = 0.4, 1.6
"""The bounds on the distance [cells] between a pin's region and the first free nodes."""


def edge_modes(dimensions: int) -> list[int]:
    """Returns the index of the mode that is the slope along each axis."""
    return [2**power for power in reversed(range(dimensions))]


class RestGrid:
    def __init__(self, body: ParticleBody, first_node: int, start: Start | None) -> None:
        """`start` is given where the run does not start at rest."""
        self.body, samples = body, body.samples
        self.corners = find_corners(body.local_solid, samples)
        self.positions = self.corners.positions @ body.axes
        """The positions of the nodes as laid out [m], (nodes, dimensions)."""
        self.nodes = slice(first_node, first_node + len(self.positions))
        """The range of these nodes among the nodes of all rest grids."""
        self.places = 0.5 + samples.offsets
        """Each particle's coordinates in its cell, from 0 to 1: (particles, dimensions)."""
        self.dimensions = self.positions.shape[1]
        is_whole = np.all(np.abs(samples.variances - 1 / 12) < 1e-9, axis=1, keepdims=True)
        self.reaches = np.where(is_whole, 0.5, samples.radii[:, None] / samples.size)
        """The semi-axes [cells] of each particle's contact ellipsoid, (particles, dimensions)."""
        self.stiffening = np.ones(len(samples.volumes))
        """A factor on each particle's moduli; see `hold`."""
        self.start_positions, self.start_velocities = self.positions, 0 * self.positions
        """The nodes' positions [m] and velocities [m/s] at the start, (nodes, dimensions)."""
        if start:
            self._fit(start)

    @cached_property
    def weights(self) -> csr_array:
        """The matrix that interpolates values at the nodes to the particles."""
        return self.mode(0)

    def mode(self, index: int) -> csr_array:
        """Returns the matrix that maps values at the nodes to one mode of each particle."""
        is_slope = lattice(np.full(self.dimensions, 2))[index]
        factors = (
            np.array([[-1.0, 1.0]]) if sloped else np.column_stack([1 - at, at])
            for sloped, at in zip(is_slope, self.places.T, strict=True)
        )
        weights = reduce(
            lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1),
            factors,
            np.ones((len(self.places), 1)),
        )
        rows = np.arange(len(weights) + 1) * weights.shape[1]
        return csr_array((weights.ravel(), self.corners.nodes.ravel(), rows))

    @cached_property
    def carriers(self) -> Anchors:
        """Each node as a weighted sum of the particles around it."""
        return anchor_in(self.body, self.positions, NARROW)

    @property
    def firmness(self) -> np.ndarray:
        """A factor on the stiffness of each particle's contact, (particles,).

        A flat cell is stiffer than a cube, and so must be the spring that stands for it.
        """
        flatness = max(self.body.spacing / self.body.samples.size.min(), 1)
        return np.clip(0.5 / self.reaches.mean(axis=1), 1, FIRMEST) * flatness**2

    def taken(self, gaps: np.ndarray, node_gaps: np.ndarray) -> np.ndarray:
        """Returns the nodes nearest to a region, given particle and node distances [m] to it."""
        near = np.unique(self.corners.nodes[touching(self.body, gaps)])
        reach = max(0.4999 * self.body.spacing, 1.0001 * node_gaps[near].min(initial=np.inf))
        return near[node_gaps[near] <= reach]

    def hold(self, region: Solid, nodes: np.ndarray) -> None:
        """Makes a clamp end where its region does, though its `nodes` end up to half a cell off.

        A partly held cell gets the stiffness of the length that is really free.
        """
        is_held = np.isin(self.corners.nodes, nodes)
        cells = np.flatnonzero(is_held.any(axis=1) & ~is_held.all(axis=1))
        if not len(cells):
            return
        corners = self.start_positions[self.corners.nodes[cells]]
        held, free = (
            np.sum(corners * chosen[..., None], axis=1) / chosen.sum(axis=1, keepdims=True)
            for chosen in (is_held[cells], ~is_held[cells])
        )
        normals = slopes_of(region, free, 1e-3 * self.body.spacing)
        length = np.abs(np.sum((free - held) * normals, axis=1)) + 1e-9 * self.body.spacing
        share = np.clip(region.distance(free) / length, SHORTEST, LONGEST)
        # A cell that the surface cuts on the pin's side is already shorter than a whole cell.
        filled = 1 - 2 * np.sum(self.body.samples.offsets[cells] @ self.body.axes * normals, axis=1)
        self.stiffening[cells] = 1 / (share * np.clip(filled, 0.75, 1))

    def rest_modes(self, numbers: Numbers) -> Any:
        """Returns the modes of the rest shape [m], (particles, 2ᵈ, dimensions)."""
        rest = self.rest_positions(numbers)
        return anp.stack([product(each, rest) for each in self._modes], axis=1)

    def rest_positions(self, numbers: Numbers) -> Any:
        """Returns the rest positions of the nodes [m], (nodes, dimensions)."""
        return self.positions + (self._follower(numbers) if self.body.rest.differs else 0.0)

    @cached_property
    def sharpness(self) -> np.ndarray:
        """The largest Rayleigh quotient of each cell along each axis: the squared strain over the
        mean squared displacement [1/m²], (particles, dimensions)."""
        return 1 / (self.places * (1 - self.places) * self.body.samples.size**2)

    @cached_property
    def volume_sharpness(self) -> float:
        """The largest Rayleigh quotient [1/m²] of the volume strain, over the whole body.

        Neighbours cannot all swell at once, so it can be as low as a third of a single cell's.
        """
        samples = self.body.samples
        scales = np.tile(self.weights.T @ samples.volumes, self.dimensions) ** -0.5
        divergence = hstack(self._slopes(), format="csr")

        def apply(motion: np.ndarray) -> np.ndarray:
            return scales * (divergence.T @ (samples.volumes * (divergence @ (scales * motion))))

        operator = LinearOperator((len(scales),) * 2, apply, dtype=float)
        start = np.random.default_rng(0).normal(size=len(scales))
        found = eigsh(operator, 1, v0=start, ncv=min(12, len(scales)), tol=1e-4)[0]
        return float(f"{1.02 * found[0]:.3g}")

    @cached_property
    def _modes(self) -> list[csr_array]:
        return [self.mode(index) for index in range(2**self.dimensions)]

    @cached_property
    def _follower(self) -> Any:
        return self.body.rest.follower(self.positions)

    def _slopes(self) -> list[csr_array]:
        """Returns the matrices that differentiate [1/m] nodal values along each lattice axis."""
        modes = zip(edge_modes(self.dimensions), self.body.samples.size, strict=True)
        return [self.mode(index) / size for index, size in modes]

    def _fit(self, start: Start) -> None:
        """Fits the nodes' start to `start` by least squares, since a frame holds only particles."""
        own, size = self.body.points, self.body.spacing
        positions, velocities = (
            self.carriers.locate(x) for x in (start.positions, start.velocities)
        )
        matrices, wanted = [self.weights], [start.positions[own]]
        if not self.body.rest.differs:
            matrices += [size * each for each in self._slopes()]
            wanted += list(
                size * np.moveaxis(start.stored["deformations"][own] @ self.body.axes.T, 2, 0)
            )
        self.start_positions = _fitted(vstack(matrices), np.vstack(wanted), positions)
        self.start_velocities = _fitted(self.weights, start.velocities[own], velocities)


def _fitted(matrix: Any, wanted: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Returns `guess` with the least change for which `matrix` maps it to `wanted`, by column."""
    lacking = (wanted - matrix @ guess).T
    return guess + np.column_stack([lsqr(matrix, each, damp=0.01)[0] for each in lacking])
