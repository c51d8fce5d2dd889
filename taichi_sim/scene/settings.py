"""The parts of a scene that hold for all its bodies."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    Tag,
    model_validator,
)

from taichi_sim.scene.placing import FromLab
from taichi_sim.scene.shapes import (
    require_ordered,
)
from taichi_sim.scene.signals import VectorSignal
from taichi_sim.scene.spec import (
    File,
    Number,
    Spec,
    Vector,
    by_default,
    choose,
    find_run,
    one_of,
    physical,
    refusal,
    tag,
)

AutoOrPositive = Annotated[
    Annotated[Literal["auto"], Tag(tag("auto"))] | Annotated[Number, Field(gt=0), Tag(tag("set"))],
    choose(lambda value: "auto" if value == "auto" else "set"),
]


class Air(Spec):
    """The air, which accelerates everything by drag * (wind - velocity)."""

    drag: Number = physical(0.0, ge=0)
    """The drag rate [1/s]."""
    wind: Annotated[VectorSignal, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """The air's velocity [m/s]; zero by default."""
    density: Number | None = physical(None, gt=0)
    """The air's density [kg/m³], normally 1.2. If given, air also pushes cloth along its normal."""


RESOLVED = 0.4
"""The fraction of what a step can bear up to which LuGre's stiffness and damping are exact."""


class LuGre(Spec):
    """LuGre's friction. Forces are in units of Coulomb's: `friction` times the normal force."""

    model: Literal["lugre"]
    static: Number = Field(1.5, ge=1)
    """The ratio of static to sliding friction."""
    stribeck_velocity: Number = Field(0.01, ge=1e-6)
    """The sliding speed [m/s] at which the excess of static friction has fallen to 1/e."""
    stiffness: Number = Field(1e5, gt=0)
    """The bristles' stiffness σ₀ [1/m]: the inverse of their deflection in sliding."""
    damping: Number = Field(100.0, ge=0)
    """The bristles' damping σ₁ [s/m]."""
    viscous: Number = Field(0.0, ge=0)
    """The viscous friction σ₂ [s/m]."""

    def longest_step(self, load: float) -> float:
        """Returns the longest step [s] that resolves the bristles under a `load` [m/s²]."""
        bearable = RESOLVED / (self.static * load)
        damping = max(self.damping, self.viscous, 1e-30)
        return min(bearable / damping, (bearable / (3 * self.stiffness)) ** 0.5)


def _named_law(value: Any) -> Any:
    if isinstance(value, dict | LuGre) or value == "elastoplastic":
        return value
    if value != "lugre":
        raise refusal(f"unknown law '{value}'", fix="Use `elastoplastic` or `lugre`.")
    return {"model": value}


FrictionLaw = Annotated[
    Annotated[Literal["elastoplastic", "lugre"], Tag(tag("named"))]
    | Annotated[LuGre, Tag(tag("lugre"))],
    choose(lambda value: "lugre" if isinstance(value, dict | LuGre) else "named"),
    one_of("lugre", key="model"),
    BeforeValidator(_named_law),
]


class Contact(Spec):
    smoothing: AutoOrPositive = "auto"
    """The overlap [m] over which the contact force sets in."""
    stiffness: AutoOrPositive = "auto"
    """A particle's acceleration per metre of overlap beyond `smoothing` [1/s²]."""
    damping: Number = Field(0.25, ge=0)
    """The damping ratio of one particle in contact. At 0, contact loses energy only by friction."""
    law: Literal["auto", "linear", "hertz", "complementarity"] = "auto"
    """`linear` is a spring. For cloth and rope, `hertz` is one that grows as the overlap's power
    1.5. `complementarity` is hard contact between rigid things. `auto` takes that in a scene with a
    robot, or with only rigid bodies and either a `dt` from 1 ms on or a cylinder."""
    static_friction_ratio: Number = Field(1.0, ge=1)
    """For cloth and rope: the ratio of static to sliding friction."""
    friction_law: FrictionLaw = "elastoplastic"
    """For cloth, rope and rigid bodies: a spring that gives way at Coulomb's limit, or LuGre's law.
    The word `lugre` stands for its defaults."""
    rigid_stiffness: AutoOrPositive | None = None
    """In a scene with soft bodies, the `stiffness` of rigid bodies against colliders and each
    other; by default `auto`."""
    mpm_stiffness: AutoOrPositive | None = None
    """In a scene with cloth or rope, the `stiffness` of MPM bodies against anything else;
    by default `stiffness`."""

    @model_validator(mode="after")
    def _has_one_static_friction(self) -> "Contact":
        if self.lugre and self.static_friction_ratio != 1:
            fix = "Use `friction_law.static`."
            raise refusal("has no effect on LuGre's law", "static_friction_ratio", fix=fix)
        return self

    @property
    def lugre(self) -> LuGre | None:
        return self.friction_law if isinstance(self.friction_law, LuGre) else None

    def friction_step(self, gravity: Any, crowd: float) -> float:
        """Returns the longest step [s] that resolves the law of friction under `crowd` times a
        body's weight, and at least its weight on Earth."""
        load = crowd * max(math.hypot(*gravity), 9.81)
        return self.lugre.longest_step(load) if self.lugre else math.inf

    def lookahead(self, stiffness: Any) -> Any:
        """Returns how far ahead [s] a spring of `stiffness` [1/s²] looks, to have the `damping`."""
        return 2 * self.damping / stiffness**0.5


class RoughWalls(Spec):
    friction: Number = physical(ge=0)


class Domain(Spec):
    """The MPM grid. Nodes lie at `min` plus whole cells, and all of it is usable."""

    min: Vector
    max: Vector
    cell: Number = Field(gt=0)
    """The distance between nodes [m]."""
    walls: Annotated[
        Annotated[Literal["slip", "sticky", "open"], Tag(tag("named"))]
        | Annotated[RoughWalls, Tag(tag("rough"))],
        choose(lambda value: "rough" if isinstance(value, dict | RoughWalls) else "named"),
    ] = "slip"
    """`sticky` walls stop sliding but not separation. With `open`, leaving is an error."""

    @model_validator(mode="after")
    def _has_volume(self) -> "Domain":
        require_ordered(self.min, self.max)
        return self


class QuasiStatic(Spec):
    """Mass scaling, for longer steps in slow tests of MPM bodies. Weights do not change."""

    mass_scaling: Number = Field(ge=1)
    """The factor on every mass. The time step grows with its square root."""
    damping: Number | None = Field(None, ge=0)
    """A drag rate [1/s] that slows all motion; by default 10 / `duration`."""

    def rate(self, duration: float) -> float:
        return 10 / duration if self.damping is None else self.damping


class Initial(FromLab):
    """Start from a frame of an earlier run of the same bodies, or from a recording of markers. The
    bodies keep their rest shapes."""

    run: Annotated[Path, AfterValidator(find_run)] | None = None
    """A run folder."""
    recording: File | None = None
    """A `time,marker,x,y,z` table. Cloth and rope take their shape and their velocities from it.
    A rigid body takes `x,y,z,qw,qx,qy,qz`, and any `vx,vy,vz,wx,wy,wz`."""
    time: Number | None = Field(None, ge=0)
    """The time [s] of the run or the table; by default the run's last frame, or the first row."""

    @model_validator(mode="after")
    def _has_one_source(self) -> "Initial":
        if (self.run is None) == (self.recording is None):
            raise refusal("needs either a `run` or a `recording`")
        for key in ("rotate", "translate"):
            if self.run and getattr(self, key) is not None:
                raise refusal("is for a `recording`", key)
        return self
