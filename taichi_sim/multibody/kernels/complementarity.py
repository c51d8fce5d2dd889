"""The complementarity problem of one step, by Newton's method, and its adjoint.

A constraint has the velocity u = J v, and gives an impulse with up to two parts:

- Along its `normal`, a `load` λ ≥ 0 keeps a = normal · u + `clearance` ≥ 0. The smoothed
  Fischer-Burmeister function a + b - √(a² + b² + 2E), with b = `mobility` λ, is zero where a b = E.
- Across it, the impulse opposes z = `slope` (u + `offset`). It is `bound` + `friction` λ times a
  `direction`, which is z up to a length of 1. That is Coulomb's cone, or a servo's saturation.

The load and the direction are unknowns of their own, as in a primal-dual method (Chan, Golub and
Mulet 1999). They are eliminated locally, which leaves one linear system in the velocities.
"""

from enum import IntEnum
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, together
from taichi_sim.backend.law import law
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    absolute,
    gradient,
    maximum,
    select,
    sqrt,
    stop_gradient,
    with_derivative,
)
from taichi_sim.multibody.kernels.layout import TERMS, index_of
from taichi_sim.multibody.kernels.recursion import eliminate, start_system
from taichi_sim.multibody.tree import LIMITLESS

EASING = 0.05
"""A direction reaches its full length smoothly, as |z| goes from 1 - `EASING` to 1 + `EASING`."""
WEIGHT = 10.0
"""A typical acceleration [m/s²], which gives the smoothing its scale."""
SHRINKING = 0.2
"""Each iteration keeps at least this fraction of the extra smoothing that guides the first ones."""
FULL_STEPS, PATIENCE, ITERATIONS = 16, 40, 400
"""Newton's method may cycle. After `FULL_STEPS` iterations it shortens the steps that do not help.
After `PATIENCE` it lets friction's limit lag behind the load in three out of four, against wedging.
"""
STALLS = 4
"""How many iterations must gain nothing near the solution, before rounding is taken for the cause.
One alone may be a lightly loaded contact that changes between sticking and sliding."""


class ConstraintKind(IntEnum):
    """What a constraint stands for. Those from `SAMPLE` on act at a point."""

    DRIVE = 0
    FRICTION = 1
    LIMIT = 2
    SAMPLE = 3
    RIM = 4
    """A sample that stands for the lowest point of a cylinder's rim."""
    EDGES = 5
    CLOSURE = 6


def _product(terms: Any, a: Scalar) -> Scalar:
    """Returns a λ at the solution. It fades as the gap after the step exceeds the smoothing.
    It also falls as the gap opens, or short steps would leave a body bouncing in that layer."""
    part = maximum(a, 0.0) / terms.layer
    opening = (a - terms.clearance + terms.normal @ terms.offset) * terms.damping
    damped = 1 - opening / sqrt(1 + opening * opening)
    return terms.product * damped / (1 + part * part) ** 2 + terms.least_product


def _across(terms: Any, u: Vector, slope: Scalar) -> tuple[Vector, Scalar, Scalar]:
    """Returns z, its length, and a smooth max(length, 1)."""
    shifted = u + terms.offset
    z = (shifted - terms.normal * (terms.normal @ shifted)) * slope
    size = sqrt(z @ z + 1e-30)
    eased = 1 + maximum(size - (1 - EASING), 0.0) ** 2 * (0.25 / EASING)
    return z, size, select(size > 1 + EASING, size, eased)


@law
def _linearise(
    u: Vector, numbers: Vector, load: Scalar, direction: Vector, mobility: Scalar, extra: Scalar
) -> tuple[Scalar, Scalar, Vector, Matrix]:
    """Returns the load and the direction that Newton's step aims at if u stays, each followed by
    how it changes with u. `extra` is a further smoothing [m/s]."""
    terms = TERMS.unpack(numbers)
    has_normal = terms.normal @ terms.normal > 0.5
    a, b = terms.normal @ u + terms.clearance, mobility * load
    E = mobility * _product(terms, a) + extra * extra
    root = sqrt(a * a + b * b + 2 * E)

    def lack(own: Scalar, other: Scalar) -> Scalar:
        """Returns root - own, without cancellation."""
        return select(own > 0, (other * other + 2 * E) / (root + absolute(own)), root - own)

    value = select(a + b > 0, 2 * (a * b - E) / (absolute(a + b) + root), a + b - root)
    scale = 1 / (lack(b, a) * mobility)
    aimed = select(has_normal, load - value * root * scale, 0.0)
    firmness = select(has_normal, (lack(a, b) - gradient(E, a)[()]) * scale, 0.0)
    slope = terms.slope / select(has_normal, maximum(extra * terms.slope, 1.0), 1.0)
    z, size, divisor = _across(terms, u, slope)
    across = np.eye(3) - np.outer(terms.normal, terms.normal)
    # A blended normal is shorter than 1, so z has a part along it, and is projected again.
    growth = np.outer(direction, across @ z * (gradient(divisor, size)[()] / size))
    turning = (across - growth) * (slope / divisor)
    return aimed, firmness, z * (1 / divisor), turning


