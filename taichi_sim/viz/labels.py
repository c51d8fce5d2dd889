"""Text, arrows and colour bars on a picture."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from matplotlib.ticker import EngFormatter
from PIL import Image, ImageDraw, ImageFont

from taichi_sim.viz.colors import Scale


class Pen:
    """Draws text and boxes on an image.

    Sizes are in pixels of a picture 540 high. Negative coordinates count from the far edge.
    """

    def __init__(self, image: Image.Image, background: np.ndarray) -> None:
        self.image = image
        self.unit = max(min(image.height, image.width) / 540, 0.7)
        self.ink = (226, 231, 238) if background.mean() < 0.5 else (48, 58, 72)
        self.paper = tuple(int(255 * each) for each in background)
        self._tags: list[tuple[float, float, float]] = []
        """The left edge, the right edge and the top of each tag."""

    def place(self, x: float, y: float) -> tuple[int, int]:
        return round(x * self.unit) % self.image.width, round(y * self.unit) % self.image.height

    def text(self, x: float, y: float, text: str, size: float = 14, align: float = 0.0) -> None:
        """Draws text. `align` is 0 for text that starts at x, and 1 for text that ends there."""
        mask = _lettering(text, round(size * self.unit))
        left, top = self.place(x, y)
        self.image.paste(self.ink, (left - round(align * mask.width), top), mask)

    def box(
        self, x: float, y: float, width: float, height: float, color: tuple, opacity: float = 1.0
    ) -> None:
        size = (max(round(width * self.unit), 1), max(round(height * self.unit), 1))
        self.image.paste(color, self.place(x, y), _rounded(size, round(255 * opacity)))

    def tag(self, x: float, y: float, text: str, align: int) -> None:
        """Draws small text beside a place, on a patch that keeps it legible over a body. A tag
        that would cover an earlier one is left out."""
        width = _lettering(text, round(12 * self.unit)).width / self.unit + 8
        room = np.divide(self.image.size, self.unit) - [width, 17]
        x, y = np.clip([x + 8 - align * (width + 16), y - 9], 0, room)
        if any(left - width < x < right and abs(y - top) < 17 for left, right, top in self._tags):
            return
        self._tags.append((x, x + width, y))
        self.box(x, y, width, 17, self.paper, 0.8)
        self.text(x + 4, y + 1, text, 12)

    def arrow(self, tail: np.ndarray, tip: np.ndarray, color: str) -> None:
        """Draws an arrow between two pixels, with a dot at its tail."""
        length, fineness = float(np.linalg.norm(tip - tail)), 4
        along, head = (tip - tail) / (length or 1), min(12 * self.unit, length)
        neck, shaft = length - head, 0.11 * head
        half = np.array([[0, shaft], [neck, shaft], [neck, 0.42 * head], [length, 0]])
        outline = tail + np.vstack([half, half[::-1] * [1, -1]]) @ [along, along[::-1] * [-1, 1]]
        corner = np.floor(outline.min(axis=0) - 4 * self.unit).astype(int)
        size = np.ceil(outline.max(axis=0) + 4 * self.unit).astype(int) - corner
        mask = Image.new("L", tuple(fineness * size))
        draw, dot = ImageDraw.Draw(mask), np.array([[-2.8], [2.8]]) * self.unit + tail
        draw.polygon((fineness * (outline - corner)).ravel().tolist(), 255)
        draw.ellipse((fineness * (dot - corner)).ravel().tolist(), 255)
        self.image.paste(color, tuple(corner.tolist()), mask.reduce(fineness))

    def color_bar(self, scale: Scale, bottom: float) -> None:
        self.box(-226, -bottom - 58, 216, 58, self.paper, 0.75)
        strip = Image.fromarray((255 * scale.table[None]).astype(np.uint8))
        self.image.paste(
            strip.resize((round(196 * self.unit), round(10 * self.unit))),
            self.place(-216, -bottom - 32),
        )
        self.text(-216, -bottom - 53, scale.title, 13)
        for align, value in zip((0, 0.5, 1), scale.ticks, strict=True):
            self.text(
                -216 + 196 * align,
                -bottom - 19,
                f"{value:.3g}".replace("e+0", "e").replace("e-0", "e-"),
                11,
                align,
            )


def format_length(metres: float) -> str:
    size, unit = next(
        each
        for each in ((1, "m"), (1e-2, "cm"), (1e-3, "mm"), (1e-6, "µm"), (0, ""))
        if metres >= 0.99 * each[0]
    )
    return f"{metres / size:.3g} {unit}" if size else f"{metres:.3g} m"


def format_force(newtons: float) -> str:
    return EngFormatter("N")(float(f"{newtons:.3g}"))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)


@lru_cache(256)
def _lettering(text: str, size: int) -> Image.Image:
    lines = text.splitlines() or [""]
    width = max(_font(size).getlength(line) for line in lines)
    mask = Image.new("L", (int(width) + 1, round(1.4 * size * len(lines))))
    for number, line in enumerate(lines):
        ImageDraw.Draw(mask).text((0, round(1.4 * size * number)), line, 255, _font(size))
    return mask


@lru_cache(64)
def _rounded(size: tuple[int, int], opacity: int) -> Image.Image:
    mask = Image.new("L", (2 * size[0], 2 * size[1]))
    ImageDraw.Draw(mask).rounded_rectangle(
        (0, 0, mask.width - 1, mask.height - 1), min(12, *size), opacity
    )
    return mask.reduce(2)
