"""Cloth and rope in the form that the kernels read."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from taichi_sim.engine.buffers import Buffer, Buffers, Shape
from taichi_sim.engine.frontend import make_kernel
from taichi_sim.engine.physics import Physics
from taichi_sim.engine.runtime import PRECISIONS, Runtime
from taichi_sim.engine.springs import step
from taichi_sim.engine.springs.layout import OUTSIDE, TORN, SpringLaunch, Variant, argument_types
from taichi_sim.engine.springs.search import WIDEST
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.nets import lengths
from taichi_sim.geometry.solids import FAR, in_space
from taichi_sim.model.model import Model
from taichi_sim.model.springs.elements import Kind
from taichi_sim.model.springs.system import SpringInputs, SpringSystem
from taichi_sim.scene.numbers import Numbers

VERTICES_PER_LANE, MOST_LANES = 250, 8
MARGIN = 0.25
"""Of the pair search, in edge lengths. A wider one would list a flat cloth's own neighbours."""
FIRST_ROOM = 16


class SpringPhysics(Physics):
    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        assert isinstance(model.system, SpringSystem)
        self.system, self.origin = model.system, model.system.origin
        self.variant = Variant(self.setting, runtime.gpu_threads)
        laid_out = in_space(self.system.per_point(lambda body: body.positions, model.bodies))
        self._laid_out = np.vstack([laid_out, self.system.features.vertices]) - self.origin
        self.extra_rows = len(self.system.features.radii)
        # The lanes follow from the size alone, so that the number of threads changes no bit.
        lanes = min(1 << max(model.points // VERTICES_PER_LANE // 2, 0).bit_length(), MOST_LANES)
        self.workers = 1 if self.variant.gpu else lanes
        rooms = dict.fromkeys(("bucket_size", "candidate_room", "touching_room"), FIRST_ROOM)
        self.capacities = rooms | {"lanes": self.workers}
        self.structure = self._elements() | self._search() | self._limits()

    def kernel(self, backward: bool, gauged: bool) -> Callable:
        return _kernel(self.variant, self.runtime.precision, backward, gauged)

    def initial_state(self, inputs: SpringInputs) -> np.ndarray:
        state = super().initial_state(inputs)
        if not self.setting.moving:  # or else each step places them
            self.records["states"].field(state, "x")[self.model.points :] = (
                inputs.features - self.origin
            )
        return state

    def constants(self, inputs: SpringInputs) -> Buffers:
        bodies, features, groups = self.system.bodies, self.system.features, self.system.groups

        soft, points = self.system.soft_points, self.model.points

        def by_row(free: Any, fixed: Any = 0) -> np.ndarray:
            rows = np.zeros((self.rows, *np.shape(free)[1:]))
            rows[:soft], rows[points : self.first_pose] = free, fixed
            return rows

        def by_body(values: list[Any], fixed: Any = 0) -> np.ndarray:
            return by_row(np.repeat(values, [len(body.sizes) for body in bodies]), fixed)

        def by_element(name: str) -> np.ndarray:
            return np.concatenate(
                [getattr(each, name) * np.ones(len(each.vertices)) for _, each in groups]
            )

        vertices = self.buffer_of(
            "vertices",
            self.rows,
            inverse_mass=by_row(1 / inputs.mass[:soft]),
            radius=by_row(inputs.radius[:soft], inputs.radius[soft:]),
            group=by_body(list(range(len(bodies))), len(bodies) + features.owners),
            collides=by_body([body.spec.self_collision for body in bodies]),
            is_cloth=by_body([body.is_cloth for body in bodies]),
            rest=by_row(self._laid_out[:soft], inputs.features),
        )
        fields = {"stiffness": inputs.stiffness, "damping": inputs.damping, "rest": inputs.rest}
        fields |= {name: by_element(name) for name in ("floor", "signed")}
        return {
            **vertices,
            **self.buffer_of("elements", len(inputs.stiffness), **fields),
            "friction": Buffer.holding(self.runtime, inputs.friction, self.runtime.dtype),
            "held": Buffer(self.runtime, self.rows, np.int32),
        }

    def breaks(
        self, numbers: Numbers, times: np.ndarray
    ) -> dict[int, Callable[[np.ndarray, Buffers], Buffers]]:
        closing = defaultdict(list)
        for bit, pin in enumerate(self.system.pins):
            for at in pin.closings(self.system.signals, numbers, times):
                closing[at].append(bit)
        return {
            at: partial(self._close, bits, numbers, float(times[at]))
            for at, bits in closing.items()
        }

    def _close(
        self, bits: list[int], numbers: Numbers, time: float, state: np.ndarray, before: Buffers
    ) -> Buffers:
        """A pin takes the vertices that are in it when it closes, and forgets all others."""
        held = before["held"].read_all().copy()
        positions = self.field(state, "x") + self.origin[: self.model.dimensions]
        if time == self.model.schedule.step_times[0]:  # whatever became of the rest shape
            positions = self.system.start.positions
        for bit in bits:
            pin = self.system.pins[bit]
            taken = pin.takes(self.system.signals, numbers, time, positions[pin.points])
            if not taken.any():
                cause = f"its pin '{pin.key[-1]}' closed on no vertex. Move it, or enlarge it."
                raise DivergenceError(str(pin.key[1]), time, cause)
            held[pin.points] = held[pin.points] & ~(1 << bit) | taken.astype(np.int32) << bit
        return {"held": Buffer.holding(self.runtime, held, np.int32)}

    def scratch(self) -> dict[str, Shape]:
        lanes, buckets = self.capacities["lanes"], self.structure["bucket_count"]
        return {
            **self.shapes_of(force_sums=lanes * self.rows, searched_at=self.rows),
            **self.shapes_of(boxes=self.structure["primitive_count"]),
            **self.shapes_of(candidates=lanes * self.capacities["candidate_room"]),
            "candidate_counts": Shape(lanes, self.runtime.dtype),
            "bucket_counts": Shape(buckets, self.runtime.dtype),
            "buckets": Shape(buckets * self.capacities["bucket_size"], np.int32),
        }

    def history(self, steps: int, rows: int) -> dict[str, Shape]:
        lists = rows * self.capacities["lanes"]
        kept = self.shapes_of(
            forces=rows * self.rows, touching=lists * self.capacities["touching_room"]
        )
        return kept | {"touching_counts": Shape(lists, self.runtime.dtype)}

    def adjoints(self) -> dict[str, Shape]:
        own, groups = (
            self.capacities["lanes"] * self.rows,
            len(self.system.bodies) + len(self.system.obstacles),
        )
        elements = sum(len(group.vertices) for _, group in self.system.groups)
        shapes = self.shapes_of(
            force_bars=self.rows, state_bar_sums=own, vertex_bars=own, element_bars=elements
        )
        return shapes | {"friction_bars": Shape(own * groups, self.runtime.dtype)}

    def input_bars(
        self, inputs: SpringInputs, state_bar: np.ndarray, bars: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        def by_vertex(name: str) -> np.ndarray:
            return bars[name].reshape(self.capacities["lanes"], self.rows, -1).sum(axis=0)

        soft, features = self.system.soft_points, slice(self.model.points, self.first_pose)
        vertices, friction = by_vertex("vertex_bars"), by_vertex("friction_bars")
        # The sums of fixed features are never collected, and so hold those of all steps.
        moved = vertices[:, 2:] if self.setting.moving else by_vertex("state_bar_sums")[:, :3]
        record, common = self.records["element_bars"], super().input_bars(inputs, state_bar, bars)
        return (
            common
            | {name: record.field(bars["element_bars"], name) for name in record.shapes}
            | {
                "features": moved[features],
                "mass": -vertices[:soft, 0] / inputs.mass[:soft] ** 2,
                "radius": np.append(vertices[:soft, 1], vertices[features, 1]),
                "friction": np.array(
                    [friction[body.points].sum(axis=0) for body in self.system.bodies]
                ),
            }
        )

    def cause(self, fault_kind: int) -> str:
        if fault_kind == OUTSIDE:
            return "it left the domain. Enlarge `domain`, or leave it out."
        if fault_kind == TORN:
            return "it was stretched to many times its length. A pin or a load pulls too far."
        return "it flew apart. A pin, load or impact is too violent for it, or `dt` is too long."

    def _elements(self) -> dict[str, Any]:
        groups = self.system.groups
        counts, kinds = (
            [len(group.vertices) for _, group in groups],
            [group.kind for _, group in groups],
        )
        vertices = [
            np.pad(group.vertices + body.points.start, ((0, 0), (0, 4 - group.vertices.shape[1])))
            for body, group in groups
        ]
        channels = np.repeat([group.channel for _, group in groups], counts)
        starts = np.searchsorted(np.repeat(kinds, counts), np.arange(len(Kind) + 1))
        return {
            **self.buffer_of(
                "members", sum(counts), np.int32, vertices=np.vstack(vertices), channel=channels
            ),
            "kind_starts": Buffer.holding(self.runtime, starts, np.int32),
            "free_count": self.system.soft_points,
            "first_feature": self.model.points,
            "feature_count": self.extra_rows,
            "pin_count": len(self.system.pins),
            "body_count": len(self.system.bodies),
        }

    def _search(self) -> dict[str, Any]:
        system, free = self.system, self.model.points
        edges = np.vstack([system.edges, system.features.edges + free])
        # Where only colliders can touch, only they look for pairs. Without faces, no vertex does.
        seekers = np.r_[: system.soft_points * system.has_pairs, free : self.first_pose]
        seekers = seekers[: None if len(system.faces) else 0]
        primitives = np.vstack(
            [system.faces, edges[:, [0, 1, 1]], np.repeat(seekers[:, None], 3, axis=1)]
        )
        searches = system.has_pairs or len(system.features.radii) > 0
        sizes, spacing = (
            lengths(self._laid_out, system.edges),
            min(body.spacing for body in system.bodies),
        )
        reach = 2 * max(float(body.radius(self.model.parameters.numbers)) for body in system.bodies)
        margin = max(MARGIN * spacing, reach / 4)
        face_stop, edge_stop = len(system.faces), len(system.faces) + len(system.edges)
        stride = max(int((edge_stop / 16) ** 0.5), WIDEST) | 1
        return self.buffer_of("primitives", len(primitives), np.int32, vertices=primitives) | {
            "face_stop": face_stop,
            "edge_stop": edge_stop,
            "first_query": face_stop if system.has_pairs else edge_stop,
            "fixed_edge_stop": face_stop + len(edges),
            "primitive_count": len(primitives) * searches,
            "margin": margin,
            "inverse_cell": 1 / (max(np.median(sizes), sizes.max() / 2) + reach + margin),
            "bucket_stride": stride,
            "bucket_count": 2 << (WIDEST * stride**2).bit_length(),
        }

    def _limits(self) -> dict[str, Any]:
        scene, spacing = self.model.scene, max(body.spacing for body in self.system.bodies)
        low, high = np.full(3, -FAR), np.full(3, FAR)
        if scene.domain and scene.domain.walls == "open":
            low[: scene.dimensions], high[: scene.dimensions] = scene.domain.min, scene.domain.max
        return {
            "allowed_low": (low - self.origin).tolist(),
            "allowed_high": (high - self.origin).tolist(),
            "top_speed": 2 * spacing / self.model.schedule.dt,
            "contact_hertz": float(scene.contact.law == "hertz"),
            "contact_static": scene.contact.static_friction_ratio,
        }


@cache
def _kernel(variant: Variant, precision: str, backward: bool, gauged: bool) -> Callable:
    name, body = (
        ("springs_backward", step.backward) if backward else ("springs_forward", step.forward)
    )
    types = argument_types(variant, PRECISIONS[precision], backward, gauged)
    return make_kernel(
        name, types, partial(SpringLaunch, variant), body, variant.setting.is_plain and not gauged
    )
