"""The passes over a liquid's cells, and what the nodes read of them, with the adjoints."""

from typing import Any

import numpy as np

from taichi_sim.backend.packets import both, masked
from taichi_sim.bodies.mpm.kernels.volume import immersed_laws, laws, solids
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.formulas.symbolic import Scalar

_FILLED = ("fill", "pressure", "ratio")


def fill(some: RowPacket) -> None:
    liquid = some.load("totals", "liquid")
    is_wet = liquid[0] > 0
    found = some.packet.where(
        is_wet, lambda: immersed_laws.of_cell(*_filling(some, liquid, is_wet)), 0.0, 0.0, 0.0
    )
    some.store("liquid_cells", **dict(zip(_FILLED, found, strict=True)))
    some.clear("liquid_cells", "dilation", "voids", "push")


def fill_adjoint(some: RowPacket) -> None:
    liquid = some.load("totals", "liquid")
    is_wet = liquid[0] > 0

    def pull() -> None:
        grads = (some.load("liquid_cell_grads", name) for name in _FILLED)
        found = immersed_laws.of_cell.vjp(_filling(some, liquid, is_wet), *grads)
        liquid_grad, sums_grad, immersed_grad = (masked(is_wet, each) for each in found)
        some.add("shares", liquid=liquid_grad, immersed=immersed_grad)
        solids.at_cells_adjoint(some, is_wet, sums_grad)

    some.packet.where(is_wet, pull)


def _filling(some: RowPacket, liquid: np.ndarray, is_wet: Scalar) -> tuple:
    """Returns the arguments of `of_cell`."""
    return liquid, solids.at_cells(some, is_wet), some.load("totals", "immersed")


def around_nodes(some: RowPacket, is_used: Scalar) -> tuple:
    """Returns the arguments of `of_node` that follow the node's own volumes."""
    sums = solids.at_nodes(some, is_used)
    if not some.launch.variant.has_liquid:
        return (sums,)
    liquid = (some.load_corners("liquid_cells", name) for name in ("fill", "pressure"))
    return sums, *liquid, some.load_corners("totals", "immersed")


def around_nodes_adjoint(some: RowPacket, is_used: Scalar, sums_grad: Any, *grads: Any) -> None:
    if grads:
        some.add_to_corners("liquid_cell_grads", fill=grads[0], pressure=grads[1])
        some.add_to_corners("shares", immersed=grads[2])
    solids.at_nodes_adjoint(some, is_used, sums_grad)


def dilate(some: RowPacket) -> None:
    """Finds the dilation, and the push on elastic bodies, in the cells above the row's nodes."""

    def compute() -> None:
        cells = _CellsAbove(some)
        rate, voids = laws.dilation(*cells.dilating, inverse_cell=some.inverse_cell)
        push = some.load_corners("liquid_nodes", "push").sum(axis=0) / len(
            some.launch.variant.corners
        )
        found = {"dilation": rate, "voids": voids, "push": push}
        fields = {name: masked(cells.is_inner, each) for name, each in found.items()}
        some.store("liquid_cells", cells.shift, **fields)

    some.packet.where(some.load("totals", "share") > 0, compute)


def dilate_adjoint(some: RowPacket) -> None:
    def pull() -> None:
        cells, count = _CellsAbove(some), len(some.launch.variant.corners)
        *grads, push_grad = (
            some.load("liquid_cell_grads", name, cells.shift)
            for name in ("dilation", "voids", "push")
        )
        found = laws.dilation.vjp(cells.dilating, *grads, inverse_cell=some.inverse_cell)
        velocity, boundary, ratio, push = (
            masked(cells.is_inner, each) for each in (*found, np.stack([push_grad / count] * count))
        )
        some.add("liquid_cell_grads", cells.shift, ratio=ratio)
        some.add_to_corners("liquid_node_grads", velocity=velocity, boundary=boundary, push=push)

    some.packet.where(some.load("totals", "share") > 0, pull)


class _CellsAbove:
    """The cells whose lowest corners are a row's nodes."""

    def __init__(self, some: RowPacket) -> None:
        self.shift = some.launch.variant.corners[-1]
        self.is_inner = both(*(some.load("totals", "share", each) > 0 for each in (0, self.shift)))
        """Whether the tile's own particles may read the cell."""
        nodes = (some.load_corners("liquid_nodes", name) for name in ("velocity", "boundary"))
        self.dilating = *nodes, some.load("liquid_cells", "ratio", self.shift)
        """The arguments of `dilation`. The ratio of a dry cell is 0."""
