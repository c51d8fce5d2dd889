"""Building a solid from its spec: its mesh, and what each of its regions selects."""

from dataclasses import replace
from typing import Any

import numpy as np

from taichi_sim.bodies.base import describe_bounds, describe_point
from taichi_sim.bodies.materials import divide
from taichi_sim.bodies.rest import GIVEN_MESHES, Varied, layout_of
from taichi_sim.bodies.solid import patches
from taichi_sim.bodies.solid.body import SolidBody, gauss_volumes, lumped
from taichi_sim.bodies.solid.fibres import wind
from taichi_sim.bodies.solid.morphing import MeshedRest
from taichi_sim.bodies.solid.patches import ON, SAMPLES, Patch
from taichi_sim.bodies.solid.spec import FiniteElementSolid
from taichi_sim.errors import InputError, MissingExtra
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.forms import require_sized
from taichi_sim.geometry.meshing.filling import fill_with_elements, own_cells
from taichi_sim.geometry.meshing.recipe import Recipe
from taichi_sim.geometry.simplices import EDGES, GAUSS, LUMPED, even_points, shape_values
from taichi_sim.geometry.solids import FAR, Difference, Solid, Union
from taichi_sim.geometry.volume_mesh import VolumeMesh, on_faces
from taichi_sim.scene.keys import Key
from taichi_sim.scene.scene import Scene

BORDERED = ("pins", "loads", "muscles", "layers", "pressures")
"""The parts whose regions' borders the elements follow where they can."""


def build_body(scene: Scene, name: str, start: int, varied: Varied) -> SolidBody:
    return _SolidBuilder(scene, name).body(start, varied)


