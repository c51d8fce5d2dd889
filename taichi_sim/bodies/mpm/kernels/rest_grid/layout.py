"""The arrays of the rest grids' kernels, and the rows in them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import Flat, named
from taichi_sim.backend.records import Columns, Record, StridedRow
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.layout import ParticleLaunch

BANKS = 2
"""The copies of the nodes' sums on the CPU. Partitions alternate, so no two add to one address."""

NodeRows = Callable[[Any], StridedRow]
"""A function from a node to its row."""


def banks_of(variant: Any) -> int:
    return 1 if variant.gpu else BANKS


def records(variant: Any) -> dict[str, Record]:
    size = variant.common.dimensions
    vector = (size,)
    varied = {
        **dict.fromkeys(("mass", "mu", "lam", "viscosity"), ()),
        "constants": (variant.options.constant_count,),
        **({"modes": (2**size, size)} if variant.is_reshaped else {}),
    }
    nodes = Record(**dict.fromkeys(variant.node_fields, vector))
    return {
        **dict.fromkeys(("nodes", "node_grad_sums"), nodes),
        "slips": Record(slip=(variant.setting.dimensions,)),
        "strip_lanes": Record(is_in=()),
        "grid_cells": Record(
            **dict.fromkeys(("place", "size", "variance", "reach"), vector),
            **dict.fromkeys(("stiffening", "firmness", "volume", "model"), ()),
        ),
        "cell_centers": Record(center=vector),
        "cell_materials": Record(**varied),
        "cell_grads": Record(**varied, contact_stiffness=()),
        "node_constants": Record(inverse_mass=(), counts=(), lag=()),
        "node_constant_grads": Record(inverse_mass=(), lag=()),
        "node_rests": Record(rest=vector, inverse_mass=()),
        "node_rest_grads": Record(rest=vector),
        **dict.fromkeys(("node_force_sums", "node_force_grads"), Record(force=vector)),
        "free_velocities": Record(v=vector),
    }


def argument_types(variant: Any, real: Any, backward: bool) -> dict[str, Any]:
    rows, columns = partial(rows_of, variant, real), array_of(real, variant.packet_size)
    if backward:
        own = rows("node_rest_grads")  # [node]
        own |= dict.fromkeys(("node_force_grads", "node_grad_sums"), array_of(real))  # see `sums`
        own |= dict.fromkeys(("cell_grads", "node_constant_grads"), columns)
    else:
        own = {"node_force_sums": array_of(real)}
    if variant.has_welds:  # a sparse matrix in CSR form
        own |= dict.fromkeys(("weld_nodes", "weld_starts", "weld_leaders"), array_of(ti.i32))
        own |= {"weld_weights": array_of(real), "weld_count": ti.i32}
    return own | {
        **dict.fromkeys(("cell_centers", "cell_materials", "node_constants"), columns),
        "grid_cells": columns,  # Equal packets are stored once, and so stay in the cache.
        "distinct_packets": array_of(ti.i32),  # [packet]: its index in `grid_cells`
        **rows("free_velocities"),  # [row, node]: of pinned nodes, before the pin acts
        "near_ranges": array_of(ti.i32),  # [row, packet, end]: the obstacles in reach
        "grid_staging": array_of(real, WIDTH),  # [partition, lane, piece]: see `Packet.each`
        "grid_members": array_of(ti.i32),  # [cell]: its particle
        "strip_starts": array_of(ti.i32),  # [packet]: its first strip; see `strips.py`
        "strip_nodes": array_of(ti.i32),  # [strip, corner]: the node in lane 0
        "strip_lanes": columns,
        **rows("node_rests"),  # [node]
        "node_owners": array_of(ti.i32),  # [node]: one of its particles
        "node_pins": array_of(ti.i32),  # [node, slot]
        "pinned_packets": array_of(ti.i32),  # whether a packet of nodes has any pin
        **integers("member_count", "cell_packets", "node_count", "node_packets", "first_node"),
        **integers("pin_slots", "grid_partitions", "neighbours", "filled_strips"),
    }


class RestGridLaunch(ParticleLaunch):
    @property
    def own_partitions(self) -> Any:
        return self.grid_partitions

    @property
    def banks(self) -> int:
        return banks_of(self.variant)

    def columns(self, array: str, packet: Any) -> Columns:
        return Columns(self.variant.records[array], getattr(self, array), packet)

    def near_obstacles(self, step: Any, packet: Any) -> tuple[Any, Any]:
        """Returns references to the ends of the range of obstacles that are near a packet."""
        own = self.near_ranges.starting_at(
            2 * ((step & self.row_mask) * self.cell_packets + packet)
        )
        return own[0], own[1]

    def sums(self, array: str, bank: Any = 0) -> NodeRows:
        """Returns a bank of an array that is laid out as [bank, number, node]. The nodes have
        WIDTH spare places on either side, since a strip adds to all of its lanes."""
        record, plane = self.variant.records[array], named(self.node_count + 2 * WIDTH)
        numbers = Flat(getattr(self, array).starting_at(bank * record.size * plane + WIDTH))
        return partial(StridedRow, record, numbers, stride=plane, atomic=self.variant.gpu)

    def nodes_at(self, step: Any) -> NodeRows:
        return self._nodes_in(
            self.numbers_from(self.states, self.point_index(step, self.first_node))
        )

    def node_grads(self) -> NodeRows:
        return self._nodes_in(self.numbers_from(self.state_grads, self.first_node))

    def slip(self, step: Any, p: Any) -> StridedRow:
        return self._slip_in(
            self.numbers_from(self.states, self.point_index(step, self.first_node)), p
        )

    def slip_grad(self, p: Any) -> StridedRow:
        return self._slip_in(self.numbers_from(self.state_grads, self.first_node), p)

    def numbers_from(self, states: Any, row: Any) -> Flat:
        """Returns the numbers of the states, or of their gradients, from a row on."""
        state = self.variant.records["states"]
        return Flat(states.starting_at(row * (state.size // state.width)), state.width)

    def _nodes_in(self, numbers: Flat) -> NodeRows:
        record = self.variant.records["nodes"]
        return partial(StridedRow, record, numbers, stride=self.node_count, atomic=self.variant.gpu)

    def _slip_in(self, numbers: Flat, p: Any) -> StridedRow:
        nodes, slips = self.variant.records["nodes"], self.variant.records["slips"]
        return StridedRow(slips, numbers, nodes.size * self.node_count + slips.size * p, 1)
