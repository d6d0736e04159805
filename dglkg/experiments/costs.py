"""The time and memory that a piece of work takes in this process."""

import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dglkg.resources import release_free_memory

SAMPLE_SECONDS = 0.02


@dataclass
class Cost:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_mb: float = 0.0  # the whole process's resident memory on the host


@contextmanager
def measured() -> Iterator[Cost]:
    """Yield a cost, which is filled in when the block ends.

    The kernel's own peak covers the life of the process, so a thread samples the memory instead.
    """
    release_free_memory()  # What earlier work freed must not count against this.
    cost, done = Cost(), threading.Event()

    def sample() -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        cost.peak_mb = max(cost.peak_mb, pages * mmap.PAGESIZE / 2**20)

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_SECONDS):
            sample()

    sampler = threading.Thread(target=keep_sampling, daemon=True)
    began, cpu_began = time.perf_counter(), time.process_time()
    sampler.start()
    try:
        yield cost
    finally:
        cost.seconds, cost.cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
        done.set()
        sampler.join()
        sample()
