"""Writing a job folder."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from taichi_sim.api.running import Destination, film, run_model
from taichi_sim.errors import DivergenceError, InputError, writing_to
from taichi_sim.model.jobs import JobModel
from taichi_sim.model.parameters import Values, shapes_something
from taichi_sim.model.thresholding import thresholded
from taichi_sim.optimize.journal import Journal
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.optimization import Iteration, Optimization
from taichi_sim.rollout.world import AS_STATED, BASELINE, Continuation
from taichi_sim.runs import folders, manifest
from taichi_sim.runs.claims import remove_results
from taichi_sim.runs.designs import write_designs
from taichi_sim.runs.outputs import Results
from taichi_sim.runs.recording import run_files
from taichi_sim.runs.summary import listed, read_summary, write_summary
from taichi_sim.scene.spreadsheets import csv_lines
from taichi_sim.scene.writing import write_atomically, write_job, write_scene

Start = tuple[Values, Continuation]
"""The parameter values and continuation of the run that the best one is compared with."""


def job_results(job: JobModel, video: bool) -> Results:
    names = [*folders.JOB_FILES, *folders.FINAL_FILES, folders.VIDEO if video else folders.PREVIEW]
    if job.job.has_projection or any(map(shapes_something, job.model.parameters.keys)):
        names += [*folders.DESIGNS, folders.THRESHOLDED]
    own = [*run_files(job.model, video=False), folders.SENSITIVITIES]
    names += [f"{run}/{name}" for run in folders.RUNS_OF_A_JOB for name in own]
    return Results("job", names, [case.job for case in job.cases])


class JobLog:
    """Writes a job's summary, history and best scene, which are complete after every iteration.

    While a journal is replayed, the folder is ahead of the optimiser and is not written. Neither is
    the folder of a finished job, until there is a new evaluation.
    """

    def __init__(self, loss: Loss, folder: Path | None, journal: Journal) -> None:
        self._loss, self._stated = loss, loss.prepared
        self._folder = folder
        self._journal = journal
        self._began = time.perf_counter()
        self._rows, self._written = 0, -1
        self.start: Start = ({}, BASELINE)
        self.earlier: dict[str, Any] = {}
        """The summary of the job that this one resumes."""
        if folder and journal.replaying:
            with suppress(InputError):
                self.earlier = read_summary(folder)
        self._began -= self.earlier.get("seconds", 0)
        self.had_video = False
        solver = loss.cases[0].solver
        self.summary: dict[str, Any] = {
            "format_version": folders.FORMAT_VERSION,
            "status": "running",
        }
        facts = {
            "device": solver.runtime.device,
            "precision": solver.runtime.precision,
            "dt": loss.model.schedule.dt,
        }
        self.update(
            facts
            | {
                "own_objective": loss.own is not None,
                "iterations": 0,
                "warnings": loss.prepared.warnings + solver.warnings,
            }
        )

    @property
    def is_ahead(self) -> bool:
        has_ended = self.earlier.get("status") == "done"
        return self._journal.replaying or (has_ended and not self._journal.has_grown)

    def update(self, facts: Mapping[str, Any]) -> None:
        self.summary |= {**facts, "seconds": time.perf_counter() - self._began}
        if self._folder and not self.is_ahead:
            write_summary(self._folder, self.summary)

    def refine(self, finer: Loss, names: list[str]) -> None:
        """Notes that the job goes on with a finer mesh for the bodies of these names."""
        self._loss, self.start = finer, ({}, BASELINE)
        del self.summary["initial_loss"]
        self.summary |= {"refined": names, "dt": finer.model.schedule.dt}

    def _measure_start(self, first: Iteration) -> None:
        """Sets `start` and the initial loss from the scene as written, unless that diverges."""
        loss = first.point.loss
        designed = any(each.per or each.mirror for each in self._loss.job.parameters.values())
        is_other = first.point.x.any() or first.continuation != AS_STATED
        if designed or is_other or "refined" in self.summary:
            try:
                loss = self._loss.evaluate(*self.start).loss
            except DivergenceError:
                self.start = (first.values, first.continuation)
        self.summary["initial_loss"] = loss

    def add(self, optimization: Optimization, **facts: Any) -> None:
        """Updates the folder to the optimiser's latest iteration."""
        best = optimization.best
        if "initial_loss" not in self.summary:
            self._measure_start(optimization.history[0])
        if self._folder and not self.is_ahead:
            self._write(self._folder, optimization)
        self.update(
            {
                "iterations": optimization.history[-1].number,
                "best_loss": best.point.loss,
                "best_iteration": best.number,
                "terms": best.point.terms,
                "parameters": {name: value.tolist() for name, value in best.values.items()},
                "evaluations": optimization.evaluations,
                "divergences": optimization.divergences,
                **facts,
            }
        )

    def _write(self, folder: Path, optimization: Optimization) -> None:
        history = folder / folders.HISTORY
        rows = [_cells(each) for each in optimization.history[self._rows :]]
        text = csv_lines((value for _, value in row) for row in rows)
        if not self._rows:
            self.had_video = _retire_final_results(folder, self.earlier.get("iterations", 0))
            manifest.claim(folder, folders.JOB_FILES)
            write_job(
                self._stated.job,
                {case.name: case.job for case in self._stated.cases[1:]},
                folder / folders.JOB,
            )
            write_atomically(history, csv_lines([[name for name, _ in rows[0]]]) + text)
        else:
            with writing_to(history), history.open("a", encoding="utf-8", newline="") as stream:
                stream.write(text)
        self._rows, best = len(optimization.history), optimization.best
        if self._written != best.number:
            write_scene(optimization.best_scene(), folder / folders.BEST_SCENE)
            self._written = best.number


