"""The boundary particles of the rest grids, in the form that the kernels read."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.backend.buffers import Shape
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.backend.simd import whole_packets
from taichi_sim.bodies.mpm.kernels.layout import MpmOptions
from taichi_sim.bodies.mpm.kernels.rest_grid.physics import RestGridVariant
from taichi_sim.bodies.mpm.kernels.self_contact import layout, step
from taichi_sim.bodies.mpm.rest_grid import RestGrid
from taichi_sim.bodies.mpm.subsystem import MpmSubsystem
from taichi_sim.geometry.corners import exposed_faces
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.state import StateLayout
from taichi_sim.model.inputs import Arrays, Inputs

PARTICLES_PER_PARTITION, MAX_PARTITIONS = 300, 4
FIRST_SLOTS, FIRST_NEIGHBOURS = 32, 8
MARGIN = 0.35
"""The margin of the neighbour lists, as a fraction of the contact range."""


@dataclass(frozen=True)
class BoundaryVariant(RestGridVariant):
    def own_records(self) -> dict[str, Record]:
        return super().own_records() | layout.records(self.dimensions)

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return super().arguments(real, backward) | layout.argument_types(self, real, backward)

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return step.stages(layout.BoundaryLaunch(self, arguments))


class BoundaryPhysics(Contributor):
    """The contributor of self-contact.

    A lone convex body cannot touch itself before a part of it has turned by a right angle. Until
    its cells report that, its lists have no capacity, and the kernels leave self-contact out.
    """

    def __init__(self, state: StateLayout, particles: MpmSubsystem, options: MpmOptions) -> None:
        super().__init__(
            state, BoundaryVariant(state.common, options, is_viscous=particles.elastic.is_viscous)
        )
        self._mesh, self._particles = self.model.system.collision_mesh, particles
        grids, self._nodes = (
            particles.elastic.grids.values(),
            whole_packets(particles.elastic.node_count),
        )
        own = [self._fields_of(grid) for grid in grids]
        cells, shapes = (
            {name: np.concatenate([each[at][name] for each in own]) for name in own[0][at]}
            for at in (0, 1)
        )
        self._points, self._count = cells["point"], len(cells["point"])
        partitions = min(1 << (self._count // PARTICLES_PER_PARTITION).bit_length(), MAX_PARTITIONS)
        self._partitions = 1 if self.variant.gpu else partitions
        self.capacities = {
            "partitions": self._partitions,
            "boundary_slots": FIRST_SLOTS,
            "neighbours": 0 if particles.elastic.are_one_convex_body else FIRST_NEIGHBOURS,
        }
        wrap = self._wrap()
        self.structure = {
            **self.buffer_of("boundary_cells", self._count, np.int32, **cells),
            **self.buffer_of("boundary_shapes", self._count, **shapes),
            "boundary_wrap": wrap.tolist(),
            "first_spring": state.take_numbers(self._count * self.records["springs"].size),
            "boundary_count": self._count,
            "boundary_bucket_count": int(wrap.prod()),
            "boundary_partitions": self._partitions,
            "boundary_range": self._mesh.range,
            "boundary_margin": MARGIN * self._mesh.range,
        }

    @property
    def takes_part(self) -> bool:
        return self.layout.capacities["neighbours"] > 0

    def tables(self) -> dict[str, DeviceTable]:
        copies = self._partitions * self.takes_part
        return {"boundary_numbers": DeviceTable(self._count, "boundary_number_grads", copies)}

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        return {"boundary_numbers": {"numbers": inputs.surfaces[self._points]}}

    def scratch(self) -> dict[str, Shape]:
        capacities, count = self.layout.capacities, self._count * self.takes_part
        buckets = self.structure["boundary_bucket_count"] * self.takes_part
        return self.shapes_of(
            boundary_pulls=self._partitions * count,
            boundary_points=count,
            searched_points=count,
            searched_nodes=self._nodes * self.takes_part,
        ) | {
            "searched_step": Shape(1, np.int32),
            "boundary_buckets": Shape(
                buckets * (capacities["boundary_slots"] + 1), self.runtime.dtype
            ),
            "boundary_lists": Shape(count * (capacities["neighbours"] + 1), np.int32),
        }

    def adjoints(self) -> dict[str, Shape]:
        rows = self._partitions * self._count * self.takes_part
        return super().adjoints() | self.shapes_of(boundary_grads=rows)

    def _fields_of(self, grid: RestGrid) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Returns the fields of the grid's rows in `boundary_cells` and `boundary_shapes`."""
        body, size = grid.body, grid.dimensions
        index = [each.name for each in self._particles.bodies].index(body.name)
        surface: Any = self._mesh.surfaces[index]
        own, normals = surface.elements[:, 0], surface.boundary[2]
        below, above = (
            exposed_faces(body.samples, grid.corners.nodes)[own] @ 2 ** np.arange(size)
        ).T
        cells = {
            "corners": grid.corners.nodes[own] + grid.nodes.start,
            "point": own + body.points.start,
            "body": np.full(len(own), index),
            "group": np.full(len(own), self._particles.groups[index]),
            "below": below,
            "above": above,
        }
        return cells, {
            "within": grid.places[own],
            "size": np.tile(body.samples.size, (len(own), 1)),
            "x": (body.positions[own] - self.origin) @ body.axes.T,
            "normal": normals[own, :size] @ body.axes.T,
            "position": body.positions[own] - self.origin,
            "spacing": np.full(len(own), body.spacing),
            "gives": surface.by_friction_key(
                lambda key: 1.0 * (key in self.model.parameters.numbers)
            )[own],
        }

    def _wrap(self) -> np.ndarray:
        """Returns the buckets along each axis, so many that no neighbours of a cell share one."""
        extent = np.ptp(self.model.system.start.positions[self._points], axis=0) + self._mesh.range
        wrap = np.full(len(extent), 4)
        while 2 * wrap.prod() < self._count:
            wrap[np.argmax(extent / wrap)] *= 2
        return wrap
