"""A point's distance, normal and velocity relative to an obstacle, with the adjoints."""

from itertools import product
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, element, entries, named
from taichi_sim.backend.frontend import config
from taichi_sim.contact.kernels.obstacles import laws, triangles
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.geometry.solids import Kind
from taichi_sim.kernels.launch import NONE


@ti.func
def distance_to(launch: Ref, index: Index, x: Ref):
    """Returns the signed distance from `x` to the obstacle [m].

    For a mesh's triangles it is only a lower bound where the point is too far away to touch.
    """
    obstacle = launch.obstacle(index)
    distance = laws.flat_surface(x, obstacle)[0]
    if not is_flat(launch, index):
        distance = laws.exact_distance(x, obstacle)
    if ti.static(launch.setting.sampled):
        if _is_sampled(launch, index):
            distance = laws.sampled_distance(x, obstacle, **_field(launch, index, obstacle, x))
            if ti.static(launch.variant.meets_triangles):
                if triangles.has_triangles(launch, index):
                    distance = triangles.distance_to_triangles(launch, index, obstacle, x, distance)
    return distance


@ti.func
def surface(launch: Ref, index: Index, x: Ref):
    """Returns the signed distance [m] and the normal."""
    obstacle = launch.obstacle(index)
    distance, normal = laws.exact_surface(x, obstacle)
    if ti.static(launch.setting.sampled):
        if _is_sampled(launch, index):
            distance, normal = laws.sampled_surface(
                x, obstacle, **_field(launch, index, obstacle, x)
            )
            if ti.static(launch.variant.meets_triangles):
                if triangles.has_triangles(launch, index):
                    distance, normal = triangles.triangle_surface(
                        x, obstacle, **triangles.nearest_simplex(launch, index, obstacle, x)
                    )
    return distance, normal


@ti.func
def surface_adjoint(
    launch: Ref, partition: Index, index: Index, x: Ref, distance_grad: Ref, normal_grad: Ref
):
    """Returns the gradient of x, and accumulates that of the obstacle."""
    obstacle = launch.obstacle(index)
    x_grad, obstacle_grad = laws.exact_surface.vjp((x, obstacle), distance_grad, normal_grad)
    if ti.static(launch.setting.sampled):
        if _is_sampled(launch, index):
            x_grad, obstacle_grad = laws.sampled_surface.vjp(
                (x, obstacle), distance_grad, normal_grad, **_field(launch, index, obstacle, x)
            )
            if ti.static(launch.variant.meets_triangles):
                if triangles.has_triangles(launch, index):
                    x_grad, obstacle_grad = triangles.triangle_surface.vjp(
                        (x, obstacle),
                        distance_grad,
                        normal_grad,
                        **triangles.nearest_simplex(launch, index, obstacle, x),
                    )
    launch.add_obstacle_grad(partition, index, obstacle_grad)
    return x_grad


@ti.func
def look_ahead(launch: Ref, index: Index, x: Ref, v: Ref):
    """Returns a point's position [m] extrapolated by `lookahead`, and its relative velocity [m/s].

    Contact is evaluated at that position, which damps it without ever pulling.
    """
    relative = v
    if ti.static(launch.setting.moving):
        relative = v - laws.velocity_at(x, launch.obstacle(index))
    return x + launch.contact.lookahead * relative, relative


@ti.func
def look_ahead_adjoint(
    launch: Ref, partition: Index, index: Index, x: Ref, ahead_grad: Ref, relative_grad: Ref
):
    """Returns the gradients of x and v, and accumulates that of the obstacle."""
    x_grad = ahead_grad
    v_grad = relative_grad + launch.contact.lookahead * ahead_grad
    if ti.static(launch.setting.moving):
        x_grad = x_grad + velocity_adjoint(launch, partition, index, x, -v_grad)
    return x_grad, v_grad


@ti.func
def velocity_adjoint(launch: Ref, partition: Index, index: Index, x: Ref, velocity_grad: Ref):
    """Runs the VJP of `velocity_at`: returns the gradient of x, and accumulates the obstacle's."""
    x_grad, obstacle_grad = laws.velocity_at.vjp((x, launch.obstacle(index)), velocity_grad)
    launch.add_obstacle_grad(partition, index, obstacle_grad)
    return x_grad


def is_flat(launch: Any, index: Any) -> Any:
    offset = obstacle_record(launch.setting.dimensions).offsets["kind"]
    return element(launch.obstacle(index), offset) == float(Kind.HALF_SPACE)


def _is_sampled(launch: Any, index: Any) -> Any:
    return launch.row("roles", index).samples != NONE


def _field(launch: Any, index: Any, obstacle: Any, x: Any) -> dict[str, Any]:
    """Returns the 3ᵈ samples around `x`. The clamp keeps every index in range, for any x."""
    role = launch.row("roles", index)
    shape, start = role.shape, role.samples
    place = laws.sample_place(x, obstacle, shape=_as_reals(shape))
    nearest = named(ti.min(ti.max(ti.cast(place + 0.5, ti.i32), 1), shape - 2))
    samples = []
    axes = list(zip(entries(shape), entries(nearest), strict=True))
    for shifts in product((-1, 0, 1), repeat=len(axes)):
        at = 0
        for (count, middle), shift in zip(axes, shifts, strict=True):
            at = at * count + middle + shift
        samples.append(element(launch.distances, start + at))
    values = assemble(np.array(samples, dtype=object))
    return {"shape": _as_reals(shape), "nearest": _as_reals(nearest), "samples": values}


def _as_reals(integers: Any) -> Any:
    return ti.cast(integers, config().default_fp)
