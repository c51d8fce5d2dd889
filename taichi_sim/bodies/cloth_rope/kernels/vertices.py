"""Time integration of the vertices, and its adjoint."""

import operator
from functools import reduce
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, assign, entries, named, together
from taichi_sim.backend.frontend import config
from taichi_sim.bodies.cloth_rope.kernels.laws import held_velocity
from taichi_sim.bodies.cloth_rope.kernels.layout import as_slip_fields, slips_in
from taichi_sim.constraints.pins import PIN_CHANNELS, PIVOT, SPIN, VELOCITY
from taichi_sim.contact.kernels.friction import next_slip
from taichi_sim.contact.kernels.obstacles.laws import holding_force
from taichi_sim.kernels.faults import FAULT_KINDS, OUTSIDE, TOO_FAST
from taichi_sim.kernels.launch import NONE, exceeds
from taichi_sim.kernels.laws import free_velocity
from taichi_sim.model.channels import AIR, GRAVITY
from taichi_sim.sensors.kernels.forces import bear, bear_adjoint, bear_torque, torque_grad


@ti.func
def move(launch: Ref, step: Index, partition: Index, index: Index):
    row = launch.moved_row(index)
    x, v = launch.state(step, row).x, ti.Vector.zero(float, 3)
    if index < launch.free_stop + launch.director_count:
        v = _next_velocity(launch, step, partition, row)
        x = x + launch.dt(step) * v
    if row < launch.free_stop:
        if ti.static(launch.slip_count):
            _slip_on(launch, step, row)
        if exceeds(v.norm_sqr() / launch.top_speed**2, 1.0):
            launch.report(step, "fault", row * FAULT_KINDS + TOO_FAST)
        elif (x < launch.thin_low).any() or (x > launch.thin_high).any():
            launch.report(step, "fault", row * FAULT_KINDS + OUTSIDE)
    launch.state(step + 1, row).write(x=x, v=v)


@ti.func
def _next_velocity(launch: Ref, step: Index, partition: Index, row: Index):
    force = _collect(launch, "force_sums", row, 1)[:3]
    if ti.static(launch.variant.common.coupled):
        force = force + launch.state(step, row).pull
    launch.row("forces", launch.point_index(step, row)).write(value=force)
    v = free_velocity(*_free_arguments(launch, step, row), dt=launch.dt(step))
    channel = _pin_channel(launch, step, row)
    if channel != NONE:
        holding = ti.static(_held_arguments(launch, step, row, v, channel))
        held = held_velocity(*holding)
        borne = holding_force(v, held, *_holding(launch, step, row), dt=launch.dt(step))
        sensor, arm = launch.force_sensor_of(channel), holding[0] - holding[2]
        if row < launch.free_stop:
            bear(launch, partition, sensor, arm, borne)
        else:
            bear_torque(launch, partition, sensor, arm.cross(borne))
        v = held
    return v


@ti.func
def move_adjoint(launch: Ref, step: Index, partition: Index, index: Index):
    vertex = launch.moved_row(index)
    grad, dt, weight = launch.row("state_grads", vertex), launch.dt(step), launch.weight(vertex)
    arguments = ti.static(_free_arguments(launch, step, vertex))
    next_v_grad = grad.v + dt * grad.x
    channel = _pin_channel(launch, step, vertex)
    if channel != NONE:
        free = free_velocity(*arguments, dt=dt)
        free_grad = 0 * next_v_grad
        arm_grad = 0 * next_v_grad
        holding = ti.static(_held_arguments(launch, step, vertex, free, channel))
        if ti.static(launch.has_load_grads):
            pulling = ti.static(
                together(free, held_velocity(*holding), *_holding(launch, step, vertex))
            )
            sensor, arm = launch.force_sensor_of(channel), holding[0] - holding[2]
            arm_grad, borne_grad = bear_adjoint(
                launch, step, sensor, arm, holding_force(*pulling, dt=dt)
            )
            if vertex >= launch.free_stop:
                borne_grad = torque_grad(launch, step, sensor).cross(arm)
            free_grad, held_grad, mass_grad, own_drag_grad = holding_force.vjp(
                pulling, borne_grad, dt=dt
            )
            next_v_grad = next_v_grad + held_grad
            launch.own("vertex_grads", partition, vertex).add(
                inverse_mass=-mass_grad * pulling[2] ** 2
            )
            launch.add_control_grad(step, partition, AIR, 0 * free, own_drag_grad)
        x_grad, next_v_grad, pivot_grad, velocity_grad, spin_grad, share_grad = held_velocity.vjp(
            holding, next_v_grad
        )
        next_v_grad = next_v_grad + free_grad
        grad.add(x=x_grad + arm_grad)
        pivot_grad, velocity_grad = (pivot_grad - arm_grad) * weight, velocity_grad * weight
        share_grad = _of_grip(launch, vertex, 0.0, share_grad)
        launch.add_control_grad(step, partition, channel + PIVOT, pivot_grad, 0.0)
        launch.add_control_grad(step, partition, channel + VELOCITY, velocity_grad, share_grad)
        for row in ti.static(range(3)):
            launch.add_control_grad(step, partition, channel + SPIN + row, spin_grad[row, :], 0.0)
    v_grad, force_grad, inverse_mass_grad, gravity_grad, wind_grad, drag_grad = free_velocity.vjp(
        arguments, next_v_grad, dt=dt
    )
    grad.write(v=v_grad)
    if ti.static(launch.slip_count):
        if vertex < launch.free_stop:
            _slip_on_adjoint(launch, step, vertex)
    launch.row("force_grads", vertex).write(value=force_grad)
    if ti.static(launch.variant.common.coupled):
        grad.write(pull=force_grad)
    launch.own("vertex_grads", partition, vertex).add(inverse_mass=inverse_mass_grad)
    launch.add_control_grad(step, partition, GRAVITY, gravity_grad * weight, 0.0)
    launch.add_control_grad(step, partition, AIR, wind_grad * weight, drag_grad)


