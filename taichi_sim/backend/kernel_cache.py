"""The machine code of the CPU's kernels, kept on disk so that a later start traces nothing.

Taichi's own cache is keyed by a kernel's trace and holds LLVM IR, so each start pays for the
tracing and for the code generation. This one is keyed by what the kernel is made from.
"""

import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import taichi as ti

from taichi_sim.backend import IMPORTED, code_generation
from taichi_sim.backend.fingerprints import fingerprint
from taichi_sim.cache import cache_file, store

MAX_FILES = 8000
_PACKAGE = Path(__file__).parents[1]
_SUM_BYTES = hashlib.sha256().digest_size


def machine_code(recipe: Any, llvm_ir: Callable[[], str], fuses: bool) -> bytes:
    """Returns the object file of the kernel that `llvm_ir` traces from `recipe`.

    If the recipe is new or has a user's code in it, the kernel is traced and looked up by its IR.
    """
    by_recipe = file_of(recipe)
    if (
        by_recipe
        and (link := _read(by_recipe))
        and (code := _read(by_recipe.with_name(link.decode())))
    ):
        return code
    text = code_generation.prepared(llvm_ir(), fuses)
    # LLVM numbers its types by how many kernels the process has compiled.
    by_text = _file(re.sub(r"(%struct\.\w+)\.\d+", r"\1", text))
    if not (code := _read(by_text)):
        _write(by_text, code := code_generation.object_file(text))
    if by_recipe and not _is_edited():
        _write(by_recipe, by_text.name.encode())
    return code


def file_of(recipe: Any) -> Path | None:
    """Returns the file that names a recipe's object file, or None if only a trace can find that."""
    known, source = fingerprint(recipe), _source_digest()
    return _file(source, known) if known and source else None


def _file(*parts: str) -> Path:
    key = "\n".join((str(ti.__version__), code_generation.target(), *parts))
    return cache_file("kernels", hashlib.sha256(key.encode()).hexdigest())


def _read(file: Path) -> bytes | None:
    """Returns None if the file is missing, or damaged: running that would crash the process."""
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        file.touch()  # The cache drops the oldest files first.
    checksum, code = stored[:_SUM_BYTES], stored[_SUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(file: Path, code: bytes) -> None:
    store(file, lambda stream: stream.write(hashlib.sha256(code).digest() + code), MAX_FILES)


@cache
def _source_digest() -> str | None:
    digest = hashlib.sha256(b"\0".join(each.read_bytes() for each in _sources())).hexdigest()
    return None if _is_edited() else digest


def _is_edited() -> bool:
    """Whether an edit or an upgrade has made the files newer than the code that is traced."""
    try:
        return any(IMPORTED < each.stat().st_ctime <= time.time() for each in _sources())
    except FileNotFoundError:
        return True


@cache
def _sources() -> list[Path]:
    """Leaves out an editor's lock files, which are links to nothing."""
    return sorted(filter(Path.is_file, _PACKAGE.rglob("*.py")), key=str)
