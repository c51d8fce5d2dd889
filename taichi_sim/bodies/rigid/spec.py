"""The spec of a free rigid body."""

from typing import Annotated, Any, Literal

from pydantic import ValidationInfo, field_validator, model_validator

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.signals import AngleSignal, VectorSignal
from taichi_sim.scene.spec import (
    Number,
    OneOrMany,
    Spec,
    Vector,
    by_default,
    context,
    physical,
    refusal,
)


class RigidMaterial(Spec):
    density: Number | None = physical(None, gt=0)
    """Mass per volume [kg/m³]. The default is 1000, unless the body has a `mass`."""
    friction: Number | None = physical(None, ge=0)
    """Coulomb's coefficient."""
    restitution: Number | None = physical(None, ge=0, le=1)
    """The fraction of its speed that the body keeps in a bounce off a collider or a rigid body."""
    rolling_friction: Number | None = physical(None, ge=0)
    """The most torque against rolling on a collider or a rigid body, over the normal force [m]."""


class Rigid(BodySpec):
    """A free rigid body. Its one point is its centre of mass."""

    point_name = ""
    quantities = ("orientations", "angular_velocities")
    honours = (
        "integrator",
        "contact.friction_law",
        "contact.rigid_stiffness",
        "restitution",
        "contact.complementarity",
    )
    is_obstacle = True

    type: Literal["rigid"]
    shape: Shape
    laid_out_as: Shape | None = None
    """The shape that markers refer to: `shape` with other dimensions or poses."""
    material: RigidMaterial = RigidMaterial()
    mass: Number | None = physical(None, gt=0)
    """The total mass [kg], in place of a density."""
    inertia: OneOrMany | None = physical(None)
    """Moments [kg m²] about x, y and z before `rotate`; one in 2D. By default the shape's."""
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The initial velocity [m/s]; zero by default."""
    angular_velocity: OneOrMany = physical(None, validate_default=True)
    """The initial angular velocity [rad/s]; one number in 2D. Zero by default."""
    force: Annotated[VectorSignal, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """A force [N] on the centre of mass, in the world's frame; zero by default."""
    torque: AngleSignal = physical(None, validate_default=True)
    """A torque [N·m] in the world's frame; one number in 2D. Zero by default."""

    @model_validator(mode="before")
    @classmethod
    def _fill_density(cls, data: Any) -> Any:
        material = data.get("material", {}) if isinstance(data, dict) else None
        if isinstance(material, dict) and data.get("mass") is material.get("density") is None:
            return data | {"material": material | {"density": 1000.0}}
        return data

    @field_validator("angular_velocity", "torque", mode="before")
    @classmethod
    def _fill_zeros(cls, value: Any, info: ValidationInfo) -> Any:
        return ([0.0] * 3 if context(info).dimensions == 3 else 0.0) if value is None else value

    @field_validator("angular_velocity", "inertia")
    @classmethod
    def _fits_dimensions(cls, value: Any, info: ValidationInfo) -> Any:
        shape = len(value) if isinstance(value, tuple) else None
        if value is not None and shape != (3 if context(info).dimensions == 3 else None):
            raise refusal("needs three numbers in 3D, and one in 2D")
        return value

    @model_validator(mode="after")
    def _has_one_mass(self) -> "Rigid":
        if self.mass is not None and self.material.density is not None:
            raise refusal("give `mass` or `material.density`, not both", "mass")
        moments = self.inertia if isinstance(self.inertia, tuple) else (self.inertia,) * 3
        if self.inertia is not None and min(moments) <= 0:  # type: ignore[type-var, operator]
            raise refusal("must be above 0", "inertia")
        return self
