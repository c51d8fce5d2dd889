"""Sewing a pattern's panels together around obstacles, to get the shape in which a run starts.

This is geometry and not physics. The seams are drawn shut by projective dynamics (Bouaziz et al.
2014), without friction. A slight pressure and smoothing keep the cloth free of folds meanwhile.
"""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product

import igl
import numpy as np
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from taichi_sim.cache import cache_file, store
from taichi_sim.errors import InputError
from taichi_sim.geometry.crossings import find_crossings
from taichi_sim.geometry.frames import dot, unit
from taichi_sim.geometry.meshes import MeshSolid
from taichi_sim.geometry.nets import Net, differences, lengths, norms, of_faces
from taichi_sim.geometry.panels import Panels
from taichi_sim.geometry.solids import Solid
from taichi_sim.geometry.tessellation import vertex_normals
from taichi_sim.scene.frames import UNREADABLE

METHOD = 3
"""Part of the cache's key. Raise it when the result changes."""
EDGE, INERTIA, CONTACT, SEAM = 0.1, 0.015, 0.06, 8.0
"""The weights, against a thread's length, of an edge's, which resists shear; of a vertex's place
and its clearing an obstacle; and of a seam."""
MOMENTUM = 0.85
"""How much of its last move a vertex keeps."""
PACE = 0.08
"""How far a seam closes in a round, in edge lengths."""
RESTING_ROUNDS, ROUNDS_PER_SEARCH = 250, 4
PRESSURE, WEIGHT = 0.002, 0.002
"""How far a round pushes a vertex outwards and downwards, in edge lengths."""
SMOOTHINGS = 0.3, 0.6
"""The share of a bump that a round flattens, for each attempt."""
MAX_IRONINGS = 40
SELF_CLEARANCE, CLEARANCE = 0.6, 0.15
"""How far vertices stay from each other and from the obstacles, in edge lengths. The second allows
for a flat face over a round body."""
WIDEST_GAP, MOST_STRAIN = 0.5, 0.25
"""What may be left open of a seam, in edge lengths, and the mean strain that may close it."""
MOST_RISE = 0.3
"""A garment that the body squeezes up by this much of its height has slipped off it."""
_TOO_SMALL = "The garment is too small for the body, or misplaced."

Planes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Gives the signed distance [m] of points to an obstacle, and its outward normals there."""


def sew(panels: Panels, obstacles: Sequence[Solid], radius: float, down: np.ndarray) -> Net:
    """Returns the garment as one mesh, which clears the obstacles by half its thickness."""
    pairs = np.vstack([np.zeros((0, 2), int), *panels.seams])
    welded = panels.welded
    faces = welded[panels.faces]
    for stitch, seam in enumerate(panels.seams):
        if np.isin(faces[(faces == np.roll(faces, 1, axis=1)).any(axis=1)], welded[seam]).any():
            raise InputError(
                f"has a {panels.describe(stitch)} that cannot close: it shrinks an edge to a point"
            )
    given = METHOD, panels.placed, panels.faces, pairs, list(obstacles), round(radius, 5), down
    file = cache_file("garments", hashlib.sha256(pickle.dumps(given)).hexdigest() + ".npy")
    with suppress(*UNREADABLE):
        return of_faces(np.load(file), faces, [])
    for smoothing in SMOOTHINGS:
        sewing = _Sewing(panels, pairs, [*map(_planes_of, obstacles)], radius, down)
        net = of_faces(sewing.run(smoothing) if len(pairs) else panels.placed, faces, [])
        if not len(crossed := find_crossings(net.vertices, net.edges, net.faces)):
            store(file, lambda stream, own=net: np.save(stream, own.vertices))  # type: ignore[misc]
            return net
    gaps = [
        norms(net.vertices[welded[seam[:, 0]]] - net.vertices[crossed[0, 0]]).min()
        for seam in panels.seams
    ]
    where = f" near its {panels.describe(int(np.argmin(gaps)))[:-1]}" if gaps else ""
    fix = "Place the panels apart, each before its part of the body, or change `edge_length`."
    raise InputError(f"passes through itself{where}", fix=fix)


def _averaging(edges: np.ndarray) -> csr_array:
    """Returns the matrix that gives the mean of each vertex's neighbours."""
    ends = np.vstack([edges, edges[:, ::-1]]).T
    return csr_array((1 / np.bincount(ends[0])[ends[0]], tuple(ends)))


