"""A scene of rigid bodies alone."""

import numpy as np

from taichi_sim.model.rest import Varied
from taichi_sim.model.rigid.bodies import RigidBody
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import power_of_two
from taichi_sim.model.system import Inputs, System
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


class RigidSystem(System):
    def __init__(self, scene: Scene, signals: Signals, varied: Varied) -> None:
        super().__init__(scene, signals, [], varied)

    @property
    def has_contact(self) -> bool:
        return bool(self.pairs)

    def contact_smoothing(self, numbers: Numbers) -> float:
        return power_of_two(self.impacts.sinking)

    def contact_stiffness(self, numbers: Numbers) -> float:
        return self.impacts.stiffness(numbers)

    def stable_steps(self, numbers: Numbers, contact_stiffness: float) -> list[float]:
        return []

    def touching_mass(self, body: RigidBody, numbers: Numbers) -> float:
        return 0.0

    def inputs(self, numbers: Numbers, times: np.ndarray) -> Inputs:
        return Inputs(**self.common_inputs(numbers, times, [], np.zeros(0), []))
