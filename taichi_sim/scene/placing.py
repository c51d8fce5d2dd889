"""Transforming a table's vectors from a lab's frame into the scene's."""

import numpy as np
from pydantic import ValidationInfo, field_validator
from scipy.spatial.transform import Rotation

from taichi_sim.scene.spec import OneOrMany, Spec, Vector, context, refusal


class FromLab(Spec):
    rotate: OneOrMany | None = None
    """Rotates the table by degrees about x, then y, then z. `[-90, 0, 0]` takes z up to y up.
    In 2D it may also be one angle, anticlockwise."""
    translate: Vector | None = None
    """Added to the table's positions [m], after `rotate`."""

    @field_validator("rotate")
    @classmethod
    def _has_its_angles(cls, angles: OneOrMany | None, info: ValidationInfo) -> OneOrMany | None:
        is_flat = isinstance(angles, float) and context(info).dimensions == 2
        if not (angles is None or is_flat or np.shape(angles) == (3,)):
            raise refusal("needs three angles in degrees")
        return angles

    @property
    def rotation(self) -> np.ndarray:
        angles = self.rotate if isinstance(self.rotate, tuple) else (0, 0, self.rotate or 0)
        return Rotation.from_euler("xyz", angles, degrees=True).as_matrix().round(15)

    def placed(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the vectors in the scene's frame, (rows, 3). Whatever depends on a NaN is NaN."""
        matrix = self.rotation
        is_unknown = np.isnan(vectors) @ (matrix.T != 0)
        shift = [*(self.translate or ()), 0, 0, 0][:3]
        return np.where(is_unknown, np.nan, np.nan_to_num(vectors) @ matrix.T + shift)
