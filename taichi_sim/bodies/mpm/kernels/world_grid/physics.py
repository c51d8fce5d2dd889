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
from taichi_sim.bodies.mpm.kernels.world_grid import step
from taichi_sim.bodies.mpm.kernels.world_grid.layout import (
    BLOCK,
    SAVED,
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
        blocks = (nodes - self.structure["grid_corner"] - 0.5) // BLOCK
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
        tiles = self.layout.capacities["partitions"]
        staging = tiles * WIDTH * STAGING_PIECES * (not self.variant.gpu)
        blocks = self.structure["group_blocks"] * int(self._groups[self._members].max() + 1)
        record = self.records["scattered"]
        vectors = tiles * self.variant.places * record.size // record.width
        return {
            **dict.fromkeys(
                ("scattered", "sampled"), Shape(vectors, self.runtime.dtype, record.width)
            ),
            **self._by_place(tiles, are_saved=False),
            "directory": Shape(blocks, np.int32),
            "keys": Shape(len(self._groups), np.int32),
            "staging": Shape(staging, self.runtime.dtype, WIDTH),
        }

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        tiles = rows * self.layout.capacities["partitions"]
        return self._by_place(tiles, are_saved=True) | {
            "links": Shape(rows * self.layout.rows, np.int32),
            "tiles": Shape(tiles, np.int32, self.records["tiles"].size),
            "adjacent_tiles": Shape(tiles * 3**self.variant.dimensions, np.int32),
        }

    def _by_place(self, tiles: int, are_saved: bool) -> dict[str, Shape]:
        vectors = tiles * self.variant.plane // WIDTH
        return {
            name: Shape(vectors * record.size, self.runtime.dtype, WIDTH)
            for name, record in self.variant.by_place.items()
            if (name in SAVED) == are_saved
        }

    def _grid(self) -> dict[str, Any]:
        cell = self.domain.cell
        low, high = allowed_range(self.subsystem)
        # An empty ring of blocks lies around all that a particle may reach.
        corner = np.floor(low / cell).astype(int) - 2 - BLOCK
        blocks = (np.ceil(high / cell).astype(int) + 1 - corner) // BLOCK + 2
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
