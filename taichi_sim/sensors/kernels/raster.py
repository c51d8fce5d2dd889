"""The kernels of a camera: what each ray hits, where contours cross, and the nearest contour.

A vertex is homogeneous: its ideal coordinates times its depth, and that depth. So a triangle that
reaches behind the camera needs no clipping. The rays are sorted into a grid of cells. A search has
two passes, for the least distance and then for its owner, so no result depends on the threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import taichi as ti

from taichi_sim.backend import runtime
from taichi_sim.backend.arguments import array_of
from taichi_sim.backend.compiling import make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref

NONE = 2.0**24
"""The owner of a ray that has none. Owners are reals, since lavapipe mishandles integer atomics."""


@ti.func
def _cell(at: Ref, point: Ref):
    own = ti.floor((point - at.grid[0]) * at.grid[1])
    return ti.cast(ti.min(ti.max(own, 0), at.cells - 1), ti.i32)


@ti.func
def _overlaps(at: Ref, low: Ref, high: Ref):
    return (high >= at.grid[0]).all() and (low <= at.grid[2]).all()


@ti.func
def _claim(at: Ref, ray: Index, owner: Index, distance: Ref, is_second: Ref):
    if ti.static(is_second):
        if distance <= at.least[ray] * (1 + at.rounding):
            ti.atomic_min(at.owners[ray], ti.cast(owner, float))
    elif distance < at.least[ray]:
        ti.atomic_min(at.least[ray], distance)


@ti.func
def _cross(a: Ref, b: Ref):
    return a.x * b.y - a.y * b.x


@ti.func
def _offsets(at: Ref, face: Index, point: Ref):
    """Returns the corners' offsets from a ray, and their depths."""
    corners = at.faces[face]
    a, b, c = at.vertices[corners[0]], at.vertices[corners[1]], at.vertices[corners[2]]
    return a.xy - point * a.z, b.xy - point * b.z, c.xy - point * c.z, ti.Vector([a.z, b.z, c.z])


@ti.func
def _areas(a: Ref, b: Ref, c: Ref):
    return ti.Vector([_cross(b, c), _cross(c, a), _cross(a, b)])


@ti.func
def _cast_face(at: Ref, face: Index, is_second: Ref):
    a, b, c, z = _offsets(at, face, ti.Vector.zero(float, 2))
    low, high = at.grid[0], at.grid[2]
    if z.min() > 0:
        low, high = ti.min(a / z[0], b / z[1], c / z[2]), ti.max(a / z[0], b / z[1], c / z[2])
    if z.max() > 0 and _overlaps(at, low, high):
        first, last = _cell(at, low), _cell(at, high)
        for row in range(first.y, last.y + 1):
            for ray in range(
                at.starts[row * at.cells + first.x], at.starts[row * at.cells + last.x + 1]
            ):
                p, q, r, _ = _offsets(at, face, at.points[ray])
                areas = _areas(p, q, r)
                if areas.sum() != 0:
                    weights = areas / areas.sum()
                    if weights.min() >= -100 * at.rounding and weights.dot(z) > 0:
                        _claim(at, ray, face, weights.dot(z), is_second)


@ti.func
def cast(at: Ref):
    for face in range(at.count):
        _cast_face(at, face, False)
    for face in range(at.count):
        _cast_face(at, face, True)


@ti.func
def _reach_from(at: Ref, segment: Index, is_second: Ref):
    a, b = at.ends[2 * segment], at.ends[2 * segment + 1]
    low, high = ti.min(a, b) - at.reach, ti.max(a, b) + at.reach
    if _overlaps(at, low, high):
        first, last = _cell(at, low), _cell(at, high)
        for row in range(first.y, last.y + 1):
            for ray in range(
                at.starts[row * at.cells + first.x], at.starts[row * at.cells + last.x + 1]
            ):
                offset = at.points[ray] - a
                along = ti.min(ti.max(offset.dot(b - a) / ((b - a).norm_sqr() + 1e-30), 0), 1)
                distance = (offset - along * (b - a)).norm()
                if distance < at.reach:
                    _claim(at, ray, segment, distance, is_second)


@ti.func
def nearest(at: Ref):
    for segment in range(at.count):
        _reach_from(at, segment, False)
    for segment in range(at.count):
        _reach_from(at, segment, True)


@ti.func
def crossings(at: Ref):
    """Lists the pairs of segments that cross. They are sorted by their first, left ends."""
    for first in range(at.count):
        a, b = at.ends[2 * first], at.ends[2 * first + 1]
        for second in range(first + 1, at.stops[first]):
            c, d = at.ends[2 * second], at.ends[2 * second + 1]
            if _cross(b - a, c - a) * _cross(b - a, d - a) < 0:
                if _cross(d - c, a - c) * _cross(d - c, b - c) < 0:
                    slot = ti.cast(ti.atomic_add(at.found[0], 1.0), ti.i32)
                    if slot < at.room:
                        at.pairs[slot] = ti.Vector([first, second])


@ti.func
def barycentric(at: Ref):
    for ray in range(at.count):
        a, b, c, _ = _offsets(at, ray, at.points[ray])
        areas = _areas(a, b, c)
        at.weights[ray] = areas / areas.sum()


@ti.func
def barycentric_adjoint(at: Ref):
    """The weights blend the offsets to zero. This gives that equation's multipliers."""
    for ray in range(at.count):
        a, b, c, _ = _offsets(at, ray, at.points[ray])
        seed = at.weights[ray]
        own = (seed[1] - seed[0]) * (c - a) - (seed[2] - seed[0]) * (b - a)
        at.multipliers[ray] = ti.Vector([-own.y, own.x]) / _cross(b - a, c - a)


def real_type() -> np.dtype:
    return runtime.current().in_f64().dtype


def launch(body: Any, **arguments: Any) -> None:
    """Launches a kernel on NumPy arrays of `real_type` or of 32-bit integers, and on numbers."""
    kinds = tuple(
        (name, np.asarray(each).dtype.kind, np.shape(each)[1:] if np.ndim(each) else None)
        for name, each in arguments.items()
    )
    _kernel(body, kinds, runtime.current().in_f64().precision)(arguments)


@cache
def _kernel(body: Any, kinds: tuple, precision: str) -> Callable:
    real, types = runtime.PRECISIONS[precision], {}
    for name, kind, row in kinds:
        scalar = real if kind == "f" else ti.i32
        types[name] = scalar if row is None else array_of(scalar, *row)
    return make_kernel(f"camera_{body.__name__}", types, Arguments, body, real=real)
