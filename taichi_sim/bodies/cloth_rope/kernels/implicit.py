"""The elements and pins of cloth and rope, as batches of an implicit step's terms and rules."""

from itertools import groupby
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffers
from taichi_sim.bodies.cloth_rope import strains
from taichi_sim.bodies.cloth_rope.elements import JOINTS, SPRINGS, ElementKind
from taichi_sim.bodies.cloth_rope.kernels import potentials
from taichi_sim.bodies.cloth_rope.kernels.physics import SpringPhysics
from taichi_sim.constraints.kernels.pins import PinIndices
from taichi_sim.constraints.pins import PIN_CHANNELS
from taichi_sim.contact.kernels.carriers import OBSTACLE, Carriers
from taichi_sim.geometry.solids import in_space
from taichi_sim.kernels.energies import Batches, CarriedPoints, Energies, SoftSurface
from taichi_sim.kernels.launch import NONE
from taichi_sim.kernels.potentials import PointNodes, load
from taichi_sim.kernels.rules import Rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import TermBatch
from taichi_sim.model.inputs import Inputs

_TERMS = {
    ElementKind.SPRING: potentials.spring,
    ElementKind.HINGE: potentials.hinge,
    ElementKind.BEND: potentials.bend,
    ElementKind.MUSCLE: potentials.muscle,
    ElementKind.LOAD: load,
    ElementKind.SAIL: potentials.sail,
    ElementKind.PRESSURE: potentials.pressure,
    ElementKind.DIRECTOR: potentials.elastic(1, SPRINGS, strains.director),
    ElementKind.SECTION: potentials.elastic(3, SPRINGS, strains.section),
    ElementKind.TETHER: potentials.elastic(2, SPRINGS, strains.tether),
    ElementKind.JOINT: potentials.elastic(5, JOINTS, strains.joint),
    ElementKind.SHELL: potentials.shell,
    ElementKind.SHELL_MUSCLE: potentials.shell_muscle,
}
_CLAMPS = {ElementKind.CLAMP: potentials.clamp, ElementKind.ROD_CLAMP: potentials.rod_clamp}
FIRM = 1 - 1e-9
"""A pin that takes more than this share of a vertex's velocity prescribes its position."""


class _Instances(NamedTuple):
    """The elements of one kind."""

    members: np.ndarray
    channels: np.ndarray
    numbers: np.ndarray
    """The indices of their rows of their `ElementTable`."""


class SpringEnergies(Energies):
    def __init__(
        self, physics: SpringPhysics, at: StepInputs, points: PointNodes, carriers: Carriers
    ) -> None:
        self._springs, self._at, self._points = physics.subsystem, at, points
        self._physics = physics
        springs, count = self._springs, physics.points.stop - physics.points.start
        self._kinds = kinds = self._instances()
        terms = [self._batch(term, kinds[kind]) for kind, term in _TERMS.items() if kind in kinds]
        if at.model.dimensions == 2 and ElementKind.BEND in kinds:
            terms.append(self._batch(potentials.curl, kinds[ElementKind.BEND]))
        self.batches = Batches(terms=terms)
        self.surface = SoftSurface(
            np.arange(physics.points.start, physics.points.stop),
            springs.edges,
            springs.faces,
            in_space(springs.per_point(lambda body: body.positions)),
            np.array([body.spec.self_collision for body in springs.bodies]),
            np.zeros(count),
            lambda inputs: inputs[springs]["radius"][:count],
        )
        self.features = CarriedPoints(
            springs.features.owners,
            springs.features.edges,
            self._corners,
            lambda inputs: inputs[springs]["radius"][count:],
        )
        self._pins = PinIndices(at, springs.pins, springs.first_channel)
        self._latest: tuple[bytes, Batches] | None = None

    def holding(self, constants: Buffers, controls: np.ndarray) -> Batches:
        """Where several pins hold a vertex, the firmest wins."""
        shares = self._pins.shares(controls)
        order = np.argsort(shares, kind="stable")
        key = constants["held"].read_all().tobytes()
        key += np.append(order, [shares > 0, shares > FIRM]).tobytes()
        if not self._latest or self._latest[0] != key:
            pins = np.full(len(held := self._physics.held(constants)), NONE)
            for pin in order[shares[order] > 0]:
                pins[held[:, pin]] = pin
            self._latest = key, self._holding(held, pins, np.append(shares > FIRM, False)[pins])
        return self._latest[1]

    def _corners(self, inputs: Inputs) -> Any:
        """Returns the features in their obstacles' axes. Fixed ones come in the world's."""
        springs = self._springs
        given = inputs[springs]["features"]
        if springs.system.obstacles.are_moving or not len(given):
            return given
        rows = inputs.obstacles[springs.features.owners]
        arms = given - OBSTACLE.field(rows, "center")
        return anp.einsum("pij,pj->pi", OBSTACLE.field(rows, "axes"), arms)

    def _holding(self, held: np.ndarray, pins: np.ndarray, is_firm: np.ndarray) -> Batches:
        at, springs = self._at, self._springs
        grips = np.arange(at.model.points, self._physics.directors.stop)[
            springs.directors.first_grip :
        ]
        is_firm[grips] = pins[grips] != NONE
        firm, slipping = np.flatnonzero(is_firm), np.flatnonzero((pins != NONE) & ~is_firm)
        reads, loads = self._pins.of(pins[slipping], slipping)
        reads["mass"] = self._points.mass[slipping]
        terms = [TermBatch(at, potentials.slipping_grip, slipping[:, None], reads, loads)]
        for kind, term in _CLAMPS.items():
            if own := self._kinds.get(kind):
                # A clamp acts on a segment that has one end in its pin.
                owners = (own.channels - springs.first_channel) // PIN_CHANNELS
                first, second, holder = held[own.members[:, [0, 1, -1]].T, owners]
                chosen = (first != second) & holder
                torques = {"torque": self._pins.of(owners[chosen])[1]["load"][:, 3:]}
                terms.append(
                    self._batch(term, _Instances(*(each[chosen] for each in own)), torques)
                )
        gives = ~np.isin(firm, grips)
        prescribed = self._pins.prescribing(firm, pins[firm], self._points.mass, may_give=gives)
        return prescribed + Batches(terms=terms)

    def _instances(self) -> dict[ElementKind, _Instances]:
        springs, found = self._springs, {}
        for table, groups in groupby(springs.groups, lambda each: each[1].kind.table):
            numbers = self._at.constant(lambda inputs, name=table.name: inputs[springs][name])  # type: ignore[misc]
            for kind, pairs in groupby(groups, lambda each: each[1].kind):
                own = list(pairs)
                channels = np.concatenate([np.full(len(group), group.channel) for _, group in own])
                members = np.vstack([springs.members(*each) for each in own])
                found[kind] = _Instances(members, channels, numbers[: len(members)])
                numbers = numbers[len(members) :]
        return found

    def _batch(self, term: Rule, own: _Instances, reports: dict | None = None) -> TermBatch:
        at = self._at
        nodes, now = own.members[:, : term.reads.shapes["X"][0]], at.now[own.channels]
        reads = {
            "numbers": own.numbers,
            **dict(zip(("stiffness", "damping", "rest", "floor"), own.numbers.T, strict=False)),
            **dict.fromkeys(("direction", "force", "wind"), now[:, :3]),
            "scale": own.numbers[:, 0],
            "signal": now[:, 3],
            "grip": at.during[own.channels, 3],
            "carried": self._points.carried[nodes],
        }
        return TermBatch(at, term, nodes, reads, reports)
