"""Whole runs of many worlds at once, and their gradients."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import editable
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.objectives.windows import Windows
from taichi_sim.model.parameters import Values
from taichi_sim.rollout.backward import BackwardPass
from taichi_sim.rollout.checkpoints import Checkpoints, History
from taichi_sim.rollout.driver import Driver, StepGroup
from taichi_sim.rollout.frames import Frame
from taichi_sim.rollout.world import HostFields, World

MAX_POINTS = 500_000
"""The most points in all worlds of one batch. Beyond that, a larger one only takes more memory."""


def batches_of(worlds: Sequence[World], checkpoints: Checkpoints | None) -> Iterator[list[World]]:
    """Groups worlds of equal sizes and steps into batches small enough to add no recomputation."""
    groups: dict[Hashable, list[World]] = defaultdict(list)
    for each in worlds:
        schedule = each.model.schedule
        steps = schedule.dt, schedule.settle, schedule.frame_times.tobytes()
        groups[(each.solver.signature, steps) if len(worlds) > 1 else None].append(each)
    for group in groups.values():
        solver, schedule = group[0].solver, group[0].model.schedule
        most = MAX_POINTS // solver.model.points
        if checkpoints:
            rows = schedule.steps + 2 * len(schedule.frame_steps)
            budget = checkpoints.bytes_on(solver.runtime)
            most = min(most, budget // (rows * solver.bytes_per_saved_step))
        most = max(most - most % solver.runtime.threads, min(most, solver.runtime.threads), 1)
        yield from (group[start : start + most] for start in range(0, len(group), most))


class Batch:
    """Many worlds that run to the end. One that diverges joins `failures`, and the others go on.

    Iterate over `frames` once. With `checkpoints`, `gradients` may then be called at any time.
    """

    def __init__(
        self,
        worlds: Sequence[World],
        checkpoints: Checkpoints | None = None,
        windows: Sequence[Windows | None] = (),
    ) -> None:
        self.worlds, self._solver = worlds, worlds[0].solver
        self._windows = {at: each for at, each in enumerate(windows) if each}
        self._frames = len(self._solver.model.schedule.frame_times)
        self._driver = Driver(self._solver, is_endless=False, frames_ahead=self._frames)
        self._history = History(self._solver, len(worlds), checkpoints, is_whole_run=True)
        self._groups: list[StepGroup] | None = [] if checkpoints else None
        self.failures: dict[int, Any] = {}

    def frames(self) -> Iterator[dict[int, Frame]]:
        """Runs the batch, and yields the frame of each world that has not failed, by index."""
        state, frames, edit = self._driver.start(self.worlds), dict[int, Frame](), None
        reports: list[tuple[dict, dict]] = []
        for index in range(self._driver.timeline.first_frame, self._frames):
            if index >= 0:
                alive = (at for at in range(len(self.worlds)) if at not in state.failures)
                before, frames = frames, {at: Frame(state, at, reports) for at in alive}
                yield frames
                jumps = {
                    at: each.jump(index, before[at].probes, frames[at].probes)
                    for at, each in self._windows.items()
                    if at in frames and index in each.starts
                }
                edit = partial(self._jumped, jumps) if jumps else None
            state, groups = self._driver.step(state, state.actions, self._history, edit)
            self.failures, reports = state.failures, [*chain(*(each.reports for each in groups))]
            if len(self.failures) == len(self.worlds):
                return
            if self._groups is not None:
                self._groups += groups

    def raise_failure(self) -> None:
        """Raises the first failure, if a world has one."""
        for failure in self.failures.values():
            raise failure

    def gradients(
        self, seeds: Mapping[int, Series], on_frame: Callable[[int, HostFields], None] | None = None
    ) -> dict[int, Values]:
        """Returns some worlds' parameter gradients, from the gradients of their recorded series.
        `on_frame` is given each frame's index and the gradients of its states."""
        assert self._groups is not None
        backward = BackwardPass(self.worlds, self._windows, seeds)
        saved, groups = self._history.backwards(), self._groups.copy()
        for frame in reversed(range(self._frames)):
            last = [next(saved)] if groups else []  # Without settling, no steps lead to frame 0.
            rows = (
                self._solver.last_states(last[0][0])
                if last
                else self._driver.start(self.worlds).rows
            )
            sensing = groups[-1].sensing if groups else self._driver.first_sensing(self.worlds)
            backward.through_frame(frame, HostFields(self._solver, rows), sensing)
            if on_frame:
                on_frame(frame, backward.state_grads)
            if groups:
                backward.through_steps_to(frame, groups.pop(), chain(last, saved))
        return backward.gradients()

    def _jumped(self, jumps: Mapping[int, Mapping[str, np.ndarray]], rows: Any, dt: float) -> Any:
        rows = editable(rows)
        for at, changes in jumps.items():
            for name, change in changes.items():
                self._solver.physics.fields[name].add(rows[at], change)
        return rows


def frames_of(world: World) -> Iterator[Frame]:
    """Runs one world by itself and yields its frames. Raises its failure, if it has one."""
    batch = Batch([world])
    yield from (each[0] for each in batch.frames())
    batch.raise_failure()
