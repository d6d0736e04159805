"""A worker's bounded queue. One thread computes, so the event loop stays free to accept and to refuse."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException

from dglkg.serving.http import limits


class WorkQueue:
    def __init__(self) -> None:
        # The thread starts with the first request, which is after the fork.
        self.thread = ThreadPoolExecutor(1, "dglkg-answering")
        self.length = 0

    async def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `work(*arguments)`, or a 503 if the queue is full or its turn comes too late."""
        if self.length >= limits.QUEUE_LENGTH:
            raise _busy()
        deadline = time.monotonic() + limits.QUEUE_SECONDS

        def unless_late() -> Any:
            if time.monotonic() > deadline:
                raise _busy()
            return work(*arguments)

        self.length += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.thread, unless_late)
        finally:
            self.length -= 1


def _busy() -> HTTPException:
    return HTTPException(503, "the server is busy; try again in a moment", {"Retry-After": "1"})
