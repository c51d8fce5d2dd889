"""The sums of the wrench on each pin, collider and rigid body, and of the contact forces."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, element, entries, named
from taichi_sim.contact.kernels.obstacles.laws import arm_to, wrench_of
from taichi_sim.contact.kernels.obstacles.layout import LOAD
from taichi_sim.kernels.launch import NONE


@ti.func
def bear(launch: Ref, partition: Index, force_sensor: Index, arm: Ref, force: Ref):
    """Adds to a force sensor the wrench of `force` [N] at `arm` [m] from its pivot."""
    spatial_force, torque = wrench_of(arm, force)
    sums = launch.summed(
        "reactions", launch.shared_partition(partition) * launch.force_sensor_count + force_sensor
    )
    sums.add(force=spatial_force, torque=torque)


@ti.func
def bear_adjoint(launch: Ref, step: Index, force_sensor: Index, arm: Ref, force: Ref):
    """Returns the gradients of the arm and the force."""
    grads = launch.row("load_grads", step * launch.force_sensor_count + force_sensor)
    arm_grad, force_grad = wrench_of.vjp((arm, force), grads.force, grads.torque)
    return arm_grad, force_grad


@ti.func
def bear_torque(launch: Ref, partition: Index, force_sensor: Index, torque: Ref):
    index = launch.shared_partition(partition) * launch.force_sensor_count + force_sensor
    launch.summed("reactions", index).add(torque=torque)


def torque_grad(launch: Any, step: Any, force_sensor: Any) -> Any:
    return launch.row("load_grads", step * launch.force_sensor_count + force_sensor).torque


@ti.func
def add_reaction(launch: Ref, partition: Index, index: Index, x: Ref, force: Ref):
    """Adds to an obstacle's force sensor the reaction to its `force` [N] on the material at `x`."""
    force_sensor = launch.row("roles", index).force_sensor
    if force_sensor != NONE:
        bear(launch, partition, force_sensor, arm_to(x, launch.obstacle(index)), -force)


@ti.func
def push_back_adjoint(launch: Ref, step: Index, partition: Index, index: Index, x: Ref, force: Ref):
    """Returns the gradients of x and the force, and accumulates that of the obstacle."""
    force_sensor = launch.row("roles", index).force_sensor
    obstacle = launch.obstacle(index)
    x_grad = ti.Vector.zero(float, launch.dimensions)
    force_grad = ti.Vector.zero(float, launch.dimensions)
    if force_sensor != NONE:
        arm_grad, force_grad = bear_adjoint(launch, step, force_sensor, arm_to(x, obstacle), -force)
        x_grad, obstacle_grad = arm_to.vjp((x, obstacle), arm_grad)
        launch.add_obstacle_grad(partition, index, obstacle_grad)
    return x_grad, -force_grad


def body_column(launch: Any, point: Any) -> Any:
    return element(launch.point_bodies, point)


def obstacle_column(launch: Any, index: Any) -> Any:
    return launch.soft_count + index


def record_contact(launch: Any, partition: Any, point: Any, column: Any, force: Any) -> None:
    """Records the `force` [N] on a soft point from `column`. See `ForceSensors`."""
    part = launch.shared_partition(partition) * launch.soft_parts + _part(launch, point, column)
    launch.summed("contact_sums", part).add_whole(-force)


def contact_grad(launch: Any, step: Any, point: Any, column: Any) -> Any:
    """Returns the gradient of the force that `record_contact` recorded."""
    if not launch.has_load_grads:
        return assemble(np.zeros(launch.dimensions))
    grad = launch.row("contact_grads", _part(launch, point, column)).force
    return named(assemble(entries(grad)[: launch.dimensions]) * -element(launch.step_weights, step))


def _part(launch: Any, point: Any, column: Any) -> Any:
    return body_column(launch, point) * launch.contact_columns + column


@ti.func
def read_contact(launch: Ref, step: Index, part: Index):
    total = ti.Vector.zero(float, 3)
    for partition in range(launch.shared_partitions()):
        total = total + launch.row("contact_sums", partition * launch.soft_parts + part).take(
            "force"
        )
    launch.row("contact_totals", part).add(force=launch.step_weights[step] * total)


@ti.func
def read_force_sensor(launch: Ref, step: Index, force_sensor: Index):
    total = ti.Vector.zero(float, LOAD.size)
    for partition in range(launch.shared_partitions()):
        own = launch.row("reactions", partition * launch.force_sensor_count + force_sensor)
        total = total + own.whole()
        own.put(0.0)
    launch.row("loads", step * launch.force_sensor_count + force_sensor).put(total)
