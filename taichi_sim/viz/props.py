"""What stands around the bodies: the ground, the colliders, the pins and a job's targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.outlines import Outline
from taichi_sim.geometry.solids import Bounds, Kind, Primitive, Solid, in_space
from taichi_sim.geometry.tessellation import Triangles, tessellate
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.model import Model
from taichi_sim.model.springs.bodies import ThinBody
from taichi_sim.runs.takes import Take
from taichi_sim.scene.view import View
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.renderer import Setting, Shapes

COLLIDER, PIN, GOAL = "#a9b4c4", "#46566b", "#d81b60"
MOST_GOALS = 2000
GRID_PIXELS = 55


def grid_size(camera: Camera) -> float:
    """[m]: 1, 2 or 5 times a power of ten."""
    wanted = GRID_PIXELS * camera.pixel * camera.size[1] / 540
    sizes = 10 ** np.floor(np.log10(wanted)) * np.array([1, 2, 5, 10])
    return float(sizes[np.abs(np.log(sizes / wanted)).argmin()])


def setting_of(model: Model, camera: Camera, lowest: float) -> Setting:
    """Without a floor, a ground lies under `lowest`, the least height [m] of the motion."""
    view, up = model.scene.view, camera.level[1]
    if model.dimensions == 2:
        behind = np.array([0, 0, -50 * camera.pixel * max(camera.size)])
        planes = [(np.eye(3)[[2, 0, 1]], behind, view.background)]
    else:
        # A wall of the domain is drawn only if it is the floor.
        planes = [
            (
                _grid_axes(each.solid.axes[0]),
                each.solid.center,
                view.colors.get(str(each.key[1]), view.ground),
            )
            for each in model.system.obstacles
            if each.solid.kind == Kind.HALF_SPACE
            and each.key[1] not in view.translucent
            and (each.key[0] == "colliders" or each.solid.axes[0] @ up > 0.7)
        ]
        if not any(axes[0] @ up > 0.3 for axes, _, _ in planes):
            planes.append((_grid_axes(up), lowest * up, view.ground))
    rows = np.array(
        [
            np.r_[axes[0], axes[1:].ravel() / grid_size(camera), at, rgb(color)]
            for axes, at, color in planes
        ]
    )
    ground = rows[0, 12:]
    lines = (ground + view.grid * (0.07 if ground.mean() < 0.5 else -0.075)) ** 2 - ground**2
    return Setting(rows, rgb(view.background), lines, view.light, model.dimensions == 2)


def _grid_axes(normal: np.ndarray) -> np.ndarray:
    first = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    first /= np.linalg.norm(first)
    return np.array([normal, first, np.cross(normal, first)])


def colliders_of(model: Model, bounds: Bounds) -> tuple[Shapes, Shapes]:
    """Opaque and translucent. Only what is near, since they share the shadows' pixels."""
    solids, ghosts = Shapes(), Shapes()
    middle, size = (
        np.mean(bounds, axis=0),
        float(np.linalg.norm(np.ptp(bounds, axis=0))),
    )
    for obstacle in model.system.obstacles:
        solid, reach = obstacle.solid, size * (3 if model.dimensions == 3 else 40)
        if solid.kind == Kind.HALF_SPACE and model.dimensions == 3:
            continue
        along = solid.axes @ (middle - solid.center)
        if solid.kind == Kind.HALF_SPACE:
            solid = Primitive(
                solid.kind, solid.center + along[1:] @ solid.axes[1:], solid.axes, solid.half
            )
        elif solid.kind == Kind.BOX:
            low, high = (np.clip(along + side * reach, -solid.half, solid.half) for side in (-1, 1))
            solid = Primitive(
                solid.kind,
                solid.center + (low + high) / 2 @ solid.axes,
                solid.axes,
                (high - low) / 2,
                solid.rounding,
            )
        vertices, faces = tessellate(solid, reach if solid.kind == Kind.HALF_SPACE else np.inf)
        behind = [0, 0, -0.1 * size * (model.dimensions == 2)]
        name, view = str(obstacle.key[1]), model.scene.view
        usual = (
            view.ground
            if solid.kind == Kind.HALF_SPACE and view.ground != View().ground
            else COLLIDER
        )
        shapes = ghosts if name in view.translucent else solids
        shapes.add_mesh(vertices + behind, faces, rgb(view.colors.get(name, usual)), 0.2)
    return solids, ghosts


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
    """Each is the part of its region that is near its body, and is drawn while it holds."""

    def __init__(self, model: Model) -> None:
        self._pins: list[tuple[Any, Any, Triangles]] = []
        for body in model.bodies if model.scene.view.pins else ():
            start = model.system.positions(body)
            size = np.ptp(start, axis=0).max()
            margin = np.clip(body.spacing, size / 100, size / 25)
            for index, (name, spec) in enumerate(model.scene.bodies[body.name].pins.items()):
                region = build_solid(spec.region, model.dimensions)
                touched = start[region.distance(start) <= body.spacing / 2 + 1e-9]
                touched = touched if len(touched) and not getattr(spec, "grab", None) else start
                small = np.ptp(region.bounds, axis=0).max() < 2 * margin
                near = _Near(
                    region,
                    (touched.min(axis=0) - margin, touched.max(axis=0) + margin),
                    0.6 * margin * small,
                )
                if np.all((extent := np.diff(near.bounds, axis=0)) > 0):
                    gripper = body.pins[index] if isinstance(body, ThinBody) else None
                    spacing = max(extent.max() / 60, extent.min() / 10)
                    self._pins.append(((*body.key, "pins", name), gripper, _filled(near, spacing)))

    def add_to(self, ghosts: Shapes, take: Take, time: float) -> None:
        signals, numbers = take.model.system.signals, take.numbers
        for key, gripper, (vertices, faces) in self._pins:
            if gripper is None:
                moved = vertices + in_space(
                    np.diff(signals.sample((*key, "motion"), numbers, np.array([0, time])), axis=0)
                    * np.ones(take.model.dimensions)
                )
            elif gripper.grip(signals, numbers, time + np.array([0, 1e-6])).any():
                (rotation,), (shift,) = gripper.pose(signals, numbers, np.array([time]))
                moved = (
                    np.einsum("ij,pj->pi", rotation, vertices - gripper.pivot)
                    + gripper.pivot
                    + shift
                )
            else:
                continue
            ghosts.add_mesh(moved, faces, rgb(PIN), 0.4)


