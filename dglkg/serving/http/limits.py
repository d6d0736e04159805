"""What a client may ask of the server, and the queue that bounds its work. The manual states the figures."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException

BODY_BYTES = 1_000_000
K = 1_000
K_WITH_REASONS = 100
PATHS = 10
LIKED = 1_000
LISTED_ITEMS = 10_000  # in `exclude`, in `candidates`, and to hide
RULE_RELATIONS = 10  # in `where`, and in `max_per`
RULE_VALUES = 100  # for one relation in `where`
HIDDEN_RELATIONS = 100
RELATION_CHARACTERS = 500
SIMILAR_ITEMS = 100
PAIRS = 1_000
SEARCH_CHARACTERS = 100
SEARCH_RESULTS = 50
EVENTS = 1_000
FORGOTTEN_USERS = 1_000
ID_CHARACTERS = 500  # in what is written to the journal

HEADER_SECONDS = 10  # for the headers to arrive, from connecting or from the last answer
BODY_SECONDS = 10  # for the body to arrive, once the headers have
READING_SECONDS = 30  # for the client to read an answer
IDLE_SECONDS = 5  # for the next request to begin on a kept connection

# These hold for each worker.
CONNECTIONS = 900  # below the usual limit of 1,024 open files
QUEUE_LENGTH = 64
QUEUE_SECONDS = 5


class WorkQueue:
    """One thread does the work, so the event loop stays free to accept and to refuse."""

    def __init__(self) -> None:
        # The thread starts with the first request, which is after the fork.
        self.thread = ThreadPoolExecutor(1, "dglkg-answering")
        self.length = 0

    async def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `work(*arguments)`, or a 503 if the queue is full or its turn comes too late."""
        busy = 503, "the server is busy; try again in a moment", {"Retry-After": "1"}
        if self.length >= QUEUE_LENGTH:
            raise HTTPException(*busy)
        deadline = time.monotonic() + QUEUE_SECONDS

        def unless_late() -> Any:
            if time.monotonic() > deadline:
                raise HTTPException(*busy)
            return work(*arguments)

        self.length += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.thread, unless_late)
        finally:
            self.length -= 1
