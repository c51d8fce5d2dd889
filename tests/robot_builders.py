"""Robots for the tests, as the files and the scenes that users would write."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

from builders import ROOT, box, job, keyframes, sphere
from rigid_builders import every_path, rigid

DATA = ROOT.parent / "shared" / "data"
PANDA = DATA / "robots/example-robot-data/robots/panda_description/urdf/panda.urdf"
TX40 = DATA / "robots/tx40/tx40.urdf"
GYM = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
ARM = ROOT / "assets/arm.urdf"
needs_data = pytest.mark.skipif(not PANDA.is_file(), reason="the measured data are absent")
DOWN = [0, 0, -9.81]
READY = dict(
    zip(
        (f"panda_joint{n}" for n in range(1, 8)),
        [0, -0.785, 0, -2.356, 0, 1.571, 0.785],
        strict=True,
    )
)


def text(values):
    return " ".join(map(str, np.ravel(values).tolist()))


def link(name, mass=1.0, center=(0, 0, 0), moments=(0.01, 0.01, 0.01), shape="", at=(0, 0, 0)):
    entries = " ".join(f'i{axis}{axis}="{each}"' for axis, each in zip("xyz", moments, strict=True))
    inertial = f'<origin xyz="{text(center)}"/><mass value="{mass}"/><inertia {entries}/>'
    inertial = f"<inertial>{inertial}</inertial>"
    collision = f'<collision><origin xyz="{text(at)}"/><geometry>{shape}</geometry></collision>'
    return f'<link name="{name}">{inertial * bool(mass)}{collision * bool(shape)}</link>'


def joint(name, parent, child, kind="continuous", at=(0, 0, 0), axis=(0, 1, 0), more=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    place = f'<origin xyz="{text(at)}"/><axis xyz="{text(axis)}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{place}{more}</joint>'


def urdf(file, *parts):
    file.write_text('<robot name="made">\n' + "\n".join(parts) + "\n</robot>\n")
    return file


def robot(file, **keys):
    return {"type": "robot", "file": str(file)} | keys


def ground(height=0.0, **keys):
    return {"shape": {"type": "plane", "point": [0, 0, height], "normal": [0, 0, 1]}} | keys


def upright(duration, **keys):
    return {"duration": duration, "gravity": DOWN} | keys


def pendulum(folder, length=0.3, count=1, more="", kind="continuous"):
    """Rods of 1 kg that hang from hinges about y."""
    across = length**2 / 12
    parts = [link("base", 0)]
    for at in range(count):
        parts.append(link(f"rod{at}", 1, (0, 0, -length / 2), (across, across, 1e-5)))
        parent = f"rod{at - 1}" if at else "base"
        parts.append(
            joint(f"hinge{at}", parent, f"rod{at}", kind, (0, 0, -length * bool(at)), more=more)
        )
    return urdf(folder / "pendulum.urdf", *parts)


def slider(folder, mass=1.0, more="", axis=(1, 0, 0), shape=""):
    rail = joint("rail", "base", "cart", "prismatic", axis=axis, more=more)
    return urdf(folder / "slider.urdf", link("base", 0), link("cart", mass, shape=shape), rail)


CRANE = """<mujoco>
  <default><geom density="600" friction="0.6"/><joint damping="0.02" armature="0.002"/></default>
  <worldbody>
    <body name="post" pos="0 0 0.2" euler="3 -4 10">
      <joint name="yaw" axis="0.1 0 1" pos="0.01 0 0" frictionloss="0.03" stiffness="0.2"/>
      <joint name="lift" type="slide" axis="0 0.1 1" range="-0.012 0.2"/>
      <geom type="box" size="0.03 0.04 0.05"/>
      <body name="boom" pos="0.05 0 0" euler="0 5 0">
        <joint name="shoulder" type="ball" pos="0 0.005 0" stiffness="0.3"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.015"/>
        <body name="finger" pos="0.2 0 0">
          <joint name="knuckle" axis="0 1 0" ref="10"/>
          <geom type="capsule" fromto="0 0 0 0.02 0 -0.1" size="0.012"/>
          <body name="tip" pos="0.02 0 -0.1">
            <joint name="nail" axis="0 1 0.2"/>
            <geom type="sphere" pos="0 0 -0.04" size="0.02"/>
          </body>
        </body>
      </body>
      <body name="wheel" pos="-0.08 0 0">
        <joint name="axle" axis="1 0 0"/>
        <geom type="box" size="0.01 0.03 0.02" pos="0 0.01 0"/>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="nail" joint2="knuckle" polycoef="0.05 -0.6 0 0 0"/></equality>
  <actuator><position joint="knuckle" kp="2" kv="0.05" forcerange="-0.4 0.5"/></actuator>
