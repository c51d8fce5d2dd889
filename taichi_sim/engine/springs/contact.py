"""The contact forces on cloth and rope, and their adjoints."""

from typing import Any

import taichi as ti

from taichi_sim.engine.contact.laws import signed_distance
from taichi_sim.engine.contact.pairs import edge_edge, repel, rest_on, vertex_face
from taichi_sim.engine.frontend import Index, Ref, accumulate, element
from taichi_sim.engine.springs.layout import DEPTH_UNIT
from taichi_sim.model.springs.system import CLOTH_CROWD, CROWD


@ti.func
def pair_vertices(launch: Ref, query: Index, target: Index):
    """A vertex and a face's corners, or the ends of two edges. The last is never a collider's."""
    a, b = launch.row("primitives", query).vertices, launch.row("primitives", target).vertices
    vertices = ti.Vector([a[0], a[1], b[0], b[1]])
    if target < launch.face_stop:
        vertices = ti.Vector([a[0], b[0], b[1], b[2]])
    return vertices


@ti.func
def pair_reach(launch: Ref, vertices: Ref):
    return launch.row("vertices", vertices[0]).radius + launch.row("vertices", vertices[3]).radius


@ti.func
def closest(launch: Ref, target: Index, vertices: Ref, Y: Ref, reach: Ref):
    """The pair's weights, its share of the force, and its distance [m]."""
    w, share = ti.Vector.zero(float, 4), 1.0
    if target < launch.face_stop:
        w = vertex_face(Y)
    else:
        w, share = edge_edge(Y, reach, fading=_is_layered(launch, vertices))
    return w, share, (w @ Y).norm()


@ti.func
def touch_pair(launch: Ref, step: Index, lane: Index, index: Index):
    pair = launch.row("candidates", lane * launch.candidate_room + index)
    query, target = ti.cast(pair.query, ti.i32), ti.cast(pair.target, ti.i32)
    vertices = pair_vertices(launch, query, target)
    X, V = launch.motion(step, vertices)
    Y, reach = X + launch.contact_lead * V, ti.min(pair_reach(launch, vertices), pair.cap)
    w, share, distance = closest(launch, target, vertices, Y, reach)
    if distance < reach and share > 0:
        forces = repel(
            *(Y, V, w, share, launch.stacked("vertices", "inverse_mass", 0, vertices), reach),
            launch.friction[_pair_friction_index(launch, vertices)],
            settings=_pair_settings(launch, step, vertices),
        )
        launch.spread("force_sums", lane, vertices, value=forces)
        _report_depth(launch, step, reach - distance)
        closing = abs((w @ V).dot(w @ Y)) / ti.max(distance, 1e-3 * reach)
        nearest = ti.max(distance - closing * launch.dt(step) / 2, 0.0)  # within the step
        if 2 * nearest < reach and pair.cap >= pair_reach(launch, vertices):
            launch.report(step, "overlap", ti.cast(100 * (1 - nearest / reach), ti.i32))
        at = launch.lane_index(step, lane)
        slot = launch.take_slot("touching_counts", at)
        if slot < launch.touching_room:
            kept = launch.row("touching", at * launch.touching_room + slot)
            kept.write(query=pair.query, target=pair.target, cap=pair.cap)
        else:
            launch.report(step, "touching_room", slot + 1)


@ti.func
def touch_pair_adjoint(launch: Ref, step: Index, lane: Index, index: Index):
    pair = launch.row("touching", launch.lane_index(step, lane) * launch.touching_room + index)
    target = ti.cast(pair.target, ti.i32)
    vertices = pair_vertices(launch, ti.cast(pair.query, ti.i32), target)
    X, V = launch.motion(step, vertices)
    Y, reach = X + launch.contact_lead * V, ti.min(pair_reach(launch, vertices), pair.cap)
    w, share, _ = closest(launch, target, vertices, Y, reach)
    friction = launch.friction[_pair_friction_index(launch, vertices)]
    Y_bar, V_bar, w_bar, share_bar, inverse_mass_bars, reach_bar, friction_bar = repel.pullback(
        (Y, V, w, share, launch.stacked("vertices", "inverse_mass", 0, vertices), reach, friction),
        launch.stacked("force_bars", "value", 0, vertices),
        settings=_pair_settings(launch, step, vertices),
    )
    if target < launch.face_stop:
        Y_bar = Y_bar + vertex_face.pullback((Y,), w_bar)
    else:
        own_Y_bar, own_reach_bar = edge_edge.pullback(
            (Y, reach), w_bar, share_bar, fading=_is_layered(launch, vertices)
        )
        Y_bar, reach_bar = Y_bar + own_Y_bar, reach_bar + own_reach_bar
    if pair.cap < pair_reach(launch, vertices):
        reach_bar = 0.0
    radius_bars = ti.Vector([reach_bar, 0.0, 0.0, reach_bar])
    launch.spread("state_bar_sums", lane, vertices, x=Y_bar, v=V_bar + launch.contact_lead * Y_bar)
    launch.spread("vertex_bars", lane, vertices, inverse_mass=inverse_mass_bars, radius=radius_bars)
    _add_friction_bar(launch, lane, vertices[3], _group(launch, vertices[0]), friction_bar)


