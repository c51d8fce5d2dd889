"""A step's inputs, kept on a GPU while Newton's method runs.

Given as a NumPy array, all of them would be copied there and back in every launch.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Ref
from taichi_sim.backend.runtime import PRECISIONS, Runtime
from taichi_sim.kernels.step_inputs import SETTINGS, StepInputs


class ResidentInputs:
    """The device's copy of the inputs of the latest step. On the CPU it is the host's array."""

    def __init__(self, at: StepInputs) -> None:
        self._runtime: Runtime = at.runtime
        changing = [np.arange(SETTINGS.size), at.energy, at.X.ravel(), at.gradient.ravel()]
        self._changing = np.concatenate(changing + at.changing)
        """The indices of the numbers that differ between iterations."""
        self._indices = Buffer.holding(at.runtime, self._changing, np.int32)
        self._source: np.ndarray | None = None

    def sent(self, numbers: np.ndarray) -> Any:
        """Returns `numbers` as a kernel's argument. It sends a step whole only once."""
        if not self._runtime.grid:
            return numbers
        if numbers is self._source:
            values = Buffer.holding(self._runtime, numbers[self._changing], numbers.dtype)
            self._exchange(values, is_sending=True)
        else:
            self._source, self._copy = (
                numbers,
                Buffer.holding(self._runtime, numbers, numbers.dtype),
            )
        return self._copy.array

    def fetch(self, numbers: np.ndarray) -> None:
        """Brings the energy and the gradient back into `numbers`."""
        if self._runtime.grid:
            values = Buffer(self._runtime, len(self._changing), numbers.dtype)
            self._exchange(values, is_sending=False)
            numbers[self._changing] = values.read_all()

    def _exchange(self, values: Buffer, is_sending: bool) -> None:
        given = {
            "numbers": self._copy.array,
            "indices": self._indices.array,
            "values": values.array,
        }
        _kernel(self._runtime.precision)(given | {"count": values.count, "is_sending": is_sending})


@cache
def _kernel(precision: str) -> Callable:
    real = PRECISIONS[precision]
    types = dict.fromkeys(("numbers", "values"), array_of(real)) | {"indices": array_of(ti.i32)}
    return make_kernel(
        "exchange", types | integers("count", "is_sending"), Arguments, _copy, real=real
    )


@ti.func
def _copy(given: Ref):
    for at in range(given.count):
        if given.is_sending:
            given.numbers[given.indices[at]] = given.values[at]
        else:
            given.values[at] = given.numbers[given.indices[at]]
