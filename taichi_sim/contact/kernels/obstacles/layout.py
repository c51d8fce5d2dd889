"""The arrays of obstacles, force sensors and rigid bodies, which any step kernel may have."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from taichi_sim.backend.records import Record, Row

PRESSING = Record(force=(3,), torque=(3,), crowd=(2,))
"""What a rigid body's contact springs did to it in the last step: their force [N] and torque [N·m],
and the sums of their points' accelerations [m/s²], along the normals and across them."""
LOAD = Record(force=(3,), torque=(3,), pressing=(PRESSING.size,))
"""The wrench on a force sensor, in [N] and [N·m], followed by a `PRESSING`."""
POSE = Record(q=(4,), L=(3,), R=(3, 3), spin=(3,), pressing=(PRESSING.size,), remainder=(4,))
"""A rigid body's state beyond x and v: its unit quaternion and angular momentum [kg m²/s], and
the rotation and the spin [rad/s] that follow from them. `remainder` [m] is what rounding has
left out of x so far. It is zero in exact arithmetic, and so has no gradient."""
CONTACT_VALUES = Record(
    **dict.fromkeys(("stiffness", "rigid_stiffness", "smoothing", "lookahead"), ()),
    **dict.fromkeys(("lugre_static", "lugre_stribeck_velocity", "lugre_stiffness"), ()),
    **dict.fromkeys(("lugre_damping", "lugre_viscous"), ()),
)
"""The numbers of a scene's `contact`, in the units of its keys. `lookahead` is in [s]."""


@cache
def obstacle_record(dimensions: int, moving: bool = False, inertial: bool = False) -> Record:
    """Returns the layout of an obstacle's row. `moving` and `inertial` each append fields."""
    vector, matrix = (dimensions,), (dimensions, dimensions)
    fields: dict[str, tuple[int, ...]] = {"kind": (), "center": vector, "axes": matrix}
    fields |= {"half": vector, "rounding": (), "pivot": vector}
    if moving:
        fields |= {"velocity": vector, "spin": (3,)}
    if inertial:
        fields |= {"inverse_mass": (), "inverse_inertia": (3, 3), "pressing": (PRESSING.size,)}
    return Record(**fields)


@dataclass(frozen=True)
class ObstacleVariant:
    """The obstacle options that the kernels are compiled for. A scene pays only for its own."""

    dimensions: int
    moving: bool
    sampled: bool
    rigid: bool

    @property
    def contact_record(self) -> Record:
        """The fields of an obstacle that contact with soft bodies reads."""
        return obstacle_record(self.dimensions, self.moving)

    @cached_property
    def records(self) -> dict[str, Record]:
        vector = (self.dimensions,)
        inertial = {"inverse_mass": (), "inverse_inertia": (3, 3)}
        return {
            **dict.fromkeys(("obstacles", "obstacle_grads"), obstacle_record(self.dimensions)),
            **dict.fromkeys(
                ("placed", "placed_grads"), obstacle_record(self.dimensions, True, True)
            ),
            **dict.fromkeys(("reactions", "loads", "load_grads"), LOAD),
            **dict.fromkeys(
                ("contact_sums", "contact_totals", "contact_grads"), Record(force=(3,), padding=())
            ),
            "contact_values": CONTACT_VALUES,
            "roles": Record(force_sensor=(), body=(), channel=(), samples=(), shape=vector),
            "rigids": Record(**inertial, low=vector, high=vector),
            "rigid_grads": Record(**inertial),
        }


def rows_for(record: Record, state: Record) -> int:
    """Returns how many rows of a state one `record` takes."""
    return math.ceil(record.size / state.size)


def record_in_state(launch: Any, array: str, record: Record, first: Any, index: Any) -> Row:
    """Returns one of the records that lie in a state, or its gradient, from the row `first` on."""
    state = launch.variant.records[array]
    row = first + index * rows_for(record, state)
    return Row(
        record,
        getattr(launch, array),
        row * (state.size // state.width),
        launch.variant.gpu,
        state.width,
    )


def pose_of(launch: Any, array: str, base: Any, body: Any) -> Row:
    """Returns a body's `POSE` in the state, or state gradient, that starts at the row `base`."""
    return record_in_state(launch, array, POSE, base + launch.first_pose, body)
