"""From a node's momentum to its velocity, and back."""

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.mpm.laws import node_velocity
from taichi_sim.model.mpm.controls import FIRST_PIN
from taichi_sim.model.mpm.pins import SAMPLES_PER_CELL
from taichi_sim.model.system import AIR, GRAVITY

EMPTY = 1e-30
"""A node with less mass [kg] is out of every particle's reach."""


@ti.func
def update_node(launch: Ref, step: Index, tile: Index, node: Index):
    momentum, mass = _totals(launch, step, tile, node)
    u = ti.Vector.zero(float, launch.dimensions)
    if mass > EMPTY:
        channel = _pin_velocity_channel(launch, step, tile, node)
        if channel == NONE:
            gravity, dt = launch.control(step, GRAVITY)
            wind, drag = launch.control(step, AIR)
            u = node_velocity(momentum, mass, gravity, wind, drag, dt=dt)
        else:
            u = launch.control(step, channel)[0]
    launch.sampled[tile * launch.variant.nodes + node] = launch.join(u, 0.0)


@ti.func
def update_node_adjoint(launch: Ref, step: Index, tile: Index, node: Index):
    """It is linear, so each tile pulls back its own share, and the shares are merged afterwards."""
    index = tile * launch.variant.nodes + node
    momentum, mass = _totals(launch, step, tile, node)
    u_bar, totals_bar = launch.split(launch.scattered[index])[0], ti.Vector.zero(float, 4)
    if mass > EMPTY:
        channel = _pin_velocity_channel(launch, step, tile, node)
        if channel == NONE:
            gravity, dt = launch.control(step, GRAVITY)
            wind, drag = launch.control(step, AIR)
            momentum_bar, mass_bar, gravity_bar, wind_bar, drag_bar = node_velocity.pullback(
                (momentum, mass, gravity, wind, drag), u_bar, dt=dt
            )
            totals_bar = launch.join(momentum_bar, mass_bar)
            launch.add_control_bar(step, tile, GRAVITY, gravity_bar, 0.0)
            launch.add_control_bar(step, tile, AIR, wind_bar, drag_bar)
        else:
            launch.add_control_bar(step, tile, channel, u_bar, 0.0)
    launch.scattered[index] = totals_bar


@ti.func
def _totals(launch: Ref, step: Index, tile: Index, node: Index):
    momentum, mass = launch.split(
        launch.totals[launch.tile_index(step, tile) * launch.variant.nodes + node]
    )
    return momentum, mass


@ti.func
def _pin_velocity_channel(launch: Ref, step: Index, tile: Index, node: Index):
    """Of the last pin that holds the node, or NONE."""
    channel = NONE
    for index in range(launch.pin_count):
        pin, first = launch.row("pins", index), FIRST_PIN + 2 * index
        within = node // ti.Vector(launch.variant.strides) % launch.variant.side
        moved = launch.control(step, first)[0] * launch.inverse_cell
        at = (launch.tile(step, tile).corner + within - pin.corner - moved) * SAMPLES_PER_CELL
        if (at >= 0).all() and (at <= pin.shape - 1).all():
            if _pin_distance(launch, pin, at) <= 0:
                channel = first + 1
    return channel


@ti.func
def _pin_distance(launch: Ref, pin: Ref, at: Ref):
    shape = pin.shape
    base = ti.min(ti.cast(at, ti.i32), shape - 2)
    fraction, distance = at - base, 0.0
    for corner in ti.static(ti.ndrange(*[2] * launch.dimensions)):
        index, weight = 0, 1.0
        for axis in ti.static(range(launch.dimensions)):
            index = index * shape[axis] + base[axis] + corner[axis]
            weight = weight * (fraction[axis] if corner[axis] else 1 - fraction[axis])
        distance = distance + weight * launch.pin_distances[pin.start + index]
    return distance
