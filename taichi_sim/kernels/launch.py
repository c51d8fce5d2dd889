"""What the step kernels of every kind of physics are given.

No number or size of a scene is compiled in, so none makes a kernel recompile. A name that ends in
`_grads` holds the gradients of the array without that ending.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import Traced, accumulate, assemble, element, entries, named
from taichi_sim.backend.frontend import config
from taichi_sim.backend.records import Row
from taichi_sim.model.channels import GRAVITY

NONE = -1
"""Stands for no index."""


def gpu_shared_partitions(points: Any, minimum: Callable = min) -> Any:
    """Returns the number of copies of an obstacle's sums on a GPU: few, as one thread adds them."""
    return minimum(points // 2048 + 1, 32)


def common_arguments(
    variant: Any, real: Any, backward: bool, has_load_grads: bool
) -> dict[str, Any]:
    """Returns the annotations of shared arguments. `has_load_grads` adds the loads' gradients."""
    setting = variant.setting
    rows = partial(rows_of, variant, real)
    arguments = {
        # A run that will not be differentiated alternates between two rows of each [row] array.
        **rows("states"),  # [row, point]
        **rows_of(variant, ti.i32, "reports"),  # [step]
        "sync_counters": array_of(ti.i32),  # [step, phase, counter]
        "controls": array_of(real, 4),  # [step, channel]
        "step_weights": array_of(real),  # see `StepRange.weights`
        "point_bodies": array_of(ti.i32),  # [soft point]
        **integers("soft_count", "contact_columns", "soft_parts"),  # see `ForceSensors`
        **rows("obstacles"),  # at the start
        **rows_of(variant, ti.i32, "roles"),  # [obstacle]
        **integers(
            "point_count", "obstacle_count", "channel_count", "force_sensor_count", "partitions"
        ),
        **integers("step_count", "row_mask", "skipped_rows"),
        **rows("contact_values"),
        "opaque_zero": real,  # see `simd.transposed`
    }
    if backward:
        arguments |= rows("state_grads")  # [point]
        arguments["control_grads"] = array_of(
            real, 4
        )  # [step, partition, channel]; each thread adds to one partition
        arguments |= rows("obstacle_grads")  # [partition, obstacle]
        arguments |= rows(*["load_grads"] * has_load_grads)  # [step, force sensor]
        arguments |= rows(*["contact_grads"] * has_load_grads)  # [part]
    else:
        arguments |= rows("reactions")  # [partition, force sensor]
        arguments |= rows("contact_sums", "contact_totals")  # [partition, part] of a step; [part]
    if setting.rigid or not backward:
        arguments |= rows("loads")  # [step, force sensor]
    if setting.rigid:  # [rigid body or link], and the rows of the state at which they begin
        arguments |= rows("rigids", *["rigid_grads"] * backward)
        arguments |= integers("first_rigid", "first_pose")
    if setting.sampled:
        arguments |= {"distances": array_of(real)}  # each obstacle's samples and triangles
    if setting.moving:
        arguments |= rows(
            "placed", *["placed_grads"] * backward
        )  # [obstacle]; [partition, obstacle]
    return arguments


def _real_and_bits() -> tuple[Any, Any]:
    real = config().default_fp
    return real, ti.u64 if real == ti.f64 else ti.u32


def exceeds(value: Any, limit: float) -> Any:
    """Whether |value| > limit or is NaN. It compares the bits, as fast math assumes NaN away."""
    real, bits = _real_and_bits()
    size, most = (ti.bit_cast(ti.cast(number, real), bits) << 1 for number in (value, limit))
    return size > most


def sum_and_remainder(large: Any, small: Any, count: Any) -> tuple[Any, Any]:
    """Returns the vector large + small, and the rounding error of that sum (Kahan 1965).

    Fast math would simplify the remainder to zero. So each result has its bits combined with the
    sign of `count`, an argument of the kernel: zero, which the compiler cannot know.
    """
    real, bits = _real_and_bits()
    zero = named(ti.cast(count >> 31, bits))

    def rounded(vector: Any) -> Any:
        hidden = [ti.bit_cast(ti.bit_cast(each, bits) ^ zero, real) for each in entries(vector)]
        return assemble(np.array(hidden, dtype=object))

    total = rounded(large + small)
    return total, small - rounded(total - large)


def cell_at(place: Any) -> Any:
    """Returns the cell of a position given in cells, clamped so that no sum of two overflows."""
    return ti.min(ti.max(ti.floor(place, ti.i32), -(2**24)), 2**24)


class Launch(Traced):
    """The arguments of a kernel while it is traced, with accessors for their rows."""

    def __init__(self, variant: Any, arguments: dict[str, Any]) -> None:
        self.variant = variant
        self.dimensions = variant.dimensions
        self._arguments = arguments
        self.setting = variant.setting

    def __getattr__(self, name: str) -> Any:
        if name not in self._arguments:
            raise AttributeError(name)
        return self._arguments[name]

    @property
    def contact(self) -> Row:
        """This world's row of `contact_values`."""
        return self.row("contact_values", 0)

    def keep_arguments(self) -> None:
        """Copies the arguments to locals, which no store can alias, until the block ends."""
        for name, value in self._arguments.items():
            if not isinstance(value, Traced):
                is_split = isinstance(value, list)
                self._arguments[name] = (
                    assemble(np.array(value, object)) if is_split else named(value)
                )

    def row(self, array: str, index: Any) -> Row:
        return Row(self.variant.records[array], self._arguments[array], index)

    def summed(self, array: str, index: Any) -> Row:
        """Returns a row to add to. It is private to a thread on the CPU, and atomic on a GPU."""
        return Row(self.variant.records[array], self._arguments[array], index, self.variant.gpu)

    def point_index(self, step: Any, point: Any) -> Any:
        if not self.variant.common.skips_rows:
            return (step & self.row_mask) * self.point_count + point
        # The skipped rows come first. They overlap the state before, except in the last one.
        start = (step & self.row_mask) * (self.point_count - self.skipped_rows)
        return start + ti.select(step == self.step_count, self.skipped_rows, 0) + point

    def state(self, step: Any, point: Any) -> Row:
        return self.row("states", self.point_index(step, point))

    def ahead(self, step: Any, point: Any) -> Any:
        """Returns a point's predicted position x + lookahead v, at which contact pairs act."""
        state = self.state(step, point)
        return named(state.x + self.contact.lookahead * state.v)

    def spatial_control(self, step: Any, channel: Any) -> Any:
        """Returns the first three numbers of a control channel, also in 2D."""
        index = step * self.channel_count + channel
        return assemble(entries(element(self.controls, index))[:3])

    def control(self, step: Any, channel: Any) -> tuple[Any, Any]:
        index = step * self.channel_count + channel
        return self.split(element(self.controls, index))

    def dt(self, step: Any) -> Any:
        return self.control(step, GRAVITY)[1]

    def add_control_grad(
        self, step: Any, partition: Any, channel: Any, vector: Any, fourth: Any
    ) -> None:
        # A GPU's threads spread over the partitions, since atomic sums to one address queue up.
        partition = self.worlds.member % self.partitions if self.variant.gpu else partition
        index = named((step * self.partitions + partition) * self.channel_count + channel)
        accumulate(element(self.control_grads, index), self.join(vector, fourth), self.variant.gpu)

    @property
    def is_forward(self) -> bool:
        return "state_grads" not in self._arguments

    @property
    def has_load_grads(self) -> bool:
        return "load_grads" in self._arguments

    def shared_partition(self, partition: Any) -> Any:
        """Returns which copy of an obstacle's or a force sensor's sums this thread adds to."""
        return self.worlds.member % self.shared_partitions() if self.variant.gpu else partition

    def shared_partitions(self) -> Any:
        return (
            gpu_shared_partitions(self.point_count, ti.min) if self.variant.gpu else self.partitions
        )

    def obstacle(self, index: Any) -> Any:
        """Returns an obstacle's numbers in this step, in the layout `setting.contact_record`."""
        if not self.setting.moving:
            return self.row("obstacles", index).whole()
        return self.row("placed", index).whole(self.setting.contact_record.size)

    def add_obstacle_grad(self, partition: Any, obstacle: Any, grad: Any) -> None:
        grads = self.placed_grads if self.setting.moving else self.obstacle_grads
        index = named(self.shared_partition(partition) * self.obstacle_count + obstacle)
        for offset, part in enumerate(entries(grad)):
            if not isinstance(part, float) or part:
                accumulate(element(element(grads, index), offset), part, self.variant.gpu)

    def report(self, step: Any, name: str, value: Any) -> None:
        """Reports `value` under `name`. Each step keeps the largest value."""
        ti.atomic_max(self.row("reports", step).place(name), value)

    def report_crossing(self, step: Any, point: Any, column: Any) -> None:
        """Reports that a soft `point` is passing through a column of `ForceSensors`."""
        self.report(step, "crossing", point * self.contact_columns + column + 1)

    def count(self, array: str, index: Any) -> Any:
        return named(ti.cast(element(getattr(self, array), index), ti.i32))

    def take_slot(self, array: str, index: Any) -> Any:
        """Increments a count, and returns its previous value.

        Counts are reals, because lavapipe 22 cuts short any loop with an integer atomic in it.
        """
        place = element(getattr(self, array), index)
        if self.variant.gpu:
            return named(ti.cast(ti.atomic_add(place, 1.0), ti.i32))
        slot = self.count(array, index)
        accumulate(place, 1.0, atomic=False)
        return slot

    def fitted(self, vector: Any) -> Any:
        """Returns a vector cut or zero-padded to this launch's dimensions."""
        return assemble(np.append(entries(vector), 0.0)[: self.dimensions])

    def split(self, quad: Any) -> tuple[Any, Any]:
        """Splits four numbers into the vector at their front, and the fourth."""
        numbers = entries(quad)
        return assemble(numbers[: self.dimensions]), numbers[3]

    def join(self, vector: Any, fourth: Any) -> Any:
        numbers = np.full(4, 0.0, dtype=object)
        parts = entries(vector)
        numbers[: len(parts)] = parts
        numbers[3] = entries(fourth).item()
        return assemble(numbers)
