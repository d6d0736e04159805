"""A graph whose edges are on disk, sorted by head. Only arrays with an entry for each node are in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from dglkg.compiled import compiled
from dglkg.data.numbering import encode_relation
from dglkg.partitioning.source import Source, Triples
from dglkg.partitioning.workspace import Buckets, DiskArray, Workspace, group_by, offsets_of
from dglkg.progress import track

Result = TypeVar("Result")

# An edge is sorted as one 64-bit key. From the highest bits down, it holds the head's place in its
# bucket (16 bits), the relation (16 bits) and the tail (32 bits).
MAX_BUCKET_NODES = 2**16
HEAD_SHIFT, RELATION_SHIFT = 48, 32

# A sweep over the graph has this many steps, and a step is divided into blocks for the threads. Neither
# depends on the threads or the memory, so the result does not either.
STEPS, SMALLEST_STEP, BLOCK_EDGES = 32, 1024, 2**17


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
    """Every triple as an edge in both directions, in the order of `graph.hetero.Edges`."""

    workspace: Workspace
    offsets: np.ndarray  # where each head's edges start, and where the last one's end
    tails: DiskArray
    relations: DiskArray  # directed relations

    @classmethod
    def of(cls, source: Source, workspace: Workspace) -> "DiskGraph":
        size = workspace.batch_edges // 2
        return cls.build(
            workspace, len(source.types), source.n_triples // size + 1, lambda: source.batches(size)
        )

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

        bounds = _divide(offsets, range(n_nodes), workspace.batch_edges, MAX_BUCKET_NODES)
        bucket_of = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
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

        buckets = range(len(bounds) - 1)
        list(track(workspace.map(sort_bucket, buckets), "Sorting edges", len(buckets)))
        keys.array.close()
        return graph

    @property
    def n_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_edges(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_batches(self) -> int:
        """The number of results that `scan` gives."""
        return len(self._batches)

    def read(self, nodes: range) -> Block:
        offsets = self.offsets[nodes.start : nodes.stop + 1]
        return Block(nodes.start, offsets - offsets[0], self.tails.read(offsets[0], offsets[-1]))

    def relations_of(self, block: Block) -> np.ndarray:
        return self.relations.read(self.offsets[block.nodes.start], self.offsets[block.nodes.stop])

    def scan(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """Call `function` on the whole graph, a block at a time on each thread. Results come in order."""
        return self.workspace.map(lambda nodes: function(self.read(nodes)), self._batches)

    def sweep(self, propose: Callable[[Block], Result]) -> Iterator[tuple[int, Result]]:
        """Visit every node to propose a change. Gives each block's first node and its proposals.

        The threads propose for all the blocks of a step, and then stop while the caller applies the
        proposals. So they never read an array while it changes, and later steps see earlier changes.
        """
        for step in self._steps:
            proposals = list(self.workspace.map(lambda nodes: propose(self.read(nodes)), step))
            yield from zip((nodes.start for nodes in step), proposals, strict=True)

    @cached_property
    def _batches(self) -> list[range]:
        limit = self.workspace.batch_edges
        return _ranges(_divide(self.offsets, range(self.n_nodes), limit, limit))

    @cached_property
    def _steps(self) -> list[list[range]]:
        most_edges, most_nodes = (
            max(count // STEPS, SMALLEST_STEP) for count in (self.n_edges, self.n_nodes)
        )
        steps = _ranges(_divide(self.offsets, range(self.n_nodes), most_edges, most_nodes))
        return [_ranges(_divide(self.offsets, step, BLOCK_EDGES, BLOCK_EDGES)) for step in steps]

    def close(self) -> None:
        """Free the disk space now, before the workspace does."""
        self.tails.close()
        self.relations.close()


def _divide(offsets: np.ndarray, nodes: range, most_edges: int, most_nodes: int) -> np.ndarray:
    """The bounds of consecutive runs of nodes within both limits. A node with more edges is a run alone."""
    bounds = [nodes.start]
    while (start := bounds[-1]) < nodes.stop:
        by_edges = int(np.searchsorted(offsets, offsets[start] + most_edges, "right")) - 1
        bounds.append(max(start + 1, min(by_edges, start + most_nodes, nodes.stop)))
    return np.array(bounds)


def _ranges(bounds: np.ndarray) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(bounds.tolist())]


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
