"""A rope that twists: a discrete elastic rod, with a director on each segment.

Director i belongs to the segment that starts at vertex i. The last one of an open rope is zero.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.cloth_rope import strains
from taichi_sim.bodies.cloth_rope.directors import Directors
from taichi_sim.bodies.cloth_rope.elements import (
    Bound,
    ElementKind,
    Elements,
    Material,
    mean_at,
    over,
    penalty,
    springs,
)
from taichi_sim.bodies.cloth_rope.threads import bent_lengths
from taichi_sim.formulas.symbolic import of_arrays
from taichi_sim.geometry.frames import (
    axes_of,
    cross,
    dot,
    first_normal,
    transported,
    unit,
    untwisted,
)
from taichi_sim.geometry.nets import Net, lengths, norms

SLOWEST = 1400.0
"""The least frequency [rad/s] with which a director keeps its place in a limp rope."""
LIGHT = 1e-3
"""A clamp's director has this share of a segment's mass, and its tether of a joint's stiffness."""


class Clamp(NamedTuple):
    """A pin with a `direction`."""

    possible: np.ndarray
    """A mask of the vertices that it may come to hold."""
    direction: np.ndarray | None
    """Its unit direction, if it is closed at the start."""
    is_permanent: bool
    channel: int


class Rod(Directors):
    def __init__(self, net: Net, normal: Sequence[float] | None, clamps: list[Clamp]) -> None:
        self._net, self._count, self.clamps = net, len(net.vertices), clamps
        self._first_tangent = axes_of(net.vertices[net.edges[0]])
        self._normal = first_normal(self._first_tangent, normal)
        self.grips = np.flatnonzero(sum(each.possible for each in clamps))
        self._segments = np.minimum(np.append(range(self._count), self.grips), len(net.edges) - 1)
        """The segment that each director lies on."""
        self.carriers = net.edges[self._segments]
        self._is_used = np.arange(self._count) < len(net.edges)

    def masses(self, x: Any, sizes: Any, material: Material) -> Any:
        shares = np.append(np.ones(self._count), np.full(len(self.grips), LIGHT))
        return shares * self._segment_masses(x, material)[self._segments]

    def at_start(self, x: Any, start: Any, material: Material, stored: Mapping[str, Any]) -> Any:
        rates = np.zeros((len(self), 3))
        if "directors" in stored:
            own = unit(stored["directors"][self._is_used])
            rates[: self._count] = stored["director_rates"] / norms(stored["directors"][0])
        else:
            own = self.untwisted(start)
        spare = np.zeros((self._count - len(own), 3))
        grips = self._of_clamps(start, own)[self.grips] if len(self.grips) else spare[:0]
        return anp.stack([anp.concatenate([own, spare, grips]), rates]) * gyration(material)

    def held(self, vertices: np.ndarray) -> np.ndarray:
        whole = vertices[self.carriers[: self._count]].all(axis=1) & self._is_used
        return np.append(whole, vertices[self.grips])

    def untwisted(self, x: Any) -> Any:
        """Returns the unit directors of the rod at x, (segments, 3). It has no twist, but for what
        a closed one needs to meet itself, which is spread evenly."""
        tangents = axes_of(x[self._net.edges])
        first = transported(self._normal, self._first_tangent, tangents[0])
        return untwisted(tangents, first, self._net.is_closed)

    def joints(self, x: Any, curved: bool, fixed: np.ndarray, clamped: np.ndarray) -> Elements:
        triples = self._net.triples
        length = anp.stack([lengths(x, triples[:, :2]), lengths(x, triples[:, 1:])])
        bent = bent_lengths(length, triples, fixed, clamped)
        rest = self._angles(x, self.untwisted(x)) if curved else 0.0
        levers = getval(1 / length).T @ [[1, 1, 0], [0, 1, 1]]
        members = np.hstack([triples, self._count + triples[:, :2]])
        return _joints(ElementKind.JOINT, members, bent, rest, 1.0, levers)

    def clamp(self, x: Any, curved: bool, clamp: Clamp) -> Elements:
        """Returns joints, half a segment long, between a pin and each segment that may leave it."""
        segments, ends = np.nonzero(clamp.possible[self._net.edges])
        edges, sides = self._net.edges[segments], 1.0 - 2 * ends[:, None]
        vertices, length = self._net.edges[segments, ends], lengths(x, edges)
        rest: Any = 0.0
        if curved and len(self._net.triples):
            own = self.untwisted(x)
            turns = self._angles(x, own)[self._joint_at(vertices)]
            rest = sides * turns / 2
            if clamp.direction is not None:
                # Any direction between the segment and the next is a tangent of the rest shape.
                pins = self._of_clamps(x, own)[vertices]
                X = anp.concatenate([x[edges], own[segments][:, None], pins[:, None]], axis=1)
                along = clamp.direction[:, None]
                rest = anp.transpose(of_arrays(strains.clamp_angles, _last(X), along, numpy=anp))
                most, size = (anp.sqrt(dot(each, each) + 1e-20) for each in (turns, rest))
                rest = rest * anp.minimum(most / size, 1.0)
        grips = 2 * self._count + np.searchsorted(self.grips, vertices)
        members = np.column_stack([edges, self._count + segments, grips])
        levers = np.outer(getval(1 / length), [1, 1])
        return _joints(
            ElementKind.ROD_CLAMP, members, length / 2, rest, sides, levers, clamp.channel
        )

    def director_springs(self, x: Any) -> Elements:
        def fields(material: Material) -> dict[str, Any]:
            return self._penalty(x, material) | {"rest": gyration(material)}

        return springs(ElementKind.DIRECTOR, self._count + self._net.edges[:, :1], fields, 1.0)

    def sections(self, x: Any) -> Elements:
        def bound(material: Material) -> Bound:
            # Its spring is at right angles to that on the director's length, which bounds both.
            own, lever = self._penalty(x, material), gyration(material) / lengths(x, edges)
            rows = (own["stiffness"] * lever)[:, None] * np.outer(1 + 2 * lever, [1, 1, 0])
            rows[:, 2] = 2 * own["stiffness"] * lever
            return Bound(rows, own["damping"][:, None] * rows)

        edges = self._net.edges
        members = np.column_stack([edges, self._count + edges[:, 0]])
        return Elements(ElementKind.SECTION, members, lambda own: self._penalty(x, own), bound)

    def tethers(self, x: Any) -> Elements:
        """Returns springs that keep a clamp's director beside the rod's, until the clamp closes."""
        opening = np.zeros(self._count, bool)
        for clamp in self.clamps:
            opening |= clamp.possible & (not clamp.is_permanent)
        own = self._count + np.flatnonzero(opening[self.grips])
        segments = self._segments[own]
        edges = self._net.edges[segments]

        def fields(material: Material) -> dict[str, Any]:
            rigidity = mean_at(material["twist"] + 0.1 * material["bending"][0], edges)
            stiffness = LIGHT * rigidity / (lengths(x, edges) * gyration(material) ** 2)
            return penalty(stiffness, LIGHT * self._segment_masses(x, material)[segments])

        return springs(
            ElementKind.TETHER, self._count + np.column_stack([segments, own]), fields, 1.0
        )

    def twist_rate(self, x: np.ndarray, material: Material) -> float:
        """Returns a joint's stiffness against twist over a segment's inertia [1/s²]."""
        edges = self._net.edges
        inertia = self._segment_masses(x, material) * gyration(material) ** 2
        return float(np.median(mean_at(material["twist"], edges) / (lengths(x, edges) * inertia)))

    def twists(self, x: np.ndarray, directors: np.ndarray) -> np.ndarray:
        """Returns the twist at each joint [rad]."""
        return self._angles(x, directors)[:, 2]

    def _segment_masses(self, x: Any, material: Material) -> Any:
        return lengths(x, self._net.edges) * mean_at(material["linear_density"], self._net.edges)

    def _penalty(self, x: Any, material: Material) -> dict[str, Any]:
        """Returns springs as stiff as the joints. Stiffer ones would slow Newton's method."""
        edges, mass = self._net.edges, self._segment_masses(x, material)
        length = lengths(x, edges)
        stiffness = mean_at(_rigidity(material), edges) / (length * gyration(material) ** 2)
        stretch = mean_at(material["stretch"][0], edges) / length
        return penalty(anp.maximum(stiffness, anp.minimum(SLOWEST**2 * mass, stretch / 2)), mass)

    def _angles(self, x: Any, directors: Any) -> Any:
        triples = self._net.triples
        X = anp.concatenate([x[triples], directors[triples[:, :2]]], axis=1)
        return anp.transpose(of_arrays(strains.joint_angles, _last(X), numpy=anp))

    def _joint_at(self, vertices: np.ndarray) -> np.ndarray:
        """Returns the joint at each vertex, or at an end the nearest."""
        count = len(self._net.triples)
        return (
            (vertices - 1) % count if self._net.is_closed else np.clip(vertices - 1, 0, count - 1)
        )

    def _of_clamps(self, x: Any, directors: Any) -> Any:
        """Returns the unit director that a clamp has at each vertex, (vertices, 3)."""
        vertices, segments = np.arange(self._count), self._segments[: self._count]
        tangents, own = axes_of(x[self._net.edges])[segments], directors[segments]
        if len(self._net.triples):
            half = self._angles(x, directors)[self._joint_at(vertices), 2:] / 2
            half = half * np.where(self._is_used, -1, 1)[:, None]
            own = anp.cos(half) * own + anp.sin(half) * cross(tangents, own)
        for clamp in (each for each in self.clamps if each.direction is not None):
            own = anp.where(
                clamp.possible[:, None], transported(own, tangents, clamp.direction), own
            )
        return own


