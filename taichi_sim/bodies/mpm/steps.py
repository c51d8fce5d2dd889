"""The longest stable time step of an MPM body, on its rest grid and on the world grid."""

import math
from typing import Any

import numpy as np

from taichi_sim.bodies.mpm.body import ParticleBody, fill_of
from taichi_sim.bodies.mpm.particles import Particles
from taichi_sim.bodies.mpm.rest_grid import RestGrid
from taichi_sim.contact.surface import SHEARING
from taichi_sim.model.steps import SAFETY, oscillator_step
from taichi_sim.scene.numbers import Numbers

TRAVEL_PER_STEP = 0.4
"""The cells that material may cross in a step, at the highest expected speed."""
MAX_STRAIN = 1.0
"""The cap on the expected strain that the step allows for. It halves a cell's width."""
CONCENTRATION = 2.5
"""The factor by which an impact's strain concentrates at a corner that friction holds."""
REST_GRID_SAFETY = 0.92
"""The fraction of a rest grid's stability limit that is used. The limit allows for strain."""
SOUND_DAMPING = 0.4
"""A liquid's bulk viscosity, over its density times its speed of sound times the cell."""


def travel_step(particles: Particles, body: ParticleBody, numbers: Numbers) -> float:
    """Returns the step [s] in which the body moves at most `TRAVEL_PER_STEP` cells."""
    domain = particles.domain
    speed = particles.system.top_speed(body, numbers, math.dist(domain.min, domain.max))
    return TRAVEL_PER_STEP * domain.cell / max(speed, 1e-30)


def world_grid_step(
    particles: Particles, body: ParticleBody, numbers: Numbers, contact: float, damping: float
) -> float:
    """Returns the stable step [s], given the `contact` stiffness [1/s²] and `damping` [1/s].

    The fastest mode is the breathing mode of a lone particle.
    """
    mu, lam, density, viscosity = particles.material_of(body, numbers)
    modulus = 2 * mu + particles.scene.dimensions * np.maximum(lam, 0)
    modulus += _added_modulus(particles, body, numbers)
    modulus += 1.25 * bool(particles.pins) * (lam + 2 * mu)
    inertia = density * particles.domain.cell**2 / 4
    # A liquid's viscosity also rubs on obstacles.
    viscous = 2 * viscosity * (1 / inertia + body.liquid / (2 * density * body.spacing**2))
    return oscillator_step(modulus / inertia + contact, viscous + damping).min()


def rest_grid_step(
    particles: Particles, grid: RestGrid, numbers: Numbers, contact: float, damping: float
) -> float:
    """Returns the stable step [s] like `world_grid_step`, but adds obstacle contact itself.

    The fastest mode is either layers of nodes that oscillate against each other, or a surface mode
    that rubs on an obstacle.
    """
    body, system = grid.body, particles.system
    mu, lam, density, viscosity = particles.material_of(body, numbers)
    mass = density * fill_of(body.occupancy(numbers))
    along, volume = grid.sharpness.max(axis=1), grid.sharpness.sum(axis=1)
    if np.ptp(mass) < 0.1 * mass.max():  # Beside light cells, heavy ones oscillate alone.
        volume = np.minimum(volume, grid.volume_sharpness)
    squeeze = _narrowing(body, numbers) * (1 + estimated_strain(particles, body, numbers)) ** 2
    added = _added_modulus(particles, body, numbers)
    swinging = squeeze * ((mu + added / 2) * along + np.maximum(lam, 0) * volume)
    swinging = (swinging + (mu + added / 2) * along * _narrowing(body, numbers)) / density
    viscous = 2 * squeeze * viscosity * along / density
    modes = [(swinging, viscous, 0.0)]
    if system.obstacles:
        stiffness = particles.stiffness(numbers)
        lookahead, spring = system.scene.contact.lookahead(stiffness), grid.firmness * stiffness
        # A force at the surface acts on half of a particle's mass. The normal one acts there only
        # as far as the spring is stiffer than the half of a cell that it stands for.
        youngs = mu * (3 * lam + 2 * mu) / (lam + mu)
        direct = np.maximum(1 - 2 * youngs / (density * spring * body.spacing**2), 0)
        pressing, tangential = 2 * spring * direct**2, 2 * SHEARING * spring
        combined = swinging / 2 + np.hypot(swinging / 2, pressing)
        shearing = np.maximum(tangential + 0.6 * mu * along / density, 1.2 * spring)
        modes += [
            (combined, viscous, 0.8 * lookahead * pressing),
            (shearing, viscous / 2, lookahead * tangential),
        ]
    lag, limit = particles.elastic.viscous_lag(numbers), math.inf
    for squared, viscous, others in modes:
        step = oscillator_step(squared + contact, others + damping).min() / SAFETY
        # Only a part of a lagged viscosity acts on a mode that reverses in every step.
        for _ in range(8 * particles.elastic.is_viscous):
            acting = viscous * step / (2 * lag + step)
            stable = oscillator_step(squared + contact, acting + others + damping).min() / SAFETY
            step = math.sqrt(step * stable)
        limit = min(limit, float(step))
    return REST_GRID_SAFETY * limit / particles.elastic.welds.leverage**0.5


