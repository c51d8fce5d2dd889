"""A run as one operation on `ti.ad.Tape`, whose results are fields with gradients."""

from collections.abc import Mapping
from typing import Any

import taichi as ti

from taichi_sim.engine.checkpoints import Checkpoints
from taichi_sim.engine.frontend import open_tape
from taichi_sim.engine.integrators import make_stepper
from taichi_sim.engine.recording import IN_FIELDS, Recording
from taichi_sim.engine.trajectory import Trajectory
from taichi_sim.errors import Error
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import Values


class TapedRollout:
    def __init__(self, model: Model, checkpoints: Checkpoints) -> None:
        self._stepper, self._checkpoints = make_stepper(model), checkpoints
        self.recording = Recording(self._stepper, IN_FIELDS)
        self.gradient: Values | None = None
        """Set when a Tape has gone back through the rollout."""
        self._trajectory: Trajectory | None = None
        self._tape = None

    def run(self, values: Mapping[str, Any]) -> None:
        tape = open_tape()
        if tape is not None and tape is self._tape:
            raise Error("a second call under one Tape would overwrite the first: use two rollouts")
        self._tape = tape
        _operation(self, values, tape is not None)

    def _forward(self, values: Mapping[str, Any], differentiable: bool) -> None:
        self._trajectory = self.gradient = None
        trajectory = Trajectory(
            self._stepper, values, self._checkpoints if differentiable else None
        )
        self.recording.record(trajectory)
        self._trajectory = trajectory

    def _backward(self) -> None:
        trajectory, self._trajectory = self._trajectory, None
        if trajectory:  # else the forward pass raised, and the Tape goes back regardless
            self.gradient = trajectory.gradient(self.recording.cotangents())


@ti.ad.grad_replaced
def _operation(rollout: TapedRollout, values: Mapping[str, Any], differentiable: bool) -> None:
    rollout._forward(values, differentiable)


@ti.ad.grad_for(_operation)
def _operation_adjoint(
    rollout: TapedRollout, values: Mapping[str, Any], differentiable: bool
) -> None:
    rollout._backward()


def refuse_open_tape(what: str) -> None:
    if open_tape() is not None:
        raise Error(f"{what} cannot run under a ti.ad.Tape: use a ts.Rollout there")
