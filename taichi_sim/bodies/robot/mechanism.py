"""A robot's tree, and its links' and joints' numbers as functions of a scene's."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.robot.files.description import JointDescription
from taichi_sim.bodies.robot.spec import JointLuGre, Robot
from taichi_sim.geometry.placement import rotation_of
from taichi_sim.model.inputs import Arrays
from taichi_sim.model.poses import rotations_by
from taichi_sim.multibody.kinematics import times
from taichi_sim.multibody.tree import (
    BALL_JOINT,
    COORDINATE_DEFAULTS,
    LIMITLESS,
    NO_NODE,
    Movement,
    Tree,
    TreeNode,
)
from taichi_sim.scene.inertias import PLACES
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

FREE = 6
"""The number of a free joint's coordinates."""
_OWN_KEYS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in ("position", "velocity", "damping", "friction", "armature")},
    **{name: (name,) for name in ("stiffness", "offset")},
    **{name: ("friction", name) for name in ("coulomb", "static", "stribeck_velocity")},
    **{f"bristle_{name}": ("friction", name) for name in ("stiffness", "damping")},
}
"""The key within a joint of each of a coordinate's numbers."""


class Mechanism:
    def __init__(self, key: Key, spec: Robot) -> None:
        self.key, self.spec, self.description = key, spec, spec.description
        self.names = list(spec.coordinates)
        """The coordinates that follow those of the free joints."""
        links = self.description.links
        self.free_links = [
            at for at, link in enumerate(links) if any(each.kind == "free" for each in link.joints)
        ]
        self.tree = self._tree()
        self.is_root = np.array([link.parent < 0 for link in links])

    def link_key(self, link: int) -> Key:
        return (*self.key, "links", self.description.links[link].name)

    def joint_key(self, name: str) -> Key:
        return (*self.key, "joints", name)

    @cached_property
    def paths(self) -> np.ndarray:
        """Whether each coordinate moves each link, (links, coordinates)."""
        return (self.tree.ancestry @ self.tree.selection)[self.tree.link_nodes] > 0

    @cached_property
    def groups(self) -> list[int]:
        """For each link, the first of those that fixed joints weld it to."""
        found: list[int] = []
        for at, link in enumerate(self.description.links):
            found.append(at if link.moves or link.parent < 0 else found[link.parent])
        return found

    def links(self, numbers: Numbers) -> Arrays:
        """Returns the links' numbers, as a `Tree` has them."""
        links = self.description.links

        def of_links(name: str, default: Any) -> Any:
            return _stacked(
                [numbers.get((*self.link_key(at), name), default) for at in range(len(links))]
            )

        def of_joints(name: str, defaults: Any) -> Any:
            keys = (self.joint_key(link.joints[0].name if link.joints else "") for link in links)
            return _stacked(
                [numbers.get((*key, name), each) for key, each in zip(keys, defaults, strict=True)]
            )

        origins = np.array([link.origin for link in links])
        rotation, angles = origins[:, :3, :3], of_joints("rotate", np.zeros((len(links), 3)))
        if not isinstance(angles, np.ndarray) or angles.any():
            for axis in np.eye(3)[::-1]:
                rotation = anp.matmul(rotation, rotations_by(np.pi / 180 * angles * axis))
        base, mount = self.placement(numbers)
        placing = np.eye(3) + self.is_root[:, None, None] * (base - np.eye(3))
        return {
            "rotation": anp.matmul(placing, rotation),
            "shift": times(placing, of_joints("origin", origins[:, :3, 3]))
            + mount * self.is_root[:, None],
            "mass": of_links("mass", 0.0),
            "center": of_links("center_of_mass", np.zeros(3)),
            "inertia": of_links("inertia", np.zeros(6))[:, PLACES],
            "mount": mount * np.ones((len(links), 1)),
        }

    def placement(self, numbers: Numbers) -> tuple[Any, Any]:
        turned: Any = SimpleNamespace(rotate=numbers[(*self.key, "rotate")])
        return rotation_of(turned, 3), numbers[(*self.key, "translate")]

    def joints(self, numbers: Numbers) -> Arrays:
        """Returns the coordinates' numbers, but for those of their drives."""
        found = dict(self._fixed)
        for name, rest in _OWN_KEYS.items():
            own = [
                numbers.get((*self.joint_key(each), *rest), COORDINATE_DEFAULTS[name])
                for each in self.names
            ]
            found[name] = self.padded(name, own)
        return found

    def padded(self, name: str, values: list[Any]) -> Any:
        """Returns the named coordinates' `values`, after the default for the free joints'."""
        return _stacked([COORDINATE_DEFAULTS[name]] * self.tree.free_count + values)

    @cached_property
    def _fixed(self) -> Arrays:
        rows, ranges = [], self.spec.coordinates
        for name, given in self.description.coordinates.items():
            own, row = self.spec.joints[name], dict(COORDINATE_DEFAULTS)
            row["low"], row["high"] = ranges[name].limits
            row["low_target"], row["high_target"] = given.target_limits
            if own.motion is None:
                row["low_effort"], row["high_effort"] = ranges[name].efforts
            row |= {"is_servo": own.target is not None, "is_imposed": own.motion is not None}
            row["is_dry"] = not isinstance(own.friction, JointLuGre)
            rows.append(row | {"spring_rest": given.spring_rest})
        return {
            name: np.clip(
                self.padded(name, [1.0 * row[name] for row in rows]), -LIMITLESS, LIMITLESS
            )
            for name in COORDINATE_DEFAULTS
        }

    def _tree(self) -> Tree:
        nodes, lasts, free = list[TreeNode](), list[int](), FREE * len(self.free_links)
        for at, link in enumerate(self.description.links):
            parent = lasts[link.parent] if link.parent >= 0 else NO_NODE
            for fields in [
                each for joint in link.joints for each in self._nodes_of(joint, at, free)
            ] or [{}]:
                nodes.append(TreeNode(parent, at, **fields))
                parent = len(nodes) - 1
            lasts.append(parent)
        return Tree(tuple(nodes), free)

    def _nodes_of(self, joint: JointDescription, link: int, free: int) -> list[dict[str, Any]]:
        if joint.kind == "fixed":
            return []
        if joint.kind == "free":
            first, own = FREE * self.free_links.index(link), Tree.of_free_body(3).nodes
            return [
                {
                    "movement": each.movement,
                    "axis": each.axis,
                    "coordinate": first + each.coordinate,
                }
                for each in own
            ]
        first = free + self.names.index(joint.leader or joint.coordinates[0])
        anchor = tuple(joint.anchor)
        if joint.kind == "ball":
            return [
                {"movement": movement, "axis": axis, "coordinate": first + at, "anchor": anchor}
                for at, (movement, axis) in enumerate(BALL_JOINT)
            ]
        movement = Movement.HINGE if joint.kind == "revolute" else Movement.SLIDE
        own_fields = {
            "multiplier": joint.multiplier,
            "shift": joint.shift - joint.zero,
            "anchor": anchor,
        }
        return [
            {"movement": movement, "axis": tuple(joint.axis), "coordinate": first, **own_fields}
        ]


def _stacked(values: list[Any]) -> Any:
    """Stacks numbers. Autograd's own way is slow, so it is taken only if one has a gradient."""
    is_plain = all(isinstance(each, float | np.ndarray | np.floating) for each in values)
    return np.array(values, float) if is_plain else anp.array(values)
