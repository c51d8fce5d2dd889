"""A mask in a picture, as a 2D solid."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from taichi_sim.errors import InputError
from taichi_sim.geometry.solids import Bounds, Solid


@dataclass(frozen=True)
class MaskSolid(Solid):
    mask: np.ndarray
    """Which pixels are material, indexed [x, y] with y up."""
    pixel: float
    """The side of a pixel [m]."""
    rotation: np.ndarray
    corner: np.ndarray
    """Where the picture's lower left corner is [m], (2,)."""

    @cached_property
    def _distances(self) -> np.ndarray:
        """The signed distance [pixels] at each pixel's centre, with a border of empty pixels."""
        mask = np.pad(self.mask, 1)
        outside = ndimage.distance_transform_edt(~mask)
        inside = ndimage.distance_transform_edt(mask)
        return np.where(mask, 0.5 - inside, outside - 0.5)

    def distance(self, points: np.ndarray) -> np.ndarray:
        index = (points - self.corner) @ self.rotation / self.pixel + 0.5
        within = np.clip(index, 0, np.array(self._distances.shape) - 1)
        near = ndimage.map_coordinates(self._distances, within.T, order=1, mode="nearest")
        return self.pixel * np.maximum(
            near, np.where(near > 0, np.hypot(*(index - within).T), near)
        )

    @property
    def bounds(self) -> Bounds:
        centers = (np.argwhere(self.mask) + 0.5) * self.pixel @ self.rotation.T + self.corner
        reach = np.abs(self.rotation).sum(axis=1) * self.pixel / 2
        return centers.min(axis=0) - reach, centers.max(axis=0) + reach

    def outlines(self) -> list[tuple[float, np.ndarray]]:
        """Returns each closed outline [m], after the area within it [m²]. A hole's is negative."""
        from skimage.measure import approximate_polygon, find_contours  # slow to load

        found = []
        smooth = ndimage.gaussian_filter(np.pad(self.mask, 3).astype(float), 0.6)
        for pixels in find_contours(smooth, 0.5, positive_orientation="high"):
            curve = (approximate_polygon(pixels, 0.6) - 2.5) * self.pixel @ self.rotation.T
            area = np.linalg.det(np.stack([curve[:-1], curve[1:]], axis=1)).sum() / 2
            found += [(float(area), curve + self.corner)] * (len(curve) > 3)
        return found

    def volume(self, seed: int) -> float:
        return float(self.mask.sum() * self.pixel**2)


def read_mask(file: Path, solid: str) -> np.ndarray:
    """Returns which pixels are material, indexed [x, y] with y up."""
    try:
        with Image.open(file) as opened:
            picture = ImageOps.exif_transpose(opened)
            deep = picture.mode.startswith(("I", "F"))  # Conversion would clip these at 255.
            opaque = np.asarray(picture.convert("RGBA"))[..., 3] >= 128
            grey = np.asarray(picture if deep else picture.convert("RGBA").convert("L"), float)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"is not a readable picture: {error}", file=file) from error
    dark = grey < (grey.min() + grey.max()) / 2 if np.ptp(grey) else grey < 128
    if solid == "auto":
        clear = _border(~opaque)
        dark_border = _border(dark & opaque)
        if clear < 0.1 and 0.5 < dark_border < 0.9:
            fix = "Say which with `solid: dark` or `solid: light`."
            raise InputError(
                "has a border of both tones, so either may be the body", file=file, fix=fix
            )
        solid = "opaque" if clear >= 0.1 else "light" if dark_border > 0.5 else "dark"
    mask = opaque & {"opaque": True, "dark": dark, "light": ~dark}[solid]
    if not mask.any():
        fix = "Say which pixels are material with `solid`."
        raise InputError(f"has no {solid} pixels", file=file, fix=fix)
    return mask[::-1].T


def _border(mask: np.ndarray) -> float:
    """Returns the fraction of the picture's edge that is set."""
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())
