"""A mesh's triangles in the form that the kernels read.

They follow the obstacle's samples in the array `distances`, since a shader may have only about 32
arrays: one `HEADER`, and then the rows of `BOX`, `TRIANGLE` and `SIMPLEX`.
"""

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.hierarchy import build_hierarchy
from taichi_sim.geometry.pseudonormals import find_simplices

HEADER = Record(leaves=(), per_leaf=(), is_closed=(), reach=(), slack=())
"""The size of the `Hierarchy`, which has no leaves if the field stands for the surface. Distances
are exact up to `reach` [m]. The field overstates them by at most `slack` [m]."""
BOX = Record(low=(3,), high=(3,))
"""A node's bounding box [m]."""
TRIANGLE = Record(corners=(3, 3), normal=(3,), simplices=(7,))
"""Its corners [m], its unit normal, and its row of `Simplices.of_faces`."""
SIMPLEX = Record(normal=(3,), tangent=(3,), is_flat=())
"""See `Simplices`."""

REACH = 1.5
"""How far distances are exact, in contact radii. A larger radius only makes contact slower."""


def triangle_tables(solid: Sampled) -> np.ndarray:
    """Returns the numbers that follow the solid's samples."""
    if solid.triangles is None or not solid.radii:
        return np.zeros(HEADER.size)
    vertices, faces, is_closed = solid.triangles
    tree, simplices = build_hierarchy(vertices[faces]), find_simplices(vertices, faces)
    order = tree.leaves.ravel()
    tables = (
        HEADER.pack(
            1,
            float,
            leaves=len(tree.leaves),
            per_leaf=tree.leaves.shape[1],
            is_closed=is_closed,
            reach=REACH * max(solid.radii),
            slack=solid.step.max(),
        ),
        BOX.pack(len(tree.low), float, low=tree.low, high=tree.high),
        TRIANGLE.pack(
            len(order),
            float,
            corners=vertices[faces[order]],
            normal=simplices.normals[order],
            simplices=simplices.of_faces[order],
        ),
        SIMPLEX.pack(
            len(simplices.normals),
            float,
            normal=simplices.normals,
            tangent=simplices.tangents,
            is_flat=simplices.is_flat,
        ),
    )
    return np.concatenate([table.ravel() for table in tables])
