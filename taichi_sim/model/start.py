"""Where the points are when a run starts."""

from dataclasses import dataclass

import numpy as np

from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class Start:
    positions: np.ndarray
    """[m], (points, dimensions)"""
    velocities: np.ndarray
    """[m/s], (points, dimensions). A body's own `velocity` is added to them."""
    deformations: np.ndarray
    """F of particles, (points, dimensions, dimensions)."""


def find_start(scene: Scene, at_rest: np.ndarray) -> Start:
    if scene.initial is None:
        return Start(at_rest, np.zeros_like(at_rest), np.eye(scene.dimensions))
    (frame,) = read_frame(scene.initial.run, scene.initial.time)
    has_particles = any(body.type == "mpm" for body in scene.bodies.values())
    if (
        frame["positions"].shape != at_rest.shape
        or bool(len(frame["deformations"])) != has_particles
    ):
        cause = (
            f"has other bodies: {len(frame['positions']):,} points, and this scene {len(at_rest):,}"
        )
        fix = "The bodies must have the same kinds, order and resolution."
        raise scene.source.error(("initial", "run"), cause, fix)
    return Start(
        *(frame[name].astype(float) for name in ("positions", "velocities", "deformations"))
    )
