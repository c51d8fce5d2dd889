"""The pictures of a job: its loss, and its design before and after."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from taichi_sim.runs.run import Run
from taichi_sim.viz.shots import Shot, frame_runs


def plot_losses(losses: Sequence[float], best: int, file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), dpi=140, layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, marker=".")
    axes.plot(best, losses[best], "o", label=f"best: {losses[best]:.4g}")
    wide = min(losses) > 0 and max(losses) > 10 * min(losses)
    axes.set(xlabel="iteration", ylabel="loss (SI)", yscale="log" if wide else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file)


def plot_designs(initial: Run, best: Run, goals: np.ndarray, file: Path) -> None:
    """The first and the last frame of each run."""
    figure, camera = (
        Figure(figsize=(9.6, 5.4), dpi=100, layout="constrained"),
        frame_runs([initial, best], (640, 330), goals),
    )
    for row, (name, run) in zip(
        figure.subplots(2, 2), (("before", initial), ("after", best)), strict=True
    ):
        shot = Shot(run, camera)
        for axes, frame in zip(row, (0, -1), strict=True):
            axes.imshow(shot.draw(frame, goals if frame else None))
            axes.set_title(f"{name}, t = {run.times[frame]:g} s", fontsize=10)
            axes.set_axis_off()
    figure.savefig(file)