def _planes_of(solid: Solid) -> Planes:
    if not isinstance(solid, MeshSolid):

        def by_differences(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            distances = solid.distance(x)
            ahead = np.column_stack([solid.distance(x + 1e-5 * axis) for axis in np.eye(3)])
            return distances, unit(ahead - distances[:, None])

        return by_differences
    tree, smooth = igl.AABB(), vertex_normals(solid.vertices, solid.faces)
    tree.init(solid.vertices, solid.faces)
    outwards = smooth[solid.faces].sum(axis=1)

    def by_nearest(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, faces, nearest = tree.squared_distance(solid.vertices, solid.faces, x)
        signs = np.where(dot(x - nearest, outwards[faces]) < 0, -1, 1)
        return signs[:, 0] * norms(x - nearest), signs * unit(x - nearest)

    return by_nearest


class _Sewing:
    def __init__(
        self,
        panels: Panels,
        pairs: np.ndarray,
        planes: list[Planes],
        radius: float,
        down: np.ndarray,
    ) -> None:
        self._panels, self._pairs, self._planes = panels, pairs, planes
        self._welded = welded = panels.welded
        edges, count = igl.edges(panels.faces), len(panels.points)
        self._edges, self._rest, self._radius = edges, lengths(panels.points, edges), radius
        self._spacing = float(np.median(self._rest))
        gradients = csr_array(igl.grad(np.pad(panels.points, ((0, 0), (0, 1))), panels.faces))
        self._threads = self._spacing * gradients[: 2 * len(panels.faces)]
        """Gives a piece of warp and of weft in each face, which is `_spacing` long at rest."""
        self._links = vstack([self._threads, differences(np.vstack([edges, pairs]), count)])
        counts = [self._threads.shape[0], len(edges), len(pairs)]
        self._weights = np.repeat([1.0, EDGE, SEAM], counts)[:, None]
        self._lengths = np.append(np.full(counts[0], self._spacing), self._rest)
        self._stiffness = self._links.T @ (self._links * self._weights)
        self._mean = csr_array((1 / np.bincount(welded)[welded], (welded, np.arange(count))))
        joined = abs(differences(welded[edges], welded.max() + 1))
        self._neighbours = (near := joined.T @ joined) @ near
        self._sewn = sewn = of_faces(self._mean @ panels.placed, welded[panels.faces], [])
        self._average, self._within = _averaging(sewn.edges), _averaging(edges)
        self._down = down

    def run(self, smoothing: float) -> np.ndarray:
        """Returns the welded vertices [m]."""
        x, spacing = self._panels.placed, self._spacing
        gaps, move = lengths(x, self._pairs), 0 * x
        has_touched = False
        closing = int(gaps.max() / (PACE * spacing)) + 1
        for turn in range(closing + RESTING_ROUNDS):
            if turn % ROUNDS_PER_SEARCH == 0:
                self._search(x)
                normals = vertex_normals(x, self._panels.faces)
                touching = CONTACT * (self._cleared(x + move) != x + move).any(
                    axis=1, keepdims=True
                )
                has_touched |= touching.any()
                solve = splu(
                    (self._stiffness + diags_array(INERTIA + touching[:, 0])).tocsc()
                ).solve
            shut, rested = min(turn / closing, 1), max(turn - closing, 0) / RESTING_ROUNDS
            wanted = np.append(self._lengths, gaps * (1 - shut))[:, None]
            bumps = self._bumps(self._bumps(x, shut == 1), shut == 1)
            swelling = PRESSURE * spacing * shut * (normals - normals.mean(axis=0))
            sinking = WEIGHT * spacing * self._down * shut * has_touched
            ahead = self._parted(
                x
                + MOMENTUM * move
                + swelling
                + sinking
                - smoothing * (1 - 0.5 * rested) * normals * dot(bumps, normals)
            )
            pulls = self._links.T @ (self._weights * unit(self._links @ ahead) * wanted)
            later = solve(pulls + INERTIA * ahead + touching * self._cleared(ahead))
            x, move = later, later - x
        self._require_closed(x)
        drift = np.mean(x - self._panels.placed, axis=0)
        if not has_touched:
            return self._untangled(self._mean @ x - drift)
        if -drift @ self._down > MOST_RISE * np.ptp(self._panels.placed @ self._down) > 0:
            raise InputError("slips off the body as it is sewn", fix=_TOO_SMALL)
        sewn = self._untangled(self._mean @ x)
        if (depth := -min(planes(sewn)[0].min() for planes in self._planes)) > self._radius:
            raise InputError(f"is sewn {depth:.3g} m deep into the body", fix=_TOO_SMALL)
        return sewn

    def _bumps(self, x: np.ndarray, is_shut: bool) -> np.ndarray:
        """Returns each value less the mean of its neighbours, across the seams too once shut."""
        return x - (
            (self._average @ (self._mean @ x))[self._welded] if is_shut else self._within @ x
        )

    def _untangled(self, x: np.ndarray) -> np.ndarray:
        """Irons out any small folds that pass through each other, and clears the obstacles."""
        for _ in range(MAX_IRONINGS):
            lifts = self._lifts(x)
            crossed = find_crossings(x, self._sewn.edges, self._sewn.faces)
            if not (len(crossed) or lifts.any()):
                break
            near = self._neighbours @ np.isin(np.arange(len(x)), crossed)
            x = x + 0.5 * (near > 0)[:, None] * (self._average @ x - x) + lifts
        return x

    def _lifts(self, x: np.ndarray) -> np.ndarray:
        """Returns the moves that take the vertices, the edges and the faces off the obstacles."""
        lifts, counts = 0 * x, np.zeros((len(x), 1))
        # A ridge can pass between the vertices. Repeated corners give points at the quarters.
        edges, faces = self._sewn.edges, self._sewn.faces
        samples = [np.arange(len(x))[:, None], edges, faces]
        samples += [np.hstack([edges, edges[:, [end, end]]]) for end in range(2)]
        samples += [np.hstack([faces, faces[:, [corner]]]) for corner in range(3)]
        for planes, pieces in product(self._planes, samples):
            distances, normals = planes(x[pieces].mean(axis=1))
            is_near = distances < self._radius
            depths = 1.2 * self._radius + 0.02 * self._spacing - distances[is_near]
            np.add.at(lifts, pieces[is_near], (normals[is_near] * depths[:, None])[:, None])
            np.add.at(counts, pieces[is_near], 1)
        return lifts / np.maximum(counts, 1)

    def _search(self, x: np.ndarray) -> None:
        """Finds the obstacles' tangent planes, and the vertices that may soon meet."""
        found = [planes(x) for planes in self._planes]
        self._walls = [
            (normals, dot(x, normals) - distances[:, None]) for distances, normals in found
        ]
        near = KDTree(x).query_pairs(1.5 * SELF_CLEARANCE * self._spacing, output_type="ndarray")
        near = near[np.lexsort(near.T)]
        near = near[self._neighbours[tuple(self._welded[near].T)] == 0] if len(near) else near
        self._near = differences(near, len(x))

    def _parted(self, x: np.ndarray) -> np.ndarray:
        apart = self._near @ x
        overlaps = np.maximum(SELF_CLEARANCE * self._spacing - norms(apart), 0)[:, None]
        return x + self._near.T @ (unit(apart) * overlaps / 2)

    def _cleared(self, x: np.ndarray) -> np.ndarray:
        for normals, heights in self._walls:
            depths = heights + self._radius + CLEARANCE * self._spacing - dot(x, normals)
            x = x + normals * np.maximum(depths, 0)
        return x

    def _require_closed(self, x: np.ndarray) -> None:
        strains = lengths(x, self._edges) / self._rest - 1
        for stitch, seam in enumerate(self._panels.seams):
            beside = np.isin(self._edges, seam).sum(axis=1) == 1
            is_open = lengths(x, seam).max() > WIDEST_GAP * self._spacing
            if is_open or strains[beside].mean() > MOST_STRAIN:
                cause = f"has a {self._panels.describe(stitch)} that cannot close"
                raise InputError(cause, fix=_TOO_SMALL)
