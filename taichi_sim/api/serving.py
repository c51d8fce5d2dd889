"""Serving a scene or a stored run to other programs and to a browser."""

import ipaddress
import os
import re
import secrets
import sys
import threading
import warnings
import webbrowser
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from taichi_sim.backend import runtime
from taichi_sim.errors import InputError, SceneWarning
from taichi_sim.scene.document import open_document
from taichi_sim.scene.loading import is_job, read_scene
from taichi_sim.scene.styles import styled
from taichi_sim.server.access import Gate
from taichi_sim.server.listening import listen, run_server
from taichi_sim.server.streams import LiveStream, ReplayStream, Stream

TOKEN_VARIABLE = "TAICHI_SIM_TOKEN"


@dataclass(frozen=True)
class Service:
    """The arguments of `serve`, and of `view --browser`."""

    path: Path
    overrides: dict[str, Any]
    computing: tuple[str, str, int | None]
    """The device, the precision and the threads."""
    port: int
    host: str = "127.0.0.1"
    controls: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    style: str | None = None
    is_for_a_browser: bool = False


def serve(service: Service, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted. `announce` gets the address, less its scheme, once ready."""
    gate = Gate(_token())
    with listen(service.host, service.port) as listening:
        stream = _stream_of(service)
        host, port = listening.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback:
            text = "other machines can connect, and nothing is encrypted: prefer an SSH tunnel"
            warnings.warn(text, SceneWarning, stacklevel=2)
        if address.is_unspecified:
            host = "::1" if address.version == 6 else "127.0.0.1"
        place = f"[{host}]:{port}" if address.version == 6 else f"{host}:{port}"
        announce(f"{place}/?token={gate.token}")
        if service.is_for_a_browser and _has_a_desktop():
            page = f"http://{place}/?ticket={gate.ticket}"
            threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
        run_server(stream, listening, gate, service.is_for_a_browser)


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, secrets.token_urlsafe(24))
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise InputError("must have at least 16 letters, digits, - or _", key=TOKEN_VARIABLE)
    return token


def _has_a_desktop() -> bool:
    """Without one, Python would start a browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _stream_of(service: Service) -> Stream:
    path, overrides = service.path, service.overrides
    if path.is_dir():
        if service.controls or service.parameters:
            raise InputError("--control and --parameter are for a scene", file=path)
        return ReplayStream(path, service.style, overrides)
    if is_job(open_document(path)):
        raise InputError("is a job", file=path, fix="Give a scene, or the folder of a solved job.")
    looks = {key: value for key, value in overrides.items() if key.startswith("view.")}
    scene = styled(read_scene(path, overrides), service.style, looks)
    runtime.start(*service.computing)
    stream = LiveStream(scene, service.controls, service.parameters)
    for message in stream.model.warnings:
        warnings.warn(message, SceneWarning, stacklevel=3)
    return stream
