"""Implicit steps that their error chooses, stable equilibria, and `integrator: auto`."""

import os

import numpy as np
import pytest
import trimesh
from scipy.spatial import Delaunay

import taichi_sim as ts
from builders import box, floor, gradient_errors, job, keyframes, relative_error, simulate, sphere
from taichi_sim.solvers.linear import cholesky
from thin_builders import cloth, grid, line, pin, rope, scene

G = 9.81
HOOK = {"hook": pin(sphere([0, 0, 0], 1e-3))}
STEEL = {"linear_density": 0.01, "stretch_stiffness": 1e5, "radius": 6e-4}


def pendulum(duration=1.0, **hook):
    """One stiff segment, which swings as a point mass does."""
    pins = {"hook": HOOK["hook"] | hook}
    cord = rope(line([0, 0, 0], [0.05, -0.3, 0], 1), STEEL, pins=pins, self_collision=False)
    return scene(duration, {"it": cord}, integrator="implicit")


def true_swing(times):
    from scipy.integrate import solve_ivp

    length = np.hypot(0.05, 0.3)
    found = solve_ivp(
        lambda _, y: [y[1], -G / length * np.sin(y[0])],
        (0, times[-1]),
        [np.arctan2(0.05, 0.3), 0],
        t_eval=times,
        rtol=1e-10,
        atol=1e-12,
    )
    return length * np.sin(found.y[0])


@pytest.mark.parametrize("accuracy", [1e-3, 1e-4, None])
def test_the_error_keeps_within_the_accuracy(accuracy, measured):
    run = simulate(pendulum(), **({"solver": {"accuracy": accuracy}} if accuracy else {}))
    error = np.abs(run.positions("it")[:, 1, 0] - true_swing(run.times)).max()
    allowed = accuracy or 0.01 * 0.1
    assert 0.1 < measured("error over accuracy", error / allowed) < 1


def test_steps_are_long_where_little_happens():
    square = grid([0, 0.05, 0], [0.1, 0, 0], [0, 0, 0.1], [2, 2])
    task = scene(
        1, {"it": cloth(square)}, colliders={"floor": floor(3)}, integrator="implicit", fps=5
    )
    brief, long = (simulate(task, duration=each).summary["solver"]["substeps"] for each in (2, 12))
    assert brief > 30
    assert long - brief < 2 * 50


def test_a_recordings_noise_does_not_shorten_the_steps(tmp_path):
    times = np.arange(121) / 120
    substeps = []
    for noise in (0, 3e-4):
        path = np.outer(np.sin(np.pi * times) ** 2, [0.05, 0, 0])
        path[1:] += np.random.default_rng(0).normal(0, noise, (120, 3))
        np.savetxt(
            file := tmp_path / f"{noise}.csv",
            np.c_[times, path],
            "%.9f",
            ",",
            header="time,x,y,z",
            comments="",
        )
        substeps.append(
            simulate(pendulum(motion={"type": "table", "file": file})).summary["solver"]["substeps"]
        )
    assert substeps[1] < 1.5 * substeps[0]


@pytest.mark.longer
def test_a_job_fixes_its_steps_and_its_best_scene_repeats_them(tmp_path):
    task = pendulum(0.5) | {"markers": {"end": {"body": "it", "at": [0.05, -0.3, 0]}}}
    aim = [{"type": "position", "of": "end", "target": [-0.03, -0.3, 0]}]
    task = job(task, {"g": "gravity[1]"}, aim, optimizer={"method": "lbfgs", "iterations": 3})
    assert max(gradient_errors(task).values()) < 1e-5
    ts.solve(task, tmp_path)
    best = ts.load_scene(tmp_path / "best.yaml")
    assert len(best.solver.times) > 20
    again = ts.simulate(best)
    assert again.marker("end").tolist() == ts.load_run(tmp_path / "best").marker("end").tolist()


def test_a_run_folder_repeats_its_steps(tmp_path):
    first = ts.simulate(pendulum(0.3), tmp_path).positions("it")
    assert ts.simulate(tmp_path / "scene.yaml").positions("it").tolist() == first.tolist()


