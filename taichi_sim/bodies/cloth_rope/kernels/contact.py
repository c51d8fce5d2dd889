"""The contact forces on cloth and rope, and their adjoints."""

from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend.expressions import (
    Index,
    Ref,
    Traced,
    accumulate,
    assemble,
    element,
    entries,
    named,
)
from taichi_sim.bodies.cloth_rope.kernels import features
from taichi_sim.bodies.cloth_rope.steps import CLOTH_CROWD, CROWD, FEATURE_LANDING, LANDING
from taichi_sim.contact.kernels import points
from taichi_sim.contact.kernels.primitives import edge_edge, repel, vertex_face
from taichi_sim.kernels.faults import DEPTH_UNIT, OVERCOME
from taichi_sim.sensors.kernels.forces import (
    contact_grad,
    obstacle_column,
    record_contact,
)


@ti.func
def pair_vertices(launch: Ref, query: Index, target: Index):
    """Returns a vertex and a face's corners, or two edges' ends. The last is never a feature."""
    a = launch.row("primitives", query).vertices
    b = launch.row("primitives", target).vertices
    vertices = ti.Vector([a[0], a[1], b[0], b[1]])
    if target < launch.face_stop:
        vertices = ti.Vector([a[0], b[0], b[1], b[2]])
    return vertices


@ti.func
def contact_distance(launch: Ref, vertices: Ref):
    return launch.row("vertices", vertices[0]).radius + launch.row("vertices", vertices[3]).radius


@ti.func
def closest(launch: Ref, target: Index, vertices: Ref, Y: Ref, reach: Ref):
    """Returns the pair's closest-point weights, its share of the force, and its distance [m]."""
    w, share = ti.Vector.zero(float, 4), 1.0
    if target < launch.face_stop:
        w = vertex_face(Y)
    else:
        w, share = edge_edge(Y, reach, fading=_is_layered(launch, vertices))
    return w, share, (w @ Y).norm()


@ti.func
def touch_pair(launch: Ref, step: Index, partition: Index, index: Index):
    pair = launch.row("candidates", partition * launch.candidate_room + index)
    query, target = ti.cast(pair.query, ti.i32), ti.cast(pair.target, ti.i32)
    vertices = pair_vertices(launch, query, target)
    X, V = launch.motion(step, vertices)
    Y = X + launch.contact.lookahead * V
    reach = ti.min(contact_distance(launch, vertices), pair.cap)
    w, share, distance = closest(launch, target, vertices, Y, reach)
    if distance < reach and share > 0:
        V = features.velocities(launch, target, vertices, Y, V, w)
        slips = _PairSlips(launch, step, partition, vertices)
        forces, slip_sums = repel(
            *(Y, V, slips.values(), w, share),
            *(launch.stacked("vertices", "inverse_mass", 0, vertices), reach),
            launch.pair_friction[_pair_friction_index(launch, vertices)],
            settings=_pair_settings(launch, step, vertices),
        )
        launch.spread("force_sums", partition, vertices, value=forces)
        slips.add("slip_sums", slip_sums)
        features.react(launch, partition, target, vertices, Y, w, forces)
        on_second = features.second_side(launch, target) @ forces
        record_contact(launch, partition, vertices[3], _column(launch, vertices[0]), on_second)
        _report_depth(launch, step, reach - distance)
        closing = abs((w @ V).dot(w @ Y)) / ti.max(distance, 1e-3 * reach)
        nearest = ti.max(distance - closing * launch.dt(step) / 2, 0.0)  # within the step
        # A rounded obstacle is crossed at its surface, long before its core.
        limit = OVERCOME * reach
        if vertices[0] >= launch.first_feature:
            limit = ti.min(limit, launch.row("vertices", vertices[3]).radius)
        if reach - nearest > limit and pair.cap >= contact_distance(launch, vertices):
            launch.report_crossing(step, _nearest_of(vertices, w), _column(launch, vertices[0]))
        at = launch.partition_index(step, partition)
        slot = launch.take_slot("touching_counts", at)
        if slot < launch.touching_room:
            kept = launch.row("touching", at * launch.touching_room + slot)
            kept.write(query=pair.query, target=pair.target, cap=pair.cap)
        else:
            launch.report(step, "touching_room", slot + 1)


