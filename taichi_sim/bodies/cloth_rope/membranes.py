"""The strain and the tension of a shell's faces in a recorded frame, to draw and to export.

These are the formulas of `strains`, for arrays. A chord would show a fold as a strain.
"""

from types import SimpleNamespace

import numpy as np

from taichi_sim.bodies.cloth_rope.shells import NEXT, flat_areas
from taichi_sim.bodies.cloth_rope.strains import FLATTENED, MOST_RIPPLE
from taichi_sim.geometry.frames import unit


def edge_strains(corners: np.ndarray, directors: np.ndarray, it: SimpleNamespace) -> np.ndarray:
    """Returns each arc's squared stretch less 1, (faces, 3).

    `corners` [m] and `directors` are (faces, 3, 3). `it` holds the faces' constants by name.
    """
    edges, directors = corners[:, NEXT] - corners, unit(directors) * it.signs[..., None]
    tilts = np.einsum("sfei,fei->fse", [directors, directors[:, NEXT]], unit(edges))
    start, end = (tilts - getattr(it, "rest_tilts", 0.0)).swapaxes(0, 1)
    bulge = (start**2 + end**2) * (2 / 15) - start * end / 15
    ripple = (it.ripple * np.sum((start + end) ** 2, axis=1))[:, None]
    chords = np.sum(edges**2, axis=2) * it.inverse_lengths**2
    return chords + bulge * (1 + 0.6 * bulge) + ripple / (1 + ripple / MOST_RIPPLE) - 1


def tensions(edges: np.ndarray, flat: np.ndarray, it: SimpleNamespace) -> np.ndarray:
    """Returns each face's greatest principal tension [N/m] at these `edge_strains`, (faces,)."""
    warp, weft, shear = np.einsum("fae,fe->af", it.to_tensor, edges)
    mean, half = (warp + weft) / 2, (warp - weft) / 2
    half = np.hypot(half, shear) if it.is_isotropic else half
    strains = np.sqrt(np.maximum(1 + mean + [half, -half], FLATTENED)) - 1
    *own, coupling, shearing = it.membrane.T / flat_areas(flat)
    beyond = np.maximum(strains - it.limit[:, 0], 0) * it.limit[:, 1] / flat_areas(flat)
    first, second = own * strains + coupling * strains[::-1] + beyond
    sheared = shearing * shear * (1 + 2 / 3 * shear**2 + 3 * shear**4)
    return (first + second) / 2 + np.hypot((first - second) / 2, sheared)
