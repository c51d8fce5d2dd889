"""What acts in a joint during a step: its resistance, its drive and its limits."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, element, together
from taichi_sim.backend.law import law
from taichi_sim.formulas.symbolic import (
    Scalar,
    Vector,
    exp,
    gradient,
    maximum,
    minimum,
    select,
    sqrt,
)
from taichi_sim.multibody.kernels.complementarity import ConstraintKind
from taichi_sim.multibody.kernels.layout import COORDINATE, JOINT_STATE, TERMS, index_of

IMPLICITNESS = 0.5
"""Newmark's β for springs and servos. From ¼ on they are stable at any step."""
REACH, LEAST_REACH = 1.5, 0.05
"""A limit counts if the joint gets there at this many times its speed, plus that speed."""


def clamped(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(value, low), high)


def next_bristle(own: Any, bristle: Scalar, v: Scalar, about: Scalar, h: Scalar) -> Scalar:
    """Returns LuGre's deflection after a step at the velocity v. It is linear in that, since the
    rate of relaxation is taken at the velocity `about` (Canudas de Wit et al. 1995)."""
    ratio = about / own.stribeck_velocity
    steady = own.coulomb + (own.static - own.coulomb) * exp(-ratio * ratio)
    relaxing = own.bristle_stiffness * sqrt(about * about + 1e-24) / steady
    return select(own.bristle_stiffness > 0, (bristle + h * v) / (1 + h * relaxing), 0.0)


@law
def act(
    velocity: Scalar, q: Scalar, state: Vector, drive: Vector, numbers: Vector, *, step: Any
) -> tuple[Scalar, Scalar, Scalar, Vector]:
    """Returns the impulse that is linear in the next `velocity`, the next bristle, and the part of
    the motor's effort that is no constraint. Then come the constraints' numbers: the drive's bound,
    slope and offset, friction's bound, and the gap to the nearer limit over the step."""
    own, last, h = COORDINATE.unpack(numbers), JOINT_STATE.unpack(state), step.h
    target, effort = (drive[at] + step.lead * (drive[at + 1] - drive[at]) for at in (0, 2))
    middle = (own.low_effort + own.high_effort) * 0.5
    direct = select(own.is_servo > 0.5, middle, clamped(effort, own.low_effort, own.high_effort))
    lag, spring = step.lead * last.change, IMPLICITNESS * h
    bristle = next_bristle(own, last.bristle, velocity, last.v + last.change, h)
    resistance = own.damping * (velocity - lag) + own.offset
    resistance += own.stiffness * (q + spring * (velocity - last.v) - own.spring_rest)
    resistance += (
        own.bristle_stiffness * bristle + own.bristle_damping * (bristle - last.bristle) / h
    )
    wanted = own.kp * (clamped(target, own.low_target, own.high_target) - q + spring * last.v)
    wanted += own.kd * lag + effort - middle
    firmness = select(own.is_servo > 0.5, own.kp * spring + own.kd, step.rigidity / h)
    aim = select(own.is_servo > 0.5, wanted / firmness, (drive[1] - q) / h)
    most = (own.high_effort - own.low_effort) * 0.5
    gap = minimum(q - own.low, own.high - q)
    terms = np.array([h * most, firmness / most, -aim, h * own.friction, gap / h])
    return h * (direct - resistance), bristle, direct, terms


@law
def _act_linearly(*arguments: Any, step: Any) -> tuple[Scalar, Scalar, Vector]:
    impulse, _, _, terms = act.formula(*arguments, step=step)
    return impulse, -gradient(impulse, arguments[0])[()], terms


def acting(tree: Any, at: Any, velocity: Any) -> tuple:
    own = tree.work("coordinate", at).q, tree.joint(at).whole(), tree.drive(at)
    return together(velocity, *own, tree.table("coordinate", at).whole())


def step_of(tree: Any, at: Any) -> dict[str, Any]:
    return {"h": tree.h, "lead": tree.lead, "rigidity": tree.rigidity * tree.mass_at(at, at).value}


