"""Reading a mesh file's vertices and triangles, without any repair.

Files of polygons are read here, since trimesh misplaces an OBJ's relative indices, and it and
libigl divide a concave polygon as if it were convex.
"""

import io
import re
import struct
from collections.abc import Callable
from pathlib import Path

import mapbox_earcut
import numpy as np
import trimesh

from taichi_sim.errors import InputError
from taichi_sim.geometry.cell_files import CELL_KINDS, read_cells
from taichi_sim.geometry.meshing import process
from taichi_sim.geometry.ply import read_ply
from taichi_sim.geometry.volume_mesh import split
from taichi_sim.scene.gltf import self_contained
from taichi_sim.scene.spec import LARGEST
from taichi_sim.scene.text import as_text, read_bytes, read_text

Triangles = tuple[np.ndarray, np.ndarray]
"""The vertices, (vertices, 3), and each triangle's vertex indices, (triangles, 3)."""

STL_HEADER, STL_TRIANGLE = 84, 50
"""The sizes [bytes] of a binary STL's header and of one triangle."""
MAX_LEFT_OVER = 0.1
"""The largest fraction of an OBJ's vertices that may be unused at the end. More mean lost faces."""
_OBJ_ELEMENTS = {"f": 0, "l": 0, "p": 0, "curv": 2, "surf": 4}
"""The OBJ statements that use vertices, and how many other numbers precede the indices."""


STEP_KINDS = ("step", "stp")


def kind_of(file: Path) -> str:
    return file.suffix.lower().lstrip(".")


def read_triangles(file: Path) -> Triangles:
    kind = kind_of(file)
    if kind not in READERS:
        raise InputError(f"is not a mesh of a known kind ({', '.join(READERS)})", file=file)
    try:
        vertices, faces = READERS[kind](file)
        if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
            raise IndexError
    except InputError:
        raise
    except IndexError as error:
        cause = "has a face with a vertex that is not there, or a line with too few numbers"
        raise InputError(cause, file=file) from error
    except Exception as error:  # Each of the parsers fails in its own way.
        raise InputError(f"is not a readable {kind.upper()} file: {error}", file=file) from error
    corners = vertices[faces].reshape(-1, 3)
    if not (len(corners) and (np.abs(corners) < LARGEST).all() and np.ptp(corners, axis=0).any()):
        raise InputError("has no triangles, or has coordinates that are not numbers", file=file)
    return vertices, faces


def _cut_short(file: Path, sign: str) -> InputError:
    return InputError(f"is cut short: {sign}", file=file, fix="Export it or copy it again.")


def lines_of(file: Path) -> list[list[str]]:
    """Returns the words of each line that has any, without comments."""
    lines = read_text(file).replace("\\\n", " ").split("\n")
    return [words for line in lines if (words := line.partition("#")[0].split())]


def _obj(file: Path) -> Triangles:
    vertices, polygons, last_used, ends_with_vertex = (
        list[list[float]](),
        list[list[int]](),
        0,
        False,
    )
    for kind, *words in lines_of(file):
        if kind == "v":
            vertices.append([float(words[axis]) for axis in range(3)])
        elif kind in _OBJ_ELEMENTS:
            numbers = (int(word.partition("/")[0]) for word in words[_OBJ_ELEMENTS[kind] :])
            indices = [each + (len(vertices) if each < 0 else -1) for each in numbers]
            polygons += [indices] * (kind == "f")
            last_used = max([last_used, *indices])
        ends_with_vertex = kind == "v" or (ends_with_vertex and kind not in _OBJ_ELEMENTS)
    left_over = len(vertices) - 1 - last_used
    if polygons and left_over > (0 if ends_with_vertex else max(3, MAX_LEFT_OVER * len(vertices))):
        fix = "Export it or copy it again. If it is whole, delete its loose vertices."
        raise InputError(
            f"is cut short: no face uses its last {left_over} vertices", file=file, fix=fix
        )
    if polygons and len(polygons[-1]) < 3:
        raise _cut_short(file, "its last face has under three corners")
    return triangulated(np.array(vertices).reshape(-1, 3), polygons)


def _off(file: Path) -> Triangles:
    first, *lines = lines_of(file)
    if not (tag := re.fullmatch(r"[STCN]*OFF(\d*)", first[0], re.I)):
        raise ValueError("it does not start with OFF")
    counts = [*filter(None, [tag[1]]), *first[1:]] or lines.pop(0)
    points, faces = int(counts[0]), int(counts[1])
    if len(lines) < points + faces:
        raise _cut_short(file, f"it has {len(lines)} of its {points + faces} vertices and faces")
    vertices = np.array([[float(words[axis]) for axis in range(3)] for words in lines[:points]])
    rows = lines[points : points + faces]
    return triangulated(vertices, [[int(row[at + 1]) for at in range(int(row[0]))] for row in rows])