@dataclass(frozen=True)
class Goals:
    """What a job aims at."""

    points: np.ndarray
    meshes: list[Triangles]

    @classmethod
    def of(cls, case: CaseModel) -> "Goals":
        dimensions = case.model.dimensions
        points, meshes = [np.zeros((0, dimensions))], []
        for spec, term in zip(case.job.objective, case.terms.values(), strict=True):
            if spec.type == "shape" and spec.target.type != "points":
                solid: Any = build_solid(spec.target, dimensions)
                own = spec.target.type == "mesh"
                meshes.append(
                    (solid.vertices, solid.faces)
                    if own
                    else _filled(solid, np.ptp(solid.bounds, axis=0).max() / 70)
                )
            elif term.goals is not None:
                points.append(term.goals[:: len(term.goals) // MOST_GOALS + 1])
        return cls(in_space(np.vstack(points)), meshes)

    def extremes(self) -> Iterator[np.ndarray]:
        yield from (
            self.points,
            *(vertices[:: len(vertices) // 500 + 1] for vertices, _ in self.meshes),
        )

    def add_to(self, ghosts: Shapes, dot: float) -> None:
        ghosts.add_spheres(
            self.points, dot * (4.5 if len(self.points) < 30 else 1.5), rgb(GOAL), 0.9
        )
        for vertices, faces in self.meshes:
            ghosts.add_mesh(vertices, faces, rgb(GOAL), 0.16)


def _filled(solid: Solid, spacing: float) -> Triangles:
    vertices, faces = Outline(solid, spacing, 1).filled()
    return in_space(vertices), faces
