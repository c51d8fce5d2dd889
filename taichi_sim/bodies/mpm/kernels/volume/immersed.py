"""The passes that make elastic bodies moving obstacles on a liquid's grid, with their adjoints.

Their particles are sorted into the liquid's tiles. They scatter their volume and velocity to the
cells, and receive the liquid's pressure from the nodes.
"""

from typing import Any

import numpy as np

from taichi_sim.backend.expressions import named
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.bodies.mpm.kernels.volume import immersed_laws as laws
from taichi_sim.bodies.mpm.kernels.world_grid.transfers import Transfers
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector
from taichi_sim.sensors.kernels.forces import body_column, contact_grad, record_contact


def p2g(some: ParticlePacket) -> None:
    own = _ImmersedParticles(some)
    volume, to_cells = laws.given(*own.giving, own=own.constants)
    own.transfers.scatter(own.field(volume))
    own.transfers.add_to_cells("shares", immersed=to_cells)
    some.packet.change(some.next, write={"earlier_v": np.append(own.state.v, 1.0)})


def p2g_adjoint(some: ParticlePacket) -> None:
    own = _ImmersedParticles(some)
    volume, _ = laws.given(*own.giving, own=own.constants)
    field_grad, slope = own.transfers.scatter_adjoint(own.field(volume))
    offset_grad, F_grad, v_grad, earlier_grad, volume_grad = laws.given.vjp(
        own.giving,
        some.launch.variant.deposited.unpack(field_grad[0]).volume,
        *own.transfers.load_cells("total_grads", "immersed"),
        own=own.constants,
    )
    v_grad = v_grad + some.packet.read(some.grads, "earlier_v").earlier_v[:-1]
    own.add_grads(offset_grad + slope, volume_grad, F=F_grad, v=v_grad)
    some.packet.change(some.grads, write={"earlier_v": earlier_grad})


def g2p(some: ParticlePacket) -> None:
    own = _ImmersedParticles(some)
    force = laws.taken(*own.taking(), own=own.constants)
    some.packet.change(some.now, add={"pull": force})
    some.each(_record, force)


def g2p_adjoint(some: ParticlePacket) -> None:
    own = _ImmersedParticles(some)
    force_grad = some.packet.read(some.grads, "pull").pull + some.each(_recorded_grad)[0]
    offset_grad, F_grad, volume_grad, push_grads = laws.taken.vjp(
        own.taking(), force_grad, own=own.constants
    )
    own.add_grads(offset_grad, volume_grad, F=F_grad)
    own.transfers.add_to_cells("liquid_cell_grads", push=push_grads)


class _ImmersedParticles:
    def __init__(self, some: ParticlePacket) -> None:
        self._some, self._rest_volume = some, some.material().rest_volume
        self.state = state = some.state("x", "v", "F", "earlier_v")
        self.transfers = Transfers(some, state.x)
        (floats,) = some.each(lambda launch, _, __, p: (launch.floats[body_column(launch, p)],))
        self.constants = {"inverse_cell": some.inverse_cell, "floats": floats}
        self.giving = self.transfers.offset, state.F, state.v, state.earlier_v, self._rest_volume
        """The arguments of `given`."""

    def taking(self) -> tuple:
        """Returns the arguments of `taken`."""
        (pushes,) = self.transfers.load_cells("liquid_cells", "push")
        return self.transfers.offset, self.state.F, self._rest_volume, pushes

    def field(self, volume: Scalar) -> Matrix:
        """Returns the field that adds only `volume` to the nodes."""
        column = np.append(volume, self._some.zero)
        return self._some.launch.variant.deposited.pack(len(column), object, volume=column)

    def add_grads(self, offset_grad: Vector, volume_grad: Scalar, **others: Any) -> None:
        some = self._some
        some.packet.change(some.grads, add=others | {"x": offset_grad * some.inverse_cell})
        some.packet.change(some.material_grads, add={"rest_volume": volume_grad})


def _liquid_column(launch: Any, step: Any, tile: Any) -> Any:
    return body_column(launch, named(launch.first_liquids[launch.tile(step, tile).group]))


def _record(launch: Any, step: Any, tile: Any, p: Any, force: Any) -> None:
    column = _liquid_column(launch, step, tile)
    record_contact(launch.spatial, tile, p, column, launch.spatial.fitted(force))


def _recorded_grad(launch: Any, step: Any, tile: Any, p: Any) -> tuple:
    column = _liquid_column(launch, step, tile)
    return (launch.fitted(contact_grad(launch.spatial, step, p, column)),)
