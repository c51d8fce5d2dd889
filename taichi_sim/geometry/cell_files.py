"""Reading a file of tetrahedra, as Gmsh, Abaqus and ParaView save them."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError, needing_extra
from taichi_sim.geometry.volume_mesh import VolumeMesh

CELL_KINDS = {"vtk": "vtk", "vtu": "vtu", "msh": "gmsh", "inp": "abaqus"}
"""meshio's reader for each suffix."""
FLATTEST = 1e-9
"""The least volume of a tetrahedron, over the cube of its size."""


def read_cells(file: Path) -> VolumeMesh:
    """Returns the tetrahedra in the file's units. Its lines and faces only mark them out."""
    kind = file.suffix.lower().lstrip(".")
    with needing_extra("solids", "A file of tetrahedra"):
        import meshio
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            found = getattr(meshio, CELL_KINDS[kind]).read(str(file))
        blocks = [each for each in found.cells if each.dim == 3 and len(each)]
        types = sorted({each.type for each in blocks})
        if types not in (["tetra"], ["tetra10"]):
            cause = f"holds {' and '.join(types) or 'no 3D'} cells, and must hold only tetrahedra"
            raise InputError(cause, file=file, fix="Export tetrahedra, or the surface as an STL.")
        cells = np.vstack([each.data for each in blocks]).astype(int)
        # Gmsh writes an element once for each group that it is in.
        cells = cells[np.sort(np.unique(np.sort(cells), axis=0, return_index=True)[1])]
        if cells.min() < 0 or not np.isfinite(found.points[cells]).all():
            raise ValueError("a node is missing, or has coordinates that are not numbers")
        mesh = VolumeMesh.of_cells(found.points, cells)
    except InputError:
        raise
    except Exception as error:  # Each of the parsers fails in its own way.
        cause = f"is not a readable {kind.upper()} file: {error or 'it may be cut short'}"
        raise InputError(cause, file=file) from error
    sizes = np.ptp(mesh.nodes[mesh.cells], axis=1).max(axis=1)
    for index in np.flatnonzero(mesh.straight_volumes() <= FLATTEST * sizes**3)[:1]:
        place = [float(f"{each:.4g}") for each in mesh.nodes[mesh.cells[index]].mean(axis=0)]
        raise InputError(f"has a tetrahedron without volume at {place}", file=file)
    return mesh
