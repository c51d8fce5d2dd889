"""Frames to render or export, together with their model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.bodies.rest import using_meshes
from taichi_sim.bodies.view import BodyView, view_of
from taichi_sim.errors import InputError
from taichi_sim.model.model import Model
from taichi_sim.runs import folders
from taichi_sim.runs.elements import read_elements
from taichi_sim.runs.run import load_run
from taichi_sim.runs.summary import read_summary
from taichi_sim.scene.frames import TRAJECTORY, UNREADABLE, empty_quantities, read_trajectory
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.styles import styled

Frame = dict[str, np.ndarray]
"""The fields of a trajectory's frame. A job's runs also have `sensitivities`."""


class Playback(ABC):
    """A model and its frames, either recorded or still being simulated."""

    model: Model
    numbers: Numbers
    times: np.ndarray
    """The time of each frame [s], in increasing order."""

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    @abstractmethod
    def markers(self, frames: slice) -> np.ndarray:
        """Returns the markers' positions [m], (frames, markers, dimensions)."""

    @property
    def contacts(self) -> list[list[str]]:
        """The pair of names for each row of a frame's `contacts`."""
        return self.model.system.force_sensors.contacts

    def views(self) -> list[BodyView]:
        """Returns a view of each body for the current `numbers`."""
        return [view_of(body, self.model.system, self.numbers) for body in self.model.bodies]

    def at(self, time: float) -> Frame:
        """Returns the frame at `time` [s], by linear interpolation."""
        place = float(np.interp(time, self.times, np.arange(len(self.times))))
        if abs(place - round(place)) < 1e-3:
            return self.frame(round(place))
        before = self.frame(int(place))
        after = self.frame(int(place) + 1)
        return {name: each + (place % 1) * (after[name] - each) for name, each in before.items()}

    def some_frames(self, most: int) -> list[int]:
        """Returns up to `most` evenly spaced frame indices, including the first and the last."""
        return np.unique(np.linspace(0, len(self.times) - 1, most).round().astype(int)).tolist()


class GrowingPlayback(Playback):
    """Frames in memory, to which a simulation adds as it goes."""

    _frames: list[Frame]

    def frame(self, index: int) -> Frame:
        return self._frames[index]

    def markers(self, frames: slice) -> np.ndarray:
        chosen = [each["markers"] for each in self._frames[frames]]
        return np.reshape(chosen, (len(chosen), *self._frames[0]["markers"].shape))


class RunPlayback(Playback):
    """The frames of a run folder, up to the last complete one. They stay on disk."""

    def __init__(
        self, folder: Path, style: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> None:
        run = load_run(folder)
        meshes = read_elements(folders.current(folder, folders.ELEMENTS), run.summary["bodies"])
        with using_meshes(meshes):
            self.model = Model(styled(run.scene, style, overrides or {}))
        self.numbers, self._folder = self.model.parameters.numbers, folder
        self._contacts = run.summary.get("contacts")
        self._frames = read_trajectory(folder / TRAJECTORY)
        self.times = np.array(self._frames["time"])
        self._sensitivities = None
        if not len(self.times):
            raise InputError("has no frames: its run was stopped before the first", file=folder)
        if self._frames["positions"].shape[1] != self.model.points:
            raise InputError(
                f"does not have the points of its {folders.SCENE}", file=folder / TRAJECTORY
            )
        if self.model.action_space.size:
            if "actions" not in (self._frames.dtype.names or ()):
                raise InputError("does not have what its policies did", file=folder / TRAJECTORY)
            actions = np.array(self._frames["actions"])
            self.numbers = self.model.action_space.replaying(self.numbers, self.times, actions)
        if (file := folder / folders.SENSITIVITIES).is_file():
            try:
                self._sensitivities = np.load(file, mmap_mode="r").reshape(
                    len(self.times), self.model.points
                )
            except UNREADABLE as error:
                raise InputError(f"is not readable: {error}", file=file) from error

    @property
    def contacts(self) -> list[list[str]]:
        if self._contacts is None:
            cause = "is from a release that did not record contact forces"
            raise InputError(cause, file=self._folder, fix=f"Run its {folders.SCENE} again.")
        return self._contacts

    def frame(self, index: int) -> Frame:
        stored = self._frames.dtype.names or ()
        frame = empty_quantities(self.model.dimensions) | {
            name: np.array(self._frames[name][index]) for name in stored[1:]
        }
        if self._sensitivities is None:
            return frame
        return frame | {"sensitivities": np.array(self._sensitivities[index])}

    def markers(self, frames: slice) -> np.ndarray:
        return np.array(self._frames["markers"][frames])


def runs_in(folder: Path) -> dict[str, Path]:
    """Returns run folders by title: the folder itself, or a job's runs before and after."""
    if "iterations" not in read_summary(folder):
        return {"": folder}
    runs = {"before": folder / folders.INITIAL_RUN, "after": folder / folders.BEST_RUN}
    if not all((run / TRAJECTORY).is_file() for run in runs.values()):
        fix = f"Finish it with `optimize --resume`, or `run` its {folders.BEST_SCENE}."
        raise InputError(
            "is a job that has not ended, and so has no runs yet", file=folder, fix=fix
        )
    return runs
