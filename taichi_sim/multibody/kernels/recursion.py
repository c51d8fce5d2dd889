"""The recursive algorithms of rigid body dynamics (Featherstone 2008), and their adjoints.

They read and write the work fields of a `TreeAccess`. It also has `load_on(node)` and `air()`, and
for the adjoint `root_seed(node)`, `add_load_grad(node, grad)` and `add_air_grad(grad)`.
"""

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref, together
from taichi_sim.backend.law import law
from taichi_sim.formulas.symbolic import Matrix, Scalar, Vector
from taichi_sim.multibody.kernels import laws
from taichi_sim.multibody.kernels.layout import TWIST
from taichi_sim.multibody.tree import NO_NODE


@ti.func
def place_nodes(tree: Ref):
    """Sets each node's `frame` and `axis` from the coordinates' `q`."""
    tree.work("node", NO_NODE).write(frame=ti.Vector([0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]))
    for node in range(tree.tree_size):
        if _turns(tree, node):
            _place(tree, node, laws.place_node)
        else:
            _place(tree, node, laws.slide_node)


@ti.func
def place_nodes_adjoint(tree: Ref):
    """Takes `frame_grad` and `axis_grad` to `q_grad` and the table, and clears them."""
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        if _turns(tree, node):
            _place_adjoint(tree, node, laws.place_node)
        else:
            _place_adjoint(tree, node, laws.slide_node)


@ti.func
def spread_twists(tree: Ref):
    """Sets each node's `twist` from the coordinates' `velocity`."""
    for node in range(tree.tree_size):
        own, joint = tree.work("node", node), tree.work("coordinate", tree.coordinate_of(node))
        own.write(twist=tree.work("node", tree.parent_of(node)).twist + own.axis * joint.velocity)


@ti.func
def newton_euler(tree: Ref):
    """Sets the `effort` that `v` and `a` need, and the `wrench` on each node's subtree."""
    for at in range(tree.coordinate_count):
        joint = tree.work("coordinate", at)
        joint.write(effort=tree.table("coordinate", at).armature * joint.a)
    for node in range(tree.tree_size):
        own = tree.work("node", node)
        is_ball_axis = tree.table("node", node).is_ball_axis
        own.write(motion=laws.propagate(*_moving(tree, node), is_ball_axis=is_ball_axis))
        own.write(wrench=laws.needed_wrench(*_loading(tree, node)))
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        own = tree.work("node", node)
        tree.work("node", tree.parent_of(node)).add(wrench=own.wrench)
        tree.work("coordinate", tree.coordinate_of(node)).add(effort=own.axis.dot(own.wrench))


@ti.func
def newton_euler_adjoint(tree: Ref):
    """Takes each coordinate's `seed`, the gradient of its effort, to `v_grad`, `a_grad`, the nodes'
    gradients and the tables. The gradient of a wrench is a twist, which spreads as one does."""
    for at in range(tree.coordinate_count):
        joint = tree.work("coordinate", at)
        joint.add(a_grad=tree.table("coordinate", at).armature * joint.seed)
        tree.table_grad("coordinate", at).add(armature=joint.a * joint.seed)
    for node in range(tree.tree_size):
        own, parent = tree.work("node", node), tree.parent_of(node)
        seed = tree.work("coordinate", tree.coordinate_of(node)).seed
        above = tree.work("node", parent).twist
        if parent == NO_NODE:
            above = tree.root_seed(node)
        own.write(twist=above + own.axis * seed)
        own.add(axis_grad=own.wrench * seed)
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        own = tree.work("node", node)
        frame_grad, motion_grad, mass_grad, center_grad, inertia_grad, load_grad, air_grad = (
            laws.needed_wrench.vjp(_loading(tree, node), own.twist)
        )
        parent_grad, axis_grad, v_grad, a_grad = laws.propagate.vjp(
            _moving(tree, node),
            own.take("motion_grad") + motion_grad,
            is_ball_axis=tree.table("node", node).is_ball_axis,
        )
        own.add(frame_grad=frame_grad, axis_grad=axis_grad)
        tree.work("node", tree.parent_of(node)).add(motion_grad=parent_grad)
        tree.work("coordinate", tree.coordinate_of(node)).add(v_grad=v_grad, a_grad=a_grad)
        tree.table_grad("node", node).add(mass=mass_grad, center=center_grad, inertia=inertia_grad)
        tree.add_load_grad(node, load_grad)
        tree.add_air_grad(air_grad)


@ti.func
def composite_inertia(tree: Ref):
    """Sets the mass matrix, and the `momentum` that each node's axis gives its subtree."""
    size = tree.coordinate_count
    for at in range(size * size):
        tree.mass_at(0, at).write(value=0.0)
    for at in range(size):
        tree.mass_at(at, at).write(value=tree.table("coordinate", at).armature)
    for node in range(tree.tree_size):
        tree.work("node", node).write(inertia=_own_inertia(tree, node))
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        own, row = tree.work("node", node), tree.coordinate_of(node)
        tree.work("node", tree.parent_of(node)).add(inertia=own.inertia)
        momentum = laws.momentum_of(own.inertia, own.axis)
        own.write(momentum=momentum)
        above = node if row < size else NO_NODE
        while above != NO_NODE:
            column = tree.coordinate_of(above)
            if column < size:
                coupling = tree.work("node", above).axis.dot(momentum)
                tree.mass_at(row, column).add(value=coupling)
                tree.mass_at(column, row).add(value=coupling if above != node else 0.0)
            above = tree.parent_of(above)


