"""The grid update, which turns the nodes' totals into what particles gather, and its adjoint.

The adjoint is linear, so each tile applies it to its own share, and the shares are merged later.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_sim.backend.expressions import assemble
from taichi_sim.backend.law import as_formula, law
from taichi_sim.backend.packets import masked
from taichi_sim.bodies.mpm.kernels.volume import cells, solids
from taichi_sim.bodies.mpm.kernels.world_grid import laws, pins
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.formulas.symbolic import Scalar, Vector, maximum, select
from taichi_sim.model.channels import AIR, GRAVITY

TRACE = 1e-30
"""The share of a tile that has only immersed particles at a node."""


def clear(some: RowPacket) -> None:
    """Clears all that the particles add to."""
    some.write_nodes("scattered")
    some.clear("shares", "liquid", "immersed")
    if some.launch.variant.has_liquid and not some.launch.is_forward:
        some.clear("liquid_cell_grads")
        some.clear("liquid_node_grads")


def update(some: RowPacket) -> None:
    launch, variant = some.launch, some.launch.variant
    share = _note_share(some) if launch.is_forward else some.load("totals", "share")
    zeros = [np.zeros(variant.sampled.size)]
    own = variant.by_place["liquid_nodes"].shapes if variant.has_liquid else {}
    zeros += [np.zeros(own[name]) for name in ("boundary", "push") if own]

    def compute() -> list:
        nodes = _NodeInputs(some, share)
        sampled, boundary, pressing, push = nodes.law(*nodes.arguments, **nodes.constants)
        velocity, size = sampled[: launch.dimensions], launch.dimensions
        for each in (sampled, boundary, pressing):
            some.packet.emit(each)
        held = partial(some.each, pins.held, velocity, nodes.mass, share)
        sampled[:size] = some.packet.when(launch.pin_count, held, velocity)[0]
        if variant.has_liquid and launch.is_forward:
            solids.press(some, nodes.is_used, share * pressing)
        return [sampled, boundary, push][: len(zeros)]

    sampled, *others = some.packet.where(share > 0, compute, *zeros)
    some.write_nodes("sampled", sampled)
    if variant.has_liquid:
        velocity = sampled[: launch.dimensions]
        some.store("liquid_nodes", velocity=velocity, boundary=others[0], push=others[1])


def update_adjoint(some: RowPacket) -> None:
    share, zeros = some.load("totals", "share"), np.zeros(some.launch.variant.deposited.size)
    (grad,) = some.packet.where(share > 0, lambda: [_vjp(_NodeInputs(some, share))], zeros)
    some.store("shares", node=grad)


def spread_grads(some: RowPacket) -> None:
    """Gives the particles the totals' gradient to gather."""
    some.write_nodes("sampled", some.load("total_grads", "node"))


class _NodeInputs:
    """The inputs of the update of a row of nodes."""

    def __init__(self, some: RowPacket, share: Scalar) -> None:
        launch, variant = some.launch, some.launch.variant
        self.some, self.share, self.is_used = some, share, share > 0
        totals = some.load("totals", "node")
        self.mass = variant.deposited.unpack(totals).mass
        forces = launch.control(some.step, GRAVITY)[0], *launch.control(some.step, AIR)
        volume = cells.around_nodes(some, self.is_used) if variant.options.keeps_volume else ()
        self.arguments = totals, *map(as_formula, forces), *volume
        self.constants = {"dt": some.dt, "cell": some.grid_cell}
        self.law = law(partial(laws.node_update, variant))


def _vjp(nodes: _NodeInputs) -> Vector:
    """Returns the gradient of the nodes' totals, and adds all others in place."""
    some, share, is_used = nodes.some, nodes.share, nodes.is_used
    launch, variant, size = some.launch, some.launch.variant, some.launch.dimensions
    sampled, *others = nodes.law(*nodes.arguments, **nodes.constants)
    boundary_grad, pressing_grad, push_grad = (np.zeros(np.shape(each)) for each in others)
    grad = some.read_scattered(len(sampled))
    if variant.has_liquid:
        load = partial(some.load, "liquid_node_grads")
        grad[:size] = grad[:size] + load("velocity")
        boundary_grad, push_grad = load("boundary"), load("push")
        if launch.has_load_grads:
            pressing_grad = share * solids.press_adjoint(some, is_used, share * others[1])
    held = partial(some.each, pins.held_adjoint, sampled[:size], nodes.mass, share, grad[:size])
    grad[:size], mass_grad = some.packet.when(launch.pin_count, held, grad[:size], 0.0)
    grads = nodes.law.vjp(
        nodes.arguments, grad, boundary_grad, pressing_grad, push_grad, **nodes.constants
    )
    totals_grad, *control_grads = (masked(is_used, each) for each in grads[:4])
    gravity, wind, drag = (assemble(some.packet.totals(each)) for each in control_grads)
    launch.add_control_grad(some.step, some.partition, GRAVITY, gravity, 0.0)
    launch.add_control_grad(some.step, some.partition, AIR, wind, drag)
    if variant.options.keeps_volume:
        cells.around_nodes_adjoint(some, is_used, *(masked(is_used, each) for each in grads[4:]))
    return totals_grad + variant.deposited.pack(1, object, mass=mass_grad)[0]


def _note_share(some: RowPacket) -> Any:
    """Saves the fraction of each node's mass that is from this tile, which is 0 if the tile does
    not use the node. The shares of all tiles add up to 1, so their gradients would cancel."""
    own: SimpleNamespace
    own, total = (
        some.launch.variant.deposited.unpack(some.load(each, "node"))
        for each in ("shares", "totals")
    )
    share = own.mass / select(own.mass > 0, total.mass, 1.0)
    if some.launch.variant.immerses:
        share = maximum(share, select(own.volume > 0, TRACE, 0.0))
    some.store("totals", share=share)
    return share
