"""Progress bars with time left, on stderr."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

log = logging.getLogger("dglkg")


def track(work: Iterable[T], description: str, total: int, show: bool = True) -> Iterator[T]:
    """A bar appears on a terminal only, so logs stay clean."""
    console = Console(stderr=True)
    if not (show and console.is_terminal):
        yield from work
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        yield from progress.track(work, total=total, description=description)
