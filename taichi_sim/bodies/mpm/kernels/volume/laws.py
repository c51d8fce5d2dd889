"""The local formulas of the volume passes. Volumes are in cell volumes, and areas in cell faces."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.backend.records import Record
from taichi_sim.bodies.mpm.liquids import FIXED
from taichi_sim.bodies.mpm.steps import SOUND_DAMPING
from taichi_sim.contact.kernels.obstacles.laws import velocity_of
from taichi_sim.contact.kernels.penalty import ramp, smoothstep, within
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    absolute,
    det,
    exp,
    log,
    maximum,
    minimum,
    select,
    sqrt,
)

CROWDED, ONSET = 1.0, 0.03
"""The volume fraction above which particles drift apart, and the width of the drift's onset."""
DRIFT = 0.2
"""The drift speed over the speed of sound, where the `excess` rises by 1 over a cell."""
EVENING = 0.02
"""The fraction by which a particle's pressure relaxes to its cells' while sound crosses a cell."""
FULL = 0.75
"""The fraction of its free volume that liquid must fill for a cell to count as full."""
COLLAPSE, FEW_VOIDS = 1.5, 0.04
"""Voids bear no load, or a splash would leave the liquid a tenth too deep. Among them a particle's
pressure relaxes at this rate, as for `EVENING`, and at half of it where they have this share."""
LOOSE, SUBMERGED = (0.99, 0.04), (0.95, 0.04)
"""The true fill below which a node has voids, and the effective fill below which it is at a free
surface instead. Each has the width of its onset."""
WET, TIGHT = (0.45, 0.9), (0.6, 0.85)
"""The ranges of a node's fill over which the liquid's surface passes to the obstacles there: WET
for the part of the surface that faces them, and TIGHT for all of it."""
AT_REST = (0.55, 0.7)
"""The range of f / (f + weight) over which a node stops counting as at rest, where f is the
pressure's force on it. At rest that is 1/2."""
BODIES, MAX_BORNE = 2, 1.5
"""The index of the elastic bodies' share in a node's totals, and a factor that limits how
much of the liquid's surface they bear beyond their own area."""
TENSION = 0.1
"""The width [Pa] over which a liquid's pressure sets in. A liquid bears no tension."""
GATHERED = ("pressure", "dilation", "voids")
"""What a liquid's particle reads of its cells."""
_EMPTY = 1e-12


def solid_record(dimensions: int) -> Record:
    """Returns the layout of the sums over the obstacles at a node or cell. See `solid_at_node`."""
    vector = (dimensions,)
    scalars = ("log_open", "sealed", "floating", "share", "sweep", "log_fixed", "fixed_sweep")
    return Record(**dict.fromkeys(scalars, ()), area=vector, fixed_area=vector, velocity=vector)


def dimensions_of(sums: Vector) -> int:
    return 2 if len(sums) == solid_record(2).size else 3


def tents(offset: Vector) -> Vector:
    """Returns a particle's multilinear weights in the cells around its nearest node."""
    return reduce(np.outer, [np.array([0.5 - t, 0.5 + t]) for t in offset]).ravel()


def slopes_of(size: int) -> np.ndarray:
    """Returns the matrix that maps the values at the corners of a unit box to their gradient."""
    return (np.array(list(product((-1.0, 1.0), repeat=size))) / 2 ** (size - 1)).T


def _modulus_and_speed(numbers: Vector, volume: Scalar) -> tuple[Scalar, Scalar]:
    """Returns sound's modulus [Pa] and speed [m/s]."""
    mu, lam, mass, rest_volume, _ = numbers
    return (lam + 2 * mu) * volume / rest_volume, sqrt((lam + 2 * mu) * volume / mass)


def given(offset: Vector, F: Matrix, C: Matrix, numbers: Vector, own: Any) -> tuple:
    """Returns a particle's volume, that of its liquid, and what it adds to each of its cells."""
    J, size = det(F), len(offset)
    volume = numbers[3] * J * own.inverse_cell**size
    modulus, speed = _modulus_and_speed(numbers, own.volume)
    strain = log(maximum(J, _EMPTY)) / maximum(J, _EMPTY)
    pressure = -modulus * (strain + SOUND_DAMPING * np.trace(C) / (speed * own.inverse_cell))
    liquid = volume * own.is_liquid
    return volume, liquid, np.outer(tents(offset), [liquid, liquid * pressure])


