"""Large read-only values that the ranks of one host hold once between them."""

import mmap
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from dglkg.distributed.group import Group

T = TypeVar("T")
ALIGNMENT = 64  # bytes, at which each array begins


def shared_on_host(group: Group, build: Callable[[], T]) -> T:
    """Call `build` on the first rank of each host, and map the result's NumPy arrays into all its ranks.

    Every rank must call this. The arrays are in a temporary file with no name, so they may be larger than
    memory, and the system frees them when the last rank drops the value or dies. They must not be changed.
    """
    if group.local_size == 1:
        return build()
    first_on_host = group.rank - int(os.environ["LOCAL_RANK"])
    with tempfile.TemporaryFile() as file:
        with group.patiently():
            layouts = group.agree(lambda: _store(build(), file) if group.rank == first_on_host else None)
        loaded = []
        # The file stays open until every rank has mapped it.
        group.agree(lambda: loaded.append(_load(**layouts[first_on_host])))
    return loaded[0]


def _store(value: Any, file: BinaryIO) -> dict[str, Any]:
    """Write the value's pickle and then its arrays, and return where they are."""
    arrays: list[pickle.PickleBuffer] = []
    structure = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    spans = []
    for piece in (memoryview(structure), *(array.raw() for array in arrays)):
        spans.append((file.tell(), file.tell() + len(piece)))
        file.write(piece)
        file.write(bytes(-len(piece) % ALIGNMENT))
    file.flush()
    return {"process": os.getpid(), "descriptor": file.fileno(), "spans": spans}


def _load(process: int, descriptor: int, spans: list[tuple[int, int]]) -> Any:
    with Path(f"/proc/{process:d}/fd/{descriptor:d}").open("r+b") as file:
        # torch insists on arrays that count as writable, and Linux refuses a huge copy-on-write map.
        memory = memoryview(mmap.mmap(file.fileno(), 0))
    structure, *arrays = (memory[start:stop] for start, stop in spans)
    return pickle.loads(structure, buffers=arrays)
