"""Whether a design's gain survives a finer or a slightly different simulation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.model import Model
from taichi_sim.model.obstacles import DEFAULT_FRICTION
from taichi_sim.model.parameters import Values
from taichi_sim.model.springs.system import SpringSystem
from taichi_sim.model.thresholding import thresholded
from taichi_sim.optimize.loss import Loss
from taichi_sim.scene.keys import Key
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.writing import with_values

ENOUGH = 0.5
"""The least part of the gain that must survive."""

Changes = dict[Key, Any]


@dataclass(frozen=True)
class Outcome:
    name: str
    initial_loss: float | None = None
    best_loss: float | None = None
    note: str | None = None
    """Why a loss is missing."""
    diverged: bool = False

    @property
    def gain(self) -> float | None:
        return (
            None
            if self.initial_loss is None or self.best_loss is None
            else self.initial_loss - self.best_loss
        )


def _finer(model: Model) -> Changes:
    scene = model.scene
    if scene.initial:
        raise InputError("the `initial` state has one resolution")
    changes: Changes = {("dt",): "auto", ("contact", "stiffness"): "auto"}
    if not isinstance(model.system, SpringSystem):
        return changes | {
            ("domain", "cell"): scene.grid.cell / 2,
            ("contact", "smoothing"): model.contact_smoothing / 2,
        }
    for body in model.system.bodies:
        if body.spec.shape.type == "mesh":
            raise InputError(f"'{body.name}' is a mesh, which has one resolution")
        name, count = (
            ("resolution", np.array(body.rest.spec.shape.resolution))
            if body.is_cloth
            else ("segments", len(body.sizes) - 1)
        )
        changes |= {
            (*body.key, shape, name): 2 * count
            for shape in ("shape", "laid_out_as")
            if getattr(body.spec, shape)
        }
    return changes


def _sharper(model: Model) -> Changes:
    _require_contact(model)
    contact: Changes = {
        ("contact", "smoothing"): model.contact_smoothing / 2,
        ("contact", "stiffness"): 4 * model.contact_stiffness,
    }
    return {**contact, ("dt",): model.schedule.dt / 2}


def _scaled(model: Model, names: tuple[str, ...], factor: float) -> Changes:
    return {
        key: model.as_written(key, factor * value)
        for key, value in model.parameters.numbers.items()
        if key[-1] in names and key[0] != "air"
    }


def _heavier(factor: float, model: Model) -> Changes:
    names = ("density", "area_density", "linear_density", "mass")
    return _scaled(model, names, factor) | {("dt",): min(factor, 1) * model.schedule.dt}


def _rougher(factor: float, model: Model) -> Changes:
    _require_contact(model)
    changes = _scaled(model, ("friction",), factor)
    if not any(key[0] == "bodies" for key in changes):
        unset: list[Key] = [("colliders", name, "friction") for name in model.scene.colliders]
        unset = (
            unset
            if changes or unset
            else [(*body.key, "material", "friction") for body in model.bodies]
        )
        changes = dict.fromkeys(unset, factor * DEFAULT_FRICTION) | changes
    return changes


def _require_contact(model: Model) -> None:
    if not (
        model.system.obstacles
        or (isinstance(model.system, SpringSystem) and model.system.has_pairs)
    ):
        raise InputError("the scene has no contact")


VARIANTS: dict[str, Callable[[Model], Changes]] = {
    "as optimised": lambda _: {},
    "half the step": lambda model: {("dt",): model.schedule.dt / 2},
    "twice as fine": _finer,
    "sharper contact": _sharper,
    "mass +10%": partial(_heavier, 1.1),
    "mass -10%": partial(_heavier, 0.9),
    "friction +20%": partial(_rougher, 1.2),
    "friction -20%": partial(_rougher, 0.8),
}


def verify(loss: Loss, best: Values) -> Iterator[Outcome]:
    """The start and the best design, both under each variant."""

    def scene(values: Values, variant: Callable, case: CaseModel) -> Scene:
        plain = case.model.resolved(values)
        return with_values(plain, variant(Model(plain)))

    def made(case: CaseModel) -> Scene:
        return case.model.scene_with(thresholded(case.model, best)[0])

    pairs = {
        name: [partial(scene, values, variant) for values in ({}, best)]
        for name, variant in VARIANTS.items()
    }
    if any(each.projected for each in loss.job.parameters.values()):
        pairs["thresholded"] = [pairs["as optimised"][0], partial(made)]
    for name, scenes in pairs.items():
        try:
            initial_loss, best_loss = map(loss.of_scenes, scenes)
            yield Outcome(name, initial_loss, best_loss)
        except InputError as error:
            yield Outcome(
                name, note=f"left out: {': '.join(filter(None, (error.key, error.cause)))}"
            )
        except DivergenceError as error:
            yield Outcome(name, note=str(error), diverged=True)
