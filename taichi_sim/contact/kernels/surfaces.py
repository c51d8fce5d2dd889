"""All that may touch in an implicit step, as one set of vertices, and the terms of pairs of them.

The vertices are the model's points, and then those that move with a carrier: the obstacles'
features, the corners of their triangles, and the contact samples of rigid pieces.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffer
from taichi_sim.contact.kernels import sticking
from taichi_sim.contact.kernels.barrier import distance_term, holders, pair_term
from taichi_sim.contact.kernels.carriers import OBSTACLE, Carriers
from taichi_sim.contact.kernels.sides import Side, Sides
from taichi_sim.geometry.distances import Sampled
from taichi_sim.geometry.solids import FAR, in_space
from taichi_sim.kernels.energies import Batches, CarriedPoints, Energies, SoftSurface
from taichi_sim.kernels.launch import NONE
from taichi_sim.kernels.rules import RuleBatch
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import TermBatch
from taichi_sim.model.inputs import Inputs

_FAMILY_BITS = 56


class Pairs(NamedTuple):
    """Pairs that may touch, in the order of their keys. Those of one kind of term lie together."""

    keys: np.ndarray
    members: np.ndarray
    """Four vertices and whether they are two edges; or a vertex, an obstacle, and the index of any
    `PiecePair`. (pairs, 5)"""
    caps: np.ndarray
    """The upper limit on each pair's contact distance [m]."""

    @classmethod
    def joining(cls, parts: Sequence["Pairs"]) -> "Pairs":
        none = cls(np.zeros(0, int), np.zeros((0, 5), np.int32), np.zeros(0))
        every = cls(*map(np.concatenate, zip(none, *parts, strict=True)))
        return every.of(np.unique(every.keys, return_index=True)[1])

    @property
    def are_to_obstacles(self) -> bool:
        """Whether they meet signed distances. It is for pairs that are all of one sort."""
        return bool(len(self.keys) and self.keys[0] >> _FAMILY_BITS >= EXACT)

    def of(self, chosen: Any) -> "Pairs":
        return Pairs(*(each[chosen] for each in self))


def _family(first: int, is_first_carried: bool, second: int, is_second_carried: bool) -> Sides:
    return Sides(Side(first, is_first_carried), Side(second, is_second_carried))


FAMILIES = (
    *((_family(1, carried, 3, False), False) for carried in (False, True)),
    (_family(1, False, 3, True), False),
    *((_family(2, carried, 2, False), False) for carried in (False, True)),
    *(
        (_family(1, rigid, 0, True), sampled)
        for sampled in (False, True)
        for rigid in (False, True)
    ),
)
"""The sides of each kind of contact term, and whether it reads a sampled field."""
VERTEX_FACE, VERTEX_MESH, EDGE_EDGE, EXACT, SAMPLED = 0, 2, 3, 5, 7
"""Indices into `FAMILIES`. The next index is for a first side that is carried."""


