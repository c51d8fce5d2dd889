"""MPM on a GPU: a thread for each particle or node, and atomic sums."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, branch, named
from taichi_sim.backend.gpu_scheduler import Loop
from taichi_sim.backend.packets import ScalarPacket
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.bodies.mpm.kernels.world_grid.layout import Over
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import block_at, open_tile, refresh_key
from taichi_sim.kernels.launch import NONE


def sort_into_tiles(launch: Any, passes: tuple) -> Iterator[Loop]:
    """Yields the sort's loops. A block's particles all write its entry; the last opens the tile."""
    for each in (_sign, _open_if_signed, _link):
        yield Loop(lambda step: (0, launch.sorted_count), partial(each, launch))


@ti.func
def _sign(launch: Ref, step: Index, index: Index):
    p = launch.movers[index]
    if step == 0 or index >= launch.mover_count:
        refresh_key(launch, step, index)
    launch.directory[launch.keys[p]] = NONE - p


@ti.func
def _open_if_signed(launch: Ref, step: Index, index: Index):
    p = launch.movers[index]
    key = launch.keys[p]
    if launch.directory[key] == NONE - p:
        tile = ti.atomic_add(launch.row("reports", step).place("partitions"), 1)
        if tile < launch.partitions:
            open_tile(launch, step, tile, key, block_at(launch, key))


@ti.func
def _link(launch: Ref, step: Index, index: Index):
    p = launch.movers[index]
    launch.links[launch.point_index(step, p)] = launch.directory[launch.keys[p]]


def run_tiles(launch: Any, passes: tuple) -> Iterator[Loop]:
    for each in passes:
        yield Loop(partial(_span, launch, each.over), partial(_run, launch, each), each.joins)


def _span(launch: Any, over: Over, step: Any) -> tuple[int, Any]:
    if over == Over.PARTICLES:
        return 0, launch.mover_count
    if over == Over.IMMERSED:
        return launch.mover_count, launch.sorted_count
    return 0, launch.tile_count(step) * (launch.variant.places if over == Over.ROWS else 1)


def _run(launch: Any, each: Any, step: Any, index: Any) -> None:
    places = launch.variant.places
    if each.over == Over.TILES:
        each.run(launch, step, index)
    elif each.over == Over.ROWS:
        each.run(RowPacket(launch, step, named(index // places), index % places))
    else:
        p = named(launch.movers[index])
        tile = named(launch.links[launch.point_index(step, p)])
        branch(tile >= 0, lambda: each.run(ParticlePacket(launch, step, tile, ScalarPacket([p]))))
