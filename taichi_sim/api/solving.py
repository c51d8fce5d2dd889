"""Solving a job."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.api.job_folder import (
    JobLog,
    job_results,
    take_over,
    warnings_of_best_run,
    write_final_results,
)
from taichi_sim.api.loading import built
from taichi_sim.api.progress import progress_bar
from taichi_sim.api.reporting import assess
from taichi_sim.api.rollout import Frames
from taichi_sim.api.running import Destination, destination, film
from taichi_sim.errors import DivergenceError, InputError, SceneWarning
from taichi_sim.model.jobs import JobModel, build_job
from taichi_sim.model.memory import require_room_for_frames
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.forward_mode import loss_and_slope
from taichi_sim.optimize.journal import Journal
from taichi_sim.optimize.linearisation import Linearisation, each_number, linearise
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.optimization import Iteration, Optimization
from taichi_sim.optimize.refining import MeshCheck, check_mesh, last_stage, refined
from taichi_sim.rollout.checkpoints import Checkpoints
from taichi_sim.rollout.world import AS_STATED
from taichi_sim.runs import folders, manifest
from taichi_sim.runs.recording import status_of
from taichi_sim.scene.fingerprints import fingerprint
from taichi_sim.scene.job import Job
from taichi_sim.scene.loading import Origin, read_job
from taichi_sim.scene.scene import Scene

Objective = Callable[[Frames, Any], None]
"""Launches Taichi kernels that read the frames and add to the second argument, a 0-D field."""


class Problem:
    """A job's loss as a function of its parameters, for use with any optimiser.

    `memory_budget` [bytes] or `checkpoint_every` [steps] trade memory for time, and nothing else.
    """

    def __init__(
        self,
        job: Job | Origin,
        *,
        objective: Objective | None = None,
        checkpoint_every: int | None = None,
        memory_budget: int | None = None,
    ) -> None:
        prepared = _prepared(job, objective)
        self._loss = _loss_of(prepared, objective, Checkpoints(checkpoint_every, memory_budget))

    @property
    def initial(self) -> Values:
        """The scene's own values by parameter name, in physical units."""
        return self._loss.model.parameters.initial

    def value(self, values: Mapping[str, Any]) -> float:
        """Returns the loss in SI units. A parameter missing from `values` keeps its initial one."""
        return self._loss.evaluate(values).loss

    def value_and_grad(self, values: Mapping[str, Any]) -> tuple[float, Values]:
        """Returns the loss, and its gradient with the keys and shapes of `initial`."""
        found = self._loss.evaluate(values, differentiate=True)
        return found.loss, found.gradient

    def jvp(self, values: Mapping[str, Any], direction: Mapping[str, Any]) -> tuple[float, float]:
        """Returns the loss, and its derivative along `direction` by forward mode.

        `direction` has the keys and shapes of `initial`. What it leaves out does not move.
        """
        checked = self._loss.model.parameters.direction(direction)
        return loss_and_slope(self._in_f64, values, checked)

    def residuals(self, values: Mapping[str, Any]) -> np.ndarray:
        """Returns the vector whose squares add up to the loss."""
        return self._linearised(values, []).residuals

    def jacobian(self, values: Mapping[str, Any]) -> Values:
        """Returns the derivatives of the `residuals` by each parameter, (residuals, *its shape)."""
        initial = self.initial
        whole = self._linearised(values, each_number(initial)).jacobian
        parts = np.split(whole, np.cumsum([each.size for each in initial.values()])[:-1], axis=1)
        return {
            name: part.reshape(len(whole), *each.shape)
            for (name, each), part in zip(initial.items(), parts, strict=True)
        }

    def _linearised(self, values: Mapping[str, Any], directions: list[Values]) -> Linearisation:
        if flaw := self._loss.prepared.why_not_squares(self._loss.own is not None):
            raise InputError(f"has no residuals: {flaw}", key="objective")
        return linearise(self._in_f64, values, directions, is_exact=True)

    @cached_property
    def _in_f64(self) -> Loss:
        """The loss for forward mode, unless f32 was asked for."""
        loss = self._loss
        if all(each.solver.runtime.precision == "f64" for each in loss.counted):
            return loss
        prepared = build_job(loss.job, loss.own is not None)
        prepared.prepare_for_jacobians()
        return Loss(prepared, loss.checkpoints, loss.own)


@dataclass(frozen=True)
class Result:
    """The outcome of `solve`."""

    parameters: Values
    """The best values, by name."""
    initial_loss: float
    best_loss: float
    losses: np.ndarray
    """The loss at the start and after each iteration."""
    scene: Scene
    """The scene with the best values in place."""
    summary: dict[str, Any]
    """What `summary.json` holds."""


def solve(
    job: Job | Origin,
    output: Path | str | None = None,
    *,
    objective: Objective | None = None,
    force: bool = False,
    resume: bool = False,
    video: bool = False,
    progress: bool = False,
) -> Result:
    """Optimise a job. With `output`, that job folder is kept up to date after each iteration."""
    prepared = _prepared(job, objective)
    prepared.prepare_for_search()
    loss = _loss_of(prepared, objective, Checkpoints())
    return solve_loss(loss, output, force=force, resume=resume, video=video, progress=progress)


