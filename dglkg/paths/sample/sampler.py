"""The public sampler: ids in, a table of paths out."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from dglkg.arguments import passed_on
from dglkg.config import PathSettings
from dglkg.data.dataset import Dataset, as_dataset
from dglkg.data.numbering import ITEM, USER, decode_relation
from dglkg.data.queries import read_pairs
from dglkg.distributed.group import ALONE, Group, connect
from dglkg.errors import DglkgError, option
from dglkg.graph.paths import Paths
from dglkg.paths.sample.finder import PathFinder
from dglkg.paths.sample.patterns import count_patterns, hop_names
from dglkg.paths.sample.workers import in_workers
from dglkg.progress import track
from dglkg.storage import PathLike, new_file

MAX_WORKERS = 256
PATTERNS_REPORTED = 30
SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "item": pa.string(),
        "nodes": pa.list_(pa.string()),
        "types": pa.list_(pa.string()),
        "relations": pa.list_(pa.string()),
        "inverse": pa.list_(pa.bool_()),
    }
)


class SampledChunk(NamedTuple):
    """The paths of one chunk of pairs."""

    paths: Paths
    patterns: Counter[tuple[int, ...]]  # how many paths follow each sequence of relations


class PathSampler:
    """Finds distinct paths from a user to an item over the training graph. It needs no model.

    A path repeats no node. A pair that has a path of up to three hops always gets one; longer paths are
    found by chance.

    Args:
        data: A `Dataset`, or a DATA folder.
        max_hops: Paths have from 2 to this many hops, at most 6.
        per_pair: The most paths for one pair.
        walks: The random walks from each user and item. More of them find rarer paths.
        max_degree: Paths avoid the entities that have more edges than this.
        patterns: If any are given, each path follows one of them, such as "interact>Genre>~Genre".
        seed: A pair's paths depend on it, and not on the workers or the other pairs.
        workers: The processes that search, for each rank.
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
        limits = passed_on(locals(), "data", "patterns", "workers")
        patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        settings = PathSettings(**limits, patterns=patterns)
        if not 1 <= workers <= MAX_WORKERS:
            raise DglkgError(f"{option('workers')} must be from 1 to {MAX_WORKERS}")
        self._data, self._workers = as_dataset(data), workers
        self._finder = PathFinder(self._data, settings, fill=True)

    def sample(self, pairs: Any) -> pd.DataFrame:
        """Find the paths of some pairs.

        Args:
            pairs: A data frame, a file or a list of (user, item) ids.

        Returns:
            A row for each path, in the order of the pairs: `user`, `item`, and the lists `nodes`, `types`,
            `relations` and `inverse`.
        """
        chunks = self._find(*self._numbers(pairs), ALONE)
        tables = [_path_table(self._data, found.paths).cast(SCHEMA) for found in chunks]
        return pa.concat_tables(tables or [SCHEMA.empty_table()]).to_pandas()

    def write(self, pairs: Any, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        """Stream the table of `sample` to a file. Under torchrun, the ranks share the work.

        Args:
            pairs: As for `sample`.
            out: The `.parquet` file to write.
            overwrite: Whether to replace an existing file.

        Returns:
            A report: the counts of `pairs`, `paths` and `patterns`, the `coverage` (the share of pairs that
            have a path), the paths `by_length` and `by_pattern`, and the `seconds` taken.
        """
        if Path(out).suffix.lower() != ".parquet":
            raise DglkgError(
                f"{option('out', str(out))}: paths are written as Parquet; end the name with .parquet"
            )
        began, group = time.perf_counter(), connect()
        users, items = self._numbers(pairs)
        covered, patterns, writer = 0, Counter[tuple[int, ...]](), None
        with ExitStack() as stack:
            inputs = (self._data, pairs if isinstance(pairs, str | Path) else None)
            draft = group.first(lambda: str(stack.enter_context(new_file(out, overwrite, inputs))))
            total = len(self._chunks(len(users), group))
            for found in track(self._find(users, items, group), "paths", total, group.rank == 0):
                covered += int(np.count_nonzero(np.diff(found.paths.pairs, prepend=-1)))
                patterns += found.patterns
                if group.rank == 0 and len(found.paths.pairs):
                    table = _path_table(self._data, found.paths)
                    # Without the Arrow schema, readers see plain text where the table has dictionaries.
                    writer = writer or stack.enter_context(
                        pq.ParquetWriter(draft, table.schema, store_schema=False, write_statistics=False)
                    )
                    writer.write_table(table)
            if group.rank == 0 and not writer:
                pq.write_table(SCHEMA.empty_table(), draft)
        return self._report(len(users), covered, patterns) | {"seconds": time.perf_counter() - began}

    def _numbers(self, pairs: Any) -> tuple[np.ndarray, np.ndarray]:
        frame = read_pairs(pairs)
        return self._data.numbers(USER, frame["user"]), self._data.numbers(ITEM, frame["item"])

    def _chunks(self, pairs: int, group: Group) -> list[slice]:
        """The ranks take turns at the chunks. Empty ones are added, so that each rank has as many turns."""
        chunks = self._finder.chunks(pairs)
        return chunks + [slice(0)] * (-len(chunks) % group.size)

    def _find(self, users: np.ndarray, items: np.ndarray, group: Group) -> Iterator[SampledChunk]:
        """Every chunk's paths, on every rank, in the order of the pairs."""

        def find(chunk: slice) -> SampledChunk:
            paths = self._finder(users[chunk], items[chunk])
            return SampledChunk(paths, count_patterns(paths.relations))

        # Walk and compile before the workers are forked, so that they share the result.
        self._finder.prepare(users, items)
        find(slice(1))
        own_chunks = self._chunks(len(users), group)[group.rank :: group.size]
        for found in in_workers(find, own_chunks, self._workers):
            yield from _from_every_rank(found, group) if group.connected else [found]

    def _report(self, pairs: int, covered: int, patterns: Counter[tuple[int, ...]]) -> dict[str, Any]:
        by_length = dict.fromkeys(range(2, self._finder.settings.max_hops + 1), 0)
        for pattern, count in patterns.items():
            by_length[len(pattern)] += count
        names = hop_names(self._data.relations)
        commonest = sorted(patterns, key=lambda pattern: (-patterns[pattern], pattern))[:PATTERNS_REPORTED]
        return {
            "pairs": pairs,
            "paths": patterns.total(),
            "coverage": covered / max(pairs, 1),
            "by_length": {str(hops): count for hops, count in by_length.items()},
            "patterns": len(patterns),
            "by_pattern": {
                ">".join(names[hop] for hop in pattern): patterns[pattern] for pattern in commonest
            },
        }


def _from_every_rank(found: SampledChunk, group: Group) -> Iterator[SampledChunk]:
    """Exchange each rank's latest chunk, and give them in the order of the ranks."""
    columns = [group.gather(torch.from_numpy(column)) for column in found.paths]
    patterns = group.agree(lambda: list(found.patterns.items()))
    for rank in range(group.size):
        paths = Paths(*(column[rank].numpy() for column in columns))
        yield SampledChunk(paths, Counter({tuple(pattern): count for pattern, count in patterns[rank]}))


def _path_table(data: Dataset, paths: Paths) -> pa.Table:
    """A row for each path, with the columns of `SCHEMA`. Its text is dictionary-encoded, for speed."""
    nodes = paths.nodes[paths.nodes >= 0]
    relations, inverse = decode_relation(paths.relations[paths.relations >= 0])
    hop_offsets = np.append(0, np.cumsum(paths.hops)).astype(np.int32)
    node_offsets = (hop_offsets + np.arange(len(hop_offsets))).astype(np.int32)
    columns = {
        "user": _texts(nodes[node_offsets[:-1]], data.ids),
        "item": _texts(nodes[node_offsets[1:] - 1], data.ids),
        "nodes": pa.ListArray.from_arrays(node_offsets, _texts(nodes, data.ids)),
        "types": pa.ListArray.from_arrays(node_offsets, _texts(data.types[nodes], pa.array(data.type_names))),
        "relations": pa.ListArray.from_arrays(hop_offsets, _texts(relations, pa.array(data.relations))),
        "inverse": pa.ListArray.from_arrays(hop_offsets, inverse),
    }
    return pa.table(columns)


def _texts(numbers: np.ndarray, words: pa.Array) -> pa.Array:
    """`words[numbers]` as a dictionary array.

    Parquet wants each word once in a dictionary, though a user and an item may have the same id. Only the
    words in use are worth writing.
    """
    used = np.zeros(len(words), bool)
    used[numbers] = True
    encoded = words.filter(pa.array(used)).dictionary_encode()
    places = np.zeros(len(words), np.int32)
    places[used] = encoded.indices
    return pa.DictionaryArray.from_arrays(places[numbers], encoded.dictionary, safe=False)
