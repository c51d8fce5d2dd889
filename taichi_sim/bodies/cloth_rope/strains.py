"""The strains of the elements that have directors, and their energies, as symbolic formulas.

X has a row for each member, and `it` holds the fields of the element's `ElementTable`. Both solvers
differentiate these formulas.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, cross, maximum, select, sqrt

TINY = 1e-18
"""A squared length [m²] that gives coincident vertices a direction of zero."""
FOLDED = 1e-4
"""Keeps a joint's angles finite where its rod is folded right back."""
EQUAL = 1e-8
"""Keeps the derivatives of the principal stretches finite where they are equal."""
FLATTENED = 1e-4
"""The least squared stretch of a shell."""
MOST_RIPPLE = 0.1
"""The most that ripples add to a squared stretch. More would make crumpled cloth snap."""
SHEAR_WEIGHT = 3.0
"""The stiffness, in bending rigidities, that keeps a shell's directors normal to its edges. More
would lock oblong triangles, as in the stabilised MITC3 plate (Lyly, Stenberg and Vihinen 1993)."""


class Part(NamedTuple):
    """A part of an element's energy, which is convex in its strains."""

    strains: Vector
    energy: Callable[[Vector], Scalar]
    damping: Scalar = 0.0
    """The stress is that of the strains this much later [s], which spares rigid motion."""

    @property
    def is_damped(self) -> bool:
        return not isinstance(self.damping, float)


def unit(d: Vector) -> tuple[Vector, Scalar]:
    """Returns the direction and the length of `d`."""
    length = sqrt(d @ d + TINY)
    return d * (1 / length), length


def fold_angle(cosine: Any, sine: Any, scale: Any) -> Any:
    """Approximates atan2(sine, cosine), within 1% at ±π and far closer elsewhere.

    It is several times as fast. `scale` is at least the length of (cosine, sine).
    """
    t = sine / (scale + cosine + sqrt(2 * scale * (scale + cosine)))  # tan(θ / 4)
    return 4 * t * (15 + 4 * t * t) / (15 + 9 * t * t)


def arc_over_chord(squared_chord: Any) -> Any:
    """Returns θ² over |t₂ - t₁|² for unit tangents, by a series that is finite at a full fold."""
    return 1 + squared_chord * (1 / 12 + squared_chord * (1 / 90))


def _spring(it: Any, *strains: Scalar) -> list[Part]:
    return [Part(np.array(strains), lambda own: 0.5 * it.stiffness * (own @ own), it.damping)]


def director(X: Matrix, it: Any) -> list[Part]:
    return _spring(it, unit(X[0])[1] - it.rest)


def section(X: Matrix, it: Any) -> list[Part]:
    return _spring(it, unit(X[1] - X[0])[0] @ X[2])


def tether(X: Matrix, it: Any) -> list[Part]:
    return _spring(it, *(X[1] - X[0]))


# Discrete elastic rods (Bergou et al. 2008).


def frame(tangent: Vector, director: Vector) -> Matrix:
    """Returns a material frame's rows: its two directors, and its tangent."""
    first = unit(director - tangent * (tangent @ director))[0]
    return np.array([first, cross(tangent, first), tangent])


def angles(a: Matrix, b: Matrix) -> Vector:
    """Returns the turn [rad] from the frame a to b: the bend towards each director of the frame
    half-way between them, and the twist. A round rod's bending does not depend on its twist."""
    cosine = a[2] @ b[2]
    along, across = a[0] @ b[0] + a[1] @ b[1], a[1] @ b[0] - a[0] @ b[1]
    twist = fold_angle(along, across, sqrt(along * along + across * across + FOLDED))
    scale = sqrt(arc_over_chord(2 - 2 * cosine) / (1 + FOLDED + cosine + along))
    return np.array([*((a[:2] @ b[2] - b[:2] @ a[2]) * scale), twist])


def joint_angles(X: Matrix) -> Vector:
    """X is three vertices, and the directors of the two segments between them."""
    return angles(*(frame(unit(X[i + 1] - X[i])[0], X[3 + i]) for i in (0, 1)))


def clamp_angles(X: Matrix, direction: Vector) -> Vector:
    """X is a segment's ends, its director, and that of the pin."""
    return angles(frame(direction, X[3]), frame(unit(X[1] - X[0])[0], X[2]))


def _turned(it: Any, turn: Vector, grip: Scalar) -> list[Part]:
    return [Part(turn - it.rest, lambda own: 0.5 * grip * (it.stiffness @ own**2), it.damping)]


def joint(X: Matrix, it: Any) -> list[Part]:
    return _turned(it, joint_angles(X), 1.0)


def rod_clamp(X: Matrix, it: Any, direction: Vector, grip: Scalar) -> list[Part]:
    return _turned(it, clamp_angles(X, direction), grip)


# A shell's triangle has a director at each corner. Edge i runs from corner i to the next.


