"""Signals: values that may vary in time. Each holds its end values outside its range."""

from itertools import pairwise
from typing import Annotated, Any, Generic, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, Tag, ValidationInfo, model_validator

from taichi_sim.scene.policies import Policy
from taichi_sim.scene.spec import (
    Count,
    File,
    Number,
    Spec,
    Text,
    Vector,
    choose,
    context,
    one_of,
    physical,
    refusal,
    require_nested,
    tag,
    type_of,
)

Value = TypeVar("Value")


class Keyframes(Spec, Generic[Value]):
    type: Literal["keyframes"]
    times: tuple[Number, ...] = Field(min_length=1)
    """Rising times [s]."""
    values: tuple[Value, ...] = physical()
    """One value for each time."""
    interpolation: Literal["linear", "cubic"] = "linear"
    """`cubic` is the spline that starts and ends at rest."""

    @model_validator(mode="after")
    def _pairs_up(self) -> "Keyframes[Value]":
        if len(self.values) != len(self.times):
            raise refusal(f"has {len(self.values)} values for {len(self.times)} times", "values")
        if any(later <= earlier for earlier, later in pairwise(self.times)):
            raise refusal("must rise from each time to the next", "times")
        return self


class Waves(Spec, Generic[Value]):
    """offset + Σₖ amplitudes[k] sin(2π (k + 1) frequency t + phases[k])."""

    type: Literal["waves"]
    frequency: Number = physical(gt=0)
    """The frequency of the first harmonic [Hz]."""
    amplitudes: tuple[Value, ...] = physical(min_length=1)
    """One value for each harmonic."""
    phases: tuple[Number, ...] | None = physical(None)
    """One angle [degrees] for each harmonic; zero by default."""
    offset: Value | None = physical(None)
    """Zero by default."""
    squash: Literal["tanh"] | None = None
    """Keeps the sum between -1 and 1."""

    @model_validator(mode="before")
    @classmethod
    def _fill_zeros(cls, data: Any) -> Any:
        amplitudes = data.get("amplitudes") if isinstance(data, dict) else None
        if not isinstance(amplitudes, list) or not amplitudes:
            return data
        offset = [0.0] * len(amplitudes[0]) if isinstance(amplitudes[0], list) else 0.0
        given = {key: value for key, value in data.items() if value is not None}
        return {"phases": [0.0] * len(amplitudes), "offset": offset} | given

    @model_validator(mode="after")
    def _pairs_up(self) -> "Waves[Value]":
        if self.phases is not None and len(self.phases) != len(self.amplitudes):
            counts = f"{len(self.phases)} phases for {len(self.amplitudes)} amplitudes"
            raise refusal(f"has {counts}", "phases")
        return self


class Table(Spec):
    """Rows of a CSV file with a `time` column, joined by straight lines."""

    type: Literal["table"]
    file: File
    columns: tuple[Text, ...] | None = Field(None, min_length=1)
    """One column for each component; by default those named by axis, or else all but `time`."""
    marker: Text | None = None
    """Follow this marker of a `time,marker,x,y,z` table."""
    relative: bool = False
    """Subtract the first row."""
    scale: Number = physical(1.0)
    """Multiplies every value."""
    convert: bool | None = None
    """Whether to convert the table's units; by default yes, unless `scale` is just that factor.
    A column that `columns` names without its unit is always converted."""

    @model_validator(mode="after")
    def _selects_once(self) -> "Table":
        if self.columns is not None and self.marker is not None:
            raise refusal("give `columns` or `marker`, not both", "marker")
        return self


class ScalarKeyframes(Keyframes[Number]):
    """Keyframes of one number."""


class VectorKeyframes(Keyframes[Vector]):
    """Keyframes of a vector."""


