"""What is known of each user at some point in their events: what they like, and what they have seen.

A model was trained on the training split alone. Later likes reach it as the `visit` of a query.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.contents import interaction_matrix
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import SPLITS, TRAIN, Events
from dglkg.scoring.pieces import events_of, usual_gap
from dglkg.scoring.queries import Likes, Queries, take_rows


class History:
    """Every user at the end of a split. Its methods take users' numbers. Threads may share it.

    With `train_only`, held-out events mark items as seen and take likes back, but they add no likes.
    """

    def __init__(self, data: Dataset, split: int, train_only: bool = False) -> None:
        self.data, self.split, self.last_liked = data, split, TRAIN if train_only else split

    def queries(self, users: np.ndarray) -> Queries:
        data, events = self.data, events_of(self.data, users, self.last_liked)
        likes = Likes.of_events(data, events.where(events.liked_through(self.split)), len(users))
        liked, later = take_rows(self.liked, users), take_rows(self._later, users)
        return Queries(users.astype(np.int64), liked, later, likes, usual_gap(data))

    def seen(self, users: np.ndarray) -> sp.csr_array:
        return take_rows(self._seen, users)

    def is_known(self, users: np.ndarray) -> np.ndarray:
        """Which users like anything."""
        return np.diff(self.liked.indptr)[users] > 0

    @cached_property
    def liked(self) -> sp.csr_array:
        """[users, items]: the weight of each like that still stands."""
        data = self.data
        if data.log is None:  # The splits' pairs are then all the events.
            held_out = [name for name in SPLITS[1 : self.last_liked + 1] if len(getattr(data, name))]
            added = (interaction_matrix(getattr(data, n), data.weights(n), data.catalogue) for n in held_out)
            return sum(added, data.history)
        events = data.timeline
        if self.split == TRAIN or (events["split"] == TRAIN).all():
            return data.history
        stands = events.liked_through(self.split) & (events["split"] <= self.last_liked)
        return _weights(data, events.where(stands), data.n_users)

    @cached_property
    def _later(self) -> sp.csr_array:
        return _without(self.liked, self.data.history)

    @cached_property
    def unliked(self) -> np.ndarray:
        """The sorted (user, item) of the events that are no likes, or were taken back in their own split."""
        if self.data.log is None:
            return self.data.train[:0]
        events = self.data.timeline
        return events.where(~events.stands & (events["split"] <= self.split)).pairs().rows

    @cached_property
    def _seen(self) -> sp.csr_array:
        pairs = np.concatenate([self.unliked, *(getattr(self.data, n) for n in SPLITS[: self.split + 1])])
        return interaction_matrix(pairs, np.ones(len(pairs), np.float32), self.data.catalogue)


class RunningHistory:
    """Like `History`, just before some moments, each given by its first event's place in the timeline."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.events = data, data.timeline

    def queries(self, moments: np.ndarray) -> Queries:
        users, earlier = self.events["user"][moments].astype(np.int64), self._before(moments)
        stands = earlier["liked"] & (earlier["undone_at"] >= self.events["time"][moments][earlier["user"]])
        liked = _weights(self.data, earlier.where(stands), len(moments))
        likes = Likes.of_events(self.data, earlier.where(stands), len(moments))
        return Queries(users, liked, _without(liked, self.data.history[users]), likes, usual_gap(self.data))

    def seen(self, moments: np.ndarray) -> sp.csr_array:
        earlier = self._before(moments)
        return _weights(self.data, Events({end: earlier[end] for end in ("user", "item")}), len(moments))

    def is_known(self, moments: np.ndarray) -> np.ndarray:
        events = self.events
        until = pd.Series(np.where(events["liked"], events["undone_at"], -np.inf))
        liked_until = until.groupby(events["user"]).cummax().groupby(events["user"]).shift()
        return liked_until.to_numpy()[moments] >= events["time"][moments]

    def _before(self, moments: np.ndarray) -> Events:
        """For each moment, its user's earlier events. Their "user" is its place among `moments`."""
        users = self.events["user"]
        counts = moments - np.searchsorted(users, users[moments])
        rows = np.repeat(np.arange(len(moments)), counts)
        earlier = self.events.where(np.arange(len(rows)) + (moments - np.cumsum(counts))[rows])
        return Events({**earlier.columns, "user": rows})


def _weights(data: Dataset, events: Events, n_rows: int) -> sp.csr_array:
    """[users, items]: each pair of these events, with the weight that training would give it."""
    pairs, extras = events.pairs()
    weights = extras.get("weight", np.ones(len(pairs), np.float32))
    return sp.csr_array((weights, (pairs[:, 0], data.catalogue.columns(pairs[:, 1]))), (n_rows, data.n_items))


def _without(matrix: sp.csr_array, others: sp.csr_array) -> sp.csr_array:
    return matrix - matrix.multiply(others.sign())
