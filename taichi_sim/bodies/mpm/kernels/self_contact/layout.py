"""The arrays of the self-contact passes, and the rows in them."""

from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import assemble, entries
from taichi_sim.backend.records import Record, Row, StridedRow
from taichi_sim.bodies.mpm.kernels.rest_grid.layout import RestGridLaunch
from taichi_sim.contact.surface import NUMBERS


def records(dimensions: int) -> dict[str, Record]:
    vector = (dimensions,)
    motion = dict.fromkeys(("x", "v", "normal"), vector)
    return {
        "boundary_cells": Record(
            corners=(2**dimensions,), point=(), body=(), group=(), below=(), above=()
        ),
        "boundary_shapes": Record(
            **dict.fromkeys(("within", "size", "x", "normal", "position"), vector),
            spacing=(),
            gives=(),
        ),
        **dict.fromkeys(("boundary_numbers", "boundary_number_grads"), Record(numbers=(NUMBERS,))),
        "boundary_points": Record(**motion, pull_grad=vector),
        **dict.fromkeys(("searched_points", "searched_nodes"), Record(x=vector)),
        "springs": Record(stretch=vector),
        "boundary_pulls": Record(pull=vector),
        "boundary_grads": Record(**motion),
    }


def argument_types(variant: Any, real: Any, backward: bool) -> dict[str, Any]:
    rows = partial(rows_of, variant, real)
    sums = ("boundary_grads", "boundary_number_grads") if backward else ("boundary_pulls",)
    return {
        **rows(*sums),  # [partition, boundary particle]
        **rows_of(variant, ti.i32, "boundary_cells"),
        **rows("boundary_shapes"),  # as laid out, with `x` and `normal` along the body's own axes
        **rows("boundary_numbers", "boundary_points"),
        **rows("searched_points", "searched_nodes"),  # as they were at the last search
        "searched_step": array_of(ti.i32),  # one number
        "boundary_buckets": array_of(real),  # [bucket, a count and then the slots]
        "boundary_lists": array_of(ti.i32),  # [boundary particle, a count and then its neighbours]
        "boundary_wrap": ti.types.vector(variant.dimensions, ti.i32),
        **integers(
            "boundary_count", "boundary_bucket_count", "boundary_slots", "boundary_partitions"
        ),
        "first_spring": ti.i32,  # the row of the state at which the friction springs begin
        **dict.fromkeys(("boundary_range", "boundary_margin"), real),
    }


class BoundaryLaunch(RestGridLaunch):
    @property
    def own_partitions(self) -> Any:
        return self.boundary_partitions

    def spring(self, step: Any, index: Any) -> Row:
        """Returns the row of a boundary particle's friction spring."""
        return self._spring_in(self.states, self.point_index(step, self.first_spring), index)

    def spring_grad(self, index: Any) -> Row:
        return self._spring_in(self.state_grads, self.first_spring, index)

    def _spring_in(self, states: Any, row: Any, index: Any) -> Row:
        record, numbers = self.variant.records["springs"], self.numbers_from(states, row)
        return StridedRow(record, numbers, index * record.size, 1, self.variant.gpu)

    def list_of(self, index: Any) -> Any:
        return self.boundary_lists.starting_at(index * (self.neighbours + 1))

    def partition_row(self, array: str, partition: Any, index: Any) -> Row:
        return self.summed(array, partition * self.boundary_count + index)

    def corners(self, index: Any) -> list[Any]:
        return list(entries(self.row("boundary_cells", index).corners))

    def stacked(self, rows: list[Row], name: str) -> Any:
        return assemble(np.stack([entries(getattr(each, name)) for each in rows]))
