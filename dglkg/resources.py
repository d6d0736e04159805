"""The cores and memory that this process may use, ways to keep within them, and sizes such as 2GB."""

import ctypes
import gc
import math
import os
import platform
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from dglkg.errors import DglkgError, option

T = TypeVar("T")

CONTROL_GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
UNITS = "KMGT"
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # glibc's numbers for these options of mallopt
MB = 2**20


def parse_size(size: str | int) -> int:
    """The bytes in a size such as "2GB", "1.5 GiB" or "500m". As usual for memory, 1 KB is 1,024 bytes.

    An integer is a number of bytes.
    """
    if isinstance(size, int) and size > 0:
        return size
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([KMGT])(?:I?B)?|B)", str(size).strip().upper())
    count = int(float(found[1]) * 1024 ** (UNITS.index(found[2]) + 1 if found[2] else 0)) if found else 0
    if not count:
        raise DglkgError(f"{option('memory')} is a size such as 500MB or 2GB, not {size!r}")
    return count


def format_size(count: float) -> str:
    """A number of bytes as text that `parse_size` reads, rounded up."""
    if count >= 2**30:
        return f"{math.ceil(10 * count / 2**30) / 10}GB"
    return f"{math.ceil(count / 2**20)}MB"


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a smaller CPU quota."""
    cores = len(os.sched_getaffinity(0))
    for folder in _control_groups("cpu"):
        # Version 2 of control groups keeps both numbers in one file, and version 1 in two.
        match _numbers_in(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, max(1, quota // period))
    return cores


def usable_memory() -> int:
    """The machine's memory in bytes, or its container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups("memory"):
        limits += _numbers_in(folder / "memory.max", folder / "memory.limit_in_bytes")
    return min(limits)


def map_ahead(pool: Executor, work: Callable[[Any], T], tasks: Iterable[Any], ahead: int) -> Iterator[T]:
    """`pool.map(work, tasks)`, but only `ahead` tasks in front of the reader, which bounds the memory."""
    waiting: deque[Future[T]] = deque()
    for task in tasks:
        waiting.append(pool.submit(work, task))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def release_free_memory() -> None:
    """Give the memory of dropped objects back to the system. glibc would otherwise keep much of it."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def check_free_disk(folder: Path, needed: int) -> None:
    """Refuse to begin work that needs more bytes than are free on the disk of `folder`."""
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise DglkgError(
            f"this needs up to {format_size(needed)} on the disk of {folder}, which has {format_size(free)} "
            f"free; free some space, or choose another {option('out')}"
        )


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of the groups above it, whose limits all apply."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CONTROL_GROUPS / controllers / each for each in (group, *group.parents))


def _numbers_in(*paths: Path) -> list[int]:
    """The numbers in those of the files that exist. "max" and -1, which mean no limit, are left out."""
    words = [word for path in paths if os.access(path, os.R_OK) for word in path.read_text().split()]
    return [int(word) for word in words if word.isdigit()]


@contextmanager
def tuned_allocator(save_memory: bool) -> Iterator[None]:
    """Choose between speed and memory while training.

    For speed, freed blocks are kept and used again, so the system need not clear new pages for each tensor.
    That makes a KGAT epoch on 90,000 nodes a fifth faster, and takes a fifth more memory. To save memory,
    each block over 3 MB gets a mapping of its own, which goes back to the system when it is freed.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    if save_memory:
        options = {TRIM_THRESHOLD: 32 * MB, MMAP_THRESHOLD: 3 * MB}
    else:
        options = {TRIM_THRESHOLD: 2_047 * MB, MMAP_MAX: 0}
    for name, value in options.items():
        libc.mallopt(name, value)
    try:
        yield
    finally:
        # Left alone, glibc reaches these values in a process that handles large arrays.
        for name, value in {TRIM_THRESHOLD: 64 * MB, MMAP_THRESHOLD: 32 * MB, MMAP_MAX: 65_536}.items():
            libc.mallopt(name, value)
        libc.malloc_trim(0)
