import json
import re
import shutil
from html.parser import HTMLParser

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import taichi_sim as ts
import thin_builders
from builders import MODULUS, beam, block, box, floor, job, keyframes, sphere, write_take
from rigid_builders import rigid, scene_of
from taichi_sim.api.rendering import render
from taichi_sim.bodies.view import BodyFrame
from taichi_sim.runs.playback import RunPlayback
from taichi_sim.viz.fits import recorded
from taichi_sim.viz.quantities import QUANTITIES
from taichi_sim.viz.stage import Stage

SMALL, QUICK = (160, 120), {"view.samples": 1}


def frames_of(file):
    reader = imageio_ffmpeg.read_frames(str(file))
    facts = next(reader)
    return facts, [
        np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3).astype(int)
        for frame in reader
    ]


def is_body(pixels):
    return pixels[..., 0] > pixels[..., 2] + 50


def picture(folder, time=0.0, samples=1, size=(320, 240), **view):
    overrides = {
        f"view.{key.replace('__', '.')}": value for key, value in ({"labels": False} | view).items()
    }
    return np.array(Stage.of_folder(folder, size, None, overrides).draw(time, samples), int)


def test_a_tendon_is_drawn_along_its_via_points(tmp_path):
    scene = block(duration=0.02)
    low, high = (np.array(scene["bodies"]["block"]["shape"][end]) for end in ("min", "max"))
    via = [(low + part * (high - low)).tolist() for part in ([0.1, 0.3], [0.9, 0.3])]
    scene["bodies"]["block"]["tendons"] = {"cable": {"via": via, "tension": 0}}
    ts.simulate(scene, tmp_path)
    changed = np.abs(picture(tmp_path) - picture(tmp_path, pins=False)).max(axis=2) > 30
    rows, columns = np.nonzero(changed)
    ends = Stage.of_folder(tmp_path, (320, 240)).camera.project(np.array(via))
    assert [columns.min(), columns.max()] == pytest.approx(ends[:, 0], abs=2)
    assert [rows.min(), rows.max()] == pytest.approx(ends[:, 1], abs=2)


def test_a_report_follows_a_body_by_its_centre_of_mass():
    scene = block(duration=0.02)
    low, high = (scene["bodies"]["block"]["shape"][end] for end in ("min", "max"))
    left = box(low, [low[0] + 0.05, high[1]])
    scene["bodies"]["block"]["regions"] = {"heavy": {"region": left, "material": {"density": 4e3}}}
    center = (4 * 0.025 + 0.075) / 5
    path = recorded(ts.simulate(scene), "probes", "block")
    assert path[0, 0] - low[0] == pytest.approx(center, rel=1e-6)


