"""MPM on a GPU: a launch for each step, a thread for each particle or node, and atomic sums."""

import taichi as ti

from taichi_sim.engine.frontend import Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.mpm.layout import Over
from taichi_sim.engine.mpm.tiles import block_of, key_at, open_tile


@ti.func
def sort_into_tiles(launch: Ref, passes: Ref):
    # All the particles of a block sign its entry. The one whose name stays opens the tile.
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        launch.directory[key_at(launch, p, block_of(launch, launch.step_start, p))] = NONE - p
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        step = launch.step_start
        block = block_of(launch, step, p)
        if launch.directory[key_at(launch, p, block)] == NONE - p:
            tile = ti.atomic_add(launch.row("reports", step).place("lanes"), 1)
            if tile < launch.lanes:
                open_tile(launch, step, tile, key_at(launch, p, block), block)
    for thread in range(launch.worlds.count * launch.particle_count):
        p = launch.worlds.enter_share(thread, launch.particle_count)
        step = launch.step_start
        tile = launch.directory[key_at(launch, p, block_of(launch, step, p))]
        launch.links[launch.point_index(step, p)] = tile


@ti.func
def run_tiles(launch: Ref, passes: Ref):
    for each in ti.static(passes):
        if ti.static(each.over == Over.TILES):
            for thread in range(launch.worlds.count * launch.lanes):
                tile = launch.worlds.enter_share(thread, launch.lanes)
                if tile < launch.tile_count(launch.step_start):
                    each.run(launch, launch.step_start, tile)
        elif ti.static(each.over == Over.NODES):
            for thread in range(launch.worlds.count * launch.lanes * launch.variant.nodes):
                index = launch.worlds.enter_share(thread, launch.lanes * launch.variant.nodes)
                tile, node = index // launch.variant.nodes, index % launch.variant.nodes
                if tile < launch.tile_count(launch.step_start):
                    each.run(launch, launch.step_start, tile, node)
        else:
            for thread in range(launch.worlds.count * launch.particle_count):
                p = launch.worlds.enter_share(thread, launch.particle_count)
                tile = launch.links[launch.point_index(launch.step_start, p)]
                if tile >= 0:
                    each.run(launch, launch.step_start, tile, p)
