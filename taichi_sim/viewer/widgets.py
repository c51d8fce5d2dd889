"""What is drawn over the picture, and where it can be clicked."""

import textwrap
from dataclasses import dataclass

import numpy as np
from PIL import ImageDraw

from taichi_sim.viewer.sources import SLIDERS, FrameSource
from taichi_sim.viz.labels import Pen

ACCENT = (31, 138, 200)
TIMELINE, TIMELINE_ROOM = "time", 28
KEYS = {
    "drag": "orbit, or pull a body",
    "right drag": "pan",
    "z  x": "zoom in, out",
    "f": "frame again",
    "space": "pause",
    "←  →": "step",
    "r": "reset",
    "c": "colour",
    "m": "particles",
    "a": "contact forces",
    "s": "screenshot",
    "v": "record",
    "h": "hide this",
    "q": "quit",
}


@dataclass(frozen=True)
class SliderTrack:
    """The position and width of a slider, in `Pen` units."""

    left: float
    row: float
    width: float

    def part(self, x: float) -> float:
        return float(np.clip((x - self.left) / self.width, 0, 1))

    def is_at(self, x: float, y: float) -> bool:
        return abs(y - self.row) < 11 and -8 < x - self.left < self.width + 8

    def draw(self, pen: Pen, part: float) -> None:
        pen.box(self.left, self.row - 2, self.width, 4, pen.ink, 0.25)
        pen.box(self.left + part * self.width - 6, self.row - 6, 12, 12, ACCENT)


def tracks_of(source: FrameSource, size: np.ndarray) -> dict[str, SliderTrack]:
    """Returns each slider's track by name, for a picture of `size` in `Pen` units."""
    sliders = {
        kind: SliderTrack(size[0] - 176, 42 + 38 * index, 154)
        for index, kind in enumerate(source.factors)
    }
    return sliders | {TIMELINE: SliderTrack(16, size[1] - 14, size[0] - 32)}


def factor_at(kind: str, part: float) -> float:
    """Returns the factor at a slider's position. The knob snaps to 1, which is in the middle."""
    low, high = SLIDERS[kind]
    part = 0.5 if abs(part - 0.5) < 0.02 else part
    return round(low * (high / low) ** part if low else high * part, 3)


def draw_widgets(pen: Pen, source: FrameSource, time: float, status: str, with_keys: bool) -> None:
    size = np.divide(pen.image.size, pen.unit)
    tracks, times = tracks_of(source, size), source.stage.times
    tracks[TIMELINE].draw(pen, (time - times[0]) / (np.ptp(times) or 1))
    if source.factors:
        pen.box(-188, 10, 178, 38 * len(source.factors) + 10, pen.paper, 0.75)
    for kind, factor in source.factors.items():
        low, high = SLIDERS[kind]
        pen.text(tracks[kind].left, tracks[kind].row - 25, f"{kind} × {factor:.2g}", 13)
        tracks[kind].draw(pen, np.log(factor / low) / np.log(high / low) if low else factor / high)
    if with_keys:
        pen.box(10, 10, 212, 17 * len(KEYS) + 12, pen.paper, 0.75)
        pen.text(18, 17, "\n".join(KEYS), 12)
        pen.text(88, 17, "\n".join(KEYS.values()), 12)
    if len(source.losses) > 1:
        _draw_losses(pen, np.array(source.losses), size[0] - 250)
    lines = [part for line in status.splitlines() for part in textwrap.wrap(line, int(size[0] / 9))]
    if lines:
        pen.text(size[0] / 2, -TIMELINE_ROOM - 62 - 20 * len(lines), "\n".join(lines), 14, 0.5)


def _draw_losses(pen: Pen, losses: np.ndarray, left: float) -> None:
    pen.box(left, 10, 240, 140, pen.paper, 0.85)
    pen.text(left + 10, 16, f"iteration {len(losses) - 1}: loss {losses[-1]:.4g}", 13)
    levels = np.log(losses) if losses.min() > 0 else losses
    rows = 140 - 98 * (levels - levels.min()) / (np.ptp(levels) or 1)
    points = pen.unit * np.column_stack([np.linspace(left + 10, left + 230, len(rows)), rows])
    ImageDraw.Draw(pen.image).line(points.ravel().tolist(), ACCENT, round(2 * pen.unit), "curve")
