"""One pass that serves every kind of element, and its adjoint."""

from dataclasses import dataclass
from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, entries
from taichi_sim.backend.law import law
from taichi_sim.bodies.cloth_rope.elements import ElementKind
from taichi_sim.bodies.cloth_rope.kernels import laws
from taichi_sim.sensors.kernels.forces import bear, bear_adjoint


@dataclass(frozen=True)
class ElementLaw:
    """The force law of one kind of element, which has `size` vertices."""

    kind: ElementKind
    size: int
    forces: law
    controlled: bool = True
    """Whether the law's last arguments are a control channel, or else a rest length or angle."""

    def vertices(self, launch: Any, index: Any) -> Any:
        return assemble(entries(launch.row("members", index).vertices)[: self.size])

    def arguments(self, launch: Any, step: Any, index: Any) -> tuple:
        element = launch.row("elements", index)
        last = (
            launch.control(step, launch.row("members", index).channel)
            if self.controlled
            else (element.rest,)
        )
        motion = launch.motion(step, self.vertices(launch, index))
        return (*motion, element.stiffness, element.damping, *last)


ELEMENT_LAWS = (
    ElementLaw(ElementKind.SPRING, 2, laws.spring, controlled=False),
    ElementLaw(ElementKind.HINGE, 4, laws.hinge, controlled=False),
    ElementLaw(ElementKind.BEND, 3, laws.bend, controlled=False),
    ElementLaw(ElementKind.CLAMP, 2, laws.clamp),
    ElementLaw(ElementKind.MUSCLE, 2, laws.muscle),
    ElementLaw(ElementKind.LOAD, 1, laws.load),
    ElementLaw(ElementKind.SAIL, 3, laws.sail),
)


@ti.func
def add_forces(launch: Ref, step: Index, partition: Index, index: Index, each: Ref):
    if _acts(launch, index, each):
        forces = each.forces(
            *each.arguments(launch, step, index), element=launch.row("elements", index)
        )
        launch.spread("force_sums", partition, each.vertices(launch, index), value=forces)
        if ti.static(each.kind == ElementKind.CLAMP):  # The pin bears the opposite couple.
            X = each.arguments(launch, step, index)[0]
            pin = launch.force_sensor_of(launch.row("members", index).channel)
            for end in ti.static(range(2)):
                bear(launch, partition, pin, X[end, :] - X[0, :], -forces[end, :])


@ti.func
def add_forces_adjoint(launch: Ref, step: Index, partition: Index, index: Index, each: Ref):
    if _acts(launch, index, each):
        vertices, element = each.vertices(launch, index), launch.row("elements", index)
        arguments = ti.static(each.arguments(launch, step, index))
        force_grads = launch.stacked("force_grads", "value", 0, vertices)
        if ti.static(each.kind == ElementKind.CLAMP and launch.has_load_grads):
            X = arguments[0]
            pin = launch.force_sensor_of(launch.row("members", index).channel)
            forces = each.forces(*arguments, element=element)
            for end in ti.static(range(2)):
                arm_grad, borne_grad = bear_adjoint(
                    launch, step, pin, X[end, :] - X[0, :], -forces[end, :]
                )
                force_grads[end, :] = force_grads[end, :] - borne_grad
                launch.own("state_grad_sums", partition, vertices[end]).add(x=arm_grad)
                launch.own("state_grad_sums", partition, vertices[0]).add(x=-arm_grad)
        grads = ti.static(each.forces.vjp(arguments, force_grads, element=element))
        launch.spread("state_grad_sums", partition, vertices, x=grads[0], v=grads[1])
        launch.row("element_grads", index).add(stiffness=grads[2], damping=grads[3])
        if ti.static(each.controlled):
            launch.add_control_grad(
                step, partition, launch.row("members", index).channel, grads[4], grads[5]
            )
        else:
            launch.row("element_grads", index).add(rest=grads[4])


@ti.func
def _acts(launch: Ref, index: Index, each: Ref):
    """Returns whether an element acts. A clamp does only if its pin holds exactly one end."""
    acts = True
    if ti.static(each.kind == ElementKind.CLAMP):
        member = launch.row("members", index)
        pin = launch.gripper_of(member.channel)
        acts = launch.holds(pin, member.vertices[0]) != launch.holds(pin, member.vertices[1])
    return acts
