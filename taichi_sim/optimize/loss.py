"""A job as a function of its parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.checkpoints import Checkpoints
from taichi_sim.engine.fields import borrow_field
from taichi_sim.engine.rollout import Output, TapedRollout, refuse_open_tape
from taichi_sim.model.jobs import JobModel
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.objectives import Term


class Loss:
    def __init__(self, prepared: JobModel, checkpoints: Checkpoints) -> None:
        self.job, self.model = prepared.job, prepared.model
        self.rollout = TapedRollout(self.model, checkpoints, particles=False)
        runtime, times = self.rollout.stepper.runtime, self.model.schedule.frame_times
        self._probes = self.rollout.field(Output("probes", 0, len(self.model.probes.names), True))
        self._total = borrow_field(self, runtime, (), None, needs_grad=True)
        # The weights' common factor stays out of the kernels, where f32 might not hold it.
        self._scale = max(abs(term.weight) for term in self.job.objective) or 1.0
        self._terms = [
            Term(samples, spec.weight / self._scale, times, runtime)
            for samples, spec in zip(prepared.terms, self.job.objective, strict=True)
        ]

    @property
    def terms(self) -> dict[str, float]:
        """Of the latest evaluation, without their weights."""
        return {term.name: float(term.value[None]) for term in self._terms}

    def value(self, values: Mapping[str, Any]) -> float:
        refuse_open_tape("a problem")
        self._evaluate(values)
        return self._scale * float(self._total[None])

    def value_and_grad(self, values: Mapping[str, Any]) -> tuple[float, Values]:
        refuse_open_tape("a problem")
        self.rollout.stepper.runtime.require_alive()
        # The rollout clears its own gradients, and the user's fields are not ours to clear.
        with ti.ad.Tape(self._total, clear_gradients=False):
            self._evaluate(values)
        assert self.rollout.gradient is not None
        gradient = {
            name: np.asarray(self._scale * each) for name, each in self.rollout.gradient.items()
        }
        return self._scale * float(self._total[None]), gradient

    def _evaluate(self, values: Mapping[str, Any]) -> None:
        self.rollout.run(values)
        self._total[None] = 0
        for term in self._terms:
            term.add_to(self._total, self._probes)