@pytest.mark.longer
def test_checkpoints_change_no_bit_of_steps_that_their_error_chose():
    square = grid([0, 0.01, 0], [0.1, 0, 0], [0, 0.01, 0.1], [2, 2])
    task = scene(0.15, {"it": cloth(square)}, colliders={"floor": floor(3)}, integrator="implicit")
    task = job(task, {"g": "gravity"}, [{"type": "travel", "of": "it", "direction": [1, 1, 1]}])
    np.testing.assert_equal(
        ts.Problem(task, checkpoint_every=1).value_and_grad({}), ts.Problem(task).value_and_grad({})
    )


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("load", [0.97, 1.03])
def test_a_straight_column_buckles_at_eulers_load(dimensions, load, measured):
    x = np.eye(dimensions)[0]
    euler = np.pi**2 * 1e-3 / (2 * 0.2) ** 2
    column = rope(
        line(0 * x, 0.2 * x, 30),
        {"bending_stiffness": 1e-3, "stretch_stiffness": 1e3, "radius": 1e-3},
        pins={"foot": pin(sphere(0 * x, 1e-3), direction=x)},
        loads={"top": {"region": sphere(0.2 * x, 1e-3), "force": -load * euler * x}},
        self_collision=False,
    )
    task = scene(
        1, {"it": column}, dimensions=dimensions, gravity=0 * x, integrator="static", fps=1
    )
    swerve = np.linalg.norm(simulate(task).positions("it")[-1, -1, 1:]) / 0.2
    # The elastica at 1.03 times Euler's load, from its elliptic integral.
    assert measured("swerve", swerve) == pytest.approx(0.3010 * (load > 1), abs=0.01)


@pytest.mark.parametrize("integrator", ["implicit", "static"])
@pytest.mark.parametrize("kind", ["cloth", "rope"])
def test_cloth_and_rope_stay_on_a_slope(kind, integrator, measured):
    angle = 0.9 * np.arctan(0.6)
    body = cloth(grid([0, 0.001, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3]))
    if kind == "rope":
        body = rope(line([0, 0.004, 0], [0.1, 0.004, 0.03], 5))
    gravity = [G * np.sin(angle), -G * np.cos(angle), 0]
    task = scene(
        10, {"it": body}, gravity=gravity, colliders={"floor": floor(3, friction=0.6)}, fps=5
    )
    x = simulate(task, integrator=integrator).positions("it")
    assert measured("moved [m]", np.abs(x[-1] - x[1]).max()) < 1e-5


def test_cloth_slides_down_a_steeper_slope(measured):
    angle = 1.5 * np.arctan(0.6)
    body = cloth(grid([0, 0.001, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3]))
    gravity = [G * np.sin(angle), -G * np.cos(angle), 0]
    task = scene(
        0.4, {"it": body}, gravity=gravity, colliders={"floor": floor(3, friction=0.6)}, fps=5
    )
    rate = np.diff(simulate(task, integrator="implicit").velocities("it")[1:, 0, 0])[0] / 0.2
    assert measured("ratio", rate / (gravity[0] + 0.6 * gravity[1])) == pytest.approx(1, abs=0.02)


@pytest.mark.longer
def test_a_wire_that_runs_fast_over_a_drum_has_the_capstans_friction(measured):
    """Atwood's machine. Each contact's path curves, which must not count as a parting."""
    turns = np.linspace(np.pi, 0, 25)
    arc = 0.0437 * np.c_[np.cos(turns), np.sin(turns), 0 * turns]
    drop = np.outer(np.arange(1, 25), [0, -0.0057, 0])
    points = np.vstack([arc[0] + drop[::-1], arc, arc[-1] + drop])
    loads = {
        name: {"region": sphere(points[at], 1e-3), "mass": mass}
        for name, at, mass in (("light", 0, 0.3), ("heavy", -1, 0.9))
    }
    wire = rope({"type": "polyline", "points": points.tolist()}, STEEL, loads=loads)
    drum = {"type": "cylinder", "from": [0, 0, -0.03], "to": [0, 0, 0.05], "radius": 0.043}
    colliders = {"drum": {"shape": drum, "friction": 0.13}}
    run = ts.simulate(scene(0.25, {"it": wire}, colliders=colliders, fps=100))
    found = -2 * np.polyfit(run.times[5:], run.positions("it")[5:, -1, 1], 2)[0]
    held = 0.3 * np.exp(0.13 * np.pi)
    ratio = found / (G * (0.9 - held) / (0.9 + held))
    assert measured("acceleration / theory", ratio) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("dt", ["auto", 0.005])
