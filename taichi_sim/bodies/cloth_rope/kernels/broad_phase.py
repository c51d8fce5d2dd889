"""The broad phase: a spatial hash finds the pairs that may touch. It is not differentiated.

A search lists all pairs within their contact distance plus a margin, and stays valid until some
vertex has moved half that margin. On the CPU the list is sorted, and a pair out of contact adds
nothing, so the result has the same bits whenever the searches happen.
"""

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.bodies.cloth_rope.kernels.contact import closest, contact_distance, pair_vertices
from taichi_sim.geometry.solids import FAR
from taichi_sim.kernels.faults import FAULT_KINDS, TORN
from taichi_sim.kernels.launch import cell_at

WIDEST = 8
"""The most cells that a face or an edge may span along an axis. No two of them share a bucket."""
NEIGHBOURS = 0.7
"""Two primitives of one body repel only within this fraction of their distance at rest."""


@ti.func
def flag_rebuild(launch: Ref, step: Index, partition: Index, vertex: Index):
    moved = launch.ahead(step, vertex) - launch.row("searched_at", vertex).value
    if step == 0 or 4 * moved.norm_sqr() > launch.margin**2:
        launch.row("reports", step).write(searching=1)


@ti.func
def remember_position(launch: Ref, step: Index, partition: Index, vertex: Index):
    launch.row("searched_at", vertex).write(value=launch.ahead(step, vertex))


@ti.func
def empty_bucket(launch: Ref, step: Index, partition: Index, bucket: Index):
    launch.bucket_counts[bucket] = 0


@ti.func
def forget_candidates(launch: Ref, step: Index, partition: Index, index: Index):
    launch.candidate_counts[partition] = 0


@ti.func
def insert_primitive(launch: Ref, step: Index, partition: Index, index: Index):
    vertices = launch.row("primitives", index).vertices
    Y = launch.stacked("searched_at", "value", 0, vertices)
    room = launch.row("vertices", vertices[0]).radius + launch.margin / 2
    low = ti.min(Y[0, :], Y[1, :], Y[2, :]) - room
    high = ti.max(Y[0, :], Y[1, :], Y[2, :]) + room
    launch.row("boxes", index).write(low=low, high=high)
    if index < launch.edge_stop:
        first, last = _cell(launch, low), _cell(launch, high)
        if (last - first >= WIDEST).any():
            launch.report(step, "fault", vertices[0] * FAULT_KINDS + TORN)
        else:
            fullest = 0
            for i in range(first[0], last[0] + 1):
                for j in range(first[1], last[1] + 1):
                    for k in range(first[2], last[2] + 1):
                        bucket = _bucket(launch, ti.Vector([i, j, k]), index >= launch.face_stop)
                        slot = launch.take_slot("bucket_counts", bucket)
                        if slot < launch.bucket_size:
                            launch.buckets[bucket * launch.bucket_size + slot] = index
                        fullest = ti.max(fullest, slot + 1)
            if fullest > launch.bucket_size:
                launch.report(step, "bucket_size", fullest)


@ti.func
def find_candidates(launch: Ref, step: Index, partition: Index, query: Index):
    """Lists the faces near a vertex, or the edges of lower index near an edge."""
    box = launch.row("boxes", query)
    is_edge = query < launch.fixed_edge_stop
    low = box.low
    high = box.high
    listed = launch.count("candidate_counts", partition)
    first, last = _cell(launch, low), _cell(launch, high)
    stop = ti.min(query, launch.edge_stop) if is_edge else launch.face_stop
    # A collider's edge or ball can cover more cells than there are primitives to test.
    if (last - first >= WIDEST).any():
        for target in range(launch.face_stop if is_edge else 0, stop):
            other = launch.row("boxes", target)
            if (ti.max(low, other.low) <= ti.min(high, other.high)).all():
                _consider(launch, step, partition, query, target, listed)
    else:
        for cell in ti.grouped(ti.ndrange(*[(first[a], last[a] + 1) for a in ti.static(range(3))])):
            bucket = _bucket(launch, cell, is_edge)
            for slot in range(ti.min(launch.count("bucket_counts", bucket), launch.bucket_size)):
                target = launch.buckets[bucket * launch.bucket_size + slot]
                if target < stop:
                    other = launch.row("boxes", target)
                    corner = ti.max(low, other.low)
                    if (corner <= ti.min(high, other.high)).all():
                        # Of all the cells that both boxes cover, one alone counts the pair.
                        if (_cell(launch, corner) == cell).all():
                            _consider(launch, step, partition, query, target, listed)


@ti.func
def report_candidates(launch: Ref, step: Index, partition: Index, index: Index):
    launch.report(step, "candidate_room", launch.count("candidate_counts", partition))


@ti.func
def _consider(
    launch: Ref, step: Index, partition: Index, query: Index, target: Index, listed: Index
):
    vertices = pair_vertices(launch, query, target)
    a = launch.row("primitives", query).vertices
    b = launch.row("primitives", target).vertices
    first = launch.row("vertices", vertices[0])
    last = launch.row("vertices", vertices[3])
    same_body = first.group == last.group
    apart = not same_body or (first.collides > 0 and (b != a[0]).all() and (b != a[1]).all())
    # A sphere's centre meets cloth as a vertex, and must not meet it again as an edge.
    twice = target >= launch.face_stop and a[0] == a[1] and last.is_cloth > 0
    if apart and not twice:
        reach, cap = contact_distance(launch, vertices), FAR
        Y = launch.stacked("searched_at", "value", 0, vertices)
        _, _, distance = closest(launch, target, vertices, Y, reach)
        # The regularisation in `edge_edge` overstates the distance by at most a sixth of the reach.
        if distance < 1.2 * reach + launch.margin:
            if same_body:
                at_rest = launch.stacked("vertices", "rest", 0, vertices)
                _, _, at_rest_apart = closest(
                    launch, target, vertices, at_rest, launch.contact.smoothing
                )
                cap = NEIGHBOURS * at_rest_apart
            if distance < 1.2 * cap + launch.margin:
                _list(launch, step, partition, query, target, cap, listed)


@ti.func
def _list(
    launch: Ref, step: Index, partition: Index, query: Index, target: Index, cap: Ref, listed: Index
):
    slot = launch.take_slot("candidate_counts", partition)
    base = partition * launch.candidate_room
    if slot < launch.candidate_room:
        if ti.static(not launch.variant.gpu):
            while slot > listed:
                before = launch.row("candidates", base + slot - 1)
                if before.target < target:
                    break
                launch.row("candidates", base + slot).write(
                    query=query, target=before.target, cap=before.cap
                )
                slot -= 1
        launch.row("candidates", base + slot).write(query=query, target=target, cap=cap)


@ti.func
def _cell(launch: Ref, point: Ref):
    return cell_at(point * launch.inverse_hash_cell)


@ti.func
def _bucket(launch: Ref, cell: Ref, is_edge: Index):
    stride, at = ti.cast(launch.bucket_stride, ti.u32), ti.cast(cell, ti.u32)
    mixed = (at[0] * stride + at[1]) * stride + at[2]
    return (ti.cast(mixed << 1, ti.i32) | (is_edge & 1)) & (launch.bucket_count - 1)
