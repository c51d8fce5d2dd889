"""Cloth and rope as vertices, edges and faces."""

from dataclasses import dataclass, field
from functools import cached_property

import autograd.numpy as anp
import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import build_solid, place
from taichi_sim.geometry.frames import any_normal, axes_of, unit
from taichi_sim.geometry.sampling import lattice
from taichi_sim.scene.net_shapes import Grid, Helix, Line, Polyline
from taichi_sim.scene.shapes import Mesh
from taichi_sim.scene.tables.table import DataTable

MAX_VERTICES = 1_000_000
SEGMENTS_PER_TURN = 24


@dataclass(frozen=True)
class Net:
    """The mesh of a cloth or a rope."""

    vertices: np.ndarray
    """[m], (vertices, dimensions)"""
    edges: np.ndarray
    """(edges, 2)"""
    faces: np.ndarray
    """(faces, 3); a rope has none."""
    repairs: list[str] = field(default_factory=list)
    uvs: np.ndarray | None = None
    """The UV coordinates of the faces' corners, if the faces are no longer those of its file."""

    @property
    def is_closed(self) -> bool:
        """Whether a rope is a ring."""
        return len(self.edges) == len(self.vertices)

    @property
    def triples(self) -> np.ndarray:
        """Each two neighbouring segments of a rope, as their three vertices, (joints, 3)."""
        first = self.edges[: None if self.is_closed else -1]
        return np.column_stack([first, self.edges[first[:, 1], 1]])

    @cached_property
    def hinges(self) -> np.ndarray:
        """Each shared edge's two ends and the opposite corners of its two faces, (hinges, 4)."""
        sides = _sides(self.faces)
        shared = np.flatnonzero((sides[1:, :2] == sides[:-1, :2]).all(axis=1))
        return np.column_stack([sides[shared], sides[shared + 1, 2]])


def build_net(shape: Grid | Mesh | Line | Helix | Polyline, dimensions: int) -> Net:
    """Builds the mesh. A fault of the shape itself raises InputError without a file."""
    if isinstance(shape, Grid):
        return _grid(shape)
    net = _sheet(shape) if isinstance(shape, Mesh) else _rope(shape, dimensions)
    if len(net.vertices) > MAX_VERTICES:
        raise InputError(f"has more than {MAX_VERTICES:,} vertices")
    return net


def texture_of(shape: Grid | Mesh, net: Net) -> np.ndarray | None:
    """Returns the UV coordinates of each face's corners, (faces, 3, 2), if the shape has any."""
    if net.uvs is not None:
        return net.uvs
    if isinstance(shape, Grid):
        return (lattice(np.add(shape.resolution, 1)) / shape.resolution)[net.faces]
    from taichi_sim.geometry.meshes import MeshSolid, read_mesh
    from taichi_sim.geometry.textures import read_textured

    if (found := read_textured(shape.file)) is None:
        return None
    mesh = build_solid(shape, 3)
    assert isinstance(mesh, MeshSolid)
    # Welding has renumbered the faces and their corners, so they are found again by where they are.
    given, uvs = found
    raw = read_mesh(shape.file).vertices[KDTree(mesh.vertices).query(net.vertices)[1]][net.faces]
    faces = KDTree(given.mean(axis=1)).query(raw.mean(axis=1))[1]
    corners = norms(raw[:, :, None] - given[faces][:, None]).argmin(axis=2)
    return uvs[faces[:, None], corners]


def norms(vectors: np.ndarray) -> np.ndarray:
    return anp.sqrt(anp.sum(vectors**2, axis=-1))