def test_cloth_lands_without_bouncing(dt, measured):
    body = cloth(grid([0, 0.5, 0], [0.1, 0, 0], [0, 0, 0.1], [2, 2]))
    task = scene(0.5, {"it": body}, colliders={"floor": floor(3)}, integrator="implicit", fps=100)
    heights = simulate(task, dt=dt).positions("it")[33:, :, 1]
    assert measured("rebound [m]", heights.max() - heights[-1].min()) < 0.003


@pytest.mark.parametrize(
    ("changes", "integrator"),
    [
        ({}, "implicit"),
        ({"bodies.it.material.stretch_stiffness": 10}, "explicit"),
        ({"bodies.it.material.stretch_stiffness": 10, "solver.accuracy": 1e-3}, "implicit"),
        ({"contact.law": "hertz"}, "explicit"),
        ({"dt": 1e-8}, "explicit"),
        (
            {
                "bodies.b": {"type": "rigid", "shape": sphere([0, 1, 0], 0.1)},
                "colliders.f": floor(3, -1),
            },
            "explicit",
        ),
    ],
)
def test_auto_takes_a_right_method_and_then_the_faster(changes, integrator):
    from taichi_sim.model.model import Model

    task = scene(0.01, {"it": rope(line([0, 0, 0], [0.1, 0, 0], 10), STEEL, pins=HOOK)})
    assert Model(ts.load_scene(task, changes)).scene.integrator == integrator


def test_a_disc_on_a_pedestal_leaves_its_symmetric_equilibrium(tmp_path, measured):
    """Cusick's drape. In the symmetric state, which is unstable, the rim hardly drops."""
    turns = [np.arange(count) / count * 2 * np.pi for count in range(6, 61, 6)]
    rings = [0.015 * at * np.c_[np.cos(each), np.sin(each)] for at, each in enumerate(turns, 1)]
    flat = np.vstack([[0, 0], *rings])
    disc = trimesh.Trimesh(np.insert(flat, 1, 0, axis=1), Delaunay(flat).simplices, process=False)
    disc.export(tmp_path / "disc.obj")
    material = {"area_density": 0.15, "stretch_stiffness": 1500, "bending_stiffness": 1.2e-5}
    pins = {"pedestal": pin(sphere([0, 0, 0], 0.0901))}
    sheet = cloth({"type": "mesh", "file": tmp_path / "disc.obj"}, material, pins=pins)
    x = simulate(scene(1, {"it": sheet}, integrator="static", fps=1)).positions("it")
    rim = x[-1, np.linalg.norm(x[0], axis=1) > 0.149]
    assert measured("mean drop of the rim [m]", -rim[:, 1].mean()) > 0.03


def test_pardiso_gives_what_superlu_does(monkeypatch):
    if not (cholesky.HAS_PARDISO or os.environ.get("CI")):
        pytest.skip("pypardiso is not installed")
    square = grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [4, 4])
    sheet = cloth(square, pins={"edge": pin(box([-1] * 3, [0, 1, 1]))}, self_collision=False)
    task = scene(0.1, {"it": sheet}, integrator="implicit", dt=0.02)
    expected = simulate(task).positions("it")
    monkeypatch.setattr(cholesky, "LARGE", 0)
    monkeypatch.setattr(cholesky, "splu", None)
    assert relative_error(simulate(task).positions("it"), expected) < 1e-8


def test_a_pin_that_turns_keeps_its_vertices_on_their_circle():
    turning = keyframes([0, 0.2], [[0, 0, 0], [0, 0, 170]])
    held = pin(box([-1] * 3, [0.051, 1, 1]), rotation=turning, pivot=[0, 0, 0])
    cord = rope(line([0, 0, 0], [0.1, 0, 0], 4), pins={"hub": held})
    x = simulate(scene(0.2, {"it": cord}, integrator="implicit")).positions("it")[-1, 2]
    assert x == pytest.approx(
        0.05 * np.array([np.cos(a := np.radians(170)), np.sin(a), 0]), abs=1e-9
    )
