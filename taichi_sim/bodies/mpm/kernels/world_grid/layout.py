"""The arrays of the world grid's kernels, and the rows in them.

A tile is a cube of places, and each place has a node and the cell just below that node. The last
place along each axis has only a cell. A row of places along the last axis fills one SIMD packet.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import Flat
from taichi_sim.backend.records import Record, Row, StridedRow
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.layout import ParticleLaunch, ParticleVariant
from taichi_sim.bodies.mpm.kernels.volume.immersed_laws import IMMERSED_NUMBERS
from taichi_sim.constraints.pins import PIVOT
from taichi_sim.materials.models import MaterialModel

SIDE = WIDTH
"""The places along a tile's side."""
BLOCK = SIDE - 3
"""The cells along a block's side. A tile also has the nodes and cells that its particles reach."""
SAVED = ("totals", "strain_totals")
"""The arrays of places that have an entry for each saved step."""


class Over(Enum):
    """What a pass loops over."""

    TILES = auto()
    ROWS = auto()
    PARTICLES = auto()
    IMMERSED = auto()
    """The particles of elastic bodies. See `volume/immersed.py`."""


def _present(**shapes: tuple[int, ...] | None) -> Record:
    return Record(**{name: shape for name, shape in shapes.items() if shape is not None})


@dataclass(frozen=True)
class TiledVariant(ParticleVariant):
    yielding: tuple[MaterialModel, ...] = ()

    @property
    def remembers(self) -> bool:
        return self.options.remembers

    @property
    def immerses(self) -> bool:
        return self.options.immerses

    @property
    def places(self) -> int:
        return SIDE**self.dimensions

    @property
    def strides(self) -> tuple[int, ...]:
        """The index step from a place to the next along each axis of a tile."""
        return tuple(SIDE**power for power in reversed(range(self.dimensions)))

    @property
    def corners(self) -> list[int]:
        """The index offset of each corner of a cube of places from its lowest."""
        return [int(np.dot(each, self.strides)) for each in product((0, 1), repeat=self.dimensions)]

    @property
    def plane(self) -> int:
        """The room for one number of all a tile's places. Shifted rows reach into its margins."""
        return self.places + 2 * WIDTH

    @cached_property
    def deposited(self) -> Record:
        """What particles scatter to a node: the momentum [kg m/s] with and without the forces,
        the mass [kg], and the volume of all particles and of liquids alone [cells]."""
        vector, options = (self.common.dimensions,), self.options
        is_mixed = self.immerses or not all(model.is_liquid for model in self.models)
        return _present(
            momentum=vector,
            mass=(),
            carried=vector if options.blends else None,
            volume=() if options.keeps_volume else None,
            liquid=() if self.has_liquid and is_mixed else None,
        )

    @cached_property
    def sampled(self) -> Record:
        """What particles gather from a node: the velocity [m/s] with and without the forces, and
        by how much its volume is overfull."""
        vector, options = (self.common.dimensions,), self.options
        return _present(
            velocity=vector,
            carried=vector if options.blends else None,
            excess=() if options.keeps_volume else None,
        )

    @cached_property
    def by_place(self) -> dict[str, Record]:
        """The layout of each array of places. Those store each number of a tile in a `plane`."""
        size, liquid, immerses = self.common.dimensions, self.has_liquid, self.immerses
        sums = {
            "node": (self.deposited.size,),
            "liquid": (2 * liquid,),  # The cell's volume of liquid, and that times its pressure.
            "immersed": (IMMERSED_NUMBERS * immerses,),
        }
        push = (size * immerses,)
        cells = Record(fill=(), pressure=(), ratio=(), voids=(), dilation=(), push=push)
        nodes = Record(velocity=(size,), boundary=(size + 2,), push=push)
        strains = ("strain_shares", "strain_totals", "strain_grads") * self.options.shares_pressure
        return {
            "shares": Record(**sums),  # What the tile's own particles add, or its gradient.
            "totals": Record(**sums, share=()),  # The sums over all tiles, and this tile's share.
            "total_grads": Record(**sums),
            **dict.fromkeys(("liquid_cells", "liquid_cell_grads") * liquid, cells),
            **dict.fromkeys(("liquid_nodes", "liquid_node_grads") * liquid, nodes),
            **dict.fromkeys(strains, Record(node=(2,))),
        }

    def own_records(self) -> dict[str, Record]:
        # A GPU's thread has too few registers for more than four numbers of all a stencil's nodes.
        vector, width = (self.common.dimensions,), 4 if self.gpu else WIDTH
        nodes = Record(numbers=(self.deposited.size + -self.deposited.size % width,))
        nodes.width = width
        return super().own_records() | {
            **dict.fromkeys(("scattered", "sampled"), nodes),
            "wettings": Record(radius=(), seeps=()),
            "pins": Record(pin=(), corner=vector, shape=vector, start=(), group=()),
            # Its particles are listed from `start` to `stop`, and immersed ones up to `end`. They
            # reach the places from `low` to before `high`.
            "tiles": Record(
                **dict.fromkeys(("key", "group", "start", "stop", "end"), ()),
                **dict.fromkeys(("near_start", "near_stop"), ()),
                **dict.fromkeys(("corner", "low", "high"), vector),
            ),
        }


