"""Reading URDF, with yourdfpy."""

import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from taichi_sim.bodies.robot.files.description import (
    UNLIMITED,
    Description,
    JointDescription,
    LinkDescription,
    LinkShape,
    as_key,
)
from taichi_sim.bodies.robot.files.documents import RobotDocument
from taichi_sim.errors import InputError, needing_extra
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.spec import LARGEST

_KINDS = {"continuous": "revolute", "floating": "free", "spherical": "ball"}
_KINDS |= {name: name for name in ("revolute", "prismatic", "fixed")}
_CHILDREN = {
    "robot": ("link", "joint", "material"),
    "link": ("inertial", "collision", "visual"),
    "inertial": ("origin", "mass", "inertia"),
    **dict.fromkeys(("collision", "visual"), ("origin", "geometry", "material")),
    "geometry": ("box", "sphere", "cylinder", "mesh"),
    "joint": ("parent", "child", "origin", "axis", "limit", "dynamics", "mimic"),
}
_REPEATABLE = ("link", "joint", "material", "collision", "visual")
_FOR_OTHER_PROGRAMS = (
    "gazebo",
    "transmission",
    "ros2_control",
    "sensor",
    "safety_controller",
    "calibration",
    "self_collision_checking",
)
_NEEDED = {
    "inertial": ("mass", "inertia"),
    "collision": ("geometry",),
    "joint": ("parent", "child"),
}
_NUMBERS: dict[str, dict[str, tuple[int, bool]]] = {
    "origin": {"xyz": (3, False), "rpy": (3, False)},
    "axis": {"xyz": (3, True)},
    "mass": {"value": (1, True)},
    "inertia": {
        f"i{axes}": (1, axes[0] == axes[1]) for axes in ("xx", "yy", "zz", "xy", "xz", "yz")
    },
    "box": {"size": (3, True)},
    "sphere": {"radius": (1, True)},
    "cylinder": {"radius": (1, True), "length": (1, True)},
    "limit": dict.fromkeys(("lower", "upper", "effort", "velocity"), (1, False)),
    "mimic": dict.fromkeys(("multiplier", "offset"), (1, False)),
    "dynamics": dict.fromkeys(
        ("damping", "friction", "armature", "stiffness", "offset"), (1, False)
    ),
}
"""The count of numbers in each attribute, and whether it is required."""
_OTHER_ATTRIBUTES = {
    "mimic": ("joint",),
    "dynamics": ("D", "K", "mu_coulomb", "mu_viscous"),  # Franka's own controllers read these.
    "limit": ("acceleration", "deceleration", "jerk"),
}


def read_urdf(document: RobotDocument) -> Description:
    with needing_extra("robots", "a URDF file"):
        from yourdfpy import URDF
    file, root = document.file, document.root
    if any("xacro" in each.tag or "${" in "".join(each.attrib.values()) for each in root.iter()):
        raise InputError("has xacro macros", file=file, fix="Expand it with `xacro` first.")
    _check(root, "the robot", file)
    root.attrib.setdefault("name", file.stem)
    stream = io.BytesIO(ElementTree.tostring(root))
    try:
        robot = URDF.load(stream, build_scene_graph=False, load_meshes=False).robot
    except (KeyError, ValueError, IndexError, AttributeError, TypeError) as error:
        raise InputError(f"is not readable URDF: {error!r}", file=file) from error
    colors = {each.name: each.color for each in robot.materials}
    resistance: dict[Any, Any] = {
        each.get("name"): {
            name: float(text)
            for own in each.iter("dynamics")
            for name, text in own.items()
            if name in _NUMBERS["dynamics"]
        }
        for each in root.findall("joint")
    }
    links, places = list[LinkDescription](), {None: -1}
    for link, joint in _parents_first(robot, file):
        places[link.name] = len(links)
        origin = _pose(joint and joint.origin)
        joints = (replace(_joint(joint, file), **resistance[joint.name]),) if joint else ()
        own = LinkDescription(as_key(link.name), places[joint and joint.parent], origin, joints)
        links.append(_with_contents(own, link, document, colors))
    return Description(tuple(links))


def _check(element: Element, owner: str, file: Path) -> None:
    """Refuses what the library would pass over, or give a default."""
    tag = element.tag
    if tag in ("link", "joint"):
        if not element.get("name"):
            raise InputError(f"has a {tag} without a name", file=file)
        owner = f"the {tag} '{element.get('name')}'"
    if tag in _NUMBERS:
        _check_numbers(element, owner, file)
    if tag not in _CHILDREN:
        return
    element[:] = [each for each in element if each.tag not in _FOR_OTHER_PROGRAMS]
    for child in list(element):
        try:
            if child.tag not in _CHILDREN[tag]:
                cause = f"{owner} has <{child.tag}>, which is not supported"
                raise InputError(cause, file=file, fix=suggest(child.tag, _CHILDREN[tag]))
            if child.tag not in _REPEATABLE and len(element.findall(child.tag)) > 1:
                raise InputError(f"{owner} has <{child.tag}> twice in one place", file=file)
            _check(child, owner, file)
        except InputError:
            if child.tag != "visual":
                raise
            element.remove(child)
    for name in _NEEDED.get("collision" if tag == "visual" else tag, ()):
        if element.find(name) is None:
            raise InputError(f"{owner} has no <{name}> in its <{tag}>", file=file)
    if tag == "geometry" and len(element) != 1:
        raise InputError(f"{owner} needs one shape in each <geometry>", file=file)


