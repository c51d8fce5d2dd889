"""A body as particles, and which of them each of its regions selects."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.sampling import Samples, fill, lattice_counts
from taichi_sim.geometry.solids import FAR, Solid
from taichi_sim.model.system import Body, describe_bounds
from taichi_sim.scene.bodies import MpmBody
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.shapes import Mesh

MAX_PARTICLES = 20_000_000


@dataclass(frozen=True)
class Part:
    """The particles of a body that lie in the same regions, and so have one material."""

    model: str
    keys: dict[str, Key]
    """Where the scene gives each material number, such as `density`."""
    muscles: tuple[Key, ...]
    """The muscles that reach into the part."""


@dataclass(frozen=True)
class ParticleBody(Body):
    spec: MpmBody
    solid: Solid
    samples: Samples
    parts: list[Part]
    part_of: np.ndarray
    """For each particle an index into `parts`, (points,)."""

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances = np.linalg.norm(at - self.positions, axis=1)
        closeness = 1 - (distances - distances.min()) / self.spacing
        near = np.flatnonzero(closeness > 0)
        weights = closeness[near] ** 2 * self.sizes[near]
        return near, weights / weights.sum()


def build_bodies(scene: Scene) -> list[ParticleBody]:
    bodies: list[ParticleBody] = []
    for name in scene.bodies:
        bodies.append(_build_body(scene, name, bodies[-1].points.stop if bodies else 0))
    return bodies


def _build_body(scene: Scene, name: str, start: int) -> ParticleBody:
    spec, key = scene.bodies[name], ("bodies", name)
    assert isinstance(spec, MpmBody)
    solid = build_solid(spec.shape, scene.dimensions)
    per_cell = spec.particles_per_cell or 2**scene.dimensions
    spacing = scene.grid.cell / per_cell ** (1 / scene.dimensions)
    samples = _sample(scene, name, solid, spacing)
    selections: dict[Key, np.ndarray] = {}
    for group in ("regions", "muscles", "loads"):
        for member, item in getattr(spec, group).items():
            selected = build_solid(item.region, scene.dimensions).contains(samples.positions)
            if not selected.any():
                cause = f"selects no particle of '{name}' ({describe_bounds(*solid.bounds)})"
                fix = f"Move it, or make it wider than the particles' spacing of {spacing:.3g} m."
                raise scene.source.error((*key, group, member, "region"), cause, fix)
            selections[(*key, group, member)] = selected
    points = slice(start, start + len(samples.volumes))
    parts, part_of = _divide(spec, key, selections, len(samples.volumes))
    common = (name, points, samples.positions, samples.volumes, spacing, selections)
    return ParticleBody(*common, spec, solid, samples, parts, part_of)


def _sample(scene: Scene, name: str, solid: Solid, spacing: float) -> Samples:
    key, (low, high) = ("bodies", name, "shape"), solid.bounds
    floor, ceiling = np.array(scene.grid.min), np.array(scene.grid.max)
    meshes = [shape for _, _, shape in walk(scene.bodies[name]) if isinstance(shape, Mesh)]
    unsized = any(not mesh.sized_by for mesh in meshes)
    if np.max(high - low) > FAR:
        raise scene.source.error(key, "has no end, so it cannot be a body")

    def outside(excess: float) -> Exception:
        cause = f"reaches {excess:.3g} m outside the domain; it spans {describe_bounds(low, high)}"
        fix = "Move the body, or enlarge `domain`."
        if unsized and np.any(high - low > ceiling - floor):
            fix = "The mesh was read in metres. If it is in millimetres, add `units: mm`."
        return scene.source.error(key, cause, fix)

    excess = float(max(np.max(floor - low), np.max(high - ceiling)))
    if excess > np.max(ceiling - floor):
        raise outside(excess)
    count = np.prod(lattice_counts(solid, spacing), dtype=float)
    if count > MAX_PARTICLES:
        cause = f"its bounding box holds {count:.3g} particles, and the limit is {MAX_PARTICLES:,}"
        raise scene.source.error(key, cause, "Use a larger `domain.cell`.")
    samples = fill(solid, spacing, scene.seed)
    if not len(samples.volumes):
        cause = f"holds no particles at a spacing of {spacing:.3g} m"
        raise scene.source.error(key, cause, "It is empty, or needs a smaller `domain.cell`.")
    if np.any(samples.positions < floor) or np.any(samples.positions > ceiling):
        raise outside(excess)
    return samples


def _divide(
    spec: MpmBody, key: Key, selections: dict[Key, np.ndarray], count: int
) -> tuple[list[Part], np.ndarray]:
    memberships = np.column_stack([np.ones(count, dtype=bool), *selections.values()])
    kinds, part_of = np.unique(memberships, axis=0, return_inverse=True)
    parts = []
    for kind in kinds:
        holders = [holder for holder, holds in zip(selections, kind[1:], strict=True) if holds]
        layers = {key: spec.material.model_dump(exclude_none=True)} | {
            holder: spec.regions[str(holder[-1])].material.model_dump(exclude_none=True)
            for holder in holders
            if holder[-2] == "regions"
        }
        model = [layer.pop("model") for layer in layers.values() if "model" in layer][-1]
        keys = {name: (*at, "material", name) for at, layer in layers.items() for name in layer}
        parts.append(Part(model, keys, tuple(at for at in holders if at[-2] == "muscles")))
    return parts, part_of.ravel()
