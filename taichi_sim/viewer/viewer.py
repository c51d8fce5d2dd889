"""The viewer's main loop: it handles the keys and the mouse, advances time, and draws."""

import time as clock
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from PIL import Image

from taichi_sim.errors import DivergenceError, Error, InputError
from taichi_sim.scene.view import ColorMode
from taichi_sim.viewer import widgets
from taichi_sim.viewer.captures import Captures
from taichi_sim.viewer.drags import BodyDrag, CameraDrag, Drag, Playhead, grab
from taichi_sim.viewer.sources import FrameSource
from taichi_sim.viewer.windows import WHEEL_DOWN, WHEEL_UP, Window
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.labels import Pen
from taichi_sim.viz.stage import Stage

RESTING_PASSES = 32
"""A still picture is refined until it has this many passes."""
SHOWN_FROM = 4
"""With fewer passes than this, a picture is blotchier than its sketch."""
ZOOM_STEP = 1.2
MESSAGE_SECONDS = 6
KEPT_WITHIN = 0.3
"""The camera follows a live body that is further than this fraction of the picture off centre."""


class Viewer:
    def __init__(self, source: FrameSource, window: Window, folder: Path) -> None:
        """Screenshots and recordings go into `folder`."""
        self.source, self._window = source, window
        self.playhead = Playhead()
        self.captures = Captures(folder, self._say)
        self.is_open, self.frames = True, 0
        self._drag: Drag | None = None
        self._with_keys, self._is_stale = True, True
        self._picture = Image.new("RGB", source.stage.size)
        self._ticked, self._said = clock.perf_counter(), ("", 0.0)

    @property
    def stage(self) -> Stage:
        return self.source.stage

    def run(self) -> None:
        try:
            while self.is_open and self._window.is_open:
                self.tick()
        finally:
            self.source.close()
            self.captures.stop_recording()
            self._window.close()

    def tick(self) -> None:
        now, before = clock.perf_counter(), self.stage
        seconds, self._ticked = min(now - self._ticked, 0.25), now
        if self.source.poll():
            self._take_over(before)
        playhead = self.playhead
        shown = playhead.time
        try:
            for key, at in self._window.presses():
                self._press(key, at)
            self._follow_drag()
            if playhead.is_playing:
                playhead.time = self.source.play(playhead.time, seconds)
        except DivergenceError as error:
            playhead.is_playing = False
            self._say(f"{error} Press r to reset.")
        self._draw(self._is_stale or playhead.time != shown)

    def state(self) -> dict[str, Any]:
        camera = self.stage.camera
        return {
            "status": "done",
            "window": self._window.name,
            "time": self.playhead.time,
            "playing": self.playhead.is_playing,
            "frames": self.frames,
            "color": self.stage.color,
            "forces": self.stage.has_forces,
            "camera": {
                "azimuth": camera.azimuth,
                "elevation": camera.elevation,
                "zoom": self.stage.home.pixel / camera.pixel,
            },
            "factors": self.source.factors,
            "files": list(map(str, self.captures.files)),
        }

    def _draw(self, anew: bool) -> None:
        stage = self.stage
        is_refining = stage.passes < RESTING_PASSES
        if anew:
            self._keep_in_view()
            stage.start(self.playhead.time)
            stage.sketch()
        elif is_refining:
            stage.refine()
        if anew or (is_refining and stage.passes >= SHOWN_FROM):
            self._picture = stage.image(widgets.TIMELINE_ROOM)
        self.captures.record(self._picture)
        if self.source.message != self._said[0]:
            self._said = self.source.message, self._ticked
        recent = (
            self.source.is_lasting
            or not self.playhead.is_playing
            or self._ticked < self._said[1] + MESSAGE_SECONDS
        )
        notes = [
            self.source.message * recent,
            "paused" * (not self.playhead.is_playing),
            "● recording" * self.captures.is_recording,
        ]
        pen = Pen(self._picture.copy(), rgb(stage.view.background))
        widgets.draw_widgets(
            pen, self.source, self.playhead.time, "\n".join(notes), self._with_keys
        )
        self._window.show(pen.image)
        self._is_stale, self.frames = False, self.frames + 1

    def _take_over(self, before: Stage) -> None:
        """Switches to a new stage, and keeps the user's camera and colours if they still apply."""
        stage, self.playhead = self.stage, Playhead()
        self._drag, self._is_stale = None, True
        if (
            stage.view == before.view
            and stage.camera.size == before.camera.size
            and stage.is_flat == before.is_flat
        ):
            stage.camera, stage.mpm = before.camera, before.mpm
            stage.set_color(before.color)
            stage.show_forces(before.has_forces)

    def _press(self, key: str, at: np.ndarray) -> None:
        stage, self._is_stale = self.stage, True
        match key:
            case "LMB":
                unit = Pen(self._picture, np.zeros(3)).unit
                self._drag = grab(self.source, self.playhead, at, unit)
            case "RMB" | "MMB":
                self._drag = CameraDrag(stage, key, at)
            case " ":
                self.playhead.is_playing = not self.playhead.is_playing
            case "Left" | "Right":
                self.playhead.is_playing = False
                self.playhead.time = self.source.step(self.playhead.time, forwards=key == "Right")
            case "r":
                self.source.reset()
                self.playhead.time, self._drag = 0.0, None
                self._say("")
                if self.source.live:
                    stage.camera = replace(stage.camera, target=stage.home.target)
            case _ if key in ("z", WHEEL_UP):
                stage.camera = stage.camera.zoomed(ZOOM_STEP)
            case _ if key in ("x", WHEEL_DOWN):
                stage.camera = stage.camera.zoomed(1 / ZOOM_STEP)
            case "f":
                stage.camera = stage.home
            case "c":
                self._next_color()
            case "m":
                stage.mpm = "surface" if stage.mpm == "particles" else "particles"
            case "a":
                try:
                    stage.show_forces(not stage.has_forces)
                except InputError as error:
                    self._say(str(error))
            case "h":
                self._with_keys = not self._with_keys
            case "s" | "v":
                try:
                    self._capture(key)
                except (Error, OSError) as error:
                    self._say(str(error))
            case "q" | "Escape":
                self.is_open = False

    def _capture(self, key: str) -> None:
        if key == "s":
            self.captures.save(self.stage.draw(self.playhead.time, RESTING_PASSES))
        elif self.captures.is_recording:
            self.captures.stop_recording()
        else:
            self.captures.start_recording(self.stage.size)

    def _say(self, message: str) -> None:
        self.source.message = message

    def _follow_drag(self) -> None:
        if self._drag:
            camera = self.stage.camera
            self._drag.move(self._window.cursor)
            self._is_stale |= self.stage.camera is not camera
            if not self._window.is_held(self._drag.button):
                self._drag = None
        if self.source.live and not isinstance(self._drag, BodyDrag):
            self.source.live.run.hand = None

    def _keep_in_view(self) -> None:
        if self.source.live and self.playhead.is_playing and not self._drag:
            camera = self.stage.camera
            middle = self.source.live.at(self.playhead.time)["positions"].mean(axis=0)
            offset = camera.project(middle[None])[0, :2] - np.divide(camera.size, 2)
            beyond = offset - np.clip(offset, *np.outer([-KEPT_WITHIN, KEPT_WITHIN], camera.size))
            if camera.pixel > self.stage.home.pixel / 2:  # Closer in, the user is viewing a detail.
                self.stage.camera = camera.panned(-0.3 * beyond)

    def _next_color(self) -> None:
        modes = get_args(ColorMode)
        for mode in (2 * modes)[modes.index(self.stage.color) + 1 :]:
            with suppress(InputError):  # Not every run has a gradient.
                self.stage.set_color(mode)
                break
