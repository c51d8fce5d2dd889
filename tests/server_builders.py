"""A server in a process of its own, and the example's client."""

import os
import runpy
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from builders import ROOT, floor, sphere

_EXAMPLE = runpy.run_path(str(ROOT / "examples/server_client.py"))
Client, ServerError = _EXAMPLE["Client"], _EXAMPLE["ServerError"]
PUSH = "bodies.ball.force"


def dropped_ball(**keys):
    shape = sphere([0.013, 0.517, -0.21], 0.037)
    ball = {"type": "rigid", "shape": shape, "velocity": [0.2, 0, 0]}
    scene = {"duration": 0.5, "fps": 60, "bodies": {"ball": ball}, "colliders": {"floor": floor(3)}}
    return scene | {"markers": {"top": {"body": "ball", "at": [0.013, 0.554, -0.21]}}} | keys


@contextmanager
def serving(*arguments, command="serve", **environment):
    """Yields its `address`, its `process`, and `connect`, whose clients are closed at the end."""
    process = subprocess.Popen(
        [sys.executable, "-m", "taichi_sim", command, *map(str, arguments), "--port", "0"],
        stdout=subprocess.PIPE,
        text=True,
        env={name: each for name, each in os.environ.items() if "DISPLAY" not in name}
        | environment,
    )
    clients = []

    def connect():
        clients.append(Client(address.replace("http:", "ws:")))
        return clients[-1]

    try:
        address = process.stdout.readline().strip()
        assert "://127.0.0.1:" in address
        yield SimpleNamespace(address=address, process=process, connect=connect)
    finally:
        process.terminate()
        status = process.wait(30)
        process.stdout.close()
        for each in clients:
            each.close()
    assert status == 130
