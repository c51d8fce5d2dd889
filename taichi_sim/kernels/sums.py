"""A stiff spring on a sum over many nodes, such as the volume of a chamber.

Its Hessian is dense but of rank one, and so is kept apart from the sparse matrix. Terms of their
own read its `force`, and spread that over the nodes.
"""

from dataclasses import dataclass

import numpy as np

from taichi_sim.kernels.rules import RuleBatch
from taichi_sim.kernels.step_inputs import SETTINGS, StepInputs

_LOADING = SETTINGS.offsets["loading"]


@dataclass(frozen=True, eq=False)
class SumSpring:
    """All but `shares` are indices into the step inputs."""

    shares: RuleBatch
    """Its instances add to `value`."""
    value: int
    target: int
    stiffness: int
    force: int
    last_force: int

    def evaluate(self, numbers: np.ndarray) -> float:
        """Sets the `value` and the `force`, and returns the energy [J]."""
        numbers[self.value] = 0
        self.shares.apply(numbers)
        numbers[self.force] = numbers[self.stiffness] * self._lack(numbers)
        return float(0.5 * numbers[self.force] * self._lack(numbers))

    def slopes(self, at: StepInputs, numbers: np.ndarray) -> np.ndarray:
        """Returns the derivative of the `value` by the DOFs, (nodes, 3)."""
        grads = np.zeros_like(numbers)
        grads[self.value] = 1
        self.shares.vjp(numbers, grads)
        return grads[at.X]

    def vjp(self, numbers: np.ndarray, grads: np.ndarray) -> None:
        """Takes back the gradient of the `force`, and then clears that."""
        pull = grads[self.force] * numbers[self.stiffness]
        grads[self.stiffness] += grads[self.force] * self._lack(numbers)
        grads[self.target] += pull * numbers[_LOADING]
        grads[self.value] = -pull
        self.shares.vjp(numbers, grads)
        grads[[self.force, self.value]] = 0

    def jvp(self, numbers: np.ndarray, rates: np.ndarray) -> None:
        """Sets the rate of the `force`."""
        rates[self.value] = 0
        self.shares.jvp(numbers, rates)
        closing = numbers[_LOADING] * rates[self.target] - rates[self.value]
        growth = rates[self.stiffness] * self._lack(numbers)
        rates[self.force] = growth + numbers[self.stiffness] * closing

    def _lack(self, numbers: np.ndarray) -> float:
        return float(numbers[_LOADING] * numbers[self.target] - numbers[self.value])


class LaggedForce:
    """A spring's force as Newton's last linear model gave it. See `terms.stretched` for why."""

    def __init__(self, spring: SumSpring, numbers: np.ndarray) -> None:
        self._spring, self._lagged = spring, float(numbers[spring.last_force])
        self._past: tuple[float, np.ndarray, np.ndarray] | None = None

    def at(self, numbers: np.ndarray, q: np.ndarray, slopes: np.ndarray, taken: float) -> float:
        """Returns it at q, after the fraction `taken` of a Newton step."""
        spring = self._spring
        if taken < 0:
            self._lagged = float(numbers[spring.last_force])
        elif self._past:
            force, before, rates = self._past
            self._lagged += taken * (force - self._lagged) - float(np.vdot(rates, q - before))
        self._past = float(numbers[spring.force]), q, numbers[spring.stiffness] * slopes
        return self._lagged
