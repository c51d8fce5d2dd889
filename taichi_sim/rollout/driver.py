"""The one driver, which takes a batch of worlds from frame to frame.

Whole runs, `Simulator`, PyTorch, Gymnasium and the viewer all step through it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import on_host
from taichi_sim.errors import DivergenceError
from taichi_sim.model.actions import ActionSpace
from taichi_sim.rollout.checkpoints import History
from taichi_sim.rollout.frames import StateView
from taichi_sim.rollout.sensing import Sensing
from taichi_sim.rollout.timeline import SETTLING, SampledSignals, Timeline
from taichi_sim.rollout.world import BatchState, World
from taichi_sim.solvers.base import Solver, StepRange

Edit = Callable[[Any, float], Any]
"""A function that returns changed states, given the states and the step [s]."""


@dataclass
class StepGroup:
    """The worlds that share a frame's time steps, and what the backward pass needs of it."""

    members: np.ndarray
    signals: list[tuple[SampledSignals, range]]
    """Each member's signals, and the frame's steps among theirs."""
    weights: np.ndarray
    """The weight of each step in the mean loads."""
    is_steered: bool
    before: np.ndarray
    after: np.ndarray
    """All worlds' actions in the frame before, and in this one."""
    readings: np.ndarray
    """All worlds' readings at the frame's start."""
    sensing: dict[int, Sensing] = field(default_factory=dict)
    """What each member's sensors were given at its end."""
    ranges: list[range] = field(default_factory=list)
    """The steps of each `Solver.advance`."""
    reports: list[tuple[dict, dict]] = field(default_factory=list)
    """The `peaks` and the `totals` of each `Solver.advance`."""

    def __post_init__(self) -> None:
        self.times = np.stack([each.times[own.start : own.stop + 1] for each, own in self.signals])
        """The times at which the steps start and end [s], (members, steps + 1)."""

    def steered(
        self, worlds: Sequence[World]
    ) -> Iterator[tuple[ActionSpace, np.ndarray, tuple[Any, Any, Any]]]:
        """Yields each action space, its members, and their arguments of `ActionSpace.rows`."""
        spaces = [worlds[at].model.action_space for at in self.members if self.is_steered]
        for space in dict.fromkeys(spaces):
            own = np.array([each is space for each in spaces])
            members = self.members[own]
            yield space, members, (self.before[members], self.after[members], self.times[own])


