"""Deferred shading: computes each pixel's colour from the primitive that it sees.

A picture is the mean of passes. Each jitters the pixels, moves the lamp across its disc, and
samples the sky in one direction: that gives smooth edges, soft shadows and ambient occlusion.
Colours are squared, which is close to linear light. All positions are in the eye's axes.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import taichi as ti

from taichi_sim.backend.arguments import array_of
from taichi_sim.backend.compiling import Tuning, make_kernel
from taichi_sim.backend.expressions import Arguments, Index, Ref
from taichi_sim.kernels.launch import NONE
from taichi_sim.viz.raster import (
    COLOR,
    FARTHEST,
    NORMAL,
    OPACITY,
    POSITION,
    WEAVE,
    Corners,
    Lens,
    Projected,
    Vertices,
    part,
    seen,
)

LAMP, SKY, GLOSS = 0.66, 0.62, 0.14
BOUNCED = 0.12
"""The indirect light that reaches even a fully occluded crease."""
GROUND_SHADOW = 0.42
"""The part of the ground's light that comes from the lamp."""
SKY_REACH = 0.3
"""The range of ambient occlusion, relative to the scene's size. More would cast a faint double."""
BACK = (0.78, 0.72, 0.76)
"""The tint of a sheet's back side."""

Sums = array_of(ti.f32, 8)
"""Sums per pixel: direct RGB, unoccluded ambient RGB, and weights of the open and the faced sky."""
_VECTOR = ti.types.vector(3, ti.f32)
_LAYER = {
    "vertices": Vertices,
    "corners": Corners,
    "spheres": ti.i32,
    "projected": Projected,
    "depths": array_of(ti.f32),
    "owners": array_of(ti.i32),
}
_LIGHT = {"lens": Lens, "depths": array_of(ti.f32), "size": ti.i32}
_GROUPS = {"opaque": _LAYER, "ghost": _LAYER, "lamp": _LIGHT, "sky": _LIGHT}
ARGUMENTS = {
    f"{group}_{name}": kind for group, kinds in _GROUPS.items() for name, kind in kinds.items()
} | {
    "projection": ti.types.vector(4, ti.f32),  # the last row of the eye's lens
    "sums": Sums,
    "image": array_of(ti.i32),
    "planes": array_of(ti.f32, 15),  # see `Setting.planes`
    **dict.fromkeys(("width", "height", "workers", "stride", "plane_count", "has_ghosts"), ti.i32),
    "passes": ti.i32,  # the count in `sums`, including this one; 0 is a sketch, which is not kept
    **dict.fromkeys(("up", "background", "lines"), _VECTOR),
    "horizon": ti.f32,  # one over the squared distance at which the ground has faded by half
}


def _bundle(**arguments: Any) -> Arguments:
    groups = {
        group: Arguments(**{name: arguments[f"{group}_{name}"] for name in kinds})
        for group, kinds in _GROUPS.items()
    }
    return Arguments(**arguments, **groups)


