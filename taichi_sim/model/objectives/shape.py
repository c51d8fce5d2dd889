"""The term that compares a body with a target shape. It has a gradient even without overlap."""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.bodies.base import Body
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.clouds import read_cloud, sample_surface
from taichi_sim.geometry.sampling import fill
from taichi_sim.geometry.solids import FAR
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.sparse import product
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import Points, ShapeMatch
from taichi_sim.scene.shapes import Mesh

TARGET_POINTS, QUANTILES = 50_000, 1024
DIRECTIONS = {2: 16, 3: 48}

Measure = Callable[[Any, Any], Any]
"""A mean squared distance [m²] or its residuals, from a body's points and their weights."""


def shape(site: Site, spec: ShapeMatch) -> Term:
    bodies = site.model.probes.bodies
    body = bodies[site.known("of", spec.of, list(bodies), "body")]
    if body.rest.spec.is_obstacle:
        raise site.error(
            "of", "is rigid, and keeps its shape", "Use `position` terms on its markers."
        )
    points, sizes = _target(site, spec, body)
    ratio = np.ptp(points, axis=0).max() / np.ptp(body.rest.bounds, axis=0).max()
    if ratio > 30:
        cause = f"is {ratio:.0f} times the body's size"
        raise site.error("target", cause, "If it is in millimetres, add `scale: 0.001`.")
    compared = np.arange(len(body.sizes))
    if isinstance(spec.target, Points) and spec.target.surface and body.interior:
        compared = np.flatnonzero(body.interior.distance(body.positions) > -body.spacing)
    is_cloud = isinstance(spec.target, Points)
    measure = _chamfer(points) if is_cloud else _transport(points, sizes)
    times, shares = site.moments(spec)
    sampler = site.sampler(times)

    def measures(series: Any, numbers: Numbers) -> Any:
        own = series[:, body.points.start + compared]
        weights = body.formed(numbers).sizes[compared]
        moments = product(sampler, anp.reshape(own, (len(own), -1)))
        weights = weights / anp.sum(weights)
        return anp.stack([measure(anp.reshape(x, own.shape[1:]), weights) for x in moments])

    def mean(series: Any, numbers: Numbers) -> Any:
        return anp.sum(shares * measures(series, numbers))

    value = Squares(measures, shares[:, None]) if is_cloud else mean
    return Term("positions", value, sampler.indices.max(), goals=points, unit="m")


def _target(site: Site, spec: ShapeMatch, body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Returns points that sample the target, and the weight of each."""
    dimensions, seed = site.model.dimensions, site.model.scene.seed
    if isinstance(spec.target, Points):
        points = read_cloud(spec.target, dimensions)
        return points, np.ones(len(points))
    solid: Any = build_solid(spec.target, dimensions)
    if isinstance(spec.target, Mesh) and not body.interior:
        return sample_surface(solid.vertices[solid.faces], TARGET_POINTS)
    extent = np.ptp(solid.bounds, axis=0)
    if extent.max() > FAR:
        raise site.error("target", "has no end")
    samples = fill(
        solid, max((extent.prod() / TARGET_POINTS) ** (1 / dimensions), extent.max() / 2000), seed
    )
    if not len(samples.volumes):
        raise site.error("target", "is empty")
    return samples.positions, samples.volumes


def _chamfer(cloud: np.ndarray) -> Measure:
    """Returns the residuals of the Chamfer distance to `cloud`, which tolerates uneven sampling.
    They are distances and not offsets, since those jump where the nearest point changes."""
    tree = KDTree(cloud)

    def measure(x: Any, shares: Any) -> Any:
        outwards = x - cloud[tree.query(getval(x))[1]]
        inwards = x[KDTree(getval(x)).query(cloud)[1]] - cloud
        squares = shares * anp.sum(outwards**2, axis=1), anp.sum(inwards**2, axis=1) / len(cloud)
        return anp.sqrt(anp.concatenate(squares) / 2 + 1e-60)

    return measure


def _transport(points: np.ndarray, sizes: np.ndarray) -> Measure:
    """Returns the sliced Wasserstein distance (Rabin et al. 2011). A shift by d costs d².

    Along each direction, the optimal transport of the body onto the target keeps the points' order.
    """
    middle = points.mean(axis=0)
    directions = _directions(points.shape[1])
    # The target's quantiles, joined by straight lines, and their integral from 0.
    knots = np.linspace(0, 1, QUANTILES + 1)
    places = np.zeros((len(directions), QUANTILES + 1))
    for row, along in zip(places, np.einsum("ki,pi->kp", directions, points - middle), strict=True):
        order = np.argsort(along)
        row[:] = np.interp(
            knots, (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum(), along[order]
        )
    rises = np.diff(places)
    means = (places[:, 1:] + places[:, :-1]) / 2
    moments = (np.cumsum(means, axis=1) - means) / QUANTILES
    rows = np.arange(len(directions))[:, None]
    constant = np.sum(means**2 + rises**2 / 12) / QUANTILES

    def measure(x: Any, shares: Any) -> Any:
        own = anp.einsum("ki,pi->kp", directions, x - middle)
        order = np.argsort(getval(own), axis=1)
        own, shares = own[rows, order], shares[order]
        filled = anp.concatenate([0.0 * rows, anp.cumsum(shares, axis=1)], axis=1)
        at = np.minimum((getval(filled) * QUANTILES).astype(int), QUANTILES - 1)
        beyond = filled - knots[at]
        moment = moments[rows, at] + beyond * (
            places[rows, at] + beyond * rises[rows, at] * QUANTILES / 2
        )
        total = anp.sum(own * (shares * own - 2 * (moment[:, 1:] - moment[:, :-1]))) + constant
        return total * directions.shape[1] / len(directions)

    return measure


def _directions(dimensions: int) -> np.ndarray:
    """Returns evenly spread directions that avoid the axes, along which the particles line up."""
    steps = (np.arange(DIRECTIONS[dimensions]) + 0.37) / DIRECTIONS[dimensions]
    if dimensions == 2:
        return np.column_stack([np.cos(np.pi * steps), np.sin(np.pi * steps)])
    turns = np.pi * (3 - 5**0.5) * (np.arange(len(steps)) + 0.37)
    rings = np.sqrt(1 - steps**2)
    spiral = np.column_stack([rings * np.cos(turns), rings * np.sin(turns), steps])
    left, _, right = np.linalg.svd(spiral, full_matrices=False)
    return left @ right * (len(steps) / 3) ** 0.5  # A shift then costs the same in any direction.
