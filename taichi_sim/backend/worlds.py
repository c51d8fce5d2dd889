"""Batching: many worlds, or copies of a scene, in one kernel.

An array holds the rows of one world after another, or rows that all worlds share. `Worlds.enter`
adds a world's offset to all that a thread indexes, so physics kernels need no batch index.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend import gpu_scheduler
from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import MAX_ROWS, Buffer, Shape
from taichi_sim.backend.compiling import Tuning, make_kernel
from taichi_sim.backend.cpu_scheduler import COUNTERS
from taichi_sim.backend.expressions import Traced, element, named
from taichi_sim.backend.frontend import is_array_type
from taichi_sim.backend.runtime import Runtime, ThreadGrid

_TICKET, _STRIDES = 0, 1
"""Indices into `world_table`, which holds a counter, each array's stride, and the worlds to run."""
_SCHEDULE = integers("workers", "last_worlds", "helpers", "step_start", "step_stop")
"""The schedulers' arguments. On the CPU, `helpers` more threads join the `last_worlds`."""
LAUNCH_STEPS, LAUNCH_POINT_STEPS = 256, 2**22
"""Limits of one persistent launch. A card that drives a display ends a kernel after two seconds."""
SHARED_POINT_STEPS = 2**19
"""The limit of a CPU launch whose threads wait for each other. One that gave up joins the next."""


class OwnRows(Traced):
    """An array whose indices count from row `first`, where the current world starts."""

    def __init__(self, array: Any, first: Any = None) -> None:
        self._array, self.first = array, first

    def __getitem__(self, index: Any) -> Any:
        return element(self._array, self.first + index)

    def starting_at(self, index: Any) -> "OwnRows":
        """Returns a view from row `index`. The mask lets LLVM fold small offsets into addresses."""
        return OwnRows(self._array, named((self.first + index) & (MAX_ROWS - 1)))


class Worlds(Traced):
    """The worlds of a launch, as a kernel sees them while it is traced."""

    def __init__(self, arrays: Sequence[OwnRows], table: Any, count: Any) -> None:
        self._arrays, self._table, self.count = arrays, table, count

    def enter(self, place: Any, member: Any = 0) -> None:
        """Offsets all arrays to the world at index `place` of this launch, until the block ends.

        On a GPU, `member` is this thread's index among that world's threads.
        """
        self.member = named(member)
        world = named(element(self._table, _STRIDES + len(self._arrays) + place))
        for index, array in enumerate(self._arrays, _STRIDES):
            array.first = named(world * element(self._table, index))

    def take_ticket(self) -> Any:
        return ti.atomic_add(element(self._table, _TICKET), 1)


