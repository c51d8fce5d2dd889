"""Pools of workers that outlive their tasks: processes on this machine, or a Dask cluster."""

import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from loky import ProcessPoolExecutor

from taichi_sim.errors import Error, InputError, needing_extra

CONNECT_SECONDS = 10
ATTEMPTS = 3
"""How many workers may die of one task, before the task is taken for the cause."""
_ALL_DIED = "every worker that took one share of the job died; it may need more memory"


class Pool(Protocol):
    """Runs tasks on workers. A task whose worker dies is run again, and no other is."""

    @property
    def size(self) -> int:
        """The number of workers now."""

    def send(self, data: bytes) -> Any:
        """Returns what stands for `data` in the arguments of many tasks."""

    def map(self, function: Callable, tasks: Sequence[tuple]) -> list[Any]:
        """Returns `function(*task)` for each of up to `size` tasks."""


class LocalPool:
    """Each worker has an executor of its own, since a death breaks all tasks of an executor."""

    def __init__(self, size: int) -> None:
        self.size, self._workers = size, [_new_worker() for _ in range(size)]
        self._waiting, self._is_closed = ThreadPoolExecutor(size), False

    def send(self, data: bytes) -> Any:
        return data

    def map(self, function: Callable, tasks: Sequence[tuple]) -> list[Any]:
        return list(
            self._waiting.map(lambda at: self._run(at, function, tasks[at]), range(len(tasks)))
        )

    def close(self) -> None:
        self._is_closed = True
        for each in self._workers:
            each.shutdown(kill_workers=True)
        self._waiting.shutdown()

    def _run(self, worker: int, function: Callable, task: tuple) -> Any:
        for _ in range(ATTEMPTS):
            try:
                return self._workers[worker].submit(function, *task).result()
            except BrokenExecutor:
                if self._is_closed:
                    raise
                self._workers[worker] = _new_worker()
        raise Error(_ALL_DIED)


def _new_worker() -> Any:
    """Leaves Ctrl-C to the process that the user has started."""
    return ProcessPoolExecutor(
        1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


class DaskPool:
    def __init__(self, address: str) -> None:
        self._address, self._client = address, dask_client(address)

    @property
    def size(self) -> int:
        with self._explaining():
            return max(len(self._client.nthreads()), 1)

    def send(self, data: bytes) -> Any:
        """Scattered data would be lost with its worker, while the scheduler keeps a task."""
        with self._explaining(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(bytes, data)

    def map(self, function: Callable, tasks: Sequence[tuple]) -> list[Any]:
        with self._explaining():
            client = self._client
            return client.gather([client.submit(function, *each, pure=False) for each in tasks])

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise Error(_ALL_DIED) from None
        except Exception:
            if self._client.status != "running":
                raise Error(f"the scheduler at {self._address} is gone") from None
            raise


def dask_client(address: str) -> Any:
    with needing_extra("dask", "--scheduler"):
        import distributed
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        raise InputError(f"no scheduler answers: {error}", key="--scheduler", fix=fix) from None
