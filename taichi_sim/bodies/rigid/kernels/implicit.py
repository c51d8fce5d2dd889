"""Rigid bodies in implicit steps. A body's centre is a point, and its rotation a carrier's node.

The inertia of rotation is that of the body's matter, stepped as points are (Ferguson et al. 2021):
½ tr(D S Dᵀ), where D is the change in the rate of its rotation matrix, and S = ∫ r rᵀ dm at rest.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.bodies.rigid.kernels.laws import _rotation, _turned
from taichi_sim.bodies.rigid.kernels.physics import RigidPhysics
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.formulas.rotations import axial_part, turned_axes
from taichi_sim.formulas.symbolic import (
    Matrix,
    Scalar,
    Vector,
    atan2,
    cross,
    gradient,
    scale_gradient,
    sqrt,
)
from taichi_sim.kernels.energies import Batches, Energies
from taichi_sim.kernels.potentials import Points, load, rate
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import Potential, TermBatch, composed, term
from taichi_sim.model.channels import AIR, FORCE, RIGID_CHANNELS, TORQUE
from taichi_sim.model.inputs import Inputs

OVERLAP = 1e-3
"""No body sinks into another by this fraction of the smallest one's side."""
_OWN = Record(lever=ONE)
_HISTORY = dict.fromkeys(("last_turn", "last_spin"), VECTOR)
_AXES = dict.fromkeys(("rotation", "older_rotation"), MATRIX)


def _swirl(spin: Vector, R: Matrix) -> Matrix:
    return np.array([cross(spin, axis) for axis in R.T]).T


@rule(
    Record(**_AXES, carried=MATRIX, older=VECTOR, guess=VECTOR),
    _OWN,
    R=MATRIX,
    spin=VECTOR,
    **_HISTORY,
)
def _extrapolate(it: Any, step: Any) -> dict[str, Any]:
    older, swirl = turned_axes(-it.last_turn, it.R), _swirl(it.spin, it.R)
    ahead = it.spin * (step.dt * step.dynamic)
    return {
        "rotation": it.R,
        "older_rotation": older,
        "carried": swirl + (swirl - _swirl(it.last_spin, older)) * step.carry,
        "older": it.last_turn * -it.lever,
        "guess": ahead * (it.lever * (1 + (ahead @ ahead) * (1 / 12))),
    }


@term(1, "guess", **_AXES, carried=MATRIX, moment=MATRIX, drag=ONE, torque=VECTOR, own=_OWN)
def _rotational_inertia(it: Any, step: Any) -> Potential:
    def squared(D: Matrix) -> Scalar:
        return np.sum((D @ it.moment) * D)

    def energy(R: Matrix) -> Scalar:
        V = rate(R, it.rotation, it.older_rotation, step)
        kinetic = squared(V - it.carried) + it.drag * step.h * squared(V)
        return 0.5 * (step.dynamic * kinetic + step.relaxation * squared(R - it.rotation))

    def axes(X: Matrix) -> Matrix:
        return turned_axes(X[0] * (1 / it.lever), it.rotation)

    # A torque has no potential. This one gives it, where the body turns as it was guessed to.
    X = scale_gradient(it.X, step.curvature)
    turn, guess = X[0] * (1 / it.lever), it.guess[0] * (1 / it.lever)
    half = sqrt(0.25 * (turn @ turn) + 1e-12)
    work = (it.torque + cross(it.torque, guess) * 0.5) @ turn * (atan2(half, 1.0) / half)
    return composed(it.X, axes, energy, step.curvature) + Potential(-work, gradient(-work, X))


@rule(
    Record(q=(4,), R=MATRIX, spin=VECTOR, L=VECTOR, **_HISTORY),
    _OWN,
    **_AXES,
    X=VECTOR,
    q=(4,),
    spin=VECTOR,
    moment=MATRIX,
)
def _advance(it: Any, step: Any) -> dict[str, Any]:
    turn = it.X * (1 / it.lever)
    R = _rotation(q := _turned(it.q, turn))
    spin = axial_part(rate(R, it.rotation, it.older_rotation, step) @ R.T) * step.dynamic
    L = spin * np.trace(it.moment) - R @ (it.moment @ (spin @ R))
    return {"q": q, "R": R, "spin": spin, "L": L, "last_turn": turn, "last_spin": it.spin}


class RigidEnergies(Energies):
    def __init__(
        self, physics: RigidPhysics, at: StepInputs, points: Points, carriers: Carriers
    ) -> None:
        self._rigids, bodies = physics.subsystem, slice(carriers.first_body, None)
        count = len(self._rigids.bodies)
        centres, turns = carriers.nodes[bodies].T
        names = {
            "q": "orientations",
            "R": "rotations",
            "spin": "angular_velocities",
            "L": "angular_momenta",
        }
        state = {name: at.field(field) for name, field in names.items()}
        state |= {name: at.history(count, 3) for name in _HISTORY}
        old, new = ({name: each[side] for name, each in state.items()} for side in (0, 1))
        prepared = {name: at.reserve(count, 3, 3) for name in ("older_rotation", "carried")}
        prepared["rotation"] = carriers.rotations[bodies]
        node = {name: getattr(at, name)[turns] for name in ("X", "older", "guess")}
        channels = at.now[-RIGID_CHANNELS * count :, :3].reshape(count, RIGID_CHANNELS, 3)
        prepared |= {"moment": at.constant(self._second_moments), "torque": channels[:, TORQUE]}
        pushed = {"force": channels[:, FORCE], "scale": at.constant(lambda _: np.ones(1))}
        turning, own = prepared | {"drag": at.now[AIR, 3]}, {"lever": carriers.levers[bodies]}
        self.batches = Batches(
            [RuleBatch(at.runtime, _extrapolate, count, old, prepared | node, own)],
            [
                TermBatch(at, _rotational_inertia, turns[:, None], turning, own=own),
                TermBatch(at, load, centres[:, None], pushed),
            ],
            [RuleBatch(at.runtime, _advance, count, prepared | node | old, new, own)],
        )
        sides = (float(body.sizes[0]) ** (1 / at.model.dimensions) for body in self._rigids.bodies)
        self.overlap = min(OVERLAP * min(sides), self._rigids.sinking)
        self.friction = lambda inputs: inputs[self._rigids]["coefficients"][:, 0]

    def _second_moments(self, inputs: Inputs) -> Any:
        """Returns each body's S [kg m²], (bodies, 3, 3)."""
        inverse = inputs[self._rigids]["inverse_inertia"]
        if self._rigids.scene.dimensions == 2:
            return np.eye(3) * 0.5 / inverse[:, 2:, 2:]
        inertia = anp.linalg.inv(inverse)
        return np.eye(3) * 0.5 * anp.sum(inertia * np.eye(3), axis=(1, 2))[:, None, None] - inertia
