"""One pass that serves every kind of element, and its adjoint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, entries
from taichi_sim.backend.law import law
from taichi_sim.bodies.cloth_rope import strains
from taichi_sim.bodies.cloth_rope.elements import ElementKind
from taichi_sim.bodies.cloth_rope.kernels import laws
from taichi_sim.sensors.kernels.forces import bear_torque, torque_grad


@dataclass(frozen=True)
class ElementLaw:
    """The force law of one kind of element, which acts on its first `size` members."""

    kind: ElementKind
    size: int
    formula: Callable
    controlled: bool = False
    """Whether the formula's last arguments are a control channel."""
    holder: int = 0
    """For a clamp: the member that its pin must hold, along with exactly one end."""

    @cached_property
    def forces(self) -> law:
        def forces(X: Any, V: Any, numbers: Any, *control: Any) -> Any:
            return self.formula(X, V, self.kind.table.unpack(numbers), *control)

        return law(forces)

    def members(self, launch: Any, index: Any) -> Any:
        return assemble(entries(launch.row("members", index).rows)[: self.size])

    def row(self, launch: Any, index: Any, suffix: str = "") -> Any:
        """Returns an element's row of its table, or with `suffix` "_grads" of the gradients."""
        first = next(kind for kind in ElementKind if kind.table is self.kind.table)
        own = index - launch.kind_start(first) if first else index
        return launch.row(self.kind.table.name + suffix, own)

    def arguments(self, launch: Any, step: Any, index: Any) -> tuple:
        own = launch.row("members", index)
        control = launch.control(step, own.channel) if self.controlled else ()
        motion = launch.motion(step, self.members(launch, index))
        return (*motion, self.row(launch, index).numbers, *control)


ELEMENT_LAWS = (
    ElementLaw(ElementKind.SPRING, 2, laws.spring),
    ElementLaw(ElementKind.HINGE, 4, laws.hinge),
    ElementLaw(ElementKind.BEND, 3, laws.bend),
    ElementLaw(ElementKind.CLAMP, 2, laws.clamp, controlled=True, holder=2),
    ElementLaw(ElementKind.MUSCLE, 2, laws.muscle, controlled=True),
    ElementLaw(ElementKind.LOAD, 1, laws.load, controlled=True),
    ElementLaw(ElementKind.SAIL, 3, laws.sail, controlled=True),
    ElementLaw(ElementKind.PRESSURE, 3, laws.pressure, controlled=True),
    ElementLaw(ElementKind.DIRECTOR, 1, laws.elastic(strains.director)),
    ElementLaw(ElementKind.SECTION, 3, laws.elastic(strains.section)),
    ElementLaw(ElementKind.TETHER, 2, laws.elastic(strains.tether)),
    ElementLaw(ElementKind.JOINT, 5, laws.elastic(strains.joint)),
    ElementLaw(ElementKind.ROD_CLAMP, 4, laws.elastic(strains.rod_clamp), True, holder=3),
    ElementLaw(ElementKind.SHELL, 6, laws.elastic(strains.shell)),
    ElementLaw(ElementKind.SHELL_MUSCLE, 6, laws.elastic(strains.shell_muscle), controlled=True),
)


@ti.func
def add_forces(launch: Ref, step: Index, partition: Index, index: Index, each: Ref):
    if _acts(launch, index, each):
        arguments = ti.static(each.arguments(launch, step, index))
        forces = each.forces(*arguments)
        launch.spread("force_sums", partition, each.members(launch, index), value=forces)
        if ti.static(each.holder):
            pin = launch.force_sensor_of(launch.row("members", index).channel)
            bear_torque(launch, partition, pin, laws.couple(arguments[0], forces))


@ti.func
def add_forces_adjoint(launch: Ref, step: Index, partition: Index, index: Index, each: Ref):
    if _acts(launch, index, each):
        members, channel = each.members(launch, index), launch.row("members", index).channel
        arguments = ti.static(each.arguments(launch, step, index))
        force_grads = launch.stacked("force_grads", "value", 0, members)
        if ti.static(each.holder and launch.has_load_grads):
            X_grad, borne_grads = laws.couple.vjp(
                (arguments[0], each.forces(*arguments)),
                torque_grad(launch, step, launch.force_sensor_of(channel)),
            )
            force_grads = force_grads + borne_grads
            launch.spread("state_grad_sums", partition, members, x=X_grad)
        grads = ti.static(each.forces.vjp(arguments, force_grads))
        launch.spread("state_grad_sums", partition, members, x=grads[0], v=grads[1])
        each.row(launch, index, "_grads").add(numbers=grads[2])
        if ti.static(each.controlled):
            launch.add_control_grad(step, partition, channel, grads[3], grads[4])


@ti.func
def _acts(launch: Ref, index: Index, each: Ref):
    acts = True
    if ti.static(each.holder):
        own = launch.row("members", index)
        pin = launch.gripper_of(own.channel)
        leaves = launch.holds(pin, own.rows[0]) != launch.holds(pin, own.rows[1])
        acts = leaves and launch.holds(pin, own.rows[each.holder]) != 0
    return acts
