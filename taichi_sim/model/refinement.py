"""A scene with a shorter step or a finer grid, to measure the error of its discretisation."""

from collections.abc import Callable
from typing import Any

from taichi_sim.errors import InputError
from taichi_sim.model.model import Model
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.keys import Key

Changes = dict[Key, Any]
HALF_THE_STEP, TWICE_AS_FINE = "half the step", "twice as fine"


def stiffnesses(model: Model) -> Changes:
    """Returns the soft bodies' contact stiffnesses [1/s²], by key."""
    keys = ["stiffness", *(each.stiffness_key for each in model.system.soft_subsystems)]
    return {
        ("contact", key): each for key, each in model.contact.stiffnesses.items() if key in keys
    }


def half_the_step(model: Model) -> Changes:
    return {("dt",): model.schedule.dt / 2} | _finer_substeps(model)


def twice_as_fine(model: Model) -> Changes:
    """Doubles the resolution and at least halves the step. Contact scales as `auto` would."""
    changes = _finer_bodies(model) | _finer_substeps(model)
    automatic: Changes = {("dt",): "auto"} | dict.fromkeys(stiffnesses(model), "auto")
    coarse, fine = (Model(with_values(model.scene, each | automatic)) for each in ({}, changes))
    for key, own in stiffnesses(model).items():
        changes[key] = own / stiffnesses(coarse)[key] * stiffnesses(fine)[key]
    if stiffnesses(model) != stiffnesses(coarse):
        fine = Model(with_values(model.scene, changes | {("dt",): "auto"}))
    return changes | {("dt",): min(fine.schedule.dt, model.schedule.dt / 2)}


REFINEMENTS: dict[str, Callable[[Model], Changes]] = {
    HALF_THE_STEP: half_the_step,
    TWICE_AS_FINE: twice_as_fine,
}
"""Each function takes the model of a scene that has a number for every `auto`, and returns the
changes to it. It raises InputError if it does not apply."""


def left_out(error: InputError) -> str:
    return ": ".join(filter(None, ("left out", error.key, error.cause)))


def _finer_substeps(model: Model) -> Changes:
    """Steps that their error chooses are about half as long at a quarter of the accuracy."""
    if not (model.scene.has_adaptive_steps and (solver := model.scene.solver)):
        return {}
    own = solver.model_dump(exclude={"times"}, exclude_none=True)
    return {("solver",): own | {"refinement": 4 * solver.refinement}}


def _finer_bodies(model: Model) -> Changes:
    if model.scene.initial and model.scene.initial.run:
        raise InputError("the `initial` state has one resolution")
    found = [each.finer(model.contact) for each in model.system.subsystems]
    if not any(found):
        kinds = dict.fromkeys(spec.type for spec in model.scene.bodies.values())
        raise InputError(f"{' and '.join(kinds)} bodies have no resolution")
    return {key: value for each in found for key, value in each.items()}
