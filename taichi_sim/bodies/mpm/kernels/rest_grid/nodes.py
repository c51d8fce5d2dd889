"""The passes that advance the nodes under their forces and pins, with the adjoints."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, assign, entries, named
from taichi_sim.backend.law import as_formula
from taichi_sim.backend.packets import Packet, ScalarPacket
from taichi_sim.backend.simd import WIDTH
from taichi_sim.bodies.mpm.kernels.particle_packets import staging_of
from taichi_sim.bodies.mpm.kernels.rest_grid.laws import hold, lagged, recover_force
from taichi_sim.bodies.mpm.kernels.rest_grid.layout import NodeRows
from taichi_sim.constraints.pins import PIVOT, SPIN, VELOCITY
from taichi_sim.kernels.faults import FAULT_KINDS, INVERTED, TOO_FAST
from taichi_sim.kernels.launch import NONE, exceeds
from taichi_sim.kernels.laws import free_velocity
from taichi_sim.model.channels import AIR, GRAVITY
from taichi_sim.sensors.kernels.forces import bear, bear_adjoint


class _Nodes:
    """A SIMD packet of consecutive nodes, which are indexed from `first`."""

    def __init__(self, launch: Any, step: Any, partition: Any, index: Any) -> None:
        self._launch, self._step, self._partition = launch, step, partition
        self.first = named(index * launch.variant.packet_size)
        self.packet = ScalarPacket([0])
        if not launch.variant.gpu:
            self.packet = Packet(
                launch, lambda place: place, WIDTH, staging_of(launch.grid_staging, partition)
            )
        self.own = self.packet.load(launch.columns("node_constants", index))
        self.is_pinned = launch.pinned_packets[index]
        self.dt = as_formula(launch.dt(step))
        air = launch.control(step, AIR)
        self.environment = tuple(map(as_formula, (launch.control(step, GRAVITY)[0], *air)))
        """Gravity, the wind and the drag."""

    def each(self, function: Any, *inputs: Any) -> tuple:
        """Calls `function(launch, step, partition, node, *inputs)` for each node."""

        def of_place(place: Any, *own: Any) -> Any:
            node = named(self.first + place)
            found = function(self._launch, self._step, self._partition, node, *own)
            return () if found is None else (found,)

        return self.packet.each(of_place, *inputs)

    def read(self, rows: NodeRows, *names: str) -> dict[str, np.ndarray]:
        return {name: self.packet.load_strip(rows(self.first), name) for name in names}

    def write(self, rows: NodeRows, **fields: Any) -> None:
        self.packet.store_strip(rows(self.first), **fields)

    def collect(self, array: str) -> dict[str, np.ndarray]:
        """Returns the sum of each field over the banks, and clears the banks."""
        shapes = self._launch.variant.records[array].shapes
        banks = [self._launch.sums(array, bank) for bank in range(self._launch.banks)]
        terms = [self.read(rows, *shapes) for rows in banks]
        for rows in banks:
            self.write(rows, **{name: np.zeros(shape) for name, shape in shapes.items()})
        return {name: np.sum([each[name] for each in terms], axis=0) for name in shapes}


def move(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = _Nodes(launch, step, partition, index)
    packet, force = some.packet, some.collect("node_force_sums")["force"]
    now = some.read(launch.nodes_at(step), *launch.variant.node_fields)
    free = free_velocity(now["v"], force, some.own.inverse_mass, *some.environment, dt=some.dt)
    free = free * some.own.counts
    (v,) = packet.when(some.is_pinned, lambda: some.each(_hold, free), free)
    after = {"u": now["u"] + some.dt * v, "v": v}
    if launch.variant.is_viscous:
        after["lagging"] = lagged(now["lagging"], v, some.own.lag, dt=some.dt)
    some.write(launch.nodes_at(step + 1), **after)
    travel = (v @ v) * (some.dt * as_formula(launch.inverse_cell)) ** 2
    packet.when(exceeds(packet.total(travel), 1.0), lambda: some.each(_check, travel))


def move_adjoint(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = _Nodes(launch, step, partition, index)
    packet, dt, zero = some.packet, some.dt, np.zeros(launch.dimensions)
    state_grads = _state_grads(launch, some)
    next_v_grad = state_grads["v"] + dt * state_grads["u"]
    v, next_v = (some.read(launch.nodes_at(at), "v")["v"] for at in (step, step + 1))
    lag_grad = 0.0
    if launch.variant.is_viscous:
        arguments = some.read(launch.nodes_at(step), "lagging")["lagging"], next_v, some.own.lag
        state_grads["lagging"], own_grad, lag_grad = lagged.vjp(
            arguments, state_grads["lagging"], dt=dt
        )
        next_v_grad = next_v_grad + own_grad
    # The rows are the free velocity, its gradient, and the pins' terms in those of u and 1/m.
    (held,) = packet.when(
        some.is_pinned,
        lambda: some.each(_hold_adjoint, next_v_grad),
        np.array([next_v, next_v_grad, zero, zero]),
    )
    others = some.own.inverse_mass, *some.environment
    v_grad, force_grad, inverse_mass_grad, *grads = free_velocity.vjp(
        (v, recover_force(held[0], v, *others, dt=dt), *others), held[1], dt=dt
    )
    some.write(launch.node_grads(), **state_grads | {"u": state_grads["u"] + held[2], "v": v_grad})
    some.write(launch.sums("node_force_grads"), force=force_grad)
    packet.add_to(
        launch.columns("node_constant_grads", index),
        inverse_mass=inverse_mass_grad + held[3, 0],
        lag=lag_grad,
    )
    first, *rest = packet.by_lane(np.hstack(grads))
    totals, size = entries(sum(rest, first)), launch.dimensions
    launch.add_control_grad(step, partition, GRAVITY, assemble(totals[:size]), 0.0)
    launch.add_control_grad(
        step, partition, AIR, assemble(totals[size : 2 * size]), totals[2 * size]
    )


def collect_grads(launch: Any, step: Any, partition: Any, index: Any) -> None:
    some = _Nodes(launch, step, partition, index)
    some.write(launch.node_grads(), **_state_grads(launch, some))


def _state_grads(launch: Any, some: _Nodes) -> dict[str, np.ndarray]:
    """Returns the gradients of the nodes' fields, including what the cells have added to them."""
    added = some.collect("node_grad_sums")
    return {
        name: grad + added[name] for name, grad in some.read(launch.node_grads(), *added).items()
    }


