"""The errors with which an implicit step stops a run."""

import numpy as np

from taichi_sim.bodies.base import Body, describe_point
from taichi_sim.contact.obstacles import name_of
from taichi_sim.errors import DivergenceError, forced_through
from taichi_sim.solvers.implicit.newton import Limits, Newton
from taichi_sim.solvers.implicit.step import ImplicitStep


def starts_too_close(step: ImplicitStep) -> DivergenceError:
    body, other = _tightest(step)
    time = float(step.scheduled.times[0])
    assert step.contacts.tightest is not None
    gap = step.assembly.surfaces.sizes(step.contacts.tightest, step.numbers)[0, 1]
    fix = "" if step.contacts.tightest.are_to_obstacles else f" by {gap:.2g} m"
    return DivergenceError(body, time, f"it starts too deep in {other}. Part the two{fix}.")


def no_convergence(newton: Newton, limits: Limits) -> DivergenceError:
    step, model = newton.step, newton.step.at.model
    if newton.mishap:
        return newton.mishap
    if newton.lag.any() and step.contacts.tightest:
        name, other = _tightest(step)
        return forced_through(name, step.time, _drivers(newton), other)
    point = step.at.owners[
        np.nan_to_num(np.abs(newton.correction) * step.free).max(axis=1).argmax()
    ]
    body, place = model.body_of(point), describe_point(model.system.start.positions[point])
    fix = _advice(step, body)
    cause = (
        f"Newton's method did not converge, even in a step of {step.dt:.3g} s. Its residual is "
        f"{newton.residual:.3g} m, at {place}, and the tolerance {limits.tolerance:.3g} m. {fix}"
    )
    return DivergenceError(body.name, step.time, cause)


def _advice(step: ImplicitStep, body: Body) -> str:
    system = step.at.model.system
    if step.is_dynamic:
        return "Raise `solver.iterations` or `solver.tolerance`, or lower `contact.stiffness`."
    if any(key[:2] == body.key and key[-1] == "pressure" for key in system.signals.keys):
        return (
            "Its pressure may be past the most that it can bear. Lower that, give a chamber its "
            "`volume`, or raise `solver.iterations`."
        )
    if system.pin_keys(body):
        return "It may turn about its pins. Raise `solver.tolerance`, or use `implicit` steps."
    return "It may have no equilibrium: hold it by a pin, or raise `solver.iterations`."


def _tightest(step: ImplicitStep) -> tuple[str, str]:
    """Returns a body of the pair with the least clearance, and the words for its other side."""
    assert step.contacts.tightest is not None
    system = step.at.model.system
    keys = [each.key for each in (*system.soft_bodies, *system.obstacles)]
    sides = [keys[each] for each in step.assembly.surfaces.groups_of(step.contacts.tightest)[0]]
    body, other = sorted(sides, key=lambda key: key[0] != "bodies")
    return str(body[-1]), "itself" if body == other else name_of(other)


def _drivers(newton: Newton) -> str:
    """Names the pins that hold the tightest pair, or else all pins and colliders that move."""
    step = newton.step
    assert step.contacts.tightest is not None
    held = {dof // 3: name for dof, name in step.scheduled.lasting.batches.held.items()}
    surfaces = step.assembly.surfaces
    lagging = np.flatnonzero(newton.lag.any(axis=1)).tolist()
    pressed = np.intersect1d(lagging, surfaces.vertices_of(step.contacts.tightest)).tolist()
    names = [f"the pin '{held[node]}'" for node in pressed if node in held]
    if not names:
        names = [f"the pin '{held[node]}'" for node in lagging if node in held]
        names += [
            f"the collider '{each.key[-1]}'"
            for each, carrier in zip(
                step.at.model.system.obstacles, surfaces.carriers.of_obstacle, strict=True
            )
            if not each.is_free and np.isin(surfaces.carriers.nodes[carrier], lagging).any()
        ]
    return " and ".join(dict.fromkeys(names))