def _retire_final_results(folder: Path, iteration: int) -> bool:
    """Removes the final results of a job that resumes. Returns whether they included a video.

    The job will write most of them again. The video and the verification are moved to a subfolder.
    """
    own = {path.name: path for path in manifest.own_files(folder) if path.parent == folder}
    for run in (folder / name for name in folders.RUNS_OF_A_JOB):
        remove_results(run)
    for name, path in own.items():
        if name in (folders.VIDEO, folders.VERIFICATION):
            (kept := folder / f"iteration_{iteration}").mkdir(exist_ok=True)
            if (kept / name).exists():
                manifest.set_aside(kept / name)
            path.rename(kept / name)
        elif name not in (*folders.JOB_FILES, folders.MANIFEST):
            path.unlink()
    return folders.VIDEO in own


def take_over(loss: Loss, folder: Path, journal: Journal) -> str:
    """Restarts a job that another release began from its best values. Returns a warning."""
    best = read_summary(folder).get("parameters")
    for name, value in loss.model.parameters.initial.items() if best else ():
        if np.shape((best or {}).get(name, [[]])) != value.shape:
            cause = f"was begun by another release, in which '{name}' had another size"
            raise InputError(cause, file=folder, fix=f"Start anew from its {folders.BEST_SCENE}.")
    names = (folder / f"{folders.EARLIER}_{number}" for number in count(1))
    kept = next(each for each in names if not each.exists())
    for path in manifest.own_files(folder):
        (copy := kept / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    journal.begin_anew(best)
    return (
        "another release began this job, and its losses may differ: the job goes on from its best "
        f"values with a new history, and what it had found is kept in {kept.name}/"
    )


def write_final_results(
    loss: Loss, optimization: Optimization, start: Start, to: Destination
) -> dict[str, Any]:
    """Writes the plot, the designs and the runs of a finished job. Returns summary entries."""
    from taichi_sim.viz.plots import plot_losses  # They are slow to import.
    from taichi_sim.viz.video import write_previews

    folder = to.folder
    best = optimization.best
    model = loss.cases[0].meshed_for(best.values).case.model
    assert folder is not None
    manifest.claim(folder, [*folders.FINAL_FILES, *[folders.PREVIEW] * (not to.video)])
    plot = plot_losses([each.point.loss for each in optimization.history], best.number)
    with writing_to(folder / folders.LOSS_PLOT):
        plot.savefig(folder / folders.LOSS_PLOT)
    numbers, in_pieces = thresholded(model, best.values)
    designs = [] if in_pieces else write_designs(model, numbers, folder)
    if loss.job.has_projection and not in_pieces:
        manifest.claim(folder, [folders.THRESHOLDED])
        write_scene(model.scene_with(numbers), folder / folders.THRESHOLDED)
    for name, values, continuation in (
        (folders.INITIAL_RUN, *start),
        (folders.BEST_RUN, best.values, best.continuation),
    ):
        if (run := folder / name).is_symlink() or run.is_file():
            manifest.set_aside(run)
        run.mkdir(exist_ok=True)
        base = loss.cases[0].meshed_for(values)
        run_model(base.solver, values, replace(to, folder=run), continuation)
        if np.isfinite(
            sizes := base.sensitivities(values, continuation)[1].astype(np.float32)
        ).all():
            manifest.claim(run, [folders.SENSITIVITIES])
            with writing_to(run / folders.SENSITIVITIES):
                np.save(run / folders.SENSITIVITIES, sizes)
        manifest.seal(run)
    film(to)
    write_previews(folder, video=not to.video)
    return {"designs": designs}


def warnings_of_best_run(folder: Path, known: list[str]) -> list[str]:
    """Returns what only the run of the best design has shown, such as a stalled motor."""
    found = read_summary(folder / folders.BEST_RUN)["warnings"]
    return [each for each in found if not any(each in other or other in each for other in known)]


def _cells(iteration: Iteration) -> list[tuple[str, float]]:
    point = iteration.point
    cells = [
        ("iteration", iteration.number),
        ("loss", point.loss),
        *point.terms.items(),
        ("evaluations", iteration.evaluations),
    ]
    taken = dict(cells)
    own = listed(iteration.values).items()
    return [
        *cells,
        *((f"parameters.{name}" if name in taken else name, each) for name, each in own),
    ]
