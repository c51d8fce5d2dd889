"""The commands that show or export results."""

import re
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from taichi_sim.cli import options as o
from taichi_sim.errors import InputError

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder or a job folder.")]
OutputFile = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="Its ending chooses the format.")
]
Size = Annotated[str, typer.Option("--size", metavar="WIDTHxHEIGHT", help="In pixels.")]
Style = Annotated[
    str | None,
    typer.Option("--style", metavar="NAME|FILE", help="A preset, such as dark or paper."),
]
Replace = Annotated[bool, typer.Option("--force", help="Replace the file.")]
SIDES = (64, 8192)


class Units(str, Enum):
    mm = "mm"
    cm = "cm"
    m = "m"
    inch = "in"


class WindowKind(str, Enum):
    auto = "auto"
    ggui = "ggui"
    gui = "gui"


def render(
    folder: Folder,
    output: OutputFile,
    size: Size = "960x540",
    fps: Annotated[
        float | None, typer.Option("--fps", min=0.1, max=1000, help="By default the run's own.")
    ] = None,
    slow: Annotated[
        float, typer.Option("--slow", min=0.001, help="4 plays at a quarter of the speed.")
    ] = 1.0,
    time: Annotated[
        float | None,
        typer.Option("--time", help="The time that a .png shows [s]; by default the end."),
    ] = None,
    style: Style = None,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    threads: o.Threads = None,
    force: Replace = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Render a run, or a job before and after, to .mp4, .webm, .gif, .webp or .png."""
    with o.exit_status(debug):
        from taichi_sim.runs.drafts import require_free
        from taichi_sim.runs.summary import read_summary

        read_summary(folder)
        require_free(output, force)
        pixels, overrides = _parse_size(size), o.parse_settings(settings)

        from taichi_sim.api import rendering
        from taichi_sim.api.running import init

        init(device.value, "f32", threads)
        facts = rendering.render(
            folder,
            output,
            size=pixels,
            fps=fps,
            slow=slow,
            time=time,
            style=style,
            overrides=overrides,
            progress=not quiet,
        )
        o.report(
            facts,
            [f"{facts['frames']} frame{'s' * (facts['frames'] > 1)} in {output}"],
            as_json,
            quiet,
        )


def export(
    folder: Folder,
    output: OutputFile,
    surface: Annotated[
        bool,
        typer.Option("--surface", help="MPM bodies and ropes as meshes, not as points and lines."),
    ] = False,
    contact_forces: Annotated[
        bool, typer.Option("--contact-forces", help="Add an arrow for each pair that touches.")
    ] = False,
    attachments: Annotated[
        bool, typer.Option("--attachments", help="Add studs on the points that attachments tie.")
    ] = False,
    units: Annotated[
        Units | None, typer.Option("--units", help="The unit of length in an .stl; by default mm.")
    ] = None,
    thickness: Annotated[
        float | None,
        typer.Option(
            "--thickness",
            metavar="METRES",
            help="Extrude a 2D design to an .stl plate this thick [m].",
        ),
    ] = None,
    force: Replace = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Export a run to .usdc, .usda, .pvd, .glb, .npz, .ply or .obj, or a design to .stl."""
    with o.exit_status(debug):
        from taichi_sim.api import exporting

        facts = exporting.export(
            folder,
            output,
            surface=surface,
            contact_forces=contact_forces,
            attachments=attachments,
            units=units.value if units else None,
            thickness=thickness,
            force=force,
            progress=not quiet,
        )
        first, *others = facts["files"]
        o.report(
            facts, [f"wrote {first}" + (f" to {others[-1]}" if others else "")], as_json, quiet
        )


def view(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="SCENE|JOB|DIR",
            help="A scene to simulate live, a job to solve, or a folder to replay.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="For screenshots, recordings and a job's results."
        ),
    ] = None,
    size: Size = "960x540",
    style: Style = None,
    settings: o.Settings = None,
    window: Annotated[
        WindowKind, typer.Option("--window", help="auto is GGUI where there is Vulkan.")
    ] = WindowKind.auto,
    browser: Annotated[
        bool, typer.Option("--browser", help="Show a scene or a folder in a web browser.")
    ] = False,
    port: o.Port = 0,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.auto,
    threads: o.Threads = None,
    force: o.Force = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a job.")] = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    debug: o.Debug = False,
) -> None:
    """Open the interactive viewer."""
    with o.exit_status(debug):
        computing = (device.value, precision.value, threads)
        if browser:
            for_a_window = {"--output": output, "--force": force, "--resume": resume}
            for_a_window |= {"--size": size != "960x540", "--window": window != WindowKind.auto}
            for name in filter(for_a_window.get, for_a_window):
                raise InputError("is for a window, and not for --browser", key=name)
            _view_in_browser(path, o.parse_settings(settings), computing, port, style, as_json)
            return
        if port:
            raise InputError("is for --browser", key="--port")

        from taichi_sim.viewer.display import require_display

        pixels = _parse_size(size)
        require_display()

        from taichi_sim.api.viewing import Request, open_viewer

        viewer = open_viewer(
            Request(
                path,
                output,
                pixels,
                style,
                o.parse_settings(settings),
                window.value,
                computing,
                force,
                resume,
            )
        )
        o.warn(viewer.stage.panels[-1].playback.model.warnings)
        viewer.run()
        o.report(
            viewer.state(),
            [f"saved {file}" for file in viewer.captures.files],
            as_json,
            quiet or not viewer.captures.files,
        )


def _view_in_browser(
    path: Path, overrides: dict, computing: tuple, port: int, style: str | None, as_json: bool
) -> None:
    from taichi_sim.api import serving

    def announce(address: str) -> None:
        o.report({"address": f"http://{address}"}, [f"http://{address}"], as_json, quiet=False)
        sys.stdout.flush()

    service = serving.Service(path, overrides, computing, port, style=style, is_for_a_browser=True)
    serving.serve(service, announce)


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*[x×,]\s*(\d{1,6})\s*", text.lower())
    if not match or not all(SIDES[0] <= int(side) <= SIDES[1] for side in match.groups()):
        raise InputError(
            f"'{text}' is not like 1280x720, with sides from {SIDES[0]} to {SIDES[1]}", key="--size"
        )
    return int(match[1]), int(match[2])
