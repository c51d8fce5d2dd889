"""The start of a rigid body, or of a robot's free base, from a table of its poses."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.scene.scene import Scene
from taichi_sim.scene.tables.poses import has_orientations, label_of, read_orientations
from taichi_sim.scene.tables.table import DataTable, Series
from taichi_sim.scene.tables.units import Dimension

ROWS = 5
"""Where a table has no velocities, they are those of a parabola through this many rows."""


class RecordedPose(NamedTuple):
    position: np.ndarray
    rotation: Rotation
    velocity: np.ndarray
    spin: np.ndarray
    """[rad/s], in the world's axes."""


def recorded_pose(scene: Scene, name: str) -> RecordedPose:
    """Returns the body's pose at `initial.time`."""
    initial, key = scene.initial, ("initial", "recording")
    assert initial is not None and initial.recording is not None
    table = DataTable(initial.recording)
    label = label_of(table, name)
    is_its_own = label or (len(scene.bodies) == 1 and not table.is_labelled)
    if scene.dimensions != 3 or not (
        is_its_own and has_orientations(table) and all(map(table.has, "xyz"))
    ):
        cause = f"needs the columns x, y, z, qw, qx, qy and qz for '{name}', in 3D"
        raise scene.source.error(key, cause, "With several bodies, name each in a column `name`.")
    places, turns = table.positions(label), read_orientations(table, initial, name)
    is_whole = ~np.isnan(places.values).any(axis=1)
    times, here, there = np.intersect1d(places.times[is_whole], turns.times, return_indices=True)
    time = times[0] if initial.time is None and len(times) else initial.time or 0.0
    if len(times) < 3 or not times[0] <= time <= times[-1]:
        raise scene.source.error(key, f"has too few poses of '{name}' around {time:g} s")
    near = np.argsort(np.abs(times - time))[:ROWS]
    x, R = (
        initial.placed(places.values[is_whole][here][near]),
        Rotation.from_quat(turns.values[there][near]),
    )
    moves = np.hstack([x, (R * R[0].inv()).as_rotvec()])
    fit, (_, rank, *_) = np.polynomial.polynomial.polyfit(times[near] - time, moves, 2, full=True)
    if rank < 3:
        raise scene.source.error(key, f"has too few poses of '{name}' around {time:g} s")
    velocity, spin = np.split(fit[1], 2)
    for prefix, dimension, found in (
        ("v", Dimension.SPEED, velocity),
        ("w", Dimension.JOINT_SPEED, spin),
    ):
        if all(table.has(prefix + axis) for axis in "xyz"):
            given = _at(table.vectors(prefix, dimension, label), time)
            found[:] = initial.rotation @ given if np.isfinite(given).all() else found
    ahead = time - times[near[0]]
    turned = Rotation.from_rotvec(spin * ahead) * R[0]
    return RecordedPose(x[0] + velocity * ahead, turned, velocity, spin)


def _at(rows: Series, time: float) -> np.ndarray:
    return np.array([np.interp(time, rows.times, each) for each in rows.values.T])
