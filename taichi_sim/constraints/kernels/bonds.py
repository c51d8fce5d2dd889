"""The forces of chambers, tendons and attachments on their anchors, and the adjoints.

Each adjoint recomputes the forces, since the gradient of the anchors' weights needs them.
"""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, assemble, entries, named
from taichi_sim.constraints.kernels import laws
from taichi_sim.constraints.kernels.anchors import motion, pull_grad_of


@ti.func
def press(launch: Ref, step: Index, partition: Index, index: Index):
    corners = ti.static(_members(launch, index, launch.variant.common.dimensions))
    X = launch.stacked(_corners(launch, corners))
    pull = launch.fitted(laws.pressed(X, _signal(launch, step, index)))
    for each in ti.static(corners):
        launch.anchor(partition, each).add(pull=pull)
    if ti.static(not launch.is_forward):
        pull_grad = ti.Vector.zero(float, launch.dimensions)
        for each in ti.static(corners):
            pull_grad = pull_grad + pull_grad_of(launch, each)
        X_grad, pressure_grad = laws.pressed.vjp(
            (X, _signal(launch, step, index)), pull_grad[: len(corners)]
        )
        for row, each in ti.static(enumerate(corners)):
            launch.anchor(partition, each).add(x=launch.fitted(X_grad[row, :]))
        launch.add_control_grad(step, partition, _channel(launch, index), 0 * pull, pressure_grad)


@ti.func
def pull_tendon(launch: Ref, step: Index, partition: Index, index: Index):
    bond = launch.row("bonds", index)
    length = 0.0
    tension_grad = 0.0
    first, stop = ti.static(_members(launch, index, 2))
    for at in range(first, stop - 1):
        own, direction = laws.span(*_ends(launch, at), 1.0)
        length = length + own
        if ti.static(not launch.is_forward):
            tension_grad = tension_grad + direction.dot(
                pull_grad_of(launch, at) - pull_grad_of(launch, at + 1)
            )
    arguments = ti.static((length, _signal(launch, step, index), bond.stiffness, bond.rest[0]))
    tension, length_grad = laws.tension(*arguments), 0.0
    if ti.static(not launch.is_forward):
        length_grad, signal_grad, stiffness_grad, rest_grad = laws.tension.vjp(
            arguments, tension_grad
        )
        launch.add_control_grad(
            step, partition, _channel(launch, index), 0 * bond.rest, signal_grad
        )
        launch.row("bond_grads", index).add(
            stiffness=stiffness_grad, rest=rest_grad * ti.Vector.unit(launch.dimensions, 0, float)
        )
    for at in range(first, stop - 1):
        start, end = _ends(launch, at)
        _, pull = laws.span(start, end, tension)
        launch.anchor(partition, at).add(pull=pull)
        launch.anchor(partition, at + 1).add(pull=-pull)
        if ti.static(not launch.is_forward):
            pull_grad = pull_grad_of(launch, at) - pull_grad_of(launch, at + 1)
            start_grad, end_grad, _ = laws.span.vjp((start, end, tension), length_grad, pull_grad)
            launch.anchor(partition, at).add(x=start_grad)
            launch.anchor(partition, at + 1).add(x=end_grad)


@ti.func
def pull_tie(launch: Ref, step: Index, partition: Index, index: Index):
    bond = launch.row("bonds", index)
    first, second = ti.static(_members(launch, index, 2))
    first_x, first_v = motion(launch, first)
    second_x, second_v = motion(launch, second)
    X, V = launch.stacked([first_x, second_x]), launch.stacked([first_v, second_v])
    holds = _signal(launch, step, index)
    pull = laws.tie(X, V, bond.stiffness, bond.rest, bond.lookahead) * holds
    launch.anchor(partition, first).add(pull=pull)
    launch.anchor(partition, second).add(pull=-pull)
    if ti.static(not launch.is_forward):
        X_grad, V_grad, stiffness_grad, offset_grad, lookahead_grad = laws.tie.vjp(
            (X, V, bond.stiffness, bond.rest, bond.lookahead),
            (pull_grad_of(launch, first) - pull_grad_of(launch, second)) * holds,
        )
        launch.anchor(partition, first).add(x=X_grad[0, :], v=V_grad[0, :])
        launch.anchor(partition, second).add(x=X_grad[1, :], v=V_grad[1, :])
        launch.row("bond_grads", index).add(
            stiffness=stiffness_grad, rest=offset_grad, lookahead=lookahead_grad
        )


def _members(launch: Any, index: Any, count: int) -> tuple:
    members = entries(launch.row("bonds", index).members)[:count]
    return tuple(named(launch.index(each)) for each in members)


def _corners(launch: Any, corners: tuple) -> list:
    """Returns the corners' positions in the scene's dimensions, which equal the corner count."""
    return [assemble(entries(motion(launch, each)[0])[: len(corners)]) for each in corners]


def _channel(launch: Any, index: Any) -> Any:
    return launch.index(launch.row("bonds", index).channel)


def _signal(launch: Any, step: Any, index: Any) -> Any:
    return launch.control(step, _channel(launch, index))[1]


def _ends(launch: Any, at: Any) -> tuple:
    return motion(launch, at)[0], motion(launch, at + 1)[0]
