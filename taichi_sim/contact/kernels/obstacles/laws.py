"""An obstacle's surface and motion, and the load on it. An `obstacle` is a row of its numbers."""

from functools import reduce
from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.contact.kernels.penalty import NEGLIGIBLE
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    absolute,
    cross,
    gradient,
    maximum,
    minimum,
    select,
    spatial,
    sqrt,
)
from taichi_sim.geometry.solids import FAR, Kind


@law
def exact_distance(x: Vector, row: Vector) -> Scalar:
    """Returns the signed distance of `geometry.solids.Primitive.distance`, from its `numbers`."""
    obstacle = obstacle_record(len(x)).unpack(row)
    local = obstacle.axes @ (x - obstacle.center)
    beyond = [absolute(along) - half for along, half in zip(local, obstacle.half, strict=True)]
    beyond[0] = select(_is(obstacle, Kind.HALF_SPACE), local[0], beyond[0])
    if len(x) == 3:
        is_round = _is(obstacle, Kind.CYLINDER)
        squared = maximum(local[1:] @ local[1:], NEGLIGIBLE**2)
        beyond[1] = select(is_round, sqrt(squared) - obstacle.half[1], beyond[1])
        beyond[2] = select(is_round, -FAR, beyond[2])
    furthest = reduce(maximum, beyond)
    outside = furthest > NEGLIGIBLE
    squared = sum(maximum(side, 0.0) * maximum(side, 0.0) for side in beyond)
    return select(outside, sqrt(select(outside, squared, 1.0)), furthest) - obstacle.rounding


def _is(obstacle: Any, kind: Kind) -> Scalar:
    return absolute(obstacle.kind - float(kind)) < 0.5


@law
def exact_surface(x: Vector, obstacle: Vector) -> tuple[Scalar, Vector]:
    """Returns the signed distance [m] and the normal."""
    distance = exact_distance.formula(x, obstacle)
    return distance, gradient(distance, x)


@law
def flat_surface(x: Vector, row: Vector) -> tuple[Scalar, Vector]:
    """Returns `exact_surface` for a half-space: the commonest obstacle, and a tenth of the work."""
    obstacle = obstacle_record(len(x)).unpack(row)
    return obstacle.axes[0] @ (x - obstacle.center) - obstacle.rounding, obstacle.axes[0]


def _in_grid(x: Vector, row: Vector, shape: Vector) -> tuple[Vector, Vector]:
    """Returns the grid coordinates of `x` clamped to the field's box, and the offset to `x` [m]."""
    obstacle = obstacle_record(len(x)).unpack(row)
    local = obstacle.axes @ (x - obstacle.center)
    half = obstacle.half
    within = np.array([minimum(maximum(a, -b), b) for a, b in zip(local, half, strict=True)])
    return (within + half) * (shape - 3) / (2 * half) + 1, local - within


@law
def sample_place(x: Vector, obstacle: Vector, *, shape: Vector) -> Vector:
    return _in_grid(x, obstacle, shape)[0]


@law
def sampled_distance(
    x: Vector, obstacle: Vector, *, shape: Vector, nearest: Vector, samples: Vector
) -> Scalar:
    """Returns `Sampled.distance`: a quadratic B-spline, so that the normal is continuous."""
    place, beyond = _in_grid(x, obstacle, shape)
    value = samples.reshape([3] * len(x))
    for t in place - nearest:
        below, above = t - 0.5, t + 0.5
        value = (
            value[0] * (0.5 * below * below)
            + value[1] * (0.75 - t * t)
            + value[2] * (0.5 * above * above)
        )
    outside = beyond @ beyond > 0
    return select(outside, sqrt(select(outside, value * value + beyond @ beyond, 1.0)), value)


@law
def sampled_surface(x: Vector, obstacle: Vector, **field: Vector) -> tuple[Scalar, Vector]:
    distance = sampled_distance.formula(x, obstacle, **field)
    slope = gradient(distance, x)
    return distance, slope * (1 / sqrt(slope @ slope + 1e-6))


@law
def velocity_at(x: Vector, obstacle: Vector) -> Vector:
    """Returns the obstacle's velocity at the point `x` [m/s]."""
    own = obstacle_record(len(x), moving=True).unpack(obstacle)
    return own.velocity + cross(own.spin, spatial(x - own.pivot))[: len(x)]


def velocity_of(x: Vector, obstacle: Vector) -> Vector:
    """Returns `velocity_at`, or 0 if the row has no velocity, as when no obstacle moves."""
    is_still = len(obstacle) == obstacle_record(len(x)).size
    return np.zeros(len(x)) if is_still else velocity_at.formula(x, obstacle)


@law
def arm_to(x: Vector, obstacle: Vector) -> Vector:
    return x - obstacle_record(len(x)).unpack(obstacle).pivot


@law
def wrench_of(arm: Vector, force: Vector) -> tuple[Vector, Vector]:
    """Returns the wrench in 3D: the force [N] and the torque [N·m]."""
    return spatial(force), cross(spatial(arm), spatial(force))


@law
def holding_force(free: Vector, held: Vector, mass: Scalar, drag: Scalar, *, dt: Scalar) -> Vector:
    """Returns the force [N] on a pin that imposes the velocity `held` in place of `free`."""
    return (free - held) * (mass * (1 / dt + drag))


@law
def place(
    start: Vector,
    position: Vector,
    R: Matrix,
    velocity: Vector,
    spin: Vector,
    inverse_mass: Scalar,
    inverse_inertia: Matrix,
    pressing: Vector,
    *,
    is_free: Scalar,
) -> Vector:
    """Returns the posed obstacle. `position` is a body's centre or a collider's displacement."""
    size = len(position)
    own = obstacle_record(size).unpack(start)
    turn = R[:size, :size]
    pivot = position + (1 - is_free) * own.pivot
    fields = (
        *(own.kind, pivot + turn @ (own.center - own.pivot), own.axes @ turn.T, own.half),
        *(own.rounding, pivot, velocity, spin, inverse_mass, R @ inverse_inertia @ R.T, pressing),
    )
    return np.concatenate([np.ravel(each) for each in fields])


@law
def feel(obstacle: Vector, *, contact_sample: Any) -> tuple[Vector, Scalar]:
    """Returns the centre and the radius [m] of one of the obstacle's contact samples."""
    own = obstacle_record(len(contact_sample.at)).unpack(obstacle)
    ball = contact_sample.inset * minimum(own.half[0], own.half[1])
    return own.center + (contact_sample.at * (own.half - ball)) @ own.axes, own.rounding + ball


@law
def follow(local: Vector, obstacle: Vector) -> tuple[Vector, Vector]:
    """Returns the position [m] and velocity [m/s] of a point fixed in the obstacle's frame."""
    own = obstacle_record(len(local)).unpack(obstacle)
    x = own.center + local @ own.axes
    return x, velocity_at.formula(x, obstacle)


@law
def stay(local: Vector, obstacle: Vector) -> tuple[Vector, Vector]:
    """Returns what `follow` does, for a scene in which no obstacle moves."""
    own = obstacle_record(len(local)).unpack(obstacle)
    return own.center + local @ own.axes, 0 * local
