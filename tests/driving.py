"""Drives a window with xdotool, as a user would: `python driving.py ggui|gui`, in an empty folder.

It is a program of its own, since Taichi ends the process when a window fails.
"""

import subprocess
import sys
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageGrab

import taichi_sim as ts
from builders import block, floor, job, write
from taichi_sim.api.viewing import Request, open_viewer

SIZE = (640, 540)


class User:
    def __init__(self, path, **keys):
        self.viewer = open_viewer(
            Request(Path(path), None, SIZE, None, {}, sys.argv[1], ("cpu", "f32", None), **keys)
        )
        self.wait()
        self.window = xdotool(
            "search", "--sync", "--onlyvisible", "--name", f"taichi-sim: {path}"
        ).split()[-1]
        place = dict(
            line.split("=") for line in xdotool("getwindowgeometry", "--shell", self.window).split()
        )
        self.corner = np.array([int(place["X"]), int(place["Y"])])
        self.point(320, 20)
        xdotool("windowfocus", self.window)
        self.press("h")

    def wait(self, ticks=3):
        for _ in range(ticks):
            time.sleep(0.02)
            self.viewer.tick()

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            self.wait(1)

    def press(self, key):
        xdotool("key", key)
        self.wait()

    def point(self, *at):
        xdotool("mousemove", *(self.corner + np.round(at).astype(int)))
        self.wait()

    def drag(self, start, end, button=1, while_held=lambda: None):
        self.point(*start)
        xdotool("mousedown", button)
        self.wait()
        self.point(*end)
        while_held()
        xdotool("mouseup", button)
        self.wait()

    def pixels(self):
        box = tuple(np.append(self.corner, self.corner + SIZE).tolist())
        return np.array(ImageGrab.grab(box).convert("RGB"), int)

    def body(self):
        """The middle of the orange pixels on the screen, and their number."""
        red, green, blue = self.pixels().transpose(2, 0, 1)
        rows, columns = np.nonzero((red > blue + 70) & (red > green + 15))
        return np.array([columns.mean(), rows.mean()]) if len(rows) else None, len(rows)

    def quit(self):
        self.press("q")
        assert not self.viewer.is_open
        self.viewer.run()


def xdotool(*arguments):
    return subprocess.check_output(["xdotool", *map(str, arguments)], text=True, timeout=30)


def replay():
    scene = block(3, duration=0.4, colliders={"floor": floor(3, -0.3)})
    scene["bodies"]["block"]["velocity"] = [0.6, 0, 0]
    ts.simulate(scene, "run")
    user = User("run")
    viewer = user.viewer
    assert viewer.state()["window"] == sys.argv[1]
    user.press("space")
    paused = viewer.playhead.time
    user.wait()
    assert (viewer.playhead.is_playing, viewer.playhead.time) == (False, paused)

    user.press("r")
    start, count = user.body()
    assert viewer.playhead.time == 0 and count > 2000
    for key in ("Right", "Right", "Right", "Left"):
        user.press(key)
    assert viewer.playhead.time == 0.04
    user.drag((20, 526), (16 + 608 / 2, 526))  # the timeline
    assert viewer.playhead.time == 0.2
    assert user.body()[0][1] > start[1] + 100  # it has fallen

    user.press("r")
    user.drag((500, 200), (500 - 257, 230))
    assert np.allclose(
        [viewer.stage.camera.azimuth, viewer.stage.camera.elevation], [120, 30.5], atol=1
    )
    assert np.linalg.norm(user.body()[0] - start) > 30
    user.press("f")
    user.drag((500, 200), (540, 260), button=3)
    assert np.allclose(user.body()[0] - start, [40, 60], atol=10)
    user.press("z")
    assert user.body()[1] > 1.25 * count
    user.press("a")
    assert viewer.state()["forces"]
    user.press("c")
    assert viewer.state()["color"] == "speed" and user.body()[1] < count / 4

    user.press("s")
    assert Image.open("screenshot_1.png").size == SIZE
    for key in ("v", "space", "v"):
        user.press(key)
    assert imageio_ffmpeg.count_frames_and_secs("recording_1.mp4")[0] > 3
    user.quit()


def live():
    scene = block(gravity=[0, -2], air={"drag": 10}, colliders={"floor": floor()})
    write(Path("scene.yaml"), scene)
    user = User("scene.yaml")
    viewer = user.viewer

    def height():
        return viewer.source.live.frame(-1)["positions"][:, 1].mean()

    def lifted():
        user.until(lambda: height() > 0.075, 20)
        assert user.body()[0][1] < start[1] - 40

    user.until(lambda: viewer.playhead.time > 2 * scene["duration"])
    start = user.body()[0]
    user.drag(start, start - [0, 120], while_held=lifted)
    user.drag((541, 80), (450, 80))
    assert viewer.source.factors == {"stiffness": 1, "gravity": 0, "friction": 1}
    user.press("r")
    user.until(lambda: viewer.playhead.time > 0.3)
    weightless = height()
    user.drag((464, 80), (630, 80))
    user.drag((541, 42), (450, 42))
    assert viewer.source.factors == {"stiffness": 0.1, "gravity": 2, "friction": 1}
    user.until(lambda: height() < weightless - 0.002, 20)

    Path("scene.yaml").write_text("bodies: 3")
    user.until(lambda: "scene.yaml" in viewer.source.message, 10)
    write(Path("scene.yaml"), scene | {"view": {"colors": {"block": "teal"}}})
    user.until(lambda: user.body()[1] == 0, 10)
    user.quit()


def solving():
    task = job(block(), {"v": "bodies.block.velocity"}, optimizer={"iterations": 150})
    user = User(write(Path("throw.yaml"), task))
    source = user.viewer.source
    user.until(lambda: source.live is None, 300)
    assert len(source.losses) == 151 and source.losses[-1] < source.losses[0] / 10
    assert [panel.title for panel in source.stage.panels] == ["before", "after"]
    user.wait()
    assert np.all(np.abs(user.pixels()[40:145, 400:620] - [31, 138, 200]) < 12, axis=2).sum() > 200
    user.quit()


if __name__ == "__main__":
    ts.init("cpu", "f32")
    replay()
    live()
    if sys.argv[1] == "gui":
        solving()
    assert {path.name for path in Path().iterdir()} <= {
        "run",
        "scene.yaml",
        "throw.yaml",
        "output",
        "screenshot_1.png",
        "recording_1.mp4",
    }
