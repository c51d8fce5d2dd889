"""What the step kernels are given: their arrays, the rows in them, and their sizes.

Nothing here depends on a number or a size in the scene, so neither makes a kernel recompile.
Lengths are in metres from a grid node near the bodies, where f32 is finest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import Traced, accumulate, assemble, element, entries, named
from taichi_sim.engine.records import Record, Row
from taichi_sim.model.controls import GRAVITY

NONE = -1
"""Stands for no tile, no particle or no pin."""
TOO_FAST, INVERTED, OUTSIDE, FAULT_KINDS = 3, 2, 1, 4
"""A fault is recorded as particle * FAULT_KINDS + kind."""


@dataclass(frozen=True)
class Variant:
    """All that the kernels are compiled for."""

    dimensions: int
    models: tuple[str, ...]
    gpu: bool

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
        state = Record(x=vector, v=vector, C=matrix, F=matrix, slip=vector)
        return {
            "states": state,
            "state_bars": state,
            "materials": Record(
                mass=(), mu=(), lam=(), viscosity=(), volume=(), radius=(), model=()
            ),
            "material_bars": Record(mass=(), mu=(), lam=(), viscosity=()),
            "drives": Record(channel=(), weight=()),
            "obstacles": Record(kind=(), center=vector, axes=matrix, half=vector, rounding=()),
            "pins": Record(corner=vector, shape=vector, start=()),
            "tiles": Record(key=(), first_particle=(), corner=vector, near_start=(), near_stop=()),
            "reports": Record(tiles=(), fault=()),
        }


def argument_types(variant: Variant, real: Any, backward: bool) -> dict[str, Any]:
    """A name that ends in `_bars` holds the cotangents of the array without that ending."""
    reals, quads = (ti.types.ndarray(kind, ndim=1) for kind in (real, ti.types.vector(4, real)))
    integers, cells = ti.types.ndarray(ti.i32, ndim=1), ti.types.vector(variant.dimensions, ti.i32)

    def rows(name: str, scalar: Any = real) -> dict[str, Any]:
        # As vectors, since a row's address is then worked out once and not for each number.
        return {name: ti.types.ndarray(ti.types.vector(variant.records[name].size, scalar), ndim=1)}

    adjoint = {
        **rows("state_bars"),  # [particle]
        **rows("material_bars"),  # [particle]
        "friction_bars": reals,  # [particle, obstacle]
        "control_bars": quads,  # [step, tile, channel], so that no two threads share one
    }
    return (adjoint if backward else {}) | {
        # Kept for the way back. A run that will not be differentiated reuses two rows of each.
        **rows("states"),  # [row, particle]
        "links": integers,  # [row, particle]: on a GPU its tile, on the CPU the tile's next one
        **rows("tiles", ti.i32),  # [row, tile]
        "totals": quads,  # [row, tile, node]: momentum [kg m/s], and mass [kg] in the fourth
        **rows("reports", ti.i32),  # [step]
        # Scratch.
        "scattered": quads,  # [tile, node]: what the tile's own particles gave
        "sampled": quads,  # [tile, node]: what its particles will gather
        "directory": integers,  # [block]: its tile, if that tile's key agrees
        "turns": integers,  # [step, phase, 2]: work handed out, and work done
        # The scene.
        **rows("materials"),  # [particle]
        "friction": reals,  # [particle, obstacle]
        **rows("drives"),  # [particle, slot]
        "controls": quads,  # [step of the whole run, channel]
        **rows("obstacles"),
        **rows("pins", ti.i32),
        "pin_distances": reals,
        **dict.fromkeys(("particle_count", "obstacle_count", "pin_count", "drive_slots"), ti.i32),
        **dict.fromkeys(("channel_count", "first_force", "tile_capacity", "workers"), ti.i32),
        **dict.fromkeys(("first_step", "step_start", "step_stop", "row_mask"), ti.i32),
        **dict.fromkeys(("cell", "inverse_cell", "contact_stiffness", "contact_smoothing"), real),
        **dict.fromkeys(("contact_lead", "largest_radius"), real),
        "grid_corner": cells,  # the first node of the first block
        "grid_blocks": cells,
        **dict.fromkeys(("allowed_low", "allowed_high"), ti.types.vector(variant.dimensions, real)),
    }


class Launch(Traced):
    """The arguments of a kernel while it is traced, and the way to the rows in them."""

    def __init__(self, variant: Variant, **arguments: Any) -> None:
        self.variant, self.dimensions, self._arguments = variant, variant.dimensions, arguments

    def __getattr__(self, name: str) -> Any:
        if name not in self._arguments:
            raise AttributeError(name)
        return self._arguments[name]

    def row(self, array: str, index: Any) -> Row:
        return Row(self.variant.records[array], self._arguments[array], index)

    def particle_index(self, step: Any, particle: Any) -> Any:
        return (step & self.row_mask) * self.particle_count + particle

    def tile_index(self, step: Any, tile: Any) -> Any:
        return (step & self.row_mask) * self.tile_capacity + tile

    def state(self, step: Any, particle: Any) -> Row:
        return self.row("states", self.particle_index(step, particle))

    def tile(self, step: Any, tile: Any) -> Row:
        return self.row("tiles", self.tile_index(step, tile))

    def tile_count(self, step: Any) -> Any:
        return ti.min(self.row("reports", step).tiles, self.tile_capacity)

    def control(self, step: Any, channel: Any) -> tuple[Any, Any]:
        return self.split(
            element(self.controls, (self.first_step + step) * self.channel_count + channel)
        )

    def dt(self, step: Any) -> Any:
        return self.control(step, GRAVITY)[1]

    def add_control_bar(self, step: Any, tile: Any, channel: Any, vector: Any, fourth: Any) -> None:
        index = named((step * self.tile_capacity + tile) * self.channel_count + channel)
        accumulate(element(self.control_bars, index), self.join(vector, fourth), self.variant.gpu)

    def split(self, quad: Any) -> tuple[Any, Any]:
        """The vector at the front of four numbers, and the fourth."""
        numbers = entries(quad)
        return assemble(numbers[: self.dimensions]), numbers[3]

    def join(self, vector: Any, fourth: Any) -> Any:
        numbers = np.full(4, 0.0, dtype=object)
        numbers[: self.dimensions], numbers[3] = entries(vector), entries(fourth).item()
        return assemble(numbers)
