"""The contact force on particles from the obstacles near their tile, and its adjoint."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.contact.laws import remembered_slip, touch
from taichi_sim.engine.expressions import Index, Ref, assign, named
from taichi_sim.engine.launch import NONE
from taichi_sim.engine.law import as_formula
from taichi_sim.engine.mpm.packs import Particles
from taichi_sim.engine.obstacles.gauges import push_back, push_back_adjoint
from taichi_sim.engine.obstacles.laws import exact_distance, velocity_at
from taichi_sim.engine.obstacles.surfaces import (
    distance_to,
    look_ahead,
    look_ahead_adjoint,
    surface,
    surface_adjoint,
)
from taichi_sim.engine.packs import repeat


@ti.func
def find_near_obstacles(launch: Ref, step: Index, tile: Index):
    """Narrow the tile's range of obstacles to those that a particle in it might touch."""
    entry, block = launch.tile(step, tile), launch.variant.block
    center = (entry.corner + 0.5 * (block + 1)) * launch.cell
    lead = launch.contact_lead / launch.dt(step)  # in cells, since a faster particle is a fault
    reach = (0.51 * block * launch.dimensions**0.5 + lead) * launch.cell + launch.largest_radius
    start, stop = launch.obstacle_count, 0
    for index in range(launch.obstacle_count):
        if distance_to(launch.spatial, index, launch.spatial.fitted(center)) < reach:
            start, stop = ti.min(start, index), index + 1
    entry.write(near_start=start, near_stop=stop)


def may_touch(some: Particles, state: Any, material: Any) -> Any:
    """Whether any of them may. Most packs near an obstacle are clear of it, and skip the rest."""
    launch = some.launch
    pack = some.pack
    entry = some.launch.tile(some.step, some.tile)
    if launch.variant.gpu or launch.spatial is not launch:
        return named(launch.is_near_obstacles(some.step, some.tile))
    clearance = named(1.0)

    def approach(index: Any) -> None:
        obstacle, v = launch.obstacle(index), state.v
        if launch.setting.moving:
            v = v - velocity_at(state.x, obstacle)
        gap = exact_distance(state.x + as_formula(launch.contact_lead) * v, obstacle)
        least = pack.least(pack.variable(gap - 1.001 * material.radius))
        if launch.setting.sampled:
            least = ti.select(launch.row("roles", index).samples == NONE, least, -1.0)
        assign(clearance, ti.min(clearance, least))

    repeat(entry.near_start, entry.near_stop, pack.scoped(approach))
    return named(clearance < 0)


def push(some: Particles, is_needed: Any) -> tuple:
    """[m/s²], and on the way back the two other sums of `touch`. Forwards it keeps the slip."""
    launch = some.launch
    spatial_zero = np.zeros(some.launch.setting.dimensions)
    if launch.is_forward:
        _clear_slip(some, launch.is_near_obstacles(some.step, some.tile))
    nothing = (some.zero,) if launch.is_forward else (some.zero, spatial_zero, 0.0)
    return some.pack.when(is_needed, lambda: some.each(_push), *nothing)


def push_adjoint(some: Particles, is_needed: Any, sums: Any, push_bar: Any) -> tuple:
    """The cotangents of x, v and the slip."""
    nothing = some.zero, some.zero, np.zeros(some.launch.setting.dimensions)
    return some.pack.when(is_needed, lambda: some.each(_push_adjoint, *sums, push_bar), *nothing)


def forget_slip(some: Particles) -> None:
    """Where `push` has not. That then need not bring the next state into the cache."""
    _clear_slip(some, ti.select(some.launch.is_near_obstacles(some.step, some.tile), 0, 1))


def _clear_slip(some: Particles, condition: Any) -> None:
    slip = np.zeros(some.launch.setting.dimensions)
    some.pack.when(condition, lambda: some.pack.change(some.next, write={"slip": slip}))


