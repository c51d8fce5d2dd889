"""Nothing passes through: the IPC Toolkit checks every frame, and what cannot be held stops."""

import warnings

import ipctk
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import taichi_sim as ts
from builders import box, floor, job, keyframes, simulate, sphere
from rigid_builders import write_mesh
from taichi_sim.model.model import Model
from thin_builders import cloth, grid, line, pin, rope, scene

THIN_MESHES = {
    "plate": trimesh.creation.box([0.12, 0.001, 0.12]),
    "blade": trimesh.creation.box([0.001, 0.06, 0.2]),
    "wire": trimesh.creation.cylinder(5e-4, 0.3, sections=6),
    "sheet": trimesh.Trimesh(
        [[-0.08, 0, -0.08], [0.08, 0, -0.08], [0.08, 0.02, 0.08], [-0.08, -0.01, 0.08]],
        [[0, 1, 2], [0, 2, 3]],
    ),
}


def thrown(seed, folder):
    """A cloth at a thin mesh and a rope at the cloth, each at up to 20 m/s."""
    random = np.random.default_rng(seed)
    name = list(THIN_MESHES)[seed % len(THIN_MESHES)]
    tilt, speeds = random.uniform(-20, 20, (3, 3)), random.uniform(2, 20, 2)
    drift = random.uniform(-0.2, 0.2, (2, 3)) * [1, 0, 1] - [0, 1, 0]
    velocities = speeds[:, None] * drift / np.linalg.norm(drift, axis=1, keepdims=True)
    square = grid([-0.05, 0.08, -0.05], [0.1, 0, 0], [0, 0, 0.1], [5, 5])
    strand = line([-0.07, 0.15, 0.003], [0.07, 0.15, 0.01], 8)
    bodies = {
        "cloth": cloth(square | {"rotate": tilt[0].tolist()}, velocity=velocities[0].tolist()),
        "rope": rope(strand | {"rotate": tilt[1].tolist()}, velocity=velocities[1].tolist()),
    }
    shape = write_mesh(folder / f"{name}.obj", THIN_MESHES[name]) | {"rotate": tilt[2].tolist()}
    duration = 0.17 / max(speeds.min(), speeds.max() / 2)
    task = scene(duration, bodies, colliders={name: {"shape": shape}}, fps=40 / duration)
    return task, THIN_MESHES[name], Rotation.from_euler("xyz", tilt[2], degrees=True)


def crossed_frames(run, mesh, rotation):
    fixed, sheet = rotation.apply(np.array(mesh.vertices)), run.faces("cloth")
    faces = np.vstack([sheet, mesh.faces + 36 + 9])
    edges = np.vstack([ipctk.edges(faces), np.c_[36:44, 37:45]])
    frames = [
        np.vstack([*each, fixed])
        for each in zip(run.positions("cloth"), run.positions("rope"), strict=True)
    ]
    whole = ipctk.CollisionMesh(frames[0], edges, faces)
    return sum(ipctk.has_intersections(whole, each) for each in frames)


@pytest.mark.longer
@pytest.mark.parametrize(("integrator", "seeds"), [("auto", range(50)), ("implicit", range(4))])
def test_what_is_thrown_at_thin_meshes_never_crosses(integrator, seeds, tmp_path, measured):
    crossed, repeated = {}, 0
    for seed in seeds:
        task, *mesh = thrown(seed, tmp_path)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ts.SceneWarning)
            run = simulate(task, integrator=integrator)
        assert run.summary["penetration"] > 0
        crossed[seed], repeated = crossed_frames(run, *mesh), repeated + bool(caught)
    measured("runs that were repeated", repeated)
    assert not any(crossed.values()), crossed


def pressed(depth=0.022, **keys):
    hand = pin(
        sphere([0, 0.002, 0], 0.015), motion=keyframes([0, 0.1], [[0, 0, 0], [0, -depth, 0]])
    )
    towel = cloth(grid([0, 0.002, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3]), pins={"hand": hand})
    return scene(0.12, {"towel": towel}, colliders={"table": floor(3)}, **keys)


@pytest.mark.parametrize("integrator", ["auto", "implicit", "static"])
def test_a_pin_that_goes_through_a_table_is_named(integrator):
    with pytest.raises(ts.DivergenceError, match=r"'towel'.*pin 'hand'.* through 'table'"):
        simulate(pressed(integrator=integrator))


