"""Reading a mesh file's UV coordinates."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from taichi_sim.errors import InputError
from taichi_sim.geometry.mesh_files import kind_of, lines_of, triangulated
from taichi_sim.geometry.ply import read_ply
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.text import read_bytes

Textured = tuple[np.ndarray, np.ndarray]
"""The triangles' corners in the file's units, (triangles, 3, 3), and their UVs, (..., 2)."""


def read_textured(file: Path) -> Textured | None:
    """Returns None unless every face has UV coordinates. The file's triangles must be readable."""
    try:
        return _READERS.get(kind_of(file), lambda _: None)(file)
    except (IndexError, ValueError) as error:
        raise InputError("has UV coordinates that are missing or not numbers", file=file) from error


def _of_polygons(polygons: list[np.ndarray]) -> Textured:
    """Triangulates polygons whose rows are x, y, z, u and v."""
    rows = np.vstack(polygons)
    indices = np.split(np.arange(len(rows)), np.cumsum([len(each) for each in polygons]))
    corners = rows[triangulated(rows[:, :3], [each.tolist() for each in indices])[1]]
    return corners[..., :3], corners[..., 3:]


def _obj(file: Path) -> Textured | None:
    known: dict[str, list[list[float]]] = {"v": [], "vt": []}
    polygons = []
    for kind, *words in lines_of(file):
        if kind in known:
            known[kind].append([*map(float, (*words, "0")[: 3 if kind == "v" else 2])])
        elif kind == "f":
            pairs = [(word + "/").split("/")[:2] for word in words]
            if not all(uv for _, uv in pairs):
                return None
            v, vt = np.array(pairs, int).T
            corners = zip(v - (v > 0), vt - (vt > 0), strict=True)
            polygons.append(np.array([known["v"][a] + known["vt"][b] for a, b in corners]))
    return _of_polygons(polygons)


def _ply(file: Path) -> Textured | None:
    elements = read_ply(read_bytes(file))
    vertices, faces = elements["vertex"], elements["face"]
    x = np.column_stack([vertices[axis] for axis in "xyz"])
    polygons = [
        np.array(each, int) for each in faces.get("vertex_indices", faces.get("vertex_index", []))
    ]
    if "texcoord" in faces:
        pairs = zip(polygons, faces["texcoord"], strict=True)
        return _of_polygons([np.hstack([x[own], np.reshape(uv, (-1, 2))]) for own, uv in pairs])
    for names in (("s", "t"), ("u", "v"), ("texture_u", "texture_v")):
        if all(name in vertices for name in names):
            rows = np.column_stack([x, *(vertices[name] for name in names)])
            return _of_polygons([rows[own] for own in polygons])
    return None


def _gltf(data: bytes, kind: str) -> Textured | None:
    parts = trimesh.load_scene(io.BytesIO(data), kind, process=False).dump()
    meshes = [each for each in parts if isinstance(each, trimesh.Trimesh)]
    uvs: list[Any] = [getattr(each.visual, "uv", None) for each in meshes]
    if any(each is None for each in uvs):
        return None
    corners = np.vstack([each.triangles for each in meshes])
    return corners, np.vstack([own[each.faces] for own, each in zip(uvs, meshes, strict=True)])


_READERS = {
    "obj": _obj,
    "ply": _ply,
    "glb": lambda file: _gltf(read_bytes(file), "glb"),
    "gltf": lambda file: _gltf(self_contained(file), "gltf"),
}
