"""Contact forces and attachments in pictures, exports and reports."""

import shutil
from pathlib import Path

import meshio
import numpy as np
import pygltflib
import pytest
from PIL import Image
from pxr import Usd

import taichi_sim as ts
from builders import box, floor, job, sphere
from rigid_builders import rigid, scene_of
from robot_builders import ARM, ground, pendulum, robot, upright
from taichi_sim.api.exporting import export
from taichi_sim.runs.interactions import AttachmentPoints, ContactForces
from taichi_sim.runs.playback import RunPlayback
from taichi_sim.viewer.sources import LiveScene
from taichi_sim.viz.fits import recorded
from taichi_sim.viz.labels import Pen
from taichi_sim.viz.stage import Stage
from thin_builders import line, pin, rope

ROOT = Path(__file__).parents[2]
KNOT, RELEASE = [0.73, 0.31, -0.2], 0.15


@pytest.fixture
def folder(tmp_path):
    """Balls of 1 and 2 kg lie on a floor, and a third hangs on a rope until that lets go."""
    balls = {
        name: rigid(sphere([x, 0.05, -0.2], 0.05), mass=mass)
        for name, x, mass in (("light", 0.31, 1), ("heavy", 0.52, 2))
    }
    top = [0.73, 0.5, -0.2]
    cord = rope(line(top, KNOT, 4), pins={"hook": pin(sphere(top, 0.01))})
    bob = rigid(sphere([0.73, 0.28, -0.2], 0.02), mass=0.01)
    knot = {"body": "cord", "region": sphere(KNOT, 0.01), "to": "bob", "release": RELEASE}
    scene = scene_of(3, 0.2, **balls, cord=cord, bob=bob) | {"settle": 0.2}
    scene |= {"colliders": {"floor": floor(3)}, "attachments": {"knot": knot}}
    ts.simulate(scene, tmp_path / "run")
    return tmp_path / "run"


def changed_pixels(folder, time, key):
    """Returns the camera, and the columns and rows that a switch of the view changes."""
    view = {"view.labels": False, "view.camera.elevation": 0, "view.camera.fov": 0}
    stages = [
        Stage.of_folder(folder, (480, 360), None, view | {f"view.{key}": each})
        for each in (True, False)
    ]
    shown, hidden = (np.array(each.draw(time, 1), int) for each in stages)
    return stages[0].camera, np.argwhere(np.abs(shown - hidden).max(axis=2) > 30)[:, ::-1]


def test_an_arrow_starts_at_its_contact_and_is_as_long_as_its_force(folder):
    camera, pixels = changed_pixels(folder, 0.1, "forces")
    lengths = []
    for column, row, _ in camera.project(np.array([[0.31, 0, -0.2], [0.52, 0, -0.2]])):
        rows = pixels[np.abs(pixels[:, 0] - column) < 6, 1]
        assert rows.max() == pytest.approx(row + 2, abs=2)
        lengths.append(row - rows.min())
    assert lengths[1] / lengths[0] == pytest.approx(2, rel=0.1)


def test_a_live_scene_shows_its_forces(folder):
    live = LiveScene(folder / "scene.yaml", {"view.labels": False}, None, (480, 360))
    time, pictures = live.step(0.0, forwards=True), []
    for is_shown in (False, True):
        live.stage.show_forces(is_shown)
        pictures.append(np.array(live.stage.draw(time, 1), int))
    assert (np.abs(pictures[1] - pictures[0]).max(axis=2) > 30).sum() > 100
    sizes = np.linalg.norm(ContactForces(live.live).forces(live.live.frame(-1)), axis=1)
    assert sizes.max() == pytest.approx(2 * 9.81, rel=0.01)


def test_a_label_does_not_cover_an_earlier_one():
    pen = Pen(image := Image.new("RGB", (960, 540)), np.zeros(3))
    pen.tag(100, 100, "1.5 N", 0)
    first = image.copy()
    pen.tag(110, 105, "2.5 N", 0)
    assert image == first
    pen.tag(110, 125, "2.5 N", 0)
    assert image != first


@pytest.mark.parametrize("time", [0.1, 0.2])
def test_an_attachment_is_drawn_until_its_release(time, folder):
    camera, pixels = changed_pixels(folder, time, "pins")
    knot = ts.load_run(folder).positions("cord")[round(50 * time), -1:]
    is_near = np.linalg.norm(pixels - camera.project(knot)[:, :2], axis=1) < 5
    assert (is_near.sum() > 20) == (time < RELEASE)


