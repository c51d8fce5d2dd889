"""Progress bars on stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from rich import progress
from rich.console import Console

SECONDS_BETWEEN_LINES = 10
Advance = Callable[..., None]
"""Counts one more piece of work as done. It takes an optional note to show, and `more` pieces to
add to the total."""


@contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Advance]:
    """Shows a progress bar, or a line now and then if stderr is not a terminal."""
    console = Console(stderr=True, highlight=False, markup=False)
    columns = (
        progress.TextColumn(title),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}"),
    )
    live = shown and console.is_terminal
    bar = progress.Progress(*columns, console=console, disable=not live, speed_estimate_period=600)
    printed, kernels = time.monotonic(), count(1)

    def show(note: str) -> None:
        nonlocal printed
        bar.update(task, note=note)
        state = bar.tasks[0]
        is_due = state.finished or time.monotonic() > printed + SECONDS_BETWEEN_LINES
        if shown and not live and is_due:
            printed = time.monotonic()
            left = f"{state.time_remaining:.0f} s left" if state.time_remaining else ""
            parts = (f"{title} {state.completed:.0f}/{total}", left, note)
            console.print(", ".join(filter(None, parts)), soft_wrap=True)

    def advance(note: str = "", more: int = 0) -> None:
        nonlocal total
        total += more
        bar.update(task, advance=1, total=total)
        show(note)

    def compiling(message: str) -> None:
        if not bar.finished:
            show(f"{message} (kernel {next(kernels)}), which later runs reuse")
            bar.refresh()  # Taichi holds the GIL while it compiles, so no thread could draw.

    with bar, _listening("taichi_sim.backend.compiling", compiling):
        task = bar.add_task(title, total=total, note="")
        yield advance
        bar.update(task, total=bar.tasks[0].completed)


@contextmanager
def _listening(name: str, hear: Callable[[str], None]) -> Iterator[None]:
    """Gives the messages of a logger to `hear`, and to no handler."""
    logger = logging.getLogger(name)
    level = logger.level

    def intercept(record: logging.LogRecord) -> bool:
        hear(record.getMessage())
        return False

    logger.setLevel(logging.INFO)
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
        logger.setLevel(level)
