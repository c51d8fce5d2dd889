"""The contact of a point that has a radius with the obstacles, and its adjoint."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, Traced, assemble, together
from taichi_sim.contact.kernels.friction import law_settings
from taichi_sim.contact.kernels.obstacles.surfaces import (
    distance_to,
    look_ahead,
    look_ahead_adjoint,
    surface,
    surface_adjoint,
)
from taichi_sim.contact.kernels.primitives import rest_on
from taichi_sim.geometry.solids import FAR
from taichi_sim.sensors.kernels.forces import (
    add_reaction,
    contact_grad,
    obstacle_column,
    push_back_adjoint,
    record_contact,
)


def settings_of(launch: Any, step: Any, is_lugre: bool = False, **own: Any) -> dict[str, Any]:
    """Returns the `settings` of the laws in `primitives.py`. `own` replaces their defaults."""
    contact = {name: getattr(launch.contact, name) for name in ("stiffness", "lookahead")}
    defaults = {"crowd": 1.0, "landing": 1.0, "hertz": 0.0, "static": 1.0, "dt": launch.dt(step)}
    return contact | law_settings(launch.contact, is_lugre) | defaults | own


class ContactPoint(Traced, ABC):
    """Where a kind of body keeps one point's numbers and sums, while a kernel is traced.

    Its friction sticks if it overrides the four methods on slip, and applies `friction.next_slip`
    in each step. Without them it creeps.
    """

    def __init__(self, launch: Any, step: Any, partition: Any, point: Any) -> None:
        self.launch, self.step, self.partition, self.point = launch, step, partition, point

    @abstractmethod
    def numbers(self) -> Any:
        """Returns a row with the point's `inverse_mass` [1/kg] and `radius` [m]."""

    @abstractmethod
    def friction(self, obstacle: Any) -> Any: ...

    def settings(self) -> dict[str, Any]:
        return settings_of(self.launch, self.step)

    @abstractmethod
    def add_force(self, force: Any) -> None: ...

    @abstractmethod
    def force_grad(self) -> Any: ...

    @abstractmethod
    def state_grads(self) -> Any:
        """Returns the row to which the gradients of `x` and `v` are added."""

    @abstractmethod
    def add_grads(self, obstacle: Any, inverse_mass: Any, radius: Any, friction: Any) -> None: ...

    def slip(self, obstacle: Any) -> Any:
        return assemble(np.zeros(self.launch.dimensions))

    def add_slip_sums(self, obstacle: Any, sums: Any) -> None:
        return None

    def slip_sums_grad(self, obstacle: Any) -> Any:
        return assemble(np.zeros(self.launch.dimensions + 1))

    def add_slip_grad(self, obstacle: Any, grad: Any) -> None:
        return None

    def resting(self, obstacle: Any) -> tuple:
        numbers = self.numbers()
        return self.slip(obstacle), numbers.inverse_mass, numbers.radius, self.friction(obstacle)


@ti.func
def touch_obstacles(launch: Ref, step: Index, partition: Index, point: Index, kind: Ref):
    """Adds the forces to a `ContactPoint` of that `kind`. Returns the deepest overlap [m], the
    deepest that the point may come between two steps [m], the obstacle of that, and a lower bound
    on its distance to all obstacles [m]."""
    own = kind(launch, step, partition, point)
    state, deepest, furthest, obstacle = launch.state(step, point), 0.0, 0.0, 0
    dt, radius, clearance = launch.dt(step), own.numbers().radius, FAR
    for index in range(launch.obstacle_count):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        depth = radius - distance_to(launch, index, ahead)
        clearance = ti.min(clearance, radius - depth)
        # A point that is too fast for the contact may have skipped a wall.
        unseen = (launch.contact.lookahead + dt) * v
        if depth > 0 or (depth - radius) ** 2 < unseen.norm_sqr():
            distance, normal = surface(launch, index, ahead)
            passed = radius - distance + unseen.dot(normal)
            if depth > 0:
                force, slip_sums = rest_on(
                    distance, normal, v, *own.resting(index), settings=own.settings()
                )
                own.add_force(force)
                own.add_slip_sums(index, slip_sums)
                add_reaction(launch, partition, index, state.x, force)
                record_contact(launch, partition, point, obstacle_column(launch, index), force)
                deepest = ti.max(deepest, depth)
                passed = ti.max(passed, depth + abs(v.dot(normal)) * dt / 2)
            if passed > furthest:
                furthest, obstacle = passed, index
    return deepest, furthest, obstacle, clearance


@ti.func
def touch_obstacles_adjoint(launch: Ref, step: Index, partition: Index, point: Index, kind: Ref):
    own = kind(launch, step, partition, point)
    state, sums = launch.state(step, point), own.state_grads()
    for index in range(launch.obstacle_count):
        ahead, v = look_ahead(launch, index, state.x, state.v)
        if own.numbers().radius - distance_to(launch, index, ahead) > 0:
            distance, normal = surface(launch, index, ahead)
            arguments = ti.static(together(distance, normal, v, *own.resting(index)))
            force_grad = own.force_grad()
            if ti.static(launch.has_load_grads):
                force, _ = rest_on(*arguments, settings=own.settings())
                at_grad, borne_grad = push_back_adjoint(
                    launch, step, partition, index, state.x, force
                )
                noted_grad = contact_grad(launch, step, point, obstacle_column(launch, index))
                force_grad = force_grad + borne_grad + noted_grad
                sums.add(x=at_grad)
            (
                distance_grad,
                normal_grad,
                relative_grad,
                slip_grad,
                mass_grad,
                radius_grad,
                friction_grad,
            ) = rest_on.vjp(
                arguments, force_grad, own.slip_sums_grad(index), settings=own.settings()
            )
            ahead_grad = surface_adjoint(
                launch, partition, index, ahead, distance_grad, normal_grad
            )
            x_grad, v_grad = look_ahead_adjoint(
                launch, partition, index, state.x, ahead_grad, relative_grad
            )
            sums.add(x=x_grad, v=v_grad)
            own.add_grads(index, mass_grad, radius_grad, friction_grad)
            own.add_slip_grad(index, slip_grad)
