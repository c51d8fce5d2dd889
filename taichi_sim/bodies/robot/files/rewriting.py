"""Writing a robot's numbers back into its URDF. All else in the file stays as it was."""

from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.bodies.robot.files.description import as_key
from taichi_sim.bodies.robot.files.documents import parse_xml

_ENTRIES = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")
_ONLY_OURS = ("armature", "stiffness", "offset")
"""URDF has no place for these, so they are attributes of <dynamics> that other programs skip."""


def rewritten_urdf(robot: Any) -> bytes | None:
    """Returns the file of a `Robot` with its numbers, or None if that file is not URDF."""
    root = parse_xml(robot.file, comments=True)
    if root.tag != "robot":
        return None
    for link in root.findall("link"):
        if (own := robot.links[as_key(link.attrib["name"])]).mass is not None:
            inertial = _child(link, "inertial")
            _child(inertial, "origin").attrib = {"xyz": _text(*own.center_of_mass), "rpy": "0 0 0"}
            _child(inertial, "mass").set("value", _text(own.mass))
            _child(inertial, "inertia").attrib = dict(
                zip(_ENTRIES, map(_text, own.inertia), strict=True)
            )
    for joint in root.findall("joint"):
        if (own := robot.joints.get(as_key(joint.attrib["name"]))) and own.origin:
            _write_joint(joint, own)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _write_joint(joint: Element, own: Any) -> None:
    origin = _child(joint, "origin")
    origin.set("xyz", _text(*own.origin))
    if any(own.rotate):
        turn = Rotation.from_euler("xyz", np.array(origin.get("rpy", "0 0 0").split(), float))
        R = (turn * Rotation.from_euler("xyz", own.rotate, degrees=True)).as_matrix()
        origin.set("rpy", _text(*_roll_pitch_yaw(R)))
    if own.damping is not None:
        friction = getattr(own.friction, "coulomb", own.friction)
        numbers = {"damping": own.damping, "friction": friction}
        numbers |= {name: getattr(own, name) for name in _ONLY_OURS}
        _child(joint, "dynamics").attrib |= {name: _text(each) for name, each in numbers.items()}
    elif joint.find("mimic") is not None:  # Its leader's numbers include its own.
        joint[:] = [each for each in joint if each.tag != "dynamics"]


def _roll_pitch_yaw(R: np.ndarray) -> tuple[float, float, float]:
    """The roll takes up what the yaw leaves, so the angles are exact at a pitch of 90° too."""
    yaw = np.arctan2(R[1, 0], R[0, 0])
    rest = Rotation.from_euler("z", -yaw).as_matrix() @ R
    return np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw


def _child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found


def _text(*numbers: float) -> str:
    return " ".join(repr(float(each) + 0.0) for each in numbers)
