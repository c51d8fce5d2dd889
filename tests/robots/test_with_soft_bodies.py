"""Links that carry and touch soft bodies, in explicit and implicit steps."""

import numpy as np
import pytest

import taichi_sim as ts
from builders import box, gradient_errors, job, keyframes, relative_error, sphere
from robot_builders import (
    ARM,
    PANDA,
    READY,
    ball,
    ground,
    joint,
    link,
    needs_data,
    pendulum,
    robot,
    slider,
    upright,
    urdf,
)

pytestmark = pytest.mark.longer
POSE = {"waist": 0.0, "shoulder": 0.257, "elbow": 1.729, "pitch": 1.156, "roll": 0.0, "grip": 0.04}
"""The hand points down, and its palm is at (0.3, 0, 0.21)."""
HELD = {name: {"position": each, "target": each} for name, each in POSE.items()}
ARM_MASS = 3.76
TOWEL = {"area_density": 0.3, "stretch_stiffness": 30, "bending_length": 0.02, "damping": 1e-3}
TOWEL |= {"thickness": 0.003}


def sheet(origin, u, v, resolution, **keys):
    shape = {"type": "grid", "origin": origin, "u": u, "v": v, "resolution": resolution}
    return {"type": "cloth", "shape": shape, "material": TOWEL} | keys


@pytest.mark.parametrize("kind", ["mpm", "solid"])
def test_the_base_bears_the_arm_and_its_soft_load(kind, measured):
    shape = box([0.28, -0.02, 0.15], [0.32, 0.02, 0.21])
    soft = {"type": kind, "shape": shape, "material": {"youngs_modulus": 5e4, "viscosity": 100}}
    scene = upright(0.4, bodies={"arm": robot(ARM, joints=HELD), "load": soft})
    scene["attachments"] = {
        "mount": {"body": "load", "region": box([0, -1, 0.2], [1, 1, 1]), "to": "arm.hand"}
    }
    if kind == "mpm":
        scene["domain"] = {"min": [0.2, -0.1, 0.1], "max": [0.4, 0.1, 0.3], "cell": 0.01}
    else:
        soft["element_size"] = 0.02
    carried = -ts.simulate(scene).force("arm")[-1, 2] / 9.81 - ARM_MASS
    assert measured("error in the load alone", abs(carried / 0.096 - 1)) < 0.005


def test_a_solid_may_be_set_into_the_link_that_it_is_attached_to(tmp_path):
    """The link's centre of mass lies far from the origin of its frame."""
    mount = link("mount", 1, (0.2, 0, 0), shape='<box size="0.04 0.04 0.04"/>', at=(0.2, 0, 0))
    rubber = {"youngs_modulus": 1e5, "density": 1000}
    finger = {"type": "solid", "shape": box([0.19, -0.005, -0.06], [0.21, 0.005, -0.015])}
    swivel = joint("swivel", "base", "mount", axis=(0, 0, 1))
    file = urdf(tmp_path / "mount.urdf", link("base", 0), mount, swivel)
    bodies = {"arm": robot(file, joints={"swivel": {"target": 0}})}
    bodies["finger"] = finger | {"material": rubber}
    glue = {"body": "finger", "region": box([0, -1, -0.021], [1, 1, 0]), "to": "arm.mount"}
    scene = upright(1, fps=1, integrator="static", bodies=bodies, attachments={"glue": glue})
    assert -ts.simulate(scene).force("arm")[-1, 2] / 9.81 - 1 == pytest.approx(0.009, rel=1e-3)


