"""The passes over cells, which gather the nodes' motion and scatter forces, with the adjoints."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assign, named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import Packet, ScalarPacket
from taichi_sim.bodies.mpm.kernels import materials, obstacle_contact
from taichi_sim.bodies.mpm.kernels.drives import driven, driven_adjoint
from taichi_sim.bodies.mpm.kernels.particle_packets import ParticlePacket, staging_of
from taichi_sim.bodies.mpm.kernels.rest_grid import laws
from taichi_sim.bodies.mpm.kernels.rest_grid.layout import NodeRows
from taichi_sim.bodies.mpm.kernels.rest_grid.strips import Strips
from taichi_sim.bodies.mpm.rest_grid import edge_modes
from taichi_sim.formulas.symbolic import absolute, det, minimum, select, sqrt
from taichi_sim.kernels.faults import FAULT_KINDS, INVERTED, OUTSIDE


class Cells(ParticlePacket):
    """A packet of particles with the modes of their cells, at the state of `step`."""

    def __init__(self, launch: Any, step: Any, partition: Any, index: Any) -> None:
        size = launch.variant.packet_size
        members = launch.grid_members.starting_at(index * size)
        if launch.variant.gpu:
            packet = ScalarPacket([named(members[0])])
        else:
            count = named(ti.min(launch.member_count - index * size, size))
            packet = Packet(
                launch, members.__getitem__, count, staging_of(launch.grid_staging, partition)
            )
        super().__init__(launch, step, partition, packet)
        self._index, self._strips = index, Strips(launch, packet, index)
        self.cell = packet.load(launch.columns("grid_cells", launch.distinct_packets[index]))
        self.rest, self.center = (
            self.cell.size,
            packet.load(launch.columns("cell_centers", index)).center,
        )
        self._material = packet.load(launch.columns("cell_materials", index))
        if launch.variant.is_reshaped:
            self.rest, self.center = self._material.modes, self._material.modes[0]
        self.U = self.gather(launch.nodes_at(step), "u")
        self.x, self.F = self.center + self.U[0], laws.deformation(self.U, self.rest)

    def material(self) -> SimpleNamespace:
        return SimpleNamespace(
            **vars(self._material), volume=self.cell.volume, model=self.cell.model
        )

    def add_grads(self, **grads: Any) -> None:
        self.packet.add_to(self.launch.columns("cell_grads", self._index), **grads)

    def gather(self, rows: NodeRows, name: str) -> np.ndarray:
        """Returns the cells' modes of the named field of the nodes."""
        return laws.to_modes(self._strips.gather(rows, name), self.cell.place)

    def velocities(self) -> np.ndarray:
        """Returns V. Only contact and frames need it, so a step does not gather it up front."""
        return self.gather(self.launch.nodes_at(self.step), "v")

    def rough_velocity(self) -> Any:
        """Returns the mean velocity [m/s] of two opposite corners of each cell."""
        ends = (0, 2**self.launch.dimensions - 1)
        return sum(self._strips.gather(self.launch.nodes_at(self.step), "v", ends)) * 0.5

    def scatter(self, array: str, **modes: np.ndarray) -> None:
        """Adds `modes` to the nodes in this partition's bank. It is the transpose of `gather`."""
        rows = self.launch.sums(array, self.partition & (self.launch.banks - 1))
        values = {name: laws.to_corners(each, self.cell.place) for name, each in modes.items()}
        self._strips.scatter(rows, **values)

    def scatter_grads(
        self, F_grad: Any, x_grad: Any, U_terms: Any = 0.0, rest_terms: Any = 0.0
    ) -> None:
        """Adds the gradients to the nodes, given any other terms of those of U and `rest`."""
        U_grad, rest_grad = laws.deformation.vjp((self.U, self.rest), F_grad)
        U_grad, rest_grad = U_grad + U_terms, rest_grad + rest_terms
        U_grad[0] = U_grad[0] + x_grad
        self.scatter("node_grad_sums", u=U_grad)
        if self.launch.variant.is_reshaped:
            rest_grad[0] = rest_grad[0] + x_grad
            self.add_grads(modes=rest_grad)


def update_particles(launch: Any, step: Any, partition: Any, index: Any) -> None:
    """Writes the particles of the next state. A step itself needs only the nodes."""
    some = Cells(launch, named(step + 1), partition, index)
    some.packet.change(some.now, write={"x": some.x, "v": some.velocities()[0], "F": some.F})