def flow(
    offset: Vector, F: Matrix, numbers: Vector, excess: Vector, cells: Matrix, own: Any
) -> tuple[Vector, Scalar]:
    """Returns a particle's drift [m/s] and its rate of dilation [1/s].

    `excess` is gathered from the nodes, with its moments. `cells` holds the `GATHERED`.
    """
    modulus, speed = _modulus_and_speed(numbers, own.volume)
    drift = (excess[1:] - excess[0] * offset) * (-4 * DRIFT * speed * own.drifts)
    pressure, dilation, voids = tents(offset) @ cells
    strain = log(maximum(det(F), _EMPTY))
    collapse = COLLAPSE * voids / (voids + FEW_VOIDS)
    relaxing = EVENING * (pressure / modulus + strain) + collapse * strain
    return drift, dilation - speed * own.inverse_cell * relaxing


@law
def wetting(
    F: Matrix, lam: Scalar, mass: Scalar, viscosity: Scalar, *, own: Any
) -> tuple[Scalar, Scalar]:
    """Returns how hard a liquid's particle presses on an obstacle beside it [m/s²], and its
    viscous drag there per unit of speed [1/s]. Its `radius` is one particle spacing."""
    per_stress = own.volume / (mass * own.radius)
    strain = minimum(log(maximum(det(F), _EMPTY)), 0.0)
    return -lam * strain * per_stress, viscosity * per_stress * (2 / own.radius)


def as_solid(taken: Scalar, seeps: Scalar, size: int, **others: Any) -> Vector:
    """Returns a solid's `solid_record` terms. Shares add only where no liquid may seep between."""
    sums = {
        "log_open": minimum(seeps, 1.0) * log(1 - 0.999 * taken),
        "sealed": taken * (1 - minimum(seeps, 1.0)),
    }
    sums |= {"floating": taken * maximum(seeps - 1, 0.0), "share": taken, **others}
    return solid_record(size).pack(1, object, **sums)[0]


@law
def solid_at_cell(distance: Scalar, *, own: Any) -> Vector:
    """Returns one obstacle's terms of the sums, like `solid_at_node` but with a cell's weights."""
    t = distance * own.inverse_cell
    tail = 0.5 * maximum(1 - absolute(t), 0.0) ** 2
    return as_solid(select(t > 0, tail, 1 - tail), own.seeps, len(own.axis))


@law
def solid_at_node(
    distance: Scalar, normal: Vector, obstacle: Vector, pressing: Vector, *, own: Any
) -> tuple[Vector, Vector]:
    """Returns one obstacle's terms of the sums, taking it as flat, and the force on it [N].

    The terms are the share of the node's weights that lies inside it, its area there (pointing
    into it), the volume that this area sweeps [m/s], and its velocity times its share.
    """
    t, size = distance * own.inverse_cell, len(own.axis)
    far, outer = absolute(t), maximum(1.5 - absolute(t), 0.0)
    tail = select(far > 0.5, outer**3 * (1 / 6), 0.5 - 0.75 * far + far**3 * (1 / 3))
    share = select(t < 0, 1 - tail, tail)
    area = normal[:size] * -select(far > 0.5, 0.5 * outer * outer, 0.75 - t * t)
    velocity = velocity_of(own.x, obstacle)[:size]
    # Where fixed obstacles meet, each hides some of the others' area. `log_fixed` tracks that.
    is_fixed, is_open = 1 - absolute(own.seeps - FIXED), 1 - 0.999 * share
    free_area, fixed_area = area * (1 - is_fixed), area * (is_fixed / is_open)
    sums = as_solid(
        share,
        own.seeps,
        size,
        area=free_area,
        sweep=free_area @ velocity,
        fixed_area=fixed_area,
        fixed_sweep=fixed_area @ velocity,
        log_fixed=is_fixed * log(is_open),
        velocity=share * velocity,
    )
    force = pressing[0] * free_area + pressing[1] * fixed_area + share * pressing[2:]
    return sums, np.append(force, 0.0)[: len(normal)]


def _solid_share(solid: Any) -> Scalar:
    return 1 - exp(solid.log_open) + solid.sealed


def _seeping(solid: Any) -> Scalar:
    """Returns 1 between a body that would float and its support, where liquid may enter the gap."""
    return minimum(30 * solid.floating * maximum(solid.share - solid.floating, 0.0), 1.0)


def of_cell(liquid: Vector, sums: Vector) -> tuple[Scalar, Scalar, Scalar]:
    """Returns a cell's effective fill, its pressure [Pa], and its effective over its true fill."""
    solid = solid_record(dimensions_of(sums)).unpack(sums)
    room = 1 - _solid_share(solid) * (1 - _seeping(solid))
    t = liquid[0] / (FULL * maximum(room, 0.1))
    ratio = (1 - ramp(t - 0.8, 0.4) / maximum(t, 0.8)) * (1 / FULL)
    return ratio * liquid[0], ramp(liquid[1] / (liquid[0] + _EMPTY), TENSION), ratio


