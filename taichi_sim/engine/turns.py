"""How CPU threads share many steps within one kernel.

A launch and the waking of threads cost more than a whole step of a small scene. So the threads stay
in the kernel. A step is a few turns; in each, threads claim pieces of work from a counter, and spin
until all are done. Which thread takes a piece changes no bit of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import taichi as ti

from taichi_sim.engine.frontend import Index, Ref

BLOCK = 512
"""Taichi gives a thread at least this many rounds of a parallel loop. The first is the worker."""
TURNS_PER_STEP = 16
PATIENCE = 1_000_000
"""Spins, plus some for each point, after which a waiting thread leaves the rest to the others.
That happens when the cores are oversubscribed. The thread that it waited for is sure to go on."""


@dataclass(frozen=True)
class Turn:
    launch: Any
    """The kernel's arguments, as its kind of physics sees them."""
    count: Callable
    """Of (launch, step): the pieces. It must not change later, as a late thread reads it late."""
    run: Callable
    """A `ti.func` of (launch, step, piece, passes)."""
    on_gpu: Callable
    """A `ti.func` of (launch, passes) that does all the pieces of one step."""
    passes: tuple = ()


@dataclass(frozen=True)
class Stages:
    """What one kind of physics adds to a step."""

    turns: tuple[Turn, ...] = ()
    followers: tuple = ()
    """Chores that need the obstacles in place, or their adjoints."""


def once(launch: Any, step: Any) -> int:
    return 1


@ti.func
def run_steps(launch: Ref, turns: Ref, backward: Ref):
    ti.static_assert(len(turns) <= TURNS_PER_STEP)
    for index in range(launch.workers * BLOCK):
        if index % BLOCK == 0:
            # Each worker takes whole worlds. Where those are too few, several join in one.
            ticket = launch.worlds.take_ticket()
            while ticket < ti.max(launch.worlds.count, launch.workers):
                launch.worlds.enter(ticket % launch.worlds.count)
                _work(launch, turns, backward)
                ticket = launch.worlds.take_ticket()


@ti.func
def _work(launch: Ref, turns: Ref, backward: Ref):
    working, done = True, 0
    while working and done < launch.step_stop - launch.step_start:
        step = launch.step_stop - 1 - done if ti.static(backward) else launch.step_start + done
        for number, turn in ti.static(enumerate(turns)):
            if working:
                working = _take_turn(launch, step, number, turn)
        done += 1


@ti.func
def _take_turn(launch: Ref, step: Index, number: Index, turn: Ref):
    """Whether the turn ended before this thread's patience ran out."""
    claimed, count = 2 * (step * TURNS_PER_STEP + number), turn.count(turn.launch, step)
    piece = ti.atomic_add(launch.turns[claimed], 1)
    while piece < count:
        turn.run(turn.launch, step, piece, turn.passes)
        ti.atomic_add(launch.turns[claimed + 1], 1)
        piece = ti.atomic_add(launch.turns[claimed], 1)
    patience = PATIENCE + 20 * launch.point_count
    while patience > 0 and ti.atomic_max(launch.turns[claimed + 1], 0) < count:
        patience -= 1
    return patience > 0
