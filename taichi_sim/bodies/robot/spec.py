"""The spec of a robot. Whatever a scene leaves out of it is filled in from the robot's file."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PrivateAttr, Tag, ValidationInfo, field_validator, model_validator
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.robot.files.description import Description, JointDescription, LinkDescription
from taichi_sim.bodies.robot.files.documents import RobotDocument
from taichi_sim.bodies.robot.files.reading import read_description
from taichi_sim.bodies.robot.files.rewriting import rewritten_urdf
from taichi_sim.scene.bodies import BodySpec, Coordinate
from taichi_sim.scene.inertias import as_entries, why_impossible
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.signals import ScalarSignal
from taichi_sim.scene.spec import (
    File,
    Name,
    Number,
    Spec,
    Text,
    Vector,
    by_default,
    choose,
    context,
    one_of,
    physical,
    refusal,
    tag,
)

Size = Annotated[Number, Field(ge=0)]
_RESISTANCE = ("damping", "friction", "armature", "stiffness")
_PLACEMENT = ("origin", "rotate")


class JointLuGre(Spec):
    """LuGre's friction in a joint. Its viscous part is the joint's `damping`."""

    model: Literal["lugre"]
    coulomb: Number = physical(gt=0)
    """The friction in sliding [N·m or N]."""
    static: Number = physical(gt=0)
    """The friction at breakaway [N·m or N]."""
    stribeck_velocity: Number = physical(gt=0)
    """The speed [rad/s or m/s] at which the excess of static friction has fallen to 1/e."""
    stiffness: Number = physical(gt=0)
    """The bristles' stiffness σ₀ [N·m/rad or N/m]."""
    damping: Number = physical(0.0, ge=0)
    """The bristles' damping σ₁ [N·m·s/rad or N·s/m]."""


class Joint(Spec):
    """Positions are in radians or metres, and efforts in N·m or N. The defaults are the file's."""

    position: Number | None = physical(None)
    """At the start; by default zero, or the limit that is nearest to it."""
    velocity: Number | None = physical(None)
    """At the start."""
    target: ScalarSignal | None = physical(None)
    """The position that a servo seeks, with the effort kp (target - position) - kd velocity."""
    gains: tuple[Size, Size] | None = physical(None)
    """kp and kd; by default those of the file's servo, or critical damping at 100 rad/s."""
    effort: ScalarSignal | None = physical(None)
    """A motor's effort. It adds to a servo's."""
    motion: ScalarSignal | None = physical(None)
    """A position that is imposed exactly, whatever effort that takes."""
    limits: tuple[Number, Number] | None = None
    """The lowest and the highest position."""
    effort_limit: Number | None = Field(None, gt=0)
    """The largest effort of the servo and the motor together."""
    damping: Number | None = physical(None, ge=0)
    """The effort against each unit of velocity."""
    friction: (
        Annotated[
            Annotated[Size, Tag(tag("dry"))] | Annotated[JointLuGre, Tag(tag("lugre"))],
            choose(lambda value: "lugre" if isinstance(value, dict | JointLuGre) else "dry"),
            one_of("lugre", key="model"),
        ]
        | None
    ) = physical(None)
    """Dry friction, which holds any smaller effort still; or LuGre's."""
    armature: Number | None = physical(None, ge=0)
    """The inertia of the motor, as the joint feels it [kg m² or kg]."""
    stiffness: Number | None = physical(None, ge=0)
    """A spring towards zero, or towards MJCF's `springref`."""
    offset: Number | None = physical(None)
    """A constant effort that the motor must overcome, such as a cable's pull or a sensor's zero."""
    origin: Vector | None = physical(None)
    """Where the joint is in its parent link's frame [m]."""
    rotate: Vector | None = physical(None)
    """Degrees about x, then y, then z, by which the joint's frame is turned from the file's."""

    @model_validator(mode="after")
    def _has_one_drive(self) -> "Joint":
        for name in ("target", "effort", "gains") if self.motion is not None else ():
            if getattr(self, name) is not None:
                raise refusal("has no effect on a joint whose `motion` is imposed", name)
        if self.limits and self.limits[0] >= self.limits[1]:
            raise refusal("must be [lowest, highest]", "limits")
        if self.gains and not any(self.gains):
            raise refusal("are both zero, so the servo does nothing", "gains")
        return self


