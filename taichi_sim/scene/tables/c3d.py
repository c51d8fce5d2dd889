"""Reading a C3D motion capture file as a wide table.

The format is read here, since ezc3d crashes on a description of over 127 letters, and on some
damaged files it takes all memory.
"""

import math
import struct
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.tables.headers import owned_column, parse_header
from taichi_sim.scene.tables.layouts import Layout
from taichi_sim.scene.text import as_text, read_bytes

BLOCK, MAGIC = 512, 0x50
"""A block's size [bytes], and the file's second byte."""
INTEL, DEC, MIPS = 84, 85, 86
"""The processors, which differ in their order of bytes and in their floats."""
TEXT, INTEGER, FLOAT = -1, 2, 4
"""The types of numbers. Each is also its size [bytes]."""
MAX_FRAMES = 2**16 - 1
"""The header counts frames in 16 bits."""


def read_c3d(file: Path) -> Layout:
    """Reads the markers. The first frame is at time 0, and a hidden marker is a gap."""
    try:
        contents = _C3dFile(file)
        point, positions = contents.point, contents.positions()
        # A parameter holds at most 255 labels, and the next one is LABELS2.
        groups = takewhile(point.__contains__, (f"LABELS{at if at > 1 else ''}" for at in count(1)))
        names = [label for group in groups for label in point[group]][: positions.shape[1]]
        unit, rate = "".join(point.get("UNITS", [])[:1]), float(point.get("RATE", [0])[0])
        columns = [owned_column(name, axis, unit) for name in names for axis in "xyz"]
    except InputError:
        raise
    except (struct.error, LookupError, TypeError, ValueError) as error:
        raise InputError("is not a readable C3D file", file=file) from error
    if not (unit and 0 < rate < math.inf):
        raise InputError("does not give its POINT:UNITS and POINT:RATE", file=file)
    values = positions[:, : len(names)].reshape(len(positions), len(columns)).tolist()
    rate = float(f"{rate:.7g}")  # It was stored in single precision.
    rows = [
        (at + 1, [repr(at / rate), *("" if math.isnan(each) else repr(each) for each in row)])
        for at, row in enumerate(values)
    ]
    return Layout([*parse_header(["time"]), *columns], 1, rows, is_motion_capture=True)


class _C3dFile:
    def __init__(self, file: Path) -> None:
        self._file, self._data = file, read_bytes(file)
        start = (self._data[0] - 1) * BLOCK
        self._processor = self._data[start + 3]
        if self._data[1] != MAGIC or start < BLOCK or self._processor not in (INTEL, DEC, MIPS):
            raise ValueError
        self._order = ">" if self._processor == MIPS else "<"
        self.point = self._point_group(start + 4)
        """The parameters of the group POINT. Each is a list of texts or an array."""

    def positions(self) -> np.ndarray:
        """Returns the markers in the file's unit, (frames, markers, 3), with NaN where hidden."""
        points, analogs, first, last, block = struct.unpack_from(
            f"{self._order}2x4H6xH", self._data
        )
        scale, frames = float(self.point["SCALE"][0]), last - first + 1
        kind, words = FLOAT if scale < 0 else INTEGER, 4 * points + analogs
        if (
            points != self.point["USED"][0]
            or not words
            or block < 3
            or not 0 < abs(scale) < math.inf
        ):
            raise ValueError
        size = max(len(self._data) - (block - 1) * BLOCK, 0)
        unpadded, held = (size - BLOCK) // (kind * words), size // (kind * words)
        is_clipped = last == MAX_FRAMES and not unpadded <= frames <= held
        if frames < 0 or is_clipped or unpadded > MAX_FRAMES:
            cause = f"numbers its frames past {MAX_FRAMES:,}, which is the last that can be read"
            raise InputError(cause, file=self._file, fix="Export it as TRC or CSV.")
        if held < frames:
            raise InputError(f"is cut short: it has {held} of its {frames} frames", file=self._file)
        numbers = self._numbers(kind, (block - 1) * BLOCK, frames * words).reshape(frames, words)
        found = numbers[:, : 4 * points].reshape(frames, points, 4)
        return np.where(found[..., 3:] < 0, np.nan, found[..., :3] * (scale if scale > 0 else 1))

    def _point_group(self, at: int) -> dict[str, Any]:
        """Follows the chain of groups and parameters, which may come in any order."""
        groups, starts = {}, {}
        while length := abs(struct.unpack_from("b", self._data, at)[0]):  # Negative if locked.
            owner, name, jump = struct.unpack_from(f"{self._order}xb{length}sH", self._data, at)
            name, at = name.decode("latin-1").upper(), at + 2 + length
            if owner < 0:
                groups[name] = -owner
            else:
                starts[owner, name] = at + 2
            if not jump:
                break
            at += jump
        return {
            name: self._parameter(start)
            for (owner, name), start in starts.items()
            if owner == groups["POINT"]
            and name.startswith(("LABELS", "UNITS", "RATE", "SCALE", "USED"))
        }

    def _parameter(self, at: int) -> Any:
        kind, rank = struct.unpack_from("bB", self._data, at)
        start = at + 2 + rank
        width, *rest = self._data[at + 2 : start] or [1]
        if rank > 2:
            raise ValueError
        if kind != TEXT:
            return self._numbers(kind, start, width * math.prod(rest))
        texts = struct.unpack_from(f"{width}s" * math.prod(rest), self._data, start)
        return [as_text(each.replace(b"\0", b""), self._file).strip() for each in texts]

    def _numbers(self, kind: int, at: int, size: int) -> np.ndarray:
        code = {INTEGER: "i2", FLOAT: "f4"}[kind]
        found = np.frombuffer(self._data, self._order + code, size, at)
        with np.errstate(invalid="ignore"):  # A gap may be a signalling NaN.
            if kind == FLOAT and self._processor == DEC:  # Its halves and its exponent differ.
                halves = found.view("<u2").reshape(-1, 2)
                return halves[:, ::-1].copy().view("<f4").ravel().astype(float) / 4
            return found.astype(float)
