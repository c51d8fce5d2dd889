"""Cloth and rope against meshes, images and differences."""

import igl
import numpy as np
import pytest
import taichi as ti
import trimesh
from PIL import Image

import taichi_sim as ts
from builders import box, gradient_errors, job, keyframes, relative_error, simulate, sphere
from gpu_builders import GPUS
from rigid_builders import rigid, write_mesh
from taichi_sim.backend.expressions import Arguments, named
from taichi_sim.contact.kernels.obstacles import triangles
from taichi_sim.contact.kernels.obstacles.triangle_tables import triangle_tables
from taichi_sim.geometry.distances import Sampled, Triangles
from taichi_sim.geometry.solids import Kind
from taichi_sim.kernels.variants import REPORTS
from taichi_sim.solvers.explicit.solver import ExplicitSolver
from thin_builders import cloth, grid, line, pin, rope, scene

LONGER = pytest.mark.longer
BLADE = [-0.001, -0.06, -0.08], [0.001, 0, 0.08]


def block(folder, low, high):
    return write_mesh(folder / "block.obj", trimesh.creation.box(bounds=[low, high]))


def pane(folder):
    """A square without thickness at y = 0."""
    mesh = trimesh.creation.box(bounds=[[-0.1, -1, -0.1], [0.1, 0, 0.1]])
    mesh.update_faces(mesh.face_normals[:, 1] > 0.5)
    return write_mesh(folder / "pane.obj", mesh)


def dropped(shape, duration=0.25, height=0.002, cells=5, collider=(), **keys):
    """No vertex of the cloth is within 8 mm of x = 0."""
    square = grid([-0.052, height, -0.049], [0.1, 0, 0], [0, 0, 0.1], [cells, cells])
    sheet = cloth(square, {"thickness": 0.001, "stretch_stiffness": 30}, **keys)
    colliders = {"thing": {"shape": shape, **dict(collider)}}
    return scene(duration, {"it": sheet}, colliders=colliders, air={"drag": 3})


@pytest.mark.filterwarnings("ignore:.*Calling non-taichi function")
def test_the_nearest_triangle_gives_the_signed_distance_and_the_normal():
    mesh = trimesh.creation.icosphere(2, 0.1)
    mesh.vertices *= np.random.default_rng(0).uniform(0.4, 1.6, (len(mesh.vertices), 1))
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    frame = (Kind.SAMPLED, np.zeros(3), np.eye(3), np.ones(3))
    solid = Sampled(
        *frame, 0.0, np.zeros((4, 4, 4)), 0.0, None, Triangles(vertices, faces, True), (1,)
    )
    row = np.append(solid.numbers, np.zeros(3)).tolist()
    role = Arguments(samples=0, shape=ti.Vector([0, 0, 0]))

    def surface(distances, x):
        launch, obstacle = Arguments(distances=distances, row=lambda *_: role), ti.Vector(row)
        obstacle = named(obstacle)
        nearest = triangles.nearest_simplex(launch, 0, obstacle, x)
        return triangles.triangle_surface(x, obstacle, **nearest)

    @ti.kernel
    def query(distances: ti.types.ndarray(), rows: ti.types.ndarray()):
        for at in range(rows.shape[0]):
            distance, normal = surface(distances, ti.Vector([rows[at, k] for k in range(3)]))
            rows[at, 3] = distance
            for k in ti.static(range(3)):
                rows[at, k] = normal[k]

    points = np.random.default_rng(1).normal(0, 0.08, (3000, 3))
    found = np.column_stack([points, np.zeros(len(points))])
    query(triangle_tables(solid), found)
    squared, _, nearest = igl.point_mesh_squared_distance(points, vertices, faces)
    expected = np.sqrt(squared) * np.where(igl.winding_number(vertices, faces, points) > 0.5, -1, 1)
    np.testing.assert_allclose(found[:, 3], expected, atol=1e-12)
    np.testing.assert_allclose(found[:, :3], (points - nearest) / expected[:, None], atol=1e-8)


MOVING = {
    "motion": keyframes([0, 0.25], [[0, 0, 0], [0.01, 0.03, 0]]),
    "rotation": keyframes([0, 0.25], [[0, 0, 0], [5, 20, 10]]),
}


@pytest.mark.parametrize("keys", [{}, pytest.param(MOVING, marks=LONGER)], ids=["fixed", "moving"])
def test_cloth_hangs_on_a_thin_mesh_as_on_the_same_box(keys, tmp_path, measured):
    run, same = (
        simulate(dropped(each, collider=keys)) for each in (block(tmp_path, *BLADE), box(*BLADE))
    )
    x, expected = run.positions("it"), same.positions("it")
    assert x[-1, :, 1].max() > -0.005
    assert run.summary["crossings"] == 0
    assert measured("displacement", relative_error(x - x[0], expected - x[0])) < 0.02
    assert relative_error(run.force("thing"), same.force("thing")) < 0.02


