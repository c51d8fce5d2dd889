"""The CPU's passes over the elements that take no controls, in SIMD packets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import named
from taichi_sim.backend.packets import Packet
from taichi_sim.backend.records import Row
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.cloth_rope.kernels.elements import ElementLaw


def span(kind: int, launch: Any, step: Any, partition: Any) -> tuple[Any, Any]:
    return 0, (launch.kind_start(kind + 1) - launch.kind_start(kind) + WIDTH - 1) // WIDTH


class _ElementPacket:
    def __init__(self, launch: Any, step: Any, index: Any, each: ElementLaw) -> None:
        first = named(launch.kind_start(each.kind) + index * WIDTH)
        count = named(ti.min(launch.kind_start(each.kind + 1) - first, WIDTH))
        self._launch = launch
        self.packet = Packet(launch, lambda place: first + place, count)
        members = [launch.row("members", at).places("rows") for at in self.packet.indices]
        self._corners = [[named(own[at]) for own in members] for at in range(each.size)]
        rows = [each.row(launch, at) for at in self.packet.indices]
        motion = self.gather("states", named(launch.point_index(step, 0)), "x", "v")
        self.arguments = (*motion, self.packet.gather(rows, "numbers").numbers)

    def gather(self, array: str, base: Any, *names: str) -> list[np.ndarray]:
        """Gathers fields of the elements' vertices. The first axis of each field is the corner."""
        rows = ([self._launch.row(array, base + at) for at in own] for own in self._corners)
        found = [self.packet.gather(own, *names) for own in rows]
        return [np.stack([getattr(own, name) for own in found]) for name in names]

    def scatter(self, array: str, partition: Any, values: np.ndarray) -> None:
        base = named(partition * self._launch.point_count)
        for vertices, own in zip(self._corners, values, strict=True):
            self.add([self._launch.row(array, base + vertex) for vertex in vertices], own)

    def add(self, rows: Sequence[Row], formulas: np.ndarray) -> None:
        for piece, start in enumerate(range(0, len(formulas), WIDTH)):
            vectors = self.packet.by_lane(formulas[start : start + WIDTH])
            for row, vector in zip(rows, vectors, strict=True):
                row.add_whole(vector, piece)


def add_forces(launch: Any, step: Any, partition: Any, index: Any, each: ElementLaw) -> None:
    some = _ElementPacket(launch, step, index, each)
    some.scatter("force_sums", partition, each.forces(*some.arguments) * some.packet.counts)


def add_forces_adjoint(
    launch: Any, step: Any, partition: Any, index: Any, each: ElementLaw
) -> None:
    some = _ElementPacket(launch, step, index, each)
    force_grads = some.gather("force_grads", 0, "value")[0] * some.packet.counts
    X_grad, V_grad, grads = each.forces.vjp(some.arguments, force_grads)
    some.scatter("state_grad_sums", partition, np.hstack([X_grad, V_grad]))
    some.add([each.row(launch, at, "_grads") for at in some.packet.indices], grads)
