"""What a robot's file says, whichever format it has."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.keys import suggest

UNLIMITED = (-math.inf, math.inf)
WORLD = "world"
"""The name that both formats give to the link that stands for the surroundings."""


@dataclass(frozen=True, eq=False)
class LinkShape:
    """A collision shape or a visual shape. A capsule or a cylinder lies along its z axis."""

    kind: str
    """box, sphere, capsule, cylinder or mesh."""
    pose: np.ndarray
    """Its frame within the link's, (4, 4)."""
    size: np.ndarray
    """A box's half sides, a radius and then half a length [m], or a mesh's scale."""
    file: Path | None = None
    triangles: tuple[np.ndarray, np.ndarray] | None = None
    """A mesh's vertices [m] and faces, in place of its `file`."""
    missing: str | None = None
    """The name of a mesh that was not found."""
    masks: tuple[int, int] = (1, 1)
    """MJCF's `contype` and `conaffinity`."""
    is_frictionless: bool = False


@dataclass(frozen=True, eq=False)
class JointDescription:
    """Positions are in [rad] or [m], and efforts in [N·m] or [N]."""

    name: str
    kind: str
    """revolute, prismatic, ball, free or fixed."""
    axis: np.ndarray = field(default_factory=lambda: np.eye(3)[0])
    anchor: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The point of the link that it turns about [m]."""
    zero: float = 0.0
    """Its position in the pose in which the file lays the links out."""
    limits: tuple[float, float] = UNLIMITED
    effort_limits: tuple[float, float] = UNLIMITED
    target_limits: tuple[float, float] = UNLIMITED
    rated_speed: float = math.inf
    damping: float = 0.0
    friction: float = 0.0
    armature: float = 0.0
    stiffness: float = 0.0
    spring_rest: float = 0.0
    offset: float = 0.0
    gains: tuple[float, float] | None = None
    leader: str | None = None
    """The joint that it mimics: its position is `multiplier` times that one's, plus `shift`."""
    multiplier: float = 1.0
    shift: float = 0.0

    @property
    def coordinates(self) -> list[str]:
        """The names of its own coordinates. Those of a free joint are the base's, and have none."""
        if self.kind == "ball":
            return [f"{self.name}_{axis}" for axis in "xyz"]
        return [] if self.leader or self.kind in ("fixed", "free") else [self.name]


@dataclass(frozen=True, eq=False)
class LinkDescription:
    name: str
    parent: int
    """The index of an earlier link, or -1."""
    origin: np.ndarray
    """Its frame within its parent's, before its joints move it, (4, 4)."""
    joints: tuple[JointDescription, ...]
    mass: float = 0.0
    center: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Its centre of mass in its own frame [m]."""
    inertia: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    """About that centre, in its own axes [kg m²]."""
    collisions: tuple[LinkShape, ...] = ()
    visuals: tuple[LinkShape, ...] = ()
    frictions: tuple[float, ...] = ()
    """The different coefficients of friction that its shapes have."""
    color: tuple[float, ...] | None = None
    apart_from: tuple[int, ...] = ()
    """The links that the file excludes from contact with it."""

    @property
    def moves(self) -> bool:
        return any(each.kind != "fixed" for each in self.joints)


@dataclass(frozen=True, eq=False)
class Description:
    links: tuple[LinkDescription, ...]
    floors: tuple[tuple[np.ndarray, float | None], ...] = ()
    """The pose, (4, 4), and the friction of each plane in an MJCF file's world."""
    gravity: tuple[float, ...] = (0.0, 0.0, -9.81)

    @property
    def joints(self) -> list[JointDescription]:
        return [joint for link in self.links for joint in link.joints]

    @property
    def coordinates(self) -> dict[str, JointDescription]:
        return {name: joint for joint in self.joints for name in joint.coordinates}

    @property
    def is_floating(self) -> bool:
        return any(joint.kind == "free" for joint in self.joints)

    def with_base(self, is_free: bool) -> "Description":
        """Returns it with its first free joint welded, or with one added. Raises ValueError."""
        if is_free == self.is_floating:
            return self
        links = list(self.links)
        if not is_free:
            at = next(i for i, link in enumerate(links) if "free" in [j.kind for j in link.joints])
            links[at] = replace(links[at], joints=(replace(links[at].joints[0], kind="fixed"),))
        elif links[0].moves or sum(link.parent < 0 for link in links) > 1:
            raise ValueError("the file joins the robot to the world in its own way")
        else:
            links[0] = replace(links[0], joints=(JointDescription("", "free"),))
        return replace(self, links=tuple(links))


