"""What is slow to compute, kept on disk. A damaged or read-only cache is no error."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

MAX_CACHED = 40
"""The most files of one kind."""


def cache_file(kind: str, name: str) -> Path:
    return Path(os.environ.get("TAICHI_SIM_CACHE") or user_cache_path("taichi-sim"), kind, name)


def store(file: Path, write: Callable[[Any], None], most: int = MAX_CACHED) -> None:
    """Calls `write` with a stream for the file, and deletes the oldest files beside it."""
    folder = file.parent
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".draft", delete=False) as draft:
            write(draft)
        Path(draft.name).replace(file)
        if len(files := list(folder.iterdir())) > most:
            files.sort(key=lambda each: each.stat().st_mtime)
            kept = most - most // 10  # The margin spares the next stores this work.
            for old in files[:-kept]:
                old.unlink()
