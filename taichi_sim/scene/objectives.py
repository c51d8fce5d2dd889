"""The terms of a job's objective."""

from typing import Annotated, Literal

from pydantic import Field, Tag, model_validator

from taichi_sim.scene.footage import DepthMatch, SensorMatch, VideoMatch
from taichi_sim.scene.placing import FromLab
from taichi_sim.scene.shapes import Placed, Shape
from taichi_sim.scene.spec import (
    Direction,
    File,
    Name,
    Number,
    OneOrMany,
    Reference,
    Spec,
    Text,
    Vector,
    choose,
    one_of,
    refusal,
    tag,
    type_of,
)

Moment = Annotated[Number, Field(ge=0)]
_GOAL = Annotated[Literal["goal"], Tag(tag("goal"))]
_GOAL_OR_GIVEN = choose(lambda value: "goal" if value == "goal" else "given")
Target = Annotated[_GOAL | Annotated[Vector, Tag(tag("given"))], _GOAL_OR_GIVEN]


class TimedTerm(Spec):
    weight: Number = 1.0
    time: Moment | None = None
    """The time [s] at which the term is evaluated; by default the last frame."""
    interval: tuple[Moment, Moment] | None = None
    """A start and an end [s] to average over, in place of `time`."""

    @model_validator(mode="after")
    def _has_one_timing(self) -> "TimedTerm":
        if self.interval and self.time is not None:
            raise refusal("give `time` or `interval`, not both", "interval")
        if self.interval and self.interval[0] >= self.interval[1]:
            raise refusal("must end after it starts", "interval")
        return self


class _OfProbe(TimedTerm):
    of: Reference
    """A marker, a body for its centre of mass, or `robot.link` for the origin of that link."""


class Position(_OfProbe):
    """The squared distance from a target [m²]."""

    type: Literal["position"]
    target: Target


class PoseTarget(_OfProbe):
    """`position` for a link or a rigid body, plus the squared error of its angle times its size."""

    type: Literal["pose"]
    target: Target
    rotate: Vector = (0.0, 0.0, 0.0)
    """Degrees about x, then y, then z, that turn the world's axes into those wanted of it."""


class Velocity(_OfProbe):
    """The squared difference from a target velocity [m²/s²]."""

    type: Literal["velocity"]
    target: Target


class Travel(_OfProbe):
    """Minus the displacement along a direction [m]: up to `time`, or within `interval`."""

    type: Literal["travel"]
    direction: Annotated[_GOAL | Annotated[Direction, Tag(tag("given"))], _GOAL_OR_GIVEN]


class Distance(_OfProbe):
    """The squared distance between `of` and `to` [m²]. To a plane, it is along the normal."""

    type: Literal["distance"]
    to: Reference
    """A marker, a body or a collider; `of` may be a collider too. A collider means its centre."""


class Force(TimedTerm):
    """The squared error of the force [N²] or the torque [N² m²] on a pin or a collider."""

    type: Literal["force", "torque"]
    of: Text
    """A pin or a collider."""
    target: OneOrMany | None = None
    """By default zero. A torque in 2D is one number."""


class Track(TimedTerm, FromLab):
    """The mean squared error against a `time,marker,x,y,z` or a `time,name,fx,fy,fz` table,
    or against one of a robot's `JOINT.position`s, or of a rigid body's `x,y,z,qw,qx,qy,qz`."""

    type: Literal["track"]
    data: File
    of: Reference | None = None
    """The robot, rigid body or link that the table is of; by default the scene's only one."""
    joints: tuple[Name, ...] | None = Field(None, min_length=1)
    """The joints to compare; by default those that the table has."""
    markers: tuple[Text, ...] | None = Field(None, min_length=1)
    """The markers, pins or colliders; by default the scene's markers, or the table's loads."""
    axes: tuple[Literal["x", "y", "z", "fx", "fy", "fz", "tx", "ty", "tz"], ...] | None = Field(
        None, min_length=1
    )
    """The scene's axes to compare, after `rotate`; by default those that the table has."""
    relative: bool = False
    """Compare displacements from each marker's first row."""
    time_offset: Number = 0.0
    """Added to the table's times [s]. Rows that then fall outside the scene are left out."""
    time: Moment | None = None
    """Compare the table, which then holds one static shape, with the scene at this time [s]."""
    interval: tuple[Moment, Moment] | None = None
    """Use only the rows from one time [s] of the scene to another."""
    holds: Literal["positions", "accelerations"] = "positions"
    """What the table's numbers are. Accelerations are in the world's frame, without gravity."""
    compare: Literal["positions", "accelerations"] | None = None
    """The quantity to compare; by default `holds`. Second differences give accelerations."""
    window: Number | None = Field(None, gt=0)
    """Reset the run to the measured markers at this interval [s]."""
    robust: Number | None = Field(None, gt=0)
    """Errors beyond this size, in the data's SI unit, count linearly: outliers pull less."""

    @model_validator(mode="after")
    def _makes_sense(self) -> "Track":
        needs_positions = self.compare == "positions" or self.relative or self.window
        if self.holds == "accelerations" and needs_positions:
            raise refusal("leaves no positions for `compare`, `relative` or `window`", "holds")
        if self.translate and (self.relative or "accelerations" in (self.holds, self.compare)):
            raise refusal("has no effect on displacements or accelerations", "translate")
        if self.relative and self.compare == "accelerations":
            raise refusal("has no effect on accelerations", "relative")
        if self.relative and self.window:
            raise refusal("needs the markers' true positions, and so not `relative`", "window")
        if self.time is not None and (self.window or "accelerations" in (self.holds, self.compare)):
            raise refusal("one static shape has neither windows nor accelerations", "time")
        return self


