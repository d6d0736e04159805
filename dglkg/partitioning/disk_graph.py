"""Read a data set's triples in batches, and sort them on disk by head.

A stored data set is never loaded whole. Only arrays with an entry for each node are in memory.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow.parquet as pq

from dglkg.compiled import compiled
from dglkg.data.dataset import Dataset, data_manifest
from dglkg.data.numbering import INTERACT, ITEM, USER, encode_relation
from dglkg.errors import DglkgError
from dglkg.graph.devices import default_threads
from dglkg.graph.edges import Edges
from dglkg.partitioning.workspace import Buckets, DiskArray, Workspace, group_by, offsets_of
from dglkg.progress import track
from dglkg.storage import PathLike

Result = TypeVar("Result")

# An edge is sorted as one 64-bit key. From the highest bits down, it holds the head's place in its
# bucket (16 bits), the relation (16 bits) and the tail (32 bits).
MAX_BUCKET_NODES = 2**16
HEAD_SHIFT, RELATION_SHIFT = 48, 32

# A sweep over the graph has this many steps, and a step is divided into blocks for the threads. Neither
# depends on the threads or the memory, so the result does not either.
STEPS, SMALLEST_STEP, BLOCK_EDGES = 32, 1024, 2**17
TRIPLES_IN_MEMORY, SORTING_MEMORY = 2**22, 2**30


class Triples(NamedTuple):
    """A batch of triples in their stored direction. A training interaction is a triple too."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "Triples":
        """Takes the three columns of triples, or the two of interactions."""
        if len(columns) == 2:
            users, items = columns
            columns = [users, np.full(len(users), INTERACT), items]
        return cls(*(np.array(column, np.int32) for column in columns))


class InputGraph(NamedTuple):
    """A data set's nodes, and a way to read its triples and training interactions."""

    types: np.ndarray  # each node's place in `type_names`
    type_names: list[str]
    relations: list[str]
    n_triples: int  # the training interactions included
    fingerprint: Callable[[], str]  # It can take long to compute.
    batches: Callable[[int], Iterator[Triples]]  # takes the most triples in a batch

    @classmethod
    def in_memory(cls, data: Dataset) -> "InputGraph":
        def batches(size: int) -> Iterator[Triples]:
            for rows in (data.train, data.triples):
                for start in range(0, len(rows), size):
                    yield Triples.of(list(rows[start : start + size].T))

        count = len(data.train) + len(data.triples)
        return cls(data.types, data.type_names, data.relations, count, lambda: data.fingerprint, batches)

    @classmethod
    def stored(cls, folder: PathLike) -> "InputGraph":
        manifest = data_manifest(folder)
        type_names, relations = manifest.details["type_names"], manifest.details["relations"]
        type_batches = _read(manifest.file("nodes.parquet"), {"type": range(len(type_names))}, 2**20)
        types = np.concatenate([column for (column,) in type_batches] or [np.empty(0)]).astype(np.int16)
        users, items, nodes = int((types == USER).sum()), int((types == ITEM).sum()), range(len(types))
        interactions = {"user": range(users), "item": range(users, users + items)}
        facts = {"head": nodes, "relation": range(1, len(relations)), "tail": nodes}
        files = {manifest.file("train.parquet"): interactions, manifest.file("triples.parquet"): facts}

        def batches(size: int) -> Iterator[Triples]:
            for path, ranges in files.items():
                yield from map(Triples.of, _read(path, ranges, size))

        count = sum(pq.read_metadata(path).num_rows for path in files)
        return cls(types, type_names, relations, count, lambda: manifest.fingerprint, batches)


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


class Block(NamedTuple):
    """Consecutive nodes with their edges. Node `first + i` has `tails[offsets[i] : offsets[i + 1]]`."""

    first: int
    offsets: np.ndarray
    tails: np.ndarray

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + len(self.offsets) - 1)

    def for_each_edge(self, node_values: np.ndarray) -> np.ndarray:
        """The value of each edge's head, from an array with an entry for every node of the graph."""
        return np.repeat(node_values[self.nodes], np.diff(self.offsets))


