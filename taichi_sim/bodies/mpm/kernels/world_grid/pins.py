"""The pins' hold on a node's velocity, with its adjoint. `share` is the tile's share of it."""

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.bodies.mpm.kernels.world_grid.laws import EMPTY, held_velocity, interpolate
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import place_in_tile
from taichi_sim.bodies.mpm.pins import SAMPLES_PER_CELL
from taichi_sim.constraints.pins import VELOCITY
from taichi_sim.contact.kernels.obstacles.laws import holding_force
from taichi_sim.kernels.launch import NONE
from taichi_sim.model.channels import AIR
from taichi_sim.sensors.kernels.forces import bear, bear_adjoint


def held(*arguments: object) -> tuple:
    """Returns the velocity [m/s] of a node that would else have the velocity u."""
    return (_held(*arguments),)


@ti.func
def _held(launch: Ref, step: Index, tile: Index, node: Index, u: Ref, mass: Ref, share: Ref):
    found, pin = u, NONE
    if share > 0 and mass > EMPTY:
        pin = _nearest_pin(launch, step, tile, node)
    if pin != NONE:
        fraction, corners = _field_voxel(launch, pin, _place(launch, step, tile, node, pin))
        imposed = launch.control(step, _channel(launch, pin) + VELOCITY)[0]
        found = held_velocity(u, imposed, fraction, corners=corners)
        if ti.static(launch.is_forward):
            drag = launch.control(step, AIR)[1]
            force = holding_force(u, found, share * mass, drag, dt=launch.dt(step))
            arm = _arm(launch, step, tile, node, pin)
            bear(launch, tile, launch.row("pins", pin).pin, arm, force)
    return found


@ti.func
def held_adjoint(
    launch: Ref, step: Index, tile: Index, node: Index, u: Ref, mass: Ref, share: Ref, grad: Ref
):
    """Returns the gradients of u and the mass, and adds those of the controls."""
    u_grad, mass_grad, pin = grad, 0.0, NONE
    if share > 0 and mass > EMPTY:
        pin = _nearest_pin(launch, step, tile, node)
    if pin != NONE:
        fraction, corners = _field_voxel(launch, pin, _place(launch, step, tile, node, pin))
        channel = _channel(launch, pin)
        imposed = launch.control(step, channel + VELOCITY)[0]
        held_grad, free_grad = grad, ti.Vector.zero(float, launch.dimensions)
        if ti.static(launch.has_load_grads):
            found = held_velocity(u, imposed, fraction, corners=corners)
            drag, dt = launch.control(step, AIR)[1], launch.dt(step)
            force = holding_force(u, found, mass, drag, dt=dt)
            arm_grad, force_grad = bear_adjoint(
                launch,
                step,
                launch.row("pins", pin).pin,
                _arm(launch, step, tile, node, pin),
                force,
            )
            free_grad, found_grad, mass_grad, drag_grad = holding_force.vjp(
                (u, found, mass, drag), share * force_grad, dt=dt
            )
            held_grad = held_grad + found_grad
            launch.add_control_grad(step, tile, channel, -share * arm_grad, 0.0)
            launch.add_control_grad(step, tile, AIR, ti.Vector.zero(float, 3), drag_grad)
        u_grad, imposed_grad, fraction_grad = held_velocity.vjp(
            (u, imposed, fraction), held_grad, corners=corners
        )
        u_grad = u_grad + free_grad
        displacement_grad = -SAMPLES_PER_CELL * launch.inverse_cell * fraction_grad
        launch.add_control_grad(step, tile, channel, displacement_grad, 0.0)
        launch.add_control_grad(step, tile, channel + VELOCITY, imposed_grad, 0.0)
    return u_grad, mass_grad


@ti.func
def _channel(launch: Ref, pin: Index):
    """Returns the pin's first control channel, which holds its pivot."""
    return launch.pin_channel(launch.row("pins", pin).pin)


@ti.func
def _arm(launch: Ref, step: Index, tile: Index, node: Index, pin: Index):
    """Returns the node's position relative to the pin's pivot [m]."""
    x = (launch.tile(step, tile).corner + place_in_tile(launch, node)) * launch.cell
    return x - launch.control(step, _channel(launch, pin))[0]


@ti.func
def _nearest_pin(launch: Ref, step: Index, tile: Index, node: Index):
    """Returns the nearest of the pins that hold the node, or NONE."""
    nearest, least = NONE, 1.0
    for pin in range(launch.pin_count):
        at = _place(launch, step, tile, node, pin)
        is_own = launch.row("pins", pin).group == launch.tile(step, tile).group
        if is_own and (at >= 0).all() and (at <= launch.row("pins", pin).shape - 1).all():
            fraction, corners = _field_voxel(launch, pin, at)
            distance = interpolate(fraction, corners=corners)
            if distance < least:
                nearest, least = pin, distance
    return nearest


@ti.func
def _place(launch: Ref, step: Index, tile: Index, node: Index, pin: Index):
    """Returns the node's coordinates in the pin's distance field, which moves with the pin."""
    cells = (
        launch.tile(step, tile).corner
        + place_in_tile(launch, node)
        - launch.row("pins", pin).corner
    )
    moved = launch.pin_shift(step, launch.row("pins", pin).pin) * launch.inverse_cell
    return (cells - moved) * SAMPLES_PER_CELL


@ti.func
def _field_voxel(launch: Ref, pin: Index, at: Ref):
    """Returns where `at` lies in its voxel of the pin's field, and the distances at the corners."""
    entry = launch.row("pins", pin)
    shape = entry.shape
    corners = ti.Vector.zero(float, 2**launch.dimensions)
    base = ti.min(ti.max(ti.cast(at, ti.i32), 0), shape - 2)
    for number, corner in ti.static(enumerate(ti.ndrange(*[2] * launch.dimensions))):
        index = 0
        for axis in ti.static(range(launch.dimensions)):
            index = index * shape[axis] + base[axis] + corner[axis]
        corners[number] = launch.pin_distances[entry.start + index]
    return at - base, corners
