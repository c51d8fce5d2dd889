"""The objectives that compare a run with what a camera or another sensor has recorded."""

import re
from os.path import isdir, isfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from taichi_sim.errors import InputError
from taichi_sim.scene.spec import File, Name, Number, Reference, Spec, Text, context, refusal

TIMES = "times.csv"
"""The table in a folder of frames that gives each one's `time`."""
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ply", ".npy")


def frame_files(folder: Path) -> list[Path]:
    """Returns a folder's frames in order, with 2 before 10. Hidden files are left out."""

    def place(file: Path) -> list[Any]:
        parts = re.split(r"(\d+)", file.name.casefold())
        return [int(each) if at % 2 else each for at, each in enumerate(parts)]

    files = (each for each in folder.iterdir() if each.suffix.lower() in SUFFIXES)
    if found := sorted((each for each in files if each.name[0] != "."), key=place):
        return found
    raise InputError("has no frames", file=folder, fix=f"They end in {', '.join(SUFFIXES)}.")


def _find(path: Path, info: ValidationInfo) -> Path:
    if not (isfile(found := context(info).folder / path) or isdir(found)):  # noqa: PTH112, PTH113
        raise refusal(f"there is no {found}", fix="A path is relative to the file it is in.")
    return found.resolve()


Footage = Annotated[Path, AfterValidator(_find)]
Names = Annotated[
    tuple[Reference, ...],
    BeforeValidator(lambda own: [own] if isinstance(own, str) else own, str | list[str]),
]


class _OfRecording(Spec):
    weight: Number = 1.0
    interval: tuple[Annotated[Number, Field(ge=0)], Number] | None = None
    """Use only what was recorded from one time [s] of the scene to another."""

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> "_OfRecording":
        if self.interval and self.interval[0] >= self.interval[1]:
            raise refusal("must end after it starts", "interval")
        return self


class Filmed(_OfRecording):
    sensor: Name
    """A camera."""
    of: Names | None = Field(None, min_length=1)
    """The bodies or links that the masks or points are of; by default all. Others may hide them."""
    frames: Footage | None = None
    masks: Footage | None = None
    """A video or a folder of pictures, in which the bodies are bright or opaque."""
    fps: Number | None = Field(None, gt=0)
    """The frames per second. A video, or a folder with a `times.csv`, has its own times."""

    def footage(self) -> dict[str, list[Path]]:
        """Returns the files of each video or folder, by its key."""
        paths = {key: path for key in ("frames", "masks") if (path := getattr(self, key))}
        return {
            key: [*frame_files(path), *path.glob(TIMES)] if path.is_dir() else [path]
            for key, path in paths.items()
        }


class VideoMatch(Filmed):
    """Mean squared distances [pixels²]: of outlines, of what is seen inside them, and of points."""

    type: Literal["video"]
    frames: Footage | None = None
    """The video or the pictures that the `masks` are of. The first is the bodies' texture."""
    tracks: File | None = None
    """A `time,marker,x,y` table in pixels. A name that is no marker of the scene's stands for the
    point of the surface that is first seen there."""
    robust: Number | None = Field(None, gt=0)
    """Errors beyond this size [pixels] count linearly; by default 1% of the silhouette's width."""

    @model_validator(mode="after")
    def _has_data(self) -> "VideoMatch":
        if not self.masks and (self.frames or not self.tracks):
            fix = "`taichi-sim segment` makes them from a video."
            raise refusal("is required with `frames`, or without `tracks`", "masks", fix=fix)
        if self.fps and not self.masks:
            raise refusal("has no effect on `tracks`, which have their times", "fps")
        return self


class DepthMatch(Filmed):
    """The mean squared distance [m²] from measured points to the side that the camera sees."""

    type: Literal["depth"]
    frames: Footage
    """A folder of depth pictures, or of PLY clouds in the camera's frame."""
    scale: Number | None = Field(None, gt=0)
    """The length of one unit [m]; by default 0.001 for whole numbers, and otherwise 1."""
    range: tuple[Annotated[Number, Field(ge=0)], Number] | None = None
    """Use only the points from one depth [m] to another."""
    robust: Number | None = Field(None, gt=0)
    """Errors beyond this size [m] count linearly; by default 1% of the bodies' size."""

    @model_validator(mode="after")
    def _has_room(self) -> "DepthMatch":
        if self.range and self.range[0] >= self.range[1]:
            raise refusal("must be [nearest, furthest]", "range")
        return self


class SensorMatch(_OfRecording):
    """The mean squared error of an IMU, a tactile pad or a strain gauge, against a table."""

    type: Literal["sensor"]
    of: Name
    data: File
    """A table with `time`, and such columns as `ax`, `gz`, `strain`, `p_0_0` and `sx_0_0`."""
    columns: dict[Text, Text] | None = Field(None, min_length=1)
    """The table's own names for any of those."""
    compare: tuple[Text, ...] | None = Field(None, min_length=1)
    """Those to compare; by default all that the table has."""
    robust: Number | None = Field(None, gt=0)
    """Errors beyond this size, in the reading's unit, count linearly."""