def _push(launch: Any, step: Any, tile: Any, p: Any) -> tuple:
    total, *sums = _touch_all(launch.spatial, step, tile, p)
    if launch.is_forward:
        launch.state(step + 1, p).write(slip=remembered_slip(*sums))
    return launch.fitted(total), *([] if launch.is_forward else sums)


def _push_adjoint(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> tuple:
    bars = launch.spatial.fitted(given[2]), launch.row("state_bars", p).slip
    x_bar, v_bar, slip_bar = _touch_all_adjoint(launch.spatial, step, tile, p, given[:2], *bars)
    return launch.fitted(x_bar), launch.fitted(v_bar), slip_bar


@ti.func
def _touch_all(launch: Ref, step: Index, tile: Index, p: Index):
    """The sums of `touch` over the obstacles."""
    entry = launch.tile(step, tile)
    state = launch.state(step, p)
    zero = _zero(launch)
    push = zero
    weighted = zero
    grip = 0.0
    material = launch.row("materials", p)
    for index in range(entry.near_start, entry.near_stop):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        if distance_to(launch, index, ahead) < material.radius:
            distance, normal = surface(launch, index, ahead)
            friction = launch.friction[p * launch.obstacle_count + index]
            own_push, own_weighted, own_grip = touch(
                distance, normal, v, state.slip, friction, **_constants(launch, step, p)
            )
            push, weighted, grip = push + own_push, weighted + own_weighted, grip + own_grip
            if ti.static(launch.is_forward):
                push_back(launch, tile, index, state.x, material.mass * own_push)
    return push, weighted, grip


@ti.func
def _touch_all_adjoint(
    launch: Ref, step: Index, tile: Index, p: Index, sums: Ref, push_bar: Ref, next_slip_bar: Ref
):
    """The cotangents of x, v and slip. `sums` are `weighted` and `grip` from `_touch_all`."""
    entry = launch.tile(step, tile)
    state = launch.state(step, p)
    zero = _zero(launch)
    x_bar = zero
    v_bar = zero
    slip_bar = zero
    material = launch.row("materials", p)
    for index in range(entry.near_start, entry.near_stop):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        if distance_to(launch, index, ahead) < material.radius:
            distance, normal = surface(launch, index, ahead)
            pair = p * launch.obstacle_count + index
            own_push_bar = push_bar
            arguments = ti.static((distance, normal, v, state.slip, launch.friction[pair]))
            if ti.static(launch.has_load_bars):
                push = touch(*arguments, **_constants(launch, step, p))[0]
                at_bar, force_bar = push_back_adjoint(
                    launch, step, tile, index, state.x, material.mass * push
                )
                x_bar = x_bar + at_bar
                own_push_bar = push_bar + material.mass * force_bar
                launch.row("material_bars", p).add(mass=force_bar.dot(push))
            weighted_bar, grip_bar = remembered_slip.pullback(sums, next_slip_bar)
            distance_bar, normal_bar, relative_bar, own_slip_bar, friction_bar = touch.pullback(
                arguments, own_push_bar, weighted_bar, grip_bar, **_constants(launch, step, p)
            )
            ahead_bar = surface_adjoint(launch, tile, index, ahead, distance_bar, normal_bar)
            own_x_bar, own_v_bar = look_ahead_adjoint(
                launch, tile, index, state.x, ahead_bar, relative_bar
            )
            x_bar = x_bar + own_x_bar
            v_bar = v_bar + own_v_bar
            slip_bar = slip_bar + own_slip_bar
            launch.friction_bars[pair] = launch.friction_bars[pair] + friction_bar
    return x_bar, v_bar, slip_bar


@ti.func
def _zero(launch: Ref):
    return ti.Vector.zero(float, launch.dimensions)


def _constants(launch: Any, step: Any, p: Any) -> dict[str, Any]:
    return {
        "radius": launch.row("materials", p).radius,
        "dt": launch.dt(step),
        "stiffness": launch.contact_stiffness,
        "smoothing": launch.contact_smoothing,
        "lead": launch.contact_lead,
    }