def keys_of(families: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return families << _FAMILY_BITS | first.astype(int) << _FAMILY_BITS // 2 | second.astype(int)


class Surfaces:
    def __init__(self, at: StepInputs, carriers: Carriers, parts: Sequence[Energies]) -> None:
        self.at, self.carriers, self._system = at, carriers, at.model.system
        system, self.points = self._system, at.model.points
        soft = [each.surface for each in parts if each.surface]
        self.surface = SoftSurface.joining(soft) if soft else None
        self._soft = self.surface.vertices if self.surface else np.zeros(0, int)
        none = CarriedPoints(np.zeros(0, int), np.zeros((0, 2), int), _no_rows, _no_radii)
        features = next((each.features for each in parts if each.features), none)
        self._rigid_friction = [at.constant(each.friction) for each in parts if each.friction]
        self._rigid_width = min((each.overlap for each in parts if each.overlap), default=FAR)
        self._triangles = {
            index: each.solid.triangles
            for index, each in enumerate(system.obstacles)
            if self.surface and isinstance(each.solid, Sampled) and each.solid.triangles
        }
        sets = [features, self._mesh_corners(), self._contact_samples()]
        starts = self.points + np.cumsum([0, *(len(each.owners) for each in sets)])
        self.features, self._corners, self._samples = (
            np.arange(*ends) for ends in pairwise(starts)
        )
        self.feature_edges = features.edges + self.points
        self.owners = np.concatenate([each.owners for each in sets]).astype(int)
        """The obstacle of each carried vertex."""
        sizes = [len(body.sizes) for body in system.bodies]
        self.groups = np.append(
            np.repeat(range(len(sizes)), sizes), len(system.soft_bodies) + self.owners
        )
        """Each vertex's column in `ForceSensors`: its soft body, or its obstacle."""

        self._insets = np.zeros(len(self.groups))
        if self.surface:
            self._insets[: system.soft_points] = self.surface.insets
            self._lay_out_friction()

        def arms(inputs: Inputs) -> Any:
            local = anp.concatenate([each.positions(inputs) for each in sets])
            return carriers.arms(inputs, self.owners, local)

        def radii(inputs: Inputs) -> Any:
            soft = self.surface.radii(inputs) if self.surface else np.zeros(0)
            centres = np.zeros(self.points - system.soft_points)
            return anp.concatenate([soft, centres, *(each.radii(inputs) for each in sets)])

        self.arms, self.radii = at.constant(arms), at.constant(radii)
        self._inverse_masses = np.append(
            at.constant(lambda own: 1 / system.contact_masses(own)), at.zeros[0]
        )
        self._lay_out_fields()
        self.to_obstacles = Pairs.joining(list(self._find_obstacle_pairs()))
        """Every pair of a vertex and a signed distance."""
        self.batches = self._lay_out_memory()

    @property
    def mesh_faces(self) -> np.ndarray:
        """The obstacles' own triangles, as vertices."""
        starts = np.cumsum([0, *(len(each.vertices) for each in self._triangles.values())])
        faces = [
            each.faces + at for each, at in zip(self._triangles.values(), starts, strict=False)
        ]
        return self._corners[np.vstack([np.zeros((0, 3), int), *faces])]

    def sizes(self, pairs: Pairs, numbers: np.ndarray) -> np.ndarray:
        """Returns each pair's solid core, and the width of its barrier beyond that [m]."""
        radii, (first, last) = numbers[self.radii], pairs.members.T[[0, 3]]
        is_carried = first >= self.points
        if pairs.are_to_obstacles:
            width = np.where(is_carried, self._rigid_width, radii[first])
            return np.column_stack([radii[first] - width - self._insets[first], width])
        core = radii[first] * is_carried
        return np.column_stack([core, np.minimum(radii[first] + radii[last], pairs.caps) - core])

    def vertices_of(self, pairs: Pairs) -> np.ndarray:
        return pairs.members[:, : 1 if pairs.are_to_obstacles else 4]

    def points_of(self, vertices: np.ndarray) -> np.ndarray:
        """Returns the model's point that each vertex moves with, or NONE for a collider's."""
        carried = self._centres[self.carriers.of_obstacle[self.owners]]
        return np.append(np.arange(self.points), carried)[vertices]

    def groups_of(self, pairs: Pairs) -> np.ndarray:
        """Returns the `groups` of each pair's two sides, (pairs, 2)."""
        groups = self.groups[self.vertices_of(pairs)[:, [0, -1]]]
        if pairs.are_to_obstacles:
            groups[:, 1] = len(self._system.soft_bodies) + pairs.members[:, 1]
        return groups

    def by_family(self, pairs: Pairs) -> dict[int, Pairs]:
        families, starts = np.unique(pairs.keys >> _FAMILY_BITS, return_index=True)
        ends = pairwise([*starts, len(pairs.keys)])
        return {int(each): pairs.of(slice(*own)) for each, own in zip(families, ends, strict=True)}

    def batch(self, family: int, pairs: Pairs) -> TermBatch:
        """Returns the terms of `pairs`, which are all of one family."""
        at, (sides, is_sampled), system = self.at, FAMILIES[family], self._system
        vertices = self.vertices_of(pairs)
        members, arms, ends = [], [], np.split(vertices, [sides.first.points], axis=1)
        for side, end in zip(sides, ends, strict=True):
            if side.is_carried:
                obstacles = (
                    self.owners[end[:, 0] - self.points] if side.points else pairs.members[:, 1]
                )
                members.append(self.carriers.of_obstacle[obstacles])
                arms.append(self.arms[end - self.points])
            else:
                members.append(end)
        nodes, reads, own = sides.gather(self.carriers, members, arms)
        first, second = self.groups_of(pairs).T
        if sides.second.points:
            term = pair_term(sides)
            reads["radii"], own["cap"] = self.radii[vertices[:, ::3]], pairs.caps
            reads["inverse_masses"] = self._inverse_masses[np.minimum(vertices, self.points)]
        else:
            term = distance_term(sides, is_sampled)
            centres = self._centres[members[0]] if sides.first.is_carried else vertices[:, 0]
            other = self._centres[members[1]] if sides.first.is_carried else 0 * centres + NONE
            reads["inverse_masses"] = self._inverse_masses[np.column_stack([centres, other])]
            reads |= {
                "radius": self.radii[vertices[:, 0]],
                "obstacle": self.carriers.shapes[obstacles],
            }
            own |= {"start": self.field_starts[obstacles], "shape": self.field_shapes[obstacles]}
            own |= {"width": self._rigid_width, "weight": self._weights[vertices[:, 0]]}
            own["inset"] = self._insets[vertices[:, 0]]
        sensors = system.force_sensors
        if sides.soft_nodes:
            by, on = (second, first) if sides.first.is_carried else (first, second)
            ends = self._materials[vertices[:, [0, -1]]].T
            if not sides.second.points:
                ends[1] = len(self._friction) + obstacles
            reads["friction"] = self._friction[
                tuple(ends[::-1] if sides.first.is_carried else ends)
            ]
            parts = by * sensors.columns + on
        else:
            reads["friction"] = self._rigid_friction[0][pairs.members[:, 2]]
            parts = sensors.soft_parts + pairs.members[:, 2]
        own["sign"] = -1.0 if sides.first.is_carried and sides.soft_nodes else 1.0
        slots = self._slots[vertices[:, holders(sides)]]
        reads["slips"] = self._slips.old[slots]
        reports = {"force": at.loads[len(sensors.names) + parts, :3], "sums": self.sums[slots]}
        moving = None if self.carriers.moves.any() else sides.soft_nodes
        return TermBatch(at, term, nodes, reads, reports, own, self.table, moving)

    def _lay_out_friction(self) -> None:
        """Gives each soft vertex its row in the table of friction, and each vertex its column."""
        system, rows, count = self._system, [], 0
        for keys, indices in (each.friction_keys() for each in system.soft_subsystems):
            rows.append(count + indices)
            count += len(keys)
        centres = np.zeros(self.points - system.soft_points, int)
        self._materials = np.concatenate([*rows, centres, count + self.owners])
        self._friction = self.at.constant(lambda inputs: inputs[system]["friction"])

    def _mesh_corners(self) -> CarriedPoints:
        corners = [each.vertices for each in self._triangles.values()]
        owners = np.repeat(list(self._triangles), [len(each) for each in corners])
        local, radii = np.vstack([np.zeros((0, 3)), *corners]), np.zeros(len(owners))
        return CarriedPoints(owners, np.zeros((0, 2), int), lambda _: local, lambda _: radii)

    def _contact_samples(self) -> CarriedPoints:
        samples = self._system.pairs.contact_samples
        owners = np.repeat(np.arange(len(samples)), [len(each.inset) for each in samples])
        places = np.vstack([np.zeros((0, 3)), *(in_space(each.places) for each in samples)])
        insets = np.concatenate([np.zeros(0), *(each.inset for each in samples)])

        def of_piece(inputs: Inputs, name: str) -> Any:
            return OBSTACLE.field(anp.reshape(inputs.obstacles, (-1, OBSTACLE.size)), name)[owners]

        def balls(inputs: Inputs) -> Any:
            return insets * anp.minimum(*of_piece(inputs, "half").T[:2])

        return CarriedPoints(
            owners,
            np.zeros((0, 2), int),
            lambda inputs: places * (of_piece(inputs, "half") - balls(inputs)[:, None]),
            lambda inputs: of_piece(inputs, "rounding") + balls(inputs),
        )

    def _lay_out_fields(self) -> None:
        system, runtime = self._system, self.at.runtime
        solids = [each.solid.extruded() for each in system.obstacles]
        fields = [
            each.values if isinstance(each, Sampled) else np.zeros((0,) * 3) for each in solids
        ]
        sizes = np.array([each.size for each in fields], int)
        self.field_starts = np.where(sizes, np.cumsum(sizes) - sizes, NONE)
        self.field_shapes = np.reshape([each.shape for each in fields], (-1, 3))
        values = np.concatenate([np.zeros(0), *(each.ravel() for each in fields)])
        self.table = Buffer.holding(runtime, values, runtime.dtype)
        first = self.carriers.first_body
        self._centres = np.append(np.full(first, NONE), self.carriers.nodes[first:, 0])
        self._weights = np.ones(len(self.groups))
        sampled = self.owners[self._samples - self.points]
        self._weights[self._samples] = [system.pairs.weight(each) for each in sampled]

    def _find_obstacle_pairs(self) -> Iterator[Pairs]:
        system, owners = self._system, self.owners[self._samples - self.points]
        solid = (at for at, each in enumerate(system.obstacles) if not each.solid.is_ghost)
        others = (each for each in solid if each not in self._triangles)
        meetings = [(self._soft, obstacle, NONE) for obstacle in others]
        meetings += [
            (self._samples[owners == pair.first], pair.second, index)
            for index, pair in enumerate(system.pairs)
        ]
        for vertices, obstacle, index in meetings:
            family = (EXACT if self.field_starts[obstacle] == NONE else SAMPLED) + (index != NONE)
            members = np.tile(np.array([0, obstacle, index, 0, 0], np.int32), (len(vertices), 1))
            members[:, 0] = vertices
            keys = keys_of(np.full(len(vertices), family), vertices, members[:, 1])
            yield Pairs(keys, members, np.full(len(vertices), FAR))

    def _lay_out_memory(self) -> Batches:
        """Gives each soft point and each contact sample a slip."""
        at, system = self.at, self._system
        holding = np.append(self._soft, self._samples)[: None if system.has_contact else 0]
        self._slots = np.full(len(self.groups), NONE)
        self._slots[holding] = np.arange(len(holding))
        self.holding = holding
        """The vertices that remember a slip."""
        self._slips, self.sums = (
            at.history(len(holding), 3),
            at.reserve(len(holding), sticking.SUMS.size),
        )
        points = self.points_of(holding)
        points = np.where(points == NONE, np.argmin(at.model.inputs().mass), points)
        self.holding_masses = at.constant(lambda inputs: system.contact_masses(inputs)[points])
        """The indices of their points' masses. A collider's vertex counts as the lightest."""
        reads, writes = {"sums": self.sums, "mass": self.holding_masses}, {"slip": self._slips.new}
        return Batches(
            after=[RuleBatch(at.runtime, sticking.remember, len(holding), reads, writes)]
        )


def _no_rows(inputs: Inputs) -> np.ndarray:
    return np.zeros((0, 3))


def _no_radii(inputs: Inputs) -> np.ndarray:
    return np.zeros(0)