def exported(folder, name):
    options = {"surface": False, "units": None, "force": False, "progress": False}
    export(folder, file := folder.parent / name, contact_forces=True, attachments=True, **options)
    return file


def test_exports_hold_the_forces_and_the_attachments(folder):
    weight = pytest.approx([0, 2 * 9.81, 0], abs=0.02)
    with np.load(exported(folder, "a.npz")) as arrays:
        assert arrays["contact:heavy:floor/force"][5] == weight
        assert arrays["contact:heavy:floor/point"][5] == pytest.approx([0.52, 0, -0.2], abs=1e-4)
        tied, cord = arrays["attachment:knot/points"][:, 0], arrays["cord/positions"][:, -1]
        assert tied[:8] == pytest.approx(cord[:8], abs=1e-6) and np.isnan(tied[8:]).all()
    exported(folder, "a.pvd")
    mesh = meshio.read(folder.parent / "a_0005.vtu")
    heights = [
        mesh.points[np.isclose(mesh.point_data["force"][:, 1], mass * 9.81, rtol=0.01), 1].max()
        for mass in (1, 2)
    ]
    assert heights[1] / heights[0] == pytest.approx(2, rel=0.01)
    stage = Usd.Stage.Open(str(exported(folder, "a.usdc")))
    prims = {each.GetDisplayName(): each for each in stage.GetDefaultPrim().GetChildren()}
    assert list(prims["contact:heavy:floor"].GetAttribute("force").Get(5)) == weight
    nodes = {each.name for each in pygltflib.GLTF2().load(exported(folder, "a.glb")).nodes}
    assert nodes >= {"attachment:knot", "contact:light:floor", "contact:heavy:floor"}


def test_a_run_without_contact_forces_says_so(tmp_path):
    folder = shutil.copytree(ROOT / "tests/runs/fixtures/version_1", tmp_path / "old")
    with pytest.raises(ts.InputError, match="did not record contact forces"):
        Stage.of_folder(folder, (64, 64), None, {"view.forces": True})


@pytest.mark.longer
def test_a_links_force_and_a_joint_between_rigid_things_follow_their_bodies(tmp_path):
    pivot = [0.6, 0.1, 0.4]
    hinge = {"body": "bar", "region": sphere(pivot, 0.002), "to": "ground"}
    bodies = {"arm": robot(ARM, base="free", translate=[0, 0, 0.001])}
    bodies["bar"] = rigid(box([0.59, 0.09, 0.39], [0.8, 0.11, 0.41]))
    scene = upright(0.2, bodies=bodies, colliders={"ground": ground()}, attachments={"pin": hinge})
    run, playback = ts.simulate(scene, tmp_path), RunPlayback(tmp_path)
    frame, contacts = playback.frame(-1), ContactForces(playback)
    assert run.positions("bar")[-1, 0, 2] < 0.35
    (tied,) = AttachmentPoints.all_of(playback)
    assert tied.at(frame).mean(axis=0) == pytest.approx(pivot, abs=1e-4)
    force = contacts.forces(frame)[contacts.names.index("arm.base:ground")]
    assert force == pytest.approx(run.force("arm:ground")[-1]) and force[2] > 20


@pytest.mark.longer
def test_a_report_follows_a_link_by_its_origin(tmp_path):
    body = robot(pendulum(tmp_path, count=2), joints={"hinge0": {"position": 0.8}})
    run = ts.simulate(upright(0.2, bodies={"r": body}))
    angles = run.joint_positions("r")[:, 0]
    elbow = -0.3 * np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    assert recorded(run, "probes", "r.rod1") == pytest.approx(elbow, abs=1e-7)


@pytest.mark.longer
def test_a_report_plots_joints_efforts_and_contact_forces(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time,waist.position\n0,0\n0.01,0.001\n0.02,0.002\n")
    bodies = {"arm": robot(ARM), "ball": rigid(sphere([0.5, 0, 0.05], 0.05))}
    scene = upright(0.02, fps=200, bodies=bodies, colliders={"ground": ground()})
    objective = [{"type": "track", "data": str(log)}]
    objective += [{"type": "inverse_dynamics", "data": str(ROOT / "assets/arm_simulated.csv")}]
    task = job(scene, {"mass": "bodies.arm.links.hand.mass"}, objective)
    ts.solve(task | {"optimizer": {"method": "adam", "iterations": 1}}, tmp_path / "job")
    page = (tmp_path / "job/report.html").read_text(encoding="utf-8")
    for words in ('alt="track_0: log.csv', 'alt="inverse_dynamics_1:', "<h2>Contact forces"):
        assert words in page
