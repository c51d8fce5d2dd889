"""The elements of cloth and rope: what acts between one, two, three or four vertices.

Each stiffness is a material number times a factor of the rest geometry, chosen so that refining a
mesh does not change the fabric.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.nets import Net, areas, lengths
from taichi_sim.model.system import AIR
from taichi_sim.scene.thin import Grid

CURVED = 1e-3
"""A rope's turning angle [rad] is rounded off within this of 0, and counts as straight below it."""
FLATTEST = 1e-4
"""Of its rest value, added to the squared area of a hinge's face so that no quotient blows up."""

Material = dict[str, Any]
"""A body's material numbers by name."""


class Kind(IntEnum):
    SPRING = 0
    HINGE = 1
    BEND = 2
    CLAMP = 3
    MUSCLE = 4
    LOAD = 5
    SAIL = 6


@dataclass(frozen=True)
class Elements:
    kind: Kind
    vertices: np.ndarray
    """Within the body, (elements, 1 to 4)."""
    stiffness: Callable[[Material], Any]
    levers: Any = 0.0
    """How fast each vertex changes what the element measures, for the stable step."""
    rest: Any = 0.0
    floor: Any = 0.0
    """For a hinge, see FLATTEST. For a bend in 2D, its signed turn at rest."""
    channel: int = 0


def fold_angle(cosine: Any, sine: Any, scale: Any, sqrt: Callable) -> Any:
    """atan2(sine, cosine) within 1% at ±π and far closer elsewhere, and several times as fast.

    `scale` is at least the length of (cosine, sine).
    """
    t = sine / (scale + cosine + sqrt(2 * scale * (scale + cosine)))  # tan(θ / 4)
    return 4 * t * (15 + 4 * t * t) / (15 + 9 * t * t)


def squared_turn(squared_chord: Any) -> Any:
    """θ², from |t₂ - t₁|² for unit tangents: a series that stays finite at a full fold."""
    return squared_chord * (1 + squared_chord * (1 / 12 + squared_chord * (1 / 90)))


def turn_slope(squared_chord: Any) -> Any:
    """The derivative of `squared_turn`."""
    return 1 + squared_chord * (1 / 6 + squared_chord * (1 / 30))


def grid_springs(net: Net, shape: Grid) -> tuple[Elements, np.ndarray]:
    """Warp, weft and both diagonals; and the area of each vertex."""
    cells = np.array(shape.resolution)
    a, b = np.linalg.norm([shape.u, shape.v], axis=1) / cells
    index = np.arange(len(net.vertices)).reshape(cells + 1)
    share_u, share_v = map(_shares, cells)
    groups = [
        (index[:-1], index[1:], [b / a * share_v, 0, 0]),
        (index[:, :-1], index[:, 1:], [0, a / b * share_u[:, None], 0]),
        (index[:-1, :-1], index[1:, 1:], [0, 0, (a / b + b / a) / 2]),
        (index[:-1, 1:], index[1:, :-1], [0, 0, (a / b + b / a) / 2]),
    ]
    pairs = np.concatenate([np.column_stack([i.ravel(), j.ravel()]) for i, j, _ in groups])
    factors = np.concatenate(
        [
            np.column_stack([np.broadcast_to(f, i.shape).ravel() for f in row])
            for i, _, row in groups
        ]
    )

    def stiffness(material: Material) -> Any:
        moduli = weave(material, a / b)
        return sum(factors[:, column] * modulus for column, modulus in enumerate(moduli))

    sizes = np.outer(share_u, share_v).ravel() * areas(net.vertices, net.faces).sum() / cells.prod()
    return Elements(Kind.SPRING, pairs, stiffness, 1.0, lengths(net.vertices, pairs)), sizes


def weave(material: Material, aspect: float) -> tuple[Any, Any, Any]:
    """The moduli [N/m] of the warp, the weft and the diagonals.

    Diagonals resist stretch too, so the threads get what is left of a free strip's stiffness.
    """
    along_u, along_v = material["stretch_stiffness"] * np.ones(2)
    shear = material.get("shear_stiffness", 0.2 / (aspect**2 / along_u + aspect**-2 / along_v))
    confined = (1 + anp.sqrt(1 + 4 * shear**2 / (along_u * along_v))) / 2
    return confined * along_u - shear * aspect**2, confined * along_v - shear / aspect**2, shear


def mesh_springs(net: Net) -> tuple[Elements, np.ndarray]:
    """Van Gelder's rule, which is exact for equilateral triangles; and the area of each vertex."""
    count, face_areas = len(net.vertices), areas(net.vertices, net.faces)
    sides = np.sort([net.faces, np.roll(net.faces, 1, axis=1)], axis=0)
    edge_of = np.searchsorted(net.edges @ [count, 1], sides[0] * count + sides[1])
    rest = lengths(net.vertices, net.edges)
    factors = np.bincount(edge_of.ravel(), np.repeat(face_areas, 3)) / rest**2
    sizes = np.bincount(net.faces.ravel(), np.repeat(face_areas / 3, 3))
    return Elements(Kind.SPRING, net.edges, _times(factors, "stretch_stiffness"), 1.0, rest), sizes