@ti.func
def touch_pair_adjoint(launch: Ref, step: Index, partition: Index, index: Index):
    pair = launch.row(
        "touching", launch.partition_index(step, partition) * launch.touching_room + index
    )
    target = ti.cast(pair.target, ti.i32)
    vertices = pair_vertices(launch, ti.cast(pair.query, ti.i32), target)
    X, V = launch.motion(step, vertices)
    Y = X + launch.contact.lookahead * V
    reach = ti.min(contact_distance(launch, vertices), pair.cap)
    w, share, _ = closest(launch, target, vertices, Y, reach)
    friction = launch.pair_friction[_pair_friction_index(launch, vertices)]
    V = features.velocities(launch, target, vertices, Y, V, w)
    masses = launch.stacked("vertices", "inverse_mass", 0, vertices)
    slips = _PairSlips(launch, step, partition, vertices)
    arguments = ti.static((Y, V, slips.values(), w, share, masses, reach, friction))
    force_grads = launch.stacked("force_grads", "value", 0, vertices)
    at_grad = ti.Vector.zero(float, 3)
    if ti.static(launch.has_load_grads):
        forces, _sums = repel(*arguments, settings=_pair_settings(launch, step, vertices))
        borne_grads, at_grad = features.react_adjoint(
            launch, step, partition, target, vertices, Y, w, forces
        )
        noted_grad = contact_grad(launch, step, vertices[3], _column(launch, vertices[0]))
        second_side = features.second_side(launch, target)
        force_grads = force_grads + borne_grads + second_side.outer_product(noted_grad)
    (
        Y_grad,
        V_grad,
        slip_grads,
        w_grad,
        share_grad,
        inverse_mass_grads,
        reach_grad,
        friction_grad,
    ) = repel.vjp(
        arguments, force_grads, slips.sum_grads(), settings=_pair_settings(launch, step, vertices)
    )
    slips.add("slip_grad_sums", slip_grads)
    if ti.static(launch.has_load_grads or launch.setting.moving):
        V_grad, own_at_grad = features.velocities_adjoint(
            launch, partition, target, vertices, Y, w, V_grad
        )
        met_Y_grad, met_w_grad = features.meeting_adjoint(
            launch, target, Y, w, at_grad + own_at_grad
        )
        Y_grad, w_grad = Y_grad + met_Y_grad, w_grad + met_w_grad
    if target < launch.face_stop:
        Y_grad = Y_grad + vertex_face.vjp((Y,), w_grad)
    else:
        own_Y_grad, own_reach_grad = edge_edge.vjp(
            (Y, reach), w_grad, share_grad, fading=_is_layered(launch, vertices)
        )
        Y_grad, reach_grad = Y_grad + own_Y_grad, reach_grad + own_reach_grad
    if pair.cap < contact_distance(launch, vertices):
        reach_grad = 0.0
    radius_grads = ti.Vector([reach_grad, 0.0, 0.0, reach_grad])
    launch.spread(
        "state_grad_sums",
        partition,
        vertices,
        x=Y_grad,
        v=V_grad + launch.contact.lookahead * Y_grad,
    )
    launch.spread(
        "vertex_grads", partition, vertices, inverse_mass=inverse_mass_grads, radius=radius_grads
    )
    _add_friction_grad(launch, partition, vertices[3], _group(launch, vertices[0]), friction_grad)


class _PairSlips(Traced):
    """The slips that a pair's four vertices have against each other, as rows."""

    def __init__(self, launch: Any, step: Any, partition: Any, vertices: Any) -> None:
        self._launch, self._step, self._partition = launch, step, partition
        self._vertices = entries(vertices)
        self._which = _which_slip(launch, _group(launch, self._vertices[0]))

    def values(self) -> Any:
        slips = (_slip(self._launch, self._step, each, self._which) for each in self._vertices)
        return assemble(np.stack([entries(each) for each in slips]))

    def sum_grads(self) -> Any:
        rows = (self._launch.slip_row("slip_total_grads", at, self._which) for at in self._vertices)
        return assemble(np.stack([row.places("value") for row in rows]))

    def add(self, array: str, values: Any) -> None:
        for vertex, own in zip(self._vertices, entries(values), strict=True):
            row = self._launch.own_slip(array, self._partition, vertex, self._which)
            row.add(value=assemble(own))


class Vertex(points.ContactPoint):
    def numbers(self) -> Any:
        return self.launch.row("vertices", self.point)

    def friction(self, obstacle: Any) -> Any:
        launch = self.launch
        at = _friction_index(launch, _group(launch, self.point), launch.body_count + obstacle)
        return element(launch.pair_friction, at)

    def settings(self) -> dict[str, Any]:
        return _settings(self.launch, self.step, CROWD, LANDING)

    def add_force(self, force: Any) -> None:
        self.launch.own("force_sums", self.partition, self.point).add(value=force)

    def force_grad(self) -> Any:
        return self.launch.row("force_grads", self.point).value

    def state_grads(self) -> Any:
        return self.launch.own("state_grad_sums", self.partition, self.point)

    def add_grads(self, obstacle: Any, inverse_mass: Any, radius: Any, friction: Any) -> None:
        launch, own = self.launch, (self.partition, self.point)
        launch.own("vertex_grads", *own).add(inverse_mass=inverse_mass, radius=radius)
        _add_friction_grad(launch, *own, launch.body_count + obstacle, friction)

    def slip(self, obstacle: Any) -> Any:
        return _slip(self.launch, self.step, self.point, self._which(obstacle))

    def add_slip_sums(self, obstacle: Any, sums: Any) -> None:
        self._own_slip("slip_sums", obstacle).add(value=sums)

    def slip_sums_grad(self, obstacle: Any) -> Any:
        return self.launch.slip_row("slip_total_grads", self.point, self._which(obstacle)).value

    def add_slip_grad(self, obstacle: Any, grad: Any) -> None:
        self._own_slip("slip_grad_sums", obstacle).add(value=grad)

    def _own_slip(self, array: str, obstacle: Any) -> Any:
        return self.launch.own_slip(array, self.partition, self.point, self._which(obstacle))

    def _which(self, obstacle: Any) -> Any:
        return _which_slip(self.launch, self.launch.body_count + obstacle)


