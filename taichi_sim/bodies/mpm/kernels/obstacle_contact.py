"""The contact force on particles from the obstacles near them, and its adjoint.

A particle's `motion` is (x, v, axes, rates). On a rest grid the last two are the semi-axes of its
ellipsoid and their rates, as rows. On the world grid a particle is a ball, and they are the two
scalars that `wetting` returns.
"""

from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import (
    Index,
    Ref,
    Traced,
    accumulate,
    assemble,
    assign,
    entries,
    named,
)
from taichi_sim.backend.law import as_formula, law
from taichi_sim.backend.packets import repeat
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.contact.kernels.obstacles.laws import exact_distance, flat_surface, velocity_of
from taichi_sim.contact.kernels.obstacles.surfaces import (
    distance_to,
    is_flat,
    surface,
    surface_adjoint,
)
from taichi_sim.contact.kernels.penalty import remembered_slip, touch, within
from taichi_sim.contact.surface import SHEARING
from taichi_sim.formulas.symbolic import Scalar, Vector, maximum, minimum, spatial, sqrt
from taichi_sim.sensors.kernels.forces import (
    add_reaction,
    contact_grad,
    obstacle_column,
    push_back_adjoint,
    record_contact,
)

Range = tuple[Any, Any]
"""A range of obstacles: the first, and the one after the last."""


def lookahead_of(stiffness: Scalar, damping: Scalar) -> Scalar:
    """Returns the time [s] that contact looks ahead, which damps it without ever pulling."""
    return 2 * damping / sqrt(stiffness)


def _past(x: Vector, v: Vector, obstacle: Vector) -> Vector:
    """Returns the velocity [m/s] relative to the obstacle's material at `x`."""
    return v - velocity_of(x, obstacle)


@law
def _ahead(x: Vector, v: Vector, obstacle: Vector, stiffness: Scalar, *, damping: Scalar) -> Vector:
    return x + lookahead_of(stiffness, damping) * _past(x, v, obstacle)


@law
def _reach(normal: Vector, axes: Any, *, radius: Scalar) -> Scalar:
    """Returns how far the particle extends along `normal` [m]."""
    if not np.ndim(axes):
        return radius
    along = axes @ normal[: len(axes)]
    return sqrt(along @ along + 1e-30)


@law
def _press(
    distance: Scalar,
    normal: Vector,
    x: Vector,
    v: Vector,
    axes: Any,
    rates: Any,
    slip: Vector,
    friction: Scalar,
    obstacle: Vector,
    stiffness: Scalar,
    *,
    fixed: Any,
) -> tuple:
    """Returns the push [m/s²], a matrix, the contact point [m], and the friction sums of `touch`.

    For an ellipsoid the matrix is the push on each axis. For a ball it is the stress [J/kg] that
    moves the push from its centre to its surface, without which particles would crowd at walls.
    """
    firm = fixed.firmness * stiffness
    settings = {"dt": fixed.dt, "stiffness": firm, "smoothing": fixed.smoothing}
    settings["lookahead"] = lookahead_of(stiffness, fixed.damping)
    radius = _reach.formula(normal, axes, radius=fixed.radius)
    if np.ndim(axes):
        toward = axes @ normal[: len(axes)] * (-1 / radius)
        x, v = (own + spatial(toward @ rows)[: len(x)] for own, rows in ((x, axes), (v, rates)))
    past = _past(x, v, obstacle)
    if not np.ndim(axes):
        radius = radius + fixed.is_liquid * (fixed.liquid_radius - radius)
    tangential = SHEARING * past, slip, friction * (1 - fixed.is_liquid)
    push, *sums = touch.formula(distance, normal, *tangential, radius=radius, **settings)
    if np.ndim(axes):
        return push, np.outer(toward, push[: len(toward)]), x, *sums
    # A liquid presses through the grid, and rubs only as much as it is viscous.
    nearness = fixed.is_liquid * minimum(maximum(4 * (1 - distance / fixed.radius), 0.0), 1.0)
    pressure = push @ normal
    shear = within(rates * (past - (past @ normal) * normal), friction * (axes + pressure))
    return (
        push - nearness * shear,
        np.outer(normal, normal * (pressure * maximum(radius, 0.0))),
        x,
        *sums,
    )


