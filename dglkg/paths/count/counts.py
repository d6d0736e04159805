"""Sparse, compiled sums over paths.

A hop is a sparse matrix from one kind of node to another. A batch of queries is a sparse matrix too, with
a row for each query. The weight of a path is the product of its entries, and a *count* is the sum of the
weights of all paths between a query and a node. There are two ways to take a hop:

- `follow` goes forward to every node in reach. A limit on its work keeps hubs from slowing it.
- `meet` takes the last hop backward from chosen nodes, so its cost does not depend on the hubs that the
  paths pass through.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.compiled import compiled
from dglkg.scoring.pieces import spans

NO_LIMIT = 2**62
# The high bits of a positive float32 (its exponent and three more) sort it into one of 2,048 bins, each
# about a tenth wide. Counting by bin finds the largest values without a sort.
BIN_SHIFT, BINS = 20, 2048


class SparseRows(NamedTuple):
    """A CSR matrix of non-negative values, in the types that the compiled loops take.

    A row's columns may be in any order. Making one costs a microsecond, where SciPy's checks
    cost thirty, and one request makes dozens.
    """

    offsets: np.ndarray  # int64, (rows + 1,)
    columns: np.ndarray  # uint32, (entries,)
    values: np.ndarray  # float32, (entries,)
    width: int

    @classmethod
    def of(cls, matrix: sp.sparray) -> "SparseRows":
        matrix = matrix.tocsr()
        offsets, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        return cls(offsets, columns, matrix.data.astype(np.float32), int(matrix.shape[1]))

    @classmethod
    def identity(cls, size: int) -> "SparseRows":
        """The hop that stays where it is."""
        return cls(np.arange(size + 1), np.arange(size, dtype=np.uint32), np.ones(size, np.float32), size)

    @property
    def height(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.height), self.lengths)

    @property
    def places(self) -> np.ndarray:
        """The place of each entry in its row, from 0."""
        return np.arange(len(self.columns)) - np.repeat(self.offsets[:-1], self.lengths)

    def row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The columns and values of one row."""
        span = slice(self.offsets[row], self.offsets[row + 1])
        return self.columns[span], self.values[span]

    def take(self, rows: np.ndarray | slice) -> "SparseRows":
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        entries, offsets = spans(starts, stops), np.append(0, (stops - starts).cumsum())
        return SparseRows(offsets, self.columns[entries], self.values[entries], self.width)

    def with_values(self, values: np.ndarray) -> "SparseRows":
        return SparseRows(self.offsets, self.columns, values.astype(np.float32, copy=False), self.width)

    def scaled(self, by_column: np.ndarray) -> "SparseRows":
        """Each entry times the factor of its column."""
        return self.with_values(self.values * by_column.take(self.columns))

    def to_scipy(self) -> sp.csr_array:
        shape = (self.height, self.width)
        return sp.csr_array((self.values, self.columns.astype(np.int64), self.offsets), shape)


def follow(rows: SparseRows, hop: SparseRows, limit: int = NO_LIMIT) -> SparseRows:
    """Take one hop forward: the matrix product `rows @ hop`.

    Args:
        rows: Queries × nodes.
        hop: Nodes × next nodes.
        limit: The most edges to follow for one query. A query that has more follows those that leave its
            nodes of the greatest value, so its counts are then lower bounds.

    Returns:
        Queries × next nodes.
    """
    if rows.width != hop.height:
        raise ValueError("the hop does not start from the rows' columns")
    return _follow(rows, hop, limit)


def meet(rows: SparseRows, back: SparseRows, ends: np.ndarray) -> np.ndarray:
    """Take the last hop to chosen nodes only: `(rows @ back.T)[query, ends[query]]`.

    Args:
        rows: Queries × nodes.
        back: End nodes × nodes: the last hop, reversed.
        ends: (queries, n) end nodes, padded with -1.

    Returns:
        (queries, n) counts, with 0 for padding.
    """
    if rows.width != back.width or len(ends) != rows.height or ends.max(initial=-1) >= back.height:
        raise ValueError("the rows, the hop and the ends do not fit together")
    return _meet(rows, back, np.ascontiguousarray(ends, np.int64))


@compiled()
def strongest(rows: SparseRows, k: int) -> SparseRows:
    """The `k` greatest positive entries of each row, greatest first. Equal ones keep their order."""
    n_queries = len(rows.offsets) - 1
    offsets, kept = np.zeros(n_queries + 1, np.int64), np.empty(len(rows.values), np.int64)
    for query in range(n_queries):
        start = rows.offsets[query]
        values = rows.values[start : rows.offsets[query + 1]]
        bins, positive = _bins(values), values > 0
        boundary, _ = _boundary_bin(bins, positive, k)
        near_top = np.flatnonzero(positive & (bins >= boundary))
        best = near_top[np.argsort(-values[near_top], kind="mergesort")[:k]]
        offsets[query + 1] = offsets[query] + len(best)
        kept[offsets[query] : offsets[query + 1]] = start + best
    kept = kept[: offsets[-1]]
    return SparseRows(offsets, rows.columns[kept], rows.values[kept], rows.width)