@pytest.fixture
def fall(tmp_path):
    ts.simulate(block(duration=0.2), tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("dimensions", "gravity"), [(2, [0, -9.81]), (3, [0, -9.81, 0]), (3, [0, 0, -9.81])]
)
def test_a_video_has_every_frame_and_things_fall_down(dimensions, gravity, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    ts.simulate(block(dimensions, duration=0.2, gravity=gravity), tmp_path / "run")
    file = tmp_path / "a folder" / "-my video.mp4"
    render(tmp_path / "run", file, size=(321, 241), overrides=QUICK)
    facts, frames = frames_of(file)
    assert (len(frames), facts["fps"], facts["size"], facts["codec"]) == (
        11,
        50,
        (322, 242),
        "h264",
    )
    assert facts["pix_fmt"].startswith("yuv420p")
    first, last = (np.nonzero(is_body(frame))[0] for frame in (frames[0], frames[-1]))
    assert len(first) > 1000
    assert last.mean() > first.mean() + 80


@pytest.mark.parametrize("kind", ["webm", "gif", "webp"])
def test_slow_motion_in_each_format(kind, fall, tmp_path):
    file = tmp_path / f"slow.{kind}"
    render(fall, file, size=SMALL, fps=25, slow=4, overrides=QUICK)
    if kind == "webm":
        frames = frames_of(file)[1]
    else:
        image = Image.open(file)
        frames = [
            image.seek(index) or np.array(image.convert("RGB"), int)
            for index in range(image.n_frames)
        ]
    heights = np.array([np.nonzero(is_body(frame))[0].mean() for frame in frames])
    assert (heights - heights[0]) / np.ptp(heights) == pytest.approx(
        np.linspace(0, 1, 21) ** 2, abs=0.03
    )


@pytest.mark.parametrize(
    "script",
    [
        "exit 3",
        'for last; do :; done; echo half > "$last"; cat > /dev/null; echo disk full >&2; exit 1',
    ],
)
def test_a_failed_encode_is_an_error_and_leaves_the_old_file(script, fall, tmp_path, monkeypatch):
    (tmp_path / "ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", lambda: str(tmp_path / "ffmpeg"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old.mp4").write_text("old")
    with pytest.raises(ts.Error, match=r"ffmpeg failed: (disk full|it ended with status 3)"):
        render(fall, tmp_path / "out/old.mp4", size=SMALL, overrides=QUICK)
    assert [each.read_text() for each in (tmp_path / "out").iterdir()] == ["old"]


def test_a_ball_has_its_size_a_smooth_edge_and_a_soft_shadow(tmp_path):
    scene = block(3, duration=0.02, colliders={"floor": floor(3, -0.12)}, markers={})
    scene["bodies"]["block"]["shape"] = sphere([0, 0, 0], 0.06)
    ts.simulate(scene, tmp_path)
    view = {"camera__fov": 0, "grid": False, "background": "#808080", "ground": "#808080"}
    pixel = Stage.of_folder(tmp_path, (320, 240), None, {"view.camera.fov": 0}).camera.pixel
    hard, soft = (picture(tmp_path, samples=count, **view) for count in (1, 32))
    assert is_body(hard).sum() * pixel**2 == pytest.approx(np.pi * 0.06**2, rel=0.03)

    red = picture(tmp_path, colors={"floor": "red"})[-1, 0]
    assert red[0] > 200 > 100 > red[1]

    def greys(pixels, low, high):
        return np.sum(
            (np.ptp(pixels, axis=2) < 2) & (low < pixels[..., 0]) & (pixels[..., 0] < high)
        )

    def mixed(pixels):
        return np.sum((np.ptp(pixels, axis=2) > 5) & (np.ptp(pixels, axis=2) < 40))

    assert greys(hard, 90, 102) > 500
    assert greys(soft, 104, 122) > 3 * greys(hard, 104, 122)
    assert mixed(soft) > mixed(hard) + 50


def test_what_is_nearer_hides_what_is_further(tmp_path):
    wall = {"shape": box([-0.2, -0.1, 0.15], [0.3, 0.3, 0.16])}
    ts.simulate(block(3, duration=0.02, colliders={"wall": wall}), tmp_path)
    for mpm in ("surface", "particles"):
        front, back = (
            is_body(picture(tmp_path, camera__azimuth=turn, mpm=mpm)).sum() for turn in (0, 180)
        )
        assert front == 0 < 500 < back
    assert is_body(picture(tmp_path, camera__azimuth=0, translucent=["wall"])).sum() > 500


def test_stress_and_strain_are_those_of_a_hanging_bar(tmp_path):
    scene = beam(gravity=[5, 0], duration=0.4)
    scene["bodies"]["block"]["material"]["poisson_ratio"] = 0
    ts.simulate(scene, tmp_path)
    playback = RunPlayback(tmp_path)
    moment = BodyFrame(playback.views()[0], playback.frame(-1), 0.4)
    x = playback.frame(0)["positions"][:, 0]
    middle, pull = np.abs(x - 0.05) < 0.02, 1000 * 5 * (0.1 - x)
    assert QUANTITIES["stress"].of(moment)[middle] == pytest.approx(pull[middle], rel=0.08)
    assert QUANTITIES["strain"].of(moment)[middle] == pytest.approx(pull[middle] / 5e4, rel=0.08)


def test_every_colour_mode_on_cloth_and_rope(tmp_path):
    ts.simulate(thin_builders.everything(), tmp_path)
    modes = ["body", *(mode for mode in QUANTITIES if mode != "gradient")]
    assert len({picture(tmp_path, 0.025, color=mode).tobytes() for mode in modes}) == len(modes)
    with pytest.raises(ts.InputError, match="only the runs of a job"):
        picture(tmp_path, color="gradient")


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=pytest.mark.runtime(name, "f32"))
        for name in ("vulkan", "cuda", "metal")
    ],
)
@pytest.mark.longer
def test_a_gpu_draws_what_the_cpu_does(device, tmp_path):
    ts.init("cpu", "f32")
    ts.simulate(block(3, colliders={"ball": {"shape": sphere([0.2, 0, 0], 0.05)}}), tmp_path)
    expected = picture(tmp_path, samples=2, mpm="particles")
    ts.init(device, "f32")
    assert np.mean(np.abs(picture(tmp_path, samples=2, mpm="particles") - expected) > 3) < 0.002


