"""The forces [N] of bonds, and of a particle's contact with another, a segment or a face.

X and V are the positions and the velocities of the points or anchors that take part, as rows.
"""

from typing import Any

import numpy as np

from taichi_sim.engine.contact.laws import ramp, touch
from taichi_sim.engine.contact.pairs import TINY, vertex_face
from taichi_sim.engine.law import law
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    cross,
    maximum,
    minimum,
    select,
    sqrt,
)

MOBILITY, RADIUS, FRICTION, ROOT, NORMAL, NUMBERS = 0, 1, 2, 3, 4, 7
"""The `numbers` of a point."""
ROUNDNESS = 0.02
"""Where neither side is flatter than this, two particles meet as balls do."""
TAUTENING = 1e-4
"""The strain over which a slack tendon takes up its load."""


@law
def pressed(X: Matrix, pressure: Scalar) -> Vector:
    """On each corner of a face."""
    if len(X) == 2:
        return np.array([X[1, 1] - X[0, 1], X[0, 0] - X[1, 0]]) * (0.5 * pressure)
    return cross(X[1] - X[0], X[2] - X[0]) * (pressure * (1 / 6))


@law
def span(start: Vector, end: Vector, tension: Scalar) -> tuple[Scalar, Vector]:
    """Of a stretch of tendon: its length [m], and the force on its start."""
    length = sqrt((end - start) @ (end - start) + TINY)
    return length, (end - start) * (tension / length)


@law
def tension(length: Scalar, signal: Scalar, stiffness: Scalar, rest: Scalar) -> Scalar:
    """Without a stiffness the signal is the tension, and else the length that is drawn in."""
    stretched = stiffness * ramp(length - rest + signal, TAUTENING * rest)
    return select(stiffness > 0, stretched, select(signal < 0, 0.0, signal))


@law
def tie(X: Matrix, V: Matrix, stiffness: Scalar, offset: Vector, *, lead: Scalar) -> Vector:
    """On its first end."""
    return (X[1] - X[0] + offset + lead * (V[1] - V[0])) * stiffness


def _closest(Y: Matrix) -> Vector:
    """The weights of the target's point that is nearest to the particle, which is the first row."""
    if len(Y) == 4:
        return -vertex_face.formula(Y)[1:]
    if len(Y) == 2:
        return np.ones(1)
    side = Y[2] - Y[1]
    t = minimum(maximum((Y[0] - Y[1]) @ side / (side @ side + TINY), 0.0), 1.0)
    return np.array([1 - t, t])


def _carried(normal: Vector, F: Matrix) -> Vector:
    """A normal at rest, as F turns it. It keeps its length."""
    if len(F) == 2:
        turned = np.array(
            [
                F[1, 1] * normal[0] - F[1, 0] * normal[1],
                F[0, 0] * normal[1] - F[0, 1] * normal[0],
                0.0,
            ]
        )
    else:
        turned = np.array([cross(F[i - 2], F[i - 1]) @ normal for i in range(3)])
    turned = turned[: len(normal)]
    return turned * sqrt((normal @ normal + TINY) / (turned @ turned + TINY))


def _geometry(
    Y: Matrix, Fs: Any, numbers: Matrix, fixed: Any
) -> tuple[Vector, Vector, Scalar, Scalar]:
    """The target's weights, the normal, the distance to its surface [m], and the pair's share.

    Between particles the normal is that of their bodies' surfaces, so that those slide smoothly.
    """
    w = _closest(Y)
    gap = Y[0] - w @ Y[1:]
    length = sqrt(gap @ gap + TINY)
    normal, share = gap * (1 / length), 1.0
    if len(Y) == 2:
        own, other = (
            _carried(*each)
            for each in zip(
                numbers[:, NORMAL : NORMAL + len(gap)], Fs.reshape(2, -1, Fs.shape[1]), strict=True
            )
        )
        normal = other - own + ROUNDNESS * normal
        normal = normal * (1 / sqrt(normal @ normal + TINY))
        near = maximum(1 - gap @ gap / (fixed.range * fixed.range), 0.0)
        share = near * near * near
    return w, normal, gap @ normal - w @ numbers[1:, RADIUS], share


@law
def overlap(X: Matrix, V: Matrix, Fs: Any, numbers: Matrix, *, fixed: Any) -> Scalar:
    """Above 0 where `meet` gives a force, and 1 where a particle is halfway through cloth."""
    _, _, distance, share = _geometry(X + fixed.lead * V, Fs, numbers, fixed)
    return (numbers[0, RADIUS] - distance) * share / (numbers[0, RADIUS] + numbers[1, RADIUS])


@law
def meet(
    X: Matrix, V: Matrix, Fs: Any, numbers: Matrix, rub: Vector, *, fixed: Any
) -> tuple[Matrix, Vector, Scalar]:
    """The forces on all rows, and the particle's sums for its friction spring, as of `touch`."""
    w, normal, distance, share = _geometry(X + fixed.lead * V, Fs, numbers, fixed)
    own, other = numbers[0], numbers[1]
    one_sided = select(fixed.gives[0] > 0, own[FRICTION], other[FRICTION])
    push, weighted, grip = touch.formula(
        *(distance, normal, V[0] - w @ V[1:], rub),
        select(fixed.gives[0] * fixed.gives[1] > 0, own[ROOT] * other[ROOT], one_sided),
        radius=own[RADIUS],
        **{name: getattr(fixed, name) for name in ("dt", "stiffness", "smoothing", "lead")},
    )
    force = push * (share / (own[MOBILITY] + w @ numbers[1:, MOBILITY]))
    return np.array([force, *(force * -each for each in w)]), weighted * share, grip * share
