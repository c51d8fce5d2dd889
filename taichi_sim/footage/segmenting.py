"""Masks of a body in a video, by its colour or against a background, and tracks of its points."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.errors import needing_extra

with needing_extra("video", "taichi-sim segment"):
    import cv2

LIGHTNESS = 0.35
"""How much a difference in lightness counts beside one in hue, since shading changes it."""
SPECK = 0.05
"""A part of a mask under this fraction of the largest is dropped, and such a hole is filled."""
RIM = 2
"""How far [pixels] an edge may be from where a threshold puts it."""
MOST_TRACKS, WINDOW, ROUND_TRIP = 60, 21, 0.5
"""The most points, the side of the patch that each follows, and the error at which it is lost
when it is tracked back [pixels]."""


def in_lab(colors: np.ndarray) -> np.ndarray:
    """Returns CIELAB's coordinates, with less weight on lightness."""
    smooth = cv2.GaussianBlur(np.ascontiguousarray(colors, np.float32), (0, 0), 1.0)
    return cv2.cvtColor(smooth, cv2.COLOR_RGB2Lab) * np.array([LIGHTNESS, 1, 1], np.float32)


@dataclass
class Segmenter:
    reference: np.ndarray
    """The body's colour, or a picture of the background, by `in_lab`."""
    tolerance: float
    previous: np.ndarray | None = None
    """Where the body was, if only the parts that overlap that are wanted."""

    def mask(self, colors: np.ndarray) -> np.ndarray:
        differences = in_lab(colors) - self.reference
        is_like = np.einsum("rci,rci->rc", differences, differences) < self.tolerance**2
        own = is_like if self.reference.ndim == 1 else ~is_like
        _, labels, facts, _ = cv2.connectedComponentsWithStats(own.astype(np.uint8))
        areas = facts[:, cv2.CC_STAT_AREA] * (np.arange(len(facts)) > 0)
        if self.previous is not None:
            areas *= np.isin(range(len(facts)), labels[self.previous])
        found = (areas > SPECK * areas.max())[labels]
        _, labels, facts, _ = cv2.connectedComponentsWithStats((~found).astype(np.uint8))
        found |= (facts[:, cv2.CC_STAT_AREA] < SPECK**2 * areas.max())[labels]
        if self.previous is not None and found.any():
            self.previous = found
        return found


def coverage_of(colors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Returns a mask from 0 to 1 whose edge lies half way between the colours on its two sides.
    A threshold would put it nearer to one of them, and so change the body's size."""
    kernel, own = np.ones((2 * RIM + 1,) * 2, np.uint8), mask.astype(np.uint8)
    core, around = cv2.erode(own, kernel), 1 - cv2.dilate(own, kernel)
    rim, sides, are_known = (core + around) == 0, [], []
    for side in (core, around):
        sums = cv2.blur(np.dstack([colors * side[..., None], side]), (6 * RIM + 1,) * 2)[rim]
        sides.append(sums[:, :3] / np.maximum(sums[:, 3:], 1e-6))
        are_known.append(sums[:, 3] > 0.01)
    change = sides[0] - sides[1]
    contrast = np.sum(change**2, axis=1)
    shares = np.sum((colors[rim] - sides[1]) * change, axis=1) / (contrast + 1e-12)
    found = mask.astype(np.float32)
    found[rim] = np.where(
        np.all(are_known, axis=0) & (contrast > 0.01), np.clip(shares, 0, 1), mask[rim]
    )
    return cv2.medianBlur(found, 3)


class Tracker:
    """Follows the corners of a texture by the method of Lucas and Kanade."""

    def __init__(self) -> None:
        self._grey: Any = None
        self.points = np.zeros((0, 2), np.float32)
        """[pixels], with NaN once a point is lost."""

    def _start(self, mask: np.ndarray) -> None:
        # A patch that reaches the background would stick to that.
        core = cv2.erode(mask.astype(np.uint8), np.ones((WINDOW, WINDOW), np.uint8))
        corners: Any = cv2.goodFeaturesToTrack(self._grey, MOST_TRACKS, 0.05, WINDOW / 2, mask=core)
        self.points = np.reshape([] if corners is None else corners, (-1, 2)).astype(np.float32)

    def follow(self, colors: np.ndarray, mask: np.ndarray) -> None:
        before, self._grey = self._grey, _grey(colors)
        if before is None:
            self._start(mask)
        if before is None or not len(alive := np.flatnonzero(np.isfinite(self.points[:, 0]))):
            return
        moved, is_found = _flow(before, self._grey, self.points[alive])
        back, has_returned = _flow(self._grey, before, moved)
        x, y = np.clip(moved.round().astype(int), 0, np.array(mask.shape[::-1]) - 1).T
        is_near = np.linalg.norm(back - self.points[alive], axis=1) < ROUND_TRIP
        self.points[alive] = np.where(
            (is_found & has_returned & is_near & mask[y, x])[:, None], moved, np.nan
        )


def _flow(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> tuple[Any, np.ndarray]:
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        first, second, points, None, winSize=(WINDOW, WINDOW)
    )
    return found, status.ravel() > 0


def _grey(colors: np.ndarray) -> np.ndarray:
    return cv2.cvtColor((255 * colors).astype(np.uint8), cv2.COLOR_RGB2GRAY)
