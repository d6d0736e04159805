"""Work that is done ahead, in forked processes, and comes back in order."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch

from dglkg.errors import DglkgError, option
from dglkg.resources import map_ahead

T = TypeVar("T")

# In a worker, this holds the function that it inherited. A fork passes it on without pickling it.
_inherited_work: list[Callable[[Any], Any]] = []


def in_workers(work: Callable[[Any], T], tasks: Sequence[Any], workers: int) -> Iterator[T]:
    """`map(work, tasks)` in forked processes, which share the parent's graph instead of copying it."""
    if workers == 1 or len(tasks) <= 1:
        yield from map(work, tasks)
        return
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(workers, len(tasks)), fork, _start_worker, (work,))
    try:
        _fork_workers(pool)
        yield from map_ahead(pool, _run_task, tasks, 2 * workers)
    except BrokenProcessPool:
        advice = f"try fewer {option('workers')}"
        raise DglkgError(f"a sampling worker died, perhaps for want of memory; {advice}") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _fork_workers(pool: ProcessPoolExecutor) -> None:
    """Fork with Ctrl-C blocked. A terminal sends it to the workers too, and each would print a traceback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        pool.submit(os.getpid)  # The first task, whatever it is, forks them all.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(work: Callable[[Any], Any]) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A worker has nothing to clean up.
    _inherited_work.append(work)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Do not outlive a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(task: Any) -> Any:
    return _inherited_work[-1](task)
