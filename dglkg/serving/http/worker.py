"""A worker: a forked process that answers requests with the run that it was forked with."""

import asyncio
import gc
import multiprocessing
import signal
import socket
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import uvicorn
from fastapi import FastAPI

from dglkg.serving.http import limits

IDLE_SECONDS = 5  # after which an idle connection is closed
# How long a retiring worker waits for its connections to close, and then for the last answers.
RETIRING_SECONDS, FINISHING_SECONDS = 2 * IDLE_SECONDS, 30
# A connection is counted only a moment after it is accepted.
SETTLING_SECONDS = 0.1


class Worker:
    """The supervisor's handle on a worker.

    A pipe joins them, and nothing is sent on it. The worker retires when the supervisor's end closes, which
    also happens if the supervisor is killed.
    """

    def __init__(self, app: FastAPI, listener: socket.socket, slot: int, others: Sequence["Worker"]) -> None:
        context, self.slot = multiprocessing.get_context("fork"), slot
        theirs, self.lifeline = context.Pipe(duplex=False)
        lifelines = [worker.lifeline for worker in (self, *others)]
        self.process = context.Process(
            target=_work, args=(app, listener, slot, theirs, lifelines), daemon=True
        )
        self.process.start()
        theirs.close()

    @property
    def is_retiring(self) -> bool:
        return self.lifeline.closed

    def retire(self) -> None:
        """Have it take no new connections, and end once it has answered on those that it has."""
        self.lifeline.close()


def _work(
    app: FastAPI, listener: socket.socket, slot: int, lifeline: Connection, inherited: list[Connection]
) -> None:
    for supervisors_end in inherited:
        supervisors_end.close()
    # A collection writes to every object that it visits, which would copy the shared pages.
    gc.freeze()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # uvicorn handles this and SIGTERM while it serves.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    app.state.metrics.slot = slot
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        limit_concurrency=limits.CONNECTIONS,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=FINISHING_SECONDS,
    )
    asyncio.run(RetiringServer(config, app, listener, lifeline).serve([listener]))


class RetiringServer(uvicorn.Server):
    """uvicorn's own shutdown closes idle connections, and so loses a request that is already on its way.

    This server first stops accepting, and asks each client to close its connection after its next answer.
    """

    def __init__(
        self, config: uvicorn.Config, app: FastAPI, listener: socket.socket, lifeline: Connection
    ) -> None:
        super().__init__(config)
        self.app, self.listener, self.lifeline = app, listener, lifeline
        self.retired_at: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self.lifeline, self._retire)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # After a signal, the lifeline may close when the listener already has.
        asyncio.get_running_loop().remove_reader(self.lifeline)
        await super().shutdown(sockets)

    def _retire(self) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self.lifeline)
        loop.remove_reader(self.listener)
        self.app.state.retiring, self.retired_at = True, time.monotonic()

    async def on_tick(self, counter: int) -> bool:
        """Whether to shut down. uvicorn asks ten times a second."""
        if self.retired_at is not None:
            patience = RETIRING_SECONDS if self.server_state.connections else SETTLING_SECONDS
            self.should_exit |= time.monotonic() - self.retired_at > patience
        return await super().on_tick(counter)
