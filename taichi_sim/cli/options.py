"""The options that commands share, and how their results and errors are shown."""

import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from taichi_sim.errors import Error, InputError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Device(str, Enum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    vulkan = "vulkan"
    metal = "metal"


class Precision(str, Enum):
    auto = "auto"
    f32 = "f32"
    f64 = "f64"


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="By default output/ and the file's name."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATH=VALUE",
        help="Override a key. In a job, a scene's key starts with `scene.`",
    ),
]
DeviceOption = Annotated[
    Device, typer.Option("--device", help="auto takes CUDA where it is faster.")
]
PrecisionOption = Annotated[
    Precision, typer.Option("--precision", help="auto takes f64 where f32 would be wrong.")
]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, help="By default, all usable cores.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the Dask cluster of this scheduler.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")]
Video = Annotated[bool, _flag("--video", "Also write video.mp4.")]
Force = Annotated[bool, _flag("--force", "Replace the results that the output folder holds.")]
Json = Annotated[bool, _flag("--json", "Print the summary alone, as JSON.")]
Quiet = Annotated[bool, _flag("--quiet", "Print only warnings and errors.")]
Debug = Annotated[bool, _flag("--debug", "Show a traceback with an error.")]


def require_one_pool(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise InputError("give --workers or --scheduler, not both")


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    from taichi_sim.scene.document import parse_value

    overrides: dict[str, Any] = {}
    for setting in settings or ():
        path, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or not path:
            raise InputError(f"'{setting}' is not PATH=VALUE", key="--set", fix="Try duration=0.5.")
        overrides.pop(path, None)  # Settings apply in order, so a repeated path moves to the end.
        overrides[path] = parse_value(value, f"--set {path}")
    return overrides


def warn(messages: Iterable[str]) -> None:
    for warning in messages:
        print(f"warning: {warning}", file=sys.stderr)


def report(summary: dict[str, Any], lines: Iterable[str], as_json: bool, quiet: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    elif not quiet:
        print(*lines, sep="\n")


@contextmanager
def exit_status(debug: bool) -> Iterator[None]:
    """Turns an exception into a few lines on stderr and an exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn([str(message)])
            yield
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            print("interrupted", file=sys.stderr)
            raise typer.Exit(INTERRUPTED) from None
        if isinstance(error, Error | OSError):
            print(f"error: {error}", file=sys.stderr)
        else:
            print(f"error: {error!r}\n  This is unexpected; --debug shows where.", file=sys.stderr)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
