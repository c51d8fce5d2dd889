"""A sewing pattern's flat panels as triangles, which follow the panels' corners.

A point of a panel is a complex number here, so a curve keeps its shape as its ends move.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import igl
import numpy as np
import pythoncdt as cdt
from scipy.sparse import block_diag, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import place
from taichi_sim.geometry.frames import axes_of
from taichi_sim.geometry.nets import corner_signs, differences, of_faces
from taichi_sim.scene.patterns import (
    Edge,
    Pattern,
    PatternFile,
    SewingPanel,
    StitchSide,
    read_pattern,
)

SAMPLES = 200
"""How many points a curve's length is measured on."""
MOST_GATHER = 2.5
"""How many times longer one side of a stitch may be than the other."""
MAX_VERTICES = 200_000
SMOOTHINGS = 4


def corners_of(source: PatternFile, shape: Pattern) -> Any:
    """Returns all panels' corners [m], (corners, 2), differentiable in the shape's numbers."""
    given = np.vstack([each.vertices for each in source.pattern.panels.values()])
    return given / source.properties.units_in_meter * anp.array(shape.scale) + anp.array(
        shape.offsets
    )


def curve_of(panel: SewingPanel, edge: Edge) -> np.ndarray:
    """Returns points along an edge, in the frame in which it runs from 0 to 1."""
    t, own = np.linspace(0, 1, SAMPLES + 1), edge.curvature
    if own is None:
        return t + 0j
    if own.type != "circle":
        points = [0 * t, *(complex(*each) + 0 * t for each in own.params), 1 + 0 * t]
        while len(points) > 1:
            points = [(1 - t) * a + t * b for a, b in pairwise(points)]
        return points[0]
    radius, is_large, is_right = own.params
    chord = math.dist(*(panel.vertices[end] for end in edge.endpoints))
    half = np.arcsin(min(chord / max(2 * abs(radius), 1e-30), 1))
    angle = 2 * (np.pi - half if is_large else half) * (1 if is_right else -1)
    return np.expm1(1j * angle * t) / np.expm1(1j * angle)


