"""Compares the adjoint gradient with central differences, and diagnoses a mismatch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.model.binding import Binding
from taichi_sim.model.system import System
from taichi_sim.optimize.loss import Loss
from taichi_sim.rollout.world import Continuation

TOLERANCE, KINKED_TOLERANCE = 1e-5, 1e-3
"""Relative tolerances. The second is for forces with kinks: where a material yields, or a closest
point passes from a face to an edge."""
STEPS = (1e-6, 1e-5, 1e-7, 1e-4, 1e-8, 1e-3)
"""Steps relative to the parameter's size. Rounding spoils short ones and curvature long ones."""
FIRST = Continuation(sharpening=0.0)
FIELD_DIRECTIONS = 3
CHAOTIC_GROWTH = 1e3

ADVICE = {
    "zero gradient": "it has no effect here. Start nearer to where it acts, or try `noise` or cma.",
    "chaos": "the adjoint explodes. Shorten or damp the run, or use `truncate` or a `window`.",
    "kink": "the loss has a corner or a jump here. Nudge the start, or raise `contact.smoothing`.",
    "rounding": "its effect is too small against the loss for differences to measure.",
    "not finite": "the adjoint is not a number, or every nudged run diverged.",
    "unknown": "the loss is smooth, so the adjoint may be wrong. Please report this.",
}


@dataclass(frozen=True)
class Comparison:
    """A parameter's derivative by adjoint and by differences; an array's is directional."""

    parameter: str
    adjoint: float
    sweep: dict[float, float]
    """The finite-difference derivative for each step size."""
    tolerance: float
    typical: float = 0.0
    """The size that the derivative has without chance cancellation among its components."""
    cause: str | None = None
    """Why the check failed, as a key of `ADVICE`."""

    def error_at(self, step: float) -> float:
        """Returns the relative error, or 1 for zero or non-finite values, which prove nothing."""
        size = max(abs(self.adjoint), abs(self.sweep[step]), self.typical)
        comparable = size > 0 and np.isfinite(self.adjoint + self.sweep[step])
        return abs(self.adjoint - self.sweep[step]) / size if comparable else 1.0

    @property
    def step(self) -> float:
        return min(self.sweep, key=self.error_at)

    @property
    def differences(self) -> float:
        return self.sweep[self.step]

    @property
    def error(self) -> float:
        return self.error_at(self.step)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


class GradientCheck:
    """Checks a job's gradient at its initial values."""

    def __init__(self, loss: Loss) -> None:
        self._loss, self._start = loss, loss.model.parameters.initial
        loss.fix_steps(FIRST)
        self._found = loss.evaluate(self._start, FIRST, differentiate=True)
        rough = any(_has_kinks(each.case.model.system) for each in loss.counted)
        self.tolerance = KINKED_TOLERANCE if rough else TOLERANCE

    @property
    def times(self) -> np.ndarray:
        return self._wildest[0]

    @property
    def adjoint_norms(self) -> np.ndarray:
        return self._wildest[1]

    @cached_property
    def _wildest(self) -> tuple[np.ndarray, np.ndarray]:
        """The frames' times [s] and the adjoint's norms, in the case where those grow most."""
        found = (
            (each.case.model.schedule.frame_times, each.sensitivities(self._start, FIRST)[0])
            for each in self._loss.counted
        )
        return max(found, key=lambda each: _growth(each[1]))

    def __iter__(self) -> Iterator[Comparison]:
        """Yields each parameter's worst direction, at the step size that agrees best."""
        random = np.random.default_rng(self._loss.model.scene.seed)
        for name, binding in self._loss.model.parameters.bindings.items():
            directions = _directions(binding, self._found.gradient[name], random)
            yield max(
                (self._compare(name, binding, each) for each in directions),
                key=lambda each: each.error,
            )

    def _compare(self, name: str, binding: Binding, direction: np.ndarray) -> Comparison:
        center = self._start[name]
        parts = self._found.gradient[name] * direction

        @cache
        def at(step: float) -> float:
            try:
                return self._loss.evaluate(
                    self._start | {name: center + step * direction}, FIRST
                ).loss
            except DivergenceError:
                return np.nan

        span = np.max(binding.high - binding.low) if binding.spec.bounds else binding.size
        size = float(np.abs(center).max() or span)
        allows = binding.quantity.allows
        result = Comparison(
            name, float(parts.sum()), {}, self.tolerance, float(np.sum(parts**2) ** 0.5)
        )
        for step in (size * part for part in STEPS):
            if not allows(center + 2 * step * direction):
                continue
            if allows(center - step * direction):
                result.sweep[step] = (at(step) - at(-step)) / (2 * step)
            else:  # At a limit, such as zero viscosity, use a second-order one-sided difference.
                result.sweep[step] = (4 * at(step) - at(2 * step) - 3 * self._found.loss) / (
                    2 * step
                )
            if result.error < self.tolerance / 10:
                break
        return result if result.passed else replace(result, cause=self._cause(result, at))

    def _cause(self, result: Comparison, at: Callable[[float], float]) -> str:
        loss, steps = self._found.loss, sorted(result.sweep)
        if _growth(self.adjoint_norms) > CHAOTIC_GROWTH and result.adjoint:
            return "chaos"
        if not np.isfinite(result.adjoint) or np.isnan(list(result.sweep.values())).all():
            return "not finite"
        if result.adjoint == 0:
            return "zero gradient"
        if 1e-13 * abs(loss) > self.tolerance * abs(result.adjoint) * steps[-1]:
            if 1e-13 * abs(loss) > abs(result.adjoint) * steps[-1]:
                return "zero gradient"
            return "rounding"
        # On a smooth loss, differences agree across step sizes and with the one-sided ones.
        slopes = np.array([result.sweep[step] for step in steps])
        settled = (
            np.nanmin(np.abs(np.diff(slopes)), initial=np.inf)
            < abs(result.adjoint - result.differences) / 10
        )
        short, long = (
            abs((at(2 * step) - loss) / (2 * step) - result.sweep[step])
            for step in (3 * steps)[1:3]
        )
        cornered = short > max(long / 3, abs(result.adjoint - result.differences) / 10)
        return "unknown" if settled and not cornered else "kink"


def _has_kinks(system: System) -> bool:
    return bool(system.collision_mesh.thin) or any(each.has_kinks for each in system.subsystems)


def _directions(
    binding: Binding, gradient: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yields random directions that point away from the parameter's limits.

    The first has the gradient's signs, so that nothing cancels.
    """
    value = binding.quantity.value
    low = binding.quantity.low
    high = binding.quantity.high
    for index in range(FIELD_DIRECTIONS if binding.spec.per else 1):
        signs = random.choice([-1, 1], value.shape) if index else np.where(gradient < 0, -1, 1)
        room = 2 * STEPS[0] * (np.abs(value).max() or 1)
        signs = np.where(
            value - room <= low, 1, np.where(value + room >= high, -1, signs if value.ndim else 1)
        )
        direction = signs * random.uniform(0.5, 1, value.shape)
        yield direction / np.abs(direction).max()


def _growth(norms: np.ndarray) -> float:
    """Returns the adjoint's peak norm, relative to its peak in the last tenth of its frames.

    The backward pass takes those few frames to spread the adjoint over the state.
    """
    alive = norms[: np.flatnonzero(norms).max(initial=0) + 1]
    late = alive[-max(len(alive) // 10, 1) :].max()
    return float(np.nan_to_num(alive, nan=np.inf).max() / late) if 0 < late < np.inf else 0.0
