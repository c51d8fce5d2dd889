"""The formulas of one node of a tree. Twists and wrenches are those of `kinematics.py`."""

from typing import Any

import numpy as np

from taichi_sim.backend.law import law
from taichi_sim.formulas.rotations import (
    quaternion_by,
    quaternion_product,
    rotated,
    rotation_of,
    rotation_vector,
)
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, cross, select


def moved_frame(frame: Vector, q: Vector, joint: Any) -> Vector:
    """Returns a frame after a node's movement. Only a ball reads the last two numbers of q."""
    along = joint.axis * (joint.multiplier * q[0] + joint.shift)
    turn = quaternion_product(frame[:4], quaternion_by(along * joint.is_hinge + q * joint.is_ball))
    pivot = frame[4:] + rotated(frame[:4], joint.anchor + along * joint.is_slide)
    return np.append(turn, pivot - rotated(turn, joint.anchor))


def placed_frame(parent: Vector, turn: Vector, origin: Vector) -> Vector:
    return np.append(quaternion_product(parent[:4], turn), parent[4:] + rotated(parent[:4], origin))


@law
def place_node(
    parent: Vector, q: Vector, turn: Vector, origin: Vector, *, joint: Any
) -> tuple[Vector, Vector]:
    """Returns a node's frame, and its twist for a unit velocity of its coordinate."""
    return _with_axis(moved_frame(placed_frame(parent, turn, origin), q, joint), joint)


@law
def slide_node(
    parent: Vector, q: Vector, turn: Vector, origin: Vector, *, joint: Any
) -> tuple[Vector, Vector]:
    """Returns what `place_node` does for a node that makes no turn, in half the time."""
    frame, way = placed_frame(parent, turn, origin), joint.multiplier * q[0] + joint.shift
    shift = rotated(frame[:4], joint.axis) * (way * joint.is_slide)
    return _with_axis(np.append(frame[:4], frame[4:] + shift), joint)


def _with_axis(frame: Vector, joint: Any) -> tuple[Vector, Vector]:
    along = rotated(frame[:4], joint.axis) * joint.multiplier
    spin = along * (joint.is_hinge + joint.is_ball + joint.is_ball_axis)
    pivot = frame[4:] + rotated(frame[:4], joint.anchor)
    return frame, np.append(spin, cross(pivot, spin) + along * joint.is_slide)


@law
def propagate(
    parent: Vector, axis: Vector, v: Scalar, a: Scalar, *, is_ball_axis: Scalar
) -> Vector:
    """Returns a node's `MOTION`. The axes of one ball joint do not sweep each other."""
    twist, swept, rate = parent.reshape(3, 6)
    carrier = np.array(
        [select(is_ball_axis > 0.5, *both) for both in zip(swept, twist, strict=True)]
    )
    own = axis * v
    linear = cross(carrier[:3], own[3:]) + cross(carrier[3:], own[:3])
    bias = np.append(cross(carrier[:3], own[:3]), linear)
    return np.concatenate([twist + own, carrier, rate + axis * a + bias])


@law
def needed_wrench(
    frame: Vector,
    motion: Vector,
    mass: Scalar,
    center: Vector,
    inertia: Matrix,
    load: Vector,
    air: Vector,
) -> Vector:
    """Returns the wrench that a link's motion needs, beyond the `load` on its centre of mass, which
    is a force and a torque. `air` is gravity, the wind and the drag."""
    R, (twist, _, rate) = rotation_of(frame[:4]), motion.reshape(3, 6)
    at, spin, gravity, wind, drag = frame[4:] + R @ center, twist[:3], air[:3], air[3:6], air[6]
    velocity = twist[3:] + cross(spin, at)
    acceleration = rate[3:] + cross(rate[:3], at) + cross(spin, velocity)
    force = (acceleration - gravity + (velocity - wind) * drag) * mass - load[:3]
    own = spin @ R
    momentum = inertia @ own
    torque = R @ (inertia @ (rate[:3] @ R) + cross(own, momentum) + momentum * drag) - load[3:]
    return np.append(torque + cross(at, force), force)


@law
def spatial_inertia(frame: Vector, mass: Scalar, center: Vector, inertia: Matrix) -> Vector:
    """Returns a link's `INERTIA` about the origin, which adds up over a subtree."""
    R = rotation_of(frame[:4])
    at = frame[4:] + R @ center
    moment = at * mass
    second = R @ inertia @ R.T + np.eye(3) * (moment @ at) - np.outer(moment, at)
    return np.concatenate([[mass], moment, second.ravel()])


@law
def inertia_matrix(inertia: Vector) -> Matrix:
    x, y, z = inertia[1:4]
    skew = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return np.block([[inertia[4:].reshape(3, 3), skew], [skew.T, np.eye(3) * inertia[0]]])


@law
def momentum_of(inertia: Vector, twist: Vector) -> Vector:
    return inertia_matrix.formula(inertia) @ twist


@law
def turned_ball(q: Vector, turn: Vector) -> Vector:
    """Returns a ball joint's rotation vector after a `turn` about its link's own axes."""
    return rotation_vector(quaternion_product(quaternion_by(q), quaternion_by(turn)))


@law
def link_pose(frame: Vector, twist: Vector, center: Vector, *, before: Vector) -> tuple[Any, ...]:
    """Returns a link's x, v, quaternion, rotation and spin. The quaternion keeps the sign that it
    had `before`, so that frames can be interpolated."""
    R = rotation_of(frame[:4])
    at, sign = frame[4:] + R @ center, select(frame[:4] @ before < 0, -1.0, 1.0)
    return at, twist[3:] + cross(twist[:3], at), frame[:4] * sign, R, twist[:3]


@law
def velocity_of_point(twist: Vector, point: Vector) -> Vector:
    return twist[3:] + cross(twist[:3], point)


@law
def load_on_mount(wrench: Vector, mount: Vector) -> tuple[Vector, Vector]:
    """Returns the force and the torque on a mount that gives its links this wrench."""
    return -wrench[3:], cross(mount, wrench[3:]) - wrench[:3]