def outlines_of(source: PatternFile, corners: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Returns the points [m] along each edge of each panel."""
    found, waiting = {}, corners @ [1, 1j]
    for name, panel in source.pattern.panels.items():
        own, waiting = np.split(waiting, [len(panel.vertices)])
        ends = (own[list(edge.endpoints)] for edge in panel.edges)
        found[name] = [
            a + (b - a) * curve_of(panel, edge)
            for edge, (a, b) in zip(panel.edges, ends, strict=True)
        ]
    return found


@dataclass(frozen=True)
class Panels:
    """All panels of a pattern, before they are sewn."""

    source: PatternFile
    corners: np.ndarray
    """The corners that it was meshed for [m], (corners, 2)."""
    points: np.ndarray
    """The vertices in their panels [m], (vertices, 2)."""
    faces: np.ndarray
    weights: np.ndarray
    """How each vertex follows each corner, as complex factors, (vertices, corners)."""
    placed: np.ndarray
    """The vertices where the pattern puts them around the body [m], (vertices, 3)."""
    seams: list[np.ndarray]
    """For each stitch, the pairs of vertices that it joins, (pairs, 2)."""
    welded: np.ndarray
    """The vertex of the sewn garment that each vertex becomes, (vertices,)."""

    def flat(self, shape: Pattern) -> Any:
        """Returns the faces' corners along the warp and the weft [m], (faces, 3, 2)."""
        moves = corners_of(self.source, shape) - self.corners
        turned = moves[:, ::-1] * np.array([-1.0, 1.0])
        points = (
            self.points + anp.dot(self.weights.real, moves) + anp.dot(self.weights.imag, turned)
        )
        return points[self.faces][..., ::-1]

    def describe(self, stitch: int) -> str:
        return _describe(self.source, stitch)


def _describe(source: PatternFile, stitch: int) -> str:
    first, second = source.pattern.stitches[stitch][:2]
    return f"stitch {stitch}, from {first} to {second},"


def mesh_panels(shape: Pattern) -> Panels:
    source = read_pattern(shape.file)
    corners = corners_of(source, shape)
    outlines = outlines_of(source, corners)
    counts = _divisions(source, outlines, shape.edge_length)
    stitched = {side for stitch in source.pattern.stitches for side in stitch[:2]}
    points, faces, weights, placed, chains = list[np.ndarray](), [], [], [], {}
    for name, panel in source.pattern.panels.items():
        first, sides = (
            sum(map(len, points)),
            [StitchSide(panel=name, edge=at) for at in range(len(panel.edges))],
        )
        ring, follows = _ring(panel, outlines[name], [counts[side] for side in sides])
        stops = np.cumsum([0, *(counts[side] for side in sides)])
        is_seam = np.zeros(len(ring), bool)
        for side, start, stop in zip(sides, stops, stops[1:], strict=False):
            chains[side] = first + np.arange(start, stop + 1) % len(ring)
            is_seam[chains[side] - first] |= side in stitched
        try:
            own, triangles = _filled(ring, is_seam, shape.edge_length)
        except RuntimeError:
            raise InputError(f"has a panel, '{name}', whose outline crosses itself") from None
        points.append(own)
        faces.append(first + triangles)
        weights.append(_extended(own, triangles, follows))
        turn = Rotation.from_euler("xyz", panel.rotation, degrees=True).as_matrix()
        shift = np.array(panel.translation) / source.properties.units_in_meter
        placed.append(place(shape, own @ turn[:, :2].T + shift))
    x = np.vstack(placed)
    seams = [
        _seam(source, x, [chains[side] for side in each[:2]], len(each) > 2)
        for each in source.pattern.stitches
    ]
    links = differences(np.vstack([np.zeros((0, 2), int), *seams]), len(x))
    welded = connected_components(links.T @ links, directed=False)[1]
    following = block_diag([csr_array(each) for each in weights]).toarray()
    return Panels(
        source,
        corners,
        np.vstack(points),
        _outwards(np.vstack(faces), x, welded),
        following,
        x,
        seams,
        welded,
    )


def _outwards(faces: np.ndarray, x: np.ndarray, welded: np.ndarray) -> np.ndarray:
    """Turns the faces of all panels to the garment's outside."""
    sewn = of_faces(x[np.unique(welded, return_index=True)[1]], welded[faces], [])
    faces = np.where(corner_signs(sewn)[:, :1] > 0, faces, faces[:, ::-1])
    is_outwards = np.sum(axes_of(x[faces]) * (x[faces[:, 0]] - x.mean(axis=0))) >= 0
    return np.ascontiguousarray(faces if is_outwards else faces[:, ::-1])


def _divisions(
    source: PatternFile, outlines: dict[str, list[np.ndarray]], spacing: float
) -> dict[StitchSide, int]:
    """Returns each edge's number of segments. The two sides of a stitch have the same."""
    lengths = {
        StitchSide(panel=name, edge=at): np.abs(np.diff(curve)).sum()
        for name, own in outlines.items()
        for at, curve in enumerate(own)
    }
    extents = [np.ptp(_xy(np.concatenate(own)), axis=0) for own in outlines.values()]
    if sum(each.prod() for each in extents) > MAX_VERTICES * spacing**2:
        fix = "Raise `edge_length`, and see that `units_in_meter` is right."
        raise InputError(f"would have over {MAX_VERTICES:,} vertices", fix=fix)
    if max(map(max, extents)) < 2 * spacing:
        raise InputError("has no panel that is twice as large as `edge_length`")
    for index, stitch in enumerate(source.pattern.stitches):
        first, second = (lengths[side] for side in stitch[:2])
        if max(first, second) > MOST_GATHER * min(first, second) + spacing / 2:
            sizes = f"its sides are {first:.3g} and {second:.3g} m long"
            raise InputError(f"has a {_describe(source, index)} that cannot close: {sizes}")
        lengths |= dict.fromkeys(stitch[:2], (first + second) / 2)
    least = 2 if min(map(len, outlines.values())) == 2 else 1
    return {side: max(round(each / spacing), least) for side, each in lengths.items()}


def _xy(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag])


