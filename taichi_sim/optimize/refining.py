"""Refining the bodies whose mesh is too coarse for a job's result.

An optimiser exploits a coarse mesh: a crease that snaps to a mesh line lays a fold exactly right.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taichi_sim.bodies.subsystem import Coarse
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.jobs import CaseModel, JobModel
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.rollout.batch import frames_of
from taichi_sim.rollout.world import World
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.job import Optimizer
from taichi_sim.scene.keys import Key, format_key

TOLERANCE = 0.05
"""How much the best loss may change on the finer mesh, as a fraction of the job's gain."""


class MeshCheck(NamedTuple):
    names: list[str]
    """The bodies to refine."""
    finding: str
    """Why they need it, or why the check could not be made."""


def check_mesh(loss: Loss, best: Values, initial_loss: float, best_loss: float) -> MeshCheck:
    """Evaluates the best values again with a finer mesh for each body that may need one."""
    if not (bodies := [each for case in loss.counted for each in _too_coarse(case, best)]):
        return MeshCheck([], "")
    names = list(dict.fromkeys(str(each.key[1]) for each in bodies))
    cause = f"{format_key(bodies[0].key)}: {bodies[0].cause}"
    try:
        found = refined(loss, names).evaluate(best).loss
    except (InputError, DivergenceError) as error:
        why = error.cause.rstrip(".")
        return MeshCheck([], f"{cause}. The result could not be checked on a finer mesh: {why}")
    if abs(found - best_loss) <= TOLERANCE * max(initial_loss - best_loss, abs(best_loss)):
        return MeshCheck([], "")
    change = f"With half those edges the best loss is {found:.3g}, and not {best_loss:.3g}"
    return MeshCheck(names, f"{cause}. {change}")


def refined(loss: Loss, names: Sequence[str]) -> Loss:
    """Returns the same job with half the edges in the bodies of these names."""
    cases = [_refined(case, names) for case in loss.prepared.cases]
    sizes = (
        {name: each.shape for name, each in model.parameters.initial.items()}
        for model in (loss.model, cases[0].model)
    )
    if next(sizes) != next(sizes):
        raise InputError("a parameter has a value for each vertex")
    (prepared := JobModel(loss.job, cases)).prepare_for_search()
    return Loss(prepared, loss.checkpoints, loss.own, loss.runner)


def last_stage(stages: Sequence[Optimizer]) -> Optimizer:
    """Returns the stage for the finer mesh. Runs are dear there, so L-BFGS takes the place of Adam
    unless that was set up for a rough loss."""
    stage = stages[-1]
    changes: dict[str, Any] = {"starts": 1, "anneal_smoothing": 1.0}
    if stage.method == "adam" and not (stage.clip or stage.truncate or stage.noise):
        changes |= {"method": "lbfgs", "patience": stage.patience or 2}
    return stage.model_copy(update=changes)


def _refined(case: CaseModel, names: Sequence[str]) -> CaseModel:
    scene = case.job.scene
    if scene.initial and scene.initial.run:
        raise InputError("the `initial` state has one resolution")
    changes: dict[Key, Any] = {}
    for body in (each for each in case.model.bodies if each.name in names):
        changes |= body.finer()

    def changed(own: dict[Key, Any]) -> CaseModel:
        job = case.job.model_copy(update={"scene": with_values(scene, own)})
        return CaseModel(job, case.name, case.held_out)

    if scene.dt == "auto" or scene.is_implicit:
        return changed(changes)
    automatic = changed(changes | {("dt",): "auto"})
    return automatic if automatic.model.schedule.dt < scene.dt else changed(changes)


def _too_coarse(case: CaseLoss, values: Values) -> list[Coarse]:
    case = case.meshed_for(values)
    world = World.of(case.solver, values | case.case.draws[0])
    run = partial(_positions, world)
    subsystems = case.case.model.system.subsystems
    return [each for own in subsystems for each in own.too_coarse(world.numbers, run)]


def _positions(world: World) -> Iterator[np.ndarray]:
    # A job stiffens contact that is overcome, and this run does not. Its frames so far will do.
    with suppress(DivergenceError):
        yield from (frame.positions.astype(float) for frame in frames_of(world))
