"""A job's targets, as they are drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.outlines import filled_in_space
from taichi_sim.geometry.solids import in_space
from taichi_sim.geometry.tessellation import Triangles
from taichi_sim.model.jobs import CaseModel
from taichi_sim.viz.colors import rgb
from taichi_sim.viz.renderer import Shapes

GOAL = "#d81b60"
MAX_GOALS = 2000


@dataclass(frozen=True)
class Goals:
    """The target points and target shapes of a job's objective."""

    points: np.ndarray
    meshes: list[Triangles]

    @classmethod
    def of(cls, case: CaseModel) -> "Goals":
        dimensions = case.model.dimensions
        points, meshes = [np.zeros((0, dimensions))], []
        for index, spec in enumerate(case.job.objective):
            term = case.terms.get(f"{spec.type}_{index}")
            if spec.type == "shape" and spec.target.type != "points":
                solid: Any = build_solid(spec.target, dimensions)
                own = spec.target.type == "mesh"
                meshes.append(
                    (solid.vertices, solid.faces)
                    if own
                    else filled_in_space(solid, np.ptp(solid.bounds, axis=0).max() / 70)
                )
            elif term and term.goals is not None:
                points.append(term.goals[:: len(term.goals) // MAX_GOALS + 1])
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
