"""The world grid in the form that the kernels read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers, Shape
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.layout import (
    STAGING_PIECES,
    MpmOptions,
    allowed_range,
    members_of,
)
from taichi_sim.bodies.mpm.kernels.volume.layout import IMMERSED
from taichi_sim.bodies.mpm.kernels.world_grid import step
from taichi_sim.bodies.mpm.kernels.world_grid.layout import (
    TiledLaunch,
    TiledVariant,
    argument_types,
)
from taichi_sim.bodies.mpm.liquids import first_liquids, wettings, would_float
from taichi_sim.bodies.mpm.particles import models_of
from taichi_sim.bodies.mpm.subsystem import MpmSubsystem
from taichi_sim.kernels.contributors import Contributor
from taichi_sim.kernels.state import StateLayout
from taichi_sim.model.inputs import Inputs

PARTICLES_PER_WORKER = 300
"""The fewest particles for which another thread gains more than its waiting costs."""


@dataclass(frozen=True)
class WorldGridVariant(TiledVariant):
    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return super().arguments(real, backward) | argument_types(self, real, backward)

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return step.stages(TiledLaunch(self, arguments))


class WorldGridPhysics(Contributor):
    variant: WorldGridVariant

    def __init__(self, state: StateLayout, particles: MpmSubsystem, options: MpmOptions) -> None:
        models = models_of(particles.on_world_grid)
        variant = WorldGridVariant(state.common, options, models, yielding=particles.yielding)
        super().__init__(state, variant, particles)
        self.domain = particles.domain
        self._members = members_of(particles.on_world_grid)
        self._groups = particles.point_groups
        self.structure = self._grid() | self._pins()
        per_thread = 1 if self.variant.gpu else PARTICLES_PER_WORKER
        self.useful_threads = max(len(self._members) // per_thread, 1)
        self.capacities = {"partitions": self.roomy_tile_count()}

    def roomy_tile_count(self) -> int:
        nodes = (self.model.system.start.positions[self._members] - self.origin) / self.domain.cell
        blocks = (nodes - self.structure["grid_corner"] - 0.5) // self.variant.block
        keys = np.column_stack([blocks, self._groups[self._members]])
        return len(np.unique(keys, axis=0)) * 3 // 2 + 4

    def constants(self, inputs: Inputs) -> Buffers:
        if not self.variant.options.keeps_volume:
            return {}
        radius, seeps = wettings(self.subsystem, inputs)
        floats = [would_float(self.subsystem, inputs, body) for body in self.subsystem.bodies]
        return self.buffer_of("wettings", len(radius), radius=radius, seeps=seeps) | {
            "floats": Buffer.holding(self.runtime, np.array(floats), self.runtime.dtype)
        }

    def scratch(self) -> dict[str, Shape]:
        nodes = Shape(
            self.layout.capacities["partitions"] * self.variant.nodes, self.runtime.dtype, 4
        )
        staging = (
            self.layout.capacities["partitions"] * WIDTH * STAGING_PIECES * (not self.variant.gpu)
        )
        grids = ("scattered", "sampled", *["volume_strain_sums"] * self.subsystem.shares_pressure)
        grids += ("carried", "resampled") * self.variant.options.blends
        blocks = self.structure["group_blocks"] * int(self._groups[self._members].max() + 1)
        return (
            dict.fromkeys(grids, nodes)
            | self._packing_scratch()
            | {
                "directory": Shape(blocks, np.int32),
                "keys": Shape(len(self._groups), np.int32),
                "staging": Shape(staging, self.runtime.dtype, WIDTH),
            }
        )

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        tiles = rows * self.layout.capacities["partitions"]
        cells = tiles * self.variant.cells
        totals = ("totals", *["volume_strain_totals"] * self.subsystem.shares_pressure)
        totals += ("carried_totals",) * self.variant.options.blends
        return {
            "links": Shape(rows * self.layout.rows, np.int32),
            "tiles": Shape(tiles, np.int32, self.records["tiles"].size),
            "packed_totals": Shape(
                cells * self.variant.options.keeps_volume, self.runtime.dtype, 4
            ),
            "node_shares": Shape(
                tiles * self.variant.nodes * self.variant.options.keeps_volume, self.runtime.dtype
            ),
            **self._immersed("totals", cells),
            **dict.fromkeys(totals, Shape(tiles * self.variant.nodes, self.runtime.dtype, 4)),
        }

    def _packing_scratch(self) -> dict[str, Shape]:
        tiles, dtype = (
            self.layout.capacities["partitions"] * self.variant.options.keeps_volume,
            self.runtime.dtype,
        )
        nodes, cells, liquid = (
            tiles * self.variant.nodes,
            tiles * self.variant.cells,
            self.variant.has_liquid,
        )
        return {
            **dict.fromkeys(("packed_shares", "excess", "excess_grads"), Shape(nodes, dtype, 4)),
            "packed_grads": Shape(cells, dtype, 4),
            **self._immersed("shares", nodes) | self._immersed("grads", cells),
            **self.shapes_of(liquid_cells=cells * liquid, liquid_cell_grads=cells * liquid),
            **self.shapes_of(liquid_nodes=nodes * liquid, liquid_node_grads=nodes * liquid),
        }

    def _immersed(self, kind: str, places: int) -> dict[str, Shape]:
        names = IMMERSED * self.variant.immerses
        return {f"{name}_{kind}": Shape(places, self.runtime.dtype, 4) for name in names}

    def _grid(self) -> dict[str, Any]:
        cell, block = self.domain.cell, self.variant.block
        low, high = allowed_range(self.subsystem)
        # An empty ring of blocks lies around all that a particle may reach.
        corner = np.floor(low / cell).astype(int) - 2 - block
        blocks = (np.ceil(high / cell).astype(int) + 1 - corner) // block + 2
        radii = (body.reaches.max() for body in self.subsystem.on_world_grid)
        movers = members_of([*self.subsystem.on_world_grid, *self.subsystem.immersed])
        return {
            "group_blocks": int(np.prod(blocks)),
            "largest_radius": float(max(radii)),
            "movers": Buffer.holding(self.runtime, movers, np.int32),
            "first_liquids": Buffer.holding(self.runtime, first_liquids(self.subsystem), np.int32),
            "mover_count": len(self._members),
            "sorted_count": len(movers),
            "liquid_group": self.subsystem.liquid_group,
            "grid_corner": corner.tolist(),
            "grid_blocks": blocks.tolist(),
        }

    def _pins(self) -> dict[str, Any]:
        pins = self.subsystem.pin_fields
        distances = np.concatenate([np.zeros(0), *(pin.distances.ravel() for pin in pins)])
        return self.buffer_of(
            "pins",
            len(pins),
            np.int32,
            pin=[pin.index for pin in pins],
            corner=[pin.corner - self.subsystem.origin_node for pin in pins],
            shape=[pin.distances.shape for pin in pins],
            group=[self._groups[pin.anchored[0]] for pin in pins],
            start=np.cumsum([0, *(pin.distances.size for pin in pins)])[:-1],
        ) | {
            "pin_distances": Buffer.holding(self.runtime, distances, self.runtime.dtype),
            "pin_count": len(pins),
        }
