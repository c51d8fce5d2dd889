"""A run folder's finite elements. Another version of a mesher would not make the same."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import InputError, writing_to
from taichi_sim.geometry.volume_mesh import VolumeMesh
from taichi_sim.scene.frames import UNREADABLE


def write_elements(file: Path, meshes: dict[str, VolumeMesh], bodies: dict[str, Any]) -> None:
    """A body's arrays are named by its index in `bodies`, which is the summary's entry."""
    arrays: dict[str, Any] = {}
    for name, mesh in meshes.items():
        index = list(bodies).index(name)
        arrays |= {f"nodes_{index}": mesh.nodes, f"cells_{index}": mesh.cells.astype(np.int32)}
    with writing_to(file):
        np.savez(file, **arrays)


def read_elements(file: Path, bodies: dict[str, Any]) -> dict[str, VolumeMesh]:
    meshed = {name: index for index, name in enumerate(bodies) if "elements" in bodies[name]}
    if not meshed:
        return {}
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
            return {
                name: VolumeMesh(arrays[f"nodes_{index}"], arrays[f"cells_{index}"].astype(int))
                for name, index in meshed.items()
            }
    except (*UNREADABLE, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"is not readable: {error}", file=file) from error
