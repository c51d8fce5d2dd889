"""Contact of rigid bodies with colliders and each other, and its adjoint."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import (
    Index,
    Ref,
    accumulate,
    assemble,
    element,
    entries,
    together,
)
from taichi_sim.bodies.rigid.kernels.laws import SLIP, SLIP_SUMS, fit_slip, impact
from taichi_sim.contact.kernels.friction import law_settings
from taichi_sim.contact.kernels.obstacles.laws import feel
from taichi_sim.contact.kernels.obstacles.layout import LOAD, record_in_state
from taichi_sim.contact.kernels.obstacles.surfaces import distance_to, surface, surface_adjoint
from taichi_sim.kernels.faults import FAULT_KINDS, SUNK
from taichi_sim.kernels.launch import NONE


@ti.func
def collide(launch: Ref, step: Index, index: Index):
    pair, numbers = launch.row("pairs", index), launch.row("pair_numbers", index)
    later = ti.Vector.zero(float, SLIP.size)
    if _may_touch(launch, pair.first, pair.second):
        deepest = 0.0  # It is reported after the loop; see `Launch.take_slot`
        total, slip_sums = ti.Vector.zero(float, 3), ti.Vector.zero(float, SLIP_SUMS.size)
        for contact_sample in range(pair.start, pair.stop):
            x, radius = feel(
                launch.obstacle(pair.first),
                contact_sample=launch.row("contact_samples", contact_sample),
            )
            if distance_to(launch, pair.second, x) < radius:
                distance, normal = surface(launch, pair.second, x)
                on_first, on_second, own_sums = impact(
                    x,
                    radius,
                    distance,
                    normal,
                    *_sides(launch, step, index),
                    settings=_settings(launch, step, index),
                )
                slip_sums = slip_sums + own_sums
                _add_load(launch, pair.first, on_first)
                _add_load(launch, pair.second, on_second)
                total, deepest = total + on_second[:3], ti.max(deepest, radius - distance)
        part = launch.row("contact_totals", launch.soft_parts + index)
        part.add(force=launch.step_weights[step] * total)
        if deepest > numbers.deepest:
            launch.report(step, "fault", pair.point * FAULT_KINDS + SUNK)
        later = fit_slip(_slip(launch, step, index).whole(), slip_sums)
    _slip(launch, step + 1, index).put(later)


@ti.func
def collide_adjoint(launch: Ref, step: Index, index: Index):
    pair, slip_grad = launch.row("pairs", index), ti.Vector.zero(float, SLIP.size)
    kept_grad = record_in_state(launch, "state_grads", SLIP, launch.first_slip, index)
    if _may_touch(launch, pair.first, pair.second):
        slip_grad, sums_grad = fit_slip.vjp(
            together(_slip(launch, step, index).whole(), _slip_sums(launch, step, index)),
            kept_grad.whole(),
        )
        for contact_sample in range(pair.start, pair.stop):
            obstacle = launch.obstacle(pair.first)
            own = launch.row("contact_samples", contact_sample)
            x, radius = feel(obstacle, contact_sample=own)
            if distance_to(launch, pair.second, x) < radius:
                distance, normal = surface(launch, pair.second, x)
                (
                    x_grad,
                    radius_grad,
                    distance_grad,
                    normal_grad,
                    first_grad,
                    second_grad,
                    numbers_grad,
                    own_slip_grad,
                ) = impact.vjp(
                    together(x, radius, distance, normal, *_sides(launch, step, index)),
                    _load_grad(launch, step, pair.first),
                    _load_grad(launch, step, pair.second) + _contact_grad(launch, step, index),
                    sums_grad,
                    settings=_settings(launch, step, index),
                )
                x_grad = x_grad + surface_adjoint(
                    launch, 0, pair.second, x, distance_grad, normal_grad
                )
                launch.add_obstacle_grad(
                    0, pair.first, feel.vjp((obstacle,), x_grad, radius_grad, contact_sample=own)
                )
                launch.add_obstacle_grad(0, pair.first, first_grad)
                launch.add_obstacle_grad(0, pair.second, second_grad)
                launch.row("pair_grads", index).add(coefficients=numbers_grad)
                slip_grad = slip_grad + own_slip_grad
    kept_grad.put(slip_grad)


@ti.func
def _slip_sums(launch: Ref, step: Index, index: Index):
    """Returns a pair's `SLIP_SUMS` again. Saving them would take more room than the whole state."""
    pair, sums = launch.row("pairs", index), ti.Vector.zero(float, SLIP_SUMS.size)
    for contact_sample in range(pair.start, pair.stop):
        own = launch.row("contact_samples", contact_sample)
        x, radius = feel(launch.obstacle(pair.first), contact_sample=own)
        if distance_to(launch, pair.second, x) < radius:
            distance, normal = surface(launch, pair.second, x)
            _first, _second, own_sums = impact(
                x,
                radius,
                distance,
                normal,
                *_sides(launch, step, index),
                settings=_settings(launch, step, index),
            )
            sums = sums + own_sums
    return sums


