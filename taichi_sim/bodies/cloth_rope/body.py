"""A cloth or a rope as vertices and elements."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.cloth_rope.directors import Directors
from taichi_sim.bodies.cloth_rope.elements import ElementKind, Elements, Material
from taichi_sim.bodies.cloth_rope.grids import grid_sizes
from taichi_sim.bodies.cloth_rope.recordings import start_of
from taichi_sim.bodies.cloth_rope.shells import flat_areas, shape_gradients, signed_areas
from taichi_sim.bodies.cloth_rope.spec import Cloth, Rope
from taichi_sim.bodies.rest import Follower
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.geometry.nets import Net, lengths, norms
from taichi_sim.geometry.weave import flattened
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.keys import Key
from taichi_sim.scene.net_shapes import Grid
from taichi_sim.scene.numbers import Numbers, walk, with_numbers
from taichi_sim.scene.scene import Scene

SHORTEST = 0.05
"""The shortest that reshaping may make an edge, as a fraction of its length in the layout."""
STANDARD_GRAVITY = 9.80665
WIRE_POISSON_RATIO = 0.3


@dataclass(frozen=True)
class ThinBody(Body):
    """A cloth or a rope."""

    spec: Cloth | Rope
    net: Net
    pins: list[PinConstraint]
    elements: list[Elements]
    """The groups of elements. Those that resist stretch come first."""
    recipes: list[Callable[["ThinBody"], Elements]]
    """The functions that build each of `elements` from the rest shape."""
    directors: Directors | None = None
    """A rod or a shell has these."""
    warps: np.ndarray | None = None
    """A shell's warp in each face; see `geometry.weave`."""
    panels: Any = None
    """A garment's `Panels`, which set its rest in place of `positions` and `warps`."""
    flat: Any = None
    """A shell's faces at rest, along the warp and the weft [m], (faces, 3, 2)."""

    def add(self, recipe: Callable[["ThinBody"], Elements]) -> None:
        self.recipes.append(recipe)
        self.elements.append(recipe(self))

    def formed(self, numbers: Numbers) -> "ThinBody":
        if not self.rest.differs:
            return self
        x = self.positions + self._follower(numbers)
        edges = self.net.edges
        if np.min(lengths(getval(x), edges) / lengths(self.positions, edges)) < SHORTEST:
            raise DivergenceError(self.name, 0.0, "its rest shape is folded or flattened.")
        flat = None if self.warps is None else flattened(x[self.net.faces], self.warps)
        if self.panels:
            flat = self.panels.flat(with_numbers(self.spec.shape, (*self.key, "shape"), numbers))
            if np.min(signed_areas(getval(flat)) / signed_areas(self.flat)) < SHORTEST:
                raise DivergenceError(
                    self.name, 0.0, "a panel's outline has moved too far for its mesh."
                )
        sizes = vertex_sizes(self.net, x, flat, self.spec.shape)
        formed = replace(self, positions=x, flat=flat, sizes=sizes, elements=[], recipes=[])
        for recipe in self.recipes:
            formed.add(recipe)
        return formed

    @cached_property
    def _follower(self) -> Follower:
        return self.rest.follower(self.positions)

    @property
    def is_cloth(self) -> bool:
        return isinstance(self.spec, Cloth)

    @property
    def faces(self) -> np.ndarray:
        return self.net.faces

    @property
    def intrinsic_dimensions(self) -> int:
        return 1 + self.is_cloth

    @property
    def measure(self) -> str:
        return "area" if self.is_cloth else "length"

    def material(self, numbers: Numbers) -> Material:
        """Returns the material numbers by name, and each muscle's strength by its key."""
        own: Material = {
            key[-1] if key[2] == "material" else key[:-1]: numbers[key]
            for key in self._material_keys
            if key in numbers
        }

        def pair(name: str) -> tuple[Any, Any]:
            is_pair = isinstance(getattr(self.spec.material, name), tuple)
            return (own[name][0], own[name][1]) if is_pair else (own[name], own[name])

        if "gsm" in own:
            own["area_density"] = own["gsm"] / 1000
        if "bending_length" in own:
            weight = STANDARD_GRAVITY * own["area_density"]
            bending = tuple(weight * each**3 for each in pair("bending_length"))
        else:
            bending = pair("bending_stiffness")
        curvature = [own.get("rest_curvature", 0.0), 0.0, own.get("rest_twist", 0.0) * np.pi / 180]
        if isinstance(getattr(self.spec.material, "rest_curvature", None), tuple):
            curvature[:2] = pair("rest_curvature")
        return own | {
            "stretch": pair("stretch_stiffness"),
            "bending": bending,
            "twist": own["twist_stiffness"] if "twist_stiffness" in own else self._twist(*bending),
            "curvature": curvature,  # [1/m], towards each director and about the tangent
            "bending_damping": own.get("bending_damping", own["damping"]),
            "air_density": numbers.get(("air", "density"), 0.0),
        }

    def _twist(self, first: Any, second: Any) -> Any:
        """Returns the rigidity against twist: Huber's for a plate, and an ellipse's for a rod."""
        if first is second:
            return first if self.is_cloth else first / (1 + WIRE_POISSON_RATIO)
        if self.is_cloth:
            return anp.sqrt(first * second)
        return 2 * first * second / ((first + second) * (1 + WIRE_POISSON_RATIO))

    @cached_property
    def _material_keys(self) -> list[Key]:
        keys = (key for key, _, _ in walk(self.spec, self.key))
        return [key for key in keys if key[2] == "material" or key[-1] == "strength"]

    def mass(self, numbers: Numbers) -> Any:
        """Returns the lumped mass of each vertex [kg], (points,)."""
        density = self.material(numbers)["area_density" if self.is_cloth else "linear_density"]
        return density * self.sizes + self.added_mass(numbers)

    def radius(self, numbers: Numbers) -> Any:
        """Returns a rope's radius, or half a cloth's thickness [m]."""
        material = self.material(numbers)
        return material["thickness"] / 2 if self.is_cloth else material["radius"]

    def strains(self, x: Any, numbers: Numbers) -> Any:
        """Those of cloth are along its threads, which is what makes a garment tight."""
        own = self.formed(numbers)
        if own.flat is None:
            edges = own.elements[0].members
            return norms(x[:, edges[:, 1]] - x[:, edges[:, 0]]) / lengths(own.positions, edges) - 1
        threads = anp.einsum("fca,tfci->tfai", shape_gradients(own.flat), x[:, self.faces])
        return anp.max(norms(threads), axis=2) - 1

    def spring_stiffness(self, numbers: Numbers) -> float:
        """Returns the typical stiffness between two neighbouring vertices [N/m]."""
        material, first = self.material(numbers), self.elements[0]
        if first.kind == ElementKind.SPRING:
            return float(np.median(first.fields(material)["stiffness"]))
        return float(np.median(sum(material["stretch"]))) / 2

    def finer(self) -> dict[Key, Any]:
        shape = self.rest.spec.shape
        if shape.type == "mesh":
            raise InputError(f"'{self.name}' is a mesh, which has one resolution")
        if shape.type == "pattern":
            name, value = "edge_length", shape.edge_length / 2
        elif shape.type == "grid":
            name, value = "resolution", [2 * each for each in shape.resolution]
        else:
            name, value = "segments", 2 * len(self.net.edges)
        keys = (key for key in ("shape", "laid_out_as") if getattr(self.spec, key))
        return {(*self.key, key, name): value for key in keys}

    def recorded(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        return start_of(scene, self)

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the corners of the face or segment closest to `at`, and their weights."""
        best: tuple[float, np.ndarray, np.ndarray] = (np.inf, at, at)
        for simplices in (self.net.edges, self.net.faces)[: 1 + self.is_cloth]:
            corners = self.positions[simplices]
            sides = corners[:, 1:] - corners[:, :1]
            pulls = sides @ (at - corners[:, 0])[:, :, None]
            parts = np.linalg.solve(sides @ sides.transpose(0, 2, 1), pulls)[..., 0]
            weights = np.maximum(np.column_stack([1 - parts.sum(axis=1), parts]), 0)
            weights /= weights.sum(axis=1, keepdims=True)
            gaps = np.linalg.norm(np.einsum("sc,scd->sd", weights, corners) - at, axis=1)
            if gaps.min() < best[0]:
                best = (gaps.min(), simplices[gaps.argmin()], weights[gaps.argmin()])
        return best[1:]


def vertex_sizes(net: Net, x: Any, flat: Any, shape: object) -> Any:
    """Returns the area or the length that each vertex stands for."""
    if isinstance(shape, Grid):
        return grid_sizes(net, x, shape)
    pieces = net.edges if flat is None else net.faces
    measures = lengths(x, pieces) if flat is None else flat_areas(flat)
    return sum_into(pieces, measures[:, None] * np.ones(pieces.shape) / pieces.shape[1], len(x))
