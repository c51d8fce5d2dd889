"""Laying a solid out anew, once a job's shape has distorted the mesh that was carried along."""

from typing import Any

import numpy as np

from taichi_sim.bodies.solid.body import SolidBody
from taichi_sim.bodies.solid.patches import ON
from taichi_sim.geometry.building import build_solid
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers, walk
from taichi_sim.scene.scene import Scene

DISTORTED = 0.35
"""A mesh is made anew where an element's least stretch is under this fraction of its greatest."""
DRIFT = 0.25
"""How far the material may have moved across a region's border, in spacings."""


def is_distorted(body: SolidBody, numbers: Numbers) -> bool:
    mesh = body.mesh
    moved = mesh.nodes + body.rest.follower(mesh.nodes)(numbers)
    changes = mesh.jacobians(moved) @ np.linalg.inv(mesh.jacobians(mesh.nodes))
    stretches = np.linalg.svd(changes, compute_uv=False)
    ratios = stretches[..., -1] / stretches[..., 0] * np.sign(np.linalg.det(changes))
    return bool(ratios.min() < DISTORTED)


def new_layout(scene: Scene, body: SolidBody, numbers: Numbers) -> dict[Key, Any]:
    """Returns the changes that make its present shape its layout, or none if its mesh will do.

    Points move with the material. A region, a field or a lattice cannot, so a body keeps its mesh
    if they would no longer mean the same.
    """
    if not (body.rest.varied and body.element_size) or body.spec.lattice or scene.initial:
        return {}
    mesh = body.mesh
    moved = mesh.nodes + body.rest.follower(mesh.nodes)(numbers)
    has_fields = any(
        key[:2] == body.key and np.shape(each) == body.sizes.shape for key, each in numbers.items()
    )
    if has_fields or not is_distorted(body, numbers) or not _keeps_its_regions(scene, body, moved):
        return {}
    points: dict[Key, Any] = {
        ("markers", name, "at"): each.at
        for name, each in scene.markers.items()
        if each.body == body.name
    }
    for key, _, value in walk(body.spec, body.key):
        if (
            len(key) == 5
            and key[2] in ("chambers", "tendons", "fibres")
            and key[4] in ("at", "via", "from", "to")
            and value
        ):
            points[key] = value
    found: dict[Key, Any] = {}
    for key, value in points.items():
        at = np.reshape(value, (-1, mesh.dimensions))
        found[key] = (at + body.rest.follower(at)(numbers)).reshape(np.shape(value))
    return found | {(*body.key, "laid_out_as"): None}


def _keeps_its_regions(scene: Scene, body: SolidBody, moved: np.ndarray) -> bool:
    regions = [each for key, _, each in walk(body.spec) if key[-1] == "region" and each]
    regions += [
        each.region for each in scene.attachments.values() if body.name in (each.body, each.to)
    ]
    for region in (build_solid(each, scene.dimensions) for each in regions):  # type: ignore[arg-type]
        before, after = (
            region.distance(each) / body.spacing - ON for each in (body.mesh.nodes, moved)
        )
        has_crossed = (before > 0) != (after > 0)
        if np.any(np.abs(after - before)[has_crossed] > DRIFT) or not np.any(after <= 0):
            return False
    return True
