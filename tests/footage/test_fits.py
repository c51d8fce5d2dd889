"""The objectives `video` and `depth`, and force fields."""

import shutil
import tracemalloc

import numpy as np
import pytest
import trimesh
from PIL import Image

import taichi_sim as ts
from builders import MODULUS, beam, block, box, floor, gradient_errors, job, keyframes, sphere
from footage_builders import CLOTH, camera, chamfer_distances, cloth_job, needs_cloth, save_pictures
from rigid_builders import rigid
from robot_builders import crane_scene
from solid_builders import behind, solid
from thin_builders import cloth, grid, line, rope

THROW = "bodies.it.velocity"


def thrown(velocity=(0.4, 0.9, 0.2), shape=None, **keys):
    it = rigid(
        shape or box([0, 0, 0], [0.05, 0.03, 0.04]),
        velocity=list(velocity),
        angular_velocity=[2, 3, 4],
    )
    side = camera([0.1, 0.1, 0.5], [0.05, 0.03, 0], distortion=[-0.2, 0.05, 0, 0]) | keys
    return {"duration": 0.2, "fps": 40, "bodies": {"it": it}, "sensors": {"side": side}}


def footage(folder, scene, *kinds):
    """The scene's own pictures, as the keys of objectives."""
    run, keys = ts.simulate(scene), {"sensor": "side", "fps": scene["fps"]}
    masks = save_pictures(folder / "masks", run.sensor("side", "mask"))
    found = {"masks": {"type": "video", "masks": masks} | keys}
    if "color" in kinds:
        found["color"] = found["masks"] | {
            "frames": save_pictures(folder / "color", run.sensor("side", "color"))
        }
    if "depth" in kinds:
        frames = save_pictures(folder / "depth", run.sensor("side", "depth"), 1000, np.uint16)
        found["depth"] = {"type": "depth", "frames": frames} | keys
    return found


@pytest.mark.parametrize("kind", ["masks", "depth"])
def test_a_fit_pulls_from_where_nothing_overlaps(kind, tmp_path):
    objective = footage(tmp_path, thrown(), "depth")[kind]
    start = thrown(
        [-0.5, 0, 0], box([0, 0, 0], [0.05, 0.03, 0.04]) | {"translate": [-0.1, 0.08, 0]}
    )
    assert not np.any(
        ts.simulate(start).sensor("side", "mask") * ts.simulate(thrown()).sensor("side", "mask")
    )
    parameters = {"throw": THROW, "place": "bodies.it.shape.translate"}
    result = ts.solve(job(start, parameters, [objective]))
    assert result.summary["iterations"] < 25
    assert result.parameters["throw"] == pytest.approx([0.4, 0.9, 0.2], abs=0.015)
    assert result.parameters["place"] == pytest.approx([0, 0, 0], abs=0.002)


def test_the_cameras_pose_and_clock_are_found_and_the_folder_stands_alone(tmp_path):
    (tmp_path / "data").mkdir()
    objective = footage(tmp_path / "data", thrown(rotate=[2, -1, 3]))["masks"]
    (tmp_path / "data/masks/0.png").unlink()
    parameters = {
        "aim": "sensors.side.rotate",
        "lag": {"path": "sensors.side.time_offset", "bounds": [0, 0.04]},
    }
    found = ts.solve(job(thrown(), parameters, [objective]), tmp_path / "job").parameters
    assert found["aim"] == pytest.approx([2, -1, 3], abs=0.1)
    assert found["lag"] == pytest.approx(0.025, abs=5e-4)
    assert "outlined in blue" in (tmp_path / "job/report.html").read_text()
    shutil.rmtree(tmp_path / "data")
    again = ts.solve(tmp_path / "job/job.yaml", tmp_path / "job", resume=True)
    assert again.parameters["lag"] == found["lag"]


@pytest.mark.longer
def test_the_texture_shows_a_spin_that_the_outline_hides(tmp_path):
    def disc(spin):
        scene = thrown([0, 0, 0], sphere([0.05, 0.03, 0], 0.08)) | {"gravity": [0, 0, 0]}
        scene["bodies"]["it"]["angular_velocity"] = spin
        return scene

    objective = footage(tmp_path, disc([0.5, 1, -2]), "color")["color"]
    found = ts.solve(
        job(disc([0.1, 0.1, 0.1]), {"spin": "bodies.it.angular_velocity"}, [objective])
    )
    assert found.parameters["spin"][2] == pytest.approx(-2, rel=0.1)


