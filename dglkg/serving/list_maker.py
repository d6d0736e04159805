"""From whom a request is for to their lists of items, a batch at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp

from dglkg.arguments import Ids, id_list, is_one_id
from dglkg.data.timeline import TEST
from dglkg.distributed.group import Group
from dglkg.errors import DglkgError, option
from dglkg.scoring.fallback import WithFallback
from dglkg.scoring.history import History
from dglkg.scoring.lists import Lists, batches, stack_lists, tracked_batches
from dglkg.scoring.queries import VISITOR, Queries, one_item_each
from dglkg.scoring.scorer import Scorer
from dglkg.serving.lookup import Lookup
from dglkg.serving.rules import Rules


class ListMaker:
    def __init__(self, scorer: Scorer, all_events: bool, group: Group) -> None:
        """`all_events` is the run's `serves_all_events`."""
        self.scorer, self.data, self.served = scorer, scorer.data, WithFallback(scorer, group)
        self.history = self._whole_history = History(self.data, TEST)
        if not all_events or self.data.times() is None:
            self.history = History(self.data, TEST, train_only=True)

    def scores(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The scores of pairs of a known user and an item column."""
        return self.served.score_pairs(self.history.queries, users, columns)

    def queries(self, lookup: Lookup, users: Ids | None, liked: Ids | None) -> Iterator[Queries]:
        """The request as batches of queries. There is always at least one batch, which may be empty."""
        if liked is not None or (users is not None and is_one_id(users)):
            yield self._single_query(lookup, users, liked)
            return
        numbers = np.flatnonzero(~self.data.is_guest) if users is None else lookup.users(users)
        for batch in tracked_batches(max(len(numbers), 1), self.scorer.batch_size, "recommending"):
            yield self.history.queries(numbers[batch])

    def _single_query(self, lookup: Lookup, users: Ids | None, liked: Ids | None) -> Queries:
        """One person, who is a visitor if no user is given or the user is skipped as unknown."""
        ids = [] if users is None else id_list(users)
        if users is not None and len(ids) != 1:
            raise DglkgError(f"{option('liked')} goes with either no user or exactly one")
        numbers, columns = lookup.users(ids), lookup.columns([] if liked is None else liked)
        if not len(numbers):
            return Queries.of_visit(self.data, columns)
        query = self.history.queries(numbers)
        return query.adding(columns) if len(columns) else query

    def best(self, queries: Queries, rules: Rules, k: int, include_seen: bool, only_seen: bool) -> Lists:
        """Each query's k best items that obey the rules, in order."""
        if not len(queries):
            return Lists.empty(0, 0)
        if only_seen:
            return rules.best(partial(self._liked_again, queries), k)
        excluded = sp.csr_array(queries.history.shape) if include_seen else self._seen_by(queries)

        def top(rows: slice | None, allowed: np.ndarray | None, depth: int) -> Lists:
            if rows is None:
                return self.served.top(queries, excluded, allowed, depth)
            return self.served.top(queries[rows], excluded[rows], allowed, depth)

        return rules.best(top, k)

    def similar(self, columns: np.ndarray, rules: Rules, k: int) -> Lists:
        """For each of these items, the k others that are most like it and obey the rules, in order."""

        def top(asked: np.ndarray, rows: slice | None, allowed: np.ndarray | None, depth: int) -> Lists:
            asked = asked if rows is None else asked[rows]
            return self.scorer.similar(asked, one_item_each(asked, self.data.n_items), allowed, depth)

        work = batches(len(columns), self.scorer.batch_size)
        return stack_lists(
            [Lists.empty(0, 0), *(rules.best(partial(top, columns[each]), k) for each in work)]
        )

    def _liked_again(self, queries: Queries, rows: slice | None, allowed: np.ndarray | None, _: int) -> Lists:
        """All the allowed items that these queries' users like. Each is scored, so no shortlist hides one."""
        queries = queries if rows is None else queries[rows]
        liked = queries.history
        if queries.users[0] != VISITOR:
            liked = liked + self._whole_history.queries(queries.users).history
        lists = Lists.of_cells(liked if allowed is None else sp.csr_array(liked.multiply(allowed) > 0))
        return lists.rescored(self.served.score_pairs(queries.__getitem__, *lists.entries()))

    def _seen_by(self, queries: Queries) -> sp.csr_array:
        """The items that each query's user has seen in any split, and those of the visit."""
        if queries.users[0] == VISITOR:  # A visitor is always alone in the batch.
            return queries.visit
        seen = self.history.seen(queries.users)
        return seen + queries.visit if queries.visit.nnz else seen
