"""Migrating a scene that an earlier release stored, or that starts from such a release's run."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from taichi_sim.scene.document import Document

STORED_SCENES = ("scene.yaml", "job.yaml", "best.yaml", "thresholded.yaml")
"""The files of an output folder that hold a scene."""


def migrated(document: Document) -> Document:
    return _with_its_springs(_with_its_alignment(document))


def _with_its_springs(document: Document) -> Document:
    """A stored grid that does not name its `elements` was made of springs, and so repeats by them.
    One that springs got wrong, with its sides askew or a lattice, takes the default."""
    file, bodies = document.source.file, document.data.get("bodies")
    is_stored = file and file.name in STORED_SCENES and (file.parent / "summary.json").is_file()
    if not (is_stored and isinstance(bodies, dict)):
        return document
    grids = {}
    for name, body in bodies.items():
        with suppress(LookupError, TypeError, ValueError):
            u, v = (np.array(body["shape"][side], float) for side in "uv")
            is_square = abs(u @ v) <= 1e-3 * np.linalg.norm(u) * np.linalg.norm(v)
            if is_square and not {"elements", "lattice"} & body.keys():
                grids[name] = body | {"elements": "springs"}
    return Document(document.data | {"bodies": bodies | grids}, document.source)


def _with_its_alignment(document: Document) -> Document:
    """Adds `align: world` to MPM bodies stored before folder format 3, whose arrays assume it."""
    bodies, initial = document.data.get("bodies"), document.data.get("initial")
    unaligned = {
        name: body | {"align": "world"}
        for name, body in (bodies.items() if isinstance(bodies, dict) else ())
        if isinstance(body, dict) and body.get("type") == "mpm" and "align" not in body
    }
    file, folders = document.source.file, []
    if file and file.name in STORED_SCENES:
        folders.append(file.parent)
    if isinstance(initial, dict) and isinstance(initial.get("run"), str):
        folders.append(document.source.folder / initial["run"])
    if unaligned and any(map(_is_before_format_3, folders)):
        return Document(
            document.data | {"bodies": document.data["bodies"] | unaligned}, document.source
        )
    return document


def _is_before_format_3(folder: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return json.loads((folder / "summary.json").read_bytes())["format_version"] < 3
    return False
