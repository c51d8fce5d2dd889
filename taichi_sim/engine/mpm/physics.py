"""MPM bodies in the form that the kernels read."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.frontend import make_kernel
from taichi_sim.engine.mpm import cpu, gpu
from taichi_sim.engine.mpm.layout import INVERTED, TOO_FAST, TiledLaunch, Variant, argument_types
from taichi_sim.engine.physics import Physics
from taichi_sim.engine.runtime import PRECISIONS, Runtime
from taichi_sim.model.model import Model
from taichi_sim.model.mpm.system import MpmInputs, MpmSystem

WALL_GIVE = 2
"""Cells by which material may press into a wall before it counts as having left the domain."""
PARTICLES_PER_WORKER = 300
"""With fewer, another thread gains less than its waiting costs."""
_UNSTABLE = "A muscle, load or impact is too strong for the material, or `dt` is too long for it."


class MpmPhysics(Physics):
    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        assert isinstance(model.system, MpmSystem)
        self.system, self.domain, self._count = (
            model.system,
            model.system.domain,
            model.system.soft_points,
        )
        self.variant = Variant(
            self.setting, self.system.models, self.system.yielding, runtime.device != "cpu"
        )
        positions, floor = (
            self.system.start.positions[: self._count],
            np.array(self.domain.min),
        )
        self._origin_node = np.round((positions.mean(axis=0) - floor) / self.domain.cell).astype(
            int
        )
        self.origin = floor + self._origin_node * self.domain.cell
        self._positions = positions - self.origin
        self.structure = self._grid() | self._pins() | self._channels()
        self.workers = self._count // PARTICLES_PER_WORKER
        self.capacities = {"lanes": self.roomy_tile_count()}

    def roomy_tile_count(self) -> int:
        nodes = self._positions / self.domain.cell - self.structure["grid_corner"]
        return len(np.unique((nodes - 0.5) // self.variant.block, axis=0)) * 3 // 2 + 4

    def kernel(self, backward: bool, gauged: bool) -> Callable:
        return _kernel(self.variant, self.runtime.precision, backward, gauged)

    def initial_state(self, inputs: MpmInputs) -> np.ndarray:
        state, start = super().initial_state(inputs), self.system.start
        for name, values in (("F", start.deformations), ("memory", start.memories)):
            if (own := self.of_particles(state, name)) is not None:
                own[...] = values
        return state

    def constants(self, inputs: MpmInputs) -> Buffers:
        per_point, models = self.system.per_point, self.variant.models
        return (
            self.buffer_of(
                "materials",
                self._count,
                **{
                    name: getattr(inputs, name)[: self._count]
                    for name in self.records["material_bars"].shapes
                },
                volume=per_point(lambda body: body.sizes),
                radius=per_point(lambda body: body.samples.radii),
                model=per_point(
                    lambda body: np.array([models.index(p.model) for p in body.parts])[body.part_of]
                ),
            )
            | self._drives(inputs)
            | {"friction": Buffer.holding(self.runtime, inputs.friction, self.runtime.dtype)}
        )

    def scratch(self) -> dict[str, Shape]:
        nodes = Shape(self.capacities["lanes"] * self.variant.nodes, self.runtime.dtype, 4)
        return {"scattered": nodes, "sampled": nodes}

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        tiles = rows * self.capacities["lanes"]
        return {
            "links": Shape(rows * self.rows, np.int32),
            "tiles": Shape(tiles, np.int32, self.records["tiles"].size),
            "totals": Shape(tiles * self.variant.nodes, self.runtime.dtype, 4),
        }

    def adjoints(self) -> dict[str, Shape]:
        shapes = self.shapes_of(
            material_bars=self._count, drive_bars=self.system.controls.drives.channel.size
        )
        return shapes | {
            "friction_bars": Shape(self._count * len(self.system.obstacles), self.runtime.dtype)
        }

    def input_bars(
        self, inputs: MpmInputs, state_bar: np.ndarray, bars: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        record, slots = self.records["material_bars"], inputs.weights.shape
        drives = bars["drive_bars"][: inputs.weights.size]
        weights, anchors = (
            self.records["drive_bars"].field(drives, name) for name in ("weight", "anchor")
        )
        anchors = anchors.reshape(*slots, self.model.dimensions).sum(axis=1)
        common = super().input_bars(inputs, state_bar, bars)
        common["positions"][: self._count] += anchors
        return (
            common
            | {name: record.field(bars["material_bars"], name) for name in record.shapes}
            | {
                "friction": bars["friction_bars"][: inputs.friction.size].reshape(
                    inputs.friction.shape
                ),
                "weights": weights.reshape(slots),
            }
        )

    def cause(self, fault_kind: int) -> str:
        if fault_kind == TOO_FAST:
            return f"it moved more than a cell in one step. {_UNSTABLE}"
        if fault_kind == INVERTED:
            return f"it was crushed inside out. {_UNSTABLE}"
        if self.domain.walls == "open":
            return "it left the domain. Enlarge `domain`, or give it `walls`."
        return "it went through a wall. It is too fast or too soft (is `youngs_modulus` in Pa?)."

    def _grid(self) -> dict[str, Any]:
        domain, cell, block = self.domain, self.domain.cell, self.variant.block
        give = 0 if domain.walls == "open" else WALL_GIVE * cell
        low, high = domain.min - self.origin - give, domain.max - self.origin + give
        # An empty ring of blocks lies around all that a particle may reach.
        corner = np.floor(low / cell).astype(int) - 2 - block
        blocks = (np.ceil(high / cell).astype(int) + 1 - corner) // block + 2
        return {
            "directory": Buffer(self.runtime, int(np.prod(blocks)), np.int32),
            "largest_radius": max(float(body.samples.radii.max()) for body in self.system.bodies),
            "particle_count": self._count,
            "cell": cell,
            "inverse_cell": 1 / cell,
            "grid_corner": corner.tolist(),
            "grid_blocks": blocks.tolist(),
            "allowed_low": low.tolist(),
            "allowed_high": high.tolist(),
        }

    def _pins(self) -> dict[str, Any]:
        pins = self.system.pins
        distances = np.concatenate([np.zeros(0), *(pin.distances.ravel() for pin in pins)])
        return self.buffer_of(
            "pins",
            len(pins),
            np.int32,
            corner=[pin.corner - self._origin_node for pin in pins],
            shape=[pin.distances.shape for pin in pins],
            start=np.cumsum([0, *(pin.distances.size for pin in pins)])[:-1],
        ) | {
            "pin_distances": Buffer.holding(self.runtime, distances, self.runtime.dtype),
            "pin_count": len(pins),
            **self.buffer_of("pivots", len(pins), at=[pin.pivot - self.origin for pin in pins]),
        }

    def _drives(self, inputs: MpmInputs) -> Buffers:
        channel, offset = self.system.controls.drives
        inverse = np.linalg.inv(self.system.start.deformations)
        vectors = {
            "offset": offset @ np.swapaxes(inverse, -1, -2),
            "anchor": (inputs.positions - self.origin)[: self._count, None] + offset,
        }
        fields = {name: value.reshape(-1, offset.shape[-1]) for name, value in vectors.items()}
        return self.buffer_of(
            "drives", channel.size, channel=channel.ravel(), weight=inputs.weights.ravel(), **fields
        )

    def _channels(self) -> dict[str, int]:
        controls = self.system.controls
        return {
            "drive_slots": controls.drives.channel.shape[1],
            "first_muscle": controls.first_muscle,
            "first_force": controls.first_force,
        }


@cache
def _kernel(variant: Variant, precision: str, backward: bool, gauged: bool) -> Callable:
    path = gpu if variant.gpu else cpu
    name, body = ("mpm_backward", path.backward) if backward else ("mpm_forward", path.forward)
    types = argument_types(variant, PRECISIONS[precision], backward, gauged)
    return make_kernel(
        name, types, partial(TiledLaunch, variant), body, variant.setting.is_plain and not gauged
    )
