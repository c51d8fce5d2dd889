"""The elements of cloth and rope, each of which acts on a few vertices and directors.

A director is a short vector that turns with the material: across a rod, or normal to a shell. It
moves like a weightless particle, and is as long as the radius of gyration, so that it has the mass
of the material around it. A body numbers its directors after its vertices.

Each stiffness is a material number times a factor of the rest geometry, chosen so that refining a
mesh does not change the fabric. Everything is differentiable in the rest positions `x`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

Material = dict[Any, Any]
"""A body's material numbers by name: each is one number, or one for each vertex. `stretch` and
`bending` are pairs of those, for warp and weft or for the two axes of a rod's section."""
PENALTY_DAMPING = 0.15
"""The damping ratio of the springs that keep a director's length and angle."""


class ElementTable:
    """The layout of the numbers that an element has, all of which get a gradient."""

    def __init__(self, name: str, **shapes: tuple[int, ...]) -> None:
        self.name, self._shapes = name, shapes
        self._stops = np.cumsum([math.prod(shape) for shape in shapes.values()])
        self.size = int(self._stops[-1])

    def pack(self, count: int, **fields: Any) -> Any:
        """Returns the numbers of `count` elements, (count, size). Missing fields are zero."""
        columns = (
            anp.reshape(fields.get(name, 0.0) * np.ones((count, *shape)), (count, math.prod(shape)))
            for name, shape in self._shapes.items()
        )
        return anp.concatenate([*columns], axis=1)

    def unpack(self, numbers: np.ndarray) -> SimpleNamespace:
        """Returns one element's numbers by name."""
        parts = zip(self._shapes.items(), np.split(numbers, self._stops), strict=False)
        return SimpleNamespace(**{name: part.reshape(shape)[()] for (name, shape), part in parts})


SPRINGS = ElementTable(
    "elements",
    stiffness=(),  # in the unit of the element's kind
    damping=(),  # [s]
    rest=(),  # a length [m] or an angle [rad]
    floor=(),  # what a hinge adds to its faces' squared areas [m⁴]
)
JOINTS = ElementTable(
    "joints",
    stiffness=(3,),  # [N m/rad], against bending towards each director and against twist
    rest=(3,),  # [rad]
    damping=(),  # [s]
)
SHELLS = ElementTable(
    "shells",
    to_tensor=(3, 3),  # from a tensor's value along each edge to its warp, weft and mixed parts
    inverse_lengths=(3,),  # [1/m]
    signs=(3,),  # -1 where a corner's director points against the face's normal
    rest_tilts=(2, 3),  # see `strains.shell_shape`
    rest_facing=(3,),
    ripple=(),  # see `strains.edge_strains`
    membrane=(4,),  # the area times the moduli of warp, weft, their coupling and shear [J]
    is_isotropic=(),
    limit=(2,),  # the strain at which the limit sets in, and the area times its modulus [J]
    bending=(3,),  # the area times the rigidities of warp, weft and twist [J m²]
    rigidity=(),  # their mean, without the area [J]
    damping=(2,),  # of stretch and of bending [s]
)


class ElementKind(IntEnum):
    """Kinds that share a `table` are adjacent."""

    SPRING = 0
    HINGE = 1
    BEND = 2
    CLAMP = 3  # a pin's direction, in 2D
    MUSCLE = 4
    LOAD = 5
    SAIL = 6  # air drag on a face
    PRESSURE = 7  # a chamber's pressure on a face
    DIRECTOR = 8  # keeps a director's length
    SECTION = 9  # keeps a rod's director at right angles to its segment
    TETHER = 10  # takes an open clamp's director along with its rod
    JOINT = 11  # the bending and twist between two segments of a rod
    ROD_CLAMP = 12  # the same between a pin and a segment
    SHELL = 13  # the stretch and bending of a triangle
    SHELL_MUSCLE = 14

    @property
    def table(self) -> ElementTable:
        return SHELLS if self >= self.SHELL else JOINTS if self >= self.JOINT else SPRINGS


class Bound(NamedTuple):
    """A diagonal bound on elements' Hessians, for the stable step: (elements, members) each."""

    stiffness: Any
    """[N/m]"""
    viscosity: Any
    """[N s/m]"""


@dataclass(frozen=True)
class Elements:
    """A group of elements of one kind in one body."""

    kind: ElementKind
    members: np.ndarray
    """Indices into the body's own vertices and then its directors, (elements, 1 to 6)."""
    fields: Callable[[Material], dict[str, Any]]
    """Gives the fields of the kind's `ElementTable`."""
    bound: Callable[[Material], Bound]
    channel: int = 0

    def __len__(self) -> int:
        return len(self.members)

    def numbers(self, material: Material) -> Any:
        return self.kind.table.pack(len(self), **self.fields(material))


def springs(
    kind: ElementKind,
    members: np.ndarray,
    fields: Callable[[Material], dict[str, Any]],
    levers: Any = 0.0,
    channel: int = 0,
) -> Elements:
    """Returns elements of one strain each. `levers` say how fast each member changes that."""

    def bound(material: Material) -> Bound:
        own, each = fields(material), np.broadcast_to(levers, members.shape)
        rows = np.reshape(own["stiffness"], (-1, 1)) * each * each.sum(axis=1, keepdims=True)
        return Bound(rows, np.reshape(own.get("damping", 0.0), (-1, 1)) * rows)

    return Elements(kind, members, fields, bound, channel)


def penalty(stiffness: Any, mass: Any) -> dict[str, Any]:
    """Returns the fields of damped springs [N/m] on directors of these masses [kg]."""
    return {"stiffness": stiffness, "damping": 2 * PENALTY_DAMPING * anp.sqrt(mass / stiffness)}


def mean_at(value: Any, vertices: np.ndarray) -> Any:
    """Returns the mean of a number or a per-vertex field over each row of `vertices`."""
    return anp.mean(value[vertices], axis=1) if anp.ndim(value) else value * np.ones(len(vertices))


def over(numerator: Any, total: Any) -> Any:
    """Returns the quotient, or 0 where `total` is 0."""
    return numerator * (total > 0) / (total + (total == 0))
