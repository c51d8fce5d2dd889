"""`load_robot` against Pinocchio and MuJoCo, at random states, and its gradients."""

import mujoco
import numpy as np
import pinocchio
import pytest
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import relative_error
from learning_builders import optional
from robot_builders import (
    ARM,
    CRANE,
    GYM,
    PANDA,
    TX40,
    crane,
    joint,
    link,
    needs_data,
    pendulum,
    urdf,
)

STATES = 20
FREE, BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)


def random_states(size):
    return np.random.default_rng(0).uniform(-1.5, 1.5, (3, STATES, size))


def results(robot, q, v, a):
    return {
        "mass": robot.mass_matrix(q),
        "inverse": robot.inverse_dynamics(q, v, a),
        "forward": robot.forward_dynamics(q, v, a),
        "poses": np.stack([robot.pose(q, each) for each in robot.link_names], axis=1),
        "jacobians": np.stack([robot.jacobian(q, each) for each in robot.link_names], axis=1),
    }


def largest_error(found, rows):
    return max(
        relative_error(each, np.array([row[name] for row in rows])) for name, each in found.items()
    )


@pytest.mark.parametrize(
    "file",
    [ARM, *(pytest.param(each, marks=needs_data) for each in (PANDA, TX40))],
    ids=lambda file: file.stem,
)
def test_urdf_against_pinocchio(file, measured):
    model = pinocchio.buildModelFromUrdf(str(file))
    # The TX40's last link is a point, so only its motor resists that joint.
    model.armature[-1], joints = (
        (0.01, {"joint_6": {"armature": 0.01}}) if file == TX40 else (0, {})
    )
    robot = ts.load_robot(file, joints=joints)
    data, names = model.createData(), list(model.names)[1:]
    # Pinocchio gives a mimic joint a coordinate of its own. Both files' follow the last joint.
    G = np.array([[name == each for each in robot.joint_names] for name in names], float)
    G[~G.any(axis=1), -1] = 1
    rows, frames = [], [model.getFrameId(each, pinocchio.BODY) for each in robot.link_names]
    for q, v, a in zip(*(states := random_states(len(robot.joint_names))), strict=True):
        M = pinocchio.crba(model, data, G @ q)
        M, bias = (
            G.T @ (np.triu(M) + np.triu(M, 1).T) @ G,
            pinocchio.nonLinearEffects(model, data, G @ q, G @ v) @ G,
        )
        row = {"mass": M, "inverse": pinocchio.rnea(model, data, G @ q, G @ v, G @ a) @ G}
        row["forward"] = np.linalg.solve(M, a - bias)
        pinocchio.framesForwardKinematics(model, data, G @ q)
        row["poses"] = [data.oMf[each].homogeneous for each in frames]
        aligned = pinocchio.LOCAL_WORLD_ALIGNED
        row["jacobians"] = [
            pinocchio.computeFrameJacobian(model, data, G @ q, each, aligned) @ G for each in frames
        ]
        rows.append(row)
    assert measured("error", largest_error(results(robot, *states), rows)) < 1e-9