class ForceField(Keyframes[Any]):
    """A force that varies smoothly in time, and over a lattice around its load's region."""

    type: Literal["field"]  # type: ignore[assignment]
    points: tuple[Annotated[Count, Field(ge=1, le=8)], ...]
    """The number of control points along each axis. With 1, nothing varies along that axis."""
    values: tuple[Any, ...] = physical(())
    """For each time, a vector [N] for each control point, in lists nested by x, y and z; zero by
    default. Where all are equal, that is the total force."""
    interpolation: Literal["linear", "cubic"] = "cubic"
    """`cubic` is the spline that starts and ends at rest."""

    @model_validator(mode="before")
    @classmethod
    def _fill_zeros(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("values") is not None:
            return data
        counts, times = data.get("points"), data.get("times")
        if not (isinstance(counts, list) and isinstance(times, list) and len(counts) <= 3):
            return data
        if not all(type(count) is int and 1 <= count <= 8 for count in counts):
            return data
        return data | {"values": np.zeros((len(times), *counts, len(counts))).tolist()}

    @model_validator(mode="after")
    def _fits(self, info: ValidationInfo) -> "ForceField":
        dimensions = context(info).dimensions
        if len(self.points) != dimensions:
            raise refusal(f"needs {dimensions} counts, but has {len(self.points)}", "points")
        require_nested(self.values, (len(self.times), *self.points, dimensions), "values")
        return self


class ScalarWaves(Waves[Number]):
    """Waves of one number."""


class VectorWaves(Waves[Vector]):
    """Waves of a vector."""


_TYPES = one_of("keyframes", "waves", "table", "policy")

ScalarSignal = Annotated[
    Annotated[Number, Tag(tag("constant"))]
    | Annotated[ScalarKeyframes, Tag(tag("keyframes"))]
    | Annotated[ScalarWaves, Tag(tag("waves"))]
    | Annotated[Table, Tag(tag("table"))]
    | Annotated[Policy, Tag(tag("policy"))],
    choose(type_of),
    _TYPES,
]
VectorSignal = Annotated[
    Annotated[Vector, Tag(tag("constant"))]
    | Annotated[VectorKeyframes, Tag(tag("keyframes"))]
    | Annotated[VectorWaves, Tag(tag("waves"))]
    | Annotated[Table, Tag(tag("table"))]
    | Annotated[Policy, Tag(tag("policy"))],
    choose(type_of),
    _TYPES,
]
LoadSignal = Annotated[
    Annotated[VectorSignal, Tag(tag("even"))] | Annotated[ForceField, Tag(tag("field"))],
    choose(lambda value: "field" if type_of(value) == "field" else "even"),
    one_of("keyframes", "waves", "table", "policy", "field"),
]


def refuse_jumps(spec: Spec) -> None:
    """Refuses a constant `motion` or `rotation` other than zero, which would jump at t = 0."""
    for key, what in (("motion", "displacement"), ("rotation", "rotation")):
        value = getattr(spec, key, None)
        if isinstance(value, float | tuple) and value not in (0, (0, 0), (0, 0, 0)):
            fix = "Use keyframes that start from zero."
            raise refusal(f"a constant {what} would be a jump at t = 0", key, fix=fix)


def _kind_of_angle(value: Any) -> str:
    """Returns "scalar" or "vector". An angle is one number in 2D, and a vector in 3D."""
    rows = value.get("values", value.get("amplitudes")) if isinstance(value, dict) else [value]
    vector = isinstance(value, VectorKeyframes | VectorWaves) or (
        isinstance(rows, list) and any(isinstance(row, list | tuple) for row in rows)
    )
    return "vector" if vector else "scalar"


def _angle_fits_dimensions(value: Any, info: ValidationInfo) -> Any:
    wanted = "vector" if context(info).dimensions == 3 else "scalar"
    if type_of(value) not in ("table", "policy") and _kind_of_angle(value) != wanted:
        raise refusal("needs three numbers for each value in 3D, and one in 2D")
    return value


AngleSignal = Annotated[
    Annotated[ScalarSignal, Tag(tag("scalar"))] | Annotated[VectorSignal, Tag(tag("vector"))],
    choose(_kind_of_angle),
    BeforeValidator(_angle_fits_dimensions),
]
