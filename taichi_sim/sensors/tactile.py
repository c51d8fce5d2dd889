"""A tactile pad: the traction that contact puts on a part of a surface, in taxels.

On a solid it is the stress times the normal. For any other body the solver gives only each
contact's total force. That is spread by exp(-gap / thickness), much as a thin elastic skin would.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.clouds import spread_out
from taichi_sim.geometry.frames import axes_of, cross, unit
from taichi_sim.model.sparse import gathered, product
from taichi_sim.model.system import System
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.instruments import Instrument, Moment
from taichi_sim.sensors.meshes import COLLIDERS, SceneMesh, distances, require_unsteered_colliders

SURVEYS, ELSEWHERE, IN_A_TAXEL = (200_000, 2_000_000), 2000, 12
"""The samples of the surface that find the pad, those kept outside it, and those in a taxel."""
FACING = 0.2
"""The least cosine between the pad's normal and the surface that it covers."""


class Taxels(Instrument):
    def __init__(self, system: System, name: str, numbers: Numbers) -> None:
        super().__init__(system, name, numbers)
        self._mesh = mesh = SceneMesh(system, numbers)
        self._is_solid = self.body.volume_mesh is not None
        self.series = (*mesh.series, "stresses" if self._is_solid else "forces")
        if self._is_solid and self.spec.thickness:
            raise self._error("thickness", "has no effect on a solid, whose stress is known")
        if not self._is_solid:
            require_unsteered_colliders(system, self.key)
        self._part = mesh.owners[mesh.faces[:, 0]]
        self._lay_out(
            mesh.at_rest(numbers), mesh.faces[self._part == mesh.names.index(self.spec.on)]
        )
        names = system.force_sensors.force_names
        self._contacts = [
            (names.index(pair), mesh.faces[self._part == at])
            for at, other in enumerate(mesh.names)
            if (pair := f"{self.spec.on}:{other}") in names and (self._part == at).any()
        ]
        """The row of each contact force on the body, with the faces of what it is from."""

    def _error(self, key: str, cause: str, fix: str | None = None) -> InputError:
        return self.system.scene.source.error((*self.key, key), cause, fix)

    def _lay_out(self, x: np.ndarray, faces: np.ndarray) -> None:
        """Chooses samples of the surface: those of the taxels, and then those elsewhere."""
        import trimesh  # slow to load

        if not len(faces):
            raise self._error("on", "has no surface")
        surface = trimesh.Trimesh(x, faces, process=False)
        region, counts = build_solid(self.spec.region, 3), np.array(self.spec.resolution)
        for survey in SURVEYS:
            points, owners = trimesh.sample.sample_surface(surface, survey, seed=0)
            is_in = region.distance(points) <= 1e-6 * surface.scale
            if is_in.sum() > 10 * IN_A_TAXEL * counts.prod():
                break
        normals = surface.face_normals[owners]
        normal = self._normal(normals[is_in])
        is_sheet = self.body.intrinsic_dimensions == 2
        facing = normals @ normal
        is_in &= (np.abs(facing) if is_sheet else facing) > FACING
        if is_in.sum() < 10:
            raise self._error("normal", "no surface in the `region` faces that way")
        if is_in.sum() < IN_A_TAXEL * counts.prod():
            raise self._error(
                "resolution", "is too fine for so small a part of the body", "Lower it."
            )
        first = self._first_axis(normal)
        flat = points[is_in] @ np.transpose([first, np.cross(normal, first)])
        width = np.ptp(flat, axis=0)
        cells = np.minimum((flat - flat.min(axis=0)) / width * counts, counts - 1).astype(int)
        taxels = np.full(survey, counts.prod())
        taxels[is_in] = cells @ [counts[1], 1]
        self._thickness = self.spec.thickness or np.min(width / counts) / 20
        # Each sample that is kept stands for those of the survey that are nearest to it.
        kept, areas = [], []
        for taxel in np.unique(taxels):
            own = np.flatnonzero(taxels == taxel)
            chosen, shares = _thinned(
                points[own], IN_A_TAXEL if taxel < counts.prod() else ELSEWHERE
            )
            kept.append(own[chosen])
            areas.append(shares * surface.area / survey)
        at, self._areas = np.concatenate(kept), np.concatenate(areas)
        self._corners = faces[owners[at]]
        self._weights = trimesh.triangles.points_to_barycentric(x[self._corners], points[at])
        self._on_pad = int(np.sum(taxels[at] < counts.prod()))
        own, at = taxels[at][: self._on_pad], at[: self._on_pad]
        shares = self._areas[: self._on_pad] / np.bincount(own, self._areas[: self._on_pad])[own]
        self._means = csr_array((shares, (own, range(len(own)))), (counts.prod(), len(own)))
        self._sides = np.sign(facing[at])[:, None]
        edges = x[self._corners[: len(at), 1:]] - x[self._corners[: len(at), :1]]
        self._along = np.einsum("pik,i->pk", np.linalg.pinv(edges), first)
        """The pad's first axis in terms of each face's two edges, (samples, 2)."""

    def _normal(self, normals: np.ndarray) -> np.ndarray:
        if len(normals) < 10:
            raise self._error("region", f"covers none of the surface of '{self.spec.on}'")
        if self.spec.normal:
            return unit(np.array(self.spec.normal))
        if np.linalg.norm(mean := normals.mean(axis=0)) < 0.05:
            raise self._error("normal", "is required, since the `region` has opposite faces")
        nearest = np.eye(3)[np.abs(mean).argmax()] * np.sign(mean)
        return nearest if nearest @ unit(mean) > 0.995 else unit(mean)  # The survey is random.

    def _first_axis(self, normal: np.ndarray) -> np.ndarray:
        given = self.spec.along or np.eye(3)[int(np.abs(normal).argmax() == 0)]
        if (
            np.linalg.norm(own := unit(np.array(given)) - normal * (normal @ unit(np.array(given))))
            < 1e-3
        ):
            raise self._error("along", "is along the pad's normal")
        return unit(own)

    def output(self, now: Moment) -> Any:
        poses = self._mesh.collider_poses(now.numbers, np.array([now.time]))[0]
        x = self._mesh.vertices({**now.fields, COLLIDERS: poses}, now.numbers)
        corners = gathered(x, self._corners)
        pad, outwards = corners[: self._on_pad], axes_of(corners)
        normals = outwards[: self._on_pad] * self._sides
        first = unit(anp.einsum("pk,pki->pi", self._along, pad[:, 1:] - pad[:, :1]))
        if self._is_solid:
            tractions = anp.einsum("pij,pj->pi", self._stresses(now), normals)
        else:
            tractions = self._spread(
                anp.einsum("pk,pki->pi", self._weights, corners), outwards, x, now
            )
        axes = anp.stack([-normals, first, cross(normals, first)], axis=1)
        return anp.ravel(product(self._means, anp.einsum("pki,pi->pk", axes, tractions)))

    def _stresses(self, now: Moment) -> Any:
        mesh, subsystem = self._mesh, self.system.subsystem_of[self.body.name]
        first = self.body.points.start - subsystem.points.start
        nodes = [
            each.spread(np.arange(len(view.body.sizes)))[:, None].astype(int)
            for view, each in zip(mesh.views, mesh.surfaces, strict=True)
        ]
        rows = first + mesh.spread(nodes, [0])[self._corners[: self._on_pad], 0]
        own = anp.reshape(
            gathered(anp.reshape(now.fields["stresses"], (-1, 9)), rows), (-1, 3, 3, 3)
        )
        return anp.einsum("pk,pkij->pij", self._weights[: self._on_pad], own)

    def _spread(self, points: Any, normals: Any, x: Any, now: Moment) -> Any:
        found = np.zeros((self._on_pad, 3))
        for row, faces in self._contacts:
            if np.any(getval(force := now.fields["forces"][row])):
                gaps = distances(points, x, faces, is_signed=True)
                # A side that does not face the other body bears nothing, however near it is.
                nudge = self._thickness / 10
                facing = (
                    gaps - distances(points + nudge * normals, x, faces, is_signed=True)
                ) / nudge
                facing = facing if self.body.intrinsic_dimensions == 2 else anp.maximum(facing, 0.0)
                shares = (facing**2 + 1e-12) * anp.exp(
                    (getval(gaps).min() - gaps) / self._thickness
                )
                found = found + shares[: self._on_pad, None] / anp.sum(shares * self._areas) * force
        return found


def _thinned(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns evenly spread points of some, and how many are nearest to each."""
    chosen = spread_out(points[: 10 * most], most)
    return chosen, np.bincount(KDTree(points[chosen]).query(points)[1], minlength=len(chosen))
