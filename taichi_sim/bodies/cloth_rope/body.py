"""A cloth or a rope as vertices and elements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.base import Body, describe_bounds
from taichi_sim.bodies.cloth_rope import elements as make
from taichi_sim.bodies.cloth_rope.elements import ElementKind, Elements, Material
from taichi_sim.bodies.cloth_rope.spec import Cloth, Rope
from taichi_sim.bodies.rest import Follower, RestShape, Varied, layout_of
from taichi_sim.constraints.pins import PIN_CHANNELS, TANGENT, PinConstraint, build_pin
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.forms import require_sized
from taichi_sim.geometry.nets import Net, build_net, lengths
from taichi_sim.geometry.solids import Solid
from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.keys import Key
from taichi_sim.scene.net_shapes import Grid
from taichi_sim.scene.numbers import Numbers, walk
from taichi_sim.scene.scene import Scene

SHORTEST = 0.05
"""The shortest that reshaping may make an edge, as a fraction of its length in the layout."""


@dataclass(frozen=True)
class ThinBody(Body):
    """A cloth or a rope."""

    spec: Cloth | Rope
    net: Net
    pins: list[PinConstraint]
    elements: list[Elements]
    """The groups of elements. The springs come first."""
    recipes: list[Callable[["ThinBody"], Elements]]
    """The functions that build each of `elements` from the rest shape."""

    def add(self, recipe: Callable[["ThinBody"], Elements]) -> None:
        self.recipes.append(recipe)
        self.elements.append(recipe(self))

    def formed(self, numbers: Numbers) -> "ThinBody":
        if not self.rest.differs:
            return self
        x = self.positions + self._follower(numbers)
        if (
            np.min(lengths(getval(x), self.net.edges) / lengths(self.positions, self.net.edges))
            < SHORTEST
        ):
            raise DivergenceError(self.name, 0.0, "its rest shape is folded or flattened.")
        sizes = make.vertex_sizes(self.net, x, self.spec.shape)
        formed = replace(self, positions=x, sizes=sizes, elements=[], recipes=[])
        for recipe in self.recipes:
            formed.add(recipe)
        return formed

    @cached_property
    def _follower(self) -> Follower:
        return self.rest.follower(self.positions)

    @property
    def is_cloth(self) -> bool:
        return isinstance(self.spec, Cloth)

    @property
    def faces(self) -> np.ndarray:
        return self.net.faces

    @property
    def intrinsic_dimensions(self) -> int:
        return 1 + self.is_cloth

    @property
    def measure(self) -> str:
        return "area" if self.is_cloth else "length"

    def material(self, numbers: Numbers) -> Material:
        """Returns the material numbers by name, and each muscle's strength by its key."""
        own: Material = {
            key[-1] if key[2] == "material" else key[:-1]: numbers[key]
            for key in self._material_keys
            if key in numbers
        }
        return own | {"air_density": numbers.get(("air", "density"), 0.0)}

    @cached_property
    def _material_keys(self) -> list[Key]:
        keys = (key for key, _, _ in walk(self.spec, self.key))
        return [key for key in keys if key[2] == "material" or key[-1] == "strength"]

    def mass(self, numbers: Numbers) -> Any:
        """Returns the lumped mass of each vertex [kg], (points,)."""
        density = self.material(numbers)["area_density" if self.is_cloth else "linear_density"]
        return density * self.sizes + self.added_mass(numbers)

    def radius(self, numbers: Numbers) -> Any:
        """Returns a rope's radius, or half a cloth's thickness [m]."""
        material = self.material(numbers)
        return material["thickness"] / 2 if self.is_cloth else material["radius"]

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the corners of the face or segment closest to `at`, and their weights."""
        best: tuple[float, np.ndarray, np.ndarray] = (np.inf, at, at)
        for simplices in (self.net.edges, self.net.faces)[: 1 + self.is_cloth]:
            corners = self.positions[simplices]
            sides = corners[:, 1:] - corners[:, :1]
            pulls = sides @ (at - corners[:, 0])[:, :, None]
            parts = np.linalg.solve(sides @ sides.transpose(0, 2, 1), pulls)[..., 0]
            weights = np.maximum(np.column_stack([1 - parts.sum(axis=1), parts]), 0)
            weights /= weights.sum(axis=1, keepdims=True)
            gaps = np.linalg.norm(np.einsum("sc,scd->sd", weights, corners) - at, axis=1)
            if gaps.min() < best[0]:
                best = (gaps.min(), simplices[gaps.argmin()], weights[gaps.argmin()])
        return best[1:]


class Builder:
    """Builds the cloths and ropes in order, and assigns their control channels."""

    def __init__(
        self,
        scene: Scene,
        specs: Mapping[str, Any],
        varied: Varied,
        first_point: int,
        first_pin: int,
    ) -> None:
        self._scene, self._varied, self._points = scene, varied, first_point
        self.first_pin = first_pin
        """The first control channel of the first pin."""
        self.pins: list[PinConstraint] = []
        self.signals: list[Key] = []
        """The keys of the muscles and loads, whose channels follow those of the pins."""
        pins = sum(len(spec.pins) for spec in specs.values())
        self._first_signal = first_pin + PIN_CHANNELS * pins
        self.bodies = [self._build(*each) for each in specs.items()]
        self.channel_stop = self._first_signal + len(self.signals)

    def _build(self, name: str, spec: Cloth | Rope) -> ThinBody:
        key = ("bodies", name)
        net = self._net(("bodies", name, "shape"), spec)
        sizes = make.vertex_sizes(net, net.vertices, spec.shape)
        points = slice(self._points, self._points + len(sizes))
        self._points = points.stop
        spacing = float(np.median(lengths(net.vertices, net.edges)))
        bounds = (net.vertices.min(axis=0), net.vertices.max(axis=0))
        rest = RestShape(key, spec, bounds, spacing, self._varied((*key, "shape")))
        body = ThinBody(name, points, net.vertices, sizes, spacing, {}, rest, spec, net, [], [], [])
        if isinstance(spec.shape, Grid):
            body.add(_of_net(make.grid_springs, spec.shape))
        else:
            body.add(_of_net(make.mesh_springs if body.is_cloth else make.rope_springs))
        self._add_pins_and_bending(body)
        for member, load in spec.loads.items():
            at = (*key, "loads", member)
            body.selections[at] = self._select(body, at, self._solid(load), net.vertices)
            if load.force is not None:
                body.add(partial(_load, at, self._channel(at)))
        for member in spec.muscles:
            self._add_muscle(body, member)
        if body.is_cloth and self._scene.air.density:
            body.add(_of_net(make.sails))
        return body

    def _net(self, key: Key, spec: Cloth | Rope) -> Net:
        try:
            net = build_net(layout_of(spec), self._scene.dimensions)
            require_sized(spec.shape, np.ptp(net.vertices, axis=0).max())
        except InputError as error:
            raise self._scene.source.placed(error, key) from None
        return net

    def _add_pins_and_bending(self, body: ThinBody) -> None:
        nowhere = np.zeros(len(body.sizes), dtype=bool)
        fixed, clamped = nowhere.copy(), nowhere.copy()
        for name in body.spec.pins:
            pin = build_pin(self._scene, body, name)
            key, spec, region = pin.key, pin.spec, pin.region
            # The vertices of a pin with a `grab` or a `grip` are known only when it closes.
            from_start = not spec.grab and spec.grip is None
            held = self._select(body, key, region, self._start(body)) if from_start else ~nowhere
            fixed |= held & (pin.permanent and from_start)
            if spec.direction is not None:
                clamped |= held & (pin.permanent and from_start)
                channel = self.first_pin + PIN_CHANNELS * len(self.pins) + TANGENT
                body.add(_of_net(make.clamps, held, channel))
            body.pins.append(pin)
            self.pins.append(pin)
        curved = body.spec.rest_shape == "initial"
        # A bend's rest angle has no sign, so a grid that a lattice may curve gets a mesh's hinges.
        if isinstance(body.spec.shape, Grid) and not (curved and body.spec.lattice):
            body.add(_of_net(make.twists, body.spec.shape))
            for axis in range(2):
                body.add(_of_net(make.grid_bends, body.spec.shape, axis, fixed))
        elif body.is_cloth:
            body.add(_of_net(make.hinges, curved, fixed))
        else:
            body.add(_of_net(make.bends, np.arange(len(body.sizes))[None], curved, fixed, clamped))

    def _start(self, body: ThinBody) -> np.ndarray:
        """Returns the starting positions. An `initial` run of other bodies is refused later."""
        initial = self._scene.initial
        if initial is None:
            return body.positions
        moved = read_frame(initial.run, initial.time)["positions"][0, body.points]
        return moved if moved.shape == body.positions.shape else body.positions

    def _add_muscle(self, body: ThinBody, name: str) -> None:
        key = (*body.key, "muscles", name)
        spec = body.spec.muscles[name]
        pairs = body.elements[0].vertices
        middles = body.positions[pairs].mean(axis=1)
        chosen = np.flatnonzero(self._select(body, key, self._solid(spec), middles))
        body.selections[key] = np.isin(np.arange(len(body.sizes)), pairs[chosen])
        body.add(partial(_muscle, key, self._channel(key), chosen, spec.direction))

    def _channel(self, key: Key) -> int:
        self.signals.append(key)
        return self._first_signal + len(self.signals) - 1

    def _solid(self, part: Any) -> Solid:
        return build_solid(part.region, self._scene.dimensions)

    def _select(self, body: ThinBody, key: Key, region: Solid, points: np.ndarray) -> np.ndarray:
        selected = region.distance(points) <= 1e-4 * body.spacing
        if not selected.any():
            bounds = describe_bounds(points.min(axis=0), points.max(axis=0))
            fix = f"Move it, or make it wider than the vertices' spacing of {body.spacing:.3g} m."
            cause = f"selects nothing of '{body.name}' ({bounds})"
            raise self._scene.source.error((*key, "region"), cause, fix)
        return selected


def _of_net(elements: Callable[..., Elements], *arguments: Any) -> Callable[[ThinBody], Elements]:
    return lambda body: elements(body.net, body.positions, *arguments)


def _load(key: Key, channel: int, body: ThinBody) -> Elements:
    held = np.flatnonzero(body.selections[key])
    return Elements(
        ElementKind.LOAD, held[:, None], lambda _: body.size_fractions(key)[held], channel=channel
    )


def _muscle(key: Key, channel: int, chosen: np.ndarray, direction: Any, body: ThinBody) -> Elements:
    """Returns a muscle's elements. Each pulls with stiffness * rest length * active strain."""
    springs = body.elements[0]
    pairs, reach = springs.vertices[chosen], springs.rest[chosen]
    if direction is not None:
        spans = body.positions[pairs[:, 1]] - body.positions[pairs[:, 0]]
        reach = (spans @ (np.array(direction) / np.linalg.norm(direction))) ** 2 / reach
    pull = springs.stiffness({"stretch_stiffness": 1.0})[chosen] * reach
    return Elements(
        ElementKind.MUSCLE,
        pairs,
        lambda material: pull * make.mean_at(material[key], pairs),
        channel=channel,
    )
