"""Scaling all of a scene's numbers of one kind by the same factor."""

import numpy as np

from taichi_sim.contact.obstacles import DEFAULT_FRICTION
from taichi_sim.model.model import Model
from taichi_sim.scene.keys import Key
from taichi_sim.scene.numbers import Numbers

KINDS = {
    "stiffness": (
        "youngs_modulus",
        "bulk_modulus",
        "shear_modulus",
        *("c1", "c2", "c3", "c10", "c01", "mu"),
        "stretch_stiffness",
        "shear_stiffness",
        "bending_stiffness",
    ),
    "gravity": ("gravity",),
    "friction": ("friction",),
    "mass": ("density", "area_density", "linear_density", "mass", "inertia"),
}


def scaled(model: Model, kind: str, factor: float) -> Numbers:
    """Returns only the scaled numbers. Where no body gives a friction, the default is scaled."""
    numbers = model.parameters.numbers
    found = {
        key: factor * value
        for key, value in numbers.items()
        if key[-1] in KINDS[kind] and key[0] != "air"
    }
    if kind != "friction" or any(key[0] == "bodies" for key in found):
        return found
    unset: list[Key] = [("colliders", name, "friction") for name in model.scene.colliders]
    if not (found or unset):
        unset = [(*body.key, "material", "friction") for body in model.bodies]
    return dict.fromkeys(unset, np.array(factor * DEFAULT_FRICTION)) | found
