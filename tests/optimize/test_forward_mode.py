"""Forward mode against reverse mode, and the residuals and their Jacobian."""

import numpy as np
import pytest

import rigid_builders
import taichi_sim as ts
import thin_builders
from builders import (
    MODULUS,
    beam,
    bouncing,
    central_difference,
    everything_job,
    floor,
    job,
    sphere,
    write_take,
)
from robot_builders import crane_job, crane_scene, pendulum, robot, upright
from solid_builders import finger_job


def bounce(_):
    ball = rigid_builders.rigid(
        sphere([0.01, 0.031, 0.02], 0.03), velocity=[0.5, -0.3, 0.1], angular_velocity=[1, 2, 3]
    )
    scene = {
        "duration": 0.05,
        "bodies": {"ball": ball},
        "colliders": {"floor": floor(3, friction=0.2)},
    }
    scene["markers"] = {"corner": {"body": "ball", "at": [0.03, 0.04, 0.02]}}
    return job(
        scene, rigid_builders.every_path(scene, "bodies", "gravity", "colliders.floor.friction")
    )


def swing(folder):
    joints = {
        "hinge0": {"position": 1.0, "damping": 0.02},
        "hinge1": {"target": 0.4, "gains": [2, 0.1]},
    }
    scene = upright(0.3, bodies={"r": robot(pendulum(folder, count=2), joints=joints)})
    scene["markers"] = {"corner": {"body": "r.rod1", "at": [-0.4, 0, -0.3]}}
    return job(
        scene,
        rigid_builders.every_path(scene, "bodies.r.joints", "gravity")
        | {"mass": "bodies.r.links.rod1.mass"},
    )


JOBS = {
    "mpm": lambda folder: everything_job(2, folder),
    "cloth and rope": lambda _: thin_builders.everything_job(),
    "rigid": bounce,
    "robot": swing,
    "implicit cloth and rope": lambda _: thin_builders.implicit_job(),
    "solid": lambda _: finger_job("implicit"),
    "static solid": lambda _: finger_job("static"),
}
MISSES = {
    "many rigid impacts": lambda _: rigid_builders.rigid_job(3),
    "hard contact": lambda folder: crane_job(crane_scene(folder, dt=1e-3)),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(each, marks=[pytest.mark.longer] * (each != "mpm")) for each in JOBS]
)
def test_forward_and_reverse_mode_agree(kind, tmp_path, measured):
    assert measured("error", disagreement(JOBS[kind](tmp_path))) < 1e-8


@pytest.mark.longer
@pytest.mark.parametrize("kind", MISSES)
def test_they_agree_less_through_stiff_contact(kind, tmp_path, measured):
    error = measured("error", disagreement(MISSES[kind](tmp_path)))
    assert error < 1e-6
    if error >= 1e-8:
        pytest.xfail(f"they agree only to {error:.0e}")


def disagreement(task):
    problem, random = ts.Problem(task), np.random.default_rng(0)
    loss, gradient = problem.value_and_grad({})
    direction = {
        name: random.normal(size=each.shape) * np.abs(each)
        for name, each in problem.initial.items()
    }
    parts = np.array([np.sum(gradient[name] * each) for name, each in direction.items()])
    found, slope = problem.jvp({}, direction)
    assert found == pytest.approx(loss, rel=1e-12)
    return abs(slope / parts.sum() - 1)


def tracking(folder, **keys):
    take = write_take(folder / "take.csv", ts.simulate(bouncing()), noise=0.002)
    parameters = {"stiffness": MODULUS, "velocity": "bodies.block.velocity"}
    objective = [
        {"type": "track", "data": take, "weight": 3} | keys,
        {"type": "position", "of": "corner", "target": [0.2, 0.1], "interval": [0.03, 0.09]},
    ]
    return job(bouncing(), parameters, objective)


@pytest.mark.parametrize("keys", [{}, {"robust": 0.001}])
def test_the_residuals_add_up_to_the_loss_and_their_jacobian_to_its_gradient(keys, tmp_path):
    problem, values = ts.Problem(tracking(tmp_path, **keys)), {"stiffness": 6e4}
    residuals, jacobian = problem.residuals(values), problem.jacobian(values)
    loss, gradient = problem.value_and_grad(values)
    assert residuals @ residuals == pytest.approx(loss, rel=1e-12)
    assert jacobian["velocity"].shape == (len(residuals), 2)
    for name, each in jacobian.items():
        assert 2 * residuals @ each == pytest.approx(gradient[name], rel=1e-7)
    expected = central_difference(lambda each: problem.residuals({"stiffness": each}), 6e4)
    assert jacobian["stiffness"] == pytest.approx(expected, abs=1e-5 * np.abs(expected).max())


@pytest.mark.runtime("cpu", "auto")
def test_forward_mode_takes_f64_where_the_gradient_takes_f32():
    problem = ts.Problem(job(beam()))
    slope = problem.jvp({}, {"stiffness": 1.0})[1]
    assert slope == pytest.approx(problem.value_and_grad({})[1]["stiffness"], rel=0.01)
    assert 2 * problem.residuals({}) @ problem.jacobian({})["stiffness"] == pytest.approx(
        slope, rel=1e-8
    )


def test_a_value_at_the_end_of_its_range_has_a_derivative():
    scene = beam(air={"drag": 0})
    problem = ts.Problem(job(scene, {"drag": "air.drag"}))
    expected = problem.value_and_grad({})[1]["drag"]
    assert problem.jvp({}, {"drag": 1})[1] == pytest.approx(expected, rel=1e-5)


def test_what_has_no_residuals_or_no_such_direction_is_refused():
    problem = ts.Problem(
        job(beam(), None, [{"type": "travel", "of": "corner", "direction": [0, 1]}])
    )
    with pytest.raises(ts.InputError, match="'travel_0' is not a sum of squares"):
        problem.residuals({})
    for direction, cause in [
        ({"stifness": 1}, "is not a parameter"),
        ({"stiffness": [1, 2]}, "has shape"),
        ({"stiffness": np.nan}, "must be finite"),
    ]:
        with pytest.raises(ts.InputError, match=cause):
            problem.jvp({}, direction)
    assert problem.jvp({}, {}) == (pytest.approx(problem.value({})), 0)
