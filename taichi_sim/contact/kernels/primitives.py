"""Contact of vertices, edges and faces with each other and with obstacles.

A pair is four vertices. Its geometry gives weights w for which w Y, over their positions Y, is the
vector from the second side's closest point to the first's.
"""

from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.contact.kernels.friction import rub
from taichi_sim.contact.kernels.penalty import NEGLIGIBLE, ramp, smoothstep
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    maximum,
    minimum,
    select,
    sqrt,
)

TINY = 1e-18
"""A squared length [m²] that gives coincident points a zero normal, and so no force."""
PARALLEL = 0.05
"""A regulariser, times the squared reach, that pulls the closest points of two edges towards their
midpoints. It makes those points unique and continuous where the edges are parallel."""
CREEP = 3e-4
"""The sliding speed [m/s] over which friction builds up in implicit steps."""
DAMPING_ONSET = 1 / 3
"""The overlap over which damping along the normal sets in, as a fraction of `smoothing`. It is
shorter than the spring's, as a contact that is stiff for its impacts never gets deeper."""


def _clamped(t: Scalar) -> Scalar:
    return minimum(maximum(t, 0.0), 1.0)


@law
def vertex_face(Y: Matrix) -> Vector:
    """Returns the closest-point weights for a vertex and the three corners of a face."""
    point, corners = Y[0], Y[1:]
    nearest, least = None, None
    for a in range(3):
        b = (a + 1) % 3
        side, arm = corners[b] - corners[a], point - corners[a]
        t = _clamped((arm @ side) / (side @ side + TINY))
        weights, gap = np.zeros(3, dtype=object), arm - t * side
        weights[a], weights[b] = 1 - t, t
        if nearest is not None:
            closer = gap @ gap < least
            weights = np.array(
                [select(closer, *each) for each in zip(weights, nearest, strict=True)]
            )
        nearest = weights
        least = gap @ gap if least is None else minimum(gap @ gap, least)
    u = corners[1] - corners[0]
    v = corners[2] - corners[0]
    arm = point - corners[0]
    uu, uv, vv = u @ u, u @ v, v @ v
    # A face that has collapsed to a line has only its sides.
    inverse = 1 / maximum(uu * vv - uv * uv, 1e-6 * uu * vv + TINY**1.5)
    s = (vv * (arm @ u) - uv * (arm @ v)) * inverse
    t = (uu * (arm @ v) - uv * (arm @ u)) * inverse
    inside = minimum(minimum(s, t), 1 - s - t) > 0
    assert nearest is not None
    parts = [select(inside, *each) for each in zip((1 - s - t, s, t), nearest, strict=True)]
    return np.array([1.0, *(-part for part in parts)])


@law
def edge_edge(Y: Matrix, reach: Scalar, *, fading: Scalar) -> tuple[Vector, Scalar]:
    """Returns the closest-point weights for the ends of two edges, and their share of the force.

    With `fading` 1 that share falls to 0 at the ends, where a vertex and a face take over. Else all
    the edges that meet at a vertex would count its contact again.
    """
    u = Y[1] - Y[0]
    v = Y[3] - Y[2]
    arm = Y[0] - Y[2]
    pull = PARALLEL * reach * reach
    uu, uv, vv = u @ u + pull, u @ v, v @ v + pull
    along_u, along_v = 0.5 * pull - arm @ u, 0.5 * pull + arm @ v
    s = _clamped((along_u * vv + along_v * uv) / maximum(uu * vv - uv * uv, pull * maximum(uu, vv)))
    t = _clamped((along_v + s * uv) / vv)
    s = _clamped((along_u + t * uv) / uu)
    share = 1.0
    for part, squared in ((s, uu), (t, vv)):
        inward = _clamped(part * (1 - part) * maximum(2 * sqrt(squared) / reach, 4.0))
        share = share * inward * inward * (3 - 2 * inward)
    return np.array([1 - s, s, t - 1, -t]), 1 + fading * (share - 1)


def _pressure(depth: Scalar, parting: Scalar, landing: Scalar, settings: Any) -> Scalar:
    """Returns the acceleration [m/s²] along the normal, which never pulls.

    Looking ahead damps the spring in proportion to its slope. A damper brings that up to `landing`
    times `contact.damping`.
    """
    overlap, share = ramp(depth, settings.smoothing), depth / settings.smoothing
    hertz = sqrt(overlap / settings.smoothing + 1e-6)
    stiffness = settings.stiffness * (1 + settings.hertz * (hertz - 1))
    lacking = landing * smoothstep(share * (1 / DAMPING_ONSET)) - smoothstep(share)
    elastic, viscous = stiffness * overlap, stiffness * settings.lookahead * lacking * parting
    # This ramp is the sum of the two until the damper takes half the spring's force away.
    return ramp(1.5 * elastic - viscous, elastic + NEGLIGIBLE)


def _response(
    normal: Vector,
    depth: Scalar,
    v: Vector,
    slip: Vector,
    friction: Scalar,
    landing: Scalar,
    settings: Any,
) -> tuple[Vector, Vector, Scalar]:
    """Returns the relative acceleration [m/s²] of two points that overlap by `depth`, the change of
    their `slip` times their grip, and that grip [m/s²].

    `v` is their relative velocity. Friction softens with the load, so that `crowd` contacts on one
    vertex do not overshoot within a step.
    """
    parting = v @ normal
    pressure = _pressure(depth, parting, landing, settings)
    grip, slip = friction * pressure, slip - (slip @ normal) * normal
    traction, later = rub(slip, v - parting * normal, settings.crowd * settings.dt * grip, settings)
    return pressure * normal - grip * traction, grip * (later - slip), grip


@law
def repel(
    Y: Matrix,
    V: Matrix,
    slips: Matrix,
    w: Vector,
    share: Scalar,
    inverse_masses: Vector,
    reach: Scalar,
    friction: Scalar,
    *,
    settings: Any,
) -> tuple[Matrix, Matrix]:
    """Returns the forces [N] on the four vertices of a pair, and their sums for `next_slip`.

    The pair's slip is w `slips`. Its change is shared among the vertices as an impulse would be,
    which keeps the springs of all pairs symmetric, and leaves a feature's slip at zero.
    """
    gap = w[1:] @ (Y[1:] - Y[0])
    distance = sqrt(gap @ gap + TINY)
    # Near a vertex, all its faces and edges meet the same feature, and their dampers would add up.
    between = 1 - sum(select(a > 0, b * b, 0.0) for a, b in zip(inverse_masses, w, strict=True))
    landing = 1 + (settings.landing - 1) * between
    push, change, grip = _response(
        gap * (1 / distance), reach - distance, w @ V, w @ slips, friction, landing, settings
    )
    mass = share / ((w * w) @ inverse_masses)
    changes = np.outer(w * inverse_masses, change * mass)
    return np.outer(w, push * mass), np.column_stack([changes, [grip * share] * 4])


@law
def rest_on(
    distance: Scalar,
    normal: Vector,
    v: Vector,
    slip: Vector,
    inverse_mass: Scalar,
    radius: Scalar,
    friction: Scalar,
    *,
    settings: Any,
) -> tuple[Vector, Vector]:
    """Returns the force [N] of an obstacle on a vertex, and the vertex's sums for `next_slip`."""
    push, change, grip = _response(
        normal, radius - distance, v, slip, friction, settings.landing, settings
    )
    return push * (1 / inverse_mass), np.append(change, grip)
