"""The arrays of the coupling's passes, and the rows in them."""

from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import assemble, entries
from taichi_sim.backend.records import Record, Row
from taichi_sim.contact.surface import NUMBERS
from taichi_sim.kernels.launch import Launch

BUCKET_HEAD = 3
"""A bucket's count, and the sums of its entries' groups and their squares, precede the slots."""


def records(dimensions: int, matrix: tuple[int, ...]) -> dict[str, Record]:
    vector = (dimensions,)
    return {
        "pull_sums": Record(pull=vector),
        "point_grads": Record(x=vector, v=vector, F=matrix, numbers=(NUMBERS,)),
        "anchors": Record(start=(), stop=(), obstacle=(), local=vector),
        "anchor_sums": Record(x=vector, v=vector, pull=vector),
        "anchor_grads": Record(
            x=vector, v=vector, pull=vector, local=vector, located=(2, dimensions)
        ),
        "shares": Record(point=(), weight=()),
        "share_grads": Record(weight=()),
        "bonds": Record(channel=(), members=(3,), stiffness=(), rest=vector, lookahead=()),
        "bond_grads": Record(stiffness=(), rest=vector, lookahead=()),
        "surfaces": Record(numbers=(NUMBERS,), gives=(), group=(), inset=(), is_liquid=()),
        "targets": Record(points=(3,), size=()),
    }


def argument_types(variant: Any, real: Any, backward: bool) -> dict[str, Any]:
    rows = partial(rows_of, variant, real)
    arguments = rows("point_grads" if backward else "pull_sums")  # [partition, point]
    arguments |= integers("coupling_partitions", "pulled_rows")
    if variant.bonds:
        arguments |= rows("anchors", "shares", "bonds")
        arguments |= rows("anchor_grads" if backward else "anchor_sums")  # [partition, anchor]
        arguments |= rows(*["bond_grads", "share_grads"] * backward)
        arguments |= integers("anchor_count", "first_tendon", "first_tie", "bond_count")
    if variant.targets:
        # In `targets`, the particles that look for contacts come first.
        arguments |= rows("surfaces") | rows_of(variant, ti.i32, "targets")
        arguments |= {"cells": array_of(real), "wrap": ti.types.vector(variant.dimensions, ti.i32)}
        counts = ("toucher_count", "first_target", "target_count", "cell_count", "slots")
        arguments |= integers(*counts)
        arguments |= dict.fromkeys(("inverse_touch_cell", "touch_range", "touch_radius"), real)
    return arguments


class CouplingLaunch(Launch):
    @property
    def own_partitions(self) -> Any:
        return self.coupling_partitions

    def point_sums(self, partition: Any, point: Any) -> Row:
        array = "pull_sums" if self.is_forward else "point_grads"
        return self.summed(array, partition * self.pulled_rows + point)

    def anchor(self, partition: Any, anchor: Any) -> Row:
        array = "anchor_sums" if self.is_forward else "anchor_grads"
        return self.summed(array, partition * self.anchor_count + anchor)

    def stacked(self, values: list[Any]) -> Any:
        return assemble(np.stack([entries(each) for each in values]))

    def index(self, value: Any) -> Any:
        """Casts an index that is stored in a row of reals to an integer."""
        return ti.cast(value, ti.i32)