def test_the_command_takes_a_style_and_keeps_an_existing_file(command, fall, tmp_path):
    arguments = (
        "render",
        fall,
        "-o",
        "end.png",
        "--size",
        "201x101",
        "--style",
        "dark",
        "--set",
        "view.colors.block=red",
    )
    assert json.loads(command(*arguments, "--json").stdout)["frames"] == 1
    pixels = np.array(Image.open(tmp_path / "end.png"))
    assert (pixels.shape, np.median(pixels) < 40, np.all(pixels == [255, 0, 0], axis=2).any()) == (
        (101, 201, 3),
        True,
        True,
    )
    assert command(*arguments).returncode == 2


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("a.avi", {}, "must end in"),
        ("a.png", {"time": 5}, "within the run"),
        ("a.mp4", {"time": 0}, "a picture takes"),
        ("a.png", {"style": "drak"}, "Did you mean 'dark'"),
        ("a.png", {"overrides": {"gravity": [0, 0]}}, "a run that is over"),
        ("a.png", {"overrides": {"view.colors.blok": "red"}}, "Did you mean 'block'"),
        ("a.png", {"overrides": {"view.background": "blurple"}}, "not a colour"),
    ],
)
def test_refusals(name, keys, words, fall, tmp_path):
    with pytest.raises(ts.InputError, match=words):
        render(fall, tmp_path / name, **keys)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.longer
def test_a_job_renders_side_by_side_and_its_report_is_whole_and_inert(tmp_path, command):
    name, scene = 'a"><script>$x^$ 先', beam()
    take = write_take(tmp_path / "take.csv", ts.simulate(ts.load_scene(scene, {MODULUS: 1e5})))
    take = shutil.move(take, tmp_path / "<b>.csv")
    field = {"path": MODULUS, "per": "element", "bounds": [2e4, 2e5], "filter": 0.02}
    parameters = {name.replace("<", ""): field, "drag": {"path": "air.drag", "bounds": [1, 99]}}
    folder = tmp_path / name
    ts.solve(
        job(scene, parameters, [{"type": "track", "data": take}], optimizer={"iterations": 3}),
        folder,
    )
    command("verify", folder)
    page = Page(folder / "report.html")
    assert not {tag for tag, _ in page.tags} & {"script", "b", "link"}
    assert all(words in page.text for words in (name, "<b>.csv", "half the step", "drag"))
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [re.match("data:(.*?);", each)[1] for each in sources] == [
        "image/png",
        "video/mp4",
        *["image/png"] * 3,
    ]

    left, right = np.split(picture(folder, size=(400, 200)), 2, axis=1)
    assert is_body(left).sum() > 1000 and np.mean(left != right) > 0.03
    assert np.ptp(RunPlayback(folder / "best").frame(2)["sensitivities"]) > 0
    assert np.mean(picture(folder, color="gradient") != picture(folder)) > 0.03


@pytest.mark.parametrize("red", ["plank", "paddle"])
def test_rigid_bodies_and_moving_colliders_are_drawn_as_they_turn(red, tmp_path):
    paddle = {"shape": box([0.3, -0.01], [0.5, 0.01]), "rotation": keyframes([0, 0.1], [0, 90])}
    plank = rigid(box([-0.1, -0.01], [0.1, 0.01]), angular_velocity=5 * np.pi)
    scene = scene_of(2, 0.1, plank=plank) | {"gravity": [0, 0], "colliders": {"paddle": paddle}}
    ts.simulate(scene, tmp_path / "run")
    colors = {"plank": "blue", "paddle": "blue", red: "red"}
    for time, long in ((0, 1), (0.1, 0)):
        extent = np.ptp(
            np.argwhere(is_body(picture(tmp_path / "run", time, colors=colors))), axis=0
        )
        assert extent[long] > 5 * extent[1 - long]