def excess(totals: Vector, sums: Vector) -> Scalar:
    """Returns by how much a node's volume fraction exceeds `CROWDED`, with a smooth onset."""
    solid = solid_record(dimensions_of(sums)).unpack(sums)
    return ramp(totals[0] + minimum(_solid_share(solid), 1.0) - CROWDED, ONSET)


def _well_balanced(inner: Vector, packing: Scalar, weight: Scalar) -> Vector:
    """Returns the pressure's force on a node within the liquid. Forces are per cell face [Pa].

    `packing` is the node's true fill over its effective fill. Still water would circulate unless
    the force followed that, as the weight does. Such forces do not cancel between nodes, so those
    of an impact, which far exceed the weight, are left as they are and conserve momentum.
    """
    force, (low, high) = packing * sqrt(inner @ inner + _EMPTY), AT_REST
    is_impact = smoothstep((force / (force + weight + _EMPTY) - low) / (high - low))
    return inner * (packing + is_impact * (1 - packing))


def of_node(
    totals: Vector, weight: Scalar, sums: Vector, fills: Vector, pressures: Vector, *, cell: Scalar
) -> tuple[Vector, Vector, Vector]:
    """Returns the force [N] on a node of this `weight` [N] from the cells around it; its
    `boundary`, whose product with (velocity, 1) is a rate of dilation [1/s], followed by its share
    of voids; and the `pressing` on the obstacles."""
    size = len(fills).bit_length() - 1
    solid, slopes = solid_record(size).unpack(sums), slopes_of(size)
    exposed = exp(solid.log_fixed)
    solid.area = solid.area + exposed * solid.fixed_area
    solid.sweep = solid.sweep + exposed * solid.fixed_sweep
    fill = fills.sum() / len(fills) + _EMPTY
    pressure = fills @ pressures / (len(fills) * fill)
    surface, area = -slopes @ fills, cell ** (size - 1)
    inner = -slopes @ (fills * (pressures - pressure))
    inner = _well_balanced(inner, totals[1] / fill, weight / area)
    # Where obstacles take all the room that the liquid leaves, its surface lies on them.
    share = minimum(_solid_share(solid), 1.0)
    filled, beside = (totals[0] + 0.05) / (1.05 - share), smoothstep(50 * share)
    wet, tight = (beside * smoothstep((filled - low) / (high - low)) for low, high in (WET, TIGHT))
    across = solid.area * (solid.area @ surface / (solid.area @ solid.area + 1e-4))
    # A free body takes no tangential force, which would spin it up.
    fixed = 1 - (solid.sealed + solid.floating) * (1 - _seeping(solid)) / (solid.share + _EMPTY)
    borne = wet * (across + tight * fixed * (surface - across))
    flat = wet * minimum(50 * fill, 1.0)
    rest = (borne - flat * solid.area) * (1 / (solid.share + _EMPTY))
    if len(totals) > BODIES:
        # A sliver of an elastic body is light, and must not bear a whole surface of the liquid.
        rest = within(rest, MAX_BORNE * (solid.share + _EMPTY) / (totals[BODIES] + _EMPTY))
        borne = flat * solid.area + rest * solid.share
    boundary = np.append(-borne, flat * solid.sweep + rest @ solid.velocity)
    force = (inner + pressure * (surface - borne)) * area
    # Voids are measured as `excess` is. Otherwise the two would pump against each other.
    is_inside = smoothstep((fill + share - SUBMERGED[0]) / SUBMERGED[1])
    voids = is_inside * ramp(LOOSE[0] - totals[0] - share, LOOSE[1])
    return (
        force,
        np.append(boundary * (1 / (fill * cell)), voids),
        np.append([flat, flat * exposed], rest) * (pressure * area),
    )


@law
def dilation(V: Matrix, boundaries: Matrix, ratio: Scalar, *, inverse_cell: Scalar) -> tuple:
    """Returns a cell's rate of dilation [1/s], which is the transpose of its pressure's force, and
    its share of voids."""
    at_boundary = np.sum(boundaries[:, :-2] * V) + boundaries[:, -2].sum()
    rate = np.sum(slopes_of(V.shape[1]).T * V) * inverse_cell + at_boundary / len(V)
    return ratio * rate, boundaries[:, -1].sum() / len(V)