@LONGER
def test_a_rigid_foil_lands_on_cloth_as_the_same_box_does(tmp_path, measured):
    corners, paths = ([-0.02, 0, -0.015], [0.02, 1e-4, 0.015]), []
    for shape in (block(tmp_path, *corners), box(*corners)):
        task = dropped(shape, 0.15, 0.0, pins={"side": pin(box([-1] * 3, [-0.05, 1, 1]))})
        task["bodies"]["it"]["pins"]["other"] = pin(box([0.047, -1, -1], [1] * 3))
        pose = {"rotate": [5, 20, 15], "translate": [0.005, 0.01, 0.003]}
        task["bodies"]["foil"] = rigid(shape | pose, mass=0.004)
        run = simulate(task | {"colliders": {}})
        paths.append(run.positions("foil") - run.positions("foil")[0])
        assert run.summary["crossings"] == 0
    assert paths[0][-1, 0, 1] > -0.03
    assert measured("displacement", relative_error(*paths)) < 0.02


@LONGER
def test_cloth_drapes_over_a_fine_mesh_as_over_the_same_sphere(tmp_path, measured):
    ball = trimesh.creation.icosphere(4, 0.04).apply_translation([0, -0.04, 0])
    shapes = write_mesh(tmp_path / "ball.ply", ball), sphere([0, -0.04, 0], 0.04)
    tasks = [dropped(each, 0.6) | {"air": {"drag": 20}} for each in shapes]
    for task in tasks:
        # A coarser cloth has several stable drapes, and the facets choose among them.
        task["bodies"]["it"]["shape"]["resolution"] = [10, 10]
    run, same = map(simulate, tasks)
    x, expected = run.positions("it"), same.positions("it")
    assert run.summary["crossings"] == 0
    assert measured("displacement", relative_error(x[-1] - x[0], expected[-1] - x[0])) < 0.02


@pytest.mark.parametrize("kind", ["difference", "thickened"])
def test_cloth_hangs_on_a_thin_distance_field(kind, tmp_path):
    notched = {"type": "difference", "of": [box(*BLADE), sphere([0, -0.06, 0], 0.02)]}
    thick = dropped(block(tmp_path, *BLADE), height=0.004, collider={"thickness": 0.004})
    run = simulate(dropped(notched, height=0.004) if kind == "difference" else thick)
    assert run.positions("it")[-1, :, 1].max() > -0.005
    assert run.summary["crossings"] == 0


@LONGER
def test_a_rope_hangs_on_a_thin_image(tmp_path):
    pixels = np.full((60, 20), 255, np.uint8)
    pixels[5:55, 9:11] = 0
    Image.fromarray(pixels).save(tmp_path / "post.png")
    post = {"type": "image", "file": tmp_path / "post.png", "size": 0.05, "center": [0, -0.025]}
    cord = rope(line([-0.05, 0.003], [0.05, 0.003], 5), {"radius": 0.001})
    run = simulate(scene(0.3, {"it": cord}, dimensions=2, colliders={"post": {"shape": post}}))
    assert run.positions("it")[-1, :, 1].max() > -0.002
    assert run.summary["crossings"] == 0


def test_a_sheet_stops_a_fast_cloth_and_is_stiffened_where_it_cannot(tmp_path):
    task = dropped(pane(tmp_path), 0.05, velocity=[0, -3.1, 0], self_collision=False)
    run = simulate(task)
    assert run.positions("it")[..., 1].min() > 0
    assert run.summary["crossings"] == 0
    with pytest.warns(ts.SceneWarning, match="would have passed through 'thing'"):
        run = simulate(task | {"contact": {"stiffness": 2**19}})
    assert run.positions("it")[..., 1].min() > 0


def test_a_fine_grille_does_not_throw_cloth_back(tmp_path):
    bars = trimesh.util.concatenate(
        trimesh.creation.box(bounds=[[x, -0.002, -0.06], [x + 0.0012, 0, 0.06]])
        for x in np.arange(-0.06, 0.06, 0.0016)
    )
    grille = write_mesh(tmp_path / "grille.ply", bars)
    task = dropped(grille, 0.01, cells=3, velocity=[0, -2, 0], self_collision=False)
    assert np.abs(simulate(task | {"fps": 500}).velocities("it")[2:]).max() < 1


@pytest.mark.parametrize("is_mesh", [pytest.param(True, marks=LONGER), False])
def test_a_moving_blade_that_cuts_through_stops_the_run(is_mesh, tmp_path):
    shape = block(tmp_path, *BLADE) if is_mesh else box(*BLADE)
    rising = {"motion": keyframes([0, 0.1], [[0, 0, 0], [0, 0.03, 0]])}
    task = dropped(shape, 0.1, collider=rising, pins={"all": pin(box([-1] * 3, [1] * 3))})
    with pytest.raises(ts.DivergenceError, match="pin 'all' would press it through 'thing'"):
        simulate(task)


