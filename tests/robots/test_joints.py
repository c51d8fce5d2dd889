"""A robot's joints and drives in explicit steps, against closed forms and other integrators."""

import mujoco
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import taichi_sim as ts
from builders import keyframes, relative_error
from robot_builders import (
    ARM,
    GYM,
    joint,
    link,
    pendulum,
    robot,
    slider,
    upright,
    urdf,
)

LUGRE = {"model": "lugre", "coulomb": 1.0, "static": 1.5, "stribeck_velocity": 0.01}
LUGRE |= {"stiffness": 1e5, "damping": 316.0}


def run_of(file, duration, joints, fps=50, **keys):
    return ts.simulate(upright(duration, fps=fps, bodies={"r": robot(file, joints=joints)}, **keys))


def test_a_double_pendulum_keeps_its_energy(tmp_path, measured):
    file = pendulum(tmp_path, count=2)
    run = run_of(file, 10, {"hinge0": {"position": 2.0}, "hinge1": {"position": 0.5}})
    q, v = run.joint_positions("r"), run.joint_velocities("r")
    kinetic = np.einsum("fi,fij,fj->f", v, ts.load_robot(file).mass_matrix(q), v) / 2
    energy = kinetic + 9.81 * (run.positions("r")[:, 1:, 2] + [0.15, 0.45]).sum(axis=1)
    assert measured("drift", np.abs(energy / energy[0] - 1).max()) < 1e-3


@pytest.mark.parametrize("speed", [0.003, 0.01, 0.05])
def test_lugre_follows_the_stribeck_curve(speed, tmp_path, measured):
    rail = {"motion": keyframes([0, 1], [0, speed]), "friction": LUGRE, "damping": 0.4}
    effort = run_of(slider(tmp_path), 0.2, {"rail": rail}).joint_efforts("r")[-1, 0]
    expected = 1 + 0.5 * np.exp(-((speed / 0.01) ** 2)) + 0.4 * speed
    assert measured("error", abs(effort / expected - 1)) < 0.02


def test_lugre_creeps_before_it_slides(tmp_path, measured):
    """Under a slow load it is Dahl's law: x = -(static / σ₀) ln(1 - F / static)."""
    rail = {"effort": keyframes([0, 2], [0, 1.2]), "friction": LUGRE}
    moved = run_of(slider(tmp_path), 2, {"rail": rail}).joint_positions("r")[-1, 0]
    assert measured("error", abs(moved / (-1.5e-5 * np.log(1 - 1.2 / 1.5)) - 1)) < 0.02


def test_a_dragged_spring_sticks_and_slips(tmp_path, measured):
    def rates(time, state):
        x, v, z = state
        creep = v - 1e5 * abs(v) * z / (1 + 0.5 * np.exp(-((v / 0.01) ** 2)))
        return v, 20 * (0.05 * time - x) - 1e5 * z - 316 * creep - 0.4 * v, creep

    rail = {"target": keyframes([0, 10], [0, 0.5]), "gains": [20, 0], "damping": 0.4}
    run = run_of(slider(tmp_path), 6, {"rail": rail | {"friction": LUGRE}})
    exact = solve_ivp(rates, (0, 6), [0, 0, 0], "Radau", run.times, rtol=1e-8, atol=1e-12).y
    assert np.sum(np.diff(exact[1] > 0.02)) >= 5
    assert measured("error", relative_error(run.joint_positions("r")[:, 0], exact[0])) < 0.02


@pytest.mark.parametrize(("effort", "expected"), [(0.49, 0), (0.8, 0.3 / 1.2 / 2)])
def test_dry_friction_holds_and_then_slides(effort, expected, tmp_path):
    rail = {"effort": effort, "friction": 0.5, "armature": 0.2}
    moved = run_of(slider(tmp_path), 1, {"rail": rail}).joint_positions("r")[-1, 0]
    assert moved == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_a_servo_sags_by_its_load_and_saturates(tmp_path):
    file, servo = slider(tmp_path, axis=(0, 0, 1)), {"target": 0.1, "gains": [400, 40]}
    run = run_of(file, 1, {"rail": servo})
    assert run.joint_positions("r")[-1, 0] == pytest.approx(0.1 - 9.81 / 400, abs=1e-6)
    assert run.joint_efforts("r")[-1, 0] == pytest.approx(9.81, rel=1e-5)
    weak = run_of(file, 1, {"rail": servo | {"effort_limit": 5}})
    assert weak.joint_velocities("r")[-1, 0] == pytest.approx(5 - 9.81, rel=1e-3)