@compiled()
def excluding(rows: SparseRows, excluded: SparseRows) -> SparseRows:
    """The rows, with 0 for each entry that `excluded` has in the same row and column."""
    if rows.width != excluded.width or len(rows.offsets) != len(excluded.offsets):
        raise ValueError("the rows and the excluded entries differ in shape")
    values, kept = np.empty_like(rows.values), np.ones(rows.width, np.bool_)
    for query in range(len(rows.offsets) - 1):
        columns = excluded.columns[excluded.offsets[query] : excluded.offsets[query + 1]]
        kept[columns] = False
        for entry in range(rows.offsets[query], rows.offsets[query + 1]):
            values[entry] = rows.values[entry] if kept[rows.columns[entry]] else 0
        kept[columns] = True
    return SparseRows(rows.offsets, rows.columns, values, rows.width)


@compiled()
def _boundary_bin(bins: np.ndarray, costs: np.ndarray, limit: int) -> tuple[int, int]:
    """Spend `limit` on the entries of the highest bins. Returns the bin in which it runs out, and how much
    is left for that bin."""
    totals = np.zeros(BINS, np.int64)
    for entry in range(len(bins)):
        totals[bins[entry]] += costs[entry]
    boundary = BINS - 1
    while boundary > 0 and totals[boundary] < limit:
        limit -= totals[boundary]
        boundary -= 1
    return boundary, limit


@compiled()
def _bins(values: np.ndarray) -> np.ndarray:
    return (values.view(np.int32) >> BIN_SHIFT) & (BINS - 1)


@compiled()
def edges_to_follow(rows: SparseRows, hop: SparseRows, limit: int) -> np.ndarray:
    """For each entry of `rows`, how many of its node's edges fit in its query's limit."""
    edges = np.empty(len(rows.columns), np.int64)
    for entry, node in enumerate(rows.columns):
        edges[entry] = hop.offsets[node + 1] - hop.offsets[node] if rows.values[entry] > 0 else 0
    for query in range(len(rows.offsets) - 1):
        span = slice(rows.offsets[query], rows.offsets[query + 1])
        taken = edges[span]
        if taken.sum() > limit:
            bins = _bins(rows.values[span])
            boundary, left = _boundary_bin(bins, taken, limit)
            for entry in range(len(taken)):
                if bins[entry] == boundary:
                    taken[entry] = min(taken[entry], left)
                    left -= taken[entry]
                elif bins[entry] < boundary:
                    taken[entry] = 0
    return edges


@compiled()
def _follow(rows: SparseRows, hop: SparseRows, limit: int) -> SparseRows:
    n_queries, edges = len(rows.offsets) - 1, edges_to_follow(rows, hop, limit)
    room = min(edges.sum(), n_queries * hop.width) + 1
    offsets = np.zeros(n_queries + 1, np.int64)
    columns, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    sums, reached = np.zeros(hop.width, np.float32), np.zeros(hop.width, np.bool_)
    size = 0
    for query in range(n_queries):
        for entry in range(rows.offsets[query], rows.offsets[query + 1]):
            start, value = hop.offsets[rows.columns[entry]], rows.values[entry]
            span = slice(start, start + edges[entry])
            targets, weights = hop.columns[span], hop.values[span]
            for edge in range(len(targets)):
                # Write every target, and advance only past a new one. A branch here is often mispredicted.
                target = targets[edge]
                columns[np.uint64(size)] = target
                size += not reached[target]
                reached[target] = True
                sums[target] += value * weights[edge]
        for place in range(offsets[query], size):
            target = columns[place]
            values[place], sums[target], reached[target] = sums[target], 0, False
        offsets[query + 1] = size
    return SparseRows(offsets, columns[:size], values[:size], hop.width)


@compiled(fastmath={"reassoc"})
def _meet(rows: SparseRows, back: SparseRows, ends: np.ndarray) -> np.ndarray:
    counts, arrived = np.zeros(ends.shape, np.float32), np.zeros(rows.width, np.float32)
    for query in range(len(ends)):
        span = slice(rows.offsets[query], rows.offsets[query + 1])
        nodes, values = rows.columns[span], rows.values[span]
        if len(nodes) == 0:
            continue
        for entry in range(len(nodes)):
            arrived[nodes[entry]] = values[entry]
        for place, end in enumerate(ends[query]):
            if end >= 0:
                span = slice(back.offsets[end], back.offsets[end + 1])
                sources, weights, total = back.columns[span], back.values[span], np.float32(0)
                for edge in range(len(sources)):
                    total += arrived[sources[edge]] * weights[edge]
                counts[query, place] = total
        for node in nodes:
            arrived[node] = 0
    return counts