class InverseDynamics(Spec):
    """The error of the efforts that a log's motion needs: the mean over the joints of each one's
    mean square, over that of its recorded effort. Nothing is simulated for it."""

    type: Literal["inverse_dynamics"]
    weight: Number = 1.0
    of: Name | None = None
    """A robot with a fixed base; by default the scene's only one."""
    data: File
    """A table with `time`, `JOINT.position` and `JOINT.effort`. Other joints stay still."""
    joints: tuple[Name, ...] | None = Field(None, min_length=1)
    """The joints whose efforts are compared; by default all that the table has."""
    interval: tuple[Number, Number] | None = None
    """Use only the rows from one time [s] of the table to another."""
    cutoff: Number | None = Field(None, gt=0)
    """The low-pass filter's frequency [Hz]; by default it follows from the positions' noise."""


class Points(Placed):
    """A point cloud."""

    type: Literal["points"]
    points: tuple[Vector, ...] | None = Field(None, min_length=1)
    file: File | None = None
    """A CSV file with the columns x, y and z, or a PLY file."""
    scale: Number = Field(1.0, gt=0)
    """The length of one unit [m]."""
    surface: bool = False
    """Whether the points lie on a solid's surface, as a scan's do, and do not fill it."""

    @model_validator(mode="after")
    def _has_one_source(self) -> "Points":
        if (self.points is None) == (self.file is None):
            raise refusal("needs either `points` or a `file`")
        return self


class ShapeMatch(TimedTerm):
    """The mean squared distance [m²] between a body's material and a target shape."""

    type: Literal["shape"]
    of: Name
    """A body."""
    target: Annotated[
        Annotated[Points, Tag(tag("points"))] | Annotated[Shape, Tag(tag("shape"))],
        choose(lambda value: "points" if type_of(value) == "points" else "shape"),
    ]
    """Any shape, or `points`. For cloth and rope, a mesh stands for its surface."""


class Peak(TimedTerm):
    """The greatest principal strain, or von Mises stress [Pa], anywhere in a body."""

    type: Literal["strain", "stress"]
    of: Name
    """A body. Only a solid has a `stress`. The strain of cloth is that of its threads."""
    limit: Number | None = Field(None, gt=0)
    """If given, the term is the sum of (value / limit - 1)² over the points above the limit."""
    time: Moment | None = None
    """The time [s] at which the term is evaluated; by default it is the greatest of the run."""
    interval: tuple[Moment, Moment] | None = None
    """A start and an end [s] to take the greatest within, in place of `time`."""


class BendAngle(TimedTerm):
    """The squared error [rad²] of the angle by which the line between two markers has turned."""

    type: Literal["bend"]
    of: tuple[Reference, Reference]
    """Two markers. They must turn by less than 180° from one frame to the next."""
    axis: Direction | None = None
    """In 3D, the axis about which the angle is anticlockwise; by default z."""
    target: Number
    """The angle [degrees]. It may be more than 180."""


class Regulariser(TimedTerm):
    """The mean square of signals. For `smoothness`, that of their rate or of a field's gradient."""

    type: Literal["effort", "smoothness"]
    of: str = "bodies.*.muscles.*.signal"
    """The path of the signals. For `smoothness` it may also be that of a field."""
    time: Moment | None = None
    """The time [s] at which the term is evaluated; by default it is the mean over the run."""


_SHARED_SPECS = {"smoothness": "effort", "torque": "force", "stress": "strain"}

Term = Annotated[
    Annotated[Position, Tag(tag("position"))]
    | Annotated[Velocity, Tag(tag("velocity"))]
    | Annotated[Travel, Tag(tag("travel"))]
    | Annotated[Distance, Tag(tag("distance"))]
    | Annotated[Force, Tag(tag("force"))]
    | Annotated[Track, Tag(tag("track"))]
    | Annotated[VideoMatch, Tag(tag("video"))]
    | Annotated[DepthMatch, Tag(tag("depth"))]
    | Annotated[SensorMatch, Tag(tag("sensor"))]
    | Annotated[PoseTarget, Tag(tag("pose"))]
    | Annotated[InverseDynamics, Tag(tag("inverse_dynamics"))]
    | Annotated[ShapeMatch, Tag(tag("shape"))]
    | Annotated[Peak, Tag(tag("strain"))]
    | Annotated[BendAngle, Tag(tag("bend"))]
    | Annotated[Regulariser, Tag(tag("effort"))],
    choose(lambda value: _SHARED_SPECS.get(type_of(value), type_of(value))),
    one_of(
        "position",
        "velocity",
        "travel",
        "distance",
        "force",
        "torque",
        "track",
        "video",
        "depth",
        "sensor",
        "pose",
        "inverse_dynamics",
        "shape",
        "strain",
        "stress",
        "bend",
        "effort",
        "smoothness",
    ),
]
