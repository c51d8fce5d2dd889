"""The command that serves a scene."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from taichi_sim.cli import options as o


def serve(
    path: Annotated[
        Path,
        typer.Argument(metavar="SCENE|DIR", help="A scene to simulate, or a folder to replay."),
    ],
    port: o.Port = 8765,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="By default only this machine can connect.")
    ] = "127.0.0.1",
    control: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A signal that clients set.")
    ] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A number that clients may change.")
    ] = None,
    settings: o.Settings = None,
    device: o.DeviceOption = o.Device.auto,
    precision: o.PrecisionOption = o.Precision.auto,
    threads: o.Threads = None,
    debug: o.Debug = False,
) -> None:
    """Let a game engine, a controller or a browser drive a scene over a WebSocket."""
    with o.exit_status(debug):
        overrides, computing = o.parse_settings(settings), (device.value, precision.value, threads)

        from taichi_sim.api import serving

        def announce(address: str) -> None:
            print(f"ws://{address}", flush=True)
            print(f"To watch, open http://{address}\nCtrl-C stops the server.", file=sys.stderr)

        own = control or [], parameter or []
        serving.serve(serving.Service(path, overrides, computing, port, host, *own), announce)
