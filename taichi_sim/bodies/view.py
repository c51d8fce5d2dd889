"""The interface through which the renderer and the exporters see a body of any kind.

Each kind has a subclass of `BodyView` in its own `view.py`, listed in `bodies/registry.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.bodies.rest import Follower
from taichi_sim.geometry.frames import cross, unit
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import distinct, merged
from taichi_sim.model.start import as_matrices
from taichi_sim.model.system import System
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

MAX_FACES = 60_000
"""A surface is not subdivided beyond this many triangles."""
BodyType = TypeVar("BodyType", bound=Body)


class Surface(ABC):
    """A triangle mesh that moves with a body's points."""

    faces: np.ndarray
    """The triangles, as indices of vertices, (triangles, 3)."""
    series: tuple[str, ...] = ("positions",)
    """The fields of a frame that its `vertices` read."""

    def following(self, numbers: Numbers) -> "Surface":
        """Returns it with `vertices` that autograd differentiates, also by these numbers."""
        return self

    def welded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the vertices to keep for a mesh without creases, its faces, and each kept
        vertex's rigid part."""
        count = self.faces.max(initial=-1) + 1
        return np.arange(count), self.faces, np.zeros(count, int)

    @abstractmethod
    def vertices(self, frame: "BodyFrame") -> np.ndarray:
        """Returns the vertices' positions in that frame [m], (vertices, 3)."""

    @abstractmethod
    def spread(self, values: np.ndarray) -> np.ndarray:
        """Interpolates values from the body's points to the vertices."""

    def velocities(self, frame: "BodyFrame") -> np.ndarray:
        """Returns the vertices' velocities in that frame [m/s], (vertices, 3)."""
        return self.spread(in_space(frame.own("velocities")))

    def pattern(self) -> Any:
        """Returns coordinates in a chequered texture, (vertices, 2), or 0 for no texture."""
        return 0.0


class RigidPart(NamedTuple):
    """A mesh that moves with one of a body's points, and turns with it."""

    name: str
    orientation: int
    """Its row among a frame's `orientations`."""
    parent: int
    """The part that it is jointed to, or -1."""
    center: np.ndarray
    """Its point in its own frame [m], as its `vertices` are."""
    vertices: np.ndarray
    faces: np.ndarray


class RigidParts(Surface):
    """The surface of a body that has one rigid part for each point."""

    series = ("positions", "orientations")

    def __init__(self, parts: Sequence[RigidPart], arms: Follower) -> None:
        """`arms` gives the vertices' offsets from their parts' points, for any numbers."""
        self.parts, self._arms_at = parts, arms
        self._arms, self.faces = merged(
            [(each.vertices - each.center, each.faces) for each in parts]
        )
        self._owners = np.repeat(np.arange(len(parts)), [len(each.vertices) for each in parts])
        self._rows = [each.orientation for each in parts]

    def poses(self, frame: "BodyFrame") -> tuple[np.ndarray, np.ndarray]:
        """Returns each part's rotation, (parts, 3, 3), and its frame's origin [m]."""
        R, centers = (
            as_matrices(frame.fields["orientations"][self._rows]),
            [each.center for each in self.parts],
        )
        return R, in_space(frame.own("positions")) - np.einsum("pij,pj->pi", R, centers)

    def vertices(self, frame: "BodyFrame") -> np.ndarray:
        turns = self.spread(unit(frame.fields["orientations"][self._rows]))
        half = cross(turns[:, :3], self._arms) + turns[:, 3:] * self._arms
        arms = self._arms + 2 * cross(turns[:, :3], half)
        return self.spread(in_space(frame.own("positions"))) + arms

    def following(self, numbers: Numbers) -> Surface:
        own = copy(self)
        own._arms = self._arms_at(numbers)
        return own

    def welded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kept, faces = distinct(np.column_stack([self._arms, self._owners]), self.faces)
        return kept, faces, self._owners[kept]

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values[self._owners]

    def velocities(self, frame: "BodyFrame") -> np.ndarray:
        spins = self.spread(frame.fields["angular_velocities"][self._rows])
        arms = self.vertices(frame) - self.spread(in_space(frame.own("positions")))
        return super().velocities(frame) + np.cross(spins, arms)


