"""What a job's summary says of its best design, beyond its loss."""

from typing import Any

import numpy as np

from taichi_sim.engine.trajectory import AS_STATED, BASELINE
from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.parameters import Values, shapes_something
from taichi_sim.model.thresholding import IN_PIECES, thresholded
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.optimize.solver import Solver
from taichi_sim.optimize.uncertainty import is_small_fit, standard_errors
from taichi_sim.scene.scene import Scene


def assess(loss: Loss, solver: Solver) -> tuple[dict[str, Any], list[str]]:
    """Facts, and warnings."""
    facts: dict[str, Any] = {}
    best, findings = solver.best, []
    if best.easing != AS_STATED:
        blurred = best.easing.sharpening < 1
        easier = "a blurred layout" if blurred else "a wider `contact.smoothing`"
        findings.append(
            f"the job as it is stated diverged, so the results are those of {easier}: "
            "ease the loads, or shorten `dt`"
        )
    if any(stage.method != "cma" and stage.iterations for stage in loss.job.stages):
        flat = (
            name
            for name, numbers in solver.space.slices.items()
            if not solver.slopes_seen[numbers].any()
        )
        findings += [f"the gradient by '{name}' was zero throughout" for name in flat]
    if len(loss.cases) > 1:
        facts["cases"] = {
            each.case.name: {
                "held_out": each.case.held_out,
                "initial_loss": _loss_unless_diverged(each, {}),
                "best_loss": _loss_unless_diverged(each, best.values),
            }
            for each in loss.cases
        }
        findings += [
            f"the case '{name}' diverged"
            for name, each in facts["cases"].items()
            if None in each.values()
        ]
    if is_small_fit(loss):
        errors, doubts = standard_errors(loss, solver.space, best.point.x)
        facts["standard_errors"] = {
            name: np.where(np.isfinite(each), each, np.array(None)).tolist()
            for name, each in errors.items()
        }
        findings += doubts
    soft = [body.key for body in loss.model.system.bodies]
    if loss.job.has_projection:
        facts["thresholded_loss"] = _thresholded_loss(loss, best.values, findings)
    elif any(key[:2] in soft and shapes_something(key) for key in loss.model.parameters.keys):
        facts["thresholded_loss"] = best.point.loss  # nothing in it lies between two materials
    return facts, findings


def _loss_unless_diverged(case: CaseLoss, values: Values) -> float | None:
    try:
        return case.evaluate(values, AS_STATED if values else BASELINE).loss
    except DivergenceError:
        return None


def _thresholded_loss(loss: Loss, values: Values, findings: list[str]) -> float | None:
    def scene(case: CaseModel) -> Scene:
        return case.model.scene_with(thresholded(case.model, values)[0])

    findings += [
        f"thresholded, '{name}' {IN_PIECES}: widen `filter`, or raise `volume_fraction`"
        for name in thresholded(loss.model, values)[1]
    ]
    try:
        return loss.of_scenes(scene)
    except (DivergenceError, InputError) as error:
        findings.append(f"the thresholded design does not run: {error}")
        return None
