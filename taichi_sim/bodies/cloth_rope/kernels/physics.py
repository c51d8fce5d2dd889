"""Cloth and rope in the form that the kernels read."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffer, Buffers, Shape
from taichi_sim.backend.cpu_scheduler import Stages
from taichi_sim.backend.records import Record
from taichi_sim.bodies.cloth_rope.director_rows import NORMALS, RECORDED
from taichi_sim.bodies.cloth_rope.elements import ElementKind
from taichi_sim.bodies.cloth_rope.kernels import step
from taichi_sim.bodies.cloth_rope.kernels.broad_phase_plan import plan_search
from taichi_sim.bodies.cloth_rope.kernels.elements import ELEMENT_LAWS, ElementLaw
from taichi_sim.bodies.cloth_rope.kernels.layout import (
    MOST_MEMBERS,
    SpringLaunch,
    argument_types,
    held_bits,
    held_mask,
    records,
    slips_per_vertex,
)
from taichi_sim.bodies.cloth_rope.subsystem import SpringSubsystem
from taichi_sim.constraints.pins import PIN_CHANNELS, VELOCITY, PinConstraint
from taichi_sim.contact.obstacles import allowed_box
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.frames import axes_of, transported
from taichi_sim.geometry.solids import in_space
from taichi_sim.kernels.contributors import Contributor, DeviceTable
from taichi_sim.kernels.faults import OUTSIDE, TORN
from taichi_sim.kernels.state import StateLayout
from taichi_sim.kernels.variants import Variant
from taichi_sim.model.inputs import Arrays, Inputs
from taichi_sim.scene.numbers import Numbers

VERTICES_PER_PARTITION, MAX_PARTITIONS = 250, 8
GPU_VERTICES_PER_PARTITION, MAX_GPU_PARTITIONS = 256, 256
"""These size the copies of sums that all vertices add to, such as the gradient of gravity."""
FIRST_ROOM = 16


@dataclass(frozen=True)
class SpringVariant(Variant):
    meets_triangles = True
    is_lugre: bool = False
    has_rods: bool = False
    has_shells: bool = False
    has_shell_muscles: bool = False

    @property
    def has_directors(self) -> bool:
        return self.has_rods or self.has_shells

    @property
    def keeps_clearances(self) -> bool:
        """Whether a vertex remembers its distance to the obstacles, to spare a mesh's search."""
        return self.setting.sampled and not self.setting.moving

    @property
    def laws(self) -> list[ElementLaw]:
        """The laws that its scenes may need. The others would only take time to compile."""
        kind = ElementKind
        needed = {
            kind.CLAMP: self.common.dimensions == 2,
            kind.SHELL_MUSCLE: self.has_shell_muscles,
            kind.DIRECTOR: self.has_directors,
            **dict.fromkeys((kind.PRESSURE, kind.SHELL), self.has_shells),
            **dict.fromkeys((kind.SECTION, kind.TETHER, kind.JOINT, kind.ROD_CLAMP), self.has_rods),
        }
        return [each for each in ELEMENT_LAWS if needed.get(each.kind, True)]

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(each.kind.table.name for each in self.laws))

    def own_records(self) -> dict[str, Record]:
        return records(self.common)

    def arguments(self, real: Any, backward: bool) -> dict[str, Any]:
        return argument_types(self, real, backward)

    def stages(self, arguments: dict[str, Any]) -> Stages:
        return step.stages(SpringLaunch(self, arguments))


