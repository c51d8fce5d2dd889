"""Explicit steps: many to a launch on the CPU, and one on a GPU."""

import weakref
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.launch import FAULT_KINDS
from taichi_sim.engine.obstacles.layout import LOAD
from taichi_sim.engine.stepper import Adjoint, Saved, Setup, Stepper, merged
from taichi_sim.engine.turns import TURNS_PER_STEP
from taichi_sim.engine.variants import REPORTS
from taichi_sim.errors import DivergenceError
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model


@dataclass(frozen=True, eq=False)
class History(Saved):
    """Its buffers are reused once it is dropped."""

    capacities: dict[str, int]
    history: Buffers


class ExplicitStepper(Stepper[History]):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.surroundings, self._kinds = self.physics.surroundings, self.physics.kinds
        self._structure = merged(each.structure for each in self._kinds)
        self._workers = min(self.runtime.threads, max(each.workers for each in self._kinds))
        self._reserve()

    @property
    def bytes_per_saved_step(self) -> int:
        one, two = (
            sum(rows * width * np.dtype(dtype).itemsize for rows, dtype, width in shapes.values())
            for shapes in (self._history(1, 1), self._history(2, 2))
        )
        return two - one

    def empty_sums(self, inputs: Inputs) -> Buffers:
        shapes = merged(each.adjoints() for each in self._kinds)
        return self.allocate(shapes | self.surroundings.shapes_of(state_bars=self.physics.rows))

    def input_bars(self, inputs: Inputs, adjoint: Adjoint) -> dict[str, np.ndarray]:
        sums = {name: buffer.read_all().astype(float) for name, buffer in adjoint.sums.items()}
        return self.physics.input_bars(inputs, adjoint.state.astype(float), sums)

    def advance(
        self, state: np.ndarray, setup: Setup, steps: range, keep: bool
    ) -> tuple[np.ndarray, History | None]:
        self._prepare(state, setup, steps.start)
        row_mask = -1 if keep else 1
        while True:
            saved = self._borrow(steps, setup, rows=len(steps) if keep else 2)
            saved.history["states"].write(state)
            saved.history["reports"].clear()
            self._launch(saved, {"row_mask": row_mask}, backward=False)
            if not (lacking := self._lacking(saved)):
                if setup.loads.size:
                    loads = saved.history["loads"].read_all().reshape(len(steps), -1, LOAD.size)
                    setup.loads[steps.start : steps.stop] = loads[:, : setup.loads.shape[1], :6]
                return self._state(saved, len(steps) & row_mask).copy(), saved if keep else None
            self.physics.capacities |= {name: need + need // 2 for name, need in lacking.items()}
            self._reserve()

    def last_state(self, saved: History) -> np.ndarray:
        return self._state(saved, len(saved.steps))

    def pull_back(self, saved: History, adjoint: Adjoint) -> None:
        self.runtime.require_alive()
        shape = (len(saved.steps), saved.capacities["lanes"], adjoint.controls.shape[1])
        control_bars = Buffer(self.runtime, int(np.prod(shape)), self.runtime.dtype, width=4)
        adjoint.sums["state_bars"].write(adjoint.state)
        extra = adjoint.sums | {"control_bars": control_bars, "row_mask": -1}
        if adjoint.loads is not None or self.physics.setting.rigid:
            bars = np.zeros((len(saved.steps), self.surroundings.gauge_count, LOAD.size))
            if adjoint.loads is not None:
                bars[:, : adjoint.loads.shape[1], :6] = adjoint.loads[
                    saved.steps.start : saved.steps.stop
                ]
            extra["load_bars"] = Buffer.holding(self.runtime, bars, self.runtime.dtype, LOAD.size)
        self._launch(saved, extra, backward=True)
        adjoint.state[...] = adjoint.sums["state_bars"].read_all()
        by_lane = control_bars.read_all().reshape(*shape, 4)
        adjoint.controls[saved.steps.start : saved.steps.stop] += by_lane.sum(axis=1, dtype=float)

    def _state(self, saved: History, row: int) -> np.ndarray:
        return saved.history["states"].read(row * self.physics.rows, self.physics.rows)

    def _reserve(self) -> None:
        self._spare: dict[tuple[int, int], list[Buffers]] = defaultdict(list)
        self._scratch = self.allocate(merged(each.scratch() for each in self._kinds))

    def _history(self, steps: int, rows: int) -> dict[str, Shape]:
        return merged(each.history(steps, rows) for each in self._kinds) | {
            "states": Shape(
                (rows + 1) * self.physics.rows, self.runtime.dtype, self.physics.state.size
            ),
            "reports": Shape(steps, np.int32, REPORTS.size),
            "turns": Shape(steps * TURNS_PER_STEP * 2, np.int32),
        }

    def _borrow(self, steps: range, setup: Setup, rows: int) -> History:
        """Fresh memory costs a page fault for every few points, so old buffers are reused."""
        spare = self._spare[len(steps), rows]
        history = spare.pop() if spare else self.allocate(self._history(len(steps), rows))
        saved = History(steps, setup, dict(self.physics.capacities), history)
        weakref.finalize(saved, spare.append, history)
        return saved

    def _launch(self, saved: History, extra: Mapping[str, Any], backward: bool) -> None:
        physics, count = self.physics, len(saved.steps)
        given = {
            **self._structure,
            **self._scratch,
            **saved.setup.constants_at(saved.steps.start),
            **saved.history,
            **extra,
        }
        arguments = {name: getattr(value, "array", value) for name, value in given.items()}
        arguments |= saved.capacities | {
            "first_step": saved.steps.start,
            "point_count": physics.rows,
        }
        arguments["channel_count"] = saved.setup.channels
        arguments["workers"] = self._workers
        kernel = physics.kernel(backward, gauged="load_bars" in extra)
        if physics.common.gpu_threads:
            for step in range(count)[:: -1 if backward else 1]:
                kernel(arguments | {"step_start": step, "step_stop": step + 1})
        else:
            saved.history["turns"].clear()
            kernel(arguments | {"step_start": 0, "step_stop": count})

    def _lacking(self, saved: History) -> dict[str, int]:
        """What the first troubled step had no room for. If it had room, raises DivergenceError."""
        record, reports = REPORTS, saved.history["reports"].read_all()
        needs = {
            name: record.field(reports, name) for name in saved.capacities if name in record.shapes
        }
        over = {name: need > saved.capacities[name] for name, need in needs.items()}
        faults = record.field(reports, "fault")
        for step in np.flatnonzero(np.any([faults > 0, *over.values()], axis=0))[:1]:
            if lacking := {name: int(needs[name][step]) for name in over if over[name][step]}:
                return lacking
            point, kind = divmod(int(faults[step]), FAULT_KINDS)
            time = float(saved.setup.times[saved.steps[step] + 1])
            cause = self.physics.cause(point, kind)
            raise DivergenceError(self.model.body_of(point).name, time, cause)
        for name, peak in zip(record.shapes, reports.max(axis=0).tolist(), strict=True):
            saved.setup.peaks[name] = max(saved.setup.peaks[name], peak)
        return {}
