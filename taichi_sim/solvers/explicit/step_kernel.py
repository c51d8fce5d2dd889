"""The forward and the backward step kernel, fused from the stages of all physics in a scene."""

from functools import cache, partial
from typing import Any

from taichi_sim.backend.compiling import Tuning
from taichi_sim.backend.expressions import Traced
from taichi_sim.backend.runtime import PRECISIONS
from taichi_sim.backend.worlds import WorldKernel
from taichi_sim.contact.kernels.obstacles import passes
from taichi_sim.kernels.launch import Launch, common_arguments
from taichi_sim.kernels.phases import run_phases
from taichi_sim.kernels.variants import Bare, Common, Variant


class _FusedStep(Traced):
    def __init__(self, common: Common, variants: tuple[Variant, ...], **arguments: Any) -> None:
        self.launch = launch = Launch(Bare(common), arguments)
        stages = [each.stages(arguments) for each in variants[:: 1 if launch.is_forward else -1]]
        self.phases = (
            *passes.as_phases(launch, passes.before(launch, stages)),
            *(phase for each in stages for phase in each.phases),
            *passes.as_phases(launch, passes.after(launch, stages)),
        )


@cache
def step_kernel(
    common: Common,
    variants: tuple[Variant, ...],
    precision: str,
    backward: bool,
    has_load_grads: bool,
) -> WorldKernel:
    """Returns the fused kernel. `variants` are in the order of a forward step."""
    real = PRECISIONS[precision]
    types = common_arguments(Bare(common), real, backward, has_load_grads)
    for each in variants:
        types |= each.arguments(real, backward)
    name = "steps_backward" if backward else "steps_forward"
    tuning = Tuning.QUICK if common.grid else Tuning.VECTORS
    return WorldKernel(name, types, partial(_FusedStep, common, variants), run_phases, tuning, real)
