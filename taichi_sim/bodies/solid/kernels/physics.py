"""A solid's fields in a state, and which nodes its pins have closed on."""

import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers
from taichi_sim.bodies.solid.subsystem import SolidSubsystem
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.contributors import Contributor
from taichi_sim.kernels.state import StateField, StateLayout
from taichi_sim.kernels.variants import Bare
from taichi_sim.model.inputs import Inputs
from taichi_sim.scene.numbers import Numbers

PINNED = "pinned_nodes"


class SolidPhysics(Contributor):
    """It has no explicit stages."""

    def __init__(self, layout: StateLayout, solids: SolidSubsystem) -> None:
        super().__init__(layout, Bare(layout.common), solids)
        self.closing_pins, points, width = solids.pins, solids.points, layout.state.size
        first = layout.take_rows(-(-len(solids.chambers) // width))
        self.state_fields = {
            "deformations": layout.field_of(
                "deformations", points.start, points.stop - points.start
            ),
            "chamber_pressures": StateField(first * width, len(solids.chambers), 1, 0, ()),
        }

    def constants(self, inputs: Inputs) -> Buffers:
        return self._holding(np.zeros((len(self.closing_pins), self.model.points)))

    def close(
        self,
        pins: list[PinConstraint],
        numbers: Numbers,
        time: float,
        state: np.ndarray,
        before: Buffers,
    ) -> Buffers:
        held, system = self.held(before), self.model.system
        positions = self.closing_positions(time, state)
        for pin in pins:
            taken = pin.takes(system.signals, numbers, time, positions[pin.points])
            if not taken.any():
                cause = f"its pin '{pin.key[-1]}' closed on no node. Move it, or enlarge it."
                raise DivergenceError(str(pin.key[1]), time, cause)
            held[[each.key for each in self.closing_pins].index(pin.key), pin.points] = taken
        return self._holding(held)

    def held(self, constants: Buffers) -> np.ndarray:
        """Returns which points each pin has closed on, (pins, points)."""
        shape = len(self.closing_pins), self.model.points
        return constants[PINNED].read_all()[: shape[0] * shape[1]].reshape(shape) > 0

    def cause(self, fault_kind: int) -> str:
        return "it left the domain. Enlarge `domain`, or leave it out."

    def _holding(self, held: np.ndarray) -> Buffers:
        return {PINNED: Buffer.holding(self.runtime, held, np.int32)}
