"""A step kernel on the CPU whose phases are compiled apart, and called through a table.

Compile time grows faster than a kernel's size. Phases that are apart also compile side by side,
serve any number of threads, and are reused by other scenes that have the same kind of physics.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend import intrinsics
from taichi_sim.backend.arguments import array_of
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.code_generation import Library
from taichi_sim.backend.compile_helpers import compile_side_by_side
from taichi_sim.backend.compiling import Kernel, Tuning
from taichi_sim.backend.cpu_scheduler import run_phase, run_steps
from taichi_sim.backend.expressions import Arguments, Index, Ref
from taichi_sim.backend.frontend import config, program
from taichi_sim.backend.native import KernelContext
from taichi_sim.backend.overriding import overridden
from taichi_sim.backend.runtime import Runtime
from taichi_sim.backend.worlds import BatchArguments, WorldKernel

_PLACE, _STEP, _END, _NUMBER, _WORKING = range(5)
_CALL = 32
"""What a thread passes to a phase and gets back, and the length of its own part of `calls`."""
_CALLS = {"calls": array_of(ti.i32)}


def phase_arguments(types: Mapping[str, Any]) -> BatchArguments:
    return BatchArguments({**types, **_CALLS}, Tuning.VECTORS)


class PhaseKernel(Kernel):
    """One phase. `bundle` returns an object that has it as `phase`."""

    most_arguments = 1000

    def __init__(self, name: str, arguments: BatchArguments, bundle: Callable, real: Any) -> None:
        own = arguments.types, arguments.bundling(bundle)
        super().__init__(name, *own, _serve, Tuning.VECTORS, real)
        self.arguments = arguments
        self._loaded: tuple[Any, Library | None] = None, None

    def recipe(self) -> tuple:
        with _as_one_iteration():
            return super().recipe()

    def library(self) -> Library:
        running, library = self._loaded
        if running is not program() or not library:
            with _as_one_iteration():
                library = Library(self.machine_code())
            assert len(library.tasks()) == 1, "code outside its loop would never run"
            self._loaded = program(), library
        return library


def _as_one_iteration() -> AbstractContextManager:
    """Makes a loop's function run one iteration. On one thread Taichi would drop the atomics."""
    return overridden(config(), make_cpu_multithreading_loop=False, cpu_max_num_threads=2)


@ti.func
def _serve(own: Ref):
    """The loop never runs: each worker calls its body. Outside a loop, Taichi drops atomics."""
    for worker in range(2**16):
        launch = own.phase.launch
        launch.keep_arguments()
        launch.worlds.enter(0)
        call = launch.calls.starting_at(worker * _CALL)
        launch.worlds.enter(call[_PLACE])
        call[_WORKING] = run_phase(own.phase, call[_STEP], call[_NUMBER], call[_END])


class LinkedKernel(WorldKernel):
    """Runs phases in the given order. The functions that make them must be picklable."""

    def __init__(self, makers: Sequence[Callable[[], PhaseKernel]], backward: bool) -> None:
        types = {"phase_table": array_of(ti.u64), "phase_count": ti.i32, **_CALLS}
        super().__init__("steps", types, _Steps, _run_backward if backward else _run_forward)
        self._makers, self._lock, self._program = makers, threading.Lock(), None

    def run(
        self, runtime: Runtime, given: Mapping[str, Any], worlds: np.ndarray, steps: range
    ) -> None:
        with self._lock:
            if self._program is not program():
                self._link(runtime)
            super().run(runtime, {**given, **self._own}, worlds, steps)

    def compile_with(self, other: WorldKernel) -> None:
        if isinstance(other, LinkedKernel) and other._program is not program():
            compile_side_by_side([*self._makers, *other._makers])

    def _link(self, runtime: Runtime) -> None:
        self._libraries = compile_side_by_side(self._makers)
        phases = [make() for make in self._makers]
        self._contexts = {each.arguments: KernelContext(each.types) for each in phases}
        table = [
            (library.address("function_body"), self._contexts[each.arguments].address)
            for each, library in zip(phases, self._libraries, strict=True)
        ]
        self._own = {
            "phase_table": Buffer.holding(runtime, table, np.uint64),
            "phase_count": len(table),
            "calls": Buffer(runtime, runtime.threads * _CALL, np.int32),
        }
        self._program = program()

    def _values(
        self, runtime: Runtime, given: Mapping[str, Any], worlds: np.ndarray
    ) -> dict[str, Any]:
        kept = []  # The phases' arrays must outlive the launch.
        for arguments, context in self._contexts.items():
            kept.append(arguments.values(runtime, given, worlds))
            context.fill(kept[-1])
        return super()._values(runtime, given, worlds) | {"kept": kept}


class _Steps(Arguments):
    def keep_arguments(self) -> None:
        """It has too few arguments for a copy to pay."""


@ti.func
def _run_forward(launch: Ref):
    run_steps(launch, _call_phases, launch.phase_table, False)


@ti.func
def _run_backward(launch: Ref):
    run_steps(launch, _call_phases, launch.phase_table, True)


@ti.func
def _call_phases(table: Ref, launch: Ref, worker: Index, place: Index, step: Index, end: Index):
    call, number = launch.calls.starting_at(worker * _CALL), 0
    call[_PLACE], call[_STEP], call[_END], call[_WORKING] = place, step, end, 1
    while call[_WORKING] and number < launch.phase_count:
        call[_NUMBER] = number
        entry = table.starting_at(2 * number)
        intrinsics.call("invoke", [entry[0], entry[1], worker], [])
        number += 1
    return call[_WORKING]
