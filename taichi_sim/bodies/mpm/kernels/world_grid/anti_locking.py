"""Avoids volumetric locking by taking part of the pressure from a neighbourhood's volume strain.

That strain goes to the nodes and back, weighted by each particle's volume and shared modulus. So
the stress still derives from an energy, and nothing is smoothed that outlasts the step.
"""

from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.law import law
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.bodies.mpm.kernels.world_grid.transfers import Transfers
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, det
from taichi_sim.materials.models import MaterialModel

EMPTY = 1e-25
"""The weight [J] below which a node has no strain of its own."""


@cache
def _strain_law(model: MaterialModel) -> law:
    assert model.volume_strain
    return law(lambda F: model.volume_strain(det(F)))  # type: ignore[misc]


def _sharing(launch: Any) -> list[tuple[int, law]]:
    models = enumerate(launch.variant.models)
    return [(index, _strain_law(model)) for index, model in models if model.volume_strain]


@ti.func
def own_strain(launch: Ref, step: Index, p: Index):
    strain = 0.0
    for index, strain_of in ti.static(_sharing(launch)):
        if launch.is_made_of(p, index):
            strain = strain_of(launch.state(step, p).F)
    return strain


@ti.func
def _own_strain_adjoint(launch: Ref, step: Index, p: Index, grad: Ref):
    for index, strain_of in ti.static(_sharing(launch)):
        if launch.is_made_of(p, index):
            launch.row("state_grads", p).add(F=strain_of.vjp((launch.state(step, p).F,), grad))


@ti.func
def shared_stress(launch: Ref, step: Index, p: Index):
    """Returns the stress [Pa] that replaces the particle's volume strain by its neighbourhood's."""
    excess = launch.state(step, p).volume_strain - own_strain(launch, step, p)
    return (
        launch.row("materials", p).shared_modulus
        * excess
        * ti.Matrix.identity(float, launch.dimensions)
    )


@ti.func
def shared_stress_adjoint(launch: Ref, step: Index, p: Index, stress_grad: Ref):
    excess = launch.state(step, p).volume_strain - own_strain(launch, step, p)
    excess_grad = launch.row("materials", p).shared_modulus * stress_grad.trace()
    launch.row("material_grads", p).add(shared_modulus=excess * stress_grad.trace())
    launch.row("state_grads", p).write(volume_strain=excess_grad)
    _own_strain_adjoint(launch, step, p, -excess_grad)


def p2g(some: ParticlePacket) -> None:
    Transfers(some, some.state("x").x).scatter(_scattered(*_strain_and_weight(some)))


def p2g_adjoint(some: ParticlePacket) -> None:
    transfers, arguments = Transfers(some, some.state("x").x), _strain_and_weight(some)
    field_grad, offset_grad = transfers.scatter_adjoint(_scattered(*arguments))
    strain_grad, weight_grad, _ = _scattered.vjp(arguments, field_grad)
    some.packet.change(some.grads, add={"x": offset_grad * some.inverse_cell})
    modulus_grad = some.material().volume * weight_grad
    some.packet.change(some.material_grads, add={"shared_modulus": modulus_grad})
    some.each(
        lambda launch, step, tile, p, grad: _own_strain_adjoint(launch, step, p, grad), strain_grad
    )


def average(some: RowPacket) -> None:
    some.write_nodes("sampled", [_mean(some.load("strain_totals", "node"))])
    some.write_nodes("scattered")


def average_adjoint(some: RowPacket) -> None:
    mean_grad = some.load("strain_grads", "node")[0]
    some.write_nodes("sampled", _mean.vjp((some.load("strain_totals", "node"),), mean_grad))


def g2p(some: ParticlePacket) -> None:
    mean = Transfers(some, some.state("x").x).gather(1)[0, 0]
    some.packet.change(some.now, write={"volume_strain": mean})


def g2p_adjoint(some: ParticlePacket) -> None:
    mean_grad = some.packet.read(some.grads, "volume_strain").volume_strain
    field_grad = np.append(mean_grad, some.zero)[:, None]
    offset_grad = Transfers(some, some.state("x").x).gather_adjoint(field_grad)
    some.packet.change(some.grads, add={"x": offset_grad * some.inverse_cell})


def _strain_and_weight(some: ParticlePacket) -> tuple:
    """Returns the arguments of `_scattered`."""
    (strain,) = some.each(lambda launch, step, tile, p: (own_strain(launch, step, p),))
    material = some.material()
    return strain, material.volume * material.shared_modulus, some.zero


@law
def _scattered(strain: Scalar, weight: Scalar, axes: Vector) -> Matrix:
    """Returns the field of the weighted strain and the weight, which is the same on all nodes."""
    return np.vstack([[weight * strain, weight], np.zeros((len(axes), 2))])


@law
def _mean(totals: Vector) -> Scalar:
    return totals[0] / (totals[1] + EMPTY)
