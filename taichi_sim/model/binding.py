"""Binding a parameter's path to the numbers of the scene that it stands for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import autograd.numpy as anp
import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.errors import InputError
from taichi_sim.model.fields import FieldDesign, mirror_axes
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key, Pattern, format_key, matches, parse_pattern, suggest
from taichi_sim.scene.numbers import Quantity


class Target(NamedTuple):
    """The entries of one of the scene's numbers that a parameter sets."""

    key: Key
    indices: np.ndarray
    """The indices into the flattened number."""
    part: Any = ...
    """The index of the part of the parameter's value that goes there."""
    design: Callable[[Any, float], Any] | None = None
    """Transforms that part first (mirror, filter, projection), given a sharpening from 0 to 1."""


@dataclass(frozen=True)
class Binding:
    spec: Parameter
    targets: list[Target]
    quantity: Quantity
    """The starting value, and what the scene allows."""
    low: np.ndarray
    """The lower limit, in the value's shape: from `bounds` if given, and else from the scene."""
    high: np.ndarray
    size: float = 1.0
    """The scale to use where the starting value is zero."""


def bind(
    spec: Parameter, quantities: Mapping[Key, Quantity], bodies: Mapping[str, Body]
) -> Binding:
    """Returns the parameter's binding. An InputError's `key` is relative to the parameter."""
    try:
        pattern = parse_pattern(spec.path)
    except ValueError as error:
        raise InputError(str(error), key="path") from None
    targets = list(_match(pattern, quantities))
    if not targets:
        cause = f"the scene has no number with a gradient at '{spec.path}'"
        known = suggest(spec.path, map(format_key, quantities))
        fix = (
            f"Regions, counts and times have none, and an optional key needs a value first. {known}"
        )
        raise InputError(cause, key="path", fix=fix)
    if len({quantities[target.key].rule for target in targets}) > 1:
        raise InputError("matches values of different kinds", key="path", fix="Split it up.")
    if spec.per:
        return _bind_field(spec, targets, quantities, bodies)
    if any(quantities[target.key].samples for target in targets):
        raise InputError("is a field in the scene", key="path", fix="Add `per: element`.")
    rows = [np.take(quantities[target.key].value, target.indices) for target in targets]
    if len({row.shape for row in rows}) > 1:
        raise InputError("matches values of different shapes", key="path", fix="Split it up.")
    if spec.shared and any(np.any(row != rows[0]) for row in rows):
        cause = f"needs one starting value, but the scene has {np.array(rows).tolist()}"
        raise InputError(cause, key="shared")
    if stacked := "*" in pattern and not spec.shared:
        targets = [target._replace(part=row) for row, target in enumerate(targets)]
    if spec.mirror:
        targets = [
            target._replace(design=_mirrored(spec, target, quantities)) for target in targets
        ]
    quantity = replace(quantities[targets[0].key], value=np.array(rows if stacked else rows[0]))
    key, size = targets[0].key, 1.0
    if key[2:3] == ("lattice",):  # A scale of one metre would fold most bodies.
        size = np.ptp(bodies[str(key[1])].rest.bounds, axis=0).max()
    low, high = (np.array(each) for each in _bounds(spec, quantity))
    for key, _, part, _ in (each for each in targets if each.key[2:3] == ("joints",)):
        if key[4:] in (("position",), ("motion",), ("motion", "values")):
            ends = bodies[str(key[1])].rest.spec.coordinates[key[3]].limits
            low[part], high[part] = (np.clip(each[part], *ends) for each in (low, high))
    return Binding(spec, targets, quantity, low, high, size)


def _match(pattern: Pattern, quantities: Mapping[Key, Quantity]) -> Iterator[Target]:
    starts = [] if "*" in pattern else [pattern[:length] for length in range(len(pattern) + 1)]
    exact: Any = [each for each in starts if not any(isinstance(part, slice) for part in each)]
    for key in (key for key in exact or quantities if key in quantities):
        quantity = quantities[key]
        subscript: Any = pattern[len(key) :]
        if matches(pattern[: len(key)], key) and not any(
            isinstance(part, str) for part in subscript
        ):
            shape = () if quantity.samples else quantity.value.shape
            try:
                indices = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape)[subscript])
            except IndexError:
                indices = np.zeros(0)
            if not indices.size:
                cause = f"selects nothing of {format_key(key)}, whose shape is {shape}"
                raise InputError(cause, key="path")
            yield Target(key, indices)


