"""A camera's pictures against closed forms and OpenCV, and their gradients."""

import json

import cv2
import jsonschema
import numpy as np
import pytest
from scipy.spatial import ConvexHull

import taichi_sim as ts
from builders import block, box, central_difference, floor, keyframes, sphere
from footage_builders import camera
from learning_builders import optional
from rigid_builders import rigid
from robot_builders import ARM, robot, upright
from taichi_sim.scene.schema import json_schema
from taichi_sim.sensors.lens import Lens
from thin_builders import cloth, grid, line, rope

DISTORTION = [-0.25, 0.08, 0.002, -0.003, 0.01]


def still(side, **bodies):
    return {"duration": 0.01, "gravity": [0, 0, 0], "bodies": bodies, "sensors": {"side": side}}


def middle_of(mask):
    return np.sum(np.indices(mask.shape)[::-1] * mask, axis=(1, 2)) / mask.sum()


def test_a_boxs_silhouette_is_the_hull_of_its_corners():
    low, high, eye = np.array([0.013, -0.021, 0.4]), np.array([0.081, 0.057, 0.47]), [0.15, -0.1, 0]
    side = camera(
        eye, np.add(eye, [0, 0, 1]), up=[0, -1, 0], focal=[210, 190], center=[120.3, 20.7]
    )
    run = ts.simulate(still(side, it=rigid(box(low, high))))
    corners = np.array([np.where(each, high, low) for each in np.ndindex(2, 2, 2)]) - eye
    hull = ConvexHull(corners[:, :2] / corners[:, 2:] * [210, 190] + [120.3, 20.7])
    moments = cv2.moments(hull.points[hull.vertices].astype(np.float32))
    mask, depth = (run.sensor("side", each, 0) for each in ("mask", "depth"))
    assert mask.sum() == pytest.approx(hull.volume, rel=1e-3)
    assert middle_of(mask) == pytest.approx(
        np.divide([moments["m10"], moments["m01"]], moments["m00"]), abs=0.02
    )
    assert depth[depth > 0].min() == pytest.approx(0.4)
    assert np.array_equal(depth > 0, mask > 0.5)


@pytest.mark.parametrize("distortion", [DISTORTION, [*DISTORTION, 0.02, -0.01, 0.03]])
def test_the_lens_is_opencvs(distortion):
    lens = Lens((640, 480), (500, 520), (310, 250), tuple(distortion))
    rays = np.c_[np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2)), np.ones(50)]
    K = np.array([[500, 0, 310], [0, 520, 250], [0, 0, 1.0]])
    pixels = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), K, np.array(distortion))[0][:, 0]
    assert lens.pixels(rays[:, :2] * lens.focal) == pytest.approx(pixels, abs=1e-9)
    assert lens.ideal(pixels) == pytest.approx(rays[:, :2] * lens.focal, abs=1e-7)


def test_a_ball_in_a_corner_is_where_opencv_projects_it():
    at, side = [0.3, 0.22, 1.0], camera([0, 0, 0], [0, 0, 1], up=[0, -1, 0], distortion=DISTORTION)
    mask = ts.simulate(still(side, it=rigid(sphere(at, 0.02)))).sensor("side", "mask")[0]
    K = np.array([[200, 0, 79.5], [0, 200, 59.5], [0, 0, 1]])
    pixel = cv2.projectPoints(np.array([at]), np.zeros(3), np.zeros(3), K, np.array(DISTORTION))[0]
    assert middle_of(mask) == pytest.approx(pixel.ravel(), abs=0.05)


