"""Meshing by fTetWild (Hu et al. 2020), which takes any soup of triangles.

It fills a box around all surfaces, and the elements that lie in the solid are then kept.
"""

from typing import Any

import numpy as np
import pytetwild
import trimesh

from taichi_sim.geometry.meshes import MeshSolid, border_of
from taichi_sim.geometry.meshing.process import Arrays
from taichi_sim.geometry.meshing.recipe import Recipe
from taichi_sim.geometry.solids import Primitive, Solid, leaves
from taichi_sim.geometry.tessellation import tessellate
from taichi_sim.geometry.volume_mesh import connected

ENVELOPE = 0.01
"""How far the elements may stray from the surfaces, in the lesser of their size and a wall's."""
SAMPLES = 50_000


def fill_any(recipe: Recipe) -> Arrays:
    solid, (origin, unit) = recipe.solid, recipe.frame
    own = _surface(leaves(solid), recipe)
    volume, area = solid.volume(0), _area(solid, own, 1e-3 * unit)
    size = recipe.size_for(volume, area)
    regions = [leaf for region, _ in recipe.regions for leaf in leaves(region)]
    soup = own + _surface(regions, recipe) if regions else own
    vertices, cells = pytetwild.tetrahedralize(
        (np.asarray(soup.vertices) - origin) / unit,
        np.asarray(soup.faces, np.int32),
        edge_length_abs=size / unit,
        epsilon=ENVELOPE * min(size, 2 * volume / area) / np.linalg.norm(soup.extents),
        num_threads=1,  # More would make another mesh each time.
        disable_filtering=True,
    )
    nodes = origin + unit * vertices
    cells = cells[solid.contains(nodes[cells].mean(axis=1))]
    return {"nodes": nodes, "cells": cells, "size": np.array(size), "volume": np.array(volume)}


def _surface(parts: list[Solid], recipe: Recipe) -> Any:
    """Returns the parts' triangles, cut off a little outside the recipe's solid."""
    (low, high), margin = recipe.solid.bounds, 3 * recipe.frame[1]
    meshes = []
    for part in parts:
        assert isinstance(part, MeshSolid | Primitive)
        if isinstance(part, MeshSolid):
            vertices, faces = _with_lids(part)
        else:
            reach = np.linalg.norm(part.center - low) + 2 * np.linalg.norm(high - low)
            vertices, faces = tessellate(part, float(reach))
        for normal in np.eye(3):
            for side, corner in ((1, low - margin), (-1, high + margin)):
                sliced = trimesh.intersections.slice_faces_plane(
                    vertices, faces, side * normal, corner
                )
                vertices, faces = sliced[:2]
        meshes.append(trimesh.Trimesh(vertices, faces, process=False))
    return trimesh.util.concatenate(meshes)


def _with_lids(mesh: MeshSolid) -> tuple[np.ndarray, np.ndarray]:
    """Returns the surface with a fan over each hole, so that no element reaches through one."""
    if not len(border := border_of(mesh.faces)):
        return mesh.vertices, mesh.faces
    loops = connected(border)
    middles = [mesh.vertices[border[loops == each]].mean(axis=(0, 1)) for each in np.unique(loops)]
    fans = np.column_stack([border, len(mesh.vertices) + loops])
    return np.vstack([mesh.vertices, middles]), np.vstack([mesh.faces, fans])


def _area(solid: Solid, surface: Any, step: float) -> float:
    """Returns the area [m²] of those triangles that have the solid on one side only."""
    points, faces = trimesh.sample.sample_surface(surface, SAMPLES, seed=0)[:2]
    offsets = step * surface.face_normals[faces]
    is_outer = solid.contains(points + offsets) != solid.contains(points - offsets)
    return float(surface.area * is_outer.mean())
