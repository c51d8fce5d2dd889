"""The elements and pins of cloth and rope, as batches of an implicit step's terms and rules."""

from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffers
from taichi_sim.bodies.cloth_rope.elements import ElementKind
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
}
FIRM = 1 - 1e-9
"""A pin that takes more than this share of a vertex's velocity prescribes its position."""


class SpringEnergies(Energies):
    def __init__(
        self, physics: SpringPhysics, at: StepInputs, points: PointNodes, carriers: Carriers
    ) -> None:
        self._springs, self._at, self._points = physics.subsystem, at, points
        self._physics = physics
        springs, count = self._springs, physics.points.stop - physics.points.start
        self._material = {
            name: at.constant(lambda inputs, name=name: inputs[springs][name])  # type: ignore[misc]
            for name in ("stiffness", "damping", "rest")
        }
        terms = [self._batch(term, self._of_kind(kind)) for kind, term in _TERMS.items()]
        curls = self._of_kind(ElementKind.BEND) & (self._table["curved"] > 0)
        self.batches = Batches(terms=[*terms, self._batch(potentials.curl, curls)])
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
        at, firm = self._at, np.flatnonzero(is_firm)
        slipping = np.flatnonzero((pins != NONE) & ~is_firm)
        reads, loads = self._pins.of(pins[slipping])
        reads["mass"] = self._points.mass[slipping]
        grips = TermBatch(at, potentials.slipping_grip, slipping[:, None], reads, loads)
        # A clamp acts on a segment that has one end in its pin.
        owners = (self._table["channel"] - self._springs.first_channel) // PIN_CHANNELS
        chosen = self._of_kind(ElementKind.CLAMP)
        chosen[chosen] = np.not_equal(*held[self._table["vertices"][chosen, :2].T, owners[chosen]])
        clamps = self._batch(potentials.clamp, chosen, *self._pins.of(owners[chosen]))
        held_firmly = self._pins.prescribing(firm, pins[firm], self._points.mass)
        return held_firmly + Batches(terms=[grips, clamps])

    @cached_property
    def _table(self) -> dict[str, np.ndarray]:
        """The elements' attributes by name, with a row for each element in the inputs' order."""
        rows = [
            {
                "vertices": np.pad(
                    each.vertices + body.points.start, ((0, 0), (0, 4 - each.vertices.shape[1]))
                ),
                **{
                    name: np.broadcast_to(getattr(each, name), len(each.vertices))
                    for name in ("kind", "channel", "floor", "signed")
                },
                "curved": np.full(
                    len(each.vertices), body.spec.rest_shape == "initial" and not body.is_cloth
                ),
            }
            for body, each in self._springs.groups
        ]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _of_kind(self, kind: ElementKind) -> np.ndarray:
        return self._table["kind"] == kind

    def _batch(
        self, term: Rule, chosen: np.ndarray, pin: dict | None = None, loads: dict | None = None
    ) -> TermBatch:
        at, own = self._at, {name: each[chosen] for name, each in self._table.items()}
        nodes, now = own["vertices"][:, : term.reads.shapes["X"][0]], at.now[own["channel"]]
        reads = {
            **{name: each[chosen] for name, each in self._material.items()},
            **dict.fromkeys(("direction", "force", "wind"), now[:, :3]),
            "scale": self._material["stiffness"][chosen],
            "signal": now[:, 3],
            "grip": at.during[own["channel"], 3],
            "carried": self._points.carried[nodes],
        }
        return TermBatch(at, term, nodes, reads | (pin or {}), loads, own)
