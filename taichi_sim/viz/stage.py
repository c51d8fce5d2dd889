"""Draws one playback, or several side by side, for the viewer and for files alike."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d

from taichi_sim.contact.obstacles import Obstacle
from taichi_sim.geometry.sampling import lattice
from taichi_sim.geometry.solids import Kind, in_space
from taichi_sim.model.jobs import CaseModel
from taichi_sim.runs import folders
from taichi_sim.runs.playback import Playback, RunPlayback, runs_in
from taichi_sim.scene.loading import read_job
from taichi_sim.viz.camera import Camera, up_of
from taichi_sim.viz.colliders import Colliders
from taichi_sim.viz.colors import BodyColors, Scale, rgb
from taichi_sim.viz.figure import Figure
from taichi_sim.viz.forces import ForceArrows
from taichi_sim.viz.goals import Goals
from taichi_sim.viz.ground import grid_size, setting_of
from taichi_sim.viz.holders import AttachmentStuds, Pins, TendonLines
from taichi_sim.viz.labels import Pen, format_length
from taichi_sim.viz.renderer import Renderer

SIZE = (960, 540)
FRAMED_FRAMES, FRAMED_POINTS = 60, 600
FLOOR_ROW = 0.75
"""In 2D with a floor, the motion reaches at least this fraction of the way down the picture."""
LIVE_ROOM = 1.9
"""The factor by which the view is widened for a live run, whose motion is not known yet."""
FOLLOW_SECONDS = 0.2
"""The time over which a following camera's path is smoothed [s]."""


def _cloud(playback: Playback, index: int) -> np.ndarray:
    """Returns points that span the bodies in a frame [m], (points, 3)."""
    x = playback.frame(index)["positions"]
    return in_space(np.vstack([view.extent(x[view.body.points]) for view in playback.views()]))


class Panel:
    """One playback on a stage, with its bounds, camera path, colliders, pins and colours."""

    def __init__(self, title: str, playback: Playback) -> None:
        self.title = title
        self.playback = playback
        frames = playback.some_frames(FRAMED_FRAMES)
        clouds = [_cloud(playback, index) for index in frames]
        self._times = playback.times[frames]
        middles = np.array([cloud.mean(axis=0) for cloud in clouds])
        self._path = np.zeros_like(middles)
        if playback.model.scene.view.camera.follow and len(frames) > 1:
            up = up_of(playback)
            path = gaussian_filter1d(
                middles, FOLLOW_SECONDS / np.diff(self._times).mean(), axis=0, mode="nearest"
            )
            self._path = path - path[0] - np.outer((path - path[0]) @ up, up)
        # Keep the outermost points along each axis, and a sample of the rest.
        clouds = [
            each[
                np.r_[
                    each.argmin(axis=0),
                    each.argmax(axis=0),
                    : len(each) : len(each) // FRAMED_POINTS + 1,
                ]
            ]
            for each in clouds
        ]
        self.seen = np.vstack(
            [cloud - shift for cloud, shift in zip(clouds, self._path, strict=True)]
        )
        margin = max(body.spacing for body in playback.model.bodies)
        self.bounds = tuple(
            end(np.vstack(clouds), axis=0)[: playback.model.dimensions] + side * margin
            for end, side in ((np.min, -1), (np.max, 1))
        )
        self.colliders = Colliders(playback, self.bounds)
        self.pins = Pins(playback.model)
        self.tendons = TendonLines(playback)
        self.attachments = AttachmentStuds(playback)
        self.arrows = ForceArrows(playback)
        self.colors = BodyColors(playback)

    def travel(self, time: float) -> np.ndarray:
        """Returns the displacement of a following camera at `time` [m]."""
        return np.array([np.interp(time, self._times, each) for each in self._path.T])


