"""MPM on a GPU: a launch for each step, a thread for each particle or node, and atomic sums."""

from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.engine.expressions import Index, Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.mpm.layout import Over
from taichi_sim.engine.mpm.packs import run_single
from taichi_sim.engine.mpm.tiles import block_at, group_of, note_key, open_tile
from taichi_sim.engine.turns import over_threads


@ti.func
def sort_into_tiles(launch: Ref, passes: Ref):
    # All the particles of a block sign its entry. The one whose name stays opens the tile.
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        if launch.step_start == 0:
            note_key(launch, p, group_of(launch, p), launch.state(0, p).x)
        launch.directory[launch.keys[p]] = NONE - p
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        step, key = launch.step_start, launch.keys[p]
        if launch.directory[key] == NONE - p:
            tile = ti.atomic_add(launch.row("reports", step).place("lanes"), 1)
            if tile < launch.lanes:
                open_tile(launch, step, tile, key, block_at(launch, key))
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        launch.links[launch.point_index(launch.step_start, p)] = launch.directory[launch.keys[p]]


def run_tiles(launch: Any, passes: tuple) -> None:
    for each in passes:
        over_threads(launch, partial(_span, launch, each.over), partial(_run, launch, each))


def _span(launch: Any, over: Over) -> tuple[int, Any]:
    if over in (Over.PARTICLES, Over.PACKS):
        return 0, launch.particle_count
    tiles = launch.tile_count(launch.step_start)
    return 0, tiles * launch.variant.nodes if over == Over.NODES else tiles


@ti.func
def _run(launch: Ref, each: Ref, index: Index):
    step = launch.step_start
    nodes = ti.static(launch.variant.nodes)
    if ti.static(each.over == Over.TILES):
        each.run(launch, step, index)
    elif ti.static(each.over == Over.NODES):
        each.run(launch, step, index // nodes, index % nodes)
    else:
        tile = launch.links[launch.point_index(step, index)]
        if tile >= 0:
            if ti.static(each.over == Over.PACKS):
                run_single(each.run, launch, step, tile, index)
            else:
                each.run(launch, step, tile, index)
