"""The entry point."""

import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from taichi_sim.cli import (
    computing,
    evidence,
    fitting,
    inspecting,
    segmenting,
    serving,
    showing,
    sweeping,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
for command in (
    computing.run,
    computing.optimize,
    evidence.gradcheck,
    evidence.verify,
    sweeping.sweep,
    fitting.material,
    segmenting.segment,
    showing.view,
    serving.serve,
    showing.render,
    showing.export,
    inspecting.check,
    inspecting.examples,
    inspecting.schema,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"taichi-sim {version('taichi-sim')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Differentiable soft bodies, cloth and rope. Start with `taichi-sim examples`."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as on Ctrl-C.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A pipe on Windows cannot encode most scripts.
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="taichi-sim")
