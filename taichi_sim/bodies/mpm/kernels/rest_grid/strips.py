"""The transfers between a packet of cells and their nodes, by strips.

A strip is the neighbouring lanes of a packet in which each corner's nodes are consecutive, as
they are along a row of cells. So one vector loads or stores a number of all those nodes. Most
packets are one strip, and one that spans two rows is two. On a GPU each cell is a strip.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import assign, named
from taichi_sim.backend.packets import ScalarPacket, as_lanes, repeat
from taichi_sim.backend.records import as_columns
from taichi_sim.bodies.mpm.kernels.rest_grid.layout import NodeRows
from taichi_sim.formulas.symbolic import each, select


class StripTable(NamedTuple):
    starts: np.ndarray
    """Each packet's first strip, and then the number of all strips: (packets + 1,)."""
    nodes: np.ndarray
    """The node that lane 0 would have at each corner, (strips, corners). It may be negative."""
    lanes: np.ndarray
    """A mask of each strip's lanes, (strips, width)."""
    filled: int
    """The number of strips that have cells. The others are the copies that pad the last packet."""


def find_strips(corners: np.ndarray, width: int) -> StripTable:
    """Finds the strips of packets of `width` cells, from the cells' nodes: (cells, corners)."""
    firsts = (as_columns(corners, width) - np.arange(width)).swapaxes(1, 2)
    begins = np.ones(firsts.shape[:2], bool)
    begins[:, 1:] = np.any(firsts[:, 1:] != firsts[:, :-1], axis=2)
    strip_of = np.cumsum(begins) - 1
    lanes = np.zeros((strip_of[-1] + 1, width), bool)
    lanes[strip_of, np.arange(len(strip_of)) % width] = True
    starts = np.append(strip_of[::width], len(lanes))
    return StripTable(starts, firsts[begins], lanes, int(strip_of[len(corners) - 1]) + 1)


class Strips:
    """The strips of the packet `index`, in a kernel."""

    def __init__(self, launch: Any, packet: ScalarPacket, index: Any) -> None:
        self._launch, self._packet, self._first = launch, packet, index
        self._corners = range(2**launch.dimensions)
        if not launch.variant.gpu:
            self._first, self._stop = (named(launch.strip_starts[index + at]) for at in (0, 1))

    def gather(self, rows: NodeRows, name: str, corners: Sequence[int] = ()) -> np.ndarray:
        """Returns a field of the nodes at some of the cells' corners, or by default at all."""
        packet = self._packet

        def load(strip: Any) -> np.ndarray:
            nodes = self._nodes(strip)
            own = (rows(nodes[corner]) for corner in corners or self._corners)
            return np.stack([packet.load_strip(row, name) for row in own])

        if self._launch.variant.gpu:
            return load(self._first)
        found = each(packet.variable, load(self._first))

        def blend(strip: Any) -> None:
            is_in = self._is_in(strip)
            for place, new in zip(found.flat, load(strip).flat, strict=True):
                assign(place, packet.variable(select(is_in, new, as_lanes(place))))

        repeat(self._first + 1, self._stop, packet.scoped(blend))
        return each(as_lanes, found)

    def scatter(self, rows: NodeRows, **fields: np.ndarray) -> None:
        """Adds values at the cells' corners to the nodes. It is the transpose of `gather`."""
        packet = self._packet
        for values in fields.values():
            packet.emit(values)

        def add(strip: Any) -> None:
            nodes, is_in = self._nodes(strip), self._is_in(strip)
            # A load that overlaps a recent store waits for it, so the upper ends come last.
            for corner in (*self._corners[::2], *self._corners[1::2]):
                own = {
                    name: each(lambda value: select(is_in, value, 0.0), values[corner])
                    for name, values in fields.items()
                }
                packet.add_to_strip(rows(nodes[corner]), **own)

        if self._launch.variant.gpu:
            add(self._first)
        else:
            stop = ti.min(self._stop, self._launch.filled_strips)
            repeat(self._first, stop, packet.scoped(add))

    def _nodes(self, strip: Any) -> Any:
        return self._launch.strip_nodes.starting_at(strip * len(self._corners))

    def _is_in(self, strip: Any) -> Any:
        if self._launch.variant.gpu:
            return True
        return self._packet.load(self._launch.columns("strip_lanes", strip)).is_in > 0.5
