"""Solids, and the parts that act on them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, model_validator

from taichi_sim.materials.models import MODELS, RUBBERS
from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.constraints import Chamber, Load, MaterialPin, Muscle, Tendon
from taichi_sim.scene.fields import PoissonField, PositiveField, SizeField
from taichi_sim.scene.lattice import Lattice
from taichi_sim.scene.materials import Material, MaterialChange, require_fitting
from taichi_sim.scene.settings import AutoOrPositive
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.signals import ScalarSignal
from taichi_sim.scene.spec import Name, Number, Spec, Vector, by_default, context, physical, refusal

Positive = Annotated[Number, Field(gt=0)]


class Relaxation(Spec):
    """A Prony series. The material's constants are those of a sudden strain."""

    fractions: tuple[Annotated[Number, Field(gt=0, lt=1)], ...] = physical(
        min_length=1, max_length=6
    )
    """The share of the shear stress that each term lets go."""
    times: tuple[Positive, ...] = physical()
    """The time [s] in which each term falls to 1/e."""

    @model_validator(mode="after")
    def _leaves_a_solid(self) -> "Relaxation":
        if len(self.times) != len(self.fractions):
            raise refusal("needs one number for each of `fractions`", "times")
        if sum(self.fractions) >= 1:
            raise refusal("must add up to less than 1, or the solid would flow away", "fractions")
        return self


class SolidMaterialChange(MaterialChange):
    """The keys in which a region differs from its solid."""

    reserved = ()

    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient of friction against everything that the material touches."""
    relaxation: Relaxation | None = None


class SolidMaterial(Material):
    """An elastic model with its constants. The constants of other models are refused."""

    reserved = ()
    for_rubber = {"poisson_ratio": 0.499}

    poisson_ratio: PoissonField | None = physical(0.3)
    """Poisson's ratio. The default is 0.499 for the models of rubber."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient of friction against everything that the material touches."""
    relaxation: Relaxation | None = None


def _default_ratio(material: Any) -> float | None:
    """Returns the Poisson's ratio that a material, as it is written, has by default, if any."""
    if not isinstance(material, dict) or "poisson_ratio" in material:
        return None
    model = MODELS.get(str(material.get("model", "neo_hookean")))
    if not (model and model.is_built_in and model.energy):
        return None
    usual = SolidMaterial.model_fields["poisson_ratio"].default
    return SolidMaterial.for_rubber["poisson_ratio"] if model in RUBBERS else usual


class SolidRegion(Spec):
    """A part with another material, or with smaller elements. The later region's keys win."""

    region: Shape
    material: SolidMaterialChange = SolidMaterialChange()
    element_size: Positive | None = None
    """The elements' edge length there [m]."""

    @model_validator(mode="after")
    def _differs(self) -> "SolidRegion":
        if not (self.element_size or self.material.model or self.material.numbers):
            raise refusal("needs a `material` or an `element_size`")
        return self


class LayerMaterial(Spec):
    """A sheet that resists stretch and shear alike in all directions, but not bending."""

    reserved = ("bending_stiffness", "shear_stiffness", "thickness", "damping")

    stretch_stiffness: PositiveField = physical()
    """Young's modulus times the thickness [N/m]."""
    poisson_ratio: PoissonField = physical(0.3)
    area_density: SizeField = physical(0.0)
    """Mass per area [kg/m²]."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient; by default the solid's."""


class BondedLayer(Spec):
    """Paper or fabric, bonded to the outer faces that lie inside or on the region."""

    region: Shape
    material: LayerMaterial


class Fibre(Spec):
    """A thread that is wound on the outside, around an axis within the body. It only pulls."""

    start: Vector = Field(alias="from")
    end: Vector = Field(alias="to")
    pitch: Positive
    """How far it advances along the axis in one turn [m]."""
    both_ways: Annotated[bool, Field(strict=True)] = False
    """Whether a left-handed thread crosses the right-handed one, which prevents twist."""
    stiffness: Number = physical(gt=0)
    """The thread's axial stiffness EA [N]."""

    @model_validator(mode="after")
    def _can_be_wound(self, info: ValidationInfo) -> "Fibre":
        if context(info).dimensions != 3:
            raise refusal("a wound thread needs a 3D scene")
        if self.start == self.end:
            raise refusal("must differ from `from`", "to")
        return self


