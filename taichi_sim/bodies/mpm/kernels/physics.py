"""The particles in the form that the kernels of both grids read."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.kernels.layout import MpmOptions, ParticleVariant, allowed_range
from taichi_sim.bodies.mpm.kernels.rest_grid.physics import RestGridPhysics
from taichi_sim.bodies.mpm.kernels.self_contact.physics import BoundaryPhysics
from taichi_sim.bodies.mpm.kernels.world_grid.physics import WorldGridPhysics
from taichi_sim.bodies.mpm.particles import constant_count, models_of
from taichi_sim.bodies.mpm.subsystem import MpmSubsystem
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.faults import INVERTED, TOO_FAST
from taichi_sim.kernels.state import StateLayout
from taichi_sim.model.inputs import Arrays, Inputs

_UNSTABLE = "A muscle, load or impact is too strong for the material, or `dt` is too long for it."


class MpmPhysics(Contributor):
    unstable_faults = (TOO_FAST, INVERTED)

    def __init__(self, layout: StateLayout, particles: MpmSubsystem) -> None:
        model, fields = layout.model, layout.state.shapes
        self._options = MpmOptions(
            constant_count(particles.models),
            remembers="memory" in fields,
            shares_pressure=particles.shares_pressure,
            keeps_volume=any(each.keeps_volume for each in particles.models),
            immerses=bool(particles.immersed),
            blends=bool(model.schedule.dt < model.parameters.extreme(max, particles.blend_time)),
        )
        super().__init__(layout, ParticleVariant(layout.common, self._options), particles)
        self._count = particles.points.stop
        self.state_fields = {
            name: layout.field_of(field, 0, self._count)
            for name, field in (("deformations", "F"), ("memories", "memory"))
            if field in fields
        }
        controls, size = particles.controls, self.model.dimensions
        low, high = allowed_range(particles)
        self.structure = {
            "cell": particles.domain.cell,
            "inverse_cell": 1 / particles.domain.cell,
            "contact_damping": self.model.scene.contact.damping,
            "allowed_low": low.tolist(),
            "allowed_high": high.tolist(),
            "drive_slots": controls.drives.channel.shape[1],
            "first_muscle": controls.first_muscle,
            "first_force": controls.first_force,
        } | self.buffer_of(
            "pin_frames",
            len(particles.pins),
            pivot=[pin.pivot[:size] - self.origin for pin in particles.pins],
            axes=[pin.axes[:size] for pin in particles.pins],
        )

    def helpers(self) -> list[Contributor]:
        kinds: list[Any] = [WorldGridPhysics] if self.subsystem.on_world_grid else []
        kinds += [BoundaryPhysics, RestGridPhysics] if self.subsystem.elastic else []
        return [each(self.layout, self.subsystem, self._options) for each in kinds]

    def tables(self) -> dict[str, DeviceTable]:
        return {
            "materials": DeviceTable(self._count, "material_grads"),
            "drives": DeviceTable(self.subsystem.controls.drives.channel.size, "drive_grads"),
            "friction": DeviceTable(
                self._count * len(self.model.system.obstacles), "friction_grads"
            ),
            **dict.fromkeys(("mpm_stiffness", "blend_time"), DeviceTable(1)),
        }

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        own, offset = inputs[self.subsystem], self.subsystem.controls.drives.offset
        varied = {name: own[name] for name in self.records["material_grads"].shapes if name in own}
        anchors = (inputs.positions - self.origin)[: self._count, None] + offset
        return super().fields(inputs) | {
            "materials": varied | {"mass": inputs.mass[: self._count]},
            "drives": {
                "weight": anp.ravel(own["weights"]),
                "anchor": anp.reshape(anchors, (-1, offset.shape[-1])),
            },
            "friction": {"coefficient": anp.ravel(own["friction"])},
        }

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        per_point, (channel, offset) = self.subsystem.per_point, self.subsystem.controls.drives
        at_rest = offset @ np.swapaxes(
            np.linalg.inv(inputs[self.subsystem]["deformations"]), -1, -2
        )
        return {
            "materials": {
                "group": self.subsystem.point_groups,
                "volume": per_point(lambda body: body.sizes),
                "radius": per_point(lambda body: body.reaches),
                "model": per_point(self._model_indices),
            },
            "drives": {"channel": channel.ravel(), "offset": at_rest.reshape(-1, offset.shape[-1])},
        }

    def cause(self, fault_kind: int) -> str:
        if fault_kind == TOO_FAST:
            return f"it moved more than a cell in one step. {_UNSTABLE}"
        if fault_kind == INVERTED:
            return f"it was crushed inside out. {_UNSTABLE}"
        if self.subsystem.domain.walls == "open":
            return super().cause(fault_kind)
        return "it went through a wall. It is too fast or too soft (is `youngs_modulus` in Pa?)."

    def _model_indices(self, body: ParticleBody) -> np.ndarray:
        """Returns each particle's index among the material models of its kind of grid."""
        elastic = self.subsystem.elastic
        models = models_of(
            elastic.bodies if body.name in elastic.grids else self.subsystem.on_world_grid
        )
        return np.array([models.index(part.model) for part in body.parts])[body.part_of]
