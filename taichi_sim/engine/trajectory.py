"""A whole run, frame by frame, and the way back through it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.engine.checkpoints import Checkpoints, Plan, Segment
from taichi_sim.engine.snapshots import Snapshot
from taichi_sim.engine.stepper import Adjoint, Saved, Stepper
from taichi_sim.model.fields import AS_WRITTEN
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.parameters import Values


class Frame(Snapshot):
    def __init__(self, index: int, trajectory: "Trajectory", state: np.ndarray) -> None:
        super().__init__(trajectory.stepper.physics, trajectory.inputs, state)
        loads = trajectory.setup.loads[trajectory.model.schedule.steps_before(index)]
        mean = loads.sum(axis=0) / max(len(loads), 1)
        self.index, self.forces, self.torques = (
            index,
            mean[:, : self._model.dimensions],
            mean[:, 3:],
        )
        """On each gauge, as means over the frame that ends here: [N] and, in 3D, [N·m]."""

    def fields(self) -> dict[str, np.ndarray]:
        return super().fields() | {"forces": self.forces, "torques": self.torques}


@dataclass(frozen=True)
class Easing:
    """How far a run is from the problem as it is stated, on an optimiser's way there."""

    sharpening: float = 1.0
    """Of projected fields, from 0 to 1."""
    smoothing: float = 1.0
    """Times `contact.smoothing`."""
    truncate: float | None = None
    """The gradient's way back is cut at the frames that are this many seconds apart."""


AS_STATED, BASELINE = Easing(), Easing(sharpening=AS_WRITTEN)


