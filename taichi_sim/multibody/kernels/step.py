"""One step of a multibody system in joint coordinates, and its adjoint.

The positions drift for the fraction `lead` of the step. There the forces and the constraints give
the next velocities, with which the positions drift for the rest. A lead of ½ is Moreau's midpoint
rule, which is of second order. Beside soft bodies it is 0, as theirs is. One thread steps a world.
"""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, together
from taichi_sim.contact.kernels.obstacles.layout import pose_of
from taichi_sim.kernels.faults import FAULT_KINDS, OUTSIDE, SUNK, TOO_FAST
from taichi_sim.kernels.launch import exceeds
from taichi_sim.multibody.kernels import (
    candidates,
    complementarity,
    contacts,
    joints,
    laws,
    pieces,
    recursion,
)
from taichi_sim.multibody.kernels.access import MultibodyStep
from taichi_sim.multibody.kernels.layout import TWIST, index_of
from taichi_sim.multibody.tree import NO_NODE, Movement

WIDEST_TURN = 0.5
"""A joint that turns further in one step [rad] is a fault."""
FELT = 20
"""How many times the smoothing a gap may be, before a contact is left out."""
JAMMED = 100.0
"""An imposed motion is blocked if its impulse would change its joint's velocity by this much."""


@ti.func
def advance(launch: Ref, step: Index, _: Index):
    tree = MultibodyStep(launch, step)
    _start(tree)
    count, first_point, unsettled = _solve(tree)
    launch.report(step, "constraint_room", count)
    if unsettled >= 0:
        coordinate = tree.table("coordinate", index_of(tree.entry(unsettled, 0).coordinate))
        _report(tree, index_of(coordinate.owner), SUNK)
    for index in range(first_point, ti.min(count, tree.constraint_room)):
        contacts.record_force(tree, index)
    _record_bases(tree)
    for at in range(tree.coordinate_count):
        own, work, last = tree.table("coordinate", at), tree.work("coordinate", at), tree.joint(at)
        v, driven = work.velocity, joints.drive_impulse(tree, at)
        _impulse, bristle, direct, _terms = joints.act(
            *joints.acting(tree, at, v), step=joints.step_of(tree, at)
        )
        after = tree.joint(at, 1)
        after.write(v=v, change=v - last.v, older_change=last.change)
        after.write(oldest_change=last.older_change)
        after.write(bristle=bristle, effort=direct + driven / tree.h)
        if exceeds(
            v * tree.h * (1e-6 if own.movement == int(Movement.SLIDE) else 1.0), WIDEST_TURN
        ):
            _report(tree, index_of(own.owner), TOO_FAST)
        elif own.is_imposed > 0 and abs(driven) > JAMMED * tree.mass_at(at, at).value * (
            1 + abs(v - last.v)
        ):
            _report(tree, index_of(own.owner), SUNK)
    _drift(tree, True)
    for at in range(tree.coordinate_count):
        tree.joint(at, 1).write(q=tree.work("coordinate", at).q)
    _write_poses(tree)


@ti.func
def advance_adjoint(launch: Ref, step: Index, _: Index):
    """Finds the step's constraints again, since they would take far more room than its state."""
    tree = MultibodyStep(launch, step)
    _write_poses_adjoint(tree)
    _start(tree)
    count, first_point = _solve_again(tree)
    _drift_adjoint(tree, True)
    _seed_the_solution(tree, first_point, count)
    complementarity.solve_adjoint(tree, count)
    for index in range(count):
        if tree.constraint(index).entries > 0:
            u_grad, terms_grad = complementarity.terms_adjoint(tree, index)
            if index < first_point:
                joints.note_term_grads(tree, index, terms_grad)
            else:
                contacts.complete_adjoint(tree, index, u_grad, terms_grad)
    _joints_adjoint(tree)
    recursion.newton_euler(tree)
    _record_bases_adjoint(tree)
    recursion.newton_euler_adjoint(tree)
    recursion.place_nodes_adjoint(tree)
    if count > first_point:
        pieces.place_pieces_adjoint(tree)
    for at in range(tree.coordinate_count):
        own = tree.work("coordinate", at)
        own.write(q=tree.joint(at).q, velocity=tree.joint(at).v)
        own.write(velocity_grad=own.v_grad - own.take("a_grad") / tree.h)
        tree.joint_grad(at).add(change=tree.lead * own.take("v_grad"))
    _drift_adjoint(tree, False)
    for at in range(tree.coordinate_count):
        own = tree.work("coordinate", at)
        tree.joint_grad(at).add(q=own.take("q_grad"), v=own.take("velocity_grad"))


@ti.func
def _start(tree: Ref):
    """Drifts to where the forces act, and sets the mass matrix and the joints' own impulses."""
    for at in range(tree.coordinate_count):
        tree.work("coordinate", at).write(q=tree.joint(at).q, velocity=tree.joint(at).v)
    _drift(tree, False)
    for at in range(tree.coordinate_count):
        last = tree.joint(at)
        tree.work("coordinate", at).write(v=last.v + tree.lead * last.change, a=0.0)
    recursion.place_nodes(tree)
    recursion.composite_inertia(tree)
    joints.add_resistance(tree)


