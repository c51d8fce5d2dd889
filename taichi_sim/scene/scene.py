"""The scene file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from taichi_sim.scene.bodies import MpmBody
from taichi_sim.scene.document import Source
from taichi_sim.scene.keys import Key, suggest
from taichi_sim.scene.rigid import Collider, Rigid
from taichi_sim.scene.shapes import (
    Shape,
    require_ordered,
    turns_about_its_box,
)
from taichi_sim.scene.signals import VectorSignal
from taichi_sim.scene.spec import (
    NOT_YET,
    Count,
    File,
    Name,
    Number,
    Spec,
    Vector,
    by_default,
    choose,
    context,
    find_run,
    is_physical,
    one_of,
    physical,
    refusal,
    tag,
    type_of,
)
from taichi_sim.scene.tables import CsvTable
from taichi_sim.scene.thin import Cloth, Rope
from taichi_sim.scene.view import View

AutoOrPositive = Annotated[
    Annotated[Literal["auto"], Tag(tag("auto"))] | Annotated[Number, Field(gt=0), Tag(tag("set"))],
    choose(lambda value: "auto" if value == "auto" else "set"),
]


Body = Annotated[
    Annotated[MpmBody, Tag(tag("mpm"))]
    | Annotated[Cloth, Tag(tag("cloth"))]
    | Annotated[Rope, Tag(tag("rope"))]
    | Annotated[Rigid, Tag(tag("rigid"))],
    choose(type_of),
    one_of("mpm", "cloth", "rope", "rigid"),
]


def _skeleton(shape: Spec) -> list[Any]:
    """What is left of a shape without the numbers that have a gradient."""
    return [
        [_skeleton(part) for part in value] if name == "of" else value
        for name, value in shape
        if not is_physical(type(shape).model_fields[name])
        or (name == "rotate" and turns_about_its_box(shape))
    ]


class Air(Spec):
    """Accelerates everything by drag * (wind - velocity)."""

    drag: Number = physical(0.0, ge=0)
    """[1/s]"""
    wind: Annotated[VectorSignal, by_default(0, 0, 0)] = physical(None, validate_default=True)
    """[m/s]; zero by default."""
    density: Number | None = physical(None, gt=0)
    """[kg/m³]. With it (air has 1.2), the air also pushes on cloth along its normal."""


class Contact(Spec):
    smoothing: AutoOrPositive = "auto"
    """The overlap [m] over which the contact force sets in."""
    stiffness: AutoOrPositive = "auto"
    """The acceleration of a particle for each metre of overlap beyond that [1/s²]."""
    damping: Number = Field(0.25, ge=0)
    """The damping ratio of one particle in contact. At 0, contact loses energy only by friction."""
    law: Literal["linear", "hertz"] = "linear"
    """For cloth and rope: whether the force then grows with the overlap, or with its power 1.5."""
    static_friction_ratio: Number = Field(1.0, ge=1)
    """For cloth and rope: how much higher friction is near rest."""
    rigid_stiffness: AutoOrPositive | None = None
    """Beside soft bodies: the `stiffness` of rigid bodies against colliders and each other.
    By default `auto`."""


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
    """`sticky` does not slide but lets go. With `open`, leaving the domain is an error."""

    @model_validator(mode="after")
    def _has_volume(self) -> "Domain":
        require_ordered(self.min, self.max)
        return self


class Marker(Spec):
    """A material point. One slightly outside its body moves with the nearest material."""

    body: Name
    at: Vector
    """In the body's `shape` [m], also where the scene has an `initial` state."""


class Attachment(Spec):
    """Ties a part of one body to another, where they are at the start."""

    body: Name
    region: Shape
    """Selects from the body's `shape`."""
    to: Name
    """A body or a collider."""


class QuasiStatic(Spec):
    """For slow tests of MPM bodies: more inertia, and so longer steps. Weights stay as they are."""

    mass_scaling: Number = Field(ge=1)
    """Times every mass. The step grows with its square root."""
    damping: Number | None = Field(None, ge=0)
    """Slows all motion, as a drag does [1/s]; by default 10 / `duration`."""

    def rate(self, scene: "Scene") -> float:
        return 10 / scene.duration if self.damping is None else self.damping


