"""Taking an output folder: nothing is replaced unasked, or before what replaces it is whole."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.runs import folders
from taichi_sim.runs.claims import claimed, finish_replacing
from taichi_sim.runs.folders import JOURNAL, READY, UNFINISHED
from taichi_sim.runs.summary import read_summary
from taichi_sim.scene.frames import TRAJECTORY, read_trajectory
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.scene import FileSpec
from taichi_sim.scene.writing import INPUTS, copied_inputs

_ELSEWHERE = "Choose another folder with -o."


@contextmanager
def writing(folder: Path, specs: Iterable[FileSpec], force: bool, resume: bool) -> Iterator[Path]:
    """Where to write the results of `specs`. When the block has ended, they are in `folder`."""
    specs = list(specs)
    place_for(folder, specs, force, resume)  # a refusal must leave no lock file behind
    with claimed(folder):
        place = place_for(folder, specs, force, resume)
        if place != folder and not (resume and (place / JOURNAL).is_file()):
            _start_anew(folder, place)
        try:
            yield place
        except DivergenceError:
            if (place / TRAJECTORY).is_file():  # A run has its frames, but a job nothing.
                _put_in_place(folder, place)
            raise
        _put_in_place(folder, place)


def place_for(folder: Path, specs: Iterable[FileSpec], force: bool, resume: bool) -> Path:
    """The folder itself, or one within it for as long as it holds earlier results."""
    try:
        for place in (folder / UNFINISHED, folder) if resume else ():
            if (place / JOURNAL).is_file():
                return place
        if folders.is_empty(folder):
            return folder
    except OSError as error:
        raise InputError(f"cannot be the output folder: {error.strerror}", file=folder) from error
    if not force:
        fix = "Choose another with -o, or replace its results with --force."
        fix += " To go on with its job, use --resume." * (folder / JOURNAL).exists()
        raise InputError("this folder is not empty", file=folder, fix=fix)
    summary = _own_summary(folder)
    doomed = {
        path.resolve()
        for each in (folder, folder / UNFINISHED)
        for path in folders.results_in(each)
    }
    for file in (file for spec in specs for file in _files_of(spec) if file in doomed):
        cause = f"holds {file.name}, which is an input and would be replaced"
        raise InputError(cause, file=folder, fix=_ELSEWHERE)
    if summary and "tasks" in summary:
        raise InputError("holds a sweep", file=folder, fix=_ELSEWHERE)
    if doomed and summary is None and not _has_records(folder):
        cause = f"holds {min(doomed).name}, but is not a folder that taichi-sim wrote"
        raise InputError(cause, file=folder, fix=_ELSEWHERE)
    return folder / UNFINISHED if doomed else folder


def _own_summary(folder: Path) -> dict | None:
    try:
        return read_summary(folder)
    except InputError:
        return None


def _has_records(folder: Path) -> bool:
    """Which show that a folder is ours even if its summary is damaged."""
    try:
        return (folder / JOURNAL).is_file() or read_trajectory(folder / TRAJECTORY) is not None
    except InputError:
        return False


def _start_anew(folder: Path, place: Path) -> None:
    """The user's own files in `inputs/` are there too, so that no copy takes one's name."""
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    for file in {*(folder / INPUTS).rglob("*")} - {*copied_inputs(folder)}:
        if file.is_file():
            (twin := place / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, twin)


def _put_in_place(folder: Path, place: Path) -> None:
    if place != folder:
        for twin in {*(place / INPUTS).rglob("*")} - {*copied_inputs(place)}:
            if twin.is_file():
                twin.unlink()
        place.rename(folder / READY)
        finish_replacing(folder)


def _files_of(spec: FileSpec) -> list[Path]:
    values = [spec, *(value for _, _, value in walk(spec))]
    files = [value.source.file if isinstance(value, FileSpec) else value for value in values]
    paths = [file.resolve() for file in files if isinstance(file, Path)]
    return [path / TRAJECTORY if path.is_dir() else path for path in paths]