def test_shading_does_not_lead_the_fit_of_a_plain_body_astray(tmp_path):
    plain = {"view": {"pattern": False}}
    objective = footage(tmp_path, thrown() | plain, "color")["color"]
    found = ts.solve(job(thrown([0.3, 0.8, 0]), {"throw": THROW}, [objective])).parameters
    assert found["throw"] == pytest.approx([0.4, 0.9, 0.2], abs=0.015)


def write_tracks(file, run, names):
    side = run.scene.sensors["side"]
    rows = ["time,marker,x (px),y (px)"]
    for name, label in names.items():
        own = (run.marker(name) - side.position) * [1, -1, -1]
        pixels = own[:, :2] / own[:, 2:] * side.focal + [79.5, 59.5]
        rows += [
            f"{t},{label},{x},{y}"
            for t, (x, y) in [*zip(run.times, pixels, strict=True)][label == "late" :]
        ]
    file.write_text("\n".join(rows))
    return {"type": "video", "sensor": "side", "tracks": file}


def marked(velocity=(0.4, 0.9, 0.2)):
    scene = thrown(velocity, distortion=[], position=[0.05, 0.03, 0.5])
    places = {"a": [0.01, 0.01, 0.04], "b": [0.04, 0.02, 0.04], "c": [0.05, 0, 0]}
    return scene | {"markers": {name: {"body": "it", "at": at} for name, at in places.items()}}


def test_tracks_of_markers_and_of_unnamed_points(tmp_path):
    objective = write_tracks(
        tmp_path / "t.csv", ts.simulate(marked()), {"a": "p", "b": "late", "c": "C"}
    )
    found = ts.solve(job(marked([0.1, 0.5, 0]), {"throw": THROW}, [objective]), tmp_path / "job")
    assert found.parameters["throw"] == pytest.approx([0.4, 0.9, 0.2], abs=1e-4)
    task = job(marked([0.3, 0.7, 0]), {"throw": THROW, "aim": "sensors.side.rotate"}, [objective])
    assert max(gradient_errors(task).values()) < 1e-5


def test_clouds_that_hold_a_table_too(tmp_path):
    def scene(velocity):
        own = thrown(velocity, distortion=[], position=[0.05, 0.03, 0.5])
        return own | {"colliders": {"floor": floor(3, -0.1)}}

    (folder := tmp_path / "clouds").mkdir()
    rays = np.dstack(
        [
            (np.indices((120, 160))[::-1].transpose(1, 2, 0) - [79.5, 59.5]) / 200,
            np.ones((120, 160)),
        ]
    )
    for frame, depth in zip(
        [0, 4, 8], ts.simulate(scene([0.4, 0.9, 0.2])).sensor("side", "depth")[::4], strict=True
    ):
        trimesh.PointCloud((rays * depth[..., None])[depth > 0]).export(folder / f"{frame}.ply")
    objective = {"type": "depth", "sensor": "side", "frames": folder, "fps": 40, "range": [0, 1]}
    found = ts.solve(job(scene([0.3, 0.7, 0]), {"throw": THROW}, [objective]), tmp_path / "job")
    assert found.parameters["throw"] == pytest.approx([0.4, 0.9, 0.2], abs=0.002)
    with pytest.raises(ts.InputError, match="Leave the background out"):
        ts.load_job(job(thrown(), {"throw": THROW}, [objective]))
    with pytest.raises(ts.InputError, match="names count frames"):
        ts.load_job(job(scene([0, 0, 0]), {"throw": THROW}, [objective | {"fps": 10}]))


