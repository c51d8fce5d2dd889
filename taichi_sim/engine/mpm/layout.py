"""The arrays of the MPM kernels, and the rows in them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import taichi as ti

from taichi_sim.engine.launch import Launch, array_of, common_arguments
from taichi_sim.engine.obstacles.layout import Setting
from taichi_sim.engine.records import Record, Row
from taichi_sim.materials.models import MaterialModel
from taichi_sim.model.mpm.system import constant_count

TOO_FAST, INVERTED, OUTSIDE = 3, 2, 1
"""The kinds of fault."""


@dataclass(frozen=True)
class Variant:
    """All that the kernels are compiled for."""

    setting: Setting
    models: tuple[MaterialModel, ...]
    yielding: tuple[MaterialModel, ...]
    gpu: bool

    @property
    def dimensions(self) -> int:
        return self.setting.dimensions

    @property
    def remembers(self) -> bool:
        return any(model.remembers for model in self.models)

    @property
    def block(self) -> int:
        """Cells along a side of a block. A tile is a block's nodes and one more on each side."""
        return 4 if self.dimensions == 3 else 8

    @property
    def side(self) -> int:
        return self.block + 2

    @property
    def nodes(self) -> int:
        return self.side**self.dimensions

    @property
    def strides(self) -> tuple[int, ...]:
        """From a node to the next along each axis of a tile."""
        return tuple(self.side**power for power in reversed(range(self.dimensions)))

    @cached_property
    def records(self) -> dict[str, Record]:
        """The layout of each array that has rows, by the array's name."""
        vector, matrix = (self.dimensions,), (self.dimensions, self.dimensions)
        state = Record(
            x=vector,
            v=vector,
            C=matrix,
            F=matrix,
            slip=vector,
            memory=() if self.remembers else (0,),
        )
        varied = {
            "mass": (),
            "mu": (),
            "lam": (),
            "viscosity": (),
            "constants": (constant_count(self.models),),
        }
        return self.setting.records | {
            "states": state,
            "state_bars": state,
            "materials": Record(**varied, volume=(), radius=(), model=()),
            "material_bars": Record(**varied),
            "drives": Record(channel=(), weight=(), offset=vector, anchor=vector),
            "drive_bars": Record(weight=(), anchor=vector),
            "pivots": Record(at=vector),
            "pins": Record(corner=vector, shape=vector, start=()),
            "tiles": Record(key=(), first_particle=(), corner=vector, near_start=(), near_stop=()),
            "reports": Record(lanes=(), fault=()),
        }


def argument_types(variant: Variant, real: Any, backward: bool, gauged: bool) -> dict[str, Any]:
    """Each tile is a lane, so `lanes` is the number of tiles that there is room for."""
    records, quads = variant.records, array_of(real, 4)
    cells, point = (ti.types.vector(variant.dimensions, scalar) for scalar in (ti.i32, real))
    adjoint = {
        "material_bars": array_of(real, records["material_bars"]),  # [particle]
        "friction_bars": array_of(real),  # [particle, obstacle]
        "drive_bars": array_of(real, records["drive_bars"]),  # [particle, slot]
    }
    return {
        **common_arguments(variant, real, backward, gauged),
        **(adjoint if backward else {}),
        # Kept for the way back.
        "links": array_of(ti.i32),  # [row, particle]: on a GPU its tile, else the tile's next one
        "tiles": array_of(ti.i32, records["tiles"]),  # [row, tile]
        "totals": quads,  # [row, tile, node]: momentum [kg m/s], and mass [kg] in the fourth
        # Scratch.
        "scattered": quads,  # [tile, node]: what the tile's own particles gave
        "sampled": quads,  # [tile, node]: what its particles will gather
        "directory": array_of(ti.i32),  # [block]: its tile, if that tile's key agrees
        # The scene.
        "materials": array_of(real, records["materials"]),  # [particle]
        "friction": array_of(real),  # [particle, obstacle]
        "drives": array_of(real, records["drives"]),  # [particle, slot]
        "pins": array_of(ti.i32, records["pins"]),
        "pin_distances": array_of(real),
        "pivots": array_of(real, records["pivots"]),  # [pin]
        "particle_count": ti.i32,
        **dict.fromkeys(("pin_count", "drive_slots", "first_muscle", "first_force"), ti.i32),
        **dict.fromkeys(("cell", "inverse_cell", "largest_radius"), real),
        **dict.fromkeys(("grid_corner", "grid_blocks"), cells),  # the first node; the counts
        **dict.fromkeys(("allowed_low", "allowed_high"), point),
    }


class TiledLaunch(Launch):
    def tile_index(self, step: Any, tile: Any) -> Any:
        return (step & self.row_mask) * self.lanes + tile

    def tile(self, step: Any, tile: Any) -> Row:
        return self.row("tiles", self.tile_index(step, tile))

    def tile_count(self, step: Any) -> Any:
        return ti.min(self.row("reports", step).lanes, self.lanes)
