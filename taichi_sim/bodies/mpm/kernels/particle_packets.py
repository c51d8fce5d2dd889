"""SIMD packets from one tile or partition, with access to their rows."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_sim.backend.expressions import named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import ScalarPacket
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.layout import STAGING_PIECES


class MpmPacket:
    """A packet of particles or nodes in one step, with the step's numbers as formulas."""

    def __init__(self, launch: Any, step: Any, partition: Any, packet: ScalarPacket) -> None:
        self.launch, self.step, self.partition, self.packet = launch, step, partition, packet
        self.dt, self.grid_cell, self.inverse_cell = (
            as_formula(each) for each in (named(launch.dt(step)), launch.cell, launch.inverse_cell)
        )
        self.zero = np.zeros(launch.dimensions)

    def each(self, function: Callable, *inputs: Any) -> tuple:
        """Calls `function(launch, step, partition, index, *inputs)` for each lane."""
        return self.packet.each(partial(function, self.launch, self.step, self.partition), *inputs)


class ParticlePacket(MpmPacket):
    def __init__(self, launch: Any, step: Any, partition: Any, packet: ScalarPacket) -> None:
        super().__init__(launch, step, partition, packet)
        self.now = partial(launch.state, step)
        self.next = partial(launch.state, step + 1)
        self.grads, self.material_grads = (
            partial(launch.row, name) for name in ("state_grads", "material_grads")
        )
        self.contact_stiffness = as_formula(named(launch.mpm_stiffness[0]))

    def state(self, *names: str) -> SimpleNamespace:
        """Reads the named fields of the current state, and the material's plastic `memory`."""
        if self.launch.variant.remembers:
            return self.packet.read(self.now, *names, "memory")
        return SimpleNamespace(**vars(self.packet.read(self.now, *names)), memory=0.0)

    def material(self) -> SimpleNamespace:
        names = (
            name for name in self.launch.variant.records["materials"].shapes if name != "padding"
        )
        return self.packet.read(partial(self.launch.row, "materials"), *names)


def staging_of(benches: Any, partition: Any) -> Callable[[Any, int], Any]:
    """Returns the accessor of a partition's scratch memory, as `Packet` takes it."""
    own = benches.starting_at(partition * (STAGING_PIECES * WIDTH))

    def staging(place: Any, piece: int) -> Any:
        assert piece < STAGING_PIECES
        return own[piece * WIDTH + (place & (WIDTH - 1))]

    return staging
