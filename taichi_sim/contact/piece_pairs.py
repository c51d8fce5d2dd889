"""The pairs of rigid pieces that may touch, and their contact samples."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.contact.obstacles import DEFAULT_RESTITUTION, Obstacle, pair_value, reference_to
from taichi_sim.contact.restitution import loss_for
from taichi_sim.geometry.contact_samples import ContactSamples, find_contact_samples
from taichi_sim.scene.numbers import Numbers
from taichi_sim.scene.scene import Scene


class PiecePair(NamedTuple):
    """Two obstacle indices. The first's contact samples query the second's distance field."""

    first: int
    second: int


class PiecePairs(list[PiecePair]):
    def __init__(self, obstacles: list[Obstacle], scene: Scene) -> None:
        self._joined = [{each.body, each.to} for each in scene.attachments.values()]
        self._obstacles = obstacles
        any_free = any(each.is_free for each in obstacles)
        self.contact_samples: list[ContactSamples] = [
            find_contact_samples(each.solid) for each in obstacles if any_free
        ]
        super().__init__(self._find() if any_free else ())

    def weight(self, obstacle: int) -> float:
        """Returns a contact sample's weight, so that a face is not far stiffer than a corner."""
        return min(3 / max(len(self.contact_samples[obstacle].inset), 1) ** 0.5, 1.0)

    def keep(self, may_touch: Callable[[Obstacle, Obstacle], bool]) -> None:
        self[:] = [pair for pair in self if may_touch(*(self._obstacles[each] for each in pair))]

    def coefficients(self, numbers: Numbers) -> Any:
        """Returns the friction, the restitution and the rolling friction [m], (pairs, 3)."""
        rows, places, order = list[Any](), dict[Any, int](), []
        for pair in self:
            other, free = sorted((self._obstacles[each] for each in pair), key=lambda a: a.is_free)
            rubs = not (other.is_frictionless and free.is_frictionless)
            order.append(places.setdefault((other.key, free.key, rubs), len(places)))
            if len(rows) < len(places):
                keys = (each.key_of("restitution") for each in (other, free))
                usual = 0.0 if other.is_link or free.is_link else DEFAULT_RESTITUTION
                restitution = pair_value(numbers, *keys, default=usual)
                keys = (each.key_of("rolling_friction") for each in (other, free))
                rolling = pair_value(numbers, *keys, default=0.0)
                friction = other.friction(numbers, free.key_of("friction"))
                rows.append([friction * rubs, restitution, rolling])
        return anp.array(rows)[order] if rows else np.zeros((0, 3))

    def numbers(self, numbers: Numbers) -> Any:
        """Returns the `coefficients` with each restitution as a loss: see `loss_for`."""
        friction, restitution, rolling = anp.transpose(self.coefficients(numbers))
        return anp.stack([friction, loss_for(restitution), rolling], axis=1)

    def overlaps(self, placed: list[Obstacle]) -> Iterator[tuple[Obstacle, Obstacle, float]]:
        """Yields the two obstacles of each pair and their penetration depth [m]."""
        for first, second in self:
            solid, (places, inset) = placed[first].solid, self.contact_samples[first]
            ball = inset * solid.half[:2].min()
            points = solid.center + (places * (solid.half - ball[:, None])) @ solid.axes
            depths = solid.rounding + ball - placed[second].solid.distance(points)
            yield placed[first], placed[second], float(depths.max())

    def _find(self) -> Iterator[PiecePair]:
        counts = [len(each.inset) for each in self.contact_samples]
        for (a, first), (b, second) in combinations(enumerate(self._obstacles), 2):
            ends = {reference_to(each.key) for each in (first, second) if each.is_free}
            apart = first.key != second.key and ends not in self._joined
            apart = apart and not (first.solid.is_ghost or second.solid.is_ghost)
            if apart and (first.is_free or second.is_free):
                both = [pair for pair in (PiecePair(a, b), PiecePair(b, a)) if counts[pair.first]]
                # A ball's one contact sample is exact.
                yield from [pair for pair in both if counts[pair.first] == 1][:1] or both