def triangulated(vertices: np.ndarray, polygons: list[list[int]]) -> Triangles:
    """Triangulates convex polygons as fans, and others by ear clipping."""
    found = [np.zeros((0, 3), int)]
    for count in sorted({len(each) for each in polygons} - {0, 1, 2}):
        own = np.array([each for each in polygons if len(each) == count])
        sides = np.roll(vertices[own], -1, axis=1) - vertices[own]
        turns = np.cross(sides, np.roll(sides, -1, axis=1))
        arms = vertices[own] - vertices[own[:, :1]]
        normals = np.cross(arms, np.roll(arms, -1, axis=1)).sum(axis=1)
        is_convex = (count == 3) | (np.einsum("pci,pi->pc", turns, normals) > 0).all(axis=1)
        fan = [(0, corner, corner + 1) for corner in range(1, count - 1)]
        found.append(own[is_convex][:, fan].reshape(-1, 3))
        for polygon, normal in zip(own[~is_convex], normals[~is_convex], strict=True):
            found.append(polygon[_ear_clipping(vertices[polygon], normal)])
    return vertices, np.vstack(found)


def _ear_clipping(corners: np.ndarray, normal: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(np.delete(corners, np.abs(normal).argmax(), axis=1))
    ears = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    a, b, c = corners[ears.T]
    return np.where((np.cross(b - a, c - a) @ normal < 0)[:, None], ears[:, ::-1], ears)


def _stl(file: Path) -> Triangles:
    """Reads a text or a binary STL. A binary one may start with `solid` too, and may be padded."""
    data = read_bytes(file)
    size = STL_HEADER + STL_TRIANGLE * struct.unpack("<I", data[80:84].ljust(4, b"\xff"))[0]
    if STL_HEADER < size <= len(data):
        return _by_trimesh(data[:size], "stl")
    if b"facet" not in data.replace(b"\0", b"").lower():
        raise _cut_short(file, "it has fewer triangles than it says, or none")
    text = as_text(data, file).lower()
    if "endsolid" not in text[text.rfind("endloop") + 1 :]:
        raise _cut_short(file, "it has no `endsolid`")
    corners = np.array(re.findall(r"(?m)^\s*vertex\s+(\S+)\s+(\S+)\s+(\S+)", text), float)
    return corners.reshape(-1, 3), np.arange(len(corners)).reshape(-1, 3)


def _ply(file: Path) -> Triangles:
    try:
        elements = read_ply(read_bytes(file))
    except EOFError:
        raise _cut_short(file, "it has fewer vertices or faces than it says") from None
    vertices = np.column_stack([elements["vertex"][axis] for axis in "xyz"]).astype(float)
    faces = elements.get("face", {})
    polygons = faces.get("vertex_indices", faces.get("vertex_index", []))
    return triangulated(vertices, [[*map(int, each)] for each in polygons])


def _by_trimesh(data: bytes, kind: str) -> Triangles:
    mesh = trimesh.load(io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True)
    assert isinstance(mesh, trimesh.Trimesh)
    return np.asarray(mesh.vertices, dtype=float), np.asarray(mesh.faces)


def _step(file: Path) -> Triangles:
    """Returns the surface in millimetres, whatever unit the file states."""
    data = read_bytes(file)
    if b"END-ISO-10303-21" not in data:
        raise _cut_short(file, "it has no `END-ISO-10303-21`")
    try:
        found = process.call("cad:step_triangles", data)
    except InputError as error:
        raise type(error)(error.cause, file=file, fix=error.fix) from None
    return found["vertices"], found["faces"]


def _of_cells(file: Path) -> Triangles:
    mesh = read_cells(file)
    return mesh.nodes, split(mesh.boundary, 2)


READERS: dict[str, Callable[[Path], Triangles]] = {
    "obj": _obj,
    "stl": _stl,
    "ply": _ply,
    "off": _off,
    "glb": lambda file: _by_trimesh(read_bytes(file), "glb"),
    "gltf": lambda file: _by_trimesh(self_contained(file), "gltf"),
    **dict.fromkeys(STEP_KINDS, _step),
    **dict.fromkeys(CELL_KINDS, _of_cells),
}
