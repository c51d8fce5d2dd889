"""The control channels of MPM bodies.

| channel | first numbers | fourth number |
|---|---|---|
| six for each pin | see `constraints/pins.py` | |
| one for each muscle | the fibre at rest | its signal |
| one for each control point of a load's force | force [N] | |
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.mpm.body import ParticleBody
from taichi_sim.bodies.mpm.pins import PinField
from taichi_sim.constraints.pins import PIN_CHANNELS, PinConstraint
from taichi_sim.model.channels import AIR, channel
from taichi_sim.model.signals import Signals
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

FIRST_PIN = AIR + 1
UNUSED = -1


class Drives(NamedTuple):
    """The control channels that act on each particle, as arrays of (particles, slots, ...)."""

    channel: np.ndarray
    offset: np.ndarray
    """The vector [m] from the particle to the point at which a pin anchors it."""


class Controls:
    def __init__(
        self,
        bodies: list[ParticleBody],
        pins: Sequence[PinConstraint],
        fields: list[PinField],
        signals: Signals,
    ) -> None:
        self.signals = signals
        self.pins = pins
        self.muscles = [
            (*body.key, "muscles", name) for body in bodies for name in body.spec.muscles
        ]
        self.forces = [
            (*body.key, "loads", name)
            for body in bodies
            for name, load in body.spec.loads.items()
            if load.force is not None
        ]
        self._blends = [
            (key, body.blend(key, point))
            for body in bodies
            for key in self.forces
            if key in body.selections
            for point in range(body.spec.loads[str(key[-1])].control_points)
        ]
        self.first_muscle = FIRST_PIN + PIN_CHANNELS * len(self.pins)
        self.first_force = self.first_muscle + len(self.muscles)
        self._bodies = bodies
        self.drives = self._drives(bodies, fields)

    def sample(self, numbers: Numbers, times: np.ndarray, origin: np.ndarray) -> list[Any]:
        """Returns the channels from FIRST_PIN on, (steps, 4) each, for steps between `times`."""

        def signal(*key: str | int) -> Any:
            return self.signals.sample(key, numbers, times[:-1])

        channels = [
            each for pin in self.pins for each in pin.channels(self.signals, numbers, times, origin)
        ]
        for key in self.muscles:
            direction = numbers[(*key, "direction")]
            fibre = direction / anp.sqrt(anp.sum(direction**2))
            channels.append(channel(times, fibre, signal(*key, "signal")))
        for key in self.forces:
            channels += [
                channel(times, each) for each in self.signals.forces(key, numbers, times[:-1])
            ]
        return channels

    def weights(self, formed: list[ParticleBody], numbers: Numbers) -> Any:
        """Returns the weight of each drive: a muscle's strength [Pa], or a load's share."""
        slots = self.drives.channel
        weights = np.zeros(self.drives.channel.size)
        for index, key in enumerate(self._driving, self.first_muscle):
            number = next(i for i, body in enumerate(formed) if key in body.selections)
            body = formed[number]
            places = np.flatnonzero(slots == index)
            if index < self.first_force:
                own = numbers[(*key, "strength")] * body.sizes / self._bodies[number].sizes
            else:
                own = body.size_fractions(key) * self._blends[index - self.first_force][1]
            weights = weights + sum_into(places, own[body.selections[key]], slots.size)
        return anp.reshape(weights, slots.shape)

    @property
    def _driving(self) -> list[Key]:
        """The muscle or the load of each channel from `first_muscle` on."""
        return [*self.muscles, *(key for key, _ in self._blends)]

    def _drives(self, bodies: list[ParticleBody], pins: list[PinField]) -> Drives:
        entries: list[tuple[np.ndarray, Drives]] = [
            (pin.anchored, Drives(np.array(FIRST_PIN + PIN_CHANNELS * pin.index), pin.offsets))
            for pin in pins
        ]
        for index, key in enumerate(self._driving, self.first_muscle):
            body = next(body for body in bodies if key in body.selections)
            local = np.flatnonzero(body.selections[key])
            entry = Drives(np.array(index), np.zeros(()))
            entries.append((local + body.points.start, entry))
        filled = np.zeros(bodies[-1].points.stop, dtype=int)
        slots = np.bincount(
            np.concatenate([filled[:0], *(at for at, _ in entries)]), minlength=1
        ).max()
        shape = (len(filled), slots)
        dimensions = bodies[0].positions.shape[1]
        drives = Drives(np.full(shape, UNUSED), np.zeros((*shape, dimensions)))
        for particles, entry in entries:
            for table, values in zip(drives, entry, strict=True):
                table[particles, filled[particles]] = values
            filled[particles] += 1
        return drives


def channel_count(bodies: list[ParticleBody]) -> int:
    specs = [body.spec for body in bodies]
    forces = sum(load.control_points for spec in specs for load in spec.loads.values())
    return forces + sum(PIN_CHANNELS * len(spec.pins) + len(spec.muscles) for spec in specs)
