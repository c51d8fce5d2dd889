"""A job as episodes for reinforcement learning, in many worlds at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from taichi_sim.api.states import as_numbers
from taichi_sim.errors import InputError
from taichi_sim.model.controls import Control, find_controls, is_controlled, keys_of, signals_of
from taichi_sim.model.jobs import BASE, CaseModel
from taichi_sim.model.memory import require_room_for_worlds
from taichi_sim.model.signals import POSES, SWING_FRAMES
from taichi_sim.rollout.driver import Driver
from taichi_sim.rollout.frames import Frame
from taichi_sim.rollout.recording import Recording
from taichi_sim.rollout.world import BatchState, World
from taichi_sim.runs.run import require_name
from taichi_sim.scene.job import Job
from taichi_sim.scene.keys import Key, format_key, matches, parse_pattern
from taichi_sim.scene.loading import read_case
from taichi_sim.scene.numbers import width_of
from taichi_sim.scene.policies import GOAL
from taichi_sim.solvers.factory import make_solver

Controls = Sequence[str] | Mapping[str, Any] | None
"""The signals' paths, or a mapping from each path to its lowest and highest value."""
HALF_TURN = 180.0


class Episodes:
    """A batch of episodes. The reward is the drop in loss, if the state then froze until the end.

    So an episode's rewards add up to the loss of standing still minus the job's own loss.
    """

    def __init__(self, job: Job, controls: Controls, worlds: int, case: str | None) -> None:
        if case is not None:
            require_name("case", case, [BASE, *job.cases])
            job = read_case(job, case) if case in job.cases else job
        if not job.objective:
            raise job.source.error(("objective",), "needs at least one term")
        paths = _varied_signals(job) if controls is None else controls
        scene, found = find_controls(job.scene, [*paths] if isinstance(paths, Mapping) else paths)
        if not found:
            raise InputError("must name the signals that an action sets", key="controls")
        self.case = CaseModel(job.model_copy(update={"scene": scene}), controlled=keys_of(found))
        if self.case.windows:
            raise job.source.error(("objective",), "a `window` cannot reset an environment")
        for name, binding in self.case.model.parameters.uncertain.items():
            if any(is_controlled(target.key, found) for target in binding.targets):
                cause = "belongs to a control, which the actions set"
                raise job.source.error(("randomize", name, "path"), cause)
        self.model, self.worlds = self.case.model, worlds
        require_room_for_worlds(self.model, worlds)
        self.driver = Driver(make_solver(self.model, worlds), is_endless=False)
        self.low, self.high = self._ranges(found, paths if isinstance(paths, Mapping) else {})
        keys = keys_of(found)
        self._is_pose = np.repeat(
            [key[-1] in POSES for key in keys], [width_of(scene, key) for key in keys]
        )
        names = {name for each in self.case.terms.values() for name in each.names}
        blank = Recording(self.driver.solver, names).blank
        self._series = [blank() for _ in range(worlds)]
        self.losses = np.zeros(worlds)
        self._seeds = np.zeros(worlds, int)
        """What makes the sensors' noise differ between episodes."""
        self._nominal = World.refining(self.driver.solver, {})
        self.batch_state: BatchState = self.driver.start([self._nominal] * worlds)

    @property
    def ended(self) -> np.ndarray:
        return self.batch_state.frames >= len(self.model.schedule.frame_times) - 1

    @property
    def diverged(self) -> np.ndarray:
        return self.batch_state.diverged

    def reset(self, random: np.random.Generator, chosen: np.ndarray) -> None:
        draws = self.case.draw(random, self.worlds)
        if self.model.sensors.gauges:
            self._seeds[chosen] = random.integers(2**31, size=self.worlds)[chosen]
        fresh = self.driver.start(
            [
                World.refining(self.driver.solver, draw) if draw and is_chosen else self._nominal
                for draw, is_chosen in zip(draws, chosen, strict=True)
            ]
        )
        if self.model.scene.settle:
            fresh = self.driver.step(fresh, fresh.actions)[0]
        self.batch_state = self.batch_state.taking(fresh, chosen)
        self._judge(chosen)

    def step(self, actions: Any) -> np.ndarray:
        """Steps one frame and returns the rewards. Actions are in [-1, 1]; a pose's is a speed."""
        actions = as_numbers("action", actions)
        count = len(self.low)
        if actions.size != self.worlds * count:
            cause = f"has shape {actions.shape}, but each world takes {count} numbers"
            raise InputError(cause, key="action")
        parts = np.clip(actions.reshape(-1, count), -1, 1)
        span = self.high - self.low
        given = self.batch_state.actions.copy()
        active = ~(self.ended | self.diverged)
        moved = np.clip(given[:, :count] + parts * span / (2 * SWING_FRAMES), self.low, self.high)
        given[:, :count] = np.where(self._is_pose, moved, self.low + span * (1 + parts) / 2)
        before = self.losses.copy()
        self.batch_state = self.driver.step(self.batch_state, given)[0]
        self._judge(active & ~self.diverged)
        return before - self.losses

    def observe(self) -> np.ndarray:
        """Returns the observations, (worlds, observation size)."""
        rows = []
        for at, world in enumerate(self.batch_state.worlds):
            seen = Frame(self.batch_state, at)
            time = (
                self.driver.timeline.time_at(self.batch_state.frames[at])
                / self.model.scene.duration
            )
            goal = world.numbers.get((GOAL,), ())
            action = self.batch_state.actions[at, : len(self.low)]
            sensed = seen.probes.ravel(), seen.probe_velocities.ravel(), seen.joints.ravel()
            own = self._gauges(at)
            rows.append(np.r_[(*sensed, *own, action, goal, time)])
        return np.array(rows, dtype=np.float32)

    def _gauges(self, at: int) -> list[np.ndarray]:
        suite, state = self.model.sensors, self.batch_state
        noisy = state.readings[at] + suite.noise(int(state.frames[at]), int(self._seeds[at]))
        return [noisy[suite.columns[name]] for name in suite.gauges]

    def _judge(self, chosen: np.ndarray) -> None:
        """Updates the chosen worlds' losses, with the current frame repeated until the end."""
        batch_state, case = self.batch_state, self.case
        for at in np.flatnonzero(chosen).tolist():
            frame, series = Frame(batch_state, at), self._series[at]
            for name, each in series.items():
                each[frame.index :] = frame.series(name)
            self.losses[at] = sum(
                case.weights[name] * term.value(term.given(series), batch_state.worlds[at].numbers)
                for name, term in case.terms.items()
            )

    def _ranges(self, controls: dict[str, Control], given: Mapping[str, Any]) -> np.ndarray:
        """Returns the lowest and the highest value of each action component, (2, components)."""
        ranges = []
        for path, control in controls.items():
            for key in control.keys:
                ends = self._usual_range(key) if given.get(path) is None else given[path]
                width = width_of(self.model.scene, key)
                try:
                    low, high = (np.broadcast_to(as_numbers(path, end), width) for end in ends)
                except (TypeError, ValueError):
                    low, high = np.ones(1), np.zeros(1)
                if np.any(low > high):
                    raise InputError(f"must be (lowest, highest), but is {ends!r}", key=path)
                ranges.append([low, high])
        return np.hstack(ranges)

    def _usual_range(self, key: Key) -> Any:
        model, signals = self.model, self.model.system.signals
        if key in signals.policies:
            return signals.range_of(key)
        for binding in model.parameters.bindings.values():
            for target in binding.targets if binding.spec.bounds else ():
                if target.key in (key, (*key, "values")):
                    width = width_of(model.scene, key)
                    if target.indices.shape[-1:] == (width,) or width == 1:
                        low, high = (end.reshape(-1, width) for end in (binding.low, binding.high))
                        return low.min(axis=0), high.max(axis=0)
        if np.isfinite(limits := signals.joint_range(key)).all():
            return limits
        size = np.ptp(np.vstack([body.rest.bounds for body in model.bodies]), axis=0).max()
        usual = {"signal": 1.0, "grip": 1.0, "motion": size, "rotation": HALF_TURN}
        largest = usual.get(str(key[-1])) or 2 * signals.largest(key, model.parameters.numbers)
        if not largest:
            fix = f"Give `controls` as {{'{format_key(key)}': (lowest, highest)}}."
            raise InputError("the job gives it no range", key=format_key(key), fix=fix)
        return -largest * (key[-1] not in ("grip", "tension")), largest


def _varied_signals(job: Job) -> list[str]:
    patterns = [parse_pattern(each.path) for each in job.parameters.values()]
    keys = signals_of(job.scene)
    return [format_key(key) for key in keys if any(matches(p[: len(key)], key) for p in patterns)]
