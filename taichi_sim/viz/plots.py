"""The plot of a job's loss."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def plot_losses(losses: Sequence[float], file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), dpi=140, layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, marker=".")
    best = losses.index(min(losses))
    axes.plot(best, losses[best], "o", label=f"best: {losses[best]:.4g}")
    wide = min(losses) > 0 and max(losses) > 10 * min(losses)
    axes.set(xlabel="iteration", ylabel="loss (SI)", yscale="log" if wide else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file)
