"""Derivatives along directions of the parameters, by worlds that follow one another closely.

A follower's implicit steps are the tangents of its leader's, and share its factorisations. Its
explicit steps are run as they are, in f64: a difference of two runs costs less than a tangent.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from taichi_sim.errors import CrossingError
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.loss import CaseLoss, Loss, Trial
from taichi_sim.optimize.space import Space
from taichi_sim.rollout.batch import MAX_POINTS, Batch
from taichi_sim.rollout.recording import record
from taichi_sim.rollout.tape import refuse_open_tape
from taichi_sim.rollout.world import AS_STATED, Continuation, World

ONE_SIDED, CENTRAL, IN_F32 = 1e-6, 1e-5, 3e-3
"""Steps, as fractions of the parameters' sizes. The first leaves a relative error of about 1e-5."""
LONGEST, SHRINKING, MOST_STEPS = 1e-3, 8, 7
"""The first of the central differences that are extrapolated, and how the later ones follow."""
EXACT = 1e-10
"""The relative error at which the extrapolation stops."""

Measure = Callable[[CaseLoss, World, Series], np.ndarray]
"""Takes a run to a flat array of what is to be differentiated."""


class Neighbourhood:
    """The runs of one world of a job's case, at and closely around some values."""

    def __init__(self, trial: Trial, measure: Measure) -> None:
        self.case, self.world, self._measure = trial.case, trial.world(), measure
        self._is_f32 = self.case.solver.runtime.precision == "f32"
        self._sizes = _sizes(self.world, self._is_f32)
        self.series: Series = {}
        """What the leader has recorded, once `slopes` has run it."""

    def slopes(self, directions: Sequence[Values], is_exact: bool) -> np.ndarray:
        """Returns the measure's derivatives, (directions, size). Unless `is_exact`, they have about
        five digits, for a tenth of the runs. It raises a DivergenceError as a run does."""
        lengths = np.array([self._length(each) for each in directions])
        units = [
            {name: each / length for name, each in direction.items()}
            for direction, length in zip(directions, lengths, strict=True)
        ]
        while True:
            try:
                return lengths[:, None] * self._slopes(units, is_exact)
            except CrossingError:
                if not self.world.may_stiffen:
                    raise
                self.world = self.world.stiffened()

    def _length(self, direction: Values) -> float:
        return max(np.abs(each / self._sizes[name]).max() for name, each in direction.items()) or 1

    def _slopes(self, units: list[Values], is_exact: bool) -> np.ndarray:
        self.series = {}
        if not units:
            (self.series,) = self._recorded([self.world])
            return np.zeros((0, self._measure(self.case, self.world, self.series).size))
        if self._is_f32:
            return self._central(units, IN_F32)
        if not is_exact:
            steps = self._steps(units, ONE_SIDED)
            steps = np.where(steps[0], steps[0], steps[1])
            ends = self._measured(units, steps[None])[0]
            return (ends - self._measure(self.case, self.world, self.series)) / steps[:, None]
        if self.world.model.scene.is_implicit:  # Only what lies around the steps is differenced.
            return self._central(units, CENTRAL)
        return self._extrapolated(units)

    def _central(self, units: list[Values], step: float) -> np.ndarray:
        ahead, behind = self._measured(units, steps := self._steps(units, step))
        return (ahead - behind) / (steps[0] - steps[1])[:, None]

    def _steps(self, units: list[Values], step: float) -> np.ndarray:
        """Returns the steps ahead and behind, (2, units). One that the scene forbids, as to a
        friction below zero, is 0."""
        values, bindings = self.world.values, self.world.model.parameters.bindings

        def allows(unit: Values, own: float) -> bool:
            return all(bindings[n].quantity.allows(values[n] + own * unit[n]) for n in unit)

        allowed = np.array([[allows(each, own) for each in units] for own in (step, -step)])
        return np.array([[step], [-step]]) * (allowed | ~allowed.any(axis=0))

    def _extrapolated(self, units: list[Values]) -> np.ndarray:
        """Shortens the step until rounding takes over, with Richardson's extrapolation. Contact
        needs far shorter steps than elasticity does."""
        last, estimates = self._central(units, LONGEST), []
        for at in range(1, MOST_STEPS):
            own = self._central(units, LONGEST / SHRINKING**at)
            estimates.append(own + (own - last) / (SHRINKING**2 - 1))
            errors, last = np.linalg.norm(np.diff(estimates, axis=0), axis=2), own
            if at > 1 and np.all(errors.min(axis=0) <= EXACT * np.linalg.norm(own, axis=1)):
                break
        # Two differences that are mostly rounding may be equal by chance, and are not exact for it.
        size = np.linalg.norm(self._measure(self.case, self.world, self.series))
        steps = LONGEST / SHRINKING ** np.arange(1, len(errors) + 1)
        errors = np.maximum(errors, np.finfo(float).eps * size / steps[:, None])
        return np.array(estimates)[errors.argmin(axis=0), range(len(units))]

    def _measured(self, units: list[Values], steps: np.ndarray) -> np.ndarray:
        """Returns the measures at these steps along the units, (steps, units, size)."""
        leader, found = self.world, list[np.ndarray]()
        changes = [
            {name: step * each for name, each in unit.items()}
            for row in steps
            for step, unit in zip(row, units, strict=True)
        ]
        most = max(MAX_POINTS // leader.model.points - 1, 1)
        for start in range(0, len(changes), most):
            worlds = [leader, *map(leader.follower, changes[start : start + most])]
            self.series, *others = self._recorded(worlds)
            found += map(self._measure, [self.case] * len(others), worlds[1:], others)
        return np.reshape(found, (len(steps), len(units), -1))

    def _recorded(self, worlds: list[World]) -> list[Series]:
        if not self.case.reads_the_run:
            return [{} for _ in worlds]
        batch = Batch(worlds, None, [self.case.case.windows] * len(worlds))
        found = record(batch, [self.case.recording] * len(worlds))
        batch.raise_failure()
        return found


def _sizes(world: World, is_f32: bool) -> Values:
    """Returns the change of each value over which a run may change by much. Wide bounds do not make
    that larger than the value, unless rounding in f32 would hide a shorter step."""
    rates = Space(world.model.parameters).rates(world.values)
    if is_f32:
        return {name: np.abs(each) for name, each in rates.items()}
    return {
        name: np.clip(np.abs(world.values[name]), 1e-3 * np.abs(each), np.abs(each))
        for name, each in rates.items()
    }


def trials_of(loss: Loss, values: Mapping[str, Any], continuation: Continuation) -> list[Trial]:
    """Returns each world of each case that the loss counts."""
    refuse_open_tape("a problem")
    return [each for case in loss.counted for each in case.trials(values, continuation)]


def loss_and_slope(loss: Loss, values: Mapping[str, Any], direction: Values) -> tuple[float, float]:
    def measure(case: CaseLoss, world: World, series: Series) -> np.ndarray:
        return np.array([case.judge(world, series, False)[0].loss / len(case.case.draws)])

    total = np.zeros(2)
    for trial in trials_of(loss, values, AS_STATED):
        each = Neighbourhood(trial, measure)
        slope = each.slopes([direction], is_exact=True)
        total += measure(each.case, each.world, each.series).item(), slope.item()
    return float(total[0]), float(total[1])
