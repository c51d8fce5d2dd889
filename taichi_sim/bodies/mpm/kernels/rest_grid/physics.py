"""The rest grids in the form that the kernels read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers, Shape, like
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record, as_columns
from taichi_sim.backend.simd import WIDTH, whole_packets
from taichi_sim.bodies.mpm.kernels.layout import (
    STAGING_PIECES,
    MpmOptions,
    ParticleVariant,
    members_of,
)
from taichi_sim.bodies.mpm.kernels.rest_grid import layout, step
from taichi_sim.bodies.mpm.kernels.rest_grid.strips import StripTable, find_strips
from taichi_sim.bodies.mpm.particles import models_of
from taichi_sim.bodies.mpm.rest_grid import RestGrid
from taichi_sim.bodies.mpm.subsystem import MpmSubsystem
from taichi_sim.constraints.pins import PinConstraint
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.launch import NONE
from taichi_sim.kernels.state import StateField, StateLayout
from taichi_sim.model.inputs import Arrays, Inputs
from taichi_sim.scene.numbers import Numbers

PARTICLES_PER_PARTITION, MAX_PARTITIONS = 300, 32
_MATERIAL = ("mass", "mu", "lam", "viscosity", "constants")


@dataclass(frozen=True)
class RestGridVariant(ParticleVariant):
    is_reshaped: bool = False
    has_welds: bool = False
    is_viscous: bool = False

    @property
    def packet_size(self) -> int:
        return 1 if self.gpu else WIDTH

    @property
    def node_fields(self) -> tuple[str, ...]:
        """The displacement [m], the velocity [m/s], and the lagged one that viscosity acts on."""
        return "u", "v", *["lagging"] * self.is_viscous

    def own_records(self) -> dict[str, Record]:
        return super().own_records() | layout.records(self)

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return super().arguments(real, backward) | layout.argument_types(self, real, backward)

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return step.stages(layout.RestGridLaunch(self, arguments))


class RestGridPhysics(Contributor):
    variant: RestGridVariant

    def __init__(self, state: StateLayout, particles: MpmSubsystem, options: MpmOptions) -> None:
        self._elastic = elastic = particles.elastic
        own = options, models_of(elastic.bodies)
        flags = False, elastic.is_reshaped, len(elastic.welds.nodes) > 0, elastic.is_viscous
        super().__init__(state, RestGridVariant(state.common, *own, *flags), particles)
        self._members, self._nodes = members_of(elastic.bodies), whole_packets(elastic.node_count)
        self.closing_pins = [pin for pin in elastic.pins.values() if pin.spec.grab]
        first_node, size = self._take_rows(), self.variant.packet_size
        corners = self._of_grids(lambda grid: grid.corners.nodes + grid.nodes.start)
        strips = find_strips(corners, size)
        self._partitions = 1 if self.variant.gpu else _partition_count(strips, len(corners))
        self.capacities = {"partitions": self._partitions}
        self.useful_threads = self._nodes if self.variant.gpu else self._partitions
        self._slots, self._node_pins = self._pin_slots()
        self._cell_packets = -(-len(corners) // size)
        owners = np.zeros(self._nodes, int)
        owners[corners] = self._members[:, None]
        padded = np.minimum(np.arange(self._cell_packets * size), len(corners) - 1)
        models = self.variant.models
        cells = {
            "place": lambda grid: grid.places,
            "size": lambda grid: np.broadcast_to(grid.body.samples.size, grid.places.shape),
            "variance": lambda grid: grid.body.samples.variances,
            "reach": lambda grid: grid.reaches,
            "firmness": lambda grid: grid.firmness,
            "stiffening": lambda grid: grid.stiffening,
            "volume": lambda grid: grid.body.sizes,
            "model": lambda grid: grid.body.by_part(
                [models.index(part.model) for part in grid.body.parts]
            ),
        }
        self.structure = {
            "grid_members": Buffer.holding(self.runtime, self._members, np.int32),
            "node_owners": Buffer.holding(self.runtime, owners, np.int32),
            "member_count": len(self._members),
            "cell_packets": self._cell_packets,
            "node_count": self._nodes,
            "node_packets": self._nodes // size,
            "first_node": first_node,
            "pin_slots": self._node_pins.shape[1],
            "grid_partitions": self._partitions,
            **(self._welds() if self.variant.has_welds else {}),
            "strip_starts": Buffer.holding(self.runtime, strips.starts, np.int32),
            "strip_nodes": Buffer.holding(self.runtime, strips.nodes, np.int32),
            "strip_lanes": Buffer.holding(self.runtime, strips.lanes, self.runtime.dtype, size),
            "filled_strips": strips.filled,
            **self.buffer_of(
                "cell_centers",
                len(corners),
                lanes=size,
                center=self._of_grids(lambda grid: grid.body.positions - self.origin),
            ),
            **self._distinct_cells(
                **{name: self._of_grids(values)[padded] for name, values in cells.items()},
            ),
        }
        self._held_at_start = self._pin_buffers(self._node_pins)

    def tables(self) -> dict[str, DeviceTable]:
        lanes = self.variant.packet_size
        return {
            "cell_materials": DeviceTable(len(self._members), "cell_grads", lanes=lanes),
            "node_constants": DeviceTable(self._nodes, "node_constant_grads", lanes=lanes),
            "node_rests": DeviceTable(self._nodes, "node_rest_grads"),
        }

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        own, count = inputs[self.subsystem] | {"mass": inputs.mass}, self._elastic.node_count
        materials = {name: own[name][self._members] for name in _MATERIAL}
        if self.variant.is_reshaped:  # The first mode is the cell's centre.
            is_center = np.eye(2**self.model.dimensions)[0][:, None]
            materials["modes"] = own["rest_modes"] - is_center * self.origin
        inverse_mass = 1 / own["node_mass"][np.minimum(np.arange(self._nodes), count - 1)]
        spare = np.zeros((self._nodes - count, self.model.dimensions))
        return {
            "cell_materials": materials | {"contact_stiffness": own["contact_stiffness"]},
            "node_constants": {"inverse_mass": inverse_mass, "lag": own["viscous_lag"]},
            "node_rests": {
                "rest": anp.concatenate([own["node_rest"] - self.origin, spare]),
                "inverse_mass": inverse_mass,
            },
        }

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        counts = np.arange(self._nodes) < self._elastic.node_count
        counts[self._elastic.welds.nodes] = False
        return {"node_constants": {"counts": counts}}

    def constants(self, inputs: Inputs) -> Buffers:
        return super().constants(inputs) | self._held_at_start

    def follow(self, states: Any, name: str, change: Any) -> None:
        displacement, *velocities = self.state_fields
        names = [displacement] if name == "x" else velocities
        for grid in self._elastic.grids.values():
            near, weights = grid.carriers[:2]
            carried = (like(states, weights[..., None]) * change[..., near, :]).sum(-2)
            for each in names:
                self.state_fields[each].of(states)[..., grid.nodes, :] += carried

    def scratch(self) -> dict[str, Shape]:
        staging = self._partitions * WIDTH * STAGING_PIECES * (not self.variant.gpu)
        return {
            "node_force_sums": self._sums("node_force_sums", layout.banks_of(self.variant)),
            "grid_staging": Shape(staging, self.runtime.dtype, WIDTH),
        }

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        return self.shapes_of(free_velocities=rows * self._nodes * bool(self._elastic.pins)) | {
            "near_ranges": Shape(2 * rows * self._cell_packets, np.int32)
        }

    def adjoints(self) -> dict[str, Shape]:
        return super().adjoints() | {
            "node_force_grads": self._sums("node_force_grads", 1),
            "node_grad_sums": self._sums("node_grad_sums", layout.banks_of(self.variant)),
        }

    def _take_rows(self) -> int:
        """Takes rows of the state for the nodes, by component, and the particles' slips."""
        nodes, count = self.records["nodes"], self._elastic.node_count
        slips = max(self.records["slips"].size * self.subsystem.points.stop, WIDTH)
        first = self.layout.take_numbers(nodes.size * self._nodes + slips)
        for name, shape in nodes.shapes.items():
            start = first * self.layout.state.size + nodes.offsets[name] * self._nodes
            self.state_fields[f"node_{name}"] = StateField(start, count, 1, 0, shape, self._nodes)
        return first

    def _sums(self, array: str, banks: int) -> Shape:
        """Returns the shape of an array of `RestGridLaunch.sums`."""
        numbers = banks * self.records[array].size * (self._nodes + 2 * WIDTH)
        return Shape(numbers, self.runtime.dtype)

    def _of_grids(self, values: Callable[[RestGrid], np.ndarray]) -> np.ndarray:
        return np.concatenate([values(grid) for grid in self._elastic.grids.values()])

    def _distinct_cells(self, **fields: np.ndarray) -> Buffers:
        dtype, size = self.runtime.dtype, self.variant.packet_size
        packets = as_columns(
            self.records["grid_cells"].pack(self._cell_packets * size, dtype, **fields), size
        )
        keys = packets.reshape(len(packets), -1).view(f"V{packets[0].nbytes}").ravel()
        _, distinct, places = np.unique(keys, return_index=True, return_inverse=True)
        return {
            "grid_cells": Buffer.holding(self.runtime, packets[distinct], dtype, size),
            "distinct_packets": Buffer.holding(self.runtime, places, np.int32),
        }

    def _welds(self) -> dict[str, Any]:
        nodes, weights = self._elastic.welds.nodes, self._elastic.welds.weights
        indices = {
            "weld_nodes": nodes,
            "weld_starts": weights.indptr,
            "weld_leaders": weights.indices,
        }
        return {
            name: Buffer.holding(self.runtime, each, np.int32) for name, each in indices.items()
        } | {
            "weld_weights": Buffer.holding(self.runtime, weights.data, self.runtime.dtype),
            "weld_count": len(nodes),
        }

    def _pin_buffers(self, table: np.ndarray) -> Buffers:
        """Returns the pin buffers for a `table` of the pins on each node, (nodes, slots)."""
        is_pinned = np.any(table != NONE, axis=1).reshape(-1, self.variant.packet_size).any(axis=1)
        return {
            "node_pins": Buffer.holding(self.runtime, table, np.int32),
            "pinned_packets": Buffer.holding(self.runtime, is_pinned, np.int32),
        }

    def _pin_slots(self) -> tuple[dict[int, int], np.ndarray]:
        """Returns the slot of each pin that grabs later, and the pins at the start (nodes, slots).

        Where pins overlap, the one in the earlier slot holds.
        """
        grabbing = [
            index for index in reversed(self._elastic.pins) if index not in self._elastic.held
        ]
        filled = np.full(self._nodes, len(grabbing))
        entries = []
        for index, nodes in reversed(self._elastic.held.items()):
            entries.append((nodes, filled[nodes], index))
            filled[nodes] += 1
        table = np.full((len(filled), filled.max()), NONE)
        for nodes, slots, index in entries:
            table[nodes, slots] = index
        return {index: slot for slot, index in enumerate(grabbing)}, table

    def close(
        self,
        pins: list[PinConstraint],
        numbers: Numbers,
        time: float,
        state: np.ndarray,
        before: Buffers,
    ) -> Buffers:
        """Returns the pin buffers after `pins` close, each on the material then in its region."""
        table = before["node_pins"].read_all().reshape(self._node_pins.shape).copy()
        particles, signals = (
            self.layout.fields["x"].of(state) + self.origin,
            self.model.system.signals,
        )
        for pin in pins:
            index = [each.key for each in self.subsystem.pins].index(pin.key)
            taken = [np.zeros(0, int)]
            for grid in self._elastic.grids_of(pin):
                nodes = (
                    grid.rest_positions(numbers) + self.state_fields["node_u"].of(state)[grid.nodes]
                )
                gaps = (
                    pin.gaps(signals, numbers, time, x)
                    for x in (particles[grid.body.points], nodes)
                )
                taken.append(grid.taken(*gaps) + grid.nodes.start)
            if not len(
                held := self._elastic.leaders_of(np.concatenate(taken))
            ) and not self.model.action_space.steers(pin.key):
                cause = f"its pin '{pin.key[-1]}' closed on nothing. Move it, or enlarge it."
                raise DivergenceError(str(pin.key[1]), time, cause)
            table[held, self._slots[index]] = index
        return self._pin_buffers(table)


def _partition_count(strips: StripTable, cells: int) -> int:
    """Returns the most partitions that pay off and in which only neighbours share a node.

    A strip counts with the nodes of all lanes, since it stores to them even where it adds nothing.
    """
    packets = len(strips.starts) - 1
    touched = (strips.nodes[..., None] + np.arange(WIDTH, 2 * WIDTH)).reshape(len(strips.nodes), -1)
    partitions = min(
        1 << max((cells // PARTICLES_PER_PARTITION).bit_length() - 1, 0), MAX_PARTITIONS
    )
    while partitions > layout.BANKS:
        starts = strips.starts[packets * np.arange(partitions) // partitions]
        partition = np.searchsorted(starts, np.arange(len(touched)), "right")[:, None]
        first = np.full(touched.max() + 1, partitions)
        np.minimum.at(first, touched, partition)
        if np.max(partition - first[touched]) < layout.BANKS:
            break
        partitions //= 2
    return partitions