@ti.func
def add_resistance(tree: Ref):
    """Sets each coordinate's `impulse`, and adds its slope by the velocity to the mass matrix."""
    for at in range(tree.coordinate_count):
        own = tree.work("coordinate", at)
        impulse, firmness, _ = _act_linearly(
            *acting(tree, at, tree.joint(at).v), step=step_of(tree, at)
        )
        own.write(impulse=impulse, is_near=0.0)
        tree.mass_at(at, at).add(value=firmness)


@ti.func
def nears_a_limit(tree: Ref):
    """Marks the joints whose `velocity` may take them to a limit. Returns whether any is new."""
    is_new = False
    for at in range(tree.coordinate_count):
        own, limits = tree.work("coordinate", at), tree.table("coordinate", at)
        reach = tree.h * (REACH * abs(own.velocity) + LEAST_REACH)
        is_near = ti.min(own.q - limits.low, limits.high - own.q) < reach
        if is_near and own.is_near == 0 and limits.is_imposed == 0:
            own.write(is_near=1.0)
            is_new = True
    return is_new


@ti.func
def add_joint_constraints(tree: Ref):
    """Writes the first constraints, and returns their number. There is room for three a joint."""
    count = 0
    for at in range(tree.coordinate_count):
        own, work = tree.table("coordinate", at), tree.work("coordinate", at)
        _, _, _, terms = act(*acting(tree, at, work.velocity), step=step_of(tree, at))
        work.write(drive_row=-1.0)
        if own.is_servo + own.is_imposed > 0:
            work.write(drive_row=count)
            _add(tree, count, at, int(ConstraintKind.DRIVE))
            tree.constraint(count).write(bound=terms[0], slope=terms[1])
            tree.constraint(count).write(offset=ti.Vector([terms[2], 0.0, 0.0]))
            count += 1
        if own.is_dry > 0:
            _add(tree, count, at, int(ConstraintKind.FRICTION))
            tree.constraint(count).write(bound=terms[3], slope=10 / tree.least_speed)
            count += 1
        if work.is_near > 0:
            _add(tree, count, at, int(ConstraintKind.LIMIT))
            side = 1.0 if work.q - own.low < own.high - work.q else -1.0
            tree.constraint(count).write(normal=ti.Vector([side, 0.0, 0.0]), clearance=terms[4])
            count += 1
    return count


@ti.func
def _add(tree: Ref, index: Index, coordinate: Index, source: Index):
    own, mass = tree.constraint(index), tree.mass_at(coordinate, coordinate).value
    own.put(0.0)
    own.write(kind=source, source=coordinate, entries=1.0, mobility=1 / mass, layer=1.0)
    own.write(least_product=mass * tree.least_speed**2)
    tree.entry(index, 0).write(column=ti.Vector([1.0, 0.0, 0.0]), coordinate=coordinate)


@ti.func
def drive_impulse(tree: Ref, at: Index):
    index, impulse = index_of(tree.work("coordinate", at).drive_row), 0.0
    if index >= 0:
        impulse = tree.constraint(index).impulse[0]
    return impulse


@ti.func
def note_term_grads(tree: Ref, index: Index, grads: Ref):
    """Keeps the gradient of a joint constraint's `TERMS` for the adjoint of `act`."""
    own, found = tree.constraint(index), ti.Vector.zero(float, 5)
    bound = _term(grads, "bound")
    if own.kind == int(ConstraintKind.DRIVE):
        found[0], found[1], found[2] = bound, _term(grads, "slope"), _term(grads, "offset")
    elif own.kind == int(ConstraintKind.FRICTION):
        found[3] = bound
    else:
        found[4] = _term(grads, "clearance")
    tree.work("coordinate", index_of(own.source)).add(term_grads=found)


def _term(terms: Any, name: str) -> Any:
    return element(terms, TERMS.offsets[name])
