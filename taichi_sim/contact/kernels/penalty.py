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
OVERSTRETCH = 1.5
"""A friction spring that slides has this many times the stretch of Coulomb's limit."""
STILL = 1e-3
"""The sliding in one step, over that stretch, below which its length is rounded off."""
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

    def stretch(time: Scalar) -> Vector:
        whole = slip + time * v
        return whole - (whole @ normal) * normal

    grip, limit = friction * pressure, friction * quotient
    push = pressure * normal - slope * within(stretch(dt + lookahead), limit)
    slid = (v - (v @ normal) * normal) * dt
    return push, grip * _yielded(stretch(dt), slid, limit + 1e-15), grip


def _yielded(stretch: Vector, slid: Vector, limit: Scalar) -> Vector:
    """Returns what is left of a spring's stretch after a step in which it has `slid` [m].

    It loses stretch only beyond its `limit`, and only while it slides (Dupont et al. 2002). The
    contacts of a particle share one spring, which the lightest would else drain in every step.
    """
    yielding = smoothstep((_length(stretch) / limit - 1) * (1 / (OVERSTRETCH - 1)))
    way = (slid @ slid) / sqrt(slid @ slid + (STILL * limit) ** 2)
    return stretch * (1 / (1 + yielding * way / (OVERSTRETCH * limit)))


@law
def remembered_slip(weighted: Vector, grip: Scalar) -> Vector:
    """Returns a particle's one friction spring [m]: the grip-weighted mean over its contacts."""
    return weighted / (grip + NEGLIGIBLE)
