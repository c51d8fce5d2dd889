"""The contact force on one particle from the obstacles near its tile, and its adjoint."""

import taichi as ti

from taichi_sim.engine.contact.laws import remembered_slip, signed_distance, touch
from taichi_sim.engine.frontend import Index, Ref


@ti.func
def find_near_obstacles(launch: Ref, step: Index, tile: Index):
    """Narrow the tile's range of obstacles to those that a particle in it might touch."""
    entry, block = launch.tile(step, tile), launch.variant.block
    center = (entry.corner + 0.5 * (block + 1)) * launch.cell
    reach = 0.51 * block * launch.dimensions**0.5 * launch.cell + launch.largest_radius
    start, stop = launch.obstacle_count, 0
    for index in range(launch.obstacle_count):
        if signed_distance(center, obstacle=launch.row("obstacles", index)) < reach:
            start, stop = ti.min(start, index), index + 1
    entry.write(near_start=start, near_stop=stop)


@ti.func
def contact(launch: Ref, step: Index, tile: Index, p: Index):
    """The sums of `touch` over the obstacles."""
    entry, state = launch.tile(step, tile), launch.state(step, p)
    push, weighted = (
        ti.Vector.zero(float, launch.dimensions),
        ti.Vector.zero(float, launch.dimensions),
    )
    grip = 0.0
    for index in range(entry.near_start, entry.near_stop):
        obstacle, radius = launch.row("obstacles", index), launch.row("materials", p).radius
        if signed_distance(state.x, obstacle=obstacle) < radius:
            own_push, own_weighted, own_grip = touch(
                state.x,
                state.slip + launch.dt(step) * state.v,
                launch.friction[p * launch.obstacle_count + index],
                obstacle=obstacle,
                radius=radius,
                stiffness=launch.contact_stiffness,
                smoothing=launch.contact_smoothing,
            )
            push, weighted, grip = push + own_push, weighted + own_weighted, grip + own_grip
    return push, weighted, grip


@ti.func
def contact_adjoint(
    launch: Ref, step: Index, tile: Index, p: Index, sums: Ref, push_bar: Ref, slip_bar: Ref
):
    """The cotangents of x and of the spring's stretch. `sums` are `weighted` and `grip`."""
    entry, state = launch.tile(step, tile), launch.state(step, p)
    x_bar, stretch_bar = (
        ti.Vector.zero(float, launch.dimensions),
        ti.Vector.zero(float, launch.dimensions),
    )
    for index in range(entry.near_start, entry.near_stop):
        obstacle, radius = launch.row("obstacles", index), launch.row("materials", p).radius
        if signed_distance(state.x, obstacle=obstacle) < radius:
            pair = p * launch.obstacle_count + index
            weighted_bar, grip_bar = remembered_slip.pullback(sums, slip_bar)
            own_x_bar, own_stretch_bar, friction_bar = touch.pullback(
                (state.x, state.slip + launch.dt(step) * state.v, launch.friction[pair]),
                push_bar,
                weighted_bar,
                grip_bar,
                obstacle=obstacle,
                radius=radius,
                stiffness=launch.contact_stiffness,
                smoothing=launch.contact_smoothing,
            )
            x_bar, stretch_bar = x_bar + own_x_bar, stretch_bar + own_stretch_bar
            launch.friction_bars[pair] = launch.friction_bars[pair] + friction_bar
    return x_bar, stretch_bar