def rope_springs(net: Net) -> tuple[Elements, np.ndarray]:
    """And the length of each vertex."""
    rest = lengths(net.vertices, net.edges)
    sizes = np.bincount(net.edges.ravel(), np.repeat(rest / 2, 2))
    return Elements(Kind.SPRING, net.edges, _times(1 / rest, "stretch_stiffness"), 1.0, rest), sizes


def hinges(net: Net, curved: bool, fixed: np.ndarray) -> Elements:
    """½ B |e|² / (A₁ + A₂) θ² at each inner edge. `fixed` vertices are pinned throughout."""
    quads = net.hinges()
    e, p, q = net.vertices[quads.T[1:]] - net.vertices[quads[:, 0]]
    first, second, length = np.cross(e, p), np.cross(q, e), np.linalg.norm(e, axis=1)
    doubled = np.linalg.norm([first, second], axis=2)
    floor = FLATTEST * doubled.min(axis=0, initial=np.inf) ** 2
    scale = np.sqrt(np.prod(doubled**2 + floor, axis=0))
    rest = fold_angle(np.sum(first * second, 1), length * np.sum(first * q, 1), scale, np.sqrt)
    # Next to a clamp only the free face bends, and so the hinge stands for that face alone.
    bending = np.where(fixed[quads[:, :2]].all(axis=1) & fixed[quads.T[2:]], 0, doubled).sum(axis=0)
    factors = 2 * length**2 / np.where(bending > 0, bending, np.inf)
    tips, along = length / doubled, np.sum([p, q] * e, axis=2) / length**2
    levers = np.abs([np.sum(tips * (1 - along), axis=0), np.sum(tips * along, axis=0), *tips]).T
    stiffness = _times(factors, "bending_stiffness")
    return Elements(Kind.HINGE, quads, stiffness, levers, rest * curved, floor)


def bends(
    net: Net,
    threads: np.ndarray,
    widths: Any,
    curved: bool,
    fixed: np.ndarray,
    clamped: Any = False,
) -> Elements:
    """½ EI / ℓ θ² at each inner vertex of `threads`, which are rows of vertices.

    Where a vertex is `clamped`, clamps take the place of this.
    """
    triples = np.stack([threads[:, :-2], threads[:, 1:-1], threads[:, 2:]], axis=2).reshape(-1, 3)
    segments = np.diff(net.vertices[triples], axis=1)
    length = np.linalg.norm(segments, axis=2)
    tangents = segments / length[..., None]
    chord = np.sum(np.diff(tangents, axis=1) ** 2, axis=(1, 2))
    squared = squared_turn(chord)
    rest = np.sqrt(squared + CURVED**2) * (squared > CURVED**2) * curved
    free = length * ~(fixed[triples[:, :2]] & fixed[triples[:, 1:]])
    bending = free.sum(axis=1) * ~np.broadcast_to(clamped, fixed.shape)[triples[:, 1]]
    factors = 2 * np.repeat(widths, threads.shape[1] - 2) / np.where(bending > 0, bending, np.inf)
    levers = 1 / length @ [[1, 1, 0], [0, 1, 1]]
    stiffness = _times(factors, "bending_stiffness")
    if segments.shape[2] == 3:
        return Elements(Kind.BEND, triples, stiffness, levers, rest)
    turn = np.linalg.det(tangents) * turn_slope(chord)
    return Elements(Kind.BEND, triples, stiffness, levers, floor=turn * curved)


def grid_bending(net: Net, shape: Grid, fixed: np.ndarray) -> list[Elements]:
    """Warp and weft bend as ropes do, and each cell's diagonal resists twist: together, a plate.

    Hinges on all edges would let every other vertex pop out, and make it 15% too soft.
    """
    cells = np.array(shape.resolution)
    index, (a, b) = (
        np.arange(len(net.vertices)).reshape(cells + 1),
        np.linalg.norm([shape.u, shape.v], axis=1) / cells,
    )
    every = hinges(net, False, np.zeros_like(fixed))
    rows, columns = np.divmod(every.vertices[:, :2], cells[1] + 1)
    diagonal = (np.diff(rows) * np.diff(columns)).ravel() != 0
    stiffness = _times(np.full(diagonal.sum(), 2 * a * b / (a * a + b * b)), "bending_stiffness")
    return [
        Elements(
            Kind.HINGE,
            every.vertices[diagonal],
            stiffness,
            every.levers[diagonal],
            0.0,
            every.floor[diagonal],
        ),
        bends(net, index.T, b * _shares(cells[1]), False, fixed),
        bends(net, index, a * _shares(cells[0]), False, fixed),
    ]


def _shares(cells: int) -> np.ndarray:
    """Of a cell's width, for each thread. Those at the border have half."""
    return np.r_[0.5, np.ones(cells - 1), 0.5]


def clamps(net: Net, possible: np.ndarray, channel: int) -> Elements:
    """Half a segment bends between a pin's direction and each segment that leaves the pin."""
    edges = net.edges[possible[net.edges].any(axis=1)]
    length = lengths(net.vertices, edges)
    stiffness = _times(2 / length, "bending_stiffness")
    return Elements(Kind.CLAMP, edges, stiffness, 1 / length[:, None], channel=channel)


def sails(net: Net) -> Elements:
    return Elements(
        Kind.SAIL, net.faces, _times(np.ones(len(net.faces)), "air_density"), channel=AIR
    )


def _times(factors: np.ndarray, name: str) -> Callable[[Material], Any]:
    return lambda material: factors * material[name]