class Driver:
    def __init__(
        self, solver: Solver, is_endless: bool = True, frames_ahead: int = 1, fps: float = 0
    ) -> None:
        """All worlds' solvers must have this one's `signature`. See `Timeline` for the rest."""
        self.solver, self.model = solver, solver.model
        self.timeline = Timeline(solver, fps or solver.model.scene.fps, is_endless, frames_ahead)

    def start(self, worlds: Sequence[World]) -> BatchState:
        self.solver.runtime.require_alive()
        count = len(worlds)
        state = BatchState(
            tuple(worlds),
            np.stack([each.solver.physics.initial_state(each.inputs) for each in worlds]),
            np.stack([each.model.action_space.first_action(each.numbers) for each in worlds]),
            np.zeros((count, len(self.model.system.force_sensors.force_names), 6)),
            np.zeros((count, self.model.sensors.size)),
            np.full(count, self.timeline.first_frame),
            ({},) * count,
            (None,) * count,
            {at: each.failure for at, each in enumerate(worlds) if each.failure},
        )
        for at, sensing in self.first_sensing(worlds).items():
            state.readings[at] = sensing.readings(StateView(worlds[at], state.on_host, at))
        return state

    def first_sensing(self, worlds: Sequence[World]) -> dict[int, Sensing]:
        """Returns what the sensors are given in `start`, by world."""
        loads = np.zeros((len(self.model.system.force_sensors.force_names), 6))
        own = Sensing(loads, np.zeros(self.model.sensors.size), 0.0, 0.0)
        return {at: own for at, each in enumerate(worlds) if own.earlier.size and not each.failure}

    def step(
        self,
        state: BatchState,
        actions: np.ndarray,
        history: History | None = None,
        edit: Edit | None = None,
        edit_every: float = math.inf,
    ) -> tuple[BatchState, list[StepGroup]]:
        """Advances by one frame. A world that has failed or reached the end stays as it is.

        `history` keeps what a backward pass needs. `edit` changes the states once the policies have
        seen them, and again every `edit_every` seconds.
        """
        timeline, history = self.timeline, history or History(self.solver, len(actions))
        signals, alike = list(state.signals), defaultdict(list)
        for at, (world, frame) in enumerate(zip(state.worlds, state.frames.tolist(), strict=True)):
            if at not in state.failures and frame < timeline.last_frame:
                signals[at] = timeline.signals(world, frame, signals[at])
                span = timeline.time_at(frame + 1) - timeline.time_at(frame)
                alike[world.dt, round(span, 12), frame == SETTLING].append(at)
        after = replace(
            state,
            actions=actions.copy(),
            loads=np.zeros(state.loads.shape),
            readings=state.readings.copy(),
            frames=state.frames.copy(),
            signals=tuple(signals),
            failures=dict(state.failures),
        )
        groups = []
        for (dt, _, is_settling), members in alike.items():
            own = [(signals[at], signals[at].steps[state.frames[at]]) for at in members]
            weights = timeline.weights(state.frames[members[0]], dt)
            is_steered = self.model.action_space.size > 0 and not is_settling
            group = StepGroup(
                np.array(members),
                own,
                weights,
                is_steered,
                state.actions,
                after.actions,
                state.readings,
            )
            for at, time in zip(members, group.times[:, 0], strict=True):
                world = state.worlds[at]
                if is_steered and (policies := world.model.policies):
                    view = StateView(world, state.on_host, at)
                    after.actions[at] = policies.act(view, state.readings[at], time, actions[at])
            groups.append(group)
            after = self._advance(group, after, history, edit, edit_every)
            if self.model.sensors.size:
                self._sense(group, after, is_settling)
            after.frames[[at for at in members if at not in after.failures]] += 1
        return after, groups

    def _sense(self, group: StepGroup, after: BatchState, is_settling: bool) -> None:
        for at, times in zip(group.members.tolist(), group.times, strict=True):
            if at not in after.failures:
                span = 0.0 if is_settling else float(times[-1] - times[0])
                own = Sensing(after.loads[at].copy(), group.readings[at], float(times[-1]), span)
                try:
                    after.readings[at] = own.readings(
                        StateView(after.worlds[at], after.on_host, at)
                    )
                    group.sensing[at] = own
                except DivergenceError as error:
                    after.failures[at] = error

    def _advance(
        self, group: StepGroup, state: BatchState, history: History, edit: Edit | None, every: float
    ) -> BatchState:
        """Takes a group's steps. The loads and the failures of `state` change in place."""
        worlds, steps, extra = state.worlds, len(group.weights), self.model.scene.is_implicit
        controls, closings = self._controls(group, worlds), self._closings(group, state)
        times = np.zeros((len(worlds), steps + 1))
        times[group.members], dt = group.times, group.times[0, 1] - group.times[0, 0]
        edits = range(0, steps, math.ceil(min(every / dt, steps))) if edit else ()
        rows, grips, force_sensors = state.rows, list(state.grips), self.model.system.force_sensors
        sums = np.zeros((len(worlds), force_sensors.sum_count, 6))
        alive = np.zeros(len(worlds), bool)
        alive[group.members] = True
        leaders = {at: worlds.index(each.leader) for at, each in enumerate(worlds) if each.leader}
        group.ranges = history.step_ranges(steps, {*edits, *closings})
        for own in group.ranges:
            rows = edit(rows, dt) if edit and own.start in edits else rows
            on_the_host = on_host(rows) if own.start in closings else rows
            for at, pins, numbers in closings.get(own.start, ()):
                now = float(times[at, own.start]), on_the_host[at], worlds[at].constants | grips[at]
                try:
                    grips[at] = grips[at] | worlds[at].solver.physics.close(pins, numbers, *now)
                except DivergenceError as error:
                    state.failures.setdefault(at, error)
                    alive[at] = False
            constants = [each.constants | grip for each, grip in zip(worlds, grips, strict=True)]
            during = controls[:, own.start : own.stop + extra], times[:, own.start : own.stop + 1]
            weights = group.weights[own.start : own.stop]
            given = StepRange(rows, constants, *during, alive, weights, sums, leaders)
            result = history.advance(given)
            state.failures.update(result.failures)
            alive[list(result.failures)], rows, sums = False, result.states, result.loads
            group.reports.append((result.peaks, result.totals))
        state.loads[...] += force_sensors.loads(sums)
        return replace(state, rows=rows, grips=tuple(grips))

    def _controls(self, group: StepGroup, worlds: Sequence[World]) -> np.ndarray:
        """Returns all worlds' control channels for a group's steps, with the actions put in."""
        extra = self.model.scene.is_implicit
        own = {
            (each, steps): each.controls(slice(steps.start, steps.stop + extra))
            for each, steps in dict.fromkeys(group.signals)
        }
        controls = np.zeros((len(worlds), *own[group.signals[0]].shape))
        for at, key in zip(group.members, group.signals, strict=True):
            controls[at] = own[key]
        for space, members, change in group.steered(worlds):
            steered = controls[members]
            steered[:, :, space.entries] = space.rows(*change)
            controls[members] = steered
        return controls

    def _closings(self, group: StepGroup, state: BatchState) -> dict[int, list[tuple]]:
        """Returns (world, closing pins, numbers) for each closing, by step of the frame."""
        found = defaultdict(list)
        for at, (signals, steps), times in zip(
            group.members.tolist(), group.signals, group.times, strict=True
        ):
            world, closings = state.worlds[at], signals.closings.value
            numbers = world.numbers
            space, pins = world.model.action_space, world.solver.physics.closing_pins
            if group.is_steered and any(
                not pin.permanent and space.steers(pin.key) for pin in pins
            ):
                numbers = space.within_frame(numbers, group.before[at], group.after[at], times)
                closings = self.timeline.closings(world.solver, numbers, state.frames[at], times)
                steps = range(len(steps))
            for step in (step for step in closings if step in steps):
                found[step - steps.start].append((at, closings[step], numbers))
        return found
