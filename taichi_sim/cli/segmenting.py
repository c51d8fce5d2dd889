"""The command that makes masks and point tracks from a video."""

from pathlib import Path
from typing import Annotated

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import InputError


def segment(
    footage: Annotated[Path, typer.Argument(help="A video, or a folder of pictures.")],
    color: Annotated[str | None, typer.Option(help="The body's colour, such as '#e07020'.")] = None,
    background: Annotated[
        Path | None, typer.Option(metavar="PICTURE", help="The same view without the body.")
    ] = None,
    click: Annotated[
        tuple[int, int] | None,
        typer.Option(
            metavar="X Y", help="A pixel of the body in the first frame. Only that part is kept."
        ),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="How far colours may differ and be alike, in CIELAB.")
    ] = 20.0,
    fps: Annotated[
        float | None, typer.Option(help="Replaces the footage's own frame times.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A new folder; by default output/NAME_segmented."),
    ] = None,
    as_json: o.Json = False,
    debug: o.Debug = False,
) -> None:
    """Make masks and point tracks of a body in a video, and a picture to check them by."""
    with o.exit_status(debug):
        from taichi_sim.api import segmenting

        if fps is not None and not 0 < fps < 1e9:
            raise InputError(f"must be above 0, but is {fps}", key="--fps")
        output = output or Path("output", f"{footage.stem}_segmented")
        summary = segmenting.segment(
            footage,
            output,
            color=color,
            click=click,
            background=background,
            tolerance=tolerance,
            fps=fps,
        )
        o.warn(summary["warnings"])
        lines = [
            "{} masks of {} x {} pixels".format(summary["frames"], *summary["size"])
            + f" over {summary['duration']:.3f} s; {summary['tracks']} points tracked to the end",
            f"Look at {output / segmenting.CHECK}",
        ]
        o.report(summary, lines, as_json, False)
