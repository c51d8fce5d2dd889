"""A body's rest shape: its layout, warped by its dimensions, its pose and its lattice."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.geometry.solids import Bounds
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.geometry.warps import LatticeWarp, Reshaping
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, with_numbers

Follower = Callable[[Numbers], Any]
"""A function that gives the displacements of some layout points [m], (points, dimensions)."""

Varied = Callable[[Key], bool]
"""A function that tells whether a parameter lies at or under a key."""


@dataclass(frozen=True)
class RestShape:
    key: Key
    spec: Any
    """The body's spec."""
    bounds: Bounds
    """The bounding box of the layout."""
    spacing: float
    varied: bool
    """Whether `shape` holds a parameter."""

    @property
    def differs(self) -> bool:
        """Whether the rest shape can differ from the layout."""
        return bool(self.varied or self.spec.laid_out_as or self.spec.lattice)

    def follower(self, points: np.ndarray) -> Follower:
        spec, reshaping, lattice = self.spec, None, None
        if self.varied or spec.laid_out_as:
            reshaping = Reshaping(layout_of(spec), points, self.spacing)
        if spec.lattice:
            lattice = LatticeWarp(points, self.bounds, spec.lattice.points)

        def displacements(numbers: Numbers) -> Any:
            moves = np.zeros_like(points)
            if reshaping:
                shape = with_numbers(spec.shape, (*self.key, "shape"), numbers)
                moves = moves + reshaping.displacements(shape)
            if lattice:
                moves = moves + lattice.displacements(
                    numbers[(*self.key, "lattice", "displacements")]
                )
            return moves

        return displacements


GIVEN_MESHES: ContextVar[Mapping[str, VolumeMesh] | None] = ContextVar("meshes", default=None)


@contextmanager
def using_meshes(meshes: Mapping[str, VolumeMesh]) -> Iterator[None]:
    """Gives the bodies of these names, in models made within its block, these finite elements."""
    token = GIVEN_MESHES.set(meshes)
    try:
        yield
    finally:
        GIVEN_MESHES.reset(token)


def layout_of(spec: Any) -> Any:
    """Returns the shape in which a body's points are laid out."""
    return spec.laid_out_as or spec.shape
