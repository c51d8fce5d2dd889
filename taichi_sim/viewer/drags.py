"""Mouse drags of the camera, a slider or a body. Positions are in pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from taichi_sim.viewer import widgets
from taichi_sim.viewer.sources import FrameSource, LivePlayback, LiveScene
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.stage import Stage

DEGREES_PER_PIXEL = 0.35
PICKING_PIXELS = 14


@dataclass
class Playhead:
    time: float = 0.0
    """The time that is shown [s]."""
    is_playing: bool = True


class Drag(ABC):
    button = "LMB"

    @abstractmethod
    def move(self, to: np.ndarray) -> None: ...


class CameraDrag(Drag):
    """Moves the camera. The left button orbits in 3D, and every other drag pans."""

    def __init__(self, stage: Stage, button: str, at: np.ndarray) -> None:
        self._stage, self.button, self._at = stage, button, at

    def move(self, to: np.ndarray) -> None:
        pixels, camera = to - self._at, self._stage.camera
        if not pixels.any():
            return
        self._at = to
        if self.button != "LMB" or self._stage.is_flat:
            self._stage.camera = camera.panned(pixels)
        else:
            across, down = DEGREES_PER_PIXEL * pixels
            azimuth = float(camera.azimuth - across)
            elevation = float(np.clip(camera.elevation + down, -89, 89))
            self._stage.camera = replace(camera, azimuth=azimuth, elevation=elevation)


@dataclass
class SliderDrag(Drag):
    source: FrameSource
    playhead: Playhead
    name: str
    track: widgets.SliderTrack
    unit: float
    """The number of pixels in one `Pen` unit."""

    def move(self, to: np.ndarray) -> None:
        times = self.source.stage.times
        part = self.track.part(to[0] / self.unit)
        if self.name == widgets.TIMELINE:
            self.playhead.time = float(times[round(part * (len(times) - 1))])
            self.playhead.is_playing = False
        elif isinstance(self.source, LiveScene):
            factor = widgets.factor_at(self.name, part)
            if factor != self.source.factors[self.name]:
                self.source.slide(self.name, factor)
                self.playhead.time = float(times[-1])


class BodyDrag(Drag):
    def __init__(self, live: LivePlayback, point: int, camera: Camera, at: np.ndarray) -> None:
        live.run.take_hold(point)
        self._hand, self._camera = live.run.hand, camera
        seen = camera.project(live.frame(-1)["positions"][[point]])[0]
        self._offset = seen - np.append(at, 0)

    def move(self, to: np.ndarray) -> None:
        assert self._hand is not None
        goal = self._camera.unproject(*(np.append(to, 0) + self._offset))
        self._hand.goal = goal[: len(self._hand.goal)]


def grab(source: FrameSource, playhead: Playhead, at: np.ndarray, unit: float) -> Drag:
    """Starts a left-button drag of a slider, else of a live body's point, else of the camera."""
    stage, live = source.stage, source.live
    for name, track in widgets.tracks_of(source, np.divide(stage.size, unit)).items():
        if track.is_at(*at / unit):
            return SliderDrag(source, playhead, name, track, unit)
    camera = stage.camera_at(playhead.time)
    # A drag sets velocities, which an equilibrium has none of.
    is_live = source.factors and live and live.model.scene.integrator != "static"
    if live and is_live and (point := _point_at(live, camera, at)) is not None:
        playhead.time = float(live.times[-1])
        playhead.is_playing = True
        return BodyDrag(live, point, camera, at)
    return CameraDrag(stage, "LMB", at)


def _point_at(live: LivePlayback, camera: Camera, at: np.ndarray) -> int | None:
    seen = camera.project(live.frame(-1)["positions"])
    spacing = max(body.spacing for body in live.model.bodies)
    gaps = np.linalg.norm(seen[:, :2] - at, axis=1)
    near = np.flatnonzero(gaps < max(PICKING_PIXELS, 0.75 * spacing / camera.pixel))
    return int(near[np.argmax(seen[near, 2] / camera.pixel - gaps[near])]) if near.size else None
