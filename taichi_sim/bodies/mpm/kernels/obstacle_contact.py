"""The contact force on particles from the obstacles near them, and its adjoint.

A particle's `motion` is (x, v, axes, rates). On a rest grid the last two are the semi-axes of its
ellipsoid and their rates, as rows. On the world grid a particle is a ball, and they are the two
scalars that `wetting` returns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import accumulate, assign, named
from taichi_sim.backend.law import as_formula, law
from taichi_sim.backend.packets import both, masked, repeat
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.contact.kernels.obstacles.laws import exact_distance, flat_surface, velocity_of
from taichi_sim.contact.kernels.obstacles.packets import PacketObstacle
from taichi_sim.contact.kernels.obstacles.surfaces import is_flat
from taichi_sim.contact.kernels.penalty import remembered_slip, touch, within
from taichi_sim.contact.surface import SHEARING
from taichi_sim.formulas.symbolic import Scalar, Vector, maximum, minimum, spatial, sqrt
from taichi_sim.sensors.kernels.forces import contact_grad, obstacle_column, record_contact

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


def push(some: ParticlePacket, near: Range, motion: tuple, material: Any) -> tuple:
    """Returns the push [m/s²], its matrix (see `_press`), and backwards also the friction sums.

    The forward pass also stores the next slip. `material` has the `mass`, and a ball's `radius`
    and `is_liquid`, or an ellipsoid's `firmness`.
    """
    contact, size = _ParticleContact(some, motion, material), some.launch.dimensions
    zeros = contact.zero, np.zeros((size, size)), contact.zero, 0.0

    def press(pair: _ObstaclePair) -> tuple:
        push, matrix, point, *sums = _press(*pair.arguments, fixed=pair.fixed)
        if some.launch.is_forward:
            pair.react(point, push)
        return push, matrix[:size, :size], *sums

    total, matrix, *sums = contact.summed(near, press, zeros)
    if some.launch.is_forward:
        some.each(_write_slip, remembered_slip(*sums))
    return total[:size], matrix, *([] if some.launch.is_forward else sums)


def push_adjoint(
    some: ParticlePacket, near: Range, motion: tuple, material: Any, sums: Any, grads: tuple
) -> tuple:
    """Returns the gradients of `motion`, the slip, the mass and the contact's stiffness, given
    those of the push and its matrix."""
    contact, size = _ParticleContact(some, motion, material), some.launch.dimensions
    (slip_grad,) = some.each(lambda launch, step, partition, p: (launch.slip_grad(p).slip,))
    sum_grads = remembered_slip.vjp(tuple(sums), slip_grad)
    matrix_grad = np.zeros([size if np.ndim(motion[2]) else len(contact.zero)] * 2, object)
    matrix_grad[:size, :size] = grads[1]
    all_grads = contact.padded(grads[0]), matrix_grad, *sum_grads
    for each in all_grads:
        some.packet.emit(each)
    zeros = *(np.zeros(np.shape(each)) for each in contact.motion), contact.zero, 0.0, 0.0
    x_grad, v_grad, *others = contact.summed(near, lambda pair: pair.vjp(*all_grads), zeros)
    return x_grad[:size], v_grad[:size], *others


def _write_slip(launch: Any, step: Any, partition: Any, p: Any, slip: Any) -> None:
    launch.slip(step + 1, p).write(slip=slip)


def clear_slip(some: ParticlePacket, condition: Any) -> None:
    slip = np.zeros(some.launch.setting.dimensions)
    some.packet.when(condition, lambda: some.each(_write_slip, slip))


class _ParticleContact:
    """What the contacts of a packet's particles with all obstacles have in common."""

    def __init__(self, some: ParticlePacket, motion: tuple, material: Any) -> None:
        self.some, self.launch, self.mass = some, some.launch.spatial, material.mass
        self.zero = np.zeros(self.launch.dimensions)
        self.motion = self.padded(motion[0]), self.padded(motion[1]), *motion[2:]
        defaults = {"radius": 0.0, "is_liquid": 0.0, "firmness": 1.0}
        self.fixed = {name: getattr(material, name, each) for name, each in defaults.items()} | {
            "dt": some.dt,
            "smoothing": self.launch.contact.smoothing,
            "damping": self.launch.contact_damping,
        }
        axes = motion[2]
        self.bound = sqrt(np.sum(axes * axes)) if np.ndim(axes) else material.radius
        for each in (*self.motion, self.bound):
            some.packet.emit(each)

    def padded(self, vector: Vector) -> Vector:
        return spatial(vector)[: len(self.zero)]

    def summed(self, near: Range, terms: Callable[["_ObstaclePair"], Any], zeros: tuple) -> tuple:
        """Returns the sums of `terms` over the obstacles that each particle touches."""
        packet = self.some.packet

        def of_obstacle(index: Any) -> tuple:
            obstacle = PacketObstacle(self.launch, packet, self.some.partition, index)
            approach = *self.motion[:2], obstacle.numbers, self.some.contact_stiffness
            ahead = _ahead(*approach, damping=self.fixed["damping"])
            packet.emit(ahead)
            is_near = obstacle.distance(ahead, True) < self.bound

            def of_pair() -> list:
                pair = _ObstaclePair(self, obstacle, index, (approach, ahead, is_near))
                return [masked(pair.touches, each) for each in terms(pair)]

            return packet.when(packet.any(is_near), of_pair, *zeros)

        return packet.summed(*near, of_obstacle, *zeros)


