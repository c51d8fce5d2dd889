"""Laying out cloths and ropes, and choosing their elements."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from taichi_sim.bodies.base import describe_bounds
from taichi_sim.bodies.cloth_rope import drives, grids, threads
from taichi_sim.bodies.cloth_rope.body import ThinBody, vertex_sizes
from taichi_sim.bodies.cloth_rope.choosing import takes_springs
from taichi_sim.bodies.cloth_rope.markers import is_off_axis
from taichi_sim.bodies.cloth_rope.rods import Clamp, Rod
from taichi_sim.bodies.cloth_rope.shells import Shell
from taichi_sim.bodies.cloth_rope.spec import Cloth, Rope
from taichi_sim.bodies.rest import RestShape, Varied, layout_of
from taichi_sim.constraints.pins import PIN_CHANNELS, TANGENT, PinConstraint, build_pin
from taichi_sim.errors import InputError
from taichi_sim.geometry import weave
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.cavities import enclosed
from taichi_sim.geometry.flips import without_slivers
from taichi_sim.geometry.forms import require_sized
from taichi_sim.geometry.frames import axes_of, unit
from taichi_sim.geometry.nets import Net, build_net, corner_signs, lengths, texture_of
from taichi_sim.geometry.solids import Solid
from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.keys import Key
from taichi_sim.scene.net_shapes import Grid, Line
from taichi_sim.scene.patterns import Pattern
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.shapes import Mesh
from taichi_sim.sensors.places import places_of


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
        self._pin_channel = first_pin
        self.signals: list[Key] = []
        """The keys of the muscles, loads and chambers, whose channels follow those of the pins."""
        self.chambers: list[drives.ClothWall] = []
        pins = sum(len(spec.pins) for spec in specs.values())
        self._first_signal = first_pin + PIN_CHANNELS * pins
        laid_out = [self._lay_out(*each) for each in specs.items()]
        # Rods share a kernel and a recorded field, so either all ropes have directors or none.
        self._has_rods = any(map(self._may_twist, laid_out))
        self.bodies = [self._with_elements(body) for body in laid_out]
        self.channel_stop = self._first_signal + len(self.signals)

    def _lay_out(self, name: str, spec: Cloth | Rope) -> ThinBody:
        key, layout, panels = ("bodies", name), layout_of(spec), None
        try:
            if isinstance(spec, Cloth) and isinstance(layout, Pattern):
                panels, net = self._sewn(layout, spec.material.thickness)
            else:
                net = build_net(layout, self._scene.dimensions)
            if isinstance(layout, Mesh):
                near = 1e-4 * np.median(lengths(net.vertices, net.edges))
                held = [
                    self._solid(pin).distance(net.vertices) <= near for pin in spec.pins.values()
                ]
                net = without_slivers(net, held, partial(texture_of, layout, net))
            require_sized(spec.shape, np.ptp(net.vertices, axis=0).max())
        except InputError as error:
            raise self._scene.source.placed(error, (*key, "shape")) from None
        x, warps, flat = net.vertices, None, None
        if isinstance(spec, Cloth) and not takes_springs(self._scene, name, net):
            warps = None if panels else self._warps(key, spec, net)
            flat = panels.flat(layout) if panels else weave.flattened(x[net.faces], warps)  # type: ignore[arg-type]
        sizes = vertex_sizes(net, x, flat, spec.shape)
        points = slice(self._points, self._points + len(x))
        self._points = points.stop
        spacing = float(np.median(lengths(x, net.edges)))
        bounds = (x.min(axis=0), x.max(axis=0))
        rest = RestShape(key, spec, bounds, spacing, self._varied((*key, "shape")))
        body = ThinBody(name, points, x, sizes, spacing, {}, rest, spec, net, [], [], [])
        body.pins.extend(build_pin(self._scene, body, pin) for pin in spec.pins)
        return replace(body, warps=warps, panels=panels, flat=flat)

    def _sewn(self, shape: Pattern, thickness: float) -> tuple[Any, Net]:
        from taichi_sim.geometry.panels import mesh_panels  # slow to load
        from taichi_sim.geometry.sewing import sew

        rigid: list[Any] = [
            each
            for each in self._scene.bodies.values()
            if each.is_obstacle and not each.is_articulated
        ]
        solids = [build_solid(each.shape, 3) for each in (*self._scene.colliders.values(), *rigid)]
        panels = mesh_panels(shape)
        return panels, sew(panels, solids, thickness / 2, unit(np.array(self._scene.gravity)))

    def _warps(self, key: Key, spec: Cloth, net: Net) -> np.ndarray:
        material = spec.material
        bending = material.bending_length or material.bending_stiffness
        if _is_isotropic(spec) and not isinstance(bending, tuple):
            return weave.any_warps(net.faces)
        try:
            if spec.warp:
                return weave.warps_along(net.vertices[net.faces], spec.warp)
            if (uvs := texture_of(layout_of(spec), net)) is not None:
                return weave.warps_of(uvs)
        except InputError as error:
            raise self._scene.source.placed(
                error, (*key, "warp" if spec.warp else "shape")
            ) from None
        cause = "is a woven fabric, but its mesh has no UV coordinates to say how the warp runs"
        raise self._scene.source.error(
            (*key, "material"), cause, "Give the cloth a `warp: [x, y, z]`."
        )

    def _may_twist(self, body: ThinBody) -> bool:
        """Returns whether a body is a rope that needs directors. A round, straight one that nothing
        holds across its axis has no twist, since its section has next to no inertia."""
        spec = body.spec
        if isinstance(spec, Cloth) or self._scene.dimensions == 2:
            return False
        places = [
            np.array(each.at) for each in self._scene.markers.values() if each.body == body.name
        ]
        for sensor in (each for each in self._scene.sensors.values() if each.on == body.name):
            places += [*places_of(sensor, body)]
        if any(is_off_axis(body, each) for each in places):
            return True
        material = spec.material
        if material.bending_stiffness == 0 and not self._varied((*body.key, "material")):
            return False
        is_straight = isinstance(spec.shape, Line) and not spec.lattice
        held = [
            self._solid(each).distance(body.positions) <= margin * body.spacing
            for each in self._scene.attachments.values()
            for name, margin in ((each.body, 1e-4), (each.to, 1.0))
            if name == body.name
        ]
        return bool(
            isinstance(material.bending_stiffness, tuple)
            or material.rest_curvature is not None
            or material.rest_twist is not None
            or (spec.rest_shape == "initial" and not is_straight)
            or body.net.is_closed
            or any(each[body.net.edges].all(axis=1).any() for each in held)
            or any(self._may_hold_twist(body, pin) for pin in body.pins)
        )

    def _may_hold_twist(self, body: ThinBody, pin: PinConstraint) -> bool:
        if pin.spec.direction:
            return True
        if _starts_closed(pin):
            return bool(self._possible(body, pin)[body.net.edges].all(axis=1).any())
        width = np.linalg.norm(np.ptp(pin.region.bounds, axis=0))
        return bool(width > lengths(body.positions, body.net.edges).min())

    def _with_elements(self, body: ThinBody) -> ThinBody:
        spec, key = body.spec, body.key
        fixed = clamped = np.zeros(len(body.sizes), dtype=bool)
        clamps = []
        for pin in body.pins:
            held = self._possible(body, pin)
            fixed = fixed | (held & pin.permanent)
            if pin.spec.direction is not None:
                clamped = clamped | (held & pin.permanent)
                direction = unit(np.array(pin.spec.direction)) if _starts_closed(pin) else None
                clamps.append(Clamp(held, direction, pin.permanent, self._pin_channel + TANGENT))
            self._pin_channel += PIN_CHANNELS
        if isinstance(spec, Rope):
            body = self._as_rope(body, spec, fixed, clamped, clamps)
        else:
            body = _as_grid(body, fixed) if body.flat is None else _as_shell(body, spec)
        for member, load in spec.loads.items():
            at = (*key, "loads", member)
            body.selections[at] = self._select(body, at, self._solid(load), body.positions)
            for point in range(load.control_points):
                body.add(partial(drives.load, at, body.blend(at, point), self._channel(at)))
        for member in spec.muscles:
            self._add_muscle(body, member)
        for member in spec.chambers:
            self._add_chamber(body, (*key, "chambers", member))
        if body.is_cloth and self._scene.air.density:
            body.add(drives.sails)
        return body

    def _as_rope(
        self,
        body: ThinBody,
        spec: Rope,
        fixed: np.ndarray,
        clamped: np.ndarray,
        clamps: list[Clamp],
    ) -> ThinBody:
        net, curved = body.net, spec.rest_shape == "initial"
        if spec.normal:
            across = np.cross(unit(np.array(spec.normal)), axes_of(net.vertices[net.edges[0]]))
            if np.linalg.norm(across) < weave.STEEPEST:
                raise self._scene.source.error((*body.key, "normal"), "points along the rope")
        body.add(lambda own: threads.rope_springs(net, own.positions))
        if not self._has_rods:
            body.add(
                lambda own: threads.bends(own.positions, net.triples, fixed, clamped, curved=curved)
            )
            for clamp in clamps:
                body.add(partial(_clamps_in_2d, clamp))
            return body
        for each in self._scene.attachments.values():
            if each.body == body.name and not isinstance(
                self._scene.bodies.get(each.to), Cloth | Rope
            ):
                fixed = fixed | (self._solid(each).distance(body.positions) <= 1e-4 * body.spacing)
        rod = Rod(net, spec.normal, clamps)
        makers: list[Any] = [rod.director_springs, rod.sections, rod.tethers]
        makers += [partial(rod.clamp, curved=curved, clamp=clamp) for clamp in clamps]
        if len(net.triples):
            makers.append(partial(rod.joints, curved=curved, fixed=fixed, clamped=clamped))
        for make in makers:
            body.add(partial(_at_rest, make))
        return replace(body, directors=rod)

    def _possible(self, body: ThinBody, pin: PinConstraint) -> np.ndarray:
        """Returns a mask of the vertices that a pin may hold. Those of one with a `grab` or a
        `grip` are known only when it closes."""
        if not _starts_closed(pin):
            return np.ones(len(body.sizes), dtype=bool)
        return self._select(body, pin.key, pin.region, self._start(body))

    def _start(self, body: ThinBody) -> np.ndarray:
        """Returns the starting positions. An `initial` run of other bodies is refused later."""
        initial = self._scene.initial
        if initial is None:
            return body.positions
        if initial.run is None:
            return body.recorded(self._scene)[0]
        moved = read_frame(initial.run, initial.time)["positions"][0, body.points]
        return moved if moved.shape == body.positions.shape else body.positions

    def _add_muscle(self, body: ThinBody, name: str) -> None:
        key, spec = (*body.key, "muscles", name), body.spec.muscles[name]
        pieces = drives.muscle_pieces(body)
        middles = body.positions[pieces].mean(axis=1)
        chosen = np.flatnonzero(self._select(body, key, self._solid(spec), middles))
        body.selections[key] = np.isin(np.arange(len(body.sizes)), pieces[chosen])
        body.add(partial(drives.muscle, key, self._channel(key), chosen, spec.direction))

    def _add_chamber(self, body: ThinBody, key: Key) -> None:
        net = body.net
        if open_edges := 2 * len(net.edges) - 3 * len(net.faces):
            cause = f"needs a closed cloth, but '{body.name}' has {abs(open_edges):,} open edges"
            raise self._scene.source.error(key, cause, "Close its holes, or sew them up.")
        faces = np.where(corner_signs(net)[:, :1] > 0, net.faces, net.faces[:, ::-1])
        faces = faces if enclosed((net.vertices, faces)) >= 0 else faces[:, ::-1]
        self.chambers.append(drives.ClothWall(key, faces + body.points.start))
        body.add(partial(drives.pressures, faces, self._channel(key)))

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


def _starts_closed(pin: PinConstraint) -> bool:
    return not pin.spec.grab and pin.spec.grip is None


def _is_isotropic(spec: Cloth) -> bool:
    material = spec.material
    is_woven = isinstance(material.stretch_stiffness, tuple) or material.shear_stiffness is not None
    return spec.shape.type == "mesh" and not (is_woven or spec.warp)


def _as_grid(body: ThinBody, fixed: np.ndarray) -> ThinBody:
    net, shape = body.net, body.spec.shape
    assert isinstance(shape, Grid)
    body.add(lambda own: grids.grid_springs(own.positions, shape))
    body.add(lambda own: grids.twists(net, own.positions, shape))
    body.add(lambda own: grids.grid_bends(net, own.positions, shape, 0, fixed))
    body.add(lambda own: grids.grid_bends(net, own.positions, shape, 1, fixed))
    return body


def _as_shell(body: ThinBody, spec: Cloth) -> ThinBody:
    shell = Shell(body.net, body.flat, body.sizes, _is_isotropic(spec))
    body.add(lambda own: shell.triangles(own.positions, own.flat, spec.rest_shape == "initial"))
    body.add(lambda own: shell.director_springs(own.sizes))
    return replace(body, directors=shell)


def _at_rest(make: Any, body: ThinBody) -> Any:
    return make(body.positions)


def _clamps_in_2d(clamp: Clamp, body: ThinBody) -> Any:
    return threads.clamps(body.net, body.positions, clamp.possible, clamp.channel)
