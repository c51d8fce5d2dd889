"""All that a scene's implicit steps share: the layout of their numbers, and their batches."""

from typing import Any, NamedTuple

import numpy as np

from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.constraints.kernels.potentials import bond_batches
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.contact.kernels.proximity import Proximity
from taichi_sim.contact.kernels.surfaces import Surfaces
from taichi_sim.kernels.energies import Batches, Energies
from taichi_sim.kernels.potentials import PointNodes
from taichi_sim.kernels.step_inputs import SETTINGS, StepInputs
from taichi_sim.model.inputs import Inputs
from taichi_sim.solvers.base import Constants
from taichi_sim.solvers.implicit.resident import ResidentInputs
from taichi_sim.solvers.linear.matrices import SparsityPattern
from taichi_sim.solvers.physics import Physics


class WorldNumbers(NamedTuple):
    """What all steps of one world share."""

    blank: np.ndarray
    """The step inputs, with only the constants set."""
    masses: np.ndarray
    """[kg], (nodes,)"""
    start: np.ndarray
    """The points' first positions [m], (points, 3)."""


class Lasting(NamedTuple):
    """The batches of a step but for its contacts, while the pins hold the same nodes."""

    batches: Batches
    pattern: SparsityPattern
    free: np.ndarray
    """Which DOFs are unknowns, (nodes, 3)."""


class StepAssembly:
    def __init__(self, physics: Physics) -> None:
        self.at = at = StepInputs(physics)
        points, carriers = PointNodes(at), Carriers(at)
        self.parts: list[Energies] = [
            BODY_KINDS[own.subsystem.spec.type].load("energies")(own, at, points, carriers)
            for own in dict.fromkeys(physics.of_subsystem.values())
        ]
        self.surfaces = Surfaces(at, carriers, self.parts)
        parts: list[Any] = [points, carriers, *self.parts, self.surfaces]
        self._batches = sum((each.batches for each in parts), bond_batches(at, carriers))
        self.has_sums = bool(self._batches.sums)
        self.last_dt, self.next_dt, self.travel = map(at.history(3).of, range(3))
        """The last step's length and the next one's [s], and how far the bodies have gone [m]."""
        self.was_impact = at.history(1).of(0)
        """1 if the last step had an impact, whose change of velocity must not be extrapolated."""
        self.accelerations = at.history(len(at.X), 3)
        """Each node's acceleration in the last step [m/s²], from which an error is estimated."""
        self.impulses = at.history(*at.loads.shape)
        """The momentum that each of the loads gave in the last step [N·s, N·m·s]."""
        self.state, self.constant = at.state, at.constant_indices
        self.resident = ResidentInputs(at)
        self.proximity = Proximity(self.surfaces, self.numbers_of(at.model.inputs(), 1.0).blank)
        self._latest: tuple[list[Batches], Lasting] | None = None

    def numbers_of(self, inputs: Inputs, smoothing: float) -> WorldNumbers:
        """`smoothing` is a factor on `contact.smoothing`."""
        at, contact = self.at, inputs.contact
        blank = np.zeros(at.size, at.runtime.dtype)
        blank[self.constant] = at.constants(inputs)
        blank[: SETTINGS.size] = SETTINGS.pack(
            1,
            float,
            stiffness=contact.stiffness,
            rigid_stiffness=contact.of("rigid_stiffness"),
            smoothing=smoothing * contact.smoothing,
        )
        start = np.pad(inputs.positions, ((0, 0), (0, 3 - at.model.dimensions))) - at.layout.origin
        return WorldNumbers(blank, at.masses(inputs), start)

    def lasting(self, constants: Constants, controls: np.ndarray) -> Lasting:
        holdings = [each.holding(constants, controls) for each in self.parts]
        if not self._latest or self._latest[0] != holdings:
            batches, free = sum(holdings, self._batches), self.at.free.copy()
            free.flat[list(batches.held)] = False
            pattern = SparsityPattern(self.at.runtime, len(free), batches.terms)
            self._latest = holdings, Lasting(batches, pattern, free)
        return self._latest[1]
