"""A video or a folder as a sequence of timed frames, which are read one at a time."""

import logging
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from taichi_sim.errors import InputError
from taichi_sim.geometry.clouds import read_points
from taichi_sim.scene.footage import TIMES, frame_files
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.scene.tables.units import Dimension

LABELS = 32
"""A mask with only lower values numbers its objects, all of which count."""
_LOCAL = ["-protocol_whitelist", "file"]
"""Keeps a playlist from sending ffmpeg to the network."""
_EVERY_FRAME = ["-map", "0:v:0", "-fps_mode", "passthrough"]
"""Keeps ffmpeg from repeating and dropping frames to make their rate constant."""

# It warns of every video that is stored on its side, as a phone's are.
logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)


class Clip:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, frame_files(path) if path.is_dir() else []

    def __len__(self) -> int:
        return len(self.files or self._stamps)

    @property
    def has_times(self) -> bool:
        return not self.files or (self.path / TIMES).is_file()

    def times(self, fps: float | None) -> np.ndarray:
        """Returns the frames' times [s]. `fps` replaces those that it has."""
        if fps:
            return (self.numbers if self.files else np.arange(len(self))) / fps
        if not self.files:
            return self._stamps
        table = DataTable(self.path / TIMES)
        times = table.values(table.column("time"), Dimension.TIME)
        if len(times) != len(self) or not np.all(np.diff(times) > 0):
            cause = f"needs a rising time for each of the {len(self)} frames beside it"
            raise InputError(cause, file=table.file)
        return times

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each file's frame, counted from the first by the last number in its name."""
        digits = [re.findall(r"\d+", file.stem) for file in self.files]
        if len(self.files) == 1 or not any(digits):
            return np.arange(len(self.files))
        numbers = np.array([float(each[-1]) if each else np.nan for each in digits])
        for at in np.flatnonzero(~(np.diff(numbers) > 0)):
            names = " and ".join(each.name for each in self.files[at : at + 2])
            fix = f"Keep one numbered file for each frame, or give their times in {TIMES}."
            raise InputError(f"has no order for {names}", file=self.path, fix=fix)
        return numbers - numbers[0]

    def name_of(self, index: int) -> str:
        return self.files[index].name if self.files else f"frame {index}"

    def frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yields the frames of rising `indices`: upright pictures, or clouds of (points, 3)."""
        if self.files:
            yield from (read_frame(self.files[at]) for at in indices)
            return
        wanted, path = set(indices), str(self.path.absolute())
        reader = imageio_ffmpeg.read_frames(path, input_params=_LOCAL, output_params=_EVERY_FRAME)
        try:
            with closing(reader):
                width, height = next(reader)["size"]
                for at in range(max(indices) + 1):
                    if (data := next(reader)) and at in wanted:
                        yield np.frombuffer(data, np.uint8).reshape(height, width, 3)
        except (OSError, RuntimeError, StopIteration) as error:
            raise InputError("cannot be decoded as a video", file=self.path) from error

    @cached_property
    def _stamps(self) -> np.ndarray:
        facts = self.path.stat()
        return _stamps_of(
            self.path, self.path.absolute(), (facts.st_mtime_ns, facts.st_size)
        ).copy()


@lru_cache(8)
def _stamps_of(path: Path, place: Path, version: tuple[int, int]) -> np.ndarray:
    """Returns a video's times from its first frame [s]. A phone's rate varies with the light.

    That decodes all of it, so the result is kept for a job's other cases and horizons.
    """
    source = ["-v", "error", "-xerror", "-nostdin", *_LOCAL, "-i", place]
    listing = [
        "-enc_time_base",
        "demux",
        "-vf",
        "scale=2:2:flags=neighbor",
        "-f",
        "framecrc",
        "-",
    ]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *map(str, source), *_EVERY_FRAME, *listing]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    unit = re.search(r"^#tb 0: (\S+)", done.stdout, re.M)
    ticks = [int(each) for each in re.findall(r"^0, *-?\d+, *(-?\d+)", done.stdout, re.M)]
    if done.returncode or done.stderr or not (unit and ticks):
        why = re.sub(r"\[.*?\] ", "", (done.stderr.splitlines() or ["it has no frames"])[0])
        raise InputError(f"cannot be decoded as a video: {why}", file=path)
    return (np.array(ticks) - ticks[0]) * float(Fraction(unit[1]))


def read_frame(file: Path) -> np.ndarray:
    """Returns a cloud, or a picture with up to four channels."""
    if file.suffix.lower() == ".ply":
        return read_points(file, 3, has_gaps=True)
    try:
        if file.suffix.lower() == ".npy":
            array = np.load(file, allow_pickle=False)
            return np.atleast_3d(array if array.dtype.kind in "ui" else array.astype(float))
        with Image.open(file) as opened:
            picture = ImageOps.exif_transpose(opened)
            is_plain = picture.mode in ("L", "LA", "RGB", "RGBA", "F") or picture.mode[0] == "I"
            return np.atleast_3d(np.asarray(picture if is_plain else picture.convert("RGBA")))
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError("cannot be decoded as a picture", file=file) from error


def as_mask(picture: np.ndarray) -> np.ndarray:
    """Returns the coverage from 0 to 1: by the opacity if that varies, or else by brightness."""
    has_opacity = picture.shape[2] in (2, 4)
    if has_opacity and np.ptp(picture[..., -1]):
        levels = picture[..., -1]
    else:
        levels = np.maximum.reduce(
            [*np.moveaxis(picture[..., : picture.shape[2] - has_opacity], 2, 0)]
        )
    if levels.dtype.kind != "f" and levels.max() < LABELS:
        levels = levels > 0
    return levels.astype(np.float32) / (float(levels.max()) or 1)


def as_colors(picture: np.ndarray) -> np.ndarray:
    """Returns red, green and blue from 0 to 1."""
    whole = np.iinfo(picture.dtype).max if picture.dtype.kind in "ui" else max(picture.max(), 1)
    return picture[..., [0, 1, 2] if picture.shape[2] > 2 else [0, 0, 0]].astype(np.float32) / whole
