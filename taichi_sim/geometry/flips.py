"""Flipping the edges of a cloth's mesh towards Delaunay's (Lawson 1977).

Obtuse triangles wrinkle falsely under tension. A flip makes two of them acute, and moves no vertex.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from taichi_sim.geometry.frames import cross, dot, unit
from taichi_sim.geometry.nets import Net, of_faces

OBTUSE = np.radians(200)
"""An edge is flipped if the two angles opposite it add up to more. Delaunay's 180 degrees would
leave the diagonals of a rectangle to rounding."""
FLAT = np.cos(np.radians(15))
"""The least cosine between the normals of the two faces, before and after. It keeps the shape."""


def without_slivers(
    net: Net, held: Sequence[np.ndarray], read_uvs: Callable[[], np.ndarray | None]
) -> Net:
    """Returns the mesh with its edges flipped. One stays if it is a seam of the UVs, or if both its
    ends are in one of the masks `held`, since a clamp's border runs along it."""
    if not len(_flips(net.vertices, net.faces.ravel(), held, None)):
        return net
    given = read_uvs()
    corners, uvs = net.faces.flatten(), None if given is None else given.reshape(-1, 2).copy()
    # On a flat mesh the flips end by themselves, but on a curved one that is not certain.
    for _ in range(len(net.faces)):
        if not len(flips := _flips(net.vertices, corners, held, uvs)):
            break
        for each in (corners, uvs) if uvs is not None else (corners,):
            each[flips[:, :2]] = each[flips[:, 2:]]
    flipped = of_faces(net.vertices, corners.reshape(-1, 3), net.repairs)
    return replace(flipped, uvs=None if uvs is None else uvs.reshape(-1, 3, 2))


def _flips(
    x: np.ndarray, corners: np.ndarray, held: Sequence[np.ndarray], uvs: np.ndarray | None
) -> np.ndarray:
    """Returns flips that share no face, (flips, 4). A row names two of the faces' `corners`, and
    the two that take their places."""
    index = np.arange(len(corners)).reshape(-1, 3)
    sides = np.stack([np.roll(index, -shift, axis=1).ravel() for shift in range(3)], axis=1)
    is_falling = corners[sides[:, 0]] > corners[sides[:, 1]]
    sides[is_falling] = sides[is_falling][:, [1, 0, 2]]
    keys = corners[sides[:, :2]] @ [len(x), 1]
    edges, starts, counts = np.unique(np.sort(keys), return_index=True, return_counts=True)
    one, other = (sides[np.argsort(keys, kind="stable")[starts[counts == 2] + at]] for at in (0, 1))
    (a, b, c), d = corners[one.T], corners[other[:, 2]]

    def angle(at: np.ndarray) -> np.ndarray:
        return np.arccos(np.clip(dot(unit(x[a] - x[at]), unit(x[b] - x[at]))[:, 0], -1, 1))

    def is_flat(start: np.ndarray, end: np.ndarray, *tips: np.ndarray) -> np.ndarray:
        normals = (unit(cross(x[end] - x[start], x[tip] - x[start])) for tip in tips)
        return -dot(*normals)[:, 0] > FLAT

    angles, new_keys = angle(c) + angle(d), np.minimum(c, d) * len(x) + np.maximum(c, d)
    is_due = (angles > OBTUSE) & is_flat(a, b, c, d) & is_flat(c, d, a, b)
    is_due &= ~np.isin(new_keys, edges)
    for mask in held:
        is_due &= ~(mask[a] & mask[b])
    if uvs is not None:
        is_due &= (uvs[one[:, :2]] == uvs[other[:, :2]]).all(axis=(1, 2))
    due = np.flatnonzero(is_due)[np.argsort(-angles[is_due], kind="stable")]
    faces = np.column_stack([one[due, 0], other[due, 0]]) // 3
    first = np.full(len(index), len(due))
    np.minimum.at(first, faces, np.arange(len(due))[:, None])
    due = due[(first[faces] == np.arange(len(due))[:, None]).all(axis=1)]
    return np.column_stack([one[due, 1], other[due, 0], other[due, 2], one[due, 2]])