def test_a_hollow_finger_may_graze_its_mount():
    """Some of its large faces reach the link with only a corner."""
    outside = box([0.292, 0.0225, 0.008], [0.308, 0.0355, 0.055])
    chamber = box([0.2955, 0.027343, 0.012], [0.3045, 0.031583, 0.044])
    finger = {"type": "solid", "shape": {"type": "difference", "of": [outside, chamber]}}
    finger["material"] = {"youngs_modulus": 1.7e5, "density": 1070}
    pose = {"shoulder": 0.482, "elbow": 1.911, "pitch": 0.749, "grip": 0.024}
    arm = robot(ARM, joints={name: {"position": each} for name, each in pose.items()})
    scene = upright(1, bodies={"arm": arm, "finger": finger})
    with pytest.raises(ts.InputError, match=r"starts in 'arm\.left_finger'"):
        ts.load_scene(scene)
    glue = {"body": "finger", "region": box([0, -1, 0.046], [1, 1, 1]), "to": "arm.left_finger"}
    assert "glue" in ts.load_scene(scene | {"attachments": {"glue": glue}}).attachments


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_a_pin_rides_on_a_link_until_it_lets_go(integrator, tmp_path):
    pin = {"region": sphere([0, 0, 0], 0.001), "on": "lift.cart", "release": 0.5}
    line = {"type": "line", "from": [0, 0, 0], "to": [0, 0, -0.2], "segments": 8}
    material = {"linear_density": 0.5, "stretch_stiffness": 2e3, "damping": 5e-3}
    rope = {"type": "rope", "shape": line, "material": material, "pins": {"hook": pin}}
    rail = {"motion": keyframes([0, 0.3], [0, 0.05], interpolation="cubic")}
    lift = robot(slider(tmp_path, axis=(0, 0, 1)), joints={"rail": rail})
    run = ts.simulate(upright(0.7, fps=20, integrator=integrator, bodies={"lift": lift, "r": rope}))
    assert run.joint_efforts("lift")[[9, 13], 0] == pytest.approx([1.1 * 9.81, 9.81], rel=0.005)
    assert run.positions("r")[[9, 14], 0, 2] == pytest.approx([0.05, 0.05 - 0.196], abs=0.004)


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_a_cloth_weighs_on_the_link_that_it_lands_on(integrator, tmp_path):
    tray = slider(tmp_path, 0.1, axis=(0, 0, 1), shape='<box size="0.2 0.2 0.02"/>')
    scale = robot(tray, joints={"rail": {"target": 0, "effort": 0.981, "gains": [100, 6]}})
    cloth = sheet([-0.05, -0.05, 0.013], [0.1, 0, 0], [0, 0.1, 0], [5, 5])
    run = ts.simulate(upright(0.5, integrator=integrator, bodies={"scale": scale, "cloth": cloth}))
    assert run.joint_positions("scale")[-1, 0] == pytest.approx(-0.003 * 9.81 / 100, rel=0.01)


def test_a_cloth_that_lands_on_a_free_turntable_shares_its_spin(tmp_path):
    """No push moves the turntable's centre, which must not make it count as a huge weight."""
    top = link("top", 0.05, moments=(1e-5, 1e-5, 2e-5), shape='<box size="0.2 0.2 0.02"/>')
    axle = joint("axle", "base", "top", axis=(0, 0, 1))
    table = robot(urdf(tmp_path / "table.urdf", link("base", 0), top, axle))
    table["joints"] = {"axle": {"velocity": 2.0}}
    cloth = sheet([-0.05, -0.05, 0.013], [0.1, 0, 0], [0, 0.1, 0], [6, 6])
    run = ts.simulate(upright(0.3, integrator="explicit", bodies={"table": table, "c": cloth}))
    moment = 0.003 * 0.1**2 / 6 * (1 + 2 / 6**2)  # The mass is lumped at the vertices.
    assert run.joint_velocities("table")[-1, 0] == pytest.approx(4e-5 / (2e-5 + moment), rel=0.01)
    assert run.scene.dt > 2e-5


def test_implicit_steps_swing_and_touch_as_explicit_ones_do(tmp_path):
    joints = {"hinge0": {"position": 1.0, "friction": 0.05}, "hinge1": {"damping": 0.01}}
    scene = upright(0.6, bodies={"r": robot(pendulum(tmp_path, count=2), joints=joints)})
    paths = (ts.simulate(scene | {"integrator": each}) for each in ("implicit", "explicit"))
    assert relative_error(*(each.joint_positions("r") for each in paths)) < 0.02
    tray = slider(tmp_path, axis=(0, 0, 1), shape='<box size="0.2 0.2 0.02"/>')
    bodies = {"r": robot(tray, joints={"rail": {"target": 0}}), "b": ball([0, 0, 0.0605], mass=2)}
    run = ts.simulate(upright(0.3, integrator="implicit", bodies=bodies))
    assert run.joint_efforts("r")[-1, 0] == pytest.approx(3 * 9.81, rel=0.005)


