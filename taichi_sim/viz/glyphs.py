"""The arrows that stand for forces, and the studs that stand for tied points."""

import numpy as np

from taichi_sim.geometry.frames import any_normal
from taichi_sim.geometry.tessellation import revolved

FORCE_COLOR, ATTACHMENT_COLOR = "#d81b60", "#5e35b1"
LONGEST = 2.0
"""An arrow grows with its force up to this many times the typical one's length."""
MOST_STUDS = 48
_SHAFT, _HEAD_RADIUS, _HEAD_LENGTH = 0.018, 0.06, 0.2
"""An arrow's proportions, over the typical length."""
ARROW_FACES = revolved(np.zeros((8, 2)))[1]
_STUD = np.vstack([np.eye(3), -np.eye(3)])
_STUD_FACES = np.array(
    [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]]
)


def relative_length(size: float, typical: float) -> float:
    """Returns the length of a force's arrow, over that of the typical force."""
    return min(size / typical, LONGEST) if size else 0.0


def arrow(tail: np.ndarray, force: np.ndarray, typical: float, length: float) -> np.ndarray:
    """Returns the vertices of an arrow [m], which is `length` long for the `typical` force [N].

    The last vertex is its tip. With no force, all lie at the tail.
    """
    size = float(np.linalg.norm(force))
    share = relative_length(size, typical)
    shaft, radius, head = min(share / 0.4, 1) * np.array([_SHAFT, _HEAD_RADIUS, _HEAD_LENGTH])
    neck = share - head
    # A ring is doubled at each crease, so that the faces beside it are shaded apart.
    profile = [(0, 0), *[(0, shaft)] * 2, *[(neck, shaft)] * 2, *[(neck, radius)] * 2, (share, 0)]
    along = force / size if size else np.eye(3)[0]
    side = any_normal(along)
    return tail + length * revolved(np.array(profile))[0] @ [along, side, np.cross(along, side)]


def studs(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vertices and the faces of an octahedron around each point."""
    faces = _STUD_FACES + len(_STUD) * np.arange(len(points))[:, None, None]
    return (points[:, None] + radius * _STUD).reshape(-1, 3), faces.reshape(-1, 3)