@ti.func
def _solve(tree: Ref):
    """Sets the next `velocity`. Returns the number of constraints, the first that acts at a point,
    and one that has not settled, or -1."""
    recursion.newton_euler(tree)
    for at in range(tree.coordinate_count):
        own = tree.work("coordinate", at)
        own.add(impulse=-tree.h * own.effort)
    pieces.place_pieces(tree)
    count, first_point, unsettled, speed, is_open = 0, 0, -1, -1.0, True
    # The constraints that can act depend on the solution, so it may have to look further.
    while is_open:
        fastest, is_nearer = pieces.top_speed(tree), joints.nears_a_limit(tree)
        is_open = (fastest > speed or is_nearer) and unsettled < 0 and not exceeds(fastest, 1e9)
        if is_open:
            speed = ti.max(speed, joints.REACH * fastest + joints.LEAST_REACH)
            first_point = joints.add_joint_constraints(tree)
            margin = 2 * tree.h * speed + FELT * tree.smoothing
            count = candidates.find_constraints(tree, first_point, margin)
            is_open = count <= tree.constraint_room
        if is_open:
            for index in range(first_point, count):
                contacts.complete(tree, index)
            unsettled = complementarity.solve(tree, count)
    return count, first_point, unsettled


@ti.func
def _solve_again(tree: Ref):
    """Does what `_solve` did. If only drives and friction acted, the next state has its result."""
    count = joints.add_joint_constraints(tree)
    first_point = count
    if count == tree.row("reports", tree.step).constraint_room:
        for at in range(tree.coordinate_count):
            tree.work("coordinate", at).write(velocity=tree.joint(at, 1).v)
    else:
        count, first_point, _ = _solve(tree)
    return count, first_point


def _span(tree: Any, at: Any, is_late: bool) -> Any:
    """Returns how long a coordinate drifts [s]. One that is imposed keeps to the steps' ends."""
    early = tree.lead * (1 - tree.table("coordinate", at).is_imposed)
    return tree.h * (1 - early if is_late else early)


@ti.func
def _drift(tree: Ref, is_late: Ref):
    for at in range(tree.coordinate_count):
        own, movement = tree.work("coordinate", at), tree.table("coordinate", at).movement
        span = _span(tree, at, is_late)
        if movement == int(Movement.BALL):
            q = tree.three("q", at)
            tree.add_three("q", at, laws.turned_ball(q, tree.three("velocity", at) * span) - q)
        elif movement != int(Movement.BALL_AXIS):
            own.add(q=span * own.velocity)


@ti.func
def _drift_adjoint(tree: Ref, is_late: Ref):
    """Takes `q_grad` back, and adds to `velocity_grad`. `q` must be that before the drift."""
    for at in range(tree.coordinate_count):
        own, movement = tree.work("coordinate", at), tree.table("coordinate", at).movement
        span = _span(tree, at, is_late)
        if movement == int(Movement.BALL):
            later = tree.three("q_grad", at)
            q_grad, turn_grad = laws.turned_ball.vjp(
                (tree.three("q", at), tree.three("velocity", at) * span), later
            )
            tree.add_three("q_grad", at, q_grad - later)
            tree.add_three("velocity_grad", at, turn_grad * span)
        elif movement != int(Movement.BALL_AXIS):
            own.add(velocity_grad=span * own.q_grad)


def _posing(tree: Any, node: Any) -> tuple:
    own = tree.work("node", node)
    return own.frame, own.twist, tree.table("node", node).center


@ti.func
def _write_poses(tree: Ref):
    recursion.place_nodes(tree)
    recursion.spread_twists(tree)
    for node in range(tree.tree_size):
        link = index_of(tree.table("node", node).link)
        if link >= 0:
            x, v, q, R, spin = laws.link_pose(*_posing(tree, node), before=tree.pose(link).q)
            tree.state(tree.step + 1, tree.first_rigid + link).write(x=x, v=v)
            tree.pose(link, 1).write(q=q, R=R, spin=spin)
            box = tree.row("rigids", link)
            if (x < box.low).any() or (x > box.high).any():
                _report(tree, link, OUTSIDE)


@ti.func
def _write_poses_adjoint(tree: Ref):
    """Takes the gradients of the next poses, and of the next q and v, into the work fields."""
    for at in range(tree.coordinate_count):
        after, grad = tree.joint(at, 1), tree.joint_grad(at)
        tree.work("coordinate", at).write(
            q=after.q, velocity=after.v, q_grad=grad.take("q"), velocity_grad=grad.take("v")
        )
    size = 0.0
    for link in range(tree.rigid_count):
        point, pose = _pose_grads(tree, link)
        for grad in ti.static(together(point.x, point.v, pose.q, pose.R, pose.spin)):
            size += abs(grad).sum()
    if exceeds(size, 0.0):
        _place_links_adjoint(tree)


def _pose_grads(tree: Any, link: Any) -> tuple[Any, Any]:
    return tree.row("state_grads", tree.first_rigid + link), pose_of(tree, "state_grads", 0, link)