@ti.func
def touch_obstacles(launch: Ref, step: Index, lane: Index, vertex: Index):
    deepest = 0.0
    for index in range(launch.obstacle_count):
        obstacle = launch.obstacles[index]
        distance = signed_distance(launch.ahead(step, vertex), obstacle=obstacle)
        depth = launch.row("vertices", vertex).radius - distance
        if depth > 0:
            force = rest_on(
                *_resting_arguments(launch, step, vertex, index),
                settings=_settings(launch, step, 1.0),
            )
            launch.own("force_sums", lane, vertex).add(value=force)
            deepest = ti.max(deepest, depth)
    _report_depth(launch, step, deepest)


@ti.func
def touch_obstacles_adjoint(launch: Ref, step: Index, lane: Index, vertex: Index):
    for index in range(launch.obstacle_count):
        obstacle = launch.obstacles[index]
        distance = signed_distance(launch.ahead(step, vertex), obstacle=obstacle)
        if launch.row("vertices", vertex).radius - distance > 0:
            y_bar, v_bar, inverse_mass_bar, radius_bar, friction_bar, obstacle_bar = (
                rest_on.pullback(
                    _resting_arguments(launch, step, vertex, index),
                    launch.row("force_bars", vertex).value,
                    settings=_settings(launch, step, 1.0),
                )
            )
            v_bar = v_bar + launch.contact_lead * y_bar
            launch.own("state_bar_sums", lane, vertex).add(x=y_bar, v=v_bar)
            launch.own("vertex_bars", lane, vertex).add(
                inverse_mass=inverse_mass_bar, radius=radius_bar
            )
            _add_friction_bar(launch, lane, vertex, launch.body_count + index, friction_bar)
            launch.add_obstacle_bar(lane, index, obstacle_bar)


@ti.func
def forget_touching(launch: Ref, step: Index, lane: Index, index: Index):
    launch.touching_counts[launch.lane_index(step, lane)] = 0


@ti.func
def _report_depth(launch: Ref, step: Index, depth: Ref):
    units = ti.cast(ti.min(depth, 1.0) / DEPTH_UNIT, ti.i32)
    if units > launch.row("reports", step).depth:
        launch.report(step, "depth", units)


def _group(launch: Any, vertex: Any) -> Any:
    return ti.cast(launch.row("vertices", vertex).group, ti.i32)


def _friction_index(launch: Any, row: Any, group: Any) -> Any:
    return row * (launch.body_count + launch.obstacle_count) + group


def _pair_friction_index(launch: Any, vertices: Any) -> Any:
    first, last = (_group(launch, element(vertices, index)) for index in (0, 3))
    return _friction_index(launch, last, first)


def _add_friction_bar(launch: Any, lane: Any, vertex: Any, group: Any, bar: Any) -> None:
    index = _friction_index(launch, lane * launch.point_count + vertex, group)
    accumulate(element(launch.friction_bars, index), bar, launch.variant.gpu)


def _is_layered(launch: Any, vertices: Any) -> Any:
    """1 between two cloths, and else 0."""
    first, last = (launch.row("vertices", element(vertices, index)).is_cloth for index in (0, 3))
    return first * last


def _resting_arguments(launch: Any, step: Any, vertex: Any, index: Any) -> tuple:
    own, v = launch.row("vertices", vertex), launch.state(step, vertex).v
    at = _friction_index(launch, _group(launch, vertex), launch.body_count + index)
    tables = element(launch.friction, at), element(launch.obstacles, index)
    return launch.ahead(step, vertex), v, own.inverse_mass, own.radius, *tables


def _settings(launch: Any, step: Any, crowd: Any) -> dict[str, Any]:
    names = ("stiffness", "smoothing", "hertz", "static")
    return {name: getattr(launch, f"contact_{name}") for name in names} | {
        "dt": launch.dt(step),
        "crowd": crowd,
    }


def _pair_settings(launch: Any, step: Any, vertices: Any) -> dict[str, Any]:
    """With less than twice `CROWD`, friction chatters in a tight knot."""
    crowd = 2 * CROWD + (CLOTH_CROWD - 2 * CROWD) * _is_layered(launch, vertices)
    return _settings(launch, step, crowd)