def narrowed(some: ParticlePacket, near: Range, x: Vector, v: Vector, reach: Scalar) -> Range:
    """Narrows `near` to the obstacles that may come within `reach` [m]. Most packets have none."""
    launch, packet = some.launch.spatial, some.packet
    x, v = (spatial(each)[: launch.dimensions] for each in (x, v))
    lookahead = lookahead_of(some.contact_stiffness, as_formula(launch.contact_damping))
    packet.emit([*x, *v, lookahead, reach])
    start, stop = named(launch.obstacle_count), named(0)

    def approach(index: Any) -> None:
        row = as_formula(launch.obstacle(index))
        ahead = x + lookahead * _past(x, v, row)
        packet.emit(ahead)
        is_curved = ti.select(is_flat(launch, index), 0, 1)
        flat = flat_surface.formula(ahead, row)[0]
        (gap,) = packet.when(is_curved, lambda: [exact_distance.formula(ahead, row)], flat)
        is_near = named(packet.least(packet.variable(gap - reach)) < 0)
        assign(start, ti.select(is_near, ti.min(start, index), start))
        assign(stop, ti.select(is_near, index + 1, stop))

    repeat(*near, packet.scoped(approach))
    return start, stop


def push(some: ParticlePacket, near: Range, motion: tuple, firmness: Scalar = 1.0) -> tuple:
    """Returns the push [m/s²], its matrix (see `_press`), and backwards also the friction sums.

    The forward pass also stores the next slip of the particles in contact.
    """
    return some.each(partial(_push, near), firmness, *motion)


def push_adjoint(
    some: ParticlePacket,
    near: Range,
    motion: tuple,
    sums: Any,
    grads: tuple,
    firmness: Scalar = 1.0,
) -> tuple:
    """Returns the gradients of `motion` and the slip, given those of the push and its matrix."""
    return some.each(partial(_push_adjoint, near), firmness, *motion, *sums, *grads)


def clear_slip(some: ParticlePacket, condition: Any) -> None:
    slip = np.zeros(some.launch.setting.dimensions)
    some.packet.when(
        condition,
        lambda: some.packet.change(partial(some.launch.slip, some.step + 1), write={"slip": slip}),
    )


def _push(near: Range, launch: Any, step: Any, partition: Any, p: Any, *given: Any) -> tuple:
    total, on_axes, *sums = _touch_all(
        launch.spatial, step, partition, p, near, _in_space(launch, given)
    )
    if launch.is_forward:
        launch.slip(step + 1, p).write(slip=remembered_slip(*sums))
    size = launch.dimensions
    return (
        launch.fitted(total),
        assemble(entries(on_axes)[:size, :size]),
        *([] if launch.is_forward else sums),
    )


def _push_adjoint(
    near: Range, launch: Any, step: Any, partition: Any, p: Any, *given: Any
) -> tuple:
    *own, weighted, grip, push_grad, on_axes_grad = _in_space(launch, given)
    sum_grads = remembered_slip.vjp((weighted, grip), launch.slip_grad(p).slip)
    padded = entries(_no_matrix(launch.spatial, own[3]))
    padded[: launch.dimensions, : launch.dimensions] = entries(on_axes_grad)
    grads = launch.spatial.fitted(push_grad), assemble(padded), *sum_grads
    x_grad, v_grad, *others = _touch_all_adjoint(
        launch.spatial, step, partition, p, near, tuple(own), grads
    )
    return launch.fitted(x_grad), launch.fitted(v_grad), *others


def _in_space(launch: Any, given: tuple) -> tuple:
    firmness, x, v, *others = given
    return firmness, launch.spatial.fitted(x), launch.spatial.fitted(v), *others


@ti.func
def _touch_all(launch: Ref, step: Index, partition: Index, p: Index, near: Ref, given: Ref):
    """Returns the sums of `_press` over the obstacles."""
    push = _zeros(given[1])
    on_axes = _no_matrix(launch, given[3])
    weighted = _zeros(given[1])
    grip = 0.0
    for index in range(near[0], near[1]):
        pair = _ObstaclePair(launch, step, p, index, given)
        if distance_to(launch, index, pair.ahead) < pair.bound:
            distance, normal = surface(launch, index, pair.ahead)
            if distance < _reach(normal, given[3], radius=pair.fixed["radius"]):
                own_push, own_on_axes, point, own_weighted, own_grip = _press(
                    *pair.arguments(distance, normal), fixed=pair.fixed
                )
                push, on_axes = push + own_push, on_axes + own_on_axes
                weighted, grip = weighted + own_weighted, grip + own_grip
                if ti.static(launch.is_forward):
                    mass = launch.row("materials", p).mass
                    add_reaction(launch, partition, index, point, mass * own_push)
                    record_contact(
                        launch, partition, p, obstacle_column(launch, index), mass * own_push
                    )
    return push, on_axes, weighted, grip


