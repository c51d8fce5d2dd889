"""The arrays of the cloth and rope kernels, and the rows in them."""

from functools import partial
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.arguments import array_of, integers, rows_of
from taichi_sim.backend.expressions import assemble, element, entries, named
from taichi_sim.backend.records import Record, Row
from taichi_sim.bodies.cloth_rope.elements import JOINTS, SHELLS, SPRINGS
from taichi_sim.constraints.pins import PIN_CHANNELS
from taichi_sim.kernels.launch import Launch
from taichi_sim.kernels.variants import Common

_VECTOR = Record(value=(3,))
_PAIR = Record(query=(), target=(), cap=())
"""Two primitives, and an upper limit on their contact distance [m]."""
_SLIP_SUMS = Record(value=(4,))
"""See `friction.next_slip`."""


PINS_PER_WORD = 16
MOST_MEMBERS = 6


def held_bits(held: np.ndarray) -> np.ndarray:
    """Packs a mask, (rows, pins), into the kernels' words. A row's first says if it has any pin."""
    words = np.pad(held, ((0, 0), (0, -held.shape[1] % PINS_PER_WORD)))
    packed = np.packbits(words, axis=1, bitorder="little").view("<u2")
    return np.column_stack([held.any(axis=1), packed]).astype(np.int32)