class SolidChamber(Chamber):
    """A cavity with a given pressure, or with a given volume of liquid."""

    pressure: ScalarSignal | None = physical(None)  # type: ignore[assignment]
    """The pressure above that outside [Pa]. It may be negative."""
    volume: ScalarSignal | None = physical(None)
    """The volume that is added [m³], in place of `pressure`, which then follows."""

    @model_validator(mode="after")
    def _has_one_drive(self) -> "SolidChamber":
        if (self.pressure is None) == (self.volume is None):
            raise refusal("needs either a `pressure` or a `volume`")
        return self


class SurfacePressure(Spec):
    """A pressure on the outer faces inside or on the region. It follows them as they turn."""

    region: Shape
    pressure: ScalarSignal = physical()
    """[Pa]. A positive one pushes on the faces."""


class EmbeddedTendon(Tendon):
    """A massless cable. It is fixed at its ends, and slides freely through the points between."""

    via: tuple[Vector, ...] = Field(min_length=2)
    """The points of the body [m] that the cable runs through."""


class FiniteElementSolid(BodySpec):
    """An elastic body of finite elements, for thin walls, rubber and slow loads."""

    reserved = ("angular_velocity", "occupancy")
    point_name = "nodes"
    quantities = ("deformations", "stresses")
    honours: ClassVar[tuple[str, ...]] = ("integrator",)
    has_faces = needs_implicit_steps = True

    type: Literal["solid"]
    shape: Shape
    laid_out_as: Shape | None = None
    """A copy of `shape` with other dimensions or poses, which regions and markers refer to."""
    lattice: Lattice | None = None
    element_size: AutoOrPositive = "auto"
    """The elements' edge length [m]. `auto` follows the body's thickness."""
    material: SolidMaterial
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The velocity at the start [m/s]; zero by default."""
    self_collision: Annotated[bool, Field(strict=True)] = True
    regions: dict[Name, SolidRegion] = {}
    layers: dict[Name, BondedLayer] = {}
    fibres: dict[Name, Fibre] = {}
    muscles: dict[Name, Muscle] = {}
    chambers: dict[Name, SolidChamber] = {}
    pressures: dict[Name, SurfacePressure] = {}
    tendons: dict[Name, EmbeddedTendon] = {}
    loads: dict[Name, Load] = {}
    pins: dict[Name, MaterialPin] = {}

    @model_validator(mode="before")
    @classmethod
    def _fill_ratios(cls, data: Any) -> Any:
        """A region of another model takes that model's default ratio, unless its body gives one."""
        regions = data.get("regions") if isinstance(data, dict) else None
        if not isinstance(regions, dict) or not (ratio := _default_ratio(data.get("material"))):
            return data

        def filled(region: Any) -> Any:
            own = region.get("material") if isinstance(region, dict) else None
            if not (isinstance(own, dict) and "model" in own) or _default_ratio(own) in (
                ratio,
                None,
            ):
                return region
            return region | {"material": own | {"poisson_ratio": _default_ratio(own)}}

        return data | {"regions": {name: filled(each) for name, each in regions.items()}}

    @model_validator(mode="after")
    def _is_elastic(self) -> "FiniteElementSolid":
        holders: dict[tuple, MaterialChange] = {(): self.material}
        holders |= {("regions", name): each.material for name, each in self.regions.items()}
        for key, material in holders.items():
            model = MODELS[material.model or self.material.model]
            if not model.energy or model.yields(3):
                fix = "Use `type: mpm`."
                if not (model.is_built_in or model.energy):
                    fix = "Give `ts.register_material` its `energy`, or use `type: mpm`."
                cause = f"'{model.name}' has no elastic energy, which a solid needs"
                raise refusal(cause, *key, "material", "model", fix=fix)
        require_fitting(self.material, self.regions)
        return self