@ti.func
def _touch_all_adjoint(
    launch: Ref, step: Index, partition: Index, p: Index, near: Ref, given: Ref, grads: Ref
):
    """Returns the gradients of the motion and the slip."""
    x_grad = _zeros(given[1])
    v_grad = _zeros(given[1])
    axes_grad = _zeros(given[3])
    rates_grad = _zeros(given[3])
    slip_grad = _zeros(given[1])
    for index in range(near[0], near[1]):
        pair = _ObstaclePair(launch, step, p, index, given)
        if distance_to(launch, index, pair.ahead) < pair.bound:
            distance, normal = surface(launch, index, pair.ahead)
            if distance < _reach(normal, given[3], radius=pair.fixed["radius"]):
                pair.vjp(
                    partition,
                    distance,
                    normal,
                    grads,
                    x_grad,
                    v_grad,
                    axes_grad,
                    rates_grad,
                    slip_grad,
                )
    return x_grad, v_grad, axes_grad, rates_grad, slip_grad


class _ObstaclePair(Traced):
    """A particle and an obstacle."""

    def __init__(self, launch: Any, step: Any, p: Any, index: Any, given: tuple) -> None:
        self._launch, self._step, self._p, self._index = launch, step, p, index
        firmness, *self._motion = given
        self._own = launch.obstacle(index), named(launch.mpm_stiffness[0])
        self.fixed = {
            "radius": launch.row("materials", p).radius,
            "firmness": firmness,
            "is_liquid": launch.share_of(p, "is_liquid"),
            "liquid_radius": launch.row("wettings", index).radius
            if launch.variant.has_liquid
            else 0.0,
            "dt": launch.dt(step),
            "smoothing": launch.contact.smoothing,
            "damping": launch.contact_damping,
        }
        self.ahead = _ahead(*self._motion[:2], *self._own, damping=launch.contact_damping)
        axes = entries(self._motion[2])
        self.bound = ti.sqrt(np.sum(axes * axes)) if axes.ndim else self.fixed["radius"]

    def arguments(self, distance: Any, normal: Any) -> tuple:
        """Returns the arguments of `_press`."""
        launch = self._launch
        friction = launch.friction[self._p * launch.obstacle_count + self._index]
        slip = launch.slip(self._step, self._p).slip
        return distance, normal, *self._motion, slip, friction, *self._own

    def vjp(self, partition: Any, distance: Any, normal: Any, grads: tuple, *sums: Any) -> None:
        """Adds this pair's gradients of the motion and the slip to `sums`."""
        launch, index, p = self._launch, self._index, self._p
        arguments, material_grad = self.arguments(distance, normal), launch.row("material_grads", p)
        push_grad, point_grad = grads[0], _zeros(grads[0])
        if launch.has_load_grads:
            mass = launch.row("materials", p).mass
            push, _, point, *_ = _press(*arguments, fixed=self.fixed)
            point_grad, force_grad = push_back_adjoint(
                launch, self._step, partition, index, point, named(mass * push)
            )
            noted_grad = contact_grad(launch, self._step, p, obstacle_column(launch, index))
            force_grad = named(force_grad + noted_grad)
            push_grad = named(push_grad + mass * force_grad)
            material_grad.add(mass=entries(force_grad) @ entries(push))
        distance_grad, normal_grad, *own, friction_grad, obstacle_grad, stiffness_grad = _press.vjp(
            arguments, push_grad, grads[1], point_grad, *grads[2:], fixed=self.fixed
        )
        ahead_grad = surface_adjoint(
            launch, partition, index, self.ahead, distance_grad, normal_grad
        )
        *ahead_grads, moving_grad, lookahead_grad = _ahead.vjp(
            (*self._motion[:2], *self._own), ahead_grad, damping=launch.contact_damping
        )
        for total, grad in (*zip(sums, own, strict=True), *zip(sums, ahead_grads, strict=False)):
            accumulate(total, grad, atomic=False)
        launch.add_obstacle_grad(partition, index, obstacle_grad + moving_grad)
        material_grad.add(contact_stiffness=stiffness_grad + lookahead_grad)
        accumulate(launch.friction_grads[p * launch.obstacle_count + index], friction_grad, False)


def _no_matrix(launch: Any, axes: Any) -> Any:
    """Returns zeros in the shape of the matrix of `_press`."""
    return assemble(np.zeros(entries(axes).shape or (launch.dimensions, launch.dimensions)))


def _zeros(like: Any) -> Any:
    return assemble(np.zeros(entries(like).shape))
