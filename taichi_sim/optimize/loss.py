"""A job as a function of its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.checkpoints import Checkpoints
from taichi_sim.engine.fields import borrow_field
from taichi_sim.engine.integrators import make_stepper
from taichi_sim.engine.recording import IN_FIELDS, Recording
from taichi_sim.engine.rollout import refuse_open_tape
from taichi_sim.engine.trajectory import AS_STATED, Easing, Trajectory
from taichi_sim.model.jobs import CaseModel, JobModel
from taichi_sim.model.model import value_and_grad
from taichi_sim.model.objectives.terms import Series
from taichi_sim.model.parameters import Values
from taichi_sim.scene.scene import Scene

OwnObjective = Callable[[Recording, Any], None]
"""The user's: it launches kernels that add to a loss field."""


@dataclass(frozen=True)
class Evaluation:
    loss: float
    terms: dict[str, float]
    """Without their weights."""
    gradient: Values
    """Empty, unless it was asked for."""


class CaseLoss:
    def __init__(self, case: CaseModel, checkpoints: Checkpoints, own: OwnObjective | None) -> None:
        self.case, self.stepper, self._checkpoints, self._own = (
            case,
            make_stepper(case.model),
            checkpoints,
            own,
        )
        self._read = {term.series for term in case.terms.values() if term.series}
        self.recording = Recording(
            self.stepper, {"probes", *self._read, *(IN_FIELDS if own else ())}
        )
        self._own_loss = borrow_field(self, self.stepper.runtime, (), None) if own else None
        # The weights' common factor stays out of the engine, where f32 might not hold it.
        self._scale = 1.0 if own else max(map(abs, case.weights.values()), default=0) or 1.0
        self.adjoint_norms = np.zeros(0)
        """Of the latest gradient; see `Trajectory`."""

    def evaluate(
        self, values: Mapping[str, Any], easing: Easing = AS_STATED, differentiate: bool = False
    ) -> Evaluation:
        refuse_open_tape("a problem")
        checkpoints, case = self._checkpoints if differentiate else None, self.case
        trajectory = Trajectory(self.stepper, values, checkpoints, easing, case.windows)
        self.recording.record(trajectory)
        series, terms = self.recording.series, {}
        for name, term in case.terms.items():
            terms[name] = float(term.value(series.get(term.series or ""), trajectory.numbers))
        loss = sum(case.weights[name] * value for name, value in terms.items())
        if self._own:
            terms["own"] = self._run_own(self._own, differentiate)
            loss += terms["own"]
        return Evaluation(loss, terms, self._gradient(trajectory, easing) if differentiate else {})

    def sensitivities(self, values: Mapping[str, Any], easing: Easing) -> np.ndarray:
        """The size of the loss's gradient by each position of each frame: (frames, points)."""
        trajectory = Trajectory(self.stepper, values, self._checkpoints, easing, self.case.windows)
        trajectory.sensitivities = sizes = np.zeros(
            (len(trajectory.adjoint_norms), self.case.model.points)
        )
        self.recording.record(trajectory)
        if self._own:
            self._run_own(self._own, differentiate=True)
        self._gradient(trajectory, easing)
        return self._scale * sizes

    def _gradient(self, trajectory: Trajectory, easing: Easing) -> Values:
        case, series, scale = self.case, self.recording.series, self._scale

        def total(arrays: dict) -> Any:
            numbers = case.model.parameters.numbers_of(arrays, easing.sharpening)
            return sum(
                case.weights[name] / scale * term.value(arrays.get((term.series,)), numbers)
                for name, term in case.terms.items()
            )

        # A series goes by a tuple, so that no parameter's name can be the same.
        bars = value_and_grad(
            total, {**trajectory.values, **{(name,): series[name] for name in self._read}}
        )[1]
        seeds: Series = self.recording.cotangents()
        for name in self._read:
            seeds[name] = seeds.get(name, 0) + bars[name,]
        gradient = trajectory.gradient(seeds)
        self.adjoint_norms = scale * trajectory.adjoint_norms
        return {name: np.asarray(scale * (each + bars[name])) for name, each in gradient.items()}

    def _run_own(self, own: OwnObjective, differentiate: bool) -> float:
        loss: Any = self._own_loss
        loss[None] = 0
        if differentiate:
            with ti.ad.Tape(loss):
                own(self.recording, loss)
        else:
            own(self.recording, loss)
        return float(loss[None])


class Loss:
    """The sum over the cases that are not held out."""

    def __init__(
        self, prepared: JobModel, checkpoints: Checkpoints, own: OwnObjective | None = None
    ) -> None:
        self.prepared, self.job, self.model, self.own = prepared, prepared.job, prepared.model, own
        self.cases = [CaseLoss(case, checkpoints, own) for case in prepared.cases]
        self.counted = [each for each in self.cases if not each.case.held_out]

    def evaluate(
        self, values: Mapping[str, Any], easing: Easing = AS_STATED, differentiate: bool = False
    ) -> Evaluation:
        parts = {
            each.case.name: each.evaluate(values, easing, differentiate) for each in self.counted
        }
        first, *others = parts.values()
        terms = first.terms | {
            f"{case}.{name}": value
            for case, part in list(parts.items())[1:]
            for name, value in part.terms.items()
        }
        gradient = {
            name: np.asarray(sum((part.gradient[name] for part in others), each))
            for name, each in first.gradient.items()
        }
        return Evaluation(sum(part.loss for part in parts.values()), terms, gradient)

    def of_scenes(self, scene_of: Callable[[CaseModel], Scene]) -> float:
        """The loss, with each case's scene replaced by a plain one."""
        cases = (each.case.of_scene(scene_of(each.case)) for each in self.counted)
        return sum(CaseLoss(case, Checkpoints(), self.own).evaluate({}).loss for case in cases)
