"""The `policy` signal: a small neural network that observes the run once in each frame."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal
from zipfile import BadZipFile

import numpy as np
from pydantic import BeforeValidator, Field, Tag, model_validator

from taichi_sim.errors import InputError
from taichi_sim.scene.spec import (
    Count,
    File,
    Name,
    Number,
    OneOrMany,
    Reference,
    Spec,
    Vector,
    choose,
    one_of,
    physical,
    refusal,
    tag,
    type_of,
)

GOAL = "goal"


class Motion(Spec):
    """The displacement [m] or the velocity [m/s] of a marker or of a body's centre of mass."""

    type: Literal["position", "velocity"]
    of: Reference
    relative_to: Reference | None = None
    """Another marker or body, whose value is subtracted. For a position it may be `goal`."""
    scale: Number = Field(1.0, gt=0)
    """Divides the observation. A network learns best from numbers of about 1."""


class JointReading(Spec):
    """The position [rad or m] or the velocity of a robot's joint."""

    type: Literal["joint_position", "joint_velocity"]
    of: Reference
    """`robot.joint`"""
    scale: Number = Field(1.0, gt=0)
    """Divides the observation."""


class SensorReading(Spec):
    """All that an IMU, a tactile pad or a strain gauge has just read, with its noise."""

    type: Literal["sensor"]
    of: Name
    scale: Number = Field(1.0, gt=0)
    """Divides the observation."""


class Clock(Spec):
    """The sine and the cosine of 2π frequency t."""

    type: Literal["clock"]
    frequency: Number = Field(gt=0)
    """[Hz]"""
    scale: Number = Field(1.0, gt=0)
    """Divides the observation."""
    times_goal: Vector | None = None
    """Multiplies the clock by this vector's dot product with the goal, which can reverse a gait."""


class Goal(Spec):
    """The scene's `goal`."""

    type: Literal["goal"]
    scale: Number = Field(1.0, gt=0)
    """Divides the observation."""


def _spell_out(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    return {"type": GOAL} if value == GOAL else {"type": "position", "of": value}


Observation = Annotated[
    Annotated[Motion, Tag(tag("position"))]
    | Annotated[JointReading, Tag(tag("joint_position"))]
    | Annotated[SensorReading, Tag(tag("sensor"))]
    | Annotated[Clock, Tag(tag("clock"))]
    | Annotated[Goal, Tag(tag("goal"))],
    choose(lambda value: type_of(value).replace("velocity", "position")),
    one_of("position", "velocity", "joint_position", "joint_velocity", "sensor", "clock", "goal"),
    BeforeValidator(_spell_out),
]


class Policy(Spec):
    """A network of tanh layers that maps observations to the signal's value for the next frame."""

    type: Literal["policy"]
    observe: tuple[Observation, ...] = Field(min_length=1)
    """The network's inputs. A bare name means that position, and `goal` the scene's goal."""
    hidden: tuple[Annotated[Count, Field(ge=1, le=1024)], ...] = (16,)
    """The size of each hidden layer."""
    range: tuple[OneOrMany, OneOrMany] | None = None
    """The lowest and the highest value: by default -1 and 1 for a muscle, and a joint's limits."""
    weights: (
        Annotated[
            Annotated[tuple[Number, ...], Tag(tag("numbers"))] | Annotated[File, Tag(tag("file"))],
            choose(lambda value: "file" if isinstance(value, str | Path) else "numbers"),
        ]
        | None
    ) = physical(None)
    """Each layer's matrix (inputs, outputs) and bias in one flat list, or an `.npz` file with that
    list as `weights`. By default they are random, with a last layer of zeros."""

    @model_validator(mode="after")
    def _has_room(self) -> "Policy":
        ends = [np.atleast_1d(end) for end in self.range or (0, 1)]
        if len({len(end) for end in ends} - {1}) > 1 or np.any(ends[0] > ends[1]):
            raise refusal("must be [lowest, highest]", "range")
        return self

    def layers(self, scene: Any, width: int) -> list[tuple[int, int]]:
        """Returns the number of inputs and of outputs of each layer."""
        widths: dict[type, int] = {Clock: 2, JointReading: 1}
        seen = sum(
            math.prod(scene.sensors[each.of].shape(scene.dimensions))
            if isinstance(each, SensorReading)
            else widths.get(type(each), scene.dimensions)
            for each in self.observe
        )
        return list(pairwise([seen, *self.hidden, width]))

    def read_weights(self, scene: Any, width: int) -> np.ndarray:
        """Returns the given or the random weights, flat. Raises InputError without a key."""
        layers = self.layers(scene, width)
        random = np.random.default_rng(scene.seed)
        if self.weights is None:
            # Without biases the network is an odd function, and slow to let one input gate another.
            parts = [
                np.append(
                    random.normal(0, inputs**-0.5, inputs * outputs), random.normal(0, 1, outputs)
                )
                for inputs, outputs in layers
            ]
            return np.concatenate([*parts[:-1], 0 * parts[-1]])
        weights = _read(self.weights) if isinstance(self.weights, Path) else np.array(self.weights)
        count = sum((inputs + 1) * outputs for inputs, outputs in layers)
        if weights.shape != (count,):
            cause = f"has {weights.size} numbers, but this network takes {count}"
            raise InputError(cause, fix="They are for other `observe` or `hidden`.")
        return weights


def _read(file: Path) -> np.ndarray:
    try:
        with file.open("rb") as stream:
            weights = np.load(stream, allow_pickle=False)["weights"].astype(float)
    except (OSError, ValueError, KeyError, IndexError, EOFError, BadZipFile) as error:
        raise InputError("is not an .npz file with an array `weights`", file=file) from error
    if not np.isfinite(weights).all():
        raise InputError("holds weights that are not finite", file=file)
    return weights
