"""Adam (Kingma and Ba 2015), within bounds."""

import numpy as np

from taichi_sim.errors import DivergenceError
from taichi_sim.optimize.search import BACKTRACKS, BLOCKED, RAN_OUT, Point, Search

DECAY, SQUARE_DECAY = 0.9, 0.999
REMEMBERED_LENGTHS = 10
SCHEDULES = {
    "constant": lambda _: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
}


def adam(search: Search, point: Point) -> str:
    """Runs Adam from `point`, and returns why it stopped."""
    settings = search.settings
    mean = np.zeros_like(point.x)
    square = np.zeros_like(point.x)
    lengths: list[float] = []
    for iteration, progress in enumerate(
        np.linspace(*search.progress, settings.iterations, False), 1
    ):
        gradient = point.gradient
        length = float(np.sqrt(np.sum(point.gradient**2)))
        usual = np.median(lengths[-REMEMBERED_LENGTHS:] or [length])
        if settings.clip and length > settings.clip * usual > 0:
            gradient = gradient * (settings.clip * usual / length)
        lengths.append(length)
        mean += (1 - DECAY) * (gradient - mean)
        square += (1 - SQUARE_DECAY) * (gradient**2 - square)
        size = np.sqrt(square / (1 - SQUARE_DECAY**iteration))
        # Epsilon is relative, because a loss in SI units may be of any magnitude.
        direction = mean / (1 - DECAY**iteration) / (size + 1e-8 * size.max() + 1e-300)
        step = settings.rate * SCHEDULES[settings.schedule](progress) * direction
        for retreat in range(BACKTRACKS):
            try:
                point = search.evaluate(
                    np.clip(point.x - step / 2**retreat, search.low, search.high)
                )
                break
            except DivergenceError as error:
                mean, blocked = mean / 2, f"{BLOCKED}: {error}"
        else:
            return blocked
        search.accept(point)
    return RAN_OUT