def test_a_job_and_a_simulator_cannot_gain_by_going_through():
    path = "bodies.towel.pins.hand.motion.values[1][1]"
    down = [{"type": "travel", "of": "towel", "direction": [0, -1, 0]}]
    task = job(pressed(0.0005), {"y": {"path": path, "bounds": [-0.03, 0]}}, down)
    assert np.isfinite(ts.Problem(task).value({}))
    with pytest.raises(ts.DivergenceError, match="pin 'hand'"):
        ts.Problem(task).value({"y": -0.02})
    with pytest.raises(ts.DivergenceError, match="pin 'hand'"):
        ts.Simulator(pressed()).rollout()


def dropped(stiffness):
    sheet = cloth(grid([0, 0.003, 0], [0.1, 0, 0], [0, 0, 0.1], [3, 3]), velocity=[0, -2, 0])
    plate = {"shape": box([-0.1, -0.0005, -0.1], [0.2, 0, 0.2])}
    return scene(
        0.03, {"it": sheet}, colliders={"plate": plate}, contact={"stiffness": stiffness}, fps=100
    )


@pytest.mark.parametrize(("stiffness", "integrator"), [(5e4, "explicit"), (100, "implicit")])
def test_a_penalty_that_is_overcome_is_replaced(stiffness, integrator, tmp_path):
    with pytest.warns(ts.SceneWarning, match="would have passed through 'plate'"):
        run = ts.simulate(dropped(stiffness), tmp_path)
    assert run.summary["integrator"] == integrator
    assert run.positions("it")[-1, :, 1].min() > 0
    assert (
        ts.simulate(tmp_path / "scene.yaml").positions("it").tolist()
        == run.positions("it").tolist()
    )


def test_a_job_stiffens_a_penalty_that_is_overcome():
    height = [{"type": "position", "of": "it", "target": [0.05, 0.01, 0.05]}]
    problem = ts.Problem(job(dropped(5e4), {"v": "bodies.it.velocity[1]"}, height))
    with pytest.warns(ts.SceneWarning):
        y = ts.simulate(dropped(5e4)).positions("it")[-1, :, 1].mean()
    loss, gradient = problem.value_and_grad({})
    assert loss == pytest.approx((y - 0.01) ** 2, rel=0.01)
    ahead, behind = (problem.value({"v": -2 + step}) for step in (1e-6, -1e-6))
    assert gradient["v"] == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


@pytest.mark.longer
def test_a_heavy_ball_pinches_a_cloth_on_a_floor():
    """It needs more than the usual two restarts, and `explicit` rules implicit steps out."""
    sheet = cloth(grid([-0.06, 0.001, -0.05], [0.12, 0, 0], [0, 0, 0.1], [4, 4]))
    ball = {"type": "rigid", "shape": sphere([0.004, 0.035, 0.003], 0.03), "mass": 0.5}
    bodies = {"sheet": sheet, "ball": ball | {"velocity": [0, -1.5, 0]}}
    task = scene(0.02, bodies, colliders={"floor": floor(3)}, fps=200, integrator="explicit")
    with pytest.warns(ts.SceneWarning, match="would have passed through"):
        run = ts.simulate(task)
    assert run.scene.contact.stiffness > 16.1 * Model(ts.load_scene(task)).contact.stiffness
    assert run.positions("ball")[:, 0, 1].min() > 0.03
    assert run.positions("sheet")[..., 1].min() > 0


@pytest.mark.longer
def test_a_rope_hangs_over_a_drum_near_its_end():
    """Only the middle of one long segment meets the wall, a tenth of the radius from the rim."""
    drum = {"type": "cylinder", "from": [0, 0, 0], "to": [0, 0, 0.2], "radius": 0.05}
    cord = rope(line([-0.15, 0.056, 0.005], [0.15, 0.056, 0.005], 3), {"radius": 0.001})
    run = ts.simulate(scene(0.15, {"it": cord}, colliders={"drum": {"shape": drum}}, fps=100))
    assert run.positions("it")[-1, 1:3, 1].mean() == pytest.approx(0.051, abs=5e-4)
