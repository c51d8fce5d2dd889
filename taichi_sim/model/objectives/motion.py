"""Objective terms on positions, velocities, distances, forces and torques."""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.geometry.solids import Kind
from taichi_sim.model.objectives.terms import Site, Squares, Term
from taichi_sim.model.poses import poses
from taichi_sim.model.sparse import product
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.objectives import Distance, Force, PoseTarget, Position, Travel, Velocity
from taichi_sim.scene.policies import GOAL
from taichi_sim.sensors.forces import KINDS


def position_or_velocity(site: Site, spec: Position | PoseTarget | Velocity) -> Term:
    probe, target = _probe(site, "of", spec.of), _aim(site, "target", spec.target)
    series, goals = (
        ("probes", target(site.model.parameters.numbers)[None])
        if spec.type != "velocity"
        else ("probe_velocities", None)
    )
    return _mean_square(site, spec, series, lambda at, numbers: at(probe) - target(numbers), goals)


def travel(site: Site, spec: Travel) -> Term:
    times = site.moments(spec)[0]
    probe = _probe(site, "of", spec.of)
    ends = site.sampler(np.array([times[0] if spec.interval else 0.0, times[-1]]))
    aim = _aim(site, "direction", spec.direction)
    if not aim(site.model.parameters.numbers).any():
        raise site.error("direction", "is the scene's `goal`, which is zero")

    def value(series: Any, numbers: Numbers) -> Any:
        start, end = product(ends, series[:, probe])
        direction = aim(numbers)
        return anp.sum((start - end) * (direction / anp.linalg.norm(direction)))

    return Term("probes", value, ends.indices.max())


def _aim(site: Site, field: str, given: Any) -> Callable[[Numbers], Any]:
    if given == GOAL and site.model.scene.goal is None:
        raise site.error(field, "the scene has no `goal`")
    return lambda numbers: numbers[GOAL,] if given == GOAL else np.array(given)


def distance(site: Site, spec: Distance) -> Term:
    model, names = site.model, site.model.probes.names
    ends = [
        site.known(end, getattr(spec, end), [*names, *model.scene.colliders])
        for end in ("of", "to")
    ]
    moving, other = ends if ends[0] in names else ends[::-1]
    if moving not in names or moving == other:
        raise site.error(None, "this distance cannot change")
    if other not in names and model.action_space.steers(("colliders", other)):
        cause = f"cannot measure from '{other}', which a policy or a control moves"
        raise site.error(None, cause, "Use a `position`, or make it a rigid body.")

    def gap(at: Callable, numbers: Numbers) -> Any:
        if other in names:
            return at(names.index(moving)) - at(names.index(other))
        (piece, *more), center = model.system.obstacles.collider(other, numbers)
        turns, shifts = poses(model.system.signals, piece.key, numbers, site.moments(spec)[0])
        size = model.dimensions
        arms = at(names.index(moving)) - shifts[:, :size] - piece.pivot
        arms = anp.einsum("tij,ti->tj", turns[:, :size, :size], arms) + piece.pivot - center
        is_plane = piece.solid.kind == Kind.HALF_SPACE and not more
        return arms @ anp.transpose(piece.solid.axes[:1]) if is_plane else arms

    return _mean_square(site, spec, "probes", gap, None)


def load(site: Site, spec: Force) -> Term:
    names, dimensions = (
        site.model.system.force_sensors.names_of(f"{spec.type}s"),
        site.model.dimensions,
    )
    force_sensor = names.index(site.known("of", spec.of, names, KINDS[f"{spec.type}s"]))
    count = dimensions if spec.type == "force" else 2 * dimensions - 3
    target = np.zeros(count) if spec.target is None else np.ravel(spec.target)
    if len(target) != count:
        raise site.error(
            "target", f"needs {count} number{'s' * (count > 1)}, but has {len(target)}"
        )
    return _mean_square(
        site, spec, f"{spec.type}s", lambda at, _: at(force_sensor)[:, -count:] - target, None
    )


def _probe(site: Site, field: str, name: str) -> int:
    return site.model.probes.names.index(site.known(field, name, site.model.probes.names))


def _mean_square(site: Site, spec: Any, name: str, error: Callable, goals: Any) -> Term:
    """Returns a mean-square term. `error` takes a probe-to-samples function and the numbers."""
    times, shares = site.moments(spec)
    sampler = site.sampler(times)

    def errors(series: Any, numbers: Numbers) -> Any:
        return error(lambda probe: product(sampler, series[:, probe]), numbers)

    return Term(name, Squares(errors, shares[:, None]), sampler.indices.max(), goals=goals)
