"""The loads, pins, muscles, chambers and tendons that a body may have."""

import math
from itertools import pairwise
from typing import ClassVar, Literal

from pydantic import Field, ValidationInfo, model_validator

from taichi_sim.scene.fields import SizeField
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.signals import (
    AngleSignal,
    LoadSignal,
    ScalarSignal,
    VectorSignal,
    refuse_jumps,
)
from taichi_sim.scene.spec import (
    Direction,
    Number,
    Reference,
    Spec,
    Vector,
    context,
    physical,
    refusal,
)


class Load(Spec):
    """A force or an added mass, spread over a region by volume."""

    region: Shape
    force: LoadSignal | None = physical(None)
    """The total force [N], in the world's frame. A `field` varies over the region."""
    mass: Number | None = physical(None, ge=0)
    """The total added mass [kg]."""

    @model_validator(mode="after")
    def _acts(self) -> "Load":
        if self.force is None and self.mass is None:
            raise refusal("needs a `force` or a `mass`")
        return self

    @property
    def control_points(self) -> int:
        """The number of forces that it is a blend of. Each has a control channel."""
        return math.prod(getattr(self.force, "points", ())) * (self.force is not None)


class Pin(Spec):
    region: Shape
    motion: VectorSignal | None = None
    """The displacement from the start [m]; by default the pin is fixed."""
    rotation: AngleSignal | None = None
    """A rotation vector [degrees] about `pivot`, applied before `motion`. In 2D one angle."""
    pivot: Vector | None = None
    """The centre of `rotation` and of the pin's torque [m]; by default that of the region."""
    grab: Number | None = Field(None, ge=0)
    """When it takes hold [s]; by default the start, or each time that a `grip` rises above 0."""
    release: Number | None = Field(None, gt=0)
    """When it lets go [s]; by default never."""
    on: Reference | None = None
    """A link, as `robot.link`, that carries the pin and feels its pull, as an attachment."""

    @model_validator(mode="after")
    def _starts_in_place(self) -> "Pin":
        refuse_jumps(self)
        if self.release is not None and self.release <= (self.grab or 0):
            raise refusal("must come after `grab`", "release")
        return self


class MaterialPin(Pin):
    """Holds the material inside or on its region at the time `grab`. The region moves with it."""

    reserved = ("grip", "direction")
    grip: ClassVar[None] = None
    direction: ClassVar[None] = None

    axes: tuple[Literal["x", "y", "z"], ...] | None = Field(None, min_length=1)
    """The directions in which it holds, as on a plane of symmetry; by default all."""

    @model_validator(mode="after")
    def _has_those_axes(self, info: ValidationInfo) -> "MaterialPin":
        if context(info).dimensions == 2 and "z" in (self.axes or ()):
            raise refusal("a 2D scene has no z", "axes")
        return self


class Muscle(Spec):
    """Fibres that pull with `strength` times `signal` on each unit of rest cross-section."""

    region: Shape
    direction: Direction = physical()
    """The direction of the fibres at rest. They turn with the material."""
    strength: SizeField = physical()
    """The stress at a signal of 1 [Pa]. As a field, it is the muscle's layout."""
    signal: ScalarSignal = physical()
    """The activation: +1 contracts, -1 extends."""


class Chamber(Spec):
    """A cavity whose pressure follows its deformed wall."""

    region: Shape | None = None
    """The shape that is cut out of the body. By default the cavity is every closed void."""
    at: Vector | None = None
    """A point [m] inside the closed void that is meant, in place of `region`."""
    pressure: ScalarSignal = physical()
    """The pressure above that outside [Pa]. It may be negative."""

    @model_validator(mode="after")
    def _has_one_cavity(self) -> "Chamber":
        if self.region and self.at:
            raise refusal("give `region` or `at`, not both", "at")
        return self


class Tendon(Spec):
    """A massless cable. It is fixed at its ends, and slides freely through the points between."""

    via: tuple[Vector, ...] = physical(min_length=2)
    """The points of the body [m] that the cable runs through."""
    tension: ScalarSignal | None = physical(None)
    """The cable's tension [N]. Below zero the cable is slack."""
    pull: ScalarSignal | None = physical(None)
    """The length of cable [m] that is drawn in, in place of `tension`."""
    stiffness: Number | None = physical(None, gt=0)
    """The cable's axial stiffness EA [N], which `pull` needs."""

    @model_validator(mode="after")
    def _has_one_drive(self) -> "Tendon":
        if (self.tension is None) == (self.pull is None):
            raise refusal("needs either a `tension` or a `pull`")
        if self.pull is not None and self.stiffness is None:
            raise refusal("is required with `pull`", "stiffness")
        if self.pull is None and self.stiffness is not None:
            raise refusal("has no effect with `tension`", "stiffness")
        if any(a == b for a, b in pairwise(self.via)):
            raise refusal("has the same point twice in a row", "via")
        return self
