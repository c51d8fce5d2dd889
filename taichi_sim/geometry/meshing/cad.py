"""Meshing by Netgen: exact shapes through OpenCASCADE, and closed surfaces of triangles."""

from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from netgen import occ, stl
from netgen.meshing import MeshingParameters
from scipy.spatial.transform import Rotation

from taichi_sim.errors import InputError
from taichi_sim.geometry.meshes import MeshSolid, placement_of
from taichi_sim.geometry.meshing.process import Arrays
from taichi_sim.geometry.meshing.recipe import Recipe, require_room
from taichi_sim.geometry.meshing.reentrant import points_along, reentrant_edges
from taichi_sim.geometry.solids import Difference, Kind, Primitive, Solid, Union, in_space
from taichi_sim.geometry.volume_mesh import VolumeMesh

SETTINGS = {"grading": 0.5, "curvaturesafety": 1.5, "segmentsperedge": 0.2, "closeedgefac": None}
"""Quadratic elements follow a curve and a thin wall with fewer elements than Netgen's default."""
SPOT, REENTRANT = 6, 2
"""How many times smaller the elements are at a recipe's `spots`, and at a re-entrant edge."""
STEEP = 0.7
"""The `grading` of a body with such edges. They are long, so a gentle one would refine it all."""
SLIVER = 0.03
"""A border is not followed where it would cut off a flake thinner than this, in element sizes."""
REACH = 400.0
"""A length beyond the solid, in the recipe's unit, at which larger shapes end."""
_TO_VTK = {6: [0, 1, 2, 5, 3, 4], 10: [0, 1, 2, 3, 4, 7, 5, 6, 8, 9]}


def fill_exact(recipe: Recipe) -> Arrays:
    modeller = _Modeller(recipe)
    whole, size, unit = modeller.shape(recipe.solid), modeller.dimensions, modeller.unit
    volume, area = modeller.measures(whole)
    chosen = recipe.size_for(volume * unit**size, area * unit ** (size - 1))
    regions = [(modeller.shape(each), own) for each, own in recipe.regions]
    cuts = [each for each, _ in regions] + [modeller.shape(each) for each in recipe.borders]
    cuts = [each for each in cuts if not modeller.cuts_a_flake(whole, each, chosen / unit)]
    pieces = modeller.pieces(occ.Glue([whole, *cuts]) if cuts else whole)
    pieces = [each for each in pieces if not cuts or modeller.is_within(each, whole)]
    for region, own in regions:
        for piece in pieces:
            if own and modeller.is_within(piece, region):
                require_room(piece.mass * unit**size, own, size)
                piece.maxh = own / unit
    settings = MeshingParameters(maxh=chosen / unit, **SETTINGS)
    geometry = occ.OCCGeometry(occ.Compound(pieces), dim=size)
    return _meshed(recipe, geometry, settings, chosen, volume)


def fill_surface(recipe: Recipe) -> Arrays:
    solid, (origin, unit) = recipe.solid, recipe.frame
    assert isinstance(solid, MeshSolid)
    vertices, faces = solid.without_slivers()
    surface = trimesh.Trimesh((vertices - origin) / unit, faces, process=False)
    chosen = recipe.size_for(surface.volume * unit**3, surface.area * unit**2)
    Path("surface.stl").write_text(trimesh.exchange.stl.export_stl_ascii(surface))
    settings = MeshingParameters(maxh=chosen / unit, **SETTINGS)
    return _meshed(recipe, stl.STLGeometry("surface.stl"), settings, chosen, surface.volume)


def step_triangles(data: bytes) -> Arrays:
    """Returns the surface of a STEP file, in millimetres whatever unit it states."""
    Path("part.step").write_bytes(data)
    shape = _read_step(Path("part.step"))
    low, high = shape.bounding_box
    settings = SETTINGS | {"curvaturesafety": 4, "maxh": (high - low).Norm() / 10}
    mesh = occ.OCCGeometry(shape).GenerateMesh(perfstepsend=4, **settings)
    return {"vertices": mesh.Coordinates(), "faces": mesh.Elements2D().NumPy()["nodes"][:, :3] - 1}


