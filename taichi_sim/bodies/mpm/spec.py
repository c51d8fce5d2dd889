"""MPM bodies, and the parts that act on them."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.constraints import Chamber, Load, MaterialPin, Muscle, Tendon
from taichi_sim.scene.fields import ShareField
from taichi_sim.scene.lattice import Lattice
from taichi_sim.scene.materials import Material, MaterialChange, require_fitting
from taichi_sim.scene.shapes import Shape
from taichi_sim.scene.spec import (
    Count,
    Name,
    Spec,
    Vector,
    by_default,
    physical,
)


class Region(Spec):
    """A part with another material. Where regions overlap, the later one's keys win."""

    region: Shape
    material: MaterialChange


class MpmBody(BodySpec):
    """A solid simulated with the material point method."""

    reserved = ("angular_velocity",)
    point_name = "particles"
    quantities = ("deformations", "memories")
    honours = ("contact.damping", "contact.mpm_stiffness", "quasi_static")
    needs_domain = True

    type: Literal["mpm"]
    shape: Shape
    laid_out_as: Shape | None = None
    """A copy of `shape` with other dimensions or poses, which regions and markers refer to."""
    lattice: Lattice | None = None
    occupancy: ShareField = physical(1.0)
    """1 is solid and 0 is empty. Mass, stiffness and all else scale with its cube."""
    material: Material
    particles_per_cell: Count | None = Field(None, ge=1, le=1000)
    """The number of particles in a grid cell; by default 4 in 2D and 8 in 3D."""
    align: Literal["shape", "world"] = "shape"
    """Whether its particles lie in rows along its flat faces, or along the world's axes."""
    velocity: Annotated[Vector, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The velocity at the start [m/s]; zero by default."""
    group: Name | None = None
    """Bodies that name the same group stick together where they meet, as one material does."""
    regions: dict[Name, Region] = {}
    muscles: dict[Name, Muscle] = {}
    chambers: dict[Name, Chamber] = {}
    tendons: dict[Name, Tendon] = {}
    loads: dict[Name, Load] = {}
    pins: dict[Name, MaterialPin] = {}

    @model_validator(mode="after")
    def _makes_sense(self) -> "MpmBody":
        require_fitting(self.material, self.regions)
        return self
