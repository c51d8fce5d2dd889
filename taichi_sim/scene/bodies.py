"""Bodies, their materials, and the parts that act on them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from taichi_sim.scene.fields import PoissonField, PositiveField, ShareField, SizeField
from taichi_sim.scene.lattice import Lattice
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.signals import ScalarSignal, VectorSignal
from taichi_sim.scene.spec import (
    NOT_YET,
    Count,
    Direction,
    Name,
    Number,
    Spec,
    Vector,
    by_default,
    physical,
    refusal,
)

MaterialModel = Literal["neo_hookean", "corotated"]
_RESERVED_MODELS = ("yeoh", "plasticine", "sand", "snow", "fluid")


class _MaterialKeys(Spec):
    reserved = ("yield_stress", "friction_angle", "cohesion", "bulk_modulus")

    @model_validator(mode="before")
    @classmethod
    def _refuse_reserved_values(cls, data: Any) -> Any:
        for key, value in data.items() if isinstance(data, dict) else ():
            if key == "model" and value in _RESERVED_MODELS:
                raise refusal(f"'{value}' {NOT_YET}", key, fix="Use neo_hookean or corotated.")
        return data


class Material(_MaterialKeys):
    model: MaterialModel = "neo_hookean"
    youngs_modulus: PositiveField = physical()
    """[Pa]"""
    poisson_ratio: PoissonField = physical(0.3)
    density: PositiveField = physical(1000.0)
    """[kg/m³]"""
    viscosity: SizeField = physical(0.0)
    """[Pa·s]"""
    friction: SizeField | None = physical(None)
    """Coulomb's coefficient against colliders and rough walls."""


class MaterialChange(_MaterialKeys):
    """The keys in which a region differs from its body."""

    model: MaterialModel | None = None
    youngs_modulus: PositiveField | None = physical(None)
    poisson_ratio: PoissonField | None = physical(None)
    density: PositiveField | None = physical(None)
    viscosity: SizeField | None = physical(None)
    friction: SizeField | None = physical(None)


class Region(Spec):
    """A part with another material. Where regions overlap, the later one's keys win."""

    region: Shape
    material: MaterialChange


class Muscle(Spec):
    """Fibres that pull with `strength` times `signal` on each unit of rest cross-section."""

    region: Shape
    direction: Direction = physical()
    """Of the fibres at rest. They turn with the material."""
    strength: SizeField = physical()
    """[Pa]. As a field, it is the muscle's layout."""
    signal: ScalarSignal = physical()
    """+1 contracts, -1 extends."""


class Load(Spec):
    """A force or an added mass, spread over a region by volume."""

    region: Shape
    force: VectorSignal | None = physical(None)
    """[N], in the world's frame."""
    mass: Number | None = physical(None, ge=0)
    """[kg]"""

    @model_validator(mode="after")
    def _acts(self) -> "Load":
        if self.force is None and self.mass is None:
            raise refusal("needs a `force` or a `mass`")
        return self


class Pin(Spec):
    """Imposes its velocity on the grid nodes inside or on its region, which moves with it."""

    reserved: ClassVar[tuple[str, ...]] = (
        "rotation",
        "pivot",
        "grab",
        "release",
        "grip",
        "direction",
    )

    region: Shape
    motion: VectorSignal | None = None
    """The displacement from the start [m]; by default the pin is fixed."""

    @model_validator(mode="after")
    def _starts_in_place(self) -> "Pin":
        if isinstance(self.motion, tuple) and any(self.motion):
            fix = "Use keyframes that start from zero."
            raise refusal("a constant displacement would be a jump at t = 0", "motion", fix=fix)
        return self


class MpmBody(Spec):
    """A solid simulated with the material point method."""

    reserved = ("chambers", "tendons", "group", "angular_velocity")

    type: Literal["mpm"]
    shape: Shape
    laid_out_as: Shape | None = None
    """`shape` with other dimensions or poses: the one that regions and markers refer to."""
    lattice: Lattice | None = None
    occupancy: ShareField = physical(1.0)
    """1 is solid and 0 is empty. Mass, stiffness and all else go with its cube."""
    material: Material
    particles_per_cell: Count | None = Field(None, ge=1, le=1000)
    """By default 4 in 2D and 8 in 3D."""
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """At the start [m/s]; zero by default."""
    regions: dict[Name, Region] = {}
    muscles: dict[Name, Muscle] = {}
    loads: dict[Name, Load] = {}
    pins: dict[Name, Pin] = {}
