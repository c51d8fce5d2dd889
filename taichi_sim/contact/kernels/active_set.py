"""The contacts that one implicit step has met so far."""

import numpy as np

from taichi_sim.contact.kernels import sticking
from taichi_sim.contact.kernels.bvh import NEAR
from taichi_sim.contact.kernels.proximity import Proximity
from taichi_sim.contact.kernels.surfaces import Pairs, Surfaces
from taichi_sim.contact.surface import CLOSEST
from taichi_sim.kernels.terms import TermBatch


class ActiveSet:
    """It only grows. A pair that has parted adds nothing, unless friction still acts on it."""

    def __init__(self, surfaces: Surfaces, proximity: Proximity, numbers: np.ndarray) -> None:
        self._surfaces, self._proximity, self._numbers = surfaces, proximity, numbers
        self._families: dict[int, tuple[np.ndarray, TermBatch]] = {}
        self.is_possible = surfaces.at.model.system.has_contact
        self.pairs = Pairs.joining([])
        self.depth = 0.0
        """The depth of the deepest contact [m], where it was last updated."""
        self.tightest: Pairs | None = None
        """The pair that had the least clearance there."""

    @property
    def batches(self) -> list[TermBatch]:
        return [self._families[family][1] for family in sorted(self._families)]

    def update(self, q: np.ndarray) -> bool:
        """Adds any pairs that touch at q. Returns False if one is beyond its barrier."""
        if not self.is_possible:
            return True
        found, least = self._proximity.clearances(self._numbers, q), 1.0
        self.depth, is_lacking = 0.0, False
        for pairs, widths, left, _ in found:
            if len(touching := np.flatnonzero(~(left >= 1))):
                depths = (1 - left[touching]) * widths[touching] * (1 - CLOSEST)
                self.depth, worst = max(self.depth, float(depths.max())), left.argmin()
                if not left[worst] >= least:
                    least, self.tightest = left[worst], pairs.of([worst])
                is_lacking = is_lacking or not self._has(pairs.keys[touching])
        if is_lacking and least > 0:
            # Those that are near come along, so that the terms are seldom laid out again.
            self.add([each.pairs.of(each.left < NEAR) for each in found])
        return bool(least > 0)

    def add(self, more: list[Pairs]) -> None:
        self.pairs = Pairs.joining([self.pairs, *more])
        for family, pairs in self._surfaces.by_family(self.pairs).items():
            keys, before = self._families.get(family, ((), None))
            if len(keys) < len(pairs.keys):
                batch = self._surfaces.batch(family, pairs)
                if before:
                    batch.take_over(before, np.searchsorted(pairs.keys, keys), *sticking.LAGGED)
                self._families[family] = pairs.keys, batch

    def max_step(self, q: np.ndarray, change: np.ndarray, keep: float) -> float:
        """Returns the fraction of `change` that keeps at least `keep` of every clearance."""
        found = self._proximity.clearances(self._numbers, q, change, keep)
        return min(float(each.reached.min(initial=1)) for each in found)

    def stopped(self, q: np.ndarray, change: np.ndarray, keep: float) -> np.ndarray:
        """Returns `change` with each soft point stopped short of the fixed obstacles. So one that
        lands does not hold up the others."""
        surfaces, parts = self._surfaces, np.ones(len(q))
        pairs, _, _, reached = self._proximity.clearances(self._numbers, q, change, keep, False)[0]
        vertices, obstacles = pairs.members[:, :2].T
        is_fixed = ~surfaces.carriers.moves[surfaces.carriers.of_obstacle[obstacles]]
        own = is_fixed & (vertices < surfaces.points) & (reached < 1)
        np.minimum.at(parts, vertices[own], reached[own])
        return change * parts[:, None]

    def _has(self, keys: np.ndarray) -> bool:
        known = self.pairs.keys
        return len(known) > 0 and np.array_equal(
            known.take(known.searchsorted(keys), mode="clip"), keys
        )
