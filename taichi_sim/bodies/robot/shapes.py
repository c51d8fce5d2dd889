"""A link's shapes as pieces for contact, and as triangles to draw."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from taichi_sim.bodies.robot.files.description import LinkShape
from taichi_sim.errors import InputError, needing_extra
from taichi_sim.geometry.distances import ACROSS, ALONG, Sampled, sample_distances
from taichi_sim.geometry.forms import LARGEST_UNSIZED
from taichi_sim.geometry.solids import Kind, Primitive

Triangles = tuple[np.ndarray, np.ndarray]
_ALONG_Z = [2, 0, 1]
"""A primitive's first axis is the z of a file's capsule or cylinder."""


def as_primitive(shape: LinkShape) -> Primitive:
    """Returns a shape other than a mesh, in its link's frame."""
    center, axes, size = shape.pose[:3, 3], shape.pose[:3, :3].T, shape.size
    if shape.kind == "box":
        return Primitive(Kind.BOX, center, axes, size)
    if shape.kind == "cylinder":
        return Primitive(Kind.CYLINDER, center, axes[_ALONG_Z], size[[1, 0, 0]])
    length = size[1] if shape.kind == "capsule" else 0.0
    return Primitive(Kind.BOX, center, axes[_ALONG_Z], np.array([length, 0, 0]), float(size[0]))


@lru_cache(maxsize=64)
def as_field(shape: LinkShape, reach: float, least: float, radii: tuple[float, ...]) -> Sampled:
    """Returns a mesh's distance field, in its link's frame. See `Form` for the arguments."""
    from taichi_sim.geometry.meshes import repaired  # slow to load

    vertices, faces = _unposed(shape)
    if (size := np.ptp(vertices, axis=0).max()) > LARGEST_UNSIZED:
        fix = 'If it is in millimetres, give it scale="0.001 0.001 0.001" in the file.'
        raise InputError(f"is {size:.3g} m across", file=shape.file, fix=fix)
    if not least and (thinnest := np.ptp(vertices, axis=0).min()) < size * ACROSS / ALONG[3]:
        least = 0.9 * thinnest  # A plate gets finer samples, so that it is not thickened.
    field = replace(sample_distances(repaired(vertices, faces), reach, None, least), radii=radii)
    return field.moved(shape.pose[:3, :3], shape.pose[:3, 3])  # type: ignore[return-value]


@lru_cache(maxsize=64)
def as_triangles(shape: LinkShape) -> Triangles:
    """Returns a shape's surface, in its link's frame."""
    from taichi_sim.geometry.tessellation import creased, tessellate  # slow to load

    if shape.kind == "ellipsoid":
        vertices, faces = tessellate(
            Primitive(Kind.BOX, np.zeros(3), np.eye(3), np.zeros(3), 1.0), np.inf
        )
        vertices = vertices * shape.size
    elif shape.kind == "mesh":
        vertices, faces = _unposed(shape)
        welded, places = np.unique(vertices, axis=0, return_inverse=True)
        vertices, faces = creased(welded, places.ravel()[faces])
    else:
        return tessellate(as_primitive(shape), np.inf)
    return vertices @ shape.pose[:3, :3].T + shape.pose[:3, 3], faces


def _unposed(shape: LinkShape) -> Triangles:
    from taichi_sim.geometry.mesh_files import read_triangles  # slow to load

    if shape.triangles:
        return shape.triangles
    assert shape.file is not None
    is_collada = shape.file.suffix.lower() == ".dae"
    vertices, faces = _read_collada(shape.file) if is_collada else read_triangles(shape.file)
    return vertices * shape.size, faces[:, :: 1 if shape.size.prod() > 0 else -1]


def _read_collada(file: Any) -> Triangles:
    """As in ROS, the file's unit counts, and its up axis does not."""
    with needing_extra("robots", "a COLLADA file"):
        import collada
    import trimesh

    try:
        unit = collada.Collada(str(file), ignore=[collada.DaeError]).assetInfo.unitmeter or 1.0
        mesh: Any = trimesh.load(file, force="mesh", process=False)
        if not len(mesh.faces):
            raise ValueError("it has no triangles")
    except Exception as error:  # Each part of the parser fails in its own way.
        raise InputError(f"is not a readable DAE file: {error}", file=file) from error
    return np.array(mesh.vertices) * unit, np.array(mesh.faces)
