"""Contact events: when two things begin or cease to touch, found from the frames' mean forces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from taichi_sim.model.system import System
from taichi_sim.runs.contact_points import ContactPoints

STEADY, STEADY_SECONDS, LONGEST_IMPACT = 0.1, 0.04, 0.5
"""An impact is over once its force has varied by under this fraction for this time [s], or at the
latest after the last [s]."""
COLUMNS = ("time", "type", "a", "b", "x", "y", "z", "nx", "ny", "nz", "jx", "jy", "jz")


@dataclass(frozen=True)
class ContactEvent:
    type: Literal["contact_begin", "contact_end"]
    a: str
    b: str
    time: float
    """The end of the first frame in which they touched, or of the last [s]."""
    point: list[float]
    """[m], (dimensions,)"""
    normal: list[float]
    """It points from `b` into `a`, (dimensions,)."""
    impulse: list[float]
    """On `a` [N·s], (dimensions,): that of the impact, or at the end that of the whole contact."""

    def row(self) -> list:
        """Returns its `COLUMNS`. In 2D, z is 0."""
        vectors = ([*each, 0.0][:3] for each in (self.point, self.normal, self.impulse))
        return [self.time, self.type, self.a, self.b, *(x for each in vectors for x in each)]


class _Touching:
    """A pair's contact so far."""

    def __init__(self, begin: ContactEvent) -> None:
        self.begin: ContactEvent | None = begin
        """It is held back until its impact is over."""
        self.impulse = np.zeros(len(begin.point))
        self._steady: tuple[float, int, np.ndarray, np.ndarray] | None = None
        """Since when and for how many frames the force has been steady, that force, and the
        impulse before that."""

    def add(self, time: float, span: float, force: np.ndarray) -> list[ContactEvent]:
        before, self.impulse = self.impulse, self.impulse + span * force
        if not self.begin:
            return []
        since, frames, level, impact = self._steady or (time - span, 0, force, before)
        if np.linalg.norm(force - level) > STEADY * np.linalg.norm(level):
            since, frames, level, impact = time - span, 0, force, before
        self._steady = since, frames + 1, level, impact
        if frames and time - since >= STEADY_SECONDS:
            # What stays, such as a weight, was borne during the impact too and changed no momentum.
            impact = impact - level * (since - self.begin.time + span)
            return self.announce(impact * (impact @ level > 0) + 0.0)
        return self.announce(self.impulse) if time - self.begin.time >= LONGEST_IMPACT else []

    def announce(self, impulse: np.ndarray) -> list[ContactEvent]:
        begin, self.begin = self.begin, None
        return [replace(begin, impulse=impulse.tolist())] if begin else []


class ContactTracker:
    """Turns the frames of one run, in their order, into events."""

    def __init__(self, system: System) -> None:
        self._system, self._keys = system, system.force_sensors.contact_keys
        wholes = {body.key for body in system.bodies if body.rest.spec.is_articulated}
        self._is_told = np.array([wholes.isdisjoint(each) for each in self._keys], bool)
        """A robot's contacts are told by its links."""
        self._points = ContactPoints(system)
        self._touching: dict[int, _Touching] = {}
        self._last: tuple[Any, Any] | None = None

    def see(self, frame: Any, numbers: Mapping) -> list[ContactEvent]:
        """Takes a trajectory's next frame, and the scene's numbers with its actions put in."""
        time, forces = float(frame["time"]), np.asarray(frame["contacts"], float)
        span = time - float(self._last[0]["time"]) if self._last else 0.0
        touches = set(np.flatnonzero(forces.any(axis=1) & self._is_told).tolist())
        events = []
        for pair in sorted(self._touching.keys() - touches):
            own = self._touching.pop(pair)
            assert self._last
            end = self._event("contact_end", pair, *self._last)
            events += [*own.announce(own.impulse), replace(end, impulse=own.impulse.tolist())]
        for pair in sorted(touches):
            if pair not in self._touching:
                self._touching[pair] = _Touching(self._event("contact_begin", pair, frame, numbers))
            events += self._touching[pair].add(time, span, forces[pair])
        self._last = frame, numbers
        return events

    def finish(self) -> list[ContactEvent]:
        """Returns the beginnings whose impacts are not over, with their impulses so far."""
        return [event for each in self._touching.values() for event in each.announce(each.impulse)]

    def _event(self, kind: Any, pair: int, frame: Any, numbers: Mapping) -> ContactEvent:
        force = np.asarray(frame["contacts"][pair], float)
        point, normal = self._points.find(numbers, frame, self._keys[pair], force)
        a, b = self._system.force_sensors.contacts[pair]
        return ContactEvent(kind, a, b, float(frame["time"]), point.tolist(), normal.tolist(), [])
