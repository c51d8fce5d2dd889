"""From particles to the grid and back, each beside its adjoint."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.engine.expressions import Index, Ref
from taichi_sim.engine.faults import FAULT_KINDS, INVERTED, OUTSIDE, TOO_FAST
from taichi_sim.engine.launch import exceeds
from taichi_sim.engine.mpm import contact, forces, materials
from taichi_sim.engine.mpm.laws import advect, deposit, velocity_gradient
from taichi_sim.engine.mpm.packs import Particles
from taichi_sim.engine.mpm.stencil import Stencil, locate
from taichi_sim.engine.mpm.tiles import note_key
from taichi_sim.formulas.symbolic import det


def to_grid(some: Particles) -> None:
    state = some.state("x", "v", "C", "F")
    material = some.material()
    push = contact.push(some, contact.may_touch(some, state, material))[0]
    place, arguments = _to_deposit(some, state, material, push)
    some.each(_scatter, *place, *deposit(*arguments, **_deposit_constants(some, material)))


def to_grid_adjoint(some: Particles) -> None:
    state = some.state("x", "v", "C", "F")
    material = some.material()
    may_touch = contact.may_touch(some, state, material)
    constants = _deposit_constants(some, material)
    push, *sums = contact.push(some, may_touch)
    place, arguments = _to_deposit(some, state, material, push)

    q_bar, node_mass_bar, M_bar, slope = some.each(
        _scatter_adjoint, *place, *deposit(*arguments, **constants)
    )
    offset_bar, v_bar, C_bar, stress_bar, push_bar, force_bar, mass_bar, viscosity_bar = (
        deposit.pullback(arguments, q_bar, M_bar, **constants)
    )
    F_bar, memory_bar, material_bars = materials.material_stress_adjoint(
        some, state, material, stress_bar
    )
    driven_x_bar, driven_F_bar = forces.applied_adjoint(some, stress_bar, force_bar)
    pushed_x_bar, pushed_v_bar, slip_bar = contact.push_adjoint(some, may_touch, sums, push_bar)
    x_bar = (offset_bar + slope) * some.inverse_cell + driven_x_bar + pushed_x_bar
    some.pack.change(
        some.bars,
        write={"v": v_bar + pushed_v_bar, "C": C_bar, "slip": slip_bar},
        add={"x": x_bar, "F": F_bar + driven_F_bar, **_memory(some, memory_bar)},
    )
    material_bars |= {"mass": mass_bar + node_mass_bar, "viscosity": viscosity_bar}
    some.pack.change(some.material_bars, add=material_bars)


def from_grid(some: Particles) -> None:
    state = some.state("x", "F")
    offset, node = locate(some, state.x)
    v, moments = some.each(_gather, offset, node)
    C = velocity_gradient(offset, v, moments, inverse_cell=some.inverse_cell)
    x, F = advect(state.x, state.F, v, C, dt=some.dt)
    material = some.material() if some.launch.variant.yielding else None
    kept, memory = materials.flow(some, F, state.memory, material) if material else (F, 0.0)
    some.pack.change(some.next, write={"x": x, "v": v, "C": C, "F": kept, **_memory(some, memory)})
    contact.forget_slip(some)
    some.each(_finish, x, (v @ v) * (some.dt * some.inverse_cell) ** 2, det(F))


def from_grid_adjoint(some: Particles) -> None:
    state = some.state("x", "F")
    after = some.pack.read(some.next, "v", "C")
    bar = some.pack.read(some.bars, "x", "v", "C", "F", *_memory(some, 0.0))
    offset, node = locate(some, state.x)
    F_bar = bar.F
    memory_bar = 0.0
    moving = (state.x, state.F, after.v, after.C)
    if some.launch.variant.yielding:
        F = advect(*moving, dt=some.dt)[1]
        next_memory_bar = getattr(bar, "memory", 0.0)
        F_bar, memory_bar, material_bars = materials.flow_adjoint(
            some, F, state.memory, some.material(), F_bar, next_memory_bar
        )
        some.pack.change(some.material_bars, add=material_bars)
    x_bar, F_bar, v_bar, C_bar = advect.pullback(moving, bar.x, F_bar, dt=some.dt)
    # C is linear in the moments, so their value is not needed and any matrix stands in for it.
    offset_bar, own_v_bar, moments_bar = velocity_gradient.pullback(
        (offset, after.v, C_bar), C_bar + bar.C, inverse_cell=some.inverse_cell
    )
    (slope,) = some.each(_gather_adjoint, offset, node, v_bar + own_v_bar + bar.v, moments_bar)
    x_bar = x_bar + (offset_bar + slope) * some.inverse_cell
    some.pack.change(some.bars, write={"x": x_bar, "F": F_bar, **_memory(some, memory_bar)})


def _to_deposit(
    some: Particles, state: Any, material: Any, push: np.ndarray
) -> tuple[tuple, tuple]:
    """The particles' place in the tile, and the arguments of `deposit`."""
    offset, node = locate(some, state.x)
    stress, force = forces.applied(some)
    stress = stress + materials.material_stress(some, state, material)
    arguments = (offset, state.v, state.C, stress, push, force, material.mass, material.viscosity)
    return (offset, node), arguments


def _deposit_constants(some: Particles, material: Any) -> dict[str, Any]:
    lengths = {"cell": some.cell, "inverse_cell": some.inverse_cell}
    return {"volume": material.volume, "dt": some.dt, **lengths}


def _memory(some: Particles, value: Any) -> dict[str, Any]:
    return {"memory": value} if some.launch.variant.remembers else {}


# What each particle does by itself.


def _scatter(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> None:
    *place, q, M = given
    mass = launch.row("materials", p).mass
    Stencil(launch, tile, *place).scatter(launch.scattered, q, mass, M)


def _scatter_adjoint(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> tuple:
    *place, q, M = given
    mass = launch.row("materials", p).mass
    stencil = Stencil(launch, tile, *place)
    return *stencil.gather(launch.sampled), stencil.slope(launch.sampled, q, mass, M)


def _gather(launch: Any, step: Any, tile: Any, p: Any, *place: Any) -> tuple:
    return Stencil(launch, tile, *place).gather(launch.sampled)[::2]


def _gather_adjoint(launch: Any, step: Any, tile: Any, p: Any, *given: Any) -> tuple:
    *place, v_bar, moments_bar = given
    stencil = Stencil(launch, tile, *place)
    stencil.scatter(launch.scattered, v_bar, 0.0, moments_bar)
    return (stencil.slope(launch.sampled, v_bar, 0.0, moments_bar),)


@ti.func
def _finish(launch: Ref, step: Index, tile: Index, p: Index, x: Ref, squared_cells: Ref, J: Ref):
    note_key(launch, p, launch.tile(step, tile).group, x)
    kind = 0
    if (x < launch.allowed_low).any() or (x > launch.allowed_high).any():
        kind = OUTSIDE
    for index, model in ti.static(enumerate(launch.variant.models)):
        if ti.static(not model.survives_inversion):
            if launch.is_made_of(p, index) and J <= 0:
                kind = INVERTED
    if exceeds(squared_cells, 1.0) or exceeds(J, 1e12):
        kind = TOO_FAST
    if kind:
        launch.report(step, "fault", p * FAULT_KINDS + kind)
