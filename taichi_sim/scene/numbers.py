"""The physical numbers of a scene: everything that has a gradient, by its key."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

import numpy as np
from pydantic.fields import FieldInfo

from taichi_sim.errors import InputError
from taichi_sim.scene.fields import Samples
from taichi_sim.scene.keys import Key
from taichi_sim.scene.policies import Policy
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.shapes import Placed, turns_about_its_box
from taichi_sim.scene.signals import Table
from taichi_sim.scene.spec import Spec, is_physical
from taichi_sim.scene.tables.signals import SignalTable
from taichi_sim.scene.tables.table import Series

Numbers = dict[Key, np.ndarray]
SCALAR_SIGNALS = ("signal", "grip", "pressure", "volume", "tension", "pull")
SpecType = TypeVar("SpecType", bound=Spec)


@dataclass(frozen=True)
class Quantity:
    """A number or an array of them, and the range that the file format allows for it."""

    value: np.ndarray
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    """Whether `low` and `high` themselves are out of range."""
    may_vary: bool = False
    """Whether it can be a field."""
    samples: Samples | None = None
    """The field's samples, if it is a field."""

    def allows(self, value: np.ndarray) -> bool:
        if self.exclusive:
            return bool(np.all((self.low < value) & (value < self.high)))
        return bool(np.all(np.isfinite(value) & (self.low <= value) & (value <= self.high)))

    @property
    def rule(self) -> str:
        words = ("above", "below") if self.exclusive else ("at least", "at most")
        limits = zip(words, (self.low, self.high), strict=True)
        rules = [f"{word} {limit:g}" for word, limit in limits if math.isfinite(limit)]
        return " and ".join(rules) or "finite"


def walk(spec: Spec, key: Key = ()) -> Iterator[tuple[Key, FieldInfo, object]]:
    """Yields the key, field and value of everything under `spec`, nested specs too, in order."""
    for name, field in type(spec).model_fields.items():
        value = getattr(spec, name)
        child = (*key, field.alias or name)
        members: dict[Key, object] = {child: value}
        if isinstance(value, dict):
            members = {(*child, member): item for member, item in value.items()}
        elif isinstance(value, tuple) and any(isinstance(item, Spec) for item in value):
            members = {(*child, index): item for index, item in enumerate(value)}
        for place, member in members.items():
            yield place, field, member
            if isinstance(member, Spec):
                yield from walk(member, place)


def of_joint(key: Key) -> bool:
    """Returns whether `key` is one of a robot's joint's own."""
    return len(key) == 5 and key[:3:2] == ("bodies", "joints")


def width_of(scene: Scene, key: Key) -> int:
    """Returns the number of components of the signal at `key`."""
    is_angle = key[-1] in ("rotation", "torque") and scene.dimensions == 2
    return 1 if key[-1] in SCALAR_SIGNALS or is_angle or of_joint(key) else scene.dimensions


def open_tables(scene: Scene) -> dict[Key, SignalTable]:
    """Returns the table of every `table` signal, by the signal's key."""
    return {
        key: SignalTable(scene, key, value, width_of(scene, key))
        for key, _, value in walk(scene)
        if isinstance(value, Table)
    }


def read_tables(scene: Scene) -> dict[Key, Series]:
    return {key: table.series() for key, table in open_tables(scene).items()}


def quantities(scene: Scene, tables: dict[Key, Series]) -> dict[Key, Quantity]:
    """Returns all differentiable numbers. A field is left empty, as it needs its body's points."""
    found, fixed = {}, set()
    for key, field, value in walk(scene):
        if any(key[:length] in fixed for length in range(len(key) + 1)):
            continue
        if key[-1] in ("region", "laid_out_as") and isinstance(value, Placed):
            fixed.add(key)  # What these select is a discrete choice.
        elif key[2:4] == ("shape", "of") and (
            key[0] == "colliders" or scene.bodies[str(key[1])].is_obstacle
        ):
            fixed.add(key)  # Its distances and its inertia are sampled only once.
        elif turns_about_its_box(value):
            fixed.add((*key, "rotate"))
        elif isinstance(value, Policy):
            fixed.add(key)
            try:
                weights = value.read_weights(scene, width_of(scene, key))
            except InputError as error:
                raise scene.source.placed(error, (*key, "weights")) from None
            found[(*key, "weights")] = Quantity(weights)
        elif key in tables:
            found[(*key, "values")] = Quantity(tables[key].values)
        elif is_physical(field) and isinstance(value, float | tuple | Samples):
            parts = list(_parts_of([field.annotation, *field.metadata]))
            limits = {
                name: getattr(part, name)
                for part in parts
                for name in ("gt", "ge", "lt", "le")
                if hasattr(part, name)
            }
            found[key] = Quantity(
                np.array(() if isinstance(value, Samples) else value, dtype=float),
                limits.get("gt", limits.get("ge", -math.inf)),
                limits.get("lt", limits.get("le", math.inf)),
                exclusive="gt" in limits,
                may_vary=isinstance(value, Samples)
                or (isinstance(value, float) and Samples in parts),
                samples=value if isinstance(value, Samples) else None,
            )
    return found


def with_numbers(spec: SpecType, key: Key, numbers: Numbers) -> SpecType:
    """Returns the shape at `key` with the given numbers in place of its own, unchecked."""
    changes: dict[str, Any] = {}
    for name, field in type(spec).model_fields.items():
        child = (*key, field.alias or name)
        if child in numbers:
            changes[name] = numbers[child]
        elif name == "of":
            parts = enumerate(getattr(spec, name))
            changes[name] = [with_numbers(part, (*child, i), numbers) for i, part in parts]
    return spec.model_copy(update=changes)


def _parts_of(annotations: Iterable[Any]) -> Iterator[Any]:
    """Yields the types and the limits in `annotations`, however deeply they are nested."""
    for each in annotations:
        yield each
        yield from _parts_of(each.metadata if isinstance(each, FieldInfo) else get_args(each))
