"""Friction that sticks, as a potential of an implicit step.

A contact is a tangential spring that gives way at Coulomb's limit. Its stretch is counted in
presliding lengths, and changes only while the contact moves (Dupont et al. 2002), so nothing
creeps. Contacts come and go, so their points remember the stretch: each has a `slip`, and a contact
reads the weighted sum of those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.penalty import STICKING, ramp, ramp_integral, smoothstep
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    gradient,
    maximum,
    minimum,
    scale_gradient,
    select,
    sqrt,
    stop_gradient,
    vjp,
    with_derivative,
)
from taichi_sim.kernels.rules import ONE, VECTOR, rule
from taichi_sim.kernels.terms import Potential

PRESLIDING = 0.02
"""How far a contact gives before it slides, as a fraction of `contact.smoothing`."""
DAMPED = 0.01
"""The sliding speed [m/s] at which the spring's damper alone reaches Coulomb's limit."""
EASING = 2 * (1 - STICKING)
SLIDING = STICKING + EASING
"""The stretch from which the force is Coulomb's."""
FAINT = 1e-3
"""The load per mass [m/s²] below which a point hardly touches."""
LAGGED = {"dual": VECTOR, "stretch": VECTOR, "is_known": ONE}
"""What a contact keeps between Newton iterations."""
SUMS = Record(slip=VECTOR, loads=(2,), sliding=ONE)
"""What the contacts of a point add up: its next slip times their loads [N], and those loads at the
start of the step and at its end. `sliding` is how far they slid [m], times the sum of those two."""


def _length(v: Vector) -> Scalar:
    return sqrt(v @ v + 1e-12)


def _divisor(size: Scalar) -> Scalar:
    """Returns a smooth max(size, 1). A stretch over this is the force over Coulomb's limit."""
    capped = minimum(maximum(size, STICKING), SLIDING)
    return maximum(size, STICKING) / (capped - ramp(capped - STICKING, EASING))


def _stored(size: Scalar) -> Scalar:
    capped = minimum(size, SLIDING)
    return 0.5 * capped * capped - ramp_integral(capped - STICKING, EASING) + size - capped


def _dual(it: Any, step: Any, stretch: Vector, force: Vector) -> Vector:
    """Returns the force over its limit, as the last Newton step's linear model gave it."""
    size = _length(it.stretch)
    divisor = _divisor(size)
    change = (stretch - it.stretch) * (1 / maximum(step.taken, 1e-9))
    growth = gradient(divisor, size)[()] * (it.stretch @ change) / size
    aim = (it.stretch + change - it.dual * growth) * (1 / divisor)
    aim = aim * (1 / maximum(_length(aim), 1.0))
    return np.array(
        [
            stop_gradient(select(it.is_known > 0, select(step.taken > 0, new, kept), own))
            for new, kept, own in zip(aim, it.dual, force, strict=True)
        ]
    )


def friction(
    it: Any,
    step: Any,
    moved: Callable[[Matrix], Vector],
    normal: Vector,
    weights: Vector,
    load: Scalar,
    presliding: Scalar,
) -> Potential:
    """Returns the friction of a contact under `load` [N], whose sides have `moved` [m].

    Newton's method overshoots where the force reverses. So it searches with the Hessian of the
    primal-dual method (Chan, Golub and Mulet 1999), in which the force's direction lags behind.
    """

    def across(v: Vector) -> Vector:
        return v - normal * (v @ normal)

    X, before = scale_gradient(it.X, step.curvature), across(weights @ it.slips)
    slope = 1 / presliding + step.dynamic / (DAMPED * step.dt)
    slid = across(moved(it.X))
    stretch = before + slid * slope
    divisor = _divisor(size := _length(stretch))
    force, grip = stretch * (1 / divisor), it.friction * load
    dual = _dual(it, step, stretch, force)
    pulls = [
        grip * with_derivative(own, stop_gradient(step.searching * (own - lag) / divisor) * divisor)
        for own, lag in zip(force, dual, strict=True)
    ]
    (slopes,) = vjp(zip(across(moved(X)), pulls, strict=True), [X])
    change = slid * (1 / presliding)
    yielding = smoothstep((_length(before + change) - STICKING) * (1 / EASING))
    after = (before + change) * (1 / (1 + yielding * (_length(change) - 1e-6) * (1 / SLIDING)))
    # Each point takes its least-squares share of the change, and then the mean over its contacts.
    slips = it.slips + np.outer(weights * (1 / (weights @ weights)), after - before)
    shares = weights * weights * load
    return Potential(
        grip * _stored(size) / slope,
        slopes,
        {
            "sums": np.column_stack([slips * shares[:, None], shares]),
            "slid": sqrt(slid @ slid + 1e-30),
        },
        {"dual": dual, "stretch": stretch, "is_known": [1.0]},
    )


@rule(Record(slip=VECTOR), sums=(SUMS.size,), mass=ONE)
def remember(it: Any, step: Any) -> dict[str, Vector]:
    """A point that nothing touches forgets its slip. That sets in smoothly, or the loss would jump
    wherever a body starts exactly in touch."""
    sums = SUMS.unpack(it.sums)
    return {"slip": sums.slip * (1 / sqrt(sums.loads[0] ** 2 + (FAINT * it.mass) ** 2))}
