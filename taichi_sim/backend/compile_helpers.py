"""Compiling kernels side by side, in helper processes on the cores that are idle.

Taichi compiles on one thread and holds the GIL. A helper only fills the kernel cache, so one that
fails costs nothing but time. Whoever compiles a kernel holds the lock of a file for it.
"""

import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import psutil
from filelock import FileLock, Timeout

from taichi_sim.backend import kernel_cache, runtime
from taichi_sim.backend.code_generation import Library
from taichi_sim.backend.frontend import config

PATIENCE = 1.0
"""The time [s] spent on compiling alone, and on seeing which cores are idle."""
MAX_HELPERS = 7
"""Each takes about half a gigabyte."""
_PROGRAM = f"import sys; sys.path = sys.argv[2:]; import {__name__} as own; own.serve(sys.argv[1])"

Makers = Sequence[Callable[[], Any]]


def compile_side_by_side(makers: Makers) -> list[Library]:
    """Returns the `library` of the kernel that each function makes, and makes only once."""
    files = [kernel_cache.file_of(make().recipe()) for make in makers]
    lacking = [make for make, file in zip(makers, files, strict=True) if file and not file.exists()]
    if (most := min(len(lacking), config().cpu_max_num_threads, MAX_HELPERS + 1) - 1) > 0:
        with tempfile.TemporaryDirectory() as folder, _helpers(Path(folder), lacking, most):
            for waits in (False, True):
                for at, make in enumerate(lacking):
                    _compile(Path(folder, str(at)), make, waits)
    return [make().library() for make in makers]


def serve(folder: str) -> None:
    """The program of a helper. It starts at the end of the list, and its parent at the start."""
    tempfile.tempdir = folder  # Its parent deletes that, even after killing it.
    runtime.start("cpu", threads=1)
    makers = pickle.loads(Path(folder, "makers").read_bytes())
    for at in reversed(range(len(makers))):
        _compile(Path(folder, str(at)), makers[at], waits=False)


def _compile(lock: Path, make: Callable[[], Any], waits: bool) -> None:
    with suppress(Timeout), FileLock(lock, blocking=waits):
        make().library()


@contextmanager
def _helpers(folder: Path, makers: Makers, most: int) -> Iterator[None]:
    (folder / "makers").write_bytes(cloudpickle.dumps(makers))
    is_done, started = threading.Event(), list[subprocess.Popen]()
    command = [sys.executable, "-c", _PROGRAM, str(folder), *map(str, sys.path)]

    def start() -> None:
        psutil.cpu_percent()
        if not is_done.wait(PATIENCE):
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            with suppress(OSError):
                for _ in range(min(idle_cores(), most)):
                    started.append(subprocess.Popen(command, **quiet))  # type: ignore[call-overload]

    (starter := threading.Thread(target=start)).start()
    try:
        yield
    finally:
        is_done.set()
        starter.join()
        for each in started:
            each.kill()
            each.wait()


def idle_cores() -> int:
    """Returns how many cores were idle since this thread last asked psutil for their load."""
    return round((psutil.cpu_count() or 1) * (1 - psutil.cpu_percent() / 100))
