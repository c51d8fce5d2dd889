"""From particles to the grid and back, each beside its adjoint."""

from typing import Any

import taichi as ti

from taichi_sim.engine.contact.laws import remembered_slip
from taichi_sim.engine.frontend import Index, Ref
from taichi_sim.engine.launch import FAULT_KINDS, exceeds
from taichi_sim.engine.mpm.contact import contact, contact_adjoint
from taichi_sim.engine.mpm.forces import stress_and_force, stress_and_force_adjoint
from taichi_sim.engine.mpm.laws import advect, deposit, velocity_gradient
from taichi_sim.engine.mpm.layout import INVERTED, OUTSIDE, TOO_FAST
from taichi_sim.engine.mpm.materials import flow, flow_adjoint, is_made_of
from taichi_sim.engine.mpm.stencil import Stencil


@ti.func
def to_grid(launch: Ref, step: Index, tile: Index, p: Index):
    state, material = launch.state(step, p), launch.row("materials", p)
    spatial_push, weighted, grip = contact(launch.spatial, step, tile, p)
    push = launch.fitted(spatial_push)
    launch.state(step + 1, p).write(slip=remembered_slip(weighted, grip))
    stress, force = stress_and_force(launch, step, tile, p, state.x, state.F)
    stencil, mass = Stencil(launch, step, tile, state.x), material.mass
    q, M = deposit(
        *(stencil.offset, state.v, state.C, stress, push, force, mass, material.viscosity),
        **_deposit_constants(launch, step, material),
    )
    stencil.scatter(launch.scattered, q, mass, M)


@ti.func
def to_grid_adjoint(launch: Ref, step: Index, tile: Index, p: Index):
    state, material = launch.state(step, p), launch.row("materials", p)
    spatial_push, weighted, grip = contact(launch.spatial, step, tile, p)
    push = launch.fitted(spatial_push)
    stress, force = stress_and_force(launch, step, tile, p, state.x, state.F)
    stencil, mass = Stencil(launch, step, tile, state.x), material.mass
    arguments = ti.static(
        (stencil.offset, state.v, state.C, stress, push, force, mass, material.viscosity)
    )
    q, M = deposit(*arguments, **_deposit_constants(launch, step, material))

    q_bar, scattered_mass_bar, M_bar = stencil.gather(launch.sampled)
    offset_bar, v_bar, C_bar, stress_bar, push_bar, force_bar, mass_bar, viscosity_bar = (
        deposit.pullback(arguments, q_bar, M_bar, **_deposit_constants(launch, step, material))
    )
    offset_bar = offset_bar + stencil.slope(launch.sampled, q, mass, M)
    launch.row("material_bars", p).add(mass=mass_bar + scattered_mass_bar, viscosity=viscosity_bar)
    anchor_x_bar, F_bar = stress_and_force_adjoint(
        launch, step, tile, p, state.x, state.F, stress_bar, force_bar
    )
    bar = launch.row("state_bars", p)
    x_bar, contact_v_bar, slip_bar = contact_adjoint(
        launch.spatial, step, tile, p, (weighted, grip), launch.spatial.fitted(push_bar), bar.slip
    )
    bar.add(x=launch.fitted(x_bar) + anchor_x_bar + offset_bar * launch.inverse_cell, F=F_bar)
    bar.write(v=v_bar + launch.fitted(contact_v_bar), C=C_bar, slip=slip_bar)


@ti.func
def from_grid(launch: Ref, step: Index, tile: Index, p: Index):
    state, dt = launch.state(step, p), launch.dt(step)
    stencil = Stencil(launch, step, tile, state.x)
    v, _, moments = stencil.gather(launch.sampled)
    C = velocity_gradient(stencil.offset, v, moments, inverse_cell=launch.inverse_cell)
    x, F = advect(state.x, state.F, v, C, dt=dt)
    launch.state(step + 1, p).write(x=x, v=v, C=C, F=F)
    flow(launch, step, p, F)
    _report_fault(launch, step, p, x, v.norm_sqr() * (dt * launch.inverse_cell) ** 2, F)


@ti.func
def from_grid_adjoint(launch: Ref, step: Index, tile: Index, p: Index):
    state, after, bar = (
        launch.state(step, p),
        launch.state(step + 1, p),
        launch.row("state_bars", p),
    )
    stencil = Stencil(launch, step, tile, state.x)
    if ti.static(len(launch.variant.yielding) > 0):
        _, F = advect(state.x, state.F, after.v, after.C, dt=launch.dt(step))
        flow_adjoint(launch, step, p, F)
    x_bar, F_bar, v_bar, C_bar = advect.pullback(
        (state.x, state.F, after.v, after.C), bar.x, bar.F, dt=launch.dt(step)
    )
    # C is linear in the moments, so their value is not needed and any matrix stands in for it.
    offset_bar, own_v_bar, moments_bar = velocity_gradient.pullback(
        (stencil.offset, after.v, C_bar), C_bar + bar.C, inverse_cell=launch.inverse_cell
    )
    v_bar = v_bar + own_v_bar + bar.v
    offset_bar = offset_bar + stencil.slope(launch.sampled, v_bar, 0.0, moments_bar)
    bar.write(x=x_bar + offset_bar * launch.inverse_cell, F=F_bar)
    stencil.scatter(launch.scattered, v_bar, 0.0, moments_bar)


def _deposit_constants(launch: Any, step: Any, material: Any) -> dict[str, Any]:
    lengths = {"cell": launch.cell, "inverse_cell": launch.inverse_cell}
    return {"volume": material.volume, "dt": launch.dt(step), **lengths}


@ti.func
def _report_fault(launch: Ref, step: Index, p: Index, x: Ref, squared_cells: Ref, F: Ref):
    J, kind = F.determinant(), 0
    if (x < launch.allowed_low).any() or (x > launch.allowed_high).any():
        kind = OUTSIDE
    for index, model in ti.static(enumerate(launch.variant.models)):
        if ti.static(not model.survives_inversion):
            if is_made_of(launch, p, index) and J <= 0:
                kind = INVERTED
    if exceeds(squared_cells, 1.0) or exceeds(J, 1e12):
        kind = TOO_FAST
    if kind:
        launch.report(step, "fault", p * FAULT_KINDS + kind)
