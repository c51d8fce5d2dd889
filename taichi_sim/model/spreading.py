"""Spreading what markers measure over their body, by cubic radial basis functions."""

import numpy as np
from scipy.spatial.distance import cdist

from taichi_sim.bodies.base import Body
from taichi_sim.geometry.building import build_solid
from taichi_sim.scene.scene import Scene

MAX_ANCHORS = 40


def spread(
    scene: Scene, names: list[str], body: Body, points: np.ndarray, is_still: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each marker's weight at `points` of the body, and its spatial gradient [1/m].
    Its pins stay where they are, or with `is_still` only those that never move."""
    own = [i for i, name in enumerate(names) if scene.markers[name].body == body.name]
    weights = np.zeros((1 + points.shape[1], len(points), len(names)))
    pinned = _pinned(scene, body, points, is_still)
    nudge = 1e-3 * body.spacing
    if own:
        anchors = body.positions[_pinned(scene, body, body.positions, is_still)]
        anchors = anchors[:: max(len(anchors) // MAX_ANCHORS, 1)]
        nodes = np.vstack([[scene.markers[names[i]].at for i in own], anchors])
        middle = nodes.mean(axis=0)
        size = np.ptp(body.positions, axis=0).max()

        def basis(at: np.ndarray) -> np.ndarray:
            return np.column_stack(
                [cdist(at / size, nodes / size) ** 3, np.ones(len(at)), (at - middle) / size]
            )

        rows = basis(nodes)
        system = np.vstack(
            [rows, np.pad(rows[:, len(nodes) :].T, ((0, 0), (0, 1 + scene.dimensions)))]
        )
        # Markers in a line or a plane say nothing of the slope across it, which is then zero.
        coefficients = np.linalg.pinv(system, 1e-9)[:, : len(own)]
        for layer, shift in zip(weights, np.eye(len(weights))[:, 1:], strict=True):
            layer[:, own] = basis(points + nudge * shift) @ coefficients * ~pinned[:, None]
    return weights[0], np.moveaxis(weights[1:] - weights[0], 0, -1) / nudge


def _pinned(scene: Scene, body: Body, points: np.ndarray, is_still: bool) -> np.ndarray:
    pinned = np.zeros(len(points), dtype=bool)
    for pin in scene.bodies[body.name].pins.values():
        if not (pin.grab or pin.release or pin.grip or (is_still and (pin.motion or pin.rotation))):
            reach = body.spacing * body.selection_margin
            pinned |= build_solid(pin.region, scene.dimensions).distance(points) <= reach
    return pinned
