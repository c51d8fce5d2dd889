"""Rigid bodies in implicit steps, in a scene without robots."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.rigid.kernels.physics import RigidPhysics
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.kernels.energies import Energies
from taichi_sim.kernels.potentials import PointNodes
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.model.inputs import Inputs
from taichi_sim.multibody.kernels.rotations import OVERLAP, rotation_batches


class RigidEnergies(Energies):
    def __init__(
        self, physics: RigidPhysics, at: StepInputs, points: PointNodes, carriers: Carriers
    ) -> None:
        self._rigids = physics.subsystem
        self.batches = rotation_batches(at, carriers, self._inertias)
        self.overlap = min(OVERLAP * 2 * self._rigids.half_size, self._rigids.sinking)
        self.friction = lambda inputs: inputs[self._rigids]["coefficients"][:, 0]

    def _inertias(self, inputs: Inputs) -> Any:
        """Returns each body's inertia at rest [kg m²], (bodies, 3, 3)."""
        inverse = inputs[self._rigids]["inverse_inertia"]
        is_flat = self._rigids.scene.dimensions == 2
        return np.eye(3) / inverse[:, 2:, 2:] if is_flat else anp.linalg.inv(inverse)
