"""Popularity, and its use for the queries that a model knows nothing about."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.scoring.lists import Lists, batches, stack_lists
from dglkg.scoring.pieces import item_totals
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

if TYPE_CHECKING:  # It imports torch, which `--help` must not wait for.
    from dglkg.distributed.group import Group

QUERIES_AT_ONCE = 4_096


class PopularityScorer(Scorer):
    """An item's score is the total weight of its training interactions, whoever asks."""

    is_personal = False

    def __init__(self, config: Any, data: Dataset, weights: dict[str, np.ndarray]) -> None:
        super().__init__(config, data, weights)
        self.counts = item_totals(data).weights

    def scores(self, queries: Queries) -> np.ndarray:
        return np.broadcast_to(self.counts, (len(queries), len(self.counts)))

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.counts[columns]


class WithFallback:
    """A scorer as it is served: queries that it does not know get popular items.

    Both `recommend` and `evaluate` go through this class, so that what is measured is what is served.
    With a `group`, every rank must make the same calls.
    """

    def __init__(self, scorer: Scorer, group: "Group | None" = None) -> None:
        self.scorer, self.data, self.group = scorer, scorer.data, group

    @cached_property
    def popularity(self) -> PopularityScorer:
        popularity = PopularityScorer(None, self.data, {})
        if self.scorer.fallback_scores is not None:
            popularity.counts = self.scorer.fallback_scores
        return popularity

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        """As `Scorer.top`. Each rank makes the lists for an equal share of the queries."""
        group = self.group
        if group is None or not 1 < group.size <= len(queries):
            return self._top(queries, excluded, allowed, k)
        import torch

        share = slice(*(len(queries) * rank // group.size for rank in (group.rank, group.rank + 1)))
        own = self._top(queries[share], excluded[share], allowed, k)
        padded = own.padded(max(group.agree(lambda: own.columns.shape[1])))
        return Lists(*(torch.cat(group.gather(torch.from_numpy(grid))).numpy() for grid in padded))

    def _top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        known = self.scorer.knows(queries)
        if known.all():
            return self.scorer.top(queries, excluded, allowed, k)
        found, order = [], []
        for scorer, rows in ((self.scorer, np.flatnonzero(known)), (self.popularity, np.flatnonzero(~known))):
            for batch in batches(len(rows), scorer.batch_size):
                found.append(scorer.top(queries[rows[batch]], excluded[rows[batch]], allowed, k))
                order.append(rows[batch])
        return stack_lists(found).rows(np.concatenate(order).argsort())

    def score_pairs(
        self, queries_of: Callable[[np.ndarray], Queries], askers: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """The scores of pairs of an asker and an item column, in any order. `queries_of` takes askers."""
        order, scores = np.argsort(askers, kind="stable"), np.empty(len(askers), np.float32)
        distinct, places = np.unique(askers[order], return_inverse=True)
        for batch in batches(len(distinct), QUERIES_AT_ONCE):
            span = slice(*np.searchsorted(places, [batch.start, batch.stop]))
            queries, rows = queries_of(distinct[batch]), places[span] - batch.start
            known = self.scorer.knows(queries)
            for scorer, chosen in ((self.scorer, known), (self.popularity, ~known)):
                if chosen.any():
                    pairs, new_rows = order[span][chosen[rows]], (np.cumsum(chosen) - 1)[rows[chosen[rows]]]
                    scores[pairs] = scorer.score_pairs(queries[chosen], new_rows, columns[pairs])
        return scores
