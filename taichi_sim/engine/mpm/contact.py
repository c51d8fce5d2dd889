"""The contact force on one particle from the obstacles near its tile, and its adjoint."""

from typing import Any

import taichi as ti

from taichi_sim.engine.contact.laws import remembered_slip, signed_distance, touch
from taichi_sim.engine.frontend import Index, Ref


@ti.func
def find_near_obstacles(launch: Ref, step: Index, tile: Index):
    """Narrow the tile's range of obstacles to those that a particle in it might touch."""
    entry, block = launch.tile(step, tile), launch.variant.block
    center = (entry.corner + 0.5 * (block + 1)) * launch.cell
    lead = launch.contact_lead / launch.dt(step)  # in cells, since a faster particle is a fault
    reach = (0.51 * block * launch.dimensions**0.5 + lead) * launch.cell + launch.largest_radius
    start, stop = launch.obstacle_count, 0
    for index in range(launch.obstacle_count):
        if signed_distance(center, obstacle=launch.obstacles[index]) < reach:
            start, stop = ti.min(start, index), index + 1
    entry.write(near_start=start, near_stop=stop)


@ti.func
def contact(launch: Ref, step: Index, tile: Index, p: Index):
    """The sums of `touch` over the obstacles."""
    entry, state, zero = launch.tile(step, tile), launch.state(step, p), _zero(launch)
    push, weighted, grip = zero, zero, 0.0
    for index in range(entry.near_start, entry.near_stop):
        if _touches(launch, state, p, index):
            friction = launch.friction[p * launch.obstacle_count + index]
            own_push, own_weighted, own_grip = touch(
                state.x,
                state.v,
                state.slip,
                friction,
                launch.obstacles[index],
                **_constants(launch, step, p),
            )
            push, weighted, grip = push + own_push, weighted + own_weighted, grip + own_grip
    return push, weighted, grip


@ti.func
def contact_adjoint(
    launch: Ref, step: Index, tile: Index, p: Index, sums: Ref, push_bar: Ref, next_slip_bar: Ref
):
    """The cotangents of x, v and slip. `sums` are `weighted` and `grip` from `contact`."""
    entry, state, zero = launch.tile(step, tile), launch.state(step, p), _zero(launch)
    x_bar, v_bar, slip_bar = zero, zero, zero
    for index in range(entry.near_start, entry.near_stop):
        if _touches(launch, state, p, index):
            pair = p * launch.obstacle_count + index
            weighted_bar, grip_bar = remembered_slip.pullback(sums, next_slip_bar)
            own_x_bar, own_v_bar, own_slip_bar, friction_bar, obstacle_bar = touch.pullback(
                (state.x, state.v, state.slip, launch.friction[pair], launch.obstacles[index]),
                *(push_bar, weighted_bar, grip_bar),
                **_constants(launch, step, p),
            )
            x_bar, v_bar, slip_bar = x_bar + own_x_bar, v_bar + own_v_bar, slip_bar + own_slip_bar
            launch.friction_bars[pair] = launch.friction_bars[pair] + friction_bar
            launch.add_obstacle_bar(tile, index, obstacle_bar)
    return x_bar, v_bar, slip_bar


@ti.func
def _zero(launch: Ref):
    return ti.Vector.zero(float, launch.dimensions)


@ti.func
def _touches(launch: Ref, state: Ref, p: Index, index: Index):
    ahead, obstacle = state.x + launch.contact_lead * state.v, launch.obstacles[index]
    return signed_distance(ahead, obstacle=obstacle) < launch.row("materials", p).radius


def _constants(launch: Any, step: Any, p: Any) -> dict[str, Any]:
    return {
        "radius": launch.row("materials", p).radius,
        "dt": launch.dt(step),
        "stiffness": launch.contact_stiffness,
        "smoothing": launch.contact_smoothing,
        "lead": launch.contact_lead,
    }
