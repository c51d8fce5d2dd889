"""The layout of the one flat array that holds all numbers of an implicit step.

The parts of a scene reserve what they need, and get back indices into that array. Their rules and
terms read and write only through those, so the solver knows no kind of body.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.backend.records import Record
from taichi_sim.kernels.state import StateLayout
from taichi_sim.model.inputs import Inputs

SETTINGS = Record(
    **dict.fromkeys(("whole", "start", "stop", "dt", "h", "carry", "last_rate"), ()),
    **dict.fromkeys(("dynamic", "relaxation", "stiffness", "rigid_stiffness", "smoothing"), ()),
    **dict.fromkeys(
        (
            "curvature",
            "searching",
            "taken",
            "regularisation",
            "loading",
            "is_first_load",
            "weighing",
        ),
        (),
    ),
)
"""The first numbers of the array, which have no gradient.

A substep of `dt` [s] runs from the fraction `start` to `stop` of a scheduled step of `whole` [s].
A velocity is (x - old - carry (old - older)) / h, and `last_rate` is 1 over the last `dt`.
`relaxation` [1/s²] times its mass ties a node to its old position, in a static step. Without
`curvature` the Hessian is a convex model, and while `searching` friction's is too. `taken` is the
fraction of the last Newton step that was taken, 0 if the iterate has not moved since,
and -1 before the first. A term that has no convex model makes its Hessian more nearly definite by
`regularisation`. A solid's loads are times `loading`, which rises to 1 while `is_first_load`.
Gravity is times `weighing`, which does the same if all bodies are self-supporting.
"""
NODE_FIELDS = ("X", "old", "older", "guess", "target", "gradient")
"""What each node has, (3,) each: its DOFs now, at the step's start and a step before; a first guess
for the free ones, and the values of the prescribed ones; and the potential's gradient [N]."""


class StateIndices(NamedTuple):
    """The indices of some numbers of the state, before a step and after it."""

    old: np.ndarray
    new: np.ndarray

    def of(self, chosen: Any) -> "StateIndices":
        return StateIndices(self.old[chosen], self.new[chosen])


class StepInputs:
    """A node is a block of three degrees of freedom (DOFs). The first nodes are the model's points,
    and then its directors.

    Every DOF is measured in metres, so that one tolerance serves all. An angle is multiplied by a
    lever, and any other unknown by a scale of its own.
    """

    X: np.ndarray
    old: np.ndarray
    older: np.ndarray
    guess: np.ndarray
    target: np.ndarray
    gradient: np.ndarray

    def __init__(self, layout: StateLayout) -> None:
        self.layout, self.model, self.runtime = layout, layout.model, layout.runtime
        self._inputs, system = self.model.inputs(), self.model.system
        self.size = SETTINGS.size
        self.energy = self.reserve(2)
        """The potential [J], and the sum of the sizes that its rounding error grows with."""
        self.zeros, self.unused = self.reserve(9), self.reserve(9)
        """Numbers to read where there is nothing, and to write where nothing is wanted."""
        controls = system.controls(
            self.model.parameters.numbers, self.model.schedule.step_times[:2]
        )
        self.during, self.after, self.now = self.reserve(3, *controls.shape[1:])
        """The control channels of the scheduled step, of the next, and at the substep's end."""
        self.loads = self.reserve(system.force_sensors.sum_count, 6)
        self._constants: list[tuple[Callable[[Inputs], Any], np.ndarray]] = []
        self._rows = StateIndices(*self.reserve(2, layout.rows, layout.state.size))
        self._states = [self._rows]
        self.changing: list[np.ndarray] = []
        """The indices of any further numbers that the host changes between Newton iterations."""
        self._masses: list[Callable[[Inputs], Any]] = []
        for name in NODE_FIELDS:
            setattr(self, name, np.zeros((0, 3), np.int32))
        self.free = np.zeros((0, 3), bool)
        """Which DOFs are unknowns while no pin holds them."""
        self.owners = np.zeros(0, int)
        """For each node, a point of its body."""

    def reserve(self, *shape: int) -> np.ndarray:
        """Returns the indices of new numbers, which are zero when a step begins."""
        start, self.size = self.size, self.size + math.prod(shape)
        return np.arange(start, self.size, dtype=np.int32).reshape(shape)

    def constant(self, value: Callable[[Inputs], Any]) -> np.ndarray:
        """Returns the indices of an array that autograd's NumPy computes from a world's inputs."""
        indices = self.reserve(*np.shape(value(self._inputs)))
        self._constants.append((value, indices))
        return indices

    def nodes(
        self, owners: np.ndarray, free: Any, masses: Callable[[Inputs], Any] | None = None
    ) -> np.ndarray:
        """Adds a node for each of `owners`, and returns their numbers. `masses` are in [kg]."""
        first, count = len(self.X), len(owners)
        for name in NODE_FIELDS:
            setattr(self, name, np.vstack([getattr(self, name), self.reserve(count, 3)]))
        self.free = np.vstack([self.free, np.broadcast_to(free, (count, 3))])
        self.owners = np.append(self.owners, owners).astype(int)
        self._masses.append(masses or (lambda _: np.zeros(count)))
        return np.arange(first, first + count)

    def field(self, name: str) -> StateIndices:
        """Returns a field of the state that others read too. Its x and v are in 3D, and are those
        of the points and the directors."""
        layout, count = self.layout, self.model.points + self.model.system.director_count
        own = layout.field_of(name, 0, count) if name in "xv" else layout.fields[name]
        return StateIndices(*map(own.of, self._rows))

    def history(self, *shape: int) -> StateIndices:
        """Adds numbers to the state that only the steps read. They are zero when a run starts."""
        size = self.layout.state.size
        rows = math.ceil(math.prod(shape) / size)
        self.layout.take_rows(rows)
        self._states.append(own := StateIndices(*self.reserve(2, rows, size)))
        return StateIndices(*(each.ravel()[: math.prod(shape)].reshape(shape) for each in own))

    @property
    def state(self) -> StateIndices:
        """The whole state, (rows, numbers)."""
        return StateIndices(*map(np.vstack, zip(*self._states, strict=True)))

    @property
    def constant_indices(self) -> np.ndarray:
        return np.concatenate([indices.ravel() for _, indices in self._constants])

    def constants(self, inputs: Inputs) -> Any:
        """Returns the numbers at `constant_indices`."""
        return anp.concatenate([anp.ravel(value(inputs)) for value, _ in self._constants])

    def masses(self, inputs: Inputs) -> np.ndarray:
        """Returns each node's mass [kg]."""
        return np.concatenate([each(inputs) for each in self._masses])
