"""The arrays that a solver takes. They are differentiable functions of the scene's numbers."""

from dataclasses import dataclass, replace
from typing import Any

Arrays = dict[str, Any]


@dataclass(frozen=True)
class ContactValues:
    """The contact's `auto` values, resolved. They have no gradient."""

    smoothing: float
    """The depth over which the contact force ramps up [m]."""
    stiffnesses: dict[str, float]
    """The stiffnesses per unit mass [1/s²], by their keys under `contact`."""

    @property
    def stiffness(self) -> float:
        return self.stiffnesses["stiffness"]

    def stiffened(self, factor: float) -> "ContactValues":
        """Returns these values with the shared stiffness multiplied by `factor`."""
        return replace(self, stiffnesses=self.stiffnesses | {"stiffness": factor * self.stiffness})

    def of(self, key: str | None) -> float:
        """Returns a kind's own stiffness, or the shared one where the scene has no such key."""
        return self.stiffnesses.get(key or "", self.stiffness)


@dataclass(frozen=True)
class Inputs:
    positions: Any
    """Initial positions [m], (points, dimensions)."""
    velocities: Any
    """Initial velocities [m/s], (points, dimensions)."""
    mass: Any
    """[kg], (points,)"""
    arms: Any
    """The markers' rest offsets [m] from the points that they follow; see `Probes.arms`."""
    obstacles: Any
    """Each obstacle's shape and pivot; see `as_rows` in `contact/obstacles.py`."""
    surfaces: Any
    """The contact properties of each soft point; see `CollisionMesh.numbers`."""
    contact: ContactValues
    parts: dict[object, Arrays]
    """The result of `inputs` of each subsystem and of the constraints, by owner."""

    def __getitem__(self, part: object) -> Arrays:
        return self.parts[part]
