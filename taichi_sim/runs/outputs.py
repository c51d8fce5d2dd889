"""Writes to an output folder. Old results are replaced only on request, and by complete ones."""

import filecmp
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from taichi_sim.errors import DivergenceError, InputError, writing_to
from taichi_sim.runs import folders, manifest
from taichi_sim.runs.claims import claimed, finish_replacing, remove_results
from taichi_sim.runs.folders import JOURNAL, READY, UNFINISHED
from taichi_sim.runs.summary import read_summary
from taichi_sim.scene.fingerprints import footage_of
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.scene import FileSpec
from taichi_sim.scene.writing import INPUTS, copied_inputs

_ELSEWHERE = "Choose another folder with -o."


@dataclass(frozen=True)
class Results:
    """What a command is going to write."""

    kind: str
    """"run" or "job", as `folders.kind_of` returns it."""
    names: Sequence[str]
    """The files' paths, relative to the folder."""
    specs: Sequence[FileSpec]
    """The scene, or the job in each of its cases."""


@contextmanager
def writing(folder: Path, results: Results, force: bool, resume: bool) -> Iterator[Path]:
    """Yields the folder to write in. When the block has ended, the results are in `folder`."""
    place_for(folder, results, force, resume)  # A refusal must leave no lock file behind.
    with claimed(folder), writing_to(folder):
        place = place_for(folder, results, force, resume)
        if place != folder and not (resume and (place / JOURNAL).is_file()):
            _start_anew(folder, place)
        try:
            yield place
        except BaseException as error:
            with suppress(OSError):  # The first error is the one to report.
                manifest.seal(place)
            # A diverged run has frames worth keeping, but a diverged job has nothing.
            has_frames = isinstance(error, DivergenceError) and (place / TRAJECTORY).is_file()
            if has_frames and _summary_of(folder).get("status") != "done":
                _put_in_place(folder, place)
            raise
        manifest.seal(place)
        _put_in_place(folder, place)


def place_for(folder: Path, results: Results, force: bool, resume: bool) -> Path:
    """Returns where to write: `folder`, or a subfolder while `folder` holds earlier results."""
    try:
        if folders.is_empty(folder):
            return folder
        places = (folder / UNFINISHED, folder) if resume else ()
        resumed = next((each for each in places if (each / JOURNAL).is_file()), None)
        kind = kind_in(folder)
    except OSError as error:
        raise InputError(f"cannot be the output folder: {error.strerror}", file=folder) from error
    if kind not in (None, results.kind):
        raise InputError(
            f"holds a {kind}, which a {results.kind} never replaces", file=folder, fix=_ELSEWHERE
        )
    if resumed:
        return resumed
    if not force:
        fix = "Choose another with -o, or replace its results with --force."
        fix += " To go on with its job, use --resume." * (folder / JOURNAL).exists()
        raise InputError("this folder is not empty", file=folder, fix=fix)
    doomed = [path for each in (folder, folder / UNFINISHED) for path in manifest.own_files(each)]
    in_the_way = manifest.foreign(folder, results.names)
    touched = {path.resolve() for path in (*doomed, *in_the_way)}
    for file in (file for spec in results.specs for file in _files_of(spec) if file in touched):
        cause = f"holds {file.name}, which is an input and would be replaced"
        raise InputError(cause, file=folder, fix=_ELSEWHERE)
    for file in in_the_way:
        cause = "would be replaced, but taichi-sim did not write it, or it has been changed since"
        raise InputError(cause, file=file, fix="Rename it, or choose another folder with -o.")
    return folder / UNFINISHED if doomed else folder


def default_folder(file: Path, kind: str) -> Path:
    """Returns `output/<stem>`, or `output/<stem>_<kind>` if the first holds another kind."""
    folder = Path("output") / file.stem
    return folder if kind_in(folder) in (None, kind) else folder.with_name(f"{file.stem}_{kind}")


def kind_in(folder: Path) -> str | None:
    return folders.kind_of(folder, _summary_of(folder))


def _summary_of(folder: Path) -> dict:
    try:
        return read_summary(folder)
    except InputError:
        return {}


def _start_anew(folder: Path, place: Path) -> None:
    """Clears `place`, and copies the user's `inputs/` files there so no copy takes their names."""
    place.mkdir(exist_ok=True)
    remove_results(place)
    for file in {*(folder / INPUTS).rglob("*")} - {*copied_inputs(folder)}:
        if file.is_file() and not (twin := place / file.relative_to(folder)).exists():
            twin.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, twin)


def _put_in_place(folder: Path, place: Path) -> None:
    if place != folder:
        for twin in {*(place / INPUTS).rglob("*")} - {*copied_inputs(place)}:
            own = folder / twin.relative_to(place)
            if twin.is_file() and own.is_file() and filecmp.cmp(twin, own, shallow=False):
                twin.unlink()
        place.rename(folder / READY)
        finish_replacing(folder)


def _files_of(spec: FileSpec) -> list[Path]:
    values = [spec, *(value for _, _, value in walk(spec))]
    files = [value.source.file if isinstance(value, FileSpec) else value for value in values]
    paths = [file.resolve() for file in files if isinstance(file, Path)]
    paths += [file.resolve() for files in footage_of(spec).values() for file in files]
    return [path / TRAJECTORY if path.is_dir() else path for path in paths]