def argument_types(variant: TiledVariant, real: Any, backward: bool) -> dict[str, Any]:
    """Returns the argument types. A tile is a partition, so `partitions` is the tile capacity."""
    cells = ti.types.vector(variant.dimensions, ti.i32)
    by_place = (name for name in variant.by_place if backward or not name.endswith("_grads"))
    return {
        **dict.fromkeys(by_place, array_of(real, WIDTH)),  # [tile, number, place]; see `SAVED`
        **rows_of(variant, real, *["wettings"] * variant.options.keeps_volume),  # [obstacle]
        **dict.fromkeys(["first_liquids"] * variant.has_liquid, array_of(ti.i32)),  # [group]
        **dict.fromkeys(["floats"] * variant.immerses, array_of(real)),  # [body]: 1 or 0
        **dict.fromkeys(["blend_time"] * variant.options.blends, array_of(real)),  # one time [s]
        # These are saved for the backward pass.
        "links": array_of(ti.i32),  # [row, particle]: on a GPU its tile; else a list by tile
        **rows_of(variant, ti.i32, "tiles"),  # [row, tile]
        "adjacent_tiles": array_of(ti.i32),  # [row, tile, direction], or NONE
        # Scratch.
        **rows_of(variant, real, "scattered", "sampled"),  # [tile, place]: see `stencil.py`
        "staging": array_of(real, WIDTH),  # [tile, lane, piece]: see `Packet.each`
        "keys": array_of(ti.i32),  # [particle]: its index in the directory
        "directory": array_of(ti.i32),  # [group, block]: its tile, if that tile's key agrees
        # The scene.
        "movers": array_of(ti.i32),  # the particles of this grid, and then the immersed ones
        **rows_of(variant, ti.i32, "pins"),
        "pin_distances": array_of(real),
        **integers("mover_count", "sorted_count", "liquid_group", "group_blocks", "pin_count"),
        "largest_radius": real,
        **dict.fromkeys(("grid_corner", "grid_blocks"), cells),  # the first node; block counts
    }


class TiledLaunch(ParticleLaunch):
    def pin_shift(self, step: Any, pin: Any) -> Any:
        """Returns the pin's displacement from the start [m]."""
        pivot = self.control(step, self.pin_channel(pin) + PIVOT)[0]
        return pivot - self.row("pin_frames", pin).pivot

    def tile_index(self, step: Any, tile: Any) -> Any:
        return (step & self.row_mask) * self.partitions + tile

    def tile(self, step: Any, tile: Any) -> Row:
        return self.row("tiles", self.tile_index(step, tile))

    def adjacent(self, step: Any, tile: Any) -> Any:
        """Returns the 3ᵈ tiles around this one, which is in their middle."""
        return self.adjacent_tiles.starting_at(self.tile_index(step, tile) * 3**self.dimensions)

    def at_place(self, array: str, step: Any, tile: Any, place: Any) -> StridedRow:
        """Returns a place's numbers in one of the arrays `by_place`."""
        record, plane = self.variant.by_place[array], self.variant.plane
        index = self.tile_index(step, tile) if array in SAVED else tile
        own = getattr(self, array).starting_at(index * (record.size * plane // WIDTH))
        return StridedRow(record, Flat(own, WIDTH), place + WIDTH, plane, self.variant.gpu)

    def is_near_obstacles(self, step: Any, tile: Any) -> Any:
        return self.tile(step, tile).near_start < self.tile(step, tile).near_stop

    def tile_count(self, step: Any) -> Any:
        return ti.min(self.row("reports", step).partitions, self.partitions)
