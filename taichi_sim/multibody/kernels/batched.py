"""A tree's dynamics for many states at once, as functions that autograd can differentiate.

Arrays of coordinates are (states, coordinates). `tables` has the nodes' and the coordinates'.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import autograd.numpy as anp
import numpy as np
import taichi as ti
from autograd.extend import defvjp_argnums, primitive

from taichi_sim.backend import runtime
from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.buffers import Buffer
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.cpu_scheduler import BLOCK
from taichi_sim.backend.expressions import Index, Ref, Traced, accumulate, assemble, element, named
from taichi_sim.backend.records import Record, Row
from taichi_sim.backend.worlds import OwnRows
from taichi_sim.model.inputs import Arrays
from taichi_sim.multibody.kernels import layout, recursion
from taichi_sim.multibody.kernels.layout import TABLES, TWIST, WORK, TreeAccess
from taichi_sim.multibody.tree import Tree

GPU_CHUNKS = 4096
"""The most threads on a GPU. Each has its own scratch space, and takes a chunk of the states."""
FEW = 64
"""With fewer states, waking another thread of the CPU would take longer than they do."""
_AIR = 7
_ARRAYS = ("tree_tables", "tree_grads", "tree_work", "air_values", "given", "found")
_COUNTS = (
    "tree_size",
    "coordinate_count",
    "states",
    "chunks",
    "spacing",
    "work_size",
    "grads_size",
    "mimics",
)


class _Chunk(TreeAccess, Traced):
    """One thread's view. `given` has up to four rows for each state, and `found` its results."""

    work_size: Any
    grads_size: Any
    air_values: Any
    piece_start: Any

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)

    def enter(self, chunk: Any) -> None:
        self._firsts = {id(self.tree_work): named(chunk * self.work_size)}
        self._firsts[id(self.tree_grads)] = named(chunk * self.grads_size)

    def air(self) -> Any:
        return assemble(np.array([element(self.air_values, at) for at in range(_AIR)], object))

    def add_air_grad(self, grad: Any) -> None:
        for at in range(3):
            place = self._firsts[id(self.tree_grads)] + self.piece_start + at
            accumulate(element(self.tree_grads, place), element(grad, at), atomic=False)

    def load_on(self, node: Any) -> Any:
        return assemble(np.zeros(TWIST))

    root_seed = load_on

    def add_load_grad(self, node: Any, grad: Any) -> None:
        return None

    def _record(self, record: Record, array: Any, name: str, index: Any) -> Row:
        first = self._firsts.get(id(array), 0) + getattr(self, f"{name}_start")
        return Row(record, OwnRows(array, first), index * record.size, width=1)


@ti.func
def _inverse(tree: Ref, state: Index):
    recursion.newton_euler(tree)
    for at in range(tree.coordinate_count):
        tree.found[state * tree.coordinate_count + at] = tree.work("coordinate", at).effort


@ti.func
def _inverse_adjoint(tree: Ref, state: Index):
    recursion.newton_euler(tree)
    recursion.newton_euler_adjoint(tree)
    recursion.place_nodes_adjoint(tree)
    size = tree.coordinate_count
    for at in range(size):
        for row, name in ti.static(enumerate(("q_grad", "v_grad", "a_grad"))):
            tree.found[(row * tree.states + state) * size + at] = tree.work("coordinate", at).take(
                name
            )


@ti.func
def _mass(tree: Ref, state: Index):
    recursion.composite_inertia(tree)
    for at in range(tree.coordinate_count**2):
        tree.found[state * tree.coordinate_count**2 + at] = tree.mass_at(0, at).value


@ti.func
def _accelerate(tree: Ref, state: Index):
    """Solves M x = `a`. A mimic joint closes a loop, which the articulated bodies do not know."""
    size = tree.coordinate_count
    if tree.mimics:
        recursion.composite_inertia(tree)
        recursion.start_system(tree)
        for at in range(size):
            tree.system_at(at, size).write(value=tree.work("coordinate", at).a)
        recursion.eliminate(tree)
    else:
        for at in range(size):
            tree.work("coordinate", at).write(effort=tree.work("coordinate", at).a)
        recursion.articulated_body(tree)
    for at in range(size):
        tree.found[state * size + at] = tree.work("coordinate", at).solution


@cache
def _kernel(work: Any, fields: tuple[str, ...], precision: str) -> Callable:
    @ti.func
    def each_state(tree: Ref):
        for thread in range(tree.chunks * tree.spacing):
            if thread % tree.spacing == 0:
                chunk, share = (
                    thread // tree.spacing,
                    (tree.states + tree.chunks - 1) // tree.chunks,
                )
                tree.enter(chunk)
                for state in range(chunk * share, ti.min((chunk + 1) * share, tree.states)):
                    for at in range(tree.coordinate_count):
                        for row, name in ti.static(enumerate(fields)):
                            place = (row * tree.states + state) * tree.coordinate_count + at
                            _set(tree.work("coordinate", at), name, tree.given[place])
                    recursion.place_nodes(tree)
                    work(tree, state)

    real = runtime.PRECISIONS[precision]
    types = dict.fromkeys(_ARRAYS, array_of(real)) | integers(*_COUNTS, *layout.STARTS)
    return make_kernel(f"dynamics{work.__name__}", types, _Chunk, each_state, real=real)


