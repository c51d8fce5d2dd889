"""A rigid body: one point, with a mass, an inertia and the pieces of its shape."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.bodies.recordings import recorded_pose
from taichi_sim.bodies.rest import RestShape, Varied, layout_of
from taichi_sim.bodies.rigid.spec import Rigid
from taichi_sim.contact.obstacles import build_form
from taichi_sim.errors import InputError
from taichi_sim.geometry.distances import depth_of
from taichi_sim.geometry.forms import Form, Moments
from taichi_sim.geometry.placement import rotation_of
from taichi_sim.geometry.solids import Kind, Primitive
from taichi_sim.scene.numbers import Numbers, with_numbers
from taichi_sim.scene.scene import Scene


@dataclass(frozen=True)
class RigidBody(ObstacleBody):
    """A rigid body. At rest its axes are the world's. `spacing` is its thinnest piece's depth."""

    spec: Rigid
    form: Form

    def shape(self, numbers: Numbers) -> Any:
        return with_numbers(self.spec.shape, (*self.key, "shape"), numbers)

    def pieces(self, numbers: Numbers) -> list[Primitive]:
        return self.form.pieces(self.shape(numbers))

    def moments(self, numbers: Numbers) -> Moments:
        return self.form.moments(self.shape(numbers))

    def center(self, numbers: Numbers) -> Any:
        return self.moments(numbers).center

    def shape_rotation(self, numbers: Numbers) -> Any:
        return rotation_of(self.shape(numbers), 3)

    def recorded_frame(self, scene: Scene) -> dict[str, np.ndarray]:
        x, R, v, spin = recorded_pose(scene, self.name)
        turned = R * Rotation.from_matrix(rotation_of(self.spec.shape, 3)).inv()
        rows = {"positions": x, "velocities": v, "angular_velocities": spin}
        return {
            name: each[None] for name, each in (rows | {"orientations": turned.as_quat()}).items()
        }

    def formed(self, numbers: Numbers) -> "RigidBody":
        volume, center, _ = self.moments(numbers)
        return replace(self, positions=center[None], sizes=volume * np.ones(1))

    def mass(self, numbers: Numbers) -> Any:
        if self.spec.mass is not None:
            return numbers[(*self.key, "mass")]
        return numbers[(*self.key, "material", "density")] * self.moments(numbers).volume

    def inertia(self, numbers: Numbers) -> Any:
        given = numbers.get((*self.key, "inertia"))
        is_flat = self.positions.shape[1] == 2
        if given is not None:
            turn = np.eye(3) if is_flat else rotation_of(self.shape(numbers), 3)
            return (turn * given) @ anp.transpose(turn)
        spread = self.mass(numbers) * self.moments(numbers).spread
        return anp.trace(spread) * np.eye(3) - (0 if is_flat else spread)


def build_rigid_bodies(
    scene: Scene, specs: Mapping[str, Any], first_point: int, varied: Varied
) -> list[RigidBody]:
    bodies = []
    for index, (name, spec) in enumerate(specs.items()):
        key, layout = ("bodies", name), layout_of(spec)
        form = build_form(scene, key, spec.shape)
        pieces = form.pieces(layout)
        try:
            if any(piece.kind == Kind.HALF_SPACE for piece in pieces):
                raise InputError("has no end, so it cannot be a body")
            volume, center, _ = form.moments(layout)
        except InputError as error:
            raise scene.source.placed(error, (*key, "shape")) from None
        corners = np.vstack([each.bounds for each in pieces])
        depth = min(map(depth_of, pieces))
        bounds = (corners.min(axis=0), corners.max(axis=0))
        rest = RestShape(key, spec, bounds, depth, varied((*key, "shape")))
        points = slice(first_point + index, first_point + index + 1)
        sizes = np.array([volume])
        bodies.append(
            RigidBody(name, points, center[None], sizes, depth, {}, rest, index, spec, form)
        )
    return bodies
