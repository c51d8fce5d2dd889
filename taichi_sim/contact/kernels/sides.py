"""The two sides of a contact or an attachment in an implicit step, and where their points are.

A side is a few points of a soft body, or a few points that move with a carrier. In a term the soft
nodes come first, so that a fixed collider's can be left out of the Hessian.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.contact.kernels.carriers import Carriers, Pose
from taichi_sim.formulas.symbolic import Matrix


class Side(NamedTuple):
    points: int
    """How many points it has. The side of an obstacle's signed distance has none."""
    is_carried: bool

    @property
    def nodes(self) -> int:
        return 2 if self.is_carried else self.points


@dataclass(frozen=True)
class Sides:
    first: Side
    second: Side

    def __iter__(self) -> Any:
        return iter((self.first, self.second))

    @property
    def nodes(self) -> int:
        return self.first.nodes + self.second.nodes

    @property
    def soft_nodes(self) -> int:
        return sum(side.nodes for side in self if not side.is_carried)

    @property
    def reads(self) -> dict[str, tuple[int, ...]]:
        """What a term reads of the carriers: their rotations, and their points' arms at rest."""
        carried = [side.points for side in self if side.is_carried]
        return {"rotations": (len(carried), 3, 3), "arms": (sum(carried), 3)}

    @property
    def own(self) -> dict[str, tuple[int, ...]]:
        return {"levers": self.reads["rotations"][:1]}

    def split(self, nodes: Any) -> list[Any]:
        """Returns each side's part of an array that has a row for each node."""
        if self.first.is_carried and not self.second.is_carried:
            return [nodes[-2:], nodes[:-2]]
        return [nodes[: self.first.nodes], nodes[self.first.nodes :]]

    def poses(self, it: Any, X: Matrix) -> list[Any]:
        """Returns for each side its `Pose`, or its points if it is soft."""
        carriers = zip(it.rotations, it.levers, strict=True)
        return [
            Pose(own, *next(carriers)) if side.is_carried else own
            for side, own in zip(self, self.split(X), strict=True)
        ]

    def points(self, it: Any, X: Matrix) -> Matrix:
        """Returns the points of the first side and then those of the second, as rows."""
        rows, arms = [], iter(it.arms)
        for side, own in zip(self, self.poses(it, X), strict=True):
            for index in range(side.points):
                rows.append(own.carry(own.rotation @ next(arms)) if side.is_carried else own[index])
        return np.array(rows)

    def gather(
        self, carriers: Carriers, members: list[np.ndarray], arms: list[np.ndarray]
    ) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
        """Returns the instances' nodes, the indices of `reads`, and the values of `own`.

        `members` has for a soft side its nodes, (instances, points), and for a carried one its
        carriers, (instances,). `arms` has the indices of each carried side's arms.
        """
        pairs = list(zip(self, members, strict=True))
        soft = [each for side, each in pairs if not side.is_carried]
        carried = np.array([each for side, each in pairs if side.is_carried], int)
        carried = carried.reshape(-1, count := len(members[0])).T
        nodes = np.hstack([*soft, carriers.nodes[carried].reshape(count, -1)])
        arms = [np.zeros((count, 0, 3), np.int32), *arms]
        reads = {"rotations": carriers.rotations[carried], "arms": np.concatenate(arms, axis=1)}
        return nodes, reads, {"levers": carriers.levers[carried]}
