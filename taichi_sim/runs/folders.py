"""Output folders, in which nothing is overwritten unasked and nothing foreign is removed."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from taichi_sim.errors import InputError
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.numbers import walk
from taichi_sim.scene.scene import FileSpec
from taichi_sim.scene.writing import copied_inputs, write_atomically

FORMAT_VERSION = 2
LOCK = ".lock"
SUMMARY, SCENE, MARKERS, FORCES = "summary.json", "scene.yaml", "markers.csv", "forces.csv"
VIDEO, BEST_SCENE, HISTORY, LOSS_PLOT = "video.mp4", "best.yaml", "history.csv", "loss.png"
INITIAL_RUN, BEST_RUN, FACES = "initial", "best", "faces.npy"
JOB, JOURNAL, THRESHOLDED, VERIFICATION = (
    "job.yaml",
    "evaluations.jsonl",
    "thresholded.yaml",
    "verify.json",
)
PICTURE, REPORT, PREVIEW, SENSITIVITIES = (
    "design.png",
    "report.html",
    "preview.mp4",
    "sensitivities.npy",
)
_DESIGNS = (
    "design.obj",
    *(f"design{part}.{kind}" for part in ("", "_low", "_high") for kind in ("stl", "svg")),
)
_FINAL_FILES = (
    VIDEO,
    LOSS_PLOT,
    THRESHOLDED,
    VERIFICATION,
    PICTURE,
    REPORT,
    PREVIEW,
    SENSITIVITIES,
    *_DESIGNS,
)
_FILES = (
    FACES,
    SUMMARY,
    SCENE,
    TRAJECTORY,
    MARKERS,
    FORCES,
    BEST_SCENE,
    HISTORY,
    JOB,
    JOURNAL,
    *_FINAL_FILES,
)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other commands from it. The system lets go after a kill."""
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        fix = "Wait for it, or choose another folder with -o."
        raise InputError("another command is writing here", file=folder, fix=fix) from None
    except OSError as error:
        raise InputError(f"cannot be the output folder: {error.strerror}", file=folder) from error
    try:
        yield
    finally:
        lock.release()


def is_empty(folder: Path) -> bool:
    return all(each.name == LOCK for each in folder.iterdir())


def prepare_folder(folder: Path, force: bool, specs: Iterable[FileSpec]) -> None:
    """Make `folder` ready to take the results of `specs`."""
    try:
        if folder.exists() and any(folder.iterdir()):
            if not force:
                fix = "Choose another with -o, or replace its results with --force."
                fix += " To go on with its job, use --resume." * (folder / JOURNAL).exists()
                raise InputError("this folder is not empty", file=folder, fix=fix)
            _remove_results(folder, [file for spec in specs for file in _files_of(spec)])
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be the output folder: {error.strerror}", file=folder) from error


@contextmanager
def drafts_for(file: Path) -> Iterator[Path]:
    """A folder beside `file` to write it in, which is gone afterwards whatever happens."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(prefix=".draft-", dir=file.parent)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", file=file) from error
    with drafts as folder:
        yield Path(folder).resolve()


def require_free(file: Path, force: bool) -> None:
    if file.is_dir():
        raise InputError("is a folder, but must be a file's name", file=file)
    if file.exists() and not force:
        raise InputError(
            "exists", file=file, fix="Choose another name, or replace it with --force."
        )


def remove_final_results(folder: Path) -> None:
    """What a job writes as it ends, and what is therefore out of date once it goes on."""
    runs = (path for name in (INITIAL_RUN, BEST_RUN) for path in _results_in(folder / name))
    for path in (*runs, *(folder / name for name in _FINAL_FILES)):
        path.unlink(missing_ok=True)


def write_summary(folder: Path, summary: dict[str, Any], name: str = SUMMARY) -> None:
    write_atomically(folder / name, json.dumps(summary, indent=2, allow_nan=False) + "\n")


def read_summary(folder: Path) -> dict[str, Any]:
    file = folder / SUMMARY
    if not file.is_file():
        raise InputError(f"is not an output folder: it has no {SUMMARY}", file=folder)
    try:
        summary = json.loads(file.read_text(encoding="utf-8-sig"))
        newer = summary["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"is damaged, or not from taichi-sim: {error!r}", file=file) from error
    if newer:
        cause = f"has format {summary['format_version']}, and this version reads {FORMAT_VERSION}"
        raise InputError(cause, file=file, fix="Upgrade taichi-sim.")
    return summary


def _files_of(spec: FileSpec) -> list[Path]:
    values = [spec, *(value for _, _, value in walk(spec))]
    files = [value.source.file if isinstance(value, FileSpec) else value for value in values]
    paths = [file.resolve() for file in files if isinstance(file, Path)]
    return [path / TRAJECTORY if path.is_dir() else path for path in paths]


def _remove_results(folder: Path, needed: Iterable[Path]) -> None:
    doomed = _results_in(folder)
    for file in needed:
        if file in map(Path.resolve, doomed):
            cause = f"holds {file.name}, which is an input and would be replaced"
            raise InputError(cause, file=folder, fix="Choose another folder with -o.")
    for path in doomed:
        path.unlink()


def _results_in(folder: Path) -> list[Path]:
    own = [folder / name for name in _FILES if (folder / name).exists()] + copied_inputs(folder)
    runs = [folder / name for name in (INITIAL_RUN, BEST_RUN) if (folder / name).is_dir()]
    return own + [path for run in runs for path in _results_in(run)]
