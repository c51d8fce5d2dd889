"""How a mass moves, how a rigid body turns, and how two rigid pieces collide."""

from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.friction import carried, elastoplastic, rub
from taichi_sim.contact.kernels.obstacles.laws import velocity_at
from taichi_sim.contact.kernels.obstacles.layout import PRESSING, obstacle_record
from taichi_sim.contact.kernels.penalty import NEGLIGIBLE, ramp
from taichi_sim.formulas.rotations import rotation_of, turned_quaternion
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    exp,
    maximum,
    minimum,
    select,
    spatial,
    sqrt,
)

ONSET, FRICTION_ONSET = 0.75, 1.0
"""Restitution and friction's damping ramp up over these many times the speed that the contacts give
a body in one step. A narrower ramp would overshoot within a step."""
HARD, WIDEST = 200.0, 4
"""Friction's ramp widens with a contact's acceleration by up to 1 + `WIDEST` times. It is halfway
there at `HARD` [m/s²]."""
POINTLIKE = 1e-3
"""A patch whose squared width is under this fraction of its squared arm twists as a point does."""

SLIP = Record(shift=(3,), twist=(3,), roll=(3,))
"""What friction remembers for a pair of pieces; see `contact/kernels/friction.py`. The slip at the
arm r is `shift` + `twist` × r, so `twist` is in [1/m]. `roll` is the slip of rolling friction."""
SLIP_SUMS = Record(load=(), arm=(3,), squared=(), shift=(3,), twist=(3,), roll=(3,))
"""Sums over a pair's samples, each times its load [m/s²]: of 1, r and r², of the change of its
slip, of r × that change, and of the change of `roll`."""


@law
def integrate_rotation(
    q: Vector, L: Vector, torque: Vector, inverse_inertia: Matrix, drag: Scalar, *, dt: Scalar
) -> tuple[Vector, Vector, Matrix, Vector]:
    """Returns the next q, L, R and spin by the midpoint rule. Without torque, L keeps its bits."""
    L = L + (torque - L * drag) * (dt / (1 + dt * drag))

    def spin(R: Matrix) -> Vector:
        return R @ (inverse_inertia @ (L @ R))

    halfway = turned_quaternion(q, spin(rotation_of(q)) * (0.5 * dt))
    q = turned_quaternion(q, spin(rotation_of(halfway)) * dt)
    R = rotation_of(q)
    return q, L, R, spin(R)


