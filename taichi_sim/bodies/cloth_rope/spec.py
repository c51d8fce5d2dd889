"""Cloth and rope: their shapes, materials, pins and muscles."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, Tag, ValidationInfo, model_validator

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.constraints import Load, Pin, Tendon
from taichi_sim.scene.fields import SizeField
from taichi_sim.scene.lattice import Lattice
from taichi_sim.scene.net_shapes import Grid, Helix, Line, Polyline
from taichi_sim.scene.patterns import Pattern
from taichi_sim.scene.shapes import Mesh, Shape
from taichi_sim.scene.signals import ScalarSignal
from taichi_sim.scene.spec import (
    Direction,
    Name,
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
from taichi_sim.scene.thin_materials import ClothMaterial, RopeMaterial

Sheet = Annotated[
    Annotated[Grid, Tag(tag("grid"))]
    | Annotated[Mesh, Tag(tag("mesh"))]
    | Annotated[Pattern, Tag(tag("pattern"))],
    choose(type_of),
    one_of("grid", "mesh", "pattern"),
]
Strand = Annotated[
    Annotated[Line, Tag(tag("line"))]
    | Annotated[Polyline, Tag(tag("polyline"))]
    | Annotated[Helix, Tag(tag("helix"))],
    choose(type_of),
    one_of("line", "polyline", "helix"),
]


class Gripper(Pin):
    """Holds the vertices that are in or on its region at `grab`. The region moves with the pin."""

    reserved = ("axes",)
    axes: ClassVar[None] = None

    grip: ScalarSignal | None = physical(None)
    """How firmly the pin holds: at 0 the vertices are free, and at 1 they follow exactly."""
    direction: Direction | None = None
    """Clamps a rope's tangent to this direction, which points from the rope's start to its end. The
    pin then holds the twist too."""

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


class ClothChamber(Spec):
    """The air inside a closed cloth."""

    reserved = ("region", "at", "volume")

    pressure: ScalarSignal = physical()
    """The pressure above that outside [Pa]."""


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
    """A sheet that stretches, shears and bends, in 3D."""

    honours = (*_ThinSpec.honours, "air.density")
    has_faces = True

    type: Literal["cloth"]
    shape: Sheet
    laid_out_as: Sheet | None = None
    """The shape that regions and markers refer to: `shape` with other dimensions or poses."""
    material: ClothMaterial
    rest_shape: Literal["initial", "straight", "flat"] = "initial"
    """`initial` keeps the given curvature; `straight` and `flat` mean none, as for a pattern."""
    warp: Direction | None = None
    """The direction of the warp threads, where the cloth starts. By default it is a grid's `u`, and
    the direction in which a mesh's first UV coordinate grows."""
    elements: Literal["auto", "shell", "springs"] = "auto"
    """A rectangular grid may be made of springs. They are faster, but resist a drape across their
    threads. `auto` takes them only where that cannot happen."""
    chambers: dict[Name, ClothChamber] = Field({}, max_length=1)

    @model_validator(mode="before")
    @classmethod
    def _is_3d(cls, data: Any, info: ValidationInfo) -> Any:
        if context(info).dimensions != 3:
            raise refusal("cloth needs a 3D scene", "type", fix="In 2D, use a rope.")
        is_sewn = isinstance(data, dict) and type_of(data.get("shape")) == "pattern"
        return {"rest_shape": "flat"} | data if is_sewn else data

    @model_validator(mode="after")
    def _suits_its_shape(self) -> "Cloth":
        given = {
            "warp": self.warp,
            "lattice": self.lattice,
            "rest_shape": self.rest_shape == "initial",
        }
        for key in (key for key in given if given[key] and isinstance(self.shape, Pattern)):
            raise refusal("is not for a pattern, whose flat panels set the cloth's rest", key)
        for name, pin in self.pins.items():
            if pin.direction is not None:
                fix = "To clamp cloth, pin two rows of vertices."
                raise refusal("is for a rope", "pins", name, "direction", fix=fix)
        return self


class Rope(_ThinSpec):
    """A rope, a cable or a wire. It stretches and bends, and in 3D it twists."""

    quantities = optional_quantities = ("directors", "director_rates")

    type: Literal["rope"]
    shape: Strand
    laid_out_as: Strand | None = None
    """The shape that regions and markers refer to: `shape` with other dimensions or poses."""
    material: RopeMaterial
    rest_shape: Literal["straight", "initial"] = "straight"
    """`initial` keeps the given curvature, and is the default for a helix."""
    normal: Direction | None = None
    """The first director at the rope's start, which sets how a flat section lies and to which side
    `rest_curvature` bends. By default it is towards y, or towards x if the rope starts along y."""

    @model_validator(mode="before")
    @classmethod
    def _keeps_its_coil(cls, data: Any) -> Any:
        is_coiled = isinstance(data, dict) and type_of(data.get("shape")) == "helix"
        return {"rest_shape": "initial"} | data if is_coiled else data

    @model_validator(mode="after")
    def _can_be_clamped(self) -> "Rope":
        if self.normal and len(self.normal) == 2:
            raise refusal("needs a 3D scene", "normal")
        for name, pin in self.pins.items():
            if pin.direction is not None and self.material.bending_stiffness == 0:
                cause = "has no effect on a rope without `bending_stiffness`"
                raise refusal(cause, "pins", name, "direction")
        return self
