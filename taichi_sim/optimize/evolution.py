"""CMA-ES (Hansen's `cma`), which needs no gradient. An iteration is a generation."""

import warnings

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.optimize.search import BACKTRACKS, BLOCKED, RAN_OUT, Point, Search

LARGEST_COVARIANCE = 300
"""Above this many variables, only the diagonal of the covariance is learnt."""


def cma_es(search: Search, point: Point) -> str:
    """Runs CMA-ES from `point`, and returns why it stopped."""
    free = np.flatnonzero(search.low < search.high)
    spare = max(2 - len(free), 0)  # `cma` needs at least two variables.
    options = {
        "bounds": [[*search.low[free], *[-1] * spare], [*search.high[free], *[1] * spare]],
        "randn": lambda *shape: search.random.standard_normal(shape),
        "seed": np.nan,
        "CMA_diagonal": len(free) > LARGEST_COVARIANCE,
        "verbose": -9,
    } | ({"popsize": search.settings.samples} if search.settings.samples else {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import cma  # It is slow to import.

        start = np.append(point.x[free], np.zeros(spare))
        strategy = cma.CMAEvolutionStrategy(start, search.settings.rate, options)
    iterations = retreats = 0
    while iterations < search.settings.iterations:
        trials, points = strategy.ask(), {}
        places = np.tile(point.x, (len(trials), 1))
        places[:, free] = np.array(trials)[:, : len(free)]
        search.expect(list(places))
        for index, x in enumerate(places):
            try:
                points[index] = search.evaluate(x)
            except DivergenceError as error:
                blocked = f"{BLOCKED}: {error}"
        if not points:
            strategy.sigma, retreats = strategy.sigma / 2, retreats + 1
            if retreats > BACKTRACKS:
                return blocked
            continue
        # CMA-ES uses only the ranks, and diverged samples rank last.
        losses = [points[index].loss if index in points else np.inf for index in range(len(trials))]
        strategy.tell(trials, np.argsort(np.argsort(losses, kind="stable")).tolist())
        search.accept(min(points.values(), key=lambda each: each.loss))
        iterations, retreats = iterations + 1, 0
    return RAN_OUT