def every_kind(kind, folder):
    side = camera([0.13, 0.15, 0.45], [0.04, 0.03, 0], (120, 90), 210, rotate=[0.3, 0.2, 0.1])
    pins = {"end": {"region": box([-1, -1, -1], [0.001, 1, 1])}}
    scene, paths = {"duration": 0.06, "fps": 50}, {"gravity": "gravity"}
    if kind == "mpm":
        scene, paths = (
            beam(3, duration=0.06),
            {"stiffness": MODULUS, "size": "bodies.block.shape.max"},
        )
    elif kind == "solid":
        scene |= {
            "dt": 0.02,
            "bodies": {
                "it": solid(box([0, 0, 0], [0.1, 0.03, 0.03]), pins=pins, element_size=0.03)
            },
        }
    elif kind == "thin":
        wall = {
            "shape": box([0.06, -0.1, 0.15], [0.2, 0.2, 0.16]),
            "motion": keyframes([0, 1], [[0, 0, 0], [0.3, 0, 0]]),
        }
        bodies = {
            "sheet": cloth(
                grid([0, 0, -0.02], [0.1, 0.02, 0], [0, 0.08, -0.03], [4, 3]), pins=pins
            ),
            "cord": rope(
                line([0, 0.06, 0.03], [0.12, 0.05, 0.04], 5), {"radius": 0.008}, pins=pins
            ),
        }
        scene |= {"bodies": bodies, "colliders": {"wall": wall}}
        paths |= {
            "radius": "bodies.cord.material.radius",
            "wall": "colliders.wall.motion.values[1]",
        }
    else:
        scene = crane_scene(folder, dt=1e-3, duration=0.06)
        side = camera([0.1, -0.6, 0.3], [0.15, 0, 0.13], (120, 90), 140, on="arm.post")
        paths = {"turn": "bodies.arm.joints.yaw.velocity", "push": "bodies.brick.velocity"}
    paths |= {"aim": "sensors.side.rotate", "place": "sensors.side.position"}
    paths["lag"] = {"path": "sensors.side.time_offset", "bounds": [0, 0.01]}
    return scene | {"sensors": {"side": side}}, paths


@pytest.mark.longer
@pytest.mark.parametrize("kind", ["mpm", "solid", "thin", "robot"])
def test_gradients_through_a_camera(kind, tmp_path, measured):
    scene, paths = every_kind(kind, tmp_path)
    found = footage(tmp_path, scene, "color", "depth")
    scene["sensors"]["side"] |= {"rotate": [1, -0.5, 2], "time_offset": 0.004}
    depth = found["depth"] | {"masks": tmp_path / "masks", "weight": 1e5}
    errors = gradient_errors(job(scene, paths, [found["color"], depth]))
    assert measured("error", max(errors.values())) < (1e-3 if kind == "robot" else 1e-5), errors


def test_footage_that_cannot_be_right_is_refused(tmp_path):
    good = footage(tmp_path, thrown(), "color")["color"]
    plain = {key: each for key, each in good.items() if key != "frames"}
    masks = (
        np.array([np.asarray(Image.open(tmp_path / f"masks/{at}.png")) for at in range(9)]) / 255
    )
    lost = save_pictures(tmp_path / "lost", masks * (np.arange(9) != 5)[:, None, None])
    for scene, objective, cause in [
        (thrown(), plain | {"masks": lost}, r"the mask 5\.png is empty"),
        (
            thrown(),
            plain | {"masks": save_pictures(tmp_path / "dark", 1 - masks)},
            "bright all around",
        ),
        (
            thrown(),
            good | {"masks": save_pictures(tmp_path / "few", masks[:4])},
            "has 4 frames, but",
        ),
        (thrown(size=[120, 160]), good, "160 x 120 pixels, but the camera's `size` is 120 x 160"),
        (thrown(look_at=[0.1, 0.1, 1]), good, "no body in view.*behind it"),
        (thrown(look_at=[1, 0, 0]), good, "no body in view.*outside its picture"),
        (
            thrown() | {"colliders": {"wall": {"shape": behind(2, 0.3, -1)}}},
            good | {"of": "ti"},
            "no body 'ti'",
        ),
        (thrown(), good | {"fps": None}, "fps: is required"),
        (thrown(), good | {"type": "depth"}, "picture to look at"),
        (thrown(time_offset=5), good, "too little within the scene"),
    ]:
        with pytest.raises(ts.InputError, match=cause):
            ts.load_job(job(scene, {"throw": THROW}, [objective]))
    with pytest.raises(ts.InputError, match="bounds: is required for a `time_offset`"):
        ts.load_job(job(thrown(), {"lag": "sensors.side.time_offset"}, [good]))


