"""A particle's stress, and what it keeps of its deformation, each beside its adjoint."""

from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import Index, Ref, Traced, assemble, entries
from taichi_sim.engine.law import law
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector
from taichi_sim.materials.models import MaterialModel, Response


class _Laws(Traced):
    """Of one model. Each law emits only the part of its function that it needs."""

    def __init__(self, model: MaterialModel) -> None:
        self._model = model
        self.stress = law(lambda *arguments: self._respond(*arguments).stress)
        self.keep = law(lambda *arguments: tuple(self._respond(*arguments)[1:]))

    def arguments(self, launch: Any, step: Any, p: Any, F: Any) -> tuple:
        material = launch.row("materials", p)
        memory = launch.state(step, p).memory if self._model.remembers else 0.0
        if self._model.takes_moduli:
            return F, memory, assemble(np.array([material.mu, material.lam], dtype=object))
        return F, memory, material.constants

    def add_bars(self, launch: Any, p: Any, memory_bar: Any, numbers_bar: Any) -> None:
        if self._model.remembers:
            launch.row("state_bars", p).add(memory=memory_bar)
        if self._model.takes_moduli:
            mu_bar, lam_bar = entries(numbers_bar)
            launch.row("material_bars", p).add(mu=mu_bar, lam=lam_bar)
        else:
            launch.row("material_bars", p).add(constants=numbers_bar)

    def _respond(self, F: Matrix, memory: Scalar, numbers: Vector) -> Response:
        if self._model.takes_moduli:
            return self._model.respond(F, memory, numbers)
        response = self._model.respond(F, memory, numbers[1:])
        return response._replace(stress=numbers[0] * np.asarray(response.stress))


_laws = cache(_Laws)


@ti.func
def is_made_of(launch: Ref, p: Index, index: Ref):
    """Whether the particle has the variant's model of this index. Free if there is only one."""
    result = True
    if ti.static(len(launch.variant.models) > 1):
        result = launch.row("materials", p).model == index
    return result


@ti.func
def material_stress(launch: Ref, step: Index, p: Index, F: Ref):
    """[Pa]"""
    stress = ti.Matrix.zero(float, launch.dimensions, launch.dimensions)
    for index, model in ti.static(enumerate(launch.variant.models)):
        if is_made_of(launch, p, index):
            stress = _laws(model).stress(*_laws(model).arguments(launch, step, p, F))
    return stress


@ti.func
def material_stress_adjoint(launch: Ref, step: Index, p: Index, F: Ref, stress_bar: Ref):
    """The cotangent of F. The others are added in place."""
    F_bar = ti.Matrix.zero(float, launch.dimensions, launch.dimensions)
    for index, model in ti.static(enumerate(launch.variant.models)):
        if is_made_of(launch, p, index):
            laws = _laws(model)
            F_bar, memory_bar, numbers_bar = laws.stress.pullback(
                laws.arguments(launch, step, p, F), stress_bar
            )
            laws.add_bars(launch, p, memory_bar, numbers_bar)
    return F_bar


@ti.func
def flow(launch: Ref, step: Index, p: Index, F: Ref):
    """Replace the next state's F, which is given, by what the material keeps of it."""
    if ti.static(launch.variant.remembers):
        launch.state(step + 1, p).write(memory=0.0)
    for index, model in ti.static(enumerate(launch.variant.models)):
        if ti.static(model in launch.variant.yielding):
            if is_made_of(launch, p, index):
                kept, memory = _laws(model).keep(*_laws(model).arguments(launch, step, p, F))
                launch.state(step + 1, p).write(F=kept)
                if ti.static(model.remembers):
                    launch.state(step + 1, p).write(memory=memory)


@ti.func
def flow_adjoint(launch: Ref, step: Index, p: Index, F: Ref):
    bar, next_memory_bar = launch.row("state_bars", p), 0.0
    if ti.static(launch.variant.remembers):
        next_memory_bar = bar.memory
        bar.write(memory=0.0)
    for index, model in ti.static(enumerate(launch.variant.models)):
        if ti.static(model in launch.variant.yielding):
            if is_made_of(launch, p, index):
                laws = _laws(model)
                F_bar, memory_bar, numbers_bar = laws.keep.pullback(
                    laws.arguments(launch, step, p, F), bar.F, next_memory_bar
                )
                bar.write(F=F_bar)
                laws.add_bars(launch, p, memory_bar, numbers_bar)
