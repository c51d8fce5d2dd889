"""The initial state of a run: at rest, from a frame of an earlier run, or from a recording."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class Start:
    positions: np.ndarray
    """[m], (points, dimensions)"""
    velocities: np.ndarray
    """[m/s], (points, dimensions). A body's own `velocity` is added to them."""
    stored: dict[str, np.ndarray]
    """All that the earlier run's frame holds, by name. It is empty for a start at rest."""


def as_matrices(orientations: np.ndarray) -> np.ndarray:
    """Returns the rotation matrices of quaternions x, y, z, w: (rigid bodies, 3, 3)."""
    if len(orientations):
        return Rotation.from_quat(orientations).as_matrix()
    return np.zeros((0, 3, 3))


def as_quaternions(matrices: np.ndarray) -> np.ndarray:
    """Returns x, y, z and w of each rotation matrix."""
    return Rotation.from_matrix(matrices).as_quat()


def find_start(scene: Scene, bodies: Sequence[Body]) -> Start:
    at_rest = np.vstack([body.positions for body in bodies])
    if scene.initial is None:
        return Start(at_rest, 0 * at_rest, {})
    if scene.initial.run is None:
        recorded = [body.recorded_frame(scene) for body in bodies]
        rows = {
            name: np.vstack([each[name] for each in recorded if name in each])
            for name in recorded[-1]
        }
        return Start(rows.pop("positions"), rows.pop("velocities"), rows)
    (frame,) = read_frame(scene.initial.run, scene.initial.time)
    found = {name: frame[name].astype(float) for name in frame.dtype.names if frame[name].size}
    fits = found["positions"].shape == at_rest.shape
    for spec, *_ in BODY_KINDS.values():
        # Kinds that are never in one scene may have a quantity in common.
        sharing = (each for each in bodies if {*each.rest.spec.quantities} & {*spec.quantities})
        count = sum(len(each.sizes) for each in sharing)
        stored = max((len(found.get(name, ())) for name in spec.quantities), default=count)
        is_here = any(isinstance(each.rest.spec, spec) for each in bodies)
        is_optional = bool(spec.optional_quantities) and not stored
        fits &= count == stored or bool(count and not is_here) or is_optional
    if not fits:
        cause = (
            f"has other bodies: {len(found['positions']):,} points, and this scene {len(at_rest):,}"
        )
        fix = "The bodies must have the same kinds, order and resolution."
        raise scene.source.error(("initial", "run"), cause, fix)
    return Start(found["positions"], found["velocities"], found)
