"""The stand-in for NVIDIA's driver, which compiles and counts, and runs no kernel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from builders import ROOT
from gpu_builders import library_path

PREAMBLE = """
import ctypes, json
import taichi_sim as ts
import taichi as ti
from builders import block, bouncing, job
from taichi_sim.backend import runtime
from thin_builders import line, rope

def sized(cell):
    scene = block(3, duration=0.001)
    scene["domain"]["cell"] = cell
    return scene

small, large = sized(0.025), sized(0.004)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the stand-in is a Linux library")
    folder, source = (
        tmp_path_factory.mktemp("driver"),
        Path(__file__).with_name("stand_in_driver.c"),
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so"], check=True)
    return folder


@pytest.fixture
def on_the_stand_in(driver):
    """Runs a program, which must be quiet, and gives what it leaves in `found`."""

    def run(program, **environment):
        paths = [ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
        done = subprocess.run(
            [sys.executable, "-c", f"{PREAMBLE}\n{program}\nprint(json.dumps(found))"],
            env=os.environ
            | library_path(driver)
            | {"PYTHONPATH": os.pathsep.join(map(str, paths)), **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run
