"""Making a folder of masks and point tracks from footage."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from taichi_sim.errors import InputError, writing_to
from taichi_sim.footage.clips import Clip, as_colors, read_frame
from taichi_sim.footage.segmenting import Segmenter, Tracker, coverage_of, in_lab
from taichi_sim.runs.drafts import drafts_for
from taichi_sim.scene.footage import TIMES
from taichi_sim.scene.spreadsheets import csv_lines
from taichi_sim.viz.overlays import SHOWN, contact_sheet, marked

MASKS, TRACKS, CHECK = "masks", "tracks.csv", "check.png"
JUMP = 1.5
"""The factor by which a mask's area may change from one frame to the next, without a warning."""


def segment(
    footage: Path,
    output: Path,
    *,
    color: str | None = None,
    click: tuple[int, int] | None = None,
    background: Path | None = None,
    tolerance: float = 20.0,
    fps: float | None = None,
) -> dict[str, Any]:
    """Writes the folder, which must be new, and returns a summary."""
    if output.exists():
        raise InputError(
            "is there already", file=output, fix="Remove it, or choose another with -o."
        )
    if not footage.exists():
        raise InputError("is not there", file=footage)
    clip = Clip(footage)
    if not (fps or clip.has_times):
        raise InputError("is required for a folder of pictures", key="--fps")
    times, segmenter = clip.times(fps), _segmenter(clip, color, click, background, tolerance)
    tracker = Tracker()
    shown, pictures, areas = np.linspace(0, len(clip) - 1, SHOWN).round(), [], []
    with drafts_for(output) as drafts, writing_to(output):
        (folder := drafts / "segmented" / MASKS).mkdir(parents=True)
        (folder / TIMES).write_text(
            csv_lines([["frame", "time"], *enumerate(times.tolist())]), newline=""
        )
        with (folder.parent / TRACKS).open("w", newline="") as tracks:
            tracks.write(csv_lines([["time", "marker", "x (px)", "y (px)"]]))
            for index, colors in enumerate(_colors(clip)):
                areas.append(int((mask := segmenter.mask(colors)).sum()))
                coverage = np.round(255 * coverage_of(colors, mask)).astype(np.uint8)
                Image.fromarray(coverage).save(folder / f"{index:05}.png")
                tracker.follow(colors, mask)
                own = enumerate(tracker.points.astype(float).round(3).tolist())
                tracks.write(
                    csv_lines(
                        [float(times[index]), f"point{at}", *xy] for at, xy in own if xy[0] >= 0
                    )
                )
                if index in shown:
                    pictures.append(
                        marked(colors, f"{times[index]:.3f} s", [coverage / 255], [tracker.points])
                    )
        if not any(areas):
            raise InputError("shows nothing of that kind", file=footage, fix="Change --tolerance.")
        if not len(tracker.points):
            (folder.parent / TRACKS).unlink()
        contact_sheet(pictures).save(folder.parent / CHECK)
        folder.parent.rename(output)
    return {
        "frames": len(clip),
        "duration": float(times[-1] - times[0]),
        "size": list(mask.shape[::-1]),
        "tracks": int(np.isfinite(tracker.points[:, 0]).sum()),
        "warnings": _doubts(np.array(areas) / mask.size, times),
    }


def _colors(clip: Clip) -> Iterator[np.ndarray]:
    shape = None
    for index, frame in enumerate(clip.frames(range(len(clip)))):
        if frame.ndim < 3 or frame.shape[:2] != (shape := shape or frame.shape[:2]):
            cause = f"{clip.name_of(index)} is not a picture of the first one's size"
            raise InputError(cause, file=clip.path)
        yield as_colors(frame)


def _segmenter(
    clip: Clip, color: str | None, click: Any, background: Path | None, tolerance: float
) -> Segmenter:
    if (color and background) or not (color or background or click):
        raise InputError(
            "needs --color, --background or --click, to tell the body from the rest", key="segment"
        )
    first, seed = next(_colors(clip)), None
    if click:
        if not all(0 <= each < size for each, size in zip(click, first.shape[1::-1], strict=True)):
            raise InputError(
                "is outside the {} x {} pixels".format(*first.shape[1::-1]), key="--click"
            )
        seed = np.zeros(first.shape[:2], bool)
        seed[max(click[1] - 2, 0) : click[1] + 3, max(click[0] - 2, 0) : click[0] + 3] = True
    if background:
        if (empty := read_frame(background)).shape[:2] != first.shape[:2]:
            raise InputError("has another size than the footage", file=background)
        return Segmenter(in_lab(as_colors(empty)), tolerance, seed)
    if not color:
        return Segmenter(np.median(in_lab(first)[seed], axis=0), tolerance, seed)
    try:
        own = np.divide(ImageColor.getrgb(color)[:3], 255)
    except ValueError:
        raise InputError(
            f"'{color}' is not a colour", key="--color", fix="Give one as #e07020."
        ) from None
    return Segmenter(in_lab(own[None, None])[0, 0], tolerance, seed)


def _doubts(areas: np.ndarray, times: np.ndarray) -> list[str]:
    if len(empty := times[areas == 0]):
        return [f"{len(empty)} masks are empty, from {empty[0]:.3f} s on"]
    if areas.max() > 0.6:
        return [f"a mask covers {areas.max():.0%} of the picture, and may be of the background"]
    jumps = times[1:][np.abs(np.diff(np.log(areas))) > np.log(JUMP)]
    return [f"the mask's area jumps at {each:.3f} s: look at it" for each in jumps[:3]]
