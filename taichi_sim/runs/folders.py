"""The files of output folders."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from taichi_sim.errors import InputError
from taichi_sim.scene.frames import TRAJECTORY
from taichi_sim.scene.writing import copied_inputs, write_atomically

FORMAT_VERSION = 2
LOCK, UNFINISHED, READY, _MOVING = ".lock", "unfinished_replacement", ".ready", ".moving"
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
        finish_replacing(folder)
        yield
    finally:
        lock.release()


def is_empty(folder: Path) -> bool:
    return not folder.is_dir() or all(
        each.name in (LOCK, f".{SUMMARY}") for each in folder.iterdir()
    )


def finish_replacing(folder: Path) -> None:
    """Once new results are whole, they are renamed READY. Each step from there can be repeated."""
    if (folder / READY).is_dir():
        # The trajectory goes first, since Windows refuses that while a program has it open.
        for path in sorted(results_in(folder), key=lambda each: each.name != TRAJECTORY):
            path.unlink()
        (folder / READY).rename(folder / _MOVING)
    if (moving := folder / _MOVING).is_dir():
        for path in sorted(moving.rglob("*"), key=lambda each: each == moving / SUMMARY):
            if path.is_file():
                (target := folder / path.relative_to(moving)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                path.replace(target)
        shutil.rmtree(moving)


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
    runs = (path for name in (INITIAL_RUN, BEST_RUN) for path in results_in(folder / name))
    for path in (*runs, *(folder / name for name in _FINAL_FILES)):
        path.unlink(missing_ok=True)


def write_summary(folder: Path, summary: dict[str, Any], name: str = SUMMARY) -> None:
    write_atomically(folder / name, json.dumps(summary, indent=2, allow_nan=False) + "\n")


def read_summary(folder: Path) -> dict[str, Any]:
    file = folder / SUMMARY
    if any((folder / name).is_dir() for name in (READY, _MOVING)):
        with claimed(folder):
            pass  # which has finished what a kill cut short
    if not file.is_file():
        raise InputError(f"is not an output folder: it has no {SUMMARY}", file=folder)
    try:
        summary = json.loads(file.read_text(encoding="utf-8-sig"))
        newer = summary["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"is damaged, or not from taichi-sim: {error!r}", file=file) from error
    if newer:
        cause = f"has format {summary['format_version']}, and this version reads {FORMAT_VERSION}"
        raise InputError(cause, file=file, fix="Upgrade taichi-sim.")
    return summary


def results_in(folder: Path) -> list[Path]:
    own = [folder / name for name in _FILES if (folder / name).exists()] + copied_inputs(folder)
    runs = [folder / name for name in (INITIAL_RUN, BEST_RUN) if (folder / name).is_dir()]
    return own + [path for run in runs for path in results_in(run)]