@dataclass(frozen=True)
class DiskGraph:
    """Every triple as an edge in both directions, in the order of `graph.edges.Edges`."""

    workspace: Workspace
    offsets: np.ndarray  # where each head's edges start, and where the last one's end
    tails: DiskArray
    relations: DiskArray  # directed relations

    @classmethod
    def of(cls, source: InputGraph, workspace: Workspace) -> "DiskGraph":
        size = workspace.batch_edges // 2  # A triple is two edges.
        n_batches = source.n_triples // size + 1
        return cls.build(workspace, len(source.types), n_batches, lambda: source.batches(size))

    @classmethod
    def build(
        cls, workspace: Workspace, n_nodes: int, n_batches: int, batches: Callable[[], Iterator[Triples]]
    ) -> "DiskGraph":
        """Sort the edges on disk: count them, spread them into buckets of heads, and sort each bucket.

        Args:
            workspace: Holds the graph's files.
            n_nodes: The number of nodes.
            n_batches: About how many batches there are, for the progress bars.
            batches: Called twice, and must give the same triples both times.
        """
        degrees = np.zeros(n_nodes, np.int64)
        for triples in track(batches(), "Counting edges", n_batches):
            _count(degrees, triples.heads)
            _count(degrees, triples.tails)
        offsets = offsets_of(degrees)
        del degrees

        buckets = _divide(offsets, range(n_nodes), workspace.batch_edges, MAX_BUCKET_NODES)
        bounds = np.array([*(nodes.start for nodes in buckets), n_nodes])
        bucket_of = np.repeat(np.arange(len(buckets), dtype=np.int32), np.diff(bounds))
        keys = Buckets(workspace, np.diff(offsets[bounds]), np.uint64)
        spread = workspace.map(lambda triples: _keys_by_bucket(triples, bucket_of, bounds), batches())
        for grouped in track(spread, "Spreading edges", n_batches):
            keys.add(*grouped)

        graph = cls(workspace, offsets, workspace.array(np.int32), workspace.array(np.int16))

        def sort_bucket(bucket: int) -> None:
            values = keys.read(bucket)
            values.sort()
            # Converting to a narrower integer keeps the low bits.
            graph.tails.write(keys.starts[bucket], values.astype(np.int32))
            graph.relations.write(keys.starts[bucket], (values >> RELATION_SHIFT).astype(np.int16))

        list(track(workspace.map(sort_bucket, range(len(buckets))), "Sorting edges", len(buckets)))
        keys.array.close()
        return graph

    @property
    def n_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_edges(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def batches(self) -> list[range]:
        """The nodes of each block that `scan` reads."""
        limit = self.workspace.batch_edges
        return _divide(self.offsets, range(self.n_nodes), limit, limit)

    def read(self, nodes: range) -> Block:
        offsets = self.offsets[nodes.start : nodes.stop + 1]
        return Block(nodes.start, offsets - offsets[0], self.tails.read(offsets[0], offsets[-1]))

    def relations_of(self, block: Block) -> np.ndarray:
        return self.relations.read(self.offsets[block.nodes.start], self.offsets[block.nodes.stop])

    def scan(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """Call `function` on the whole graph, a block at a time on each thread. Results come in order."""
        return self.workspace.map(lambda nodes: function(self.read(nodes)), self.batches)

    def sweep(self, propose: Callable[[Block], Result]) -> Iterator[tuple[int, Result]]:
        """Visit every node to propose a change. Gives each block's first node and its proposals.

        The threads propose for all the blocks of a step, and then stop while the caller applies the
        proposals. So they never read an array while it changes, and later steps see earlier changes.
        """
        most_edges = max(self.n_edges // STEPS, SMALLEST_STEP)
        most_nodes = max(self.n_nodes // STEPS, SMALLEST_STEP)
        for step in _divide(self.offsets, range(self.n_nodes), most_edges, most_nodes):
            blocks = _divide(self.offsets, step, BLOCK_EDGES, BLOCK_EDGES)
            proposals = list(self.workspace.map(lambda nodes: propose(self.read(nodes)), blocks))
            yield from zip((nodes.start for nodes in blocks), proposals, strict=True)

    def contracted(self, clusters: np.ndarray, most_edges: int) -> "DiskGraph":
        """The graph of the nodes' clusters, from an evenly spaced sample of about `most_edges` of the edges.

        Parallel edges are kept, so their number says how strongly two clusters are tied.
        """
        stride = max(1, round(self.n_edges / most_edges))

        def sample(block: Block) -> Triples:
            chosen = slice(-self.offsets[block.first] % stride, None, stride)
            heads, tails = block.for_each_edge(clusters)[chosen], clusters.take(block.tails[chosen])
            keep = heads < tails  # `build` adds the other direction
            return Triples(heads[keep], np.zeros(keep.sum(), np.int32), tails[keep])

        n_clusters = int(clusters.max()) + 1
        return self.build(self.workspace, n_clusters, len(self.batches), lambda: self.scan(sample))

    def close(self) -> None:
        """Free the disk space now, before the workspace does."""
        self.tails.close()
        self.relations.close()


def sorted_edges(data: Dataset, interactions: bool, scratch: Path | None) -> Iterator[Edges]:
    """`Edges.of(data)` in pieces, with or without the interactions. A large graph is sorted on disk."""
    if not interactions:
        data = replace(data, train=data.train[:0])
    if len(data.train) + len(data.triples) <= TRIPLES_IN_MEMORY:
        yield Edges.of(data)
        return
    with Workspace(scratch or Path(tempfile.gettempdir()), SORTING_MEMORY, default_threads()) as workspace:
        graph = DiskGraph.of(InputGraph.in_memory(data), workspace)
        for block in map(graph.read, graph.batches):
            heads = np.arange(block.nodes.start, block.nodes.stop, dtype=np.int32)
            yield Edges(heads.repeat(np.diff(block.offsets)), graph.relations_of(block), block.tails)


def _divide(offsets: np.ndarray, nodes: range, most_edges: int, most_nodes: int) -> list[range]:
    """Consecutive runs of the nodes, each within both limits. A node with more edges is a run alone."""
    runs, start = [], nodes.start
    while start < nodes.stop:
        by_edges = int(np.searchsorted(offsets, offsets[start] + most_edges, "right")) - 1
        stop = max(start + 1, min(by_edges, start + most_nodes, nodes.stop))
        runs.append(range(start, stop))
        start = stop
    return runs


def _keys_by_bucket(
    triples: Triples, bucket_of: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    heads = np.concatenate([triples.heads, triples.tails])
    tails = np.concatenate([triples.tails, triples.heads])
    relations = np.concatenate([encode_relation(triples.relations, inverse) for inverse in (False, True)])
    buckets = bucket_of.take(heads)
    keys = (heads - bounds.take(buckets)) << HEAD_SHIFT | relations.astype(np.int64) << RELATION_SHIFT | tails
    return group_by(keys.view(np.uint64), buckets, len(bounds) - 1)


@compiled()
def _count(counts: np.ndarray, values: np.ndarray) -> None:
    for value in values:
        counts[value] += 1
