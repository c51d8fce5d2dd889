"""The P2G and G2P passes, with their adjoints."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, named
from taichi_sim.backend.law import as_formula, law
from taichi_sim.bodies.mpm.kernels import materials, obstacle_contact
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket
from taichi_sim.bodies.mpm.kernels.volume.laws import GATHERED, wetting
from taichi_sim.bodies.mpm.kernels.world_grid import forces, laws
from taichi_sim.bodies.mpm.kernels.world_grid.tiles import note_key
from taichi_sim.bodies.mpm.kernels.world_grid.transfers import Transfers
from taichi_sim.formulas.symbolic import Matrix, Vector, det
from taichi_sim.kernels.faults import FAULT_KINDS, INVERTED, OUTSIDE, TOO_FAST
from taichi_sim.kernels.launch import exceeds


class _Flowing:
    """What both transfers read of a packet of particles."""

    def __init__(self, some: ParticlePacket) -> None:
        self._some, self.variant = some, some.launch.variant
        self.state, self.material = some.state("x", "v", "C", "F"), some.material()
        self.material.is_liquid = materials.trait(some, self.material, "is_liquid")
        self.transfers = Transfers(some, self.state.x)
        self.numbers = np.array([getattr(self.material, name, 0.0) for name in laws.NUMBERS])
        self.own = SimpleNamespace(
            volume=self.material.volume,
            is_liquid=self.material.is_liquid,
            drifts=materials.trait(some, self.material, "keeps_volume"),
            dt=some.dt,
            cell=some.grid_cell,
            inverse_cell=some.inverse_cell,
        )

    def near_obstacles(self) -> obstacle_contact.Range:
        some, state, reach = self._some, self.state, 1.001 * self.material.radius
        entry = some.launch.tile(some.step, some.partition)
        near = entry.near_start, entry.near_stop
        return obstacle_contact.narrowed(some, near, state.x, state.v, reach)

    def motion(self) -> tuple:
        """Returns the `motion` that `obstacle_contact` takes."""
        wet = wetting(*self.wetting(), own=self.material) if self.variant.has_liquid else (0.0, 0.0)
        return self.state.x, self.state.v, *wet

    def wetting(self) -> tuple:
        """Returns the arguments of `wetting`."""
        return self.state.F, self.material.lam, self.material.mass, self.material.viscosity

    def scattering(self, push: Vector, dipole: Matrix) -> tuple[law, tuple]:
        """Returns the law of P2G and its arguments."""
        state, (stress, force) = self.state, forces.applied(self._some)
        stress = stress + materials.material_stress(self._some, state, self.material)
        motion = self.transfers.offset, state.v, state.C, state.F
        own = law(partial(laws.particle_to_grid, self.variant))
        return own, (*motion, stress, push, dipole, force, self.numbers)

    def gathering(self) -> tuple[law, tuple]:
        """Returns the law of G2P and its arguments."""
        state, variant, launch = self.state, self.variant, self._some.launch
        blend_time = as_formula(named(launch.blend_time[0])) if variant.options.blends else 1.0
        cells = np.zeros((len(variant.corners), len(GATHERED)))
        if variant.has_liquid:
            cells = np.column_stack(self.transfers.load_cells("liquid_cells", *GATHERED))
        motion = self.transfers.offset, state.x, state.v, state.C, state.F
        field = self.transfers.gather(variant.sampled.size)
        own = law(partial(laws.grid_to_particle, variant))
        return own, (*motion, self.numbers, blend_time, field, cells)

    def add_material_grads(self, numbers_grad: Vector, *others: dict[str, Any]) -> None:
        shapes, sums = self.variant.records["material_grads"].shapes, dict[str, Any]()
        for grads in (dict(zip(laws.NUMBERS, numbers_grad, strict=True)), *others):
            sums |= {name: sums.get(name, 0.0) + grads[name] for name in grads if name in shapes}
        self._some.packet.change(self._some.material_grads, add=sums)


def p2g(some: ParticlePacket) -> None:
    own = _Flowing(some)
    near = own.near_obstacles()
    is_near = some.launch.is_near_obstacles(some.step, some.partition)
    obstacle_contact.clear_slip(some, ti.select(near[1] > 0, 0, ti.cast(is_near, ti.i32)))
    pushes = some.packet.when(
        near[1],
        lambda: obstacle_contact.push(some, near, own.motion(), own.material),
        some.zero,
        np.outer(some.zero, some.zero),
    )
    scatter, arguments = own.scattering(*pushes)
    field, to_cells = scatter(*arguments, own=own.own)
    own.transfers.scatter(field)
    if own.variant.has_liquid:
        own.transfers.add_to_cells("shares", liquid=to_cells)


def p2g_adjoint(some: ParticlePacket) -> None:
    own = _Flowing(some)
    near = own.near_obstacles()
    no_slip, no_stress = np.zeros(some.launch.setting.dimensions), np.outer(some.zero, some.zero)
    push, dipole, *sums = some.packet.when(
        near[1],
        lambda: obstacle_contact.push(some, near, own.motion(), own.material),
        *(some.zero, no_stress, no_slip, 0.0),
    )
    scatter, arguments = own.scattering(push, dipole)
    field, to_cells = scatter(*arguments, own=own.own)
    field_grad, slope = own.transfers.scatter_adjoint(field)
    cell_grads = np.zeros(to_cells.shape)
    if own.variant.has_liquid:
        (cell_grads,) = own.transfers.load_cells("total_grads", "liquid")
    offset_grad, v_grad, C_grad, F_grad, stress_grad, *push_grads, force_grad, numbers_grad = (
        scatter.vjp(arguments, field_grad, cell_grads, own=own.own)
    )
    stressed_F_grad, memory_grad, material_grads = materials.material_stress_adjoint(
        some, own.state, own.material, stress_grad
    )
    driven_x_grad, driven_F_grad = forces.applied_adjoint(some, stress_grad, force_grad)
    grads = {
        "x": (offset_grad + slope) * some.inverse_cell + driven_x_grad,
        "v": v_grad,
        "C": C_grad,
        "F": F_grad + stressed_F_grad + driven_F_grad,
    }
    # Storing these first frees their registers for the contact's adjoint.
    some.packet.change(some.grads, add=grads | _memory(some, memory_grad))
    own.add_material_grads(numbers_grad, material_grads)
    for each in push_grads:
        some.packet.emit(each)
    some.packet.when(near[1], partial(_contact_adjoint, some, near, sums, tuple(push_grads)))
    is_clear = ti.select(near[1] > 0, 0, 1)
    some.packet.when(is_clear, lambda: some.packet.change(some.grads, write={"slip": no_slip}))


def _contact_adjoint(some: ParticlePacket, near: tuple, sums: list, push_grads: tuple) -> None:
    own = _Flowing(some)
    x_grad, v_grad, *wetting_grads, slip_grad, mass_grad, stiffness_grad = (
        obstacle_contact.push_adjoint(some, near, own.motion(), own.material, sums, push_grads)
    )
    grads, wet = {"x": x_grad, "v": v_grad}, [0.0] * 3
    if own.variant.has_liquid:
        grads["F"], *wet = wetting.vjp(own.wetting(), *wetting_grads, own=own.material)
    some.packet.change(some.grads, write={"slip": slip_grad}, add=grads)
    own.add_material_grads(
        np.zeros(len(laws.NUMBERS)),
        {"mass": mass_grad, "contact_stiffness": stiffness_grad},
        dict(zip(("lam", "mass", "viscosity"), wet, strict=True)),
    )


def g2p(some: ParticlePacket) -> None:
    own = _Flowing(some)
    gather, arguments = own.gathering()
    x, v, C, F = gather(*arguments, own=own.own)
    kept, memory = materials.flow(some, F, own.state.memory, own.material)
    some.packet.change(
        some.next, write={"x": x, "v": v, "C": C, "F": kept, **_memory(some, memory)}
    )
    # Away from obstacles the slip is cleared here, so `p2g` need not load the next state.
    obstacle_contact.clear_slip(
        some, ti.select(some.launch.is_near_obstacles(some.step, some.partition), 0, 1)
    )
    u = own.variant.sampled.field(arguments[-2], "velocity")[0]
    some.each(_finish, x, (u @ u) * (some.dt * some.inverse_cell) ** 2, det(F))


def g2p_adjoint(some: ParticlePacket) -> None:
    own = _Flowing(some)
    gather, arguments = own.gathering()
    grad = some.packet.read(some.grads, "x", "v", "C", "F", *_memory(some, 0.0))
    F_grad, memory_grad, material_grads = materials.flow_adjoint(
        some,
        gather(*arguments, own=own.own)[-1],
        own.state.memory,
        own.material,
        grad.F,
        getattr(grad, "memory", 0.0),
    )
    offset_grad, x_grad, *state_grads, numbers_grad, time_grad, field_grad, cell_grads = gather.vjp(
        arguments, grad.x, grad.v, grad.C, F_grad, own=own.own
    )
    if own.variant.has_liquid:  # Storing these first frees their registers for the nodes.
        named_grads = dict(zip(GATHERED, cell_grads.T, strict=True))
        own.transfers.add_to_cells("liquid_cell_grads", **named_grads)
    offset_grad = offset_grad + own.transfers.gather_adjoint(field_grad)
    fields = dict(zip("vCF", state_grads, strict=True)) | _memory(some, memory_grad)
    some.packet.change(some.grads, write=fields | {"x": x_grad + offset_grad * some.inverse_cell})
    own.add_material_grads(numbers_grad, material_grads, {"blend_time": time_grad})


def _memory(some: ParticlePacket, value: Any) -> dict[str, Any]:
    return {"memory": value} if some.launch.variant.remembers else {}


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
