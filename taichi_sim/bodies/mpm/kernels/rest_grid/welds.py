"""The passes of nodes that follow another grid (see `bodies/mpm/welds.py`), with adjoints."""

from typing import Any

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref


@ti.func
def hand_over(launch: Ref, step: Index, partition: Index, weld: Index):
    """Moves the force on a following node to its leaders."""
    force = _take(launch, "node_force_sums", launch.weld_nodes[weld], "force")
    for at in range(launch.weld_starts[weld], launch.weld_starts[weld + 1]):
        sums = launch.sums("node_force_sums")(launch.weld_leaders[at])
        sums.add(force=launch.weld_weights[at] * force)


@ti.func
def hand_over_adjoint(launch: Ref, step: Index, partition: Index, weld: Index):
    grad = ti.Vector.zero(float, launch.dimensions)
    for at in range(launch.weld_starts[weld], launch.weld_starts[weld + 1]):
        grad = (
            grad
            + launch.weld_weights[at]
            * launch.sums("node_force_grads")(launch.weld_leaders[at]).force
        )
    launch.sums("node_force_grads")(launch.weld_nodes[weld]).write(force=grad)


@ti.func
def follow(launch: Ref, step: Index, partition: Index, weld: Index):
    own = ti.Vector.zero(float, launch.variant.records["nodes"].size)
    for at in range(launch.weld_starts[weld], launch.weld_starts[weld + 1]):
        leader = launch.nodes_at(step + 1)(launch.weld_leaders[at])
        own = own + launch.weld_weights[at] * leader.whole()
    launch.nodes_at(step + 1)(launch.weld_nodes[weld]).put(own)


@ti.func
def follow_adjoint(launch: Ref, step: Index, partition: Index, weld: Index):
    node = launch.weld_nodes[weld]
    for name in ti.static(launch.variant.node_fields):
        grad = launch.node_grads()(node).take(name) + _take(launch, "node_grad_sums", node, name)
        for at in range(launch.weld_starts[weld], launch.weld_starts[weld + 1]):
            _add(launch.node_grads()(launch.weld_leaders[at]), name, launch.weld_weights[at] * grad)


def _add(row: Any, name: str, value: Any) -> None:
    row.add(**{name: value})


def _take(launch: Any, array: str, node: Any, name: str) -> Any:
    """Returns a node's sum over the banks, and clears them."""
    return sum(launch.sums(array, bank)(node).take(name) for bank in range(launch.banks))