@law
def impact(
    x: Vector,
    radius: Scalar,
    distance: Scalar,
    normal: Vector,
    first: Vector,
    second: Vector,
    coefficients: Vector,
    slip: Vector,
    *,
    settings: Any,
) -> tuple[Vector, Vector, Vector]:
    """Returns the `LOAD` on each of two obstacles from a contact sample of the first in the second,
    and the sample's part of their `SLIP_SUMS`.

    The spring pushes harder on the way in than out; see `contact/restitution.py`. A sharp
    switch between the two would add time-stepping noise to a bounce's gradient.
    """
    friction, loss, rolling = coefficients
    smoothing, dt = settings.smoothing, settings.dt
    at = x - normal * (0.5 * (radius + distance))
    a, b = (obstacle_record(len(x), True, True).unpack(row) for row in (first, second))
    v = spatial(velocity_at.formula(at, first) - velocity_at.formula(at, second))
    n = spatial(normal)
    arms = [spatial(at - each.pivot) for each in (a, b)]
    depth = radius - distance
    last_a, last_b = (PRESSING.unpack(each.pressing) for each in (a, b))
    inverse_mass = a.inverse_mass + b.inverse_mass
    elastic = settings.stiffness * ramp(depth, smoothing) / inverse_mass
    # Slip is measured from the lighter body's centre, where a rolling body's contact keeps its arm.
    shares = np.array([a.inverse_mass, b.inverse_mass]) * (1 / inverse_mass)
    r = shares[0] * arms[0] + shares[1] * arms[1]
    lever = sqrt(shares @ [arm @ arm for arm in arms] + NEGLIGIBLE**2)
    mobilities = []
    for each, arm in zip((a, b), arms, strict=True):
        along, across = _mobilities(each, arm, n)
        turning = lever * np.trace(each.inverse_inertia)
        mobilities.append(np.array([along, friction * across + rolling * turning]))
    own = (mobilities[0] + mobilities[1]) * elastic
    factors = np.array([ONSET * dt, FRICTION_ONSET * dt])
    onsets = (last_a.crowd + last_b.crowd + 0.1 * own) * factors + NEGLIGIBLE
    braking = (_acceleration(a, last_a, arms[0]) - _acceleration(b, last_b, arms[1])) @ n
    stored = 2 * _stroke(depth, smoothing) * sqrt(braking * braking + (0.01 / dt * onsets[0]) ** 2)
    parting = v @ n
    phase = parting / sqrt(parting * parting + stored + (loss * onsets[0]) ** 2)
    pressure = elastic * 2 / (1 + exp(2 * loss * phase))

    def tangential(vector: Vector) -> Vector:
        return vector - n * (vector @ n)

    kept = SLIP.unpack(slip)
    slid, rolled = tangential(kept.shift + cross(kept.twist, r)), tangential(kept.roll)
    traction, next_slid = rub(slid, v - n * parting, onsets[1], settings)
    rolling_speed = tangential(a.spin - b.spin) * lever
    resistance, next_rolled = elastoplastic(rolled, rolling_speed, onsets[1], settings)
    force, couple = (n - traction * friction) * pressure, resistance * (-rolling * pressure)

    # In an impact, friction must take several steps to reverse. At rest it should be stiff.
    widening = 1 + WIDEST * own[0] ** 2 / (own[0] ** 2 + HARD**2)

    def load(side: int, arm: Vector, mobility: Vector) -> Vector:
        whole = np.append(force, cross(arm, force) + couple)
        spring = np.append(n, cross(arm, n)) * elastic
        crowd = mobility * np.array([elastic, pressure * widening])
        return np.concatenate([side * whole, side * spring, crowd])

    change = next_slid - slid
    sums = np.concatenate([[1.0], r, [r @ r], change, cross(r, change), next_rolled - rolled])
    loads = load(1, arms[0], mobilities[0]), load(-1, arms[1], mobilities[1])
    return *loads, sums * (pressure * inverse_mass)


@law
def fit_slip(slip: Vector, sums: Vector) -> Vector:
    """Returns a pair's next `SLIP`, changed by the rigid motion that best fits its samples."""
    total = SLIP_SUMS.unpack(sums)
    inverse = 1 / (total.load + NEGLIGIBLE)
    center = total.arm * inverse
    spread = total.squared * inverse * (1 + POINTLIKE) - center @ center + NEGLIGIBLE
    twist = (total.twist - cross(center, total.shift)) * (1 / spread)
    changes = np.concatenate([total.shift - cross(twist, center), twist, total.roll])
    return carried(slip, changes, total.load)


def _stroke(depth: Scalar, width: Scalar) -> Scalar:
    """Returns the integral of `ramp` divided by `ramp` [m]."""
    t = minimum(depth / width, 1.0)
    beyond = maximum(depth, width) - 0.5 * width
    easing = width * t * (0.25 - 0.1 * t) / (1 - 0.5 * t)
    return select(depth > width, 0.5 * beyond + 0.025 * width * width / beyond, easing)


def _acceleration(body: Any, load: Any, arm: Vector) -> Vector:
    return load.force * body.inverse_mass + cross(body.inverse_inertia @ load.torque, arm)


def _mobilities(body: Any, arm: Vector, n: Vector) -> Vector:
    """Returns a point's inverse effective mass [1/kg] along `n`, and a bound on it across `n`."""
    lever, inverse = cross(arm, n), body.inverse_inertia
    across = (arm @ arm) * np.trace(inverse) - arm @ inverse @ arm
    return np.array([lever @ inverse @ lever, across]) + body.inverse_mass