@pytest.mark.parametrize("integrator", ["explicit", "implicit"])
def test_the_gradient_runs_from_a_joints_target_to_a_cloths_vertex(integrator, measured):
    """One finger drags the cloth by a pin, and the other pushes it."""
    pins = {"clip": {"region": box([0.295, -1, 0.169], [0.305, 1, 1]), "on": "arm.left_finger"}}
    cloth = sheet([0.28, 0.036, 0.17], [0.04, 0, 0], [0, 0, -0.04], [4, 4], pins=pins)
    joints = HELD | {"grip": HELD["grip"] | {"target": keyframes([0, 0.1], [0.04, 0.03])}}
    scene = upright(0.06, fps=50, integrator=integrator, markers={})
    scene["bodies"] = {"arm": robot(ARM, joints=joints), "cloth": cloth}
    scene["markers"]["corner"] = {"body": "cloth", "at": [0.28, 0.036, 0.13]}
    paths = {name: f"bodies.arm.joints.{name}.target" for name in ("waist", "elbow")}
    paths |= {"grip": "bodies.arm.joints.grip.target.values", "mass": "bodies.arm.links.hand.mass"}
    assert measured("error", max(gradient_errors(job(scene, paths)).values())) < 1e-3


def panda_and_cloth():
    """The fingers come down on the cloth, pinch it, lift it, and lay it down again."""
    poses = {
        2: (0.4147, 0.4353, 0.0079, 0.3519),
        4: (-2.5212, -2.5152, -2.5625, -2.5377),
        6: (2.936, 2.9505, 2.5704, 2.8896),
    }
    joints = {name: {"position": each, "target": each} for name, each in READY.items()}
    for at, (above, down, up, laid) in poses.items():
        path = keyframes([0, 0.1, 0.35, 0.7, 1.2], [above, down, down, up, laid])
        joints[f"panda_joint{at}"] = {"position": above, "target": path}
    joints["panda_joint1"]["target"] = keyframes([0.5, 1.1], [0, 0])
    grip = keyframes([0.12, 0.32, 1.2, 1.3], [0.02, 0.002, 0.002, 0.03])
    joints["panda_finger_joint1"] = {"position": 0.02, "target": grip, "gains": [2000, 30]}
    links = {f"panda_{side}finger": {"friction": 1.2} for side in ("left", "right")}
    cloth = sheet([0.4, -0.06, 0.0015], [0.1, 0, 0], [0, 0.12, 0], [10, 12])
    bodies = {"arm": robot(PANDA, joints=joints, links=links), "cloth": cloth}
    return upright(
        1.5, fps=10, air={"drag": 4}, bodies=bodies, colliders={"table": ground(friction=0.5)}
    )


@needs_data
@pytest.mark.slow
def test_the_panda_picks_a_cloth_up_and_learns_to_lay_it_on_a_goal(tmp_path, measured):
    goal, target = [0.47, 0.15, 0.003], "bodies.arm.joints.panda_joint{}.target.values[{}]"
    parameters = {
        "turn": {"path": target.format(1, 1), "bounds": [-0.5, 0.5]},
        "shoulder": {"path": target.format(2, 4), "bounds": [0.25, 0.45]},
        "elbow": {"path": target.format(4, 4), "bounds": [-2.6, -2.3]},
    }
    objective = [{"type": "position", "of": "cloth", "target": goal}]
    # The cloth's folds move chaotically, so the gradient looks back only a little.
    optimizer = [
        {"iterations": 5, "learning_rate": rate, "schedule": "linear", "truncate": 0.5}
        for rate in (0.1, 0.03)
    ]
    ts.solve(job(panda_and_cloth(), parameters, objective, optimizer=optimizer), tmp_path)
    x = ts.load_run(tmp_path / "best").positions("cloth")
    assert measured("lifted by [m]", x[..., 2].min(axis=1).max()) > 0.05
    assert np.all((x[-1, :, :2].min(axis=0) < goal[:2]) & (goal[:2] < x[-1, :, :2].max(axis=0)))
    assert measured("miss [m]", np.linalg.norm(x[-1].mean(axis=0) - goal)) < 0.01
