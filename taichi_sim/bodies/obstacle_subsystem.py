"""What the subsystems of rigid bodies and of robots share."""

from abc import abstractmethod
from typing import Any

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.bodies.subsystem import Subsystem
from taichi_sim.model.inputs import Arrays, ContactValues
from taichi_sim.model.steps import oscillator_step, power_of_two
from taichi_sim.multibody.tree import Tree
from taichi_sim.scene.numbers import Numbers

HARD_STEP, HARD_TURN = 1e-3, 0.02
"""The longest `dt: auto` [s] with hard contact, and the most that a body turns in it [rad]."""
HARD_SMOOTHING = 5e-5
"""The smoothing of hard contact, as a fraction of the smallest body's half-size."""


class ObstacleSubsystem(Subsystem):
    """Its `inputs` have the `POSE_FIELDS` of its bodies' `rigid_parts`."""

    stiffness_key = "rigid_stiffness"
    matrix_field, spin_field = "rotations", "angular_velocities"
    half_size: float
    """That of its smallest part [m]."""

    @property
    @abstractmethod
    def trees(self) -> list[Tree]:
        """One for each body."""

    @abstractmethod
    def mechanism(self, numbers: Numbers) -> Arrays:
        """Returns the numbers of the trees' links and coordinates, by `link_` or `joint_` and their
        names. A link also has a `felt_mass` [kg] in contact, and the `mount` [m] of its base."""

    @abstractmethod
    def leverage(self, body: Any, numbers: Numbers) -> float:
        """Estimates how many times more a push on the surface moves that point than the centre."""

    def contact_smoothing(self, numbers: Numbers) -> float:
        return power_of_two(HARD_SMOOTHING * self.half_size)

    def longest_hard_step(self, numbers: Numbers) -> float:
        """Returns the longest step [s] of hard contact. The air's drag is explicit in it."""
        return min(20 * HARD_STEP, 0.5 / (float(numbers["air", "drag"]) + 1e-30))

    def step_beside_soft(
        self, body: ObstacleBody, numbers: Numbers, contact: ContactValues, more: float = 0.0
    ) -> float:
        """Returns the stable step [s] of a part under the most soft points that may touch it at
        once, and under `more` stiffness [1/s²]."""
        system, soft = self.system, self.system.soft_subsystems
        stiffness = max([contact.stiffness, *(contact.of(each.stiffness_key) for each in soft)])
        touching = sum(each.touching_mass(body, numbers) for each in soft)
        crowd = self.leverage(body, numbers) * touching / float(body.mass(numbers))
        total = stiffness * (crowd + system.crowd(body))
        damping = 2 * system.scene.contact.damping * total / max(stiffness, 1e-30) ** 0.5
        return oscillator_step(more + total + 1e-30, damping)