def held_mask(bits: np.ndarray, pins: int) -> np.ndarray:
    """Returns the mask that `held_bits` has packed."""
    words = bits.reshape(-1, 1 - (-pins // PINS_PER_WORD))[:, 1:].astype("<u2", order="C")
    return np.unpackbits(words.view(np.uint8), axis=1, count=pins, bitorder="little") > 0


def slips_per_vertex(common: Common) -> int:
    """Returns how many slips a vertex keeps: none if nothing can touch it.

    The first is against cloth, rope and all that is fixed. Obstacles that move have others, since a
    vertex may stick to one of them while it slides on another, or be sheared between the two.
    """
    fields = dict(common.fields)
    return ("slip" in fields) * (1 + fields.get("moving_slips", (0,))[0])


def records(common: Common) -> dict[str, Record]:
    tables = {}
    for table in (SPRINGS, JOINTS, SHELLS):
        own = Record(numbers=(table.size,))
        tables[table.name] = common.for_packets(own)
        tables[f"{table.name}_grads"] = own if table is SPRINGS else common.for_packets(own)
    return {
        **tables,
        # Sums are padded to fill a vector register.
        "state_grad_sums": Record(x=(3,), v=(3,), padding=(2,)),
        "force_sums": Record(value=(3,), padding=()),
        **dict.fromkeys(("forces", "searched_at"), _VECTOR),
        **dict.fromkeys(("candidates", "touching"), _PAIR),
        **dict.fromkeys(("slip_sums", "slip_totals", "slip_total_grads"), _SLIP_SUMS),
        "slip_grad_sums": Record(value=(3,), padding=()),
        "vertices": Record(
            inverse_mass=(), radius=(), group=(), collides=(), is_cloth=(), rest=(3,)
        ),
        "vertex_grads": Record(inverse_mass=(), radius=(), rest=(3 * common.setting.moving,)),
        "force_grads": common.for_packets(_VECTOR),
        **dict.fromkeys(("pair_friction", "pair_friction_grads"), Record(coefficient=())),
        "members": Record(rows=(MOST_MEMBERS,), channel=()),
        "primitives": Record(vertices=(3,)),
        "clearances": Record(at=(3,), distance=()),
        "boxes": Record(low=(3,), high=(3,)),
    }


def argument_types(variant: Any, real: Any, backward: bool) -> dict[str, Any]:
    rows = partial(rows_of, variant, real)
    adjoint = {
        **rows("force_grads"),  # [vertex]
        **rows("state_grad_sums", "vertex_grads"),  # [partition, vertex]
        **rows(*(f"{name}_grads" for name in variant.tables)),
        "pair_friction_grads": array_of(real),  # [partition, vertex, group]
    }
    search = {
        **rows("force_sums"),  # [partition, vertex]
        **rows("searched_at"),  # [vertex]
        **rows(*["clearances"] * variant.keeps_clearances),  # [vertex]
        **rows("boxes"),  # [primitive]
        **rows("candidates"),  # [partition, pair]: those that may touch before the next search
        "candidate_counts": array_of(real),  # [partition]
        "bucket_counts": array_of(real),  # [bucket]
        "buckets": array_of(ti.i32),  # [bucket, slot]: faces in even buckets, edges in odd ones
        **integers("bucket_count", "bucket_size", "bucket_stride", "candidate_room"),
        **dict.fromkeys(("inverse_hash_cell", "margin", "top_speed"), real),
        **dict.fromkeys(("thin_low", "thin_high"), ti.types.vector(3, real)),
    }
    slipping = {
        **rows("slip_totals"),  # [row, vertex, slip]; saved for the backward pass
        **rows("slip_grad_sums" if backward else "slip_sums"),  # [partition, vertex, slip]
        **rows(*["slip_total_grads"] * backward),  # [vertex, slip]
        "slip_of_group": array_of(ti.i32),  # [group]: which of a vertex's slips is against it
    }
    return {
        **(adjoint if backward else search),
        **(slipping if slips_per_vertex(variant.common) else {}),
        # These are saved for the backward pass.
        **rows("forces"),  # [row, vertex]
        **rows("touching"),  # [row, partition, pair]
        "touching_counts": array_of(real),  # [row, partition]
        # These describe the scene. The obstacles' features come after the model's points.
        **rows("vertices", *variant.tables),
        **rows_of(variant, ti.i32, "members"),  # [element]
        **rows_of(variant, ti.i32, "primitives"),  # faces, edges, the colliders' edges, vertices
        "kind_starts": array_of(ti.i32),  # where each kind of element starts
        "held": array_of(ti.i32),  # see `held_bits`
        "pair_friction": array_of(real),  # [body, group]: the bodies, then the obstacles
        **integers("first_free", "free_stop", "first_body", "body_count", "touching_room"),
        **integers(
            "gripper_count",
            "held_words",
            "gripper_channel",
            "gripper_force_sensor",
            "spring_partitions",
        ),
        **integers("face_stop", "edge_stop", "fixed_edge_stop", "primitive_count"),
        **integers("first_query", "first_feature", "feature_count"),
        **integers(*["first_director", "first_grip", "director_stop"] * variant.has_directors),
        **dict.fromkeys(("contact_hertz", "contact_static"), real),
    }


def slips_in(row: Row, count: int) -> list[Any]:
    """Returns the slips in a vertex's row of a state or of its gradient."""
    return [row.slip, *map(assemble, row.places("moving_slips") if count > 1 else ())]


def as_slip_fields(slips: list[Any]) -> dict[str, Any]:
    """Returns the fields of a row that holds these slips: the inverse of `slips_in`."""
    others = [entries(each) for each in slips[1:]]
    return {"slip": slips[0]} | ({"moving_slips": assemble(np.stack(others))} if others else {})


class SpringLaunch(Launch):
    @property
    def own_partitions(self) -> Any:
        return self.spring_partitions

    @property
    def slip_count(self) -> int:
        return slips_per_vertex(self.variant.common)

    def is_held(self, vertex: Any) -> Any:
        return element(self.held, vertex * self.held_words) != 0

    def holds(self, pin: Any, vertex: Any) -> Any:
        """Returns 1 if the pin has closed on the vertex, and else 0."""
        word = element(self.held, vertex * self.held_words + 1 + pin // PINS_PER_WORD)
        return (word >> pin % PINS_PER_WORD) & 1

    def gripper_of(self, channel: Any) -> Any:
        return (channel - self.gripper_channel) // PIN_CHANNELS

    @property
    def feature_stop(self) -> Any:
        return self.first_feature + self.feature_count

    @property
    def director_count(self) -> Any:
        return self.director_stop - self.first_director if self.variant.has_directors else 0

    def moved_row(self, index: Any) -> Any:
        """Returns the row of a state at an index that runs from `first_free` through the vertices,
        the directors and the features."""
        beyond = named(index - self.free_stop)
        other = self.first_feature + beyond - self.director_count
        if self.variant.has_directors:
            other = ti.select(beyond < self.director_count, self.first_director + beyond, other)
        return named(ti.select(beyond < 0, index, other))

    def weight(self, row: Any) -> Any:
        """Returns 1 for a vertex, and 0 for a director, which only turns."""
        return ti.select(row < self.free_stop, 1.0, 0.0) if self.variant.has_directors else 1.0

    def force_sensor_of(self, channel: Any) -> Any:
        return self.gripper_force_sensor + self.gripper_of(channel)

    def stacked(self, array: str, field: str, base: Any, vertices: Any) -> Any:
        """Stacks a field of several vertices on the first axis. Their rows start at `base`."""
        rows = [entries(getattr(self.row(array, base + i), field)) for i in entries(vertices)]
        return assemble(np.stack(rows))

    def motion(self, step: Any, vertices: Any) -> tuple[Any, Any]:
        base = named(self.point_index(step, 0))
        return self.stacked("states", "x", base, vertices), self.stacked(
            "states", "v", base, vertices
        )

    def own(self, array: str, partition: Any, vertex: Any) -> Row:
        return self.summed(array, partition * self.point_count + vertex)

    def own_slip(self, array: str, partition: Any, vertex: Any, which: Any) -> Row:
        return self.summed(array, (partition * self.point_count + vertex) * self.slip_count + which)

    def slip_row(self, array: str, vertex: Any, which: Any) -> Row:
        return self.row(array, vertex * self.slip_count + which)

    def slips(self, step: Any, vertex: Any) -> list[Any]:
        return slips_in(self.state(step, vertex), self.slip_count)

    def spread(self, array: str, partition: Any, vertices: Any, **fields: Any) -> None:
        """Adds to the partition's sums of several vertices. Axis 0 of a field is the vertex."""
        values = {name: entries(value) for name, value in fields.items()}
        for index, vertex in enumerate(entries(vertices)):
            parts = {name: assemble(value[index, ...]) for name, value in values.items()}
            self.own(array, partition, vertex).add(**parts)

    def partition_index(self, step: Any, partition: Any) -> Any:
        return (step & self.row_mask) * self.own_partitions + partition

    def kind_start(self, kind: int) -> Any:
        return element(self.kind_starts, int(kind))
