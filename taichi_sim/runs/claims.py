"""One command at a time in an output folder, and the change from its old results to new ones."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from taichi_sim.errors import InputError
from taichi_sim.runs.folders import LOCK, MOVING, READY, SUMMARY, results_in
from taichi_sim.scene.frames import TRAJECTORY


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


def finish_replacing(folder: Path) -> None:
    """Once new results are whole, they are renamed READY. Each step from there can be repeated."""
    try:
        if (folder / READY).is_dir():
            _remove_results(folder)
            (folder / READY).rename(folder / MOVING)
        if (folder / MOVING).is_dir():
            _move_files(folder / MOVING, folder)
    except OSError as error:
        cause = f"cannot be replaced: {error.strerror}"
        fix = "Close any program that has it open. The next command on the folder replaces it."
        raise InputError(cause, file=error.filename or folder, fix=fix) from error


def _remove_results(folder: Path) -> None:
    # The trajectory goes first, since Windows refuses that while a program has it open.
    for path in sorted(results_in(folder), key=lambda each: each.name != TRAJECTORY):
        path.unlink()


def _move_files(source: Path, folder: Path) -> None:
    for path in sorted(source.rglob("*"), key=lambda each: each == source / SUMMARY):
        if path.is_file():
            target = folder / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    shutil.rmtree(source)
