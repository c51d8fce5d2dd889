"""Explicit steps: their buffers, and the launches of the step kernels."""

import hashlib
import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers, Shape, editable, like, on_host
from taichi_sim.backend.worlds import counters
from taichi_sim.contact.kernels.obstacles.layout import LOAD
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.faults import FAULT_KINDS
from taichi_sim.kernels.variants import REPORTS
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.solvers.base import Constants, Solver, StepRange, StepResult
from taichi_sim.solvers.physics import merged


@dataclass(frozen=True, eq=False)
class SavedSteps:
    """What one `advance` saves for the backward pass. Its buffers are reused once it is dropped."""

    steps: int
    given: dict[str, Any]
    """The constants and the controls, as kernel arguments."""
    capacities: dict[str, int]
    buffers: Buffers
    weights: np.ndarray


_KEEPING_SPARES: weakref.WeakSet["ExplicitSolver"] = weakref.WeakSet()


class ExplicitSolver(Solver[SavedSteps]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._contributors = self.physics.contributors
        self._structure = merged(each.structure for each in self._contributors)
        self._useful_threads = max(each.useful_threads for each in self._contributors)
        self._stacks: dict[str, tuple[list[Buffer], Buffer]] = {}
        self._reserve(worlds=1)

    @property
    def bytes_per_saved_step(self) -> int:
        one, two = (
            sum(rows * width * np.dtype(dtype).itemsize for rows, dtype, width in shapes.values())
            for shapes in (self._history(1, 1), self._history(2, 2))
        )
        return two - one

    @cached_property
    def signature(self) -> Hashable:
        model, digest = self.model, hashlib.sha256()
        for value in self._structure.values():
            digest.update(np.asarray(value.read_all() if isinstance(value, Buffer) else value).data)
        numbers, system = model.parameters.numbers, model.system
        sizes = [np.shape(each) for each in self.arrays(model.inputs()).values()]
        sizes.append(system.controls(numbers, model.schedule.step_times[:2]).shape)
        names = *system.force_sensors.force_names, *model.probes.bodies, *model.action_space.keys
        return self.physics.variants, digest.digest(), tuple(sizes), names

    def arrays(self, inputs: Inputs) -> dict[Any, Any]:
        tables = merged(each.fields(inputs) for each in self._contributors)
        return {(table, name): each for table, own in tables.items() for name, each in own.items()}

    def advance(self, step_range: StepRange, keep: bool) -> StepResult[SavedSteps]:
        self.runtime.require_alive()
        worlds, row_mask = len(step_range.alive), -1 if keep else 1
        controls = Buffer.holding(self.runtime, step_range.controls, self.runtime.dtype, 4, worlds)
        given = self._stacked(step_range.constants) | {
            "controls": controls,
            "step_weights": Buffer.holding(self.runtime, step_range.weights, self.runtime.dtype),
            "channel_count": step_range.controls.shape[2],
        }
        force_sensors = self.model.system.force_sensors
        before = np.broadcast_to(step_range.loads, (worlds, force_sensors.sum_count, 6))
        while True:
            saved = self._borrow(step_range, keep, given)
            saved.buffers["states"].write(step_range.states)
            saved.buffers["reports"].clear()
            if force_sensors.contacts:
                self._scratch["contact_totals"].write(
                    before[:, len(force_sensors.names) :, :4].astype(self.runtime.dtype)
                )
            self._launch(saved, {"row_mask": row_mask}, step_range.alive, backward=False)
            reports = saved.buffers["reports"].by_world()
            peaks = dict(zip(REPORTS.shapes, reports.max(axis=1).T, strict=True))
            lacking, failures = self._troubles(saved, reports, peaks, step_range)
            if not lacking:
                break
            self.physics.capacities |= {name: need + need // 2 for name, need in lacking.items()}
            self._reserve(worlds)
        last = (
            self._last_row(step_range.steps) if keep else step_range.steps % 2 * self.physics.rows
        )
        states = saved.buffers["states"].read(last, step_range.states)
        loads = self._loads(saved, before)
        if kept := [*np.flatnonzero(~step_range.alive).tolist(), *failures]:
            states = editable(states)
            states[kept], loads[kept] = like(states, on_host(step_range.states)[kept]), before[kept]
        return StepResult(states, loads, peaks, {}, failures, saved if keep else None)

    def expect_vjp(self, reads_loads: bool) -> None:
        backward = self.physics.kernel(True, reads_loads or self.physics.setting.rigid)
        self.physics.kernel(False, False).compile_with(backward)

    def last_states(self, saved: SavedSteps) -> Any:
        states = saved.buffers["states"]
        return states.read(self._last_row(saved.steps), self.zero_states(states.worlds))

    def empty_sums(self, worlds: int) -> Buffers:
        shapes = merged(each.adjoints() for each in self._contributors)
        return self._allocate(
            shapes | self._contributors[-1].shapes_of(state_grads=self.physics.rows), worlds
        )

    def vjp(
        self,
        saved: SavedSteps,
        state_grads: Any,
        load_grads: np.ndarray | None,
        sums: Any,
        alive: Any,
    ) -> tuple[Any, np.ndarray]:
        self.runtime.require_alive()
        worlds, dtype = len(alive), self.runtime.dtype
        shape = (saved.steps, saved.capacities["partitions"], saved.given["channel_count"])
        control_grads = Buffer(self.runtime, int(np.prod(shape)), dtype, 4, worlds)
        sums["state_grads"].write(state_grads)
        extra = sums | {"control_grads": control_grads, "row_mask": -1}
        if load_grads is not None or self.physics.setting.rigid:
            extra |= self._load_grads(saved, worlds, load_grads)
        self._launch(saved, extra, alive, backward=True)
        by_partition = control_grads.by_world().reshape(worlds, *shape, 4)
        return sums["state_grads"].read(0, state_grads), by_partition.sum(axis=2, dtype=float)

    def read_sums(self, sums: Buffers) -> list[dict[Any, np.ndarray]]:
        found = merged(each.read_grads(sums) for each in self._contributors)
        worlds = range(sums["state_grads"].worlds)
        return [{name: each[at] for name, each in found.items()} for at in worlds]

    def _last_row(self, steps: int) -> int:
        """Returns the row of `states` at which the state after `steps` saved steps begins."""
        return steps * self.physics.rows - (steps - 1) * self.physics.skipped_rows

    def _loads(self, saved: SavedSteps, before: np.ndarray) -> np.ndarray:
        loads, count = before.copy(), len(self.model.system.force_sensors.names)
        if count:
            by_step = (
                saved.buffers["loads"].by_world().reshape(len(loads), saved.steps, -1, LOAD.size)
            )
            terms = by_step[:, :, :count, :6] * saved.weights[:, None, None]
            terms[:, 0] += before[:, :count]
            loads[:, :count] = np.add.accumulate(terms, axis=1)[:, -1]
        if self.model.system.force_sensors.contacts:
            loads[:, count:, :4] = self._scratch["contact_totals"].by_world()
        return loads

    def _load_grads(self, saved: SavedSteps, worlds: int, grads: np.ndarray | None) -> Buffers:
        force_sensors, dtype = self.model.system.force_sensors, self.runtime.dtype
        by_step = np.zeros(
            (worlds, saved.steps, self._structure["force_sensor_count"], LOAD.size), dtype
        )
        parts = np.zeros((worlds, force_sensors.parts, 4))
        if grads is not None:
            own, parts[..., :3] = (
                grads[:, : len(force_sensors.names)],
                grads[:, len(force_sensors.names) :, :3],
            )
            by_step[:, :, : len(force_sensors.keys), :6] = (
                own[:, None] * saved.weights[:, None, None]
            )
        return {
            "load_grads": Buffer.holding(self.runtime, by_step, dtype, LOAD.size, worlds),
            "contact_grads": Buffer.holding(self.runtime, parts, dtype, 4, worlds),
        }

    def _stacked(self, constants: Sequence[Constants]) -> dict[str, Any]:
        """Stacks the worlds' constants. A buffer that all worlds have in common stays shared."""
        given = dict(constants[0])
        for name, first in constants[0].items():
            own = [each[name] for each in constants]
            if isinstance(first, Buffer) and own != [first] * len(own):
                if self._stacks.get(name, ([],))[0] != own:
                    self._stacks[name] = own, Buffer.stacking(self.runtime, own)
                given[name] = self._stacks[name][1]
        return given

    def _allocate(self, shapes: Mapping[str, Shape], worlds: int) -> Buffers:
        return {name: Buffer(self.runtime, *shape, worlds) for name, shape in shapes.items()}

    def _reserve(self, worlds: int) -> None:
        self._spare: dict[tuple[int, bool], list[Buffers]] = defaultdict(list)
        self._scratch = self._allocate(
            merged(each.scratch() for each in self._contributors), worlds
        )
        self._worlds = worlds

    def _history(self, steps: int, rows: int) -> dict[str, Shape]:
        return merged(each.history(steps, rows) for each in self._contributors) | {
            "states": Shape(
                self._last_row(rows) + self.physics.rows,
                self.runtime.dtype,
                self.physics.state.size,
            ),
            "reports": Shape(steps, np.int32, REPORTS.size),
            "sync_counters": counters(self.runtime, steps, self._useful_threads),
        }

    def _borrow(self, step_range: StepRange, keep: bool, given: dict[str, Any]) -> SavedSteps:
        """Reuses buffers where it can: fresh memory costs a page fault per few points."""
        steps, worlds = step_range.steps, len(step_range.alive)
        if worlds != self._worlds:
            self._reserve(worlds)
        if self.runtime.grid:  # Spares may fill a quarter of the GPU, so one solver keeps them.
            for other in _KEEPING_SPARES - {self}:
                other._spare.clear()
            _KEEPING_SPARES.clear()
            _KEEPING_SPARES.add(self)
        spare = self._spare[steps, keep]
        rows = steps if keep else 2
        buffers = spare.pop() if spare else self._allocate(self._history(steps, rows), worlds)
        saved = SavedSteps(steps, given, dict(self.physics.capacities), buffers, step_range.weights)
        weakref.finalize(saved, spare.append, buffers)
        return saved

    def _launch(
        self, saved: SavedSteps, extra: Mapping[str, Any], alive: np.ndarray, backward: bool
    ) -> None:
        if len(alive) != self._worlds:
            self._reserve(len(alive))
        worlds = np.flatnonzero(alive)
        given = {**self._structure, **self._scratch, **saved.given, **saved.buffers, **extra}
        given |= saved.capacities | {"point_count": self.physics.rows, "opaque_zero": 0.0}
        given |= {"useful_threads": self._useful_threads, "step_count": saved.steps}
        given["skipped_rows"] = self.physics.skipped_rows * (extra["row_mask"] == -1)
        if len(worlds):
            kernel = self.physics.kernel(backward, has_load_grads="load_grads" in extra)
            kernel.run(self.runtime, given, worlds, range(saved.steps)[:: -1 if backward else 1])

    def _troubles(
        self,
        saved: SavedSteps,
        reports: np.ndarray,
        peaks: dict[str, np.ndarray],
        step_range: StepRange,
    ) -> tuple[dict[str, int], dict[int, DivergenceError]]:
        """Returns the capacities lacking in each world's first bad step, or else its failure."""
        rooms = {name: room for name, room in saved.capacities.items() if name in peaks}
        lacking: dict[str, int] = {}
        failures = {}
        limits = rooms | {"fault": 0, "crossing": 0}
        troubled = np.any([peaks[name] > limit for name, limit in limits.items()], axis=0)
        for world in np.flatnonzero(troubled).tolist():
            own = {name: REPORTS.field(reports[world], name) for name in limits}
            step = np.any([own[name] > limits[name] for name in limits], axis=0).argmax()
            needs = {name: int(own[name][step]) for name in rooms if own[name][step] > rooms[name]}
            lacking |= {name: max(need, lacking.get(name, 0)) for name, need in needs.items()}
            time = float(step_range.times[world, step + 1])
            if not needs and own["fault"][step]:
                point, kind = divmod(int(own["fault"][step]), FAULT_KINDS)
                failures[world] = self.physics.failure(point, kind, time)
            elif not needs:
                held_by = step_range.constants[world], step_range.controls[world, step]
                failures[world] = self.physics.crossing(int(own["crossing"][step]), time, *held_by)
        return lacking, failures
