"""The passes that obstacles and force sensors add to the start and the end of every step."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import taichi as ti

from taichi_sim.backend.cpu_scheduler import Phase, Stages, once
from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.gpu_scheduler import Loop
from taichi_sim.contact.kernels.obstacles import placing
from taichi_sim.kernels.launch import Launch
from taichi_sim.kernels.variants import Bare
from taichi_sim.sensors.kernels import forces


@dataclass(frozen=True)
class SerialPass:
    """A short pass that one thread runs on the CPU, and that is a parallel loop on a GPU."""

    launch: Any
    count: str
    """The name of the kernel argument that holds the number of indices."""
    run: Any
    """A `ti.func` of (launch, step, index)."""
    joins: bool = False
    """See `Loop.joins`."""


SerialPasses = tuple[SerialPass, ...]


@dataclass(frozen=True)
class ObstaclePasses(Bare):
    is_placed_elsewhere: bool = False
    """See `Stages.places_obstacles`."""

    def stages(self, arguments: dict[str, Any]) -> Stages:
        launch = Launch(self, arguments)

        def if_placing(run: Any) -> SerialPasses:
            is_needed = self.setting.moving and not self.is_placed_elsewhere
            return (SerialPass(launch, "obstacle_count", run),) * is_needed

        sensors = if_placing(placing.place_obstacle_adjoint)
        if launch.is_forward:
            sensors = (
                SerialPass(launch, "force_sensor_count", forces.read_force_sensor),
                SerialPass(launch, "soft_parts", forces.read_contact, joins=True),
            )
        return Stages(placing=if_placing(placing.place_obstacle), sensors=sensors)


def in_order(stages: Stages) -> list[tuple[Phase, ...]]:
    """Returns the phases of each part of a step. All kinds end one before any starts the next."""
    before = stages.placing, stages.after_placing
    after = stages.before_sensors, stages.sensors, stages.after_sensors
    return [*map(_as_phases, before), stages.phases, *map(_as_phases, after)]


def _as_phases(own: SerialPasses) -> tuple[Phase, ...]:
    """Returns the passes as one phase, if there are any. On the CPU, one thread runs it."""
    return (Phase(own[0].launch, once, _run_in_order, _as_loops, own),) if own else ()


@ti.func
def _run_in_order(launch: Ref, step: Index, piece: Index, serial_passes: Ref):
    for each in ti.static(serial_passes):
        for index in range(getattr(launch, each.count)):
            each.run(each.launch, step, index)


def _as_loops(launch: Any, serial_passes: SerialPasses) -> list[Loop]:
    def span(count: str, step: Any) -> tuple[int, Any]:
        return 0, getattr(launch, count)

    return [
        Loop(partial(span, each.count), partial(each.run, each.launch), each.joins)
        for each in serial_passes
    ]
