"""What an MPM body or a solid is made of."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from taichi_sim.materials.models import MODELS, REQUIRED, RUBBERS
from taichi_sim.scene.fields import (
    AngleField,
    AnyField,
    PartField,
    PoissonField,
    PositiveField,
    SizeField,
)
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.spec import Name, Number, Spec, physical, refusal

COMMON = ("density", "viscosity", "friction", "relaxation")
"""The properties that every material model has."""


def _known(name: str) -> str:
    if name not in MODELS:
        fix = f"{suggest(name, MODELS)} One of your own needs `ts.register_material` first."
        raise refusal(f"unknown model '{name}'", fix=fix)
    return name


ModelName = Annotated[
    str, AfterValidator(_known), WithJsonSchema({"type": "string", "enum": list(MODELS)})
]


class MaterialChange(Spec):
    """The keys in which a region differs from its body."""

    reserved: ClassVar[tuple[str, ...]] = ("relaxation",)

    model: ModelName | None = None
    youngs_modulus: PositiveField | None = physical(None)
    """Young's modulus [Pa]."""
    poisson_ratio: PoissonField | None = physical(None)
    density: PositiveField | None = physical(None)
    viscosity: SizeField | None = physical(None)
    friction: SizeField | None = physical(None)
    """Coulomb's coefficient of friction against everything that the material touches."""
    c1: PositiveField | None = physical(None)
    """`yeoh`: half the shear modulus [Pa]."""
    c2: AnyField | None = physical(None)
    """`yeoh`: the second coefficient [Pa]; 0 by default."""
    c3: AnyField | None = physical(None)
    """`yeoh`: the third coefficient [Pa]; 0 by default."""
    c10: AnyField | None = physical(None)
    """`mooney_rivlin`: the first invariant's coefficient [Pa]."""
    c01: AnyField | None = physical(None)
    """`mooney_rivlin`: the second invariant's coefficient [Pa]."""
    mu: Annotated[tuple[Number, ...], Field(min_length=1, max_length=3)] | None = physical(None)
    """`ogden`: up to three moduli [Pa]. The shear modulus is half the sum of `mu` times `alpha`."""
    alpha: Annotated[tuple[Number, ...], Field(min_length=1, max_length=3)] | None = physical(None)
    """`ogden`: the exponent for each of `mu`."""
    shear_modulus: PositiveField | None = physical(None)
    """`gent`: the shear modulus at rest [Pa]."""
    jm: PositiveField | None = physical(None)
    """`gent`: the value of I₁ - 3 at which the material locks."""
    yield_stress: PositiveField | None = physical(None)
    """`plasticine`: the yield stress in a uniaxial test [Pa]."""
    friction_angle: AngleField | None = physical(None)
    """`sand`: the angle of internal friction [degrees]; 30 by default."""
    cohesion: SizeField | None = physical(None)
    """`sand`: the cohesion [Pa]; 0 by default."""
    critical_compression: PartField | None = physical(None)
    """`snow`: the strain at which it packs; 0.025 by default."""
    critical_stretch: PositiveField | None = physical(None)
    """`snow`: the strain at which it breaks; 0.0075 by default."""
    hardening: SizeField | None = physical(None)
    """`snow`: how fast it stiffens as it packs; 10 by default."""
    bulk_modulus: PositiveField | None = physical(None)
    """`fluid`: the bulk modulus [Pa]."""
    constants: dict[Name, Number] = physical({})
    """The constants of a model that was registered from Python, by the names of its arguments."""

    @model_validator(mode="after")
    def _resists_shear(self) -> "MaterialChange":
        mu, alpha, pair = self.mu or (), self.alpha or (), (self.c10, self.c01)
        if len(mu) != len(alpha) or 0 in alpha:
            raise refusal("needs one number for each of `mu`, and none of them 0", "alpha")
        if mu and sum(a * b for a, b in zip(mu, alpha, strict=True)) <= 0:
            raise refusal("times `alpha` must have a sum above 0, or nothing resists shear", "mu")
        numbers = [each for each in pair if isinstance(each, float)]
        if len(numbers) == 2 and sum(numbers) <= 0:
            raise refusal("plus `c01` must be above 0, or nothing resists shear", "c10")
        return self

    @property
    def numbers(self) -> list[Key]:
        """The keys of the numbers that this material gives."""
        own = (name for name, value in self if value is not None)
        plain: list[Key] = [(name,) for name in own if name not in ("model", "constants")]
        return plain + [("constants", name) for name in self.constants]


class Material(MaterialChange):
    """A material model with its constants. The constants of other models are refused."""

    for_rubber: ClassVar[dict[str, float]] = {}
    """The defaults in which this kind of body differs for the models of rubber."""

    model: ModelName = "neo_hookean"
    poisson_ratio: PoissonField | None = physical(0.3)
    """Poisson's ratio. The default is 0.2 for `snow`, and 0.45 for the models of rubber."""
    density: PositiveField = physical(1000.0)
    """The density [kg/m³]."""
    viscosity: SizeField = physical(0.0)
    """The dynamic viscosity [Pa·s]."""

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, data: Any) -> Any:
        """Writes the model's defaults into the scene, so that a job can make them parameters."""
        name = data.get("model", "neo_hookean") if isinstance(data, dict) else None
        if not isinstance(name, str) or name not in MODELS:
            return data
        defaults = {
            key: each
            for key, each in MODELS[name].constants.items()
            if each is not REQUIRED and MODELS[name].place_of(key)[1] is None
        }
        if MODELS[name] in RUBBERS:
            defaults |= cls.for_rubber
        if not MODELS[name].is_built_in and isinstance(own := data.get("constants", {}), dict):
            return {"poisson_ratio": None} | data | {"constants": defaults | own}
        return {"poisson_ratio": None} | defaults | data

    @model_validator(mode="after")
    def _suits_its_model(self) -> "Material":
        for key, cause, fix in misfits(self.model, self.numbers, self.numbers):
            raise refusal(cause, *key, fix=fix)
        return self


def places(model: str) -> Mapping[str, Key]:
    """Returns the key, within a material, of each of the model's constants."""
    prefix = () if MODELS[model].is_built_in else ("constants",)
    return {name: (*prefix, MODELS[model].place_of(name)[0]) for name in MODELS[model].constants}


def misfits(model: str, own: Iterable[Key], known: Iterable[Key]) -> Iterator[tuple[Key, str, str]]:
    """Yields (key, cause, fix) for each unused key in `own` and required key not in `known`."""
    wanted = places(model)
    for key in own:
        if key not in wanted.values() and key[0] not in COMMON:
            names = ", ".join(".".join(map(str, each)) for each in dict.fromkeys(wanted.values()))
            yield key, f"has no effect on {model}", f"Its constants are {names or 'none'}."
    for name, key in wanted.items():
        if key not in known and MODELS[model].constants[name] is REQUIRED:
            yield key, "is required but missing", ""


def require_fitting(material: Material, regions: Mapping[str, Any]) -> None:
    """Raises a refusal if a region has keys that its model lacks, or lacks some that it needs."""
    for name, region in regions.items():
        own, model = region.material.numbers, region.material.model or material.model
        for key, cause, fix in misfits(model, own, own + material.numbers):
            raise refusal(cause, "regions", name, "material", *key, fix=fix)
