"""Rigid bodies in the form that the kernels read, and their passes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import integers, rows_of
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.bodies.rigid.kernels import contact, integration
from taichi_sim.bodies.rigid.kernels.laws import SLIP
from taichi_sim.bodies.rigid.subsystem import RigidSubsystem
from taichi_sim.contact.kernels.obstacles.layout import rows_for
from taichi_sim.contact.kernels.obstacles.passes import SerialPass
from taichi_sim.contact.kernels.obstacles.poses import PosedBodies
from taichi_sim.geometry.distances import depth_of
from taichi_sim.geometry.solids import FAR
from taichi_sim.kernels.contributors import DeviceTable
from taichi_sim.kernels.faults import SUNK
from taichi_sim.kernels.launch import Launch
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs

SUNKEN = 0.7
"""The deepest allowed penetration, as a fraction of a piece's depth. Further in, a contact sample
would be pushed out on the wrong side."""


@dataclass(frozen=True)
class RigidVariant(Variant):
    is_lugre: bool

    def own_records(self) -> dict[str, Record]:
        return {
            "contact_samples": Record(at=(self.dimensions,), inset=()),
            "pairs": Record(first=(), second=(), start=(), stop=(), point=()),
            "pair_numbers": Record(coefficients=(3,), weight=(), deepest=()),
            "pair_grads": Record(coefficients=(3,)),
        }

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        names = "contact_samples", "pair_numbers", *["pair_grads"] * backward
        counts = integers("rigid_count", "pair_count", "first_slip", "first_wrench")
        return rows_of(self, real, *names) | rows_of(self, ti.i32, "pairs") | counts

    def stages(self, arguments: dict[str, Any]) -> Stages:
        launch = Launch(self, arguments)
        bodies, pairs = (
            partial(SerialPass, launch, count) for count in ("rigid_count", "pair_count")
        )
        if launch.is_forward:  # The sum of the reactions in its force sensor moves a body.
            return Stages(
                before_sensors=(pairs(contact.collide),), after_sensors=(bodies(integration.move),)
            )
        return Stages(
            after_placing=(bodies(integration.move_adjoint), pairs(contact.collide_adjoint))
        )


class RigidPhysics(PosedBodies):
    def __init__(self, layout: StateLayout, rigids: RigidSubsystem) -> None:
        is_lugre = rigids.scene.contact.lugre is not None
        super().__init__(layout, RigidVariant(layout.common, is_lugre), rigids)
        self._system = rigids.system
        first_slip = layout.take_rows(len(self._system.pairs) * rows_for(SLIP, layout.state))
        self.structure |= self._pairs() | {
            "first_slip": first_slip,
            "first_wrench": rigids.first_channel,
        }

    def tables(self) -> dict[str, DeviceTable]:
        return super().tables() | {
            "pair_numbers": DeviceTable(len(self._system.pairs), "pair_grads"),
        }

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        fields = super().fields(inputs)
        fields["rigids"]["inverse_mass"] = 1 / inputs.mass[self.subsystem.points]
        return fields

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        system = self._system
        depths = [depth_of(each.solid) if each.is_free else FAR for each in system.obstacles]
        deepest = [SUNKEN * min(depths[each] for each in pair) for pair in system.pairs]
        return super().fixed_fields(inputs) | {
            "pair_numbers": {
                "weight": [system.pairs.weight(pair.first) for pair in system.pairs],
                "deepest": np.add(deepest, inputs.contact.smoothing),
            },
        }

    def cause(self, fault_kind: int) -> str:
        if fault_kind != SUNK:
            return super().cause(fault_kind)
        key = "rigid_stiffness" if self._system.soft_bodies else "stiffness"
        return f"it sank deep into something rigid. It is pinched, or needs more `contact.{key}`."

    def _pairs(self) -> dict[str, Any]:
        system, starts = self._system, self.sample_starts
        first, second = np.array(system.pairs, dtype=int).reshape(-1, 2).T
        points = {body.key: body.points.start for body in system.obstacle_bodies}
        return {
            **self.buffer_of(
                "pairs",
                len(first),
                np.int32,
                first=first,
                second=second,
                start=starts[first],
                stop=starts[first + 1],
                point=[
                    max(points.get(system.obstacles[each].key, 0) for each in pair)
                    for pair in system.pairs
                ],
            ),
            "pair_count": len(first),
        }
