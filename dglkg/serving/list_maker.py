"""From whom a request is for to their lists of items, a batch at a time."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from dglkg.arguments import Ids, id_list, is_one_id
from dglkg.data.timeline import TEST
from dglkg.distributed.group import Group
from dglkg.errors import DglkgError, option
from dglkg.scoring.fallback import WithFallback
from dglkg.scoring.history import History
from dglkg.scoring.lists import Lists, batches, stack_lists, tracked_batches
from dglkg.scoring.pieces import keeps_order
from dglkg.scoring.queries import VISITOR_ID, Queries, one_item_each
from dglkg.scoring.scorer import Scorer
from dglkg.serving.lookup import Askers, Lookup
from dglkg.serving.rules import Rules


class ListMaker:
    def __init__(self, scorer: Scorer, all_events: bool, group: Group) -> None:
        """`all_events` is the run's `serves_all_events`."""
        self.scorer, self.data, self.served = scorer, scorer.data, WithFallback(scorer, group)
        self.history = History.served(self.data, all_events)
        self._whole_history = self.history if self.history.last_liked == TEST else History(self.data, TEST)
        self._all_events = all_events

    @cached_property
    def _leans(self) -> bool:
        """A model that has learned from order knows by itself that the latest likes count most."""
        return self._all_events and not keeps_order(self.data)

    def scores(self, lookup: Lookup, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The scores of pairs of a user that the lookup has found and an item column."""
        scores, stored = np.empty(len(users), np.float32), users < self.data.n_users
        scores[stored] = self.served.score_pairs(self.history.queries, users[stored], columns[stored])
        for number in lookup.changed:
            if (theirs := users == number).any():
                scores[theirs] = self.scores_for(self.one(lookup, number), columns[theirs])
        return scores

    def scores_for(self, asker: Askers, columns: np.ndarray) -> np.ndarray:
        """One person's scores for the items in these columns."""
        return self.served.score_pairs(asker.queries.__getitem__, np.zeros(len(columns), int), columns)

    def askers(self, lookup: Lookup, users: Ids | None, liked: Ids | None) -> Iterator[Askers]:
        """The request in batches. There is always at least one, which may be empty."""
        if liked is None and (users is None or not is_one_id(users)):
            numbers = np.flatnonzero(~self.data.is_guest) if users is None else lookup.users(users)
            for batch in tracked_batches(max(len(numbers), 1), self.scorer.batch_size, "recommending"):
                yield self._stored(numbers[batch])
            return
        ids = [] if users is None else id_list(users)
        if users is not None and len(ids) != 1:
            raise DglkgError(f"{option('liked')} goes with either no user or exactly one")
        numbers, columns = lookup.users(ids), lookup.columns([] if liked is None else liked)
        if len(numbers):
            yield self.one(lookup, numbers[0], columns)
        else:  # No user is given, or the user is skipped as unknown.
            visit = Queries.of_visit(self.data, columns)
            yield Askers([VISITOR_ID], visit, lambda: visit.history, lambda: visit.history)

    def one(self, lookup: Lookup, number: int, visit: np.ndarray | None = None) -> Askers:
        """A user that the lookup has found, after they have also liked the items in these columns."""
        asker = lookup.changed.get(number) or self._stored(np.array([number]))
        if visit is not None and len(visit):
            asker = asker.adding(visit)
        if len(asker.latest) and self._leans:
            asker = asker._replace(queries=asker.queries.leaning_on(asker.latest))
        return asker

    def _stored(self, users: np.ndarray) -> Askers:
        queries, seen = self.history.queries(users), partial(self.history.seen, users)
        ids = [self.data.ids[user].as_py() for user in users.tolist()]
        return Askers(ids, queries, seen, lambda: self._whole_history.queries(users).history)

    def best(self, askers: Askers, rules: Rules, k: int, include_seen: bool, only_seen: bool) -> Lists:
        """Each asker's k best items that obey the rules, in order."""
        if not len(queries := askers.queries):
            return Lists.empty(0, 0)
        choose = self._best_among if only_seen else self.served.top
        if only_seen:
            matrix = askers.liked()
        else:
            matrix = sp.csr_array(queries.history.shape) if include_seen else askers.seen()

        def top(rows: slice | None, allowed: np.ndarray | None, depth: int) -> Lists:
            if rows is None:
                return choose(queries, matrix, allowed, depth)
            return choose(queries[rows], matrix[rows], allowed, depth)

        return rules.best(top, k)

    def _best_among(self, queries: Queries, liked: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        """All the allowed items that are liked. Each is scored, so no shortlist hides one."""
        lists = Lists.of_cells(liked if allowed is None else sp.csr_array(liked.multiply(allowed) > 0))
        return lists.rescored(self.served.score_pairs(queries.__getitem__, *lists.entries()))

    def similar(self, columns: np.ndarray, rules: Rules, k: int) -> Lists:
        """For each of these items, the k others that are most like it and obey the rules, in order."""

        def top(asked: np.ndarray, rows: slice | None, allowed: np.ndarray | None, depth: int) -> Lists:
            asked = asked if rows is None else asked[rows]
            return self.scorer.similar(asked, one_item_each(asked, self.data.n_items), allowed, depth)

        work = batches(len(columns), self.scorer.batch_size)
        return stack_lists(
            [Lists.empty(0, 0), *(rules.best(partial(top, columns[each]), k) for each in work)]
        )