def immersion(particles: Particles, numbers: Numbers, density: float) -> tuple[float, float]:
    """Returns the stiffness [1/s²] and damping [1/s] that liquids add to a body of `density`."""
    cell, stiffness, damping = particles.domain.cell, 0.0, 0.0
    for body in (each for each in particles.on_world_grid if each.liquid.all()):
        _, bulk, own, _ = particles.material_of(body, numbers)
        stiffness = max(stiffness, bulk.max() / (density * cell**2))
        damping = max(damping, SOUND_DAMPING * np.sqrt(bulk * own).max() / (density * cell))
    return stiffness, damping


def estimated_stress(
    particles: Particles, body: ParticleBody, numbers: Numbers, speed: float
) -> float:
    """Estimates the peak stress [Pa] from weight, actuation and an impact at `speed` [m/s]."""
    system, controls = particles.system, particles.controls
    shear, lam, densities, _ = particles.material_of(body, numbers)
    mu, density = np.where(shear > 0, shear, lam / 2).min(), densities.min()
    length = float(body.extent.max())
    forces = (key for key in controls.forces if key in body.selections)
    force = sum(particles.signals.largest((*key, "force"), numbers) for key in forces)
    return float(
        density * np.linalg.norm(system.gravity(numbers)) * length
        + speed * math.sqrt(2 * mu * density)
        + force * length / body.sizes.sum()
        + np.max(_active_stress(particles, body, numbers))
        + system.constraints.stress_in(body, numbers)
    )


def estimated_strain(particles: Particles, body: ParticleBody, numbers: Numbers) -> Any:
    """Estimates each particle's peak strain, from stress and from moving pins and colliders."""
    system, signals = particles.system, particles.signals
    can_hit = bool(system.obstacles or body.spec.pins) or len(system.bodies) > 1
    thrown, falling = (system.top_speed(body, numbers, way) for way in (0, None))
    speed = CONCENTRATION * math.hypot(thrown, falling - thrown) * can_hit
    strain = estimated_stress(particles, body, numbers, speed) / (
        2.5 * body.moduli(numbers)[0] + 1e-30
    )
    holders = system.pin_keys(body) + list(dict.fromkeys(each.key for each in system.obstacles))
    size = body.extent
    for key in holders if len(holders) > 1 else ():
        way = signals.largest((*key, "motion"), numbers) if signals.has((*key, "motion")) else 0
        strain = np.maximum(strain, way / size.max() if "pins" in key else 2 * way / size.min())
    return np.minimum(strain, MAX_STRAIN)


def _narrowing(body: ParticleBody, numbers: Numbers) -> Any:
    """Returns the square of the factor by which the rest shape narrows each cell."""
    if not body.rest.differs:
        return 1.0
    return np.linalg.svd(body.reshaping(numbers)[1], compute_uv=False)[:, -1] ** -2


def _active_stress(particles: Particles, body: ParticleBody, numbers: Numbers) -> Any:
    """Returns the largest stress [Pa] that the muscles give each particle."""
    return sum(
        numbers[(*key, "strength")]
        * particles.signals.largest((*key, "signal"), numbers)
        * body.selections[key]
        for key in particles.controls.muscles
        if key in body.selections
    )


def _added_modulus(particles: Particles, body: ParticleBody, numbers: Numbers) -> Any:
    """Returns the modulus [Pa] that hardening, muscles and pressure may add to each particle."""
    active = _active_stress(particles, body, numbers)
    return (
        body.by_part([part.model.stiffening(**part.constants(numbers)) for part in body.parts])
        + active * np.minimum(2 + active / (body.moduli(numbers)[0] + 1e-30), 12)
        + 4 * particles.system.constraints.pressure_in(body, numbers)
    )
