"""The exact three-hop count that the walk model and KPRN read."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.paths.count.counts import NO_LIMIT, SparseRows, follow, meet
from dglkg.paths.count.matrices import from_cells, row_slices, transposed, without_empty_rows
from dglkg.paths.count.routes import fact_cells
from dglkg.scoring.lists import batches, rows_at_once
from dglkg.scoring.pieces import training_pieces
from dglkg.storage.arrays import joined

ONE_PATH = 1e-3  # about what a single path between ordinary nodes counts for


class Walk:
    """One count, through users or with `facts` through facts, at the powers (power, power, power / 2).

    At a power of 1 it is a random walk's chance ÷ √degree, which suits dense data. Sparse data does better
    with 0.5. Unlike a `PathCount` it is exact: it samples no hub and has no limit on edges. Its degrees, and
    the length by which a history is divided, are sums of weights. Stored KPRN runs depend on these numbers.

    A `history` is a matrix [histories, items] of interaction weights.
    """

    def __init__(self, data: Dataset, facts: bool = False, power: float = 0.5) -> None:
        ties = from_cells(partial(fact_cells if facts else training_pieces, data), data.n_nodes, data.n_items)
        self.ties = without_empty_rows(ties)[1]  # [shared nodes, items]
        self.back = transposed(self.ties)
        item_degrees = _degrees(self.back)
        self.start_factors, self.item_factors = item_degrees**-power, item_degrees ** (-power / 2)
        self.shared_factors = _degrees(self.ties) ** -power
        # The hop itself has the shared nodes' factors, so that a limit on edges does not favour small nodes.
        pieces = ((self.ties.take(rows), self.shared_factors[rows]) for rows in row_slices(self.ties))
        self.onward = self.ties.with_values(
            joined(each.values * factors[each.rows] for each, factors in pieces)
        )

    def rows(self, history: sp.csr_array) -> np.ndarray:
        """The counts for every item, as [histories, items]."""
        counts = np.zeros(history.shape, np.float32)
        for batch in batches(len(counts), rows_at_once(max(self.back.width, self.onward.width))):
            self.nearby(history[batch]).to_scipy().toarray(out=counts[batch])
        return counts

    def nearby(self, history: sp.csr_array, edge_limit: int = NO_LIMIT) -> SparseRows:
        """Lower bounds on the counts, from the `edge_limit` last hops that leave the best shared nodes."""
        return follow(self._shared(history), self.onward, edge_limit).scaled(self.item_factors)

    def evidence(self, history: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The counts from history `rows[n]` to item `columns[n]`, on a log scale that is 0 for no path."""
        order = np.argsort(rows, kind="stable")
        distinct, starts, places = np.unique(rows[order], return_index=True, return_inverse=True)
        turns = np.arange(len(rows)) - starts[places]  # each pair's place among those of its history
        counts = np.empty(len(rows), np.float32)
        for batch in batches(len(distinct), rows_at_once(max(self.back.width, turns.max(initial=0)))):
            span = slice(*np.searchsorted(places, [batch.start, batch.stop]))
            cells = places[span] - batch.start, turns[span]
            ends = np.full((len(distinct[batch]), turns[span].max() + 1), -1)
            ends[cells] = columns[order[span]]
            shared = self._shared(history[distinct[batch]]).scaled(self.shared_factors)
            counts[order[span]] = meet(shared, self.back, ends)[cells]
        return np.log1p(counts * self.item_factors[columns] / ONE_PATH)

    def _shared(self, history: sp.csr_array) -> SparseRows:
        """The counts after two hops, as [histories, shared nodes], before `shared_factors`."""
        starts = SparseRows.of(history)
        totals = np.maximum(np.bincount(starts.rows, starts.values), 1)
        starts = starts.with_values(starts.values / totals[starts.rows]).scaled(self.start_factors)
        return follow(starts, self.back)


def _degrees(matrix: SparseRows) -> np.ndarray:
    """The sum of each row, and at least 1."""
    sums = [np.bincount(each.rows, each.values, each.height) for each in map(matrix.take, row_slices(matrix))]
    return np.maximum(np.concatenate(sums), 1, dtype=np.float32)
