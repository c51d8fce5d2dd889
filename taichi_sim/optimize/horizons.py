"""A fit to footage, on its first moments only.

A body that swings at the wrong rate matches a long recording in many poor ways, and its first swing
in only one. So Gauss-Newton fits ever more of the recording.
"""

import math
from contextlib import suppress
from typing import Any

from taichi_sim.errors import InputError
from taichi_sim.model.jobs import CaseModel, JobModel
from taichi_sim.optimize.loss import Loss
from taichi_sim.rollout.world import AS_STATED
from taichi_sim.scene.changing import with_values
from taichi_sim.scene.footage import Filmed

HORIZONS = {0.125: 10, 0.25: 6, 0.5: 3}
"""The fractions of the scene's duration that are fitted before the whole, and the most iterations
of each. A stage with no more iterations than their sum fits only the whole."""


def shorter_losses(loss: Loss) -> dict[float, Loss]:
    """Returns the job at each horizon at which its objective makes sense, if it needs those."""
    stage, found = loss.job.stages[0], {}
    is_filmed = any(isinstance(each, Filmed) for each in loss.job.objective)
    if is_filmed and stage.method == "gauss_newton" and stage.iterations > sum(HORIZONS.values()):
        for horizon in HORIZONS:
            with suppress(InputError):  # It may have too few frames, or a term at a later time.
                prepared = JobModel(loss.job, [_cut(each.case, horizon) for each in loss.counted])
                prepared.prepare_for_jacobians()
                found[horizon] = Loss(prepared, loss.checkpoints, runner=loss.runner)
                found[horizon].fix_steps(AS_STATED)
    return found


def _cut(case: CaseModel, horizon: float) -> CaseModel:
    scene = case.job.scene
    duration = round(horizon * scene.duration * scene.fps) / scene.fps
    objective = [_until(each, duration, horizon < max(HORIZONS)) for each in case.job.objective]
    changes = {
        "scene": with_values(scene, {("duration",): duration}),
        "objective": tuple(objective),
    }
    return CaseModel(case.job.model_copy(update=changes), case.name)


def _until(spec: Any, end: float, is_early: bool) -> Any:
    changes: dict[str, Any] = {}
    if (span := getattr(spec, "interval", None)) and span[0] < end:
        changes["interval"] = span[0], min(span[1], end)
    if is_early and isinstance(spec, Filmed):  # Far from the fit, a robust loss pulls too weakly.
        changes["robust"] = math.inf
    return spec.model_copy(update=changes)