def _read_step(file: Path) -> Any:
    try:
        solids = list(occ.OCCGeometry(str(file)).shape.solids)
    except Exception as error:  # OpenCASCADE has many kinds.
        raise InputError("is not a readable STEP file") from error
    if not solids:
        raise InputError("holds no solid", fix="Export the part as a solid, and not as surfaces.")
    return reduce(add, solids)


def _meshed(recipe: Recipe, geometry: Any, settings: Any, size: float, volume: float) -> Arrays:
    (origin, unit), dimensions = recipe.frame, len(recipe.solid.middle)

    def restrict(points: np.ndarray, times: float) -> None:
        for x, y, z in in_space(points):
            settings.RestrictH(x=x, y=y, z=z, h=size / unit / times)

    restrict((np.reshape(recipe.spots, (-1, dimensions)) - origin) / unit, SPOT)
    mesh = _generated(geometry, settings, dimensions)
    if len(edges := reentrant_edges(mesh)):
        restrict(points_along(mesh, edges, size / unit / REENTRANT), REENTRANT)
        if not recipe.spots:
            settings = MeshingParameters(settings, grading=STEEP)
        mesh = _generated(geometry, settings, dimensions)
    measures = {"size": np.array(size), "volume": np.array(volume * unit**dimensions)}
    return {"nodes": origin + unit * mesh.nodes, "cells": mesh.cells} | measures


def _generated(geometry: Any, settings: Any, dimensions: int) -> VolumeMesh:
    mesh = geometry.GenerateMesh(mp=settings)
    mesh.SecondOrder()
    elements = mesh.Elements3D() if dimensions == 3 else mesh.Elements2D()
    if not len(elements):
        raise RuntimeError("it made no elements")
    cells = elements.NumPy()["nodes"][:, _TO_VTK[10 if dimensions == 3 else 6]] - 1
    return VolumeMesh.of_cells(mesh.Coordinates()[:, :dimensions], cells)


