"""Tendons, each a chain of anchors whose weights follow its via points when those are varied."""

from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from taichi_sim.bodies.base import Body
from taichi_sim.constraints.anchors import Anchors, anchor_in, anchor_on, gaps_to, least_fill
from taichi_sim.errors import DivergenceError
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

FURTHEST = 1.5
"""The largest distance from a via point to the nearest particle, in spacings."""


class Tendons(dict[Key, Body]):
    def __init__(self, bodies: Sequence[Body]) -> None:
        self._fixed: dict[Key, Anchors] = {}
        """The anchors on cloth and rope, where `via` is no parameter."""
        super().__init__(
            ((*body.key, "tendons", name), body)
            for body in bodies
            for name in body.rest.spec.tendons
        )

    def signal(self, key: Key) -> Key:
        return (
            *key,
            "tension" if self[key].rest.spec.tendons[str(key[-1])].pull is None else "pull",
        )

    def via(self, key: Key, numbers: Numbers) -> Any:
        return numbers.get((*key, "via"), np.array(self[key].rest.spec.tendons[str(key[-1])].via))

    def anchors(self, key: Key, numbers: Numbers) -> Anchors:
        body, via = self[key], self.via(key, numbers)
        if not body.interior:
            self._fixed[key] = self._fixed.get(key) or _anchors_on(body, key, via, numbers)
            return self._fixed[key]
        if (gaps := gaps_to(body, getval(via))).max() > FURTHEST:
            cause = f"point {gaps.argmax()} of the tendon '{key[-1]}' lies outside the material."
            raise DivergenceError(body.name, 0.0, cause)
        return anchor_in(body, via)

    def spring(self, key: Key, numbers: Numbers, path: Any) -> tuple[Any, Any]:
        """Returns a tendon's stiffness [N/m], or 0 if its tension is given, and its length [m]."""
        length = anp.sum(anp.sqrt(anp.sum((path[1:] - path[:-1]) ** 2, axis=1)))
        return numbers.get((*key, "stiffness"), 0.0) / length, length

    def squared_frequency(self, body: Body, numbers: Numbers, density: float) -> float:
        """Returns what tendons add to the squared frequency of the body's fastest mode [1/s²]."""
        total = 0.0
        for key in (key for key, owner in self.items() if owner.name == body.name):
            via = numbers[(*key, "via")]
            # An anchor moves at least a cell's worth of material, and all but the ends slide.
            mobility = (2 + len(via) / 4) / (density * (2 * body.spacing) ** via.shape[1])
            if np.min(body.occupancy(numbers)) < 1:
                mobility /= least_fill(body, self.anchors(key, numbers), numbers)
            total += float(self.spring(key, numbers, via)[0]) * mobility
        return total

    def squared_frequency_on(self, body: Body, numbers: Numbers, mass: np.ndarray) -> float:
        """Returns the same for a cloth or a rope, whose vertices have that `mass` [kg]."""
        total = 0.0
        for key in (key for key, owner in self.items() if owner.name == body.name):
            via = self.via(key, numbers)
            # A point at which the cable turns back feels its tension twice.
            total += float(self.spring(key, numbers, via)[0]) * (4 * len(via) - 6) / mass.min()
        return total


def _anchors_on(body: Any, key: Key, via: np.ndarray, numbers: Numbers) -> Anchors:
    """A cloth or a rope has no frame that could hold a point beside its middle."""
    found, allowed = anchor_on(body, via), getval(body.radius(numbers)) / 2
    on = found._replace(points=found.points - body.points.start).locate(body.positions)
    if (gaps := np.linalg.norm(on - via, axis=1)).max() > allowed:
        middle = "centre line" if body.intrinsic_dimensions == 1 else "middle surface"
        cause = f"lies {gaps.max():.2g} m from the body's {middle}, and must be on it."
        raise DivergenceError(
            body.name, 0.0, f"point {gaps.argmax()} of the tendon '{key[-1]}' {cause}"
        )
    if (spans := np.linalg.norm(np.diff(on, axis=0), axis=1)).min() < 1e-6 * body.spacing:
        cause = f"point {spans.argmin()} of the tendon '{key[-1]}' and the next are at one place."
        raise DivergenceError(body.name, 0.0, cause)
    return found
