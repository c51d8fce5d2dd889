"""What this machine has to give."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def memory_bytes() -> int:
    """Or what a container is allowed of it."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def lacking_memory(needed: float) -> str | None:
    """If this many bytes are too many: the end of a sentence that says so."""
    return _lacking(needed, memory_bytes(), "memory, and this machine has")


def lacking_disk(needed: float, folder: Path) -> str | None:
    existing = next(filter(os.path.exists, (folder.absolute(), *folder.absolute().parents)))
    return _lacking(needed, shutil.disk_usage(existing).free, "disk, and what is free is")


def _lacking(needed: float, there: int, what: str) -> str | None:
    if needed <= there:
        return None
    return f"would take about {needed / 1e9:,.3g} GB of {what} {there / 1e9:,.3g} GB"
