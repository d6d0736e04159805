"""The graph to partition, read in batches so that a stored data set is never loaded whole."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from dglkg.data.dataset import Dataset, data_manifest
from dglkg.data.numbering import INTERACT, ITEM, USER
from dglkg.errors import DglkgError
from dglkg.storage import PathLike


class Triples(NamedTuple):
    """A batch of triples in their stored direction. A training interaction is a triple too."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray


class Source(NamedTuple):
    """A data set's nodes, and a way to read its triples and training interactions."""

    types: np.ndarray  # each node's place in `type_names`
    type_names: list[str]
    relations: list[str]
    n_triples: int  # the training interactions included
    fingerprint: str
    batches: Callable[[int], Iterator[Triples]]  # takes the most triples in a batch

    @classmethod
    def of(cls, data: Dataset | PathLike) -> "Source":
        return _in_memory(data) if isinstance(data, Dataset) else _stored(data)


def _in_memory(data: Dataset) -> Source:
    def batches(size: int) -> Iterator[Triples]:
        for rows in (data.train, data.triples):
            for start in range(0, len(rows), size):
                yield _as_triples(list(rows[start : start + size].T))

    count = len(data.train) + len(data.triples)
    return Source(data.types, data.type_names, data.relations, count, data.fingerprint, batches)


def _stored(folder: PathLike) -> Source:
    manifest = data_manifest(folder)
    type_names, relations = manifest.details["type_names"], manifest.details["relations"]
    type_batches = _read(manifest.file("nodes.parquet"), {"type": range(len(type_names))}, 2**20)
    types = np.concatenate([column for (column,) in type_batches] or [np.empty(0)]).astype(np.int16)
    users, items = int((types == USER).sum()), int((types == ITEM).sum())
    nodes = range(len(types))
    files = {
        manifest.file("train.parquet"): {"user": range(users), "item": range(users, users + items)},
        manifest.file("triples.parquet"): {
            "head": nodes,
            "relation": range(1, len(relations)),
            "tail": nodes,
        },
    }

    def batches(size: int) -> Iterator[Triples]:
        for path, ranges in files.items():
            yield from map(_as_triples, _read(path, ranges, size))

    count = sum(pq.read_metadata(path).num_rows for path in files)
    return Source(types, type_names, relations, count, manifest.fingerprint, batches)


def _read(path: Path, ranges: dict[str, range], size: int) -> Iterator[list[np.ndarray]]:
    """Batches of these columns. Compiled code indexes with the numbers, so each must be in its range."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(size, columns=list(ranges), use_threads=False):
            columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
            if batch.schema.names != list(ranges) or not all(
                allowed.start <= column.min() and column.max() < allowed.stop
                for column, allowed in zip(columns, ranges.values(), strict=True)
            ):
                raise DglkgError(f"{path} is damaged: it holds numbers out of range")
            yield columns


def _as_triples(columns: Sequence[np.ndarray]) -> Triples:
    """Takes the columns of triples, or the two columns of interactions."""
    if len(columns) == 2:
        users, items = columns
        columns = [users, np.full(len(users), INTERACT), items]
    return Triples(*(np.array(column, np.int32) for column in columns))