def _bind_field(
    spec: Parameter,
    found: list[Target],
    quantities: Mapping[Key, Quantity],
    bodies: Mapping[str, Body],
) -> Binding:
    """Binds a field. Its value has an entry for each point that uses each matched number."""
    if spec.shared:
        raise InputError("cannot go with `per: element`", key="shared")
    if spec.projected and not spec.bounds:
        spec = spec.model_copy(update={"bounds": (0.0, 1.0)})
    low, high = np.array(spec.bounds or (0, 1))
    if found[0].key[-1] == "occupancy" and not (low <= 0.1 and high == 1):
        raise InputError("must run from about 0 to 1", key="bounds", fix="Leave them out.")
    targets, starts, count = [], [], 0
    for key, *_ in found:
        if not quantities[key].may_vary:
            fix = "The reference lists `Samples` as a value of the keys that can."
            raise InputError(f"{format_key(key)} cannot be a field", key="per", fix=fix)
        body = bodies[str(key[1])]
        if not (used := np.flatnonzero(body.users(key))).size:
            raise InputError(f"no particle uses {format_key(key)}", key="path")
        design = FieldDesign(spec, body, used)
        start = quantities[key].value * np.ones(len(body.sizes))
        targets.append(Target(key, used, slice(count, count + len(used)), design))
        starts.append(design.start(start[used]))
        count += len(used)
    quantity = replace(quantities[targets[0].key], value=np.concatenate(starts))
    return Binding(spec, targets, quantity, *_bounds(spec, quantity))


def _mirrored(spec: Parameter, target: Target, quantities: Mapping[Key, Quantity]) -> Callable:
    if target.key[-2:] != ("lattice", "displacements"):
        raise InputError("is for a field or a lattice's `displacements`", key="mirror")
    shape = quantities[target.key].value.shape
    own = target.indices.ravel()
    images = []
    for axis in mirror_axes(spec, shape[-1]):
        partners = np.flip(np.arange(np.prod(shape)).reshape(shape), axis).ravel()[own]
        if not np.isin(partners, own).all():
            raise InputError("needs a path that selects both sides alike", key="mirror")
        images.append((np.searchsorted(own, partners), np.where(own % shape[-1] == axis, -1, 1)))

    def design(value: Any, sharpening: float) -> Any:
        value = anp.ravel(value)
        for partners, signs in images:
            value = (value + signs * value[partners]) / 2
        return anp.reshape(value, target.indices.shape)

    return design


def _bounds(spec: Parameter, quantity: Quantity) -> tuple[np.ndarray, np.ndarray]:
    start = quantity.value
    margin = 1e-9 * np.where(start, np.abs(start), 1) * quantity.exclusive
    try:
        ends = spec.bounds or (quantity.low + margin, quantity.high - margin)
        low, high = (np.broadcast_to(np.array(end, dtype=float), start.shape) for end in ends)
    except ValueError:
        raise InputError(f"do not fit a value of shape {start.shape}", key="bounds") from None
    if spec.bounds is not None:
        if np.any(low > high) or np.all(low == high):
            raise InputError("must be [lowest, highest], with room between", key="bounds")
        if not (quantity.allows(low) and quantity.allows(high)):
            raise InputError(f"must be {quantity.rule}, as the scene's value must", key="bounds")
        if np.any(start < low) or np.any(start > high):
            cause = f"do not hold the scene's value, {_brief(start)}, which is the start"
            raise InputError(cause, key="bounds")
    if spec.scale == "log" and (np.any(start <= 0) or (spec.bounds and np.any(low <= 0))):
        raise InputError("`log` needs a positive start and positive bounds", key="scale")
    return low, high


def _brief(value: np.ndarray) -> str:
    return str(value.tolist()) if value.size <= 24 else f"{value.min():g} to {value.max():g}"
