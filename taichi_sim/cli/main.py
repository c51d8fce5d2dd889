"""The entry point."""

from importlib.metadata import version
from typing import Annotated

import typer

from taichi_sim.cli import computing, evidence, inspecting
from taichi_sim.cli.options import exit_status
from taichi_sim.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
for command in (
    computing.run,
    computing.optimize,
    evidence.gradcheck,
    evidence.verify,
    inspecting.check,
    inspecting.examples,
    inspecting.schema,
):
    app.command()(command)


def _not_supported(context: typer.Context) -> None:
    with exit_status(debug=False):
        raise InputError("this command is not supported in this version", key=context.info_name)


for name in ("view", "render", "export", "sweep"):
    anything = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(name, hidden=True, context_settings=anything)(_not_supported)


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
    app(prog_name="taichi-sim")
