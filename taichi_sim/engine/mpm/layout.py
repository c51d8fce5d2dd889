"""The arrays of the MPM kernels, and the rows in them."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.engine.launch import Launch, array_of, integers, rows_of
from taichi_sim.engine.records import Record, Row
from taichi_sim.engine.simd import WIDTH
from taichi_sim.engine.variants import Variant
from taichi_sim.materials.models import MaterialModel
from taichi_sim.model.mpm.system import constant_count

BENCH_PIECES = 3
"""Vectors that a particle may be handed, or hand back, by itself."""


class Over(Enum):
    TILES = auto()
    NODES = auto()
    PARTICLES = auto()
    PACKS = auto()


@dataclass(frozen=True)
class TiledVariant(Variant):
    models: tuple[MaterialModel, ...]
    yielding: tuple[MaterialModel, ...]
    is_spatial: bool = False
    """Whether it has the obstacles' dimensions, where rope makes those 3 in a 2D scene."""

    @property
    def dimensions(self) -> int:
        return self.setting.dimensions if self.is_spatial else self.common.particles

    @property
    def remembers(self) -> bool:
        return self.common.remembers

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

    def own_records(self) -> dict[str, Record]:
        vector = (self.common.particles,)
        varied = {
            "mass": (),
            "mu": (),
            "lam": (),
            "viscosity": (),
            **({"shared_modulus": ()} if self.common.shares_pressure else {}),
            "constants": (constant_count(self.models),),
        }
        return {
            "materials": self.common.for_packs(
                Record(**varied, volume=(), radius=(), model=(), group=())
            ),
            "material_bars": self.common.for_packs(Record(**varied)),
            "drives": Record(channel=(), weight=(), offset=vector, anchor=vector),
            "drive_bars": Record(weight=(), anchor=vector),
            "pivots": Record(at=vector),
            "pins": Record(corner=vector, shape=vector, start=(), group=()),
            "tiles": Record(
                key=(), group=(), start=(), stop=(), corner=vector, near_start=(), near_stop=()
            ),
        }


def argument_types(variant: TiledVariant, real: Any, backward: bool) -> dict[str, Any]:
    """Each tile is a lane, so `lanes` is the number of tiles that there is room for."""
    rows = partial(rows_of, variant, real)
    quads = array_of(real, 4)
    cells, point = (ti.types.vector(variant.dimensions, scalar) for scalar in (ti.i32, real))
    adjoint = {
        **rows("material_bars"),  # [particle]
        "friction_bars": array_of(real),  # [particle, obstacle]
        **rows("drive_bars"),  # [particle, slot]
    }
    return {
        # Where pressure is shared: as `scattered` and `totals`, for the volume strain.
        **dict.fromkeys(("swelled", "swell_totals") * variant.common.shares_pressure, quads),
        **(adjoint if backward else {}),
        # Kept for the way back.
        "links": array_of(ti.i32),  # [row, particle]: on a GPU its tile; else a list by tile
        **rows_of(variant, ti.i32, "tiles"),  # [row, tile]
        "totals": quads,  # [row, tile, node]: momentum [kg m/s], and mass [kg] in the fourth
        # Scratch.
        "scattered": quads,  # [tile, node]: what the tile's own particles gave
        "sampled": quads,  # [tile, node]: what its particles will gather
        "bench": array_of(real, WIDTH),  # [tile, place, piece]: see `Pack.each`
        "keys": array_of(ti.i32),  # [particle]: its place in the directory
        "directory": array_of(ti.i32),  # [group, block]: its tile, if that tile's key agrees
        # The scene.
        **rows("materials"),  # [particle]
        "friction": array_of(real),  # [particle, obstacle]
        **rows("drives"),  # [particle, slot]
        **rows_of(variant, ti.i32, "pins"),
        "pin_distances": array_of(real),
        **rows("pivots"),  # [pin]
        **integers("particle_count", "group_blocks"),
        **integers("pin_count", "drive_slots", "first_muscle", "first_force"),
        **dict.fromkeys(("cell", "inverse_cell", "largest_radius"), real),
        **dict.fromkeys(("grid_corner", "grid_blocks"), cells),  # the first node; the counts
        **dict.fromkeys(("allowed_low", "allowed_high"), point),
    }


class TiledLaunch(Launch):
    @property
    def spatial(self) -> "TiledLaunch":
        """For contact with the obstacles."""
        if self.dimensions == self.setting.dimensions:
            return self
        return TiledLaunch(replace(self.variant, is_spatial=True), self._arguments)

    def tile_index(self, step: Any, tile: Any) -> Any:
        return (step & self.row_mask) * self.lanes + tile

    def tile(self, step: Any, tile: Any) -> Row:
        return self.row("tiles", self.tile_index(step, tile))

    def is_made_of(self, p: Any, index: int) -> Any:
        """Whether the particle has the variant's model of this index. Free if there is one."""
        return len(self.variant.models) == 1 or self.row("materials", p).model == index

    def is_near_obstacles(self, step: Any, tile: Any) -> Any:
        return self.tile(step, tile).near_start < self.tile(step, tile).near_stop

    def tile_count(self, step: Any) -> Any:
        return ti.min(self.row("reports", step).lanes, self.lanes)
