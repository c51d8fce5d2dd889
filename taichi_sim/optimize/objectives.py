"""The terms of an objective, as a kernel that Taichi differentiates on the Tape."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.fields import borrow_field, roomy
from taichi_sim.engine.frontend import Ref
from taichi_sim.engine.runtime import Runtime
from taichi_sim.model.objective import Residuals

FRAMES = 4
"""A sample mixes the two frames around its time, less the two around its reference time."""


class Term:
    def __init__(
        self, samples: Residuals, weight: float, frame_times: np.ndarray, runtime: Runtime
    ) -> None:
        self.name, self._power, self._weight = samples.name, samples.power, weight
        self._rows = len(samples.times)
        frames, shares = _between_frames(samples.times, frame_times)
        relative = samples.reference_times is not None
        earlier, their_shares = _between_frames(
            samples.times if samples.reference_times is None else samples.reference_times,
            frame_times,
        )

        references = samples.probes if samples.references is None else samples.references

        def table(values: np.ndarray) -> Any:
            field = borrow_field(self, runtime, (roomy(self._rows),), values.shape[1], False)
            padding = ((0, field.shape[0] - self._rows), (0, 0))
            field.from_numpy(np.pad(values, padding).astype(runtime.dtype))
            return field

        self._tables = (
            table(np.column_stack([frames, earlier, samples.probes, references])),
            table(np.column_stack([shares, -their_shares * relative])),
            table(samples.targets),
            table(samples.weights),
        )
        # Without a gradient of its own, the backward kernel would add to it a second time.
        self.value = borrow_field(self, runtime, (), None, needs_grad=True)
        """After `add_to`, the term without its weight."""

    def add_to(self, loss: Any, probes: Any) -> None:
        self.value[None] = self.value.grad[None] = 0
        _add_term(loss, self.value, probes, *self._tables, self._rows, self._weight, self._power)


def _between_frames(times: np.ndarray, frame_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the frames before and after it, and their shares in a straight line."""
    position = np.interp(times, frame_times, np.arange(len(frame_times)))
    before = np.minimum(np.floor(position), len(frame_times) - 2)
    fraction = position - before
    return np.column_stack([before, before + 1]), np.column_stack([1 - fraction, fraction])


@ti.kernel
def _add_term(
    loss: Ref,
    value: Ref,
    probes: Ref,
    indices: Ref,
    shares: Ref,
    targets: Ref,
    weights: Ref,
    rows: ti.i32,
    weight: float,
    power: Ref,
):
    ti.loop_config(parallelize=1)  # on the CPU the sum then has one order, and so the same bits
    for row in range(rows):
        at = ti.cast(indices[row], ti.i32)
        for axis in ti.static(range(probes.n)):
            residual = (
                shares[row][0] * probes[at[0], at[FRAMES]][axis]
                + shares[row][1] * probes[at[1], at[FRAMES]][axis]
                + shares[row][2] * probes[at[2], at[FRAMES + 1]][axis]
                + shares[row][3] * probes[at[3], at[FRAMES + 1]][axis]
                - targets[row][axis]
            )
            part = weights[row][axis] * residual * (residual if ti.static(power == 2) else 1.0)
            loss[None] += weight * part
            value[None] += part
