"""A whole run, frame by frame, and the way back through it."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from taichi_sim.engine.checkpoints import Checkpoints, Plan, Segment
from taichi_sim.engine.stepper import Adjoint, Saved, Stepper
from taichi_sim.model.parameters import Values


@dataclass(frozen=True)
class Frame:
    index: int
    _trajectory: "Trajectory"
    state: np.ndarray

    @property
    def positions(self) -> np.ndarray:
        """[m], (particles, dimensions)"""
        return self._trajectory.field(self.state, "x") + self._trajectory.origin

    @property
    def velocities(self) -> np.ndarray:
        """[m/s], (particles, dimensions)"""
        return self._trajectory.field(self.state, "v")

    @property
    def deformations(self) -> np.ndarray:
        """F, (particles, dimensions, dimensions). Cloth and rope have no particles."""
        run = self._trajectory
        F = run.stepper.physics.deformation(self.state)
        return np.zeros((0, run.model.dimensions, run.model.dimensions)) if F is None else F

    @cached_property
    def probes(self) -> np.ndarray:
        """[m], (probes, dimensions)"""
        run = self._trajectory
        x, F = run.field(self.state, "x"), run.stepper.physics.deformation(self.state)
        return run.model.probes.locate(x, F, run.inputs.mass) + run.origin


@dataclass(frozen=True)
class Seeds:
    """The cotangents of what the frames showed. Each array's first axis is the frame."""

    probes: np.ndarray
    particles: Sequence[tuple[str, slice, np.ndarray]] = ()
    """For each: "x" or "v", which particles, and their cotangents."""


class Trajectory:
    """Iterate over `frames` once. With `checkpoints`, `gradient` may then be called at any time."""

    def __init__(
        self, stepper: Stepper, values: Mapping[str, Any], checkpoints: Checkpoints | None = None
    ) -> None:
        stepper.runtime.require_alive()
        self.stepper, self.model, self.inputs = stepper, stepper.model, stepper.model.inputs(values)
        self.values = deepcopy(values)
        self.field = stepper.physics.field
        self.setup = stepper.set_up(self.model.parameters.apply(values), self.inputs)
        self.origin = stepper.physics.origin[: self.model.dimensions]
        self._plan = Plan(stepper, checkpoints or Checkpoints(), self.setup.breaks)
        self._differentiable = checkpoints is not None
        self._frame_at = {int(step): i for i, step in enumerate(self.model.schedule.frame_steps)}
        self._saved: list[Saved] = []
        self._checkpoints: list[tuple[np.ndarray, Segment]] = []

    def frames(self) -> Iterator[Frame]:
        state = self.stepper.physics.initial_state(self.inputs)
        if 0 in self._frame_at:
            yield Frame(0, self, state)
        segments = self._plan.segments()
        keep = self._differentiable and len(segments) == 1
        for segment in segments:
            if self._differentiable and not keep:
                self._checkpoints.append((state, segment))
            for leg in segment:
                state, saved = self.stepper.advance(state, self.setup, leg, keep)
                if saved:
                    self._saved.append(saved)
                if leg.stop in self._frame_at:
                    yield Frame(self._frame_at[leg.stop], self, state)

    def gradient(self, seeds: Seeds) -> Values:
        adjoint = Adjoint(self.stepper, self.inputs)
        for saved in self._backwards(self._saved, self._checkpoints):
            if saved.steps.stop in self._frame_at:
                state = self.stepper.last_state(saved)
                self._sow(seeds, self._frame_at[saved.steps.stop], state, adjoint)
            self.stepper.pull_back(saved, adjoint)
        if 0 in self._frame_at:
            self._sow(seeds, 0, self.stepper.physics.initial_state(self.inputs), adjoint)
        return self.model.pull_back(self.values, adjoint.of_inputs())

    def _sow(self, seeds: Seeds, frame: int, state: np.ndarray, adjoint: Adjoint) -> None:
        for name, points, cotangents in seeds.particles:
            self.field(adjoint.state, name)[points] += cotangents[frame]
        into = (
            self.field(adjoint.state, "x"),
            self.stepper.physics.deformation(adjoint.state),
            adjoint.mass,
        )
        x = self.field(state, "x")
        self.model.probes.pull_back(seeds.probes[frame], x, self.inputs.mass, into)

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
            state, saved = self.stepper.advance(state, self.setup, leg, keep=True)
            assert saved
            kept.append(saved)
        return kept

    def _checkpoint(
        self, state: np.ndarray, pieces: list[Segment]
    ) -> list[tuple[np.ndarray, Segment]]:
        starts = [state]
        for piece in pieces[:-1]:
            for leg in piece:
                state, _ = self.stepper.advance(state, self.setup, leg, keep=False)
            starts.append(state)
        return list(zip(starts, pieces, strict=True))
