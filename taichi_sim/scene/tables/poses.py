"""A rigid body's orientations in a table."""

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.errors import InputError
from taichi_sim.scene.placing import FromLab
from taichi_sim.scene.tables.table import DataTable, Series

QUATERNION = ("qx", "qy", "qz", "qw")


def has_orientations(table: DataTable) -> bool:
    return table.has("qw")


def label_of(table: DataTable, name: str) -> str | None:
    """Returns the table's name for a body, or None if it names none or not that one."""
    return table.find(name) if table.is_labelled else None


def read_orientations(table: DataTable, lab: FromLab, name: str) -> Series:
    """Returns a body's unit quaternions x, y, z, w in the scene's frame. Gaps are left out."""
    rows = table.series(QUATERNION, None, label_of(table, name))
    sizes = np.linalg.norm(rows.values, axis=1)
    is_seen = sizes > 0
    for at in np.flatnonzero(is_seen & (np.abs(sizes - 1) > 0.05))[:1]:
        cause = f"has a quaternion of length {sizes[at]:.3g} at {rows.times[at]:g} s, and not 1"
        raise InputError(cause, file=table.file)
    if not is_seen.any():
        raise InputError("has no whole quaternion", file=table.file)
    turned = Rotation.from_matrix(lab.rotation) * Rotation.from_quat(rows.values[is_seen])
    return Series(rows.times[is_seen], turned.as_quat())
