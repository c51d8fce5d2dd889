"""Choosing a mesher for a solid, and checking what it makes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.cell_files import CELL_KINDS, read_cells
from taichi_sim.geometry.mesh_files import STEP_KINDS, kind_of
from taichi_sim.geometry.meshes import MeshSolid, placement_of
from taichi_sim.geometry.meshing import process
from taichi_sim.geometry.meshing.process import MeshingError
from taichi_sim.geometry.meshing.recipe import Recipe
from taichi_sim.geometry.meshing.reentrant import with_singular_elements
from taichi_sim.geometry.solids import Solid, leaves
from taichi_sim.geometry.volume_mesh import VolumeMesh, cone_volumes

VOLUME_ERROR = 0.03
"""The most by which the elements' volume may differ from the solid's."""


def own_cells(solid: Solid) -> VolumeMesh | None:
    """Returns the elements of a solid that is a file of tetrahedra, where it is placed."""
    if not (isinstance(solid, MeshSolid) and solid.file and kind_of(solid.file) in CELL_KINDS):
        return None
    (matrix, shift), mesh = placement_of(solid), read_cells(solid.file)
    return VolumeMesh(mesh.nodes @ matrix.T + shift, mesh.cells)


def fill_with_elements(recipe: Recipe) -> tuple[VolumeMesh, float]:
    """Returns the elements and their size [m]. Netgen's are better, and fTetWild fails less."""
    solid = recipe.solid
    solid.require_inside()
    parts = leaves(solid) + [leaf for region, _ in recipe.regions for leaf in leaves(region)]
    if all(map(_is_exact, parts)):
        borders = tuple(each for each in recipe.borders if all(map(_is_exact, leaves(each))))
        try:
            return _filled("cad:fill_exact", replace(recipe, borders=borders))
        except MeshingError:
            if len(solid.middle) == 2:
                raise
    if any(size for _, size in recipe.regions):
        cause = "can have an `element_size` for a region only if it is made of primitives or STEP"
        raise InputError(cause, fix="Give one `element_size` for the whole body.")
    recipe = replace(recipe, borders=())
    if isinstance(solid, MeshSolid) and not recipe.regions and solid.exact_moments():
        with suppress(MeshingError):
            return _filled("cad:fill_surface", recipe)
    return _filled("wild:fill_any", replace(recipe, spots=()))


def _is_exact(part: Solid) -> bool:
    return not isinstance(part, MeshSolid) or bool(part.file and kind_of(part.file) in STEP_KINDS)


def _filled(function: str, recipe: Recipe) -> tuple[VolumeMesh, float]:
    found = process.call(function, recipe)
    size, volume = float(found["size"]), float(found["volume"])
    if not len(found["cells"]):
        raise MeshingError("cannot be filled: it encloses no volume")
    mesh = VolumeMesh.of_cells(found["nodes"], found["cells"])
    filled = cone_volumes(mesh.nodes[mesh.boundary] - recipe.solid.middle).sum()
    if abs(filled / volume - 1) > VOLUME_ERROR or not mesh.straight_volumes().min() > 0:
        cause = f"cannot be filled: its elements of {size:.3g} m have {filled / volume:.0%} of its"
        fix = "Use a smaller `element_size`, or mend the shape there."
        raise MeshingError(f"{cause} volume, and differ most at {_worst(mesh, recipe)}", fix=fix)
    if not recipe.size:  # A run's stored scene asks for the same mesh by its size.
        process.remember(found, function, replace(recipe, size=size))
    return with_singular_elements(mesh).in_spatial_order(), size


def _worst(mesh: VolumeMesh, recipe: Recipe) -> list[float]:
    """Returns the point [m] of the elements' surface that lies furthest from the solid's."""
    middles = mesh.nodes[mesh.boundary].mean(axis=1)
    return [
        float(f"{each:.3g}") for each in middles[np.abs(recipe.solid.distance(middles)).argmax()]
    ]
