"""Stepping a scene frame by frame, in many worlds at once."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from taichi_sim.api.loading import as_scene
from taichi_sim.api.states import State, States, as_numbers, require_fitting
from taichi_sim.backend.buffers import Buffer
from taichi_sim.errors import InputError
from taichi_sim.model.controls import find_controls, keys_of, refuse_overruled
from taichi_sim.model.memory import require_room_for_worlds
from taichi_sim.model.model import Model
from taichi_sim.rollout.driver import Driver
from taichi_sim.rollout.world import World
from taichi_sim.runs.run import require_name
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.loading import Origin
from taichi_sim.scene.scene import Scene
from taichi_sim.solvers.factory import make_solver

ByPath = Mapping[str, Any] | None


class Simulator:
    """Steps `worlds` copies of a scene. `step` sets the signals whose paths are in `controls`.

    A value has one entry per world on its first axis, or lacks that axis and applies to all worlds.
    """

    _stack: Any = staticmethod(np.stack)

    def __init__(
        self, scene: Scene | Origin, worlds: int = 1, controls: Sequence[str] = ()
    ) -> None:
        self.worlds = checked_count("worlds", worlds)
        self.scene, self._controls = find_controls(as_scene(scene), controls)
        self._drivers: dict[frozenset[str], Driver] = {}
        self._plain = self._driver_for(())
        require_room_for_worlds(self._plain.model, self.worlds)

    @property
    def frames(self) -> int:
        """The number of calls to `step` that reach the scene's `duration`. More are allowed."""
        return len(self._plain.model.schedule.frame_times) - 1

    @property
    def control_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each control by its path, including the world axis."""
        return {path: (self.worlds, *each.shape) for path, each in self._controls.items()}

    def reset(self, parameters: ByPath = None) -> State:
        """Returns the state at t = 0. `parameters` replace the scene's numbers at their paths."""
        parameters = _as_mapping("parameters", parameters)
        driver = self._driver_for(list(parameters))
        state = self._start(driver, parameters)
        if self.scene.settle:
            state = self._advance(state, state._batch_state.actions)
        return _reported(state, {})

    def step(self, state: State, controls: ByPath = None) -> State:
        """Returns the state one frame later. A control that is left out keeps its value.

        Over the frame, a pose is ramped to its new value, and any other control is constant.
        """
        if not isinstance(state, State) or state._driver not in self._drivers.values():
            raise InputError("must come from this simulator's `reset` or `step`", key="state")
        actions = state._batch_state.actions + 0
        for path, value in _as_mapping("controls", controls).items():
            require_name("control", path, self._controls)
            keys, shape = self._controls[path].keys, self.control_shapes[path]
            if as_numbers(path, value).shape != (self.worlds, np.prod(shape[1:], dtype=int)):
                require_fitting(path, value, shape)
                value = self._as_action(value) + self._as_action(np.zeros(shape))
            own = state._model.action_space.columns_of(keys)
            actions[:, own] = self._as_action(value).reshape(self.worlds, -1)
        return _reported(self._advance(state, actions), state.failures)

    def rollout(
        self, parameters: ByPath = None, controls: ByPath = None, frames: int | None = None
    ) -> States:
        """Calls `reset`, then `step` for each frame. A control's shape is (worlds, frames, ...)."""
        controls = _as_mapping("controls", controls)
        shapes = {path: as_numbers(path, value).shape for path, value in controls.items()}
        if frames is None:
            frames = next((each[1] for each in shapes.values() if len(each) > 1), self.frames)
        expected = self.worlds, checked_count("frames", frames)
        for path in (path for path, shape in shapes.items() if shape[:2] != expected):
            cause = f"has shape {shapes[path]}, but must start with worlds and frames, {expected}"
            raise InputError(cause, key=path)
        states = [self.reset(parameters)]
        values = {path: self._as_action(value) for path, value in controls.items()}
        for frame in range(frames):
            own = {path: value[:, frame] for path, value in values.items()}
            states.append(self.step(states[-1], own))
            if isinstance(rows := states[-2]._batch_state.rows, Buffer):
                rows.move_to_host()  # All frames are asked for, and may not fit on the device.
        return States(states, self._stack)

    def _driver_for(self, paths: Sequence[str]) -> Driver:
        if (key := frozenset(paths)) not in self._drivers:
            specs = {path: Parameter(path=str(path)) for path in paths}
            model = Model(self.scene, specs, controlled=keys_of(self._controls))
            refuse_overruled(model.parameters.keys, self._controls)
            self._drivers[key] = Driver(make_solver(model, self.worlds))
        return self._drivers[key]

    def _worlds_of(self, driver: Driver, parameters: Mapping[str, Any]) -> list[World]:
        values, initial = {}, driver.model.parameters.initial
        for path, value in parameters.items():
            require_fitting(path, value, shape := (self.worlds, *initial[path].shape))
            values[path] = np.broadcast_to(as_numbers(path, value), shape)
        made: dict[bytes, World] = {}
        worlds = []
        for world in range(self.worlds):
            own = {path: each[world] for path, each in values.items()}
            if (key := b"".join(each.tobytes() for each in own.values())) not in made:
                made[key] = World.refining(driver.solver, own)
            worlds.append(made[key])
        return worlds

    def _as_action(self, value: Any) -> Any:
        return as_numbers("controls", value)

    def _start(self, driver: Driver, parameters: Mapping[str, Any]) -> State:
        return State(driver, driver.start(self._worlds_of(driver, parameters)))

    def _advance(self, state: Any, actions: Any) -> State:
        return State(state._driver, state._driver.step(state._batch_state, actions)[0])


def checked_count(key: str, count: Any) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"must be a whole number of at least 1, but is {count!r}", key=key)
    return int(count)


def _as_mapping(key: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"must map paths to values, but is {given!r}", key=key)
    return given or {}


def _reported(state: State, known: Mapping[int, Any]) -> State:
    """Warns of each newly diverged world, or raises if all have diverged. Returns `state`."""
    news = {world: error for world, error in state.failures.items() if world not in known}
    if state.diverged.all():
        raise next(iter((news or known).values()))
    for world, error in news.items():
        warnings.warn(f"world {world} stops: {error}", RuntimeWarning, stacklevel=3)
    return state
