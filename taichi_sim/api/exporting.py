"""Exporting a run folder, or a job folder's best run or design."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.api.progress import progress_bar
from taichi_sim.errors import InputError, SceneWarning
from taichi_sim.exports.arrays import write_arrays
from taichi_sim.exports.gltf import write_gltf
from taichi_sim.exports.glyphs import attachment_glyphs, force_glyphs
from taichi_sim.exports.pieces import BodyPiece, Piece
from taichi_sim.exports.sequences import frame_names, is_frame, write_sequence
from taichi_sim.exports.usd import write_usd
from taichi_sim.geometry.building import METRES
from taichi_sim.model.model import Model
from taichi_sim.model.thresholding import IN_PIECES
from taichi_sim.runs import folders
from taichi_sim.runs.designs import solids_as_stl
from taichi_sim.runs.drafts import drafts_for, require_free
from taichi_sim.runs.playback import RunPlayback, runs_in
from taichi_sim.runs.summary import read_summary
from taichi_sim.scene.loading import read_scene

WRITERS = {
    **dict.fromkeys((".usdc", ".usda", ".usd"), write_usd),
    **dict.fromkeys((".pvd", ".ply", ".obj"), write_sequence),
    ".glb": write_gltf,
    ".npz": write_arrays,
}


def export(
    folder: Path,
    file: Path,
    *,
    surface: bool,
    units: str | None,
    force: bool,
    progress: bool,
    thickness: float | None = None,
    contact_forces: bool = False,
    attachments: bool = False,
) -> dict[str, Any]:
    """Exports a folder and lists the files. None of them appears until all are complete."""
    kind = file.suffix.lower()
    if kind not in (*WRITERS, ".stl"):
        raise InputError(f"must end in {', '.join(WRITERS)} or .stl", file=file)
    if kind == ".stl":
        if contact_forces or attachments:
            key = "--attachments" if attachments else "--contact-forces"
            raise InputError("is for a run, and an .stl is a design", key=key)
        return _export_design(folder, file, units or "mm", thickness, force)
    if units:
        raise InputError("is for an .stl design; a run is exported in metres", key="--units")
    if thickness is not None:
        raise InputError("is for the .stl of a 2D design", key="--thickness")
    playback = RunPlayback(list(runs_in(folder).values())[-1])
    names = frame_names(file, len(playback.times)) if WRITERS[kind] is write_sequence else []
    names += [file.name] * (kind not in (".ply", ".obj"))
    stale = _frames_of_earlier_exports(file, names) if WRITERS[kind] is write_sequence else []
    for each in (*map(file.with_name, names), *stale):
        require_free(each, force)
    for each in (each for each in stale if not is_frame(each)):
        cause = "would be played as a later frame, but is no export of taichi-sim's"
        raise InputError(cause, file=each, fix="Choose another name.")
    surface = surface or kind == ".glb"
    pieces: list[Piece] = [BodyPiece(playback, body, surface) for body in playback.model.bodies]
    pieces += attachment_glyphs(playback) if attachments else []
    pieces += force_glyphs(playback) if contact_forces else []
    with drafts_for(file) as drafts:
        with progress_bar("exporting", len(playback.times), progress) as advance:
            WRITERS[kind](playback, pieces, drafts / file.name, advance)
        for name in names:
            (drafts / name).replace(file.with_name(name))
    for each in stale:
        each.unlink()
    return {
        "status": "done",
        "frames": len(playback.times),
        "files": [str(file.with_name(name)) for name in names],
    }


def _frames_of_earlier_exports(file: Path, names: list[str]) -> list[Path]:
    """Returns the frame files left by a longer export, which would play after this one's."""
    count = len(names) - (file.name in names)
    found = list[Path]()
    while (later := file.with_name(frame_names(file, count + len(found) + 1)[-1])).exists():
        found.append(later)
    return found


def _export_design(
    folder: Path, file: Path, units: str, thickness: float | None, force: bool
) -> dict[str, Any]:
    for message in read_summary(folder).get("warnings", ()):
        if IN_PIECES in message:
            raise InputError(message, file=folder)
    require_free(file, force)
    scenes = [folder / name for name in (folders.THRESHOLDED, folders.BEST_SCENE, folders.SCENE)]
    model = Model(read_scene(next((each for each in scenes if each.is_file()), scenes[1])))
    if not (solids := [body for body in model.bodies if body.interior]):
        fix = "A job writes a design of cloth or rope as design.obj, or in 2D as design.svg."
        raise InputError("has no solid or MPM body", file=folder, fix=fix)
    _check_thickness(model, thickness, folder)
    numbers = model.parameters.numbers
    pieces = [(body, body.solid_points(numbers)) for body in solids]
    with drafts_for(file) as drafts:
        (drafts / file.name).write_bytes(solids_as_stl(pieces, numbers, METRES[units], thickness))
        (drafts / file.name).replace(file)
    return {"status": "done", "frames": 1, "files": [str(file)]}


def _check_thickness(model: Model, thickness: float | None, folder: Path) -> None:
    if thickness is None:
        if model.dimensions == 2:
            fix = "Make a plate of it with --thickness, in metres."
            raise InputError("has no solid in 3D", file=folder, fix=fix)
        return
    if model.dimensions == 3:
        raise InputError("is for a 2D design, and this one is in 3D", key="--thickness")
    if not 0 < thickness < math.inf:
        raise InputError(f"must be above 0, but is {thickness:g}", key="--thickness")
    size = np.ptp(np.vstack([body.rest.bounds for body in model.bodies]), axis=0).max()
    if thickness > 10 * size:
        message = f"--thickness is in metres: {thickness:g} m, for a design of {size:.3g} m"
        warnings.warn(message, SceneWarning, stacklevel=4)