</mujoco>"""


def crane(folder):
    """Every kind of joint, with anchors and axes askew."""
    (folder / "crane.xml").write_text(CRANE)
    return folder / "crane.xml"


def crane_scene(folder, **keys):
    """The crane drops its finger on a brick and on a paddle, and its post meets a limit."""
    joints = {
        "yaw": {"position": 0.05, "velocity": 0.8, "offset": 0.01},
        "lift": {"position": 0.001, "velocity": -0.1, "effort": keyframes([0, 0.1], [1.0, 2.0])},
        "shoulder_x": {"position": 0.1, "velocity": 0.5},
        "shoulder_y": {"position": 0.04, "velocity": 1.0, "target": 0.2, "gains": [3, 0.05]},
        "knuckle": {"position": 0.2, "target": keyframes([0, 0.1], [0.25, 0.6]), "effort": 0.02},
        "axle": {"motion": keyframes([0, 0.1], [0.1, 0.9], interpolation="cubic")},
    }
    arm = robot(crane(folder), joints=joints, translate=[0.01, 0.02, 0.01], rotate=[1, 2, -14])
    brick = rigid(
        box([0.22, -0.01, 0.0005], [0.3, 0.08, 0.01]) | {"rotate": [0, 0, 1]},
        material={"density": 800, "friction": 0.4},
        velocity=[0.05, 0.02, -0.01],
        force=[0.05, 0.01, 0.0],
    )
    return (
        upright(
            0.1,
            fps=50,
            air={"drag": 0.3, "wind": [1, 0, 0.5]},
            bodies={"arm": arm, "brick": brick},
            colliders={"floor": ground(friction=0.5)},
            markers={"tool": {"body": "arm.finger", "at": [0.28, 0.03, 0.1]}},
        )
        | keys
    )


def crane_job(scene, left_out=()):
    always, goal = {"interval": [0, 0.1]}, [0.3, -0.2, 0.1]
    objective = [
        {"type": "position", "of": "tool", "target": goal},
        {"type": "velocity", "of": "arm", "target": goal, "weight": 0.1},
        {"type": "pose", "of": "arm.tip", "target": goal, "rotate": [20, 30, 10]},
        {"type": "travel", "of": "brick", "direction": goal},
        *(
            {"type": "force", "of": name, "weight": 1e-5, **always}
            for name in ("floor", "arm", "arm.tip:brick")
        ),
        *({"type": "torque", "of": name, "weight": 1e-3, **always} for name in ("floor", "arm")),
    ]
    own = (
        "position",
        "velocity",
        "damping",
        "friction",
        "armature",
        "stiffness",
        "offset",
        "origin",
        "rotate",
    )
    paths = {f"joints_{name}": f"bodies.arm.joints.*.{name}" for name in own}
    paths |= {
        f"links_{name}": f"bodies.arm.links.*.{name}"
        for name in ("mass", "center_of_mass", "inertia", "friction")
    }
    drives = (
        "lift.effort",
        "shoulder_y.target",
        "shoulder_y.gains",
        "knuckle.target",
        "knuckle.effort",
        "axle.motion",
    )
    prefixes = (f"bodies.arm.joints.{each}" for each in drives)
    others = (
        "bodies.arm.translate",
        "bodies.arm.rotate",
        "bodies.brick",
        "gravity",
        "air",
        "colliders.floor.friction",
    )
    paths |= every_path(scene, *prefixes, *others)
    return job(
        scene,
        {name: path for name, path in paths.items() if not name.endswith(left_out)},
        objective,
    )


def ball(center, radius=0.05, **keys):
    return rigid(sphere(center, radius), **keys)
