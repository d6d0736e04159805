"""What runs in a worker: uvicorn, with deadlines on its connections and a way to retire without loss."""

import asyncio
import resource
import socket
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from dglkg.serving.http import limits
from dglkg.serving.http.metrics import OTHER, Metrics

# How long a retiring worker waits for its connections to close, and then for the last answers.
RETIRING_SECONDS, FINISHING_SECONDS = 2 * limits.IDLE_SECONDS, 30
# A connection is counted only a moment after it is accepted.
SETTLING_SECONDS = 0.1
# asyncio accepts connections in batches, and up to four batches hold files before others have made room.
ACCEPT_BATCH, SPARE_FILES = 8, 64
BACKLOG = 2048  # connections that wait in the kernel to be accepted


class ClientConnection(H11Protocol):
    """uvicorn alone waits for ever for a client to send its headers, or to read its answer."""

    def __init__(self, metrics: Metrics, capacity: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.metrics, self.capacity, self.waiting_since = metrics, capacity, time.monotonic()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > self.capacity:
            # Refusing the newest would let idle connections shut out real requests.
            connections: set[Any] = self.connections
            waiting = (each for each in connections if each.waits_for_client())
            min(waiting, key=lambda each: each.waiting_since).drop("too_many")

    def on_response_complete(self) -> None:
        self.waiting_since = time.monotonic()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.has_request():  # Otherwise it is the body that is malformed, and the guard counts it.
            self.metrics.record(OTHER, 400, 0)
        super().send_400_response(msg)

    def has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def waits_for_client(self) -> bool:
        """Whether the client has yet to send headers, to finish a body, or to read an answer."""
        return not self.has_request() or self.cycle.more_body or self.flow.write_paused

    def drop_if_late(self) -> None:
        waited = time.monotonic() - self.waiting_since
        if self.transport.get_write_buffer_size():
            if waited > limits.READING_SECONDS:
                self.drop("unread_answer")
        elif not self.has_request() and waited > limits.HEADER_SECONDS:
            self.drop("late_headers")

    def drop(self, reason: str) -> None:
        self.metrics.drops[reason][self.metrics.slot] += 1
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait until the client had read everything.


class WorkerServer(uvicorn.Server):
    """Serves until a signal, or until it has retired, which it does when `lifeline` closes.

    uvicorn's own shutdown closes idle connections, and so loses a request that is already on its way. To
    retire, this server stops accepting, and asks each client to close its connection after its next answer.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, listener: socket.socket, lifeline: Connection) -> None:
        free_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(list(Path("/dev/fd").iterdir()))
        protocol: Any = partial(ClientConnection, metrics, min(limits.CONNECTIONS, free_files - SPARE_FILES))
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            server_header=False,
            backlog=ACCEPT_BATCH,
            timeout_keep_alive=limits.IDLE_SECONDS,
            timeout_graceful_shutdown=FINISHING_SECONDS,
        )
        super().__init__(config)
        self.listener, self.lifeline = listener, lifeline
        self.retired_at: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listener.listen(BACKLOG)  # asyncio takes one figure for both the batch and the backlog.
        asyncio.get_running_loop().add_reader(self.lifeline, self._retire)

    def _retire(self) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self.lifeline)
        if not self.should_exit:  # After a signal, uvicorn closes the listener itself.
            loop.remove_reader(self.listener)
        self.retired_at = time.monotonic()
        # uvicorn adds these headers to each answer, and copies the first list to the second every second.
        for headers in (self.config.encoded_headers, self.server_state.default_headers):
            headers.append((b"connection", b"close"))

    async def on_tick(self, counter: int) -> bool:
        """Whether to shut down. uvicorn asks ten times a second."""
        connections: list[Any] = list(self.server_state.connections)
        for connection in connections:
            connection.drop_if_late()
        if self.retired_at is not None:
            patience = RETIRING_SECONDS if connections else SETTLING_SECONDS
            self.should_exit |= time.monotonic() - self.retired_at > patience
        return await super().on_tick(counter)
