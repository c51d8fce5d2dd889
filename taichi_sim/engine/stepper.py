"""The engine's two calls: `advance` some steps, and `pull_back` cotangents through them."""

import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.engine import runtime
from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.launch import FAULT_KINDS
from taichi_sim.engine.obstacles.layout import LOAD
from taichi_sim.engine.physics import Physics
from taichi_sim.engine.turns import TURNS_PER_STEP
from taichi_sim.engine.variants import REPORTS
from taichi_sim.errors import DivergenceError, SceneWarning
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.model import Model
from taichi_sim.scene.numbers import Numbers


@dataclass(frozen=True)
class Setup:
    """What the steps of one run share."""

    times: np.ndarray
    """[s], (steps + 1,)"""
    breaks: Mapping[int, Callable]
    constants: dict[int, Buffers]
    """Those that hold from each break on, and from -1 the first."""
    channels: int
    peaks: dict[str, int]
    """The most that any step has reported so far, by the report's name."""
    loads: np.ndarray
    """The force [N] and the torque [N·m] on each gauge in the steps so far, (steps, gauges, 6)."""

    def constants_at(self, step: int) -> Buffers:
        return self.constants[max(start for start in self.constants if start <= step)]


@dataclass(frozen=True, eq=False)
class Saved:
    """What one `advance` keeps for the way back. Its buffers are reused once it is dropped."""

    steps: range
    capacities: dict[str, int]
    setup: Setup
    history: Buffers


class Adjoint:
    """The cotangents of a backward pass. The engine adds to all but `state`, which it replaces."""

    def __init__(self, stepper: "Stepper", inputs: Any) -> None:
        physics, record = stepper.physics, stepper.physics.state
        self._stepper, self._inputs = stepper, inputs
        self.state = record.pack(physics.rows, stepper.runtime.dtype)
        self.mass, self.controls = np.zeros_like(inputs.mass), np.zeros_like(inputs.controls)
        self.arms = np.zeros_like(inputs.arms)
        self.loads: np.ndarray | None = None
        """Of `Setup.loads`, if the loss depends on those. The engine only reads it."""
        shapes = _merged(each.adjoints() for each in physics.kinds)
        self.buffers = stepper.allocate(
            shapes | stepper.surroundings.shapes_of(state_bars=physics.rows)
        )

    def of_inputs(self) -> Inputs:
        """Once the pass has reached the first step."""
        sums = {name: buffer.read_all().astype(float) for name, buffer in self.buffers.items()}
        found = self._stepper.physics.input_bars(self._inputs, self.state.astype(float), sums)
        own = {"mass": found["mass"] + self.mass, "arms": self.arms, "controls": self.controls}
        return Inputs(**found | own)


def _merged(mappings: Iterable[Mapping]) -> dict:
    return {name: value for each in mappings for name, value in each.items()}