@ti.func
def collect_state_grads(launch: Ref, step: Index, partition: Index, index: Index):
    vertex = launch.moved_row(index)
    total = _collect(launch, "state_grad_sums", vertex, 1)
    grad = launch.row("state_grads", vertex)
    if ti.static(launch.variant.gpu):
        grad.add(x=total[:3], v=total[3:6])
    else:
        grad.add_whole(total)
    if ti.static(launch.slip_count):
        _collect_slip_grads(launch, vertex)


def _slip_on(launch: Any, step: Any, vertex: Any) -> None:
    """Takes a vertex's slips to the next state, and saves the sums that changed them."""
    later = []
    for which, slip in enumerate(launch.slips(step, vertex)):
        sums = _collect_slip(launch, "slip_sums", vertex, which)
        launch.slip_row("slip_totals", launch.point_index(step, vertex), which).write(value=sums)
        later.append(next_slip(slip, sums))
    launch.state(step + 1, vertex).write(**as_slip_fields(later))


def _slip_on_adjoint(launch: Any, step: Any, vertex: Any) -> None:
    row, grads = launch.row("state_grads", vertex), []
    later_grads = slips_in(row, launch.slip_count)
    for which, slip in enumerate(launch.slips(step, vertex)):
        sums = launch.slip_row("slip_totals", launch.point_index(step, vertex), which).value
        slip_grad, sums_grad = next_slip.vjp((slip, sums), later_grads[which])
        launch.slip_row("slip_total_grads", vertex, which).write(value=sums_grad)
        grads.append(slip_grad)
    row.write(**as_slip_fields(grads))


def _collect_slip_grads(launch: Any, vertex: Any) -> None:
    count = launch.slip_count
    sums = [_collect_slip(launch, "slip_grad_sums", vertex, which) for which in range(count)]
    grads = [assemble(entries(each)[:3]) for each in sums]
    launch.row("state_grads", vertex).add(**as_slip_fields(grads))


def _collect_slip(launch: Any, array: str, vertex: Any, which: int) -> Any:
    return named(_collect(launch, array, vertex * launch.slip_count + which, launch.slip_count))


@ti.func
def _collect(launch: Ref, array: Ref, index: Index, per_vertex: Ref):
    """Returns a row's sum over the partitions, and clears their sums."""
    zero = ti.Vector.zero(float, launch.variant.records[array].size)
    total = zero
    for partition in range(launch.own_partitions):
        sums = launch.summed(array, partition * launch.point_count * per_vertex + index)
        own = sums.piece(0)
        # Most partitions' sums are zero, and a write would evict them from another core's cache.
        if _is_written(own):
            total = total + own
            assign(sums.piece(0), zero)
    return total


def _is_written(sums: Any) -> Any:
    bits = ti.u64 if config().default_fp == ti.f64 else ti.u32
    return reduce(operator.or_, (ti.bit_cast(part, bits) for part in entries(sums))) != 0


@ti.func
def _pin_channel(launch: Ref, step: Index, vertex: Index):
    """Returns the first channel of the pin that grips the vertex hardest, or NONE."""
    chosen, hardest = NONE, 0.0
    if launch.is_held(vertex):
        for pin in range(launch.gripper_count):
            channel = launch.gripper_channel + PIN_CHANNELS * pin
            share = launch.control(step, channel + VELOCITY)[1]
            if launch.holds(pin, vertex) and share > 0 and share >= hardest:
                chosen, hardest = channel, share
    return chosen


def _holding(launch: Any, step: Any, vertex: Any) -> tuple:
    return named(1 / launch.row("vertices", vertex).inverse_mass), launch.control(step, AIR)[1]


def _free_arguments(launch: Any, step: Any, vertex: Any) -> tuple:
    force = launch.row("forces", launch.point_index(step, vertex)).value
    own = (launch.state(step, vertex).v, force, launch.row("vertices", vertex).inverse_mass)
    wind, drag = launch.control(step, AIR)
    return (*own, *_weighted(launch, vertex, launch.control(step, GRAVITY)[0], wind), drag)


def _weighted(launch: Any, row: Any, *vectors: Any) -> tuple:
    """Returns the vectors for a vertex, and zeros for a director."""
    if not launch.variant.has_directors:
        return vectors
    return tuple(named(each * launch.weight(row)) for each in vectors)


def _of_grip(launch: Any, row: Any, yes: Any, no: Any) -> Any:
    """Chooses by whether a row is a clamp's own director, which follows its pin at any grip."""
    return (
        named(ti.select(row >= launch.first_grip, yes, no)) if launch.variant.has_directors else no
    )


def _held_arguments(launch: Any, step: Any, vertex: Any, v: Any, channel: Any) -> tuple:
    velocity, share = launch.control(step, channel + VELOCITY)
    spin = np.stack([entries(launch.control(step, channel + SPIN + row)[0]) for row in range(3)])
    pivot, velocity = _weighted(launch, vertex, launch.control(step, channel + PIVOT)[0], velocity)
    share = _of_grip(launch, vertex, 1.0, share)
    return launch.state(step, vertex).x, v, pivot, velocity, assemble(spin), share
