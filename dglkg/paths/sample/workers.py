"""Ordered work over forked processes, which share the parent's graph instead of copying it."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from dglkg.errors import DglkgError, option

T = TypeVar("T")

# In a worker, this holds the function that it inherited. A fork passes it on without pickling it.
_inherited_work: list[Callable[[Any], Any]] = []


def in_workers(work: Callable[[Any], T], tasks: Sequence[Any], workers: int) -> Iterator[T]:
    """`map(work, tasks)` over `workers` processes, with only a few results waiting at any time."""
    if workers == 1 or len(tasks) <= 1:
        yield from map(work, tasks)
        return
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(workers, len(tasks)), fork, _start_worker, (work,))
    waiting: deque[Future[T]] = deque()
    try:
        with _ctrl_c_blocked():  # The first task forks the workers.
            waiting.append(pool.submit(_run_task, tasks[0]))
        for task in tasks[1:]:
            waiting.append(pool.submit(_run_task, task))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        advice = f"try fewer {option('workers')}"
        raise DglkgError(f"a sampling worker died, perhaps for want of memory; {advice}") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A process that is forked in here never sees Ctrl-C.

    A terminal sends Ctrl-C to the workers too, and each would print a traceback. Only the parent should
    take it, and then end the workers.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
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
