"""Robots in jobs, learning, run folders, exports and the viewer."""

import numpy as np
import pytest
import trimesh
from pxr import Usd, UsdGeom

import taichi_sim as ts
import taichi_sim.gym
from builders import ROOT, central_difference, gradient_errors, job, keyframes
from learning_builders import optional
from robot_builders import ARM, pendulum, robot, upright
from taichi_sim.api.exporting import export

HINGES = ("waist", "shoulder", "elbow", "pitch", "roll")
EFFORT = "bodies.r.joints.hinge0.effort"


def swinging(folder, duration=0.3, **own):
    joints = {"hinge0": {"position": 0.8} | own, "hinge1": {"damping": 0.01}}
    return upright(duration, fps=20, bodies={"r": robot(pendulum(folder, count=2), joints=joints)})


def waving():
    joints = {name: {"target": keyframes([0, 0.2], [0, 0.3])} for name in HINGES}
    return upright(0.2, fps=10, bodies={"arm": robot(ARM, joints=joints)})


@pytest.mark.longer
def test_inverse_kinematics_is_a_job(tmp_path):
    joints = {name: {"position": 0.3} for name in HINGES}
    scene = upright(0.01, bodies={"arm": robot(ARM, joints=joints)})
    paths = {name: {"path": f"bodies.arm.joints.{name}.position"} for name in HINGES}
    goal = {"type": "pose", "of": "arm.hand", "target": [0.25, 0.2, 0.15], "rotate": [0, 180, 20]}
    found = ts.solve(
        job(scene, paths, [goal | {"time": 0}], optimizer={"method": "lbfgs"}), tmp_path
    )
    pose = ts.load_robot(ARM).pose([*found.parameters.values(), 0], "hand")
    assert pose[:3, 3] == pytest.approx(goal["target"], abs=1e-4)
    assert pose[:2, 1] == pytest.approx([-np.sin(np.pi / 9), np.cos(np.pi / 9)], abs=1e-3)


