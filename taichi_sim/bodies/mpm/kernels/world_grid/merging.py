"""The sums over overlapping tiles. Every tile adds in the same order, and so gets the same bits."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import accumulate, element, named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import as_lanes, masked, repeat
from taichi_sim.bodies.mpm.kernels.world_grid.layout import BLOCK, SIDE
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import direction_of
from taichi_sim.formulas.symbolic import absolute, each
from taichi_sim.kernels.launch import NONE


def collect(shares: str, some: RowPacket) -> None:
    """Turns what the particles have scattered into the tile's `shares` of the nodes."""
    (count,) = some.launch.variant.by_place[shares].shapes["node"]
    some.store(shares, node=some.read_scattered(count))


def merge(shares: str, sums: str, some: RowPacket) -> None:
    """Stores in `sums` the total of all tiles' `shares` at these places."""
    launch, packet, gpu = some.launch, some.packet, some.launch.variant.gpu
    shapes, adjacent = (
        launch.variant.by_place[shares].shapes,
        launch.adjacent(some.step, some.partition),
    )
    totals = {name: each(packet.variable, np.zeros(shape)) for name, shape in shapes.items()}

    def add(tile: Any, shifts: list[Any]) -> None:
        place = some.place - BLOCK * np.dot(shifts, launch.variant.strides)
        # The other tile's row is shifted along the lanes too, and overlaps only some of them.
        lanes = packet.lanes - as_formula(1.0 * BLOCK * shifts[-1])
        overlaps = gpu or absolute(lanes - (SIDE - 1) / 2) < SIDE / 2
        theirs = launch.at_place(shares, some.step, tile, place)
        for name, places in totals.items():
            for total, share in zip(
                places.flat, np.ravel(packet.load_strip(theirs, name)), strict=True
            ):
                accumulate(total, packet.variable(masked(overlaps, share)), atomic=False)

    def visit(*shifts: Any) -> None:
        if (axis := len(shifts)) < launch.dimensions:
            at, is_row = some.coordinates[axis], axis == launch.dimensions - 1 and not gpu
            start = ti.select(at < SIDE - BLOCK, -1, 0)
            stop = 2 if is_row else ti.select(at < BLOCK, 1, 2)
            return repeat(start, stop, packet.scoped(lambda shift: visit(*shifts, shift)))
        tile = named(adjacent[direction_of(*shifts)])
        packet.when(
            tile != NONE,
            lambda: packet.when(gpu or _has_row(some, tile, shifts), lambda: add(tile, [*shifts])),
        )
        return None

    visit()
    some.store(sums, **{name: each(as_lanes, places) for name, places in totals.items()})


def _has_row(some: RowPacket, tile: Any, shifts: tuple) -> Any:
    """Returns whether the other tile uses this row. The CPU leaves its other rows stale."""
    other, found = some.launch.tile(some.step, tile), 1
    for axis, shift in enumerate(shifts[:-1]):
        there = named(some.coordinates[axis] - BLOCK * shift)
        found = ti.select(there >= element(other.low, axis), found, 0)
        found = ti.select(there < element(other.high, axis), found, 0)
    return found
