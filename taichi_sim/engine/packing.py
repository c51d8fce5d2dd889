"""A model's arrays in the form that the kernels read."""

from typing import Any

import numpy as np

from taichi_sim.engine.buffers import Buffer
from taichi_sim.engine.layout import Variant
from taichi_sim.engine.runtime import Runtime
from taichi_sim.model.model import Inputs, Model

WALL_GIVE = 2
"""Cells by which material may press into a wall before it counts as having left the domain."""


class Packing:
    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        models = sorted({part.model for body in model.bodies for part in body.parts})
        self.variant = Variant(model.dimensions, tuple(models), runtime.device != "cpu")
        self.records = self.variant.records
        positions = model.per_particle(lambda body: body.samples.positions)
        floor = np.array(model.scene.domain.min)
        self._origin_node = np.round((positions.mean(axis=0) - floor) / model.cell).astype(int)
        self.origin = floor + self._origin_node * model.cell
        """The point [m] that the kernels measure from."""
        self._positions = positions - self.origin
        self.structure = self._grid() | self._obstacles() | self._pins() | self._drives()
        """The kernel arguments that no parameter changes."""

    def initial_state(self, inputs: Inputs) -> np.ndarray:
        fields = {"x": self._positions, "v": inputs.velocity, "F": np.eye(self.model.dimensions)}
        return self.records["states"].pack(self.model.particles, self.runtime.dtype, **fields)

    def constants(self, inputs: Inputs) -> dict[str, Buffer]:
        """The kernel arguments that parameters change."""
        model, models = self.model, self.variant.models
        materials = self._rows(
            "materials",
            model.particles,
            **{name: getattr(inputs, name) for name in self.records["material_bars"].shapes},
            volume=model.per_particle(lambda body: body.samples.volumes),
            radius=model.per_particle(lambda body: body.samples.radii),
            model=model.per_particle(
                lambda body: np.array([models.index(p.model) for p in body.parts])[body.part_of]
            ),
        )
        return materials | {
            "friction": Buffer.holding(self.runtime, inputs.friction, self.runtime.dtype),
            "controls": Buffer.holding(self.runtime, inputs.controls, self.runtime.dtype, width=4),
        }

    def occupied_blocks(self) -> int:
        """At the start."""
        nodes = self._positions / self.model.cell - self.structure["grid_corner"]
        return len(np.unique((nodes - 0.5) // self.variant.block, axis=0))

    def _rows(self, array: str, count: int, dtype: Any = None, **fields: Any) -> dict[str, Buffer]:
        rows = self.records[array].pack(count, dtype or self.runtime.dtype, **fields)
        return {array: Buffer.holding(self.runtime, rows, rows.dtype, rows.shape[1])}

    def _grid(self) -> dict[str, Any]:
        domain, cell, block = self.model.scene.domain, self.model.cell, self.variant.block
        give = 0 if domain.walls == "open" else WALL_GIVE * cell
        low, high = domain.min - self.origin - give, domain.max - self.origin + give
        # An empty ring of blocks lies around all that a particle may reach.
        corner = np.floor(low / cell).astype(int) - 2 - block
        blocks = (np.ceil(high / cell).astype(int) + 1 - corner) // block + 2
        return {
            "directory": Buffer(self.runtime, int(np.prod(blocks)), np.int32),
            "particle_count": self.model.particles,
            "cell": cell,
            "inverse_cell": 1 / cell,
            "grid_corner": corner.tolist(),
            "grid_blocks": blocks.tolist(),
            "allowed_low": low.tolist(),
            "allowed_high": high.tolist(),
        }

    def _obstacles(self) -> dict[str, Any]:
        solids = [obstacle.solid for obstacle in self.model.obstacles]
        fields = {
            name: [getattr(solid, name) for solid in solids]
            for name in self.records["obstacles"].shapes
        }
        fields["center"] = [solid.center - self.origin for solid in solids]
        return self._rows("obstacles", len(solids), **fields) | {
            "obstacle_count": len(solids),
            "contact_stiffness": self.model.contact_stiffness,
            "contact_lead": 2
            * self.model.scene.contact.damping
            / self.model.contact_stiffness**0.5,
            "contact_smoothing": self.model.contact_smoothing,
            "largest_radius": max(float(body.samples.radii.max()) for body in self.model.bodies),
        }

    def _pins(self) -> dict[str, Any]:
        pins = self.model.pins
        distances = np.concatenate([np.zeros(0), *(pin.distances.ravel() for pin in pins)])
        return self._rows(
            "pins",
            len(pins),
            np.int32,
            corner=[pin.corner - self._origin_node for pin in pins],
            shape=[pin.distances.shape for pin in pins],
            start=np.cumsum([0, *(pin.distances.size for pin in pins)])[:-1],
        ) | {
            "pin_distances": Buffer.holding(self.runtime, distances, self.runtime.dtype),
            "pin_count": len(pins),
        }

    def _drives(self) -> dict[str, Any]:
        controls = self.model.controls
        channels, weights = controls.drives.reshape(-1, 2).T
        return self._rows("drives", len(channels), channel=channels, weight=weights) | {
            "drive_slots": controls.drives.shape[1],
            "channel_count": controls.count,
            "first_force": controls.first_force,
        }
