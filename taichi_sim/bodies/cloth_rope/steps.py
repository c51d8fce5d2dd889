"""The stable explicit step of cloth and rope."""

from typing import Any

import numpy as np

from taichi_sim.geometry.solids import Kind
from taichi_sim.model.inputs import ContactValues
from taichi_sim.model.steps import oscillator_step
from taichi_sim.scene.numbers import Numbers

TRAVEL_PER_STEP = 0.2
"""The furthest a vertex may move in a step at the highest expected speed, in spacings."""
CLOTH_CROWD, CROWD = 12, 3
"""The effective number of contacts on one vertex: between cloths, and in all other cases."""
LANDING, FEATURE_LANDING = 3, 2
"""The factors on `contact.damping` against an obstacle's surface and against its features, with
which cloth and rope land without a bounce."""
DAMPERS, DAMPERS_AT_EDGES = 2 * LANDING, 9
"""The sum of those factors on a vertex that is pinched: between two surfaces, and in cloth between
two sharp edges."""


def stable_steps(springs: Any, numbers: Numbers, values: ContactValues) -> list[float]:
    """Returns each body's stable step [s], from Gershgorin's bound on its fastest mode."""
    cloths = [body for body in springs.bodies if body.is_cloth]
    layered = len(cloths) > 1 or any(body.spec.self_collision for body in cloths)
    crowd = (
        CLOTH_CROWD
        if layered
        else CROWD
        if springs.has_self_contact or springs.system.obstacles
        else 0
    )
    has_edges = any(
        each.solid.kind != Kind.HALF_SPACE and not each.solid.rounding
        for each in springs.system.obstacles
    )
    longest = springs.scene.contact.friction_step(numbers["gravity",], CROWD) if crowd else np.inf
    crowd *= 3 if springs.scene.contact.law == "hertz" else 1
    steps = []
    for body in springs.formed(numbers):
        contact = values.stiffness * (crowd + springs.system.crowd(body))
        dampers = DAMPERS_AT_EDGES if has_edges and body.is_cloth else DAMPERS
        damped = max(crowd, dampers * bool(springs.system.obstacles)) + springs.system.crowd(body)
        contact_damping = 2 * springs.scene.contact.damping * damped * values.stiffness**0.5
        material = springs.material(body, numbers)
        mass = body.mass(numbers)
        contact += springs.system.constraints.tendons.squared_frequency_on(body, numbers, mass)
        own = body.directors.masses(body.positions, body.sizes, material) if body.directors else []
        masses = np.append(mass, own)
        stiffness, viscosity = bounds = np.zeros((2, len(masses)))
        for group in body.elements:
            for total, rows in zip(bounds, group.bound(material), strict=True):
                total += np.bincount(group.members.ravel(), rows.ravel(), len(masses)) / masses
        speed = springs.system.top_speed(body, numbers)
        airspeed = speed + springs.signals.largest(("air", "wind"), numbers)
        air = 2 * material["air_density"] * airspeed * body.sizes * body.is_cloth
        stiffness[: len(mass)] += contact
        viscosity[: len(mass)] += air / mass + contact_damping
        stiffness[len(mass) :] += values.stiffness * springs.system.constraints.crowd(body) + 1e-30
        step = oscillator_step(stiffness, viscosity).min()
        steps.append(min(step, longest, TRAVEL_PER_STEP * body.spacing / max(speed, 1e-30)))
    return steps