@ti.func
def touch_obstacles(launch: Ref, step: Index, partition: Index, vertex: Index):
    radius, may_touch = launch.row("vertices", vertex).radius, True
    if ti.static(launch.variant.keeps_clearances):
        known, unseen = launch.row("clearances", vertex), launch.contact.lookahead + launch.dt(step)
        moved = (launch.ahead(step, vertex) - known.at).norm() + unseen * launch.state(
            step, vertex
        ).v.norm()
        may_touch = step == 0 or moved + radius >= known.distance
    if may_touch:
        depth, furthest, obstacle, clearance = points.touch_obstacles(
            launch, step, partition, vertex, Vertex
        )
        _report_depth(launch, step, depth)
        if furthest > radius:
            launch.report_crossing(step, vertex, obstacle_column(launch, obstacle))
        if ti.static(launch.variant.keeps_clearances):
            # A sampled field's slope may be above 1, hence the half.
            distance = (clearance + radius) / 2
            launch.row("clearances", vertex).write(at=launch.ahead(step, vertex), distance=distance)


@ti.func
def _nearest_of(vertices: Ref, w: Ref):
    """Returns the vertex of a pair's second side that is nearest to the contact."""
    nearest, least = vertices[3], w[3]
    for index in ti.static((1, 2)):
        if w[index] < least:
            nearest, least = vertices[index], w[index]
    return nearest


@ti.func
def forget_touching(launch: Ref, step: Index, partition: Index, index: Index):
    launch.touching_counts[launch.partition_index(step, partition)] = 0


@ti.func
def _report_depth(launch: Ref, step: Index, depth: Ref):
    units = ti.cast(ti.min(depth, 1.0) / DEPTH_UNIT, ti.i32)
    if units > launch.row("reports", step).depth:
        launch.report(step, "depth", units)


def _group(launch: Any, vertex: Any) -> Any:
    return ti.cast(launch.row("vertices", vertex).group, ti.i32)


def _which_slip(launch: Any, group: Any) -> Any:
    return named(element(launch.slip_of_group, group)) if launch.slip_count > 1 else 0


def _slip(launch: Any, step: Any, vertex: Any, which: Any) -> Any:
    chosen, *others = launch.slips(step, vertex)
    for index, other in enumerate(others, 1):
        chosen = named(ti.select(which == index, other, chosen))
    return chosen


def _column(launch: Any, vertex: Any) -> Any:
    """Returns the contact column of a vertex's body or obstacle."""
    group, count = _group(launch, vertex), launch.body_count
    return group + ti.select(group < count, launch.first_body, launch.soft_count - count)


def _friction_index(launch: Any, row: Any, group: Any) -> Any:
    return row * (launch.body_count + launch.obstacle_count) + group


def _pair_friction_index(launch: Any, vertices: Any) -> Any:
    first, last = (_group(launch, element(vertices, index)) for index in (0, 3))
    return _friction_index(launch, last, first)


def _add_friction_grad(launch: Any, partition: Any, vertex: Any, group: Any, grad: Any) -> None:
    index = _friction_index(launch, partition * launch.point_count + vertex, group)
    accumulate(element(launch.pair_friction_grads, index), grad, launch.variant.gpu)


def _is_layered(launch: Any, vertices: Any) -> Any:
    """Returns 1 for a pair between two layers of cloth, and 0 otherwise."""
    first, last = (launch.row("vertices", element(vertices, index)).is_cloth for index in (0, 3))
    return first * last


def _settings(launch: Any, step: Any, crowd: Any, landing: Any) -> dict[str, Any]:
    own = {"hertz": launch.contact_hertz, "static": launch.contact_static}
    own |= {"crowd": crowd, "landing": landing}
    return points.settings_of(launch, step, launch.variant.is_lugre, **own)


def _pair_settings(launch: Any, step: Any, vertices: Any) -> dict[str, Any]:
    """Returns a pair's settings. Below twice `CROWD`, friction chatters in a tight knot, and
    below `CLOTH_CROWD` on a box's corner."""
    is_feature = element(vertices, 0) >= launch.first_feature
    is_crowded = ti.select(is_feature, 1.0, _is_layered(launch, vertices))
    crowd = 2 * CROWD + (CLOTH_CROWD - 2 * CROWD) * is_crowded
    return _settings(launch, step, crowd, ti.select(is_feature, float(FEATURE_LANDING), 1.0))
