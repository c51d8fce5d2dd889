"""A connected client, and what waits to be sent to it. That never grows with the time."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

MAX_EVENTS = 10_000
"""A client that leaves more events than this unread is dropped, since it would miss some."""


@dataclass(frozen=True)
class PackedState:
    """One frame as it is sent."""

    description: dict[str, Any]
    events: list[dict[str, Any]]
    positions: bytes
    vertices: bytes | None
    """Those of the deforming surfaces, if any client draws them."""


class Client:
    def __init__(self, connection: ServerConnection) -> None:
        self.connection, self.draws = connection, False
        self._state: PackedState | None = None
        self._notice: dict[str, Any] | None = None
        self._is_notice_older = False
        self._events: list[dict[str, Any]] = []
        self._has_news, self._sending = asyncio.Event(), asyncio.Lock()

    def offer(self, state: PackedState) -> None:
        """Replaces any state that it has not yet been sent, but keeps the events."""
        self._state, self._is_notice_older = state, True
        if len(self._events) > MAX_EVENTS:
            self.connection.transport.abort()  # A closing handshake would wait behind the rest.
        else:
            self._events += state.events
            self._has_news.set()

    def notify(self, notice: dict[str, Any]) -> None:
        """Sends a message in its order with the latest state, without waiting."""
        self._notice, self._is_notice_older = notice, False
        self._has_news.set()

    async def send(self, message: dict[str, Any] | str) -> None:
        """Sends a message after all that waits. Only this client waits if it is slow."""
        await self.flush()
        async with self._sending:
            await self.connection.send(message if isinstance(message, str) else as_text(message))

    async def flush(self) -> None:
        async with self._sending:
            self._has_news.clear()
            state, events, notice = self._state, self._events, self._notice
            self._state, self._events, self._notice = None, [], None
            if notice and self._is_notice_older:
                await self.connection.send(as_text(notice))
                notice = None
            if state:
                vertices = state.vertices if self.draws else None
                own = {"events": events, "has_vertices": vertices is not None}
                for part in (as_text(state.description | own), state.positions, vertices):
                    if part is not None:
                        await self.connection.send(part)
            if notice:
                await self.connection.send(as_text(notice))

    async def keep_up(self) -> None:
        """Sends the newest state whenever the connection takes one."""
        with suppress(ConnectionClosed):
            while await self._has_news.wait():
                await self.flush()


def as_text(message: dict[str, Any]) -> str:
    return json.dumps(message, allow_nan=False, separators=(",", ":"))
