"""Stopping a run in which a body that should sink stays on a liquid.

A liquid carries a flat body like a boat, until it flows over the top. It cannot flow over in a
layer that is much thinner than a cell.
"""

import math
from collections import deque
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body, ObstacleBody
from taichi_sim.bodies.mpm.liquids import specific_gravity
from taichi_sim.bodies.mpm.particles import Particles
from taichi_sim.bodies.mpm.resolution import advise_cell
from taichi_sim.bodies.rest import layout_of
from taichi_sim.bodies.subsystem import Monitor
from taichi_sim.errors import DivergenceError
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.sampling import fill
from taichi_sim.model.inputs import Inputs
from taichi_sim.model.start import as_matrices
from taichi_sim.scene.numbers import Numbers

HEAVIER = 1.02
"""The specific gravity above which a body must sink."""
AWASH = (-0.5, 1.5)
"""The range of liquid levels above a body's top [cells] in which the body is at the surface."""
NEAR = 3
"""The distance [cells] around a body within which the liquid's level is measured."""
BORNE = 0.9
"""The fraction of a body's weight that the liquid must carry to count as its only support."""
BOBS = 2
"""The number of bobbing periods for which a body must stay afloat."""


def floodings(particles: Particles, inputs: Inputs, numbers: Numbers) -> list["Flooding"]:
    """Returns a check for each body that should sink, except those with muscles, which may swim."""
    system = particles.system
    if not any(body.liquid.any() for body in particles.bodies) or not np.any(
        system.gravity(numbers)
    ):
        return []
    return [
        Flooding(particles, inputs, numbers, body)
        for body in (
            *particles.immersed,
            *(each for each in system.bodies if isinstance(each, ObstacleBody)),
        )
        if specific_gravity(particles, inputs, body) > HEAVIER
        and not any(key[-2] == "muscles" for key in body.selections)
    ]


class Flooding(Monitor):
    """A check, frame by frame, that one body denser than the liquid does not stay afloat."""

    def __init__(self, particles: Particles, inputs: Inputs, numbers: Numbers, body: Body) -> None:
        system, self._body, self._cell = particles.system, body, particles.domain.cell
        gravity = np.linalg.norm(system.gravity(numbers))
        self._up, self._weight = (
            -system.gravity(numbers) / gravity,
            gravity * inputs.mass[body.points].sum(),
        )
        self._excess = specific_gravity(particles, inputs, body) - 1
        self._liquid = np.flatnonzero(particles.per_point(lambda each: each.liquid))
        lifts = [f"{body.name}:{each.name}" for each in particles.bodies if each.liquid.any()]
        self._lifts = np.isin(system.force_sensors.force_names, lifts)
        """Which rows of the forces act on the body from a liquid."""
        points, volume, self._spacing = body.positions, body.sizes.sum(), body.spacing
        if isinstance(body, ObstacleBody):
            solid = build_solid(layout_of(body.rest.spec), len(self._up))
            self._spacing = max(self._cell / 2, body.bounding_radius / 20)
            points = fill(solid, self._spacing, seed=0).positions
        self._arms = points - body.positions.mean(axis=0)
        """The offsets [m] from its centre of points that fill it at rest, (points, dimensions)."""

        # A slab of this thickness and length has the body's size.
        length = np.ptp(body.rest.bounds, axis=0).max()
        thickness = volume / length ** (len(self._up) - 1)
        bobbing = 2 * math.pi * math.sqrt((thickness + length / 2) / gravity)
        viscosity = np.max(inputs[particles]["viscosity"][self._liquid])
        stress = self._weight * self._excess / (1 + self._excess) * thickness / volume
        self._patience = max(BOBS * bobbing, 30 * viscosity * self._cell / (stress * length))
        """How long to watch [s]. In a viscous liquid, long enough to sink several cells."""
        self._seen: deque[tuple[float, ...]] = deque()

    def see(self, frame: Any) -> dict[str, Any]:
        time, positions = frame.time, frame.positions
        points = positions[self._body.points]
        if isinstance(self._body, ObstacleBody):
            turn = as_matrices(frame["orientations"])[
                self._body.index, : len(self._up), : len(self._up)
            ]
            points = points + self._arms @ turn.T
        if not len(points):
            return {}
        heights, liquid, margin = points @ self._up, positions[self._liquid], NEAR * self._cell
        is_near = (liquid > points.min(axis=0) - margin) & (liquid < points.max(axis=0) + margin)
        level = np.max(liquid[is_near.all(axis=1)] @ self._up, initial=heights.min() - margin)
        lift = frame.forces[self._lifts].sum(axis=0) @ self._up
        self._seen.append((time, heights.mean(), (level - heights.max()) / self._cell, lift))
        if time - self._seen[0][0] < self._patience or len(self._seen) < 4:
            return {}
        _, middles, depths, lifts = np.transpose(self._seen)
        self._seen.popleft()
        earlier, later = map(np.mean, np.array_split(middles, 2))
        is_afloat = AWASH[0] < np.median(depths) < AWASH[1] and lifts.mean() > BORNE * self._weight
        if is_afloat and abs(earlier - later) < self._cell / 4:
            layer = self._excess * (np.ptp(heights) + self._spacing)
            advice = advise_cell(min(layer, self._cell / 2))
            cause = (
                f"it is denser than the liquid but stays on it, because the layer of {layer:.2g} m "
                f"that would flood it is too thin for the grid. {advice} "
                "Or start it under the surface."
            )
            raise DivergenceError(self._body.name, time, cause)
        return {}