@ti.func
def _may_touch(launch: Ref, first: Index, second: Index):
    """Returns whether the bounding sphere of the smaller piece reaches the larger piece."""
    small, large = first, second
    if _radius(launch, second) < _radius(launch, first):
        small, large = second, first
    return distance_to(launch, large, launch.row("placed", small).center) < 1.1 * _radius(
        launch, small
    )


@ti.func
def _radius(launch: Ref, index: Index):
    own = launch.row("placed", index)
    half = own.half
    # An extruded 2D piece is unbounded along z, but its contact samples do not extend along z.
    if ti.static(launch.dimensions == 3):
        half[2] = 0.0 if half[2] > 1e6 else half[2]
    return half.norm() + own.rounding


@ti.func
def _add_load(launch: Ref, index: Index, load: Ref):
    force_sensor = launch.row("roles", index).force_sensor
    if force_sensor != NONE:
        _add_to(launch, force_sensor, load)


@ti.func
def _load_grad(launch: Ref, step: Index, index: Index):
    force_sensor, grad = launch.row("roles", index).force_sensor, ti.Vector.zero(float, LOAD.size)
    if force_sensor != NONE:
        grad = launch.row("load_grads", step * launch.force_sensor_count + force_sensor).whole()
    return grad


def _contact_grad(launch: Any, step: Any, index: Any) -> Any:
    """Returns the gradient of a pair's recorded contact force, padded to the size of a `LOAD`."""
    grad = launch.row("contact_grads", launch.soft_parts + index).force * launch.step_weights[step]
    return assemble(np.append(entries(grad), np.zeros(LOAD.size - 3)))


def _add_to(launch: Any, force_sensor: Any, load: Any) -> None:
    for offset, part in enumerate(entries(load)):
        accumulate(
            element(element(launch.reactions, force_sensor), offset), part, launch.variant.gpu
        )


def _slip(launch: Any, step: Any, index: Any) -> Any:
    first = launch.point_index(step, launch.first_slip)
    return record_in_state(launch, "states", SLIP, first, index)


def _sides(launch: Any, step: Any, index: Any) -> tuple:
    pair = launch.row("pairs", index)
    first, second = (launch.row("placed", each).whole() for each in (pair.first, pair.second))
    coefficients = launch.row("pair_numbers", index).coefficients
    return first, second, coefficients, _slip(launch, step, index).whole()


def _settings(launch: Any, step: Any, index: Any) -> dict[str, Any]:
    stiffness = launch.contact.rigid_stiffness * launch.row("pair_numbers", index).weight
    own = {"stiffness": stiffness, "dt": launch.dt(step), "static": 1.0}
    return own | law_settings(launch.contact, launch.variant.is_lugre)
