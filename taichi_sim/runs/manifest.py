"""Which files of an output folder taichi-sim wrote. All others are the user's, and stay.

The manifest holds each file's digest, so a file that the user has changed counts as the user's.
A file that is still being written has no digest, and is recognised by its name.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from taichi_sim.runs import folders
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.writing import copied_inputs, write_atomically

Manifest = dict[str, str | None]
_BY_NAME = (folders.SUMMARY, TRAJECTORY, folders.JOURNAL)
"""Files recognised by name alone. Nobody edits them, and two may be too large to hash."""


def own_files(folder: Path) -> list[Path]:
    """Lists the files we wrote, including a job's runs and copied inputs. Manifests come last."""
    if folder.is_symlink() and folder.name in (*folders.RUNS_OF_A_JOB, folders.UNFINISHED):
        return []
    listed = _read(folder)
    runs = [
        path
        for name in folders.RUNS_OF_A_JOB
        if folders.JOURNAL in listed and (folder / name).is_dir()
        for path in own_files(folder / name)
    ]
    found = [folder / name for name, digest in listed.items() if _is(folder / name, digest)]
    manifest = [folder / folders.MANIFEST] * (folder / folders.MANIFEST).is_file()
    return [*found, *copied_inputs(folder), *runs, *manifest]


def foreign(folder: Path, names: Iterable[str]) -> list[Path]:
    """Returns the user's files among `names`, or the links that lead to them."""
    manifest, found = _read(folder), list[Path]()
    for name in names:
        run, _, rest = name.partition("/")
        path = folder / run
        if rest and not path.is_symlink() and path.is_dir():
            is_of_a_job = folders.JOURNAL in manifest
            found += foreign(path, [rest]) if is_of_a_job else filter(Path.exists, [path / rest])
        elif (path.exists() or path.is_symlink()) and not _is(path, manifest.get(name, "")):
            found.append(path)
    return found


def claim(folder: Path, names: Iterable[str]) -> None:
    """Lists files in the manifest before they are written. A user's file in the way is renamed."""
    names = [name for name in names if "/" not in name]
    for path in foreign(folder, names):
        set_aside(path)
    _write(folder, _read(folder) | dict.fromkeys(names))


def seal(folder: Path) -> None:
    """Records the digests of the claimed files, and drops those that were never written."""
    manifest = {name: each for name, each in _read(folder).items() if (folder / name).is_file()}
    for name in (name for name, each in manifest.items() if each is None and name not in _BY_NAME):
        manifest[name] = _digest(folder / name)
    _write(folder, manifest)


def set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}_kept_{number}") for number in count(1))
    path.rename(next(each for each in names if not (each.exists() or each.is_symlink())))


def _is(path: Path, digest: str | None) -> bool:
    return path.is_file() and not path.is_symlink() and (digest is None or digest == _digest(path))


def _digest(file: Path) -> str:
    total = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            total.update(chunk)
    return total.hexdigest()


def _write(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / folders.MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _read(folder: Path) -> Manifest:
    """Reads the manifest, keeping only names that taichi-sim writes, whatever else it lists."""
    manifest = _json(folder / folders.MANIFEST) or dict.fromkeys(_inferred(folder))
    return {name: each for name, each in manifest.items() if folders.is_ours(name)}


def _inferred(folder: Path) -> list[str]:
    """Infers the written files from the summary. Folders before format 3 have no manifest."""
    summary = _json(folder / folders.SUMMARY)
    if not isinstance(version := summary.get("format_version"), int):
        return []
    kind = folders.kind_of(folder, summary)
    if version >= 3:  # The folder was copied without its hidden files.
        return [name for name in _BY_NAME if (folder / name).is_file()]
    if kind == "sweep":
        return [folders.SUMMARY, folders.RESULTS]
    if kind == "run":
        has_cloth = '"cloth"' in json.dumps(summary.get("bodies"))
        of_a_job = folder.name in folders.RUNS_OF_A_JOB
        return [
            *(each for each in folders.RUN_FILES if each != folders.EVENTS),
            *[folders.FACES] * has_cloth,
            *[folders.SENSITIVITIES] * of_a_job,
        ]
    if kind != "job" or "designs" not in summary:
        return list(folders.JOB_FILES) * (kind == "job")
    video = folders.PREVIEW if (folder / folders.PREVIEW).exists() else folders.VIDEO
    names = [*folders.JOB_FILES, *folders.FINAL_FILES, video, *map(str, summary["designs"] or ())]
    names += [folders.THRESHOLDED] * ("thresholded_loss" in summary)
    return names + [folders.VERIFICATION] * ("variants" in _json(folder / folders.VERIFICATION))


def _json(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(found := json.loads(file.read_bytes()), dict):
            return found
    return {}