def _check_numbers(element: Element, owner: str, file: Path) -> None:
    known, where = _NUMBERS[element.tag], f"{owner} has <{element.tag}>"
    for name in element.attrib.keys() - {*known, *_OTHER_ATTRIBUTES.get(element.tag, ())}:
        cause = f"{where} with `{name}`, which is not supported"
        raise InputError(cause, file=file, fix=suggest(name, known))
    for name, (count, is_needed) in known.items():
        if (text := element.get(name)) is None:
            if is_needed:
                raise InputError(f"{where} without `{name}`", file=file)
            continue
        try:
            values = np.array(text.split(), float)
        except ValueError:
            values = np.zeros(0)
        is_usable = ~np.isnan(values) if element.tag == "limit" else np.abs(values) < LARGEST
        if len(values) != count or not is_usable.all():
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise InputError(f'{where} with {name}="{text}", which must be {wanted}', file=file)


def _parents_first(robot: Any, file: Path) -> list[tuple[Any, Any]]:
    """Returns each link and the joint to its parent, depth first."""
    links = {link.name: link for link in robot.links}
    if len(links) < len(robot.links):
        names = [link.name for link in robot.links]
        twice = next(name for name in links if names.count(name) > 1)
        raise InputError(f"has two links named '{twice}'", file=file)
    joints: dict[str, Any] = {}
    for joint in robot.joints:
        for name in (name for name in (joint.parent, joint.child) if name not in links):
            cause = f"the joint '{joint.name}' names the link '{name}', which is not there"
            raise InputError(cause, file=file, fix=suggest(str(name), links))
        if joints.setdefault(joint.child, joint) is not joint:
            cause = f"the link '{joint.child}' is the child of two joints"
            raise InputError(cause, file=file, fix="Close a loop with an attachment in the scene.")
    waiting, found = [name for name in links if name not in joints], []
    if len(waiting) != 1:
        cause = f"must have one link without a parent, but has {', '.join(waiting) or 'none'}"
        raise InputError(cause, file=file)
    while waiting:
        found.append((links.pop(name := waiting.pop()), joints.get(name)))
        waiting += [each.child for each in reversed(robot.joints) if each.parent == name]
    for name in links:
        raise InputError(f"the link '{name}' is its own ancestor", file=file)
    return found


def _joint(joint: Any, file: Path) -> JointDescription:
    owner, limit = f"the joint '{joint.name}'", joint.limit
    if joint.type not in _KINDS:
        cause = f"{owner} is {joint.type}, which is not supported"
        raise InputError(cause, file=file, fix=suggest(str(joint.type), _KINDS))
    own = JointDescription(as_key(joint.name), _KINDS[joint.type])
    if own.kind in ("fixed", "free"):
        return own
    if not (length := np.linalg.norm(joint.axis)) and own.kind != "ball":
        raise InputError(f"{owner} has an axis of no length", file=file)
    own = replace(own, axis=joint.axis / (length or 1))
    if joint.type in ("revolute", "prismatic") and limit:
        ends = limit.lower, limit.upper
        own = replace(
            own, limits=UNLIMITED if ends == (None, None) else (ends[0] or 0, ends[1] or 0)
        )
        if own.limits[0] >= own.limits[1]:
            cause = f"{owner} has the limits {own.limits[0]:g} and {own.limits[1]:g}, with no room"
            raise InputError(cause, file=file, fix="Correct them, or make it continuous or fixed.")
    if limit:  # CAD programs write 0 or -1 for a rating that they do not know.
        effort, speed = (max(each or 0, 0) or math.inf for each in (limit.effort, limit.velocity))
        own = replace(own, effort_limits=(-effort, effort), rated_speed=speed)
    if mimic := joint.mimic:
        leader = as_key(str(mimic.joint))
        own = replace(own, leader=leader, multiplier=mimic.multiplier, shift=mimic.offset)
    return own


def _with_contents(
    own: LinkDescription, link: Any, document: RobotDocument, colors: dict[str, Any]
) -> LinkDescription:
    if inertial := link.inertial:
        pose = _pose(inertial.origin)
        inertia = pose[:3, :3] @ inertial.inertia.astype(float) @ pose[:3, :3].T
        own = replace(own, mass=inertial.mass, center=pose[:3, 3], inertia=inertia)
    materials = (each.material for each in link.visuals if each.material)
    color = next(filter(None, (each.color or colors.get(each.name) for each in materials)), None)
    collisions, visuals = (
        tuple(_shape(each, document) for each in shapes)
        for shapes in (link.collisions, link.visuals)
    )
    for each in collisions:
        if not (
            np.all(each.size if each.kind == "mesh" else each.size > 0) and len(each.size) <= 3
        ):
            cause = f"the link '{link.name}' has a {each.kind} whose size is not above 0"
            raise InputError(cause, file=document.file)
    rgb = tuple(np.clip(color.rgba[:3], 0, 1)) if color and len(color.rgba) > 2 else None
    return replace(own, collisions=collisions, visuals=visuals, color=rgb)


def _shape(given: Any, document: RobotDocument) -> LinkShape:
    geometry, pose = given.geometry, _pose(given.origin)
    if box := geometry.box:
        return LinkShape("box", pose, box.size / 2)
    if sphere := geometry.sphere:
        return LinkShape("sphere", pose, np.array([sphere.radius]))
    if cylinder := geometry.cylinder:
        return LinkShape("cylinder", pose, np.array([cylinder.radius, cylinder.length / 2]))
    name, scale = geometry.mesh.filename or "", geometry.mesh.scale
    file, size = document.find(name), np.resize(1.0 if scale is None else scale, 3)
    return LinkShape("mesh", pose, size, file, missing=None if file else name)


def _pose(matrix: np.ndarray | None) -> np.ndarray:
    return np.eye(4) if matrix is None else matrix
