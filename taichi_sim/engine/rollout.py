"""A run as one operation on `ti.ad.Tape`, whose results are fields with gradients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.checkpoints import Checkpoints
from taichi_sim.engine.fields import borrow_field, roomy
from taichi_sim.engine.frontend import open_tape
from taichi_sim.engine.stepper import Stepper
from taichi_sim.engine.trajectory import Seeds, Trajectory
from taichi_sim.errors import Error
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import Values


@dataclass(frozen=True)
class Output:
    """A part of what a run records, to be shown in a field."""

    series: str
    """"x" or "v" of the particles, or "probes"."""
    start: int
    stop: int | None = None
    """Without it, the field is indexed by the frame alone."""
    padded: bool = False
    """Whether the field may be larger than the data."""

    @property
    def points(self) -> int | slice:
        return self.start if self.stop is None else slice(self.start, self.stop)


class TapedRollout:
    def __init__(self, model: Model, checkpoints: Checkpoints, particles: bool) -> None:
        """Without `particles`, only the probes are recorded."""
        self.model, self.stepper, self._checkpoints = model, Stepper(model), checkpoints
        self.gradient: Values | None = None
        """Set when a Tape has gone back through the rollout."""
        counts = {"probes": len(model.probes.names)}
        counts |= dict.fromkeys("xv" if particles else "", model.points)
        frames, dtype = len(model.schedule.frame_times), self.stepper.runtime.dtype
        self._series = {
            name: np.zeros((frames, count, model.dimensions), dtype)
            for name, count in counts.items()
        }
        self._fields: dict[Output, Any] = {}
        self._trajectory: Trajectory | None = None
        self._tape = None

    def run(self, values: Mapping[str, Any]) -> None:
        tape = open_tape()
        if tape is not None and tape is self._tape:
            raise Error("a second call under one Tape would overwrite the first: use two rollouts")
        self._tape = tape
        _operation(self, values, tape is not None)

    def field(self, output: Output) -> Any:
        """Made when it is first asked for, and filled by every run from then on."""
        self.stepper.runtime.require_alive()
        if output not in self._fields:
            shape = self._series[output.series][:, output.points].shape[:-1]
            shape = tuple(map(roomy, shape)) if output.padded else shape
            runtime, width = self.stepper.runtime, self.model.dimensions
            self._fields[output] = borrow_field(self, runtime, shape, width, needs_grad=True)
            _show_off_tape(self, output)
        return self._fields[output]

    def _forward(self, values: Mapping[str, Any], differentiable: bool) -> None:
        self._trajectory = self.gradient = None
        trajectory = Trajectory(self.stepper, values, self._checkpoints if differentiable else None)
        for frame in trajectory.frames():
            self._series["probes"][frame.index] = frame.probes
            if "x" in self._series:
                self._series["x"][frame.index] = frame.positions
                self._series["v"][frame.index] = frame.velocities
        for output in self._fields:
            self._show(output)
        self._trajectory = trajectory

    def _backward(self) -> None:
        trajectory, self._trajectory = self._trajectory, None
        if trajectory is None:  # the forward pass raised, and the Tape goes back regardless
            return
        probes, particles = np.zeros(self._series["probes"].shape), []
        for output, field in self._fields.items():
            cotangents = field.grad.to_numpy()[self._used(output)]
            if output.series == "probes":
                probes[:, output.points] += cotangents
            else:
                particles.append((output.series, slice(output.start, output.stop), cotangents))
        self.gradient = trajectory.gradient(Seeds(probes, particles))

    def _show(self, output: Output) -> None:
        field, data = self._fields[output], self._series[output.series][:, output.points]
        whole = np.zeros((*field.shape, data.shape[-1]), data.dtype)
        field.grad.from_numpy(whole)
        whole[self._used(output)] = data
        field.from_numpy(whole)

    def _used(self, output: Output) -> tuple[slice, ...]:
        return tuple(map(slice, self._series[output.series][:, output.points].shape))


@ti.ad.grad_replaced
def _operation(rollout: TapedRollout, values: Mapping[str, Any], differentiable: bool) -> None:
    rollout._forward(values, differentiable)


@ti.ad.grad_for(_operation)
def _operation_adjoint(
    rollout: TapedRollout, values: Mapping[str, Any], differentiable: bool
) -> None:
    rollout._backward()


_show_off_tape = ti.ad.no_grad(TapedRollout._show)


def refuse_open_tape(what: str) -> None:
    if open_tape() is not None:
        raise Error(f"{what} cannot run under a ti.ad.Tape: use a ts.Rollout there")
