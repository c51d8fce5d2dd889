"""What a run keeps for its backward pass: every step if that fits in memory, or checkpoints."""

import math
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from taichi_sim.backend import cuda
from taichi_sim.backend.runtime import Runtime
from taichi_sim.errors import InputError
from taichi_sim.model.memory import SHARES, default_budget
from taichi_sim.solvers.base import Solver, StepRange, StepResult

STEP_RANGE_BYTES = 80 * 2**20
"""The most bytes that one `advance` saves. Vulkan promises no buffer above 128 MiB, and a kernel
that returns often lets Ctrl-C through."""
CPU_STEP_RANGE_STATES, CPU_STEP_RANGE_BYTES = 12, 2**30
"""On the CPU the limit grows to hold 12 saved steps, but not beyond 1 GiB. Each range also
copies and saves its first state, which short ranges would do too often."""
CUDA_STEP_RANGE_BYTES = 2**31
"""The limit on CUDA, where the host waits for the card after each range."""


@dataclass(frozen=True)
class Checkpoints:
    every: int | None = None
    """Steps between checkpoints. By default they follow from the budget."""
    budget: int | None = None
    """The memory budget [bytes]. Without `every`, a run that fits is not computed twice."""

    def bytes_on(self, runtime: Runtime) -> int:
        if self.budget:
            return int(self.budget)
        if runtime.device == "cuda":  # The steps and the checkpoints lie on the card.
            return cuda.memory_bytes() // 4
        return default_budget()

    def __post_init__(self) -> None:
        for key, value in (("checkpoint_every", self.every), ("memory_budget", self.budget)):
            if value is not None and not (isinstance(value, Real) and 1 <= float(value) < math.inf):
                raise InputError(f"must be a number of at least 1, but is {value!r}", key=key)


class History:
    """Takes a batch's step ranges through the solver, and later yields them backwards."""

    def __init__(
        self,
        solver: Solver,
        worlds: int,
        checkpoints: Checkpoints | None = None,
        is_whole_run: bool = False,
    ) -> None:
        """Without `checkpoints` it keeps nothing. A whole run that fits is not computed twice."""
        self._solver, self._is_keeping = solver, bool(checkpoints)
        checkpoints = checkpoints or Checkpoints()
        self._every, self._step_bytes = int(checkpoints.every or 0), solver.bytes_per_saved_step
        budget, schedule = checkpoints.bytes_on(solver.runtime) // worlds, solver.model.schedule
        self._share = budget // SHARES
        """The bytes that each world may spend on checkpoints, and as many on saved steps."""
        self._most_checkpoints = max(self._share // solver.state_bytes, 2)
        limit = CUDA_STEP_RANGE_BYTES if solver.runtime.device == "cuda" else STEP_RANGE_BYTES
        if solver.runtime.device == "cpu":
            wanted = CPU_STEP_RANGE_STATES * self._step_bytes * worlds
            limit = max(limit, min(wanted, CPU_STEP_RANGE_BYTES))
        self._longest = max(min(limit // worlds, self._share) // self._step_bytes - 1, 1)
        total = 0
        if is_whole_run:  # Each step range also saves the state that it starts from.
            ranges = np.ceil(np.diff(schedule.frame_steps, prepend=0) / self._longest)
            total = (schedule.steps + int(ranges.sum())) * self._step_bytes
        fits = self._every >= schedule.steps if self._every else total <= budget
        self._saves_all = self._is_keeping and is_whole_run and fits
        self._spacing = max(self._share, total // self._most_checkpoints)
        """The most bytes of steps between two checkpoints."""
        self._saved: list[tuple[Any, np.ndarray]] = []
        self._segments: list[list[StepRange]] = []
        """The step ranges from each checkpoint on. Only the first of each has its states."""
        self._steps, self._since, self._latest = 0, 0, None

    def step_ranges(self, steps: int, breaks: Iterable[int]) -> list[range]:
        """Divides the next `steps`, so that no range crosses a break or a user's checkpoint."""
        every = range(-self._steps % self._every, steps, self._every) if self._every else ()
        found = []
        for start, stop in pairwise(sorted({0, *breaks, *every, steps})):
            length = math.ceil((stop - start) / math.ceil((stop - start) / self._longest))
            found += [range(at, min(at + length, stop)) for at in range(start, stop, length)]
        return found

    def advance(self, step_range: StepRange) -> StepResult:
        result = self._solver.advance(step_range, self._saves_all)
        finished = step_range.alive.copy()
        finished[list(result.failures)] = False
        if self._saves_all:
            self._saved.append((result.saved, finished))
        elif self._is_keeping:
            self._since += self._bytes([step_range])
            is_due = self._steps % self._every == 0 if self._every else self._since > self._spacing
            if is_due or step_range.states is not self._latest:  # An edit cannot be recomputed.
                self._segments.append([replace(step_range, alive=finished)])
                self._since = self._bytes([step_range])
            else:
                self._segments[-1].append(replace(step_range, states=None, alive=finished))
            self._latest = result.states
        self._steps += step_range.steps
        return result

    def backwards(self) -> Iterator[tuple[Any, np.ndarray]]:
        """Yields what each step range saved and which worlds finished it, from last to first."""
        self._step_bytes = self._solver.bytes_per_saved_step  # The contact lists may have grown.
        yield from reversed(self._saved)
        for segment in reversed(self._segments):
            yield from self._recomputed(segment[0].states, segment)

    def _recomputed(
        self, states: Any, segment: list[StepRange]
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Saves a segment that fits. One that does not is split, at checkpoints of its own."""
        if self._bytes(segment) <= self._share or len(segment) == 1:
            saved = []
            for each in segment:
                result = self._solver.advance(replace(each, states=states), keep=True)
                states = result.states
                saved.append((result.saved, each.alive))
            yield from reversed(saved)
            return
        fitting = self._share // self._bytes([max(segment, key=lambda each: each.steps)])
        size = max(fitting, math.ceil(len(segment) / self._most_checkpoints))
        starts = []
        for at, each in enumerate(segment):
            if at % size == 0:
                starts.append((states, segment[at : at + size]))
            if at < (len(segment) - 1) // size * size:
                states = self._solver.advance(replace(each, states=states), keep=False).states
        for start in reversed(starts):
            yield from self._recomputed(*start)

    def _bytes(self, step_ranges: list[StepRange]) -> int:
        return sum(each.steps + 1 for each in step_ranges) * self._step_bytes


class FrameHistory(History):
    """One frame of a run whose length is not known. It saves its steps while those of all living
    frames fit in half the budget, and else keeps only checkpoints."""

    _held: ClassVar[Counter[str]] = Counter()
    """The bytes that living frames have saved, by device."""

    def __init__(self, solver: Solver, worlds: int) -> None:
        super().__init__(solver, worlds, Checkpoints())
        self._worlds = worlds

    def step_ranges(self, steps: int, breaks: Iterable[int]) -> list[range]:
        found, runtime = super().step_ranges(steps, breaks), self._solver.runtime
        size = self._worlds * (steps + len(found)) * self._step_bytes
        if not self._steps:
            room = Checkpoints().bytes_on(runtime) // 2
            self._saves_all = self._held[runtime.device] + size <= room
        if self._saves_all:
            self._held[runtime.device] += size
            weakref.finalize(self, self._held.subtract, {runtime.device: size})
        return found
