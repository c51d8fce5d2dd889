"""Everything that may change from step to step, as channels of four numbers.

| channel | first numbers | fourth number |
|---|---|---|
| `GRAVITY` | acceleration [m/s²] | the time step [s] |
| `AIR` | wind [m/s] | drag [1/s] |
| two for each pin | displacement [m]; velocity [m/s] | |
| one for each muscle | the fibre at rest | active stress [Pa] |
| one for each load with a force | force [N] | |
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.model.mpm.bodies import ParticleBody
from taichi_sim.model.signals import Signals
from taichi_sim.model.system import AIR, channel
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

FIRST_PIN = AIR + 1
UNUSED = -1


class Controls:
    def __init__(self, bodies: list[ParticleBody], signals: Signals) -> None:
        self.signals = signals
        self.pins = [(*body.key, "pins", name) for body in bodies for name in body.spec.pins]
        self.muscles = [
            (*body.key, "muscles", name) for body in bodies for name in body.spec.muscles
        ]
        self.forces = [
            (*body.key, "loads", name)
            for body in bodies
            for name, load in body.spec.loads.items()
            if load.force is not None
        ]
        self.first_muscle = FIRST_PIN + 2 * len(self.pins)
        self.first_force = self.first_muscle + len(self.muscles)
        self.count = self.first_force + len(self.forces)
        self.drives = self._drives(bodies)
        """The channels that act on each particle, and their weights: (particles, slots, 2)."""

    def sample(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        """The channels from FIRST_PIN on, for the steps between `times`: (steps, 4) each."""

        def signal(*key: str | int) -> Any:
            return self.signals.sample(key, numbers, times[:-1])

        channels, dt = [], np.diff(times)[:, None]
        for key in self.pins:
            path = self.signals.sample((*key, "motion"), numbers, times)
            channels += [
                channel(times, path[:-1] - path[0]),
                channel(times, (path[1:] - path[:-1]) / dt),
            ]
        for key in self.muscles:
            direction = numbers[(*key, "direction")]
            fibre = direction / anp.sqrt(anp.sum(direction**2))
            channels.append(
                channel(times, fibre, numbers[(*key, "strength")] * signal(*key, "signal"))
            )
        channels += [channel(times, signal(*key, "force")) for key in self.forces]
        return channels

    def _drives(self, bodies: list[ParticleBody]) -> np.ndarray:
        driving: list[Key] = [*self.muscles, *self.forces]
        filled = np.zeros(bodies[-1].points.stop, dtype=int)
        entries = []
        for index, key in enumerate(driving, self.first_muscle):
            body = next(body for body in bodies if key in body.selections)
            local = np.flatnonzero(body.selections[key])
            weights = body.shares(key)[local] if key in self.forces else np.ones(len(local))
            particles = local + body.points.start
            entries.append((particles, filled[particles], index, weights))
            filled[particles] += 1
        drives = np.full((len(filled), filled.max(), 2), float(UNUSED))
        for particles, slots, index, weights in entries:
            drives[particles, slots, 0], drives[particles, slots, 1] = index, weights
        return drives
