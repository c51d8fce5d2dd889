"""A body as particles, and which of them each of its regions selects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.bodies.base import Body, describe_bounds
from taichi_sim.bodies.materials import MaterialRegion, divide
from taichi_sim.bodies.mpm.spec import MpmBody
from taichi_sim.bodies.rest import Follower, RestShape, Varied, layout_of
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.geometry.alignment import face_axes
from taichi_sim.geometry.building import build_along, build_solid
from taichi_sim.geometry.sampling import Quadrature, fill, lattice_counts
from taichi_sim.geometry.solids import FAR, Difference, Solid, Union
from taichi_sim.geometry.volume_mesh import determinants
from taichi_sim.machine import lacking_memory
from taichi_sim.scene.fields import Samples as Field
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, walk
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.shapes import Mesh

MAX_PARTICLES, MAX_CELLS = 20_000_000, 2**31
BYTES_PER_PARTICLE = 1200
"""The memory that a run without a gradient needs."""
PENALTY, VOID = 3, 1e-4
"""Material is scaled by VOID + occupancy ** PENALTY, which penalises partial occupancy (SIMP).
Mass is scaled like stiffness, which keeps the wave speed and so the time step."""
FLATTEST = 0.05
"""The smallest fraction of its volume that reshaping may leave to a particle."""


@dataclass(frozen=True)
class ParticleBody(Body):
    spec: MpmBody
    solid: Solid
    axes: np.ndarray
    """The axes of the particle lattice, as orthonormal rows: (dimensions, dimensions)."""
    local_solid: Solid
    """The `solid` in coordinates along `axes`, which the `samples` use too."""
    samples: Quadrature
    parts: list[MaterialRegion]
    part_of: np.ndarray
    """Each particle's index into `parts`, (points,)."""

    @property
    def interior(self) -> Solid:
        return self.solid

    @property
    def extent(self) -> np.ndarray:
        """The size [m] along `axes`, (dimensions,). Turning the body does not change it."""
        return np.ptp(self.local_solid.bounds, axis=0)

    def material_fraction(self, numbers: Numbers) -> np.ndarray:
        return fill_of(self.occupancy(numbers))

    def users(self, key: Key) -> np.ndarray:
        if key[-2] != "material":
            return super().users(key)
        used = [part.uses(key) for part in self.parts]
        return np.array(used)[self.part_of]

    def given(self, key: Key) -> Any:
        """Returns the value that the scene gives at one of the body's keys."""
        return {at: value for at, _, value in walk(self.spec, self.key)}[key]

    def by_part(self, values: Sequence[Any]) -> Any:
        """Returns a value for each particle, given a number or a field for each part."""
        if not any(anp.ndim(value) for value in values):
            return anp.array(values)[self.part_of]
        return sum((self.part_of == index) * value for index, value in enumerate(values))

    def material(self, name: str, numbers: Numbers) -> Any:
        """Returns the named material property of each particle, (points,)."""
        return self.by_part([numbers[part.keys[name]] for part in self.parts])

    def moduli(self, numbers: Numbers) -> tuple[Any, Any]:
        """Returns the Lamé parameters μ and λ [Pa] at rest, (points,) each."""
        dimensions = self.positions.shape[1]
        pairs = [part.model.lame(part.constants(numbers), dimensions) for part in self.parts]
        mu, lam = map(self.by_part, zip(*pairs, strict=True))
        return mu, lam

    def constants(self, numbers: Numbers, count: int) -> list[Any]:
        """Returns the first `count` model constants of each particle, padded with zeros."""
        rows = [[*part.constants(numbers).values(), *[0.0] * count] for part in self.parts]
        return [self.by_part([row[index] for row in rows]) for index in range(count)]

    @property
    def is_turned(self) -> bool:
        return not np.array_equal(self.axes, np.eye(len(self.axes)))

    @property
    def is_loose(self) -> bool:
        return any(part.model.is_loose for part in self.parts)

    @property
    def liquid(self) -> np.ndarray:
        """Which particles are liquid, (points,)."""
        return np.array([part.model.is_liquid for part in self.parts])[self.part_of]

    @property
    def reaches(self) -> np.ndarray:
        """Each particle's contact radius [m]. For a liquid it is only the range of friction."""
        return np.where(self.liquid, self.spacing, self.samples.radii)

    def parted(self, positions: np.ndarray, gap: float) -> np.ndarray:
        """Returns the pairs of former neighbours that are now over `gap` [m] apart, (pairs, 2)."""
        ends = positions[self._neighbours]
        return self._neighbours[np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) > gap]

    @cached_property
    def _neighbours(self) -> np.ndarray:
        return KDTree(self.samples.sites).query_pairs(1.01, output_type="ndarray")

    def formed(self, numbers: Numbers) -> "ParticleBody":
        sizes = self.sizes * fill_of(numbers[(*self.key, "occupancy")])
        if not self.rest.differs:
            return replace(self, sizes=sizes)
        moves, slopes = self.reshaping(numbers)
        growth = determinants(slopes)
        if np.min(getval(growth)) < FLATTEST:
            raise DivergenceError(self.name, 0.0, "its rest shape is folded or flattened.")
        return replace(self, positions=self.positions + moves, sizes=sizes * growth)

    def reshaping(self, numbers: Numbers) -> tuple[Any, Any]:
        """Returns the displacements [m] and Jacobians of the map from layout to rest shape."""
        moves = anp.reshape(self._follower(numbers), (-1, *self.positions.shape))
        slopes = anp.transpose((moves[1:] - moves[0]) / self._nudge, (1, 2, 0))
        return moves[0], np.eye(len(moves) - 1) + slopes

    @property
    def _nudge(self) -> float:
        return 0.01 * self.spacing

    @cached_property
    def _follower(self) -> Follower:
        """A `Follower` of the particles, and then of copies shifted along each axis."""
        beside = [self.positions + self._nudge * axis for axis in np.eye(self.positions.shape[1])]
        return self.rest.follower(np.vstack([self.positions, *beside]))

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.linalg.norm(at - self.positions, axis=1)
        closeness = 1 - (distances - distances.min()) / self.spacing
        near = np.flatnonzero(closeness > 0)
        weights = closeness[near] ** 2 * self.sizes[near]
        return near, weights / weights.sum()