class Trajectory:
    """Iterate over `frames` once. With `checkpoints`, `gradient` may then be called at any time."""

    def __init__(
        self,
        stepper: Stepper,
        values: Mapping[str, Any],
        checkpoints: Checkpoints | None = None,
        easing: Easing = AS_STATED,
        windows: Windows | None = None,
    ) -> None:
        stepper.runtime.require_alive()
        self.stepper, self.model, self._easing, self._windows = (
            stepper,
            stepper.model,
            easing,
            windows,
        )
        self.values, self.field = self.model.parameters.completed(values), stepper.physics.field
        self.inputs = self.model.inputs(values, easing.sharpening)
        self.numbers = self.model.parameters.apply(values, easing.sharpening)
        smoothing = easing.smoothing * self.model.contact_smoothing
        self.setup = stepper.set_up(
            self.numbers, self.inputs, self.model.schedule.step_times, smoothing
        )
        self.adjoint_norms = np.zeros(len(self.model.schedule.frame_times))
        """After `gradient`: how much the loss depends on the state of each frame [1/m]."""
        self.sensitivities: np.ndarray | None = None
        """Given an array (frames, points), `gradient` fills it with that of each position."""
        self._plan = Plan(stepper, checkpoints or Checkpoints(), self.setup.breaks)
        self._differentiable = checkpoints is not None
        self._frame_at = {int(step): i for i, step in enumerate(self.model.schedule.frame_steps)}
        self._saved: list[Saved] = []
        self._checkpoints: list[tuple[np.ndarray, Segment]] = []
        self._jumps: dict[int, np.ndarray] = {}
        """What is added to the state before a step, where a window starts."""

    def frames(self) -> Iterator[Frame]:
        before = None
        for frame in self._frames():
            if self._windows and before and frame.index in self._windows.starts:
                jump = np.zeros_like(frame.state)
                for name, change in self._windows.jump(
                    frame.index, before.probes, frame.probes
                ).items():
                    self.field(jump, name)[...] = change
                self._jumps[int(self.model.schedule.frame_steps[frame.index])] = jump
            yield (before := frame)

    def gradient(self, seeds: Series) -> Values:
        """From the cotangents of what the frames showed."""
        adjoint, seeds = Adjoint(self.stepper, self.inputs), dict(seeds)
        if self._windows:
            seeds["probes"] = seeds["probes"].copy()
        adjoint.loads = self._load_bars(seeds)
        for saved in self._backwards(self._saved, self._checkpoints):
            if saved.steps.stop in self._frame_at:
                state = self.stepper.last_state(saved)
                self._sow(seeds, self._frame_at[saved.steps.stop], state, adjoint)
            self.stepper.pull_back(saved, adjoint)
        if 0 in self._frame_at:
            self._sow(seeds, 0, self.stepper.physics.initial_state(self.inputs), adjoint)
        return self.model.pull_back(self.values, adjoint.of_inputs(), self._easing.sharpening)

    def _load_bars(self, seeds: Series) -> np.ndarray | None:
        if not seeds.keys() & {"forces", "torques"}:
            return None
        bars = np.zeros_like(self.setup.loads)
        for name, start in (("forces", 0), ("torques", 3)):
            for frame, seed in enumerate(seeds.get(name, ())):
                own = bars[self.model.schedule.steps_before(frame)]
                own[..., start : start + seed.shape[1]] = seed / max(len(own), 1)
        return bars

    def _frames(self) -> Iterator[Frame]:
        state = self.stepper.physics.initial_state(self.inputs)
        if 0 in self._frame_at:
            yield Frame(0, self, state)
        segments = self._plan.segments()
        keep = self._differentiable and len(segments) == 1
        for segment in segments:
            if self._differentiable and not keep:
                self._checkpoints.append((state, segment))
            for leg in segment:
                state, saved = self._advance(state, leg, keep)
                if saved:
                    self._saved.append(saved)
                if leg.stop in self._frame_at:
                    yield Frame(self._frame_at[leg.stop], self, state)

    def _advance(
        self, state: np.ndarray, leg: range, keep: bool
    ) -> tuple[np.ndarray, Saved | None]:
        if leg.start in self._jumps:
            state = state + self._jumps[leg.start]
        return self.stepper.advance(state, self.setup, leg, keep)

    def _sow(self, seeds: Series, frame: int, state: np.ndarray, adjoint: Adjoint) -> None:
        x_bar, v_bar = self.field(adjoint.state, "x"), self.field(adjoint.state, "v")
        if span := self._easing.truncate:
            if frame and frame % max(round(span * self.model.scene.fps), 1) == 0:
                adjoint.state[...] = 0
        if self._windows and frame in self._windows.starts:
            bars = self._windows.pull_back(frame, lambda name: self.field(adjoint.state, name))
            seeds["probes"][frame - 1 : frame + 1] += bars
        own = {name: series[frame] for name, series in seeds.items()}
        Snapshot(self.stepper.physics, self.inputs, state).pull_back(own, adjoint)
        sizes = (
            np.sum(np.square(bar, dtype=float)) ** 0.5
            for bar in (x_bar, v_bar / self.model.scene.duration)
        )
        if self.sensitivities is not None:
            self.sensitivities[frame] = np.linalg.norm(x_bar, axis=1)
        self.adjoint_norms[frame] = math.hypot(*sizes)

    def _backwards(
        self, saved: Sequence[Saved], checkpoints: Sequence[tuple[np.ndarray, Segment]]
    ) -> Iterator[Saved]:
        """Every leg from last to first: those that were saved, or else each computed again."""
        yield from reversed(saved)
        for state, legs in reversed(checkpoints):
            pieces = self._plan.split(legs)
            if len(pieces) == 1:
                yield from self._backwards(self._save(state, legs), ())
            else:
                yield from self._backwards((), self._checkpoint(state, pieces))

    def _save(self, state: np.ndarray, legs: Segment) -> list[Saved]:
        kept = []
        for leg in legs:
            state, saved = self._advance(state, leg, keep=True)
            assert saved
            kept.append(saved)
        return kept

    def _checkpoint(
        self, state: np.ndarray, pieces: list[Segment]
    ) -> list[tuple[np.ndarray, Segment]]:
        starts = [state]
        for piece in pieces[:-1]:
            for leg in piece:
                state, _ = self._advance(state, leg, keep=False)
            starts.append(state)
        return list(zip(starts, pieces, strict=True))
