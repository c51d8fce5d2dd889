"""The forward and the backward step kernel, made of the phases of all physics in a scene."""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from taichi_sim.backend.compiling import Tuning
from taichi_sim.backend.cpu_scheduler import PHASES_PER_STEP, Phase, Stages
from taichi_sim.backend.expressions import Arguments
from taichi_sim.backend.frontend import runs_natively
from taichi_sim.backend.runtime import PRECISIONS
from taichi_sim.backend.worlds import BatchArguments, WorldKernel
from taichi_sim.contact.kernels.obstacles.passes import ObstaclePasses, in_order
from taichi_sim.kernels.launch import common_arguments
from taichi_sim.kernels.phases import run_phases
from taichi_sim.kernels.variants import Bare, Common, Variant


class Purpose(NamedTuple):
    """What a step kernel is compiled for, besides its variants."""

    precision: str
    backward: bool
    has_load_grads: bool

    def types(self, variant: Variant) -> dict[str, Any]:
        real, bare = PRECISIONS[self.precision], Bare(variant.common)
        shared = common_arguments(bare, real, self.backward, self.has_load_grads)
        return shared | variant.arguments(real, self.backward)

    def stages(self, variant: Variant) -> Stages:
        """Returns stages that tell which passes there are, and that cannot be traced."""
        return variant.stages(dict.fromkeys(self.types(variant)))

    @property
    def direction(self) -> str:
        return "backward" if self.backward else "forward"


class _PhaseKey(NamedTuple):
    variant: Variant
    part: int
    number: int

    def phase(self, arguments: dict[str, Any]) -> Phase:
        return in_order(self.variant.stages(arguments))[self.part][self.number]


def step_kernel(common: Common, variants: tuple[Variant, ...], purpose: Purpose) -> WorldKernel:
    """Returns the kernel. `variants` are in the order of a forward step."""
    return (_linked if runs_natively() and not common.grid else _fused)(common, variants, purpose)


def _keys(common: Common, variants: tuple[Variant, ...], purpose: Purpose) -> list[_PhaseKey]:
    """Returns the step's phases, in their order."""
    stages = {each: purpose.stages(each) for each in variants[:: -1 if purpose.backward else 1]}
    obstacles = ObstaclePasses(common, any(each.places_obstacles for each in stages.values()))
    keys = [
        _PhaseKey(variant, part, number)
        for variant, own in (stages | {obstacles: purpose.stages(obstacles)}).items()
        for part, phases in enumerate(in_order(own))
        for number in range(len(phases))
    ]
    assert len(keys) <= PHASES_PER_STEP
    return sorted(keys, key=lambda key: key.part)


@cache
def _fused(common: Common, variants: tuple[Variant, ...], purpose: Purpose) -> WorldKernel:
    types = {name: kind for each in variants for name, kind in purpose.types(each).items()}
    bundle = partial(_all_phases, _keys(common, variants, purpose))
    tuning, real = Tuning.QUICK if common.grid else Tuning.VECTORS, PRECISIONS[purpose.precision]
    return WorldKernel(f"steps_{purpose.direction}", types, bundle, run_phases, tuning, real)


def _all_phases(keys: Sequence[_PhaseKey], /, **arguments: Any) -> Arguments:
    phases = tuple(key.phase(arguments) for key in keys)
    return Arguments(launch=phases[0].launch, phases=phases)


@cache
def _linked(common: Common, variants: tuple[Variant, ...], purpose: Purpose) -> WorldKernel:
    from taichi_sim.backend.linking import LinkedKernel  # It needs llvmlite.

    makers = [partial(_phase_kernel, key, purpose) for key in _keys(common, variants, purpose)]
    return LinkedKernel(makers, purpose.backward)


@cache
def _phase_kernel(key: _PhaseKey, purpose: Purpose) -> Any:
    from taichi_sim.backend.linking import PhaseKernel

    words = re.findall("[A-Z][a-z]*", type(key.variant).__name__.removesuffix("Variant"))
    name = "_".join([*words, purpose.direction]).lower()
    arguments, real = _arguments(key.variant, purpose), PRECISIONS[purpose.precision]
    return PhaseKernel(name, arguments, partial(_one_phase, key), real)


@cache
def _arguments(variant: Variant, purpose: Purpose) -> BatchArguments:
    from taichi_sim.backend.linking import phase_arguments

    return phase_arguments(purpose.types(variant))


def _one_phase(key: _PhaseKey, /, **arguments: Any) -> Arguments:
    return Arguments(phase=key.phase(arguments))
