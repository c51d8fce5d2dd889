"""Verifying a job folder's best design, and adding the verdict to the folder."""

from pathlib import Path
from typing import Any

from taichi_sim.api.progress import progress_bar
from taichi_sim.errors import InputError
from taichi_sim.optimize.loss import Loss
from taichi_sim.optimize.refining import refined
from taichi_sim.optimize.verification import VARIANTS, verdict_on, verify
from taichi_sim.runs import manifest
from taichi_sim.runs.claims import claimed
from taichi_sim.runs.folders import FORMAT_VERSION, REPORT, VERIFICATION
from taichi_sim.runs.summary import read_summary, write_summary
from taichi_sim.viz.report import write_report


def verify_folder(
    folder: Path, summary: dict[str, Any], loss: Loss, progress: bool
) -> dict[str, Any]:
    """Verifies a job folder, given its `summary` and `loss`. Returns what `verify.json` holds."""
    outcomes = []
    if "refined" in summary:
        loss = refined(loss, summary["refined"])
    with progress_bar("verifying", len(VARIANTS) + loss.job.has_projection, progress) as advance:
        for each in verify(loss, loss.model.parameters.completed(summary["parameters"])):
            outcomes.append(each)
            advance()
    verdict = {"format_version": FORMAT_VERSION, **verdict_on(outcomes)}
    with claimed(folder):
        if read_summary(folder) != summary:
            raise InputError("has changed while it was verified", file=folder)
        manifest.claim(folder, [VERIFICATION, *[REPORT] * (summary["status"] == "done")])
        write_summary(folder, verdict, VERIFICATION)
        if summary["status"] == "done":
            write_report(folder, summary)
        manifest.seal(folder)
    return verdict
