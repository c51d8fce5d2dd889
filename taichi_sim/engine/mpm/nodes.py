"""From a node's momentum to its velocity, and back."""

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.mpm.laws import held_velocity, interpolate, node_velocity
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
        gravity, dt = launch.control(step, GRAVITY)
        wind, drag = launch.control(step, AIR)
        u = node_velocity(momentum, mass, gravity, wind, drag, dt=dt)
        pin = _nearest_pin(launch, step, tile, node)
        if pin != NONE:
            fraction, corners = _surroundings(launch, pin, _place(launch, step, tile, node, pin))
            imposed = launch.control(step, FIRST_PIN + 2 * pin + 1)[0]
            u = held_velocity(u, imposed, fraction, corners=corners)
    launch.sampled[tile * launch.variant.nodes + node] = launch.join(u, 0.0)


@ti.func
def update_node_adjoint(launch: Ref, step: Index, tile: Index, node: Index):
    """It is linear, so each tile pulls back its own share, and the shares are merged afterwards."""
    index = tile * launch.variant.nodes + node
    momentum, mass = _totals(launch, step, tile, node)
    u_bar, totals_bar = launch.split(launch.scattered[index])[0], ti.Vector.zero(float, 4)
    if mass > EMPTY:
        gravity, dt = launch.control(step, GRAVITY)
        wind, drag = launch.control(step, AIR)
        pin = _nearest_pin(launch, step, tile, node)
        if pin != NONE:
            fraction, corners = _surroundings(launch, pin, _place(launch, step, tile, node, pin))
            u, channel = (
                node_velocity(momentum, mass, gravity, wind, drag, dt=dt),
                FIRST_PIN + 2 * pin,
            )
            u_bar, imposed_bar, fraction_bar = held_velocity.pullback(
                (u, launch.control(step, channel + 1)[0], fraction), u_bar, corners=corners
            )
            displacement_bar = -SAMPLES_PER_CELL * launch.inverse_cell * fraction_bar
            launch.add_control_bar(step, tile, channel, displacement_bar, 0.0)
            launch.add_control_bar(step, tile, channel + 1, imposed_bar, 0.0)
        momentum_bar, mass_bar, gravity_bar, wind_bar, drag_bar = node_velocity.pullback(
            (momentum, mass, gravity, wind, drag), u_bar, dt=dt
        )
        totals_bar = launch.join(momentum_bar, mass_bar)
        launch.add_control_bar(step, tile, GRAVITY, gravity_bar, 0.0)
        launch.add_control_bar(step, tile, AIR, wind_bar, drag_bar)
    launch.scattered[index] = totals_bar


@ti.func
def _totals(launch: Ref, step: Index, tile: Index, node: Index):
    momentum, mass = launch.split(
        launch.totals[launch.tile_index(step, tile) * launch.variant.nodes + node]
    )
    return momentum, mass


@ti.func
def _nearest_pin(launch: Ref, step: Index, tile: Index, node: Index):
    """Of those that have a hold on the node, or NONE."""
    nearest, least = NONE, 1.0
    for pin in range(launch.pin_count):
        at = _place(launch, step, tile, node, pin)
        if (at >= 0).all() and (at <= launch.row("pins", pin).shape - 1).all():
            fraction, corners = _surroundings(launch, pin, at)
            distance = interpolate(fraction, corners=corners)
            if distance < least:
                nearest, least = pin, distance
    return nearest


@ti.func
def _place(launch: Ref, step: Index, tile: Index, node: Index, pin: Index):
    """The node's coordinates in the pin's distance field, which travels with the pin."""
    within = node // ti.Vector(launch.variant.strides) % launch.variant.side
    cells = launch.tile(step, tile).corner + within - launch.row("pins", pin).corner
    moved = launch.control(step, FIRST_PIN + 2 * pin)[0] * launch.inverse_cell
    return (cells - moved) * SAMPLES_PER_CELL


@ti.func
def _surroundings(launch: Ref, pin: Index, at: Ref):
    """Where `at` is in its box of the distance field, and the distances at that box's corners."""
    entry = launch.row("pins", pin)
    shape, corners = entry.shape, ti.Vector.zero(float, 2**launch.dimensions)
    base = ti.min(ti.max(ti.cast(at, ti.i32), 0), shape - 2)
    for number, corner in ti.static(enumerate(ti.ndrange(*[2] * launch.dimensions))):
        index = 0
        for axis in ti.static(range(launch.dimensions)):
            index = index * shape[axis] + base[axis] + corner[axis]
        corners[number] = launch.pin_distances[entry.start + index]
    return at - base, corners
