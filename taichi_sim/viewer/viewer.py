"""The window's loop: it takes the keys and the mouse, moves time on, and draws."""

import time as clock
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

import numpy as np
from PIL import Image

from taichi_sim.errors import DivergenceError, Error, InputError
from taichi_sim.scene.view import ColorMode
from taichi_sim.viewer import widgets
from taichi_sim.viewer.sources import LiveScene, Source
from taichi_sim.viewer.windows import WHEEL_DOWN, WHEEL_UP, Window
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.encoding import encoder
from taichi_sim.viz.labels import Pen
from taichi_sim.viz.stage import Stage

RESTING_PASSES = 32
"""A picture that stands still is refined until it has so many."""
SHOWN_FROM = 4
"""With fewer passes than this, a picture is blotchier than its sketch."""
DEGREES_PER_PIXEL, ZOOM_STEP, PICKING_PIXELS = 0.35, 1.2, 14
RECORDED_FPS, MESSAGE_SECONDS = 30, 6
KEPT_WITHIN = 0.3
"""Of the picture, from its middle: a live body beyond this draws the camera after it."""


class Viewer:
    def __init__(self, source: Source, window: Window, folder: Path) -> None:
        """Screenshots and recordings go into `folder`."""
        self.source, self._window, self._folder = source, window, folder
        self.time, self.is_playing, self.is_open, self.frames = 0.0, True, True, 0
        self.files: list[Path] = []
        self._drag: tuple[str, Callable[[np.ndarray], None]] | None = None
        self._recorder: Callable[[Image.Image], None] | None = None
        self._recording, self._with_keys, self._is_stale = ExitStack(), True, True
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
            self._recording.close()
            self._window.close()

    def tick(self) -> None:
        now, before = clock.perf_counter(), self.stage
        seconds, self._ticked = min(now - self._ticked, 0.25), now
        if self.source.poll():
            self._take_over(before)
        shown = self.time
        try:
            for key, at in self._window.presses():
                self._press(key, at)
            self._follow_drag()
            if self.is_playing and not (self._drag and self._drag[0] == widgets.TIMELINE):
                self.time = self.source.play(self.time, seconds)
        except DivergenceError as error:
            self.is_playing, self.source.message = False, f"{error} Press r to reset."
        self._draw(self._is_stale or self.time != shown)

    def state(self) -> dict[str, Any]:
        camera = self.stage.camera
        return {
            "status": "done",
            "window": self._window.name,
            "time": self.time,
            "playing": self.is_playing,
            "frames": self.frames,
            "color": self.stage.color,
            "camera": {
                "azimuth": camera.azimuth,
                "elevation": camera.elevation,
                "zoom": self.stage.home.pixel / camera.pixel,
            },
            "factors": self.source.factors,
            "files": list(map(str, self.files)),
        }

    def _draw(self, anew: bool) -> None:
        stage = self.stage
        is_refining = stage.passes < RESTING_PASSES
        if anew:
            self._keep_in_view()
            stage.start(self.time)
            stage.sketch()
        elif is_refining:
            stage.refine()
        if anew or (is_refining and stage.passes >= SHOWN_FROM):
            self._picture = stage.image(widgets.TIMELINE_ROOM)
        if self._recorder:
            self._recorder(self._picture)
        if self.source.message != self._said[0]:
            self._said = self.source.message, self._ticked
        recent = (
            self.source.is_lasting
            or not self.is_playing
            or self._ticked < self._said[1] + MESSAGE_SECONDS
        )
        notes = [
            self.source.message * recent,
            "paused" * (not self.is_playing),
            "● recording" * bool(self._recorder),
        ]
        pen = Pen(self._picture.copy(), rgb(stage.view.background))
        widgets.draw_widgets(pen, self.source, self.time, "\n".join(notes), self._with_keys)
        self._window.show(pen.image)
        self._is_stale, self.frames = False, self.frames + 1

    def _take_over(self, before: Stage) -> None:
        """A new stage keeps the user's view of the old one."""
        stage, self.time, self._drag, self._is_stale = self.stage, 0.0, None, True
        self.is_playing = True
        if (
            stage.view == before.view
            and stage.camera.size == before.camera.size
            and stage.is_flat == before.is_flat
        ):
            stage.camera, stage.mpm = before.camera, before.mpm
            stage.set_color(before.color)

    def _press(self, key: str, at: np.ndarray) -> None:
        stage, self._is_stale = self.stage, True
        match key:
            case "LMB":
                self._drag = self._grab(at)
            case "RMB" | "MMB":
                self._drag = key, self._moving(at, self._pan)
            case " ":
                self.is_playing = not self.is_playing
            case "Left" | "Right":
                self.is_playing = False
                self.time = self.source.step(self.time, 1 if key == "Right" else -1)
            case "r":
                self.source.reset()
                self.time, self._drag, self.source.message = 0.0, None, ""
                stage.camera = (
                    replace(stage.camera, target=stage.home.target)
                    if self.source.live
                    else stage.camera
                )
            case _ if key in ("z", "x", WHEEL_UP, WHEEL_DOWN):
                stage.camera = stage.camera.zoomed(
                    ZOOM_STEP if key in ("z", WHEEL_UP) else 1 / ZOOM_STEP
                )
            case "f":
                stage.camera = stage.home
            case "c":
                self._next_color()
            case "m":
                stage.mpm = "surface" if stage.mpm == "particles" else "particles"
            case "h":
                self._with_keys = not self._with_keys
            case "s" | "v":
                try:
                    self._screenshot() if key == "s" else self._record()
                except (Error, OSError) as error:
                    self.source.message = str(error)
            case "q" | "Escape":
                self.is_open = False

    def _grab(self, at: np.ndarray) -> tuple[str, Callable[[np.ndarray], None]]:
        """What the left button takes hold of, and what moving it then does."""
        source, unit = self.source, Pen(self._picture, np.zeros(3)).unit
        for name, track in widgets.tracks_of(source, np.divide(self.stage.size, unit)).items():
            if track.is_at(*at / unit):
                return name, partial(self._slide, name, track, unit)
        camera, live = self.stage.camera_at(self.time), source.live
        if live and source.factors:
            seen, spacing = (
                camera.project(live.frame(-1)["positions"]),
                max(body.spacing for body in live.model.bodies),
            )
            gaps = np.linalg.norm(seen[:, :2] - at, axis=1)
            if (
                near := np.flatnonzero(gaps < max(PICKING_PIXELS, 0.75 * spacing / camera.pixel))
            ).size:
                point = int(near[np.argmax(seen[near, 2] / camera.pixel - gaps[near])])
                live.run.take_hold(point)
                self.time, self.is_playing, hand = float(live.times[-1]), True, live.run.hand

                def pull(to: np.ndarray) -> None:
                    assert hand is not None
                    hand.goal = camera.unproject(*(seen[point] + np.append(to - at, 0)))[
                        : len(hand.goal)
                    ]

                return "body", pull
        return "camera", self._moving(at, self._pan if self.stage.is_flat else self._orbit)

    def _follow_drag(self) -> None:
        if self._drag:
            name, move = self._drag
            move(self._window.cursor)
            if not self._window.is_held(name if name in ("RMB", "MMB") else "LMB"):
                self._drag = None
        if self.source.live and not (self._drag and self._drag[0] == "body"):
            self.source.live.run.hand = None

    def _moving(
        self, at: np.ndarray, by: Callable[[np.ndarray], None]
    ) -> Callable[[np.ndarray], None]:
        def move(to: np.ndarray) -> None:
            if np.any(to != at):
                by(to - at)
                at[:], self._is_stale = to, True

        return move

    def _pan(self, pixels: np.ndarray) -> None:
        self.stage.camera = self.stage.camera.panned(pixels)

    def _orbit(self, pixels: np.ndarray) -> None:
        camera, (across, down) = self.stage.camera, DEGREES_PER_PIXEL * pixels
        elevation = float(np.clip(camera.elevation + down, -89, 89))
        self.stage.camera = replace(
            camera, azimuth=float(camera.azimuth - across), elevation=elevation
        )

    def _slide(self, name: str, track: widgets.Track, unit: float, to: np.ndarray) -> None:
        source, times, part = self.source, self.stage.times, track.part(to[0] / unit)
        if name == widgets.TIMELINE:
            self.time, self.is_playing = float(times[round(part * (len(times) - 1))]), False
        elif (
            isinstance(source, LiveScene)
            and (factor := widgets.factor_at(name, part)) != source.factors[name]
        ):
            source.slide(name, factor)
            self.time = float(times[-1])

    def _keep_in_view(self) -> None:
        if self.source.live and self.is_playing and not self._drag:
            camera = self.stage.camera
            middle = self.source.live.at(self.time)["positions"].mean(axis=0)
            offset = camera.project(middle[None])[0, :2] - np.divide(camera.size, 2)
            beyond = offset - np.clip(offset, *np.outer([-KEPT_WITHIN, KEPT_WITHIN], camera.size))
            if camera.pixel > self.stage.home.pixel / 2:  # else the user is looking at a detail
                self.stage.camera = camera.panned(-0.3 * beyond)

    def _next_color(self) -> None:
        modes = get_args(ColorMode)
        for mode in (2 * modes)[modes.index(self.stage.color) + 1 :]:
            with suppress(InputError):  # not every run has a gradient
                self.stage.set_color(mode)
                break

    def _screenshot(self) -> None:
        self.stage.draw(self.time, RESTING_PASSES).save(
            file := self._free_name("screenshot", "png")
        )
        self._announce(file)

    def _record(self) -> None:
        if self._recorder:
            self._recorder = None
            self._recording.close()
            return
        file, began, written = self._free_name("recording", "mp4"), clock.perf_counter(), 0
        self._recording.push(lambda failure, *_: None if failure else self._announce(file))
        write = self._recording.enter_context(encoder(file, self.stage.size, RECORDED_FPS))

        def record(image: Image.Image) -> None:
            """It plays as fast as the window did."""
            nonlocal written
            due = int((clock.perf_counter() - began) * RECORDED_FPS) + 1
            for _ in range(min(due - written, RECORDED_FPS // 3)):
                write(image)
            written = due

        self._recorder = record

    def _announce(self, file: Path) -> None:
        self.files.append(file)
        self.source.message = f"saved {file}"

    def _free_name(self, stem: str, kind: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return next(
            file
            for number in count(1)
            if not (file := self._folder / f"{stem}_{number}.{kind}").exists()
        )