class BatchArguments:
    """The arguments of a kernel over a batch, given the `types` of those of one world."""

    def __init__(self, types: Mapping[str, Any], tuning: Tuning) -> None:
        self._widths = {
            name: getattr(kind.dtype, "n", 1) for name, kind in types.items() if is_array_type(kind)
        }
        # Taichi would keep a vector argument at an address that is not aligned for it.
        self._parts = {
            name: [f"{name}_{at}" for at in range(kind.n)]
            for name, kind in types.items()
            if tuning is Tuning.VECTORS and name not in self._widths and hasattr(kind, "n")
        }
        self._plain = {
            name: kind
            for name, kind in types.items()
            if name not in self._parts and name not in self._widths
        }
        self.types = {name: kind for name, kind in types.items() if name not in self._parts}
        self.types |= {part: types[name].dtype for name, own in self._parts.items() for part in own}
        self.types |= {"world_table": array_of(ti.i32), "world_count": ti.i32}

    def bundling(self, bundle: Callable) -> Callable:
        """Wraps a `bundle` of `make_kernel`, which then also gets the argument `worlds`."""
        return partial(_in_worlds, bundle, list(self._widths), self._parts)

    def values(
        self, runtime: Runtime, given: Mapping[str, Any], worlds: np.ndarray
    ) -> dict[str, Any]:
        """Returns the values for a launch on `worlds`. The arrays in `given` are `Buffer`s."""
        found, table = {name: given[name] for name in self._plain}, [0]
        for name, parts in self._parts.items():
            found |= zip(parts, given[name], strict=True)
        for name, width in self._widths.items():
            buffer = given[name]
            table.append(buffer.stride * buffer.width // width)
            found[name] = buffer.in_vectors_of(width)
        table_buffer = Buffer.holding(runtime, np.append(table, worlds), np.int32)
        return found | {"world_table": table_buffer.array, "world_count": len(worlds)}


class WorldKernel:
    """A kernel that takes steps in a batch, made as by `make_kernel`."""

    def __init__(
        self,
        name: str,
        types: Mapping[str, Any],
        bundle: Callable,
        body: Any,
        tuning: Tuning = Tuning.QUICK,
        real: Any = None,
    ) -> None:
        self._arguments = own = BatchArguments({**types, **_SCHEDULE}, tuning)
        self._launch = make_kernel(name, own.types, own.bundling(bundle), body, tuning, real)

    def run(
        self, runtime: Runtime, given: Mapping[str, Any], worlds: np.ndarray, steps: range
    ) -> None:
        """Runs `steps`, in their given order, in `worlds`. The arrays in `given` are `Buffer`s."""
        grid, useful = runtime.grid, given["useful_threads"]
        most = grid.most_worlds if grid else len(worlds)
        for some in (worlds[start : start + most] for start in range(0, len(worlds), most)):
            workers = _workers(runtime, useful, len(some))
            last = (len(some) - 1) % workers + 1
            helpers = min(workers, last * useful) - last
            schedule = dict(zip(_SCHEDULE, (workers, last, helpers, 0, 0), strict=True))
            arguments, length = self._values(runtime, {**given, **schedule}, some), len(steps)
            if grid or workers > len(some):
                length = _steps_per_launch(grid, len(some) * given["point_count"])
            if not grid:
                given["sync_counters"].clear()
            for start in range(0, len(steps), length):
                own = steps[start : start + length]
                if not grid:
                    arguments["world_table"][_TICKET] = 0
                elif grid.persistent and workers > 1:
                    given["sync_counters"].clear()
                first = min(own[0], own[-1])
                self._launch(arguments | {"step_start": first, "step_stop": first + len(own)})

    def compile_with(self, other: "WorldKernel") -> None:
        """Compiles this kernel and another that will be needed, if they can do so side by side."""

    def _values(
        self, runtime: Runtime, given: Mapping[str, Any], worlds: np.ndarray
    ) -> dict[str, Any]:
        return self._arguments.values(runtime, given, worlds)


def _in_worlds(
    bundle: Callable, arrays: list[str], parts: dict[str, list[str]], /, **arguments: Any
) -> Any:
    own = {name: OwnRows(arguments[name]) for name in arrays}
    worlds = Worlds(list(own.values()), *map(arguments.pop, ("world_table", "world_count")))
    vectors = {name: [*map(arguments.pop, each)] for name, each in parts.items()}
    return bundle(**arguments | own | vectors, worlds=worlds)


def counters(runtime: Runtime, steps: int, useful_threads: int) -> Shape:
    """Returns the shape of `sync_counters`, through which a world's threads wait for each other."""
    if runtime.grid:
        return Shape(gpu_scheduler.counter_count(_workers(runtime, useful_threads, 1)), np.int32)
    return Shape(steps * COUNTERS, np.int32)


def _workers(runtime: Runtime, useful_threads: int, worlds: int) -> int:
    """Returns the number of CPU threads for all worlds, or of GPU blocks for each world."""
    if not (grid := runtime.grid):
        return min(runtime.threads, worlds * useful_threads)
    # A lone world takes all blocks that turn out to fit. With several, the last would get too few.
    most = grid.most_worlds if worlds == 1 else grid.resident // worlds
    return max(min(math.ceil(useful_threads / grid.block), most), 1)


def _steps_per_launch(grid: ThreadGrid | None, points: int) -> int:
    if not grid:
        return max(SHARED_POINT_STEPS // points, 1)
    return max(min(LAUNCH_POINT_STEPS // points, LAUNCH_STEPS), 1) if grid.persistent else 1
