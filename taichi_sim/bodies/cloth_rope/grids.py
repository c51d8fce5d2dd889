"""A rectangular grid of cloth as springs and hinges, which cost less than a shell's triangles."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.cloth_rope.elements import ElementKind, Elements, Material, mean_at, springs
from taichi_sim.bodies.cloth_rope.threads import bends
from taichi_sim.geometry.nets import Net, areas, lengths, norms
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.net_shapes import Grid

FLATTEST = 1e-4
"""The fraction of its rest value added to a hinge face's squared area, to keep quotients finite."""


def grid_sizes(net: Net, x: Any, shape: Grid) -> Any:
    """Returns the area that each vertex stands for [m²]."""
    quarters = anp.sum(anp.reshape(areas(x, net.faces), (-1, 2)), axis=1) / 4
    return sum_into(_cells(shape), quarters[:, None] * np.ones(4), len(x))


def grid_springs(x: Any, shape: Grid) -> Elements:
    """Returns warp, weft and diagonal springs. Two threads share a cell's stiffness equally."""
    cells, count = _cells(shape), len(x)
    sides = cells[:, [[0, 1], [3, 2], [0, 3], [1, 2], [0, 2], [3, 1]]]
    keys, spring_of = np.unique(sides @ [count, 1], return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, count))
    rest, spring_of = lengths(x, pairs), spring_of.reshape(-1, 6)
    aspect = anp.sum(rest[spring_of[:, :2]], axis=1) / anp.sum(rest[spring_of[:, 2:4]], axis=1)

    def fields(material: Material) -> dict[str, Any]:
        warp, weft, shear = _weave(material, cells, aspect)
        shares = anp.stack([warp / aspect, weft * aspect, shear * (aspect + 1 / aspect)], axis=1)
        return {
            "stiffness": sum_into(spring_of, shares[:, [0, 0, 1, 1, 2, 2]] / 2, len(pairs)),
            "damping": mean_at(material["damping"], pairs),
            "rest": rest,
        }

    return springs(ElementKind.SPRING, pairs, fields, 1.0)


def grid_bends(net: Net, x: Any, shape: Grid, axis: int, fixed: np.ndarray) -> Elements:
    threads = np.moveaxis(_threads(shape), axis, 1)
    triples = np.stack([threads[:, :-2], threads[:, 1:-1], threads[:, 2:]], axis=2).reshape(-1, 3)
    return bends(x, triples, fixed, sizes=grid_sizes(net, x, shape), axis=axis)


def twists(net: Net, x: Any, shape: Grid) -> Elements:
    """Returns a hinge on each cell's diagonal. With the warp and weft bends, that makes a plate.

    Hinges on all edges would let every other vertex pop out, and make the cloth 15% too soft.
    """
    rows, columns = np.divmod(net.hinges[:, :2], shape.resolution[1] + 1)
    quads = net.hinges[(np.diff(rows) * np.diff(columns)).ravel() != 0]
    e, p, q = (x[corners] - x[quads[:, 0]] for corners in quads.T[1:])
    a, b = norms(p), norms(e - p)
    laid_out = np.minimum(*(areas(net.vertices, quads[:, [0, 1, tip]]) for tip in (2, 3)))

    def fields(material: Material) -> dict[str, Any]:
        return {
            "stiffness": 2 * a * b / (a * a + b * b) * mean_at(material["twist"], quads),
            "damping": mean_at(material["bending_damping"], quads),
            "floor": FLATTEST * (2 * laid_out) ** 2,
        }

    e, tips = getval(e), np.stack([getval(p), getval(q)])
    steepness = norms(e) / norms(np.cross(e, tips))
    along = np.sum(tips * e, axis=2) / norms(e) ** 2
    ends = [np.sum(steepness * share, axis=0) for share in (1 - along, along)]
    return springs(ElementKind.HINGE, quads, fields, np.abs([*ends, *steepness]).T)


def _weave(material: Material, cells: np.ndarray, aspect: Any) -> tuple[Any, Any, Any]:
    """Returns the moduli [N/m] of the warp, the weft and the diagonals of each cell.

    Diagonals resist stretch too, so the threads get what is left of a free strip's stiffness.
    """
    along_u, along_v = (mean_at(each, cells) for each in material["stretch"])
    if "shear_stiffness" in material:
        shear = mean_at(material["shear_stiffness"], cells)
    else:
        shear = 0.2 / (aspect**2 / along_u + aspect**-2 / along_v)
    confined = (1 + anp.sqrt(1 + 4 * shear**2 / (along_u * along_v))) / 2
    return confined * along_u - shear * aspect**2, confined * along_v - shear / aspect**2, shear


def _cells(shape: Grid) -> np.ndarray:
    """Returns each grid cell's corners, from the lowest index and then along u, (cells, 4)."""
    index = _threads(shape)
    corners = [index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]]
    return np.stack(corners, 2).reshape(-1, 4)


def _threads(shape: Grid) -> np.ndarray:
    counts = np.add(shape.resolution, 1)
    return np.arange(counts.prod()).reshape(counts)
