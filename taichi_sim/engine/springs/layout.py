"""The arrays of the cloth and rope kernels, and the rows in them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import taichi as ti

from taichi_sim.engine.frontend import accumulate, assemble, element, entries, named
from taichi_sim.engine.launch import Launch, array_of, common_arguments
from taichi_sim.engine.obstacles.layout import Setting
from taichi_sim.engine.records import Record, Row

TOO_FAST, TORN, OUTSIDE = 3, 2, 1
"""The kinds of fault."""
DEPTH_UNIT = 1e-9
"""[m], of the penetration that a step reports."""
_VECTOR, _STATE = Record(value=(3,)), Record(x=(3,), v=(3,))
_PAIR = Record(query=(), target=(), cap=())
"""Two primitives, and the most that their reach may be [m]."""


@dataclass(frozen=True)
class Variant:
    setting: Setting
    gpu_threads: int
    dimensions: ClassVar[int] = 3
    _records: ClassVar[dict[str, Record]] = {
        **dict.fromkeys(("states", "state_bars", "state_bar_sums"), _STATE),
        **dict.fromkeys(("force_sums", "forces", "force_bars", "searched_at"), _VECTOR),
        **dict.fromkeys(("candidates", "touching"), _PAIR),
        "vertices": Record(
            inverse_mass=(), radius=(), group=(), collides=(), is_cloth=(), rest=(3,)
        ),
        "elements": Record(stiffness=(), damping=(), rest=(), floor=(), signed=()),
        "element_bars": Record(stiffness=(), damping=(), rest=()),
        "members": Record(vertices=(4,), channel=()),
        "primitives": Record(vertices=(3,)),
        "boxes": Record(low=(3,), high=(3,)),
        "reports": Record(
            fault=(),
            searching=(),
            depth=(),
            overlap=(),
            bucket_size=(),
            candidate_room=(),
            touching_room=(),
        ),
    }

    @cached_property
    def records(self) -> dict[str, Record]:
        bars = Record(inverse_mass=(), radius=(), rest=(3 * self.setting.moving,))
        return self.setting.records | self._records | {"vertex_bars": bars}

    @property
    def gpu(self) -> bool:
        return self.gpu_threads > 0


def argument_types(variant: Variant, real: Any, backward: bool, gauged: bool) -> dict[str, Any]:
    """Each lane has sums of its own, so that no two threads add to one. A GPU has one lane."""

    def rows(scalar: Any, *names: str) -> dict[str, Any]:
        return {name: array_of(scalar, variant.records[name]) for name in names}

    adjoint = {
        **rows(real, "force_bars"),  # [vertex]
        **rows(real, "state_bar_sums", "vertex_bars"),  # [lane, vertex]
        **rows(real, "element_bars"),
        "friction_bars": array_of(real),  # [lane, vertex, group]
    }
    search = {
        **rows(real, "force_sums"),  # [lane, vertex]
        **rows(real, "searched_at"),  # [vertex]
        **rows(real, "boxes"),  # [primitive]
        **rows(real, "candidates"),  # [lane, pair]: those that may touch before the next search
        "candidate_counts": array_of(real),  # [lane]
        "bucket_counts": array_of(real),  # [bucket]
        "buckets": array_of(ti.i32),  # [bucket, slot]: faces in even buckets, edges in odd ones
        **dict.fromkeys(("bucket_count", "bucket_size", "bucket_stride", "candidate_room"), ti.i32),
        **dict.fromkeys(("inverse_cell", "margin", "top_speed"), real),
        **dict.fromkeys(("allowed_low", "allowed_high"), ti.types.vector(3, real)),
    }
    return {
        **common_arguments(variant, real, backward, gauged),
        **(adjoint if backward else search),
        # Kept for the way back.
        **rows(real, "forces"),  # [row, vertex]
        **rows(real, "touching"),  # [row, lane, pair]
        "touching_counts": array_of(real),  # [row, lane]
        # The scene. The obstacles' features follow the model's points.
        **rows(real, "vertices", "elements"),
        **rows(ti.i32, "members"),  # [element]
        **rows(ti.i32, "primitives"),  # faces, edges, the colliders' edges, vertices
        "kind_starts": array_of(ti.i32),  # where each kind of element starts
        "held": array_of(ti.i32),  # [vertex]: a bit for each pin that has taken it
        "friction": array_of(real),  # [body, group]: the groups are the bodies, then the obstacles
        **dict.fromkeys(("free_count", "pin_count", "body_count", "touching_room"), ti.i32),
        **dict.fromkeys(("face_stop", "edge_stop", "fixed_edge_stop", "primitive_count"), ti.i32),
        **dict.fromkeys(("first_query", "first_feature", "feature_count"), ti.i32),
        **dict.fromkeys(("contact_hertz", "contact_static"), real),
    }


class SpringLaunch(Launch):
    def stacked(self, array: str, field: str, base: Any, vertices: Any) -> Any:
        """A field of several vertices, whose rows start at `base`. The first axis is the vertex."""
        rows = [entries(getattr(self.row(array, base + i), field)) for i in entries(vertices)]
        return assemble(np.stack(rows))

    def motion(self, step: Any, vertices: Any) -> tuple[Any, Any]:
        base = named(self.point_index(step, 0))
        return self.stacked("states", "x", base, vertices), self.stacked(
            "states", "v", base, vertices
        )

    def ahead(self, step: Any, vertex: Any) -> Any:
        """Where a vertex is about to be, which is where pairs act."""
        state = self.state(step, vertex)
        return named(state.x + self.contact_lead * state.v)

    def own(self, array: str, lane: Any, vertex: Any) -> Row:
        return self.summed(array, lane * self.point_count + vertex)

    def spread(self, array: str, lane: Any, vertices: Any, **fields: Any) -> None:
        """Add to the lane's sums for several vertices. Each field's first axis is the vertex."""
        values = {name: entries(value) for name, value in fields.items()}
        for index, vertex in enumerate(entries(vertices)):
            parts = {name: assemble(value[index, ...]) for name, value in values.items()}
            self.own(array, lane, vertex).add(**parts)

    def count(self, array: str, index: Any) -> Any:
        return named(ti.cast(element(getattr(self, array), index), ti.i32))

    def take_slot(self, array: str, index: Any) -> Any:
        """A count, before it goes up by one.

        Counts are reals, because lavapipe 22 cuts short any loop with an integer atomic in it.
        """
        place = element(getattr(self, array), index)
        if self.variant.gpu:
            return named(ti.cast(ti.atomic_add(place, 1.0), ti.i32))
        slot = self.count(array, index)
        accumulate(place, 1.0, atomic=False)
        return slot

    def lane_index(self, step: Any, lane: Any) -> Any:
        return (step & self.row_mask) * self.lanes + lane

    def kind_start(self, kind: int) -> Any:
        return element(self.kind_starts, int(kind))
