"""Progress bars on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
    printed = time.monotonic()

    def advance(note: str = "", more: int = 0) -> None:
        nonlocal printed, total
        total += more
        bar.update(task, advance=1, note=note, total=total)
        state = bar.tasks[0]
        if (
            shown
            and not live
            and (state.finished or time.monotonic() > printed + SECONDS_BETWEEN_LINES)
        ):
            printed = time.monotonic()
            left = f"{state.time_remaining:.0f} s left" if state.time_remaining else ""
            parts = (f"{title} {state.completed:.0f}/{total}", left, note)
            console.print(", ".join(filter(None, parts)), soft_wrap=True)

    with bar:
        task = bar.add_task(title, total=total, note="compiling, if this is the first run")
        yield advance
        bar.update(task, total=bar.tasks[0].completed)
