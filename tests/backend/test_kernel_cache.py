"""The machine code of the CPU's kernels: its cache, and its launch."""

import logging
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import taichi as ti

import taichi_sim as ts
from builders import MODULUS, block, bouncing, job, relative_error
from learning_builders import reaching
from taichi_sim.api import progress
from taichi_sim.backend.arguments import array_of
from taichi_sim.backend.compiling import MAX_ARGUMENTS, make_kernel
from taichi_sim.backend.expressions import Arguments, Ref
from taichi_sim.backend.fingerprints import fingerprint
from taichi_sim.backend.records import Record
from taichi_sim.materials.models import MODELS
from taichi_sim.solvers.implicit.resident import _copy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this cache")
REALS = array_of(ti.f64)
FACTOR = 2.0


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAICHI_SIM_CACHE", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def traces(caplog):
    caplog.set_level(logging.INFO, "taichi_sim.backend.compiling")
    return lambda: len(caplog.records)


def gathered():
    """Makes one of the package's kernels anew, and launches it."""
    types = {"numbers": REALS, "values": REALS, "indices": array_of(ti.i32)}
    kernel = make_kernel(
        "exchange", types | {"count": ti.i32, "is_sending": ti.i32}, Arguments, _copy
    )
    given = {"numbers": np.arange(5.0), "values": np.zeros(2), "indices": np.int32([4, 1])}
    kernel(given | {"count": 2, "is_sending": 0})
    return given["values"].tolist()


def test_a_kernel_is_traced_once_and_again_if_its_file_is_damaged(cache, traces):
    assert (gathered(), gathered(), traces()) == ([4, 1], [4, 1], 1)
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-9] + bytes(range(9)))
    assert (gathered(), gathered(), traces()) == ([4, 1], [4, 1], 2)


@pytest.mark.parametrize("is_hashed", [False, True])
def test_code_that_is_older_than_its_files_is_not_kept_under_them(
    cache, traces, monkeypatch, is_hashed
):
    from taichi_sim.backend import kernel_cache

    digest = kernel_cache._source_digest
    monkeypatch.setattr(
        kernel_cache, "_source_digest", (lambda: "old") if is_hashed else digest.__wrapped__
    )
    monkeypatch.setattr(kernel_cache, "IMPORTED", 0)
    assert (gathered(), gathered(), traces()) == ([4, 1], [4, 1], 2)


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file where its folder should be")
    assert gathered() == [4, 1]


@ti.func
def scale(given: Ref):
    for at in range(given.values.shape[0]):
        given.values[at] *= FACTOR


def test_code_of_a_user_is_not_taken_from_before_its_globals_changed(cache, monkeypatch):
    values = np.ones(3)
    for factor in (2.0, 5.0):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        make_kernel("scale", {"values": REALS}, Arguments, scale)({"values": values})
    assert values.tolist() == [10, 10, 10]


def test_recipes_that_differ_in_anything_have_different_fingerprints():
    model = MODELS["neo_hookean"]
    recipes = [
        *(1, 1.0, True, "1", (1,), [1], np.ones(1), np.ones(1, int), ti.f32, ti.f64),
        *(REALS, array_of(ti.f32), array_of(ti.f64, 2), ti.types.vector(2, ti.f64)),
        *(Record(x=(2,)), Record(x=(3,)), Record(x=(3,)).in_registers(), Record(v=(3,))),
        *(partial(Arguments, a=1), partial(Arguments, a=2), Arguments, _copy),
        *(*MODELS.values(), replace(model, function=MODELS["corotated"].function)),
    ]
    found = set(map(fingerprint, recipes))
    assert None not in found and len(found) == len(recipes)
    assert fingerprint(replace(model, function=lambda F: F)) is None
    assert fingerprint(eval("lambda F: F", {})) is None


@ti.func
def spell_out(given: Ref):
    for at in range(given.count):
        given.values[at] = at + given.small + given.matrix[1, 2] + given.large + given.pair[1]


@pytest.mark.parametrize("spare", [0, MAX_ARGUMENTS])
def test_arguments_of_every_type_arrive_on_several_threads(spare, all_cores):
    ts.init("cpu", "f64", threads=3)
    types = {"count": ti.i32, "values": REALS, "small": ti.f32, "large": ti.f64}
    types |= {"matrix": ti.types.matrix(2, 3, ti.f32), "pair": ti.types.vector(2, ti.i32)}
    unused = {f"unused{at}": at for at in range(spare)}
    kernel = make_kernel("spell", types | dict.fromkeys(unused, ti.i32), Arguments, spell_out)
    given = {"count": 5000, "values": np.zeros(5000), "small": 0.5, "large": 1e12, "pair": (0, 70)}
    kernel(given | unused | {"matrix": np.arange(6).reshape(2, 3)})
    np.testing.assert_array_equal(given["values"], np.arange(5000) + 1e12 + 75.5)


def test_progress_names_what_is_being_compiled(cache, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.progress_bar("running", 2, shown=True):
        gathered()
    assert "compiling exchange (kernel 1)" in capsys.readouterr().err


@pytest.mark.longer
@pytest.mark.parametrize(
    "build", [reaching, lambda: job(bouncing(), {"E": MODULUS})], ids=["rope", "elastic"]
)
def test_taichis_own_launch_agrees(build):
    """The profiler needs that launch, and other systems than Linux always take it."""
    loss, gradient = ts.Problem(build()).value_and_grad({})
    try:
        ti.init(ti.cpu, default_fp=ti.f64, kernel_profiler=True)
        own_loss, own = ts.Problem(build()).value_and_grad({})
    finally:
        ti.reset()
    assert own_loss == pytest.approx(loss, rel=1e-9)
    assert max(relative_error(own[name], gradient[name]) for name in own) < 1e-7


def test_a_scene_reuses_the_phases_of_another_on_any_number_of_threads(cache, caplog, all_cores):
    def compiled(scene, threads):
        ts.init("cpu", "f64", threads=threads)
        caplog.clear()
        ts.Simulator(scene).rollout()
        return {each.args[0] for each in caplog.records}

    caplog.set_level(logging.INFO, "taichi_sim.backend.compiling")
    ti.reset()
    scene = block(duration=0.002)
    assert "rest_grid_forward" in compiled(scene, 1)
    assert compiled(scene, 3) == {"steps"}
    scene["bodies"]["block"]["material"]["viscosity"] = 1
    assert compiled(scene, 3) == {"rest_grid_forward"}


@pytest.mark.longer
def test_a_helper_process_compiles_what_its_parent_has_not_begun(cache, traces, monkeypatch):
    from taichi_sim.backend import compile_helpers

    def late(lock, make, waits):
        deadline = time.monotonic() + 120
        while len(list(lock.parent.glob("[0-9]*"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.1)
        compile_one(lock, make, waits)

    compile_one = compile_helpers._compile
    monkeypatch.setattr(compile_helpers, "idle_cores", lambda: 1)
    monkeypatch.setattr(compile_helpers, "_compile", late)
    ti.reset()
    ts.init("cpu", "f64", threads=2)
    end = ts.Simulator(block(duration=0.02)).rollout()[-1]
    assert traces() in (1, 2)  # They are the first of four phases, and the kernel that calls those.
    assert end.velocities("block")[..., 1] == pytest.approx(-9.81 * 0.02)