@pytest.mark.longer
def test_a_fitted_inertia_stays_possible():
    """The log says nothing of most of the forearm's six numbers, so they wander."""
    scene = upright(0.01, bodies={"arm": robot(ARM)})
    objective = [{"type": "inverse_dynamics", "data": str(ROOT / "assets/arm_simulated.csv")}]
    task = job(scene, {"I": "bodies.arm.links.forearm.inertia"}, objective)
    found = ts.solve(task | {"optimizer": {"iterations": 15, "learning_rate": 0.3}})
    assert found.best_loss < found.initial_loss
    a, b, c = np.linalg.eigvalsh(found.parameters["I"][[[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
    assert 0 < a <= c <= a + b


@pytest.mark.longer
def test_tracking_joints_finds_their_damping(tmp_path):
    run = ts.simulate(swinging(tmp_path, damping=0.08))
    rows = np.c_[run.times, np.degrees(run.joint_positions("r"))]
    header = "time,hinge0.position (deg),hinge1.position (deg)"
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    parameters = {"c": {"path": "bodies.r.joints.hinge0.damping", "bounds": [0, 0.2]}}
    objective = [{"type": "track", "data": str(tmp_path / "log.csv")}]
    task = job(swinging(tmp_path), parameters, objective, optimizer={"method": "lbfgs"})
    assert ts.solve(task).parameters["c"] == pytest.approx(0.08, rel=1e-3)


@pytest.mark.longer
def test_a_policy_and_lugre_friction_have_their_gradients(tmp_path):
    seen = [{"type": f"joint_{each}", "of": "r.hinge1"} for each in ("position", "velocity")]
    lugre = {"model": "lugre", "coulomb": 0.1, "static": 0.2, "stribeck_velocity": 0.5}
    policy = {"type": "policy", "observe": seen, "hidden": [3], "range": [-1, 1]}
    scene = swinging(tmp_path, effort=policy, friction=lugre | {"stiffness": 50, "damping": 0.1})
    paths = {name: f"bodies.r.joints.hinge0.friction.{name}" for name in [*lugre][1:]}
    objective = [{"type": "position", "of": "r.rod1", "target": [0.1, 0, 0]}]
    task = job(scene, paths | {"weights": f"{EFFORT}.weights"}, objective)
    assert max(gradient_errors(task).values()) < 1e-5


@pytest.mark.longer
def test_torch_steers_joints_with_gradients(tmp_path):
    torch = optional("torch", "torch")
    sim = optional("taichi_sim.torch", "torch").Simulator(swinging(tmp_path), 2, [EFFORT])

    def last(efforts):
        return sim.rollout(controls={EFFORT: efforts}).joint_positions("r")[1, -1, 1]

    efforts = torch.full((2, 4), 0.5, dtype=torch.float64, requires_grad=True)
    last(efforts).backward()
    slope = central_difference(lambda each: last(torch.tensor(each)).item(), np.full((2, 4), 0.5))
    assert efforts.grad.sum(1).tolist() == pytest.approx([0, slope], rel=1e-5)


def test_gymnasium_drives_a_joint_within_its_effort_limit(tmp_path):
    objective = [{"type": "position", "of": "r.rod1", "target": [0, 0, 0.3]}]
    task = job(swinging(tmp_path, effort=0, effort_limit=4), {"u": EFFORT}, objective)
    env = taichi_sim.gym.make(task, controls=[EFFORT])
    env.reset(seed=0)
    for _ in range(6):
        *_, ended, _, info = env.step(np.array([0.5]))
    assert ended
    assert info["loss"] == pytest.approx(ts.Problem(task).value({"u": 2.0}), rel=1e-6)


def test_a_run_goes_on_from_an_earlier_one(tmp_path):
    whole = ts.simulate(swinging(tmp_path), tmp_path / "first")
    rest = swinging(tmp_path, 0.2) | {"initial": {"run": str(tmp_path / "first"), "time": 0.1}}
    found = ts.simulate(rest).joint_positions("r")
    assert found == pytest.approx(whole.joint_positions("r")[2:], abs=1e-4)


def test_a_robot_is_exported_as_linked_parts(tmp_path):
    q = ts.simulate(waving(), tmp_path / "run").joint_positions("arm")
    for ending in ("glb", "usda"):
        own = {"surface": False, "units": None, "force": False, "progress": False}
        export(tmp_path / "run", tmp_path / f"arm.{ending}", **own)
    parents = trimesh.load(tmp_path / "arm.glb").graph.transforms.parents
    assert "wrist" in next(each for name, each in parents.items() if name.endswith("hand"))
    stage = Usd.Stage.Open(str(tmp_path / "arm.usda"))
    hand = next(each for each in stage.Traverse() if each.GetName() == "hand")
    assert hand.GetParent().GetName() == "wrist"
    moves = [
        np.array(UsdGeom.Xformable(hand).ComputeLocalToWorldTransform(time))[3, :3]
        for time in (stage.GetStartTimeCode(), stage.GetEndTimeCode())
    ]
    expected = ts.load_robot(ARM).pose(q[[0, -1]], "hand")[:, :3, 3]
    assert np.linalg.norm(np.diff(moves, axis=0)) == pytest.approx(
        np.linalg.norm(np.diff(expected, axis=0)), rel=1e-4
    )


def test_a_push_on_a_link_turns_its_joints(tmp_path):
    """The viewer drags a body by its velocities."""
    scene = swinging(tmp_path, position=0.0) | {"gravity": [0, 0, 0]}
    sim = ts.Simulator(scene)
    pushed = sim.reset().with_velocities("r", [[0, 0, 0], [0, 0, 0], [0.1, 0, 0]])
    assert sim.step(pushed).velocities("r")[0, 2, 0] == pytest.approx(0.1, rel=0.01)
