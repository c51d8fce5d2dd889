"""The forces between the particles on each other's lists, and the adjoint."""

from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, Traced, assemble, entries, named
from taichi_sim.bodies.mpm.kernels.self_contact import laws
from taichi_sim.bodies.mpm.kernels.self_contact.broad_phase import corner_positions
from taichi_sim.contact.kernels.particles import meet, overlap
from taichi_sim.contact.kernels.penalty import remembered_slip
from taichi_sim.sensors.kernels.forces import body_column, contact_grad, record_contact


@ti.func
def locate(launch: Ref, step: Index, partition: Index, index: Index):
    """Computes a boundary particle's motion, and in the backward pass its force's gradient."""
    if launch.list_of(index)[0] > 0:
        shape, point = launch.row("boundary_shapes", index), launch.row("boundary_points", index)
        x, v, normal = laws.motion(*_corner_motion(launch, step, index), shape=shape)
        point.write(x=x, v=v, normal=normal)
        if ti.static(not launch.is_forward):
            point.write(pull_grad=laws.at_particle(_force_grads(launch, index), shape=shape))


@ti.func
def touch(launch: Ref, step: Index, partition: Index, index: Index):
    weighted, grip = _visit(launch, step, partition, index, ())
    if ti.static(launch.is_forward):
        launch.spring(step + 1, index).write(stretch=remembered_slip(weighted, grip))
    else:
        grads = remembered_slip.vjp((weighted, grip), launch.spring_grad(index).take("stretch"))
        _visit(launch, step, partition, index, grads)


@ti.func
def spread(launch: Ref, step: Index, partition: Index, index: Index):
    """Adds a particle's force to its nodes, or in the backward pass its motion's gradients."""
    if launch.list_of(index)[0] > 0:
        shape = launch.row("boundary_shapes", index)
        if ti.static(launch.is_forward):
            forces = laws.on_corners(_collect(launch, "boundary_pulls", index, "pull"), shape=shape)
            _add_to_nodes(launch, index, launch.sums("node_force_sums"), force=forces)
        else:
            X_grad, V_grad = laws.motion.vjp(
                _corner_motion(launch, step, index),
                _collect(launch, "boundary_grads", index, "x"),
                _collect(launch, "boundary_grads", index, "v"),
                _collect(launch, "boundary_grads", index, "normal"),
                shape=shape,
            )
            _add_to_nodes(launch, index, launch.node_grads(), u=X_grad, v=V_grad)
            _add_to_nodes(launch, index, partial(launch.summed, "node_rest_grads"), rest=X_grad)


@ti.func
def _visit(launch: Ref, step: Index, partition: Index, index: Index, grads: Ref):
    """Visits a particle's contacts and returns its friction sums. Given `grads`, runs the VJP."""
    weighted = ti.Vector.zero(float, launch.dimensions)
    grip = 0.0
    own = launch.list_of(index)
    for slot in range(own[0]):
        other = own[slot + 1]
        gap = launch.row("boundary_points", index).x - launch.row("boundary_points", other).x
        if gap.norm_sqr() < launch.boundary_range**2:
            pair = _BoundaryPair(launch, step, partition, index, other)
            if overlap(*pair.arguments[:4], fixed=pair.fixed) > 0:
                if ti.static(len(grads) > 0):
                    pair.vjp(*grads)
                else:
                    forces, own_weighted, own_grip = meet(*pair.arguments, fixed=pair.fixed)
                    weighted, grip = weighted + own_weighted, grip + own_grip
                    if ti.static(launch.is_forward):
                        pair.add("boundary_pulls", pull=forces)
                        point, column = pair.point_and_column()
                        record_contact(launch, partition, point, column, forces[0, :])
    return weighted, grip


class _BoundaryPair(Traced):
    def __init__(self, launch: Any, step: Any, partition: Any, *indices: Any) -> None:
        self._launch, self._step, self._partition, self._indices = launch, step, partition, indices
        self._point = named(launch.row("boundary_cells", indices[0]).point)
        motion = (self._stacked("boundary_points", name) for name in ("x", "v", "normal"))
        friction_spring = launch.spring(step, indices[0]).stretch
        self.arguments = (*motion, self._stacked("boundary_numbers", "numbers"), friction_spring)
        self.fixed = {
            "gives": self._stacked("boundary_shapes", "gives"),
            "range": launch.boundary_range,
            "dt": launch.dt(step),
            "smoothing": launch.contact.smoothing,
        }

    def point_and_column(self) -> tuple:
        """Returns the point and the column for `record_contact`."""
        other = self._launch.row("boundary_cells", self._indices[1]).point
        return self._point, body_column(self._launch, other)

    def add(self, array: str, **fields: Any) -> None:
        """Adds to the partition's sums. The first axis of each field is the particle."""
        for at, index in enumerate(self._indices):
            own = {name: assemble(entries(rows)[at]) for name, rows in fields.items()}
            self._launch.partition_row(array, self._partition, index).add(**own)

    def vjp(self, weighted_grad: Any, grip_grad: Any) -> None:
        force_grads = entries(self._stacked("boundary_points", "pull_grad"))
        force_grads[0] += entries(contact_grad(self._launch, self._step, *self.point_and_column()))
        X_grad, V_grad, normals_grad, numbers_grad, friction_spring_grad = meet.vjp(
            self.arguments, assemble(force_grads), weighted_grad, grip_grad, fixed=self.fixed
        )
        self.add("boundary_grads", x=X_grad, v=V_grad, normal=normals_grad)
        self.add("boundary_number_grads", numbers=numbers_grad)
        self._launch.spring_grad(self._indices[0]).add(stretch=friction_spring_grad)

    def _stacked(self, array: str, name: str) -> Any:
        return self._launch.stacked([self._launch.row(array, each) for each in self._indices], name)


def _corner_motion(launch: Any, step: Any, index: Any) -> tuple:
    nodes = [*map(launch.nodes_at(step), launch.corners(index))]
    return corner_positions(launch, step, index), launch.stacked(nodes, "v")


def _force_grads(launch: Any, index: Any) -> Any:
    return launch.stacked([*map(launch.sums("node_force_grads"), launch.corners(index))], "force")


def _add_to_nodes(launch: Any, index: Any, rows: Any, **fields: Any) -> None:
    parts = {name: entries(values) for name, values in fields.items()}
    for corner, node in enumerate(launch.corners(index)):
        rows(node).add(**{name: assemble(own[corner]) for name, own in parts.items()})


@ti.func
def _collect(launch: Ref, array: Ref, index: Index, name: Ref):
    """Returns a particle's sum over the partitions, and clears their terms."""
    total = ti.Vector.zero(float, launch.dimensions)
    for partition in range(launch.own_partitions):
        total = total + launch.partition_row(array, partition, index).take(name)
    return total
