"""The scene file."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from taichi_sim.bodies.registry import BODY_KINDS
from taichi_sim.scene.bodies import BodySpec
from taichi_sim.scene.colliders import Collider
from taichi_sim.scene.document import Source
from taichi_sim.scene.placing import FromLab
from taichi_sim.scene.sensors import Sensor
from taichi_sim.scene.settings import (
    Air,
    AutoOrPositive,
    Contact,
    Domain,
    Initial,
    QuasiStatic,
)
from taichi_sim.scene.shapes import (
    Shape,
)
from taichi_sim.scene.solver_settings import SolverSettings
from taichi_sim.scene.spec import (
    Count,
    File,
    Name,
    Number,
    Reference,
    Spec,
    Vector,
    by_default,
    context,
    one_of,
    physical,
    refusal,
)
from taichi_sim.scene.tables.table import DataTable
from taichi_sim.scene.view import View

HARD_FROM = 1e-3
"""The `dt` [s] from which `contact.law: auto` is hard for rigid bodies."""
FEW_BODIES = 20
"""Up to this many, it is hard too if one is a cylinder, which on a spring rolls as a polygon."""


class _OfItsKind:
    """Validates a body as the kind that its `type` names, among those registered at that time."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        def validate(data: Any, info: ValidationInfo) -> BodySpec:
            data = one_of(*BODY_KINDS).func(data)  # type: ignore[call-arg]
            spec = BODY_KINDS[data["type"]].spec if isinstance(data, dict) else BodySpec
            return spec.model_validate(data, context=info.context)

        return core_schema.with_info_plain_validator_function(validate)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        specs = reduce(or_, (kind.spec for kind in BODY_KINDS.values()))
        return {"oneOf": handler(TypeAdapter(specs).core_schema)["anyOf"]}


class Marker(Spec):
    """A material point. One slightly outside its body moves with the nearest material."""

    body: Reference
    """A body, or a link as `robot.link`."""
    at: Vector
    """The position [m] in the body's `shape` or the robot's first pose, also after `initial`."""


class Attachment(Spec):
    """Ties a part of one body to another, where they are at the start."""

    body: Reference
    region: Shape
    """The part of the body's `shape` that is tied."""
    to: Reference
    """A body, a link as `robot.link`, or a collider."""
    release: Number | None = Field(None, gt=0)
    """When a soft body is let go [s]; by default never."""


class MarkerFile(FromLab):
    """A marker for each name in a `time,marker,x,y,z` table, where its first row puts it."""

    file: File
    body: Reference


