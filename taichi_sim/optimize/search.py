"""What an optimiser sees: a function of a vector, and nothing of the physics."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from taichi_sim.scene.job import Optimizer

RETREATS = 12
"""How often in a row a step that diverges is shortened before the search ends."""

RAN_OUT, BLOCKED = "the iterations ran out", "every further step diverged"


@dataclass(frozen=True)
class Point:
    x: np.ndarray
    loss: float
    gradient: np.ndarray
    """Empty for a method that needs none."""
    terms: dict[str, float]


@dataclass(frozen=True)
class Search:
    evaluate: Callable[[np.ndarray], Point]
    """Raises DivergenceError where there is no value."""
    accept: Callable[[Point], None]
    """Called once for each iteration."""
    low: np.ndarray
    high: np.ndarray
    settings: Optimizer
    progress: tuple[float, float] = (0.0, 1.0)
    """The part of its stage that this search is."""
    random: np.random.Generator = field(default_factory=np.random.default_rng)
    expect: Callable[[list[np.ndarray]], None] = lambda _: None
    """Says what will be evaluated next, so that it can be one batch."""
