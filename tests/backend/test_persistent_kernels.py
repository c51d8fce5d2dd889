"""CUDA's scheduler, with each thread of the CPU standing in for a block of one thread.

This shows that teams form, that barriers hold and that no phase lacks one. It cannot show that a
GPU's caches are flushed: the tests on CUDA itself do that.
"""

import numpy as np
import pytest
import taichi as ti

import taichi_sim as ts
import thin_builders
from builders import relative_error
from coupled_builders import robot_job
from gpu_builders import large_block, large_cloths, some_blocks
from taichi_sim.backend import worlds
from taichi_sim.backend.runtime import Runtime, ThreadGrid


@pytest.fixture
def as_on_cuda(monkeypatch, all_cores, patched_kernels):
    def start():
        # Of its three blocks, the last cannot start before another has ended.
        grid = ThreadGrid(threads=3, resident=2, block=1)
        monkeypatch.setattr(Runtime, "grid", grid)
        monkeypatch.setattr(worlds, "LAUNCH_STEPS", 7)
        monkeypatch.setattr("taichi_sim.backend.gpu_scheduler.SPIN_LIMIT", 200_000)
        monkeypatch.setattr(ti.simt.block, "sync", lambda: None)
        monkeypatch.setattr(ti.simt.grid, "memfence", lambda: None)
        ti.init(
            ti.cpu, default_fp=ti.f64, cpu_max_num_threads=2, make_cpu_multithreading_loop=False
        )

    return start


@pytest.mark.parametrize(
    "build",
    [
        some_blocks,
        pytest.param(large_block, marks=pytest.mark.slow),
        pytest.param(large_cloths, marks=pytest.mark.slow),
        pytest.param(lambda: robot_job(2, thin=True), marks=pytest.mark.slow, id="robot"),
        pytest.param(thin_builders.everything_job, marks=pytest.mark.longer),
    ],
)
def test_gradients_match_those_of_the_cpus_scheduler(build, as_on_cuda):
    exact, expected = ts.Problem(build()).value_and_grad({})
    as_on_cuda()
    loss, gradient = ts.Problem(build()).value_and_grad({})
    assert loss == pytest.approx(exact, rel=1e-9)
    assert np.max([relative_error(gradient[name], expected[name]) for name in expected]) < 1e-7
