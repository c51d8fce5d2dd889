"""Solving a job."""

import csv
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.api.loading import as_job
from taichi_sim.api.progress import progress_bar
from taichi_sim.api.running import Destination, run_model
from taichi_sim.engine.checkpoints import Checkpoints
from taichi_sim.model.jobs import build_job
from taichi_sim.model.parameters import Values
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.solver import Iteration, Solver
from taichi_sim.runs import folders
from taichi_sim.runs.recording import status_of
from taichi_sim.scene.job import Job
from taichi_sim.scene.keys import format_key
from taichi_sim.scene.loading import Origin
from taichi_sim.scene.scene import Scene
from taichi_sim.scene.writing import write_scene
from taichi_sim.viz.plots import plot_losses

LOGGED_SIZE = 100
"""A parameter with more numbers than this is left out of `history.csv`."""


class Problem:
    """A job's loss as a function of its parameters, for use with any optimiser.

    `memory_budget` [bytes] or `checkpoint_every` [steps] trade memory for time, and nothing else.
    """

    def __init__(
        self,
        job: Job | Origin,
        *,
        checkpoint_every: int | None = None,
        memory_budget: int | None = None,
    ) -> None:
        self._loss = Loss(build_job(as_job(job)), Checkpoints(checkpoint_every, memory_budget))

    @property
    def initial(self) -> Values:
        """The scene's own values by parameter name, in physical units."""
        return self._loss.model.parameters.initial

    def value(self, values: Mapping[str, Any]) -> float:
        """The loss in SI. A parameter that `values` leaves out keeps its initial value."""
        return self._loss.value(values)

    def value_and_grad(self, values: Mapping[str, Any]) -> tuple[float, Values]:
        """The loss, and its gradient with the keys and shapes of `initial`."""
        return self._loss.value_and_grad(values)


@dataclass(frozen=True)
class Result:
    parameters: Values
    """The best values, by name."""
    initial_loss: float
    best_loss: float
    losses: np.ndarray
    """At the start and after each iteration."""
    scene: Scene
    """With the best values in place."""
    summary: dict[str, Any]
    """What `summary.json` holds."""


def solve(
    job: Job | Origin,
    output: Path | str | None = None,
    *,
    force: bool = False,
    video: bool = False,
    progress: bool = False,
) -> Result:
    """Optimise a job. With `output`, that job folder is kept up to date after each iteration."""
    job = as_job(job)
    loss = Loss(build_job(job), Checkpoints())
    return solve_loss(loss, Destination.prepared(job, output, force, video, progress))


def solve_loss(loss: Loss, to: Destination) -> Result:
    log = _Log(loss, to.folder)
    try:
        with progress_bar("optimising", loss.job.optimizer.iterations + 1, to.progress) as advance:

            def on_iteration(iteration: Iteration) -> None:
                log.add(iteration, solver)
                advance(f"loss {iteration.loss:.5g}, best {solver.best.loss:.5g}")

            solver = Solver(loss, on_iteration)
            log.update({"stopped_because": solver.solve()} | _counts(solver))
        if to.folder:
            plot_losses([each.loss for each in solver.history], to.folder / folders.LOSS_PLOT)
            for name, values in ((folders.INITIAL_RUN, {}), (folders.BEST_RUN, solver.best.values)):
                (to.folder / name).mkdir(exist_ok=True)
                run_model(loss.rollout.stepper, values, replace(to, folder=to.folder / name))
            if to.video:
                shutil.copyfile(
                    to.folder / folders.BEST_RUN / folders.VIDEO, to.folder / folders.VIDEO
                )
    except BaseException as error:
        log.update(status_of(error))
        raise
    log.update({"status": "done"})
    best, losses = solver.best, np.array([each.loss for each in solver.history])
    scene = loss.model.resolved(best.values)
    return Result(best.values, float(losses[0]), best.loss, losses, scene, log.summary)


def _counts(solver: Solver) -> dict[str, int]:
    return {"evaluations": solver.evaluations, "divergences": solver.divergences}


class _Log:
    """A job's summary, history and best scene. On disk they are whole after every iteration."""

    def __init__(self, loss: Loss, folder: Path | None) -> None:
        self._model, self._folder, self._began = loss.model, folder, time.perf_counter()
        device = loss.rollout.stepper.runtime
        self.summary: dict[str, Any] = {
            "format_version": folders.FORMAT_VERSION,
            "status": "running",
        }
        facts = {"device": device.device, "precision": device.precision}
        self.update(
            facts
            | {
                "dt": loss.model.schedule.dt,
                "iterations": 0,
                "warnings": loss.model.warnings + loss.rollout.stepper.warnings,
            }
        )

    def update(self, facts: Mapping[str, Any]) -> None:
        self.summary |= {**facts, "seconds": time.perf_counter() - self._began}
        if self._folder:
            folders.write_summary(self._folder, self.summary)

    def add(self, iteration: Iteration, solver: Solver) -> None:
        best = solver.best
        if self._folder:
            self._append_row(self._folder / folders.HISTORY, iteration)
            if iteration is best:
                write_scene(self._model.resolved(best.values), self._folder / folders.BEST_SCENE)
        self.update(
            {
                "iterations": iteration.number,
                "initial_loss": solver.history[0].loss,
                "best_loss": best.loss,
                "best_iteration": best.number,
                "terms": best.terms,
                "parameters": {name: value.tolist() for name, value in best.values.items()},
                **_counts(solver),
            }
        )

    def _append_row(self, file: Path, iteration: Iteration) -> None:
        cells = [
            ("iteration", iteration.number),
            ("loss", iteration.loss),
            *iteration.terms.items(),
        ]
        for name, value in iteration.values.items():
            numbers = np.ndenumerate(value) if value.size <= LOGGED_SIZE else ()
            cells += [(format_key((name, *index)), float(number)) for index, number in numbers]
        header, row = zip(*cells, strict=True)
        with file.open("a", encoding="utf-8", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(
                [row] if iteration.number else [header, row]
            )
