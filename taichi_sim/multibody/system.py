"""All rigid bodies and links of a scene as one tree, since contact couples them."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.constraints.bonds import Constraints
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.inputs import Arrays
from taichi_sim.multibody.tree import NO_NODE, Tree
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.forces import ForceSensors

POSE_FIELDS = ("orientations", "rotations", "angular_velocities", "angular_momenta")


class Multibody:
    """Its links are the `obstacle_bodies`, in their order."""

    def __init__(self, system: Assembly, constraints: Constraints, sensors: ForceSensors) -> None:
        self.system, self.closures = system, constraints.closures
        self.subsystems: list[Any] = [*system.subsystems[len(system.soft_subsystems) :]]
        self.spec, self.bodies = self.subsystems[-1].spec, system.obstacle_bodies
        self.tree, self._order = Tree.joining(
            [tree for own in self.subsystems for tree in own.trees]
        )
        self.sensors = np.array([sensors.index_of(each.key[:2]) for each in self.bodies])
        """The force sensor in each link's fixed base, or -1."""
        self.points = slice(system.soft_points, system.points)

    def node_of(self, obstacle: int) -> int:
        """Returns the node that carries an obstacle, or `NO_NODE` for a collider's."""
        key = self.system.obstacles[obstacle].key
        carriers = (self.tree.link_nodes[each.index] for each in self.bodies if each.key == key)
        return int(next(carriers, NO_NODE))

    def inputs(self, numbers: Numbers, parts: dict[object, Arrays]) -> Arrays:
        """Returns the numbers of the links and the coordinates, and the state's first values."""
        own = [parts[each] | each.mechanism(numbers) for each in self.subsystems]
        found = {
            name: anp.concatenate([each[name] for each in own])
            for name in own[0]
            if name in POSE_FIELDS or name.startswith(("link_", "joint_"))
        }
        found |= {
            name: each[self._order] for name, each in found.items() if name.startswith("joint_")
        }
        position, velocity, effort = (
            found[f"joint_{each}"] for each in ("position", "velocity", "effort")
        )
        free, named = slice(self.tree.free_count), slice(self.tree.free_count, None)
        return found | {
            "base_velocities": velocity[free],
            "joint_positions": position[named],
            "joint_velocities": velocity[named],
            "joint_efforts": effort[named],
            "coefficients": self.system.pairs.coefficients(numbers),
            "closures": anp.concatenate(
                [np.zeros((0, 2, 3)), *(each.ends_on_obstacles(numbers) for each in self.closures)]
            ),
        }


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}_{name}": each for name, each in arrays.items()}


def without_prefix(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}_"
    return {
        name.removeprefix(start): each for name, each in arrays.items() if name.startswith(start)
    }
