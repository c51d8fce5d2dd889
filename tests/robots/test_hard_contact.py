"""Complementarity contact between rigid bodies and links, against closed forms."""

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import box, gradient_errors, job, keyframes
from rigid_builders import rigid, write_mesh
from robot_builders import ARM, GYM, ball, crane_job, crane_scene, ground, robot, upright

HARD = {"law": "complementarity"}


def on_the_ground(duration, friction=0.5, **bodies):
    return upright(
        duration, contact=HARD, bodies=bodies, colliders={"floor": ground(friction=friction)}
    )


@pytest.mark.parametrize("share", [0.5, 0.9, 1.5])
def test_a_box_on_a_slope_sticks_or_slides(share, measured):
    angle, duration = share * np.arctan(0.4), 10 if share < 1 else 1
    scene = on_the_ground(duration, 0.4, box=rigid(box([0, 0, 0], [0.1, 0.07, 0.04])))
    down = np.array([0.6, 0.8, 0])  # The cone is round.
    scene["gravity"] = (9.81 * (np.sin(angle) * down - [0, 0, np.cos(angle)])).tolist()
    path = ts.simulate(scene | {"fps": 1, "dt": 0.004}).positions("box")[:, 0]
    expected = max(9.81 * (np.sin(angle) - 0.4 * np.cos(angle)), 0) / 2 * down
    assert measured("error [m]", np.abs(path[-1] - path[0] - expected).max()) < max(
        1e-4, 0.005 * expected.max()
    )


@pytest.mark.parametrize("masses", [[1] * 10, [1, 100]], ids=["tower", "heavy"])
def test_a_stack_stands_without_overlap(masses, measured):
    boxes = {
        f"b{at}": rigid(box([0.002 * (at % 3), 0, 0.1 * at], [0.1, 0.1, 0.1 * at + 0.1]), mass=mass)
        for at, mass in enumerate(masses)
    }
    run = ts.simulate(on_the_ground(0.5, **boxes) | {"dt": 0.005})
    moves = np.array([np.diff(run.positions(each)[[0, -1], 0], axis=0)[0] for each in boxes])
    assert moves[:, 2].min() > -1e-7
    assert measured("largest move [m]", np.abs(moves).max()) < 1e-4
    assert run.force("floor")[-1, 2] == pytest.approx(-9.81 * sum(masses), rel=1e-3)


@pytest.mark.parametrize("dt", [0.001, 0.004])
def test_a_ball_rebounds_by_its_restitution(dt, measured):
    scene = on_the_ground(0.6, ball=ball([0, 0, 0.55], material={"restitution": 0.7}))
    heights = ts.simulate(scene | {"fps": 250, "dt": dt}).positions("ball")[:, 0, 2] - 0.05
    assert heights.min() > -1e-6
    assert measured("error", abs(heights[100:].max() / (0.5 * 0.7**2) - 1)) < 0.01


def test_a_sliding_ball_comes_to_roll():
    scene = on_the_ground(0.5, ball=ball([0, 0, 0.05], velocity=[1.4, 0, 0]))
    assert ts.simulate(scene).velocities("ball")[-1, 0] == pytest.approx([1, 0, 0], abs=1e-3)


def test_auto_is_hard_where_the_step_is_long():
    scene = on_the_ground(0.1, ball=ball([0, 0, 0.05])) | {"contact": {}}
    assert [ts.load_scene(scene | {"dt": dt}).has_hard_contact for dt in (2e-3, 1e-4)] == [1, 0]
    assert ts.simulate(scene | {"dt": 1e-3}).scene.contact.law == "complementarity"


def test_a_gripper_lifts_a_box_by_friction_if_it_squeezes_enough():
    poses = {"shoulder": (0.617, 0.369), "elbow": (1.955, 1.852), "pitch": (0.570, 0.921)}
    joints = {
        name: {"position": own[0], "target": keyframes([0.2, 0.6], own, interpolation="cubic")}
        for name, own in poses.items()
    }
    joints |= {"waist": {"target": 0}, "roll": {"target": 0}}
    load = rigid(box([0.28, -0.015, 0], [0.32, 0.015, 0.04]), mass=0.2, material={"friction": 0.5})
    heights = []
    for effort in (-6, -3):  # The two fingers share it, so friction bears half of it.
        grip = {"position": 0.0155, "effort": effort}
        arm = robot(ARM, joints=joints | {"grip": grip})
        heights.append(
            ts.simulate(on_the_ground(0.8, arm=arm, load=load)).positions("load")[-1, 0, 2]
        )
    assert heights[0] > 0.09
    assert heights[1] == pytest.approx(0.02, abs=1e-3)


@pytest.mark.parametrize("name", ["ant", "half_cheetah", "humanoid"])
def test_a_robot_comes_to_rest_on_its_own_floor(name):
    run = ts.simulate(upright(4, bodies={"r": robot(GYM / f"{name}.xml")}))
    own = ts.load_robot(GYM / f"{name}.xml").parameters
    weight = 9.81 * sum(each for path, each in own.items() if path.endswith(".mass"))
    assert run.positions("r")[..., 2].min() > 0
    assert run.force("floor")[-30:, 2].mean() == pytest.approx(-weight, rel=0.02)


@pytest.mark.longer
def test_gradients_through_every_joint_and_hard_contact(tmp_path, measured):
    errors = gradient_errors(crane_job(crane_scene(tmp_path, dt=1e-3)))
    assert measured("error", max(errors.values())) < 1e-4, max(errors, key=errors.get)


