"""Obstacles and force sensors in the form that the kernels read."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffer, Shape
from taichi_sim.contact.kernels.obstacles.triangle_tables import triangle_tables
from taichi_sim.geometry.distances import Sampled
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.launch import NONE, gpu_shared_partitions
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Bare
from taichi_sim.model.channels import MOVER_CHANNELS
from taichi_sim.model.inputs import Arrays, Inputs


class ObstaclePhysics(Contributor):
    def __init__(self, layout: StateLayout) -> None:
        super().__init__(layout, Bare(layout.common))
        self._system = system = self.model.system
        self._size = layout.setting.dimensions
        self._force_sensors = [
            *system.force_sensors.keys,
            *(body.key for body in system.obstacle_bodies),
        ]
        sizes = [len(body.sizes) for body in system.soft_bodies]
        self.structure = self._roles() | {
            "obstacle_count": len(system.obstacles),
            "force_sensor_count": len(self._force_sensors),
            "soft_count": len(system.soft_bodies),
            "contact_columns": system.force_sensors.columns,
            "soft_parts": system.force_sensors.soft_parts,
            "point_bodies": Buffer.holding(
                self.runtime, np.repeat(range(len(sizes)), sizes), np.int32
            ),
        }

    def tables(self) -> dict[str, DeviceTable]:
        count = len(self._system.obstacles)
        return {"obstacles": DeviceTable(count, "obstacle_grads", self._partitions)}

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        record = self.records["obstacles"]
        rows = anp.reshape(inputs.obstacles, (-1, record.size))
        own = {name: record.field(rows, name) for name in record.shapes}
        return {"obstacles": own | {name: own[name] - self.origin for name in ("center", "pivot")}}

    def scratch(self) -> dict[str, Shape]:
        force_sensors = self._system.force_sensors
        return self.shapes_of(
            reactions=self._partitions * len(self._force_sensors),
            contact_sums=self._partitions * force_sensors.soft_parts,
            contact_totals=force_sensors.parts,
            placed=len(self._system.obstacles),
        )

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        return self.shapes_of(loads=steps * len(self._force_sensors))

    def adjoints(self) -> dict[str, Shape]:
        rows = self._partitions * len(self._system.obstacles) * self.layout.setting.moving
        return super().adjoints() | self.shapes_of(placed_grads=rows)

    @property
    def _partitions(self) -> int:
        layout = self.layout
        return (
            gpu_shared_partitions(layout.rows)
            if self.variant.gpu
            else layout.capacities["partitions"]
        )

    def _roles(self) -> dict[str, Any]:
        system = self._system
        obstacles = system.obstacles
        movers = system.obstacles.movers
        rigids = [each.key for each in system.obstacle_bodies]
        solids = [each.solid.extruded() if self._size == 3 else each.solid for each in obstacles]
        fields = [
            each.values if isinstance(each, Sampled) else np.zeros([0] * self._size)
            for each in solids
        ]
        blocks: list[Any] = [
            np.append(each.values, triangle_tables(each)) if isinstance(each, Sampled) else []
            for each in solids
        ]
        starts = np.cumsum([0, *map(len, blocks)])[:-1]

        def places(keys: list) -> np.ndarray:
            return np.array(
                [keys.index(each.key) if each.key in keys else NONE for each in obstacles]
            )

        # Channels are counted back from the last one, so that 0 can stand for none.
        channels = MOVER_CHANNELS * (places(movers) - len(movers))
        distances = np.concatenate([np.zeros(0), *blocks])
        return self.buffer_of(
            "roles",
            len(obstacles),
            np.int32,
            force_sensor=places(self._force_sensors),
            body=places(rigids),
            channel=np.where(places(movers) == NONE, 0, channels),
            samples=np.where([each.size for each in fields], starts, NONE),
            shape=[each.shape for each in fields],
        ) | {"distances": Buffer.holding(self.runtime, distances, self.runtime.dtype)}
