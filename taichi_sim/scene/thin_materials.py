"""The materials of cloth and rope."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, Tag, ValidationInfo, model_validator

from taichi_sim.scene.fields import AnyField, PositiveField, SizeField
from taichi_sim.scene.keys import suggest
from taichi_sim.scene.spec import Number, Spec, choose, context, physical, refusal, tag

_ONE, _TWO = Tag(tag("one")), Tag(tag("two"))
_BY_COUNT = choose(lambda value: "two" if isinstance(value, list | tuple) else "one")
_Positive = Annotated[Number, Field(gt=0)]
_Pair = Annotated[tuple[_Positive, _Positive], _TWO]
PositiveOrPair = Annotated[Annotated[PositiveField, _ONE] | _Pair, _BY_COUNT]
SizeOrPair = Annotated[Annotated[SizeField, _ONE] | _Pair, _BY_COUNT]
AnyOrPair = Annotated[Annotated[AnyField, _ONE] | Annotated[tuple[Number, Number], _TWO], _BY_COUNT]


class Fabric(NamedTuple):
    gsm: float
    bending_length: tuple[float, float]
    stretch_stiffness: tuple[float, float]
    shear_stiffness: float
    thickness: float


FABRICS = {
    "silk": Fabric(60, (0.0115, 0.0115), (500, 500), 10, 0.001),
    "wool": Fabric(235, (0.0164, 0.0164), (3000, 3000), 25, 0.001),
    "cotton": Fabric(150, (0.0195, 0.0195), (3000, 3000), 65, 0.001),
    "denim": Fabric(324, (0.026, 0.026), (1014, 205), 53, 0.0015),
}
"""docs/fabrics.md says where each number is from."""
_ALTERNATIVES = {"gsm": "area_density", "bending_length": "bending_stiffness"}
"""A fabric lab's numbers, and the SI numbers that they stand for."""


class _ThinMaterial(Spec):
    damping: SizeField = physical(1e-4)
    """Stiffness-proportional damping [s]. It does not damp rigid motion."""
    bending_damping: SizeField | None = physical(None)
    """The same for bending and twist alone [s]; by default `damping`. Bending is soft, so far more
    of this fits in an explicit step."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient."""


class ClothMaterial(_ThinMaterial):
    """Where a key takes two numbers, they are [warp, weft]."""

    fabric: Literal["silk", "cotton", "wool", "denim"] | None = None
    """A named fabric, which gives the numbers that are left out."""
    area_density: PositiveField | None = physical(None)
    """Mass per area [kg/m²]."""
    gsm: PositiveField | None = physical(None)
    """Mass per area [g/m²], in place of `area_density`."""
    stretch_stiffness: PositiveOrPair | None = physical(None)
    """The tension of a free strip over its strain [N/m]. It may be two numbers, and is required
    unless there is a `fabric`."""
    shear_stiffness: SizeField | None = physical(None)
    """The shear force over the angle between warp and weft [N/m]. By default it is a tenth of the
    stretch stiffness, or less for a grid's oblong cells. A mesh with one `stretch_stiffness` and no
    `warp` is then isotropic instead."""
    poisson_ratio: Number | None = physical(None, gt=-1, lt=1)
    """How much the weft contracts for a strain of the warp; by default 0."""
    strain_limit: Number | None = physical(None, gt=0)
    """The strain, such as 0.05, beyond which warp and weft hardly stretch."""
    bending_stiffness: SizeOrPair | None = physical(None)
    """Flexural rigidity [N·m]; by default 1e-6. It may be two numbers."""
    bending_length: SizeOrPair | None = physical(None)
    """Peirce's bending length [m], in place of `bending_stiffness`: half the overhang in the
    cantilever test of ASTM D1388. It may be two numbers."""
    thickness: Number = physical(0.002, gt=0)
    """How far apart two layers stay [m]."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        defaults: dict[str, Any] = {"bending_stiffness": 1e-6}
        if "fabric" in data:
            if (name := str(data["fabric"])) not in FABRICS:
                raise refusal(f"unknown fabric '{name}'", "fabric", fix=suggest(name, FABRICS))
            defaults = FABRICS[name]._asdict()
        for pair in _ALTERNATIVES.items():
            if all(key in data for key in pair):
                raise refusal("give `{}` or `{}`, not both".format(*pair), pair[0])
            if any(key in data for key in pair):
                defaults = {key: value for key, value in defaults.items() if key not in pair}
        return defaults | data

    @model_validator(mode="after")
    def _is_a_fabric(self) -> "ClothMaterial":
        if self.area_density is None and self.gsm is None:
            raise refusal("is required but missing", "area_density", fix="Or give `gsm`.")
        if self.stretch_stiffness is None:
            raise refusal("is required but missing", "stretch_stiffness", fix="Or name a `fabric`.")
        longest = self.bending_length
        longest = max(longest) if isinstance(longest, tuple) else longest
        if isinstance(longest, float) and longest >= 1:
            raise refusal("is a metre or more", "bending_length", fix="Give it in metres.")
        if isinstance(self.stretch_stiffness, tuple):
            warp, weft = self.stretch_stiffness
            if (self.poisson_ratio or 0) ** 2 * weft >= warp:
                most = f"{(warp / weft) ** 0.5:.2g}"
                raise refusal(f"must be under {most} with this warp and weft", "poisson_ratio")
        return self


class RopeMaterial(_ThinMaterial):
    """Where a key takes two numbers, they are towards the first director and towards the second."""

    linear_density: PositiveField = physical()
    """Mass per length [kg/m]."""
    stretch_stiffness: PositiveField = physical()
    """Axial stiffness EA [N]."""
    bending_stiffness: SizeOrPair = physical(0.0)
    """Flexural rigidity EI [N·m²]. A flat section has two."""
    twist_stiffness: SizeField | None = physical(None)
    """Torsional rigidity GJ [N·m²]. By default it is that of a solid round or elliptical wire with
    a Poisson's ratio of 0.3, which for a round one is EI / 1.3."""
    rest_curvature: AnyOrPair | None = physical(None)
    """The curvature at rest [1/m], added to that of `rest_shape`. One number is towards the first
    director, or in 2D anticlockwise."""
    rest_twist: AnyField | None = physical(None)
    """The twist at rest [degrees/m]; right-handed is positive."""
    radius: Number = physical(0.004, gt=0)
    """The radius of the rope's cross-section [m]."""

    @model_validator(mode="after")
    def _suits_its_scene(self, info: ValidationInfo) -> "RopeMaterial":
        for key in ("twist_stiffness", "rest_twist", "rest_curvature", "bending_stiffness"):
            if (value := getattr(self, key)) is None:
                continue
            if context(info).dimensions == 2 and ("twist" in key or isinstance(value, tuple)):
                cause = "needs a 3D scene" if "twist" in key else "is one number in a 2D scene"
                raise refusal(cause, key)
            if value != 0 and self.bending_stiffness == 0:
                raise refusal("has no effect on a rope without `bending_stiffness`", key)
        return self
