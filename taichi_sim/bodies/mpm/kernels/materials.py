"""The particles' stress and plastic return mapping, with their adjoints."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from taichi_sim.backend.expressions import together
from taichi_sim.backend.law import law
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector, absolute, select
from taichi_sim.materials.models import MaterialModel, Response


def _respond(
    model: MaterialModel, F: Matrix, memory: Scalar, mu: Scalar, lam: Scalar, constants: Vector
) -> Response:
    memory = memory if model.remembers else 0.0
    if model.takes_moduli:
        return model.respond(F, memory, np.array([mu, lam]))
    response = model.respond(F, memory, constants[1:])
    return response._replace(stress=constants[0] * np.asarray(response.stress))


def _stress(model: MaterialModel, *arguments: Any) -> Matrix:
    return _respond(model, *arguments).stress


def _keep(model: MaterialModel, *arguments: Any) -> tuple[Matrix, Scalar]:
    _, kept, memory = _respond(model, *arguments)
    return kept, memory if model.remembers else 0.0


def _laws(some: ParticlePacket, material: Any, formula: Callable) -> Iterator[tuple[Scalar, law]]:
    """Yields a mask of its particles and its law, for each model that `formula` applies to."""
    variant = some.launch.variant
    for index, model in enumerate(variant.models):
        if not model.is_liquid if formula is _stress else model in variant.yielding:
            chosen = True if len(variant.models) == 1 else absolute(material.model - index) < 0.5
            yield chosen, law(partial(formula, model))


def trait(some: ParticlePacket, material: Any, name: str) -> Scalar:
    """Returns 1 for a particle whose model has the named trait, and else 0."""
    having = [getattr(model, name) for model in some.launch.variant.models]
    if all(having):
        return 1.0
    own = (absolute(material.model - at) < 0.5 for at, has in enumerate(having) if has)
    return sum((select(chosen, 1.0, 0.0) for chosen in own), 0.0)


def _arguments(F: Matrix, memory: Scalar, material: Any) -> tuple:
    return F, memory, material.mu, material.lam, material.constants


def material_stress(some: ParticlePacket, state: Any, material: Any) -> Matrix:
    """Returns the Kirchhoff stress [Pa] of the particles that are not liquid."""
    stress = np.outer(some.zero, some.zero)
    arguments = _arguments(state.F, state.memory, material)
    for chosen, own in _laws(some, material, _stress):
        (stress,) = some.packet.where(chosen, partial(together, own(*arguments)), stress)
    return stress


def material_stress_adjoint(
    some: ParticlePacket, state: Any, material: Any, stress_grad: Matrix
) -> tuple:
    """Returns the gradients of F and of the memory, and those of the material by name."""
    arguments = _arguments(state.F, state.memory, material)
    grads = tuple(np.zeros(np.shape(each)) for each in arguments)
    for chosen, own in _laws(some, material, _stress):
        grads = some.packet.where(chosen, partial(own.vjp, arguments, stress_grad), *grads)
    return _named(grads)


def flow(some: ParticlePacket, F: Matrix, memory: Scalar, material: Any) -> tuple:
    """Returns the elastic part of F after plastic flow, and the next memory."""
    kept: tuple = (F, 0.0)
    for chosen, own in _laws(some, material, _keep):
        kept = some.packet.where(chosen, partial(own, *_arguments(F, memory, material)), *kept)
    return kept


def flow_adjoint(
    some: ParticlePacket,
    F: Matrix,
    memory: Scalar,
    material: Any,
    F_grad: Matrix,
    memory_grad: Scalar,
) -> tuple:
    """Returns the gradients of F and of the memory, and those of the material by name."""
    arguments = _arguments(F, memory, material)
    grads = (F_grad, *(np.zeros(np.shape(each)) for each in arguments[1:]))
    for chosen, own in _laws(some, material, _keep):
        grads = some.packet.where(chosen, partial(own.vjp, arguments, F_grad, memory_grad), *grads)
    return _named(grads)


def _named(grads: tuple) -> tuple:
    return *grads[:2], dict(zip(("mu", "lam", "constants"), grads[2:], strict=True))