class Stepper:
    """A state is an array of rows in the layout `physics.state`."""

    def __init__(self, model: Model) -> None:
        self.model, self.runtime = model, runtime.current()
        self.physics = Physics(model, self.runtime)
        self.surroundings, self._kinds = self.physics.surroundings, self.physics.kinds
        self._structure = _merged(each.structure for each in self._kinds)
        self._workers = min(self.runtime.threads, max(each.workers for each in self._kinds))
        self._reserve()
        self.warnings = model.f32_warnings() if self.runtime.precision == "f32" else []
        for message in self.warnings:
            warnings.warn(message, SceneWarning, stacklevel=2)

    @property
    def state_bytes(self) -> int:
        return self.physics.rows * self.physics.state.size * self.runtime.dtype.itemsize

    @property
    def bytes_per_saved_step(self) -> int:
        one, two = (
            sum(rows * width * np.dtype(dtype).itemsize for rows, dtype, width in shapes.values())
            for shapes in (self._history(1, 1), self._history(2, 2))
        )
        return two - one

    def allocate(self, shapes: Mapping[str, Shape]) -> Buffers:
        return {name: Buffer(self.runtime, *shape) for name, shape in shapes.items()}

    def set_up(self, numbers: Numbers, inputs: Any, times: np.ndarray, smoothing: float) -> Setup:
        controls = Buffer.holding(self.runtime, inputs.controls, self.runtime.dtype, width=4)
        buffers = _merged(each.constants(inputs) for each in self._kinds)
        buffers |= {"controls": controls, "contact_smoothing": smoothing}
        return Setup(
            times,
            _merged(each.breaks(numbers, times) for each in self._kinds),
            {-1: buffers},
            inputs.controls.shape[1],
            defaultdict(int),
            np.zeros((len(times) - 1, len(self.model.system.gauges.keys), 6)),
        )

    def advance(
        self, state: np.ndarray, setup: Setup, steps: range, keep: bool
    ) -> tuple[np.ndarray, Saved | None]:
        """A new state after `steps`, and with `keep` what `pull_back` needs."""
        self.runtime.require_alive()
        if choose := setup.breaks.get(steps.start):
            before = setup.constants_at(steps.start - 1)
            setup.constants[steps.start] = before | choose(state, before)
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

    def last_state(self, saved: Saved) -> np.ndarray:
        return self._state(saved, len(saved.steps))

    def pull_back(self, saved: Saved, adjoint: Adjoint) -> None:
        """Take `adjoint` from the end of the saved steps to their start. `saved` stays intact."""
        self.runtime.require_alive()
        shape = (len(saved.steps), saved.capacities["lanes"], adjoint.controls.shape[1])
        control_bars = Buffer(self.runtime, int(np.prod(shape)), self.runtime.dtype, width=4)
        adjoint.buffers["state_bars"].write(adjoint.state)
        extra = adjoint.buffers | {"control_bars": control_bars, "row_mask": -1}
        if adjoint.loads is not None or self.physics.setting.rigid:
            bars = np.zeros((len(saved.steps), self.surroundings.gauge_count, LOAD.size))
            if adjoint.loads is not None:
                bars[:, : adjoint.loads.shape[1], :6] = adjoint.loads[
                    saved.steps.start : saved.steps.stop
                ]
            extra["load_bars"] = Buffer.holding(self.runtime, bars, self.runtime.dtype, LOAD.size)
        self._launch(saved, extra, backward=True)
        adjoint.state[...] = adjoint.buffers["state_bars"].read_all()
        by_lane = control_bars.read_all().reshape(*shape, 4)
        adjoint.controls[saved.steps.start : saved.steps.stop] += by_lane.sum(axis=1, dtype=float)

    def _state(self, saved: Saved, row: int) -> np.ndarray:
        return saved.history["states"].read(row * self.physics.rows, self.physics.rows)

    def _reserve(self) -> None:
        self._spare: dict[tuple[int, int], list[Buffers]] = defaultdict(list)
        self._scratch = self.allocate(_merged(each.scratch() for each in self._kinds))

    def _history(self, steps: int, rows: int) -> dict[str, Shape]:
        return _merged(each.history(steps, rows) for each in self._kinds) | {
            "states": Shape(
                (rows + 1) * self.physics.rows, self.runtime.dtype, self.physics.state.size
            ),
            "reports": Shape(steps, np.int32, REPORTS.size),
            "turns": Shape(steps * TURNS_PER_STEP * 2, np.int32),
        }

    def _borrow(self, steps: range, setup: Setup, rows: int) -> Saved:
        """Fresh memory costs a page fault for every few points, so old buffers are reused."""
        spare = self._spare[len(steps), rows]
        history = spare.pop() if spare else self.allocate(self._history(len(steps), rows))
        saved = Saved(steps, dict(self.physics.capacities), setup, history)
        weakref.finalize(saved, spare.append, history)
        return saved

    def _launch(self, saved: Saved, extra: Mapping[str, Any], backward: bool) -> None:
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

    def _lacking(self, saved: Saved) -> dict[str, int]:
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
