"""The obstacles' share of a node or cell, the force of a liquid on them, and the adjoints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.backend.expressions import assemble, named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import both, masked
from taichi_sim.bodies.mpm.kernels.volume import laws
from taichi_sim.bodies.mpm.kernels.world_grid.rows import RowPacket
from taichi_sim.contact.kernels.obstacles.packets import PacketObstacle
from taichi_sim.formulas.symbolic import Scalar, Vector, absolute, select, spatial
from taichi_sim.sensors.kernels.forces import contact_grad, obstacle_column, record_contact

REACH = 1.5
"""The support radius of a node's weights [cells]."""


def at_cells(some: RowPacket, chosen: Scalar) -> Vector:
    """Returns the sums of `solid_record` at the centres of the cells."""

    def terms(near: _NearObstacle) -> list:
        return [laws.solid_at_cell(near.distance, own=near.own)]

    return _summed(some, _centers(some), chosen, terms, _no_solid(some))[0]


def at_cells_adjoint(some: RowPacket, chosen: Scalar, grad: Vector) -> None:
    def pull(near: _NearObstacle) -> None:
        distance_grad = laws.solid_at_cell.vjp((near.distance,), grad, own=near.own)
        near.obstacle.surface_adjoint(near.x, near.chosen, distance_grad, 0 * near.x)

    _summed(some, _centers(some), chosen, pull)


def at_nodes(some: RowPacket, chosen: Scalar) -> Vector:
    """Returns the sums of `solid_record` at the nodes."""

    def terms(near: _NearObstacle) -> tuple:
        return laws.solid_at_node(*near.arguments(_no_pressing(some)), own=near.own)[:1]

    return _summed(some, some.node_positions, chosen, terms, _no_solid(some))[0]


def at_nodes_adjoint(some: RowPacket, chosen: Scalar, grad: Vector) -> None:
    def pull(near: _NearObstacle) -> None:
        near.vjp(near.arguments(_no_pressing(some)), grad, 0 * near.x)

    some.packet.emit(grad)
    _summed(some, some.node_positions, chosen, pull)


def press(some: RowPacket, chosen: Scalar, pressing: Vector) -> None:
    """Applies the liquid's force to the obstacles."""

    def apply(near: _NearObstacle) -> None:
        force = near.force_on_liquid(near.arguments(pressing))
        near.obstacle.add_reaction(near.x, force)
        total = assemble(some.packet.totals(force))
        record_contact(some.launch.spatial, some.partition, *near.columns(), total)

    _summed(some, some.node_positions, chosen, apply)


def press_adjoint(some: RowPacket, chosen: Scalar, pressing: Vector) -> Vector:
    """Returns the gradient of `pressing`."""

    def pull(near: _NearObstacle) -> list:
        arguments = near.arguments(pressing)
        _, grad = near.obstacle.reaction_adjoint(some.step, near.x, near.force_on_liquid(arguments))
        grad = grad + as_formula(contact_grad(some.launch.spatial, some.step, *near.columns()))
        return [near.vjp(arguments, _no_solid(some), -grad)]

    return _summed(some, some.node_positions, chosen, pull, _no_pressing(some))[0]


def _summed(some: RowPacket, x: Vector, chosen: Scalar, terms: Callable, *zeros: Any) -> tuple:
    """Returns the sums of `terms` over the obstacles within reach of the chosen points."""
    launch, packet = some.launch.spatial, some.packet
    entry, x = launch.tile(some.step, some.partition), spatial(x)[: launch.dimensions]
    packet.emit(x)

    def of_obstacle(index: Any) -> tuple:
        near = _NearObstacle(some, index, x, chosen)
        return packet.where(near.chosen, lambda: terms(near), *zeros)

    return packet.summed(entry.near_start, entry.near_stop, of_obstacle, *zeros)


class _NearObstacle:
    def __init__(self, some: RowPacket, index: Any, x: Vector, chosen: Scalar) -> None:
        self._some, self._index, self.x = some, index, x
        self.obstacle = PacketObstacle(some.launch.spatial, some.packet, some.partition, index)
        self.distance = self.obstacle.distance(x, chosen)
        self.chosen = both(chosen, self.distance < REACH * some.grid_cell)
        seeps = some.launch.row("wettings", index).seeps
        self.own = {"inverse_cell": some.inverse_cell, "seeps": seeps, "x": x, "axis": some.zero}

    def arguments(self, pressing: Vector) -> tuple:
        """Returns the arguments of `solid_at_node`. A curved obstacle's normal is a central
        difference, since the true one jumps inside an edge or a thin wall."""
        some, obstacle = self._some, self.obstacle

        def slope(side: Any) -> list:
            way, there = self._beside(side)
            return [way * (obstacle.distance(there, self.chosen) * some.inverse_cell)]

        (normal,) = some.packet.when(
            obstacle.is_curved,
            lambda: some.packet.summed(0, 2 * len(some.zero), slope, 0 * self.x),
            obstacle.flat_surface(self.x)[1],
        )
        return self.distance, normal, obstacle.numbers, pressing

    def force_on_liquid(self, arguments: tuple) -> Vector:
        force = masked(self.chosen, -laws.solid_at_node(*arguments, own=self.own)[1])
        self._some.packet.emit(force)
        return force

    def columns(self) -> tuple[Any, Any]:
        """Returns a particle of the liquid, and the obstacle's column among the contact forces."""
        launch = self._some.launch
        group = launch.tile(self._some.step, self._some.partition).group
        return named(launch.first_liquids[group]), obstacle_column(launch, self._index)

    def vjp(self, arguments: tuple, sums_grad: Vector, force_grad: Vector) -> Vector:
        """Adds the VJP of `solid_at_node` to the obstacle. Returns the gradient of `pressing`."""
        some, obstacle = self._some, self.obstacle
        distance_grad, normal_grad, obstacle_grad, pressing_grad = laws.solid_at_node.vjp(
            arguments, sums_grad, force_grad, own=self.own
        )
        some.packet.emit([distance_grad, *normal_grad])
        obstacle.add_grad(masked(self.chosen, obstacle_grad))

        def pull(side: Any) -> None:
            way, there = self._beside(side)
            is_middle = as_formula(1.0 * side) < 0
            grad = select(is_middle, distance_grad, normal_grad @ way * some.inverse_cell)
            flat_grad = normal_grad * as_formula(1.0 - obstacle.is_curved)
            obstacle.surface_adjoint(there, self.chosen, grad, flat_grad)

        some.packet.summed(-1, 2 * len(some.zero) * obstacle.is_curved, pull)
        return pressing_grad

    def _beside(self, side: Any) -> tuple[Vector, Vector]:
        """Returns the direction to face `side` of a cell, or zero for -1, and the point there."""
        faces = as_formula(1.0 * side) - 2 * np.arange(len(self.x))
        way = np.array([select(absolute(each - 0.5) < 1, 1 - 2 * each, 0.0) for each in faces])
        return way, self.x + way * (0.5 * self._some.grid_cell)


def _centers(some: RowPacket) -> Vector:
    return some.node_positions - 0.5 * some.grid_cell


def _no_solid(some: RowPacket) -> Vector:
    return np.zeros(laws.solid_record(len(some.zero)).size)


def _no_pressing(some: RowPacket) -> Vector:
    return np.zeros(len(some.zero) + 2)
