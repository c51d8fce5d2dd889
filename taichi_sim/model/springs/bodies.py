"""A cloth or a rope as vertices and elements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.nets import Net, build_net, lengths
from taichi_sim.geometry.solids import Primitive, Solid, in_space
from taichi_sim.model.springs import elements as make
from taichi_sim.model.springs.elements import Elements, Kind, Material
from taichi_sim.model.springs.grippers import FIRST_PIN, MAX_PINS, PIN_CHANNELS, TANGENT, Pin
from taichi_sim.model.system import Body, describe_bounds
from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.shapes import Mesh
from taichi_sim.scene.thin import Cloth, Grid, Rope

LARGEST_UNSIZED = 20.0
"""[m]. A larger mesh of cloth is taken for one in other units."""


@dataclass(frozen=True)
class ThinBody(Body):
    spec: Cloth | Rope
    net: Net
    pins: list[Pin]
    elements: list[Elements]
    """The springs come first."""

    @property
    def is_cloth(self) -> bool:
        return isinstance(self.spec, Cloth)

    @property
    def faces(self) -> np.ndarray:
        return self.net.faces

    def material(self, numbers: Numbers) -> Material:
        own = {
            str(key[-1]): value
            for key, value in numbers.items()
            if key[:-1] == (*self.key, "material")
        }
        return own | {"air_density": numbers.get(("air", "density"), 0.0)}

    def mass(self, numbers: Numbers) -> Any:
        """[kg], (points,)"""
        density = self.material(numbers)["area_density" if self.is_cloth else "linear_density"]
        return density * self.sizes + self.added_mass(numbers)

    def radius(self, numbers: Numbers) -> Any:
        """How far the material reaches from the vertices, edges and faces [m]."""
        material = self.material(numbers)
        return material["thickness"] / 2 if self.is_cloth else material["radius"]

    def nearest(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the face or the segment that holds the closest point."""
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
    """Builds the bodies in order, and hands out their control channels."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._points = scene, 0
        self.pins: list[Pin] = []
        self.signals: list[Key] = []
        """The muscles and the loads whose channels follow those of the pins."""
        pins = sum(len(spec.pins) for spec in scene.bodies.values())
        if pins > MAX_PINS:
            fix = "One pin's region may be a union of many shapes."
            raise scene.source.error(("bodies",), f"have more than {MAX_PINS} pins", fix)
        self._first_signal = FIRST_PIN + PIN_CHANNELS * pins

    def build(self, name: str, spec: Cloth | Rope) -> ThinBody:
        key, net = ("bodies", name), self._net(("bodies", name, "shape"), spec)
        if isinstance(spec.shape, Grid):
            springs, sizes = make.grid_springs(net, spec.shape)
        else:
            springs, sizes = (make.mesh_springs if isinstance(spec, Cloth) else make.rope_springs)(
                net
            )
        points = slice(self._points, self._points + len(sizes))
        self._points, spacing = points.stop, float(np.median(lengths(net.vertices, net.edges)))
        body = ThinBody(name, points, net.vertices, sizes, spacing, {}, spec, net, [], [springs])
        self._add_pins_and_bending(body)
        for member, load in spec.loads.items():
            at = (*key, "loads", member)
            held = body.selections[at] = self._select(body, at, self._solid(load), net.vertices)
            if load.force is not None:
                vertices, shares = np.flatnonzero(held)[:, None], body.shares(at)[held]
                body.elements.append(
                    self._driven(at, Elements(Kind.LOAD, vertices, _constant(shares)))
                )
        for member in spec.muscles:
            body.elements.append(self._muscle(body, member))
        if body.is_cloth and self._scene.air.density:
            body.elements.append(make.sails(net))
        return body

    def _net(self, key: Key, spec: Cloth | Rope) -> Net:
        try:
            net = build_net(spec.shape, self._scene.dimensions)
        except InputError as error:
            raise (error if error.file else self._scene.source.error(key, error.cause)) from None
        size = np.ptp(net.vertices, axis=0).max()
        if isinstance(spec.shape, Mesh) and not spec.shape.sized_by and size > LARGEST_UNSIZED:
            fix = "If it is in millimetres, add `units: mm`; if it is not, `units: m`."
            raise self._scene.source.error(key, f"is {size:.3g} m across", fix)
        return net

    def _add_pins_and_bending(self, body: ThinBody) -> None:
        net, nowhere = body.net, np.zeros(len(body.sizes), dtype=bool)
        fixed, clamped = nowhere.copy(), nowhere.copy()
        for name, spec in body.spec.pins.items():
            key, region = (*body.key, "pins", name), self._solid(spec)
            center = (
                region.center if isinstance(region, Primitive) else np.mean(region.bounds, axis=0)
            )
            pivot = in_space(np.array(spec.pivot or center))
            if (spec.release or 0) >= self._scene.duration:
                spec = spec.model_copy(update={"release": None})
            pin = Pin(key, spec, region, pivot, body.points, 1e-4 * body.spacing)
            # Otherwise its vertices are known only when it closes.
            from_start = not spec.grab and spec.grip is None
            held = self._select(body, key, region, self._start(body)) if from_start else ~nowhere
            fixed |= held & (pin.permanent and from_start)
            if spec.direction is not None:
                clamped |= held & (pin.permanent and from_start)
                channel = FIRST_PIN + PIN_CHANNELS * len(self.pins) + TANGENT
                body.elements.append(make.clamps(net, held, channel))
            body.pins.append(pin)
            self.pins.append(pin)
        curved = body.spec.rest_shape == "initial"
        if isinstance(body.spec.shape, Grid):
            body.elements.extend(make.grid_bending(net, body.spec.shape, fixed))
        elif body.is_cloth:
            body.elements.append(make.hinges(net, curved, fixed))
        else:
            thread = np.arange(len(body.sizes))[None]
            body.elements.append(make.bends(net, thread, 1.0, curved, fixed, clamped))

    def _start(self, body: ThinBody) -> np.ndarray:
        """A run of other bodies is refused later, once all are built."""
        initial = self._scene.initial
        if initial is None:
            return body.positions
        moved = read_frame(initial.run, initial.time)["positions"][0, body.points]
        return moved if moved.shape == body.positions.shape else body.positions

    def _muscle(self, body: ThinBody, name: str) -> Elements:
        """Shortening a rest length by a strain adds a pull of stiffness * length * strain."""
        key, spec, springs = (*body.key, "muscles", name), body.spec.muscles[name], body.elements[0]
        start, end = body.positions[springs.vertices.T]
        chosen = np.flatnonzero(self._select(body, key, self._solid(spec), (start + end) / 2))
        reach = springs.rest[chosen]
        if spec.direction is not None:
            fibre = np.array(spec.direction) / np.linalg.norm(spec.direction)
            reach = ((end - start)[chosen] @ fibre) ** 2 / reach
        body.selections[key] = np.isin(np.arange(len(body.sizes)), springs.vertices[chosen])

        def pull(material: Material) -> Any:
            return springs.stiffness({"stretch_stiffness": 1.0})[chosen] * reach

        return self._driven(key, Elements(Kind.MUSCLE, springs.vertices[chosen], pull))

    def _driven(self, key: Key, elements: Elements) -> Elements:
        self.signals.append(key)
        return replace(elements, channel=self._first_signal + len(self.signals) - 1)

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


def _constant(values: np.ndarray) -> Any:
    return lambda _: values
