"""The adjoint against central differences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.parameters import Values
from taichi_sim.model.springs.system import SpringSystem
from taichi_sim.optimize.loss import Loss

TOLERANCE, SELF_CONTACT_TOLERANCE = 1e-5, 1e-3
"""Where the closest point passes from a face to an edge, a contact force has a kink."""
STEPS = (1e-6, 1e-5, 1e-7, 1e-4, 1e-8, 1e-3)
"""Relative to the parameter's size. Rounding spoils the short ones and curvature the long ones."""


@dataclass(frozen=True)
class Comparison:
    """Two derivatives by one number, or for an array, along one random direction of length 1."""

    parameter: str
    adjoint: float
    differences: float
    step: float
    tolerance: float

    @property
    def error(self) -> float:
        """Relative. It is 1 where nothing can be compared: a zero gradient proves nothing."""
        size = max(abs(self.adjoint), abs(self.differences))
        comparable = size > 0 and np.isfinite(self.adjoint + self.differences)
        return abs(self.adjoint - self.differences) / size if comparable else 1.0

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def compare_gradients(loss: Loss) -> Iterator[Comparison]:
    """At the start, for each parameter, with the step that agrees best."""
    start = loss.model.parameters.initial
    value, gradient = loss.value_and_grad(start)
    system = loss.model.system
    self_contact = isinstance(system, SpringSystem) and system.has_pairs
    tolerance = SELF_CONTACT_TOLERANCE if self_contact else TOLERANCE
    random = np.random.default_rng(loss.model.scene.seed)
    for name, center in start.items():
        binding = loss.model.parameters.bindings[name]
        direction = random.uniform(0.5, 1, center.shape)
        if center.ndim:
            # With the gradient's signs no part cancels another. At a limit, it points inwards.
            direction = (
                np.where((gradient[name] < 0) & (center > binding.quantity.low), -1, 1) * direction
            )
        direction = direction / np.linalg.norm(direction)
        span = np.max(binding.high - binding.low) if binding.spec.bounds else 1.0
        size = float(np.abs(center).max() or span)
        adjoint, tries = float(np.sum(gradient[name] * direction)), []
        for step in (size * part for part in STEPS):
            slope = _difference(loss, start, value, name, step * direction) / step
            tries.append(Comparison(name, adjoint, slope, step, tolerance))
            if tries[-1].error < tolerance / 10:
                break
        yield min(tries, key=lambda comparison: comparison.error)


def _difference(loss: Loss, start: Values, value: float, name: str, step: np.ndarray) -> float:
    """Central; at a limit such as a viscosity of 0, one-sided and of the same order."""

    def at(steps: int) -> float:
        return loss.value(start | {name: start[name] + steps * step})

    allows = loss.model.parameters.bindings[name].quantity.allows
    try:
        if allows(start[name] - step) and allows(start[name] + step):
            return (at(1) - at(-1)) / 2
        side = 1 if allows(start[name] + 2 * step) else -1
        return side * (4 * at(side) - at(2 * side) - 3 * value) / 2
    except DivergenceError:
        return np.nan