def test_a_collider_hides_a_body_and_a_floor_reaches_behind_the_camera():
    scene = still(camera([0, 0.1, 0.5], [0, 0.1, 0]), it=rigid(sphere([0, 0.1, 0], 0.05)))
    whole = ts.simulate(scene).sensor("side", "mask")[0]
    wall = {
        "shape": box([0, 0, 0.1], [1, 1, 0.11]),
        "motion": keyframes([0, 0.01], [[0, 0, 0], [0.1, 0, 0]]),
    }
    run = ts.simulate(scene | {"colliders": {"wall": wall, "floor": floor(3)}})
    assert run.sensor("side", "mask").sum(axis=(1, 2)) / whole.sum() == pytest.approx(
        [0.5, 1], abs=0.005
    )
    assert run.sensor("side", "depth")[0, -1, 0] == pytest.approx(0.1 * 200 / 59.5)


def test_a_camera_on_a_link_turns_with_it():
    eye = camera([0, 0, 1.6], [1, 0, 1.6], on="arm.hand")
    joints = {"waist": {"motion": keyframes([0, 0.2], [0, 0.2], interpolation="cubic")}}
    joints |= {name: {"motion": 0} for name in ("shoulder", "elbow", "pitch", "roll")}
    bodies = {
        "arm": robot(ARM, joints=joints),
        "ball": rigid(sphere([2, 0, 1.6], 0.05), force=[0, 0, 9.81], mass=1),
    }
    run = ts.simulate(upright(0.2, fps=10, bodies=bodies, sensors={"eye": eye}))
    expected = [79.5 + 200 * np.tan(run.joint_positions("arm")[-1, 0]), 59.5]
    assert middle_of(run.sensor("eye", "mask", -1)) == pytest.approx(expected, abs=0.1)


def test_a_stored_run_gives_the_same_pictures_in_2d(tmp_path):
    scene = block(sensors={"side": camera([0.05, 0, 0.5], [0.05, 0, 0])})
    masks = ts.simulate(scene, tmp_path).sensor("side", "mask")
    assert masks.shape == (6, 120, 160)
    assert masks[0].sum() == pytest.approx(40**2, rel=0.01)
    assert np.array_equal(ts.load_run(tmp_path).sensor("side", "mask", slice(4, 6)), masks[4:])


def crowd():
    """Each body hides a part of the next."""
    scene = block(
        3,
        duration=0.02,
        sensors={"side": camera([0.13, 0.17, 0.5], [0.03, 0.07, 0], (80, 60), 150)},
    )
    scene["bodies"] |= {
        "ball": rigid(sphere([0.02, 0.09, 0.16], 0.025)),
        "sheet": cloth(grid([-0.08, 0.03, -0.03], [0.13, 0.02, 0], [0, 0.1, -0.02], [4, 3])),
        "cord": rope(line([-0.05, 0.02, 0.2], [0.14, 0.1, 0.21], 5), {"radius": 0.007}),
    }
    return scene


@pytest.mark.longer
@pytest.mark.parametrize("picture", ["mask", "depth", "color"])
def test_pictures_have_gradients_at_outlines_and_occlusions(picture, measured):
    torch = optional("torch", "torch")
    simulator, random = (
        optional("taichi_sim.torch", "torch").Simulator(crowd()),
        np.random.default_rng(0),
    )
    values = {
        f"bodies.{name}.velocity": [0.1, 0.2, 0.1] for name in ("block", "ball", "sheet", "cord")
    }
    values |= {
        "sensors.side.rotate": [1, 2, 3],
        "bodies.ball.shape.radius": 0.025,
        "bodies.cord.material.radius": 0.007,
    }
    weights = torch.tensor(random.normal(size=(60, 80, 3)[: 2 + (picture == "color")]))

    def loss(own):
        return (simulator.step(simulator.reset(own)).sensor("side", picture) * weights).sum()

    tensors = {
        path: torch.tensor(each, dtype=torch.float64, requires_grad=True)
        for path, each in values.items()
    }
    loss(tensors).backward()
    errors = []
    for path, each in values.items():
        direction = random.normal(size=np.shape(each))
        expected = central_difference(
            lambda own, path=path: loss(values | {path: own}).item(), np.array(each), direction
        )
        errors.append(abs(np.sum(tensors[path].grad.numpy() * direction) / expected - 1))
    assert measured("error", max(errors)) < 1e-5, errors