class _ObstaclePair:
    """A packet of particles and one obstacle that is near some of them."""

    def __init__(
        self, contact: _ParticleContact, obstacle: PacketObstacle, index: Any, approaching: tuple
    ) -> None:
        self._contact, self._obstacle, self._index = contact, obstacle, index
        self._approach, self._ahead, is_near = approaching
        self._some = some = contact.some
        launch = contact.launch
        self._column = named(obstacle_column(launch, index))
        wetted = launch.row("wettings", index).radius if launch.variant.has_liquid else 0.0
        self.fixed = contact.fixed | {"liquid_radius": wetted}
        distance, normal = obstacle.surface(self._ahead, is_near)
        reach = _reach(normal, contact.motion[2], radius=self.fixed["radius"])
        self.touches = both(is_near, distance < reach)
        self._counts = both(self.touches, some.packet.counts > 0.5)
        """Padded lanes must not add to the obstacle's sums."""
        slip, friction = some.each(self._slip_and_friction)
        own = obstacle.numbers, some.contact_stiffness
        self.arguments = distance, normal, *contact.motion, slip, friction, *own
        """The arguments of `_press`."""

    def react(self, point: Vector, push: Vector) -> None:
        force = masked(self._counts, self._contact.mass * push)
        self._some.packet.emit([*force, *point])
        self._obstacle.add_reaction(point, force)
        self._some.each(self._record, force)

    def vjp(self, push_grad: Vector, matrix_grad: Any, *sum_grads: Any) -> tuple:
        """Returns this pair's terms of the results of `push_adjoint`."""
        some, obstacle, mass = self._some, self._obstacle, self._contact.mass
        point_grad, mass_grad = self._contact.zero, 0.0
        if some.launch.has_load_grads:
            push, _, point, *_ = _press(*self.arguments, fixed=self.fixed)
            some.packet.emit([*push, *point])
            point_grad, force_grad = obstacle.reaction_adjoint(
                some.step, point, masked(self.touches, mass * push)
            )
            force_grad = force_grad + some.each(self._recorded_grad)[0]
            push_grad, mass_grad = push_grad + mass * force_grad, force_grad @ push
        distance_grad, normal_grad, *own, friction_grad, obstacle_grad, stiffness_grad = _press.vjp(
            self.arguments, push_grad, matrix_grad, point_grad, *sum_grads, fixed=self.fixed
        )
        some.each(self._add_friction_grad, masked(self.touches, friction_grad))
        ahead_grad = obstacle.surface_adjoint(self._ahead, self.touches, distance_grad, normal_grad)
        x_grad, v_grad, moving_grad, lookahead_grad = _ahead.vjp(
            self._approach, ahead_grad, damping=self.fixed["damping"]
        )
        obstacle.add_grad(masked(self._counts, obstacle_grad + moving_grad))
        stiffness_grad = stiffness_grad + lookahead_grad
        return own[0] + x_grad, own[1] + v_grad, *own[2:], mass_grad, stiffness_grad

    def _slip_and_friction(self, launch: Any, step: Any, partition: Any, p: Any) -> tuple:
        friction = launch.friction[p * launch.obstacle_count + self._index]
        return launch.slip(step, p).slip, friction

    def _add_friction_grad(self, launch: Any, step: Any, partition: Any, p: Any, grad: Any) -> None:
        accumulate(launch.friction_grads[p * launch.obstacle_count + self._index], grad, False)

    def _record(self, launch: Any, step: Any, partition: Any, p: Any, force: Any) -> None:
        record_contact(launch.spatial, partition, p, self._column, force)

    def _recorded_grad(self, launch: Any, step: Any, partition: Any, p: Any) -> tuple:
        return (contact_grad(launch.spatial, step, p, self._column),)
