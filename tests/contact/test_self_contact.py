"""Contact among cloth and rope, and the gradients through it."""

import numpy as np
import pytest
import trimesh

import taichi_sim as ts
from builders import (
    ROOT,
    box,
    central_difference,
    floor,
    gradient_errors,
    job,
    keyframes,
    relative_error,
    simulate,
)
from taichi_sim.bodies.cloth_rope.kernels import physics
from taichi_sim.geometry.crossings import find_crossings
from taichi_sim.model.model import Model
from thin_builders import cloth, everything_job, folded_strip, grid, job_for_f32, line, rope, scene

SQUARE = grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [6, 6])


@pytest.mark.longer
def test_every_kind_of_parameter_through_contact(measured):
    problem, random, errors = ts.Problem(everything_job()), np.random.default_rng(0), {}
    gradient = problem.value_and_grad({})[1]
    for name, value in problem.initial.items():
        assert np.any(gradient[name]), name
        direction = random.uniform(0.5, 1, value.shape) * np.where(gradient[name] < 0, -1, 1)
        # Rounding spoils the short step for a weak parameter, and a kink the long one for a strong.
        errors[name] = min(
            relative_error(
                np.sum(gradient[name] * direction),
                central_difference(
                    lambda x, name=name: problem.value({name: x}), value, direction, step
                ),
            )
            for step in (1e-6, 2e-5)
        )
    assert measured("error", np.max([*errors.values()])) < 1e-3, errors


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.longer
def test_checkpoints_and_so_the_times_of_the_searches_change_no_bit(every):
    task = ts.load_job(everything_job())
    np.testing.assert_equal(
        ts.Problem(task, checkpoint_every=every).value_and_grad({}),
        ts.Problem(task).value_and_grad({}),
    )


def test_buffers_grow_by_themselves(monkeypatch):
    task, results = ts.load_job(everything_job()), []
    for room in (1, 2000):
        monkeypatch.setattr(physics, "FIRST_ROOM", room)
        results.append(ts.Problem(task).value_and_grad({}))
    np.testing.assert_equal(*results)


def test_a_vertex_with_200_neighbours(measured):
    """Ropes in a bundle, so thick that each vertex is near all of the next rope."""
    thick = {"radius": 0.05, "stretch_stiffness": 0.5, "bending_stiffness": 0}
    bodies = {
        name: rope(line([0, y, z], [0.05, y, z + 0.01], 100), thick, velocity=[0.01, -5 * y, 0])
        for name, y, z in (("a", 0, 0), ("b", 0.101, 0.002))
    }
    objective = [{"type": "travel", "of": "a", "direction": [1, 1, 1]}]
    problem = ts.Problem(
        job(scene(0.01, bodies, gravity=[0, 0, 0]), {"v": "bodies.b.velocity[1]"}, objective)
    )
    slope = central_difference(lambda v: problem.value({"v": v}), problem.initial["v"])
    assert measured("error", relative_error(problem.value_and_grad({})[1]["v"], slope)) < 1e-3


def test_flat_cloth_falls_the_same_with_self_collision_on_and_off():
    thick = {"thickness": 0.03}  # more than the spacing, so that neighbours are in reach at rest
    on, off = (
        simulate(scene(0.2, {"it": cloth(SQUARE, thick, self_collision=each)}, dt=1e-4))
        for each in (True, False)
    )
    np.testing.assert_array_equal(on.positions("it"), off.positions("it"))


@pytest.mark.parametrize("end", [[0.05, 0.02, 0.1], [0.1, 0.02, 0]], ids=["crossed", "parallel"])
def test_two_ropes_collide_between_their_nodes(end):
    start = [0.05, 0.02, -0.1] if end[2] else [0, 0.02, 0]
    bodies = {
        "a": rope(line([0, 0, 0], [0.1, 0, 0], 1)),
        "b": rope(line(start, end, 1), velocity=[0, -1, 0]),
    }
    run = simulate(scene(0.1, bodies, gravity=[0, 0, 0], fps=1000))
    assert (
        run.positions("b")[..., 1].mean(axis=1) - run.positions("a")[..., 1].mean(axis=1)
    ).min() > 0.003
    assert 0 < run.summary["penetration"] < 0.005


def test_the_gradient_of_a_loop_whose_ends_coincide():
    corners = [[0, 0, 0], [0.1, 0, 0], [0.1, 0, 0.1], [0, 0, 0.1], [0, 0, 0]]
    bodies = {"a": rope({"type": "polyline", "points": corners}, {"bending_stiffness": 1e-3})}
    objective = [{"type": "position", "of": "end", "target": [1, 1, 1]}]
    task = scene(0.05, bodies, markers={"end": {"body": "a", "at": [0.02, 0, 0]}})
    problem = ts.Problem(job(task, {"EI": "bodies.a.material.bending_stiffness"}, objective))
    slope = central_difference(lambda x: problem.value({"EI": x}), problem.initial["EI"], step=1e-4)
    assert problem.value_and_grad({})[1]["EI"] == pytest.approx(slope, rel=1e-5)