def as_key(name: str) -> str:
    """Returns a name without the marks that have a meaning in a path."""
    return re.sub(r"[.\[\]*<:\n]", "_", name.strip())


def finished(description: Description, file: Path) -> Description:
    """Checks the names, and gives each leader the limits and the resistance of its mimics."""
    names = {
        "link": [link.name for link in description.links],
        "joint": [n for j in description.joints for n in {j.name, *j.coordinates}],
    }
    for kind, own in names.items():
        for name in (name for name, count in Counter(own).items() if count > 1 or not name):
            cause = f"has two {kind}s named '{name}'" if name else f"has a {kind} without a name"
            raise InputError(cause, file=file)
    joints = {joint.name: joint for joint in description.joints}
    for name in [name for name, joint in joints.items() if joint.leader]:
        joints[name] = follower = _led_directly(joints[name], joints, file)
        joints[str(follower.leader)] = _leading(joints[str(follower.leader)], follower, file)
    links = (
        replace(link, joints=tuple(joints[joint.name] for joint in link.joints))
        for link in description.links
    )
    return replace(description, links=tuple(links))


def _led_directly(
    joint: JointDescription, joints: dict[str, JointDescription], file: Path
) -> JointDescription:
    """Follows a chain of mimics to the joint that mimics none."""
    for _ in joints:
        cause = f"the joint '{joint.name}' mimics '{joint.leader}'"
        if not (leader := joints.get(str(joint.leader))):
            fix = suggest(str(joint.leader), joints)
            raise InputError(f"{cause}, which is not there", file=file, fix=fix)
        if not {joint.kind, leader.kind} <= {"revolute", "prismatic"}:
            raise InputError(f"{cause}, but both must be revolute or prismatic", file=file)
        if not leader.leader:
            return joint
        multiplier, shift = (joint.multiplier * each for each in (leader.multiplier, leader.shift))
        joint = replace(
            joint, leader=leader.leader, multiplier=multiplier, shift=joint.shift + shift
        )
    raise InputError(f"the joint '{joint.name}' mimics itself in a circle", file=file)


def _leading(leader: JointDescription, mimic: JointDescription, file: Path) -> JointDescription:
    ratio = mimic.multiplier
    if not ratio:
        return leader
    low, high = sorted((end - mimic.shift) / ratio for end in mimic.limits)
    limits = max(low, leader.limits[0]), min(high, leader.limits[1])
    if limits[0] > limits[1]:
        cause = f"the limits of '{mimic.name}' leave no room for '{leader.name}', which it mimics"
        raise InputError(cause, file=file)
    stiffness = leader.stiffness + ratio**2 * mimic.stiffness
    preload = leader.stiffness * leader.spring_rest
    preload += ratio * mimic.stiffness * (mimic.spring_rest - mimic.shift)
    return replace(
        leader,
        limits=limits,
        damping=leader.damping + ratio**2 * mimic.damping,
        friction=leader.friction + abs(ratio) * mimic.friction,
        armature=leader.armature + ratio**2 * mimic.armature,
        offset=leader.offset + ratio * mimic.offset,
        stiffness=stiffness,
        spring_rest=preload / stiffness if stiffness else leader.spring_rest,
    )
