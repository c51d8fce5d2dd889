"""An attachment: stiff zero-length springs, each from a point of one body to one of another."""

from collections.abc import Iterator
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy.spatial import KDTree

from taichi_sim.bodies.base import Body, describe_bounds
from taichi_sim.bodies.subsystem import Finding
from taichi_sim.constraints.anchors import Anchors, anchor_in, anchor_on, gaps_to
from taichi_sim.constraints.closures import ends_of, on_obstacle, tied_points
from taichi_sim.geometry.building import build_solid
from taichi_sim.geometry.frames import dot
from taichi_sim.geometry.solids import Solid, Union, in_space
from taichi_sim.model.assembly import Assembly
from taichi_sim.model.sparse import sum_into
from taichi_sim.scene.numbers import Numbers

FURTHEST = 3
"""The largest gap from the tied points to the other side, in spacings of the coarser body."""


def with_directors(positions: np.ndarray, count: int) -> np.ndarray:
    """Returns the points' positions, followed by directors of no length."""
    return np.pad(positions, ((0, count), (0, 0)))


def _in_line(rope: Body, anchors: Anchors, at: np.ndarray) -> Anchors:
    """Lets anchors lie beyond a rope's ends, so that what is spliced to it turns with it."""
    start, end = rope.positions[anchors.points.T - rope.points.start]
    shares = dot(at - start, end - start) / dot(end - start, end - start)
    return Anchors(anchors.points, np.hstack([1 - shares, shares]))