def fill_of(occupancy: Any) -> Any:
    return 1 - (1 - VOID) * (1 - occupancy**PENALTY)


def build_bodies(scene: Scene, names: Iterable[str], varied: Varied) -> list[ParticleBody]:
    bodies, domain = list[ParticleBody](), scene.grid
    if np.prod(np.subtract(domain.max, domain.min) / domain.cell + 16) > MAX_CELLS:
        cause = f"makes more than {MAX_CELLS:.1e} cells"
        raise scene.source.error(("domain", "cell"), cause, "Enlarge it, or shrink the domain.")
    for name in names:
        bodies.append(_build_body(scene, name, bodies[-1].points.stop if bodies else 0, varied))
    return bodies


def _build_body(scene: Scene, name: str, start: int, varied: Varied) -> ParticleBody:
    spec, key = scene.bodies[name], ("bodies", name)
    assert isinstance(spec, MpmBody)
    axes = np.eye(scene.dimensions)
    solid = local_solid = _solid_along(spec, axes)
    per_cell = spec.particles_per_cell or 2**scene.dimensions
    spacing = scene.grid.cell / per_cell ** (1 / scene.dimensions)
    _require_room(scene, name, solid, spacing)
    samples = fill(solid, spacing, scene.seed)
    if spec.align == "shape":
        found = face_axes(solid, np.vstack([samples.positions, samples.lost]), spacing)
        if not np.array_equal(found, axes):
            axes, local_solid = found, _solid_along(spec, found)
            samples = fill(local_solid, spacing, scene.seed)
    positions = samples.positions @ axes
    _require_inside(scene, name, solid, positions, spacing)
    selections: dict[Key, np.ndarray] = {}
    for group in ("regions", "muscles", "loads"):
        for member, item in getattr(spec, group).items():
            selected = build_solid(item.region, scene.dimensions).contains(positions)
            if not selected.any():
                cause = f"selects no particle of '{name}' ({describe_bounds(*solid.bounds)})"
                fix = f"Move it, or make it wider than the particles' spacing of {spacing:.3g} m."
                raise scene.source.error((*key, group, member, "region"), cause, fix)
            selections[(*key, group, member)] = selected
    if isinstance(spec.occupancy, Field) and not varied((*key, "occupancy")):
        kept = spec.occupancy.at(positions) != 0
        selections = {at: selected[kept] for at, selected in selections.items()}
        for at, selected in {key: kept, **selections}.items():
            if not selected.any() and (at == key or at[-2] == "loads"):
                raise scene.source.error(at, "has no material where `occupancy` is 0")
        samples, positions = samples.only(kept), positions[kept]
    rest = RestShape(key, spec, solid.bounds, spacing, varied((*key, "shape")))
    points = slice(start, start + len(samples.volumes))
    parts, part_of = divide(spec, key, selections, len(samples.volumes))
    common = (name, points, positions, samples.volumes, spacing, selections, rest)
    return ParticleBody(*common, spec, solid, axes, local_solid, samples, parts, part_of)