def gyration(material: Material) -> Any:
    """Returns the radius of gyration of a rod's section about its axis [m]. It is that of a solid
    wire, but no less than keeps waves of twist slower than those of stretch."""
    least = 1.5 * anp.max(_rigidity(material) / material["stretch"][0])
    return anp.sqrt(anp.maximum(material["radius"] ** 2 / 2, least))


def _rigidity(material: Material) -> Any:
    """Returns a measure of the greatest of the rigidities [N m²]."""
    return anp.maximum(sum(material["bending"]) / 2, material["twist"])


def _last(rows: Any) -> Any:
    return anp.moveaxis(rows, 0, -1)


def _joints(
    kind: ElementKind,
    members: np.ndarray,
    length: Any,
    rest: Any,
    sides: Any,
    levers: np.ndarray,
    channel: int = 0,
) -> Elements:
    """Returns joints that stand for a `length` of the rod. `sides` is -1 for one that runs against
    it, and `levers` are its vertices'."""
    vertices = members[:, : levers.shape[1]]

    def fields(material: Material) -> dict[str, Any]:
        rigidities, curvatures = (
            anp.stack([mean_at(each, vertices) for each in own], axis=1)
            for own in ((*material["bending"], material["twist"]), material["curvature"])
        )
        return {
            "stiffness": rigidities * over(1.0, length)[:, None],
            "rest": rest + sides * curvatures * length[:, None],
            "damping": mean_at(material["bending_damping"], vertices),
        }

    def bound(material: Material) -> Bound:
        # A bend of θ couples the twist to the vertices, by about θ / 2.
        own = fields(material)
        bending, twist = own["stiffness"][:, :2].max(axis=1), own["stiffness"][:, 2]
        rows = (bending + twist / 4)[:, None] * levers * levers.sum(axis=1, keepdims=True)
        turning = (2 * twist + bending / 4) / gyration(material) ** 2
        # A clamp is either held, or does not act.
        rows = np.column_stack([rows, turning, turning * (kind == ElementKind.JOINT)])
        return Bound(rows, own["damping"][:, None] * rows)

    return Elements(kind, members, fields, bound, channel)
