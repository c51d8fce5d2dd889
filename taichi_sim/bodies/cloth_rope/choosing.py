"""Whether a cloth is made of springs, which are faster, or of a shell's triangles."""

from collections.abc import Iterator

import numpy as np

from taichi_sim.bodies.cloth_rope.body import STANDARD_GRAVITY
from taichi_sim.bodies.cloth_rope.spec import Cloth
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.frames import unit
from taichi_sim.geometry.nets import Net
from taichi_sim.scene.fields import Samples
from taichi_sim.scene.frames import read_frame
from taichi_sim.scene.net_shapes import Grid
from taichi_sim.scene.scene import Scene

SQUARE = 0.01
"""The greatest cosine between the sides of a grid that springs get right."""
STRAIGHT = 0.05
"""The most that a straight thread's segment has moved at one end against the other, in cells."""
LOCKING = 10
"""Springs lock where G h⁴ κ² / B is above this. A bend of curvature κ across the threads shortens
the diagonals of cells of size h, and their shear stiffness G then resists it more than B does."""


def takes_springs(scene: Scene, name: str, net: Net) -> bool:
    spec = scene.bodies[name]
    assert isinstance(spec, Cloth)
    lacks = next(_what_springs_lack(spec), None)
    if spec.elements == "springs" and lacks:
        raise scene.source.error(("bodies", name, "elements"), f"springs cannot have {lacks}")
    if spec.elements != "auto" or lacks:
        return spec.elements == "springs"
    return _is_too_stiff_to_lock(spec) or _bends_along_its_threads(scene, spec, net)


def _cell(shape: Grid) -> np.ndarray:
    return np.array([shape.u, shape.v]) / np.array(shape.resolution)[:, None]


def _what_springs_lack(spec: Cloth) -> Iterator[str]:
    material = spec.material
    if not isinstance(spec.shape, Grid):
        yield "a shape other than a grid"
        return
    for owner, keys in ((spec, ("warp", "lattice")), (material, ("poisson_ratio", "strain_limit"))):
        yield from (f"a `{key}`" for key in keys if getattr(owner, key) is not None)
    u, v = _cell(spec.shape)
    if abs(unit(u) @ unit(v)) > SQUARE:
        yield "`u` and `v` askew"
    stretch, shear = material.stretch_stiffness, material.shear_stiffness
    # `auto` stays well clear of the negative springs that `checks` refuses.
    if spec.elements == "auto" and isinstance(shear, float) and not isinstance(stretch, Samples):
        aspect = u @ u / (v @ v)
        if np.any(shear * np.array([aspect, 1 / aspect]) > np.array(stretch) / 2):
            yield "so much `shear_stiffness`"


def _is_too_stiff_to_lock(spec: Cloth) -> bool:
    def values(name: str) -> np.ndarray:
        given = getattr(spec.material, name)
        return given.read()[1] if isinstance(given, Samples) else np.array(given or 0.0)

    assert isinstance(spec.shape, Grid)
    weight = STANDARD_GRAVITY * max(values("area_density").max(), values("gsm").max() / 1000)
    rigidity = max(values("bending_stiffness").min(), weight * values("bending_length").min() ** 3)
    shear = values("shear_stiffness").max() or values("stretch_stiffness").max() / 10
    cell = np.linalg.norm(_cell(spec.shape), axis=1).max()
    side = max(np.linalg.norm(spec.shape.u), np.linalg.norm(spec.shape.v))
    radius = max(min((rigidity / weight) ** (1 / 3), side / 4), cell)
    return bool(shear * cell**4 < LOCKING * rigidity * radius**2)


def _bends_along_its_threads(scene: Scene, spec: Cloth, net: Net) -> bool:
    """Returns whether a grid is a flap: it hangs by whole threads, which stay straight since
    nothing but its weight acts on it."""
    assert isinstance(spec.shape, Grid)
    is_alone = len(scene.bodies) == 1 and not (scene.colliders or scene.domain)
    if not is_alone or scene.air.density or spec.loads or spec.muscles or spec.tendons:
        return False
    if any(
        pin.motion or pin.rotation or pin.grab or pin.grip is not None for pin in spec.pins.values()
    ):
        return False
    counts = np.add(spec.shape.resolution, 1)
    vertices = net.vertices.reshape(*counts, 3)
    cell = np.linalg.norm(_cell(spec.shape), axis=1).min()
    held = [
        (build_solid(pin.region, 3).distance(net.vertices) <= 1e-4 * cell).reshape(counts)
        for pin in spec.pins.values()
    ]
    start = vertices
    if scene.initial:
        if not scene.initial.run:
            return False
        # A flap that goes on from an earlier run must keep its springs, or it would jump.
        start = read_frame(scene.initial.run, scene.initial.time)["positions"]
        if start.size != vertices.size:
            return False
    moved = start.reshape(vertices.shape) - vertices
    pushes = [scene.gravity, spec.velocity, scene.air.wind]
    return all(isinstance(each, tuple) for each in pushes) and any(
        all(np.array_equal(each.all(axis), each.any(axis)) for each in held)
        and np.abs(np.diff(moved, axis=axis)).max() < STRAIGHT * cell
        and np.abs(np.array(pushes) @ unit(np.diff(vertices, axis=axis)[0, 0])).max() < 1e-9
        for axis in (0, 1)
    )
