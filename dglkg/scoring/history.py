"""What is known of each user at some point in their events: what they like, and what they have seen.

A model was trained on the training split alone. Later likes reach it as the `visit` of a query.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TEST, TRAIN, Events, Pairs, is_among, pair_keys, starts_of_runs
from dglkg.scoring.pieces import (
    events_of,
    is_large,
    matrix_of,
    pairs_of,
    span_numbers,
    spans,
    user_batches,
    usual_gap,
)
from dglkg.scoring.queries import Likes, Queries, take_rows


class History:
    """Every user at the end of a split. Its methods take users' numbers. Threads may share it.

    With `train_only`, held-out events mark items as seen and take likes back, but they add no likes.
    """

    def __init__(self, data: Dataset, split: int, train_only: bool = False) -> None:
        self.data, self.split, self.last_liked = data, split, TRAIN if train_only else split

    @classmethod
    def served(cls, data: Dataset, all_events: bool) -> "History":
        """The one that lists go by. `all_events` is the run's `serves_all_events`."""
        return cls(data, TEST, train_only=not all_events or data.times() is None)

    def queries(self, users: np.ndarray) -> Queries:
        return self._all_queries[users] if self._is_computed_ahead(users) else self._queries(users)

    def seen(self, users: np.ndarray) -> sp.csr_array:
        return take_rows(self._all_seen, users) if self._is_computed_ahead(users) else self._seen(users)

    def is_known(self, users: np.ndarray) -> np.ndarray:
        """Which users like anything."""
        known = np.zeros(len(users), bool)
        for batch in user_batches(self.data, len(users)):
            known[batch][self._likes(users[batch])["user"]] = True
        return known

    def _is_computed_ahead(self, users: np.ndarray) -> bool:
        """One user is the usual request. Taking their row from everyone's is several times as fast."""
        return len(users) == 1 and not is_large(self.data)

    @cached_property
    def _all_queries(self) -> Queries:
        return self._queries(np.arange(self.data.n_users))

    @cached_property
    def _all_seen(self) -> sp.csr_array:
        return self._seen(np.arange(self.data.n_users))

    def _likes(self, users: np.ndarray) -> Events:
        events = events_of(self.data, users, self.last_liked)
        return events.where(events.liked_through(self.split))

    def _queries(self, users: np.ndarray) -> Queries:
        if self.split == TRAIN:
            return Queries.of_users(self.data, users)
        return queries_of(self.data, users, self._likes(users))

    def _seen(self, users: np.ndarray) -> sp.csr_array:
        return items_of(self.data, events_of(self.data, users, self.split), len(users))


class RunningHistory:
    """Like `History`, just before some moments, which `moments_of` numbers."""

    def __init__(self, data: Dataset) -> None:
        self.data = data

    @staticmethod
    def moments_of(events: Events, users: np.ndarray) -> np.ndarray:
        """For each of `events_of(data, users)`, a number: its user, and the count of earlier ones."""
        is_first = starts_of_runs(events["user"], events["time"])
        firsts = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        return pair_keys(users[events["user"]], firsts - events["user"].searchsorted(events["user"]))

    def queries(self, moments: np.ndarray) -> Queries:
        earlier, times = self._before(moments)
        stands = earlier["liked"] & (earlier["undone_at"] >= times[earlier["user"]])
        return queries_of(self.data, moments >> 32, earlier.where(stands))

    def seen(self, moments: np.ndarray) -> sp.csr_array:
        return items_of(self.data, self._before(moments)[0], len(moments))

    def is_known(self, moments: np.ndarray) -> np.ndarray:
        known = np.zeros(len(moments), bool)
        for batch in user_batches(self.data, len(moments)):
            events, _, places = self._find(moments[batch])
            until = pd.Series(np.where(events["liked"], events["undone_at"], -np.inf))
            liked_until = until.groupby(events["user"]).cummax().groupby(events["user"]).shift()
            known[batch] = liked_until.to_numpy()[places] >= events["time"][places]
        return known

    def _find(self, moments: np.ndarray) -> tuple[Events, np.ndarray, np.ndarray]:
        """The events of these moments' users, and among them where each moment's user and itself begin."""
        users, places = np.unique(moments >> 32, return_inverse=True)
        events = events_of(self.data, users)
        starts = events["user"].searchsorted(places)
        return events, starts, starts + moments % 2**32

    def _before(self, moments: np.ndarray) -> tuple[Events, np.ndarray]:
        """Each moment's earlier events, whose "user" is its place among `moments`, and its time."""
        events, starts, stops = self._find(moments)
        earlier = events.where(spans(starts, stops))
        return Events({**earlier.columns, "user": span_numbers(starts, stops)}), events["time"][stops]


def queries_of(data: Dataset, users: np.ndarray, likes: Events) -> Queries:
    """The queries with these likes. In the matrices, a pair has the weight that training would give it."""
    pairs, learned = likes.pairs(), pairs_of(data, users, TRAIN)
    is_later = ~is_among(pair_keys(*pairs.rows.T), pair_keys(*learned.rows.T))
    liked, later = (matrix_of(data, each, len(users)) for each in (pairs, pairs.where(is_later)))
    return Queries(
        users.astype(np.int64), liked, later, Likes.of_events(data, likes, len(users)), usual_gap(data)
    )


def items_of(data: Dataset, events: Events, n_rows: int) -> sp.csr_array:
    """[rows, items]: 1 where there is an event."""
    return matrix_of(data, Pairs(np.stack(np.divmod(np.unique(events.keys), 2**32), 1), {}), n_rows)


class Everyone:
    """Stands for the `Queries` of all users, and makes those of a slice only when it is taken."""

    def __init__(self, history: History) -> None:
        self.history, self.users = history, np.arange(history.data.n_users)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice) -> Queries:
        return self.history.queries(self.users[rows])