@ti.func
def _check(launch: Ref, step: Index, partition: Index, node: Index, travel: Ref):
    # An inverted cell has no finite force, so its fault is the more useful one to report.
    if exceeds(travel, 1.0) and launch.row("reports", step).fault % FAULT_KINDS != INVERTED:
        launch.report(step, "fault", launch.node_owners[node] * FAULT_KINDS + TOO_FAST)


@ti.func
def _hold(launch: Ref, step: Index, partition: Index, node: Index, free: Ref):
    """Returns the node's velocity after its pins act, and adds the reactions to their sensors."""
    _free_row(launch, step, node).write(v=free)
    v = free
    unheld = ti.Vector.one(float, launch.dimensions)
    for slot in range(launch.pin_slots):
        pin = launch.node_pins[node * launch.pin_slots + slot]
        if pin != NONE:
            share = _take_share(launch, step, pin, unheld)
            change, arm, force = hold(
                *_held(launch, step, node, pin, free), share=share, dt=launch.dt(step)
            )
            bear(launch, partition, pin, arm, force)
            v = v + change
    return v


@ti.func
def _hold_adjoint(launch: Ref, step: Index, partition: Index, node: Index, v_grad: Ref):
    """Returns four rows, which a comment in `move_adjoint` lists."""
    free = _free_row(launch, step, node).v
    found = ti.Matrix.rows([free, v_grad, 0 * free, 0 * free])
    unheld = ti.Vector.one(float, launch.dimensions)
    for slot in range(launch.pin_slots):
        pin = launch.node_pins[node * launch.pin_slots + slot]
        if pin != NONE:
            share = _take_share(launch, step, pin, unheld)
            found = found + _pin_adjoint(launch, step, partition, node, pin, free, share, v_grad)
    return found


def _pin_adjoint(
    launch: Any,
    step: Any,
    partition: Any,
    node: Any,
    pin: Any,
    free: Any,
    share: Any,
    change_grad: Any,
) -> Any:
    arguments, channel = _held(launch, step, node, pin, free), launch.pin_channel(pin)
    fixed, zero = {"share": share, "dt": launch.dt(step)}, assemble(np.zeros(launch.dimensions))
    load_grads = zero, zero
    if launch.has_load_grads:
        load_grads = bear_adjoint(launch, step, pin, *hold(*arguments, **fixed)[1:])
    (
        u_grad,
        rest_grad,
        free_grad,
        inverse_mass_grad,
        drag_grad,
        pivot_grad,
        velocity_grad,
        spin_grad,
    ) = hold.vjp(arguments, change_grad, *load_grads, **fixed)
    launch.row("node_rest_grads", node).add(rest=rest_grad)
    launch.add_control_grad(step, partition, AIR, zero, drag_grad)
    rows = dict(enumerate(map(assemble, entries(spin_grad)), SPIN))
    for offset, grad in {PIVOT: pivot_grad, VELOCITY: velocity_grad, **rows}.items():
        launch.add_control_grad(step, partition, channel + offset, grad, 0.0)
    last = np.full(launch.dimensions, entries(inverse_mass_grad))
    return assemble(np.stack([entries(zero), entries(free_grad), entries(u_grad), last]))


def _free_row(launch: Any, step: Any, node: Any) -> Any:
    return launch.row("free_velocities", (step & launch.row_mask) * launch.node_count + node)


def _take_share(launch: Any, step: Any, pin: Any, unheld: Any) -> Any:
    """Returns 1 along the `unheld` axes that the pin holds now, and removes them from `unheld`."""
    is_closed = launch.control(step, launch.pin_channel(pin) + VELOCITY)[1]
    share = named(unheld * launch.row("pin_frames", pin).axes * is_closed)
    assign(unheld, unheld - share)
    return share


def _held(launch: Any, step: Any, node: Any, pin: Any, free: Any) -> tuple:
    """Returns the arguments of `hold`."""
    own, channel = launch.row("node_rests", node), named(launch.pin_channel(pin))
    pivot, velocity, *spin = (
        launch.control(step, channel + offset)[0]
        for offset in (PIVOT, VELOCITY, *range(SPIN, SPIN + launch.dimensions))
    )
    spin = assemble(np.stack([entries(row) for row in spin]))
    drag = launch.control(step, AIR)[1]
    return (
        launch.nodes_at(step)(node).u,
        own.rest,
        free,
        own.inverse_mass,
        drag,
        pivot,
        velocity,
        spin,
    )
