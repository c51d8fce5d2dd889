"""Objective terms on how far a body is strained, stressed and bent."""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.solids import in_space
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import product
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import BendAngle, Peak


def peak(site: Site, spec: Peak) -> Term:
    model, series = site.model, "deformations" if spec.type == "strain" else "stresses"
    body = model.probes.bodies[site.known("of", spec.of, list(model.probes.bodies), "body")]
    if (
        spec.type == "strain"
        and body.strains(body.positions[None], model.parameters.numbers) is not None
    ):
        series = "positions"
    elif series not in body.rest.spec.quantities:
        raise site.error("of", f"is {body.rest.spec.type}, which keeps no {spec.type}")
    start = body.points.start - model.system.subsystem_of[body.name].points.start
    own, frames = slice(start, start + len(body.sizes)), model.schedule.frame_times
    sampler = site.sampler(site.moments(spec)[0] if site.span(spec) else frames[1:])

    def measures(recorded: Any, numbers: Numbers) -> Any:
        rows = recorded[:, body.points if series == "positions" else own]
        size = round(rows.shape[2] ** 0.5)
        sampled = product(sampler, anp.reshape(rows, (len(rows), -1)))
        if series == "positions":
            return body.strains(anp.reshape(sampled, (-1, *body.positions.shape)), numbers)
        matrices = anp.reshape(sampled, (-1, len(body.sizes), size, size))
        return _strains(matrices) if spec.type == "strain" else _von_mises(matrices)

    def greatest(recorded: Any, numbers: Numbers) -> Any:
        return anp.max(measures(recorded, numbers))

    def excesses(recorded: Any, numbers: Numbers) -> Any:
        peaks = anp.max(measures(recorded, numbers), axis=0)
        return anp.reshape(anp.maximum(peaks / spec.limit - 1, 0.0), (-1, 1))

    return Term(series, Squares(excesses, 1.0) if spec.limit else greatest, sampler.indices.max())


def _strains(F: Any) -> Any:
    """Returns the greatest principal stretch less 1, as a tensile test measures strain."""
    return anp.sqrt(anp.linalg.eigh(anp.einsum("tpki,tpkj->tpij", F, F))[0][..., -1]) - 1


def _von_mises(stress: Any) -> Any:
    deviator = stress - anp.sum(stress * np.eye(3), axis=(2, 3), keepdims=True) * np.eye(3) / 3
    return anp.sqrt(1.5 * anp.sum(deviator**2, axis=(2, 3)) + 1e-30)


def bend(site: Site, spec: BendAngle) -> Term:
    probes = site.model.probes
    first, second = (probes.names.index(site.known("of", each, probes.names)) for each in spec.of)
    if spec.axis and site.model.dimensions == 2:
        raise site.error("axis", "is always z in 2D", "Leave it out.")
    axis = np.array(spec.axis or (0, 0, 1.0))
    axis, at_rest = axis / np.linalg.norm(axis), probes.at_rest(site.model.parameters.numbers)
    line = in_space(at_rest[second] - at_rest[first])
    if np.linalg.norm(np.cross(line, axis)) <= 0.01 * np.linalg.norm(line):
        raise site.error("of", "has no angle, since the two markers do not lie apart across `axis`")
    times, shares = site.moments(spec)
    sampler = site.sampler(times)
    last = int(sampler.indices.max())

    def errors(series: Any, numbers: Numbers) -> Any:
        lines = anp.cross(in_space(series[: last + 1, second] - series[: last + 1, first]), axis)
        sines = anp.dot(anp.cross(lines[:-1], lines[1:]), axis)
        turns = anp.arctan2(sines, anp.sum(lines[:-1] * lines[1:], axis=1))
        angles = product(sampler[:, : last + 1], anp.concatenate([np.zeros(1), anp.cumsum(turns)]))
        return (angles - np.radians(spec.target))[:, None]

    return Term("probes", Squares(errors, shares[:, None]), last)
