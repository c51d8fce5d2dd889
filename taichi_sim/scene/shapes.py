"""Shapes, which describe bodies, regions and colliders alike. Lengths are in metres."""

from typing import Annotated, Any, Literal

from pydantic import Field, Tag, ValidationInfo, field_validator, model_validator

from taichi_sim.scene.spec import (
    Direction,
    File,
    Number,
    OneOrMany,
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


class Placed(Spec):
    rotate: OneOrMany | None = physical(None)
    """Degrees about x, then y, then z, around the origin. In 2D it is one angle, anticlockwise."""
    translate: Vector | None = physical(None)
    """A displacement [m], applied after `rotate`."""

    @field_validator("rotate")
    @classmethod
    def _angles_fit_dimensions(
        cls, angles: OneOrMany | None, info: ValidationInfo
    ) -> OneOrMany | None:
        count = len(angles) if isinstance(angles, tuple) else 1
        needed, wording = (3, "three angles") if context(info).dimensions == 3 else (1, "one angle")
        if angles is not None and count != needed:
            raise refusal(f"needs {wording} in degrees")
        return angles


class Box(Placed):
    type: Literal["box"]
    min: Vector = physical()
    """The lowest corner [m]."""
    max: Vector = physical()
    """The highest corner [m]."""

    @model_validator(mode="after")
    def _has_volume(self) -> "Box":
        require_ordered(self.min, self.max)
        return self


class Sphere(Placed):
    """A ball; in 2D a disc."""

    type: Literal["sphere"]
    center: Vector = physical()
    radius: Number = physical(gt=0)


class Capsule(Placed):
    """A capsule has round ends and a cylinder flat ones; in 2D a cylinder is a rectangle."""

    type: Literal["capsule", "cylinder"]
    start: Vector = physical(alias="from")
    end: Vector = physical(alias="to")
    radius: Number = physical(gt=0)

    @model_validator(mode="after")
    def _has_axis(self) -> "Capsule":
        if self.start == self.end:
            raise refusal("must differ from `from`", "to")
        return self


class Plane(Placed):
    """A half-space: everything behind a plane."""

    type: Literal["plane"]
    point: Vector = physical()
    normal: Direction = physical()
    """Points out of the solid side."""


class Imported(Placed):
    file: File
    units: Literal["m", "cm", "mm", "in"] | None = None
    """The length of one unit of a mesh, or of one pixel."""
    scale: Number | None = Field(None, gt=0)
    """The length [m] of one unit of a mesh, or of one pixel."""
    size: Number | None = Field(None, gt=0)
    """The longest side [m] of the bounding box, before `rotate`."""
    center: Vector | None = None
    """Where the centre of the bounding box goes [m], after `rotate` and before `translate`."""

    @property
    def sized_by(self) -> list[str]:
        return [key for key in ("units", "scale", "size") if getattr(self, key) is not None]

    @model_validator(mode="after")
    def _is_sized_once(self) -> "Imported":
        if len(self.sized_by) > 1:
            raise refusal("give only one of `units`, `scale` and `size`", self.sized_by[1])
        return self


class Mesh(Imported):
    """In 3D: the inside of a surface mesh (OBJ, STL, PLY, OFF, glTF or GLB), a STEP file's solids,
    or tetrahedra (VTK, VTU, MSH or INP)."""

    type: Literal["mesh"]

    @model_validator(mode="before")
    @classmethod
    def _step_has_units(cls, data: Any) -> Any:
        """A STEP file is read in millimetres, whatever unit it states."""
        if not (
            isinstance(data, dict) and str(data.get("file")).lower().endswith((".step", ".stp"))
        ):
            return data
        for key, fitting in (("units", "mm"), ("scale", None)):
            if data.get(key) not in (None, fitting):
                raise refusal("a STEP file states its own units", key, fix="Leave it out.")
        return data if data.get("size") else data | {"units": "mm"}

    @model_validator(mode="after")
    def _is_3d(self, info: ValidationInfo) -> "Mesh":
        if context(info).dimensions != 3:
            raise refusal("a mesh needs a 3D scene", "type", fix="In 2D, use an image.")
        return self


class Image(Imported):
    """A mask in a picture, in 2D. The picture's lower left corner is the origin."""

    type: Literal["image"]
    solid: Literal["auto", "dark", "light", "opaque"] = "auto"
    """Which pixels are material. `auto` takes those unlike the border, in opacity or else tone."""

    @model_validator(mode="after")
    def _is_2d_and_sized(self, info: ValidationInfo) -> "Image":
        if context(info).dimensions != 2:
            raise refusal("an image needs `dimensions: 2`", "type")
        if not self.sized_by:
            raise refusal("an image needs a `size` or a `scale`, since pixels have no length")
        return self


class Combination(Placed):
    """The union of shapes, or the first shape minus all the others."""

    type: Literal["union", "difference"]
    of: tuple["Shape", ...] = Field(min_length=1)


def turns_about_its_box(shape: object) -> bool:
    """Returns whether a mesh or image has a `center`, so that its `rotate` has no gradient."""
    return isinstance(shape, Imported) and shape.center is not None


def require_ordered(low: tuple[float, ...], high: tuple[float, ...]) -> None:
    for axis, start, end in zip("xyz", low, high, strict=False):
        if end <= start:
            raise refusal(f"must be above `min`, but along {axis} {end:g} <= {start:g}", "max")


_SHARED_SPECS = {"cylinder": "capsule", "difference": "union"}

Shape = Annotated[
    Annotated[Box, Tag(tag("box"))]
    | Annotated[Sphere, Tag(tag("sphere"))]
    | Annotated[Capsule, Tag(tag("capsule"))]
    | Annotated[Plane, Tag(tag("plane"))]
    | Annotated[Mesh, Tag(tag("mesh"))]
    | Annotated[Image, Tag(tag("image"))]
    | Annotated[Combination, Tag(tag("union"))],
    choose(lambda value: _SHARED_SPECS.get(type_of(value), type_of(value))),
    one_of("box", "sphere", "capsule", "cylinder", "plane", "mesh", "image", "union", "difference"),
]
Combination.model_rebuild()
