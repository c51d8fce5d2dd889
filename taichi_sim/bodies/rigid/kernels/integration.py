"""Time integration of the rigid bodies, and its adjoint."""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, named
from taichi_sim.backend.records import Row
from taichi_sim.bodies.rigid.kernels.laws import integrate_rotation
from taichi_sim.contact.kernels.obstacles.layout import PRESSING, pose_of
from taichi_sim.kernels.faults import FAULT_KINDS, OUTSIDE, TOO_FAST
from taichi_sim.kernels.launch import exceeds, sum_and_remainder
from taichi_sim.kernels.laws import free_velocity
from taichi_sim.model.channels import AIR, FORCE, GRAVITY, RIGID_CHANNELS, TORQUE


@ti.func
def move(launch: Ref, step: Index, body: Index):
    point = launch.first_rigid + body
    own = launch.row("rigids", body)
    dt = launch.dt(step)
    v = free_velocity(*_moving(launch, step, body), dt=dt)
    # The sum is compensated: with stiff contact, f32 rounding over many steps spoils gradients.
    owed = launch.split(pose_of(launch, "states", launch.point_index(step, 0), body).remainder)[0]
    travel = owed + dt * v
    x, remainder = sum_and_remainder(launch.state(step, point).x, travel, launch.rigid_count)
    q, L, R, spin = integrate_rotation(*_turning(launch, step, body), dt=dt)
    launch.state(step + 1, point).write(x=x, v=v)
    pose = pose_of(launch, "states", launch.point_index(step + 1, 0), body)
    pose.write(q=q, L=L, R=R, spin=spin, pressing=_load(launch, "loads", step, body).pressing)
    pose.write(remainder=launch.join(remainder, 0.0))
    if exceeds(v.norm_sqr(), 1e20) or exceeds(spin.norm_sqr() * dt * dt, 1.0):
        launch.report(step, "fault", point * FAULT_KINDS + TOO_FAST)
    elif (x < own.low).any() or (x > own.high).any():
        launch.report(step, "fault", point * FAULT_KINDS + OUTSIDE)


@ti.func
def move_adjoint(launch: Ref, step: Index, body: Index):
    grad = launch.row("state_grads", launch.first_rigid + body)
    dt = launch.dt(step)
    pose_grad = pose_of(launch, "state_grads", 0, body)
    channel = _channel(launch, body)
    v_grad, force_grad, inverse_mass_grad, gravity_grad, wind_grad, drag_grad = free_velocity.vjp(
        _moving(launch, step, body), grad.v + dt * grad.x, dt=dt
    )
    q_grad, L_grad, torque_grad, inertia_grad, own_drag_grad = integrate_rotation.vjp(
        _turning(launch, step, body), pose_grad.q, pose_grad.L, pose_grad.R, pose_grad.spin, dt=dt
    )
    _load(launch, "load_grads", step, body).write(
        force=launch.join(force_grad, 0.0)[:3], torque=torque_grad, pressing=pose_grad.pressing
    )
    grad.write(v=v_grad)
    pose_grad.write(
        q=q_grad, L=L_grad, R=ti.Matrix.zero(float, 3, 3), spin=ti.Vector.zero(float, 3)
    )
    pose_grad.write(pressing=ti.Vector.zero(float, PRESSING.size))
    launch.row("rigid_grads", body).add(
        inverse_mass=inverse_mass_grad, inverse_inertia=inertia_grad
    )
    launch.add_control_grad(step, 0, GRAVITY, gravity_grad, 0.0)
    launch.add_control_grad(step, 0, AIR, wind_grad, drag_grad + own_drag_grad)
    launch.add_control_grad(step, 0, channel + FORCE, force_grad, 0.0)
    launch.add_control_grad(step, 0, channel + TORQUE, torque_grad, 0.0)


def _load(launch: Any, array: str, step: Any, body: Any) -> Row:
    """Returns a body's row of loads. The rigid bodies have the last force sensors."""
    return launch.row(array, (step + 1) * launch.force_sensor_count - launch.rigid_count + body)


def _channel(launch: Any, body: Any) -> Any:
    return named(launch.first_wrench + RIGID_CHANNELS * body)


def _moving(launch: Any, step: Any, body: Any) -> tuple:
    touched = launch.split(launch.join(_load(launch, "loads", step, body).force, 0.0))[0]
    force = touched + launch.control(step, _channel(launch, body) + FORCE)[0]
    own = (
        launch.state(step, launch.first_rigid + body).v,
        force,
        launch.row("rigids", body).inverse_mass,
    )
    return (*own, launch.control(step, GRAVITY)[0], *launch.control(step, AIR))


def _turning(launch: Any, step: Any, body: Any) -> tuple:
    pose = pose_of(launch, "states", launch.point_index(step, 0), body)
    applied = launch.spatial_control(step, _channel(launch, body) + TORQUE)
    torque = _load(launch, "loads", step, body).torque + applied
    own = launch.row("rigids", body)
    return pose.q, pose.L, torque, own.inverse_inertia, launch.control(step, AIR)[1]
