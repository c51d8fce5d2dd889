"""What stands around the bodies: the ground, the colliders, the pins and a job's targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.outlines import Outline
from taichi_sim.geometry.solids import Bounds, Kind, Primitive, Solid, in_space
from taichi_sim.geometry.tessellation import Triangles, tessellate
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.model import Model
from taichi_sim.model.obstacles import Obstacle
from taichi_sim.model.poses import poses
from taichi_sim.model.springs.bodies import ThinBody
from taichi_sim.runs.takes import Take
from taichi_sim.scene.view import View
from taichi_sim.viz.camera import Camera
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.figure import quarters
from taichi_sim.viz.renderer import Setting, Shapes

COLLIDER, PIN, GOAL = "#a9b4c4", "#46566b", "#d81b60"
MOST_GOALS = 2000
GRID_PIXELS = 55


def grid_size(camera: Camera) -> float:
    """[m]: 1, 2 or 5 times a power of ten."""
    wanted = GRID_PIXELS * camera.pixel * camera.size[1] / 540
    sizes = 10 ** np.floor(np.log10(wanted)) * np.array([1, 2, 5, 10])
    return float(sizes[np.abs(np.log(sizes / wanted)).argmin()])


def setting_of(take: Take, time: float, camera: Camera, lowest: float) -> Setting:
    """Without a floor, a ground lies under `lowest`, the least height [m] of the motion."""
    model, up, obstacles = take.model, camera.level[1], take.model.system.obstacles
    view = model.scene.view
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
            for each in (obstacles.at(take.numbers, time, each) for each in obstacles)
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


class Colliders:
    """Only what is near `bounds` is drawn, since they share the shadows' pixels."""

    def __init__(self, take: Take, bounds: Bounds) -> None:
        self._take, self._middle = take, np.mean(bounds, axis=0)
        self._size, obstacles = (
            float(np.linalg.norm(np.ptp(bounds, axis=0))),
            take.model.system.obstacles,
        )
        self._fixed = (Shapes(), Shapes())
        self._moving: list[tuple[Obstacle, Triangles]] = []
        for each in obstacles:
            if each.is_free or (each.solid.kind == Kind.HALF_SPACE and take.model.dimensions == 3):
                continue
            if each.key in obstacles.movers:
                self._moving.append((each, tessellate(each.solid, 40 * self._size)))
            else:
                self._add(self._fixed, each, *self._near(each.solid))

    def at(self, time: float) -> tuple[Shapes, Shapes]:
        """Opaque and translucent."""
        shapes, model = (self._fixed[0].copy(), self._fixed[1].copy()), self._take.model
        for each, (vertices, faces) in self._moving:
            (turn,), (shift,) = poses(
                model.system.signals, each.key, self._take.numbers, np.array([time])
            )
            arms = vertices - in_space(each.pivot)
            turns = model.system.signals.has((*each.key, "rotation")) and model.scene.view.pattern
            moved = np.einsum("ij,pj->pi", turn, arms) + in_space(each.pivot) + shift
            self._add(
                shapes, each, moved, faces, quarters(arms[:, : model.dimensions]) if turns else 0.0
            )
        return shapes

    def _near(self, solid: Primitive) -> Triangles:
        reach = self._size * (3 if len(self._middle) == 3 else 40)
        along = solid.axes @ (self._middle - solid.center)
        if solid.kind == Kind.HALF_SPACE:
            return tessellate(
                replace(solid, center=solid.center + along[1:] @ solid.axes[1:]), reach
            )
        if solid.kind == Kind.BOX:
            low, high = (np.clip(along + side * reach, -solid.half, solid.half) for side in (-1, 1))
            solid = replace(
                solid, center=solid.center + (low + high) / 2 @ solid.axes, half=(high - low) / 2
            )
        return tessellate(solid, np.inf)

    def _add(
        self,
        shapes: tuple[Shapes, Shapes],
        obstacle: Obstacle,
        vertices: np.ndarray,
        faces: np.ndarray,
        weave: Any = 0.0,
    ) -> None:
        name, view = str(obstacle.key[1]), self._take.model.scene.view
        is_ground = obstacle.solid.kind == Kind.HALF_SPACE and view.ground != View().ground
        color = rgb(view.colors.get(name, view.ground if is_ground else COLLIDER))
        behind = [0, 0, -0.1 * self._size * (len(self._middle) == 2)]
        shapes[name in view.translucent].add_mesh(vertices + behind, faces, color, 0.2, weave)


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
        for body in model.system.bodies if model.scene.view.pins else ():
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
                (rotation,), (shift,) = poses(signals, key, numbers, np.array([time]))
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
