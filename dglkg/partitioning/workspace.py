"""What partitioning works with: threads, a memory budget, and arrays on disk."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dglkg.compiled import compiled
from dglkg.resources import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_BYTES_PER_EDGE = 64  # what a thread needs to sort or spread a batch, with its copies
SMALLEST_BATCH, LARGEST_BATCH = 2**16, 2**21


class DiskArray:
    """A one-dimensional array in a file with no name, which vanishes however the process ends.

    It is read and written in slices. Mapping it would make the whole file count as the process's memory.
    """

    def __init__(self, folder: Path, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.empty(stop - start, self.dtype)
        self._transfer(os.preadv, start, values)
        return values

    def write(self, start: int, values: np.ndarray) -> None:
        self._transfer(os.pwritev, start, np.ascontiguousarray(values, self.dtype))

    def _transfer(self, call: Callable[..., int], start: int, values: np.ndarray) -> None:
        # One system call may move fewer bytes than it is asked to.
        remaining, position = values.view(np.uint8), int(start) * self.dtype.itemsize
        while len(remaining):
            moved = call(self.file.fileno(), [remaining], position)
            if not moved:
                raise OSError("a temporary file is shorter than what was written to it")
            remaining, position = remaining[moved:], position + moved

    def close(self) -> None:
        self.file.close()


class Workspace(ExitStack):
    """Threads and disk arrays, which are all released at the end of a `with` block.

    Args:
        folder: Where the disk arrays are stored.
        memory: The budget in bytes. A quarter of it is for the batches that the threads work on.
        threads: The most threads to use. There are fewer if the budget is too small for them.
    """

    def __init__(self, folder: Path, memory: int, threads: int) -> None:
        super().__init__()
        self.folder, self.memory = folder, memory
        edges_at_once = memory // 4 // BATCH_BYTES_PER_EDGE
        self.threads = max(1, min(threads, edges_at_once // SMALLEST_BATCH))
        self.batch_edges = max(SMALLEST_BATCH, min(LARGEST_BATCH, edges_at_once // self.threads))
        self._arrays = self.enter_context(ExitStack())  # closed after the threads that use them have ended
        self._pool = self.enter_context(ThreadPoolExecutor(self.threads))

    def array(self, dtype: DTypeLike) -> DiskArray:
        return self._arrays.enter_context(closing(DiskArray(self.folder, dtype)))

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], at_once: int | None = None
    ) -> Iterator[Result]:
        """Like `map`, on all the threads or on `at_once` of them. Results come in order, a few at a time."""
        if self.threads == 1:
            return map(function, items)
        # One more than the threads keeps them all busy while the caller takes a result.
        ahead = min(at_once - 1, self.threads) if at_once else self.threads
        return map_ahead(self._pool, function, items, ahead)


@contextmanager
def removed_if_killed(folder: Path) -> Iterator[None]:
    """Delete the folder if this process dies inside the block, as it does when memory runs out.

    A shell waits for a line that is sent at the end of the block. If its input closes first, it deletes.
    """
    script = 'trap "" HUP INT TERM; read -r line || rm -rf -- "$1"'
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", folder.absolute()],
        stdin=subprocess.PIPE,
        start_new_session=True,  # so that it outlives a signal to our process group
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")


class Buckets:
    """A disk array that is divided into buckets of known sizes, each filled from its start."""

    def __init__(self, workspace: Workspace, sizes: np.ndarray, dtype: DTypeLike) -> None:
        self.array = workspace.array(dtype)
        self.starts = offsets_of(sizes)
        self._ends = self.starts[:-1].copy()

    def add(self, values: np.ndarray, offsets: np.ndarray) -> None:
        """Append to each bucket its run of values. The arguments are the results of `group_by`."""
        counts = np.diff(offsets)
        for bucket in np.flatnonzero(counts):
            self.array.write(self._ends[bucket], values[offsets[bucket] : offsets[bucket + 1]])
        self._ends += counts

    def read(self, bucket: int) -> np.ndarray:
        return self.array.read(self.starts[bucket], self.starts[bucket + 1])


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of these consecutive runs starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


@compiled()
def group_by(values: np.ndarray, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The values in a stable order of their groups, and the offsets of the groups' runs."""
    offsets = np.zeros(n_groups + 1, np.int64)
    for group in groups:
        offsets[group + 1] += 1
    offsets = np.cumsum(offsets)
    grouped, ends = np.empty_like(values), offsets[:-1].copy()
    for index, group in enumerate(groups):
        grouped[ends[group]] = values[index]
        ends[group] += 1
    return grouped, offsets
