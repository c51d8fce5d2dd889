"""Cloth and rope: their shapes, materials, pins and muscles."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, Tag, ValidationInfo, model_validator

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.constraints import Load, Pin, Tendon
from taichi_sim.scene.fields import PositiveField, SizeField
from taichi_sim.scene.lattice import Lattice
from taichi_sim.scene.net_shapes import Grid, Line, Polyline
from taichi_sim.scene.shapes import Mesh, Shape
from taichi_sim.scene.signals import ScalarSignal
from taichi_sim.scene.spec import (
    Direction,
    Name,
    Number,
    Spec,
    Vector,
    by_default,
    choose,
    context,
    one_of,
    physical,
    refusal,
    tag,
    type_of,
)

Positive = Annotated[Number, Field(gt=0)]
Sheet = Annotated[
    Annotated[Grid, Tag(tag("grid"))] | Annotated[Mesh, Tag(tag("mesh"))],
    choose(type_of),
    one_of("grid", "mesh"),
]
Strand = Annotated[
    Annotated[Line, Tag(tag("line"))] | Annotated[Polyline, Tag(tag("polyline"))],
    choose(type_of),
    one_of("line", "polyline"),
]


class _ThinMaterial(Spec):
    damping: SizeField = physical(1e-4)
    """Stiffness-proportional damping [s]. It does not damp rigid motion."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient."""


class ClothMaterial(_ThinMaterial):
    area_density: PositiveField = physical()
    """Mass per area [kg/m²]."""
    stretch_stiffness: Annotated[
        Annotated[PositiveField, Tag(tag("one"))]
        | Annotated[tuple[Positive, Positive], Tag(tag("two"))],
        choose(lambda value: "two" if isinstance(value, list | tuple) else "one"),
    ] = physical()
    """Resistance to stretch [N/m]. A grid also takes two values: [along u, along v]."""
    shear_stiffness: SizeField | None = physical(None)
    """For a grid [N/m]. By default a tenth of the stretch stiffness, and less for oblong cells."""
    bending_stiffness: SizeField = physical(1e-6)
    """Flexural rigidity [N·m]."""
    thickness: Number = physical(0.002, gt=0)
    """How far apart two layers stay [m]."""


class RopeMaterial(_ThinMaterial):
    linear_density: PositiveField = physical()
    """Mass per length [kg/m]."""
    stretch_stiffness: PositiveField = physical()
    """Axial stiffness EA [N]."""
    bending_stiffness: SizeField = physical(0.0)
    """Flexural rigidity EI [N·m²]."""
    radius: Number = physical(0.004, gt=0)
    """The radius of the rope's cross-section [m]."""


class Gripper(Pin):
    """Holds the vertices that are in or on its region at `grab`. The region moves with the pin."""

    reserved = ("axes",)
    axes: ClassVar[None] = None

    grip: ScalarSignal | None = physical(None)
    """How firmly the pin holds: at 0 the vertices are free, and at 1 they follow exactly."""
    direction: Direction | None = None
    """Clamps a rope's tangent to this direction, which points from the rope's start to its end."""

    @model_validator(mode="after")
    def _makes_sense(self) -> "Gripper":
        grips = getattr(self.grip, "values", [self.grip] if isinstance(self.grip, float) else [])
        if not all(0 <= grip <= 1 for grip in grips):
            raise refusal("must be from 0 to 1", "grip")
        return self


class SpringMuscle(Spec):
    """Shortens the rest lengths in its region by `strength` times `signal` over the stiffness."""

    region: Shape
    direction: Direction | None = None
    """Only springs along this direction act; by default all do."""
    strength: SizeField = physical()
    """The tension at a fixed length: [N] on a rope, [N/m] on cloth."""
    signal: ScalarSignal = physical()
    """+1 contracts, -1 extends."""


class Drawstring(Tendon):
    """A massless cable. It is fixed at its ends, and slides freely through the points between."""

    via: tuple[Vector, ...] = Field(min_length=2)
    """The points on the cloth or the rope [m] that the cable runs through."""


class _ThinSpec(BodySpec):
    reserved = ("regions", "occupancy", "angular_velocity")
    point_name = "vertices"
    honours: ClassVar[tuple[str, ...]] = (
        "contact.damping",
        "contact.friction_law",
        "contact.law",
        "contact.static_friction_ratio",
        "integrator",
    )

    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The initial velocity [m/s]; zero by default."""
    lattice: Lattice | None = None
    self_collision: Annotated[bool, Field(strict=True)] = True
    pins: dict[Name, Gripper] = {}
    muscles: dict[Name, SpringMuscle] = {}
    tendons: dict[Name, Drawstring] = {}
    loads: dict[Name, Load] = {}


class Cloth(_ThinSpec):
    """A sheet of masses and springs, in 3D."""

    honours = (*_ThinSpec.honours, "air.density")
    has_faces = True

    type: Literal["cloth"]
    shape: Sheet
    laid_out_as: Sheet | None = None
    """The shape that regions and markers refer to: `shape` with other dimensions or poses."""
    material: ClothMaterial
    rest_shape: Literal["initial", "straight", "flat"] = "initial"
    """`initial` keeps the given curvature; `straight` and `flat` both mean none."""

    @model_validator(mode="before")
    @classmethod
    def _is_3d(cls, data: Any, info: ValidationInfo) -> Any:
        if context(info).dimensions != 3:
            raise refusal("cloth needs a 3D scene", "type", fix="In 2D, use a rope.")
        return data

    @model_validator(mode="after")
    def _suits_its_shape(self) -> "Cloth":
        if isinstance(self.shape, Mesh):
            if isinstance(self.material.stretch_stiffness, tuple):
                raise refusal(
                    "a mesh has no u and v: give one number", "material", "stretch_stiffness"
                )
            if self.material.shear_stiffness is not None:
                raise refusal(
                    "on a mesh it follows from the stretch", "material", "shear_stiffness"
                )
        for name, pin in self.pins.items():
            if pin.direction is not None:
                fix = "To clamp cloth, pin two rows of vertices."
                raise refusal("is for a rope", "pins", name, "direction", fix=fix)
        return self


class Rope(_ThinSpec):
    """A chain of masses and springs. It bends, but does not resist twisting."""

    type: Literal["rope"]
    shape: Strand
    laid_out_as: Strand | None = None
    """The shape that regions and markers refer to: `shape` with other dimensions or poses."""
    material: RopeMaterial
    rest_shape: Literal["straight", "initial"] = "straight"
    """`initial` keeps the given curvature: in 3D its magnitude, but not its plane."""

    @model_validator(mode="after")
    def _can_be_clamped(self) -> "Rope":
        for name, pin in self.pins.items():
            if pin.direction is not None and self.material.bending_stiffness == 0:
                cause = "has no effect on a rope without `bending_stiffness`"
                raise refusal(cause, "pins", name, "direction")
        return self
