"""A scene's sensors. Each is placed where the bodies are in their `shape`, and rides `on` one."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, Tag, ValidationInfo, model_validator

from taichi_sim.scene.calibration import read_calibration
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.spec import (
    Count,
    Direction,
    File,
    Number,
    OneOrMany,
    Reference,
    Spec,
    Vector,
    choose,
    context,
    one_of,
    physical,
    refusal,
    tag,
    type_of,
)

PICTURES = {"mask": (), "depth": (), "color": (3,)}
"""The shape of one pixel in each of a camera's pictures."""

Positive = Annotated[Number, Field(gt=0)]
Focal = Annotated[Number, Field(ge=1)]
"""Under a pixel, a focal length is in another unit, such as metres."""
Pixels = Annotated[Count, Field(ge=2, le=16_384)]
Taxels = Annotated[Count, Field(ge=1, le=64)]
InSpace = tuple[Number, Number, Number]


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


def _unturned(value: Any, info: ValidationInfo) -> Any:
    return np.zeros((3,) * (context(info).dimensions == 3)).tolist() if value is None else value


class _Calibrated(Spec):
    calibration: File


class Pinhole(Spec):
    """A camera. As in OpenCV, its x is right, y down and z forward, and the centre of the top left
    pixel is at 0, 0. It has three coordinates also in a 2D scene, which lies at z = 0."""

    # `size` and `focal` may come from a `calibration`.
    model_config = ConfigDict(json_schema_extra={"required": ["type", "position", "look_at"]})

    type: Literal["camera"]
    size: tuple[Pixels, Pixels]
    """The picture's width and height [pixels]."""
    focal: Annotated[tuple[Focal, Focal], BeforeValidator(_as_pair, Focal | tuple[Focal, Focal])]
    """The focal lengths in x and y [pixels], or one for both."""
    center: tuple[Number, Number] | None = None
    """The principal point [pixels]; by default the picture's middle."""
    distortion: tuple[Number, ...] = ()
    """OpenCV's k1, k2, p1, p2, and then any of k3, k4, k5 and k6."""
    calibration: File | None = None
    """OpenCV's or ROS's YAML or JSON, in place of `size`, `focal`, `center` and `distortion`."""
    position: InSpace = physical()
    """[m]"""
    look_at: InSpace = physical()
    """A point on its optical axis [m]."""
    up: InSpace | None = None
    """The direction that is up in the picture; by default opposite to gravity, or else y."""
    rotate: InSpace = physical((0.0, 0.0, 0.0))
    """A further turn about its own x, y and z [degrees], as a rotation vector."""
    on: Reference | None = None
    """A body or a link that carries it; by default it is fixed."""
    time_offset: Number = physical(0.0)
    """Added to its footage's times [s]."""

    @model_validator(mode="before")
    @classmethod
    def _read_calibration(cls, data: Any, info: ValidationInfo) -> Any:
        if not (isinstance(data, dict) and data.get("calibration")):
            return data
        found = read_calibration(
            _Calibrated.model_validate(
                {"calibration": data["calibration"]}, context=info.context
            ).calibration
        )
        for key in (key for key in found if data.get(key) is not None):
            raise refusal("is in the `calibration` too", key, fix="Give only one of them.")
        return data | found | {"calibration": None}

    @model_validator(mode="after")
    def _makes_sense(self) -> "Pinhole":
        if self.position == self.look_at:
            raise refusal("is the camera's own `position`", "look_at")
        if len(self.distortion) not in (0, 4, 5, 8):
            raise refusal(f"needs 4, 5 or 8 numbers, but has {len(self.distortion)}", "distortion")
        return self


class _Gauge(Spec):
    """A sensor whose reading is a few numbers."""

    on: Reference
    """A body, or a link as `robot.link`."""
    noise: OneOrMany = 0.0
    """The standard deviation of white noise, in the reading's units: one, or one per component."""
    time_offset: Number = physical(0.0)
    """Added to the times [s] of its table, in a `sensor` objective."""

    def shape(self, dimensions: int) -> tuple[int, ...]:
        """Returns the shape of one reading."""
        return ()

    @model_validator(mode="after")
    def _has_a_noise_for_each_component(self, info: ValidationInfo) -> "_Gauge":
        count = (1, *self.shape(context(info).dimensions))[-1]
        if np.size(self.noise) not in (1, count) or np.min(self.noise) < 0:
            raise refusal(f"must be 1 or {count} numbers of at least 0", "noise")
        return self


class Imu(_Gauge):
    """An accelerometer [m/s²], which reads +g upwards at rest, and a gyroscope [rad/s], in their
    own axes: ax, ay, az, gx, gy, gz, or in 2D ax, ay, gz."""

    type: Literal["imu"]
    at: Vector
    """[m]"""
    rotate: Annotated[OneOrMany, BeforeValidator(_unturned)] = physical(None, validate_default=True)
    """Degrees about x, then y, then z, that turn the world's axes into its own; in 2D one angle."""
    bias: tuple[Number, ...] | None = physical(None)
    """Added to the reading."""

    def shape(self, dimensions: int) -> tuple[int, ...]:
        return (3 * dimensions - 3,)

    @model_validator(mode="after")
    def _fits(self, info: ValidationInfo) -> "Imu":
        dimensions = context(info).dimensions
        if np.shape(self.rotate) != (3,) * (dimensions == 3):
            raise refusal("needs three angles in 3D, and one in 2D", "rotate")
        if self.bias is not None and np.shape(self.bias) != self.shape(dimensions):
            raise refusal(f"needs {self.shape(dimensions)[0]} numbers", "bias")
        return self


class TactilePad(_Gauge):
    """A map of the pressure and the two shears [Pa] that contact puts on a part of a surface."""

    type: Literal["tactile"]
    region: Shape
    """The part of the body whose surface it covers."""
    resolution: tuple[Taxels, Taxels] = (8, 8)
    """The number of taxels along its first and its second axis."""
    normal: Direction | None = None
    """The direction that it faces; by default the mean normal of the surface in the region."""
    along: Direction | None = None
    """Its first axis; by default the first of x, y and z that is not nearest to `normal`."""
    thickness: Positive | None = None
    """On any body but a solid, the gap [m] over which the pressure falls to 1/e; by default a
    twentieth of a taxel's width."""

    def shape(self, dimensions: int) -> tuple[int, ...]:
        return (*self.resolution, 3)

    @model_validator(mode="before")
    @classmethod
    def _is_in_space(cls, data: Any, info: ValidationInfo) -> Any:
        if context(info).dimensions == 2:
            raise refusal("a tactile pad needs a scene in 3D", "type")
        return data


class StrainGauge(_Gauge):
    """The change in the length of a path in the material, over its length at rest."""

    type: Literal["strain"]
    via: tuple[Vector, ...] = Field(min_length=2)
    """The path's corners [m]."""

    @model_validator(mode="after")
    def _has_length(self) -> "StrainGauge":
        if not np.diff(self.via, axis=0).any(axis=1).all():
            raise refusal("has the same point twice in a row", "via")
        return self


Sensor = Annotated[
    Annotated[Pinhole, Tag(tag("camera"))]
    | Annotated[Imu, Tag(tag("imu"))]
    | Annotated[TactilePad, Tag(tag("tactile"))]
    | Annotated[StrainGauge, Tag(tag("strain"))],
    choose(type_of),
    one_of("camera", "imu", "tactile", "strain"),
]
