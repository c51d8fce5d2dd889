"""Outlines and points drawn over footage."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from skimage.measure import find_contours

SHOWN, COLUMNS, SIDE = 6, 3, 640
"""The number of frames on a sheet, those in a row, and the longer side of each [pixels]."""
INKS = ("#00e5ff", "#ff2d95", "#ffffff")


def marked(
    colors: np.ndarray, title: str, masks: Sequence[np.ndarray], points: Sequence[np.ndarray]
) -> Image.Image:
    """Returns a picture with the outline of each mask and each set of pixels, in the `INKS`."""
    scale = SIDE / max(colors.shape)
    picture = Image.fromarray((255 * colors).astype(np.uint8))
    picture = picture.resize((round(scale * picture.width), round(scale * picture.height)))
    draw = ImageDraw.Draw(picture)
    for mask, ink in reversed([*zip(masks, INKS, strict=False)]):
        for curve in find_contours(mask.astype(np.float32), 0.5):
            draw.line(((curve[:, ::-1] + 0.5) * scale).ravel().tolist(), ink, 2)
    for own, ink in zip(points, INKS, strict=False):
        for x, y in (own[np.isfinite(own[:, 0])] + 0.5) * scale:
            draw.ellipse((x - 2, y - 2, x + 2, y + 2), ink)
    draw.text((8, 6), title, "white", font_size=18, stroke_width=2, stroke_fill="black")
    return picture


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    (width, height), columns = pictures[0].size, min(len(pictures), COLUMNS)
    sheet = Image.new("RGB", (columns * width, -(-len(pictures) // columns) * height), "white")
    for at, each in enumerate(pictures):
        sheet.paste(each, (at % columns * width, at // columns * height))
    return sheet
