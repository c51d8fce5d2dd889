"""Chambers, tendons and attachments as bonds between anchors.

Each chamber, tendon and attachment has a control channel, in that order. Its fourth number is the
signal, or 1 while an attachment holds.
"""

from collections import Counter
from enum import IntEnum
from itertools import chain, count
from typing import Any

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.bodies.subsystem import Finding
from taichi_sim.constraints import anchors
from taichi_sim.constraints.anchors import Anchors, least_fill
from taichi_sim.constraints.attachments import AttachmentSprings
from taichi_sim.constraints.chambers import build_chambers
from taichi_sim.constraints.closures import Closure, is_closure
from taichi_sim.constraints.tendons import Tendons
from taichi_sim.geometry.solids import in_space
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.channels import channel
from taichi_sim.model.inputs import Arrays
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers


class Bond(IntEnum):
    FACE = 0
    """A face of a chamber's wall. Its members are its corners."""
    TENDON = 1
    """A whole tendon. Its members are its first anchor and the one after its last."""
    TIE = 2
    """One spring of an attachment. Its members are its two ends."""


class Constraints:
    """The chambers, tendons and attachments of a scene, as input arrays."""

    def __init__(self, system: Assembly) -> None:
        self._system, self._first_channel, scene = system, system.channel_stop, system.scene
        unmeshed = (body for body in system.bodies if not len(body.faces))
        self.chambers = [each for body in unmeshed for each in build_chambers(scene, body)]
        self.tendons = Tendons(system.bodies)
        exact = [name for name in scene.attachments if is_closure(system, name)]
        self.closures = [Closure(system, name) for name in exact]
        self.attachments = [
            AttachmentSprings(system, name) for name in scene.attachments if name not in exact
        ]
        self._ties: Counter[Key] = Counter(chain(*(each.ends for each in self.attachments)))
        own = (self.chambers, self.tendons, self.attachments)
        self.kinds = tuple(kind for kind, found in zip(Bond, own, strict=True) if found)
        self._signals = [(*each.key, "pressure") for each in self.chambers]
        self._signals += map(self.tendons.signal, self.tendons)

    def crowd(self, body: Body) -> float:
        """Returns how many times the contact stiffness may act on one point of `body`."""
        return min(self._ties[body.key], 2)

    def pressure_in(self, body: Body, numbers: Numbers) -> float:
        """Returns the top chamber pressure [Pa], divided by the material fraction in the walls."""
        own = (each for each in self.chambers if each.key[:2] == body.key)
        largest = self._system.signals.largest
        pressures = (
            largest((*each.key, "pressure"), numbers) / least_fill(body, each.anchors, numbers)
            for each in own
        )
        return max(pressures, default=0.0)

    def stress_in(self, body: Body, numbers: Numbers) -> float:
        """Estimates the highest stress [Pa] that the body's chambers and tendons cause."""
        length = np.ptp(body.rest.bounds, axis=0).max()
        pulled = self._largest(body, numbers, "pull")
        stiffness = max(
            (numbers.get((*key, "stiffness"), 0) for key in self.tendons if key[:2] == body.key),
            default=0,
        )
        force = sum(self._largest(body, numbers, "tension")) + sum(pulled) * stiffness / length
        return self.pressure_in(body, numbers) + float(force * length / body.sizes.sum())

    def findings(self, numbers: Numbers) -> list[Finding]:
        for key in self.tendons:
            self.tendons.anchors(key, numbers)
        self.layout(numbers)
        findings = list(chain(*(each.findings(numbers) for each in self.attachments)))
        for each in self.chambers:
            if each.opening and not self._system.scene.bodies[str(each.key[1])].pins:
                cause = f"is open through {each.opening:.2g} m², so it drives its body like a jet"
                findings.append((each.key, cause))
        return findings

    def channels(self, numbers: Numbers, times: np.ndarray) -> list[Any]:
        sample = self._system.signals.sample
        values = [sample(key, numbers, times[:-1]) for key in self._signals]
        values += [1.0 * (times[:-1, None] < each.release) for each in self.attachments]
        return [channel(times, np.zeros(3), each) for each in values]

    def layout(self, numbers: Numbers) -> tuple[list[Anchors], np.ndarray]:
        """Returns all anchors, and for each bond a row of its kind, channel and three members."""
        sets = self._anchors(
            numbers, self._with_directors(numbers, self._system.start.positions)[0]
        )[0]
        rows = list[Any]()
        starts = iter(np.cumsum([0, *(len(each.points) for each in sets)]))
        channels = count(self._first_channel)
        for chamber in self.chambers:
            start, own = next(starts), next(channels)
            rows += ([Bond.FACE, own, *start + face, 0][:5] for face in chamber.faces)
        for key in self.tendons:
            start, size = next(starts), len(self.tendons.via(key, numbers))
            rows.append([Bond.TENDON, next(channels), start, start + size, 0])
        for each in self.attachments:
            first, second, own = next(starts), next(starts), next(channels)
            rows += ([Bond.TIE, own, first + i, second + i, 0] for i in range(len(each)))
        return sets, np.array(rows, dtype=int).reshape(-1, 5)

    def inputs(
        self, numbers: Numbers, formed: list[Body], mass: Any, contact_stiffness: float
    ) -> Arrays:
        if not self.kinds:
            return {}
        at_rest = anp.concatenate([body.positions for body in formed])
        positions = anp.concatenate([self._system.positions(body) for body in formed])
        positions, mass = self._with_directors(numbers, positions, mass)
        sets, offsets = self._anchors(numbers, positions)
        faces = sum(len(each.faces) for each in self.chambers)
        stiffness = [np.zeros(faces)]
        rests = [np.zeros((faces, 3))]
        later = iter(sets[len(self.chambers) :])
        for key in self.tendons:
            rate, length = self.tendons.spring(key, numbers, next(later).locate(at_rest))
            stiffness.append(rate * np.ones(1))
            rests.append(in_space(length * np.ones((1, 1)) * np.eye(2)[0]))
        for each in self.attachments:
            stiffness.append(
                contact_stiffness * each.masses(numbers, mass, [next(later), next(later)])
            )
        return anchors.as_inputs(sets) | {
            "bond_stiffness": anp.concatenate(stiffness),  # [N/m], (bonds,)
            # How far the springs of attachments look ahead [s], which damps them.
            "tie_lookahead": self._system.scene.contact.lookahead(contact_stiffness),
            # An attachment's rest offset, or in column 0 a tendon's rest length [m], (bonds, 3).
            "bond_rest": anp.concatenate(rests + offsets),
        }

    def _with_directors(self, numbers: Numbers, positions: Any, mass: Any = ()) -> tuple[Any, Any]:
        """Appends the directors to the points' positions and masses, if anything may be tied."""
        for each in self._system.subsystems:
            if each.director_count and self.attachments:
                own = each.start_directors(numbers)
                positions, mass = map(anp.concatenate, zip((positions, mass), own, strict=True))
        return positions, mass

    def _anchors(self, numbers: Numbers, positions: Any) -> tuple[list[Anchors], list[Any]]:
        """Returns all sets of anchors, and the offsets of the attachments."""
        tied = [each.anchors(numbers, positions) for each in self.attachments]
        sets = [each.anchors for each in self.chambers]
        sets += [self.tendons.anchors(key, numbers) for key in self.tendons]
        return sets + [side for sides, _ in tied for side in sides], [each for _, each in tied]

    def _largest(self, body: Body, numbers: Numbers, name: str) -> list[float]:
        keys = (key for key in self._signals if key[:2] == body.key and key[-1] == name)
        return [self._system.signals.largest(key, numbers) for key in keys]