def solve_loss(loss: Loss, output: Path | str | None, **how: bool) -> Result:
    """Optimises a loss. `how` holds the keyword arguments of `destination`."""
    if output is not None:
        require_room_for_frames(loss.model, loss.cases[0].solver.runtime.dtype.itemsize, output, 2)
    with destination(job_results(loss.prepared, how["video"]), output, **how) as to:
        return _solve(loss, to)


def _solve(loss: Loss, to: Destination) -> Result:
    jobs = [case.job for case in loss.prepared.cases]
    precision = loss.cases[0].solver.runtime.precision
    if to.folder:
        manifest.claim(to.folder, (folders.SUMMARY, folders.JOURNAL))
    journal = (
        Journal(to.folder / folders.JOURNAL, f"{fingerprint(jobs)} {precision}")
        if to.folder
        else Journal()
    )
    if to.folder and journal.is_of_another_release:
        warnings.warn(take_over(loss, to.folder, journal), SceneWarning, stacklevel=4)
    log = JobLog(loss, to.folder, journal)
    total = sum(each.iterations * each.starts for each in loss.job.stages)
    findings: list[str] = []
    try:
        with progress_bar("optimising", total + 1, to.progress) as advance:

            def on_iteration(iteration: Iteration) -> None:
                log.add(optimization)
                advance(f"loss {iteration.point.loss:.5g}, best {optimization.best.point.loss:.5g}")

            optimization = Optimization(loss, journal, on_iteration)
            reason = optimization.solve()
            if finer := _finer_if_needed(loss, optimization, log, journal):
                loss, stage = finer, last_stage(loss.job.stages)
                advance("refining", more=stage.iterations + 2)
                reason = optimization.go_on(loss, stage)
                _require_fine_enough(loss, optimization, log)
        if journal.replaying:
            raise journal.mismatch()
        if log.is_ahead and to.folder:  # The job had already finished.
            film(replace(to, video=to.video and not (to.folder / folders.VIDEO).exists()))
            return _result(optimization, log.earlier)
        log.add(optimization, stopped_because=reason)
        facts, findings = assess(loss, optimization)
        log.update(facts | {"warnings": log.summary["warnings"] + findings})
        if to.folder:
            from taichi_sim.viz.report import write_report  # It is slow to import.

            filmed = replace(to, video=to.video or log.had_video)
            log.update(write_final_results(loss, optimization, log.start, filmed))
            known = log.summary["warnings"]
            log.update({"warnings": known + warnings_of_best_run(to.folder, known)})
            write_report(to.folder, log.summary)
    except BaseException as error:
        log.update(status_of(error))
        for message in findings if isinstance(error, DivergenceError) else ():
            warnings.warn(message, SceneWarning, stacklevel=3)  # They may explain the divergence.
        raise
    log.update({"status": "done"})
    for message in findings:
        warnings.warn(message, SceneWarning, stacklevel=3)
    return _result(optimization, log.summary)


def _finer_if_needed(
    loss: Loss, optimization: Optimization, log: JobLog, journal: Journal
) -> Loss | None:
    """Returns the job on a finer mesh if it needs one, or took one before it was resumed."""
    if not (names := journal.refined):
        names, finding = _check(loss, optimization, log)
        if finding:
            _warn(log, f"{finding}. So the job goes on with those" if names else finding)
    if not names:
        return None
    finer = refined(loss, names)
    journal.refine(names)
    log.refine(finer, names)
    return finer


def _require_fine_enough(loss: Loss, optimization: Optimization, log: JobLog) -> None:
    names, finding = _check(loss, optimization, log)
    if names:
        fix = "Start from its best.yaml with shorter edges, or resume with `refine: false`."
        raise InputError(f"{finding}, and a job refines only once", fix=fix)
    if finding:
        _warn(log, finding)


def _check(loss: Loss, optimization: Optimization, log: JobLog) -> MeshCheck:
    best = optimization.best
    if not (loss.job.refine and loss.job.stages[-1].iterations and best.continuation == AS_STATED):
        return MeshCheck([], "")
    return check_mesh(loss, best.values, log.summary["initial_loss"], best.point.loss)


def _warn(log: JobLog, message: str) -> None:
    log.update({"warnings": [*log.summary["warnings"], message]})
    warnings.warn(message, SceneWarning, stacklevel=6)


def _result(optimization: Optimization, summary: dict[str, Any]) -> Result:
    best, losses = optimization.best, np.array([each.point.loss for each in optimization.history])
    scene = optimization.best_scene()
    return Result(best.values, summary["initial_loss"], best.point.loss, losses, scene, summary)


def _prepared(job: Job | Origin, objective: Objective | None) -> JobModel:
    if not (objective is None or callable(objective)):
        raise InputError(
            f"must be a function of the frames and a loss field, but is {objective!r}",
            key="objective",
        )
    prepared = built(job if isinstance(job, Job) else read_job(job), objective is not None)
    prepared.require_influence(own_objective=objective is not None)
    for message in () if isinstance(job, Job) else prepared.warnings:
        warnings.warn(message, SceneWarning, stacklevel=3)
    return prepared


def _loss_of(prepared: JobModel, objective: Objective | None, checkpoints: Checkpoints) -> Loss:
    if objective is None:
        return Loss(prepared, checkpoints)
    return Loss(prepared, checkpoints, lambda recording, total: objective(Frames(recording), total))
