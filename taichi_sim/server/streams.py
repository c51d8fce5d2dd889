"""The frames that a server gives: those of a scene as it is simulated, or of a stored run."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.controls import Control, find_controls, keys_of, refuse_overruled
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import shapes_something
from taichi_sim.rollout.live import LiveRun
from taichi_sim.runs.events import ContactEvent, ContactTracker
from taichi_sim.runs.playback import Frame, Playback, RunPlayback, runs_in
from taichi_sim.runs.run import require_name
from taichi_sim.scene.document import Source
from taichi_sim.scene.frames import as_record
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.scene import Scene


class Stream(Playback):
    """A playback whose one frame is the present. What a kind of stream cannot do is refused."""

    duration: float | None = None
    """The time of the last frame [s], if there is one."""
    controls: Mapping[str, Control] = {}

    def __init__(self, model: Model) -> None:
        self.model, self.numbers = model, model.parameters.numbers

    def frame(self, index: int = 0) -> Frame:
        return self._frame

    def markers(self, frames: slice) -> np.ndarray:
        return self._frame["markers"][None]

    @property
    def control_values(self) -> dict[str, np.ndarray]:
        return {}

    @property
    def parameter_values(self) -> dict[str, np.ndarray]:
        return {}

    @abstractmethod
    def advance(self, controls: Mapping[str, Any]) -> list[ContactEvent]: ...

    @abstractmethod
    def reset(self, parameters: Mapping[str, Any]) -> list[ContactEvent]: ...

    @abstractmethod
    def set(self, controls: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        """Changes all of them, or none if one is refused."""

    def seek(self, time: float) -> None:
        raise InputError("only a stored run can `seek`", fix="Send `reset` to start again.")

    def drag(self, body: str, point: int, goal: Sequence[float]) -> None:
        raise InputError("a stored run cannot be dragged")

    def release(self) -> None:
        """Ends any drag."""

    def _show(self, frame: Frame, is_first: bool = False) -> list[ContactEvent]:
        self._frame, self.times = frame, frame["time"][None]
        if is_first:
            self._tracker = ContactTracker(self.model.system)
        return self._tracker.see(frame, self.numbers) if "contacts" in frame else []


class LiveStream(Stream):
    def __init__(self, scene: Scene, controls: Sequence[str], parameters: Sequence[str]) -> None:
        scene, self.controls = find_controls(scene, controls)
        specs = {path: Parameter(path=path) for path in parameters}
        super().__init__(Model(scene, specs, Source(), controlled=keys_of(dict(self.controls))))
        refuse_overruled(self.model.parameters.keys, dict(self.controls))
        for key in filter(shapes_something, self.model.parameters.keys):
            raise InputError("is a shape, which cannot change in a live run", key=format_key(key))
        self._failure: DivergenceError | None
        self._action: np.ndarray
        self._run = LiveRun(self.model, {}, 1 / scene.fps, scene.fps)
        self._restarted()

    @property
    def control_values(self) -> dict[str, np.ndarray]:
        return {
            path: self._action[self._columns(path)].reshape(each.shape)
            for path, each in self.controls.items()
        }

    @property
    def parameter_values(self) -> dict[str, np.ndarray]:
        return self._run.values

    def advance(self, controls: Mapping[str, Any]) -> list[ContactEvent]:
        if self._failure:
            raise self._failure.with_traceback(None)
        self.set(controls, {})
        with self._noting_divergence():
            self._run.advance(self._action)
        return self._note()

    def reset(self, parameters: Mapping[str, Any]) -> list[ContactEvent]:
        self.set({}, parameters)
        with self._noting_divergence():
            self._run.restart()
        return self._restarted()

    def set(self, controls: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        action = self._action.copy()
        for path, value in controls.items():
            require_name("control", path, self.controls)
            action[self._columns(path)] = _shaped(path, value, self.controls[path].shape).ravel()
        for path in parameters:
            require_name("parameter", path, self._run.values)
        if parameters:
            own = {
                path: _shaped(path, each, self._run.values[path].shape)
                for path, each in parameters.items()
            }
            try:
                self._run.take(self._run.values | own)
            except DivergenceError as error:
                raise InputError(error.cause, key="parameters") from None
        self._action = action

    def drag(self, body: str, point: int, goal: Sequence[float]) -> None:
        require_name("body", body, bodies := self.model.probes.bodies)
        own = bodies[body]
        if self.model.scene.integrator == "static" or own.rest.spec.is_articulated:
            raise InputError("a drag sets velocities, and so cannot move a robot or a static scene")
        if point >= len(own.sizes):
            raise InputError(f"'{body}' has only {len(own.sizes)} points", key="point")
        to = _shaped("to", goal, (self.model.dimensions,))
        if not self._run.hand or self._run.hand.point != own.points.start + point:
            self._run.take_hold(own.points.start + point)
        assert self._run.hand
        self._run.hand.goal = to

    def release(self) -> None:
        self._run.hand = None

    @contextmanager
    def _noting_divergence(self) -> Iterator[None]:
        try:
            yield
        except DivergenceError as error:
            self._failure = error
            raise

    def _restarted(self) -> list[ContactEvent]:
        self._action, self._failure = self._run.action.copy(), None
        return self._note(is_first=True)

    def _note(self, is_first: bool = False) -> list[ContactEvent]:
        """Rounds the frame as a run folder does, so that both have the same bits and events."""
        record = as_record(self._run.stored(), self._run.dtype)
        frame = {name: record[name] for name in record.dtype.names or ()}
        self.numbers = self.model.action_space.acting(self._run.numbers, frame)
        return self._show(frame, is_first)

    def _columns(self, path: str) -> slice:
        return self.model.action_space.columns_of(self.controls[path].keys)


class ReplayStream(Stream):
    """A run folder, or a job's best run, in a loop."""

    def __init__(self, folder: Path, style: str | None, overrides: Mapping[str, Any]) -> None:
        self._playback = RunPlayback([*runs_in(folder).values()][-1], style, overrides)
        super().__init__(self._playback.model)
        self.numbers, self.duration = self._playback.numbers, float(self._playback.times[-1])
        self._go_to(0, is_first=True)

    def advance(self, controls: Mapping[str, Any]) -> list[ContactEvent]:
        self.set(controls, {})
        index = (self._index + 1) % (count := len(self._playback.times))
        events = self._go_to(index, is_first=index == 0)
        return events + (self._tracker.finish() if index == count - 1 else [])

    def reset(self, parameters: Mapping[str, Any]) -> list[ContactEvent]:
        self.set({}, parameters)
        return self._go_to(0, is_first=True)

    def set(self, controls: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        if controls or parameters:
            raise InputError("a stored run has no controls or parameters")

    def seek(self, time: float) -> None:
        self._go_to(int(np.abs(self._playback.times - time).argmin()), is_first=True)

    def _go_to(self, index: int, is_first: bool) -> list[ContactEvent]:
        self._index, time = index, np.array(self._playback.times[index])
        return self._show(self._playback.frame(index) | {"time": time}, is_first)


def _shaped(key: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value, object)
    if array.shape != shape or any(isinstance(each, list) for each in array.flat):
        wanted = f"a list of shape {shape}" if shape else "one number"
        raise InputError(f"must be {wanted}", key=key)
    return array.astype(float)
