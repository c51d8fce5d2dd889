"""Processes that a test starts, and ends."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from distributed import Client


@contextmanager
def started(*arguments, **keys):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **keys) as process:
        try:
            yield process
        finally:
            process.kill()


def soon(find, seconds=120):
    end = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


@contextmanager
def dask_cluster(folder):
    """Yields the address of a scheduler on the loopback interface, and its two workers."""
    (elsewhere := folder / "elsewhere").mkdir()
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    shared = (*local, "--scheduler-file", folder / "scheduler.json")
    with ExitStack() as stack:
        stack.enter_context(started("dask", "scheduler", "--port", 0, *shared, cwd=elsewhere))
        worker = ("dask", "worker", "--nthreads", 1, "--no-nanny", *shared)
        workers = [stack.enter_context(started(*worker, cwd=elsewhere)) for _ in range(2)]
        with Client(scheduler_file=folder / "scheduler.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address, workers
