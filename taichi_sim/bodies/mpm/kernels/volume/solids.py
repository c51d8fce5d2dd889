"""The obstacles' share of a node or cell, the force of a liquid on them, and the adjoints."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble
from taichi_sim.bodies.mpm.kernels.volume import laws
from taichi_sim.contact.kernels.obstacles.laws import flat_surface
from taichi_sim.contact.kernels.obstacles.surfaces import distance_to, is_flat, surface_adjoint
from taichi_sim.sensors.kernels.forces import (
    add_reaction,
    contact_grad,
    obstacle_column,
    push_back_adjoint,
    record_contact,
)

REACH = 1.5
"""The support radius of a node's weights [cells]."""


@ti.func
def around(launch: Ref, step: Index, tile: Index, place: Ref, is_node: Ref):
    """Returns the sums of `solid_record` at the point `place` [cells] of the tile."""
    x, sums = _position(launch, step, tile, place), _no_solid(launch)
    for index in range(launch.tile(step, tile).near_start, launch.tile(step, tile).near_stop):
        distance = distance_to(launch.spatial, index, x)
        if distance < REACH * launch.cell:
            if ti.static(is_node):
                arguments = ti.static(_at_node(launch, index, x, _no_pressing(launch)))
                sums = sums + laws.solid_at_node(*arguments, own=_own(launch, index, x))[0]
            else:
                sums = sums + laws.solid_at_cell(distance, own=_own(launch, index, x))
    return sums


@ti.func
def around_adjoint(launch: Ref, step: Index, tile: Index, place: Ref, is_node: Ref, grad: Ref):
    x = _position(launch, step, tile, place)
    for index in range(launch.tile(step, tile).near_start, launch.tile(step, tile).near_stop):
        distance = distance_to(launch.spatial, index, x)
        if abs(distance) < REACH * launch.cell:
            if ti.static(is_node):
                _vjp(launch, tile, index, x, _no_pressing(launch), grad, 0 * x)
            else:
                distance_grad = laws.solid_at_cell.vjp(
                    (distance,), grad, own=_own(launch, index, x)
                )
                surface_adjoint(launch.spatial, tile, index, x, distance_grad, 0 * x)


@ti.func
def press(launch: Ref, step: Index, tile: Index, place: Ref, pressing: Ref):
    """Applies the liquid's force to obstacles, or backwards returns the gradient of `pressing`."""
    x, pressing_grad = _position(launch, step, tile, place), _no_pressing(launch)
    liquid = launch.first_liquids[launch.tile(step, tile).group]
    for index in range(launch.tile(step, tile).near_start, launch.tile(step, tile).near_stop):
        if distance_to(launch.spatial, index, x) < REACH * launch.cell:
            arguments = ti.static(_at_node(launch, index, x, pressing))
            on_liquid = -laws.solid_at_node(*arguments, own=_own(launch, index, x))[1]
            column = obstacle_column(launch, index)
            if ti.static(launch.is_forward):
                add_reaction(launch.spatial, tile, index, x, on_liquid)
                record_contact(launch.spatial, tile, liquid, column, on_liquid)
            else:
                _, grad = push_back_adjoint(launch.spatial, step, tile, index, x, on_liquid)
                grad = grad + contact_grad(launch.spatial, step, liquid, column)
                pressing_grad = pressing_grad + _vjp(
                    launch, tile, index, x, pressing, _no_solid(launch), -grad
                )
    return pressing_grad


def _at_node(launch: Any, index: Any, x: Any, pressing: Any) -> tuple:
    """Returns the arguments of `solid_at_node`."""
    return (
        distance_to(launch.spatial, index, x),
        _normal(launch, index, x),
        launch.obstacle(index),
        pressing,
    )


@ti.func
def _normal(launch: Ref, index: Index, x: Ref):
    """Returns a central-difference normal, since the true one jumps inside an edge or thin wall."""
    normal = flat_surface(x, launch.obstacle(index))[1]
    if not is_flat(launch, index):
        normal = 0 * x
        for side in range(2 * launch.dimensions):
            way = _way(launch, side)
            distance = distance_to(launch.spatial, index, x + 0.5 * launch.cell * way)
            normal = normal + distance * launch.inverse_cell * way
    return normal


@ti.func
def _vjp(
    launch: Ref, tile: Index, index: Index, x: Ref, pressing: Ref, sums_grad: Ref, force_grad: Ref
):
    """Adds the VJP of `solid_at_node` to the obstacle, and returns the gradient of `pressing`."""
    distance_grad, normal_grad, obstacle_grad, pressing_grad = laws.solid_at_node.vjp(
        _at_node(launch, index, x, pressing), sums_grad, force_grad, own=_own(launch, index, x)
    )
    if is_flat(launch, index):
        grads = flat_surface.vjp((x, launch.obstacle(index)), distance_grad, normal_grad)
        obstacle_grad = obstacle_grad + grads[1]
    else:
        for side in range(-1, 2 * launch.dimensions):
            way = _way(launch, side)
            grad = distance_grad if side < 0 else normal_grad.dot(way) * launch.inverse_cell
            surface_adjoint(launch.spatial, tile, index, x + 0.5 * launch.cell * way, grad, 0 * x)
    launch.add_obstacle_grad(tile, index, obstacle_grad)
    return pressing_grad


def _way(launch: Any, side: Any) -> Any:
    """Returns the unit vector towards face `side` of a cell, or zero for a side of -1."""
    axes = range(launch.setting.dimensions)
    signs = [
        ti.select(side == 2 * at, 1.0, 0.0) - ti.select(side == 2 * at + 1, 1.0, 0.0) for at in axes
    ]
    return assemble(np.array(signs, dtype=object))


def _position(launch: Any, step: Any, tile: Any, place: Any) -> Any:
    return launch.spatial.fitted((launch.tile(step, tile).corner + place) * launch.cell)


def _own(launch: Any, index: Any, x: Any) -> dict[str, Any]:
    seeps, axis = launch.row("wettings", index).seeps, assemble(np.zeros(launch.dimensions))
    return {"inverse_cell": launch.inverse_cell, "seeps": seeps, "x": x, "axis": axis}


def _no_solid(launch: Any) -> Any:
    return assemble(np.zeros(laws.solid_record(launch.dimensions).size))


def _no_pressing(launch: Any) -> Any:
    return assemble(np.zeros(launch.dimensions + 2))
