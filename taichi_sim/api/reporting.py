"""What a job's summary says of its best design, beyond its loss."""

from typing import Any

import numpy as np

from taichi_sim.errors import DivergenceError, InputError
from taichi_sim.model.jobs import CaseModel
from taichi_sim.model.parameters import Values, shapes_something
from taichi_sim.model.refinement import HALF_THE_STEP, REFINEMENTS, TWICE_AS_FINE
from taichi_sim.model.thresholding import IN_PIECES, thresholded
from taichi_sim.optimize.loss import CaseLoss, Loss
from taichi_sim.optimize.optimization import Optimization
from taichi_sim.optimize.starting_noise import noisier_starts, starts_from_recording
from taichi_sim.optimize.uncertainty import LinearisedFit, is_small_fit
from taichi_sim.rollout.world import AS_STATED, BASELINE
from taichi_sim.scene.scene import Scene


def assess(loss: Loss, optimization: Optimization) -> tuple[dict[str, Any], list[str]]:
    """Returns summary entries and warnings. Raises DivergenceError if the job has no result."""
    facts: dict[str, Any] = {}
    best, findings = optimization.best, []
    if best.continuation != AS_STATED:
        blurred = best.continuation.sharpening < 1
        easier = "a blurred layout" if blurred else "a wider `contact.smoothing`"
        easier = "its first moments" if best.continuation.horizon < 1 else easier
        cause = (
            f"the job as it is stated diverged, and only {easier} could be solved. "
            "Ease the loads, or shorten `dt`."
        )
        raise DivergenceError(loss.model.bodies[0].name, 0.0, cause)
    if any(stage.method != "cma" and stage.iterations for stage in loss.job.stages):
        flat = (
            name
            for name, numbers in optimization.space.slices.items()
            if not optimization.slopes_seen[numbers].any()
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
        facts |= _uncertainties(loss, optimization, findings)
    soft = [body.key for body in loss.model.system.soft_bodies]
    if loss.job.has_projection:
        facts["thresholded_loss"] = _thresholded_loss(loss, best.values, findings)
    elif any(key[:2] in soft and shapes_something(key) for key in loss.model.parameters.keys):
        facts["thresholded_loss"] = best.point.loss  # There are no intermediate materials.
    return facts, findings


def _with_starting_noise(fit: LinearisedFit, errors: Values, findings: list[str]) -> Values:
    try:
        draws = [fit.shifts(each) for each in noisier_starts()]
    except (DivergenceError, InputError) as error:
        findings.append(f"there are no standard errors, because a noisier start fails: {error}")
        return {}
    own = {name: np.mean([each[name] ** 2 for each in draws], axis=0) ** 0.5 for name in errors}
    return {name: np.hypot(each, own[name]) for name, each in errors.items()}


def _uncertainties(loss: Loss, optimization: Optimization, findings: list[str]) -> dict[str, Any]:
    try:
        x = optimization.best.point.x
        fit = LinearisedFit(loss, optimization.space, x, optimization.evaluator.linearised(x))
    except DivergenceError:
        findings.append("there are no standard errors, because a run close to the best diverged")
        return {"standard_errors": {}}
    findings += fit.warnings()
    errors = fit.standard_errors()
    if any(starts_from_recording(each.case.model.scene) for each in loss.counted):
        errors = _with_starting_noise(fit, errors, findings)
    facts: dict[str, Any] = {"standard_errors": _as_json(errors)}
    for name in (TWICE_AS_FINE, HALF_THE_STEP):
        try:
            return facts | {"refinement": name, "shifts": _as_json(fit.shifts(REFINEMENTS[name]))}
        except InputError:  # The scene has one resolution, or a finer one would be too large.
            continue
        except DivergenceError as error:
            findings.append(f"the fit does not run with the variant '{name}': {error}")
            break
    return facts


def _as_json(values: Values) -> dict[str, Any]:
    return {
        name: np.where(np.isfinite(each), each, np.array(None)).tolist()
        for name, each in values.items()
    }


def _loss_unless_diverged(case: CaseLoss, values: Values) -> float | None:
    try:
        return case.evaluate(values, AS_STATED if values else BASELINE).loss
    except DivergenceError:
        return None


def _thresholded_loss(loss: Loss, values: Values, findings: list[str]) -> float | None:
    def scene(case: CaseModel) -> Scene:
        return case.model.scene_with(thresholded(case.model, values)[0])

    findings += [
        f"thresholded, '{name}' {IN_PIECES}, so no design is written: widen `filter`, or raise "
        "`volume_fraction`"
        for name in thresholded(loss.model, values)[1]
    ]
    try:
        return loss.of_scenes(scene)
    except (DivergenceError, InputError) as error:
        findings.append(f"the thresholded design does not run: {error}")
        return None
