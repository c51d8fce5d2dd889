"""The arrays that the kernels of both grids share: the particles' materials, drives and contact."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record, Row
from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.controls import FIRST_PIN
from taichi_sim.bodies.mpm.subsystem import MpmSubsystem
from taichi_sim.constraints.pins import PIN_CHANNELS
from taichi_sim.kernels.launch import Launch
from taichi_sim.kernels.variants import Variant
from taichi_sim.materials.models import MaterialModel

STAGING_PIECES = 8
"""The scratch vectors per SIMD lane, for the arguments or results of `Packet.each`."""
WALL_GIVE = 2
"""Cells by which material may press into a wall before it counts as having left the domain."""


@dataclass(frozen=True)
class MpmOptions:
    """The compile-time options that all MPM kernels share."""

    constant_count: int
    remembers: bool
    shares_pressure: bool
    keeps_volume: bool
    """Whether there is sand or a liquid. See `bodies/mpm/kernels/volume`."""
    immerses: bool
    """Whether there are a liquid and a rest grid. See `bodies/mpm/kernels/volume/immersed.py`."""
    blends: bool
    """Whether a step may be short enough for `blending` to act."""


@dataclass(frozen=True)
class ParticleVariant(Variant):
    options: MpmOptions
    models: tuple[MaterialModel, ...] = ()
    """The material models of one grid's particles."""
    is_spatial: bool = False
    """Whether it uses the obstacles' dimensions, which rope makes 3 in a 2D scene."""

    @property
    def dimensions(self) -> int:
        return self.setting.dimensions if self.is_spatial else self.common.dimensions

    @property
    def has_liquid(self) -> bool:
        return any(model.is_liquid for model in self.models)

    def own_records(self) -> dict[str, Record]:
        vector = (self.common.dimensions,)
        varied = {
            **dict.fromkeys(("mass", "mu", "lam", "viscosity"), ()),
            **({"shared_modulus": ()} if self.options.shares_pressure else {}),
            **({"rest_volume": ()} if self.options.keeps_volume else {}),
            "constants": (self.options.constant_count,),
        }
        return {
            "materials": self.common.for_packets(
                Record(**varied, volume=(), radius=(), model=(), group=())
            ),
            "material_grads": self.common.for_packets(
                Record(**varied, contact_stiffness=(), blend_time=())
            ),
            "drives": Record(channel=(), weight=(), offset=vector, anchor=vector),
            "drive_grads": Record(weight=(), anchor=vector),
            "pin_frames": Record(pivot=vector, axes=vector),
            **dict.fromkeys(("friction", "friction_grads"), Record(coefficient=())),
            "mpm_stiffness": Record(contact_stiffness=()),
            "blend_time": Record(blend_time=()),
        }

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        rows = partial(rows_of, self, real)
        adjoint = {
            **rows("material_grads"),  # [particle]
            "friction_grads": array_of(real),  # [particle, obstacle]
            **rows("drive_grads"),  # [particle, slot]
        }
        return (adjoint if backward else {}) | {
            **rows("materials"),  # [particle]
            "friction": array_of(real),  # [particle, obstacle]
            "mpm_stiffness": array_of(real),  # one number [1/s²]
            **rows("drives"),  # [particle, slot]
            **rows("pin_frames"),  # [pin]
            **integers("drive_slots", "first_muscle", "first_force"),
            **dict.fromkeys(("cell", "inverse_cell", "contact_damping"), real),
            **dict.fromkeys(
                ("allowed_low", "allowed_high"), ti.types.vector(self.dimensions, real)
            ),
        }

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return Stages()


class ParticleLaunch(Launch):
    @property
    def spatial(self) -> "ParticleLaunch":
        """This launch in the obstacles' dimensions, for contact with them."""
        if self.dimensions == self.setting.dimensions:
            return self
        return type(self)(replace(self.variant, is_spatial=True), self._arguments)

    def is_made_of(self, p: Any, index: int) -> Any:
        """Returns whether particle `p` has the model `index`. It costs nothing with one model."""
        return len(self.variant.models) == 1 or self.row("materials", p).model == index

    def share_of(self, p: Any, trait: str) -> Any:
        """Returns 1 if the particle's model has `trait`, and else 0."""
        chosen = [at for at, model in enumerate(self.variant.models) if getattr(model, trait)]
        if len(chosen) in (0, len(self.variant.models)):
            return 1.0 * bool(chosen)
        return sum(ti.select(self.is_made_of(p, at), 1.0, 0.0) for at in chosen)

    def slip(self, step: Any, p: Any) -> Row:
        """Returns the row that holds the stretch of the particle's friction spring."""
        return self.state(step, p)

    def slip_grad(self, p: Any) -> Row:
        return self.row("state_grads", p)

    def pin_channel(self, pin: Any) -> Any:
        """Returns the pin's first control channel."""
        return FIRST_PIN + PIN_CHANNELS * pin


def allowed_range(particles: MpmSubsystem) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and highest position allowed to a particle, from the origin [m]."""
    domain = particles.domain
    give = 0 if domain.walls == "open" else WALL_GIVE * domain.cell
    return domain.min - particles.origin - give, domain.max - particles.origin + give


def members_of(bodies: list[ParticleBody]) -> np.ndarray:
    """Returns the indices of the bodies' particles."""
    return np.concatenate([np.arange(body.points.start, body.points.stop) for body in bodies])
