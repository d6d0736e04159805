"""The exact three-hop count that the walk model and KPRN read."""

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.paths.count.counts import SparseRows, follow, meet
from dglkg.scoring.lists import batches, rows_at_once

ONE_PATH = 1e-3  # about what a single path between ordinary nodes counts for


class Walk:
    """One count, through users or with `facts` through facts, at the powers (power, power, power / 2).

    At a power of 1 it is a random walk's chance ÷ √degree, which suits dense data. Sparse data does better
    with 0.5. Unlike a `PathCount` it is exact: it samples no hub and has no limit on edges. Its degrees, and
    the length by which a history is divided, are sums of weights. Stored KPRN runs depend on these numbers.

    A `history` is a matrix [histories, items] of interaction weights.
    """

    def __init__(self, data: Dataset, facts: bool = False, power: float = 0.5) -> None:
        ties = data.item_facts if facts else data.history.T.tocsr()  # [items, shared nodes]
        ties = ties[:, np.flatnonzero(np.bincount(ties.indices))]
        item_degrees, shared_degrees = np.maximum(ties.sum(1), 1)[:, None], np.maximum(ties.sum(0), 1)
        last_hop = ties * shared_degrees**-power * item_degrees ** (-power / 2)
        self.outward = SparseRows.of(ties * item_degrees**-power)  # [items, shared nodes]
        self.onward = SparseRows.of(last_hop.T)  # [shared nodes, items]
        self.back = SparseRows.of(last_hop)  # the same hop, reversed

    def rows(self, history: sp.csr_array) -> np.ndarray:
        """The counts for every item, as [histories, items]."""
        counts = np.zeros(history.shape, np.float32)
        for batch in batches(len(counts), rows_at_once(max(self.outward.width, self.onward.width))):
            follow(self._shared(history[batch]), self.onward).to_scipy().toarray(out=counts[batch])
        return counts

    def nearby(self, history: sp.csr_array, edge_limit: int) -> SparseRows:
        """Lower bounds on the counts, from the `edge_limit` last hops that leave the best shared nodes."""
        return follow(self._shared(history), self.onward, edge_limit)

    def evidence(self, history: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The counts from history `rows[n]` to item `columns[n]`, on a log scale that is 0 for no path."""
        order = np.argsort(rows, kind="stable")
        distinct, starts, places = np.unique(rows[order], return_index=True, return_inverse=True)
        turns = np.arange(len(rows)) - starts[places]  # each pair's place among those of its history
        counts = np.empty(len(rows), np.float32)
        for batch in batches(len(distinct), rows_at_once(max(self.outward.width, turns.max(initial=0)))):
            span = slice(*np.searchsorted(places, [batch.start, batch.stop]))
            cells = places[span] - batch.start, turns[span]
            ends = np.full((len(distinct[batch]), turns[span].max() + 1), -1)
            ends[cells] = columns[order[span]]
            counts[order[span]] = meet(self._shared(history[distinct[batch]]), self.back, ends)[cells]
        return np.log1p(counts / ONE_PATH)

    def _shared(self, history: sp.csr_array) -> SparseRows:
        """The counts after two hops, as [histories, shared nodes]."""
        starts = SparseRows.of(history)
        totals = np.maximum(np.bincount(starts.rows, starts.values), 1)
        return follow(starts.with_values(starts.values / totals[starts.rows]), self.outward)
