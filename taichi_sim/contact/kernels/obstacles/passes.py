"""The passes that obstacles and force sensors add to the start and the end of every step."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import taichi as ti

from taichi_sim.backend.cpu_scheduler import Phase, Stages, once
from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.backend.gpu_scheduler import Loop
from taichi_sim.contact.kernels.obstacles import placing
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


def before(launch: Any, stages: list[Stages]) -> SerialPasses:
    """Returns the passes that start a step, forwards or backwards."""
    own = _placing(launch, stages, placing.place_obstacle)
    return *own, *chain(*(each.after_placing for each in stages))


def after(launch: Any, stages: list[Stages]) -> SerialPasses:
    own = _placing(launch, stages, placing.place_obstacle_adjoint)
    if launch.is_forward:
        own = [
            SerialPass(launch, "force_sensor_count", forces.read_force_sensor),
            SerialPass(launch, "soft_parts", forces.read_contact, joins=True),
        ]
    return (
        *chain(*(each.before_sensors for each in stages)),
        *own,
        *chain(*(each.after_sensors for each in stages)),
    )


def _placing(launch: Any, stages: list[Stages], run: Any) -> list[SerialPass]:
    is_needed = launch.setting.moving and not any(each.places_obstacles for each in stages)
    return [SerialPass(launch, "obstacle_count", run)] * is_needed


def as_phases(launch: Any, serial_passes: SerialPasses) -> tuple[Phase, ...]:
    """Returns the passes as one phase, if there are any. On the CPU, one thread runs it."""
    return (Phase(launch, once, _run_in_order, _as_loops, serial_passes),) if serial_passes else ()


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