class Stage:
    """Draws panels side by side: call `start`, then `sketch` or `refine`, then `image`."""

    def __init__(
        self,
        playbacks: Mapping[str, Playback],
        size: tuple[int, int],
        goals: Goals | None = None,
        room: float = 1.0,
    ) -> None:
        """`room` is a factor that widens the view."""
        self.panels = [Panel(*each) for each in playbacks.items()]
        self.size = size
        self._goals = goals
        scene = self.panels[-1].playback.model.scene
        self.is_flat = scene.dimensions == 2
        self.view = scene.view
        self.mpm = str(scene.view.mpm)
        self.time = 0.0
        own_size = (size[0] // len(playbacks), size[1])
        points = self._framed_points()
        self.camera = self.home = Camera.framing(
            points[:, : scene.dimensions], np.array(scene.gravity), scene.view.camera, own_size
        ).zoomed(1 / room)
        if (
            self.is_flat
            and scene.view.camera.target is None
            and any(
                each.solid.kind == Kind.HALF_SPACE
                for each in self.panels[-1].playback.model.system.obstacles
            )
        ):
            drop = FLOOR_ROW * size[1] - self.camera.project(points)[:, 1].max()
            self.camera = self.home = self.camera.panned(np.array([0, max(drop, 0)]))
        heights = points @ self.camera.level[1]
        self._lowest = heights.min() - (room - 0.93) * np.ptp(points, axis=0).max()
        self._figures = [Figure(panel.playback, self.camera.pixel) for panel in self.panels]
        self._renderers = [Renderer(own_size) for _ in playbacks]
        self.set_color(scene.view.color)
        self.show_forces(scene.view.forces)

    @classmethod
    def of_folder(
        cls,
        folder: Path,
        size: tuple[int, int],
        style: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> "Stage":
        """Returns the stage of a run folder, or of a job folder's runs before and after."""
        playbacks = {
            title: RunPlayback(run, style, overrides) for title, run in runs_in(folder).items()
        }
        job = (folder if len(playbacks) > 1 else folder.resolve().parent) / folders.JOB
        is_of_job = job.is_file() and (
            len(playbacks) > 1 or folder.resolve().name in (folders.INITIAL_RUN, folders.BEST_RUN)
        )
        return cls(playbacks, size, Goals.of(CaseModel(read_job(job))) if is_of_job else None)

    @property
    def times(self) -> np.ndarray:
        return max((panel.playback.times for panel in self.panels), key=len)

    @property
    def passes(self) -> int:
        return self._renderers[0].passes

    def camera_at(self, time: float) -> Camera:
        """Returns the last panel's camera at `time`, including its travel if it follows."""
        return replace(self.camera, target=self.camera.target + self.panels[-1].travel(time))

    def set_color(self, mode: str) -> None:
        playbacks = [panel.playback for panel in self.panels]
        self.scale = None if mode == "body" else Scale(mode, self.view, playbacks)
        self.color = mode

    def show_forces(self, shows: bool) -> None:
        """Raises InputError for a run that has not recorded them."""
        if shows:
            self._typical_force()
        self.has_forces = shows

    def _typical_force(self) -> float:
        """Returns the force [N] that sets the arrows' scale, which the panels share."""
        return max(panel.arrows.typical() for panel in self.panels)

    def start(self, time: float) -> None:
        self.time, dot = time, self.camera.pixel * max(self.size[1] / 540, 0.7)
        for panel, figure, renderer in zip(
            self.panels, self._figures, self._renderers, strict=True
        ):
            playback = panel.playback
            solids, ghosts = panel.colliders.at(time)
            frame = playback.at(time)
            camera = replace(self.camera, target=self.camera.target + panel.travel(time))
            figure.add_bodies(solids, frame, time, self.scale or panel.colors, self.mpm, dot)
            figure.add_markers(ghosts, frame, time, dot)
            panel.pins.add_to(ghosts, playback, time)
            panel.tendons.add_to(ghosts, frame["positions"], dot)
            panel.attachments.add_to(ghosts, frame, time, dot)
            if self.has_forces:
                panel.arrows.place(time, camera, self._typical_force())
            if self._goals:
                self._goals.add_to(ghosts, dot)
            renderer.start(camera, setting_of(playback, time, camera, self._lowest), solids, ghosts)

    def sketch(self) -> None:
        for renderer in self._renderers:
            renderer.sketch()

    def refine(self) -> None:
        for renderer in self._renderers:
            renderer.refine()

    def image(self, bottom: float = 10) -> Image.Image:
        """Returns the labelled picture. `bottom` is the margin under the labels."""
        parts = [renderer.image() for renderer in self._renderers]
        background = rgb(self.view.background)
        if self.has_forces:
            for panel, part in zip(self.panels, parts, strict=True):
                panel.arrows.draw(Pen(part, background), self.view.labels)
        image = parts[0] if len(parts) == 1 else Image.new("RGB", self.size, self.view.background)
        pen = Pen(image, background)
        for index, (panel, part) in enumerate(
            zip(self.panels, parts, strict=True) if len(parts) > 1 else ()
        ):
            image.paste(part, (index * part.width, 0))
            pen.text((index + 0.5) * part.width / pen.unit, 10, panel.title, 17, 0.5)
            if index:
                pen.box(
                    index * part.width / pen.unit - 1, 0, 2, self.size[1] / pen.unit, pen.ink, 0.35
                )
        if self.view.labels:
            lines = f"     lines {format_length(grid_size(self.camera))} apart" * self.view.grid
            pen.text(
                14, -bottom - 20, f"{self.time:.{2 if self.times[-1] >= 0.1 else 4}f} s{lines}"
            )
            if self.scale:
                pen.color_bar(self.scale, bottom)
        return image

    def draw(self, time: float, samples: int | None = None) -> Image.Image:
        self.start(time)
        for _ in range(samples or self.view.samples):
            self.refine()
        return self.image()

    def _framed_points(self) -> np.ndarray:
        """Returns the points to frame: the motion, goals, and nearby colliders not much larger."""
        points = [panel.seen for panel in self.panels] + list(
            self._goals.extremes() if self._goals else ()
        )
        for panel in self.panels:
            (low, high), model = panel.bounds, panel.playback.model
            corners = lattice(np.full(model.dimensions, 2))
            if len(panel.playback.times) < 3 or model.points < 30:
                points.append(in_space(low + corners * (high - low)))
            for obstacle in () if self.view.camera.follow else model.system.obstacles:
                if not obstacle.is_free:
                    points += map(in_space, _framed_of(panel, obstacle, corners))
        return np.vstack(points)


def _framed_of(panel: Panel, obstacle: Obstacle, corners: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the nearest point of a floor, or the corners of a collider along its path."""
    playback, (low, high), solid = panel.playback, panel.bounds, obstacle.solid
    obstacles = playback.model.system.obstacles
    size = np.max(high - low)
    middle = (low + high) / 2
    if solid.kind == Kind.HALF_SPACE:
        gap = solid.distance(middle[None])[0]
        if gap < 2 * size and solid.axes[0] @ playback.model.scene.gravity < 0:
            yield (middle - gap * solid.axes[0])[None]
        return
    moves = obstacle.key in obstacles.movers
    reach = size * (3 if moves else 1)
    for time in np.linspace(0, playback.times[-1], 9 if moves else 1):
        solid = obstacles.at(playback.numbers, time, obstacle).solid
        if np.all(low - reach < solid.bounds[0]) and np.all(solid.bounds[1] < high + reach):
            yield (
                solid.center + (2 * corners - 1) * (solid.half + 0.6 * solid.rounding) @ solid.axes
            )
