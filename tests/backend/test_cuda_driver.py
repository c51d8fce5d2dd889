"""What the host does on CUDA, against a stand-in driver that runs no kernel."""

import sys

import pytest
import typer
from typer.testing import CliRunner

from builders import block, write
from gpu_builders import library_path
from taichi_sim.backend import cuda
from taichi_sim.cli.main import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")


@pytest.mark.longer
def test_auto_takes_cuda_only_for_the_first_scene_and_where_it_is_faster(on_the_stand_in):
    program = """
def device_after(*steps):
    ti.reset()
    ts.init(threads=2)
    kept = [step() for step in steps]
    return runtime.current().device

def long_rope(integrator):
    cord = rope(line([0, 0, 0], [20, 0, 0], 2000))
    return {"duration": 0.01, "integrator": integrator, "bodies": {"cord": cord}}

def simulator(scene, worlds=1):
    return lambda: ts.Simulator(scene, worlds)

found = {
    "small": device_after(simulator(small)),
    "large": device_after(simulator(large)),
    "medium": device_after(simulator(sized(0.0125))),
    "several medium": device_after(simulator(sized(0.0125), 8)),
    "many small": device_after(simulator(small, 256)),
    "many implicit": device_after(simulator(long_rope("implicit"), 20)),
    "many explicit": device_after(simulator(long_rope("explicit"), 20)),
    "too many for the card": device_after(simulator(large, 20)),
    "small, then large": device_after(simulator(small), simulator(large)),
    "large, then small": device_after(simulator(large), simulator(small)),
    "large, then auto again": device_after(simulator(large), lambda: ts.init(threads=2)),
    "cpu by name": device_after(lambda: ts.init("cpu", threads=2), simulator(large)),
    "after a field": device_after(lambda: ti.field(float, ()), simulator(large)),
    "after an array": device_after(lambda: ti.ndarray(float, 1), simulator(large)),
}
"""
    found = on_the_stand_in(program)
    assert {case for case, device in found.items() if device == "cuda"} == {
        "large",
        "many explicit",
        "several medium",
        "large, then small",
        "large, then auto again",
    }


@pytest.mark.longer
@pytest.mark.parametrize("trouble", ["MOCK_NO_DEVICE", "MOCK_BUSY"])
def test_a_driver_without_a_usable_card_is_quiet_and_ends_no_object(trouble, on_the_stand_in):
    program = """
ts.init()
sim = ts.Simulator(large)
ts.init()
sim.reset()
found = runtime.current().device
"""
    assert on_the_stand_in(program, **{trouble: "1"}) == "cpu"


@pytest.mark.longer
def test_the_kernels_compile_once_and_take_a_frame_to_a_launch(on_the_stand_in):
    program = """
ts.init("cuda")
scene = bouncing() | {"dt": 2e-4}
scene["bodies"]["cord"] = rope(line([0, 0.2], [0.1, 0.2], 4))
problem = ts.Problem(job(scene))
problem.value_and_grad({})
counts = (ctypes.c_long * 2).in_dll(ctypes.CDLL("libcuda.so"), "counts")
before = list(counts)
problem.value_and_grad({})
found = [after - earlier for after, earlier in zip(counts, before)]
"""
    launches, modules = on_the_stand_in(program)
    assert modules == 0
    assert 10 <= launches <= 20  # for five frames of 100 steps, forwards and backwards


def test_only_the_latest_problem_keeps_its_steps_on_the_card(on_the_stand_in):
    program = """
import gc
from taichi_sim.backend.buffers import Buffer

ts.init("cuda")
problems, found = [ts.Problem(job(bouncing())) for _ in range(3)], []
for problem in problems:
    problem.value_and_grad({})
    gc.collect()
    found.append(sum(each.count * each.width for each in gc.get_objects() if type(each) is Buffer))
"""
    first, *_, last = on_the_stand_in(program)
    assert last < 1.1 * first


def test_a_full_card_is_named(command, driver, tmp_path):
    scene = write(tmp_path / "s.yaml", block(3))
    arguments = "run", scene, "--set", "domain.cell=0.004", "--device", "cuda"
    done = command(*arguments, MOCK_OOM="1", **library_path(driver))
    assert done.returncode == 2
    assert "error: device: the GPU has no room for another" in done.stderr


def test_a_driver_under_another_name_gets_the_remedy(command, driver, tmp_path):
    if cuda.has_device():
        pytest.skip("this machine's own driver would be found")
    (tmp_path / "libcuda.so.1").symlink_to(driver / "libcuda.so")
    scene = write(tmp_path / "s.yaml", block())
    done = command("run", scene, "--device", "cuda", **library_path(tmp_path))
    assert done.returncode == 2
    assert "/usr/lib/wsl/lib" in done.stderr


@pytest.mark.parametrize(
    ("cell", "options", "device", "workers"),
    [
        (0.025, [], "cpu", 2),
        (0.004, [], "cuda", 1),
        (0.004, ["--workers", "2"], "cpu", 2),
        (0.025, ["--device", "cuda"], "cuda", 1),
    ],
)
def test_a_sweep_puts_one_worker_on_a_gpu(cell, options, device, workers, tmp_path, monkeypatch):
    crews = []

    def note_crew(count, given):
        crews.append((given[given.index("--device") + 1], count))
        raise typer.Exit

    monkeypatch.setattr("taichi_sim.sweeps.crews.local_crew", note_crew)
    monkeypatch.setattr("taichi_sim.machine.usable_cores", lambda: 2)
    monkeypatch.setattr(cuda, "has_device", lambda: True)
    monkeypatch.setattr(cuda, "memory_bytes", lambda: 2**33)
    file = write(tmp_path / "s.yaml", block(3))
    arguments = ["sweep", str(file), "--seeds", "2", "--set", f"domain.cell={cell}", *options]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert crews == [(device, workers)]
