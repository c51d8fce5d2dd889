"""What all kinds of body share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.rest import Follower, RestShape
from taichi_sim.errors import InputError
from taichi_sim.geometry.solids import Primitive, Solid
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.geometry.warps import LatticeWarp
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class Body:
    """A body discretised into points, in the shape in which it was laid out."""

    name: str
    points: slice
    """The body's range of indices among the points of the scene."""
    positions: np.ndarray
    """The points' positions in the layout [m], (points, dimensions)."""
    sizes: np.ndarray
    """The volume [m³], area [m²] or length [m] that each point stands for, (points,)."""
    spacing: float
    """The typical distance between points [m]."""
    selections: dict[Key, np.ndarray]
    """A mask of the points in each region, muscle and load, (points,)."""
    rest: RestShape

    @property
    def key(self) -> Key:
        return ("bodies", self.name)

    @property
    def rigid_parts(self) -> Sequence["ObstacleBody"]:
        """The rigid parts that the other bodies meet as obstacles, one for each of its points."""
        return ()

    @property
    def faces(self) -> np.ndarray:
        """The triangles, as indices into the body's own points, (faces, 3)."""
        return np.zeros((0, 3), dtype=int)

    @property
    def interior(self) -> Solid | None:
        """The solid that its points fill in the layout, or None if they fill none."""
        return None

    @property
    def volume_mesh(self) -> VolumeMesh | None:
        """Its finite elements in the layout, if its points are their nodes."""
        return None

    @property
    def intrinsic_dimensions(self) -> int:
        """1 for a line, 2 for a sheet, and otherwise the scene's dimensions."""
        return self.positions.shape[1]

    @property
    def measure(self) -> str:
        """What `sizes` add up to."""
        return "volume"

    @property
    def selection_margin(self) -> float:
        """How far outside a region a point still counts as on it, in spacings."""
        return 0.6 if self.interior else 1e-4

    def spacing_at(self, at: np.ndarray) -> np.ndarray:
        """Returns the distance between its points around each of `at` [m]."""
        return np.full(len(at), self.spacing)

    def size_fractions(self, key: Key) -> np.ndarray:
        """Returns each point's fraction of the total size of a selection, (points,)."""
        sizes = self.sizes * self.selections[key]
        return sizes / anp.sum(sizes)

    def blend(self, key: Key, point: int) -> np.ndarray:
        """Returns the weight at each point of one of a load's `control_points`, (points,)."""
        load, x = self.rest.spec.loads[key[-1]], self.positions
        if load.control_points == 1:
            return np.ones(len(x))
        own, counts = x[self.selections[key]], load.force.points
        chosen = np.eye(load.control_points)[point].reshape(*counts, 1)
        return LatticeWarp(x, (own.min(axis=0), own.max(axis=0)), counts).displacements(chosen)[
            :, 0
        ]

    def added_mass(self, numbers: Numbers) -> Any:
        """Returns the mass that the loads add to each point [kg], (points,)."""
        loads = (key for key in self.selections if (*key, "mass") in numbers)
        return sum(
            (numbers[(*key, "mass")] * self.size_fractions(key) for key in loads), 0 * self.sizes
        )

    def users(self, key: Key) -> np.ndarray:
        """Returns a mask of the points that the number at `key` applies to, (points,)."""
        return self.selections.get(key[:-1], np.ones(len(self.sizes), dtype=bool))

    def occupancy(self, numbers: Numbers) -> np.ndarray:
        """Returns the occupancy of each point, from 0 to 1."""
        return numbers.get((*self.key, "occupancy"), 1.0) * np.ones(len(self.sizes))

    def material_fraction(self, numbers: Numbers) -> np.ndarray:
        """Returns the fraction of each point's material that its occupancy leaves."""
        return self.occupancy(numbers)

    def solid_points(self, numbers: Numbers) -> np.ndarray:
        """Returns a mask of the points with an occupancy above ½, or of all if there are none."""
        solid = self.occupancy(numbers) > 0.5
        return solid if solid.any() else ~solid

    def formed(self, numbers: Numbers) -> "Body":
        """Returns the body with its rest positions and sizes, differentiable in `numbers`."""
        return self

    def added_velocities(self, numbers: Numbers) -> Any:
        """Returns what the scene adds to its points' velocities at the start [m/s]."""
        return numbers[(*self.key, "velocity")]

    def arm_to(self, at: np.ndarray | None) -> Follower | None:
        """If it has a frame of its own, returns the arm [m] in that from its point to the layout's
        point `at`, or else to the frame's origin."""
        return None

    def strains(self, x: Any, numbers: Numbers) -> Any:
        """Returns the greatest strain of each of its elements, (times, elements), if that
        follows from its points' positions x, (times, points, dimensions). Otherwise it is None."""
        return None

    def finer(self) -> dict[Key, Any]:
        """Returns the changes to the scene that halve its own spacing."""
        raise InputError(f"'{self.name}' has no resolution of its own")

    def recorded(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """Returns its points' positions [m] and velocities [m/s] by `initial.recording`."""
        cause = f"is for cloth, rope and rigid bodies, but '{self.name}' is {self.rest.spec.type}"
        raise scene.source.error(("initial", "recording"), cause)

    is_articulated: ClassVar[bool] = False
    """Whether it is a robot or a link. Its `positions` then follow `initial.recording` already."""

    def recorded_frame(self, scene: Scene) -> dict[str, np.ndarray]:
        """Returns its rows of a frame by `initial.recording`."""
        return dict(zip(("positions", "velocities"), self.recorded(scene), strict=True))

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the points that a marker at `at` follows, and their weights, which sum to 1."""
        return np.linalg.norm(self.positions - at, axis=1).argmin(keepdims=True), np.ones(1)


@dataclass(frozen=True)
class ObstacleBody(Body, ABC):
    """A body or a link that the others meet as an obstacle. Its one point is its centre of mass."""

    index: int
    """The body's index among such bodies."""

    @property
    def rigid_parts(self) -> Sequence["ObstacleBody"]:
        return (self,)

    @property
    def layout_rotation(self) -> np.ndarray:
        """The rotation from the axes of its pieces to those of the layout, (3, 3)."""
        return np.eye(3)

    def laid_out(self, pivot: np.ndarray) -> np.ndarray:
        """Returns where the pivot of its pieces lies in the layout [m]."""
        return self.positions[0]

    def rotation(self, numbers: Numbers) -> Any:
        """Returns the rotation from the axes of its pieces to those of a start at rest."""
        return np.eye(3)

    def shape_rotation(self, numbers: Numbers) -> Any:
        """Returns the rotation from the axes that a table's orientations are of, to its pieces'."""
        return np.eye(3)

    def is_frictionless(self, piece: int) -> bool:
        """Returns whether a piece has no friction against another such."""
        return False

    @property
    def bounding_radius(self) -> float:
        """The distance from the centre of mass to the furthest corner of the bounding box [m]."""
        return float(np.linalg.norm(np.abs(self.rest.bounds - self.positions).max(axis=0)))

    @abstractmethod
    def pieces(self, numbers: Numbers) -> list[Primitive]: ...

    @abstractmethod
    def center(self, numbers: Numbers) -> Any:
        """Returns the centre of mass at rest [m], (dimensions,)."""

    @abstractmethod
    def mass(self, numbers: Numbers) -> Any:
        """Returns the mass [kg]."""

    @abstractmethod
    def inertia(self, numbers: Numbers) -> Any:
        """Returns the inertia tensor [kg m²], (3, 3). In 2D each moment is the one about z."""


def describe_bounds(low: np.ndarray, high: np.ndarray) -> str:
    spans = zip("xyz", np.round(low, 12) + 0, np.round(high, 12) + 0, strict=False)
    return ", ".join(f"{axis} {start:.4g} to {end:.4g}" for axis, start, end in spans)


def describe_point(point: np.ndarray) -> str:
    return f"[{', '.join(f'{each:.3g}' for each in np.round(point, 9) + 0)}]"
