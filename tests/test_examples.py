"""The bundled files do what their first lines say."""

import json
import re
import runpy
from pathlib import Path

import ipctk
import numpy as np
import pytest
import trimesh

import solid_builders
import taichi_sim as ts
from builders import ROOT
from coupled_builders import share_under
from thin_builders import drape_coefficient

pytestmark = pytest.mark.runtime("cpu", "auto")
WALKER_LENGTH = 0.24


def test_every_bundled_file_is_run_by_a_test_here():
    jobs = list(ROOT.glob("optimize/*.yaml"))
    text = "".join(file.read_text(encoding="utf-8") for file in (Path(__file__), *jobs))
    files = [*jobs, *ROOT.glob("scenes/*.yaml")]
    assert jobs
    assert not [
        file
        for file in files
        if f'"{file.stem}"' not in text
        and not re.search(rf'{file.parent.name}/{file.name}["\n]', text)
    ]


@pytest.mark.slow
def test_the_walker_learns_to_walk(command, tmp_path, measured):
    done = command(
        "optimize", ROOT / "optimize/walker.yaml", "--video", "--json", "--device", "cpu"
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert abs(summary["initial_loss"]) < 0.02 * WALKER_LENGTH
    assert measured("body lengths", -summary["best_loss"] / WALKER_LENGTH) > 1.5
    best = ts.load_run(tmp_path / "output/walker/best")
    spine = best.marker("nose") - best.marker("tail")
    assert spine[:, 0].min() > 0.7 * WALKER_LENGTH  # it neither tumbles nor folds up
    assert (tmp_path / "output/walker/video.mp4").stat().st_size > 10_000


@pytest.mark.slow
def test_the_steered_walker_goes_both_ways_and_beats_the_gait_where_neither_was_trained(measured):
    scenes = (ts.solve(ROOT / f"optimize/{name}.yaml").scene for name in ("steering", "walker"))
    right, left, gait = runpy.run_path(str(ROOT / "benchmarks/steering.py"))["compare"](
        *scenes
    ).values()
    assert min(*right, *left) > 0.25
    assert measured("closed loop", np.mean([right, left])) > measured("open loop", gait.mean())


@pytest.mark.slow
def test_the_cantilever_fit_finds_what_made_its_data():
    found = ts.solve(ROOT / "optimize/cantilever_fit.yaml").parameters
    assert found["stiffness"] == pytest.approx(2.5e5, rel=0.01)
    assert found["viscosity"] == pytest.approx(150, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("start", [1.5e6, 6e4])
def test_a_phones_video_gives_the_modulus_from_five_times_off(start, measured):
    changes = {"scene.bodies.bar.material.youngs_modulus": start}
    found = ts.solve(ts.load_job(ROOT / "optimize/wobble_fit.yaml", changes)).parameters
    assert measured("modulus", found["stiffness"]) == pytest.approx(3e5, rel=0.05)
    assert found["aim"] == pytest.approx([1.7, -1.7, 1.8], abs=0.3)


@pytest.mark.slow
def test_the_flags_shape_is_found_from_its_video(measured):
    truth = runpy.run_path(str(ROOT / "assets/make_footage.py"))["blown_flag"]().positions("flag")
    x = ts.simulate(ts.solve(ROOT / "optimize/flag_fit.yaml").scene).positions("flag")
    truth = truth[::4].reshape(len(x), 19, 25, 3)[:, ::2, ::2].reshape(x.shape)
    error, motion = (np.linalg.norm(each - truth, axis=2).mean() for each in (x, x[0]))
    assert measured("error [m]", error) < 0.2 * measured("motion [m]", motion)


@pytest.mark.longer
def test_the_imu_fit_finds_what_made_its_log():
    found = ts.solve(ROOT / "optimize/imu_fit.yaml").parameters
    assert found == pytest.approx({"stiffness": 2e5, "viscosity": 150, "lag": 0.012}, rel=0.02)


@pytest.mark.slow
def test_the_starfish_ends_on_the_floor():
    heights = ts.simulate(ROOT / "scenes/starfish.yaml").positions("starfish")[-1, :, 1]
    assert abs(heights.min()) < 0.005  # half a cell
    assert heights.mean() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["drape", "flag", "pile", "fold_twice", "knot", "wring", "tight_knot"]
)
def test_no_frame_has_a_crossing(name):
    """As counted by the IPC Toolkit. A rope has no faces, so it is wrapped in a tube."""
    run = ts.simulate(ROOT / "scenes" / f"{name}.yaml")
    (body,) = run.summary["bodies"]
    assert run.summary["crossings"] == 0
    for points in run.positions(body).astype(float):
        vertices, faces = tube(points) if "knot" in name else (points, run.faces(body))
        assert not has_crossing(vertices, faces)


def has_crossing(vertices, faces):
    return ipctk.has_intersections(
        ipctk.CollisionMesh(vertices, ipctk.edges(faces), faces), vertices
    )


def tube(points, radius=0.002):
    tangents, rings, side = np.gradient(points, axis=0), [], np.array([0.1, 0.3, 1.0])
    for point, tangent in zip(
        points, tangents / np.linalg.norm(tangents, axis=1)[:, None], strict=True
    ):
        side = side - (side @ tangent) * tangent
        side /= np.linalg.norm(side)
        other = np.cross(tangent, side)
        rings += [point + radius * each for each in (side, other, -side, -other)]
    a = np.arange(len(rings) - 4)
    b = a // 4 * 4 + (a + 1) % 4
    return np.array(rings), np.vstack(
        [np.column_stack([a, b, b + 4]), np.column_stack([a, b + 4, a + 4])]
    )


def test_the_check_for_crossings_can_fail():
    loop = [
        [0, 0, 0],
        [0.05, 0, 0],
        [0.1, 0, 0],
        [0.1, 0.05, 0],
        [0.06, 0.05, 0],
        [0.06, -0.05, 0.001],
    ]
    assert has_crossing(*tube(np.array(loop)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["knot", "tight_knot"])
def test_the_knot_ends_tight_and_is_still_a_knot(name):
    """An overhand knot takes up about five diameters of rope, and an unknotted rope none."""
    points = ts.simulate(ROOT / "scenes" / f"{name}.yaml").positions("cord")[-1]
    length = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
    assert 4 < (length - np.linalg.norm(points[-1] - points[0])) / 0.008 < 12


@pytest.mark.slow
def test_the_fabric_fit_finds_what_made_its_data():
    found = ts.solve(ROOT / "optimize/fabric_fit.yaml").parameters
    assert (found["stretch"], found["bending"]) == pytest.approx((200, 2e-4), rel=0.02)


@pytest.mark.slow
def test_the_grippers_learn_to_fold(measured):
    terms = ts.solve(ROOT / "optimize/fold.yaml").summary["terms"]
    assert measured("gap / side", max(terms["distance_2"], terms["distance_3"]) ** 0.5 / 0.3) < 0.03


@pytest.mark.slow
def test_the_whip_learns_to_hit(measured):
    assert measured("miss [m]", ts.solve(ROOT / "optimize/whip.yaml").best_loss ** 0.5) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bend", "inclusion", "bracket", "sag", "crawler", "codesign"])
def test_a_design_does_what_it_is_for(name, tmp_path):
    check = runpy.run_path(str(ROOT / "benchmarks/designs.py"))["JOBS"][name]
    text, met = check(ts.solve(ROOT / "optimize" / f"{name}.yaml", tmp_path), tmp_path)
    assert met, text


@pytest.mark.slow
def test_the_roller_learns_to_press_a_step(measured):
    result = ts.solve(ROOT / "optimize/press.yaml")
    assert measured("loss left", result.best_loss / result.initial_loss) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameter", "truth"),
    [("yield_fit", "yield_stress", 6e3), ("sand_fit", "friction_angle", 34)],
)
def test_a_plastic_fit_finds_what_made_its_data(name, parameter, truth, measured):
    found = ts.solve(ROOT / "optimize" / f"{name}.yaml").parameters[parameter]
    assert measured(parameter, found) == pytest.approx(truth, rel=0.05)


@pytest.mark.slow
def test_the_billiard_shot_is_found(measured):
    result = ts.solve(ROOT / "optimize/billiard.yaml")
    assert measured("miss [m]", result.best_loss**0.5) < 0.002 < 0.2 < result.initial_loss**0.5


@pytest.mark.slow
def test_the_sand_heaps_up():
    ends = ts.simulate(ROOT / "scenes/sand_pile.yaml").positions("sand")[-1]
    fallen = ends[ends[:, 1] < 0.085]
    assert len(fallen) > 0.6 * len(ends)
    assert np.percentile(fallen[:, 1], 95) > 0.025


@pytest.mark.slow
def test_the_block_rides_the_wave():
    path = ts.simulate(ROOT / "scenes/dam_break.yaml").positions("block")[:, 0]
    assert path[:, 1].max() > 0.11
    assert path[-1, 1] > 0.04


@pytest.mark.slow
def test_the_snowball_bursts_on_both_sides_of_the_post():
    ends = ts.simulate(ROOT / "scenes/snowball.yaml").positions("snowball")[-1]
    assert ends[:, 2].min() < -0.07 < 0.07 < ends[:, 2].max()


@pytest.mark.slow
def test_the_dough_stays_flat():
    assert ts.simulate(ROOT / "scenes/rolling_pin.yaml").positions("dough")[-1, :, 1].max() < 0.022


@pytest.mark.slow
def test_the_finger_bends():
    assert np.diff(ts.simulate(ROOT / "scenes/finger.yaml").marker("tip")[[0, -1], 1]) < -0.02


@pytest.mark.slow
def test_the_gripper_lifts_the_ball():
    assert ts.simulate(ROOT / "scenes/gripper.yaml").positions("ball")[-1, :, 1].min() > 0.05


@pytest.mark.slow
def test_the_jelly_bounces():
    lowest = ts.simulate(ROOT / "scenes/trampoline.yaml").positions("jelly")[:, :, 1].min(axis=1)
    bottom = lowest[: len(lowest) // 2].argmin()  # it lands a second time
    assert -0.12 < lowest.min() <= lowest[bottom] < -0.01 < 0.02 < lowest[bottom:].max()


@pytest.mark.slow
def test_the_hammock_holds_the_sand(measured):
    run = ts.simulate(ROOT / "scenes/hammock.yaml")
    cloth, sand = run.positions("hammock")[-1], run.positions("sand")[-1]
    assert measured("leak", share_under(cloth, sand)) < 0.01


@pytest.mark.slow
def test_the_finger_learns_to_follow_its_path(measured):
    result = ts.solve(ROOT / "optimize/finger_path.yaml")
    assert measured("distance left", (result.best_loss / result.initial_loss) ** 0.5) < 0.1


@pytest.mark.slow
def test_the_tensile_fit_finds_what_made_its_data():
    found = ts.solve(ROOT / "optimize/yeoh_fit.yaml").parameters
    assert list(found.values()) == pytest.approx([3.6e4, 3e3, 600], rel=0.05)


@pytest.mark.slow
def test_the_jelly_is_tossed_into_the_cup():
    best = ts.load_scene(ts.solve(ROOT / "optimize/toss.yaml").scene, {"duration": 1.2})
    x, y, z = ts.simulate(best).positions("jelly")[-1].T
    assert np.hypot(x - 0.26, z).max() < 0.056
    assert -0.086 < y.min() < y.max() < -0.02


@pytest.mark.slow
def test_the_pneunet_curls_through_a_right_angle_with_its_walls_in_contact():
    run = ts.simulate(ROOT / "scenes/pneunet.yaml")
    across, up, _ = (run.marker("tip") - run.marker("heel"))[-1]
    assert np.degrees(np.arctan2(across, up)) == pytest.approx(105, abs=3)
    assert run.summary["penetration"] > 0


@pytest.mark.slow
def test_the_pneunet_curls_through_a_half_turn_and_nothing_crosses(measured):
    pressures = {"bodies.finger.chambers.air.pressure.values": [0, 48e3]}
    run = ts.simulate(ts.load_scene(ROOT / "scenes/pneunet.yaml", pressures))
    across, up, _ = (run.marker("tip") - run.marker("heel")).T
    assert measured("angle", np.degrees(np.unwrap(np.arctan2(across, up)))[-1]) > 180
    assert run.summary["penetration"] > 0 and not solid_builders.has_crossing(run, "finger")


@pytest.mark.slow
def test_the_wound_actuator_curls_and_does_not_twist():
    _, drop, aside = ts.simulate(ROOT / "scenes/wound_actuator.yaml").marker("tip")[-1]
    assert drop < -0.05
    assert abs(aside) < 0.001


@pytest.mark.slow
def test_the_pneumatic_gripper_lifts_its_ball():
    heights = ts.simulate(ROOT / "scenes/pneumatic_gripper.yaml").positions("ball")[:, 0, 1]
    assert heights[-1] - heights[0] > 0.018


@pytest.mark.slow
def test_the_pneunet_is_reshaped_for_more_force(tmp_path, measured):
    result = ts.solve(ROOT / "optimize/pneunet_force.yaml", tmp_path)
    before, after = (
        ts.load_run(tmp_path / name).force("scale")[-1, 1] for name in ("initial", "best")
    )
    assert measured("gain", after / before) > 2.4
    assert result.summary["terms"]["strain_1"] < 0.01


@pytest.mark.longer
def test_the_twisted_cable_throws_a_loop():
    points = ts.simulate(ROOT / "scenes/loop.yaml").positions("cable")[-1]
    first, second = np.triu_indices(len(points), 8)
    assert (
        np.linalg.norm(points[first] - points[second], axis=1).min() < 0.012
    )  # It touches itself.


@pytest.mark.longer
def test_the_coil_spring_carries_its_weight(measured):
    """The wire above the weight, seven turns, has the stiffness GJ / (2π R³ n)."""
    run = ts.simulate(
        ts.load_scene(ROOT / "scenes/spring.yaml", {"integrator": "static", "fps": 1})
    )
    x = run.positions("coil")
    sag = -x[-1, -16:, 1].mean() - 0.0377
    assert measured("sag [m]", sag) == pytest.approx(
        0.053 * 9.81 * 2 * np.pi * 8e-6 * 7 / 7.76e-3, 0.15
    )


@pytest.mark.slow
def test_the_cotton_disc_drapes_as_cotton_does(measured):
    assert (
        60
        < measured("%", drape_coefficient(ts.simulate(ROOT / "scenes/cusick.yaml"), "cloth"))
        < 76
    )


@pytest.mark.slow
def test_the_dress_is_graded_for_a_larger_form(tmp_path, measured):
    result = ts.solve(ROOT / "optimize/dress_fit.yaml", tmp_path)
    assert measured("loss left", result.best_loss / result.initial_loss) < 0.2
    assert measured("scale", result.parameters["size"].mean()) == pytest.approx(1.1, abs=0.03)
    assert {"design.json", "design.svg"} <= {file.name for file in tmp_path.iterdir()}


@pytest.mark.slow
def test_the_cable_fit_finds_what_made_its_data(measured):
    found = ts.solve(ROOT / "optimize/cable_fit.yaml").parameters
    assert measured("EI", found["bending"]) == pytest.approx(2e-3, rel=0.03)
    assert found["coil"] == pytest.approx([1, 2.5], abs=0.1)


def test_the_cable_starts_as_its_recording_moves():
    take = ROOT / "assets/cable_simulated.csv"
    truth = runpy.run_path(str(ROOT / "assets/make_thin_assets.py"))["CABLE"]
    changes = {f"bodies.cable.material.{key}": each for key, each in truth.items()}
    changes["duration"] = 0.01
    start, later = ts.simulate(ts.load_scene(ROOT / "scenes/cable.yaml", changes)).marker("m5")
    rows = np.loadtxt(take, delimiter=",", skiprows=1, usecols=(2, 3, 4))
    assert start == pytest.approx(rows[4], abs=1e-3)
    assert np.linalg.norm(later - rows[9]) < 0.3 * np.linalg.norm(rows[9] - rows[4])


@pytest.mark.longer
def test_the_dress_is_sewn_and_hangs_on_its_form():
    run = ts.simulate(ROOT / "scenes/dress.yaml")
    points, faces = run.positions("dress")[-1].astype(float), run.faces("dress")
    sewn = trimesh.Trimesh(points, faces, process=False)
    # A sphere with four holes: the neck, the hem and two armholes.
    assert (sewn.body_count, sewn.euler_number) == (1, -2)
    assert points[:, 1].max() > 0
    assert not has_crossing(points, faces)


@pytest.mark.slow
def test_the_arm_folds_the_towel(measured):
    run = ts.simulate(ROOT / "scenes/towel.yaml")
    assert run.marker("held")[:, 2].max() > 0.05
    assert (
        measured("gap [m]", np.linalg.norm((run.marker("held") - run.marker("lying"))[-1])) < 0.03
    )


@pytest.mark.slow
def test_the_soft_fingers_lift_the_ball():
    assert ts.simulate(ROOT / "scenes/soft_fingers.yaml").positions("ball")[-1, 0, 2] > 0.11


@pytest.mark.longer
def test_the_quadruped_learns_to_move(tmp_path, measured):
    result = ts.solve(ROOT / "optimize/trot.yaml", tmp_path)
    assert abs(result.initial_loss) < 0.02
    assert measured("distance [m]", -result.best_loss) > 0.5
    assert ts.load_run(tmp_path / "best").rotations("dog.trunk")[:, 2, 2].min() > 0.8


@pytest.mark.longer
def test_a_log_gives_what_made_it_and_a_fitted_urdf(tmp_path):
    found = ts.solve(ROOT / "optimize/identify.yaml", tmp_path).parameters
    assert found["hand"] == pytest.approx(0.4, rel=0.01)
    assert found["armature"][:3] == pytest.approx([0.03, 0.05, 0.02], rel=0.03)
    assert found["friction"][:3] == pytest.approx([0.5, 0.7, 0.3], rel=0.05)
    fitted = ts.load_robot(tmp_path / "design.urdf").parameters
    assert fitted["links.hand.mass"] == pytest.approx(found["hand"])
    assert fitted["joints.elbow.armature"] == pytest.approx(found["armature"][2])
