"""Rigid bodies and links in implicit steps. A centre is a point, and a rotation a carrier's node.

BDF2 steps the angular momentum, and the rotation vectors of the steps. The inertia is that of the
guessed orientation, which is right to the second order. So the potential is convex, a free body
keeps its angular momentum, and a steady spin is not damped.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels.carriers import Carriers
from taichi_sim.formulas.rotations import rotation_of, spin_of, turned_axes, turned_quaternion
from taichi_sim.formulas.symbolic import (
    Vector,
    atan2,
    cross,
    gradient,
    scale_gradient,
    sqrt,
)
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.potentials import load
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import Potential, TermBatch, convex, term
from taichi_sim.model.channels import AIR, FORCE, RIGID_CHANNELS, TORQUE
from taichi_sim.model.inputs import Inputs

OVERLAP = 1e-3
"""No body sinks into another by this fraction of the smallest one's side."""
_OWN = Record(lever=ONE)
_HISTORY = dict.fromkeys(("last_turn", "last_dL"), VECTOR)
_PREPARED = {"inertia": MATRIX, "carried": VECTOR, "last_turn": VECTOR}


def _rotation_vector(turn: Vector) -> Vector:
    half = sqrt(0.25 * (turn @ turn) + 1e-12)
    return turn * (atan2(half, 1.0) / half)


def _turned_by(it: Any, X: Vector, guess: Vector) -> Vector:
    """Returns the step's rotation vector [rad], linear in X about the guess."""
    X, guess = (each * (1 / it.lever) for each in (X, guess))
    return _rotation_vector(guess) + spin_of(guess, X - guess)


@rule(
    Record(rotation=MATRIX, inertia=MATRIX, carried=VECTOR, older=VECTOR, guess=VECTOR),
    _OWN,
    **_HISTORY,
    R=MATRIX,
    L=VECTOR,
    spin=VECTOR,
    at_rest=MATRIX,
)
def _extrapolate(it: Any, step: Any) -> dict[str, Any]:
    ahead = it.spin * (step.dt * step.dynamic)
    turn = ahead * (1 + (ahead @ ahead) * (1 / 12))
    R = turned_axes(turn, it.R)
    return {
        "rotation": it.R,
        "inertia": R @ it.at_rest @ R.T,
        "carried": it.L + it.last_dL * step.carry,
        "older": it.last_turn * -it.lever,
        "guess": turn * it.lever,
    }


@term(1, "guess", **_PREPARED, drag=ONE, torque=VECTOR, own=_OWN)
def _rotational_inertia(it: Any, step: Any) -> Potential:
    turn = _turned_by(it, it.X[0], it.guess[0])
    spin = (turn - it.last_turn * step.carry) * (1 / step.h)
    kinetic = spin @ (it.inertia @ spin * (0.5 + 0.5 * it.drag * step.h) - it.carried)
    relaxing = 0.5 * step.relaxation * (turn @ it.inertia @ turn)
    # A torque has no potential. This one gives it, where the body turns as it was guessed to.
    X = scale_gradient(it.X, step.curvature)
    torque = it.torque + cross(it.torque, it.guess[0]) * (0.5 / it.lever)
    work = torque @ _rotation_vector(X[0] * (1 / it.lever))
    return convex(step.dynamic * kinetic + relaxing, it.X) + Potential(-work, gradient(-work, X))


@rule(
    Record(q=(4,), R=MATRIX, spin=VECTOR, L=VECTOR, **_HISTORY),
    _OWN,
    **dict.fromkeys(("X", "guess", "L", "last_turn"), VECTOR),
    q=(4,),
    inertia=MATRIX,
)
def _advance(it: Any, step: Any) -> dict[str, Any]:
    q, turn = turned_quaternion(it.q, it.X * (1 / it.lever)), _turned_by(it, it.X, it.guess)
    spin = (turn - it.last_turn * step.carry) * (step.dynamic / step.h)
    L = it.inertia @ spin
    return {
        "q": q,
        "R": rotation_of(q),
        "spin": spin,
        "L": L,
        "last_turn": turn,
        "last_dL": L - it.L,
    }


def rotation_batches(
    at: StepInputs, carriers: Carriers, inertias: Callable[[Inputs], Any]
) -> Batches:
    """Returns what turns the obstacle bodies, and the loads of their signals. `inertias` are in
    the axes of their pieces [kg m²], (bodies, 3, 3)."""
    system, bodies = at.model.system, slice(carriers.first_body, None)
    count, (centres, turns) = len(system.obstacle_bodies), carriers.nodes[bodies].T
    names = {
        "q": "orientations",
        "R": "rotations",
        "spin": "angular_velocities",
        "L": "angular_momenta",
    }
    state = {name: at.field(field) for name, field in names.items()}
    state |= {name: at.history(count, 3) for name in _HISTORY}
    old, new = ({name: each[side] for name, each in state.items()} for side in (0, 1))
    prepared = {"inertia": at.reserve(count, 3, 3), "carried": at.reserve(count, 3)}
    prepared["rotation"] = carriers.rotations[bodies]
    node = {name: getattr(at, name)[turns] for name in ("X", "older", "guess")}
    channels = np.tile(at.zeros[:3], (count, RIGID_CHANNELS, 1))
    first, pushed_count = system.wrench_channels
    channels[:pushed_count] = at.now[first:][: RIGID_CHANNELS * pushed_count, :3].reshape(
        -1, RIGID_CHANNELS, 3
    )
    prepared |= {"at_rest": at.constant(inertias), "torque": channels[:, TORQUE]}
    pushed = {"force": channels[:, FORCE], "scale": at.constant(lambda _: np.ones(1))}
    turning, own = prepared | old | {"drag": at.now[AIR, 3]}, {"lever": carriers.levers[bodies]}
    return Batches(
        [RuleBatch(at.runtime, _extrapolate, count, prepared | old, prepared | node, own)],
        [
            TermBatch(at, _rotational_inertia, turns[:, None], turning, own=own),
            TermBatch(at, load, centres[:, None], pushed),
        ],
        [RuleBatch(at.runtime, _advance, count, prepared | node | old, new, own)],
    )
