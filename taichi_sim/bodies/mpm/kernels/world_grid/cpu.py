"""MPM on the CPU: a tile to a thread, and no atomics on the physics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, element, named
from taichi_sim.backend.frontend import config
from taichi_sim.backend.packets import Packet, repeat
from taichi_sim.backend.simd import WIDTH, prefetch
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket, staging_of
from taichi_sim.bodies.mpm.kernels.world_grid.layout import Over
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import block_at, look_up, open_tile, refresh_key
from taichi_sim.kernels.launch import NONE

AHEAD = 2 * WIDTH
"""By how many particles the prefetching of their rows is ahead of the work."""


@ti.func
def sort_into_tiles(launch: Ref, step: Index, piece: Index, passes: Ref):
    """Lists the particles of each tile in rising order. A count above the capacity is overflow.

    One thread does this, so it reads only the keys that the last step has left.
    """
    for index in range(0 if step == 0 else launch.mover_count, launch.sorted_count):
        refresh_key(launch, step, index)
    count, start = _count(launch, step), launch.point_index(step, 0)
    for tile in range(ti.min(count, launch.partitions)):
        size = launch.tile(step, tile).end
        launch.tile(step, tile).write(start=start, stop=start, end=start)
        start += size
    for index in range(launch.sorted_count if count <= launch.partitions else 0):
        p = launch.movers[index]
        entry = launch.tile(step, launch.directory[launch.keys[p]])
        slot = entry.end
        entry.write(end=slot + 1)
        if index < launch.mover_count:
            entry.write(stop=slot + 1)
        launch.links[slot] = p
    launch.row("reports", step).write(partitions=count)


@ti.func
def _count(launch: Ref, step: Index):
    """Opens the tiles, each with its number of particles as `end`, and returns their number."""
    count, tile, latest = 0, NONE, NONE
    for index in range(launch.sorted_count):
        key = launch.keys[launch.movers[index]]
        if key != latest:
            tile, latest = look_up(launch, step, key, count), key
            if tile == NONE:
                tile, count = count, count + 1
                if count > launch.partitions:
                    break
                open_tile(launch, step, tile, key, block_at(launch, key))
        launch.tile(step, tile).add(end=1)
    return count


def run_tile(launch: Any, step: Any, tile: Any, passes: tuple) -> None:
    step, tile = named(step), named(tile)
    for each in passes:
        entry = launch.tile(step, tile)
        if each.over == Over.TILES:
            each.run(launch, step, tile)
        elif each.over == Over.ROWS:
            _run_rows(each.run, launch, step, tile)
        elif each.over == Over.PARTICLES:
            _run_packets(launch, step, tile, entry.start, entry.stop, each)
        else:
            _run_packets(launch, step, tile, entry.stop, entry.end, each)


def _run_rows(run: Callable, launch: Any, step: Any, tile: Any, *coordinates: Any) -> None:
    axis, entry = len(coordinates), launch.tile(step, tile)
    if axis == launch.dimensions - 1:
        place = np.dot(coordinates, launch.variant.strides[:-1])
        return run(RowPacket(launch, step, tile, place))
    ends = (element(each, axis) for each in (entry.low, entry.high))
    return repeat(*ends, partial(_run_rows, run, launch, step, tile, *coordinates))


@ti.func
def _run_packets(launch: Ref, step: Index, tile: Index, start: Index, stop: Index, each: Ref):
    slot = start
    while slot < stop:
        first = slot + AHEAD if slot > start else slot
        for later in range(first, ti.min(slot + AHEAD + WIDTH, stop)):
            _prefetch(launch, step, launch.links[later], each.reads)
        _run_packet(each.run, launch, step, tile, slot, ti.min(stop - slot, WIDTH))
        slot += WIDTH


def _run_packet(run: Callable, launch: Any, step: Any, tile: Any, slot: Any, count: Any) -> None:
    """Calls `run` on the packet of the `count` particles that are listed from `slot` on."""
    staging = staging_of(launch.staging, tile)
    packet = Packet(launch, lambda lane: element(launch.links, slot + lane), count, staging)
    run(ParticlePacket(launch, step, tile, packet))


def _prefetch(launch: Any, step: Any, p: Any, arrays: tuple[str, ...]) -> None:
    """Prefetches a particle's rows, since those of a tile are scattered through memory."""
    p, later = named(p), {"now": 0, "next": 1}
    per_line = 2 if config().default_fp == ti.f32 else 1
    for name in arrays:
        row = launch.state(step + later[name], p) if name in later else launch.row(name, p)
        for at in range(0, row.record.size // WIDTH, per_line):
            prefetch(row.piece(at))