def test_cloth_does_not_sink_over_a_boxs_corner():
    diamond = box([-0.02] * 3, [0.02] * 3) | {
        "rotate": [45, 0, 35.264],
        "translate": [0.061, -0.037, 0.033],
    }
    sheet = cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0, 0.1], [1, 1]))
    run = simulate(scene(0.06, {"it": sheet}, fps=500, colliders={"box": {"shape": diamond}}))
    corner = trimesh.creation.box([0.04] * 3).apply_transform(
        trimesh.transformations.euler_matrix(*np.radians([45, 0, 35.264]))
    )
    corner.apply_translation([0.061, -0.037, 0.033])
    for x in run.positions("it"):
        assert not len(
            find_crossings(
                np.vstack([x, corner.vertices]), corner.edges_unique + 4, run.faces("it")
            )
        )
    assert run.summary["penetration"] > 0


def test_a_run_with_a_crossing_stops_if_it_may_not_change_its_steps():
    bodies = {
        "a": cloth(SQUARE),
        "b": rope(line([0.053, 0.02, 0.041], [0.056, 0.12, 0.045], 4), velocity=[0, -2, 0]),
    }
    with pytest.raises(ts.DivergenceError, match=r"'a'.*would pass through 'b'"):
        simulate(scene(0.05, bodies, fps=100, contact={"stiffness": 100}, integrator="explicit"))


def test_a_faulty_mesh_is_repaired_with_a_note(tmp_path):
    faces, words = [[0, 1, 2], [0, 1, 5]], "without area"
    vertices = 0.1 * np.array([[0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, -1], [0, 1, 0], [2, 0, 0]])
    trimesh.Trimesh(vertices, faces, process=False).export(tmp_path / "it.obj")
    with pytest.warns(ts.SceneWarning, match=words):
        run = simulate(scene(0.1, {"it": cloth({"type": "mesh", "file": tmp_path / "it.obj"})}))
    assert np.ptp(run.positions("it")[-1] - run.positions("it")[0], axis=0).max() < 1e-6


def test_split_vertices_are_welded_into_one_piece(tmp_path):
    ball = trimesh.creation.icosphere(1, 0.1)
    trimesh.Trimesh(**trimesh.triangles.to_kwargs(ball.triangles), process=False).export(
        tmp_path / "it.obj"
    )
    ts.simulate(
        scene(0.05, {"it": cloth({"type": "mesh", "file": tmp_path / "it.obj"})}), tmp_path / "run"
    )
    run = ts.load_run(tmp_path / "run")
    assert trimesh.Trimesh(
        run.positions("it")[-1], run.faces("it"), process=False
    ).volume == pytest.approx(ball.volume, rel=1e-4)
    assert run.summary["bodies"]["it"]["mass"] == pytest.approx(0.2 * ball.area)


def test_a_segment_without_length_is_left_out():
    shape = {"type": "polyline", "points": [[0, 0, 0], [0.1, 0, 0], [0.1, 0, 0], [0.2, 0, 0]]}
    with pytest.warns(ts.SceneWarning, match="without length"):
        assert simulate(scene(0.05, {"it": rope(shape)})).positions("it").shape == (2, 3, 3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bodies.b": rope(line([0.053, -0.1, 0.041], [0.053, 0.12, 0.041], 3))}, "starts crossed"),
        ({"colliders.floor": floor(3, 0.01)}, "inside 'floor'"),
        ({"bodies.a.pins.p.region": box([1] * 3, [2] * 3)}, "pins.p.region.*selects nothing"),
        (
            {"bodies.a.material.shear_stiffness": 500, "bodies.a.elements": "springs"}
            | {"bodies.a.shape.resolution": [6, 2]},
            "shear",
        ),
        ({"bodies.a.shape.v": [0.1, 0, 0.1], "bodies.a.elements": "springs"}, "elements.*askew"),
        ({"bodies.b": rope(line([0, 0, 0], [-0.1, 0, 0], 3))}, "starts inside"),
        ({"bodies.a.shape.v": [1, 0, 0]}, "parallel"),
        ({"bodies.a.pins.p": {"region": box([-1] * 3, [1] * 3), "rotation": 5}}, "three numbers"),
        ({"dt": 0.01}, "unstable"),
        ({"bodies.a.pins.p": {"region": box([-1] * 3, [1] * 3), "grip": 2}}, "from 0 to 1"),
        ({"dimensions": 2}, "3D"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(scene(0.1, {"a": cloth(SQUARE)}), changes)


@pytest.mark.runtime("cpu", "f32")
def test_a_cable_too_stiff_for_f32_is_warned_of():
    with pytest.warns(ts.SceneWarning, match="f64"):
        simulate(
            scene(1e-4, {"it": rope(line([0, 0, 0], [1, 0, 0], 50), {"stretch_stiffness": 1e6})})
        )


@pytest.mark.longer
@pytest.mark.runtime("cpu", "f32")
def test_single_precision_is_within_a_percent(measured):
    task = job_for_f32()
    single = ts.Problem(task).value_and_grad({})[1]
    ts.init("cpu", "f64")
    double = ts.Problem(task).value_and_grad({})[1]
    errors = {name: relative_error(single[name], double[name]) for name in double}
    assert measured("error", np.max([*errors.values()])) < 0.01, errors


def test_gradcheck_on_the_knot(measured):
    paths = {name: f"bodies.cord.material.{name}" for name in ("friction", "radius")}
    objective = [{"type": "position", "of": "middle", "target": [0.01, 0, 0]}]
    knot = job({}, paths, objective) | {"scene": ROOT / "scenes/knot.yaml"}
    assert measured("error", max(gradient_errors(knot).values())) < 1e-3


def test_gradcheck_on_cloth_that_rests_and_slides_on_itself(tmp_path, measured):
    task = folded_strip(tmp_path)
    heights = ts.simulate(task["scene"]).marker("m")[:, 1]
    assert 0.004 < heights.min() < 0.0048  # it has come down onto the lower layer
    assert measured("error", max(gradient_errors(task).values())) < 1e-3


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bodies.a.pins.p": {"region": box([-1] * 3, [1] * 3), "grab": 3}}, "never closes"),
        (
            {
                "bodies.a.pins.p": {
                    "region": box([-1] * 3, [1] * 3),
                    "rotation": keyframes([0], [[9, 0, 0]]),
                }
            },
            "rotation.*at t = 0",
        ),
        (
            {"bodies.a": rope({"type": "polyline", "points": [[0, 0, 0], [500, 0, 0]]})},
            "millimetres",
        ),
    ],
)
def test_warnings(changes, words):
    with pytest.warns(ts.SceneWarning, match=words):
        ts.load_scene(scene(0.1, {"a": cloth(SQUARE)}), changes)


