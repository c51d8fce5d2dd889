"""The Levenberg-Marquardt method within bounds, in its form with a trust region (Moré 1978).

Where the errors are large, their Jacobian overstates the curvature, and the steps creep. So while
progress is slow, BFGS updates correct the Hessian (Fletcher and Xu 1987).
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq, lsq_linear

from taichi_sim.errors import DivergenceError
from taichi_sim.optimize.search import BLOCKED, RAN_OUT, Point, Search

FIRST_RADIUS, LEAST_RADIUS = 0.5, 1e-5
"""The length of the first step at most, and of one that ends the search, in `Space` units."""
SETTLED = 1e-4
"""The search has converged when a full step promises less than this fraction of the loss."""
UNSEEN = 1e-12
"""The least damping, over the greatest curvature. It holds still what the data do not see."""
BRISK = 0.2
"""A step that lowers the loss by this fraction needs no correction."""

_STALLED = "no step lowers the loss as its Jacobian promises; if it is rough, try adam"


def gauss_newton(search: Search, point: Point) -> str:
    radius, iterations, flats, reason = FIRST_RADIUS, 0, 0, _STALLED
    while iterations < search.settings.iterations:
        full = _damped_step(search, point, 0.0)
        if _promise(point, full) <= SETTLED * point.loss or np.linalg.norm(full) < LEAST_RADIUS**2:
            return "converged"
        if radius < LEAST_RADIUS:
            return reason
        step = _step_within(search, point, radius, full)
        length = float(np.linalg.norm(step))
        try:
            trial = search.evaluate(np.clip(point.x + step, search.low, search.high))
        except DivergenceError as error:
            radius, reason = length / 4, f"{BLOCKED}: {error}"
            continue
        gain = point.loss - trial.loss
        kept = gain / _promise(point, step)
        radius = length / 4 if kept < 0.1 else max(radius, 2 * length) if kept > 0.75 else length
        flats, reason = (flats + 1) * (abs(gain) <= SETTLED * point.loss), _STALLED
        if gain > 0:
            search.accept(trial)
            point, iterations = _corrected(point, trial, kept), iterations + 1
        if np.linalg.norm(full) < LEAST_RADIUS or flats == 2:
            return "converged"
    return RAN_OUT


def _corrected(old: Point, new: Point, kept: float) -> Point:
    """Returns the new point with its Hessian. The step there gave `kept` times what it promised."""
    step, change = new.x - old.x, new.gradient - old.gradient
    expected = old.hessian @ step
    if new.loss < (1 - BRISK) * old.loss or kept < 0.25 or step @ expected <= 0:
        return new
    if (ratio := step @ change / (step @ expected)) < 0.2:  # Powell's damping keeps it definite.
        change = expected + (change - expected) * 0.8 / (1 - ratio)
    terms = (np.outer(each, each) / (step @ each) for each in (change, expected))
    return replace(new, hessian=old.hessian + next(terms) - next(terms))


def _promise(point: Point, step: np.ndarray) -> float:
    """Returns how far the quadratic model of the loss falls."""
    return -float(step @ (point.gradient + point.hessian @ step / 2))


def _step_within(search: Search, point: Point, radius: float, full: np.ndarray) -> np.ndarray:
    """Returns the step whose damping makes it as long as the radius, or else the `full` one."""
    enough = np.log(2 * np.linalg.norm(point.gradient) / radius)

    def excess(damping: float) -> float:
        return float(np.linalg.norm(_damped_step(search, point, np.exp(damping)))) - radius

    if excess(enough - 60) <= 0:
        return full
    return _damped_step(search, point, np.exp(brentq(excess, enough - 60, enough, xtol=1e-3)))


def _damped_step(search: Search, point: Point, damping: float) -> np.ndarray:
    """Returns the bounded minimum of the quadratic model, plus damping times |step|²/2."""
    step, free = np.zeros(len(point.x)), search.low < search.high
    strengths, axes = np.linalg.eigh(point.hessian[np.ix_(free, free)])
    if (largest := strengths.max(initial=0.0)) > 0:
        roots = np.sqrt(np.maximum(strengths + damping, UNSEEN * largest) / largest)
        right = -(point.gradient[free] @ axes) / (roots * largest)
        room = (search.low - point.x)[free], (search.high - point.x)[free]
        step[free] = lsq_linear(roots[:, None] * axes.T, right, room, "bvls", tol=1e-14).x
    return step
