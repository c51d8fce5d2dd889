"""Rigid bodies in implicit and static steps, alone and with cloth and rope."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import box, floor, gradient_errors, job, keyframes, simulate, sphere
from rigid_builders import rigid, scene_of, write_mesh
from thin_builders import cloth, grid, line, pin, rope

G = 9.81
IMPLICIT = {"integrator": "implicit"}


def on_a_slope(shape, share, dimensions=3, friction=0.5, **keys):
    """Gravity is tilted to `share` of the angle of friction."""
    angle = share * np.arctan(friction)
    gravity = [G * np.sin(angle), -G * np.cos(angle), 0][:dimensions]
    task = scene_of(dimensions, 10, it=rigid(shape)) | {"fps": 5, "gravity": gravity} | IMPLICIT
    return task | {"colliders": {"floor": floor(dimensions, friction=friction)}} | keys, angle


def test_a_tumbling_box_follows_the_explicit_run(measured):
    thrown = rigid(
        box([0, 0, 0], [0.1, 0.06, 0.03]) | {"rotate": [10, 20, 30]},
        angular_velocity=[3, 8, -2],
        torque=[2e-4, 0, 5e-4],
        force=[0.1, 1, 0],
    )
    task = scene_of(3, 0.5, it=thrown) | {"air": {"drag": 0.5}}
    exact = simulate(task, dt=2e-5)

    def error(dt):
        run = simulate(task | IMPLICIT, dt=dt)
        assert run.positions("it") == pytest.approx(exact.positions("it"), abs=1e-3)
        apart = run.rotations("it")[-1] @ exact.rotations("it")[-1].T
        return Rotation.from_matrix(apart).magnitude()

    assert measured("angle [rad]", fine := error(0.0025)) < 0.003
    assert measured("order", np.log2(error(0.005) / fine)) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("integrator", "share", "dimensions"),
    [("implicit", 0.9, 3), ("static", 0.9, 3), ("implicit", 0.5, 2)],
)
def test_a_box_stays_on_a_slope(integrator, share, dimensions, measured):
    shape = box([0] * dimensions, [0.1, 0.04, 0.07][:dimensions])
    x = simulate(on_a_slope(shape, share, dimensions, integrator=integrator)[0]).positions("it")
    assert measured("moved [m]", np.abs(x - x[0]).max()) < 1e-4
    assert np.abs(x[-1] - x[5]).max() < 1e-7


@pytest.mark.parametrize("shape", ["box", "ball"])
def test_what_slides_or_rolls_down_a_slope(shape, measured):
    solid = box([0, 0, 0], [0.1, 0.04, 0.07]) if shape == "box" else sphere([0, 0.03, 0], 0.03)
    task, angle = on_a_slope(solid, 1.5, duration=0.4)
    rate = np.diff(simulate(task).velocities("it")[1:, 0, 0])[0] / 0.2
    exact = {"box": np.sin(angle) - 0.5 * np.cos(angle), "ball": 5 / 7 * np.sin(angle)}[shape]
    assert measured("ratio", rate / (G * exact)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "integrator", ["static", pytest.param("implicit", marks=pytest.mark.longer)]
)
def test_a_tower_stands(integrator, measured):
    boxes = {
        f"b{i}": rigid(
            box([0.003 * (i % 2), 0.1 * i, 0], [0.1 + 0.003 * (i % 2), 0.1 * i + 0.1, 0.1])
        )
        for i in range(10)
    }
    task = scene_of(3, 2, **boxes) | {"fps": 2, "colliders": {"floor": floor(3)}}
    run = simulate(task, integrator=integrator)
    top = run.positions("b9")[:, 0]
    assert measured("moved [m]", np.linalg.norm(top[-1] - top[0])) < 1e-3
    assert np.linalg.norm(top[-1] - top[-2]) < 1e-5
    assert run.force("floor")[-1] == pytest.approx([0, -10 * G, 0], abs=0.05)
    assert run.force("b9:b8")[-1, 1] == pytest.approx(G, rel=0.001)


def test_a_box_bears_one_a_hundred_times_as_heavy(measured):
    light = rigid(box([0, 0, 0], [0.1, 0.1, 0.1]), mass=1)
    heavy = rigid(box([0.01, 0.1, 0.005], [0.11, 0.2, 0.105]), mass=100)
    task = scene_of(3, 1, light=light, heavy=heavy) | {"fps": 5, "colliders": {"floor": floor(3)}}
    run = simulate(task | IMPLICIT)
    low, high = (run.positions(name)[-1, 0, 1] for name in ("light", "heavy"))
    assert 0 < measured("sunk [m]", max(0.05 - low, 0.1 - (high - low))) < 1e-4
    assert run.force("floor")[-1, 1] == pytest.approx(-101 * G, rel=1e-3)


def test_a_turntable_carries_a_box_round():
    turning = keyframes([0, 0.3, 3], [[0, 0, 0], [0, 10, 0], [0, 180, 0]], interpolation="cubic")
    task = scene_of(3, 3, it=rigid(box([0.1, 0, -0.02], [0.14, 0.02, 0.02]))) | IMPLICIT
    run = simulate(task, colliders={"table": floor(3, friction=0.8, rotation=turning)}, fps=2)
    assert run.positions("it")[-1, 0] == pytest.approx([-0.12, 0.01, 0], abs=2e-4)
    assert run.rotations("it")[-1] == pytest.approx(np.diag([-1, 1, -1]), abs=2e-3)


def test_a_bob_on_a_steel_wire_swings_at_a_pendulums_period(measured):
    end = np.array([np.sin(0.05), -np.cos(0.05), 0])
    wire = rope(
        line([0, 0, 0], (0.48 * end).tolist(), 12),
        {"linear_density": 1e-3, "stretch_stiffness": 3e4, "bending_stiffness": 0, "radius": 2e-4},
        pins={"hook": pin(sphere([0, 0, 0], 1e-3))},
    )
    bob = rigid(sphere((0.5 * end).tolist(), 0.019), mass=0.2)
    tie = {"body": "wire", "region": sphere((0.48 * end).tolist(), 1e-3), "to": "bob"}
    run = simulate(scene_of(3, 1.2, wire=wire, bob=bob), attachments={"eye": tie})
    assert run.summary["integrator"] == "implicit"
    x = run.positions("bob")[:, 0, 0]
    rising = run.times > 0.75
    period = np.interp(0, x[rising], run.times[rising]) / 0.75
    assert measured("ratio", period / (2 * np.pi * (0.5 / G) ** 0.5)) == pytest.approx(1, abs=0.005)


def test_a_hinged_bar_hangs_straight_down():
    bar = rigid(box([0, -0.01, -0.01], [0.2, 0.01, 0.01]))
    axle = {"type": "cylinder", "from": [0.01, 0, -0.02], "to": [0.01, 0, 0.02], "radius": 1e-5}
    task = scene_of(3, 1, bar=bar) | {"fps": 1, "integrator": "static"}
    task["colliders"] = {"post": {"shape": sphere([0.01, 0, 0.2], 0.01)}}
    run = simulate(task, attachments={"hinge": {"body": "bar", "region": axle, "to": "post"}})
    assert run.positions("bar")[-1, 0] == pytest.approx([0.01, -0.09, 0], abs=5e-4)
    assert run.force("post")[-1] == pytest.approx([0, -0.08 * G, 0], abs=1e-6)
    assert run.torque("post")[-1] == pytest.approx([-0.2 * 0.08 * G, 0, 0], abs=1e-4)


def on_a_sheet(shape, **keys):
    square = grid([0, 0, 0], [0.12, 0, 0], [0, 0, 0.12], [4, 4])
    ends = {"a": pin(box([-1] * 3, [0, 1, 1])), "b": pin(box([0.12, -1, -1], [1] * 3))}
    thrown = rigid(shape, material={"friction": 0.5}, **keys)
    return scene_of(3, 0.12, sheet=cloth(square, pins=ends), it=thrown) | IMPLICIT


@pytest.mark.longer
@pytest.mark.parametrize("shape", ["box", "mesh"])
def test_gradients_through_a_rigid_body_on_cloth(shape, tmp_path, measured):
    solid = box([0.037, 0.003, 0.041], [0.078, 0.02, 0.071])
    if shape == "mesh":
        solid = write_mesh(
            tmp_path / "it.obj", trimesh.creation.box(bounds=[solid["min"], solid["max"]])
        )
    moving = {
        "velocity": [0.1, -0.1, 0.05],
        "angular_velocity": [1, 2, 0.5],
        "torque": [0, 1e-4, 0],
    }
    task = on_a_sheet(solid | {"translate": [0, 0, 0]}, **moving) | {"dt": 0.01}
    task["markers"] = {"corner": {"body": "it", "at": [0.078, 0.02, 0.071]}}
    names = "velocity", "angular_velocity", "torque", "material.density", "material.friction"
    paths = {name.replace(".", "_"): f"bodies.it.{name}" for name in (*names, "shape.translate")}
    paths["stretch"] = "bodies.sheet.material.stretch_stiffness"
    objective = [
        {"type": "travel", "of": "corner", "direction": [1, 1, 1]},
        {"type": "force", "of": "it:sheet", "weight": 0.1},
    ]
    errors = gradient_errors(job(task, paths, objective))
    assert measured("error", max(errors.values())) < 1e-3, errors


@pytest.mark.longer
@pytest.mark.parametrize("push", [0.5, 2.0])
def test_gradients_through_a_box_that_sticks_or_slides(push, measured):
    brick = rigid(box([0, 0, 0], [0.1, 0.04, 0.07]), force=[push, 0, 0.2], velocity=[0.1, 0, 0])
    task = scene_of(3, 0.1, it=brick) | IMPLICIT | {"colliders": {"floor": floor(3, friction=0.5)}}
    paths = {
        "friction": "colliders.floor.friction",
        "force": "bodies.it.force",
        "size": "bodies.it.shape.max",
    }
    is_sliding = simulate(task).velocities("it")[-1, 0, 0] > 0.01
    assert is_sliding == (push > 1)
    errors = gradient_errors(
        job(task, paths, [{"type": "travel", "of": "it", "direction": [1, 0, 1]}])
    )
    assert measured("error", max(errors.values())) < 1e-5, errors


def test_a_mesh_rests_on_a_mesh(tmp_path):
    def block(name, low, high):
        return write_mesh(tmp_path / f"{name}.obj", trimesh.creation.box(bounds=[low, high]))

    task = scene_of(3, 1, it=rigid(block("it", [0, 0.002, 0], [0.05, 0.032, 0.04])))
    task["colliders"] = {"shelf": {"shape": block("shelf", [-0.03, -0.04, -0.03], [0.08, 0, 0.08])}}
    run = simulate(task, integrator="static", fps=1)
    assert run.positions("it")[-1, 0] == pytest.approx([0.025, 0.015, 0.02], abs=2e-4)


def test_a_collider_that_crushes_a_box_stops_the_run():
    press = {
        "shape": box([-1, 0.05, -1], [1, 0.2, 1]),
        "motion": keyframes([0, 1], [[0, 0, 0], [0, -0.1, 0]]),
    }
    task = scene_of(3, 0.3, it=rigid(box([0, 0, 0], [0.1, 0.04, 0.07]))) | IMPLICIT
    with pytest.raises(ts.DivergenceError, match="collider 'press' would press it through") as stop:
        simulate(task, colliders={"floor": floor(3), "press": press})
    assert stop.value.time == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize(("dt", "tolerance"), [(0.004, 1e-4), ("auto", 1e-3)])
def test_the_recorded_forces_of_a_landing_add_up_to_its_impulse(dt, tolerance):
    ball = rigid(sphere([0.3, 0.071, 0.2], 0.05), mass=0.7, velocity=[0, -1.3, 0])
    run = simulate(scene_of(3, 0.1, it=ball) | IMPLICIT, dt=dt, colliders={"floor": floor(3)})
    change = 0.7 * (np.diff(run.velocities("it")[[0, -1], 0, 1]).item() + G * 0.1)
    assert change > 1
    assert run.force("it:floor")[1:, 1].sum() / 50 == pytest.approx(change, rel=tolerance)


@pytest.mark.parametrize(("dt", "tolerance"), [(0.004, 1e-4), ("auto", 0.02)])
def test_the_force_of_a_contact_is_zero_once_it_has_ended(dt, tolerance, tmp_path):
    """Steps that grow carry a little more of the force on than is recorded."""
    ball = rigid(sphere([0.3, 0.05, 0.2], 0.05), mass=0.7, velocity=[1.3, 0, 0])
    ledge = {"shape": box([0, -0.1, 0], [0.37, 0, 0.4]), "friction": 0}
    scene = scene_of(3, 0.2, it=ball) | IMPLICIT | {"dt": dt, "colliders": {"ledge": ledge}}
    run = ts.simulate(scene, tmp_path)
    assert ",contact_end," in (tmp_path / "events.csv").read_text()
    assert not run.force("it:ledge")[-3:].any()
    change = 0.7 * (np.diff(run.velocities("it")[[0, -1], 0, 1]).item() + G * 0.2)
    assert run.force("it:ledge")[1:, 1].sum() / 50 == pytest.approx(change, rel=tolerance)
