"""The engine's two calls: `advance` some steps, and `pull_back` cotangents through them."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from taichi_sim.engine import cpu, gpu, runtime
from taichi_sim.engine.buffers import Buffer
from taichi_sim.engine.frontend import make_kernel
from taichi_sim.engine.layout import (
    FAULT_KINDS,
    INVERTED,
    OUTSIDE,
    TOO_FAST,
    Launch,
    Variant,
    argument_types,
)
from taichi_sim.engine.packing import Packing
from taichi_sim.errors import DivergenceError
from taichi_sim.model.model import Inputs, Model

PARTICLES_PER_WORKER = 300
"""With fewer, another thread gains less than its waiting costs."""
SPARE_TILES = 4
_UNSTABLE = "A muscle, load or impact is too strong for the material, or `dt` is too long for it."
_CAUSES = {
    TOO_FAST: f"it moved more than a cell in one step. {_UNSTABLE}",
    INVERTED: f"it was crushed inside out. {_UNSTABLE}",
}

Buffers = dict[str, Buffer]


@dataclass(frozen=True, eq=False)
class Saved:
    """What one `advance` keeps for the way back. Its buffers are reused once it is dropped."""

    steps: range
    tile_capacity: int
    constants: Buffers
    history: Buffers


class Adjoint:
    """The cotangents of a backward pass. The engine adds to all but `state`, which it replaces."""

    def __init__(self, stepper: "Stepper") -> None:
        model, records, device = stepper.model, stepper.packing.records, stepper.runtime
        self._model, self._records = model, records
        self.state = records["states"].pack(model.particles, device.dtype)
        self.mass = np.zeros(model.particles)
        self.controls = np.zeros((model.schedule.steps, model.controls.count, 4))
        self.buffers = {
            name: Buffer(device, model.particles, device.dtype, records[name].size)
            for name in ("state_bars", "material_bars")
        } | {"friction_bars": Buffer(device, model.particles * len(model.obstacles), device.dtype)}

    def of_inputs(self) -> Inputs:
        """Once the pass has reached the first step."""
        count, record = self._model.particles, self._records["material_bars"]
        rows = self.buffers["material_bars"].read_all().astype(float)
        fields = {name: record.field(rows, name) for name in record.shapes}
        fields["mass"] += self.mass
        friction = self.buffers["friction_bars"].read_all()[: count * len(self._model.obstacles)]
        return Inputs(
            velocity=self._records["states"].field(self.state, "v").astype(float),
            friction=friction.reshape(count, len(self._model.obstacles)).astype(float),
            controls=self.controls,
            **fields,
        )


class Stepper:
    """A state is an array of (particles, numbers) in the layout `packing.records["states"]`."""

    def __init__(self, model: Model) -> None:
        self.model, self.runtime = model, runtime.current()
        self.packing = Packing(model, self.runtime)
        self._workers = min(self.runtime.threads, max(model.particles // PARTICLES_PER_WORKER, 1))
        self._reserve(self.packing.occupied_blocks())

    @property
    def state_bytes(self) -> int:
        return (
            self.model.particles * self.packing.records["states"].size * self.runtime.dtype.itemsize
        )

    @property
    def bytes_per_saved_step(self) -> int:
        grid = self._tile_capacity * self.packing.variant.nodes * 4 * self.runtime.dtype.itemsize
        return self.state_bytes + 4 * self.model.particles + grid

    def advance(
        self, state: np.ndarray, constants: Buffers, steps: range, keep: bool
    ) -> tuple[np.ndarray, Saved | None]:
        """A new state after `steps`, and with `keep` what `pull_back` needs."""
        self.runtime.require_alive()
        row_mask = -1 if keep else 1
        while True:
            saved = self._borrow(steps, constants, rows=len(steps) if keep else 2)
            saved.history["states"].write(state)
            saved.history["reports"].clear()
            self._launch(saved, {"row_mask": row_mask}, backward=False)
            if self._had_room(saved):
                return self._state(saved, len(steps) & row_mask).copy(), saved if keep else None
            self._reserve(self._tile_capacity)

    def last_state(self, saved: Saved) -> np.ndarray:
        return self._state(saved, len(saved.steps))

    def pull_back(self, saved: Saved, adjoint: Adjoint) -> None:
        """Take `adjoint` from the end of the saved steps to their start. `saved` stays intact."""
        self.runtime.require_alive()
        shape = (len(saved.steps), saved.tile_capacity, self.model.controls.count)
        control_bars = Buffer(self.runtime, int(np.prod(shape)), self.runtime.dtype, width=4)
        adjoint.buffers["state_bars"].write(adjoint.state)
        extra = adjoint.buffers | {"control_bars": control_bars, "row_mask": -1}
        self._launch(saved, extra, backward=True)
        adjoint.state[...] = adjoint.buffers["state_bars"].read_all()
        by_tile = control_bars.read_all().reshape(*shape, 4)
        adjoint.controls[saved.steps.start : saved.steps.stop] += by_tile.sum(axis=1, dtype=float)

    def _state(self, saved: Saved, row: int) -> np.ndarray:
        return saved.history["states"].read(row * self.model.particles, self.model.particles)

    def _reserve(self, tiles: int) -> None:
        """Make room for this many tiles and then some."""
        self._tile_capacity = tiles + tiles // 2 + SPARE_TILES
        self._spare: dict[tuple[int, int], list[Buffers]] = defaultdict(list)
        nodes = self._tile_capacity * self.packing.variant.nodes
        self._scratch = {
            name: Buffer(self.runtime, nodes, self.runtime.dtype, width=4)
            for name in ("scattered", "sampled")
        }

    def _borrow(self, steps: range, constants: Buffers, rows: int) -> Saved:
        """Fresh memory costs a page fault for every few particles, so old buffers are reused."""
        spare = self._spare[len(steps), rows]
        history = spare.pop() if spare else self._allocate(len(steps), rows)
        saved = Saved(steps, self._tile_capacity, constants, history)
        weakref.finalize(saved, spare.append, history)
        return saved

    def _allocate(self, steps: int, rows: int) -> Buffers:
        device, records, particles = self.runtime, self.packing.records, self.model.particles
        tiles = rows * self._tile_capacity
        return {
            "states": Buffer(device, (rows + 1) * particles, device.dtype, records["states"].size),
            "links": Buffer(device, rows * particles, np.int32),
            "tiles": Buffer(device, tiles, np.int32, records["tiles"].size),
            "totals": Buffer(device, tiles * self.packing.variant.nodes, device.dtype, width=4),
            "reports": Buffer(device, steps, np.int32, records["reports"].size),
            "turns": Buffer(device, steps * cpu.TURNS_PER_STEP * 2, np.int32),
        }

    def _launch(self, saved: Saved, extra: Mapping[str, Any], backward: bool) -> None:
        given = {
            **self.packing.structure,
            **self._scratch,
            **saved.constants,
            **saved.history,
            **extra,
        }
        arguments = {name: getattr(value, "array", value) for name, value in given.items()}
        arguments |= {"first_step": saved.steps.start, "tile_capacity": saved.tile_capacity}
        arguments["workers"] = self._workers
        kernel = _kernel(self.packing.variant, self.runtime.precision, backward)
        count = len(saved.steps)
        if self.packing.variant.gpu:
            for step in range(count)[:: -1 if backward else 1]:
                kernel(arguments | {"step_start": step, "step_stop": step + 1})
        else:
            saved.history["turns"].clear()
            kernel(arguments | {"step_start": 0, "step_stop": count})

    def _had_room(self, saved: Saved) -> bool:
        """Raises DivergenceError for a fault that came before any lack of tiles."""
        record = self.packing.records["reports"]
        reports = saved.history["reports"].read_all()
        overflows = record.field(reports, "tiles") > saved.tile_capacity
        faults = record.field(reports, "fault")
        troubled = np.flatnonzero(overflows | (faults > 0))
        if len(troubled) and not overflows[troubled[0]]:
            raise self._divergence(saved.steps[troubled[0]], int(faults[troubled[0]]))
        return not len(troubled)

    def _divergence(self, step: int, fault: int) -> DivergenceError:
        particle, kind = divmod(fault, FAULT_KINDS)
        if kind != OUTSIDE:
            cause = _CAUSES[kind]
        elif self.model.scene.domain.walls == "open":
            cause = "it left the domain. Enlarge `domain`, or give it `walls`."
        else:
            cause = "it went through a wall. Slow it down, or raise `contact.stiffness`."
        time = float(self.model.schedule.step_times[step + 1])
        return DivergenceError(self.model.body_of(particle).name, time, cause)


@cache
def _kernel(variant: Variant, precision: str, backward: bool) -> Callable:
    path = gpu if variant.gpu else cpu
    name, body = ("backward", path.backward) if backward else ("forward", path.forward)
    types = argument_types(variant, runtime.PRECISIONS[precision], backward)
    return make_kernel(f"step_{name}", types, partial(Launch, variant), body)