def shell_shape(X: Matrix, it: Any) -> Vector:
    """Returns all that a triangle's energy depends on: its edges [m], 9 numbers; the sines of the
    directors' tilts along them, at their starts and their ends, 6; and the cosines between the
    directors and the normal, 3. The last two are counted from their values at rest."""
    edges = X[[1, 2, 0]] - X[:3]
    directors = np.array([d * (sign / unit(d)[1]) for d, sign in zip(X[3:], it.signs, strict=True)])
    inverses = np.array([1 / unit(edge)[1] for edge in edges])
    tilts = [(own * edges).sum(axis=1) * inverses for own in (directors, directors[[1, 2, 0]])]
    normal = cross(edges[2], edges[0])
    # An area's square is far below a length's, so this takes its scale out.
    facing = directors @ unit(normal * (it.inverse_lengths[0] * it.inverse_lengths[2]))[0]
    return np.concatenate([edges, tilts - it.rest_tilts, facing - it.rest_facing], axis=None)


def edge_strains(shape: Vector, it: Any) -> Vector:
    """Returns each edge's squared stretch less 1. An edge is the cubic arc that is normal to the
    directors, and not its chord. So cloth bends in any direction without stretching: it does not
    lock, and a crease can lie across its edges.

    Directors that fit no smooth surface ripple the face between its edges too. Without that, taut
    cloth would buckle wherever an edge carries a compression.
    """
    edges, (start, end) = shape[:9].reshape(3, 3), shape[9:15].reshape(2, 3)
    bulge = (start * start + end * end) * (2 / 15) - start * end * (1 / 15)
    chords, shears = (edges * edges).sum(axis=1) * it.inverse_lengths**2, start + end
    ripple = it.ripple * (shears @ shears)
    return chords + bulge * (1 + 0.6 * bulge) + (ripple / (1 + ripple * (1 / MOST_RIPPLE)) - 1)


def stretches(edges: Vector, it: Any) -> tuple[Scalar, Scalar, Scalar]:
    """Returns the strains of warp and weft, or else the principal ones, and the shear's sine."""
    warp, weft, shear = it.to_tensor @ edges
    mean, half = (warp + weft) * 0.5, (warp - weft) * 0.5
    half = select(it.is_isotropic > 0, sqrt(half * half + shear * shear + EQUAL), half)
    first, second = (
        each / (1 + sqrt(maximum(1 + each, FLATTENED))) for each in (mean + half, mean - half)
    )
    return first, second, shear


def membrane(edges: Vector, it: Any) -> list[Part]:
    """Returns the parts that depend on the `edge_strains`. The threads of a woven fabric turn
    without stretching, until they jam at a shear of about 45 degrees."""

    def elastic(own: Vector) -> Scalar:
        warp, weft, shear = stretches(own, it)
        squared = shear * shear
        sheared = squared * (1 + squared * (1 / 3 + squared * squared))
        return 0.5 * (it.membrane @ [warp * warp, weft * weft, 2 * warp * weft, sheared])

    def limit(own: Vector) -> Scalar:
        beyond = (maximum(each - it.limit[0], 0.0) for each in stretches(own, it)[:2])
        return 0.5 * it.limit[1] * sum(each * each for each in beyond)

    return [Part(edges, elastic, it.damping[0]), Part(edges, limit)]


def bending(shape: Vector, it: Any) -> list[Part]:
    def plate(own: Vector) -> Scalar:
        start, end = own.reshape(2, 3)
        curvatures, shears = it.to_tensor @ ((end - start) * it.inverse_lengths), start + end
        return 0.5 * (
            it.bending @ curvatures**2 + it.rigidity * SHEAR_WEIGHT / 4 * (shears @ shears)
        )

    def steep(own: Vector) -> Scalar:
        """A tilt's sine says little near a right angle, and there the cosine takes over. That also
        turns back a director that has flipped."""
        squares = own**2
        return 0.5 * it.rigidity * (squares @ (0.5 * squares + 0.6 * (1 - it.rest_facing**2)))

    sines = shape[9:15]
    squares = sines * sines
    arcs = sines * (1 + squares * (1 / 6 + squares * (3 / 40)))
    return [Part(arcs, plate, it.damping[1]), Part(shape[15:], steep)]


def shell_muscle(X: Matrix, it: Any, _: Vector, signal: Scalar) -> list[Part]:
    """A muscle pulls along the same arcs that resist it. Its work [J] for the stretch of each edge
    is in the place of the `membrane`."""

    def work(own: Vector) -> Scalar:
        return signal * (it.membrane[:3] @ [each / (1 + sqrt(1 + each)) for each in own])

    return [Part(edge_strains(shell_shape(X, it), it), work)]


def shell(X: Matrix, it: Any) -> list[Part]:
    shape = shell_shape(X, it)
    return [*membrane(edge_strains(shape, it), it), *bending(shape, it)]
