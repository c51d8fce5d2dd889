"""A smooth penalty with Coulomb friction. Forces are per unit mass."""

from taichi_sim.backend.law import law
from taichi_sim.formulas.symbolic import (
    Scalar,
    Vector,
    maximum,
    minimum,
    select,
    sqrt,
)

STICKING = 0.8
"""Up to this fraction of Coulomb's limit, friction is an exact spring."""
OVERSTRETCH = 1 / STICKING
"""A friction spring may keep this many times the stretch of Coulomb's limit. So it loses none, and
nothing creeps, until its force is within 4% of that limit."""
NEGLIGIBLE = 1e-9
"""A length [m] or an acceleration [m/s²] that keeps a quotient finite."""


def ramp(depth: Scalar, width: Scalar) -> Scalar:
    """Returns max(depth, 0), smoothed over `width` to have two continuous derivatives.

    The cubic onset is what makes the gradient of a bounce converge with the time step.
    """
    t = minimum(maximum(depth / width, 0.0), 1.0)
    return select(depth > width, depth - 0.5 * width, width * t * t * t * (1 - 0.5 * t))


def smoothstep(t: Scalar) -> Scalar:
    """Returns 0 below 0 and 1 above 1, with a continuous slope in between."""
    t = minimum(maximum(t, 0.0), 1.0)
    return t * t * (3 - 2 * t)


def ramp_integral(depth: Scalar, width: Scalar) -> Scalar:
    t = minimum(maximum(depth / width, 0.0), 1.0)
    beyond = depth - 0.5 * width
    easing = width * width * t * t * t * t * (0.25 - 0.1 * t)
    return select(depth > width, 0.5 * beyond * beyond + 0.025 * width * width, easing)


def _length(v: Vector) -> Scalar:
    return sqrt(v @ v + NEGLIGIBLE**3)


def within(stretch: Vector, limit: Scalar) -> Vector:
    """Returns `stretch`, with its length smoothly clamped to `limit`."""
    demand = _length(stretch) / (limit + 1e-15)
    width = 2 * (1 - STICKING)
    capped = minimum(demand, STICKING + width)
    kept = (capped - ramp(capped - STICKING, width)) / maximum(demand, STICKING)
    return stretch * select(demand > STICKING, kept, 1.0)


@law
def touch(
    distance: Scalar,
    normal: Vector,
    v: Vector,
    slip: Vector,
    friction: Scalar,
    *,
    radius: Scalar,
    dt: Scalar,
    stiffness: Scalar,
    smoothing: Scalar,
    lookahead: Scalar,
) -> tuple[Vector, Vector, Scalar]:
    """Returns one contact's push [m/s²], its next `slip` [m] times its grip, and that grip [m/s²].

    Friction is a tangential spring, stretched by `slip`, that gives way as its force nears the
    grip: `friction` times the normal force (Cundall and Strack 1979). Its stiffness is the normal
    spring's slope at that depth (Mindlin 1949). Both springs act at the position `lookahead` [s]
    later, which damps them without ever pulling.
    """
    depth = radius - distance
    t = minimum(maximum(depth / smoothing, 0.0), 1.0)
    pressure = stiffness * ramp(depth, smoothing)
    slope = stiffness * t * t * (3 - 2 * t)
    # pressure / slope, in a form that is finite where both vanish
    quotient = smoothing * t * (1 - 0.5 * t) / (3 - 2 * t) + maximum(depth - smoothing, 0.0)

    def spring(time: Scalar, limit: Scalar) -> Vector:
        stretch = slip + time * v
        return within(stretch - (stretch @ normal) * normal, limit * friction * quotient)

    grip = friction * pressure
    push = pressure * normal - slope * spring(dt + lookahead, 1.0)
    return push, grip * spring(dt, OVERSTRETCH), grip


@law
def remembered_slip(weighted: Vector, grip: Scalar) -> Vector:
    """Returns a particle's one friction spring [m]: the grip-weighted mean over its contacts."""
    return weighted / (grip + NEGLIGIBLE)
