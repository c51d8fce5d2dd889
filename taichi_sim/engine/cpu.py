"""The CPU path: many steps in one kernel, a tile to a thread, and no atomics on the physics.

A launch and the waking of threads cost more than a whole step of a small scene. So the threads stay
in the kernel, claim tiles from a counter, and spin until a phase is done. Which thread takes a tile
changes no bit of the result.
"""

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.layout import NONE
from taichi_sim.engine.mpm.tiles import block_of, key_of, look_up, open_tile
from taichi_sim.engine.step import BACKWARD, FORWARD, Over

BLOCK = 512
"""Taichi gives a thread at least this many rounds of a parallel loop. The first is the worker."""
TURNS_PER_STEP = 1 + len(FORWARD)
PATIENCE = 1_000_000
"""Spins, plus some for each particle, after which a waiting thread leaves the rest to the others.
That happens when the cores are oversubscribed. The thread that it waited for is sure to go on."""


@ti.func
def forward(launch: Ref):
    for index in range(launch.workers * BLOCK):
        if index % BLOCK == 0:
            for step in range(launch.step_start, launch.step_stop):
                turn = step * TURNS_PER_STEP + len(FORWARD)
                if _claim(launch, turn) == 0:
                    _sort_into_tiles(launch, step)
                    _finish(launch, turn)
                if not _wait(launch, turn, 1):
                    break
                if not _run_phases(launch, step, FORWARD):
                    break


@ti.func
def backward(launch: Ref):
    for index in range(launch.workers * BLOCK):
        if index % BLOCK == 0:
            for done in range(launch.step_stop - launch.step_start):
                if not _run_phases(launch, launch.step_stop - 1 - done, BACKWARD):
                    break


@ti.func
def _sort_into_tiles(launch: Ref, step: Index):
    """Chain the particles of each tile in rising order. A count above the capacity is overflow."""
    count = 0
    for done in range(launch.particle_count):
        p = launch.particle_count - 1 - done
        block = block_of(launch, step, p)
        tile = look_up(launch, step, key_of(launch, block), count)
        if tile == NONE:
            tile, count = count, count + 1
            if count > launch.tile_capacity:
                break
            open_tile(launch, step, tile, block)
        entry = launch.tile(step, tile)
        launch.links[launch.particle_index(step, p)] = entry.first_particle
        entry.write(first_particle=p)
    launch.row("reports", step).write(tiles=count)


@ti.func
def _run_phases(launch: Ref, step: Index, phases: Ref):
    """Whether this thread is still at work afterwards."""
    count, working = launch.tile_count(step), True
    for number, passes in ti.static(enumerate(phases)):
        if working:
            turn = step * TURNS_PER_STEP + number
            tile = _claim(launch, turn)
            while tile < count:
                for each in ti.static(passes):
                    _run_pass(launch, step, tile, each)
                _finish(launch, turn)
                tile = _claim(launch, turn)
            working = _wait(launch, turn, count)
    return working


@ti.func
def _run_pass(launch: Ref, step: Index, tile: Index, each: Ref):
    if ti.static(each.over == Over.TILES):
        each.run(launch, step, tile)
    elif ti.static(each.over == Over.NODES):
        for node in range(launch.variant.nodes):
            each.run(launch, step, tile, node)
    else:
        p = launch.tile(step, tile).first_particle
        while p != NONE:
            each.run(launch, step, tile, p)
            p = launch.links[launch.particle_index(step, p)]


@ti.func
def _claim(launch: Ref, turn: Index):
    return ti.atomic_add(launch.turns[2 * turn], 1)


@ti.func
def _finish(launch: Ref, turn: Index):
    ti.atomic_add(launch.turns[2 * turn + 1], 1)


@ti.func
def _wait(launch: Ref, turn: Index, count: Index):
    """Whether `count` pieces of the turn got done before this thread's patience ran out."""
    patience = PATIENCE + 20 * launch.particle_count
    while patience > 0 and ti.atomic_max(launch.turns[2 * turn + 1], 0) < count:
        patience -= 1
    return patience > 0
