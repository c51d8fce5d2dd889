"""Rigid bodies alone: a step is nothing but its chores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import taichi as ti

from taichi_sim.engine.frontend import Ref, make_kernel
from taichi_sim.engine.launch import Launch, common_arguments
from taichi_sim.engine.obstacles import chores
from taichi_sim.engine.obstacles.layout import Setting
from taichi_sim.engine.physics import Physics
from taichi_sim.engine.records import Record
from taichi_sim.engine.runtime import PRECISIONS, Runtime
from taichi_sim.engine.turns import run_steps
from taichi_sim.model.model import Model


@dataclass(frozen=True)
class Variant:
    setting: Setting
    gpu: bool

    @property
    def dimensions(self) -> int:
        return self.setting.dimensions

    @cached_property
    def records(self) -> dict[str, Record]:
        state = Record(x=(self.dimensions,), v=(self.dimensions,))
        own = {"states": state, "state_bars": state, "reports": Record(fault=(), lanes=())}
        return self.setting.records | own


class RigidPhysics(Physics):
    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.variant = Variant(self.setting, runtime.device != "cpu")
        self.origin = model.system.start.positions.mean(axis=0)
        self.workers, self.capacities, self.structure = 1, {"lanes": 1}, {}

    def kernel(self, backward: bool, gauged: bool) -> Callable:
        return _kernel(self.variant, self.runtime.precision, backward)


@ti.func
def _steps(launch: Ref):
    if ti.static(launch.variant.gpu):
        chores.run_on_gpu(launch, ti.static(chores.before(launch) + chores.after(launch)))
    else:
        run_steps(launch, ti.static(chores.around(launch, ())), ti.static(not launch.is_forward))


@cache
def _kernel(variant: Variant, precision: str, backward: bool) -> Callable:
    types = common_arguments(variant, PRECISIONS[precision], backward, gauged=True)
    name = "rigid_backward" if backward else "rigid_forward"
    return make_kernel(name, types, partial(Launch, variant), _steps, thorough=False)
