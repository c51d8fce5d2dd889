"""Reducing one frame to the few points that an objective compares, in pixels."""

from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy import ndimage
from skimage.measure import block_reduce, find_contours

BLURS = (1.0, 2.5, 6.0)
"""The scales of a texture [working pixels]. The coarse ones pull from further away."""
SHADING = 3.0
"""What is this many times coarser than a scale counts as shading, and is taken out of it."""
WORKING_SIZE = 250
"""The square root of the area [pixels] to which a larger silhouette is about reduced."""


def box_around(mask: np.ndarray, margin: int) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return (
        slice(max(rows[0] - margin, 0), rows[-1] + margin + 1),
        slice(max(columns[0] - margin, 0), columns[-1] + margin + 1),
    )


def outline_of(coverage: np.ndarray, count: int) -> np.ndarray:
    """Returns points at even steps along a mask's edge, but not the picture's: (count, 2)."""
    box = box_around(coverage > 0.5, 4)
    smooth = ndimage.gaussian_filter(coverage[box], 0.6, mode="nearest")
    curves = find_contours(smooth, 0.5) or find_contours(coverage[box], 0.5)
    if not curves:
        return np.zeros((0, 2))
    starts = np.vstack([each[:-1] for each in curves])
    steps = np.vstack([np.diff(each, axis=0) for each in curves])
    ends = np.cumsum(np.hypot(*steps.T))
    places = np.interp(
        (np.arange(count) + 0.5) / count * ends[-1], np.append(0, ends), range(len(ends) + 1)
    )
    at = places.astype(int)
    return (starts[at] + (places - at)[:, None] * steps[at] + [box[0].start, box[1].start])[:, ::-1]


def inside(mask: np.ndarray, most: int) -> tuple[np.ndarray, int]:
    """Returns up to `most` pixels of a mask on a lattice, (count, 2), and the lattice's step."""
    box, step = box_around(mask, 0), max(int((mask.sum() / most) ** 0.5), 1)
    rows, columns = np.nonzero(mask[box])
    while True:
        # Each cell gives one of its pixels, so that a thin part cannot fall between the points.
        codes = rows // step * mask.shape[1] + columns // step
        offsets = sum(np.abs(each % step - step // 2) for each in (rows, columns))
        order = np.argsort(np.asarray(offsets, np.uint16), kind="stable")
        chosen = order[np.unique(codes[order], return_index=True)[1]]
        if len(chosen) <= most:
            return np.column_stack(
                [columns[chosen] + box[1].start, rows[chosen] + box[0].start]
            ), step
        step = max(step + 1, int(step * (len(chosen) / most) ** 0.5))


class Texture(NamedTuple):
    """The contrast in a mask at each of the `BLURS`, which slow changes of light leave alone."""

    values: np.ndarray
    """(rows, columns, scales times colours)"""
    corner: np.ndarray
    """The picture's pixel at the first value."""
    reduction: int
    """The picture's pixels across one of its own."""

    def at(self, pixels: Any) -> Any:
        """Interpolates it at the picture's pixels, (points, 2), differentiably."""
        last = np.array(self.values.shape[1::-1]) - 1
        places = anp.clip((pixels - self.corner) / self.reduction, 0, last)
        low = getval(places).astype(int)
        (left, top), (right, bottom) = low.T, np.minimum(low + 1, last).T
        x, y = (places - low)[:, :1], (places - low)[:, 1:]
        a, b = self.values[top, left], self.values[top, right]
        c, d = self.values[bottom, left], self.values[bottom, right]
        return a + x * (b - a) + y * (c - a + x * (d - c - b + a))


def reduction_for(mask: np.ndarray) -> int:
    return max(round(mask.sum() ** 0.5 / WORKING_SIZE), 1)


def texture_of(colors: np.ndarray, mask: np.ndarray, reduction: int) -> Texture:
    box = box_around(mask, 4 * reduction)
    # The rim is left out, since it mixes with the background.
    core = ndimage.binary_erosion(mask[box], iterations=reduction, border_value=1)
    weights = (core if core.any() else mask[box])[..., None].astype(np.float32)
    both = np.concatenate([weights * np.log(colors[box] + np.float32(0.05)), weights], axis=2)
    both = block_reduce(both, (reduction, reduction, 1), np.mean)

    def blurred(width: float) -> np.ndarray:
        own = ndimage.gaussian_filter(both, (width, width, 0), mode="constant", truncate=3)
        return own[..., :3] / (own[..., 3:] + 1e-3)

    values = np.concatenate([blurred(each) - blurred(SHADING * each) for each in BLURS], axis=2)
    return Texture(values, np.array([box[1].start, box[0].start]) + (reduction - 1) / 2, reduction)
