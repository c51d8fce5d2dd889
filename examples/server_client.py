"""A client of `taichi-sim serve`: it steps the scene for a second, and prints the contacts.

python examples/server_client.py ADDRESS
"""

import json
import sys
from contextlib import ExitStack
from typing import Any

import numpy as np
from websockets.sync.client import connect


class ServerError(Exception):
    """The server refused a message, or the simulation diverged."""


class Client:
    """Drives the server in lockstep. It must be the only client that steps."""

    def __init__(self, address: str) -> None:
        self._open = ExitStack()
        self.connection = self._open.enter_context(
            connect(address, max_size=None, ping_interval=None, proxy=None)
        )
        self.scene = json.loads(self.connection.recv())

    def step(self, controls: dict[str, Any] | None = None) -> dict[str, Any]:
        """Returns the state one frame later."""
        self.send("step", controls=controls or {})
        while (state := self.receive())["is_playing"]:
            pass  # It was on its way before a `pause`.
        return state

    def reset(self, parameters: dict[str, Any] | None = None) -> dict[str, Any]:
        self.send("reset", parameters=parameters or {})
        return self.receive()

    def send(self, kind: str, **keys: Any) -> None:
        self.connection.send(json.dumps({"type": kind, **keys}, default=np.ndarray.tolist))

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """Returns the next message. A state gets each body's `positions`, (points, dimensions)."""
        message = json.loads(self.connection.recv(timeout))
        if message["type"] == "error":
            raise ServerError(message["message"])
        if message["type"] == "state":
            points = self._numbers().reshape(-1, self.scene["dimensions"])
            message["positions"] = {
                body["name"]: points[body["start"] :][: body["count"]]
                for body in self.scene["bodies"]
            }
            if message["has_vertices"]:
                message["vertices"] = self._numbers().reshape(-1, 3)
        return message

    def close(self) -> None:
        self._open.close()

    def _numbers(self) -> np.ndarray:
        return np.frombuffer(self.connection.recv(decode=False), "<f4")


if __name__ == "__main__":
    client = Client(sys.argv[1])
    client.reset()
    for _ in range(round(client.scene["fps"])):
        for event in client.step()["events"]:
            size = np.linalg.norm(event["impulse"])
            print(
                f"{event['time']:.3f} s: {event['type']} {event['a']} {event['b']} {size:.3g} N s"
            )
    client.close()
