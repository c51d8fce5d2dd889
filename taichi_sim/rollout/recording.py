"""The series recorded from a run's frames: arrays, and on request Taichi fields with gradients."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend import runtime
from taichi_sim.backend.tape_fields import borrow_field
from taichi_sim.machine import lacking_memory
from taichi_sim.model.objectives.terms import Series
from taichi_sim.rollout.batch import Batch
from taichi_sim.solvers.base import Solver

IN_FIELDS = ("probes", "positions", "velocities", "forces", "torques")


@dataclass(frozen=True)
class Output:
    """A part of a series that is exposed as a Taichi field."""

    series: str
    start: int
    stop: int | None = None
    """The end of the slice. If it is None, the field has only `start`, and is indexed by frame."""

    @property
    def points(self) -> int | slice:
        return self.start if self.stop is None else slice(self.start, self.stop)


class Recording:
    def __init__(self, solver: Solver, names: Iterable[str]) -> None:
        self.model = model = solver.model
        self._runtime = runtime.current()
        """The fields have the precision of the user's own kernels."""
        frames, force_sensors = len(model.schedule.frame_times), model.system.force_sensors
        shapes: dict[str, tuple[int, int]] = {
            **dict.fromkeys(
                ("probes", "probe_velocities"), (len(model.probes.names), model.dimensions)
            ),
            **dict.fromkeys(("positions", "velocities"), (model.points, model.dimensions)),
            "forces": (len(force_sensors.force_names), model.dimensions),
            "torques": (len(force_sensors.names), 3),
        }
        shapes |= {"actions": (model.action_space.size, 1), "readings": (model.sensors.size, 1)}
        for name in solver.physics.recorded:
            shapes[name] = (
                solver.physics.fields[name].length,
                math.prod(solver.physics.fields[name].shape),
            )
        self.quantities = solver.physics.quantities
        self._shapes = {name: (frames, *shape) for name, shape in shapes.items()}
        self._names = set(names)
        needed = 8 * sum(math.prod(self._shapes[name]) for name in self._names)
        if lack := lacking_memory(needed):
            cause = f"the {frames:,} frames that the loss may read {lack}"
            raise model.scene.source.error(("fps",), cause, "Lower it, or shorten `duration`.")
        self.series = self.blank()
        """The latest series, which the fields hold too."""
        self._rerun: Callable[[], Batch] | None = None
        self._fields: dict[Output, Any] = {}

    def blank(self) -> Series:
        return {
            name: np.zeros(shape) for name, shape in self._shapes.items() if name in self._names
        }

    def show(self, series: Series, rerun: Callable[[], Batch]) -> None:
        """`rerun` repeats the run of `series`, for a quantity that is first asked for later."""
        self.series, self._rerun = series, rerun
        for output in self._fields:
            _show_off_tape(self, output)

    def field(self, output: Output) -> Any:
        """Returns an output's field, which is made on first use and filled by every later run."""
        self._runtime.require_alive()
        if output not in self._fields:
            self._names.add(output.series)
            *shape, width = np.broadcast_to(0, self._shapes[output.series])[:, output.points].shape
            self._fields[output] = borrow_field(self, self._runtime, tuple(shape), width)
            _show_off_tape(self, output)
        return self._fields[output]

    def grads(self) -> Series:
        """Returns the gradients that a Tape has left in the fields, as series."""
        grads = {
            output.series: np.zeros_like(self.series[output.series]) for output in self._fields
        }
        for output, field in self._fields.items():
            grads[output.series][:, output.points] += field.grad.to_numpy()
        return grads

    def _show(self, output: Output) -> None:
        if output.series not in self.series:
            found = record(self._rerun(), [self])[0] if self._rerun else self.blank()
            self.series[output.series] = found[output.series]
        data = self.series[output.series][:, output.points].astype(self._runtime.dtype)
        self._fields[output].grad.from_numpy(np.zeros_like(data))
        self._fields[output].from_numpy(data)


def record(batch: Batch, recordings: Sequence[Recording]) -> list[Series]:
    """Runs the batch, and returns for each world the series that its recording names."""
    found = [each.blank() for each in recordings]
    for frames in batch.frames():
        for world, frame in frames.items():
            for name, series in found[world].items():
                series[frame.index] = frame.series(name)
    return found


_show_off_tape = ti.ad.no_grad(Recording._show)
