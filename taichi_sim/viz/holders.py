"""Draws pins, tendons and attachments."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.constraints.pins import build_pin
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.clouds import spread_out
from taichi_sim.geometry.outlines import filled_in_space
from taichi_sim.geometry.solids import Bounds, Solid
from taichi_sim.geometry.tessellation import Triangles
from taichi_sim.model.model import Model
from taichi_sim.model.poses import poses
from taichi_sim.runs.interactions import AttachmentPoints
from taichi_sim.runs.playback import Frame, Playback
from taichi_sim.viz import glyphs
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.renderer import Shapes

PIN = "#46566b"
TENDON = "#1b2430"
TENDON_BEADS = 600


@dataclass(frozen=True)
class _Near(Solid):
    """A region, slightly grown, within a box."""

    region: Solid
    box: Bounds
    growth: float

    def distance(self, points: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return np.maximum(
            self.region.distance(points) - self.growth,
            np.maximum(low - points, points - high).max(axis=1),
        )

    @property
    def bounds(self) -> Bounds:
        low, high = self.region.bounds
        return np.maximum(low - self.growth, self.box[0]), np.minimum(
            high + self.growth, self.box[1]
        )


class Pins:
    """Draws each pin, while it grips, as the part of its region that is near its body."""

    def __init__(self, model: Model) -> None:
        self._pins: list[tuple[Any, Any, Triangles]] = []
        for body in model.system.soft_bodies if model.scene.view.pins else ():
            start = model.system.positions(body)
            size = np.ptp(start, axis=0).max()
            margin = np.clip(body.spacing, size / 100, size / 25)
            for name, spec in model.scene.bodies[body.name].pins.items():
                region = build_solid(spec.region, model.dimensions)
                touched = start[region.distance(start) <= body.spacing / 2 + 1e-9]
                touched = touched if len(touched) and not spec.grab else start
                small = np.ptp(region.bounds, axis=0).max() < 2 * margin
                near = _Near(
                    region,
                    (touched.min(axis=0) - margin, touched.max(axis=0) + margin),
                    0.6 * margin * small,
                )
                if np.all((extent := np.diff(near.bounds, axis=0)) > 0):
                    gripper = build_pin(model.scene, body, name)
                    spacing = max(extent.max() / 60, extent.min() / 10)
                    mesh = filled_in_space(near, spacing)
                    self._pins.append(((*body.key, "pins", name), gripper, mesh))

    def add_to(self, ghosts: Shapes, playback: Playback, time: float) -> None:
        signals, numbers = playback.model.system.signals, playback.numbers
        for key, gripper, (vertices, faces) in self._pins:
            if gripper.grip(signals, numbers, time + np.array([0, 1e-6])).any():
                (rotation,), (shift,) = poses(signals, key, numbers, np.array([time]))
                turned = np.einsum("ij,pj->pi", rotation, vertices - gripper.pivot)
                ghosts.add_mesh(turned + gripper.pivot + shift, faces, rgb(PIN), 0.4)


class TendonLines:
    """Draws each tendon as a row of beads that shows through its body."""

    def __init__(self, playback: Playback) -> None:
        tendons = playback.model.system.constraints.tendons
        shown = tendons if playback.model.scene.view.pins else ()
        self._anchors = [tendons.anchors(key, playback.numbers) for key in shown]

    def add_to(self, ghosts: Shapes, positions: np.ndarray, dot: float) -> None:
        for anchors in self._anchors:
            via = anchors.locate(positions)
            along = np.linspace(0, len(via) - 1, TENDON_BEADS)
            beads = np.column_stack([np.interp(along, range(len(via)), each) for each in via.T])
            ghosts.add_spheres(beads, dot, rgb(TENDON), 0.8)


class AttachmentStuds:
    """Draws each attachment, while it holds, as studs on the points that it ties."""

    def __init__(self, playback: Playback) -> None:
        shown = AttachmentPoints.all_of(playback) if playback.model.scene.view.pins else ()
        self._tied = [
            (each, spread_out(each.at(playback.frame(0)), glyphs.MOST_STUDS)) for each in shown
        ]

    def add_to(self, ghosts: Shapes, frame: Frame, time: float, dot: float) -> None:
        for each, chosen in self._tied:
            if time < each.release:
                radius = dot * np.interp(len(chosen), [1, glyphs.MOST_STUDS], [6, 2.5])
                ghosts.add_spheres(each.at(frame)[chosen], radius, rgb(glyphs.ATTACHMENT_COLOR))
