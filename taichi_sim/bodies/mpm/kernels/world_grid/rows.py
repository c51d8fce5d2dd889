"""A SIMD packet of a tile's places: a row on the CPU, and one place on a GPU."""

from typing import Any

import numpy as np

from taichi_sim.backend.expressions import entries, named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import Packet, ScalarPacket
from taichi_sim.backend.records import Row, StridedRow
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.particle_packets import MpmPacket, staging_of
from taichi_sim.bodies.mpm.kernels.world_grid.layout import TiledLaunch
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import place_in_tile
from taichi_sim.formulas.symbolic import Vector


class RowPacket(MpmPacket):
    """`shift` is an offset between places. A stale number is harmless only in a masked lane."""

    def __init__(self, launch: TiledLaunch, step: Any, tile: Any, place: Any) -> None:
        self.place = named(place)
        """The place of the first lane."""
        packet = ScalarPacket([self.place])
        if not launch.variant.gpu:
            staging = staging_of(launch.staging, tile)
            packet = Packet(launch, lambda lane: self.place + lane, WIDTH, staging)
        super().__init__(launch, step, tile, packet)
        self.coordinates = entries(place_in_tile(launch, self.place))

    @property
    def node_positions(self) -> Vector:
        """The nodes' positions [m]."""
        corner = entries(self.launch.tile(self.step, self.partition).corner)
        nodes = np.array([as_formula(1.0 * each) for each in corner + self.coordinates])
        nodes[-1] = nodes[-1] + self.packet.lanes
        return nodes * self.grid_cell

    def load(self, array: str, name: str, shift: int = 0) -> Any:
        return np.asarray(self.packet.load_strip(self._at(array, shift), name), object)[()]

    def store(self, array: str, shift: int = 0, /, **fields: Any) -> None:
        self.packet.store_strip(self._at(array, shift), **fields)

    def add(self, array: str, shift: int = 0, /, **fields: Any) -> None:
        self.packet.add_to_strip(self._at(array, shift), **fields)

    def clear(self, array: str, *names: str) -> None:
        """Sets the named fields to zero, or by default all."""
        shapes = self.launch.variant.by_place[array].shapes
        self.store(array, **{name: np.zeros(shapes[name]) for name in names or shapes})

    def load_corners(self, array: str, name: str) -> np.ndarray:
        """Returns a field at the 2ᵈ places from these on: the cells around the nodes, or the
        nodes of the cells that are one further along every axis."""
        return np.stack([self.load(array, name, each) for each in self.launch.variant.corners])

    def add_to_corners(self, array: str, **fields: np.ndarray) -> None:
        """It is the transpose of `load_corners`."""
        corners = [*enumerate(self.launch.variant.corners)]
        # A load that overlaps a recent store waits for it, so the upper ends come last.
        for at, shift in (*corners[::2], *corners[1::2]):
            self.add(array, shift, **{name: values[at] for name, values in fields.items()})

    def read_scattered(self, count: int) -> Vector:
        """Returns the first numbers that the tile's particles have scattered to these nodes."""
        own = self.packet.read(lambda place: self._node("scattered", place), "numbers")
        return own.numbers[:count]

    def write_nodes(self, array: str, numbers: Any = ()) -> None:
        """Writes `scattered` or `sampled`, padded with zeros."""
        padded = np.zeros(self.launch.variant.records[array].size, object)
        padded[: len(numbers)] = numbers
        self.packet.change(lambda place: self._node(array, place), write={"numbers": padded})

    def _node(self, array: str, place: Any) -> Row:
        return self.launch.row(array, self.partition * self.launch.variant.places + place)

    def _at(self, array: str, shift: int) -> StridedRow:
        return self.launch.at_place(array, self.step, self.partition, self.place + shift)
