"""The interface through which a kind of body takes implicit steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.buffers import Buffers
from taichi_sim.errors import DivergenceError
from taichi_sim.kernels.rules import RuleBatch
from taichi_sim.kernels.sums import SumSpring
from taichi_sim.kernels.terms import TermBatch
from taichi_sim.model.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Batches:
    """What a part of a scene does in a step."""

    before: Sequence[RuleBatch] = ()
    """The rules that prepare the step from the state, in order."""
    terms: Sequence[TermBatch] = ()
    after: Sequence[RuleBatch] = ()
    """The rules that give the next state and the loads from the solution, in order."""
    held: Mapping[int, str] = field(default_factory=dict)
    """The DOFs that it prescribes, by writing their `target`, with the names of their pins. A DOF
    is 3 times its node, plus its axis."""
    sums: Sequence[SumSpring] = ()

    def __add__(self, other: "Batches") -> "Batches":
        def joined(name: str) -> list:
            return [each for own in (self, other) for each in getattr(own, name) if len(each)]

        return Batches(
            joined("before"),
            joined("terms"),
            joined("after"),
            {**self.held, **other.held},
            [*self.sums, *other.sums],
        )


NO_BATCHES = Batches()


class SoftSurface(NamedTuple):
    """The vertices, edges and faces with which a subsystem's bodies touch. Vertices are points."""

    vertices: np.ndarray
    edges: np.ndarray
    faces: np.ndarray
    rest: np.ndarray
    """The positions at rest [m], (the subsystem's points, 3). Parts that lie close there do not
    repel."""
    collides: np.ndarray
    """Whether each body touches itself."""
    insets: np.ndarray
    """How far each of the subsystem's points may come nearer to a signed distance than its radius
    [m]. So a solid may start on a floor."""
    radii: Callable[[Inputs], Any]
    """The radius of each of the subsystem's points [m]."""

    @classmethod
    def joining(cls, parts: Sequence["SoftSurface"]) -> "SoftSurface":
        arrays: Any = map(np.concatenate, zip(*(each[:-1] for each in parts), strict=True))
        return cls._make(
            [*arrays, lambda inputs: anp.concatenate([each.radii(inputs) for each in parts])]
        )


class CarriedPoints(NamedTuple):
    """The corners and edges of the obstacles, which could poke between a surface's vertices."""

    owners: np.ndarray
    """The index of each corner's obstacle."""
    edges: np.ndarray
    positions: Callable[[Inputs], Any]
    """The corners in their obstacle's own axes [m], (corners, 3)."""
    radii: Callable[[Inputs], Any]


class Energies:
    """A subsystem's part in implicit steps. Its points have their inertia and weight already.

    It is made from the subsystem's `Contributor`, the `StepInputs` in which it reserves nodes,
    constants and history, and the obstacles' `Carriers`.
    """

    batches = NO_BATCHES
    """What it does in every step."""
    surface: SoftSurface | None = None
    features: CarriedPoints | None = None
    friction: Callable[[Inputs], Any] | None = None
    """For bodies that are obstacles: Coulomb's coefficient of each `PiecePair`."""
    overlap: float | None = None
    """For bodies that are obstacles: the width of the barrier within their surface [m]."""
    has_follower_loads = False
    """Whether some loads have no potential. Theirs is then exact only where the nodes do not move
    from their `guess`, so a static step is repeated until they have stopped."""

    def mishap(self, first: np.ndarray, q: np.ndarray, time: float) -> DivergenceError | None:
        """Returns the error if a step from the DOFs `first` to q has gone beyond all sense."""
        return None

    def holding(self, constants: Buffers, controls: np.ndarray) -> Batches:
        """Returns what its pins do in a step that has these `controls`."""
        return NO_BATCHES
