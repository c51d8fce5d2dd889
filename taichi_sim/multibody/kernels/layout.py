"""The records of a multibody system, and where they lie.

A kernel may have only 64 arguments. So one flat array holds all tables, another their gradients in
the same places, and a third all scratch space. Indices are stored as reals.
"""

import math
from collections.abc import Mapping
from typing import Any

import autograd.numpy as anp
import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import assemble, element, named
from taichi_sim.backend.records import Record, Row
from taichi_sim.contact.kernels.obstacles.layout import obstacle_record
from taichi_sim.model.inputs import Arrays
from taichi_sim.multibody.kinematics import as_quaternions, node_origins
from taichi_sim.multibody.tree import COORDINATE_DEFAULTS, Movement, Tree


def _scalars(*names: str) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(names, ())


FRAME, TWIST, MOTION, INERTIA = 7, 6, 18, 13
"""The sizes of a quaternion and a position; of a twist or a wrench; of a node's twist, that which
sweeps its axis, and its acceleration; and of a mass with its first and second moments."""
OBSTACLE_ROW = obstacle_record(3, moving=True).size

NODE = Record(
    turn=(4,),
    origin=(3,),
    mass=(),
    center=(3,),
    inertia=(3, 3),
    mount=(3,),
    axis=(3,),
    anchor=(3,),
    **_scalars("multiplier", "shift", "is_hinge", "is_slide", "is_ball", "is_ball_axis"),
    **_scalars("parent", "coordinate", "link", "owner", "sensor"),
)
"""See `TreeNode`. A node that is not its `owner`'s last has the `link` -1. A fixed node's
coordinate is the one after the last, which stays zero. `mount` [m] is the pivot of the `sensor`."""
COORDINATE = Record(
    **_scalars(
        *(name for name in COORDINATE_DEFAULTS if name not in ("position", "velocity", "effort"))
    ),
    **_scalars("movement", "owner"),
)
PIECE = Record(mount=(3,), **_scalars("node", "sensor"))
PAIR = Record(
    coefficients=(2,),
    **_scalars(
        "first", "second", "start", "stop", "has_edges", "has_rims", "mass", "depth", "roughness"
    ),
)
"""Friction and restitution; the obstacles and the range of the first's samples; and the lighter
side's mass [kg], the thinner one's depth [m], and how far a sampled surface may be off [m]."""
CLOSURE = Record(ends=(2, 3), **_scalars("first", "second", "stiffness"))
"""A point of each of two obstacles, in their axes [m], which a `stiffness` [N/m] keeps together."""
TABLES = {"node": NODE, "coordinate": COORDINATE, "piece": PIECE, "pair": PAIR, "closure": CLOSURE}

JOINT_STATE = Record(
    **_scalars("q", "v", "change", "older_change", "oldest_change", "bristle", "effort")
)
"""A coordinate's part of a state. The changes are those of v in the last three steps."""

NODE_WORK = Record(
    frame=(FRAME,),
    axis=(TWIST,),
    motion=(MOTION,),
    wrench=(TWIST,),
    twist=(TWIST,),
    inertia=(INERTIA,),
    momentum=(TWIST,),
    frame_grad=(FRAME,),
    axis_grad=(TWIST,),
    motion_grad=(MOTION,),
    articulated=(TWIST, TWIST),
    pivot=(),
    drive=(),
)
COORDINATE_WORK = Record(
    **_scalars("q", "v", "a", "effort", "q_grad", "v_grad", "a_grad", "seed"),
    **_scalars("velocity", "velocity_grad", "impulse", "solution", "is_near", "drive_row"),
    term_grads=(5,),
)
"""The first names are what the recursive algorithms read and write. `velocity` is that after the
step, and `solution` that of the last linear system."""
PIECE_WORK = Record(
    row=(OBSTACLE_ROW,), row_grad=(OBSTACLE_ROW,), pivot=(3,), pivot_grad=(3,), radius=(), travel=()
)
"""`travel` [m] bounds how far any of a piece's points went since the last sweep of the pairs."""
PAIR_WORK = Record(slack=(), gap=(), pose=(4, 3))
"""A lower bound on the gap at the last sweep [m], and the `gap` that was last measured, with the
`relative_pose` at that time. A record before the first has the least slack of all."""
TERMS = Record(
    normal=(3,),
    offset=(3,),
    **_scalars("clearance", "friction", "bound", "slope", "product", "least_product", "layer"),
    damping=(),
)
"""What defines a constraint. See `complementarity.py`."""
CONSTRAINT = Record(
    **TERMS.shapes,
    **_scalars("kind", "source", "detail", "entries", "mobility", "load", "aimed_load", "firmness"),
    **dict.fromkeys(("direction", "aimed_direction", "impulse", "impulse_grad"), (3,)),
    **dict.fromkeys(("point", "point_grad"), (3,)),
    turning=(3, 3),
    last_load=(),
    last_direction=(3,),
)
ENTRY = Record(column=(3,), **_scalars("coordinate", "node", "sign"))
"""The velocity that a coordinate gives a constraint, through one node."""
WORK = {
    "node_work": NODE_WORK,
    "coordinate_work": COORDINATE_WORK,
    "matrix": Record(value=()),
    "piece_work": PIECE_WORK,
    "pair_work": PAIR_WORK,
    "constraint": CONSTRAINT,
}
STARTS = [f"{name}_start" for name in (*TABLES, *WORK)]


