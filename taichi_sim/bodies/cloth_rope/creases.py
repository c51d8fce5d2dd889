"""Whether a cloth's edges are short enough for how it bends."""

import numpy as np

from taichi_sim.bodies.cloth_rope.body import ThinBody
from taichi_sim.geometry.frames import unit
from taichi_sim.geometry.nets import Net
from taichi_sim.scene.numbers import Numbers

CREASE = np.radians(100)
"""The turn across one edge beyond which a fold snaps to the mesh. A fold that lies under its own
weight turns by about 90 degrees where the edges are 0.7 bending lengths long."""


def bending_length(body: ThinBody, numbers: Numbers) -> float:
    """Returns the shortest length over which the scene's gravity bends a cloth [m]."""
    material = body.material(numbers)
    weight = np.max(material["area_density"]) * np.linalg.norm(numbers["gravity",])
    rigidity = min(map(np.min, material["bending"]))
    return float(np.cbrt(rigidity / weight)) if weight else np.inf


def is_creased(net: Net, x: np.ndarray) -> bool:
    """Returns whether vertices at x make a crease where the layout has none."""
    sharp = net.hinges[_turns(net.hinges, x) > CREASE]
    return bool(np.any(_turns(sharp, net.vertices) < CREASE / 2))


def _turns(hinges: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Returns the angle between the two faces of each hinge [rad], which is 0 where it is flat."""
    edge, first, second = (x[corners] - x[hinges[:, 0]] for corners in hinges.T[1:])
    cosines = np.sum(unit(np.cross(edge, first)) * unit(np.cross(second, edge)), axis=1)
    return np.arccos(np.clip(cosines, -1, 1))
