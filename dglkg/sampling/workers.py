"""Ordered work over forked processes, which share the parent's graph instead of copying it."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch

from dglkg.errors import DglkgError

T = TypeVar("T")

_work: list[Callable[[Any], Any]] = []  # in a worker, what it inherited to do


def in_workers(work: Callable[[Any], T], tasks: Sequence[Any], workers: int) -> Iterator[T]:
    """`map(work, tasks)`, with only a few results waiting at any time."""
    if workers == 1 or len(tasks) <= 1:
        yield from map(work, tasks)
        return
    pool = ProcessPoolExecutor(min(workers, len(tasks)), multiprocessing.get_context("fork"), _begin, (work,))
    waiting: deque[Future[T]] = deque()
    try:
        for task in tasks:
            waiting.append(pool.submit(_do, task))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        raise DglkgError("a sampling worker died, perhaps for want of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[Any], Any]) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    _work.append(work)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(task: Any) -> Any:
    return _work[-1](task)
