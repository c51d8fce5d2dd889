"""A robot's kinematics and dynamics on arrays or tensors, without a scene."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.api.states import as_numbers
from taichi_sim.api.tensors import through_autograd
from taichi_sim.bodies.robot.building import massless_joint
from taichi_sim.bodies.robot.mechanism import Mechanism
from taichi_sim.errors import InputError
from taichi_sim.multibody.kernels import batched
from taichi_sim.multibody.kinematics import Kinematics, passive_efforts
from taichi_sim.runs.run import require_name
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.loading import read_scene
from taichi_sim.scene.numbers import Numbers, quantities
from taichi_sim.scene.scene import Scene

ByPath = Mapping[str, Any] | None
_NAME = "robot"
_BASE = ("x", "y", "z", "rx", "ry", "rz")
_OF_A_RUN = ("position", "velocity", "angular_velocity", "target", "gains", "restitution")


def load_robot(
    file: Path | str, gravity: Sequence[float] | None = None, base: str = "fixed", **keys: Any
) -> "RobotModel":
    """Read a URDF or MJCF file. `base` and the other `keys` are those of a robot in a scene.

    `gravity` [m/s²] is by default the file's, or 9.81 along -z.
    """
    body = {"type": _NAME, "file": str(file), "base": base, **keys}
    scene = read_scene({"duration": 1, "bodies": {_NAME: body}})
    given = scene.bodies[_NAME].description.gravity if gravity is None else gravity
    if (pull := as_numbers("gravity", given)).shape != (3,):
        raise InputError(f"needs 3 numbers, but is {gravity!r}", key="gravity")
    return RobotModel(scene.model_copy(update={"gravity": tuple(pull.tolist())}))


class RobotModel:
    """Arrays have the joints on their last axis, and any batch axes before that. If one argument is
    a PyTorch tensor, the result is one too, with its gradient.

    `parameters` replace some of the robot's own numbers, by their paths.
    """

    def __init__(self, scene: Scene) -> None:
        self._mechanism = mechanism = Mechanism(("bodies", _NAME), scene.bodies[_NAME])  # type: ignore[arg-type]
        self._tree, self._quantities = mechanism.tree, quantities(scene, {})
        self._numbers = {key: each.value for key, each in self._quantities.items()}
        links = [link.name for link in mechanism.description.links]
        self.link_names = links
        self.joint_names = [f"{links[at]}_{axis}" for at in mechanism.free_links for axis in _BASE]
        """The coordinates. A free base has six: a displacement and a rotation vector."""
        self.joint_names += mechanism.names
        self._keys = {
            format_key(key[2:] or key): key
            for key in self._numbers
            if (key[0] == "gravity" or key[:2] == mechanism.key) and key[-1] not in _OF_A_RUN
            if key[2::2] != ("links", "friction")
        }
        own = mechanism.links(self._numbers), mechanism.joints(self._numbers)
        self.limits = np.where(
            np.abs(ends := np.array([own[1]["low"], own[1]["high"]])) < 1e11,
            ends,
            np.inf * np.array([[-1], [1]]),
        )
        """The lowest and the highest positions, (2, joints)."""
        self._tables = batched.tables_of(self._tree, *own)
        M = Kinematics(self._tree, own[0], own[1]["position"][None]).mass_matrix()[0]
        self._massless = massless_joint(mechanism, M + np.diag(own[1]["armature"]))

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """All numbers that have a gradient, by paths such as `links.hand.mass`."""
        return {path: self._numbers[key].copy() for path, key in self._keys.items()}

    def inverse_dynamics(
        self, q: Any, v: Any, a: Any, *, passive: bool = False, parameters: ByPath = None
    ) -> Any:
        """Returns the efforts that a motion needs against inertia, armature and gravity. With
        `passive` they also overcome the joints' damping, springs and sliding friction."""
        return self._apply(partial(self._needed, passive=passive), parameters, q=q, v=v, a=a)

    def forward_dynamics(
        self, q: Any, v: Any, effort: Any, *, passive: bool = False, parameters: ByPath = None
    ) -> Any:
        """Returns the accelerations that the efforts give: the inverse of `inverse_dynamics`."""
        self._require_mass()

        def formula(numbers: Numbers, q: Any, v: Any, effort: Any) -> Any:
            left = effort - self._needed(numbers, q, v, np.zeros(q.shape), passive)
            return batched.accelerations(self._tree, self._tables_at(numbers), q, left)

        return self._apply(formula, parameters, q=q, v=v, effort=effort)

    def mass_matrix(self, q: Any, *, parameters: ByPath = None) -> Any:
        """Returns the inertia in joint space, with the armature: (..., joints, joints)."""
        return self._apply(
            lambda own, q: batched.mass_matrix(self._tree, self._tables_at(own), q), parameters, q=q
        )

    def pose(self, q: Any, link: str, *, parameters: ByPath = None) -> Any:
        """Returns the homogeneous transform from a link's frame to the world, (..., 4, 4)."""
        at = self._index(link)
        return self._apply(lambda own, q: self._posed(own, q).poses[:, at], parameters, q=q)

    def jacobian(self, q: Any, link: str, *, parameters: ByPath = None) -> Any:
        """Returns the velocity of a link's origin and then its spin, both in the world's axes, for
        a unit velocity of each joint: (..., 6, joints)."""
        at = [self._index(link)]

        def formula(numbers: Numbers, q: Any) -> Any:
            posed = self._posed(numbers, q)
            return posed.jacobians(posed.poses[:, at][..., :3, 3], at)[:, 0]

        return self._apply(formula, parameters, q=q)

    def _needed(self, numbers: Numbers, q: Any, v: Any, a: Any, passive: bool) -> Any:
        found = batched.inverse_dynamics(
            self._tree, self._tables_at(numbers), numbers["gravity",], q, v, a
        )
        return (
            found + passive_efforts(self._mechanism.joints(numbers), q, v, anp.sign(v))
            if passive
            else found
        )

    def _posed(self, numbers: Numbers, q: Any) -> Kinematics:
        return Kinematics(self._tree, self._mechanism.links(numbers), q)

    def _tables_at(self, numbers: Numbers) -> Any:
        if numbers is self._numbers:
            return self._tables
        return batched.tables_of(
            self._tree, self._mechanism.links(numbers), self._mechanism.joints(numbers)
        )

    def _index(self, link: str) -> int:
        require_name("link", link, self.link_names)
        return self.link_names.index(link)

    def _require_mass(self) -> None:
        if self._massless:
            file, (link, cause) = self._mechanism.spec.file, self._massless
            raise InputError(f"the link '{link}' {cause}", file=file)

    def _apply(self, formula: Callable, parameters: ByPath, **states: Any) -> Any:
        """Checks the arguments, and calls `formula` with the numbers and with flat batches."""
        size, changes = self._tree.size, dict(parameters or {})
        shapes = {name: as_numbers(name, each).shape for name, each in states.items()}
        for name, shape in shapes.items():
            if shape[-1:] != (size,):
                raise InputError(
                    f"has shape {shape}, but there are {size} joints: "
                    + ", ".join(self.joint_names),
                    key=name,
                )
        try:
            whole = np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise InputError(f"the shapes {shapes} do not fit together") from None
        for path, value in changes.items():
            require_name("parameter", path, self._keys)
            own, given = self._quantities[self._keys[path]], as_numbers(path, value)
            if given.shape != own.value.shape or not own.allows(given):
                raise InputError(
                    f"must have the shape {own.value.shape}, and be {own.rule}", key=path
                )

        def flat(arrays: Sequence[Any]) -> Any:
            numbers = self._numbers
            if changes:
                numbers = numbers | dict(
                    zip(map(self._keys.__getitem__, changes), arrays[len(states) :], strict=True)
                )
            full = (
                each if each.shape == whole else each + np.zeros(whole)
                for each in arrays[: len(states)]
            )
            found = formula(numbers, *(anp.reshape(each, (-1, size)) for each in full))
            return anp.reshape(found, (*whole[:-1], *found.shape[1:]))

        return through_autograd(flat, [*states.values(), *changes.values()])
