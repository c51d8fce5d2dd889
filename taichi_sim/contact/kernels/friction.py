"""The laws of friction that sticks, for cloth, rope and rigid bodies.

A contact remembers its `slip`: how far it has given way elastically, in units of its presliding
length. Its traction is the force of friction over Coulomb's limit, and points along the sliding.
"""

from typing import Any

from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.penalty import within
from taichi_sim.formulas.symbolic import Scalar, Vector, exp, sqrt

LEAST_ONSET = 3e-4
"""The sliding speed [m/s] at which damping alone gives full friction under a light load."""
PRESLIDING = 0.01
"""The presliding length under a light load, as a fraction of `contact.smoothing`."""
LOADING_STEPS = 3
"""At the speed of the onset, a contact takes this many steps to cover its presliding length. Fewer
would leave its spring too little damping."""
YIELDED = 1.5
"""The most slip that a contact keeps. Slip is lost only where the traction has reached its limit,
so neither a steady load below that limit nor a vibration makes a contact creep."""
STRIBECK_ONSETS = 8
"""The excess of static friction has halved at this many times the onset."""
STILL = 1e-6
"""The speed [m/s] below which LuGre's |v| is rounded off, to give it a slope at rest."""
FAINT = 1e-4
"""The acceleration [m/s²] below which a contact is too light to keep its slip."""


def law_settings(contact: Any, is_lugre: bool) -> dict[str, Any]:
    """Returns what `rub` needs of a row of `contact_values`, besides `dt` and `static`."""
    names = "static", "stribeck_velocity", "stiffness", "damping", "viscous"
    lugre = {"lugre": {name: getattr(contact, f"lugre_{name}") for name in names}}
    return {"smoothing": contact.smoothing} | (lugre if is_lugre else {})


def rub(slip: Vector, sliding: Vector, onset: Scalar, settings: Any) -> tuple[Vector, Vector]:
    """Returns the traction and the next slip, by the scene's law. Both vectors are tangential.

    `onset` [m/s] is the least sliding speed over which damping may build up to Coulomb's limit, if
    it is not to overshoot within a step.
    """
    if hasattr(settings, "lugre"):
        return _lugre(slip, sliding, onset * settings.lugre.static, settings.dt, settings.lugre)
    return elastoplastic(slip, sliding, onset, settings)


def elastoplastic(
    slip: Vector, sliding: Vector, onset: Scalar, settings: Any
) -> tuple[Vector, Vector]:
    """Returns what `rub` does, for a spring and a damper that give way at Coulomb's limit."""
    onset = LEAST_ONSET + onset * settings.static
    length = PRESLIDING * settings.smoothing + LOADING_STEPS * settings.dt * onset
    slow = (STRIBECK_ONSETS * onset) ** 2
    limit = 1 + (settings.static - 1) * slow / (slow + sliding @ sliding)
    traction = within(slip + sliding * (1 / onset), 1.0) * limit
    return traction, within(slip + sliding * (settings.dt / length), YIELDED)


def _lugre(
    slip: Vector, sliding: Vector, onset: Scalar, dt: Scalar, own: Any
) -> tuple[Vector, Vector]:
    """Returns what `rub` does, by LuGre's law (Canudas de Wit et al. 1995).

    The bristles take a backward Euler step, which is stable at any speed.
    """
    stiffness = _capped(own.stiffness, LOADING_STEPS * dt * onset)
    squared = sliding @ sliding
    limit = 1 + (own.static - 1) * exp(-squared / own.stribeck_velocity**2)
    speed = squared / sqrt(squared + STILL**2)
    rate = (sliding - slip * (speed / limit)) * (1 / (1 + dt * stiffness * speed / limit))
    bent = slip + rate * (dt * stiffness)
    return bent + rate * _capped(own.damping, onset) + sliding * _capped(own.viscous, onset), bent


def _capped(value: Scalar, inverse_limit: Scalar) -> Scalar:
    """Returns `value`, smoothly held under a limit. At 0.4 of the limit it is 0.6% too small."""
    return value / sqrt(sqrt(1 + (value * inverse_limit) ** 4))


def retained(load: Scalar) -> Scalar:
    """Returns 1 / `load` [s²/m], but 0 without a load, so that a lost contact forgets its slip."""
    return load / (load * load + FAINT**2)


@law
def next_slip(slip: Vector, sums: Vector) -> Vector:
    """Returns a point's slip after a step, changed by the mean of what its contacts ask for.

    `sums` are those changes, each times its contact's grip [m/s²], and then the sum of the grips.
    """
    return (slip * sums[-1] + sums[:-1]) * retained(sums[-1])