def test_a_mask_changes_smoothly_as_an_edge_crosses_pixels():
    """Its area's rate is the outline's, also where an edge lies along the rows."""
    simulator = ts.Simulator(
        still(camera([0, 0, 1], [0, 0, 0]), it=rigid(box([-0.1] * 3, [0.1, 0.1, 0])))
    )
    tops = np.linspace(0.1, 0.11, 14)
    states = (simulator.reset({"bodies.it.shape.max[1]": each}) for each in tops)
    areas = [each.sensor("side", "mask").sum() for each in states]
    assert np.diff(areas) / np.diff(tops) == pytest.approx(40 * 200, rel=0.03)


def opencv_file(folder):
    storage = cv2.FileStorage(str(folder / "c.yaml"), cv2.FILE_STORAGE_WRITE)
    for key, value in {"image_width": 160, "image_height": 120}.items():
        storage.write(key, value)
    storage.write("camera_matrix", np.array([[200, 0, 81.5], [0, 190, 60], [0, 0, 1]]))
    storage.write("distortion_coefficients", np.array([DISTORTION]))
    storage.release()
    return folder / "c.yaml"


def ros_file(folder, model="plumb_bob"):
    keys = {"width": 160, "height": 120, "K": [200, 0, 81.5, 0, 190, 60, 0, 0, 1], "D": DISTORTION}
    (folder / "c.json").write_text(json.dumps(keys | {"distortion_model": model}, indent="\t"))
    return folder / "c.json"


def test_a_calibration_with_a_key_for_each_coefficient(tmp_path):
    (tmp_path / "c.yaml").write_text("K: [200, 0, 81, 0, 190, 60, 0, 0, 1]\nk1: -0.2\np2: 0.01")
    own = ts.load_scene(calibrated(tmp_path / "c.yaml", size=[160, 120])).sensors["side"]
    assert own.distortion[:5] == (-0.2, 0, 0, 0.01, 0)


def calibrated(file, **keys):
    side = {"type": "camera", "calibration": file, "position": [0, 0, 1], "look_at": [0, 0, 0]}
    return block(sensors={"side": side | keys})


@pytest.mark.parametrize("write", [opencv_file, ros_file])
def test_a_calibration_file(write, tmp_path):
    own = ts.load_scene(calibrated(write(tmp_path))).sensors["side"]
    assert (own.size, own.focal, own.center) == ((160, 120), (200, 190), (81.5, 60))
    assert own.distortion == tuple(DISTORTION)
    jsonschema.validate(calibrated("c.yaml"), json_schema("scene"))


def test_a_camera_that_makes_no_sense_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("just some words")
    plain = camera([0, 0, 1], [0, 0, 0])
    for scene, cause in [
        (calibrated(ros_file(tmp_path, "equidistant")), "fisheye"),
        (calibrated(opencv_file(tmp_path), focal=100), "in the `calibration` too"),
        (calibrated(tmp_path / "notes.txt"), "not a calibration"),
        (calibrated(tmp_path / "none.yaml"), "calibration: there is no file"),
        (block(sensors={"side": plain | {"up": [0, 0, 1]}}), "along the line of sight"),
        (block(sensors={"side": plain | {"distortion": [-9, 0, 0, 0]}}), "folds the picture"),
        (block(sensors={"side": plain | {"on": "blok"}}), "no body 'blok'"),
    ]:
        with pytest.raises(ts.InputError, match=cause):
            ts.load_scene(scene)
    with pytest.raises(ts.InputError, match="name a picture"):
        ts.simulate(block(sensors={"side": plain})).sensor("side")


@pytest.mark.longer
@pytest.mark.runtime("vulkan", "f32")
def test_the_kernels_run_on_a_gpu():
    scene = block(duration=0.02, sensors={"side": camera([0.05, 0, 0.5], [0.05, 0, 0])})
    assert ts.simulate(scene).sensor("side", "mask")[0].sum() == pytest.approx(40**2, rel=0.01)
