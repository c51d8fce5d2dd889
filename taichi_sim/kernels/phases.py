"""Running a step's phases with the scheduler of the device."""

import taichi as ti

from taichi_sim.backend import gpu_scheduler
from taichi_sim.backend.cpu_scheduler import Phase, run_steps, take_fused_step
from taichi_sim.backend.expressions import Ref


@ti.func
def run_phases(step: Ref):
    """Runs `step.phases` on `step.launch`, with the scheduler of the device."""
    backward, grid = ti.static(not step.launch.is_forward, step.launch.variant.common.grid)
    if ti.static(not step.launch.variant.gpu):
        run_steps(step.launch, take_fused_step, step.phases, backward)
    elif ti.static(grid.persistent):
        gpu_scheduler.run_many_steps(step.launch, ti.static(_phases_of(step.phases)), backward)
    else:
        gpu_scheduler.run_one_step(step.launch, ti.static(_phases_of(step.phases)))


def _phases_of(phases: tuple[Phase, ...]) -> gpu_scheduler.Phases:
    loops = [loop for phase in phases for loop in phase.on_gpu(phase.launch, phase.passes)]
    if phases and not phases[0].launch.variant.common.grid.persistent:
        # Each phase is then a shader, and some drivers crash on one that uses over 32 arrays.
        return tuple((loop,) for loop in loops)
    return gpu_scheduler.in_phases(loops)