def lengths(vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return norms(vertices[edges[:, 1]] - vertices[edges[:, 0]])


def differences(pairs: np.ndarray, count: int) -> csr_array:
    """Returns the matrix that gives the vector from each pair's first vertex to its second."""
    rows = np.repeat(np.arange(len(pairs)), 2)
    return csr_array((np.tile([-1.0, 1.0], len(pairs)), (rows, pairs.ravel())), (len(pairs), count))


def areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = (vertices[corners] for corners in faces.T)
    return norms(anp.cross(b - a, c - a)) / 2


def corner_signs(net: Net) -> np.ndarray:
    """Returns a sign for each corner of each face, (faces, 3), that turns the normals around a
    vertex to one side. That also works where the sheet branches, or has only one side."""
    count = len(net.faces)
    ends = np.stack([net.faces, np.roll(net.faces, -1, axis=1)]).reshape(2, -1)
    keys = np.sort(ends, axis=0).T @ [len(net.vertices), 1]
    order = np.argsort(keys, kind="stable")
    shared = np.flatnonzero(np.diff(keys[order]) == 0)
    first, second = order[shared], order[shared + 1]
    branching = first[np.flatnonzero(np.diff(shared) == 1)]
    # Each face is two nodes, one for each of its sides. Those that are one side of a sheet join.
    is_opposed = ends[0, first] == ends[0, second]
    links = [
        np.append(first // 3, first // 3 + count),
        np.append(second // 3 + count * is_opposed, second // 3 + count * ~is_opposed),
    ]
    graph = coo_array((np.ones(2 * len(shared)), links), (2 * count, 2 * count))
    front, back = connected_components(graph, directed=False)[1].reshape(2, -1)
    signs = np.repeat(np.where(front <= back, 1.0, -1.0)[:, None], 3, axis=1)
    if len(undecided := np.append(net.faces[front == back], ends[:, branching])):
        normals, spread = axes_of(net.vertices[net.faces]), np.zeros((len(net.vertices), 3, 3))
        np.add.at(spread, net.faces, np.einsum("fi,fj->fij", normals, normals)[:, None])
        along = np.einsum("fci,fi->fc", np.linalg.eigh(spread)[1][net.faces, :, 2], normals)
        is_decided = np.isin(net.faces, undecided)
        signs[is_decided] = np.where(along < 0, -1, 1)[is_decided]
    return signs


def _sides(faces: np.ndarray) -> np.ndarray:
    """Returns a sorted row for each side of each face: lower end, higher end, third corner."""
    sides = np.concatenate([np.roll(faces, shift, axis=1) for shift in range(3)])
    sides[:, :2].sort(axis=1)
    return sides[np.lexsort(sides.T[::-1])]


def of_faces(vertices: np.ndarray, faces: np.ndarray, repairs: list[str]) -> Net:
    return Net(vertices, np.unique(_sides(faces)[:, :2], axis=0), faces, repairs)


def _grid(shape: Grid) -> Net:
    """Builds a grid. Vertex i * (cells along v + 1) + j lies i cells along u and j along v."""
    cells, sides = np.array(shape.resolution), np.array([shape.u, shape.v])
    if np.linalg.norm(np.cross(*sides)) < 0.1 * np.prod(np.linalg.norm(sides, axis=1)):
        raise InputError("`u` and `v` are nearly parallel")
    if np.prod(cells + 1) > MAX_VERTICES:
        raise InputError(f"has more than {MAX_VERTICES:,} vertices")
    vertices = place(shape, shape.origin + lattice(cells + 1) / cells @ sides)
    corners, row = lattice(cells), cells[1] + 1
    quads = (corners @ [row, 1])[:, None] + [0, row, row + 1, 1]
    # Diagonals alternate, so that the cloth folds as easily one way as the other.
    quads = np.where(corners.sum(axis=1)[:, None] % 2, np.roll(quads, 1, axis=1), quads)
    return of_faces(vertices, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), [])


def _sheet(shape: Mesh) -> Net:
    from taichi_sim.geometry.meshes import MeshSolid

    mesh = build_solid(shape, 3)
    assert isinstance(mesh, MeshSolid)
    corners = mesh.vertices[mesh.faces]
    longest = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    sound = areas(mesh.vertices, mesh.faces) > 1e-4 * longest**2
    if not sound.any():
        raise InputError("has no triangle with an area")
    repairs = [] if sound.all() else [f"has {np.sum(~sound)} triangles without area, left out"]
    used, faces = np.unique(mesh.faces[sound], return_inverse=True)
    return of_faces(mesh.vertices[used], faces.reshape(-1, 3), repairs)


def _helix(shape: Helix) -> np.ndarray:
    start, axis = np.array(shape.start), np.subtract(shape.end, shape.start)
    count = shape.segments or int(np.ceil(SEGMENTS_PER_TURN * abs(shape.turns)))
    along, side = np.linspace(0, 1, count + 1)[:, None], any_normal(unit(axis))
    angles = 2 * np.pi * shape.turns * along
    around = np.cos(angles) * side + np.sin(angles) * np.cross(unit(axis), side)
    return start + along * axis + shape.radius * around


def _rope(shape: Line | Helix | Polyline, dimensions: int) -> Net:
    if isinstance(shape, Line):
        points = np.array([shape.start, shape.end])
    elif isinstance(shape, Helix):
        points = _helix(shape)
    elif shape.file is None:
        points = shape.scale * np.array(shape.points)
    else:
        points = shape.scale * DataTable(shape.file, "x").points(dimensions)
    is_closed = isinstance(shape, Polyline) and shape.closed
    if is_closed:
        is_repeated = np.linalg.norm(points[-1] - points[0]) <= 1e-6 * np.ptp(points, axis=0).max()
        points = np.vstack([points[: len(points) - is_repeated], points[:1]])
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    distinct = np.append(True, steps > 1e-9 * steps.sum())
    if distinct.sum() < 2:
        raise InputError("has no length")
    repairs = (
        [] if distinct.all() else [f"has {np.sum(~distinct)} segments without length, left out"]
    )
    points = points[distinct]
    along = np.append(0, np.cumsum(steps))[distinct]
    if shape.segments:
        even = np.linspace(0, along[-1], shape.segments + 1)
        points = np.column_stack([np.interp(even, along, column) for column in points.T])
    edges = np.arange(len(points) - 1)[:, None] + [0, 1]
    if is_closed:
        if len(edges) < 3:
            raise InputError("is `closed`, and so needs at least three segments")
        points, edges = points[:-1], edges % len(edges)
    return Net(place(shape, points), edges, np.zeros((0, 3), dtype=int), repairs)