class Link(Spec):
    """The defaults are the file's."""

    mass: Number | None = physical(None, ge=0)
    """[kg]"""
    center_of_mass: Vector | None = physical(None)
    """In the link's frame [m]."""
    inertia: tuple[Number, ...] | None = physical(None)
    """About that centre, in the link's axes [kg m²]: xx, yy and zz, and then any xy, xz and yz."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient."""
    restitution: Number | None = physical(None, ge=0, le=1)
    """Against colliders, rigid bodies and links. If neither side has one, it is 0."""
    collides: Annotated[bool, Field(strict=True)] = True
    """Whether its collision shapes touch anything."""
    laid_out_at: Annotated[tuple[Number, ...], Field(min_length=7, max_length=7)] | None = None
    """The position and the quaternion (x, y, z, w) of its frame that markers refer to; by default
    those of the start."""

    @field_validator("inertia")
    @classmethod
    def _has_six_entries(cls, given: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if given is not None and len(given) not in (3, 6):
            raise refusal(f"needs 3 or 6 numbers, but has {len(given)}")
        return given and (*given, 0.0, 0.0, 0.0)[:6]


class Robot(BodySpec):
    """A tree of rigid links. Its points are their centres of mass."""

    point_name = "links"
    quantities = ("orientations", "angular_velocities")
    honours = ("integrator", "restitution", "contact.complementarity", "contact.rigid_stiffness")
    is_obstacle = is_articulated = True

    type: Literal["robot"]
    file: File
    """URDF or MJCF."""
    packages: Annotated[
        Annotated[tuple[Text, ...], Tag(tag("folders"))]
        | Annotated[dict[Text, Text], Tag(tag("named"))],
        choose(lambda value: "named" if isinstance(value, dict) else "folders"),
    ] = ()
    """Folders to look for `package://` in, besides those above the file; or each package's own."""
    base: Literal["fixed", "free"] | None = None
    """By default it is free only if the file has a free joint."""
    rotate: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """Degrees about x, then y, then z. `[-90, 0, 0]` stands it up in a scene with y up."""
    translate: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """A displacement [m], applied after `rotate`."""
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The initial velocity of a free base's origin [m/s]; zero by default."""
    angular_velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """That of its rotation [rad/s], in the world's frame; zero by default."""
    self_collision: Annotated[bool, Field(strict=True)] = True
    """Whether its links touch each other. Those that share a joint never do."""
    joints: dict[Name, Joint] = {}
    """By their names in the file. A ball joint has the coordinates NAME_x, NAME_y and NAME_z."""
    links: dict[Name, Link] = {}
    _description: Description = PrivateAttr()

    @property
    def description(self) -> Description:
        return self._description

    @property
    def part_names(self) -> list[str]:
        return list(self.links)

    @property
    def coordinates(self) -> dict[str, Coordinate]:
        found = {}
        for name, given in self.description.coordinates.items():
            own, most = self.joints[name], self.joints[name].effort_limit
            efforts = (-most, most) if most else given.effort_limits
            found[name] = Coordinate(given.kind != "prismatic", own.limits or given.limits, efforts)
        return found

    @property
    def is_mounted(self) -> bool:
        return self.base == "fixed"

    def absent_signals(self) -> dict[Key, float]:
        found: dict[Key, float] = {}
        for name in self.coordinates:
            start = self.joints[name].position or 0.0
            found |= {("joints", name, each): start for each in ("target", "motion")}
            found["joints", name, "effort"] = 0.0
        return found

    def bundled(self) -> dict[str, bytes]:
        return RobotDocument(self.file, self.packages).bundled()

    def as_file(self) -> tuple[str, bytes] | None:
        return ("urdf", content) if (content := rewritten_urdf(self)) else None

    def floors(self) -> Iterator[dict[str, Any]]:
        turn = Rotation.from_euler("xyz", self.rotate, degrees=True).as_matrix().round(15)
        for pose, friction in self.description.floors:
            point, normal = ((turn @ pose[:3, at] + 0.0).tolist() for at in (3, 2))
            yield {
                "shape": {"type": "plane", "point": point, "normal": normal},
                "friction": friction,
            }

    @model_validator(mode="before")
    @classmethod
    def _is_in_3d(cls, data: Any, info: ValidationInfo) -> Any:
        if context(info).dimensions != 3:
            raise refusal("a robot needs a 3D scene", "type")
        return data

    @field_validator("packages")
    @classmethod
    def _find_folders(cls, given: Any, info: ValidationInfo) -> Any:
        def found(name: str) -> str:
            if not (folder := context(info).folder / name).is_dir():
                raise refusal(f"there is no folder {folder}")
            return str(folder.resolve())

        if isinstance(given, dict):
            return {package: found(name) for package, name in given.items()}
        return tuple(map(found, given))

    @model_validator(mode="after")
    def _fill_in(self) -> "Robot":
        description = read_description(self.file, self.packages)
        base = self.base or ("free" if description.is_floating else "fixed")
        try:
            description = description.with_base(base == "free")
        except ValueError as error:
            raise refusal(f"cannot be free: {error}", "base") from None
        for name in ("velocity", "angular_velocity") if base == "fixed" else ():
            if any(getattr(self, name)):
                raise refusal("has no effect on a fixed base", name, fix="Set `base: free`.")
        joints = dict(self._filled_joints(description))
        links = {each.name: self._filled_link(each) for each in description.links}
        for kind, given, known in (("joint", self.joints, joints), ("link", self.links, links)):
            for name in (name for name in given if name not in known):
                cause = f"{self.file.name} has no {kind} '{name}'"
                raise refusal(cause, f"{kind}s", name, fix=suggest(name, known))
        filled = self.model_copy(update={"base": base, "joints": joints, "links": links})
        filled._description = description
        return filled

    def _filled_joints(self, description: Description) -> Iterator[tuple[str, Joint]]:
        for link in description.links:
            for joint in (each for each in link.joints if each.name and each.kind != "free"):
                defaults = {name: self._defaults(name, joint) for name in joint.coordinates}
                defaults.setdefault(joint.name, {})
                if joint is link.joints[0]:
                    origin = tuple(link.origin[:3, 3].tolist())
                    defaults[joint.name] |= {"origin": origin, "rotate": (0.0, 0.0, 0.0)}
                for name, own in defaults.items():
                    given = {key: at for key, at in self.joints.get(name, ()) if at is not None}
                    for key in given:
                        if key not in own and (key in _PLACEMENT or name not in joint.coordinates):
                            raise refusal(_why_without(key, joint, link), "joints", name, key)
                    yield name, Joint.model_construct(**own | given)

    def _defaults(self, name: str, joint: JointDescription) -> dict[str, Any]:
        given = self.joints.get(name, Joint.model_construct())
        low, high = given.limits or joint.limits
        for key in (key for key in _RESISTANCE if getattr(joint, key) < 0):
            raise refusal(f"is negative in {self.file.name}", "joints", name, key)
        if given.position is not None and not low - 1e-9 <= given.position <= high + 1e-9:
            unit = "m" if joint.kind == "prismatic" else "rad"
            cause = f"{given.position:g} is outside the joint's limits, {low:g} to {high:g} {unit}"
            fix = "A joint's angles are in radians." * (abs(given.position) > 2 * math.pi)
            raise refusal(cause, "joints", name, "position", fix=fix)
        found = {key: getattr(joint, key) for key in (*_RESISTANCE, "offset")}
        if given.motion is None:
            found |= {"position": float(np.clip(joint.zero, low, high)), "velocity": 0.0}
            if joint.gains and given.effort is None:  # MuJoCo's servos seek 0 until they are told.
                found |= {"gains": joint.gains, "target": 0.0}
            elif joint.gains and given.target is not None:
                found["gains"] = joint.gains
        return found

    def _filled_link(self, link: LinkDescription) -> Link:
        given = {key: each for key, each in self.links.get(link.name, ()) if each is not None}
        found: dict[str, Any] = {}
        if link.mass or link.inertia.any() or given.keys() & {"mass", "inertia", "center_of_mass"}:
            found = {"mass": link.mass, "center_of_mass": tuple(link.center.tolist())}
            found["inertia"] = tuple(as_entries(link.inertia).tolist())
        if len(link.frictions) > 1 and "friction" not in given:
            cause = f"has shapes with different friction in {self.file.name}, {link.frictions}"
            raise refusal(cause, "links", link.name, fix="Give it one `friction`.")
        if link.frictions:
            found["friction"] = link.frictions[0]
        own = Link.model_construct(**found | given)
        if (own.mass or 0) < 0:
            raise refusal(f"is negative in {self.file.name}", "links", link.name, "mass")
        if own.inertia and (flaw := why_impossible(own.inertia, is_lenient=True)):
            raise refusal(flaw, "links", link.name, "inertia")
        return own


def _why_without(key: str, joint: JointDescription, link: LinkDescription) -> str:
    if key in _PLACEMENT:
        return f"belongs to '{link.joints[0].name}', which places the link '{link.name}'"
    if joint.leader:
        return f"belongs to '{joint.leader}', which this joint mimics"
    if joint.coordinates:
        return f"belongs to each of this ball joint's coordinates: {', '.join(joint.coordinates)}"
    return "has no effect on a fixed joint"