class _Modeller:
    """Makes OpenCASCADE's shapes, in the frame of a recipe."""

    def __init__(self, recipe: Recipe) -> None:
        self.origin, self.unit = recipe.frame
        self.dimensions = len(self.origin)

    def pieces(self, shape: Any) -> list[Any]:
        return list(shape.solids if self.dimensions == 3 else shape.faces)

    def measures(self, shape: Any) -> tuple[float, float]:
        """Returns the volume and the area, or in 2D the area and the perimeter."""
        skin = shape.faces if self.dimensions == 3 else shape.edges
        return sum(each.mass for each in self.pieces(shape)), sum(each.mass for each in skin)

    def is_within(self, piece: Any, shape: Any) -> bool:
        return self.measures(piece * shape)[0] > piece.mass / 2

    def cuts_a_flake(self, whole: Any, cut: Any, size: float) -> bool:
        for piece in (*self.pieces(whole * cut), *self.pieces(whole - cut)):
            volume, area = self.measures(piece)
            if 2 * volume / area < SLIVER * min(size, area ** (1 / (self.dimensions - 1))):
                return True
        return False

    def shape(self, solid: Solid) -> Any:
        if isinstance(solid, Union):
            return self._merged(reduce(add, map(self.shape, solid.parts)))
        if isinstance(solid, Difference):
            return self.shape(solid.kept) - self.shape(solid.removed)
        if isinstance(solid, Primitive):
            own = self._bounded(solid)
            return self._in_space(own) if self.dimensions == 3 else self._in_plane(own)
        return self._step(solid) if isinstance(solid, MeshSolid) else self._picture(solid)

    def _merged(self, shape: Any) -> Any:
        return shape.UnifySameDomain() if self.dimensions == 2 else shape

    def _bounded(self, solid: Primitive) -> Primitive:
        """Returns it in the mesher's frame. A half-space or a huge box ends at `REACH`."""
        center, half = (solid.center - self.origin) / self.unit, solid.half / self.unit
        own = replace(solid, center=center, half=half, rounding=solid.rounding / self.unit)
        if solid.kind == Kind.CYLINDER or solid.rounding:
            return own
        low, high = own.axes @ center - half, own.axes @ center + half
        if solid.kind == Kind.HALF_SPACE:
            low[0] = -np.inf
        low, high = np.clip(low, -REACH, REACH - 1), np.clip(high, 1 - REACH, REACH)
        return Primitive(Kind.BOX, (low + high) / 2 @ own.axes, own.axes, (high - low) / 2)

    def _in_space(self, solid: Primitive) -> Any:
        along, radius = solid.half[0] * solid.axes[0], solid.rounding or solid.half[1]
        if solid.kind == Kind.BOX and not solid.rounding:
            turn = solid.axes.T * [1, 1, np.linalg.det(solid.axes)]
            return _placed(occ.Box(tuple(-solid.half), tuple(solid.half)), turn, solid.center)
        ends = [tuple(solid.center + side * along) for side in (-1, 1)]
        if not solid.half[0]:
            return occ.Sphere(ends[0], radius)
        shaft = occ.Cylinder(ends[0], occ.Dir(*solid.axes[0]), r=radius, h=2 * solid.half[0])
        if not solid.rounding:
            return shaft
        # Balls that only touch a shaft would fuse badly with it, so the outline is revolved.
        half, slant = solid.half[0], radius * 0.5**0.5
        wire = [
            occ.ArcOfCircle((half + radius, 0, 0), (half + slant, slant, 0), (half, radius, 0)),
            occ.Segment((half, radius, 0), (-half, radius, 0)),
            occ.ArcOfCircle((-half, radius, 0), (-half - slant, slant, 0), (-half - radius, 0, 0)),
            occ.Segment((-half - radius, 0, 0), (half + radius, 0, 0)),
        ]
        capsule = occ.Face(occ.Wire(wire)).Revolve(occ.Axis((0, 0, 0), occ.X), 360)
        return _placed(capsule, solid.axes.T * [1, 1, np.linalg.det(solid.axes)], solid.center)

    def _in_plane(self, solid: Primitive) -> Any:
        (x, y), radius = solid.half, solid.rounding
        if not radius:
            flat = occ.WorkPlane().RectangleC(2 * x, 2 * y).Face()
        elif not x:
            flat = occ.WorkPlane().Circle(0, 0, radius).Face()
        else:
            start = occ.WorkPlane().MoveTo(-x, -radius)
            flat = start.Line(2 * x).Arc(radius, 180).Line(2 * x).Arc(radius, 180).Face()
        turn = Rotation.from_rotvec([0, 0, np.arctan2(*solid.axes[0, ::-1])]).as_matrix()
        return _placed(flat, turn, in_space(solid.center))

    def _step(self, solid: MeshSolid) -> Any:
        assert solid.file is not None
        matrix, shift = placement_of(solid)
        scale = np.linalg.det(matrix) ** (1 / 3)
        shape = _read_step(solid.file).Scale((0, 0, 0), scale / self.unit)
        return _placed(shape, matrix / scale, (shift - self.origin) / self.unit)

    def _picture(self, solid: Any) -> Any:
        """Fills the outlines from the outside in. Each adds material, or cuts a hole."""
        whole = None
        for area, curve in sorted(solid.outlines(), key=lambda each: -abs(each[0])):
            corners = (curve[:: 1 if area > 0 else -1] - self.origin) / self.unit
            plane = occ.WorkPlane().MoveTo(*corners[0])
            for corner in corners[1:-1]:
                plane = plane.LineTo(*corner)
            face = plane.Close().Face()
            whole = face if whole is None else whole + face if area > 0 else whole - face
        return whole


def _placed(shape: Any, rotation: np.ndarray, shift: np.ndarray) -> Any:
    turn = Rotation.from_matrix(rotation).as_rotvec(degrees=True)
    if (angle := float(np.linalg.norm(turn))) > 1e-12:
        shape = shape.Rotate(occ.Axis((0, 0, 0), occ.Dir(*turn)), angle)
    return shape.Move(occ.Vec(*shift))
