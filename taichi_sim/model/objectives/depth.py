"""The term that compares a run with depth pictures or point clouds."""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.geometry.frames import axes_of, dot
from taichi_sim.model.objectives.shots import Shot, Shots
from taichi_sim.model.objectives.takes import clouds_of, take_of
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.scene.footage import DepthMatch
from taichi_sim.scene.numbers import Numbers
from taichi_sim.sensors.meshes import distances


def depth(site: Site, spec: DepthMatch) -> dict[str, Term]:
    shots = Shots(site, spec)
    take, mesh = take_of(site, spec, shots), shots.mesh
    times, robust = np.array(take.times), spec.robust or 0.01 * mesh.size
    shots.require_in_view(times[0])
    clouds = clouds_of(take)
    counted = _are_off_colliders(site, shots, clouds, 0.01 * mesh.size)
    _require_plausible(site, shots, clouds[0][counted[0]])
    shares = np.concatenate(counted)[:, None] / sum(map(np.sum, counted))
    faces = mesh.faces[mesh.is_subject]
    sheets = [view.body.name for view in mesh.views if view.body.intrinsic_dimensions == 2]
    has_two_sides = np.isin(mesh.names, sheets)[mesh.owners[faces[:, 0]]]

    def gaps(index: int, shot: Shot) -> Any:
        corners = getval(shot.points)[faces]
        is_facing = has_two_sides | (dot(axes_of(corners), corners[:, 0])[:, 0] < 0)
        return distances(clouds[index], shot.points, faces[is_facing | ~is_facing.any()])

    def errors(series: Any, numbers: Numbers) -> Any:
        return anp.concatenate(shots.each(times, series, numbers, gaps))[:, None]

    return {"": shots.term(Squares(errors, shares, robust), times, "m", [*map(len, clouds)])}


def _are_off_colliders(
    site: Site, shots: Shots, clouds: list[np.ndarray], reach: float
) -> list[np.ndarray]:
    """Returns which points are not on a fixed collider, such as a table, for a fixed camera."""
    mesh, colliders = shots.mesh, site.model.scene.colliders
    fixed = np.isin(mesh.names, [name for name, each in colliders.items() if not each.moves])
    faces = mesh.faces[
        fixed[mesh.owners[mesh.faces[:, 0]]] & (mesh.faces[:, 0] >= mesh.body_vertices)
    ]
    if shots.rig.spec.on or not len(faces):
        return [np.ones(len(each), bool) for each in clouds]
    vertices = shots.at_rest()
    are_off = [distances(each, vertices, faces) > reach for each in clouds]
    if not all(map(np.any, are_off)):
        raise site.error("frames", "has a frame whose points all lie on colliders")
    return are_off


def _require_plausible(site: Site, shots: Shots, cloud: np.ndarray) -> None:
    extent = float(np.linalg.norm(np.ptp(np.quantile(cloud, [0.01, 0.99], axis=0), axis=0)))
    if not 0.02 < extent / shots.mesh.size < 1.5:
        cause = (
            f"its first frame's points span {extent:.3g} m, and the bodies {shots.mesh.size:.3g} m"
        )
        fix = "Leave the background out with `masks` or `range`, or give the unit as `scale`."
        raise site.error("frames", cause, fix)
