"""The kinematic tree of some links, in which every node has at most one coordinate.

A link with several joints is a chain of nodes. A ball joint is three nodes, whose coordinates are
a rotation vector, and whose velocities are the link's spin about its own axes. A free joint is
three slides and a ball.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

NO_NODE = -1
LIMITLESS = 1e12
"""Stands for no limit on a position or an effort."""

COORDINATE_DEFAULTS: dict[str, float] = {
    **dict.fromkeys(("position", "velocity", "effort"), 0.0),  # at the start
    **dict.fromkeys(("damping", "friction", "armature", "stiffness", "spring_rest", "offset"), 0.0),
    **dict.fromkeys(("coulomb", "static", "stribeck_velocity"), 1.0),  # LuGre's law
    **dict.fromkeys(("bristle_stiffness", "bristle_damping", "kp", "kd"), 0.0),
    **dict.fromkeys(("low", "low_effort", "low_target"), -LIMITLESS),
    **dict.fromkeys(("high", "high_effort", "high_target"), LIMITLESS),
    **dict.fromkeys(("is_servo", "is_imposed", "is_dry", "channel"), 0.0),
}
"""The numbers of a coordinate on which nothing acts, in radians or metres, and N·m or N. A control
`channel` holds its target or motion at a step's start and end, and then its effort at both."""


class Movement(IntEnum):
    FIXED = 0
    HINGE = 1
    SLIDE = 2
    BALL = 3
    """The first node of a ball joint, which makes its whole turn."""
    BALL_AXIS = 4
    """One of its other two nodes."""


@dataclass(frozen=True)
class TreeNode:
    parent: int
    link: int
    movement: Movement = Movement.FIXED
    coordinate: int = NO_NODE
    axis: tuple[float, ...] = (1.0, 0.0, 0.0)
    anchor: tuple[float, ...] = (0.0, 0.0, 0.0)
    """The point [m] that it turns about."""
    multiplier: float = 1.0
    shift: float = 0.0
    """It moves by `multiplier` times its coordinate, plus `shift`."""


@dataclass(frozen=True, eq=False)
class Tree:
    """Parents come before their children. The coordinates of free joints come first.

    Its links' numbers go by name: each one's `rotation` and `shift` [m] within its parent before
    its joints move, and its `mass` [kg], `center` [m] and `inertia` [kg m²] in its own frame.
    """

    nodes: tuple[TreeNode, ...]
    free_count: int

    @classmethod
    def of_free_body(cls, dimensions: int) -> "Tree":
        axes = [tuple(each) for each in np.eye(3)]
        turns = BALL_JOINT if dimensions == 3 else [(Movement.HINGE, axes[2])]
        parts = [*((Movement.SLIDE, axis) for axis in axes[:dimensions]), *turns]
        nodes = (TreeNode(at - 1, 0, kind, at, axis) for at, (kind, axis) in enumerate(parts))
        return cls(tuple(nodes), len(parts))

    @classmethod
    def joining(cls, trees: Sequence["Tree"]) -> tuple["Tree", np.ndarray]:
        """Returns one tree, and where each of its coordinates lies among those of the `trees`."""
        is_named = np.concatenate([np.arange(each.size) >= each.free_count for each in trees])
        order = np.argsort(is_named, kind="stable")
        places, nodes, links, first = order.argsort().tolist(), list[TreeNode](), 0, 0
        for tree in trees:
            start = len(nodes)
            nodes += [
                replace(
                    each,
                    parent=each.parent + start * (each.parent != NO_NODE),
                    link=each.link + links,
                    coordinate=places[first + each.coordinate] if each.movement else NO_NODE,
                )
                for each in tree.nodes
            ]
            links, first = links + len(tree.link_nodes), first + tree.size
        return cls(tuple(nodes), int(np.sum(~is_named))), order

    def __getitem__(self, name: str) -> np.ndarray:
        """Returns a field of all nodes."""
        return self._fields[name]

    @cached_property
    def size(self) -> int:
        """The number of coordinates."""
        return int(self["coordinate"].max()) + 1

    @cached_property
    def link_nodes(self) -> np.ndarray:
        """The last node of each link, which has its frame and its inertia."""
        return np.flatnonzero(np.diff(self["link"], append=-1))

    @cached_property
    def is_first(self) -> np.ndarray:
        """Whether each node is the first of its link, which has its origin."""
        return np.diff(self["link"], prepend=-1) != 0

    @cached_property
    def ancestry(self) -> np.ndarray:
        """1 where the column's node is the row's, or one of its ancestors, (nodes, nodes)."""
        found = np.eye(len(self.nodes))
        for at, node in enumerate(self.nodes):
            found[at] += found[node.parent] * (node.parent != NO_NODE)
        return found

    @cached_property
    def selection(self) -> np.ndarray:
        """1 at each node's coordinate, (nodes, coordinates)."""
        return 1.0 * (self["coordinate"][:, None] == np.arange(self.size))

    @cached_property
    def has_mimics(self) -> bool:
        return bool(self.selection.sum() > self.size)

    def moves_by(self, *movements: Movement) -> np.ndarray:
        return 1.0 * np.isin(self["movement"], movements)

    @cached_property
    def turns(self) -> np.ndarray:
        return self.moves_by(Movement.HINGE, Movement.BALL, Movement.BALL_AXIS)

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return {
            name: np.array([vars(each)[name] for each in self.nodes])
            for name in vars(self.nodes[0])
        }


BALL_JOINT = [
    (Movement.BALL_AXIS if at else Movement.BALL, tuple(axis)) for at, axis in enumerate(np.eye(3))
]
"""The movement and the axis of each node of a ball joint."""