def _solid_along(spec: MpmBody, axes: np.ndarray) -> Solid:
    solid = build_along(layout_of(spec), axes)
    cavities = [build_along(each.region, axes) for each in spec.chambers.values() if each.region]
    return Difference(solid, Union(cavities)) if cavities else solid


def _require_room(scene: Scene, name: str, solid: Solid, spacing: float) -> None:
    """Checks the shape before it is filled, since one in the wrong units would take all memory."""
    key, (low, high) = ("bodies", name, "shape"), solid.bounds
    try:
        solid.require_inside()
    except InputError as error:
        raise scene.source.placed(error, key) from None
    if np.max(high - low) > FAR:
        raise scene.source.error(key, "has no end, so it cannot be a body")
    if _excess(scene, solid) > np.max(np.subtract(scene.grid.max, scene.grid.min)):
        raise _outside(scene, name, solid)
    count, fix = np.prod(lattice_counts(solid, spacing), dtype=float), "Use a larger `domain.cell`."
    if count > MAX_PARTICLES:
        cause = f"its bounding box holds {count:.3g} particles, and the limit is {MAX_PARTICLES:,}"
        raise scene.source.error(key, cause, fix)
    if lack := lacking_memory(count * BYTES_PER_PARTICLE):
        raise scene.source.error(key, f"{count:.3g} particles {lack}", fix)


def _require_inside(
    scene: Scene, name: str, solid: Solid, positions: np.ndarray, spacing: float
) -> None:
    if not len(positions):
        cause = f"holds no particles at a spacing of {spacing:.3g} m"
        fix = "It is empty, or needs a smaller `domain.cell`."
        raise scene.source.error(("bodies", name, "shape"), cause, fix)
    if np.any(positions < scene.grid.min) or np.any(positions > scene.grid.max):
        raise _outside(scene, name, solid)


def _excess(scene: Scene, solid: Solid) -> float:
    """Returns how far the solid's bounding box reaches outside the domain [m]."""
    low, high = solid.bounds
    return float(max(np.max(scene.grid.min - low), np.max(high - scene.grid.max)))


def _outside(scene: Scene, name: str, solid: Solid) -> InputError:
    low, high = solid.bounds
    cause = f"reaches {_excess(scene, solid):.3g} m outside the domain"
    cause += f"; it spans {describe_bounds(low, high)}"
    meshes = (shape for _, _, shape in walk(scene.bodies[name]) if isinstance(shape, Mesh))
    is_larger = np.any(high - low > np.subtract(scene.grid.max, scene.grid.min))
    fix = "Move the body, or enlarge `domain`."
    if is_larger and any(not mesh.sized_by for mesh in meshes):
        fix = "The mesh was read in metres. If it is in millimetres, add `units: mm`."
    return scene.source.error(("bodies", name, "shape"), cause, fix)
