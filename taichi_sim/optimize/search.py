"""The interface to an optimiser: a function of a vector, and nothing of the physics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from taichi_sim.scene.job import Optimizer

BACKTRACKS = 12
"""How many times in a row a step that diverges is shortened before the search ends."""

RAN_OUT, BLOCKED = "the iterations ran out", "every further step diverged"


class Order(IntEnum):
    """What an optimiser needs beside the loss."""

    VALUE = 0
    GRADIENT = 1
    HESSIAN = 2


@dataclass(frozen=True)
class Point:
    """An evaluated point of the search space."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
    """The gradient at `x`, or empty for a method that needs none."""
    terms: dict[str, float]
    hessian: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """The Gauss-Newton Hessian at `x`, for the method that needs it."""


@dataclass(frozen=True)
class Search:
    """The function, bounds, settings and callbacks that an optimiser is given."""

    evaluate: Callable[[np.ndarray], Point]
    """Evaluates the loss. It raises DivergenceError where the run diverges."""
    accept: Callable[[Point], None]
    """Called once for each iteration."""
    low: np.ndarray
    high: np.ndarray
    settings: Optimizer
    progress: tuple[float, float] = (0.0, 1.0)
    """The fractions of its stage at which this search starts and ends."""
    random: np.random.Generator = field(default_factory=np.random.default_rng)
    expect: Callable[[list[np.ndarray]], None] = lambda _: None
    """Announces the points that will be evaluated next, so that they can be one batch."""