@ti.func
def _add_pass(given: Ref):
    for index in range(given.workers * given.stride):
        if index % given.stride == 0:
            for turn in range(
                (given.height - index // given.stride + given.workers - 1) // given.workers
            ):
                row = turn * given.workers + index // given.stride
                if ti.static(given.is_flat):
                    _paint_row(given, row)
                else:
                    _light_row(given, row)


@ti.func
def _paint_row(given: Ref, row: Index):
    """Shades a row of a 2D picture, which is unlit and has one plane as its background."""
    lens = given.projection
    width = given.width
    paper = given.planes[0]
    nothing = ti.Vector([0.0, 0.0, 0.0])
    start = ti.Vector([0.5 - lens[2], lens[3] - row - 0.5, 0.0]) * lens[0] - part(paper, 9)
    cells = ti.Vector([part(paper, 3).dot(start), part(paper, 6).dot(start)])
    slopes = ti.Vector([paper[3], paper[6]]) * lens[0]
    pixels = 1 / (part(paper, 3).norm() * lens[0])
    ground = part(paper, 12)
    lines = given.lines
    has_ghosts = given.has_ghosts
    blank, is_sketch = _packed(ground), given.passes == 0
    for column in range(width):
        pixel = row * width + column
        at = ti.Vector([column + 0.5, row + 0.5])
        here = cells + column * slopes
        line = 1 - abs(here - ti.floor(here + 0.5)).min() * pixels
        is_solid = given.opaque.depths[pixel] > FARTHEST
        is_ghost = False
        if has_ghosts:
            is_ghost = given.ghost.depths[pixel] > FARTHEST
        if is_sketch and line <= 0 and not (is_solid or is_ghost):
            given.image[pixel] = blank
        else:
            color = ground + ti.max(line, 0.0) * lines
            if is_solid:
                _, color, _ = _surface(given.opaque, pixel, at, nothing, ti.Vector([0.0, 0.0, 1.0]))
            if is_ghost:
                _, own, opacity = _surface(
                    given.ghost, pixel, at, nothing, ti.Vector([0.0, 0.0, 1.0])
                )
                color += opacity * (own - color)
            _keep(given, pixel, color, nothing, ti.Vector([0.0, 0.0]))


@ti.func
def _light_row(given: Ref, row: Index):
    lens = given.projection
    width = given.width
    plane_count = given.plane_count
    has_ghosts = given.has_ghosts
    for column in range(width):
        pixel = row * width + column
        at = ti.Vector([column + 0.5, row + 0.5])
        # The pixel's ray is `base + depth * toward`, where depth [m] is along the eye's axis.
        base = ti.Vector([at.x - lens[2], lens[3] - at.y, 0.0]) * lens[0]
        toward = ti.Vector([-base.x * lens[1], -base.y * lens[1], 1.0])
        depth, plane = _depth(lens, given.opaque.depths[pixel]), NONE
        for index in range(plane_count):
            own = given.planes[index]
            if part(own, 0).dot(toward) > 1e-6:
                hit = part(own, 0).dot(part(own, 9) - base) / part(own, 0).dot(toward)
                if hit > depth and hit * lens[1] < 1:
                    depth, plane = hit, index
        direct = given.background * 1.0
        ambient = ti.Vector([0.0, 0.0, 0.0])
        sky = ti.Vector([0.0, 0.0])
        if plane != NONE:
            direct, ambient, sky = _light_ground(
                given, plane, base + depth * toward, toward, lens[0] * (1 - depth * lens[1])
            )
        elif depth > FARTHEST:
            normal, color, _ = _surface(given.opaque, pixel, at, base + depth * toward, toward)
            direct, ambient, sky = _light_body(
                given, color, normal, base + depth * toward, toward.normalized()
            )
        if has_ghosts:
            if given.ghost.depths[pixel] > FARTHEST:
                own_depth = _depth(lens, given.ghost.depths[pixel])
                normal, color, opacity = _surface(
                    given.ghost, pixel, at, base + own_depth * toward, toward
                )
                rim = (1 - abs(normal.dot(toward.normalized()))) ** 2
                cover = (opacity + 0.45 * (1 - opacity) * rim) * (
                    1.0 if own_depth >= depth - 4 * lens[0] else 0.3
                )
                direct = direct + cover * (color - direct)
                ambient = ambient * (1 - cover)
        _keep(given, pixel, direct, ambient, sky)


@ti.func
def _keep(given: Ref, pixel: Index, direct, ambient, sky):
    """Adds a pass to a pixel's sums, and writes their mean to the image."""
    light = direct + ambient
    if given.passes:
        total = ti.Vector(
            [direct.x, direct.y, direct.z, ambient.x, ambient.y, ambient.z, sky.x, sky.y]
        )
        if given.passes > 1:
            total += given.sums[pixel]
        given.sums[pixel] = ti.cast(total, ti.f32)
        bounced = BOUNCED * given.passes
        light = (
            part(total, 0) + part(total, 3) * ((total[6] + bounced) / (total[7] + bounced))
        ) * (1 / given.passes)
    given.image[pixel] = _packed(light)


@ti.func
def _packed(light):
    """Packs linear light into an integer with a byte each for red, green and blue."""
    color = ti.cast(255 * ti.sqrt(ti.min(ti.max(light, 0.0), 1.0)) + 0.5, ti.i32)
    return color.x | color.y << 8 | color.z << 16


@ti.func
def _depth(lens, nearness):
    depth = FARTHEST
    if nearness > FARTHEST:
        depth = nearness / (1 + lens[1] * nearness)
    return depth


@ti.func
def _surface(layer: Ref, pixel: Index, at, point, toward):
    """Returns the normal on the visible side, the colour and the opacity at a pixel."""
    owner = layer.owners[pixel]
    vertex = layer.vertices[ti.min(owner, layer.spheres)] * 1.0
    normal = point - part(vertex, POSITION)
    color = part(vertex, COLOR)
    if owner >= layer.spheres:
        own = layer.corners[owner - layer.spheres]
        a = layer.projected[own[0]]
        b = layer.projected[own[1]]
        c = layer.projected[own[2]]
        weights = (ti.Vector([a.x, b.x, c.x]) - at.x).cross(ti.Vector([a.y, b.y, c.y]) - at.y)
        is_back = weights.sum() > 0
        weights = weights * ti.Vector([a[3], b[3], c[3]])
        weights = weights / weights.sum()
        vertex = (
            weights[0] * layer.vertices[own[0]]
            + weights[1] * layer.vertices[own[1]]
            + weights[2] * layer.vertices[own[2]]
        )
        normal, color = part(vertex, NORMAL), part(vertex, COLOR)
        weave = ti.Vector([vertex[WEAVE], vertex[WEAVE + 1]])
        stripes = ti.min(ti.max(30 * (abs(weave - ti.floor(weave + 0.5)) - 0.25) + 0.5, 0.0), 1.0)
        color += (0.2 * stripes.sum() + 0.42 * stripes.x * stripes.y) * (0.9 - color)
        if is_back:
            normal, color = -normal, color * ti.Vector(BACK)
    return (normal + 1e-9 * toward).normalized(), color, vertex[OPACITY]


@ti.func
def _light_body(given: Ref, color, normal, point, eye):
    lamp = given.lamp.lens[2, :3]
    lit = ti.max(normal.dot(lamp), 0.0)
    if lit > 0:
        lit *= _openness(given.lamp, point, normal, None)
    gloss = GLOSS * ti.min(4 * lit, 1.0) * ti.max(normal.dot((lamp + eye).normalized()), 0.0) ** 32
    facing = ti.max(normal.dot(eye), 0.0)
    ambient = (
        color * SKY * (0.66 + 0.2 * normal.dot(given.up) + 0.2 * facing) + 0.1 * (1 - facing) ** 4
    )
    return color * (LAMP * lit) + gloss, ambient, _sky(given, point, normal)


@ti.func
def _light_ground(given: Ref, index: Index, point, toward, pixel):
    plane = given.planes[index]
    normal, line = part(plane, 0), 0.0
    slant = normal.xy * (1 / normal.dot(toward))
    for start in ti.static((3, 6)):
        axis = part(plane, start)
        cells = axis.dot(point - part(plane, 9))
        # `span` is a pixel's size in cells. A line is a pixel wide, and fades where lines crowd.
        span = abs(axis.xy - slant * axis.dot(toward)).sum() * pixel
        gap = abs(cells - ti.floor(cells + 0.5))
        if gap < span:
            line = ti.max(line, (1 - gap / span) * ti.max(1 - 5 * span, 0.0))
    color = (part(plane, 12) + line * given.lines) * (0.8 + 0.2 * normal.dot(given.up))
    presence = 1 / (1 + (point.norm_sqr() * given.horizon) ** 2)
    lit = color * (GROUND_SHADOW * _openness(given.lamp, point, normal, None))
    direct = given.background + presence * (lit - given.background)
    return direct, color * (presence * (1 - GROUND_SHADOW)), _sky(given, point, normal)


@ti.func
def _sky(given: Ref, point, normal):
    faced, open_ = 0.0, 0.0
    if given.passes:
        faced = ti.max(normal.dot(given.sky.lens[2, :3]), 0.0)
        if faced > 0:
            open_ = faced * _openness(given.sky, point, normal, SKY_REACH)
    return ti.Vector([open_, faced])


@ti.func
def _openness(light: Ref, point, normal, reach: Ref):
    """Returns a light's visibility, from 0 in shadow to 1, filtered over 3 x 3 texels."""
    texel, result = light.lens[3, 0], 1.0
    at = seen(light.lens, point + 2 * texel * normal)
    place = ti.Vector([at.x, -at.y]) * (1 / texel) + 0.5 * light.size
    if place.min() > 1 and place.max() < light.size - 1:
        middle = ti.cast(place, ti.i32)
        t = place - middle
        weights = [0.5 * (1 - t) ** 2, 0.5 + t * (1 - t), 0.5 * t * t]
        for i, j in ti.static(ti.ndrange(3, 3)):
            gap = light.depths[(middle.y + j - 1) * light.size + middle.x + i - 1] - at.z
            blocked = 1.0 if gap > texel else 0.0
            if ti.static(reach):
                blocked *= ti.max(1 - gap * (1 / (reach * light.size * texel)), 0.0)
            result -= weights[i].x * weights[j].y * blocked
    return result


@cache
def add_pass(is_flat: bool) -> Callable:
    name = "paint_pass" if is_flat else "light_pass"
    return make_kernel(
        name, ARGUMENTS, partial(_bundle, is_flat=is_flat), _add_pass, tuning=Tuning.THOROUGH
    )
