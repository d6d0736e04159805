"""Progress bars with time left, on stderr."""

import logging
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

log = logging.getLogger("dglkg")

SECONDS_BETWEEN_LINES = 30


def track(work: Iterable[T], description: str, total: int, show: bool = True) -> Iterator[T]:
    """Yield the work, with a bar on a terminal. A log gets a line now and then, if the work takes long."""
    console = Console(stderr=True)
    if not (show and console.is_terminal):
        yield from _logged(work, description, total) if show else work
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        yield from progress.track(work, total=total, description=description)


def _logged(work: Iterable[T], description: str, total: int) -> Iterator[T]:
    began = last_line = time.monotonic()
    for done, item in enumerate(work, 1):
        yield item
        if done < total and (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
            left, last_line = timedelta(seconds=round((now - began) / done * (total - done))), now
            log.info(f"{description}: {done:,} of {total:,}, about {left} left")
