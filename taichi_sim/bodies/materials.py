"""The parts into which a body's regions divide it, each with one material."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_sim.materials.models import MODELS, MaterialModel
from taichi_sim.scene.keys import Key
from taichi_sim.scene.materials import COMMON, MaterialChange, places
from taichi_sim.scene.numbers import Numbers


@dataclass(frozen=True)
class MaterialRegion:
    """A body's particles or elements that lie in the same regions, and so have one material."""

    model: MaterialModel
    keys: dict[str, Key]
    """The scene keys of the properties that every model has, such as `density`."""
    constant_keys: dict[str, Key]
    """The scene keys of this model's own constants."""

    def constants(self, numbers: Numbers) -> dict[str, Any]:
        """Returns the model's constants by name, in the model's order."""
        found = dict(self.model.constants)
        for name, key in self.constant_keys.items():
            if (index := self.model.place_of(name)[1]) is None:
                found[name] = numbers[key]
            elif index < len(numbers[key]):
                found[name] = numbers[key][index]
        return found

    def uses(self, key: Key) -> bool:
        return key in (*self.keys.values(), *self.constant_keys.values())


def divide(
    spec: Any, key: Key, selections: dict[Key, np.ndarray], count: int
) -> tuple[list[MaterialRegion], np.ndarray]:
    """Returns the parts, and the part of each of the `count` things that `selections` mask."""
    selections = {at: selected for at, selected in selections.items() if at[-2] == "regions"}
    memberships = np.column_stack([np.ones(count, dtype=bool), *selections.values()])
    kinds, part_of = np.unique(memberships, axis=0, return_inverse=True)
    parts = []
    for kind in kinds:
        holders = [holder for holder, holds in zip(selections, kind[1:], strict=True) if holds]
        layers: dict[Key, MaterialChange] = {key: spec.material} | {
            holder: spec.regions[str(holder[-1])].material for holder in holders
        }
        model = [layer.model for layer in layers.values() if layer.model][-1]
        given = {
            own: (*at, "material", *own) for at, layer in layers.items() for own in layer.numbers
        }
        common = {name: given[name,] for name in COMMON if (name,) in given}
        constants = {name: given[own] for name, own in places(model).items() if own in given}
        parts.append(MaterialRegion(MODELS[model], common, constants))
    return parts, part_of.ravel()