@pytest.mark.longer
def test_the_gradient_knows_the_time_of_an_impact():
    """After one bounce, a higher start leaves a ball lower at a time before its peak."""
    scene = on_the_ground(0.4, ball=ball([0, 0, 0.55], material={"restitution": 0.7}))
    rising = [{"type": "travel", "of": "ball", "direction": [0, 0, 1]}]
    problem = ts.Problem(job(scene, {"throw": "bodies.ball.velocity[2]"}, rising))

    def height(v):
        impact = np.sqrt(v * v + 9.81)
        left = 0.4 - (v + impact) / 9.81
        return 0.7 * impact * left - 9.81 * left**2 / 2

    slope = problem.value_and_grad({})[1]["throw"]
    assert -slope == pytest.approx((height(1e-6) - height(-1e-6)) / 2e-6, rel=0.05)


def sliding(speed, friction=0.3, shape=None):
    cube = shape or box([-0.1, -0.05, 0], [0, 0.05, 0.1])
    return rigid(cube, material={"friction": friction}, velocity=[speed, 0, 0])


@pytest.mark.parametrize("drop", [0, 1e-4])
def test_a_box_slides_over_the_seams_between_tiles(drop):
    tiles = {
        f"tile{at}": {"shape": box([0.3 * at - 0.2, -1, -0.1], [0.3 * at + 0.1, 1, -drop * at])}
        for at in range(4)
    }
    run = ts.simulate(on_the_ground(0.8, cube=sliding(2)) | {"colliders": tiles})
    assert np.ptp(run.positions("cube")[:, 0, 0]) == pytest.approx(2 / 0.3 / 9.81, rel=0.01)


@pytest.mark.longer
@pytest.mark.parametrize("mesh", [None, "cube", "rail"])
def test_a_box_slides_along_a_narrow_rail(mesh, tmp_path):
    corners = {
        "cube": [[-0.1, -0.05, 0], [0, 0.05, 0.1]],
        "rail": [[-0.2, -0.03, -0.05], [0.9, 0.03, 0]],
    }
    shapes = {name: box(*each) for name, each in corners.items()}
    if mesh:
        shapes[mesh] = write_mesh(tmp_path / "a.stl", trimesh.creation.box(bounds=corners[mesh]))
    for speed in (0.9, 1, 1.3, 1.5, 1.9):
        scene = on_the_ground(0.7, cube=sliding(speed, shape=shapes["cube"]))
        path = ts.simulate(scene | {"colliders": {"rail": {"shape": shapes["rail"]}}})
        slid = np.ptp(path.positions("cube")[:, 0, 0])
        assert slid == pytest.approx(speed**2 / 2 / 0.3 / 9.81, rel=0.02)


def test_what_passes_close_by_a_corner_feels_nothing():
    bodies = {"cube": sliding(3), "ball": ball([-0.1, 0.5, 0.05], velocity=[10, 0, 0])}
    ledge = {"ledge": {"shape": box([0.1013, -1, -0.1], [0.2, 1, -0.001])}}
    run = ts.simulate(on_the_ground(0.1, **bodies) | {"gravity": [0, 0, 0], "colliders": ledge})
    for name, body in bodies.items():
        assert run.velocities(name)[-1, 0] == pytest.approx(body["velocity"], abs=1e-6)


@pytest.mark.parametrize("width", [0.02, 0.2])
def test_a_wheel_rolls_on_without_loss(width):
    shape = {"type": "cylinder", "from": [0, 0, 0.05], "to": [0, width, 0.05], "radius": 0.05}
    wheel = rigid(shape, velocity=[1, 0, 0], angular_velocity=[0, 20, 0])
    speeds = ts.simulate(on_the_ground(2, wheel=wheel) | {"contact": {}}).velocities("wheel")
    assert speeds[-1, 0] == pytest.approx([1, 0, 0], abs=1e-3)


@pytest.mark.longer
def test_the_gradient_of_a_wheel_that_leans(measured):
    shape = {"type": "cylinder", "from": [0, 0, 0.0492], "to": [0, 0.02, 0.0532], "radius": 0.05}
    wheel = rigid(shape, velocity=[0.5, 0.02, 0], angular_velocity=[1, 6, 2])
    paths = {
        each: f"bodies.wheel.{each}" for each in ("velocity", "angular_velocity", "shape.radius")
    }
    objective = [{"type": "travel", "of": "wheel", "direction": [1, 2, 3]}]
    paths = {name.rpartition(".")[2]: each for name, each in paths.items()}
    task = job(on_the_ground(0.1, wheel=wheel) | {"dt": 1e-3}, paths, objective)
    assert measured("error", max(gradient_errors(task).values())) < 1e-3


def test_what_a_simulator_ran_before_changes_no_contact():
    """The search for contacts keeps its bounds from one run to the next."""
    radius, speed = "bodies.ball.shape.radius", "bodies.ball.velocity"
    scene = on_the_ground(0.2, ball=ball([0, 0, 0.2], 0.01)) | {"fps": 50, "dt": 0.002}
    used, large = ts.Simulator(scene), {radius: 0.19}
    expected = ts.Simulator(scene).rollout(large).positions("ball")
    assert expected[..., 2].min() > 0.19 - 1e-6
    for before in ({radius: 0.01}, {radius: 0.19, speed: [0, 0, 50]}):
        used.rollout({speed: [0, 0, 0]} | before, frames=1)
        found = used.rollout({speed: [0, 0, 0]} | large).positions("ball")
        assert np.array_equal(found, expected)
