"""A kernel of pure arithmetic: the most that a second thread can gain on this machine."""

import time
from collections.abc import Callable

import taichi_sim as ts  # isort: skip (it must come before Taichi)
import numpy as np
import taichi as ti


@ti.kernel
def churn(sums: ti.types.ndarray(ti.f32, 1)):
    for index in sums:
        x = sums[index]
        for _ in range(4000):
            x = 3.7 * x * (1 - x)
        sums[index] = x


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def thread_gains(make: Callable[[], Callable[[], object]], rounds: int = 2) -> tuple[float, float]:
    """Of the work that `make` gives, and of `churn`: the best of several times, taken in turns."""
    best = np.full((2, 2), np.inf)
    for threads in (1, 2) * rounds:
        ts.init("cpu", "f32", threads)
        works = make(), lambda: churn(np.full(2**15, 0.3, np.float32))
        for _ in range(4):
            best[threads - 1] = np.minimum(best[threads - 1], list(map(seconds, works)))
    return tuple(best[0] / best[1])
