"""Shapes without thickness, which are divided into vertices and edges."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from taichi_sim.scene.shapes import Placed
from taichi_sim.scene.spec import Count, Direction, File, Number, Vector, physical, refusal

Divisions = Annotated[Count, Field(ge=1, lt=1_000_000)]


class Grid(Placed):
    """A parallelogram of cloth."""

    type: Literal["grid"]
    origin: Vector = physical()
    u: Direction = physical()
    """One side [m]."""
    v: Direction = physical()
    """The other side [m]."""
    resolution: tuple[Divisions, Divisions]
    """Cells along u and along v."""


class Line(Placed):
    type: Literal["line"]
    start: Vector = physical(alias="from")
    end: Vector = physical(alias="to")
    segments: Divisions


class Helix(Placed):
    """A coil about the axis between two points, in 3D."""

    type: Literal["helix"]
    start: Vector = physical(alias="from")
    end: Vector = physical(alias="to")
    radius: Number = physical(gt=0)
    """From the axis to the middle of the wire [m]. The coil starts on the side towards y, or
    towards x if its axis is near y."""
    turns: Number
    """Positive for a right-handed coil."""
    segments: Divisions | None = None
    """By default 24 for each turn."""

    @model_validator(mode="after")
    def _is_a_coil(self) -> "Helix":
        if len(self.start) != 3:
            raise refusal("a helix needs a 3D scene", "type")
        if self.start == self.end:
            raise refusal("must differ from `from`", "to")
        if not 0 < abs(self.turns) < 1e4:
            raise refusal("must be above 0 and below 10,000 in size", "turns")
        if self.segments and self.segments < 6 * abs(self.turns):
            raise refusal("must be at least 6 for each turn", "segments")
        return self


class Polyline(Placed):
    type: Literal["polyline"]
    points: tuple[Vector, ...] | None = Field(None, min_length=2)
    file: File | None = None
    """A CSV file with the columns x, y and z. If it has times, only the first time is read."""
    scale: Number = Field(1.0, gt=0)
    """Metres per unit of the coordinates: 0.001 for millimetres."""
    segments: Divisions | None = None
    """Resamples the path into this many equal segments."""
    closed: Annotated[bool, Field(strict=True)] = False
    """Whether the last point is joined to the first, which makes a ring."""

    @model_validator(mode="after")
    def _has_one_source(self) -> "Polyline":
        if (self.points is None) == (self.file is None):
            raise refusal("needs either `points` or a `file`")
        return self
