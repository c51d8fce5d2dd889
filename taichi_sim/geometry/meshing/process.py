"""Calling a mesher in a process of its own, and keeping its result on disk.

Meshers write to the terminal, and on a bad shape they may crash or never end.
"""

import hashlib
import pickle
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from taichi_sim.cache import cache_file, store
from taichi_sim.errors import InputError, needing_extra

Arrays = dict[str, np.ndarray]

VERSION = 2
"""Raise this when the meshers' settings change, so that older meshes are not used."""
MAX_MESHES = 200
PATIENCE = 900
"""How long a mesher may take [s]."""
PACKAGES = ("netgen", "pytetwild")


class MeshingError(InputError):
    """A mesher has failed on a shape, which another may still fill."""


def call(function: str, *arguments: Any) -> Arrays:
    """Returns the result of a function of this package, given as `module:name`."""
    with (
        suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        _file(function, arguments).open("rb") as stream,
    ):
        return dict(np.lib.npyio.NpzFile(stream))
    with needing_extra("solids", "Meshing"):
        for name in (name for name in PACKAGES if not find_spec(name)):
            raise ModuleNotFoundError(name=name)
    found = _in_a_process(function, arguments)
    remember(found, function, *arguments)
    return found


def remember(found: Arrays, function: str, *arguments: Any) -> None:
    file, arrays = _file(function, arguments), dict[str, Any](found)
    store(file, lambda stream: np.savez(stream, **arrays), MAX_MESHES)


def _file(function: str, arguments: tuple) -> Path:
    digest = hashlib.sha256(pickle.dumps((VERSION, function, arguments))).hexdigest()[:32]
    return cache_file("meshes", f"{digest}.npz")


def _in_a_process(function: str, arguments: tuple) -> Arrays:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request").write_bytes(pickle.dumps((function, arguments)))
        try:
            command = [sys.executable, "-m", __name__]
            subprocess.run(command, cwd=folder, capture_output=True, timeout=PATIENCE, check=True)
        except subprocess.TimeoutExpired:
            raise MeshingError(f"the mesher has not ended in {PATIENCE} s") from None
        except subprocess.CalledProcessError as error:
            last = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise MeshingError(f"the mesher has failed: {last or 'it crashed'}") from None
        found = pickle.loads(Path(folder, "answer").read_bytes())
    if isinstance(found, tuple):
        raise InputError(found[0], fix=found[1])
    return found


def _serve() -> None:
    function, arguments = pickle.loads(Path("request").read_bytes())
    try:
        found = resolve_name(f"{__package__}.{function}")(*arguments)
    except InputError as error:
        found = error.cause, error.fix
    Path("answer").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    _serve()
