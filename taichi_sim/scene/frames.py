"""The trajectory: a NumPy `.npy` file with one record for each frame, which grows as they come.

It is a run's output, and through `initial` a scene's input.
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from taichi_sim.errors import InputError

TRAJECTORY = "trajectory.npy"
FIRST_FIELDS = ("time", "positions", "velocities", "markers", "deformations")
"""The fields that every trajectory starts with. Format 1 has no others."""
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, TypeError, TokenError, MemoryError)
"""What NumPy raises on a damaged file, whose header it parses as Python."""
READ_WHOLE = 2**28
"""On Windows, which cannot replace a mapped file, up to this many bytes are read and not mapped."""


def empty_quantities(dimensions: int) -> dict[str, np.ndarray]:
    """Returns the bodies' quantities that the format has even where no body has them."""
    shapes = {
        "deformations": (dimensions, dimensions),
        "memories": (),
        "orientations": (4,),
        "angular_velocities": (3,),
    }
    return {name: np.zeros((0, *shape)) for name, shape in shapes.items()}


def frame_dtype(fields: Mapping[str, np.ndarray], real: Any) -> np.dtype:
    """Returns the record type for frames like `fields`. Per-point arrays have the type `real`."""
    large = ("positions", "velocities", "deformations", "memories", "normals", "normal_rates")
    return np.dtype(
        [(name, real if name in large else float, np.shape(each)) for name, each in fields.items()]
    )


def as_record(fields: Mapping[str, np.ndarray], real: Any) -> np.ndarray:
    return np.array(tuple(fields.values()), frame_dtype(fields, real))


class TrajectoryWriter:
    """Appends frames. The header counts each only once it is written, so a kill does no damage."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._frames = stream, 0
        self._dtype = np.dtype([(name, float) for name in FIRST_FIELDS])
        self._write_header()

    def append(self, frame: np.ndarray) -> None:
        if not self._frames:
            self._dtype = frame.dtype
            self._write_header()
        self._stream.seek(0, 2)
        self._stream.write(frame.tobytes())
        self._frames += 1
        self._write_header()

    def _write_header(self) -> None:
        # NumPy pads a header so that the first axis can grow in place.
        header = {"descr": npy.dtype_to_descr(self._dtype), "fortran_order": False}
        self._stream.seek(0)
        npy.write_array_header_1_0(self._stream, header | {"shape": (self._frames,)})
        self._stream.flush()


def read_trajectory(file: Path) -> np.ndarray:
    """Returns the complete frames, mapped from the disk."""
    try:
        with file.open("rb") as stream:
            npy.read_magic(stream)
            (count,), _, dtype = npy.read_array_header_1_0(stream)
            start = stream.tell()
        if (dtype.names or ())[: len(FIRST_FIELDS)] != FIRST_FIELDS or dtype.hasobject:
            raise ValueError("it holds other data")
        count = min(count, (file.stat().st_size - start) // dtype.itemsize)
        if sys.platform == "win32" and count * dtype.itemsize <= READ_WHOLE:
            frames = np.fromfile(file, dtype, count, offset=start)
            frames.flags.writeable = False
            return frames
        return np.memmap(file, dtype, "r", start, (count,)) if count else np.zeros(0, dtype)
    except UNREADABLE as error:
        raise InputError(f"is not a readable trajectory: {error}", file=file) from error


def read_frame(folder: Path, time: float | None) -> np.ndarray:
    """Returns the frame at `time`, or the last one, as an array of length one."""
    frames = read_trajectory(folder / TRAJECTORY)
    found = frames[-1:] if time is None else frames[np.abs(frames["time"] - time) < 1e-4]
    if not len(found):
        nearest = sorted(frames["time"], key=lambda each: abs(each - (time or 0)))[:2]
        fix = f"The nearest are at {' and '.join(f'{each:.4f}' for each in sorted(nearest))} s."
        raise InputError(f"has no frame at {time} s", file=folder, fix=fix if nearest else None)
    return np.array(found[[np.argmin(np.abs(found["time"] - (time or 0)))]])