def blind_to_crossings(troubles):
    def blind(solver, saved, reports, peaks, step_range):
        peaks["crossing"][...] = REPORTS.field(reports[0], "crossing")[...] = 0
        return troubles(solver, saved, reports, peaks, step_range)

    return blind


def test_a_rigid_body_that_would_float_above_a_wide_sheet_is_refused(tmp_path):
    ground = trimesh.Trimesh([[-1, 0, -1], [1, 0, -1], [0, 0, 1]], [[0, 2, 1]])
    colliders = {"ground": {"shape": write_mesh(tmp_path / "ground.obj", ground)}}
    ball = {"type": "rigid", "shape": {"type": "sphere", "center": [0, 0.1, 0], "radius": 0.02}}
    with pytest.raises(ts.InputError, match=r"'ball' would stop 0.03\d* m short"):
        ts.simulate(scene(0.1, {"ball": ball}, colliders=colliders))


def test_the_frames_are_checked_where_actions_took_a_collider(monkeypatch):
    """The cloth is held, and the blade rises into it only by its policy."""
    rising = {"type": "policy", "observe": ["it"], "range": [[0, 0.01, 0], [1e-4, 0.011, 1e-4]]}
    held = {"all": pin(box([-1] * 3, [1] * 3))}
    task = dropped(box(*BLADE), 0.1, collider={"motion": rising}, pins=held)
    monkeypatch.setattr(ExplicitSolver, "_troubles", blind_to_crossings(ExplicitSolver._troubles))
    with pytest.raises(ts.DivergenceError, match="pass through 'thing'"):
        simulate(task, integrator="explicit")


def test_cloth_may_start_on_a_mesh_but_not_pierced_by_one(tmp_path):
    assert simulate(dropped(pane(tmp_path), 0.05, 0.0005)).summary["penetration"] < 1e-4
    needle = block(tmp_path, [0.001, -0.02, 0.016], [0.0015, 0.02, 0.0165])
    with pytest.raises(ts.InputError, match="starts pierced by 'thing'"):
        simulate(dropped(needle))


def sliding_job(folder, over_edge):
    """A mesh that moves under a cloth's vertices, or whose edge lies between them."""
    corners = BLADE if over_edge else ([-0.2, -0.02, -0.2], [0.2, 0, 0.2])
    shape = block(folder, *corners) | {"rotate": [0.1, 3, 0.2], "translate": [1e-3, 1e-4, 2e-3]}
    motion = {"motion": keyframes([0, 0.04], [[0, 0, 0], [0.002, 0.001, 0.001]]), "friction": 0.3}
    task = dropped(shape, 0.04, 0.0012, collider=motion, velocity=[0.1, -0.1, 0.05])
    task["markers"] = {"spot": {"body": "it", "at": [0.01, 0.0012, 0.01]}}
    paths = {name: f"colliders.thing.shape.{name}" for name in ("translate", "rotate")}
    paths["motion"] = "colliders.thing.motion.values[1]"
    for name in ("thickness", "stretch_stiffness", "area_density")[: 3 if over_edge else 1]:
        paths[name] = f"bodies.it.material.{name}"
    return job(task, paths, [{"type": "travel", "of": "spot", "direction": [1, 1, 0.5]}])


@LONGER
@pytest.mark.parametrize("over_edge", [False, True])
def test_gradients_through_a_mesh(over_edge, tmp_path, measured):
    errors = gradient_errors(sliding_job(tmp_path, over_edge))
    assert measured("error", max(errors.values())) < 1e-5, errors


@pytest.mark.slow
def test_the_threads_change_no_bit(tmp_path, all_cores):
    task, results = sliding_job(tmp_path, True), []
    task["scene"]["bodies"]["it"]["shape"]["resolution"] = [32, 32]
    for threads in (1, 3):
        ts.init("cpu", "f64", threads=threads)
        results.append(ts.Problem(task).value_and_grad({}))
    np.testing.assert_equal(*results)


@LONGER
@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_meets_a_mesh_as_the_cpu_does(device, tmp_path, measured):
    task = sliding_job(tmp_path, True)
    task["scene"]["colliders"]["thing"]["shape"]["translate"][0] = 0.008
    loss, gradient = ts.Problem(task).value_and_grad({})
    ts.init("cpu", "f32")
    exact, expected = ts.Problem(task).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-3)
    errors = [relative_error(gradient[name], expected[name]) for name in expected]
    assert measured("gradients", max(errors)) < 0.01