def _set(row: Row, name: str, value: Any) -> None:
    row.write(**{name: value})


def tables_of(tree: Tree, links: Arrays, joints: Arrays) -> Any:
    return anp.concatenate([layout.node_table(tree, links), layout.coordinate_table(tree, joints)])


def _run(
    work: Any, rows: int, tree: Tree, tables: np.ndarray, gravity: Any, **given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `rows` results for each coordinate and state, and the gradients of the tables and of
    gravity."""
    device, states = runtime.current().in_f64(), len(given["q"])
    counts = {"node": len(tree.nodes), "coordinate": tree.size}
    starts, table_size = layout.starts_of(TABLES, counts)
    work_starts, work_size = layout.starts_of(WORK, layout.work_counts(tree))
    chunks = min(states, GPU_CHUNKS) if device.grid else device.threads if states >= FEW else 1
    # The padding keeps two threads off one cache line.
    sizes = {"work_size": work_size + 16, "grads_size": table_size + 19, "chunks": max(chunks, 1)}
    arrays = {
        "tree_tables": Buffer.holding(device, tables, device.dtype),
        "air_values": Buffer.holding(device, np.pad(gravity, (0, _AIR - 3)), device.dtype),
        "given": Buffer.holding(device, np.concatenate([*given.values()]), device.dtype),
        "found": Buffer(device, rows * states * tree.size, device.dtype),
        "tree_work": Buffer(device, sizes["chunks"] * sizes["work_size"], device.dtype),
        "tree_grads": Buffer(device, sizes["chunks"] * sizes["grads_size"], device.dtype),
    }
    numbers = (
        {"tree_size": len(tree.nodes), "coordinate_count": tree.size} | starts | work_starts | sizes
    )
    numbers |= {"states": states, "spacing": 1 if device.grid else BLOCK, "mimics": tree.has_mimics}
    _kernel(work, tuple(given), device.precision)(
        numbers | {name: each.array for name, each in arrays.items()}
    )
    grads = arrays["tree_grads"].read_all().reshape(sizes["chunks"], -1).sum(axis=0, dtype=float)
    return np.asarray(arrays["found"].read_all()[: rows * states * tree.size], float), grads[
        : table_size + 3
    ]


def _adjoint(tree: Tree, tables: Any, gravity: Any, q: Any, v: Any, a: Any, seed: Any) -> list[Any]:
    """Returns the gradients of the arguments of `inverse_dynamics`."""
    found, grads = _run(_inverse_adjoint, 3, tree, tables, gravity, q=q, v=v, a=a, seed=seed)
    return [None, grads[:-3], grads[-3:], *found.reshape(3, *q.shape)]


@primitive
def inverse_dynamics(tree: Tree, tables: Any, gravity: Any, q: Any, v: Any, a: Any) -> Any:
    """Returns the efforts that the motion needs, by the recursive Newton-Euler algorithm."""
    return _run(_inverse, 1, tree, tables, gravity, q=q, v=v, a=a)[0].reshape(q.shape)


@primitive
def mass_matrix(tree: Tree, tables: Any, q: Any) -> Any:
    """Returns M by the composite rigid body algorithm, (states, coordinates, coordinates)."""
    return _run(_mass, tree.size, tree, tables, np.zeros(3), q=q)[0].reshape(*q.shape, tree.size)


@primitive
def accelerations(tree: Tree, tables: Any, q: Any, efforts: Any) -> Any:
    """Returns M⁻¹ times the efforts, by the articulated body algorithm."""
    return _run(_accelerate, 1, tree, tables, np.zeros(3), q=q, a=efforts)[0].reshape(q.shape)


def _inverse_vjp(arguments: tuple, _: Any, seed: np.ndarray) -> list[Any]:
    return _adjoint(*arguments, seed)  # type: ignore[call-arg]


def _mass_vjp(arguments: tuple, _: Any, seed: np.ndarray) -> list[Any]:
    """Each column of M is the effort that one unit of acceleration needs."""
    (tree, tables, q), size = arguments, seed.shape[1]
    each, units = np.repeat(q, size, axis=0), np.tile(np.eye(size), (len(q), 1))
    found = _adjoint(
        tree, tables, np.zeros(3), each, 0 * each, units, seed.swapaxes(1, 2).reshape(each.shape)
    )
    return [None, found[1], found[3].reshape(seed.shape).sum(axis=1)]


def _accelerations_vjp(arguments: tuple, a: np.ndarray, seed: np.ndarray) -> list[Any]:
    tree, tables, q, _ = arguments
    pull = accelerations(tree, tables, q, seed)
    found = _adjoint(tree, tables, np.zeros(3), q, 0 * q, a, -pull)
    return [None, found[1], found[3], pull]


def _define(function: Any, vjp: Callable) -> None:
    def maker(wanted: tuple[int, ...], result: Any, arguments: tuple, _: Any) -> Callable:
        return lambda seed: [*map(vjp(arguments, result, seed).__getitem__, wanted)]

    defvjp_argnums(function, maker)


_define(inverse_dynamics, _inverse_vjp)
_define(mass_matrix, _mass_vjp)
_define(accelerations, _accelerations_vjp)
