"""Makes the project's own robots, and a simulated log of its arm.

python assets/make_robots.py
"""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np
import trimesh

import taichi_sim as ts

HERE = Path(__file__).parent
COLOURS = {"shell": "0.93 0.55 0.15 1", "metal": "0.35 0.38 0.42 1"}
X, Y, Z = np.eye(3)
TRUTH = {
    "waist": {"damping": 0.6, "friction": 0.5, "armature": 0.03},
    "shoulder": {"damping": 0.8, "friction": 0.7, "armature": 0.05},
    "elbow": {"damping": 0.4, "friction": 0.3, "armature": 0.02},
}
"""What the arm of the log has, and its file does not say."""
PAYLOAD = 0.25
"""What its hand carries [kg]."""


def _add(parent: ET.Element, tag: str, **attributes: Any) -> ET.Element:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else " ".join(f"{x:.5g}" for x in np.ravel(value))

    return ET.SubElement(parent, tag, {name: text(each) for name, each in attributes.items()})


def _link(robot: ET.Element, name: str, mass: float, at: Any, colour: str, **shape: Any) -> None:
    """Adds a uniform box with a `size`, cylinder with a `radius` and a `length`, or ball."""
    if "size" in shape:
        kind, solid = "box", trimesh.primitives.Box(shape["size"])
    elif "length" in shape:
        kind, solid = "cylinder", trimesh.primitives.Cylinder(shape["radius"], shape["length"])
    else:
        kind, solid = "sphere", trimesh.primitives.Sphere(shape["radius"])
    link = _add(robot, "link", name=name)
    inertial, moments = _add(link, "inertial"), np.diag(solid.moment_inertia) * mass / solid.volume
    _add(inertial, "origin", xyz=at)
    _add(inertial, "mass", value=mass)
    own = dict(zip(("ixx", "iyy", "izz"), moments, strict=True))
    _add(inertial, "inertia", **own, ixy=0, ixz=0, iyz=0)
    for tag in ("collision", "visual"):
        part = _add(link, tag)
        _add(part, "origin", xyz=at)
        _add(_add(part, "geometry"), kind, **shape)
    _add(_add(part, "material", name=colour), "color", rgba=COLOURS[colour])


def _joint(
    robot: ET.Element, name: str, kind: str, ends: tuple[str, str], at: Any, axis: Any, **limit: Any
) -> ET.Element:
    joint = _add(robot, "joint", name=name, type=kind)
    for tag, link in zip(("parent", "child"), ends, strict=True):
        _add(joint, tag, link=link)
    _add(joint, "origin", xyz=at)
    if kind != "fixed":
        _add(joint, "axis", xyz=axis)
        _add(joint, "limit", **limit)
    return joint


def _write(robot: ET.Element, name: str) -> None:
    ET.indent(robot)
    (HERE / name).write_text(ET.tostring(robot, "unicode") + "\n", encoding="utf-8")


def arm() -> None:
    """Five hinges and a parallel gripper. It points straight up with its joints at zero."""
    robot = ET.Element("robot", name="arm")
    _link(robot, "base", 1.5, 0.025 * Z, "metal", radius=0.06, length=0.05)
    parent, height = "base", 0.05
    for name, link, axis, reach, effort, mass, length, shape in (
        ("waist", "turret", Z, 3.0, 20, 0.6, 0.06, {"radius": 0.04, "length": 0.07}),
        ("shoulder", "upper_arm", Y, 1.9, 30, 0.8, 0.28, {"size": [0.04, 0.05, 0.29]}),
        ("elbow", "forearm", Y, 2.6, 20, 0.5, 0.25, {"size": [0.035, 0.04, 0.26]}),
        ("pitch", "wrist", Y, 2.0, 8, 0.15, 0.05, {"radius": 0.018, "length": 0.05}),
        ("roll", "hand", Z, 3.0, 4, 0.15, 0.02, {"size": [0.03, 0.11, 0.02]}),
    ):
        _link(robot, link, mass, length / 2 * Z, "shell" if axis is Y else "metal", **shape)
        limit = {"lower": -reach, "upper": reach, "effort": effort, "velocity": 8}
        _joint(robot, name, "revolute", (parent, link), height * Z, axis, **limit)
        parent, height = link, length
    limit = {"lower": 0, "upper": 0.045, "effort": 40, "velocity": 0.5}
    for name, link, side in (("grip", "left_finger", Y), ("grip_mirror", "right_finger", -Y)):
        _link(robot, link, 0.03, 0.025 * Z + 0.005 * side, "shell", size=[0.024, 0.01, 0.05])
        joint = _joint(robot, name, "prismatic", ("hand", link), height * Z, side, **limit)
    _add(joint, "mimic", joint="grip")
    _write(robot, "arm.urdf")


def quadruped() -> None:
    """A trunk on four legs, each with a hip and a knee. They hang straight down at zero."""
    robot = ET.Element("robot", name="quadruped")
    _link(robot, "trunk", 1.6, 0 * Z, "shell", size=[0.3, 0.12, 0.05])
    limit = {"lower": -2.2, "upper": 2.2, "effort": 4, "velocity": 20}
    for end, x in (("front", 0.12), ("hind", -0.12)):
        for side, y in (("left", 0.08), ("right", -0.08)):
            thigh, shin, foot = (f"{end}_{side}_{part}" for part in ("thigh", "shin", "foot"))
            _link(robot, thigh, 0.1, -0.045 * Z, "metal", size=[0.024, 0.02, 0.1])
            _link(robot, shin, 0.05, -0.035 * Z, "metal", size=[0.014, 0.014, 0.08])
            _link(robot, foot, 0.02, 0 * Z, "shell", radius=0.016)
            _joint(robot, f"{end}_{side}_hip", "revolute", ("trunk", thigh), [x, y, 0], Y, **limit)
            _joint(robot, f"{end}_{side}_knee", "revolute", (thigh, shin), -0.09 * Z, Y, **limit)
            _joint(robot, f"{end}_{side}_ankle", "fixed", (shin, foot), -0.09 * Z, None)
    _write(robot, "quadruped.urdf")


def arm_log() -> None:
    """Six seconds of the arm under its servos, with the noise of encoders and current sensors."""
    joints: dict[str, Any] = {name: {"target": 0.0} for name in ("pitch", "roll", "grip")}
    for at, (name, own) in enumerate(TRUTH.items()):
        waves = {"type": "waves", "frequency": 0.4 + 0.13 * at, "amplitudes": [0.6, 0.25, 0.12]}
        joints[name] = own | {"target": waves, "gains": [150, 8]}
    body = {"type": "robot", "file": str(HERE / "arm.urdf"), "joints": joints}
    body["links"] = {"hand": {"mass": 0.15 + PAYLOAD}}
    run = ts.simulate({"duration": 6, "fps": 200, "gravity": [0, 0, -9.81], "bodies": {"a": body}})
    random, names = np.random.default_rng(0), run.joint_names("a")[:4]
    q = random.normal(run.joint_positions("a")[:, :4], 2e-5)
    efforts = random.normal(run.joint_efforts("a")[:, :4], 0.05)
    titles = ["time", *(f"{name}.{each}" for each in ("position", "effort") for name in names)]
    formats = ["%.3f", *["%.5f"] * 4, *["%.2f"] * 4]
    rows = np.column_stack([run.times, q, efforts])
    np.savetxt(HERE / "arm_simulated.csv", rows, formats, ",", header=",".join(titles), comments="")


if __name__ == "__main__":
    arm()
    quadruped()
    arm_log()
