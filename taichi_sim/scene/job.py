"""The job file: what may change in a scene, and what is wanted of it."""

from typing import Annotated, Any, Literal

from pydantic import Field, Tag, WithJsonSchema, field_validator

from taichi_sim.scene.scene import FileSpec, Scene
from taichi_sim.scene.spec import (
    NOT_YET,
    Count,
    Direction,
    File,
    Name,
    Number,
    OneOrMany,
    Spec,
    Text,
    Vector,
    choose,
    one_of,
    refusal,
    tag,
    type_of,
)


class Parameter(Spec):
    """Numbers of the scene that the optimiser may change. The scene's values are the start."""

    reserved = ("per", "filter", "volume_fraction")

    path: str
    """Such as `bodies.walker.muscles.*.signal.amplitudes` or `gravity[1]`."""
    bounds: tuple[OneOrMany, OneOrMany] | None = None
    """The lowest and the highest value: a number each, or one for each component."""
    scale: Literal["linear", "log"] = "linear"
    shared: bool = False
    """Give everything that `*` matches one value."""


class _Term(Spec):
    weight: Number = 1.0


class _TermAtTime(_Term):
    of: Name
    """A marker, or a body for its centre of mass."""
    time: Number | None = Field(None, ge=0)
    """[s]; by default the last frame."""


class Position(_TermAtTime):
    """The squared distance from a target [m²]."""

    type: Literal["position"]
    target: Vector


class Travel(_TermAtTime):
    """Minus the displacement along a direction [m]."""

    type: Literal["travel"]
    direction: Direction


class Distance(_TermAtTime):
    """The squared distance between two things [m²]."""

    type: Literal["distance"]
    to: Name
    """A marker, a body or a collider, as `of` may be here. A collider stands for its centre."""


class Track(_Term):
    """The mean squared error [m²] of markers against a `time,marker,x,y,z` table."""

    type: Literal["track"]
    data: File
    markers: tuple[Text, ...] | None = Field(None, min_length=1)
    """By default, every marker of the scene."""
    axes: tuple[Literal["x", "y", "z"], ...] | None = Field(None, min_length=1)
    """By default, all."""
    relative: bool = False
    """Compare displacements from each marker's first row."""
    time_offset: Number = 0.0
    """Added to the table's times [s]. Rows that then fall outside the scene are left out."""
    time: Number | None = Field(None, ge=0)
    """Compare the table, which then holds one static shape, with the scene at this time [s]."""


Term = Annotated[
    Annotated[Position, Tag(tag("position"))]
    | Annotated[Travel, Tag(tag("travel"))]
    | Annotated[Distance, Tag(tag("distance"))]
    | Annotated[Track, Tag(tag("track"))],
    choose(type_of),
    one_of(
        "position",
        "travel",
        "distance",
        "track",
        reserved=("shape", "velocity", "effort", "smoothness"),
    ),
]


class Optimizer(Spec):
    method: Literal["adam", "lbfgs"] = "adam"
    iterations: Count = Field(100, ge=0)
    learning_rate: Number = Field(0.05, gt=0)
    """Adam's step, or the first step of L-BFGS, as a fraction of each parameter's span."""


class Job(FileSpec):
    """An inverse problem."""

    reserved = ("cases", "randomize")

    scene: Annotated[
        Scene,
        WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}]}),
    ]
    """The path of a scene file, or the scene itself."""
    parameters: dict[Name, Parameter] = Field(min_length=1)
    objective: tuple[Term, ...] = Field(min_length=1)
    """Terms whose weighted sum is made as small as possible."""
    optimizer: Optimizer = Optimizer()

    @field_validator("optimizer", mode="before")
    @classmethod
    def _refuse_reserved_values(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise refusal(f"a list of stages {NOT_YET}")
        if isinstance(value, dict) and value.get("method") == "cma":
            raise refusal(f"'cma' {NOT_YET}", "method", fix="Use adam or lbfgs.")
        return value
