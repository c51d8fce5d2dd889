"""Finds which sphere or triangle each pixel sees, for the camera and for the shadow maps.

Each thread owns a band of rows, so no two write the same pixel and pictures repeat bit for bit.
"""

from collections.abc import Callable
from functools import cache

import taichi as ti

from taichi_sim.backend.arguments import array_of, integers
from taichi_sim.backend.compiling import Tuning, make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref

POSITION, NORMAL, COLOR, RADIUS, OPACITY, WEAVE, VERTEX = 0, 3, 6, 9, 10, 11, 13
"""The offsets of a vertex's attributes, and its length. A sphere is a vertex with a radius.
`WEAVE` holds the texture coordinates of a chequered pattern of period 1."""
FARTHEST = -(2.0**100)
NEAREST = 0.02
"""The near plane, as a fraction of the distance from the eye to the target."""

Lens = ti.types.matrix(4, 4, ti.f32)
"""See `Camera.lens`."""
Vertices = array_of(ti.f32, VERTEX)
Corners = array_of(ti.i32, 3)
Projected = array_of(ti.f32, 4)


@ti.func
def part(vertex: Ref, start: Ref):
    return ti.Vector([vertex[start], vertex[start + 1], vertex[start + 2]])


@ti.func
def seen(lens: Ref, point):
    return ti.Vector(
        [
            lens[i, 0] * point.x + lens[i, 1] * point.y + lens[i, 2] * point.z + lens[i, 3]
            for i in ti.static(range(3))
        ]
    )


@ti.func
def project(lens: Ref, point: Ref):
    """Returns column, row, nearness and the pixels per metre, which is -1 behind the near plane."""
    local = seen(lens, point)
    distance = 1 - lens[3, 1] * local.z
    scale = 1 / (ti.max(distance, NEAREST) * lens[3, 0])
    nearness = local.z * scale * lens[3, 0]
    return ti.Vector(
        [
            lens[3, 2] + local.x * scale,
            lens[3, 3] - local.y * scale,
            nearness,
            scale if distance > NEAREST else -1,
        ]
    )


@cache
def rasterizer() -> Callable:
    """Returns a kernel that fills `depths` and `owners` with the nearness and the index of the
    primitive at each pixel. The first vertices are the spheres, and so are the first primitives."""
    types = {"lens": Lens, "vertices": Vertices, "corners": Corners, "projected": Projected}
    types |= {"spans": array_of(ti.i32, 2), "depths": array_of(ti.f32), "owners": array_of(ti.i32)}
    types |= integers("spheres", "triangles", "width", "height", "band", "workers", "stride")
    return make_kernel("rasterize", types, Arguments, _rasterize, Tuning.THOROUGH)


@ti.func
def _rasterize(given: Ref):
    vertices, corners, projected = ti.static(given.vertices, given.corners, given.projected)
    spans, depths, owners = ti.static(given.spans, given.depths, given.owners)
    spheres, triangles, width = given.spheres, given.triangles, given.width
    band, workers, stride = given.band, given.workers, given.stride
    for index in range(vertices.shape[0]):
        projected[index] = ti.cast(project(given.lens, part(vertices[index], POSITION)), ti.f32)
    for index in range(spheres + triangles):
        top, bottom, scale = 0.0, 0.0, 0.0
        if index < spheres:
            at = projected[index]
            reach = vertices[index][RADIUS] * at[3]
            top, bottom, scale = at.y - reach, at.y + reach, at[3]
        else:
            own = corners[index - spheres]
            a, b, c = projected[own[0]], projected[own[1]], projected[own[2]]
            top = ti.min(a.y, b.y, c.y)
            bottom = ti.max(a.y, b.y, c.y)
            scale = ti.min(a[3], b[3], c[3])
        spans[index] = _covered(top, bottom, given.height) * (scale > 0)
    # Taichi gives a CPU thread at least `stride` iterations of a loop.
    for index in range(workers * stride):
        if index % stride == 0:
            for turn in range((given.height + band * workers - 1) // (band * workers)):
                start = (turn * workers + index // stride) * band
                stop = ti.min(start + band, given.height)
                for pixel in range(start * width, stop * width):
                    depths[pixel] = ti.cast(FARTHEST, ti.f32)
                for owner in range(spheres + triangles):
                    first, last = ti.max(spans[owner][0], start), ti.min(spans[owner][1], stop)
                    if first < last:
                        if owner < spheres:
                            _fill_sphere(
                                given.lens,
                                projected[owner],
                                vertices[owner][RADIUS],
                                owner,
                                first,
                                last,
                                width,
                                depths,
                                owners,
                            )
                        else:
                            _fill_triangle(
                                projected,
                                corners[owner - spheres],
                                owner,
                                first,
                                last,
                                width,
                                depths,
                                owners,
                            )


@ti.func
def _covered(low, high, count: Index):
    """Returns the half-open range of the pixels whose centres lie between `low` and `high`."""
    return ti.cast(ti.min(ti.max(ti.Vector([low, high]) + 0.5, 0.0), count), ti.i32)


@ti.func
def _fill_sphere(
    lens: Ref,
    at,
    radius,
    owner: Index,
    first: Index,
    last: Index,
    width: Index,
    depths: Ref,
    owners: Ref,
):
    reach, rise = radius * at[3], at[3] * lens[3, 0] ** 2
    columns = _covered(at.x - reach, at.x + reach, width)
    front = at.z + reach * rise
    for row in range(first, last):
        chord = reach * reach - (row + 0.5 - at.y) ** 2
        for pixel in range(row * width + columns[0], row * width + columns[1]):
            if front > depths[pixel]:
                bulge = chord - (pixel - row * width + 0.5 - at.x) ** 2
                if bulge > 0:
                    _draw(depths, owners, pixel, at.z + ti.sqrt(bulge) * rise, owner)


@ti.func
def _fill_triangle(
    projected: Ref,
    own,
    owner: Index,
    first: Index,
    last: Index,
    width: Index,
    depths: Ref,
    owners: Ref,
):
    a, b, c = projected[own[0]], projected[own[1]], projected[own[2]]
    xs, nearness = ti.Vector([a.x, b.x, c.x]), ti.Vector([a.z, b.z, c.z])
    area = (b.xy - a.xy).cross(c.xy - a.xy)
    columns = _covered(xs.min(), xs.max(), width)
    if abs(area) > 1e-9:
        for row in range(first, last):
            ys = ti.Vector([a.y, b.y, c.y]) - (row + 0.5)
            for column in range(columns[0], columns[1]):
                weights = (xs - (column + 0.5)).cross(ys) * (1 / area)
                if weights.min() >= -1e-6:
                    _draw(
                        depths,
                        owners,
                        row * width + column,
                        weights.dot(nearness) / weights.sum(),
                        owner,
                    )


@ti.func
def _draw(depths: Ref, owners: Ref, pixel: Index, nearness, owner: Index):
    if nearness > depths[pixel]:
        depths[pixel] = ti.cast(nearness, ti.f32)
        owners[pixel] = owner
