"""Each kind's kernels become machine code for an NVIDIA card, through PTX and NVIDIA's `ptxas`."""

import re
import subprocess
from importlib.metadata import distribution

import pytest

pytestmark = pytest.mark.longer
IMPORTS = """
import warnings
import coupled_builders, gpu_builders, mpm_builders, rigid_builders, thin_builders
from builders import ROOT
from robot_builders import ARM, ball, ground, robot, upright
warnings.simplefilter("ignore", ts.SceneWarning)

def workload(name):
    return ts.load_job(ROOT / f"benchmarks/{name}.yaml", {"scene.duration": 0.002})

def arm():
    bodies = {"arm": robot(ARM), "ball": ball([0.3, 0, 0.05])}
    scene = upright(0.01, bodies=bodies, colliders={"floor": ground()})
    objective = [{"type": "position", "of": "arm.hand", "target": [1, 0, 0]}]
    return job(scene, {"g": "gravity"}, objective)
"""
EXPLICIT = {
    "elastic": ("workload('mpm3d')", "f32", 0, 1000),
    "water": ("workload('water3d')", "f32", 0, 500),
    "cloth": ("workload('cloth')", "f32", 0, 0),
    "rigid": ("rigid_builders.rigid_job(3)", "f32", 0, 1400),
    "self_contact": ("mpm_builders.closing_fork(2)", "f32", 0, 250),
    "coupled": ("coupled_builders.robot_job(2, thin=True)", "f32", 0, 2000),
    "robot": ("arm()", "f64", 130, 250),
}
"""Each job, its precision, and the bytes that its step and its adjoint may spill. None should spill
at all: the other figures are a little over what is measured, so that it grows no worse."""


@pytest.fixture
def spills(on_the_stand_in, tmp_path):
    """Runs a program, and gives the most bytes that a function of each kernel spills."""

    def run(program):
        assert (
            on_the_stand_in(
                f"{IMPORTS}{program}\nfound = runtime.current().device", MOCK_PTX=str(tmp_path)
            )
            == "cuda"
        )
        ptxas = distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
        found = {}
        for file in tmp_path.glob("*.ptx"):
            if name := re.search(r"\.entry (\w+?)_c\d+_\d+_kernel", file.read_text()):
                command = [ptxas, "-v", "-arch=sm_86", file, "-o", file.with_suffix(".cubin")]
                report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
                sizes = map(int, re.findall(r"(\d+) bytes spill stores", report))
                found[name[1]] = max(found.get(name[1], 0), *sizes)
        return found

    return run


@pytest.mark.parametrize("kind", EXPLICIT)
def test_explicit_kernels_compile(kind, spills, measured):
    task, precision, forward, backward = EXPLICIT[kind]
    found = spills(f"ts.init('cuda', '{precision}'); ts.Problem({task}).value_and_grad({{}})")
    assert measured("step [bytes]", found.pop("steps_forward")) <= forward
    assert measured("adjoint [bytes]", found.pop("steps_backward")) <= backward
    assert not any(found.values())


def test_a_robots_dynamics_compile(spills):
    found = spills("ts.init('cuda', 'f64'); ts.load_robot(ARM).forward_dynamics(*[[0] * 6] * 3)")
    assert found == {"dynamics_inverse": 0, "dynamics_accelerate": 0}


def test_implicit_kernels_compile(spills, measured):
    """Newton's method needs results, so the CPU first runs the GPU's kernels to find them all."""
    found = spills("""
from unittest.mock import patch
from taichi_sim.backend.compiling import Kernel

kernels, launcher = [], Kernel.launcher
ts.init("cpu", "f64", threads=1)
with (
    patch.object(runtime.Runtime, "grid", runtime.ThreadGrid()),
    patch.object(Kernel, "launcher", lambda self: kernels.append(self) or launcher(self)),
):
    for build in (gpu_builders.implicit_contact, gpu_builders.sagging_solid):
        ts.Problem(build()).value_and_grad({})
ts.init("cuda", "f64")
for each in kernels:
    each(each.zeros())
""")
    assert measured("terms and rules [bytes]", found.pop("rule")) <= 7000
    assert found == dict.fromkeys(("search", "exchange", "blocks", "conjugate", "clearances"), 0)
