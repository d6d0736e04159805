"""The public sampler: ids in, a table of paths out."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from dglkg.config import PathSettings
from dglkg.data.dataset import ITEM, USER, Dataset, as_dataset
from dglkg.data.queries import read_pairs
from dglkg.distributed.group import Group, join
from dglkg.errors import DglkgError
from dglkg.graph.paths import Paths
from dglkg.progress import track
from dglkg.sampling.finder import PathFinder
from dglkg.sampling.patterns import count_patterns, hop_names
from dglkg.sampling.workers import in_workers
from dglkg.storage import PathLike, new_file

MAX_WORKERS = 256
PATTERNS_REPORTED = 30
_TEXTS = pa.list_(pa.string())
SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "item": pa.string(),
        "nodes": _TEXTS,
        "types": _TEXTS,
        "relations": _TEXTS,
        "inverse": pa.list_(pa.bool_()),
    }
)


class PathSampler:
    """Distinct paths from a user to an item over the training graph. It needs no model.

    Paths have 2 to `max_hops` hops and repeat no node. A pair gets at most `per_pair` of them, found by
    `walks` random walks from each end. They avoid entities with more than `max_degree` edges, and
    match one of `patterns` if any are given. A seed gives the same paths with any number of `workers`.
    """

    def __init__(
        self,
        data: Dataset | PathLike,
        *,
        max_hops: int = 5,
        per_pair: int = 16,
        walks: int = 128,
        max_degree: int | None = None,
        patterns: Sequence[str] = (),
        seed: int = 0,
        workers: int = 1,
    ) -> None:
        settings = PathSettings(
            max_hops=max_hops,
            per_pair=per_pair,
            walks=walks,
            max_degree=max_degree,
            patterns=tuple(patterns),
            seed=seed,
        )
        if not 1 <= workers <= MAX_WORKERS:
            raise DglkgError(f"--workers must be from 1 to {MAX_WORKERS}")
        self._data, self._workers = as_dataset(data), workers
        self._finder = PathFinder(self._data, settings)

    def sample(self, pairs: Any) -> pd.DataFrame:
        """A row a path, for a table, file or list of (user, item) pairs."""
        chunks = self._chunks(*self._numbers(pairs), Group(torch.device("cpu")))
        tables = [self._table(paths).cast(SCHEMA) for paths, _ in chunks]
        return pa.concat_tables(tables or [SCHEMA.empty_table()]).to_pandas()

    def write(self, pairs: Any, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        """Stream the same table to a Parquet file, and report on it. torchrun's ranks share the work."""
        if Path(out).suffix.lower() != ".parquet":
            raise DglkgError(f"--out {out}: paths are written as Parquet; end the name with .parquet")
        began, group = time.perf_counter(), join()
        users, items = self._numbers(pairs)
        covered, patterns, writer = 0, Counter[tuple[int, ...]](), None
        with ExitStack() as held:
            draft = group.first(lambda: str(held.enter_context(new_file(out, overwrite))))
            chunks = track(
                self._chunks(users, items, group), "paths", self._rounds(users, group), not group.rank
            )
            for paths, counts in chunks:
                covered += int(np.count_nonzero(np.diff(paths.pairs, prepend=-1)))
                patterns += counts
                if group.rank == 0 and len(paths.pairs):
                    table = self._table(paths)
                    # Without the Arrow schema, readers see plain text where we hold dictionaries.
                    writer = writer or held.enter_context(
                        pq.ParquetWriter(draft, table.schema, store_schema=False, write_statistics=False)
                    )
                    writer.write_table(table)
            if group.rank == 0 and not writer:
                pq.write_table(SCHEMA.empty_table(), draft)

        names, lengths = hop_names(self._data.relations), Counter[int]()
        for pattern, count in patterns.items():
            lengths[len(pattern)] += count
        common = sorted(patterns.items(), key=lambda each: (-each[1], each[0]))[:PATTERNS_REPORTED]
        return {
            "pairs": len(users),
            "paths": patterns.total(),
            "coverage": covered / max(len(users), 1),
            "by_length": {str(hops): lengths[hops] for hops in range(2, self._finder.settings.max_hops + 1)},
            "patterns": len(patterns),
            "by_pattern": {">".join(names[hop] for hop in pattern): count for pattern, count in common},
            "seconds": time.perf_counter() - began,
        }

    def _numbers(self, pairs: Any) -> tuple[np.ndarray, np.ndarray]:
        frame = read_pairs(pairs)
        return self._data.numbers(USER, frame["user"]), self._data.numbers(ITEM, frame["item"])

    def _rounds(self, users: np.ndarray, group: Group) -> int:
        return -(-len(self._finder.chunks(len(users))) // group.size) * group.size

    def _chunks(
        self, users: np.ndarray, items: np.ndarray, group: Group
    ) -> Iterator[tuple[Paths, Counter[tuple[int, ...]]]]:
        """Every chunk's paths and pattern counts, in the order of the pairs."""

        def find(chunk: slice) -> tuple[Paths, Counter[tuple[int, ...]]]:
            paths = self._finder(users[chunk], items[chunk])
            return paths, count_patterns(paths.relations)

        chunks = self._finder.chunks(len(users))
        chunks += [slice(0)] * (self._rounds(users, group) - len(chunks))  # every rank joins every round
        find(slice(1))  # compiled once, not in each worker
        for paths, counts in in_workers(find, chunks[group.rank :: group.size], self._workers):
            if not group.connected:
                yield paths, counts
                continue
            columns = [group.gather(torch.from_numpy(column)) for column in paths]
            for theirs, pairs in zip(
                zip(*columns, strict=True), group.agree(list(counts.items()).copy), strict=True
            ):
                yield (
                    Paths(*(column.numpy() for column in theirs)),
                    Counter({tuple(key): n for key, n in pairs}),
                )

    def _table(self, paths: Paths) -> pa.Table:
        data = self._data
        nodes, relations = paths.nodes[paths.nodes >= 0], paths.relations[paths.relations >= 0]
        hop_offsets = np.append(0, np.cumsum(paths.hops)).astype(np.int32)
        node_offsets = (hop_offsets + np.arange(len(hop_offsets))).astype(np.int32)

        def texts(numbers: np.ndarray, words: pa.Array) -> pa.Array:
            # Parquet wants each word once in a dictionary, and only those in use are worth writing.
            used = np.zeros(len(words), bool)
            used[numbers] = True
            encoded, places = words.filter(pa.array(used)).dictionary_encode(), np.zeros(len(words), np.int32)
            places[used] = encoded.indices
            return pa.DictionaryArray.from_arrays(places[numbers], encoded.dictionary, safe=False)

        columns = [
            texts(nodes[node_offsets[:-1]], data.ids),
            texts(nodes[node_offsets[1:] - 1], data.ids),
            pa.ListArray.from_arrays(node_offsets, texts(nodes, data.ids)),
            pa.ListArray.from_arrays(node_offsets, texts(data.types[nodes], pa.array(data.type_names))),
            pa.ListArray.from_arrays(hop_offsets, texts(relations >> 1, pa.array(data.relations))),
            pa.ListArray.from_arrays(hop_offsets, (relations & 1).astype(bool)),
        ]
        return pa.table(columns, SCHEMA.names)
