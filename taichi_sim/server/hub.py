"""The one simulation that all clients share, and the answers to their messages."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from taichi_sim.errors import DivergenceError, Error, InputError
from taichi_sim.server import messages
from taichi_sim.server.clients import Client, PackedState, as_text
from taichi_sim.server.descriptions import describe_scene, describe_state
from taichi_sim.server.streams import Stream
from taichi_sim.server.surfaces import SceneSurfaces

LONGEST_ERROR = 500
"""An error may quote a client's text, and is cut to this many characters."""


class Hub:
    """Its coroutines run in the network's thread, and touch the stream only through `executor`."""

    def __init__(self, stream: Stream, executor: Executor, is_playing: bool) -> None:
        self._stream, self._executor = stream, executor
        self.clients: set[Client] = set()
        self._dragger: Client | None = None
        self._is_playing, self._is_wanted = is_playing, asyncio.Event()

    async def talk_to(self, connection: ServerConnection) -> None:
        client = Client(connection)
        sender = asyncio.create_task(client.keep_up())
        try:
            with suppress(ConnectionClosed):
                await client.send(await self._do(lambda: as_text(describe_scene(self._stream))))
                self.clients.add(client)
                self._play(self._is_playing)
                async for text in connection:
                    try:
                        await self._answer(client, messages.parse_message(text))
                    except ConnectionClosed:
                        raise
                    except Exception as error:
                        await client.send(self._failed(error, client))
        finally:
            sender.cancel()
            self.clients.discard(client)
            self._play(self._is_playing)
            if self._dragger is client:
                await self._do(self._stream.release)

    async def keep_time(self) -> None:
        """Advances in real time while it is playing and anyone watches. It never catches up."""
        loop, period = asyncio.get_running_loop(), 1 / self._stream.model.scene.fps
        due = loop.time()
        while await self._is_wanted.wait():
            if not self._is_playing:  # It was paused again before this woke.
                continue
            try:
                await self._publish(partial(self._stream.advance, {}))
            except Exception as error:
                self._play(False)
                notice = self._failed(error, None)
                for each in () if isinstance(error, DivergenceError) else self.clients:
                    each.notify(notice)
            due = max(due + period, loop.time() - period)
            await asyncio.sleep(due - loop.time())

    async def _answer(self, client: Client, message: messages.Message) -> None:
        stream = self._stream
        match message:
            case messages.StepMessage(frames=frames, controls=controls):
                await self._step(client, frames, controls)
            case messages.SetMessage(controls=controls, parameters=parameters):
                await self._do(partial(stream.set, controls, parameters))
            case messages.ResetMessage(parameters=parameters):
                await self._publish(partial(stream.reset, parameters))
            case messages.SeekMessage(time=time):
                await self._publish(partial(stream.seek, time))
            case messages.DragMessage(body=body, point=point, to=goal):
                await self._do(partial(stream.drag, body, point, goal))
                self._dragger = client
            case messages.BareMessage(type="release"):
                await self._do(stream.release)
            case messages.BareMessage(type="get"):
                client.offer(
                    await self._do(partial(self._packed, [], client.draws, self._is_playing))
                )
            case messages.BareMessage(type="surfaces"):
                await client.send(await self._do(lambda: self._surfaces_text))
                client.draws = True
            case _:
                self._play(message.type == "play")
        await client.flush()

    async def _step(self, client: Client, frames: int, controls: dict[str, Any]) -> None:
        for _ in range(frames):
            if self._is_playing:
                raise InputError("cannot `step` while it plays", fix="Send `pause` first.")
            await client.flush()
            await self._publish(partial(self._stream.advance, controls))
            await client.flush()

    async def _publish(self, change: Callable[[], Any]) -> None:
        """Changes the frame, and offers the new one to every client."""
        # A `pause` may come meanwhile, and the frame must not then pass for the answer to a `step`.
        own = any(each.draws for each in self.clients), self._is_playing
        state = await self._do(lambda: self._packed(change() or [], *own))
        for each in self.clients:
            each.offer(state)

    def _packed(self, events: list, draws: bool, is_playing: bool) -> PackedState:
        return PackedState(
            describe_state(self._stream) | {"is_playing": is_playing},
            [*map(asdict, events)],
            self._stream.frame()["positions"].astype("<f4").tobytes(),
            self._surfaces.vertices() if draws else None,
        )

    def _failed(self, error: Exception, asker: Client | None) -> dict[str, Any]:
        """Returns the message for an error. A divergence also goes to all but the `asker`."""
        if not isinstance(error, Error):
            logging.getLogger(__name__).error("the server goes on after an error", exc_info=error)
            return {
                "type": "error",
                "message": "This is unexpected; the server's output says more.",
            }
        notice: dict[str, Any] = {"type": "error", "message": str(error)[:LONGEST_ERROR]}
        if isinstance(error, DivergenceError):
            notice["message"] += " Send `reset` to start again."
            notice["divergence"] = {"body": error.body, "time": error.time, "cause": error.cause}
            for each in self.clients - {asker}:
                each.notify(notice)
        return notice

    def _play(self, is_playing: bool) -> None:
        self._is_playing = is_playing
        (self._is_wanted.set if is_playing and self.clients else self._is_wanted.clear)()

    async def _do(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    @cached_property
    def _surfaces(self) -> SceneSurfaces:
        return SceneSurfaces(self._stream)

    @cached_property
    def _surfaces_text(self) -> str:
        return as_text(self._surfaces.description)
