"""The search space: all parameters as one vector, normalised to comparable scales."""

import numpy as np

from taichi_sim.model.parameters import Binding, Parameters, Values
from taichi_sim.optimize.inertias import InertiaVariables, is_whole_inertia


class Space:
    """Puts the initial values at 0. A unit is the bounds' span, or else the initial magnitude."""

    def __init__(self, parameters: Parameters) -> None:
        self._bindings = parameters.bindings
        self._units = {name: _unit(binding) for name, binding in self._bindings.items()}
        self._inertias = {
            name: InertiaVariables(each.quantity.value)
            for name, each in self._bindings.items()
            if is_whole_inertia(each)
        }
        ends = np.cumsum([binding.low.size for binding in self._bindings.values()])
        self.slices = {
            name: slice(end - binding.low.size, end)
            for (name, binding), end in zip(self._bindings.items(), ends, strict=True)
        }
        self.low = self._flatten(
            {name: _change(b, b.low) / self._units[name] for name, b in self._bindings.items()}
            | {name: each.low for name, each in self._inertias.items()}
        )
        self.high = self._flatten(
            {name: _change(b, b.high) / self._units[name] for name, b in self._bindings.items()}
        )

    def values(self, x: np.ndarray) -> Values:
        values = {}
        for name, binding in self._bindings.items():
            start = binding.quantity.value
            change = x[self.slices[name]].reshape(start.shape) * self._units[name]
            value = start * np.exp(change) if binding.spec.scale == "log" else start + change
            values[name] = np.asarray(np.clip(value, binding.low, binding.high))
        for name, each in self._inertias.items():
            values[name] = each.values(x[self.slices[name]].reshape(values[name].shape))
        return values

    def place_of(self, values: Values) -> np.ndarray:
        """Returns the vector for these parameter values: the inverse of `values`."""
        x = self._flatten({name: self._scaled(name, values[name]) for name in self._bindings})
        return np.clip(x, self.low, self.high)

    def anywhere(self, random: np.random.Generator) -> np.ndarray:
        """Returns a random point within the bounds, or if unbounded within half a unit of 0."""
        reach = self._flatten(
            {
                name: np.full(b.low.shape, np.inf if b.spec.bounds else 0.5)
                for name, b in self._bindings.items()
            }
        )
        return random.uniform(np.maximum(self.low, -reach), np.minimum(self.high, reach))

    def rates(self, values: Values) -> Values:
        """Returns about how far each value moves for a unit of its variable."""
        return {
            name: self._units[name] * (values[name] if each.spec.scale == "log" else 1)
            for name, each in self._bindings.items()
        }

    def directions(self, values: Values) -> list[Values]:
        """Returns the derivative of the values by each of the `free` variables."""
        rows = [self.gradient(values, self._split(each)) for each in np.eye(len(self.low))]
        return [self._split(each) for each in np.transpose(rows)[self.free]]

    @property
    def free(self) -> np.ndarray:
        """The indices of the variables that their bounds let move."""
        return np.flatnonzero(self.low < self.high)

    def gradient(self, values: Values, physical: Values) -> np.ndarray:
        rates = self.rates(values)
        found = {
            name: each.gradient(values[name], physical[name])
            for name, each in self._inertias.items()
        }
        return self._flatten(
            {name: physical[name] * rates[name] for name in self._bindings} | found
        )

    def _scaled(self, name: str, value: np.ndarray) -> np.ndarray:
        if name in self._inertias:
            return self._inertias[name].place_of(value)
        return _change(self._bindings[name], value) / self._units[name]

    def _split(self, flat: np.ndarray) -> Values:
        return {
            name: flat[self.slices[name]].reshape(each.low.shape)
            for name, each in self._bindings.items()
        }

    def _flatten(self, values: Values) -> np.ndarray:
        return np.concatenate([np.ravel(values[name]) for name in self._bindings])


def _change(binding: Binding, value: np.ndarray) -> np.ndarray:
    """Returns the change from the initial value to `value`, on its linear or log scale."""
    if binding.spec.scale == "linear":
        return value - binding.quantity.value
    return np.log(np.clip(value / binding.quantity.value, 1e-30, 1e30))


def _unit(binding: Binding) -> np.ndarray:
    if binding.spec.bounds is not None:
        unit = _change(binding, binding.high) - _change(binding, binding.low)
    elif binding.spec.scale == "log":
        unit = np.ones_like(binding.low)
    else:
        unit = np.full_like(binding.low, np.abs(binding.quantity.value).max() or binding.size)
    return np.where(unit > 0, unit, 1.0)
