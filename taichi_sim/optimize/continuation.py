"""Splits a stage into continuation steps, within each of which the loss function is fixed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from taichi_sim.optimize.horizons import HORIZONS
from taichi_sim.rollout.world import Continuation
from taichi_sim.scene.job import Job

LEVELS = 5
"""The number of levels over which a projection is sharpened or contact smoothing is reduced."""


@dataclass(frozen=True)
class ContinuationStep:
    continuation: Continuation
    iterations: range
    """The iterations that use it, counted from the start of the stage."""


def continuation_steps(
    job: Job, index: int, horizons: Sequence[float] = ()
) -> Iterator[ContinuationStep]:
    stage = job.stages[index]
    counts = [each.iterations for each in job.stages]
    sharpens = any(
        each.projected and len({*(each.sharpness or (0, 1))}) > 1
        for each in job.parameters.values()
    )

    def continuation(iteration: int) -> Continuation:
        sharpening = _level(sum(counts[:index]) + iteration, sum(counts)) if sharpens else 1.0
        return Continuation(
            sharpening, stage.anneal_smoothing ** (1 - _level(iteration, stage.iterations))
        )

    early = [each for each in horizons for _ in range(HORIZONS[each])]

    def with_horizon(iteration: int) -> Continuation:
        own = early[iteration] if iteration < len(early) else 1.0
        return replace(continuation(iteration), horizon=own)

    for each, group in groupby(range(stage.iterations), with_horizon):
        members = list(group)
        yield ContinuationStep(each, range(members[0], members[-1] + 1))


def _level(iteration: int, count: int) -> float:
    """Returns an iteration's level, from 0 to 1. The last iteration always has 1."""
    return (LEVELS * (iteration + 1) - 1) // count / (LEVELS - 1)
