"""The laws of friction that sticks, for cloth, rope and rigid bodies.

A contact remembers its `slip`: how far it has given way elastically, in units of its presliding
length. Its traction is the force of friction over Coulomb's limit, and points along the sliding.
"""

from typing import Any

from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.penalty import smoothstep, within
from taichi_sim.formulas.symbolic import Scalar, Vector, exp, select, sqrt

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
LIGHT = 0.3
"""The load [m/s²] below which slip builds up more slowly. Else a contact's first step would count
in full however lightly it touched, and that jump would put spikes in the gradient."""
FAINT, FORGETTING = 0.01, 0.02
"""The load [m/s²] below which a contact forgets its slip, and the fraction that it forgets in a
step without any load."""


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


def carried(slip: Vector, changes: Vector, load: Scalar) -> Vector:
    """Returns the slip after a step. `changes` is the sum of those that its contacts ask for, each
    times its part of `load` [m/s²]."""
    kept = 1 - FORGETTING * (1 - smoothstep(load * (1 / FAINT)))
    # Left to decay, it would end in subnormal numbers, which are slow.
    kept = select(slip @ slip + load > 1e-20, kept, 0.0)
    return slip * kept + changes * (1 / sqrt(load * load + LIGHT**2))


@law
def next_slip(slip: Vector, sums: Vector) -> Vector:
    """Returns a point's next slip. `sums` holds the `changes` and the `load` of `carried`."""
    return carried(slip, sums[:-1], sums[-1])
