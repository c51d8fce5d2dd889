"""What the kernels are compiled for. No number or size of a scene is part of that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.backend.runtime import ThreadGrid
from taichi_sim.contact.kernels.obstacles.layout import ObstacleVariant

REPORTS = Record(
    **dict.fromkeys(("fault", "searching", "listing", "depth", "crossing"), ()),
    **dict.fromkeys(("partitions", "bucket_size", "candidate_room", "touching_room", "slots"), ()),
    **dict.fromkeys(("boundary_slots", "neighbours", "constraint_room"), ()),
)
"""What a step reports. For `crossing`, see `report_crossing`. From `partitions` on, each is
the size it needs of that capacity."""


@dataclass(frozen=True)
class Common:
    """What all kinds of physics in a scene share: the obstacles, and the rows of a state."""

    setting: ObstacleVariant
    grid: ThreadGrid | None
    """The threads of a step kernel on a GPU, or None on the CPU."""
    dimensions: int
    """The scene's dimensions. Those of `setting` are 3 where rope is in a 2D scene."""
    fields: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The names and shapes of the fields that a state's row has besides x, v and `pull`."""
    coupled: bool = False
    """Whether the constraints or the collision mesh leave a force `pull` [N] on each point."""
    skips_rows: bool = False
    """Whether only a step range's first and last state have the `transient_points`."""

    def state(self, dimensions: int) -> Record:
        """Returns the layout of a state's row. Planar kernels leave room for z if rope needs it."""
        fields: dict[str, tuple[int, ...]] = {}
        for name in ("x", "v", *["pull"] * self.coupled):
            fields |= {
                name: (dimensions,),
                f"{name}_beyond": (self.setting.dimensions - dimensions,),
            }
        record = Record(**fields, **dict(self.fields))
        return self.for_packets(record)

    def for_packets(self, record: Record) -> Record:
        return record if self.grid else record.in_registers()


@dataclass(frozen=True)
class Variant(ABC):
    """The compile-time configuration of one kind of physics."""

    common: Common
    meets_triangles = False
    """Whether its points meet a mesh by its own triangles, and not by its distance field."""

    @property
    def setting(self) -> ObstacleVariant:
        return self.common.setting

    @property
    def dimensions(self) -> int:
        return self.setting.dimensions

    @property
    def gpu(self) -> bool:
        return self.common.grid is not None

    @cached_property
    def records(self) -> dict[str, Record]:
        """The layout of each array that has rows, by the array's name."""
        states = dict.fromkeys(("states", "state_grads"), self.common.state(self.dimensions))
        return self.setting.records | states | {"reports": REPORTS} | self.own_records()

    def own_records(self) -> dict[str, Record]:
        return {}

    @abstractmethod
    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        """Returns the annotations of all arguments that its passes read, beyond the shared ones."""

    @abstractmethod
    def stages(self, arguments: dict[str, Any]) -> Stages:
        """Returns its `Stages`: the backward ones if `state_grads` is given. It emits no code."""


@dataclass(frozen=True)
class Bare(Variant):
    """A variant that has only what all kinds share."""

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return {}

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return Stages()
