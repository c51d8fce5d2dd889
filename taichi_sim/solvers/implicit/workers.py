"""Worker processes for the worlds of a batch.

Newton's loop is Python, so threads would only take turns. A world has the same bits in any process.
"""

import multiprocessing
import pickle
import signal
import time
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import cloudpickle
from loky import get_reusable_executor

from taichi_sim.backend import runtime
from taichi_sim.machine import memory_bytes
from taichi_sim.solvers.implicit.world import WorldSolver
from taichi_sim.solvers.physics import Physics

Result = TypeVar("Result")

START = 3.0
"""About how long a worker takes to start [s]. Batches first spend that long without workers."""
IDLE = 300
"""How long a worker waits for more work before it ends [s]."""
WORKER_BYTES = 2**30
"""The memory that is counted for each process."""


class WorldWorkers:
    def __init__(self, physics: Physics, solver: WorldSolver) -> None:
        self._physics, self._solver, self._spent = physics, solver, 0.0
        self._pickled: tuple[Any, bytes] = None, b""
        # A daemon, such as a worker of a `multiprocessing.Pool`, may not have children.
        is_possible = not (physics.runtime.grid or multiprocessing.current_process().daemon)
        most = min(physics.runtime.threads, max(memory_bytes() // WORKER_BYTES, 1))
        self._processes = most if is_possible else 1

    def map(self, work: Callable[..., Result], tasks: Mapping[int, tuple]) -> dict[int, Result]:
        """Calls a method of `WorldSolver` with the arguments of each world."""
        count = min(self._processes, len(tasks)) if self._spent >= START else 1
        worlds, began = list(tasks), time.perf_counter()
        shares = [{each: tasks[each] for each in worlds[at::count]} for at in range(max(count, 1))]
        futures = []
        if count > 1:
            pool = get_reusable_executor(self._processes - 1, timeout=IDLE, initializer=_start)
            futures = [pool.submit(_in_worker, self._model(), work, each) for each in shares[1:]]
        results = _each(self._solver, work, shares[0])
        for future in futures:
            results |= future.result()
        if len(worlds) > 1:
            self._spent += time.perf_counter() - began
        return results

    def _model(self) -> bytes:
        """Returns the pickled model. Its scene is replaced when its steps are fixed."""
        model = self._physics.model
        if self._pickled[0] is not model.scene:
            self._pickled = model.scene, cloudpickle.dumps(model)
        return self._pickled[1]


def _each(solver: WorldSolver, work: Callable, tasks: Mapping[int, tuple]) -> dict[int, Any]:
    return {world: work(solver, *arguments) for world, arguments in tasks.items()}


def _start() -> None:
    """Leaves Ctrl-C and the scene's warnings to the process that the user has started."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    runtime.start("cpu", "f64", threads=1)


def _in_worker(model: bytes, work: Callable, tasks: Mapping[int, tuple]) -> dict[int, Any]:
    return _each(_solver_of(model), work, tasks)


@lru_cache(maxsize=4)
def _solver_of(model: bytes) -> WorldSolver:
    return WorldSolver(Physics(pickle.loads(model), runtime.current()))