@ti.func
def articulated_body(tree: Ref):
    """Sets the `solution` of M a = `effort`, in linear time. No joint may mimic another."""
    for node in range(tree.tree_size):
        inertia = laws.inertia_matrix(_own_inertia(tree, node))
        tree.work("node", node).write(articulated=inertia, wrench=ti.Vector.zero(float, TWIST))
    for back in range(tree.tree_size):
        node = tree.tree_size - 1 - back
        own, at = tree.work("node", node), tree.coordinate_of(node)
        inertia, wrench = own.articulated, own.wrench
        if at < tree.coordinate_count:
            momentum, pivot = _through_joint(inertia, own.axis)
            pivot = pivot + tree.table("coordinate", at).armature
            drive = tree.work("coordinate", at).effort - own.axis.dot(wrench)
            own.write(momentum=momentum, pivot=pivot, drive=drive)
            inertia = inertia - momentum.outer_product(momentum / pivot)
            wrench = wrench + momentum * (drive / pivot)
        tree.work("node", tree.parent_of(node)).add(articulated=inertia, wrench=wrench)
    for node in range(tree.tree_size):
        own, at = tree.work("node", node), tree.coordinate_of(node)
        rate = tree.work("node", tree.parent_of(node)).twist
        if at < tree.coordinate_count:
            a = (own.drive - own.momentum.dot(rate)) / own.pivot
            tree.work("coordinate", at).write(solution=a)
            rate = rate + own.axis * a
        own.write(twist=rate)


@law
def _through_joint(inertia: Matrix, axis: Vector) -> tuple[Vector, Scalar]:
    return inertia @ axis, axis @ inertia @ axis


@ti.func
def start_system(tree: Ref):
    """Copies the mass matrix to the linear system, and clears its right-hand side."""
    for row in range(tree.coordinate_count):
        for column in range(tree.coordinate_count):
            tree.system_at(row, column).write(value=tree.mass_at(row, column).value)
        tree.system_at(row, tree.coordinate_count).write(value=0.0)


@ti.func
def eliminate(tree: Ref):
    """Sets the `solution` of the linear system, by Gaussian elimination with row exchanges. Bodies
    that do not touch have zeros between them, which it skips."""
    size = tree.coordinate_count
    for at in range(size):
        best, largest = at, 0.0
        for row in range(at, size):
            if abs(tree.system_at(row, at).value) > largest:
                best, largest = row, abs(tree.system_at(row, at).value)
        for column in range(at, size + 1 if best != at else at):
            kept = tree.system_at(at, column).value
            tree.system_at(at, column).write(value=tree.system_at(best, column).value)
            tree.system_at(best, column).write(value=kept)
        inverse = 1 / tree.system_at(at, at).value
        for row in range(at + 1, size):
            factor = tree.system_at(row, at).value * inverse
            for column in range(at + 1, size + 1 if factor != 0 else at):
                tree.system_at(row, column).add(value=-factor * tree.system_at(at, column).value)
    for back in range(size):
        row = size - 1 - back
        left = tree.system_at(row, size).value
        for column in range(row + 1, size):
            left = (
                left - tree.system_at(row, column).value * tree.work("coordinate", column).solution
            )
        tree.work("coordinate", row).write(solution=left / tree.system_at(row, row).value)


def _turns(tree: Ref, node: Index) -> Ref:
    own = tree.table("node", node)
    return own.is_hinge + own.is_ball > 0


def _place(tree: Ref, node: Index, placing: law) -> None:
    frame, axis = placing(*_placing(tree, node), joint=tree.table("node", node))
    tree.work("node", node).write(frame=frame, axis=axis)


def _place_adjoint(tree: Ref, node: Index, placing: law) -> None:
    own = tree.work("node", node)
    grads = own.take("frame_grad"), own.take("axis_grad")
    parent_grad, q_grad, turn_grad, origin_grad = placing.vjp(
        _placing(tree, node), *grads, joint=tree.table("node", node)
    )
    tree.work("node", tree.parent_of(node)).add(frame_grad=parent_grad)
    tree.add_three("q_grad", tree.coordinate_of(node), q_grad)
    tree.table_grad("node", node).add(turn=turn_grad, origin=origin_grad)


def _placing(tree: Ref, node: Index) -> tuple:
    own, parent = tree.table("node", node), tree.work("node", tree.parent_of(node))
    return parent.frame, tree.three("q", tree.coordinate_of(node)), own.turn, own.origin


def _moving(tree: Ref, node: Index) -> tuple:
    joint = tree.work("coordinate", tree.coordinate_of(node))
    return (
        tree.work("node", tree.parent_of(node)).motion,
        tree.work("node", node).axis,
        joint.v,
        joint.a,
    )


def _loading(tree: Ref, node: Index) -> tuple:
    own, work = tree.table("node", node), tree.work("node", node)
    return together(
        work.frame, work.motion, own.mass, own.center, own.inertia, tree.load_on(node), tree.air()
    )


def _own_inertia(tree: Ref, node: Index) -> Ref:
    own = tree.table("node", node)
    return laws.spatial_inertia(tree.work("node", node).frame, own.mass, own.center, own.inertia)
