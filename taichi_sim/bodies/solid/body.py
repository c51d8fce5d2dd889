"""A solid as finite elements, with the faces and the elements that its parts act on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.bodies.base import Body, describe_point
from taichi_sim.bodies.materials import MaterialRegion
from taichi_sim.bodies.solid.fibres import Thread
from taichi_sim.bodies.solid.patches import ON, Patch
from taichi_sim.bodies.solid.spec import FiniteElementSolid
from taichi_sim.constraints.anchors import NARROW
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.simplices import LUMPED, VOLUME_RULE, shape_values
from taichi_sim.geometry.solids import Solid
from taichi_sim.geometry.volume_mesh import VolumeMesh, determinants, split, within
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

FLATTEST = 0.05
"""The smallest fraction of its volume that reshaping may leave to an element."""


@dataclass(frozen=True)
class SolidBody(Body):
    """Its `spacing` is half an element's edge, since there is a node in the middle of each."""

    spec: FiniteElementSolid
    mesh: VolumeMesh
    element_size: float | None
    """The size that the mesher was given [m], or None for a file's own elements."""
    solid: Solid
    parts: list[MaterialRegion]
    part_of: np.ndarray
    """Each element's index into `parts`."""
    muscles: dict[Key, np.ndarray]
    """The fraction of each element that lies in a muscle."""
    loads: dict[Key, np.ndarray]
    """Each node's share of a load's force. A corner's may be negative."""
    patches: dict[Key, Patch]
    """The faces of each layer, chamber and pressure."""
    threads: dict[Key, Thread]

    @property
    def volume_mesh(self) -> VolumeMesh:
        return self.mesh

    @property
    def interior(self) -> Solid:
        return self.solid

    @property
    def faces(self) -> np.ndarray:
        """The flat triangles between the nodes of its surface, or in 2D of all its elements."""
        return split(self.mesh.boundary if self.mesh.dimensions == 3 else self.mesh.cells, 2)

    @property
    def selection_margin(self) -> float:
        return ON

    def of_kind(self, *kinds: str) -> dict[Key, Patch]:
        return {key: each for key, each in self.patches.items() if key[-2] in kinds}

    def spacing_at(self, at: np.ndarray) -> np.ndarray:
        reach, counts = NARROW
        count = min(counts[self.mesh.dimensions], len(self.sizes))
        return 1.1 / reach * KDTree(self.mesh.nodes).query(at, [count])[0][:, 0]

    def size_fractions(self, key: Key) -> np.ndarray:
        return np.maximum(self.loads[key], 0) / np.maximum(self.loads[key], 0).sum()

    def users(self, key: Key) -> np.ndarray:
        if key[-2] != "material":
            return super().users(key)
        if key[2] == "layers":
            return self.selections[key[:4]]
        return self.nodes_of(np.array([part.uses(key) for part in self.parts])[self.part_of])

    def nodes_of(self, elements: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(self.sizes)), self.mesh.cells[elements])

    def elements_of(self, part: int) -> np.ndarray:
        return np.flatnonzero(self.part_of == part)

    def in_elements(self, value: Any, elements: np.ndarray) -> Any:
        """Returns a number, or the mean of a field, in each of those elements."""
        return mean_over(value, self.mesh.cells[elements], self.mesh.dimensions)

    def constants(self, part: int, numbers: Numbers) -> dict[str, Any]:
        """Returns the constants of a part's model, in each of its elements."""
        given, elements = self.parts[part].constants(numbers), self.elements_of(part)
        return {name: self.in_elements(each, elements) for name, each in given.items()}

    def moduli(self, part: int, numbers: Numbers) -> list[Any]:
        """Returns μ and λ at rest [Pa], in each of a part's elements."""
        found = self.parts[part].model.lame(self.parts[part].constants(numbers), 3)
        return [self.in_elements(each, self.elements_of(part)) for each in found]

    def shear_modulus(self, numbers: Numbers) -> Any:
        """Returns the mean of μ over the elements [Pa]."""
        total = sum(anp.sum(self.moduli(part, numbers)[0]) for part in range(len(self.parts)))
        return total / len(self.part_of)

    @cached_property
    def volumes(self) -> Any:
        """The volume that each Gauss point stands for [m³], (elements, points)."""
        return gauss_volumes(self.mesh, self.positions)

    def mass(self, numbers: Numbers) -> Any:
        """Returns each node's lumped mass [kg]."""
        total, size, count = self.added_mass(numbers), self.mesh.dimensions, len(self.sizes)
        for index, part in enumerate(self.parts):
            own = self.elements_of(index)
            density = self.in_elements(numbers[part.keys["density"]], own)
            masses = density * anp.sum(self.volumes[own], axis=1)
            total = total + lumped(masses, self.mesh.cells[own], size, count)
        for key, patch in self.of_kind("layers").items():
            density = mean_over(numbers[(*key, "material", "area_density")], patch.faces, size - 1)
            masses = density * anp.sum(patch.areas(self.positions), axis=1)
            total = total + lumped(masses, patch.faces, size - 1, count)
        return total

    def formed(self, numbers: Numbers) -> "SolidBody":
        if not self.rest.differs:
            return self
        mesh, moves = self.mesh, self._follower(numbers)
        volumes = gauss_volumes(mesh, mesh.nodes + moves)
        if (kept := np.min(getval(volumes) / self.volumes, axis=1)).min() < FLATTEST:
            place = describe_point(mesh.nodes[mesh.cells[kept.argmin()]].mean(axis=0))
            raise DivergenceError(self.name, 0.0, f"its rest shape is folded or flat at {place}.")
        sizes = lumped(anp.sum(volumes, axis=1), mesh.cells, mesh.dimensions, len(self.sizes))
        return replace(self, positions=mesh.nodes + moves, sizes=sizes)

    @cached_property
    def _follower(self) -> Any:
        return self.rest.follower(self.mesh.nodes)

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (element,), place = self.mesh.locate(at[None])
        return self.mesh.cells[element], shape_values(within(place))[0]


def gauss_volumes(mesh: VolumeMesh, positions: Any) -> Any:
    """Returns each Gauss point's share [m³] of its element's exact volume."""
    at, weights = VOLUME_RULE[mesh.dimensions]
    exact = anp.dot(determinants(mesh.jacobians(positions, at)), weights)
    shares = determinants(mesh.jacobians(positions))
    return shares * (exact / anp.sum(shares, axis=1))[:, None]


def lumped(totals: Any, simplices: np.ndarray, size: int, count: int) -> Any:
    """Shares out a total for each simplex of `size` dimensions, among `count` nodes."""
    return sum_into(simplices, anp.outer(totals, LUMPED[size]), count)


def mean_over(value: Any, simplices: np.ndarray, size: int) -> Any:
    return (
        anp.dot(value[simplices], LUMPED[size])
        if anp.ndim(value)
        else value * np.ones(len(simplices))
    )
