"""Spreading a job's worlds over a pool of workers.

A worker gets each case as it was built here, with its meshes and its fixed steps. So it reads none
of the job's files, and a world has the same bits there as here.
"""

import io
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from taichi_sim.backend import runtime
from taichi_sim.errors import SceneWarning
from taichi_sim.machine import usable_cores
from taichi_sim.model.jobs import CaseModel
from taichi_sim.optimize.loss import CaseLoss, Loss, Trial
from taichi_sim.pools import DaskPool, LocalPool, Pool
from taichi_sim.rollout.checkpoints import Checkpoints

KEPT_CASES = 32
"""How many cases a worker keeps built."""


class WorkerRuntime(NamedTuple):
    """The arguments of `runtime.start` on each worker."""

    device: str
    precision: str
    threads: int


@contextmanager
def spread(
    loss: Loss,
    workers: int | None,
    scheduler: str | None,
    precision: str,
    threads: int | None,
) -> Iterator[None]:
    """Runs the loss's worlds on local `workers` or on a Dask cluster, if either is given. Local
    workers share this machine's cores and its budget of memory."""
    if not (workers or scheduler):
        yield
        return
    if not _has_many_trials(loss) and workers != 1:
        message = "this job runs one world at a time, so only one worker will have work"
        warnings.warn(message, SceneWarning, stacklevel=3)
    running = runtime.current()
    if workers:
        threads = threads or usable_cores() // workers
        budget = loss.checkpoints.bytes_on(running) // workers
        loss.checkpoints = replace(loss.checkpoints, budget=budget)
    with closing(DaskPool(scheduler) if scheduler else LocalPool(workers or 1)) as pool:
        loss.runner = Spreader(pool, WorkerRuntime(running.device, precision, threads or 1))
        yield


def _has_many_trials(loss: Loss) -> bool:
    at_once = (each.starts > 1 or each.noise or each.method == "cma" for each in loss.job.stages)
    return sum(len(each.case.draws) for each in loss.counted) > 1 or any(at_once)


class Spreader:
    """A `Runner` that gives each worker an even share of the trials."""

    def __init__(self, pool: Pool, settings: WorkerRuntime) -> None:
        self._pool, self._settings = pool, settings
        self._sent = WeakKeyDictionary[CaseLoss, tuple[Any, Any]]()

    def __call__(self, work: Callable[..., list], trials: Sequence[Trial]) -> list:
        if not trials:
            return []
        shares = np.array_split(range(len(trials)), min(self._pool.size, len(trials)))
        tasks = [self._task(work, [trials[at] for at in each]) for each in shares]
        return [each for share in self._pool.map(_in_worker, tasks) for each in share]

    def _task(self, work: Callable, trials: list[Trial]) -> tuple:
        """The trials are pickled here, since Dask would search them for tasks of its own."""
        cases = list(dict.fromkeys(each.case for each in trials))
        own = [(cases.index(each.case), each.values, each.continuation) for each in trials]
        return cloudpickle.dumps((self._settings, work, own)), *map(self._handle_of, cases)

    def _handle_of(self, case: CaseLoss) -> Any:
        scene = case.case.model.scene  # It is replaced when its steps are fixed.
        if case not in self._sent or self._sent[case][0] is not scene:
            self._sent[case] = scene, self._pool.send(pickled(case.case))
        return self._sent[case][1]


def pickled(case: CaseModel) -> bytes:
    _CasePickler(stream := io.BytesIO()).dump(case)
    return stream.getvalue()


class _CasePickler(cloudpickle.Pickler):
    """Pickles autograd's primitives by name, since a copy of one would have no derivative."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and hasattr(value, "_is_autograd_primitive"):
            for module, own in list(sys.modules.items()):
                if module.startswith(("taichi_sim.", "autograd.")):
                    for name in (name for name, each in vars(own).items() if each is value):
                        return resolve_name, (f"{module}:{name}",)
            raise pickle.PicklingError(f"{value.__name__} must be defined at a module's top")
        return super().reducer_override(value)


def _in_worker(task: bytes, *cases: bytes) -> list:
    return _own_thread().submit(_run_share, task, cases).result()


@cache
def _own_thread() -> ThreadPoolExecutor:
    """Taichi must stay on one thread, and a Dask worker has several."""
    warnings.simplefilter("ignore", SceneWarning)  # The user's own process has shown them.
    return ThreadPoolExecutor(1)


def _run_share(task: bytes, cases: Sequence[bytes]) -> list:
    settings, work, own = pickle.loads(task)
    _start(settings)
    return work([Trial(_built(cases[at]), *rest) for at, *rest in own])


@lru_cache(1)
def _start(settings: WorkerRuntime) -> None:
    """A cluster's worker may serve one job after another, each with its own settings."""
    _built.cache_clear()
    runtime.start(*settings)


@lru_cache(KEPT_CASES)
def _built(case: bytes) -> CaseLoss:
    return CaseLoss(pickle.loads(case), Checkpoints(), None)
