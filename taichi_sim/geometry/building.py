"""From a shape in a file to a solid in the world."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from taichi_sim.geometry.solids import FAR, Difference, Kind, Primitive, Solid, Union, frame_along
from taichi_sim.scene.shapes import (
    Box,
    Combination,
    Image,
    Imported,
    Mesh,
    Placed,
    Plane,
    Rod,
    Shape,
    Sphere,
)

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}


def build_solid(shape: Shape, dimensions: int) -> Solid:
    return _build(shape, np.eye(dimensions), np.zeros(dimensions))


def place(shape: Placed, points: np.ndarray) -> np.ndarray:
    """The points after the shape's `rotate` and `translate`."""
    return points @ _rotation(shape, points.shape[1]).T + np.array(shape.translate or 0.0)


def _build(shape: Shape, outer_rotation: np.ndarray, outer_shift: np.ndarray) -> Solid:
    """`shape` under its own placement, and then under that of the shapes that hold it."""
    turn = _rotation(shape, len(outer_shift))
    rotation = outer_rotation @ turn
    shift = outer_shift + outer_rotation @ np.array(shape.translate or np.zeros_like(outer_shift))
    if isinstance(shape, Combination):
        first, *others = parts = [_build(part, rotation, shift) for part in shape.of]
        cuts = shape.type == "difference" and others
        return Difference(first, Union(others)) if cuts else Union(parts) if others else first
    # The two readers are imported on demand, because their libraries are slow to load.
    if isinstance(shape, Mesh):
        from taichi_sim.geometry.meshes import MeshSolid, read_mesh

        vertices, faces = read_mesh(shape.file)
        turned = vertices @ turn.T * _scale(shape, np.ptp(vertices, axis=0))
        centered = turned + _centering(shape, MeshSolid(turned, faces))
        return MeshSolid(centered @ outer_rotation.T + shift, faces)
    if isinstance(shape, Image):
        from taichi_sim.geometry.images import MaskSolid, read_mask

        mask = read_mask(shape.file, shape.solid)
        pixel = _scale(shape, np.ptp(np.argwhere(mask), axis=0) + 1)
        solid = MaskSolid(mask, pixel, turn, np.zeros(2))
        corner = outer_rotation @ _centering(shape, solid) + shift
        return replace(solid, rotation=rotation, corner=corner)
    return _primitive(shape, len(shift)).moved(rotation, shift)


def _primitive(shape: Box | Sphere | Rod | Plane, dimensions: int) -> Primitive:
    world, across = np.eye(dimensions), np.ones(dimensions - 1)
    if isinstance(shape, Box):
        low, high = np.array(shape.min), np.array(shape.max)
        return Primitive(Kind.BOX, (low + high) / 2, world, (high - low) / 2)
    if isinstance(shape, Sphere):
        return Primitive(Kind.BOX, np.array(shape.center), world, 0 * world[0], shape.radius)
    if isinstance(shape, Plane):
        return half_space(np.array(shape.point), np.array(shape.normal))
    start, end = np.array(shape.start), np.array(shape.end)
    center, axes, reach = (
        (start + end) / 2,
        frame_along(end - start),
        np.linalg.norm(end - start) / 2,
    )
    if shape.type == "capsule":
        return Primitive(Kind.BOX, center, axes, np.r_[reach, 0 * across], shape.radius)
    kind = Kind.CYLINDER if dimensions == 3 else Kind.BOX
    return Primitive(kind, center, axes, np.r_[reach, shape.radius * across])


def half_space(point: np.ndarray, normal: np.ndarray) -> Primitive:
    half = np.r_[0.0, np.full(len(point) - 1, FAR)]
    return Primitive(Kind.HALF_SPACE, point, frame_along(normal), half)


def _rotation(shape: Placed, dimensions: int) -> np.ndarray:
    if shape.rotate is None:
        return np.eye(dimensions)
    angles = np.r_[0, 0, shape.rotate] if dimensions == 2 else shape.rotate
    matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()[:dimensions, :dimensions]
    return np.where(np.abs(matrix - matrix.round()) < 1e-15, matrix.round(), matrix)


def _scale(shape: Imported, extent: np.ndarray) -> float:
    if shape.size is not None:
        return float(shape.size / extent.max())
    return shape.scale or METRES[shape.units or "m"]


def _centering(shape: Imported, solid: Solid) -> np.ndarray:
    low, high = solid.bounds
    return 0 * low if shape.center is None else np.array(shape.center) - (low + high) / 2
