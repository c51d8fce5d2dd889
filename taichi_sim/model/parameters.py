"""Named parameters, and the scene's numbers as a differentiable function of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from taichi_sim.bodies.base import Body
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.binding import Binding, bind
from taichi_sim.model.sparse import replaced
from taichi_sim.scene.document import Source
from taichi_sim.scene.job import Parameter
from taichi_sim.scene.keys import Key, format_key, suggest
from taichi_sim.scene.numbers import Numbers, Quantity

Values = dict[str, np.ndarray]
"""Values by parameter name, in physical units."""

MAX_APART = 8
"""Up to this many parameters go to the ends of their ranges singly, and more go in groups."""


class Parameters:
    def __init__(
        self,
        quantities: Mapping[Key, Quantity],
        bodies: Mapping[str, Body],
        specs: Mapping[str, Parameter],
        source: Source,
        uncertain: Mapping[str, Parameter],
    ) -> None:
        """The `uncertain` parameters keep the scene's values unless a world gives its own."""
        self.quantities = quantities
        self._given: Numbers = {key: quantity.value for key, quantity in quantities.items()}
        self.bindings: dict[str, Binding] = {}
        owners: dict[Key, np.ndarray] = {}
        self.uncertain: dict[str, Binding] = {}
        for name, spec in {**specs, **uncertain}.items():
            at = ("randomize" if name in uncertain else "parameters", name)
            try:
                binding = bind(spec, quantities, bodies)
            except InputError as error:
                raise source.error((*at, str(error.key)), error.cause, error.fix) from None
            (self.uncertain if name in uncertain else self.bindings)[name] = binding
            for key, indices, *_ in binding.targets:
                if spec.per:
                    self._given[key] = self._given[key] * np.ones(len(bodies[str(key[1])].sizes))
                owned = owners.setdefault(key, np.full(self._given[key].size, "", dtype=object))
                if owner := max(owned if spec.per else owned[indices.ravel()]):
                    cause = f"{format_key(key)} already belongs to the parameter '{owner}'"
                    raise source.error((*at, "path"), cause)
                owned[slice(None) if spec.per else indices] = name
        self._all = self.bindings | self.uncertain
        designed = {target.key for binding in self.bindings.values() for target in binding.targets}
        self.all_keys = list(owners)
        self.keys = [key for key in owners if key in designed]
        self.numbers = self.apply({})
        """The scene's numbers at the parameters' initial values."""

    @property
    def initial(self) -> Values:
        return {name: binding.quantity.value.copy() for name, binding in self.bindings.items()}

    def checked(self, name: str, value: Any) -> np.ndarray:
        array, quantity = self._shaped(name, value), self._all[name].quantity
        if not quantity.allows(array):
            raise InputError(f"must be {quantity.rule}, but is {array}", key=name)
        return array

    def direction(self, changes: Mapping[str, Any]) -> Values:
        """Returns the checked `changes`, with zeros for the parameters left out."""
        if not isinstance(changes, Mapping):
            cause = f"must map parameter names to changes, but is {changes!r}"
            raise InputError(cause, key="direction")
        given = {name: self._shaped(name, each) for name, each in changes.items()}
        for name in (name for name, each in given.items() if not np.isfinite(each).all()):
            raise InputError(f"must be finite, but is {given[name]}", key=name)
        return {name: given.get(name, 0 * each) for name, each in self.initial.items()}

    def _shaped(self, name: str, value: Any) -> np.ndarray:
        if name not in self._all:
            raise InputError("is not a parameter", key=name, fix=suggest(name, self.bindings))
        quantity = self._all[name].quantity
        try:
            array = np.array(value, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"must be numbers, but is {value!r}", key=name) from None
        if array.shape != quantity.value.shape:
            raise InputError(f"has shape {array.shape}, not {quantity.value.shape}", key=name)
        return array

    def completed(self, values: Mapping[str, Any]) -> Values:
        """Returns the checked `values`, with initial values for the parameters left out."""
        if not isinstance(values, Mapping):
            raise InputError(f"must map parameter names to values, but is {values!r}", key="values")
        return self.initial | {name: self.checked(name, value) for name, value in values.items()}

    def apply(self, values: Mapping[str, Any], sharpening: float = 1.0) -> Numbers:
        return self.numbers_of(self.completed(values), sharpening)

    def numbers_of(self, values: Mapping[str, Any], sharpening: float | None) -> Numbers:
        """Returns the numbers, unchecked and differentiable. No `sharpening` skips each design."""
        numbers = dict(self._given)
        for name, binding in self._all.items():
            for key, indices, share, design in binding.targets if name in values else ():
                part = values[name] if share is ... else values[name][share]
                if design and sharpening is not None:
                    part = design(part, sharpening)
                numbers[key] = replaced(numbers[key], indices, part)
        return numbers

    def extreme(
        self, choose: Callable, measure: Callable[[Numbers], float], guess: bool = True
    ) -> float:
        """Returns the `min` or `max` of `measure` as each parameter in turn goes to its extremes.

        Without `guess`, a parameter that has no `bounds` stays at its initial value.
        """
        values, best = self.initial, measure(self.numbers)
        ends = {
            name: self._ends(name) for name, each in self._all.items() if guess or each.spec.bounds
        }
        # Two rounds, since one parameter can hide another, as a zero signal hides a strength.
        for names in 2 * self._moving_together(ends):
            for own in zip(*(ends[name] for name in names), strict=True):
                moved = values | dict(zip(names, own, strict=True))
                with suppress(DivergenceError):  # A shape that folds there is never run.
                    result = measure(self.numbers_of(moved, None))
                    if choose(result, best) == result:
                        values, best = moved, result
        return best

    def _moving_together(self, ends: Mapping[str, list]) -> list[list[str]]:
        """Groups the parameters: singly, or if they are many by kind, such as all load forces."""
        kinds = defaultdict(list)
        for name, own in ends.items():
            key = self._all[name].targets[0].key
            kinds[
                name if len(ends) <= MAX_APART else (key[0], key[2:3], key[4:] or key[-1], len(own))
            ].append(name)
        return list(kinds.values())

    def _ends(self, name: str) -> list[np.ndarray]:
        """Returns the ends of a parameter's range, or without `bounds` half and twice its start."""
        binding = self._all[name]
        start, low, high = binding.quantity.value, binding.low, binding.high
        if binding.spec.bounds is not None:
            return [low, high, np.where(np.abs(low) > np.abs(high), low, high)]
        if shapes_something(key := binding.targets[0].key) or key[-1] in ("via", "weights", "goal"):
            return []  # Half and twice a position mean nothing.
        ends = (start / 2, np.where(start == 0, np.abs(start).max() or binding.size, 2 * start))
        return [np.clip(end, (start + low) / 2, (start + high) / 2) for end in ends]


def shapes_something(key: Key) -> bool:
    return key[2:3] in (("shape",), ("lattice",))