@pytest.mark.parametrize("name", ["ant", "half_cheetah", "humanoid", "crane"])
def test_mjcf_against_mujoco(name, tmp_path, measured):
    file = GYM / f"{name}.xml"
    if name == "crane":
        (file := tmp_path / "crane.xml").write_text(
            CRANE.replace("<joint joint1", '<joint active="false" joint1')
        )
    model = mujoco.MjModel.from_xml_path(str(file))
    data, is_free = mujoco.MjData(model), model.jnt_type[0] == FREE
    robot = ts.load_robot(file, base="free" if is_free else "fixed")
    rows, states, passive = [], random_states(model.nv), []
    for q, v, a in zip(*states, strict=True):
        data.qpos[:], data.qvel[:] = model.qpos0, v
        for kind, at, dof in zip(model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, strict=True):
            if kind == FREE:
                data.qpos[at : at + 3] += q[dof : dof + 3]
                at, dof = at + 3, dof + 3
            if kind in (FREE, BALL):
                data.qpos[at : at + 4] = np.roll(
                    Rotation.from_rotvec(q[dof : dof + 3]).as_quat(), 1
                )
            else:
                data.qpos[at] = q[dof]
        mujoco.mj_forward(model, data)
        M, jacobians = np.zeros((model.nv, model.nv)), np.zeros((model.nbody, 6, model.nv))
        for column, unit in zip(M, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, column, unit)
        for body, each in enumerate(jacobians):
            mujoco.mj_jacBody(model, data, each[:3], each[3:], body)
        poses = np.tile(np.eye(4), (model.nbody, 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = data.xmat.reshape(-1, 3, 3), data.xpos
        row = {
            "mass": M,
            "inverse": M @ a + data.qfrc_bias,
            "poses": poses[1:],
            "jacobians": jacobians[1:],
        }
        rows.append(row | {"forward": np.linalg.solve(M, a - data.qfrc_bias)})
        passive.append(row["inverse"] - data.qfrc_passive + model.dof_frictionloss * np.sign(v))
    assert measured("error", largest_error(results(robot, *states), rows)) < 1e-9
    assert relative_error(robot.inverse_dynamics(*states, passive=True), np.array(passive)) < 1e-9


@pytest.mark.parametrize(
    "method", ["inverse_dynamics", "forward_dynamics", "mass_matrix", "pose", "jacobian"]
)
def test_gradients_by_the_state_and_by_every_number(method, tmp_path):
    robot, random = ts.load_robot(crane(tmp_path)), np.random.default_rng(1)
    states = list(
        random_states(len(robot.joint_names))[: 3 if method.endswith("dynamics") else 1, :3]
    )
    numbers = {path: each + 1e-5 for path, each in robot.parameters.items()}
    options = (
        {"passive": True}
        if method.endswith("dynamics")
        else {}
        if method == "mass_matrix"
        else {"link": "tip"}
    )

    def call(values):
        given = dict(zip(numbers, values[len(states) :], strict=True))
        return getattr(robot, method)(*values[: len(states)], parameters=given, **options)

    values = [*states, *numbers.values()]
    torch = optional("torch", "torch")
    tensors = [torch.tensor(each, requires_grad=True) for each in values]
    found = call(tensors)
    seed = random.normal(size=found.shape)
    (found * torch.tensor(seed)).sum().backward()
    for kind in {*range(len(states)), *(path.rpartition(".")[2] for path in numbers)}:
        names = [*range(len(states)), *(path.rpartition(".")[2] for path in numbers)]
        steps = [
            random.normal(size=each.shape) * 1e-7 * (name == kind)
            for name, each in zip(names, values, strict=True)
        ]
        ends = [
            np.sum(
                call([each + side * step for each, step in zip(values, steps, strict=True)]) * seed
            )
            for side in (1, -1)
        ]
        slope = sum(
            np.sum(each.grad.numpy() * step) for each, step in zip(tensors, steps, strict=True)
        )
        assert slope == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-4, abs=1e-11), kind


def test_arrays_broadcast_and_tensors_keep_their_type(tmp_path):
    robot, q = ts.load_robot(pendulum(tmp_path, count=2)), np.full((4, 5, 2), 0.3)
    held = robot.inverse_dynamics(q, [0, 0], np.zeros((5, 2)))
    assert held.shape == q.shape
    assert held[3, 4, 1] == pytest.approx(9.81 * 0.15 * np.sin(0.6))
    assert robot.pose([0.3, 0.3], "rod1").shape == (4, 4)
    assert robot.inverse_dynamics(*np.zeros((3, 0, 2))).shape == (0, 2)
    torch = optional("torch", "torch")
    assert robot.mass_matrix(torch.zeros(2)).dtype == torch.float32


def test_bad_arguments_are_named(tmp_path):
    robot = ts.load_robot(pendulum(tmp_path))
    for call, words in (
        (lambda: robot.mass_matrix([0, 0]), "q: has shape .* 1 joints: hinge0"),
        (lambda: robot.pose([np.nan], "rod0"), "q: .*not finite"),
        (lambda: robot.jacobian([0], "rod"), "no link 'rod'"),
        (lambda: robot.mass_matrix([0], parameters={"links.rod0.mass": -1}), "at least 0"),
        (lambda: ts.load_robot(pendulum(tmp_path), gravity=9.81), "gravity: needs 3"),
    ):
        with pytest.raises(ts.InputError, match=words):
            call()


def test_a_file_without_masses_has_kinematics_alone(tmp_path):
    parts = link("base", 0), link("arm", 0), joint("turn", "base", "arm", at=(1, 0, 0))
    robot = ts.load_robot(urdf(tmp_path / "bare.urdf", *parts))
    assert robot.pose([0.0], "arm")[0, 3] == 1
    with pytest.raises(ts.InputError, match=r"'arm' has no mass .* 'turn'"):
        robot.forward_dynamics([0], [0], [1])
