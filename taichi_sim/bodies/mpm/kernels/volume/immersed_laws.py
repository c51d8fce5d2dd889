"""The local formulas by which a liquid meets elastic bodies. See `immersed`.

A cell's `immersed` numbers are the bodies' velocity [m/s] times the share of it that they take,
that share itself, and the share of those bodies that would float.
"""

from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.bodies.mpm.kernels.volume import laws
from taichi_sim.bodies.mpm.kernels.volume.laws import as_solid, dimensions_of, slopes_of, tents
from taichi_sim.bodies.mpm.liquids import FLOATS, SINKS
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, det, minimum

SHARE, FLOATING, IMMERSED_NUMBERS = 3, 4, 5
LOOKING_AHEAD = 2.0
"""The steps by which a body's velocity is extrapolated. The liquid moves first, so old velocities
would make a light body unstable. One step makes up for that, and the other damps the error."""


def _volume(F: Matrix, rest_volume: Scalar, own: Any) -> Scalar:
    return rest_volume * det(F) * own.inverse_cell ** len(F)


@law
def given(
    offset: Vector, F: Matrix, v: Vector, before: Vector, rest_volume: Scalar, *, own: Any
) -> tuple[Scalar, Matrix]:
    """Returns a particle's volume, and what it adds to each of its cells.

    `before` is its velocity in the last step and then 1, or zero if there was none.
    """
    v = v + (v - before[:-1]) * (LOOKING_AHEAD * before[-1])
    volume, zeros = _volume(F, rest_volume, own), np.zeros(len(v))
    moving = np.concatenate([v, zeros[: SHARE - len(v)], [1.0, own.floats]])
    return volume, np.outer(tents(offset), moving * volume)


@law
def taken(offset: Vector, F: Matrix, rest_volume: Scalar, pushes: Matrix, *, own: Any) -> Vector:
    """Returns the liquid's force on a particle [N], from the `push` of each of its cells."""
    return tents(offset) @ pushes * _volume(F, rest_volume, own)


def _as_solids(immersed: Vector, size: int, **others: Any) -> Vector:
    floating, sinking = immersed[FLOATING], immersed[SHARE] - immersed[FLOATING]
    return as_solid(sinking, float(SINKS), size, **others) + as_solid(
        minimum(floating, 1.0), float(FLOATS), size, share=floating
    )


@law
def of_cell(liquid: Vector, sums: Vector, immersed: Vector) -> tuple[Scalar, Scalar, Scalar]:
    """Returns `laws.of_cell`, with any elastic bodies added to the obstacles' `sums`."""
    bodies = _as_solids(immersed, dimensions_of(sums)) if immersed.size else 0.0
    return laws.of_cell(liquid, sums + bodies)


def of_node(volumes: Vector, weight: Scalar, sums: Vector, *cells: Any, cell: Scalar) -> tuple:
    """Returns a node's `excess`, the results of `laws.of_node`, and the push on elastic bodies.

    Where there is a liquid, `cells` are the fills, pressures and `immersed` numbers around it.
    """
    if not cells:
        return laws.excess(volumes, sums), 0.0, *[np.zeros(0)] * 3
    *liquid, immersed = cells
    if immersed.size:
        volumes, sums = _at_node(immersed, volumes, sums)
    force, boundary, pressing = laws.of_node(volumes, weight, sums, *liquid, cell=cell)
    push = _node_push(immersed, pressing) if immersed.size else np.zeros(0)
    return laws.excess(volumes, sums), force, boundary, pressing, push


def _area_per_share(immersed: Matrix) -> Vector:
    """Returns the bodies' area over their share at a node, from the cells around it."""
    shares = immersed[:, SHARE]
    return slopes_of(len(shares).bit_length() - 1) @ shares * (len(shares) / (shares.sum() + 1e-9))


def _at_node(immersed: Matrix, totals: Vector, sums: Vector) -> tuple[Vector, Vector]:
    """Returns a node's totals with the bodies split off, and its sums with the bodies added."""
    size = len(immersed).bit_length() - 1
    mean = immersed.sum(axis=0) / len(immersed)
    own = _as_solids(
        mean,
        size,
        area=slopes_of(size) @ immersed[:, SHARE],
        sweep=_area_per_share(immersed) @ mean[:size],
        velocity=mean[:size],
    )
    return np.array([totals[0] - mean[SHARE], *totals[1:], mean[SHARE]]), sums + own


def _node_push(immersed: Matrix, pressing: Vector) -> Vector:
    """Returns the force [N] on the bodies at a node, as if they filled all of it.

    It is the transpose of their part in the liquid's dilation, so the two exchange no stray energy.
    """
    return pressing[0] * _area_per_share(immersed) + pressing[2:]
