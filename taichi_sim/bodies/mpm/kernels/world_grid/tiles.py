"""The sparse grid: a tile of nodes for each block of cells that holds a particle.

Tiles overlap, so a particle's whole stencil lies in its own tile. A thread that owns a tile
therefore needs no atomics, and `merging.py` adds up the overlaps.
"""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.bodies.mpm.kernels.world_grid.layout import BLOCK, SIDE
from taichi_sim.contact.kernels.obstacles.surfaces import distance_to
from taichi_sim.kernels.launch import NONE

ROUNDING = 0.01
"""How far two computations of a position may differ [cells]."""


@ti.func
def block_of(launch: Ref, x: Ref):
    """Returns the block at `x`, clamped so that all its neighbours are in the directory too."""
    position = x * launch.inverse_cell - launch.grid_corner
    block = ti.cast((position - 0.5) * (1 / BLOCK), ti.i32)
    return ti.min(ti.max(block, 1), launch.grid_blocks - 2)


@ti.func
def key_of(launch: Ref, block: Ref):
    key = block[0]
    for axis in ti.static(range(1, launch.dimensions)):
        key = key * launch.grid_blocks[axis] + block[axis]
    return key


@ti.func
def block_at(launch: Ref, key: Index):
    block = ti.Vector.zero(ti.i32, launch.dimensions)
    rest = key % launch.group_blocks
    for axis in ti.static(range(launch.dimensions)[::-1]):
        block[axis] = rest % launch.grid_blocks[axis]
        rest = rest // launch.grid_blocks[axis]
    return block


@ti.func
def note_key(launch: Ref, p: Index, group: Index, x: Ref):
    """Stores the key of the tile that a particle at `x` belongs to, for the next sort."""
    launch.keys[p] = group * launch.group_blocks + key_of(launch, block_of(launch, x))


@ti.func
def look_up(launch: Ref, step: Index, key: Index, count: Index):
    """Returns the key's tile, or NONE. Entries are never cleared, so the tile's key must match."""
    tile, found = launch.directory[key], NONE
    if 0 <= tile < count:
        if launch.tile(step, tile).key == key:
            found = tile
    return found


@ti.func
def refresh_key(launch: Ref, step: Index, index: Index):
    """Recomputes the key of one of the `movers`. Each group of bodies has a grid of its own."""
    p = launch.movers[index]
    group = ti.cast(launch.row("materials", p).group, ti.i32)
    group = group if index < launch.mover_count else launch.liquid_group
    note_key(launch, p, group, launch.state(step, p).x)


@ti.func
def open_tile(launch: Ref, step: Index, tile: Index, key: Index, block: Ref):
    corner = launch.grid_corner + block * BLOCK
    launch.tile(step, tile).write(
        key=key, group=key // launch.group_blocks, start=0, stop=0, end=0, corner=corner
    )
    launch.directory[key] = tile


@ti.func
def find_adjacent(launch: Ref, step: Index, tile: Index):
    key, count = launch.tile(step, tile).key, launch.tile_count(step)
    for shift in ti.grouped(ti.ndrange(*[(-1, 2)] * launch.dimensions)):
        found = look_up(launch, step, key + key_of(launch, shift), count)
        launch.adjacent(step, tile)[direction_of(*shift)] = found


def direction_of(*shifts: Any) -> Any:
    """Returns the index among the adjacent tiles of the one that is -1, 0 or 1 along each axis."""
    return sum((shift + 1) * 3**at for at, shift in enumerate(reversed(shifts)))


@ti.func
def find_extent(launch: Ref, step: Index, tile: Index):
    """Finds the box of places that the tile's particles reach. The CPU visits no other rows."""
    entry = launch.tile(step, tile)
    least = ti.Vector.one(float, launch.dimensions) * 1e30
    most = -least
    for slot in range(entry.start, entry.end):
        x = launch.state(step, launch.links[slot]).x
        least, most = ti.min(least, x), ti.max(most, x)
    entry.write(
        low=_first_node(least * launch.inverse_cell - entry.corner - ROUNDING),
        high=_first_node(most * launch.inverse_cell - entry.corner + ROUNDING) + SIDE - BLOCK + 1,
    )


@ti.func
def _first_node(position: Ref):
    """Returns the first node of the stencil at a position [cells] in a tile."""
    first = ti.cast(ti.min(ti.max(position - 0.5, 0.0), BLOCK - 1.0), ti.i32)
    return ti.min(ti.max(first, 0), BLOCK - 1)  # The position may be NaN.


@ti.func
def find_near_obstacles(launch: Ref, step: Index, tile: Index):
    """Narrows the tile's range of obstacles to those that may act on its particles or nodes."""
    entry = launch.tile(step, tile)
    center = (entry.corner + 0.5 * (BLOCK + 1)) * launch.cell
    # A lookahead of n steps is at most n cells, since more than a cell per step is a fault.
    lookahead = 2 * launch.contact_damping / ti.sqrt(launch.mpm_stiffness[0]) / launch.dt(step)
    reach = (
        0.51 * BLOCK * launch.dimensions**0.5 + lookahead
    ) * launch.cell + launch.largest_radius
    if ti.static(launch.variant.options.keeps_volume):
        reach = ti.max(reach, ((0.5 * BLOCK + 1) * launch.dimensions**0.5 + 1.5) * launch.cell)
    start, stop = launch.obstacle_count, 0
    for index in range(launch.obstacle_count):
        if distance_to(launch.spatial, index, launch.spatial.fitted(center)) < reach:
            start, stop = ti.min(start, index), index + 1
    entry.write(near_start=start, near_stop=stop)


@ti.func
def place_in_tile(launch: Ref, place: Index):
    """Returns a place's coordinates, in cells from the tile's corner."""
    return place // ti.Vector(launch.variant.strides) % SIDE
