"""Arrays that may be larger than memory. They are written a piece at a time, and then mapped."""

import mmap
import os
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import DTypeLike

LARGE_BYTES = 2**26  # An array of more than this goes to a file.


class Spool:
    """Joins pieces along their first axis. There must be at least one, which gives the type and the width.

    A small result stays in memory. A large one goes to a file with no name in the temporary folder, which
    vanishes however the process ends. With a `path`, the result is always that .npy file.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._pieces: list[np.ndarray] = []
        self._file: IO[bytes] | None = path.open("w+b") if path else None
        self._length, self._is_named = 0, path is not None

    def add(self, piece: np.ndarray) -> None:
        if not hasattr(self, "_dtype"):
            self._dtype, self._row_shape = piece.dtype, piece.shape[1:]
        self._pieces.append(np.ascontiguousarray(piece, self._dtype))
        self._length += len(piece)
        if self._file is None and self._length * piece[:1].nbytes > LARGE_BYTES:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        if self._file:
            if not self._file.tell():
                self._write_header(self._file)
            self._file.writelines(each.data for each in self._pieces if each.size)
            self._pieces.clear()

    def finish(self) -> np.ndarray:
        if self._file is None:
            return np.concatenate(self._pieces)
        with self._file as file:
            file.seek(0)
            self._write_header(file)  # NumPy pads a header, so that a longer shape fits in its place.
            file.flush()
            # Linux refuses a copy-on-write map that is larger than memory. Only a named file needs one.
            return np.asarray(
                np.memmap(file, self._dtype, "c" if self._is_named else "r+", file.tell(), self._shape)
            )

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self._length, *self._row_shape)

    def _write_header(self, file: IO[bytes]) -> None:
        header = {"descr": npy.dtype_to_descr(self._dtype), "fortran_order": False, "shape": self._shape}
        npy.write_array_header_1_0(file, header)


def joined(pieces: Iterable[np.ndarray], path: Path | None = None) -> np.ndarray:
    """`np.concatenate`, through a `Spool`."""
    spool = Spool(path)
    for piece in pieces:
        spool.add(piece)
    return spool.finish()


def zeros(length: int, dtype: DTypeLike) -> np.ndarray:
    """An array to fill in any order. A large one is mapped from a file with no name."""
    if length * np.dtype(dtype).itemsize <= LARGE_BYTES:
        return np.zeros(length, dtype)
    with tempfile.TemporaryFile() as file:
        # A full disk then gives an error here, and not a crash when a page is first written.
        os.posix_fallocate(file.fileno(), 0, length * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, "r+", shape=length))


def joined_table(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """The batches as a table. A large one is mapped from a file with no name, as a `Spool`'s result is."""
    batches, held, size = iter(batches), [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) > LARGE_BYTES:
            break
    else:
        return pa.Table.from_batches(held, schema)
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in chain(held, batches):
                writer.write_batch(batch)
        file.flush()
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(contents)).read_all()


def mapped(path: Path) -> np.ndarray:
    """A .npy file's array. The map is copy-on-write, since torch insists on arrays that count as writable."""
    return np.asarray(np.load(path, mmap_mode="c"))