def test_a_limit_stops_a_joint(tmp_path):
    file = slider(tmp_path, more='<limit lower="-0.2" upper="0.3"/>', axis=(0, 0, 1))
    q = run_of(file, 0.5, {"rail": {"velocity": 3}}, fps=200).joint_positions("r")[:, 0]
    assert (q.min(), q.max(), q[-1]) == pytest.approx((-0.2, 0.3, -0.2), abs=2e-4)


def test_imposed_motion_takes_the_effort_of_inverse_dynamics():
    names, model = ["waist", "shoulder", "elbow", "pitch", "roll"], ts.load_robot(ARM)
    wave = {"type": "waves", "frequency": 1, "amplitudes": [0.4]}
    joints = {name: {"motion": wave} for name in names} | {"grip": {"motion": 0.02}}
    run = run_of(ARM, 0.6, joints)
    phase, moves = 2 * np.pi * run.times[2:, None], np.arange(6) < 5
    q, v = 0.4 * np.sin(phase) * moves, 0.8 * np.pi * np.cos(phase) * moves
    assert run.joint_positions("r")[2:, :5] == pytest.approx(q[:, :5], abs=1e-6)
    needed = model.inverse_dynamics(q + 0.02 * ~moves, v, -4 * np.pi**2 * q)
    assert relative_error(run.joint_efforts("r")[2:], needed) < 0.01


@pytest.mark.longer
def test_an_attachment_closes_a_parallelogram(tmp_path):
    """It swings as one pendulum: two rods of 1 kg that carry a level bar of 1 kg."""
    rod = {"center": (0, 0, -0.15), "moments": (0.0075, 0.0075, 1e-5)}
    parts = [link("base", 0), link("a", **rod), link("b", **rod), link("bar", center=(0.1, 0, 0))]
    parts += [joint("ja", "base", "a"), joint("jb", "base", "b", at=(0.2, 0, 0))]
    file = urdf(tmp_path / "loop.urdf", *parts, joint("jc", "a", "bar", at=(0, 0, -0.3)))
    joints = {name: {"velocity": 0.2 * sign} for name, sign in (("ja", 1), ("jb", 1), ("jc", -1))}
    pin = {"type": "sphere", "center": [0.2, 0, -0.3], "radius": 1e-5}
    loop = {"pin": {"body": "r.bar", "region": pin, "to": "r.b"}}
    run = run_of(file, 1.5, joints, attachments=loop)
    rate = np.sqrt(9.81 * 0.6 / (2 * 0.03 + 0.09))
    expected = np.outer(0.2 / rate * np.sin(rate * run.times), [1, 1, -1])
    found = run.joint_positions("r")[:, [*map(run.joint_names("r").index, joints)]]
    assert relative_error(found, expected) < 0.01


@pytest.mark.parametrize("name", ["ant", "half_cheetah", "humanoid"])
def test_a_floating_robot_moves_as_in_mujoco(name, measured):
    """In free flight, under its motors, springs and damping."""
    model = mujoco.MjModel.from_xml_path(str(GYM / f"{name}.xml"))
    model.opt.timestep, model.opt.gravity = 1e-4, 0
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data, random, joints = mujoco.MjData(model), np.random.default_rng(0), {}
    for own in (model.joint(at) for at in model.actuator_trnid[:, 0]):
        q, effort = own.range.mean(), random.uniform(-0.3, 0.3)
        joints[own.name] = {"position": q, "effort": effort, "limits": [-9, 9]}
        data.qpos[own.qposadr], data.qfrc_applied[own.dofadr] = q, effort
    links = {each: {"collides": False} for each in ts.load_robot(GYM / f"{name}.xml").link_names}
    body = robot(GYM / f"{name}.xml", joints=joints, links=links)
    run = ts.simulate({"duration": 0.3, "gravity": [0, 0, 0], "bodies": {"r": body}})
    mujoco.mj_step(model, data, 3000)
    start, end = run.joint_positions("r")[[0, -1]]
    expected = [data.joint(each).qpos[0] for each in run.joint_names("r")]
    assert measured("error", relative_error(end - start, expected - start)) < 0.01


def test_a_hinge_that_is_too_weak_for_its_target_is_named(tmp_path):
    servo = {"target": 1.5, "effort_limit": 0.5, "damping": 0.5}
    with pytest.warns(ts.SceneWarning, match=r"hinge0.*stalls at its limit of 0.5 N·m"):
        run_of(pendulum(tmp_path), 3, {"hinge0": servo})
    slow = run_of(pendulum(tmp_path), 3, {"hinge0": servo | {"effort_limit": 3, "damping": 2}})
    assert slow.joint_efforts("r")[1:20, 0] == pytest.approx(3)  # It is at its limit, but moves.
    strong = run_of(pendulum(tmp_path), 0.5, {"hinge0": servo | {"effort_limit": 50}})
    assert strong.joint_positions("r")[-1, 0] == pytest.approx(1.5, abs=0.02)
