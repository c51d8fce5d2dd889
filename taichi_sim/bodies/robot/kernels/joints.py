"""What a joint does in an implicit step. Its node holds up to three coordinates, times a lever."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.contact.kernels import sticking
from taichi_sim.contact.kernels.carriers import POSE
from taichi_sim.formulas.rotations import axial_part, rotation_of, turned_axes
from taichi_sim.formulas.symbolic import Matrix, Vector, cos, cross, maximum, select, sin, sqrt
from taichi_sim.kernels.potentials import PAST, velocities
from taichi_sim.kernels.rules import MATRIX, ONE, VECTOR, WRENCH, Rule, rule
from taichi_sim.kernels.terms import Potential, composed, convex, term
from taichi_sim.multibody.kernels.joints import clamped
from taichi_sim.multibody.kernels.laws import moved_frame
from taichi_sim.multibody.kernels.layout import COORDINATE

PRESLIDING = 1e-6
"""How far a joint with dry friction gives before it slides [rad or m]."""
APPROACH = 0.5
"""The share of its gap to a limit that a joint may close in a step. BDF2 rebounds from ⅔ on."""
MOVEMENT = Record(
    axis=VECTOR,
    anchor=VECTOR,
    **dict.fromkeys(("multiplier", "shift", "is_hinge", "is_slide", "is_ball"), ONE),
)
_STATE = dict.fromkeys(("q", "v", "last_dq", "last_dv"), VECTOR)
_LEVER = Record(lever=ONE)


def _about_own_axes(it: Any, change: Vector) -> Vector:
    """Returns the turn that a small change of the node gives a ball. Any other joint's change lies
    along its position, and is only scaled."""
    old, older = (np.ravel(each) for each in (it.old, it.older))
    q, change = (1.5 * old - 0.5 * older) * (1 / it.lever), change * (1 / it.lever)
    angle, swept = sqrt(q @ q + 1e-8), cross(q, change)
    return (
        change
        - swept * ((1 - cos(angle)) / angle**2)
        + cross(q, swept) * ((angle - sin(angle)) / angle**3)
    )


@rule(
    Record(**dict.fromkeys((*PAST, "guess", "target", "carried"), VECTOR)),
    _LEVER,
    **_STATE,
    motion=VECTOR,
)
def extrapolate(it: Any, step: Any) -> dict[str, Vector]:
    return {
        "old": it.q * it.lever,
        "older": (it.q - it.last_dq) * it.lever,
        "guess": (it.q + it.v * (step.dt * step.dynamic)) * it.lever,
        "target": it.motion * it.lever,
        "carried": it.v + it.last_dv * step.carry,
    }


@rule(
    Record(**_STATE, effort=VECTOR),
    Record(lever=ONE, is_imposed=VECTOR),
    **dict.fromkeys(("X", *PAST, "v", "gradient"), VECTOR),
)
def advance(it: Any, step: Any) -> dict[str, Vector]:
    v = _about_own_axes(it, velocities(it, step)) * step.dynamic
    found = {"q": it.X * (1 / it.lever), "v": v, "last_dq": (it.X - it.old) * (1 / it.lever)}
    return found | {"last_dv": v - it.v, "effort": it.gradient * it.is_imposed * it.lever}


@term(
    1,
    *PAST,
    carried=VECTOR,
    numbers=(3, COORDINATE.size),
    drives=(3, 2),
    own=Record(lever=ONE, firmness=ONE),
    reports=Record(effort=VECTOR),
)
def resistance(it: Any, step: Any) -> Potential:
    """Returns the armature, the damping, the spring, the drive and the limits."""
    moves, rates = (_about_own_axes(it, each[0]) for each in (it.X - it.old, velocities(it, step)))
    energy, efforts = 0.0, []
    for at, (target, effort) in enumerate(it.drives):
        own, old, moved, v = (
            COORDINATE.unpack(it.numbers[at]),
            it.old[0, at] / it.lever,
            moves[at],
            rates[at],
        )
        energy += (
            0.5
            * step.dynamic
            * (own.armature * (v - it.carried[at]) ** 2 + step.h * own.damping * v * v)
        )
        energy += own.stiffness * moved * (old - own.spring_rest + 0.5 * moved) + own.offset * moved
        wanted = own.kp * (clamped(target, own.low_target, own.high_target) - old - moved)
        wanted += effort - own.kd * v * step.dynamic
        given = clamped(wanted, own.low_effort, own.high_effort)
        firmness = maximum(own.kp + own.kd * step.dynamic / step.h, 1e-30)
        energy += select(
            own.is_servo > 0.5, given * (wanted - 0.5 * given) / firmness, -given * moved
        )
        share = 1 - (1 - APPROACH) * step.dynamic
        for beyond in (share * (own.low - old) - moved, moved - share * (own.high - old)):
            energy += 0.5 * it.firmness * (1 - own.is_imposed) * maximum(beyond, 0.0) ** 2
        efforts.append(given)
    return convex(energy, it.X).reporting(effort=np.array(efforts))


@term(
    1,
    *PAST,
    friction=ONE,
    slips=(1, 3),
    own=Record(lever=ONE, pick=VECTOR, **sticking.LAGGED),
    reports=Record(slip=ONE),
)
def dry_friction(it: Any, step: Any) -> Potential:
    """Returns the friction of the coordinate that `pick` selects, as that of a contact."""

    def moved(X: Matrix) -> Vector:
        return np.array([it.pick @ _about_own_axes(it, (X - it.old)[0]), 0.0, 0.0])

    found = sticking.friction(it, step, moved, np.eye(3)[2], np.ones(1), 1.0, PRESLIDING)
    return found.reporting(slip=found.reports["sums"][0, 0])


@cache
def joining(count: int) -> Rule:
    """Returns the stiff spring that keeps a link where its parent and its `count` joints put it.
    Its nodes are the parent's two, the link's two, and the joints'."""
    own = Record(levers=(2 + count,), movements=(count, MOVEMENT.size), stiffness=ONE, reach=ONE)

    @term(4 + count, rotations=(2, *MATRIX), centers=(2, 3), origin=(7,), own=own)
    def joint(it: Any, step: Any) -> Potential:
        def gap(X: Matrix) -> Vector:
            frame = it.origin
            for q, lever, movement in zip(X[4:], it.levers[2:], it.movements, strict=True):
                given: SimpleNamespace = MOVEMENT.unpack(movement)
                frame = moved_frame(frame, q * (1 / lever), given)
            above, below = (
                turned_axes(X[2 * at + 1] * (1 / it.levers[at]), it.rotations[at]) for at in (0, 1)
            )
            local = rotation_of(frame[:4])
            center = X[0] + above @ (frame[4:] + local @ it.centers[1] - it.centers[0])
            return np.append(center - X[2], axial_part(above @ local @ below.T) * it.reach)

        return composed(it.X, gap, lambda gap: 0.5 * it.stiffness * (gap @ gap), step.curvature)

    return joint


@rule(Record(**dict.fromkeys((*PAST, "target"), POSE)), at=POSE)
def hold_mount(it: Any, step: Any) -> dict[str, Any]:
    return dict.fromkeys((*PAST, "target"), it.at)


@rule(Record(load=WRENCH), gradient=POSE)
def read_mount(it: Any, step: Any) -> dict[str, Any]:
    return {"load": -it.gradient.ravel()}
