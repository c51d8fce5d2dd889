"""The obstacles that bodies cannot enter: colliders, rigid bodies and the domain's walls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import extend
from autograd.tracer import getval

from taichi_sim.bodies.base import ObstacleBody
from taichi_sim.bodies.rest import Varied
from taichi_sim.errors import InputError
from taichi_sim.geometry.forms import Form
from taichi_sim.geometry.placement import half_space
from taichi_sim.geometry.solids import FAR, Kind, Primitive, in_space
from taichi_sim.model.channels import channel
from taichi_sim.model.poses import CROSS, poses, spins
from taichi_sim.model.signals import Signals
from taichi_sim.model.steps import power_of_two
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, walk, with_numbers
from taichi_sim.scene.scene import Scene

DEFAULT_FRICTION, DEFAULT_RESTITUTION = 0.5, 0.3
WALL_FRICTION = {"slip": 0.0, "sticky": 1e3}
"""The friction coefficients of these kinds of wall, which override the material's."""


@dataclass(frozen=True)
class Obstacle:
    """A piece of a collider, a piece of a rigid body, or a wall."""

    key: Key
    solid: Primitive
    pivot: Any
    """The point [m] that the obstacle rotates about, and that its torque is about."""
    fixed_friction: float | None = None
    piece: int = 0
    """Its index among the pieces of its body."""
    is_frictionless: bool = False
    """Whether it has no friction against another such."""

    @property
    def is_free(self) -> bool:
        return self.key[0] == "bodies"

    @property
    def is_link(self) -> bool:
        return len(self.key) > 2

    def key_of(self, number: str) -> Key:
        """Returns the key at which the scene may give its `friction` or `restitution`."""
        has_material = self.is_free and not self.is_link
        return (*self.key, "material", number) if has_material else (*self.key, number)

    def friction(self, numbers: Numbers, material: Key | None) -> Any:
        """Returns Coulomb's coefficient against a material. `material` is its friction's key."""
        if self.fixed_friction is not None:
            return self.fixed_friction
        return pair_value(numbers, material, self.key_of("friction"))

    def moved(self, rotation: np.ndarray, pivot: np.ndarray) -> "Obstacle":
        """Returns the obstacle rotated about its pivot, and with that pivot moved to `pivot`."""
        turn = rotation[: len(pivot), : len(pivot)]
        return replace(self, solid=self.solid.moved(turn, pivot - turn @ self.pivot), pivot=pivot)


def name_of(key: Key) -> str:
    """Returns the words for a body, a collider or a wall in a message."""
    return "a wall" if key[0] == "domain" else f"'{reference_to(key)}'"


def reference_to(key: Key) -> str:
    """Returns the name by which a scene refers to a body, a link or a collider."""
    return ".".join(map(str, key[1::2]))


def pair_value(numbers: Numbers, *keys: Key | None, default: float = DEFAULT_FRICTION) -> Any:
    """Returns the geometric mean of two sides' coefficients, or the one given, or `default`."""
    given = [numbers[key] for key in keys if key in numbers]
    if len(given) == 2:
        return root(given[0]) * root(given[1])
    return given[0] if given else default


def pair_table(numbers: Numbers, keys: Sequence[Key]) -> Any:
    """Returns `pair_value` for all pairs, (keys, keys). The diagonal has each key's own value."""
    is_given = np.array([key in numbers for key in keys])
    own = anp.array([numbers.get(key, DEFAULT_FRICTION) for key in keys])
    one_sided = anp.where(
        is_given[:, None], own[:, None] * np.ones(len(keys)), own * np.ones((len(keys), 1))
    )
    are_both = np.outer(is_given, is_given) & ~np.eye(len(keys), dtype=bool)
    return anp.where(are_both, anp.outer(root(own), root(own)), one_sided)


def friction_table(numbers: Numbers, keys: Sequence[Key], obstacles: Sequence[Obstacle]) -> Any:
    """Returns the coefficients of friction, (keys, keys and then obstacles)."""
    against = [[each.friction(numbers, key) for each in obstacles] for key in keys]
    return anp.hstack([pair_table(numbers, keys), anp.reshape(anp.array(against), (len(keys), -1))])


@extend.primitive
def root(x: Any) -> Any:
    """Returns √x. Its VJP is 0 where the incoming gradient is 0, even at the infinite slope."""
    return np.sqrt(x)


extend.defvjp(root, lambda found, _: lambda grad: np.where(grad == 0, 0.0, grad / (2 * found)))


