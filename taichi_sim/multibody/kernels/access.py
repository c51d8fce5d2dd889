"""What the step of a multibody system reads and writes, while its kernel is traced."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import assemble, element, entries, named
from taichi_sim.backend.frontend import default_real
from taichi_sim.backend.records import Row
from taichi_sim.contact.kernels.obstacles.layout import pose_of, record_in_state
from taichi_sim.kernels.launch import Launch
from taichi_sim.model.channels import AIR, FORCE, GRAVITY, RIGID_CHANNELS, TORQUE
from taichi_sim.multibody.kernels import laws
from taichi_sim.multibody.kernels.layout import CONSTRAINT, ENTRY, JOINT_STATE, TreeAccess, index_of

LEAST_SPEED = {ti.f64: 1e-6, ti.f32: 1e-3}
"""The least smoothing of a complementarity condition [m/s], whose square the precision resolves."""
RIGIDITY = {ti.f64: 1e7, ti.f32: 1e3}
"""How many times firmer than a joint's own inertia an imposed motion is."""


class MultibodyStep(TreeAccess, Launch):
    """Its obstacles are where they are when the step's forces act. See `step.py`."""

    def __init__(self, launch: Launch, step: Any) -> None:
        super().__init__(launch.variant, launch._arguments)
        self.plain, self.step, self.h = launch, step, named(launch.dt(step))
        self.least_speed, self.rigidity = LEAST_SPEED[default_real()], RIGIDITY[default_real()]

    def obstacle(self, index: Any) -> Any:
        return self.work("piece", index).row

    def add_obstacle_grad(self, partition: Any, obstacle: Any, grad: Any) -> None:
        self.work("piece", obstacle).add(row_grad=grad)

    def joint(self, coordinate: Any, later: int = 0) -> Row:
        first = self.point_index(self.step + later, self.first_joint)
        return record_in_state(self, "states", JOINT_STATE, first, coordinate)

    def joint_grad(self, coordinate: Any) -> Row:
        return record_in_state(self, "state_grads", JOINT_STATE, self.first_joint, coordinate)

    def pose(self, link: Any, later: int = 0) -> Row:
        return pose_of(self, "states", self.point_index(self.step + later, 0), link)

    def constraint(self, index: Any) -> Row:
        return Row(CONSTRAINT, self.tree_work, self._constraint_at(index), width=1)

    def entry(self, index: Any, at: Any) -> Row:
        first = self._constraint_at(index) + CONSTRAINT.size + at * ENTRY.size
        return Row(ENTRY, self.tree_work, first, width=1)

    def sensor(self, array: str, index: Any) -> Row:
        return self.row(array, self.step * self.force_sensor_count + index)

    @property
    def smoothing(self) -> Any:
        return named(self.contact.smoothing * self.hard_share)

    def air(self) -> Any:
        parts = self.control(self.step, GRAVITY)[0], *self.control(self.step, AIR)
        return assemble(np.concatenate([np.ravel(entries(each)) for each in parts]))

    def add_air_grad(self, grad: Any) -> None:
        gravity, wind, (drag,) = np.split(entries(grad), [3, 6])
        self.add_control_grad(self.step, 0, GRAVITY, assemble(gravity), 0.0)
        self.add_control_grad(self.step, 0, AIR, assemble(wind), drag)

    def load_on(self, node: Any) -> Any:
        return _load_on(self, node)

    def add_load_grad(self, node: Any, grad: Any) -> None:
        _add_load_grad(self, node, grad)

    def root_seed(self, node: Any) -> Any:
        return _root_seed(self, node)

    def link_sensor(self, array: str, link: Any) -> Row:
        return self.sensor(array, self.force_sensor_count - self.rigid_count + link)

    def wrench_channel(self, link: Any) -> Any:
        return named(self.first_wrench + RIGID_CHANNELS * link)

    def drive(self, coordinate: Any) -> Any:
        """Returns a coordinate's control channel, or zeros if it has none."""
        channel = index_of(self.table("coordinate", coordinate).channel)
        values = entries(element(self.controls, self.step * self.channel_count + channel))
        return assemble(np.array([ti.select(channel > 0, each, 0.0) for each in values], object))

    def _constraint_at(self, index: Any) -> Any:
        return self.constraint_start + index * (CONSTRAINT.size + self.entry_room * ENTRY.size)


@ti.func
def _load_on(tree: ti.template(), node: ti.i32):
    """Returns the force and the torque of soft bodies and of signals on a node's link."""
    link = index_of(tree.table("node", node).link)
    force, torque = ti.Vector.zero(float, 3), ti.Vector.zero(float, 3)
    if link >= 0:
        if ti.static(not tree.variant.is_alone):
            sensor = tree.link_sensor("loads", link)
            force, torque = sensor.force, sensor.torque
        if link < tree.wrench_count:
            force = force + tree.spatial_control(tree.step, tree.wrench_channel(link) + FORCE)
            torque = torque + tree.spatial_control(tree.step, tree.wrench_channel(link) + TORQUE)
    return ti.Vector([force[0], force[1], force[2], torque[0], torque[1], torque[2]])


@ti.func
def _add_load_grad(tree: ti.template(), node: ti.i32, grad: ti.template()):
    link = index_of(tree.table("node", node).link)
    if link >= 0:
        if ti.static(not tree.variant.is_alone):
            tree.link_sensor("load_grads", link).write(force=grad[:3], torque=grad[3:])
        if link < tree.wrench_count:
            tree.add_control_grad(tree.step, 0, tree.wrench_channel(link) + FORCE, grad[:3], 0.0)
            tree.add_control_grad(tree.step, 0, tree.wrench_channel(link) + TORQUE, grad[3:], 0.0)


@ti.func
def _root_seed(tree: ti.template(), node: ti.i32):
    """Returns the gradient of a node's wrench, from that of the load on its fixed base."""
    own, seed = tree.table("node", node), ti.Vector.zero(float, 6)
    if own.sensor >= 0:
        grads = tree.sensor("load_grads", index_of(own.sensor))
        seed, _ = laws.load_on_mount.vjp((seed, own.mount), grads.force, grads.torque)
    return seed
