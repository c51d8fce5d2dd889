"""What the bodies that are obstacles have in a state and on the device, whatever moves them."""

from typing import Any

import numpy as np

from taichi_sim.contact.kernels.obstacles.layout import POSE, rows_for
from taichi_sim.contact.obstacles import allowed_box
from taichi_sim.geometry.solids import in_space
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs

_POSE_FIELDS = {
    "orientations": "q",
    "rotations": "R",
    "angular_velocities": "spin",
    "angular_momenta": "L",
}


class PosedBodies(Contributor):
    """Their `POSE`s, the table `rigids`, and the obstacles' `contact_samples`."""

    def __init__(self, layout: StateLayout, variant: Variant, subsystem: Any) -> None:
        super().__init__(layout, variant, subsystem)
        system, rows = self.model.system, rows_for(POSE, layout.state)
        self._count = count = len(system.obstacle_bodies)
        first = layout.take_rows(count * rows)
        self.state_fields = {
            name: layout.field_of(field, first, count, POSE, rows * layout.state.size)
            for name, field in _POSE_FIELDS.items()
        }
        samples = system.pairs.contact_samples
        self.sample_starts = np.cumsum([0, *(len(each.inset) for each in samples)])
        places = np.vstack([np.zeros((0, 3)), *(in_space(each.places) for each in samples)])
        insets = np.concatenate([np.zeros(0), *(each.inset for each in samples)])
        buffers: dict[str, Any] = self.buffer_of(
            "contact_samples", len(insets), at=places[:, : variant.dimensions], inset=insets
        )
        self.structure = buffers | {
            "rigid_count": count,
            "first_rigid": system.soft_points,
            "first_pose": first,
        }

    def tables(self) -> dict[str, DeviceTable]:
        return {"rigids": DeviceTable(self._count, "rigid_grads")}

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        low, high = allowed_box(self.model.scene, self.variant.dimensions)
        # A robot reaches into the domain from outside.
        more = 1e9 * np.array([[each.is_articulated] for each in self.model.system.obstacle_bodies])
        return {"rigids": {"low": low - self.origin - more, "high": high - self.origin + more}}
