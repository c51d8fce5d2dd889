"""The plots of a job. Names from users' files are drawn as plain text, and not as mathtext."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from taichi_sim.materials.fitting import Curve
from taichi_sim.scene.tables.table import Series

MAX_CURVES = 12


def as_png(figure: Figure) -> bytes:
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()


def plot_losses(losses: Sequence[float], best: int) -> Figure:
    figure = _figure(6, 3.4)
    axes = figure.subplots()
    axes.plot(losses, marker=".")
    axes.plot(best, losses[best], "o", label=f"best: {losses[best]:.4g}")
    wide = min(losses) > 0 and max(losses) > 10 * min(losses)
    axes.set(xlabel="iteration", ylabel="loss (SI)", yscale="log" if wide else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def plot_curves(
    names: Sequence[str], curves: Sequence[Curve], fits: Sequence[np.ndarray], model: str
) -> Figure:
    """Plots a material's test curves, and the stresses that a model gives for each."""
    figure = _figure(6.5, 4.2)
    axes = figure.subplots()
    for name, curve, fit in zip(names, curves, fits, strict=True):
        order, strains = np.argsort(curve.stretches), 100 * (curve.stretches - 1)
        (dots,) = axes.plot(
            strains, curve.stresses / 1e3, ".", alpha=0.3, label=f"{curve.test}: {name}"
        )
        axes.plot(strains[order], fit[order] / 1e3, color=dots.get_color(), label=model)
    axes.set(xlabel="engineering strain (%)", ylabel="engineering stress (kPa)")
    axes.grid(alpha=0.3)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def plot_fit(curves: dict[str, tuple[Series, Series, Series]], unit: str) -> Figure:
    """Plots the data and the runs before and after, with a row per marker and a column per axis."""
    shown = list(curves.items())[:: -(-len(curves) // MAX_CURVES)]
    used = np.flatnonzero(
        np.any([~np.isnan(data.values).all(axis=0) for _, (data, _, _) in shown], axis=0)
    )
    figure = _figure(9, 0.8 + 1.6 * len(shown))
    grid = figure.subplots(len(shown), len(used), sharex=True, squeeze=False)
    for row, (name, (data, before, after)) in zip(grid, shown, strict=True):
        for axes, axis in zip(row, used, strict=True):
            axes.plot(data.times, data.values[:, axis], ".", color="k", markersize=3, label="data")
            axes.plot(before.times, before.values[:, axis], "--", color="0.6", label="before")
            axes.plot(after.times, after.values[:, axis], color="C0", label="after")
            title = f"{name}: {'xyz'[axis]}" if data.values.shape[1] > 1 else name
            axes.set_title(f"{title} [{unit}]", fontsize=9, parse_math=False)
            axes.tick_params(labelsize=8)
    grid[0, 0].legend(fontsize=8)
    figure.supxlabel("time [s]", fontsize=9)
    return figure


def plot_forces(times: np.ndarray, sizes: dict[str, list[np.ndarray]]) -> Figure:
    """Plots the size of each force before and after, each on a scale of its own."""
    columns = min(len(sizes), 3)
    rows = -(-len(sizes) // columns)
    figure = _figure(3 * max(columns, 2), 0.6 + 1.7 * rows)
    for at, (name, (before, after)) in enumerate(sizes.items()):
        axes = figure.add_subplot(rows, columns, at + 1)
        axes.plot(times, before, "--", color="0.6", label="before", drawstyle="steps-pre")
        axes.plot(times, after, color="C0", label="after", drawstyle="steps-pre")
        axes.set_title(f"{name} [N]", fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
    figure.axes[0].legend(fontsize=8)
    figure.supxlabel("time [s]", fontsize=9)
    return figure


def plot_shape_fit(data: np.ndarray, before: np.ndarray, after: np.ndarray) -> Figure:
    """Plots the fit of one static shape, in the plane of its two longest axes."""
    figure = _figure(6, 4.5)
    a, b = np.sort(np.argsort(np.ptp(after, axis=0))[-2:])
    axes = figure.subplots()
    for points, style, color, label in (
        (data, ".", "k", "data"),
        (before, "x", "0.6", "before"),
        (after, "+", "C0", "after"),
    ):
        axes.plot(points[:, a], points[:, b], style, color=color, label=label)
    axes.set(xlabel=f"{'xyz'[a]} [m]", ylabel=f"{'xyz'[b]} [m]", aspect="equal")
    axes.legend()
    return figure


def plot_field(
    positions: np.ndarray, values: np.ndarray, spacing: float, logarithmic: bool
) -> Figure:
    """Plots a field on a body's points; in 3D, as three slices across its shortest axis."""
    *plane, across = np.argsort(-np.ptp(positions, axis=0), kind="stable")[[0, 1, -1]]
    a, b = sorted(plane)
    slices = {"": np.ones(len(values), dtype=bool)}
    if positions.shape[1] == 3 and np.ptp(positions[:, across]) > 2 * spacing:
        levels = np.quantile(positions[:, across], [0.1, 0.5, 0.9], method="nearest")
        slices = {
            f"{'xyz'[across]} = {level:.3g} m": np.abs(positions[:, across] - level) < spacing / 2
            for level in levels
        }
    figure = _figure(9, 3.2)
    scale = (
        {"norm": LogNorm(values.min(), values.max())}
        if logarithmic
        else {"vmin": values.min(), "vmax": values.max()}
    )
    row = figure.subplots(1, len(slices), squeeze=False)[0]
    dots = []
    for axes, (title, inside) in zip(row, slices.items(), strict=True):
        dots.append(
            axes.scatter(
                *positions[inside][:, [a, b]].T,
                c=values[inside],
                marker="s",
                linewidths=0,
                cmap="YlGnBu",
                **scale,
            )
        )
        axes.set(
            title=title,
            xlabel=f"{'xyz'[a]} [m]",
            ylabel=f"{'xyz'[b]} [m]",
            aspect="equal",
            adjustable="datalim",
        )
    figure.colorbar(dots[0], ax=row)
    figure.draw_without_rendering()
    for axes, each in zip(row, dots, strict=True):  # Size the squares so that they touch.
        each.set_sizes(
            [(1.1 * spacing * axes.bbox.width / np.ptp(axes.get_xlim()) * 72 / figure.dpi) ** 2]
        )
    return figure


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=110, layout="constrained")
