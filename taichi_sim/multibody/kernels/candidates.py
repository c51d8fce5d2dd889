"""Finding the closures and the contacts that may act in a step."""

import taichi as ti

from taichi_sim.backend.expressions import Index, Ref
from taichi_sim.contact.kernels.obstacles.laws import feel
from taichi_sim.contact.kernels.obstacles.surfaces import distance_to, surface
from taichi_sim.multibody.kernels import pieces, samples
from taichi_sim.multibody.kernels.complementarity import ConstraintKind
from taichi_sim.multibody.kernels.layout import index_of
from taichi_sim.multibody.tree import LIMITLESS

SLOPE_LIMIT = 1.5
"""A bound on the slope of a sampled distance field."""


@ti.func
def _note(tree: Ref, count: Index, kind: Index, source: Index, detail: Index):
    """Notes a constraint if there is room, and returns the count with it."""
    if count < tree.constraint_room:
        tree.constraint(count).put(0.0)
        tree.constraint(count).write(kind=kind, source=source, detail=detail)
    return count + 1


@ti.func
def find_constraints(tree: Ref, first_index: Index, margin: Ref):
    """Notes the closures, and the contacts with a gap under `margin` [m]. Returns the count of all
    constraints. The pairs are swept only once two pieces may have used up the least slack."""
    count, furthest, nearest = first_index, 0.0, tree.work("pair", -1)
    for index in range(tree.closure_count):
        count = _note(tree, count, int(ConstraintKind.CLOSURE), index, 0)
    for index in range(tree.obstacle_count):
        furthest = ti.max(furthest, tree.work("piece", index).travel)
    if furthest > pieces.UNBOUNDED or nearest.slack - 2 * SLOPE_LIMIT * furthest < margin:
        least = LIMITLESS
        for index in range(tree.pair_count):
            count = _find_contacts(tree, count, index, margin)
            least = ti.min(least, tree.work("pair", index).slack)
        nearest.write(slack=least)
        for index in range(tree.obstacle_count):
            tree.work("piece", index).write(travel=0.0)
    return count


@ti.func
def _find_contacts(tree: Ref, before: Index, index: Index, margin: Ref):
    """Renews a pair's `slack`, by the cheapest bound that keeps it above the margin: its pieces'
    travel, their motion past each other, a bounding sphere, or else its samples."""
    pair, own, count = tree.table("pair", index), tree.work("pair", index), before
    first, second = index_of(pair.first), index_of(pair.second)
    travel = tree.work("piece", first).travel + tree.work("piece", second).travel
    slack, is_stale = own.slack - SLOPE_LIMIT * travel, travel > pieces.UNBOUNDED
    if is_stale or slack < margin:
        pose = pieces.relative_pose(tree.obstacle(first), tree.obstacle(second))
        slack = own.gap - SLOPE_LIMIT * pieces.shift_between(pose, own.pose)
        if is_stale or slack < margin:
            slack = _bounding_gap(tree, first, second)
            if slack < margin:
                count, slack = _find_samples(tree, count, index, margin)
                if pair.has_edges > 0:
                    count, slack = _find_edges(tree, count, index, margin), -1.0
            own.write(gap=slack, pose=pose)
    own.write(slack=slack)
    return count


@ti.func
def _bounding_gap(tree: Ref, first: Index, second: Index):
    """Returns the gap [m] between the smaller piece's bounding sphere and the larger piece."""
    small, large = first, second
    is_bounded = pieces.field_of(tree, second, "half")[1] < pieces.UNBOUNDED
    if is_bounded and tree.work("piece", second).radius < tree.work("piece", first).radius:
        small, large = second, first
    center = pieces.field_of(tree, small, "center")
    return distance_to(tree, large, center) - 1.1 * tree.work("piece", small).radius


@ti.func
def _find_samples(tree: Ref, before: Index, index: Index, margin: Ref):
    pair, count, least = tree.table("pair", index), before, LIMITLESS
    row, second = tree.obstacle(index_of(pair.first)), index_of(pair.second)
    for sample in range(index_of(pair.start), index_of(pair.stop)):
        x, radius = feel(row, contact_sample=tree.row("contact_samples", sample))
        gap = distance_to(tree, second, x) - radius
        least = ti.min(least, gap)
        if gap < margin:
            kind = _kind_of_sample(tree, pair, sample, x, gap)
            if kind >= 0:
                count = _note(tree, count, kind, index, sample)
    return count, least


@ti.func
def _kind_of_sample(tree: Ref, pair: Ref, sample: Index, x: Ref, gap: Ref):
    """Returns the kind of constraint that a sample near the other piece makes, or -1."""
    first, second, kind = index_of(pair.first), index_of(pair.second), int(ConstraintKind.SAMPLE)
    _, normal = surface(tree, second, x)
    own = tree.row("contact_samples", sample)
    if pair.has_rims > 0 and own.at[1] ** 2 + own.at[2] ** 2 > 0.99:
        turn = samples.place_on_rim(tree, first, second, x, normal)
        kind = -1 if turn < 0 else int(ConstraintKind.RIM) if turn > 0 else kind
    if kind >= 0:
        if samples.passes_by(tree, pair, x, gap, normal):
            kind = -1
    return kind


@ti.func
def _find_edges(tree: Ref, before: Index, index: Index, margin: Ref):
    pair, count = tree.table("pair", index), before
    first, second = index_of(pair.first), index_of(pair.second)
    for choice in range(18):
        a, a_half = pieces.axis_of(tree, first, choice // 6)
        b, b_half = pieces.axis_of(tree, second, choice // 2 % 3)
        across = a.cross(b)
        if a_half * b_half > 0 and across.norm_sqr() > 1e-6:
            normal = across.normalized() * (1 - 2 * (choice % 2))
            for own in range(4):
                is_outermost = pieces.faces_towards(tree, first, choice // 6, own, -normal)
                for other in range(4 if is_outermost else 0):
                    if pieces.faces_towards(tree, second, choice // 2 % 3, other, normal):
                        detail = choice // 2 * 32 + own * 8 + other * 2 + choice % 2
                        gap, _, _, outmost = pieces.meet_edges(tree, first, second, detail)
                        if -pair.depth < gap < margin and outmost < pieces.ENDS:
                            count = _note(tree, count, int(ConstraintKind.EDGES), index, detail)
    return count
