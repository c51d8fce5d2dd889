"""How bodies are drawn. Each body and region has its own colour, and muscles show their signal."""

import numpy as np

from taichi_sim.model.model import Model
from taichi_sim.model.springs.bodies import ThinBody

PALETTE = np.array(
    [
        [0.98, 0.76, 0.33],
        [0.36, 0.74, 0.62],
        [0.68, 0.56, 0.86],
        [0.62, 0.78, 0.36],
        [0.85, 0.62, 0.5],
    ]
)
LOW, HIGH = np.array([1.0, 0.88, 0.55]), np.array([0.12, 0.3, 0.42])
"""The ends of a material field."""
RELAXED = np.array([0.95, 0.93, 0.9])
CONTRACTING, EXTENDING = np.array([0.92, 0.2, 0.2]), np.array([0.2, 0.45, 0.95])


SPHERE_RADIUS = 0.75
"""In particle spacings. The spheres overlap, so that a body looks whole."""
FAINTEST = 0.1
"""A particle shrinks with its occupancy, and below this is not drawn."""


class Figure:
    """A sphere for each particle, a string of spheres for a rope, and triangles for cloth."""

    def __init__(self, model: Model, pixel: float) -> None:
        self._model, mixes, radii, faces, count = model, [], [], [], 0
        for body in model.bodies:
            places, radius = np.arange(len(body.sizes), dtype=float), SPHERE_RADIUS * body.spacing
            if isinstance(body, ThinBody):
                radius = (
                    0.0
                    if body.is_cloth
                    else max(float(body.radius(model.parameters.numbers)), pixel)
                )
                beads = 1 if body.is_cloth else int(np.ceil(4 * body.spacing / radius))
                places = np.linspace(0, places[-1], beads * (len(places) - 1) + 1)
            occupancy = model.parameters.numbers.get((*body.key, "occupancy"), 1.0)
            mixes.append(places + body.points.start)
            radii.append(np.full(len(places), radius) * occupancy * (occupancy > FAINTEST))
            faces.append(body.faces + count)
            count += len(places)
        self._places, self._radii, self._faces = map(np.concatenate, (mixes, radii, faces))

    def at(self, positions: np.ndarray, time: float) -> tuple[np.ndarray, ...]:
        """The arguments of `Renderer.draw`."""

        def along(values: np.ndarray) -> np.ndarray:
            return np.column_stack(
                [np.interp(self._places, np.arange(len(values)), each) for each in values.T]
            )

        return along(positions), self._radii, along(_colours(self._model, time)), self._faces


def _colours(model: Model, time: float) -> np.ndarray:
    """From 0 to 1, (particles, 3)."""
    colours, used = np.zeros((model.points, 3)), len(model.bodies)
    numbers = model.parameters.numbers
    for index, body in enumerate(model.bodies):
        own = colours[body.points]
        own[:] = PALETTE[index % len(PALETTE)]
        for key in (key for key in body.selections if key[-2] == "regions"):
            own[body.selections[key]], used = PALETTE[used % len(PALETTE)], used + 1
        fields = [
            key
            for key in numbers
            if key[:2] == body.key
            and key[-2] == "material"
            and numbers[key].shape == body.sizes.shape
        ]
        for key in fields:
            values = numbers[key][body.users(key)]
            if len(values) and np.ptp(values) > 1e-6 * np.abs(values).max():
                levels = np.log(values) if values.min() > 0 else values
                own[body.users(key)] = LOW + np.outer(
                    (levels - levels.min()) / np.ptp(levels), HIGH - LOW
                )
        for key in (key for key in body.selections if key[-2] == "muscles"):
            signal = model.system.signals.sample((*key, "signal"), numbers, np.array([time])).item()
            tint, strength = CONTRACTING if signal > 0 else EXTENDING, numbers[(*key, "strength")]
            share = (body.selections[key] * strength / (strength.max() or 1))[:, None]
            share = share * (0.5 * min(abs(signal), 1) if fields else 1)
            own += share * (RELAXED + min(abs(signal), 1) * (tint - RELAXED) - own)
    return colours
