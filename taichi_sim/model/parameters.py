"""Named parameters, and the numbers of the scene that each stands for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.errors import InputError
from taichi_sim.scene.document import Source
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key, Pattern, format_key, parse_pattern, suggest
from taichi_sim.scene.numbers import Numbers, Quantity

Values = dict[str, np.ndarray]
"""By parameter name, in physical units."""

Place = tuple[Key, np.ndarray]
"""A quantity's key, and indices into its flattened value."""


@dataclass(frozen=True)
class Binding:
    spec: Parameter
    places: list[Place]
    stacked: bool
    """Whether the value's first axis runs over the places."""
    quantity: Quantity
    """The starting value, and what the scene allows."""
    low: np.ndarray
    """Of the value's shape: `bounds` where they are given, and else the scene's limits."""
    high: np.ndarray


class Parameters:
    def __init__(
        self, quantities: Mapping[Key, Quantity], specs: Mapping[str, Parameter], source: Source
    ) -> None:
        self.numbers: Numbers = {key: quantity.value for key, quantity in quantities.items()}
        self.bindings: dict[str, Binding] = {}
        owners: dict[tuple[Key, int], str] = {}
        for name, spec in specs.items():
            try:
                self.bindings[name] = binding = _bind(spec, quantities)
            except InputError as error:
                at = ("parameters", name, str(error.key))
                raise source.error(at, error.cause, error.fix) from None
            for key, indices in binding.places:
                for index in indices.ravel().tolist():
                    if (owner := owners.setdefault((key, index), name)) != name:
                        cause = f"{format_key(key)} already belongs to the parameter '{owner}'"
                        raise source.error(("parameters", name, "path"), cause)

    @property
    def initial(self) -> Values:
        return {name: binding.quantity.value.copy() for name, binding in self.bindings.items()}

    @property
    def keys(self) -> list[Key]:
        places = (place for binding in self.bindings.values() for place in binding.places)
        return list(dict.fromkeys(key for key, _ in places))

    def checked(self, name: str, value: Any) -> np.ndarray:
        if name not in self.bindings:
            raise InputError("is not a parameter", key=name, fix=suggest(name, self.bindings))
        quantity = self.bindings[name].quantity
        try:
            array = np.array(value, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"must be numbers, but is {value!r}", key=name) from None
        if array.shape != quantity.value.shape:
            raise InputError(f"has shape {array.shape}, not {quantity.value.shape}", key=name)
        if not quantity.allows(array):
            raise InputError(f"must be {quantity.rule}, but is {array}", key=name)
        return array

    def apply(self, values: Mapping[str, Any]) -> Numbers:
        """The scene's numbers with `values` in place. The other parameters keep their start."""
        if not isinstance(values, Mapping):
            raise InputError(f"must map parameter names to values, but is {values!r}", key="values")
        numbers = self.numbers | {key: self.numbers[key].copy() for key in self.keys}
        for name, value in values.items():
            array, binding = self.checked(name, value), self.bindings[name]
            for row, (key, indices) in enumerate(binding.places):
                np.put(numbers[key], indices, array[row] if binding.stacked else array)
        return numbers

    def pull_back(self, cotangents: Numbers) -> Values:
        gradient = {}
        for name, binding in self.bindings.items():
            rows = np.array([np.take(cotangents[key], indices) for key, indices in binding.places])
            gradient[name] = rows if binding.stacked else np.asarray(rows.sum(axis=0))
        return gradient

    def extreme(self, choose: Callable, measure: Callable[[Numbers], float]) -> float:
        """The `min` or `max` of `measure`, as each parameter in turn goes to its range's ends."""
        values, best = self.initial, measure(self.numbers)
        # Twice, since one parameter can hide another: a strength means nothing at zero signal.
        for name in 2 * list(values):
            for end in self._ends(name):
                result = measure(self.apply(values | {name: end}))
                if choose(result, best) == result:
                    values[name], best = end, result
        return best

    def _ends(self, name: str) -> list[np.ndarray]:
        """The ends of a parameter's range. Without `bounds`: half and twice the start."""
        binding = self.bindings[name]
        start, low, high = binding.quantity.value, binding.low, binding.high
        if binding.spec.bounds is not None:
            return [low, high, np.where(np.abs(low) > np.abs(high), low, high)]
        ends = (start / 2, np.where(start == 0, 1, 2 * start))
        return [np.clip(end, (start + low) / 2, (start + high) / 2) for end in ends]


def _bind(spec: Parameter, quantities: Mapping[Key, Quantity]) -> Binding:
    try:
        pattern = parse_pattern(spec.path)
    except ValueError as error:
        raise InputError(str(error), key="path") from None
    places = list(_match(pattern, quantities))
    if not places:
        cause = f"the scene has no number with a gradient at '{spec.path}'"
        known = suggest(spec.path, map(format_key, quantities))
        fix = f"Sizes, counts and times have none, and an optional key needs a value first. {known}"
        raise InputError(cause, key="path", fix=fix)
    rows = [np.take(quantities[key].value, indices) for key, indices in places]
    if (
        len({(row.shape, quantities[key].rule) for row, (key, _) in zip(rows, places, strict=True)})
        > 1
    ):
        raise InputError(
            "matches values of different shapes or kinds", key="path", fix="Split it up."
        )
    if spec.shared and any(np.any(row != rows[0]) for row in rows):
        cause = f"needs one starting value, but the scene has {np.array(rows).tolist()}"
        raise InputError(cause, key="shared")
    stacked, limits = "*" in pattern and not spec.shared, quantities[places[0][0]]
    start = np.array(rows if stacked else rows[0])
    quantity = Quantity(start, limits.low, limits.high, limits.exclusive)
    return Binding(spec, places, stacked, quantity, *_bounds(spec, quantity))


def _match(pattern: Pattern, quantities: Mapping[Key, Quantity]) -> Iterator[Place]:
    names = tuple(part for part in pattern if isinstance(part, str))
    subscript: Any = pattern[len(names) :]
    if pattern[: len(names)] != names:
        return
    for key, quantity in quantities.items():
        if len(key) == len(names) and all(a in ("*", b) for a, b in zip(names, key, strict=True)):
            shape = quantity.value.shape
            try:
                indices = np.asarray(np.arange(quantity.value.size).reshape(shape)[subscript])
            except IndexError:
                indices = np.zeros(0)
            if not indices.size:
                cause = f"selects nothing of {format_key(key)}, whose shape is {shape}"
                raise InputError(cause, key="path")
            yield key, indices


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
            cause = f"do not hold the scene's value, {start.tolist()}, which is the start"
            raise InputError(cause, key="bounds")
    if spec.scale == "log" and (np.any(start <= 0) or (spec.bounds and np.any(low <= 0))):
        raise InputError("`log` needs a positive start and positive bounds", key="scale")
    return low, high
