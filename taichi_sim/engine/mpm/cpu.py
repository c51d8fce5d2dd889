"""MPM on the CPU: a tile to a thread, and no atomics on the physics."""

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.mpm.layout import Over
from taichi_sim.engine.mpm.tiles import block_of, key_at, look_up, open_tile


@ti.func
def sort_into_tiles(launch: Ref, step: Index, piece: Index, passes: Ref):
    """Chain the particles of each tile in rising order. A count above the capacity is overflow."""
    count = 0
    for done in range(launch.particle_count):
        p = launch.particle_count - 1 - done
        block = block_of(launch, step, p)
        key = key_at(launch, p, block)
        tile = look_up(launch, step, key, count)
        if tile == NONE:
            tile, count = count, count + 1
            if count > launch.lanes:
                break
            open_tile(launch, step, tile, key, block)
        entry = launch.tile(step, tile)
        launch.links[launch.point_index(step, p)] = entry.first_particle
        entry.write(first_particle=p)
    launch.row("reports", step).write(lanes=count)


@ti.func
def run_tile(launch: Ref, step: Index, tile: Index, passes: Ref):
    for each in ti.static(passes):
        if ti.static(each.over == Over.TILES):
            each.run(launch, step, tile)
        elif ti.static(each.over == Over.NODES):
            for node in range(launch.variant.nodes):
                each.run(launch, step, tile, node)
        else:
            p = launch.tile(step, tile).first_particle
            while p != NONE:
                each.run(launch, step, tile, p)
                p = launch.links[launch.point_index(step, p)]