@ti.func
def _place_links_adjoint(tree: Ref):
    recursion.place_nodes(tree)
    recursion.spread_twists(tree)
    for node in range(tree.tree_size):
        tree.work("node", node).write(wrench=ti.Vector.zero(float, TWIST))
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        own, link = tree.work("node", node), index_of(tree.table("node", node).link)
        if link >= 0:
            point, pose = _pose_grads(tree, link)
            frame_grad, twist_grad, center_grad = laws.link_pose.vjp(
                _posing(tree, node),
                *together(
                    point.take("x"),
                    point.take("v"),
                    pose.take("q"),
                    pose.take("R"),
                    pose.take("spin"),
                ),
                before=tree.pose(link).q,
            )
            own.add(frame_grad=frame_grad, wrench=twist_grad)
            tree.table_grad("node", node).add(center=center_grad)
        # The gradient of a twist is a wrench, and adds up over a subtree as one does.
        joint = tree.work("coordinate", tree.coordinate_of(node))
        tree.work("node", tree.parent_of(node)).add(wrench=own.wrench)
        own.add(axis_grad=own.wrench * joint.velocity)
        joint.add(velocity_grad=own.axis.dot(own.wrench))
    recursion.place_nodes_adjoint(tree)


@ti.func
def _record_bases(tree: Ref):
    """Adds to each fixed base's sensor what its links' inertia, weight and loads do to it."""
    for node in range(tree.tree_size):
        own, work, at = tree.table("node", node), tree.work("node", node), tree.coordinate_of(node)
        if own.sensor >= 0:
            wrench = work.wrench * (1.0 if own.parent == NO_NODE else 0.0)
            if at < tree.coordinate_count:
                change = tree.work("coordinate", at).velocity - tree.joint(at).v
                wrench = wrench + work.momentum * (change / tree.h)
            force, torque = laws.load_on_mount(wrench, own.mount)
            tree.sensor("loads", index_of(own.sensor)).add(force=force, torque=torque)


@ti.func
def _record_bases_adjoint(tree: Ref):
    """Gives the mounts their gradient. That of the wrenches comes through `root_seed`."""
    for node in range(tree.tree_size):
        own = tree.table("node", node)
        if own.sensor >= 0 and own.parent == NO_NODE:
            grads = tree.sensor("load_grads", index_of(own.sensor))
            _, mount_grad = laws.load_on_mount.vjp(
                (tree.work("node", node).wrench, own.mount), grads.force, grads.torque
            )
            tree.table_grad("node", node).add(mount=mount_grad)


@ti.func
def _seed_the_solution(tree: Ref, first_point: Index, count: Index):
    """Adds all that reads the next velocities and the impulses to their gradients."""
    for index in range(first_point, count):
        contacts.record_force_adjoint(tree, index)
    for node in range(tree.tree_size):
        pull = tree.root_seed(node).dot(tree.work("node", node).momentum) / tree.h
        tree.work("coordinate", tree.coordinate_of(node)).add(velocity_grad=pull)
    for at in range(tree.coordinate_count):
        own, grad = tree.work("coordinate", at), tree.joint_grad(at)
        velocity_grad, _q, _state, _drive, _numbers = joints.act.vjp(
            joints.acting(tree, at, own.velocity),
            *together(0.0, grad.bristle, 0.0, ti.Vector.zero(float, 5)),
            step=joints.step_of(tree, at),
        )
        change_grad = grad.change
        own.add(velocity_grad=velocity_grad + change_grad)
        grad.write(v=-change_grad, change=grad.older_change)
        grad.write(older_change=grad.take("oldest_change"))
        if own.drive_row >= 0:
            seed = ti.Vector([grad.effort / tree.h, 0.0, 0.0])
            tree.constraint(index_of(own.drive_row)).write(impulse_grad=seed)


@ti.func
def _joints_adjoint(tree: Ref):
    """Takes the adjoint solution through the joints, and seeds the inverse dynamics."""
    for at in range(tree.coordinate_count):
        own, grad = tree.work("coordinate", at), tree.joint_grad(at)
        _, q_grad, state_grad, drive_grad, numbers_grad = joints.act.vjp(
            joints.acting(tree, at, own.velocity),
            *together(
                own.solution, grad.take("bristle"), grad.take("effort"), own.take("term_grads")
            ),
            step=joints.step_of(tree, at),
        )
        grad.put(grad.whole() + state_grad)
        numbers = tree.table_grad("coordinate", at)
        numbers.put(numbers.whole() + numbers_grad)
        channel = index_of(tree.table("coordinate", at).channel)
        if channel > 0:
            tree.add_control_grad(tree.step, 0, channel, drive_grad[:3], drive_grad[3])
        own.add(q_grad=q_grad)
        own.write(seed=-tree.h * own.solution, a=(own.velocity - tree.joint(at).v) / tree.h)


def _report(tree: Any, link: Any, fault: int) -> None:
    tree.report(tree.step, "fault", (tree.first_rigid + link) * FAULT_KINDS + fault)