class Obstacles(list[Obstacle]):
    """The colliders, the rigid bodies, and then the walls.

    A wall that a collider covers is left out: it would bear half the load, without friction.
    """

    def __init__(
        self, scene: Scene, signals: Signals, rigids: Sequence[ObstacleBody], varied: Varied
    ) -> None:
        self._scene, self._signals, self._rigids = scene, signals, rigids
        self._forms = {
            name: build_form(scene, ("colliders", name), spec.shape, spec.thickness)
            for name, spec in scene.colliders.items()
        }
        self.movers: list[Key] = [
            ("colliders", name) for name, spec in scene.colliders.items() if spec.moves
        ]
        super().__init__(self._pieces({}))
        movable = any(varied(("colliders", name, "shape")) for name in scene.colliders)
        self += [wall for wall in _walls(scene) if movable or not self._covers(self[:], wall)]

    @property
    def are_moving(self) -> bool:
        return bool(self.movers or self._rigids)

    def collider(self, name: str, numbers: Numbers) -> tuple[list[Obstacle], Any]:
        """Returns a collider's pieces and its centre [m] at the start."""
        key = ("colliders", name)
        spec = self._scene.colliders[name]
        form = self._forms[name]
        shape = with_numbers(spec.shape, (*key, "shape"), numbers)
        center = form.center(shape)
        pivot = center if spec.pivot is None else numbers.get((*key, "pivot"), np.array(spec.pivot))
        return [Obstacle(key, piece, pivot) for piece in form.pieces(shape)], center

    def placed(self, numbers: Numbers) -> list[Obstacle]:
        """Returns the obstacles where `numbers` put them. A covered wall is moved far away."""
        plain = self._pieces({key: getval(value) for key, value in numbers.items()})
        return self._pieces(numbers) + [
            wall.moved(np.eye(3), wall.pivot - 1e3 * wall.solid.axes[0])
            if self._covers(plain, wall)
            else wall
            for wall in self[len(plain) :]
        ]

    def at(self, numbers: Numbers, time: float, obstacle: Obstacle) -> Obstacle:
        """Returns the obstacle where its prescribed motion has taken it at `time`."""
        if obstacle.key not in self.movers:
            return obstacle
        (rotation,), (shift,) = poses(self._signals, obstacle.key, numbers, np.array([time]))
        return obstacle.moved(rotation, obstacle.pivot + shift[: len(obstacle.pivot)])

    def channels(self, numbers: Numbers, times: np.ndarray) -> Iterator[Any]:
        """Yields the control channels of the `movers`, for the steps between `times`."""
        for key in self.movers:
            rotation, shift = poses(self._signals, key, numbers, times)
            yield channel(times, shift[:-1])
            yield channel(times, (shift[1:] - shift[:-1]) / np.diff(times)[:, None])
            yield channel(times, anp.einsum("tij,kij->tk", spins(rotation, times), CROSS) / 2)
            yield from (channel(times, rotation[:-1, row]) for row in range(3))

    def top_speed(self, numbers: Numbers, points: np.ndarray) -> float:
        """Returns the top speed of any collider [m/s]. A half-space counts only near `points`."""
        speeds = [0.0]
        for each in (each for each in self if each.key in self.movers):
            marks = points if each.solid.kind == Kind.HALF_SPACE else np.array(each.solid.bounds)
            reach = np.linalg.norm(np.abs(marks - each.pivot).max(axis=0))
            sliding, turning = (
                self._signals.fastest((*each.key, name), numbers) for name in ("motion", "rotation")
            )
            speeds.append(sliding + reach * np.radians(turning))
        return max(speeds)

    def _pieces(self, numbers: Numbers) -> list[Obstacle]:
        pieces = [each for name in self._forms for each in self.collider(name, numbers)[0]]
        for body in self._rigids:
            center = body.center(numbers)
            pieces += [
                Obstacle(body.key, piece, center, None, at, body.is_frictionless(at))
                for at, piece in enumerate(body.pieces(numbers))
            ]
        return pieces

    def _covers(self, pieces: list[Obstacle], wall: Obstacle) -> bool:
        domain = self._scene.grid
        corners = np.array(list(product(*zip(domain.min, domain.max, strict=True))))
        face = corners[wall.solid.distance(corners) < 1e-6 * domain.cell]
        return any(
            each.solid.distance(face).max() <= 0.01 * domain.cell
            for each in pieces
            if not (each.is_free or each.key in self.movers or each.solid.kind == Kind.SAMPLED)
        )


def field_settings(scene: Scene) -> tuple[float, float, tuple[float, ...]]:
    """Returns a `Form`'s reach, least wall and radii. Its fields reach past any radius."""
    cell = scene.grid.cell if any(body.needs_domain for body in scene.bodies.values()) else 0.0
    sizes = [
        (at, value)
        for body in scene.bodies.values()
        for at, _, value in walk(body)
        if not body.needs_domain and at[-1] in ("radius", "thickness") and "region" not in at
        if isinstance(value, float)
    ]
    reach = max([cell, *(value for _, value in sizes)])
    radii = tuple(
        value / 2 if at[-1] == "thickness" else value for at, value in sizes if at[0] == "material"
    )
    return reach and power_of_two(1.5 * reach), cell, radii


def build_form(scene: Scene, key: Key, shape: Any, thickness: float | None = None) -> Form:
    reach, least, radii = field_settings(scene)
    try:
        return Form(shape, scene.dimensions, reach, thickness, least, radii)
    except InputError as error:
        raise scene.source.placed(error, (*key, "shape")) from None


def as_rows(obstacles: list[Obstacle], in_3d: bool) -> Any:
    """Returns a row for each obstacle: its solid's `numbers` and then its pivot."""
    rows = [
        anp.concatenate([each.solid.extruded().numbers, in_space(each.pivot)])
        if in_3d
        else anp.concatenate([each.solid.numbers, each.pivot])
        for each in obstacles
    ]
    return anp.stack(rows) if rows else np.zeros((0, 0))


def _walls(scene: Scene) -> Iterator[Obstacle]:
    domain = scene.domain
    if domain is None or domain.walls == "open":
        return
    friction = WALL_FRICTION[domain.walls] if isinstance(domain.walls, str) else None
    for normal in np.eye(scene.dimensions):
        for corner, side in ((np.array(domain.min), 1), (np.array(domain.max), -1)):
            yield Obstacle(("domain", "walls"), half_space(corner, side * normal), corner, friction)


def allowed_box(scene: Scene, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the corners [m], (size,) each, of the box that bodies must stay in. Only an open
    domain can be left, so the box is unbounded otherwise."""
    low, high = np.full(size, -FAR), np.full(size, FAR)
    if scene.domain and scene.domain.walls == "open":
        low[: scene.dimensions] = scene.domain.min
        high[: scene.dimensions] = scene.domain.max
    return low, high