class AttachmentSprings:
    def __init__(self, system: Assembly, name: str) -> None:
        self._system = system
        self.key = ("attachments", name)
        spec = system.scene.attachments[name]
        self.release = spec.release or np.inf
        self.ends = ends_of(system, name)
        region = build_solid(spec.region, system.scene.dimensions)
        soft = {body.key: body for body in system.soft_bodies}
        holder = None
        if self.ends[0] not in soft and self.ends[1] in soft:
            holder = Union(
                [
                    system.as_laid_out(each).solid
                    for each in system.obstacles
                    if each.key == self.ends[0]
                ]
            )
            if any(each.is_ghost for each in holder.parts):  # type: ignore[attr-defined]
                holder = None
            self.ends.reverse()
        self._soft: list[Anchors | None] = [None, None]
        self.soft_points = np.zeros(0, int)
        """The tied points of the first end, if that is soft."""
        if first := soft.get(self.ends[0]):
            self.soft_points = chosen = self._selected(first, region, holder) + first.points.start
            own = Anchors(chosen[:, None], np.ones((len(chosen), 1)))
            if self.ends[1] not in soft or soft[self.ends[1]].interior:
                own = self._with_twist(first, own)
            self._soft[0] = own
            self.starts = own.locate(with_directors(system.start.positions, system.director_count))
        else:
            self.starts = tied_points(system, name, region)
        if second := soft.get(self.ends[1]):
            self._soft[1] = self._anchors_on(second, max(second.spacing, first.spacing))  # type: ignore[union-attr]
        self.holds_twist = bool(self._soft[0] and self._soft[0].points.shape[1] > 1)
        """Whether it holds the directors of a rod, which is its first end."""
        self._awaiting = second if self.holds_twist else None
        """The body whose anchors have yet to move to the directors' tips, which numbers decide."""

    def __len__(self) -> int:
        return len(self.starts)

    def anchors(self, numbers: Numbers, positions: Any) -> tuple[list[Anchors], Any]:
        """Returns the anchors of the two sides, and the offset [m] between them at the start.
        `positions` are those of the points and the directors."""
        at = self._soft[0].locate(positions) if self._soft[0] else self.starts
        if body := self._awaiting:
            self.starts, self._awaiting = getval(at), None
            self._soft[1] = self._anchors_on(body, np.inf)
        sides = [
            own or on_obstacle(self._system, key, numbers, at)
            for own, key in zip(self._soft, self.ends, strict=True)
        ]
        return sides, in_space(at - self._soft[1].locate(positions) if self._soft[1] else 0 * at)

    def masses(self, numbers: Numbers, mass: Any, sides: list[Anchors]) -> Any:
        """Returns each spring's effective mass [kg]. A stiffness of ω² times it stays below ω."""
        mobility = np.zeros(len(self))
        rigids = {body.key: body for body in self._system.obstacle_bodies}
        for key, side in zip(self.ends, sides, strict=True):
            if side.offsets is None:
                sizes = np.abs(side.weights)
                crowds = sum_into(side.points, sizes, len(mass))
                mobility = mobility + anp.sum(sizes * (crowds / mass)[side.points], axis=1)
            elif body := rigids.get(key):
                arms = self.starts - self._system.start.positions[body.points]
                turning = np.sum(arms**2) * anp.trace(anp.linalg.inv(body.inertia(numbers)))
                mobility = mobility + len(self) / body.mass(numbers) + turning / 2
        return 1 / mobility

    def findings(self, numbers: Numbers) -> Iterator[Finding]:
        first, second = self._soft
        if first and second:
            system = self._system
            start = np.vstack([system.positions(body.formed(numbers)) for body in system.bodies])
            start = with_directors(start, system.director_count)
            gap = np.linalg.norm(first.locate(start) - second.locate(start), axis=1).max()
            spacing = max(body.spacing for body in system.soft_bodies if body.key in self.ends)
            if gap > FURTHEST * spacing:
                cause = (
                    f"ties points that are {gap:.3g} m apart, and that gap will not turn with them"
                )
                yield self.key, cause

    def _with_twist(self, body: Body, anchors: Anchors) -> Anchors:
        """Adds a point beside each tied segment of a rod, at the tip of its director."""
        rows = self._system.subsystem_of[body.name].twist_anchors(body, anchors.points)
        if not len(rows):
            return anchors
        weights = np.repeat([[1, 0, 0], [0.5, 0.5, 1]], [len(anchors.points), len(rows)], axis=0)
        return Anchors(np.vstack([anchors.points[:, [0, 0, 0]], rows]), weights)

    def _selected(self, body: Body, region: Solid, holder: Solid | None) -> np.ndarray:
        """Returns the points in the region, or next to the part of a rigid `holder` in it."""
        gaps = region.distance(body.positions) / body.spacing
        if holder:
            gaps = np.maximum(gaps, holder.distance(body.positions) / body.spacing) - 1
        if not len(chosen := np.flatnonzero(gaps <= body.selection_margin)):
            cause = f"selects nothing {'next to' if holder else 'of'} '{body.name}'"
            raise self._error(
                "region",
                f"{cause} ({describe_bounds(*body.rest.bounds)})",
                "Move it, or enlarge it.",
            )
        return chosen

    def _anchors_on(self, body: Body, spacing: float) -> Anchors:
        """Returns anchors on `body` at the tied points, or at the material nearest to them."""
        gaps, nearest = KDTree(self._system.start.positions[body.points]).query(self.starts)
        if gaps.min() > FURTHEST * spacing:
            cause = f"is {gaps.min():.3g} m from the part that is tied to it"
            raise self._error("to", cause, "Bring them together, or join them by a rope.")
        at = self.starts + (body.positions - self._system.start.positions[body.points])[nearest]
        if body.interior:
            pulled = np.minimum(1 / np.maximum(gaps_to(body, at), 1e-9), 1)[:, None]
            near = body.positions[KDTree(body.positions).query(at)[1]]
            return anchor_in(body, near + pulled * (at - near))
        nearest_on = anchor_on(body, at)
        return _in_line(body, nearest_on, at) if body.intrinsic_dimensions == 1 else nearest_on

    def _error(self, key: str, cause: str, fix: str) -> Exception:
        return self._system.scene.source.error((*self.key, key), cause, fix)
