"""The executors of a sweep's tasks: local processes, or the workers of a Dask cluster."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from subprocess import Popen

from taichi_sim.errors import Error
from taichi_sim.pools import dask_client
from taichi_sim.sweeps.execution import OUTPUT, Ending, execute, execute_elsewhere, unpack
from taichi_sim.sweeps.tasks import Task

Endings = Generator[tuple[Task, Ending], None, None]
Crew = Callable[[Sequence[Task], Path], Endings]
"""An executor. It yields each task as it ends, with results in `<folder>/<task name>/output`."""


def local_crew(workers: int, options: Sequence[str]) -> Crew:
    def work(tasks: Sequence[Task], drafts: Path) -> Endings:
        pool, running = ThreadPoolExecutor(workers), set[Popen]()
        try:
            futures = {
                pool.submit(execute, task.files, options, drafts / task.name, running): task
                for task in tasks
            }
            yield from ((futures[each], each.result()) for each in as_completed(futures))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(running):
                process.kill()
            pool.shutdown()

    return work


def dask_crew(address: str, options: Sequence[str]) -> Crew:
    """Returns an executor on a Dask cluster, which reassigns a task whose worker dies."""
    client = dask_client(address)

    import distributed

    def work(tasks: Sequence[Task], drafts: Path) -> Endings:
        with client:
            futures = {
                client.submit(execute_elsewhere, task.files, options, pure=False): task
                for task in tasks
            }
            for future in distributed.as_completed(list(futures), loop=client.loop):
                task = futures.pop(future)
                try:
                    ending, files = future.result()
                except distributed.KilledWorker:
                    ending = Ending("killed", "every worker that took it died")
                    files = {}
                except Exception as error:
                    if client.status != "running":
                        raise Error(f"the scheduler at {address} is gone") from None
                    ending, files = Ending("failed", repr(error)), {}
                future.release()
                unpack(files, drafts / task.name / OUTPUT)
                yield task, ending

    return work