def update_particles_adjoint(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = Cells(launch, named(step + 1), partition, index)
    grad = some.packet.read(some.grads, "x", "v", "F")
    V_grad = 0 * some.U
    V_grad[0] = grad.v
    some.scatter("node_grad_sums", v=V_grad)
    some.scatter_grads(grad.F, grad.x)
    some.packet.change(some.grads, write={name: 0 * each for name, each in vars(grad).items()})


def add_forces(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = Cells(launch, step, partition, index)
    material, packet = some.material(), some.packet
    _check(some, material)
    stress, force = _stress_and_force(some, material)
    if launch.variant.common.coupled:
        force = force + packet.read(some.now, "pull").pull
    fixed = {"cell": some.cell, "volume": material.volume}
    forces = laws.elastic_forces(some.U, some.rest, stress, material.mu, material.lam, **fixed)
    forces[0] = force

    if launch.variant.is_viscous:
        forces = forces + laws.viscous_forces(*_viscous_arguments(some, material), **fixed)

    def with_contact() -> list:
        touch = _Touch(some, material)
        pushes = obstacle_contact.push(some, near, touch.motion, touch.cell)
        return [forces + laws.contact_forces(*touch.arguments(*pushes), cell=touch.cell)]

    near = _near_obstacles(some, index)
    # Away from obstacles, only the last step clears the stale slip of the reused state buffer.
    obstacle_contact.clear_slip(some, step + 1 == launch.step_count)
    (forces,) = packet.when(near[1], with_contact, forces)
    packet.apart(partial(some.scatter, "node_force_sums", force=forces))


def add_forces_adjoint(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = Cells(launch, step, partition, index)
    material, packet = some.material(), some.packet
    forces_grad = some.gather(launch.sums("node_force_grads"), "force")
    if launch.variant.common.coupled:
        packet.change(some.grads, write={"pull": forces_grad[0]})
    stress, _ = _stress_and_force(some, material)
    fixed = {"cell": some.cell, "volume": material.volume}
    U_grad, rest_grad, stress_grad, mu_grad, lam_grad = laws.elastic_forces.vjp(
        (some.U, some.rest, stress, material.mu, material.lam), forces_grad, **fixed
    )
    F_grad, _, material_grads = materials.material_stress_adjoint(
        some, _as_state(some), material, stress_grad * some.cell.stiffening
    )
    (F_grad,) = packet.when(
        launch.drive_slots,
        lambda: [F_grad + some.each(_driven_adjoint, some.F, stress_grad, forces_grad[0])[0]],
        F_grad,
    )
    some.add_grads(
        **material_grads
        | {"mu": mu_grad + material_grads["mu"], "lam": lam_grad + material_grads["lam"]}
    )
    # These are the gradients of U, `rest` and x.
    grads: Any = U_grad, rest_grad if launch.variant.is_reshaped else 0.0, some.zero

    def plus(*more: Any) -> list:
        kept = (True, launch.variant.is_reshaped, True)
        return [
            old + new if keep else old for old, new, keep in zip(grads, more, kept, strict=True)
        ]

    def with_viscosity() -> list:
        U_grad, lagging_grad, rest_grad, viscosity_grad, mu_grad, lam_grad = (
            laws.viscous_forces.vjp(_viscous_arguments(some, material), forces_grad, **fixed)
        )
        some.scatter("node_grad_sums", lagging=lagging_grad)
        some.add_grads(mu=mu_grad, lam=lam_grad, viscosity=viscosity_grad)
        return plus(U_grad, rest_grad, 0.0)

    def with_contact() -> list:
        U_grad, V_grad, rest_grad, x_grad = _Touch(some, material).vjp(near, forces_grad)
        some.scatter("node_grad_sums", v=V_grad)
        return plus(U_grad, rest_grad, x_grad)

    def finish() -> None:
        U_grad, rest_grad, x_grad = grads
        some.scatter_grads(F_grad, x_grad, U_grad, rest_grad)

    near = tuple(named(each) for each in launch.near_obstacles(step, index))
    if launch.variant.is_viscous:
        grads = packet.when(1, with_viscosity, *grads)
    grads = packet.when(near[1], with_contact, *grads)
    packet.apart(finish)


class _Touch:
    """The contact of the cells' ellipsoids with obstacles."""

    def __init__(self, some: Cells, material: Any) -> None:
        self._some, reach, firmness = some, some.cell.reach, some.cell.firmness
        self.cell = SimpleNamespace(
            reach=reach, firmness=firmness, volume=material.volume, mass=material.mass
        )
        self._numbers = np.array([material.mu, material.lam, material.mass, some.contact_stiffness])
        V = some.velocities()
        self._shape = some.U, V, some.rest, self._numbers
        self._fixed = {"cell": self.cell, "damping": some.launch.contact_damping}
        self.motion = some.x, V[0], *laws.ellipsoid(*self._shape, **self._fixed)

    def arguments(self, push: Any, on_axes: Any) -> tuple:
        """Returns the arguments of `contact_forces`."""
        return self._some.U, self._some.rest, self._numbers, push, on_axes

    def vjp(self, near: obstacle_contact.Range, forces_grad: Any) -> tuple:
        some = self._some
        push, on_axes, *sums = obstacle_contact.push(some, near, self.motion, self.cell)
        U_grad, rest_grad, numbers_grad, *push_grads = laws.contact_forces.vjp(
            self.arguments(push, on_axes), forces_grad, cell=self.cell
        )
        x_grad, v_grad, *axes_grads, slip_grad, mass_grad, stiffness_grad = (
            obstacle_contact.push_adjoint(
                some, near, self.motion, self.cell, sums, tuple(push_grads)
            )
        )
        numbers_grad = numbers_grad + np.array([0.0, 0.0, mass_grad, stiffness_grad])
        some.each(_write_slip_grad, slip_grad)
        own = laws.ellipsoid.vjp(self._shape, *axes_grads, **self._fixed)
        own[1][0] = v_grad
        names = ("mu", "lam", "mass", "contact_stiffness")
        some.add_grads(**dict(zip(names, numbers_grad + own[3], strict=True)))
        return U_grad + own[0], own[1], rest_grad + own[2], x_grad


def _write_slip_grad(launch: Any, step: Any, partition: Any, p: Any, grad: Any) -> None:
    launch.slip_grad(p).put(grad)


def _as_state(some: Cells) -> SimpleNamespace:
    return SimpleNamespace(F=some.F, memory=0.0)


def _stress_and_force(some: Cells, material: Any) -> tuple:
    nothing = np.outer(some.zero, some.zero), some.zero
    some.packet.emit(some.F)
    active, force = some.packet.when(
        some.launch.drive_slots, lambda: some.each(driven, some.F), *nothing
    )
    stress = materials.material_stress(some, _as_state(some), material)
    return stress * some.cell.stiffening + active, force


def _driven_adjoint(*arguments: Any) -> tuple:
    return (driven_adjoint(*arguments),)


def _viscous_arguments(some: Cells, material: Any) -> tuple:
    lagging = some.gather(some.launch.nodes_at(some.step), "lagging")
    return some.U, lagging, some.rest, material.viscosity, material.mu, material.lam


def _near_obstacles(some: Cells, index: Any) -> obstacle_contact.Range:
    """Returns and saves the obstacles in reach. The margin clears slip a step before contact."""
    size, count = some.launch.dimensions, some.launch.obstacle_count
    near = named(count), named(0)

    def search() -> None:
        edges = some.rest[edge_modes(size)] if np.ndim(some.rest) == 2 else np.diag(some.rest)
        extent = np.sum(edges**2) + np.sum((edges + some.U[edge_modes(size)]) ** 2)
        v = some.rough_velocity()
        reach = 0.5 * sqrt(extent) + some.dt * sum(map(absolute, v))
        found = obstacle_contact.narrowed(some, (0, count), some.x, v, reach)
        for place, value in zip(near, found, strict=True):
            assign(place, value)

    some.packet.when(count, search)
    for place, value in zip(some.launch.near_obstacles(some.step, index), near, strict=True):
        assign(place, value)
    return near


def _check(some: Cells, material: Any) -> None:
    launch = some.launch
    low, high = (as_formula(each) for each in (launch.allowed_low, launch.allowed_high))
    room = 1.0
    for each in (*(some.x - low), *(high - some.x)):
        room = minimum(room, each)
    volume = det(some.F)
    for index, model in enumerate(launch.variant.models):
        if model.survives_inversion:
            volume = select(absolute(material.model - index) < 0.5, 1.0, volume)
    # While F + Fᵀ is positive definite all over a convex body, no two of its points meet.
    both, definite = some.F + some.F.T, some.F[0, 0]
    for size in range(2, len(both) + 1):
        definite = minimum(definite, det(both[:size, :size]))
    definite = select(as_formula(1.0 * launch.neighbours) > 0.5, 1.0, definite - 1e-3)
    is_bad = some.packet.least(some.packet.variable(minimum(minimum(room, volume), definite))) < 0
    some.packet.when(is_bad, lambda: some.each(_report, room, volume, definite))


@ti.func
def _report(
    launch: Ref, step: Index, partition: Index, p: Index, room: Ref, volume: Ref, definite: Ref
):
    if definite < 0:
        launch.report(step, "neighbours", 1)
    if volume < 0 or room < 0:
        launch.report(step, "fault", p * FAULT_KINDS + (INVERTED if volume < 0 else OUTSIDE))
