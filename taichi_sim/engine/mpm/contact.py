"""The contact force on one particle from the obstacles near its tile, and its adjoint."""

from typing import Any

import taichi as ti

from taichi_sim.engine.contact.laws import remembered_slip, touch
from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.obstacles.gauges import push_back, push_back_adjoint
from taichi_sim.engine.obstacles.surfaces import (
    distance_to,
    look_ahead,
    look_ahead_adjoint,
    surface,
    surface_adjoint,
)


@ti.func
def find_near_obstacles(launch: Ref, step: Index, tile: Index):
    """Narrow the tile's range of obstacles to those that a particle in it might touch."""
    entry, block = launch.tile(step, tile), launch.variant.block
    center = (entry.corner + 0.5 * (block + 1)) * launch.cell
    lead = launch.contact_lead / launch.dt(step)  # in cells, since a faster particle is a fault
    reach = (0.51 * block * launch.dimensions**0.5 + lead) * launch.cell + launch.largest_radius
    start, stop = launch.obstacle_count, 0
    for index in range(launch.obstacle_count):
        if distance_to(launch.spatial, index, launch.spatial.fitted(center)) < reach:
            start, stop = ti.min(start, index), index + 1
    entry.write(near_start=start, near_stop=stop)


@ti.func
def contact(launch: Ref, step: Index, tile: Index, p: Index):
    """The sums of `touch` over the obstacles."""
    entry, state, zero = launch.tile(step, tile), launch.state(step, p), _zero(launch)
    push, weighted, grip, material = zero, zero, 0.0, launch.row("materials", p)
    for index in range(entry.near_start, entry.near_stop):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        if distance_to(launch, index, ahead) < material.radius:
            distance, normal = surface(launch, index, ahead)
            friction = launch.friction[p * launch.obstacle_count + index]
            own_push, own_weighted, own_grip = touch(
                distance, normal, v, state.slip, friction, **_constants(launch, step, p)
            )
            push, weighted, grip = push + own_push, weighted + own_weighted, grip + own_grip
            if ti.static(launch.is_forward):
                push_back(launch, tile, index, state.x, material.mass * own_push)
    return push, weighted, grip


@ti.func
def contact_adjoint(
    launch: Ref, step: Index, tile: Index, p: Index, sums: Ref, push_bar: Ref, next_slip_bar: Ref
):
    """The cotangents of x, v and slip. `sums` are `weighted` and `grip` from `contact`."""
    entry, state, zero = launch.tile(step, tile), launch.state(step, p), _zero(launch)
    x_bar, v_bar, slip_bar, material = zero, zero, zero, launch.row("materials", p)
    for index in range(entry.near_start, entry.near_stop):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        if distance_to(launch, index, ahead) < material.radius:
            distance, normal = surface(launch, index, ahead)
            pair, own_push_bar = p * launch.obstacle_count + index, push_bar
            arguments = ti.static((distance, normal, v, state.slip, launch.friction[pair]))
            if ti.static(launch.has_load_bars):
                push = touch(*arguments, **_constants(launch, step, p))[0]
                at_bar, force_bar = push_back_adjoint(
                    launch, step, tile, index, state.x, material.mass * push
                )
                x_bar, own_push_bar = x_bar + at_bar, push_bar + material.mass * force_bar
                launch.row("material_bars", p).add(mass=force_bar.dot(push))
            weighted_bar, grip_bar = remembered_slip.pullback(sums, next_slip_bar)
            distance_bar, normal_bar, relative_bar, own_slip_bar, friction_bar = touch.pullback(
                arguments, own_push_bar, weighted_bar, grip_bar, **_constants(launch, step, p)
            )
            ahead_bar = surface_adjoint(launch, tile, index, ahead, distance_bar, normal_bar)
            own_x_bar, own_v_bar = look_ahead_adjoint(
                launch, tile, index, state.x, ahead_bar, relative_bar
            )
            x_bar, v_bar, slip_bar = x_bar + own_x_bar, v_bar + own_v_bar, slip_bar + own_slip_bar
            launch.friction_bars[pair] = launch.friction_bars[pair] + friction_bar
    return x_bar, v_bar, slip_bar


@ti.func
def _zero(launch: Ref):
    return ti.Vector.zero(float, launch.dimensions)


def _constants(launch: Any, step: Any, p: Any) -> dict[str, Any]:
    return {
        "radius": launch.row("materials", p).radius,
        "dt": launch.dt(step),
        "stiffness": launch.contact_stiffness,
        "smoothing": launch.contact_smoothing,
        "lead": launch.contact_lead,
    }
