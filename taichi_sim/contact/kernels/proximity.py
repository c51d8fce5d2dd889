"""Which pairs of an implicit step are near, and how far all may move before one collides."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.contact.kernels.bvh import SWEPT, SweptTree
from taichi_sim.contact.kernels.ccd import MOVING, PATH, clearance_kernel
from taichi_sim.contact.kernels.surfaces import (
    EDGE_EDGE,
    VERTEX_FACE,
    VERTEX_MESH,
    Pairs,
    Surfaces,
    keys_of,
)

MARGIN = 0.25
"""How much further apart than near the listed pairs may be, in vertex spacings."""
THINNEST = 1e-9
"""A pair whose contact distance is capped at or below this [m] is dropped. So parts of a body
that coincide at rest never repel."""


class Clearances(NamedTuple):
    pairs: Pairs
    widths: np.ndarray
    """The width of each pair's barrier [m]."""
    left: np.ndarray
    """Each pair's distance from where its barrier is infinite, over that from where it begins."""
    reached: np.ndarray
    """The fraction of a motion that each pair can make."""


class Proximity:
    """It keeps its candidate pairs while the vertices stay near the motion that it searched."""

    def __init__(self, surfaces: Surfaces, numbers: np.ndarray) -> None:
        """`numbers` are any step inputs that hold the constants."""
        self._surfaces, self._runtime = surfaces, surfaces.at.runtime
        self._carriers = surfaces.carriers.of_obstacle[surfaces.owners]
        self._searches: list[tuple[int, np.ndarray, SweptTree]] = []
        if surfaces.surface:
            self._plan_searches(numbers)
        self.forget()

    def forget(self) -> None:
        """Drops the list, as is needed for another world's numbers."""
        self._middle: np.ndarray | None = None
        self._obstacle_sizes: np.ndarray | None = None

    def clearances(
        self,
        numbers: np.ndarray,
        q: np.ndarray,
        change: np.ndarray | None = None,
        keep: float = 0.0,
        searches: bool = True,
    ) -> list[Clearances]:
        """Returns the clearances at the nodes' DOFs q, and how much of `change` leaves each pair
        at least `keep` of its own. Those to signed distances come first, and are all that it
        returns without `searches`."""
        surfaces, dtype = self._surfaces, self._runtime.dtype
        paths, obstacles = self._paths(numbers, q, 0 * q if change is None else change)
        if self._obstacle_sizes is None:
            self._obstacle_sizes = surfaces.sizes(surfaces.to_obstacles, numbers).astype(dtype)
        lists = [(surfaces.to_obstacles, self._obstacle_sizes, True)]
        if searches and self._searches:
            x, move, bulge = (PATH.field(paths, name) for name in PATH.shapes)
            if not (self._covers(x, bulge) and (change is None or self._covers(x + move, bulge))):
                self._search(numbers, x, move, bulge)
            lists.append((self._pairs, self._sizes, False))
        found = []
        for pairs, sizes, to_obstacles in lists:
            results = np.empty((len(sizes), 2), dtype)
            if len(results):
                given = {"members": pairs.members, "sizes": sizes, "results": results}
                given |= {"paths": paths, "obstacles": obstacles, "table": surfaces.table.array}
                kernel = clearance_kernel(self._runtime.precision, to_obstacles)
                kernel(given | {"count": len(results), "keep": keep})
            found.append(Clearances(pairs, sizes[:, 1], *results.T))
        return found

    def positions(self, numbers: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Returns the vertices' positions [m] at the nodes' DOFs q."""
        return PATH.field(self._paths(numbers, q, 0 * q)[0], "x")

    def _paths(
        self, numbers: np.ndarray, q: np.ndarray, change: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the vertices as rows of `PATH`, and the obstacles as rows of `MOVING`."""
        surfaces, carriers, dtype = self._surfaces, self._surfaces.carriers, self._runtime.dtype
        points, (pivots, turns), own = surfaces.points, carriers.nodes.T, self._carriers
        paths = np.zeros((points + len(own), PATH.size), dtype)
        paths[:points, :3], paths[:points, 3:6] = q[:points], change[:points]
        rotations, spins = numbers[carriers.rotations], np.zeros((len(pivots), 3))
        arms = numbers[surfaces.arms]
        if carriers.moves.any():
            turn, by = (each[turns] / carriers.levers[:, None] for each in (q, change))
            quaternions = np.column_stack([turn / 2, np.ones(len(turn))])
            rotations = Rotation.from_quat(quaternions).as_matrix() @ rotations
            spins = (by + np.cross(turn, by) / 2) / (1 + np.sum(turn**2, axis=1)[:, None] / 4)
            arms = np.einsum("pij,pj->pi", rotations[own], arms)
            paths[points:, 3:6] = change[pivots[own]] + np.cross(spins[own], arms)
            paths[points:, 6] = np.sum(by**2, axis=1)[own] * np.linalg.norm(arms, axis=1)
        paths[points:, :3] = q[pivots[own]] + arms
        own = carriers.of_obstacle
        motion = {"pivot": q[pivots[own]], "move": change[pivots[own]], "spin": spins[own]}
        motion |= {"shape": surfaces.field_shapes, "start": surfaces.field_starts}
        motion |= {"obstacle": numbers[carriers.shapes], "rotation": rotations[own]}
        return paths, MOVING.pack(len(own), dtype, **motion)

    def _plan_searches(self, numbers: np.ndarray) -> None:
        surfaces, system = self._surfaces, self._surfaces.at.model.system
        surface, soft = surfaces.surface, np.arange(system.soft_points)
        assert surface is not None
        rest = np.zeros((len(surfaces.groups), 3))
        rest[soft] = surface.rest - system.origin
        # Carriers move apart, so each one's vertices are given a place of their own in the tree.
        rest[surfaces.points :] = numbers[surfaces.arms] + 1e3 * self._carriers[:, None]
        faces, edges, meshes = (
            SweptTree(self._runtime, each, rest)
            for each in (surface.faces, surface.edges, surfaces.mesh_faces)
        )
        touches_itself = len(surface.collides) > 1 or surface.collides.any()
        seekers = np.append(surface.vertices[: None if touches_itself else 0], surfaces.features)
        crossing = np.vstack([edges.primitives, surfaces.feature_edges])
        searches = [
            (VERTEX_FACE, seekers[:, None], faces),
            (VERTEX_MESH, surface.vertices[:, None], meshes),
            (EDGE_EDGE, crossing[: None if touches_itself or len(surfaces.features) else 0], edges),
        ]
        self._searches = [each for each in searches if len(each[1]) and len(each[2].primitives)]
        self._margin = MARGIN * min(body.spacing for body in system.soft_bodies)
        self._swept = SWEPT.pack(len(rest), self._runtime.dtype, rest=rest, group=surfaces.groups)
        SWEPT.field(self._swept, "collides")[soft] = surface.collides[surfaces.groups[soft]]
        SWEPT.field(self._swept, "is_sheet")[surface.faces] = 1
        self._soft = slice(system.soft_points)

    def _covers(self, x: np.ndarray, bulge: np.ndarray) -> bool:
        """Whether the list is still valid at x. A uniform shift changes no distance."""
        if self._middle is None:
            return False
        off, sweeps = x - self._middle, self._sweeps
        off -= off[self._soft].mean(axis=0)
        along = np.vdot(off, sweeps) / (np.vdot(sweeps, sweeps) + 1e-30)
        off -= min(max(along, -1), 1) * sweeps
        return bool(np.all(np.sqrt(np.einsum("pi,pi->p", off, off)) + bulge <= self._rooms))

    def _search(
        self, numbers: np.ndarray, x: np.ndarray, move: np.ndarray, bulge: np.ndarray
    ) -> None:
        surfaces, swept = self._surfaces, self._swept
        self._middle, self._rooms = x + move / 2, self._margin / 2 + 2 * bulge
        self._sweeps = (move - move[self._soft].mean(axis=0)) / 2
        now = {"middle": self._middle, "sweep": self._sweeps, "room": self._rooms}
        for name, values in (now | {"radius": numbers[surfaces.radii]}).items():
            SWEPT.field(swept, name)[...] = values
        parts = []
        for family, queries, tree in self._searches:
            found = tree.pairs(queries, swept)
            found = found[found[:, 2] > THINNEST]
            first, second = found[:, :2].T.astype(int)
            are_edges = np.full(len(found), family == EDGE_EDGE)
            members = np.column_stack([queries[first], tree.primitives[second], are_edges])
            keys = keys_of(family + (members[:, 0] >= surfaces.points), first, second)
            parts.append(Pairs(keys, members.astype(np.int32), found[:, 2]))
        self._pairs = Pairs.joining(parts)
        self._sizes = surfaces.sizes(self._pairs, numbers).astype(self._runtime.dtype)