def starts_of(
    records: Mapping[str, Record], counts: Mapping[str, int]
) -> tuple[dict[str, int], int]:
    """Returns where each kind of record starts, by its kernel argument, and where the last ends."""
    ends = np.cumsum([0, *(each.size * counts.get(name, 0) for name, each in records.items())])
    return {f"{name}_start": int(at) for name, at in zip(records, ends, strict=False)}, int(
        ends[-1]
    )


def work_counts(tree: Tree) -> dict[str, int]:
    """A node before the first stands for the world. Any node may read three coordinates."""
    size = tree.size
    return {
        "node_work": len(tree.nodes) + 1,
        "coordinate_work": size + 3,
        "matrix": size * (2 * size + 1),
    }


def packed(record: Record, count: int, **fields: Any) -> Any:
    """Returns `Record.pack` as one flat array, with autograd's NumPy."""
    columns = [
        anp.reshape(fields.get(name, 0.0) * np.ones((count, *shape)), (count, math.prod(shape)))
        for name, shape in record.shapes.items()
    ]
    return anp.ravel(anp.concatenate(columns, axis=1))


def node_table(tree: Tree, links: Arrays, **more: Any) -> Any:
    rotation, shift = node_origins(tree, links)
    owners, is_last = tree["link"], np.isin(range(len(tree.nodes)), tree.link_nodes)
    movements = (Movement.HINGE, Movement.SLIDE, Movement.BALL, Movement.BALL_AXIS)
    return packed(
        NODE,
        len(tree.nodes),
        turn=as_quaternions(rotation),
        origin=shift,
        mass=links["mass"][owners] * is_last,
        center=links["center"][owners],
        inertia=links["inertia"][owners] * is_last[:, None, None],
        **{name: tree[name] for name in ("axis", "anchor", "multiplier", "shift", "parent")},
        **{f"is_{each.name.lower()}": tree.moves_by(each) for each in movements},
        coordinate=tree["coordinate"] % (tree.size + 1),
        link=np.where(is_last, owners, -1),
        owner=owners,
        **more,
    )


def coordinate_table(tree: Tree, joints: Arrays) -> Any:
    nodes = tree.selection.argmax(axis=0)
    own = {"movement": tree["movement"][nodes], "owner": tree["link"][nodes]}
    return packed(COORDINATE, tree.size, **joints, **own)


def index_of(real: Any) -> Any:
    return named(ti.cast(real, ti.i32))


class TreeAccess:
    """The records of a tree, within a kernel. A subclass has the arrays and the `STARTS`."""

    tree_tables: Any
    tree_grads: Any
    tree_work: Any
    coordinate_count: Any
    tree_size: Any

    def table(self, name: str, index: Any) -> Row:
        return self._record(TABLES[name], self.tree_tables, name, index)

    def table_grad(self, name: str, index: Any) -> Row:
        return self._record(TABLES[name], self.tree_grads, name, index)

    def work(self, name: str, index: Any) -> Row:
        place = index + 1 if name in ("node", "pair") else index  # Both have a record at -1.
        return self._record(WORK[f"{name}_work"], self.tree_work, f"{name}_work", place)

    def parent_of(self, node: Any) -> Any:
        return index_of(self.table("node", node).parent)

    def coordinate_of(self, node: Any) -> Any:
        return index_of(self.table("node", node).coordinate)

    def three(self, name: str, coordinate: Any) -> Any:
        """Returns a work field of a coordinate and the next two, as a ball joint has them."""
        values = [getattr(self.work("coordinate", coordinate + at), name) for at in range(3)]
        return assemble(np.array(values, object))

    def add_three(self, name: str, coordinate: Any, values: Any) -> None:
        for at in range(3):
            self.work("coordinate", coordinate + at).add(**{name: element(values, at)})

    def mass_at(self, row: Any, column: Any) -> Row:
        return self._record(
            WORK["matrix"], self.tree_work, "matrix", row * self.coordinate_count + column
        )

    def system_at(self, row: Any, column: Any) -> Row:
        """Returns an entry of the linear system, whose last column is its right-hand side."""
        size = self.coordinate_count
        return self.mass_at(size, row * (size + 1) + column)

    def _record(self, record: Record, array: Any, name: str, index: Any) -> Row:
        return Row(record, array, getattr(self, f"{name}_start") + index * record.size, width=1)