def test_ropes_that_start_through_each_other_between_their_nodes_are_refused():
    a = rope(line([-1, 0, 0], [1, 0, 0], 1))
    b = rope(line([0, 0, -1], [0, 0, 1], 1))
    with pytest.raises(ts.InputError, match="starts inside"):
        ts.load_scene(scene(0.1, {"a": a, "b": b}))


def test_what_passes_right_through_between_frames_is_caught():
    falling = rope(line([0.05, 0.02, -0.1], [0.05, 0.02, 0.1], 1), velocity=[0, -1, 0])
    bodies = {"a": rope(line([0, 0, 0], [0.1, 0, 0], 1)), "b": falling}
    with pytest.warns(ts.SceneWarning, match="would have passed through"):
        run = simulate(scene(0.1, bodies, fps=10, contact={"stiffness": 1e4, "damping": 0}))
    assert np.interp(0.05, *run.positions("a")[-1].T[:2]) < run.positions("b")[-1, :, 1].mean()


def test_a_light_cloth_catches_a_heavy_rope():
    rim = {
        "type": "difference",
        "of": [box([-1] * 3, [1] * 3), box([0.005, -2, 0.005], [0.095, 2, 0.095])],
    }
    sheet = cloth(
        SQUARE,
        {"area_density": 0.02, "stretch_stiffness": 1000, "damping": 0},
        pins={"rim": {"region": rim}},
    )
    bar = rope(
        line([0.03, 0.01, 0.041], [0.07, 0.01, 0.056], 2),
        {"linear_density": 5},
        velocity=[0, -1, 0],
    )
    run = simulate(scene(0.05, {"sheet": sheet, "bar": bar}))
    assert run.velocities("bar")[-1, :, 1].mean() > 0


def test_auto_stiffness_grows_with_wind_turning_pins_and_loads():
    def stiffness(changes):
        limp = cloth(SQUARE, {"stretch_stiffness": 1})
        return Model(ts.load_scene(scene(1, {"a": limp}), changes)).contact.stiffness

    everywhere = {"region": box([-1] * 3, [1] * 3)}
    spin = everywhere | {"rotation": keyframes([0, 1], [[0, 0, 0], [9000, 0, 0]])}
    for calm, wild in (
        ({}, {"air": {"density": 1.2, "wind": [20, 0, 0]}}),
        ({"bodies.a.pins.p": everywhere}, {"bodies.a.pins.p": spin}),
        ({}, {"bodies.a.loads.l": everywhere | {"force": [1, 0, 0]}}),
    ):
        assert stiffness(wild) > 10 * stiffness(calm)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (box([0.041, -1, 0.037], [0.042, 1, 0.038]), "pierced by 'nail'"),
        (box([-1, -1, -1], [1, 0, 1]), "would be thrown out"),
    ],
)
def test_cloth_that_starts_in_a_collider_is_refused(shape, words):
    with pytest.raises(ts.InputError, match=words):
        ts.load_scene(scene(0.1, {"a": cloth(SQUARE)}), {"colliders.nail.shape": shape})