class _SolidBuilder:
    def __init__(self, scene: Scene, name: str) -> None:
        spec = scene.bodies[name]
        assert isinstance(spec, FiniteElementSolid)
        self._scene, self._name, self._spec = scene, name, spec
        self._key: Key = ("bodies", name)
        self._regions: dict[Key, Solid] = {
            (*self._key, group, member): build_solid(each.region, scene.dimensions)
            for group in ("regions", "chambers", *BORDERED)
            for member, each in getattr(spec, group).items()
            if each.region
        }
        whole, cavities = build_solid(layout_of(spec), scene.dimensions), self._of("chambers")
        self._solid = Difference(whole, Union([*cavities.values()])) if cavities else whole
        try:
            self._mesh, self._size = self._meshed(whole)
        except MissingExtra:
            raise
        except InputError as error:
            raise scene.source.placed(error, (*self._key, "shape")) from None
        ends = self._mesh.nodes[self._mesh.cells[:, EDGES[scene.dimensions]]]
        lengths = np.linalg.norm(ends[:, :, 0] - ends[:, :, 1], axis=2)
        self._spacing = float(np.median(lengths)) / 2
        self._volumes = gauss_volumes(self._mesh, self._mesh.nodes)

    def body(self, start: int, varied: Varied) -> SolidBody:
        mesh, key, spec, count = self._mesh, self._key, self._spec, len(self._mesh.nodes)
        regions = {at: self._filling(at).mean(axis=1) > 0.5 for at in self._of("regions")}
        muscles = {at: self._filling(at).mean(axis=1) for at in self._of("muscles")}
        for at in (at for at, own in (regions | muscles).items() if not own.any()):
            raise self._selects_nothing(at, "element")
        closed = patches.voids(mesh)
        walls = self._walls(closed)
        outer = ~np.any([np.zeros(len(mesh.boundary)), *closed, *walls.values()], axis=0)
        faces = {at: Patch(mesh.boundary[own], np.ones(own.sum())) for at, own in walls.items()}
        for at, region in (self._of("layers") | self._of("pressures")).items():
            faces[at] = patches.covered(mesh, outer, region, ON * self._spacing)
            if not len(faces[at].faces):
                raise self._selects_nothing(at, "outer face")
        loads = {at: self._load(at, outer) for at in self._of("loads")}
        used = {at: mesh.cells[own > 0] for at, own in (regions | muscles).items()}
        used |= {at: faces[at].faces for at in self._of("layers")}
        selections = {at: np.isin(np.arange(count), own) for at, own in used.items()}
        selections |= {at: own != 0 for at, own in loads.items()}
        bounds = mesh.nodes.min(axis=0), mesh.nodes.max(axis=0)
        rest = MeshedRest(key, spec, bounds, self._spacing, varied((*key, "shape")), mesh)
        sizes = lumped(self._volumes.sum(axis=1), mesh.cells, mesh.dimensions, count)
        parts, part_of = divide(spec, key, regions, len(mesh.cells))
        return SolidBody(
            name=self._name,
            points=slice(start, start + count),
            positions=mesh.nodes,
            sizes=sizes,
            spacing=self._spacing,
            selections=selections,
            rest=rest,
            spec=spec,
            mesh=mesh,
            element_size=self._size,
            solid=self._solid,
            parts=parts,
            part_of=part_of,
            muscles=muscles,
            loads=loads,
            patches=faces,
            threads=self._threads(outer),
        )

    def _of(self, group: str) -> dict[Key, Solid]:
        return {at: each for at, each in self._regions.items() if at[-2] == group}

    def _meshed(self, whole: Solid) -> tuple[VolumeMesh, float | None]:
        spec, size = (
            self._spec,
            None if self._spec.element_size == "auto" else self._spec.element_size,
        )
        if given := (GIVEN_MESHES.get() or {}).get(self._name):
            return given, size
        if (extent := np.ptp(whole.bounds, axis=0).max()) > FAR:
            raise InputError("has no end, so it cannot be a body")
        require_sized(layout_of(spec), extent)
        own = {at: spec.regions[str(at[-1])].element_size for at in self._of("regions")}
        if mesh := own_cells(whole):
            if size or any(own.values()):
                raise InputError("has its own elements", fix="Leave `element_size` out.")
            if not self._solid.contains(mesh.nodes[mesh.cells].mean(axis=1)).all():
                raise InputError("has its own elements, from which a chamber's `region` cannot cut")
            return mesh, None
        borders = tuple(each for at, each in self._regions.items() if at[-2] in BORDERED)
        regions = tuple((self._regions[at], each) for at, each in own.items())
        recipe = Recipe(self._solid, size, regions, borders)
        mesh, size = fill_with_elements(recipe)
        if self._scene.colliders and (spots := self._point_contacts(mesh, size)):
            mesh, size = fill_with_elements(replace(recipe, size=size, spots=spots))
        return mesh, size

    def _point_contacts(self, mesh: VolumeMesh, size: float) -> tuple[tuple[float, ...], ...]:
        """Returns the points [m] at which it starts on a round collider, or is round itself and
        starts on any. Such a contact is far smaller than an element."""
        dimensions, spots = mesh.dimensions, []
        points = on_faces(mesh.nodes[mesh.boundary], even_points(dimensions - 1, 12))[0]
        points = points.reshape(-1, dimensions)
        shapes = (each.shape for each in self._scene.colliders.values())
        for shape in (each for each in shapes if each.type in ("plane", "box", "sphere")):
            gaps = build_solid(shape, dimensions).distance(points)
            nearest = points[gaps < gaps.min() + 0.01 * size]
            if gaps.min() < 0.1 * size and np.ptp(nearest, axis=0).max() < size:
                spots.append(tuple(nearest.mean(axis=0).tolist()))
        return tuple(spots)

    def _filling(self, key: Key) -> np.ndarray:
        """Returns which of each element's `even_points` lie in a region."""
        mesh = self._mesh
        points = shape_values(even_points(mesh.dimensions, SAMPLES)) @ mesh.nodes[mesh.cells]
        return (
            self._regions[key]
            .contains(points.reshape(-1, mesh.dimensions))
            .reshape(len(points), -1)
        )

    def _load(self, key: Key, outer: np.ndarray) -> np.ndarray:
        """Returns each node's share of a load. It is spread by volume, or by area if the region
        only touches the body or is thinner than an element, or else among the nodes in it."""
        mesh, size, region = self._mesh, self._mesh.dimensions, self._regions[key]
        filling, margin = self._filling(key), ON * self._spacing
        if filling.all(axis=1).any():
            nodes, shares = mesh.cells, self._volumes @ shape_values(GAUSS[size])
            partly = filling @ shape_values(even_points(size, SAMPLES)) / filling.shape[1]
            shares = np.where(
                filling.all(axis=1, keepdims=True), shares, partly * shares.sum(axis=1)[:, None]
            )
        elif len((patch := patches.covered(mesh, outer, region, margin)).faces):
            nodes, shares = patch.faces, patch.areas(mesh.nodes) @ shape_values(GAUSS[size - 1])
        else:
            edges = np.concatenate(
                [mesh.cells[:, EDGES[size]], mesh.cells[:, size + 1 :, None]], axis=2
            )
            edges = edges.reshape(-1, 3)[np.unique(edges[..., 2], return_index=True)[1]]
            is_in = region.distance(mesh.nodes) <= margin
            nodes = edges[is_in[edges].all(axis=1)]
            shares = np.outer(
                np.linalg.norm(np.subtract(*mesh.nodes[nodes.T[:2]]), axis=1), LUMPED[1]
            )
            if not len(nodes):
                nodes, shares = np.flatnonzero(is_in), np.ones(is_in.sum())
        if not len(nodes):
            raise self._selects_nothing(key, "node")
        return np.bincount(nodes.ravel(), shares.ravel(), len(mesh.nodes)) / shares.sum()

    def _walls(self, closed: list[np.ndarray]) -> dict[Key, np.ndarray]:
        """Returns a mask of the boundary faces of each chamber, given the `closed` voids."""
        mesh, error, walls = self._mesh, self._scene.source.error, dict[Key, np.ndarray]()
        cut = {
            at: patches.facing(mesh, each, ON * self._spacing)
            for at, each in self._of("chambers").items()
        }
        pockets = self._pockets() if self._spec.chambers else []
        for name, spec in self._spec.chambers.items():
            key, voids = (
                (*self._key, "chambers", name),
                closed + pockets * bool(spec.at or not closed),
            )
            if spec.region:
                own = [cut[key]]
            elif spec.at:
                own = [each for each in voids if patches.surrounds(mesh, each, np.array(spec.at))]
            else:
                own = [
                    each for each in voids if not any((each & wall).any() for wall in cut.values())
                ]
            if not np.any(own):
                what = "has no wall" if spec.region else "finds no closed void"
                cause = f"{what} in '{self._name}' ({self._bounds})" + " around `at`" * bool(
                    spec.at
                )
                middles = (
                    describe_point(mesh.nodes[mesh.boundary[each]].mean(axis=(0, 1)))
                    for each in voids
                )
                fix = "Put its `region` in the body." if spec.region else "Give it a `region`."
                if voids:
                    fix = f"Its voids are around {', '.join(middles)}."
                raise error(key, cause, fix)
            for other in (at for at, wall in walls.items() if (wall & np.any(own, axis=0)).any()):
                cause = f"meets the cavity of '{other[-1]}'"
                raise error(key, cause, "Leave a wall between them, or make them one.")
            walls[key] = np.any(own, axis=0)
        return walls

    def _pockets(self) -> list[np.ndarray]:
        is_pinned, margin = np.zeros(len(self._mesh.nodes), bool), ON * self._spacing
        for name, pin in self._spec.pins.items():
            if not pin.grab and pin.release is None:
                is_pinned |= (
                    self._regions[(*self._key, "pins", name)].distance(self._mesh.nodes) <= margin
                )
        return patches.pockets(self._mesh, is_pinned, margin)

    def _threads(self, outer: np.ndarray) -> dict[Key, Any]:
        threads: dict[Key, Any] = {}
        for name, spec in self._spec.fibres.items():
            key = (*self._key, "fibres", name)
            try:
                threads[key] = wind(spec, self._mesh, outer, self._spacing)
            except InputError as error:
                raise self._scene.source.placed(error, key) from None
        return threads

    @property
    def _bounds(self) -> str:
        return describe_bounds(self._mesh.nodes.min(axis=0), self._mesh.nodes.max(axis=0))

    def _selects_nothing(self, key: Key, what: str) -> InputError:
        cause = f"selects no {what} of '{self._name}' ({self._bounds})"
        return self._scene.source.error((*key, "region"), cause, "Move it, or enlarge it.")