class FileSpec(Spec):
    """The spec of a whole file, which knows where it came from."""

    version: Literal[1] = 1
    _source: Source = PrivateAttr(default_factory=Source)

    @property
    def source(self) -> Source:
        return self._source

    def as_data(self) -> dict[str, Any]:
        """Returns what a file would hold, with the defaults spelled out and the paths absolute."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Scene(FileSpec):
    """What to simulate. Numbers are SI, and angles are in degrees."""

    dimensions: Literal[2, 3] = 3
    """2 is plane strain, 1 m deep."""
    duration: Number = Field(gt=0)
    """The simulated time [s]."""
    fps: Number = Field(60.0, gt=0)
    """Recorded frames per second. The first is the initial state, and the last is at `duration`."""
    dt: AutoOrPositive = "auto"
    """The time step [s]. A number is shortened until it divides a frame."""
    settle: Number = Field(0.0, ge=0)
    """The time [s] that is simulated before t = 0, with the signals held."""
    initial: Initial | None = None
    integrator: Literal["auto", "explicit", "implicit", "implicit_euler", "static"] = "auto"
    """`auto` is the faster of `explicit` and `implicit` (BDF2), where both are right. All but MPM
    bodies may also use backward Euler, or a series of equilibria."""
    solver: SolverSettings | None = None
    precision: Literal["auto", "f64"] = "auto"
    """What `--precision auto` stands for. A stored scene has `f64` if its run used that."""
    quasi_static: QuasiStatic | None = None
    gravity: Annotated[Vector, by_default(0, -9.81, 0)] = physical(None, validate_default=True)
    """The acceleration [m/s²]; by default 9.81 along -y. "Up" in pictures is opposite to it."""
    seed: Count = Field(0, ge=0)
    """Seeds the quadrature of irregular volumes, `gradcheck`'s directions and the optimisers."""
    goal: Vector | None = physical(None)
    """A vector that a `policy` may observe, and an objective's `target` or `direction` may name."""
    air: Air = Field({}, validate_default=True)
    contact: Contact = Contact()
    domain: Domain | None = None
    """Needed only with an mpm body."""
    bodies: dict[Name, Annotated[BodySpec, _OfItsKind()]] = Field(min_length=1)
    colliders: dict[Name, Collider] = {}
    attachments: dict[Name, Attachment] = {}
    markers: dict[Name, Marker] = {}
    """Markers by name, or `{file: take.csv, body: cord}` for a table's, each at its first row."""
    sensors: dict[Name, Sensor] = {}
    view: View = View()

    @property
    def is_implicit(self) -> bool:
        return self.integrator not in ("auto", "explicit")

    @property
    def has_links(self) -> bool:
        return any(body.is_articulated for body in self.bodies.values())

    @property
    def has_hard_contact(self) -> bool:
        """Whether rigid things touch by complementarity. `auto` takes that for links, and for rigid
        bodies alone that a spring would get wrong, unless a key asks for one."""
        if self.is_implicit:
            return False
        if self.has_links or self.contact.law == "complementarity":
            return True
        is_plain = self.contact == Contact() and all(
            body.is_obstacle and not body.material.rolling_friction for body in self.bodies.values()
        )
        may_touch = bool(self.colliders) or len(self.bodies) > 1
        if not (is_plain and may_touch) or self.attachments:
            return False
        if self.dt != "auto":
            return self.dt >= HARD_FROM
        has_wheel = any(body.shape.type == "cylinder" for body in self.bodies.values())
        return has_wheel and self.dimensions == 3 and len(self.bodies) <= FEW_BODIES

    @property
    def is_multibody(self) -> bool:
        """Whether its rigid things are laid out in joint coordinates."""
        return self.has_links or self.has_hard_contact

    @property
    def idle_contact_keys(self) -> list[str]:
        """The keys under `contact` that hard contact leaves without an effect."""
        is_alone = all(body.is_obstacle for body in self.bodies.values())
        return ["rigid_stiffness", *["stiffness"] * is_alone] * self.has_hard_contact

    @property
    def has_adaptive_steps(self) -> bool:
        """Whether implicit steps in time are divided by an estimate of their error."""
        if self.solver and self.solver.accuracy:
            return self.integrator in ("implicit", "implicit_euler")
        # Backward Euler is chosen for its damping, which is its error.
        return self.integrator == "implicit" and self.dt == "auto"

    @property
    def grid(self) -> Domain:
        """The domain of a scene that must have one."""
        assert self.domain is not None
        return self.domain

    @model_validator(mode="before")
    @classmethod
    def _attach_carried_pins(cls, data: Any) -> Any:
        """A pin that rides `on` something pulls back on it, so it is an attachment."""
        if not (isinstance(data, dict) and isinstance(data.get("bodies"), dict)):
            return data
        bodies, ties = dict(data["bodies"]), data.get("attachments", {})
        for owner, body in bodies.items():
            pins = body.get("pins") if isinstance(body, dict) else None
            for name, pin in pins.items() if isinstance(pins, dict) else ():
                if not (isinstance(pin, dict) and pin.get("on") and isinstance(ties, dict)):
                    continue
                place = "bodies", owner, "pins", name
                for key in pin.keys() - {"on", "region", "release"}:
                    fix = "Such a pin takes `region` and `release`."
                    raise refusal(
                        "is not for a pin that rides `on` something", *place, key, fix=fix
                    )
                if name in ties:
                    raise refusal("another pin or attachment has this name", *place)
                own = {"to" if key == "on" else key: value for key, value in pin.items()}
                ties = ties | {name: own | {"body": owner}}
                others = {key: each for key, each in bodies[owner]["pins"].items() if key != name}
                bodies[owner] = bodies[owner] | {"pins": others}
        return data | {"bodies": bodies, "attachments": ties}

    @field_validator("markers", mode="before")
    @classmethod
    def _read_markers(cls, markers: Any, info: ValidationInfo) -> Any:
        if not (isinstance(markers, dict) and isinstance(markers.get("file"), str)):
            return markers
        source = MarkerFile.model_validate(markers, context=info.context)
        table = DataTable(source.file)
        size = context(info).dimensions
        if not table.markers:
            raise refusal("names no markers", "file", fix="Give it a column `marker`.")
        rows = {
            name: source.placed(table.positions(name).values)[:, :size] for name in table.markers
        }
        if np.isnan(np.vstack([*rows.values()])).all(axis=0).any():
            raise refusal(f"needs all {size} axes of its markers", "file")
        whole = {name: values[~np.isnan(values).any(axis=1)] for name, values in rows.items()}
        return {
            name: {"body": source.body, "at": at[0].tolist()}
            for name, at in whole.items()
            if len(at)
        }
