"""The frames of a `video` or a `depth` term, each reduced to a few points."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.footage.clips import Clip, as_colors, as_mask
from taichi_sim.footage.samples import Texture, inside, outline_of, reduction_for, texture_of
from taichi_sim.model.objectives.shots import Shots
from taichi_sim.model.objectives.terms import Site
from taichi_sim.scene.footage import DepthMatch, Filmed
from taichi_sim.sensors.lens import Lens

MOST_FRAMES, MOST_POINTS, IN_A_FRAME, ON_AN_OUTLINE = 300, 100_000, 2000, 160


class Take(NamedTuple):
    """What to read. It is the key under which the result is kept for the job's other cases."""

    spec: Filmed
    lens: Lens
    indices: tuple[int, ...]
    times: tuple[float, ...]
    versions: tuple[int, ...]
    """When each file was last changed."""

    @property
    def points(self) -> int:
        return min(MOST_POINTS // len(self.indices), IN_A_FRAME)


class Silhouette(NamedTuple):
    """One frame's mask, in ideal coordinates [pixels]."""

    outline: np.ndarray
    inside: np.ndarray
    step: int
    """The distance between the points `inside`."""
    contrasts: np.ndarray | None
    """The frame's `Texture` at those, if there are pictures."""


def thinned(rows: np.ndarray) -> np.ndarray:
    """Returns evenly spread rows, at most `MOST_FRAMES`."""
    return rows[:: -(-len(rows) // MOST_FRAMES)]


def take_of(site: Site, spec: Filmed, shots: Shots) -> Take:
    clips = {key: Clip(getattr(spec, key)) for key in spec.footage()}
    if len({*map(len, clips.values())}) > 1:
        cause = f"has {len(clips['masks'])} frames, but `frames` has {len(clips['frames'])}"
        raise site.error("masks", cause)
    key = next((key for key, each in clips.items() if each.has_times), next(iter(clips)))
    if not (spec.fps or clips[key].has_times):
        raise site.error("fps", "is required for a folder of frames")
    times, hint = clips[key].times(spec.fps), ""
    if clips[key].files and spec.fps and clips[key].numbers[-1] >= len(times):
        hint = "The numbers in the files' names count frames, so `fps` is the camera's own rate. "
    rows = thinned(shots.timecode.rows(times, key, hint))
    versions = (file.stat().st_mtime_ns for files in spec.footage().values() for file in files)
    return Take(spec, shots.rig.lens, tuple(rows.tolist()), tuple(times[rows]), tuple(versions))


@lru_cache(4)
def silhouettes_of(take: Take) -> tuple[list[Silhouette], Texture | None]:
    """Returns each frame's silhouette, and the first frame's texture."""
    found, first, lens = [], None, take.lens
    pictures = _pictures(take, "frames") if take.spec.frames else None
    for name, coverage in _masks(take):
        (pixels, step), contrasts = inside(mask := coverage > 0.5, take.points), None
        if not len(outline := outline_of(coverage, ON_AN_OUTLINE)):
            raise InputError(f"{name} fills the whole picture", file=take.spec.masks)
        if pictures:
            reduction = first.reduction if first else reduction_for(mask)
            texture = texture_of(as_colors(next(pictures)[1]), mask, reduction)
            first, contrasts = first or texture, texture.at(pixels).astype(np.float32)
        found.append(Silhouette(lens.ideal(outline), lens.ideal(pixels * 1.0), step, contrasts))
    return found, first


@lru_cache(4)
def clouds_of(take: Take) -> list[np.ndarray]:
    """Returns each frame's points in the camera's frame [m]."""
    spec, lens, found = take.spec, take.lens, []
    assert isinstance(spec, DepthMatch)
    masks, (near, far) = _masks(take) if spec.masks else None, spec.range or (0, np.inf)
    for name, frame in _pictures(take, "frames"):
        mask = next(masks)[1] > 0.5 if masks else np.ones(lens.size[::-1], bool)
        if frame.ndim == 3 and (frame.shape[2] > 1 or frame.dtype == np.uint8):
            fix = "Export the depths as 16-bit PNG, as TIFF, as .npy or as PLY."
            raise InputError(
                f"{name} is a picture to look at, not one of depths", file=spec.frames, fix=fix
            )
        frame = frame * (spec.scale or (1.0 if frame.dtype.kind == "f" else 0.001))
        depths = frame[..., -1]
        is_used = (depths > near) & (depths < far)
        if frame.ndim == 2:
            points = frame[is_used]
            if masks:
                pixels = lens.pixels(points[:, :2] / points[:, 2:] * lens.focal).round()
                points = points[
                    mask[tuple(np.clip(pixels, 0, np.subtract(lens.size, 1)).astype(int).T[::-1])]
                ]
            points = points[np.random.default_rng(0).permutation(len(points))[: take.points]]
        elif (is_used := is_used & mask).any():
            pixels = inside(is_used, take.points)[0]
            rays = np.column_stack([lens.ideal(pixels * 1.0) / lens.focal, np.ones(len(pixels))])
            points = rays * depths[pixels[:, 1], pixels[:, 0], None]
        if not (is_used.any() and len(points)):
            fix = "A cloud has x right, y down and z forward. See also `range` and `masks`."
            raise InputError(
                f"{name} has no point in front of the camera", file=spec.frames, fix=fix
            )
        found.append(points)
    return found


def _masks(take: Take) -> Iterator[tuple[str, np.ndarray]]:
    for name, picture in _pictures(take, "masks"):
        if not np.any((coverage := as_mask(picture)) > 0.5):
            fix = "Make the masks again, or leave such frames out with `interval`."
            raise InputError(f"the mask {name} is empty", file=take.spec.masks, fix=fix)
        if np.mean(np.r_[coverage[[0, -1]].ravel(), coverage[:, [0, -1]].ravel()] > 0.5) > 0.75:
            fix = "The body must be bright, and the background dark."
            raise InputError(f"the mask {name} is bright all around", file=take.spec.masks, fix=fix)
        yield name, coverage


def _pictures(take: Take, key: str) -> Iterator[tuple[str, np.ndarray]]:
    clip, size = Clip(getattr(take.spec, key)), take.lens.size
    may_be_clouds = isinstance(take.spec, DepthMatch) and key == "frames"
    for index, frame in zip(take.indices, clip.frames(take.indices), strict=True):
        if not (frame.shape[1::-1] == size or (frame.ndim == 2 and may_be_clouds)):
            own = "{} x {} pixels".format(*frame.shape[1::-1]) if frame.ndim > 2 else "a cloud"
            cause = (
                f"{clip.name_of(index)} is {own}, but the camera's `size` is {size[0]} x {size[1]}"
            )
            fix = "Give the camera's `size`, `focal` and `center` for the footage as it is played."
            raise InputError(cause, file=clip.path, fix=fix)
        yield clip.name_of(index), frame