class Spheres(NamedTuple):
    """Some of a body's points, drawn as spheres."""

    shown: np.ndarray | slice
    radii: np.ndarray
    """The radius of each sphere [m], (shown,)."""


class BodyView(ABC, Generic[BodyType]):
    stress_unit = "Pa"
    """The unit of `stress` and `stiffness`."""
    is_solid = True
    """Whether the body fills an area in 2D, and so gets an outline."""
    needs_surface = False
    """Whether an export must use the surface, because the points alone do not show the shape."""

    def __init__(self, body: BodyType, system: System, numbers: Numbers) -> None:
        self.body, self.system, self.numbers = body, system, numbers
        self.subsystem: Any = system.subsystem_of[body.name]

    @property
    def material_name(self) -> str:
        """The name of the body's material, such as sand, if that has a colour of its own."""
        return ""

    @property
    def edges(self) -> np.ndarray:
        """The segments of a body that is a line, (segments, 2)."""
        return np.zeros((0, 2), int)

    @property
    def width(self) -> float:
        """The width of its points or its line in an export [m]."""
        return self.body.spacing

    def own_colors(self) -> np.ndarray:
        """Returns the colours that a file gives its points, (points, 3), with NaN for none."""
        return np.full((len(self.body.sizes), 3), np.nan)

    def uvs(self) -> np.ndarray | None:
        """Returns the UV coordinates of the corners of a sheet's faces, (faces, 3, 2), if any."""
        return None

    @abstractmethod
    def surface(self, least_radius: float = 0.0, last: np.ndarray | None = None) -> Surface:
        """Returns the body's surface. A line becomes a tube of at least `least_radius` [m].

        `last` holds the points' final positions, if the surface must stay valid for the whole run.
        """

    def spheres(self, positions: np.ndarray, style: str) -> Spheres | None:
        """Returns the spheres to draw in place of the surface, if any. `style` is `view.mpm`."""
        return None

    def extent(self, positions: np.ndarray) -> np.ndarray:
        """Returns points that a camera must see to see the whole body [m], (any, dimensions)."""
        return positions

    def strain(self, frame: "BodyFrame") -> np.ndarray:
        """Returns a scalar measure of each point's strain, (points,)."""
        return np.zeros(len(self.body.sizes))

    def stiffness(self) -> np.ndarray:
        """Returns each point's stiffness in `stress_unit`, (points,)."""
        return np.zeros(len(self.body.sizes))

    def stress(self, frame: "BodyFrame") -> np.ndarray:
        """Returns a scalar measure of each point's stress in `stress_unit`, (points,)."""
        return self.strain(frame) * self.stiffness()


def view_of(body: Body, system: System, numbers: Numbers) -> BodyView:
    return BODY_KINDS[body.rest.spec.type].load("view")(body, system, numbers)


class BodyFrame(NamedTuple):
    """One body in one frame of a trajectory."""

    view: BodyView
    fields: Mapping[str, np.ndarray]
    """The frame's arrays, which cover all bodies."""
    time: float
    """The frame's time [s]."""

    @property
    def body(self) -> Body:
        return self.view.body

    def own(self, name: str) -> np.ndarray:
        """Returns the body's rows of a field that has one row for each point."""
        return self.fields[name][self.body.points]

    def muscles(self) -> list[tuple[Key, np.ndarray, float]]:
        """Returns each muscle's key, its strength at each point, and its current signal."""
        signals, numbers = self.view.system.signals, self.view.numbers
        return [
            (
                key,
                selected * numbers[(*key, "strength")],
                signals.sample((*key, "signal"), numbers, np.array([self.time])).item(),
            )
            for key, selected in self.body.selections.items()
            if key[-2] == "muscles"
        ]