@pytest.mark.longer
def test_memory_does_not_grow_with_the_footage(tmp_path):
    scene, peaks = thrown(size=[320, 240], focal=600), []
    run = ts.simulate(scene)
    for count in (300, 900):
        keys = {"type": "video", "sensor": "side", "fps": 5 * count}
        for key, kind in (("masks", "mask"), ("frames", "color")):
            keys[key] = save_pictures(tmp_path / f"{key}{count}", run.sensor("side", kind, [0]))
            for index in range(1, count):
                shutil.copy(keys[key] / "0.png", keys[key] / f"{index}.png")
        tracemalloc.start()
        ts.Problem(job(scene, {"throw": THROW}, [keys]))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] < 0.4 * 300 * 320 * 240 * 3


def pushed(kind, force):
    loads = {"push": {"region": box([-1] * 3, [1] * 3), "force": force}}
    scene = block(3, duration=0.02, gravity=[0, 0, 0])
    scene["markers"]["corner"]["at"] = [0.1, 0.1, 0]
    shape = box([0, 0, 0], [0.1, 0.1, 0.1])
    if kind == "mpm":
        scene["bodies"]["block"]["loads"] = loads
        return scene
    del scene["domain"]
    it = cloth(grid([0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [8, 8]), loads=loads)
    return scene | {
        "bodies": {"block": it if kind == "cloth" else solid(shape, loads=loads, element_size=0.1)}
    }


@pytest.mark.parametrize(
    "kind", ["cloth", *(pytest.param(each, marks=pytest.mark.longer) for each in ("mpm", "solid"))]
)
def test_a_force_field(kind):
    """An even one is a plain load. One that falls to zero along x gives half of it, and a turn."""
    field = {"type": "field", "points": [2, 1, 1], "times": [0, 1]}
    full, none = [[[0, 0, 0.01]]], [[[0, 0, 0]]]
    plain, even, falling = (
        ts.simulate(pushed(kind, each))
        for each in (
            [0, 0, 0.01],
            field | {"values": [[full, full]] * 2},
            field | {"values": [[full, none]] * 2},
        )
    )
    speeds = [each.velocities("block")[-1, :, 2] for each in (plain, even, falling)]
    assert speeds[1] == pytest.approx(speeds[0], rel=1e-6)
    assert speeds[2].mean() == pytest.approx(speeds[0].mean() / 2, rel=0.02)
    assert np.corrcoef(speeds[2], falling.positions("block")[0, :, 0])[0, 1] < -0.95
    task = job(pushed(kind, field), {"field": "bodies.block.loads.push.force.values"})
    assert gradient_errors(task)["field"] < 1e-5


def test_a_field_of_the_wrong_shape_is_refused():
    with pytest.raises(
        ts.InputError, match=r"values: must be numbers in nested lists of shape \(1, 2, 1, 1, 3\)"
    ):
        ts.load_scene(
            pushed(
                "cloth", {"type": "field", "points": [2, 1, 1], "times": [0], "values": [[0, 0, 1]]}
            )
        )


@needs_cloth
@pytest.mark.slow
@pytest.mark.runtime("cpu", "auto")
@pytest.mark.parametrize(
    ("objective", "bar"),
    [
        ({"type": "video", "masks": CLOTH / "masks", "frames": CLOTH / "colour"}, 20),
        ({"type": "depth", "frames": CLOTH / "clouds"}, 5),
    ],
)
def test_the_real_cloth(objective, bar, tmp_path, measured):
    result = ts.solve(cloth_job(tmp_path, objective), tmp_path / "job")
    measured("seconds", result.summary["seconds"])
    assert measured("cm²", chamfer_distances(ts.load_run(tmp_path / "job/best")).mean()) < bar


def test_footage_of_a_static_scene_needs_it_to_have_settled(tmp_path):
    hook = {"hook": {"region": sphere([0, 0, 0], 0.001)}}
    still = thrown() | {"bodies": {"it": rope(line([0, 0, 0], [0.1, 0, 0], 4), pins=hook)}}
    still |= {"integrator": "static", "duration": 1, "fps": 1}
    seen = np.zeros((1, *still["sensors"]["side"]["size"][::-1]))
    seen[:, 10:20, 10:20] = 1
    masks = save_pictures(tmp_path / "masks", seen)
    photo = [{"type": "video", "sensor": "side", "masks": masks, "fps": 1}]
    with pytest.raises(ts.InputError, match=r"(?s)does not yet bear its weight.*`settle: 1`"):
        ts.load_job(job(still, {"g": "gravity"}, photo))
    ts.load_job(job(still | {"settle": 1}, {"g": "gravity"}, photo))
