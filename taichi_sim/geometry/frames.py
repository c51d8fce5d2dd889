"""Frames along a curve. The vectors may be NumPy's, autograd's or PyTorch's, on the last axis."""

from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval


def dot(a: Any, b: Any) -> Any:
    return (a * b).sum(-1)[..., None]


def cross(a: Any, b: Any) -> Any:
    after, before = [1, 2, 0], [2, 0, 1]
    return a[..., after] * b[..., before] - a[..., before] * b[..., after]


def unit(vectors: Any) -> Any:
    return vectors * (dot(vectors, vectors) + 1e-30) ** -0.5


def transported(vectors: Any, old: Any, new: Any) -> Any:
    """Turns `vectors` by the least rotation that takes the unit vectors `old` to `new`."""
    both = old + new
    mirrored = vectors - both * (2 * dot(vectors, both) / (dot(both, both) + 1e-20))
    return mirrored + new * (2 * dot(vectors, old))


def axes_of(corners: Any) -> Any:
    """Returns the tangents of segments or the normals of triangles, from (..., corners, 3)."""
    side = corners[..., 1, :] - corners[..., 0, :]
    is_face = corners.shape[-2] == 3
    return unit(cross(side, corners[..., 2, :] - corners[..., 0, :]) if is_face else side)


def any_normal(tangents: np.ndarray) -> np.ndarray:
    """Returns unit normals: towards y, or towards x for a tangent that is near y."""
    towards = np.where(np.abs(getval(tangents)[..., 1:2]) < 0.9, [0.0, 1, 0], [1.0, 0, 0])
    return unit(towards - tangents * dot(towards, tangents))


def untwisted(tangents: Any, first: Any, is_closed: bool = False) -> Any:
    """Returns unit normals that do not twist about a curve's `tangents`, (segments, 3), from the
    `first` on (Bishop 1975). The twist that closes a ring is spread evenly."""
    guides = any_normal(getval(tangents))
    guides = unit(guides - tangents * dot(guides, tangents))
    others = cross(tangents, guides)
    before = np.arange(len(guides)) - 1
    carried = transported(guides[before], tangents[before], tangents)
    arriving = anp.concatenate([first[None], carried[1:], carried[:1]])
    own = np.append(range(len(guides)), 0)
    turns = anp.arctan2(dot(arriving, others[own]), dot(arriving, guides[own]))
    angles = anp.cumsum(turns[:-1], axis=0)
    if is_closed:
        gap = anp.sum(turns[1:])
        angles = angles - anp.arctan2(anp.sin(gap), anp.cos(gap)) * own[:-1, None] / len(guides)
    return anp.cos(angles) * guides + anp.sin(angles) * others


def first_normal(tangent: np.ndarray, given: Any) -> np.ndarray:
    """Returns the unit normal that is nearest to a `given` direction, or else `any_normal`."""
    return any_normal(tangent) if given is None else unit(given - tangent * (tangent @ given))


def without_spin(tangents: np.ndarray, given: Any) -> np.ndarray:
    """Returns `untwisted` normals for a moving curve's tangents, (frames, segments, 3). On the
    whole they do not turn about it from one frame to the next."""
    found = [untwisted(tangents[0], first_normal(tangents[0, 0], given))]
    for before, now in pairwise(tangents):
        carried = transported(found[-1], before, now)
        own = untwisted(now, carried[0])
        other = cross(now, own)
        angle = np.arctan2(np.sum(carried * other), np.sum(carried * own))
        found.append(np.cos(angle) * own + np.sin(angle) * other)
    return np.array(found)