def _ring(
    panel: SewingPanel, curves: list[np.ndarray], counts: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the outline's vertices, evenly along each edge, and how they follow the corners."""
    ring, follows = [], []
    for edge, curve, count in zip(panel.edges, curves, counts, strict=True):
        along = np.append(0, np.cumsum(np.abs(np.diff(curve))))
        own = np.interp(np.arange(count) / count * along[-1], along, curve)
        shares, ends = (
            (own - curve[0]) / (curve[-1] - curve[0]),
            np.eye(len(panel.vertices))[list(edge.endpoints)],
        )
        ring.append(own)
        follows.append(np.column_stack([1 - shares, shares]) @ ends)
    return _xy(np.concatenate(ring)), np.vstack(follows)


def _triangulated(points: np.ndarray, outline: int) -> np.ndarray:
    """Returns the constrained Delaunay triangles within the first `outline` points' ring."""
    mesh: Any = cdt.Triangulation(
        cdt.VertexInsertionOrder.AUTO, cdt.IntersectingConstraintEdges.NOT_ALLOWED, 0.0
    )
    mesh.insert_vertices(np.ascontiguousarray(points))
    mesh.insert_edges(((np.arange(outline)[:, None] + [0, 1]) % outline).astype(np.uintc))
    mesh.erase_outer_triangles_and_holes()
    return np.array([each.vertices for each in mesh.triangles], int).reshape(-1, 3)


def _filled(ring: np.ndarray, is_seam: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Fills an outline with nearly equilateral triangles."""
    low, high, count = ring.min(axis=0), ring.max(axis=0), len(ring)
    steps = spacing * np.array([3**0.5 / 2, 1])
    columns, rows = np.indices(np.ceil((high - low) / steps).astype(int) + 1).reshape(2, -1)
    inner = low + steps * np.column_stack([columns, rows + columns % 2 / 2])
    border = np.vstack([ring, (ring + np.roll(ring, 1, axis=0)) / 2])
    inner = inner[points_in_poly(inner, ring) & (KDTree(border).query(inner)[0] > 0.6 * spacing)]
    points = np.vstack([ring, inner])
    # An edge straight from one seam to another would coincide with the other panel's.
    edges = igl.edges(_triangulated(points, count))
    edges = edges[(edges < count).all(axis=1)]
    is_chord = is_seam[edges].all(axis=1) & ~np.isin(np.ptp(edges, axis=1), [1, count - 1])
    points = np.vstack([points, points[edges[is_chord]].mean(axis=1)])
    for _ in range(SMOOTHINGS):
        neighbours = csr_array(igl.adjacency_matrix(_triangulated(points, count)))
        middles = (neighbours @ points / neighbours.sum(axis=1)[:, None])[count:]
        points[count:] = np.where(points_in_poly(middles, ring)[:, None], middles, points[count:])
    return points, _triangulated(points, count)


def _extended(points: np.ndarray, faces: np.ndarray, on_outline: np.ndarray) -> np.ndarray:
    """Returns the harmonic extension of values on a panel's outline to all its vertices."""
    count = len(on_outline)
    if count == len(points):
        return on_outline
    laplacian = igl.cotmatrix(points, faces)
    pulls = -(laplacian[count:, :count] @ on_outline)
    solve = splu(laplacian[count:, count:].tocsc()).solve
    return np.vstack([on_outline, solve(pulls.real) + 1j * solve(pulls.imag)])


def _seam(
    source: PatternFile, x: np.ndarray, sides: list[np.ndarray], is_turned: bool
) -> np.ndarray:
    """Pairs the vertices of two edges. Those of consistent loops run against each other. Otherwise
    each end goes to the nearer one."""
    ways = [np.column_stack([sides[0], sides[1][::step]]) for step in (-1, 1)]
    if source.properties.normalized_edge_loops:
        return ways[is_turned]
    return min(ways, key=lambda pairs: np.sum(np.diff(x[pairs], axis=1) ** 2))
