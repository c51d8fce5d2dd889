"""The colours of the particles: each body and region has its own, and muscles show their signal."""

import numpy as np

from taichi_sim.model.model import Model

PALETTE = np.array(
    [
        [0.98, 0.76, 0.33],
        [0.36, 0.74, 0.62],
        [0.68, 0.56, 0.86],
        [0.62, 0.78, 0.36],
        [0.85, 0.62, 0.5],
    ]
)
RELAXED = np.array([0.95, 0.93, 0.9])
CONTRACTING, EXTENDING = np.array([0.92, 0.2, 0.2]), np.array([0.2, 0.45, 0.95])


def particle_colours(model: Model, time: float) -> np.ndarray:
    """From 0 to 1, (particles, 3)."""
    colours, used = np.zeros((model.points, 3)), len(model.bodies)
    for index, body in enumerate(model.bodies):
        own = colours[body.points]
        own[:] = PALETTE[index % len(PALETTE)]
        for key, selected in body.selections.items():
            if key[-2] == "regions":
                own[selected], used = PALETTE[used % len(PALETTE)], used + 1
            elif key[-2] == "muscles":
                signals, numbers = model.system.signals, model.parameters.numbers
                signal = signals.sample((*key, "signal"), numbers, np.array([time])).item()
                tint = CONTRACTING if signal > 0 else EXTENDING
                own[selected] = RELAXED + min(abs(signal), 1) * (tint - RELAXED)
    return colours
