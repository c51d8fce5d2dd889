"""Writes a design as STL, OBJ or SVG for fabrication, in millimetres and in its rest shape."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.errors import writing_to
from taichi_sim.geometry.outlines import Outline
from taichi_sim.model.model import Model
from taichi_sim.model.parameters import shapes_something
from taichi_sim.runs import manifest
from taichi_sim.runs.folders import design_of
from taichi_sim.scene.numbers import Numbers, with_numbers
from taichi_sim.scene.patterns import Pattern

MILLIMETRES = 1000
OF_A_MOTION = ("position", "velocity", "target", "gains", "effort", "motion")
"""The keys of a joint that are no part of its robot's file."""


def write_designs(model: Model, numbers: Numbers, folder: Path) -> list[str]:
    """Writes the design files for thresholded `numbers`, and returns their names."""
    projected = [
        (target.key, binding.high.max())
        for binding in model.parameters.bindings.values()
        for target in binding.targets
        if binding.spec.projected
    ]
    shaped = [key for key in model.parameters.keys if key[0] == "bodies" and shapes_something(key)]
    designed = {key[1] for key in shaped + [key for key, _ in projected if key[-1] == "occupancy"]}
    parts: dict[str, list] = {name: [] for name in ("design", "design_low", "design_high")}
    patterns = {}
    for body in model.system.soft_bodies:
        solid = body.solid_points(numbers)
        if body.name in designed and isinstance(shape := body.rest.spec.shape, Pattern):
            patterns[body.name] = with_numbers(shape, (*body.key, "shape"), numbers)
        elif body.name in designed:
            parts["design"].append((body, solid))
        binary = [
            (key, end) for key, end in projected if key[1] == body.name and key[-1] != "occupancy"
        ]
        if binary and body.interior:
            high = np.any([body.users(key) & (numbers[key] == end) for key, end in binary], axis=0)
            parts["design_low"].append((body, solid & ~high))
            parts["design_high"].append((body, solid & high))
    if len(parts["design"]) > 1 and model.dimensions == 3:
        filled = (each for each in parts["design"] if each[0].interior)
        parts |= {design_of(index, each[0].name): [each] for index, each in enumerate(filled, 1)}
    contents = _of_patterns(patterns) | _of_robots(model, numbers)
    for name, pieces in parts.items():
        solids = [each for each in pieces if each[0].interior]
        thin = [each for each in pieces if not each[0].interior]
        files: list[tuple[str, Any, list]] = [("stl", solids_as_stl, solids), ("obj", _obj, thin)]
        for kind, write, own in [("svg", _svg, pieces)] if model.dimensions == 2 else files:
            if any(chosen.any() for _, chosen in own):
                contents[f"{name}.{kind}"] = write(own, numbers)
    for name, content in contents.items():
        manifest.claim(folder, [name])
        with writing_to(folder / name):
            (folder / name).write_bytes(content)
    return list(contents)


def _of_robots(model: Model, numbers: Numbers) -> dict[str, bytes]:
    """Returns the files of the robots whose own numbers are parameters."""
    own = (key for key in model.parameters.keys if key[2:3] in (("links",), ("joints",)))
    fitted = {str(key[1]): None for key in own if key[4] not in OF_A_MOTION}
    scene = model.scene_with(numbers) if fitted else model.scene
    files = {name: found for name in fitted if (found := scene.bodies[name].as_file())}
    return {
        f"{design_of(index, name) if len(files) > 1 else 'design'}.{kind}": content
        for index, (name, (kind, content)) in enumerate(files.items(), 1)
    }


def _of_patterns(patterns: dict[str, Pattern]) -> dict[str, bytes]:
    if not patterns:
        return {}
    from taichi_sim.runs.patterns import pattern_as_json, pattern_as_svg  # slow to load

    return {
        f"{design_of(index, name) if len(patterns) > 1 else 'design'}.{kind}": write(shape)
        for index, (name, shape) in enumerate(patterns.items(), 1)
        for kind, write in (("json", pattern_as_json), ("svg", pattern_as_svg))
    }


Pieces = Sequence[tuple[Body, np.ndarray]]
"""Pairs of a body and a mask of its points."""


def _at_rest(body: Body, points: np.ndarray, numbers: Numbers) -> np.ndarray:
    return MILLIMETRES * (points + body.rest.follower(points)(numbers)) if len(points) else points


def _is_ring(body: Body) -> bool:
    return getattr(body.rest.spec.shape, "closed", False)


def _outline(body: Body, chosen: np.ndarray) -> Outline:
    assert body.interior is not None
    return Outline(body.interior, body.spacing, 3, (body.positions, chosen))


def solids_as_stl(
    pieces: Pieces, numbers: Numbers, unit: float = 1e-3, thickness: float | None = None
) -> bytes:
    """Returns a binary STL in units of `unit` [m]. A 2D solid is extruded by `thickness` [m]."""
    import trimesh  # It is slow to import.

    meshes = []
    for body, chosen in pieces:
        if thickness is None and body.volume_mesh and chosen.all():
            vertices, faces = MILLIMETRES * body.formed(numbers).positions, body.faces
        elif thickness is None:
            vertices, faces = _outline(body, chosen).triangles()
            vertices = _at_rest(body, vertices, numbers)
        else:
            vertices, faces = _outline(body, chosen).extruded()
            vertices[:, :2] = _at_rest(body, vertices[:, :2], numbers)
            vertices[:, 2] *= MILLIMETRES * thickness
        meshes.append(trimesh.Trimesh(vertices / (MILLIMETRES * unit), faces, process=False))
    return trimesh.exchange.stl.export_stl(trimesh.util.concatenate(meshes))


def _obj(pieces: Pieces, numbers: Numbers) -> bytes:
    def lines() -> Iterator[str]:
        first = 1
        yield "# in millimetres"
        for body, _ in pieces:
            yield f"o {body.name}"
            yield from (
                f"v {x:.4f} {y:.4f} {z:.4f}" for x, y, z in _at_rest(body, body.positions, numbers)
            )
            yield from (f"f {a} {b} {c}" for a, b, c in body.faces + first)
            if not len(body.faces):
                yield "l " + " ".join(
                    map(str, [*range(first, first + len(body.sizes)), *[first] * _is_ring(body)])
                )
            first += len(body.sizes)

    return "".join(f"{line}\n" for line in lines()).encode()


def _svg(pieces: Pieces, numbers: Numbers) -> bytes:
    """Returns an SVG with closed outlines for each solid and a polyline for each rope."""
    paths, everything = [], [np.zeros((0, 2))]
    for body, chosen in pieces:
        solid = bool(body.interior)
        curves = _outline(body, chosen).curves() if solid else [body.positions]
        curves = [_at_rest(body, curve, numbers) * [1, -1] for curve in curves]
        route = " ".join(
            "M "
            + " L ".join(f"{x:.3f},{y:.3f}" for x, y in curve)
            + " Z" * (solid or _is_ring(body))
            for curve in curves
        )
        style = 'fill-rule="evenodd"' if solid else 'fill="none" stroke="black" stroke-width="0.5"'
        paths.append(f'<path {style} d="{route}"/>')
        everything += curves
    points = np.vstack(everything)
    points = points if len(points) else np.zeros((1, 2))
    left, top = points.min(axis=0) - 1
    width, height = np.ptp(points, axis=0) + 2
    size = f'width="{width:.3f}mm" height="{height:.3f}mm"'
    size += f' viewBox="{left:.3f} {top:.3f} {width:.3f} {height:.3f}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *paths, "</svg>\n"]
    ).encode()
