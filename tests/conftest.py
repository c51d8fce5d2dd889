import os
import subprocess
import sys

import pytest

import taichi_sim as ts
from taichi_sim.materials.models import MODELS

DEFAULT_RUNTIME = ("cpu", "f64")
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def pytest_configure():
    """Threads spin while they wait, so each of several test processes keeps to its own cores."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity"):
        count, index = int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), int(worker.removeprefix("gw"))
        os.sched_setaffinity(0, CORES[index::count] or CORES)


@pytest.fixture
def all_cores():
    """For tests of threads, which must truly run at once."""
    if not CORES:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture
def patched_kernels(monkeypatch):
    """For tests that patch what a kernel's trace reads. The cache's key would not show that."""
    if sys.platform == "linux":
        monkeypatch.setattr("taichi_sim.backend.kernel_cache.fingerprint", lambda _: None)
    yield
    sys.modules["taichi"].reset()  # No later test may launch those kernels.


def runtime_of(item):
    marker = item.get_closest_marker("runtime")
    return marker.args if marker else DEFAULT_RUNTIME


def pytest_collection_modifyitems(items):
    """Each restart of Taichi traces the kernels anew, so tests are grouped by runtime."""
    items.sort(key=lambda item: (runtime_of(item) != DEFAULT_RUNTIME, runtime_of(item)))


@pytest.fixture(autouse=True)
def _runtime(request):
    device, precision = runtime_of(request.node)
    try:
        ts.init(device, precision)
    except ts.InputError as error:
        if os.environ.get("CI") and device == "vulkan":
            raise
        pytest.skip(str(error.cause))


@pytest.fixture
def measured(record_property):
    """Notes a figure for docs/validation.md, and hands it back."""

    def note(name, value):
        record_property(name, float(value))
        return value

    return note


@pytest.fixture
def register():
    """Forgets the materials that a test has registered."""
    before = dict(MODELS)
    yield ts.register_material
    MODELS.clear()
    MODELS.update(before)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", [])
    if terminalreporter.verbosity > 0:
        for report in reports:
            for name, value in report.user_properties:
                terminalreporter.line(f"{report.head_line}: {name} = {value:.4g}")


@pytest.fixture
def command(tmp_path):
    """Runs `taichi-sim` in a process of its own, in an empty folder."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, "-m", "taichi_sim", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )

    return run
