"""The names of the files in output folders."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taichi_sim.scene.frames import TRAJECTORY

FORMAT_VERSION = 3
SUMMARY = "summary.json"
VIDEO = "video.mp4"
MANIFEST = ".written.json"

# In a run folder
SCENE = "scene.yaml"
MARKERS = "markers.csv"
FORCES = "forces.csv"
EVENTS = "events.csv"
FACES = "faces.npy"
ELEMENTS = "elements.npz"

# In a job folder, while the job runs
JOB = "job.yaml"
JOURNAL = "evaluations.jsonl"
HISTORY = "history.csv"
BEST_SCENE = "best.yaml"
EARLIER = "earlier_release"
"""The prefix of the numbered folders that keep another release's results."""

# In a job folder, once the job has ended
INITIAL_RUN = "initial"
BEST_RUN = "best"
LOSS_PLOT = "loss.png"
PICTURE = "design.png"
PREVIEW = "preview.mp4"
REPORT = "report.html"
SENSITIVITIES = "sensitivities.npy"
THRESHOLDED = "thresholded.yaml"
VERIFICATION = "verify.json"

# In a sweep folder
RESULTS = "results.csv"

# While a command writes
LOCK = ".lock"
UNFINISHED = "unfinished_replacement"
READY = ".ready"
MOVING = ".moving"

RUNS_OF_A_JOB = (INITIAL_RUN, BEST_RUN)
DESIGNS = (
    "design.obj",
    "design.json",
    "design.urdf",
    *(f"design{part}.{kind}" for part in ("", "_low", "_high") for kind in ("stl", "svg")),
)
RUN_FILES = (SUMMARY, SCENE, TRAJECTORY, MARKERS, FORCES, EVENTS)
JOB_FILES = (SUMMARY, JOB, JOURNAL, HISTORY, BEST_SCENE)
FINAL_FILES = (LOSS_PLOT, PICTURE, REPORT)
"""`RUN_FILES`, `JOB_FILES` and `FINAL_FILES` list the files that are always written."""
ALL_FILES = {
    *(*RUN_FILES, *JOB_FILES, *FINAL_FILES, *DESIGNS),
    *(FACES, ELEMENTS, VIDEO, PREVIEW, SENSITIVITIES, THRESHOLDED, VERIFICATION, RESULTS),
}


def design_of(number: int, body: str) -> str:
    """Returns the stem of the files of one among several designed bodies."""
    return f"design_{number}_{re.sub(r'[^A-Za-z0-9-]', '_', body)[:60]}"


def is_ours(name: str) -> bool:
    """Returns whether taichi-sim ever writes a file of this name."""
    return name in ALL_FILES or bool(re.fullmatch(r"design_\d+_[\w-]+\.(stl|json|svg|urdf)", name))


def is_empty(folder: Path) -> bool:
    return not folder.is_dir() or all(
        each.name in (LOCK, MANIFEST, f".{MANIFEST}", f".{SUMMARY}") for each in folder.iterdir()
    )


def kind_of(folder: Path, summary: Mapping[str, Any]) -> str | None:
    """Returns "run", "job", "sweep" or None, from the summary or else from the other files."""
    for kind, key in (("sweep", "tasks"), ("job", "iterations"), ("run", "bodies")):
        if key in summary and "format_version" in summary:
            return kind
    return (
        "job"
        if (folder / JOURNAL).is_file()
        else "run"
        if (folder / TRAJECTORY).is_file()
        else None
    )


def current(folder: Path, name: str) -> Path:
    """Returns a file's path, which is in a staging folder if a kill interrupted a replacement."""
    for waiting in (folder / READY, folder / MOVING):
        if not waiting.is_symlink() and (waiting / name).is_file():
            return waiting / name
    return folder / name