class SpringPhysics(Contributor):
    subsystem: SpringSubsystem
    variant: SpringVariant

    def __init__(self, layout: StateLayout, springs: SpringSubsystem) -> None:
        is_lugre = layout.model.scene.contact.lugre is not None
        kinds = {body.is_cloth for body in springs.bodies if body.directors}
        is_driven = any(each.kind == ElementKind.SHELL_MUSCLE for _, each in springs.groups)
        variant = SpringVariant(layout.common, is_lugre, False in kinds, True in kinds, is_driven)
        super().__init__(layout, variant, springs)
        self.directors = slice(self.model.points, self.model.points + springs.director_count)
        self._slips = slips_per_vertex(layout.common)
        self.points, self.closing_pins = springs.points, springs.pins
        self.features = slice(layout.take_rows(len(springs.features.radii)), layout.rows)
        """The rows of the obstacles' features in a state."""
        self.state_fields = {
            "feature_x": layout.field_of("x", self.features.start, len(springs.features.radii))
        }
        for names, own in (
            (("director_x", "director_v"), range(springs.director_count)),
            (RECORDED, springs.directors.ropes),
            (NORMALS, springs.directors.cloths),
        ):
            for name, field in zip(names, "xv", strict=True) if own else ():
                self.state_fields[name] = layout.field_of(
                    field, self.directors.start + own.start, len(own)
                )
        self.recorded = NORMALS if springs.directors.cloths else ()
        self._laid_out = in_space(springs.per_point(lambda body: body.positions)) - self.origin
        # The partitions depend only on the size, so any number of threads gives the same bits.
        count = self.points.stop - self.points.start
        partitions = min(1 << (count // VERTICES_PER_PARTITION // 2).bit_length(), MAX_PARTITIONS)
        self.useful_threads = self.partitions = partitions
        if self.variant.gpu:
            self.useful_threads = max(count, *(len(each) for _, each in springs.groups))
            self.partitions, partitions = (
                1,
                min(count // GPU_VERTICES_PER_PARTITION + 1, MAX_GPU_PARTITIONS),
            )
        rooms = dict.fromkeys(("bucket_size", "candidate_room", "touching_room"), FIRST_ROOM)
        self.capacities = rooms | {"partitions": partitions}
        self._order = self._element_order()
        tables = np.concatenate(
            [np.full(len(each), each.kind.table.name) for _, each in springs.groups]
        )
        self._orders = {
            name: self._order[tables == name] - np.argmax(tables == name) for name in variant.tables
        }
        self.structure = self._elements() | self._search() | self._limits() | self._slip_of_group()

    @property
    def rows(self) -> int:
        return self.layout.rows

    def tables(self) -> dict[str, DeviceTable]:
        bodies = len(self.subsystem.bodies)
        return {
            "vertices": DeviceTable(self.rows, "vertex_grads", self.partitions),
            **{name: DeviceTable(len(own), f"{name}_grads") for name, own in self._orders.items()},
            "pair_friction": DeviceTable(bodies * (bodies + len(self.model.system.obstacles))),
        }

    def fields(self, inputs: Inputs) -> dict[str, Arrays]:
        own, count = inputs[self.subsystem], len(self._laid_out)
        return {
            "vertices": {
                "inverse_mass": self._by_row(
                    1 / inputs.mass[self.points], 0, 1 / own.get("director_mass", 1)
                ),
                "radius": self._by_row(own["radius"][:count], own["radius"][count:]),
                "rest": self._by_row(self._laid_out, own["features"]),
            },
            **{name: {"numbers": own[name][at]} for name, at in self._orders.items() if len(at)},
            "pair_friction": {"coefficient": anp.ravel(own["pair_friction"])},
        }

    def fixed_fields(self, inputs: Inputs) -> dict[str, Arrays]:
        bodies = self.subsystem.bodies

        def by_body(values: Any, fixed: Any = 0) -> np.ndarray:
            return self._by_row(np.repeat(values, [len(body.sizes) for body in bodies]), fixed)

        return {
            "vertices": {
                "group": by_body(range(len(bodies)), len(bodies) + self.subsystem.features.owners),
                "collides": by_body([body.spec.self_collision for body in bodies]),
                "is_cloth": by_body([body.is_cloth for body in bodies]),
            },
        }

    def constants(self, inputs: Inputs) -> Buffers:
        return super().constants(inputs) | self._holding(
            np.zeros((self.rows, len(self.closing_pins)), bool)
        )

    def close(
        self,
        pins: list[PinConstraint],
        numbers: Numbers,
        time: float,
        state: np.ndarray,
        before: Buffers,
    ) -> Buffers:
        """Returns new `held` bits: a closing pin holds exactly the vertices in its region."""
        held, system = self.held(before), self.model.system
        positions = self.closing_positions(time, state)
        for pin in pins:
            bit = [each.key for each in self.closing_pins].index(pin.key)
            taken = pin.takes(system.signals, numbers, time, positions[pin.points])
            # A grip that a controller closes may miss.
            if not taken.any() and not self.model.action_space.steers(pin.key):
                cause = f"its pin '{pin.key[-1]}' closed on no vertex. Move it, or enlarge it."
                raise DivergenceError(str(pin.key[1]), time, cause)
            held[pin.points, bit] = taken
            held[self.directors, bit] = self.subsystem.directors.held(held[:, bit])
        return self._holding(held)

    def held(self, constants: Buffers) -> np.ndarray:
        """Returns which pins have closed on each row of a state, (rows, pins)."""
        return held_mask(constants["held"].read_all(), len(self.closing_pins))

    def pin_on(self, point: int, constants: Buffers, controls: np.ndarray) -> str | None:
        channels = self.subsystem.first_channel + PIN_CHANNELS * np.arange(len(self.closing_pins))
        holding = np.flatnonzero(
            self.held(constants)[point] & (controls[channels + VELOCITY, 3] > 0)
        )
        return next((str(self.closing_pins[each].key[-1]) for each in holding.tolist()), None)

    def follow(self, states: Any, name: str, change: Any) -> None:
        if name != "x":
            return
        x = self.layout.fields["x"].of(states)
        for body in (each for each in self.subsystem.bodies if each.directors):
            carriers = (body.directors.carriers + body.points.start).tolist()  # type: ignore[union-attr]
            old, new = (axes_of(each[..., carriers, :]) for each in (x - change, x + 0))
            directors = self.state_fields["director_x"].of(states)
            own = self.subsystem.directors.of[body.name].tolist()
            directors[..., own, :] = transported(directors[..., own, :], old, new)

    def scratch(self) -> dict[str, Shape]:
        partitions, buckets = self.partitions, self.structure["bucket_count"]
        return {
            **self.shapes_of(force_sums=partitions * self.rows, searched_at=self.rows),
            **self.shapes_of(clearances=self.rows * self.variant.keeps_clearances),
            **self.shapes_of(slip_sums=partitions * self.rows * self._slips),
            **self.shapes_of(boxes=self.structure["primitive_count"]),
            **self.shapes_of(candidates=partitions * self.layout.capacities["candidate_room"]),
            "candidate_counts": Shape(partitions, self.runtime.dtype),
            "bucket_counts": Shape(buckets, self.runtime.dtype),
            "buckets": Shape(buckets * self.layout.capacities["bucket_size"], np.int32),
        }

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        lists = rows * self.partitions
        kept = self.shapes_of(
            forces=rows * self.rows,
            slip_totals=rows * self.rows * self._slips,
            touching=lists * self.layout.capacities["touching_room"],
        )
        return kept | {"touching_counts": Shape(lists, self.runtime.dtype)}

    def adjoints(self) -> dict[str, Shape]:
        own = self.partitions * self.rows
        groups = len(self.subsystem.bodies) + len(self.model.system.obstacles)
        return super().adjoints() | self.shapes_of(
            force_grads=self.rows,
            state_grad_sums=own,
            pair_friction_grads=own * groups,
            slip_grad_sums=own * self._slips,
            slip_total_grads=self.rows * self._slips,
        )

    def read_grads(self, buffers: Buffers) -> dict[tuple[str, str], np.ndarray]:
        found, bodies = super().read_grads(buffers), self.subsystem.bodies
        if not self.variant.setting.moving:
            # The sums of fixed features are never collected, and so hold those of all steps.
            found["vertices", "rest"] = self.summed(
                buffers, DeviceTable(self.rows, "state_grad_sums")
            )["x"]
        groups = len(bodies) + len(self.model.system.obstacles)
        friction = self.summed(buffers, DeviceTable(self.rows * groups, "pair_friction_grads"))[
            "coefficient"
        ]
        by_body = [
            friction.reshape(-1, self.rows, groups)[:, body.points].sum(axis=1) for body in bodies
        ]
        return found | {("pair_friction", "coefficient"): np.hstack(by_body)}

    def cause(self, fault_kind: int) -> str:
        if fault_kind == OUTSIDE:
            return "it left the domain. Enlarge `domain`, or leave it out."
        if fault_kind == TORN:
            return "it was stretched to many times its length. A pin or a load pulls too far."
        return "it flew apart. A pin, load or impact is too violent for it, or `dt` is too long."

    def _holding(self, held: np.ndarray) -> Buffers:
        return {"held": Buffer.holding(self.runtime, held_bits(held), np.int32)}

    def _by_row(self, free: Any, fixed: Any = 0, turning: Any = 0) -> Any:
        """Returns a value for each row of a state, from those of the vertices, the features and the
        directors."""
        ends = [
            end
            for own in (self.points, self.directors, self.features)
            for end in (own.start, own.stop)
        ]
        parts = zip(np.diff([0, *ends, self.rows]), (0, free, 0, turning, 0, fixed, 0), strict=True)
        return anp.concatenate(
            [each * np.ones((count, *anp.shape(free)[1:])) for count, each in parts]
        )

    def _element_order(self) -> np.ndarray:
        """Returns the elements' order, by kind and then vertex, to keep each partition local."""
        keys = [
            (self.subsystem.members(body, group)[:, 0], np.full(len(group), group.kind))
            for body, group in self.subsystem.groups
        ]
        return np.lexsort(np.hstack(keys))

    def _elements(self) -> dict[str, Any]:
        groups, subsystems = self.subsystem.groups, self.model.system.subsystems
        earlier = subsystems[: subsystems.index(self.subsystem)]
        counts = [len(group) for _, group in groups]
        kinds = [group.kind for _, group in groups]
        members = (self.subsystem.members(*each) for each in groups)
        rows = [np.pad(each, ((0, 0), (0, MOST_MEMBERS - each.shape[1]))) for each in members]
        directors = {
            "first_director": self.directors.start,
            "first_grip": self.directors.start + self.subsystem.directors.first_grip,
            "director_stop": self.directors.stop,
        }
        channels = np.repeat([group.channel for _, group in groups], counts)
        starts = np.searchsorted(np.repeat(kinds, counts), np.arange(len(ElementKind) + 1))
        return {
            **self.buffer_of(
                "members",
                sum(counts),
                np.int32,
                rows=np.vstack(rows)[self._order],
                channel=channels[self._order],
            ),
            "kind_starts": Buffer.holding(self.runtime, starts, np.int32),
            **(directors if self.variant.has_directors else {}),
            "first_free": self.points.start,
            "free_stop": self.points.stop,
            "spring_partitions": self.partitions,
            "gripper_channel": self.subsystem.first_channel,
            "gripper_force_sensor": sum(len(each.pins) for each in earlier),
            "first_body": sum(len(each.bodies) for each in earlier),
            "first_feature": self.features.start,
            "feature_count": self.features.stop - self.features.start,
            "gripper_count": len(self.subsystem.pins),
            "held_words": held_bits(np.zeros((1, len(self.closing_pins)), bool)).size,
            "body_count": len(self.subsystem.bodies),
        }

    def _search(self) -> dict[str, Any]:
        primitives, numbers = plan_search(self.model, self.subsystem, self._laid_out, self.features)
        rows = self.buffer_of("primitives", len(primitives), np.int32, vertices=primitives)
        return rows | numbers

    def _slip_of_group(self) -> dict[str, Any]:
        """Returns which of a vertex's slips is against each body and obstacle. Those that move take
        turns with the slips after the first."""
        system, others = self.model.system, self._slips - 1
        moving = [*system.obstacles.movers, *(body.key for body in system.obstacle_bodies)]
        which = [
            1 + moving.index(each.key) % others if others > 0 and each.key in moving else 0
            for each in (*self.subsystem.bodies, *system.obstacles)
        ]
        return {"slip_of_group": Buffer.holding(self.runtime, np.array(which), np.int32)}

    def _limits(self) -> dict[str, Any]:
        scene = self.model.scene
        spacing = max(body.spacing for body in self.subsystem.bodies)
        low, high = allowed_box(scene, 3)
        return {
            "thin_low": (low - self.origin).tolist(),
            "thin_high": (high - self.origin).tolist(),
            "top_speed": 2 * spacing / self.model.schedule.dt,
            "contact_hertz": float(scene.contact.law == "hertz"),
            "contact_static": scene.contact.static_friction_ratio,
        }
