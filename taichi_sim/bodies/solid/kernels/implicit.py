"""The elements, loads and pins of solids, as batches of an implicit step's terms and rules."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffers
from taichi_sim.backend.records import Record
from taichi_sim.bodies.solid import mishaps, touching
from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.solid.checks import is_sealed
from taichi_sim.bodies.solid.kernels import elements, faces
from taichi_sim.bodies.solid.kernels.physics import SolidPhysics
from taichi_sim.bodies.solid.subsystem import SolidSubsystem, name_of
from taichi_sim.constraints.kernels.pins import PinIndices
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.simplices import GAUSS
from taichi_sim.geometry.solids import in_space
from taichi_sim.kernels.energies import Batches, CarriedPoints, Energies, SoftSurface
from taichi_sim.kernels.launch import NONE
from taichi_sim.kernels.potentials import PointNodes
from taichi_sim.kernels.rules import ONE, VECTOR, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.sums import SumSpring
from taichi_sim.kernels.terms import Potential, TermBatch, convex, term
from taichi_sim.scene.keys import Key

TETHER = 1e-8
"""In a static step, a loose body is tied to where it was by this fraction of its stiffness. So one
that nothing pushes keeps its place, and the Hessian has an inverse."""


@term(1, "old", force=VECTOR, own=Record(share=ONE))
def _load(it: Any, step: Any) -> Potential:
    return convex(-it.share * step.loading * (it.force @ (it.X - it.old)[0]), it.X)


@term(1, "old", own=Record(stiffness=ONE))
def _tether(it: Any, step: Any) -> Potential:
    (moved,) = it.X - it.old
    return convex(0.5 * it.stiffness * (moved @ moved), it.X)


@rule(Record(copy=ONE), value=ONE)
def _copy(it: Any, step: Any) -> dict[str, Any]:
    return {"copy": it.value}


class SolidEnergies(Energies):
    def __init__(
        self, physics: SolidPhysics, at: StepInputs, points: PointNodes, carriers: Carriers
    ) -> None:
        solids: SolidSubsystem = physics.subsystem
        self._solids, self._at, self._physics, self._masses = solids, at, physics, points.mass
        self._size = at.model.dimensions
        for body in solids.bodies:
            self.batches += self._elements(body) + self._on_faces(body) + self._on_nodes(body)
        self.surface = self._surface()
        self.features = CarriedPoints(
            solids.features.owners,
            solids.features.edges,
            lambda inputs: inputs[solids]["features"],
            lambda inputs: inputs[solids]["feature_radii"],
        )
        self._pins = PinIndices(at, solids.pins, solids.first_channel)
        self._latest: tuple[bytes, Batches] | None = None

    def holding(self, constants: Buffers, controls: np.ndarray) -> Batches:
        """Where several pins hold a node along one axis, the last wins."""
        held = self._physics.held(constants) & (self._pins.shares(controls) > 0)[:, None]
        if not self._latest or self._latest[0] != held.tobytes():
            owners = np.full((held.shape[1], 3), NONE)
            for index, pin in enumerate(self._solids.pins):
                owners[np.outer(held[index], pin.axes & (np.arange(3) < self._size))] = index
            pins, nodes = np.nonzero(held)
            axes = owners[nodes] == pins[:, None]
            self._latest = held.tobytes(), self._pins.prescribing(nodes, pins, self._masses, axes)
        return self._latest[1]

    def mishap(self, first: np.ndarray, q: np.ndarray, time: float) -> DivergenceError | None:
        found = (
            mishaps.of_step(self._solids, body, first, q, time) for body in self._solids.bodies
        )
        return next(filter(None, found), None)

    def _constant(self, key: Key, array: str, part: int | None = None) -> np.ndarray:
        name = name_of(key, array, part)
        return self._at.constant(lambda inputs: anp.array(inputs[self._solids][name]))

    def _signal(self, key: Key) -> np.ndarray:
        return self._at.now[self._solids.channel_of(key)]

    def _elements(self, body: SolidBody) -> Batches:
        at, size, cells = self._at, self._size, body.mesh.cells + body.points.start
        geometry = {name: self._constant(body.key, name) for name in ("inverses", "volumes")}
        gauss = len(cells), len(GAUSS[size])
        found = {"F": at.reserve(*gauss, size, size), "stress": at.reserve(*gauss, 6)}
        terms = []
        for index, part in enumerate(body.parts):
            names = "constants", "mu", "blend", "viscosity", "fractions", "times"
            own, reads = (
                body.elements_of(index),
                {name: self._constant(body.key, name, index) for name in names},
            )
            relaxing = len(reads["times"])
            memory = at.history(len(own), gauss[1], (relaxing + 1) * bool(relaxing), 6)
            reads |= {name: each[own] for name, each in geometry.items()} | {"memory": memory.old}
            reports = {name: each[own] for name, each in found.items()} | {"memory": memory.new}
            formula = elements.element(
                part.model, size, self._is_viscous(part.keys["viscosity"]), relaxing
            )
            terms.append(TermBatch(at, formula, cells[own], reads, reports))
        for key, shares in body.muscles.items():
            own, signal = np.flatnonzero(shares), self._signal(key)
            reads = {name: each[own] for name, each in geometry.items()}
            reads |= {
                "strength": self._constant(key, "strength"),
                "direction": signal[:3],
                "signal": signal[3],
            }
            terms.append(
                TermBatch(
                    at, elements.muscle(size), cells[own], reads, {"stress": found["stress"][own]}
                )
            )
        volumes = np.outer(body.volumes.sum(axis=1), np.ones(cells.shape[1]))
        weights = {"shares": volumes / np.bincount(cells.ravel(), volumes.ravel())[cells]}
        rows = cells - self._solids.points.start
        nodal = {name: at.field(name).new[rows] for name in body.spec.quantities}
        recovery = RuleBatch(at.runtime, elements.recovery(size), len(cells), found, nodal, weights)
        return Batches(terms=terms, after=[recovery])

    def _is_viscous(self, key: Key) -> bool:
        model = self._at.model
        is_given = np.any(model.parameters.numbers[key]) or key in model.parameters.all_keys
        return bool(is_given) and model.scene.integrator != "static"

    def _on_faces(self, body: SolidBody) -> Batches:
        at, size, first, batches = self._at, self._size - 1, body.points.start, Batches()
        terms = []
        for key, patch in body.of_kind("layers").items():
            names = "inverses", "areas", "stretch_stiffness", "poisson_ratio"
            reads = {name: self._constant(key, name) for name in names}
            terms.append(TermBatch(at, faces.membrane(size), patch.faces + first, reads))
        for key, thread in body.threads.items():
            reads = {name: self._constant(key, name) for name in ("stiffness", "rest")}
            own = {"weights": thread.weights}
            terms.append(TermBatch(at, faces.thread, thread.nodes + first, reads, own=own))
        for key, patch in body.of_kind("chambers", "pressures").items():
            sealed = is_sealed(body, patch.rim, self._solids.held[body.name])
            self.has_follower_loads |= not sealed
            value, is_given = self._signal(key)[3], (*key, "pressure") in self._solids.driven
            if not is_given:
                batches += (liquid := self._liquid(body, key))
                value = liquid.sums[0].force
            formula, own = faces.pressure(size, sealed, is_given), {"share": patch.shares}
            ends = [each[self._solids.channel_of(key), 3] for each in (at.during, at.after)]
            reads = {"pressure": value, "ends": np.array(ends)}
            terms.append(TermBatch(at, formula, patch.faces + first, reads, own=own))
        return batches + Batches(terms=terms)

    def _liquid(self, body: SolidBody, key: Key) -> Batches:
        at, wall, (volume, pressure) = self._at, body.patches[key].faces, self._at.reserve(2)
        at.changing.append(np.array([pressure]))
        reads = {
            "X": at.X[wall + body.points.start],
            "rest": self._constant(body.key, "rest")[wall],
        }
        shares = RuleBatch(
            at.runtime, faces.added_volume(self._size - 1), len(wall), reads, {"volume": volume}
        )
        kept = at.field("chamber_pressures").of(
            [each.key for each in self._solids.chambers].index(key)
        )
        places = volume, self._signal(key)[3], self._constant(key, "stiffness"), pressure, kept.old
        keeping = RuleBatch(at.runtime, _copy, 1, {"value": pressure}, {"copy": kept.new})
        return Batches(after=[keeping], sums=[SumSpring(shares, *map(int, places))])

    def _on_nodes(self, body: SolidBody) -> Batches:
        at, first, terms = self._at, body.points.start, []
        for key, shares in body.loads.items():
            for point in range(self._solids.driven.count((*key, "force"))):
                nodes, force = np.flatnonzero(shares), at.now[self._solids.channel_of(key) + point]
                own = {"share": (shares * body.blend(key, point))[nodes]}
                terms.append(
                    TermBatch(at, _load, nodes[:, None] + first, {"force": force[:3]}, own=own)
                )
        if body.name in self._solids.loose and at.model.scene.integrator == "static":
            length, modulus = (
                np.ptp(body.rest.bounds, axis=0).max(),
                body.shear_modulus(at.model.parameters.numbers),
            )
            own = {"stiffness": TETHER * modulus * body.sizes / length**2}
            terms.append(
                TermBatch(at, _tether, np.arange(first, body.points.stop)[:, None], {}, own=own)
            )
        return Batches(terms=terms)

    def _surface(self) -> SoftSurface:
        solids = self._solids
        own = np.vstack([solids.faces[body.name] + body.points.start for body in solids.bodies])
        radii = solids.per_point(lambda body: np.full(len(body.sizes), touching.radius_of(body)))
        return SoftSurface(
            np.unique(own),
            touching.edges_of(own),
            own if self._size == 3 else np.zeros((0, 3), int),
            in_space(solids.per_point(lambda body: body.positions)),
            np.array([body.spec.self_collision for body in solids.bodies]),
            radii,
            lambda _: radii,
        )