class Solver(Spec):
    """Newton's method, for any `integrator` but `explicit`."""

    tolerance: Number | None = Field(None, gt=0)
    """It stops at a correction under this [m]; by default `dt` times 1 µm/s, and at most 1e-8 m."""
    iterations: Count | None = Field(None, ge=1)
    """After so many a step is split in two; by default 100, and for `static` 1,000."""


class Initial(Spec):
    """Start from a frame of an earlier run of the same bodies, which keep their rest shapes."""

    run: Annotated[Path, AfterValidator(find_run)]
    """A run folder."""
    time: Number | None = Field(None, ge=0)
    """[s]; by default the last frame."""


class MarkerFile(Spec):
    """A marker for each name in a `time,marker,x,y,z` table, where its first row puts it."""

    file: File
    body: Name


class FileSpec(Spec):
    """The whole of a file, which knows where it came from."""

    version: Literal[1] = 1
    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def source(self) -> Source:
        return self._source

    def as_data(self) -> dict[str, Any]:
        """What a file would hold, with the defaults spelled out and the paths absolute."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Scene(FileSpec):
    """What to simulate. Numbers are SI, and angles are in degrees."""

    dimensions: Literal[2, 3] = 3
    """2 is plane strain, 1 m deep."""
    duration: Number = Field(gt=0)
    """[s]"""
    fps: Number = Field(60.0, gt=0)
    """Recorded frames a second. The first is the initial state, the last is at `duration`."""
    dt: AutoOrPositive = "auto"
    """The time step [s]. A number is shortened until it divides a frame."""
    settle: Number = Field(0.0, ge=0)
    """Seconds run before t = 0, with the signals held."""
    initial: Initial | None = None
    integrator: Literal["explicit", "implicit", "implicit_euler", "static"] = "explicit"
    """For cloth and rope also BDF2 (`implicit`), backward Euler, or a row of equilibria."""
    solver: Solver | None = None
    quasi_static: QuasiStatic | None = None
    gravity: Annotated[Vector, by_default(0, -9.81, 0)] = physical(None, validate_default=True)
    """[m/s²]; by default 9.81 along -y. "Up" in pictures is opposite to it."""
    seed: Count = Field(0, ge=0)
    """For the quadrature of irregular volumes, `gradcheck`'s directions and an optimiser's dice."""
    goal: Vector | None = physical(None)
    """What a `policy` may observe, and what an objective's `target` or `direction` may name."""
    air: Air = Field({}, validate_default=True)
    contact: Contact = Contact()
    domain: Domain | None = None
    """Needed only with an mpm body."""
    bodies: dict[Name, Body] = Field(min_length=1)
    colliders: dict[Name, Collider] = {}
    attachments: dict[Name, Attachment] = {}
    markers: dict[Name, Marker] = {}
    """Or `{file: take.csv, body: cord}`: each marker of a table, where its first row puts it."""
    view: View = View()

    @property
    def is_implicit(self) -> bool:
        return self.integrator != "explicit"

    @property
    def grid(self) -> Domain:
        """The domain of a scene that must have one."""
        assert self.domain is not None
        return self.domain

    @field_validator("markers", mode="before")
    @classmethod
    def _read_markers(cls, markers: Any, info: ValidationInfo) -> Any:
        if not (isinstance(markers, dict) and isinstance(markers.get("file"), str)):
            return markers
        source = MarkerFile.model_validate(markers, context=info.context)
        table, axes = CsvTable(source.file), "xyz"[: context(info).dimensions]
        rows = {name: table.series(axes, name).values for name in table.markers}
        whole = {name: values[~np.isnan(values).any(axis=1)] for name, values in rows.items()}
        return {
            name: {"body": source.body, "at": at[0].tolist()}
            for name, at in whole.items()
            if len(at)
        }

    @model_validator(mode="after")
    def _keys_suit_the_integrator(self) -> "Scene":
        if not self.is_implicit:
            if self.solver:
                raise refusal("has no effect on `integrator: explicit`", "solver")
            return self
        chosen, fix = f"`integrator: {self.integrator}`", "Use `integrator: explicit`."
        for name, body in self.bodies.items():
            if body.type not in ("cloth", "rope"):
                cause = f"'{self.integrator}' is for cloth and rope, but '{name}' is {body.type}"
                raise refusal(cause, "integrator", fix=fix)
        for key in ("law", "static_friction_ratio", "damping"):
            if getattr(self.contact, key) != getattr(Contact(), key):
                raise refusal(f"has no effect on the barrier of {chosen}", "contact", key, fix=fix)
        for place, is_given in self._of_motion() if self.integrator == "static" else ():
            if is_given:
                fix = "Leave it out, or use `integrator: implicit`."
                raise refusal(f"has no meaning for {chosen}", *place, fix=fix)
        return self

    def _of_motion(self) -> Iterator[tuple[Key, bool]]:
        """The keys that need motion to act, and whether each is given."""
        yield ("air", "density"), bool(self.air.density)
        for name, body in self.bodies.items():
            yield ("bodies", name, "velocity"), any(body.velocity)
            for member, pin in body.pins.items():
                yield (
                    ("bodies", name, "pins", member, "grip"),
                    getattr(pin, "grip", None) is not None,
                )

    @model_validator(mode="after")
    def _keys_suit_the_bodies(self) -> "Scene":
        kinds = {body.type for body in self.bodies.values()}
        is_thin = kinds & {"cloth", "rope"}
        if self.quasi_static and kinds != {"mpm"}:
            raise refusal("is for scenes of mpm bodies alone", "quasi_static")
        if "mpm" in kinds:
            if self.domain is None:
                raise refusal("is required with an mpm body", "domain")
            for key in ("law", "static_friction_ratio"):
                if getattr(self.contact, key) != getattr(Contact(), key) and not is_thin:
                    raise refusal(f"for an mpm body, this key {NOT_YET}", "contact", key)
        unused = ["rigid_stiffness"] * ("rigid" not in kinds or len(kinds) == 1)
        unused += ["damping", "law", "static_friction_ratio"] * (kinds == {"rigid"})
        for key in (key for key in unused if getattr(self.contact, key) != getattr(Contact(), key)):
            fix = "Rigid bodies alone take `stiffness`, `smoothing` and their own `restitution`."
            raise refusal("has no effect on these bodies", "contact", key, fix=fix)
        for name, collider in self.colliders.items():
            if collider.restitution is not None and "rigid" not in kinds:
                fix = "Soft bodies bounce by their `viscosity` and `contact.damping`."
                raise refusal(
                    "acts only on rigid bodies", "colliders", name, "restitution", fix=fix
                )
        if self.air.density and "cloth" not in kinds:
            raise refusal("acts only on cloth", "air", "density", fix="Use `drag`.")
        return self

    @model_validator(mode="after")
    def _layouts_match_their_shapes(self) -> "Scene":
        for name, body in self.bodies.items():
            if body.laid_out_as and _skeleton(body.laid_out_as) != _skeleton(body.shape):
                cause = "may differ from `shape` only in dimensions and poses"
                raise refusal(cause, "bodies", name, "laid_out_as", fix="Leave it out.")
        return self

    @model_validator(mode="after")
    def _colors_have_owners(self) -> "Scene":
        for name in (name for name in self.view.translucent if name not in self.colliders):
            raise refusal(
                f"there is no collider '{name}'",
                "view",
                "translucent",
                fix=suggest(name, self.colliders),
            )
        known = [*self.bodies, *self.colliders]
        for name in (name for name in self.view.colors if name not in known):
            raise refusal(
                "there is no such body or collider",
                "view",
                "colors",
                name,
                fix=suggest(name, known),
            )
        return self

    @model_validator(mode="after")
    def _attachments_have_two_ends(self) -> "Scene":
        for name, each in self.attachments.items():
            for key, known in (("body", [*self.bodies]), ("to", [*self.bodies, *self.colliders])):
                if (end := getattr(each, key)) not in known:
                    what = "body" if key == "body" else "body or collider"
                    fix = suggest(end, known)
                    raise refusal(f"there is no {what} '{end}'", "attachments", name, key, fix=fix)
            if each.body == each.to:
                raise refusal("must be another body", "attachments", name, "to")
        return self

    @model_validator(mode="after")
    def _markers_have_bodies(self) -> "Scene":
        for name, marker in self.markers.items():
            if marker.body not in self.bodies:
                fix = suggest(marker.body, self.bodies)
                raise refusal(f"there is no body '{marker.body}'", "markers", name, "body", fix=fix)
            if name in self.bodies:
                raise refusal("a body has this name too", "markers", name, fix="Rename one.")
        return self
