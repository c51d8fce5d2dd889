"""The CPU scheduler, whose threads run many steps within one kernel launch.

Launching a kernel and waking its threads cost more than a whole step of a small scene. A step is a
few phases. In each, threads claim work items from an atomic counter, and spin until all items are
done. The result is bitwise the same whichever thread takes an item.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref

BLOCK = 512
"""The fewest loop iterations that Taichi gives a thread. Only the first of a block does work."""
PHASES_PER_STEP = 32
CLAIMED, FROM_END, CLAIMS = 0, 1, 3
"""A phase's counters of work items: those claimed, and those taken from each of its two ends."""
DONE, COUNTERS = CLAIMS * PHASES_PER_STEP, (CLAIMS + 1) * PHASES_PER_STEP
"""Where a step's counts of finished items start, and the number of all its counters. Waiting
threads poll those, so they lie in other cache lines than the claims."""
SPIN_LIMIT = 100_000
"""The spins, plus some per point, after which a waiting thread leaves the launch to the others.
That is about a millisecond, which is less than the time slice of another process. The thread that
it waited for is sure to go on."""


@dataclass(frozen=True)
class Phase:
    """A part of a step, which all threads finish before any starts the next."""

    launch: Any
    """The `Launch` of the kind of physics that this phase belongs to."""
    count: Callable
    """Maps (launch, step) to the item count. It must stay fixed, as a thread may read it late."""
    run: Callable
    """A `ti.func` of (launch, step, item, passes), which does one work item."""
    on_gpu: Callable
    """Maps (launch, passes) to the same work as loops for `gpu_scheduler.py`."""
    passes: tuple = ()


@dataclass(frozen=True)
class Stages:
    """What one kind of physics adds to a step."""

    phases: tuple[Phase, ...] = ()
    after_placing: tuple = ()
    """The `SerialPass`es that run once the obstacles are placed, and before all phases."""
    before_sensors: tuple = ()
    after_sensors: tuple = ()
    """Those that run after all phases, on either side of the reading of the force sensors."""
    placing: tuple = ()
    sensors: tuple = ()
    """The obstacles' own passes at those two points."""
    places_obstacles: bool = False
    """Whether nothing else reads the obstacles, and it places them itself where it needs them."""


def once(launch: Any, step: Any) -> int:
    return 1


@ti.func
def run_steps(launch: Ref, take_step: Ref, phases: Ref, backward: Ref):
    """`take_step(phases, launch, worker, place, step, end)` is `run_phase` for a whole step."""
    for index in range(launch.workers * BLOCK):
        if index % BLOCK == 0:
            launch.keep_arguments()
            # Each worker takes whole worlds. One that finds none left joins those still running.
            ticket = launch.worlds.take_ticket()
            while ticket < launch.worlds.count + launch.helpers:
                place, end, extra = ticket, 0, ticket - launch.worlds.count
                if extra >= 0:
                    last = launch.last_worlds
                    place, end = launch.worlds.count - 1 - extra % last, 1 - extra // last % 2
                launch.worlds.enter(place)
                working, done = 1, 0
                while working and done < launch.step_stop - launch.step_start:
                    step = launch.step_start + done
                    if ti.static(backward):
                        step = launch.step_stop - 1 - done
                    working = take_step(phases, launch, index // BLOCK, place, step, end)
                    done += 1
                ticket = launch.worlds.take_ticket()


@ti.func
def take_fused_step(phases: Ref, launch: Ref, worker: Index, place: Index, step: Index, end: Index):
    working = 1
    for number, phase in ti.static(enumerate(phases)):
        if working:
            working = run_phase(phase, step, number, end)
    return working


@ti.func
def run_phase(phase: Ref, step: Index, number: Index, end: Index):
    """Works on a phase, and returns whether it ended before this thread gave up waiting.

    A thread always takes items from the same `end`, so much of their data is in its own cache.
    """
    launch = phase.launch
    at, done = COUNTERS * step + CLAIMS * number, COUNTERS * step + DONE + number
    count = phase.count(launch, step)
    claimed = ti.atomic_add(launch.sync_counters[at + CLAIMED], 1)
    while claimed < count:
        taken = ti.atomic_add(launch.sync_counters[at + FROM_END + end], 1)
        phase.run(launch, step, count - 1 - taken if end else taken, phase.passes)
        ti.atomic_add(launch.sync_counters[done], 1)
        claimed = ti.atomic_add(launch.sync_counters[at + CLAIMED], 1)
    spins_left = SPIN_LIMIT + 20 * launch.point_count
    # Taichi has no volatile load, but LLVM turns this atomic into one, which writes nothing.
    while spins_left > 0 and ti.atomic_or(launch.sync_counters[done], 0) < count:
        spins_left -= 1
    return int(spins_left > 0)