@law
def _response(*, own: Any, coupling: Scalar) -> tuple[Vector, Matrix]:
    """Returns the impulse of a linearised constraint if u stays, and how it falls as u rises."""
    limit, dragged = own.bound + own.friction * own.load, own.direction * (own.friction * coupling)
    impulse = own.normal * own.aimed_load - own.aimed_direction * limit
    impulse = impulse - dragged * (own.aimed_load - own.load)
    return impulse, np.outer(own.normal - dragged, own.normal * own.firmness) + own.turning * limit


@law
def _updated(change: Vector, *, own: Any) -> tuple[Scalar, Vector, Vector, Scalar]:
    """Returns the next load, direction and impulse, and how much that impulse has yet to settle."""
    load = own.aimed_load - own.firmness * (own.normal @ change)
    direction = own.aimed_direction + own.turning @ change
    size = sqrt(direction @ direction + 1e-30)
    direction, limit = direction * (1 / maximum(size, 1.0)), own.bound + own.friction * load
    turned = direction - own.direction
    moved = absolute(load - own.load) + absolute(limit) * sqrt(turned @ turned + 1e-60)
    longest = maximum(size * size, own.aimed_direction @ own.aimed_direction)
    is_linear = longest + own.normal @ own.normal < (1 - EASING) ** 2
    impulse = own.normal * load - direction * limit
    return maximum(load, 0.1 * own.load), direction, impulse, select(is_linear, 0.0, moved)


@law
def impulse_of(u: Vector, numbers: Vector, *, load: Scalar, mobility: Scalar) -> Vector:
    """Returns the impulse of a solved constraint, with the derivative of the implicit function."""
    terms = TERMS.unpack(numbers)
    a, has_normal = terms.normal @ u + terms.clearance, terms.normal @ terms.normal > 0.5
    product = _product(terms, a)
    # In a loaded constraint, a is mostly rounding.
    exact = select(has_normal, select(a > mobility * load, a, product / (load + 1e-30)), 1.0)
    own = with_derivative(
        load, (product - load * a) * stop_gradient(select(has_normal, 1 / exact, 0.0))
    )
    z, _, divisor = _across(terms, u, terms.slope)
    return terms.normal * own - z * ((terms.bound + terms.friction * own) / divisor)


@ti.func
def velocity_by(tree: Ref, index: Index, name: Ref):
    """Returns J times a work field of the coordinates."""
    total = ti.Vector.zero(float, 3)
    for at in range(index_of(tree.constraint(index).entries)):
        entry = tree.entry(index, at)
        total = total + entry.column * getattr(
            tree.work("coordinate", index_of(entry.coordinate)), name
        )
    return total


@ti.func
def add_to_right(tree: Ref, index: Index, impulse: Ref):
    """Adds Jᵀ times an impulse to the right-hand side of the linear system."""
    for at in range(index_of(tree.constraint(index).entries)):
        entry = tree.entry(index, at)
        right = tree.system_at(index_of(entry.coordinate), tree.coordinate_count)
        right.add(value=entry.column.dot(impulse))


@ti.func
def _add_firmness(tree: Ref, index: Index, K: Ref):
    count = index_of(tree.constraint(index).entries)
    for at in range(count):
        entry = tree.entry(index, at)
        pushed, column = _times(K, entry.column), index_of(entry.coordinate)
        for other in range(count):
            felt = tree.entry(index, other)
            tree.system_at(index_of(felt.coordinate), column).add(value=felt.column.dot(pushed))


@law
def _times(K: Matrix, column: Vector) -> Vector:
    return K @ column


@ti.func
def _respond(tree: Ref, index: Index, extra: Ref, coupling: Ref):
    own = tree.constraint(index)
    u = velocity_by(tree, index, "velocity")
    aimed_load, firmness, aimed_direction, turning = _linearise(
        u, own.whole(TERMS.size), own.load, own.direction, own.mobility, extra
    )
    own.write(aimed_load=aimed_load, firmness=firmness)
    own.write(aimed_direction=aimed_direction, turning=turning)
    return _response(own=own, coupling=coupling)


@law
def _violation(u: Vector, extra: Scalar, *, own: Any) -> Scalar:
    """Returns the size of a constraint's Fischer-Burmeister function [m/s]."""
    a, b = own.normal @ u + own.clearance, own.mobility * own.load
    E = own.mobility * _product(own, a) + extra * extra
    return absolute(a + b - sqrt(a * a + b * b + 2 * E))


@ti.func
def _largest_violation(tree: Ref, count: Index, extra: Ref):
    """Returns -1 if no constraint has a normal."""
    largest = -1.0
    for index in range(count):
        own = tree.constraint(index)
        if own.normal.norm_sqr() > 0.5:
            u = velocity_by(tree, index, "velocity")
            largest = ti.max(largest, _violation(u, extra, own=own))
    return largest


@ti.func
def _shorten(tree: Ref, count: Index, share: Ref):
    """Takes all but a `share` of the last step back."""
    for at in range(tree.coordinate_count):
        own = tree.work("coordinate", at)
        own.add(velocity=(share - 1) * own.solution)
    for index in range(count):
        own = tree.constraint(index)
        own.add(load=(share - 1) * (own.load - own.last_load))
        own.add(direction=(share - 1) * (own.direction - own.last_direction))


