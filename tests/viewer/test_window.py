import os
import shutil
import subprocess
import sys

import pytest

from builders import ROOT, block, write


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Xvfb and xdotool are needed")
    arguments = [
        "Xvfb",
        "-displayfd",
        "1",
        "-nolisten",
        "tcp",
        "-noreset",
        "-screen",
        "0",
        "1024x768x24",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.mark.parametrize(
    "window",
    [pytest.param("ggui", marks=pytest.mark.runtime("vulkan", "f32")), "gui"],
)
@pytest.mark.longer
def test_a_user_at_the_window(window, display, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "tests/driving.py", window],
        cwd=tmp_path,
        env=os.environ | {"DISPLAY": display},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["", ":987"])
def test_without_a_display_it_points_to_render(name, command, tmp_path):
    done = command("view", write(tmp_path / "s.yaml", block()), DISPLAY=name)
    assert (done.returncode, "taichi-sim render" in done.stderr) == (2, True)
