"""What every point does in an implicit step: its inertia, and the rules of BDF2.

`it` holds an instance's numbers, and `step` the settings. A dissipation D of the velocities adds
h D to the potential, whose gradient is the viscous force.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.formulas.symbolic import Matrix, Vector, cross
from taichi_sim.kernels.energies import Batches
from taichi_sim.kernels.rules import ONE, VECTOR, RuleBatch, rule
from taichi_sim.kernels.step_inputs import StepInputs
from taichi_sim.kernels.terms import Potential, TermBatch, convex, term
from taichi_sim.model.channels import AIR, GRAVITY
from taichi_sim.model.inputs import Inputs

PAST = ("old", "older")
"""The positions at the start of the step, and of the step before."""
_STATE = dict.fromkeys(("x", "v", "last_dx", "last_dv"), VECTOR)


def rate(now: Any, old: Any, older: Any, step: Any) -> Any:
    return (now - old - (old - older) * step.carry) * (1 / step.h)


def velocities(it: Any, step: Any) -> Matrix:
    return rate(it.X, it.old, it.older, step)


def wrench(X: Matrix, forces: Matrix, pivot: Vector) -> Vector:
    """Returns the sum of `forces` [N] at X, and their torque about `pivot` [N·m]."""
    torque = sum(cross(x - pivot, force) for x, force in zip(X, forces, strict=True))
    return np.append(forces.sum(axis=0), torque)


@rule(Record(**dict.fromkeys((*PAST, "guess", "carried"), VECTOR)), **_STATE)
def extrapolate(it: Any, step: Any) -> dict[str, Vector]:
    """`carried` is the velocity at the step's end if no force acts."""
    return {
        "old": it.x,
        "older": it.x - it.last_dx,
        "guess": it.x + it.v * (step.dt * step.dynamic),
        "carried": it.v + it.last_dv * step.carry,
    }


@rule(Record(**_STATE), **dict.fromkeys(("X", *PAST, "v"), VECTOR))
def advance(it: Any, step: Any) -> dict[str, Vector]:
    v = velocities(it, step) * step.dynamic
    return {"x": it.X, "v": v, "last_dx": it.X - it.old, "last_dv": v - it.v}


@term(1, *PAST, carried=VECTOR, mass=ONE, gravity=VECTOR, wind=VECTOR, drag=ONE)
def inertia(it: Any, step: Any) -> Potential:
    """Returns inertia, gravity and air drag."""
    (v,), (moved,) = velocities(it, step), it.X - it.old
    change = v - it.carried
    kinetic = step.dynamic * (change @ change + it.drag * step.h * (v @ v))
    work = (it.gravity * step.weighing + it.wind * it.drag) @ moved
    return convex(it.mass * (0.5 * (kinetic + step.relaxation * (moved @ moved)) - work), it.X)


@term(1, "old", scale=ONE, force=VECTOR)
def load(it: Any, step: Any) -> Potential:
    return convex(-it.scale * (it.force @ (it.X - it.old)[0]), it.X)


class PointNodes:
    """The model's points and directors as the first nodes."""

    def __init__(self, at: StepInputs) -> None:
        subsystems, axes = at.model.system.subsystems, np.arange(3) < at.model.dimensions
        turning = [each for each in subsystems if each.director_count]
        owners = np.concatenate(
            [range(at.model.points), *(each.director_owners for each in turning)]
        )

        def masses(inputs: Inputs) -> Any:
            return anp.concatenate(
                [inputs.mass, *(inputs[each]["director_mass"] for each in turning)]
            )

        nodes, count = at.nodes(owners, axes, masses), len(owners)
        self.mass = at.constant(masses)
        self.carried = at.reserve(count, 3)
        state = {name: at.field(name) for name in "xv"}
        state |= {name: at.history(count, 3) for name in ("last_dx", "last_dv")}
        old, new = ({name: each[side] for name, each in state.items()} for side in (0, 1))
        own = {name: getattr(at, name)[nodes] for name in ("X", *PAST, "guess")}
        is_point = nodes[:, None] < at.model.points
        gravity, wind = (
            np.where(is_point, at.now[each, :3], at.zeros[:3]) for each in (GRAVITY, AIR)
        )
        air = {"gravity": gravity, "wind": wind, "drag": at.now[AIR, 3]}
        carried = {"carried": self.carried}
        self.batches = Batches(
            [RuleBatch(at.runtime, extrapolate, count, old, own | carried)],
            [TermBatch(at, inertia, nodes[:, None], air | carried | {"mass": self.mass})],
            [RuleBatch(at.runtime, advance, count, own | old, new)],
        )