@ti.func
def _start_loads(tree: Ref, count: Index):
    """Returns the first extra smoothing [m/s], and starts each load where that is solved."""
    for index in range(count):
        tree.constraint(index).write(load=0.0, direction=ti.Vector.zero(float, 3))
    violation = _largest_violation(tree, count, 0.0)
    extra = ti.max(WEIGHT * tree.h, violation / 2) if violation >= 0 else 0.0
    for index in range(count if extra > 0 else 0):
        own = tree.constraint(index)
        if own.normal.norm_sqr() > 0.5:
            a = own.normal.dot(velocity_by(tree, index, "velocity")) + own.clearance
            own.write(load=extra * extra / (ti.max(a, extra) * own.mobility))
    return extra


@ti.func
def solve(tree: Ref, count: Index):
    """Sets each coordinate's `velocity`, such that M (velocity - v) is its `impulse` plus that of
    the constraints. Returns the least settled constraint if that fails, and else -1."""
    extra, iteration, worst, stalls, is_solved = _start_loads(tree, count), 0, 0, 0, False
    share, before, tolerance = 1.0, LIMITLESS, ti.static(tree.least_speed**1.5)
    while not is_solved and iteration < ITERATIONS:
        start_system(tree)
        for row in range(tree.coordinate_count):
            lacking = tree.work("coordinate", row).impulse
            for at in range(tree.coordinate_count):
                change = tree.work("coordinate", at).velocity - tree.joint(at).v
                lacking = lacking - tree.mass_at(row, at).value * change
            tree.system_at(row, tree.coordinate_count).write(value=lacking)
        coupling = 1.0 if iteration < PATIENCE or iteration % 32 >= 24 else 0.0
        for index in range(count):
            impulse, K = _respond(tree, index, extra, coupling)
            add_to_right(tree, index, impulse)
            _add_firmness(tree, index, K)
        eliminate(tree)
        for at in range(tree.coordinate_count):
            tree.work("coordinate", at).add(velocity=tree.work("coordinate", at).solution)
        unsettled, largest = 0.0, 0.0
        for index in range(count):
            own = tree.constraint(index)
            load, direction, impulse, moved = _updated(
                velocity_by(tree, index, "solution"), own=own
            )
            own.write(last_load=own.load, last_direction=own.direction)
            own.write(load=load, direction=direction, impulse=impulse)
            if moved * own.mobility > unsettled:
                unsettled, worst = moved * own.mobility, index
            largest = ti.max(largest, impulse.norm() * own.mobility)
        # A gap's last digits matter to its gradient. Only where rounding hides them does less do.
        enough = tolerance + tree.least_speed * largest
        stalls += 1 if extra == 0 and before <= unsettled <= enough else 0
        is_solved = extra == 0 and unsettled <= enough * (1e-3 if stalls < STALLS else 1.0)
        if iteration > FULL_STEPS and not is_solved:
            share = ti.math.clamp(share * (0.5 if unsettled > 0.9 * before else 1.5), 0.125, 1.0)
            _shorten(tree, count, share)
        violation, before = _largest_violation(tree, count if extra > 0 else 0, extra), unsettled
        extra = ti.min(
            extra * (1.0 if iteration < PATIENCE else 0.7), ti.max(extra * SHRINKING, violation / 2)
        )
        extra, iteration = extra if extra > tree.least_speed else 0.0, iteration + 1
    return -1 if is_solved else worst


@law
def _direction(u: Vector, numbers: Vector) -> Vector:
    terms = TERMS.unpack(numbers)
    z, _, divisor = _across(terms, u, terms.slope)
    return z * (1 / divisor)


@ti.func
def solve_adjoint(tree: Ref, count: Index):
    """Sets the `solution` p of the transposed system, for the coordinates' `velocity_grad` and the
    constraints' `impulse_grad`. The loss then changes by p times any change of the impulses."""
    start_system(tree)
    for at in range(tree.coordinate_count):
        tree.system_at(at, tree.coordinate_count).write(
            value=tree.work("coordinate", at).velocity_grad
        )
    for index in range(count):
        # Newton's own direction may lag, and sticking friction's stiffness would multiply that.
        own = tree.constraint(index)
        own.write(direction=_direction(velocity_by(tree, index, "velocity"), own.whole(TERMS.size)))
        _, K = _respond(tree, index, 0.0, 1.0)
        transposed = K.transpose()
        add_to_right(tree, index, -_times(transposed, own.impulse_grad))
        _add_firmness(tree, index, transposed)
    eliminate(tree)


@ti.func
def terms_adjoint(tree: Ref, index: Index):
    """Returns the gradients of a constraint's u and its `TERMS`, after `solve_adjoint`."""
    own = tree.constraint(index)
    return impulse_of.vjp(
        together(velocity_by(tree, index, "velocity"), own.whole(TERMS.size)),
        own.impulse_grad + velocity_by(tree, index, "solution"),
        load=own.load,
        mobility=own.mobility,
    )
