"""The server's socket and threads. Taichi keeps the main thread, and the network has another."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from websockets.asyncio.server import serve

from taichi_sim.errors import InputError
from taichi_sim.server.access import Gate
from taichi_sim.server.hub import Hub
from taichi_sim.server.messages import MAX_MESSAGE_BYTES
from taichi_sim.server.streams import Stream

SEND_BUFFER = 2**16
"""The bytes that the system may hold for a client. More would only be states that grow old."""
IDLE_SECONDS = 10
"""The time between two probes of a silent connection. By default the first comes after hours."""
POLL_SECONDS = 0.2
"""Windows delivers Ctrl-C only between waits."""


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        own = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = f"cannot listen on {host}, port {port}: {error.strerror}"
        raise InputError(cause, fix="`--port 0` takes a free port.") from None
    # The connections inherit these. Keep-alive finds a client whose machine has vanished.
    own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, IDLE_SECONDS)
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, IDLE_SECONDS)
    return own


class _CallingThread(Executor):
    """Runs what other threads submit in the thread that calls `work`."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Future, Callable]] = SimpleQueue()

    def submit(self, fn: Callable, /, *args: Any, **kwargs: Any) -> Future:
        self._waiting.put((future := Future[Any](), lambda: fn(*args, **kwargs)))
        return future

    def work(self, goes_on: Callable[[], bool]) -> None:
        while goes_on():
            with suppress(Empty):
                future, call = self._waiting.get(timeout=POLL_SECONDS)
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(call())
                    except Exception as error:
                        future.set_exception(error)


def run_server(stream: Stream, listening: socket.socket, gate: Gate, is_playing: bool) -> None:
    """Serves until it is interrupted. The connections then end with the process."""
    executor, quiet = _CallingThread(), logging.Logger("websockets", logging.CRITICAL)

    async def network() -> None:
        hub = Hub(stream, executor, is_playing)
        async with serve(
            hub.talk_to,
            sock=listening,
            process_request=gate.answer,
            max_size=MAX_MESSAGE_BYTES,
            max_queue=4,
            compression=None,
            ping_interval=None,  # A client in lockstep may stop in a debugger, and answer no ping.
            server_header=None,
            logger=quiet,  # A stranger's bad request must not fill the terminal.
        ):
            await hub.keep_time()

    thread = threading.Thread(target=asyncio.run, args=(network(),), daemon=True)
    thread.start()
    executor.work(thread.is_alive)
